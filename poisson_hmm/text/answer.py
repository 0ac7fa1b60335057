"""The title, headline and key points of a report, for non-technical readers."""

from poisson_hmm.analysis.backtesting import Backtest
from poisson_hmm.analysis.forecasting import Forecast, Total
from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import format_number, to_sentence_case
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_approximate,
    get_event_noun,
)
from poisson_hmm.text import baseline, changes, current_status, events
from poisson_hmm.text.account import Clause, build_account


def format_subject(counts: Counts) -> str:
    """Return the grammatical subject: the count column's name if it looks plural, like "cases"."""
    name = counts.names.count
    if name != get_event_noun(counts):
        return "the counts"
    return name if name.lower().endswith("s") else f'the counts of "{name}"'


def build_title(counts: Counts) -> str:
    """Return the title of a report on `counts`."""
    return f"What is happening to {format_subject(counts)}?"


def _join_clauses(clauses: list[Clause]) -> str:
    """Join `clauses` as in "a, b, and c"."""
    *leading, last = (clause.text for clause in clauses)
    return f"{', '.join(leading)}, and {last}" if leading else last


def headline(fit: Fit) -> str:
    """Return one sentence: what is happening now, what was asked, or else the largest event."""
    subject = to_sentence_case(format_subject(fit.counts))
    if fit.spec.channels and fit.spec.has_regimes:
        subject = (
            f"The {fit.spec.n_channels:,} channels switch together between {fit.n_states} states, "
            "and in sum they"
        )
    return f"{subject} {_join_clauses(build_account(fit).headline)}."


def _describe_forecast_total(fit: Fit, forecast: Forecast, total: Total) -> str:
    """Return sentences on the forecast `total` over the horizon and on its assumptions."""
    counts, (low, high) = fit.counts, total.interval()
    span = counts.step.span(forecast.horizon).removeprefix("1 ")
    has_common_end = len(set(counts.time_indices[counts.bounds[1:] - 1])) == 1
    period = f"the next {span}" if has_common_end else f"the {span} after each series' last count"
    mean = format_approximate(total.mean) if total.mean < 10 else format_number(total.mean, 2)
    series_phrase = f" across the {counts.n_series:,} series" if counts.n_series > 1 else ""
    text = (
        f"Over {period}, expect about {mean} in all{series_phrase} (95% range {low:,} to {high:,})."
    )
    return " ".join([text, *baseline.list_forecast_assumptions(fit)])


def build_key_points(
    fit: Fit, forecast: Forecast | None, total: Total | None, backtest: Backtest | None = None
) -> dict[str, str]:
    """Return the paragraphs after the headline by topic: status, other findings and forecast."""
    account, counts = build_account(fit), fit.counts
    points = {"Now": current_status.describe_current_status(fit)}
    if others := [clause for clause in account.others if not (clause.event or clause.is_change)]:
        points["Also"] = f"{to_sentence_case(format_subject(counts))} {_join_clauses(others)}."
    points["Changes"] = changes.describe_changes(fit)
    if account.lists_departures:
        cited = [clause.event for clause in account.headline if clause.event]
        largest = [
            event
            for event in events.find_largest_events(fit, MAX_LISTED_ITEMS)
            if not any(events.is_overlapping(counts, event, other) for other in cited)
        ]
        points["Other departures" if cited else "Departures"] = events.list_events(counts, largest)
    if forecast and total:
        points["Next"] = _describe_forecast_total(fit, forecast, total)
        if backtest:
            points["Track record"] = backtest.forecast_sentence
    return {topic: text for topic, text in points.items() if text}
