"""Sentences on the baseline terms: trend, cycles, covariates, interventions and series levels."""

from typing import Any

import numpy as np

from poisson_hmm.formatting import format_number, format_with_interval, listed
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_all_series,
    format_approximate,
    format_change,
    format_change_size,
    format_cycle_position,
    format_doubling,
    format_truncated_list,
)
from poisson_hmm.model.terms import Covariate, Cycle

MIN_DOUBLING_FACTOR = 4  # per unit of the trend; a faster one is given as a doubling time
PROFILE_DRAWS = 300  # enough to locate a cycle's peak and to plot its credible band


def _is_significant(effect: Any) -> bool:
    """Return whether the interval of `effect`, a row of `fit.effects()`, excludes 1."""
    return not effect.low < 1 < effect.high


def has_clear_trend(fit: Fit) -> bool:
    """Return whether the model has a trend whose 95% interval excludes no change."""
    return fit.spec.baseline.trend and _is_significant(fit.effects().loc["trend"])


def has_series_levels(fit: Fit) -> bool:
    """Return whether `fit` has a separate intercept or structural level for each series."""
    structure = fit.spec.structure
    return structure.has_series_levels if structure else bool(fit.spec.baseline.series)


def _describe_fast_trend(fit: Fit) -> str:
    """Return the trend as a doubling or halving time, or "" if a factor would read better."""
    log_ratio = np.log(fit.effects().ratio["trend"])
    if abs(log_ratio) < np.log(MIN_DOUBLING_FACTOR):
        return ""
    baseline = fit.spec.baseline  # the ratio per year may have overflowed
    coefficient = np.median(fit.select_draws(PROFILE_DRAWS).coefficients[:, 0])
    return format_doubling(fit.counts, 2 * coefficient / max(baseline.span - 1, 1))


def describe_trend(fit: Fit) -> str:
    """Return a clause on the model's trend, as in "rose gradually, by 20% each year"."""
    ratio, (unit, _) = fit.effects().ratio["trend"], fit.counts.trend_unit
    verb = "rose" if ratio > 1 else "fell"
    if doubling := _describe_fast_trend(fit):
        return f"{verb} steadily, {doubling}"
    return f"{verb} gradually, by {format_change_size(ratio)} each {unit}"


def describe_interventions(fit: Fit) -> list[str]:
    """Return a clause on the estimated effect of each intervention."""
    clauses, n_series = [], fit.counts.n_series
    scope = f", taking {format_all_series(n_series)} together" if n_series > 1 else ""
    for intervention in fit.spec.baseline.interventions[:MAX_LISTED_ITEMS]:
        effect = fit.effects().loc[intervention.name]
        change = format_change(effect.ratio) if _is_significant(effect) else "showed no clear step"
        clauses.append(f"{change} at the intervention of {intervention.name}{scope}")
    return clauses


def _describe_covariate_effect(fit: Fit, covariate: Covariate, name: str) -> tuple[float, str]:
    """Return the size of the effect of the column `name` of `covariate`, and a phrase for it.

    A number is quoted per power of ten near its standard deviation, where a unit may be too small.
    """
    log_ratio, table = np.log(fit.effects().ratio[name]), fit.counts.covariates
    assert table is not None
    if covariate.categories:
        category = name.removeprefix(f"{covariate.name}=")
        condition = f"when {covariate.name} is {category} than when it is {covariate.categories[0]}"
    elif table[name].dropna().isin([0, 1]).all():
        condition = f"with {name}"
    else:
        amount = 10.0 ** round(np.log10(covariate.scale))
        log_ratio *= amount
        condition = f"for each {format_approximate(amount)} more in {name}"
    ratio = np.exp(log_ratio)
    size = f"{format_change_size(ratio)} {'higher' if ratio > 1 else 'lower'}"
    if ratio >= 2:
        size, condition = (
            f"{format_approximate(ratio)} times as high",
            condition.replace(" than when ", " as when "),
        )
    return abs(log_ratio), f"{size} {condition}"


def describe_covariates(fit: Fit) -> list[str]:
    """Return wordings of a clause on the covariates' clear effects, from the fullest to the
    briefest. There are none without covariates.
    """
    covariates, phrases = fit.spec.baseline.covariates, []
    for covariate in covariates:
        names = (x for x in covariate.column_names if _is_significant(fit.effects().loc[x]))
        effects = [_describe_covariate_effect(fit, covariate, name) for name in names]
        phrases += [max(effects)] if effects else []
    if covariates and not phrases:
        listing = format_truncated_list([x.name for x in covariates], MAX_LISTED_ITEMS)
        return [f"showed no clear link with {listing}"]
    largest = [phrase for _, phrase in sorted(phrases, reverse=True)[:MAX_LISTED_ITEMS]]
    return [f"were {listed(largest[:n])}" for n in range(len(largest), 0, -1)]


def _format_peak_and_trough(fit: Fit, cycle: Cycle) -> tuple[str, str]:
    """Format the positions of the maximum and minimum of `cycle`: "in January", "on Sunday"."""
    time_indices, profile = fit.spec.baseline.compute_cycle_profile(
        cycle, fit.select_draws(PROFILE_DRAWS)
    )
    mean_profile = profile.mean(axis=0)
    peak = format_cycle_position(fit.counts, cycle.period, int(time_indices[mean_profile.argmax()]))
    trough = format_cycle_position(
        fit.counts, cycle.period, int(time_indices[mean_profile.argmin()])
    )
    return " ".join(peak), " ".join(trough)


def _describe_cycle(fit: Fit, cycle: Cycle) -> str:
    """Return a phrase for `cycle`, with its peak's position and amplitude."""
    name = f"a cycle of {fit.counts.step.span(cycle.period)}"
    ratio = fit.effects().ratio[f"cycle of {cycle.label}"]
    (peak, _) = _format_peak_and_trough(fit, cycle)
    amplitude = (
        f"at {format_approximate(ratio)} times"
        if ratio >= 2
        else f"{format_change_size(ratio)} above"
    )
    return f"{name} that peaks {peak} {amplitude} its low point"


def list_adjustment_phrases(fit: Fit) -> list[str]:
    """Return suffixes such as ", allowing for a cycle of 7 days", from the fullest to ""."""
    baseline = fit.spec.baseline
    special_days = ["special days"] if baseline.dates else []
    if not (baseline.cycles or special_days):
        return [""]
    full = [_describe_cycle(fit, cycle) for cycle in baseline.cycles]
    brief = [f"a cycle of {fit.counts.step.span(cycle.period)}" for cycle in baseline.cycles]
    variants = full + special_days, full[:1] + brief[1:] + special_days, brief + special_days
    return [*(f", allowing for {listed(parts)}" for parts in variants), ""]


def describe_reference_conditions(fit: Fit) -> list[str]:
    """Return sentences on the conditions under which the baseline is 1 and quoted rates apply."""
    baseline, sentences = fit.spec.baseline, []
    terms_by_condition = {
        "for the typical series": has_series_levels(fit),
        "mid-way through the counts": baseline.trend,
        "at the centre of the cycle": baseline.cycles,
        "outside the special days": baseline.dates,
        "for a month of average length": baseline.month_lengths,
        "at the covariates' means and first categories": baseline.covariates,
        "before any intervention": baseline.interventions,
    }
    if conditions := [condition for condition, term in terms_by_condition.items() if term]:
        sentences.append(f"That is {listed(conditions)}.")
    if fit.counts.n_series > 1 and not has_series_levels(fit):
        sentences.append("The series share one level.")
    return sentences


def describe_terms(fit: Fit) -> str:
    """Return a sentence on each baseline term, with its rate ratio and 95% interval."""
    counts, baseline, sentences = fit.counts, fit.spec.baseline, []
    effects = fit.effects()

    def format_factor(name: str) -> str:
        return f"a factor of {format_with_interval(*effects.loc[name])}"

    if has_clear_trend(fit) and (doubling := _describe_fast_trend(fit)):
        sentences.append(f"The trend is {doubling}.")
    elif has_clear_trend(fit):
        verb = "rises" if effects.ratio["trend"] > 1 else "falls"
        sentences.append(
            f"The trend {verb} by {format_factor('trend')} each {counts.trend_unit[0]}."
        )
    for cycle in baseline.cycles:
        peak, trough = _format_peak_and_trough(fit, cycle)
        sentences.append(
            f"A cycle of {counts.step.span(cycle.period)} is highest {peak} and lowest {trough}, "
            f"by {format_factor(f'cycle of {cycle.label}')}."
        )
    if baseline.month_lengths:
        sentences.append("The count of a month is in proportion to its number of days.")
    if baseline.working_days:
        sentences.append(f"One more working day goes with {format_factor('working day')}.")
    date_factors = [
        f"{format_with_interval(*effects.loc[dates.name])} every {dates.name}"
        for dates in baseline.dates
        if _is_significant(effects.loc[dates.name])
    ]
    if date_factors:
        sentences.append(f"The level differs by a factor of {listed(date_factors)}.")
    elif baseline.dates:
        sentences.append("No special day has a clear effect.")
    for covariate in baseline.covariates:
        reference = f"Against {covariate.categories[0]}," if covariate.categories else "One more in"
        for name in covariate.column_names[:MAX_LISTED_ITEMS]:
            sentences.append(f"{reference} {name} goes with {format_factor(name)}.")
    for intervention in baseline.interventions:
        sentences.append(
            f"From {intervention.name}, the level differs by {format_factor(intervention.name)}."
        )
    if has_series_levels(fit):
        series_ratios = effects.ratio.iloc[-counts.n_series :].set_axis(counts.labels)
        sentences.append(
            f"Each series has its own level, from {format_number(series_ratios.min(), 2)} times "
            f"the typical one in {series_ratios.idxmin()} to "
            f"{format_number(series_ratios.max(), 2)} times in {series_ratios.idxmax()}."
        )
    return " ".join(sentences)


def list_forecast_assumptions(fit: Fit) -> list[str]:
    """Return sentences on what a forecast assumes about the trend and the exposure."""
    sentences = []
    if has_clear_trend(fit):
        sentences.append(
            "The trend is assumed to go on at the same pace, which the data cannot confirm."
        )
    if fit.counts.exposure is not None and fit.counts.future_exposure is None:
        sentences.append("The exposure is assumed to stay at its last value.")
    return sentences
