"""Sentences on descriptive statistics, posterior predictive checks and backtests."""

from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import counted, format_fixed, format_number

MIN_Z_SCORE = 3  # for a statistic to be reported as a departure
MIN_GAIN = 0.005  # in mean log score; a smaller difference is negligible, however precise
MAX_RESIDUAL = 7  # standard deviations; larger residuals are not resolved in floating point
NOT_CONVERGED = "The fit has not converged."
# For each statistic: its display name, and the interpretation of an observed value above, below or
# within the replicates' interval.
STATISTIC_PHRASES = {
    "dispersion": (
        "variance-to-mean ratio",
        "the counts vary more",
        "the counts vary less",
        "the spread is right",
    ),
    "zeros": (
        "share of zeros",
        "there are more zeros",
        "there are fewer zeros",
        "zeros are as common as expected",
    ),
    "maximum": (
        "largest count",
        "the peak is higher",
        "the peak is lower",
        "the peak is no surprise",
    ),
    "longest run": (
        "longest run above the mean",
        "busy spells last longer",
        "busy spells are shorter",
        "the model can make such a run",
    ),
    "autocorrelation": (
        "lag-1 autocorrelation",
        "neighbouring counts are more alike",
        "neighbouring counts are less alike",
        "neighbours are as alike as expected",
    ),
}


def _choose_phrase(z_score: float, above: str, below: str, unclear: str) -> str:
    """Return `above` or `below` if `z_score` is beyond ±MIN_Z_SCORE, else `unclear`."""
    if z_score > MIN_Z_SCORE:
        return above
    return below if z_score < -MIN_Z_SCORE else unclear


def describe_counts(
    n_observed: int,
    total: int,
    max_count: int,
    dispersion: float,
    autocorrelation: float,
    standard_error: float,
) -> list[str]:
    """Return sentences on the counts' total, dispersion and autocorrelation.

    `autocorrelation` and its `standard_error` are at lag 1. The latter is 0 if no pair is observed.
    """
    events = counted(total, "event")
    if total == 0 or n_observed < 3:
        return [f"They hold {events}, too little to say how they vary."]
    # Under one Poisson rate, the dispersion has a standard error of sqrt(2 / n).
    dispersion_phrase = _choose_phrase(
        (dispersion - 1) * np.sqrt(n_observed / 2),
        "so they vary more than one rate allows",
        "so they vary less than Poisson counts do",
        "which is no clear departure",
    )
    autocorrelation_phrase = _choose_phrase(
        autocorrelation / (standard_error or 1),
        "so busy steps come together",
        "so busy and quiet steps tend to alternate",
        "which is too little to show any memory",
    )
    mean, correlation = format_number(total / n_observed), format_fixed(autocorrelation, 2)
    return [
        f"They hold {events}, with a mean of {mean} and a maximum of {max_count:,}.",
        f"Their variance is {format_number(dispersion)} times what a single Poisson rate would "
        f"give, {dispersion_phrase}.",
        f"Neighbouring counts have a correlation of {correlation}, {autocorrelation_phrase}."
        if standard_error
        else "No two neighbouring counts were both observed.",
    ]


def _format_statistic(value: float) -> str:
    return format_fixed(value, 0) if value == round(value) else format_number(value)


def describe_statistic(name: str, row: dict[str, Any], is_above: bool) -> str:
    """Return the sentence for the statistic `name`, from its `row` in the checks table.

    `is_above` is whether the observed value exceeds the replicates' mean.
    """
    display_name, above, below, as_expected = STATISTIC_PHRASES[name]
    low, high = _format_statistic(row["low"]), _format_statistic(row["high"])
    interval = low if low == high else f"{low} to {high}"
    observed = _format_statistic(row["observed"])
    comparison = f"The {display_name} is {observed}, against {interval} in replicates"
    if not row["passed"]:
        return f"{comparison}: {above if is_above else below} than the model allows."
    if row["low"] <= row["observed"] <= row["high"]:
        return f"{comparison}: {as_expected}."
    return f"{comparison}: unusual, but within what chance allows."


def describe_frequencies(passed: bool) -> str:
    """Return the sentence for the rootogram check."""
    if passed:
        return "Each size of count occurs about as often as the model expects."
    return "Some sizes of count occur more or less often than the model allows."


def describe_residual_shape(residuals: np.ndarray, passed: bool, bulk_is_normal: bool) -> str:
    """Return the sentence for the normality check. `bulk_is_normal` is the KS test's outcome."""
    if passed:
        return "The residuals look normal: one-step forecasts have the right spread."
    if not bulk_is_normal:
        return "The residuals are not normal: one-step forecasts have the wrong spread or shape."
    max_residual = np.nanmax(abs(residuals))
    size = f"at least {MAX_RESIDUAL}" if max_residual > MAX_RESIDUAL else f"{max_residual:.1f}"
    return (
        f"One residual is {size} standard deviations out: the model does not expect a count so "
        "extreme."
    )


def describe_residual_autocorrelation(
    autocorrelation: np.ndarray, z_scores: np.ndarray, passed: bool
) -> str:
    """Return the sentence for the Ljung-Box check. Both arrays start at lag 1."""
    if passed:
        return "The residuals show no autocorrelation: the model has used what the past can tell."
    lag_index = int(abs(z_scores).argmax())
    return (
        f"The residuals are autocorrelated, most of all at lag {lag_index + 1} "
        f"({format_fixed(autocorrelation[lag_index], 2)}): the counts have a pattern in time that "
        "the model misses."
    )


def describe_backtest(n_counts: int, gain: float, gain_error: float, coverage: float) -> str:
    """Return a summary of a backtest's mean log score `gain` and its 95% intervals' `coverage`."""
    if abs(gain) <= max(2 * gain_error, MIN_GAIN):
        verdict = "were not clearly better or worse than a memoryless negative binomial"
    else:
        verdict = f"{'beat' if gain > 0 else 'lost to'} a memoryless negative binomial"
    return (
        f"On the last {n_counts:,} counts, one-step forecasts made from the past alone "
        f"{verdict} (a mean log score difference of {gain:+.3f} ± {gain_error:.3f}). "
        f"Their 95% intervals held {coverage:.0%} of the counts."
    )


def describe_rolling_forecasts(
    counts: Counts,
    forecasts: pd.DataFrame,
    naive_period: int,
    error: float,
    naive_error: float,
    coverage: float,
) -> str:
    """Return a sentence on `Backtest.forecasts`, given their mean absolute errors and coverage."""
    if forecasts.empty:
        return "There were too few counts to try forecasts further ahead."
    earlier = f"the count of {counts.step.span(naive_period)} before"
    return (
        f"Tried from {counted(forecasts.origin.nunique(), 'earlier date')}, forecasts up to "
        f"{counts.step.span(forecasts.ahead.max())} ahead missed by {format_number(error, 2)} on "
        f"average, against {format_number(naive_error, 2)} for repeating "
        f"{earlier if naive_period > 1 else 'the last count'}, and their 95% ranges held "
        f"{coverage:.0%} of the counts."
    )
