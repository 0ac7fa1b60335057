"""Multiplicative effects of the baseline terms on the mean, with credible intervals."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from poisson_hmm.data.counts import Counts
from poisson_hmm.model.baseline import WORKING_DAY_SCALE, Baseline
from poisson_hmm.model.calendars import SPECIAL_DAY_INDICATOR
from poisson_hmm.model.draws import Draws


def build_ratio_table(ratios: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return the median and 95% interval of the draws of each entry of `ratios`."""
    quantiles = [np.quantile(draws, [0.5, 0.025, 0.975]) for draws in ratios.values()]
    index = pd.Index(list(ratios), name="effect", dtype=object)
    return pd.DataFrame(np.reshape(quantiles, (-1, 3)), index, ["ratio", "low", "high"])


def _get_series_level_draws(baseline: Baseline, draws: Draws) -> np.ndarray:
    """Return draws of the log series levels, shape (series, draw).

    A level fixed at its estimate is represented by evenly spaced quantiles of its normal error.
    """
    if baseline.held:
        normal_quantiles = ndtri(np.linspace(0.0025, 0.9975, 200))
        return np.array(baseline.held.values)[:, None] + np.outer(
            baseline.held.errors, normal_quantiles
        )
    return draws.series_levels.T if baseline.series else np.empty((0, 0))


def build_effect_table(counts: Counts, baseline: Baseline, draws: Draws) -> pd.DataFrame:
    """Return the table of `Fit.effects`, from a flat sample of `draws`."""

    def get_coefficient(name: str) -> np.ndarray:
        return draws.coefficients[:, baseline.column_names.index(name)]

    log_ratios = {}
    if baseline.trend:  # its column runs from -1 to 1
        log_ratios["trend"] = (
            get_coefficient("trend") * 2 * counts.trend_unit[1] / max(baseline.span - 1, 1)
        )
    for covariate in baseline.covariates:
        log_ratios |= {
            name: get_coefficient(name) / covariate.scale for name in covariate.column_names
        }
    log_ratios |= {
        intervention.name: get_coefficient(intervention.name)
        for intervention in baseline.interventions
    }
    log_ratios |= {
        dates.name: SPECIAL_DAY_INDICATOR * get_coefficient(dates.name) for dates in baseline.dates
    }
    if baseline.working_days:
        log_ratios["working day"] = WORKING_DAY_SCALE * get_coefficient("working day")
    for cycle in baseline.cycles:
        profile = np.log(baseline.compute_cycle_profile(cycle, draws)[1])
        mean_profile = profile.mean(axis=0)
        log_ratios[f"cycle of {cycle.label}"] = (
            profile[:, mean_profile.argmax()] - profile[:, mean_profile.argmin()]
        )
    for label, level in zip(baseline.series, _get_series_level_draws(baseline, draws), strict=True):
        log_ratios[f"level of {label}"] = level
    with np.errstate(over="ignore"):
        return np.exp(build_ratio_table(log_ratios))
