"""The detailed findings of a fit, with their intervals."""

from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.analysis.forecasting import Forecast
from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import format_number, format_with_interval, listed
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_change_size,
    format_row_series,
    format_time_phrase,
    get_rate_unit,
    when,
)
from poisson_hmm.model.baseline import count_future_covariate_steps
from poisson_hmm.text import baseline, changes, level, markov_terms, regimes, state_names


def _describe_rates(fit: Fit) -> str:
    """Return a paragraph on each state's rate, with its 95% interval and unit."""
    factor, unit = get_rate_unit(fit.counts)
    rates = [format_with_interval(*factor * row) for row in fit.levels().to_numpy()]
    verb = "averages" if level.has_drift(fit) else "is"
    if len(rates) == 1:
        opening = f"The rate {verb} {rates[0]} {unit}."
    elif fit.spec.structure or fit.spec.n_changes:
        opening = f"In {unit}, the rate {verb} {', then '.join(dict.fromkeys(rates))}."
    else:
        names = state_names.name_states_by_rate(fit)
        each = listed(f"{rates[k]} when {name} (state {k + 1})" for k, name in enumerate(names))
        opening = f"In {unit}, the rate is {each}."
    return " ".join(
        [opening, *baseline.describe_reference_conditions(fit), "Brackets give 95% intervals."]
    )


def _describe_drift(fit: Fit) -> str:
    """Return a sentence on the range of a drifting level, or "" if `fit` has no drift."""
    if not level.has_drift(fit):
        return ""
    table = level.build_level_table(fit)
    low, high = (
        format_time_phrase(fit.counts, table.time[index], by_month=True)
        for index in (table.calm.idxmin(), table.calm.idxmax())
    )
    return (
        f"Apart from any cycles, changes and departures, the rate was lowest {low} and highest "
        f"{high}. They differ by {format_change_size(table.calm.max() / table.calm.min())}."
    )


def _describe_emission_parameter(fit: Fit) -> str:
    """Return a sentence on the emission parameter as a percentage, or "" if the family has none."""
    family = fit.spec.emission_family
    if not family.PARAMETER_SPEC:
        return ""
    name = family.PARAMETER_SPEC.name
    quantiles = np.quantile(getattr(fit.select_draws(), name), [0.5, 0.025, 0.975])
    median, low, high = (f"{format_number(100 * quantile, 2)}%" for quantile in quantiles)
    estimate = f"{median} ({low} to {high})"
    return f"The counts are {family.NAME}: the {name.replace('_', ' ')} is {estimate}."


def _format_departure(counts: Counts, row: Any) -> str:
    """Format the time span, ratio and excess of a `row` of `fit.departures()`."""
    excess = f"{abs(row.excess):,.0f} {'more' if row.excess > 0 else 'fewer'}"
    return (
        f"{when(counts, row.start, row.end)}{format_row_series(counts, row)}, at "
        f"{format_number(row.ratio, 2)} times the usual level ({excess} than usual)"
    )


def _describe_departures(fit: Fit) -> str:
    """Return a sentence on the largest departures, or "" if there are none."""
    table = fit.departures()
    if table.empty:
        return ""
    descriptions = "; ".join(
        _format_departure(fit.counts, row) for row in table.head(MAX_LISTED_ITEMS).itertuples()
    )
    if len(table) <= MAX_LISTED_ITEMS:
        return f"The counts departed from their usual level in {descriptions}."
    return f"Of {len(table):,} departures from the usual level, the largest are {descriptions}."


def _format_forecast_interval(row: pd.Series) -> str:
    return f"(95% interval {row['q2.5']:,} to {row['q97.5']:,})"


def _describe_single_series_forecast(counts: Counts, table: pd.DataFrame) -> str:
    """Return a sentence on the first and last steps of the forecast `table`."""
    end_rows = table if len(table) == 1 else table.iloc[[0, -1]]
    descriptions = listed(
        f"{format_number(row['mean'])} for {when(counts, row.time)} "
        f"{_format_forecast_interval(row)}"
        for _, row in end_rows.iterrows()
    )
    return f"The expected count is {descriptions}."


def _describe_multi_series_forecast(counts: Counts, table: pd.DataFrame) -> str:
    """Return sentences on the first forecast step, summed over series only if their times agree."""
    first_step = table[table.ahead == 1]
    highest_row = first_step.loc[first_step["mean"].idxmax()]
    interval = _format_forecast_interval(highest_row)
    highest_phrase = (
        f"highest in {highest_row.series}, at {format_number(highest_row['mean'])} {interval}"
    )
    if first_step.time.nunique() > 1:
        return (
            f"One {counts.step.unit} after each series ends, the expected count is "
            f"{highest_phrase}."
        )
    return (
        f"For {when(counts, highest_row.time)}, the expected count over the {counts.n_series:,} "
        f"series is {format_number(first_step['mean'].sum())}. It is {highest_phrase}."
    )


def _describe_forecast(fit: Fit, forecast: Forecast) -> str:
    """Return a paragraph on `forecast` and its assumptions."""
    counts = forecast.counts
    table = forecast.table.astype(object)  # keeps integers as integers when a row is extracted
    summary = (
        _describe_multi_series_forecast(counts, table)
        if counts.n_series > 1
        else _describe_single_series_forecast(counts, table)
    )
    notes = ["The intervals allow for a further change."] if fit.spec.n_changes else []
    return " ".join([summary, *notes, *baseline.list_forecast_assumptions(fit)])


def _explain_missing_forecast(fit: Fit) -> str:
    """Return an explanation if future covariate values are missing, and otherwise ""."""
    covariates = fit.spec.covariates
    if not covariates or count_future_covariate_steps(fit.counts):
        return ""
    names = listed(covariate.name for covariate in covariates)
    return (
        f"A forecast needs future values of {names}. Add rows after the last count that give "
        "them, and leave the count empty."
    )


def build_findings(fit: Fit, forecast: Forecast | None) -> dict[str, str]:
    """Return the non-empty paragraphs of findings, by topic."""
    paragraphs = {
        "Departures": _describe_departures(fit),
        "Rates" if fit.n_states > 1 else "Rate": _describe_rates(fit),
        "Channels": markov_terms.describe_channels(fit),
        "Switching": markov_terms.describe_transition_effects(fit),
        "Fixed": markov_terms.describe_fixed_values(fit),
        "Drift": _describe_drift(fit),
        "Baseline": baseline.describe_terms(fit),
        "Noise": _describe_emission_parameter(fit),
        "Changes": changes.describe_changes(fit),
        **regimes.build_regime_findings(fit),
        "Forecast": _describe_forecast(fit, forecast)
        if forecast
        else _explain_missing_forecast(fit),
    }
    return {topic: text for topic, text in paragraphs.items() if text}
