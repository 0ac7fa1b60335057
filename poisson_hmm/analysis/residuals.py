"""Randomized quantile residuals (Dunn and Smyth 1996) of the one-step forecasts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
lazy from scipy.stats import ks_1samp

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.predictive import (
    choose_one_step_draw_count,
    compute_channel_probabilities,
    compute_one_step_probabilities,
)
from poisson_hmm.messages.checks import describe_residual_autocorrelation, describe_residual_shape

MAX_LAGS = 30
# Tail probabilities are not resolved below this, so residuals stop at about ±7.
MIN_TAIL_PROBABILITY = 1e-12


def compute_autocorrelation(values: np.ndarray, bounds: np.ndarray, n_lags: int) -> np.ndarray:
    """Return the autocorrelation of zero-mean `values` at lags 1 to `n_lags`.

    Missing values must be 0. `bounds` has the row offsets of the series, and no pair spans two.
    """
    padded = np.insert(values, np.repeat(bounds[1:], n_lags), 0)
    products = [padded[lag:] @ padded[:-lag] for lag in range(1, n_lags + 1)]
    return np.array(products) / (values @ values or 1)


def compute_gap_correction(counts: Counts, n_lags: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the factor that corrects the autocorrelation for missing pairs, and the corrected
    standard error under independence. Both have shape (n_lags,), and are 0 at a lag with no
    observed pair.
    """
    is_observed = (~np.isnan(counts.values)).astype(float)
    observed_pairs = compute_autocorrelation(is_observed, counts.bounds, n_lags)
    possible_pairs = compute_autocorrelation(np.ones(len(counts)), counts.bounds, n_lags)
    factor = np.divide(
        possible_pairs, observed_pairs, out=np.zeros(n_lags), where=observed_pairs > 0
    )
    return factor, factor * np.sqrt(observed_pairs / counts.n_observed)


def compute_correlogram(
    counts: Counts, centred_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gap-corrected autocorrelation from lag 1, and its standard error.

    `centred_values` is aligned with the rows of `counts`, with mean 0 and 0 where missing.
    """
    n_lags = int(np.clip(counts.series_lengths.max() // 5, 1, MAX_LAGS))
    factor, error = compute_gap_correction(counts, n_lags)
    return np.clip(
        factor * compute_autocorrelation(centred_values, counts.bounds, n_lags), -1, 1
    ), error


@dataclass(frozen=True, eq=False)
class Residuals:
    """Quantile residuals. Under the model, `values` (NaN where missing) are i.i.d. N(0, 1).

    `autocorrelation` starts at lag 1, and `standard_error` is its standard error under
    independence.
    """

    values: np.ndarray
    autocorrelation: np.ndarray
    standard_error: np.ndarray

    @property
    def has_positive_autocorrelation(self) -> bool:
        """Whether the lag-1 autocorrelation exceeds both three standard errors and 0.1."""
        return bool(self.autocorrelation[0] > max(3 * self.standard_error[0], 0.1))

    @property
    def z_scores(self) -> np.ndarray:
        """The autocorrelations divided by their standard errors, or 0 where those are 0."""
        z_scores = np.zeros(len(self.autocorrelation))
        error = self.standard_error
        return np.divide(self.autocorrelation, error, out=z_scores, where=error > 0)

    def run_tests(self, significance_level: float) -> dict[str, dict[str, Any]]:
        """Return two rows of the checks table: normality (Kolmogorov-Smirnov and the most extreme
        residual) and autocorrelation (Ljung-Box).
        """
        z = self.values[~np.isnan(self.values)]
        ks_result = ks_1samp(z, special.ndtr, method="asymp")
        extreme_p_value = 4 * len(z) * special.ndtr(-abs(z).max())
        ljung_box = self.z_scores @ self.z_scores
        tests = {
            "residual shape": (ks_result.statistic, min(1, 2 * ks_result.pvalue, extreme_p_value)),
            "residual memory": (ljung_box, special.chdtrc(len(self.z_scores), ljung_box)),
        }
        rows = {
            name: {"observed": value, "p_value": p_value, "passed": p_value >= significance_level}
            for name, (value, p_value) in tests.items()
        }
        shape_row, autocorrelation_row = rows.values()
        shape_row["sentence"] = describe_residual_shape(
            self.values, shape_row["passed"], 2 * ks_result.pvalue >= significance_level
        )
        autocorrelation_row["sentence"] = describe_residual_autocorrelation(
            self.autocorrelation, self.z_scores, autocorrelation_row["passed"]
        )
        return rows


def compute_quantile_residuals(fit: Fit, rng: np.random.Generator) -> Residuals:
    """Return the normal quantile of each count's randomized probability integral transform.

    Each channel's is conditional on the earlier channels, so those at one time are independent.
    They are combined as their sum over its standard deviation.
    """
    counts, observations = fit.counts, fit.observations
    draws = fit.select_draws(choose_one_step_draw_count(observations))
    compute = compute_channel_probabilities if fit.spec.channels else compute_one_step_probabilities
    cdf_below, log_pmf = compute(observations, draws)
    pit_values = cdf_below + rng.random(cdf_below.shape) * np.exp(log_pmf)
    values = special.ndtri(np.clip(pit_values, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY))
    if fit.spec.channels:
        n_observed = np.count_nonzero(~np.isnan(values), axis=1)
        values = np.nansum(values, axis=1) / np.sqrt(np.where(n_observed, n_observed, np.nan))
    return Residuals(
        values, *compute_correlogram(counts, np.nan_to_num(values - np.nanmean(values)))
    )
