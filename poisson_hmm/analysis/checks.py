"""Posterior predictive checks: test statistics of replicates, residuals and a rootogram."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from poisson_hmm.analysis.description import Bins, compute_pearson_residuals
from poisson_hmm.analysis.residuals import (
    Residuals,
    compute_autocorrelation,
    compute_gap_correction,
    compute_quantile_residuals,
)
from poisson_hmm.data.counts import Counts, get_exposure
from poisson_hmm.inference.fit import Fit, validate_fit
from poisson_hmm.inference.observations import mask_missing
from poisson_hmm.inference.predictive import simulate_replicates
from poisson_hmm.inference.threads import run_tasks, spawn_generators, split_evenly
from poisson_hmm.messages.channels import describe_channel_statistic
from poisson_hmm.messages.checks import NOT_CONVERGED, describe_frequencies, describe_statistic
from poisson_hmm.progress import show_progress

# A check fails if its one-sided posterior predictive p-value is below this.
SIGNIFICANCE_LEVEL = 0.01
STATISTICS = ("dispersion", "zeros", "maximum", "longest run", "autocorrelation")
CHANNEL_STATISTICS = ("channel dispersion", "channel correlation")


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """The result of `check_fit`.

    `table` has a row for each check: the observed statistic, the central 95% interval of the
    replicates, the one-sided p-value, whether it passed, and a sentence. `replicated` has each
    statistic for each replicate, and `rootogram` the observed and expected frequency of each bin.
    """

    table: pd.DataFrame
    replicated: pd.DataFrame
    rootogram: pd.DataFrame
    residuals: Residuals
    converged: bool

    @property
    def sentences(self) -> list[str]:
        sentences = list(self.table.sentence)
        return sentences if self.converged else [*sentences, NOT_CONVERGED]

    @property
    def failures(self) -> list[str]:
        return list(self.table.sentence[~self.table.passed])

    def __repr__(self) -> str:
        return "\n".join(self.sentences)

    def _repr_markdown_(self) -> str:
        return "\n".join(f"- {sentence}" for sentence in self.sentences)


def _compute_statistics(counts: Counts, values: np.ndarray, gap_factor: float) -> list[float]:
    """Return the STATISTICS of `values`, which is aligned with the rows of `counts`.

    No run or lag spans two series. `gap_factor` corrects the autocorrelation for missing pairs.
    """
    pearson, dispersion = compute_pearson_residuals(counts, values)
    is_above_mean = np.insert(pearson > 0, counts.bounds, False)
    longest_run = np.diff(np.flatnonzero(~is_above_mean)).max() - 1
    zero_fraction = np.count_nonzero(values == 0) / counts.n_observed
    lag_1_autocorrelation = gap_factor * compute_autocorrelation(pearson, counts.bounds, 1)[0]
    return [dispersion, zero_fraction, np.fmax.reduce(values), longest_run, lag_1_autocorrelation]


def _compute_channel_statistics(counts: Counts, values: np.ndarray) -> list[float]:
    """Return the CHANNEL_STATISTICS of `values` (channel, time).

    They are the mean variance of the channels' Pearson residuals about one rate each, and the root
    mean square of the correlations between those residuals.
    """
    y, exposure = np.nan_to_num(values), get_exposure(counts) * ~np.isnan(values)
    expected = (
        exposure * y.sum(axis=1, keepdims=True) / exposure.sum(axis=1, keepdims=True).clip(1e-300)
    )
    pearson = (y - expected) / np.sqrt(expected + 1e-300)
    products = pearson @ pearson.T
    norms = np.sqrt(products.diagonal()) + 1e-100
    correlations = (products / np.outer(norms, norms))[np.triu_indices(len(y), 1)]
    return [products.trace() / np.count_nonzero(exposure), np.sqrt(np.mean(correlations**2))]


def _compare_with_replicates(observed: float, replicated: np.ndarray) -> dict[str, float]:
    """Return a check's row: the replicates' 95% interval, the one-sided p-value and the outcome."""
    low, high = np.quantile(replicated, [0.025, 0.975], method="inverted_cdf")
    p_value = min(np.mean(replicated >= observed), np.mean(replicated <= observed))
    # A long series gets too few replicates to resolve the p-value, so its z-score must agree.
    is_resolved = (
        len(replicated) >= 2 / SIGNIFICANCE_LEVEL
        or abs(observed - replicated.mean()) > 2.4 * replicated.std()
    )
    return {
        "observed": observed,
        "low": low,
        "high": high,
        "p_value": p_value,
        "passed": not (p_value < SIGNIFICANCE_LEVEL and is_resolved),
    }


def _check_statistic(name: str, observed: float, replicated: np.ndarray) -> dict[str, object]:
    """Return the row of the checks table for the statistic `name`."""
    row = _compare_with_replicates(observed, replicated)
    return {**row, "sentence": describe_statistic(name, row, observed > replicated.mean())}


def _check_frequencies(observed: np.ndarray, replicated: np.ndarray) -> dict[str, object]:
    """Return the row of the checks table for the squared distance between root frequencies.

    `observed` has shape (n_bins,) and `replicated` has shape (n_replicates, n_bins).
    """
    root_expected = np.sqrt(replicated.mean(axis=0))
    distances = ((np.sqrt(np.vstack([observed, replicated])) - root_expected) ** 2).sum(axis=1)
    row = _compare_with_replicates(distances[0], distances[1:])
    row["p_value"] = np.mean(distances[1:] >= distances[0])
    row["passed"] = row["passed"] or row["p_value"] > 0.5  # a small distance is not a failure
    return {**row, "sentence": describe_frequencies(bool(row["passed"]))}


@show_progress("Checking the fit")
def check_fit(fit: Fit, seed: int = 0) -> Checks:
    """Compare the counts with posterior predictive replicates, each with a new latent path.

    With channels, the STATISTICS and frequencies are those of their sum.
    """
    n_replicates = int(np.clip(1e7 / validate_fit(fit).counts.channel_values.size, 40, 1000))
    draws = fit.select_draws(n_replicates)
    draws = draws[np.arange(n_replicates) % len(draws)]  # reuse the draws of a short run
    counts, is_observed = fit.counts, ~np.isnan(fit.counts.values)
    observations = fit.observations
    bins = Bins.from_values(counts.values[is_observed])
    compute_statistics = partial(
        _compute_statistics, counts, gap_factor=compute_gap_correction(counts, 1)[0][0]
    )
    statistics = np.empty((len(draws), len(STATISTICS)))
    channel_statistics = np.empty((len(draws), len(CHANNEL_STATISTICS)))
    frequencies = np.empty((len(draws), len(bins.starts)))

    def replicate_batch(batch: slice, rng: np.random.Generator) -> Iterator[int]:
        for i, channel_values in enumerate(
            simulate_replicates(observations, draws[batch], rng), batch.start
        ):
            values = channel_values[0]
            if fit.spec.channels:
                values = mask_missing(np.nansum(channel_values, axis=0), counts.values)
                channel_statistics[i] = _compute_channel_statistics(counts, channel_values)
            statistics[i] = compute_statistics(values)
            frequencies[i] = bins.count_frequencies(values[is_observed])
            yield 1

    residual_rng, *rngs = spawn_generators(seed, 3)
    batches = split_evenly(len(draws), 2 if len(counts) > 5000 else 1)
    tasks = list(map(replicate_batch, batches, rngs, strict=False))
    run_tasks(tasks, "Checking the model", len(draws))

    comparisons = zip(STATISTICS, compute_statistics(counts.values), statistics.T, strict=True)
    rows = {
        name: _check_statistic(name, value, replicated) for name, value, replicated in comparisons
    }
    if fit.spec.channels:
        observed_statistics = _compute_channel_statistics(counts, counts.channel_values.T)
        for name, value, replicated in zip(
            CHANNEL_STATISTICS, observed_statistics, channel_statistics.T, strict=True
        ):
            row = _compare_with_replicates(value, replicated)
            sentence = describe_channel_statistic(name, bool(row["passed"]), value > row["high"])
            rows[name] = {**row, "sentence": sentence}
    observed = bins.count_frequencies(counts.values[is_observed])
    rows["frequencies"] = _check_frequencies(observed, frequencies)
    residuals = compute_quantile_residuals(fit, residual_rng)
    table = pd.DataFrame.from_dict(rows | residuals.run_tests(SIGNIFICANCE_LEVEL), orient="index")
    low, high = np.quantile(frequencies, [0.025, 0.975], axis=0)
    return Checks(
        table=table.astype({"passed": bool}).rename_axis("check"),
        replicated=pd.DataFrame(statistics, columns=list(STATISTICS)),
        rootogram=bins.to_frame(
            observed=observed, expected=frequencies.mean(axis=0), low=low, high=high
        ),
        residuals=residuals,
        converged=fit.converged,
    )
