"""The account of a fit: clauses on whatever it has, ordered by their claim on the headline."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    format_approximate,
    format_average_level,
    format_change,
    format_doubling,
    format_per_step,
    format_time_phrase,
)
from poisson_hmm.text import baseline, changes, current_status, events, level

MAX_HEADLINE_WORDS = 28  # in the clauses, which leaves a few for the subject
MAX_QUOTED_FACTOR = 100  # from start to end; a larger one is given as a doubling time
MAX_DAYS_FOR_EXACT_PEAK = 28  # the peak of a wider wave is given by its month


class Clause(NamedTuple):
    """A predicate for the counts, and the indices of the `series` it concerns, or () for all.

    `event` is the departure that it cites, if any, and `is_change` marks the lasting changes.
    """

    text: str
    series: tuple[int, ...] = ()
    event: events.Event | None = None
    is_change: bool = False


class Account(NamedTuple):
    """The clauses of the `headline`, the `others` that did not fit, and `level.find_waves`.

    `lists_departures` is false if the waves already describe the departures.
    """

    headline: list[Clause]
    others: list[Clause]
    waves: pd.DataFrame
    lists_departures: bool


def _describe_waves(counts: Counts, waves: pd.DataFrame) -> str:
    """Return a clause such as "came in waves, which peaked in 1910 and in 1950, at up to ..."."""
    by_month = waves.width.median() * counts.step.days > MAX_DAYS_FOR_EXACT_PEAK
    unit = format_per_step(counts) + (" in all" if counts.n_series > 1 else "")
    # The count, unlike the fitted height, has no Monte Carlo error.
    height = f"{format_approximate(waves['count'].iloc[0])} {unit}"
    first, *others = (
        format_time_phrase(counts, time, by_month=by_month) for time in waves.time.head(2)
    )
    if not others:
        extremum = "dip that was lowest" if waves.excess.iloc[0] < 0 else "wave that peaked"
        return f"had a {extremum} {first}, at about {height}"
    return f"came in waves, which peaked highest {first}, at about {height}, and next {others[0]}"


def _describe_growth(counts: Counts, growth: level.Growth) -> str:
    return (
        f"grew over the last {counts.step.span(growth.n_steps)}, "
        f"{format_doubling(counts, np.log(2) / growth.doubling_time)}"
    )


def _describe_constant_level(fit: Fit) -> list[str]:
    """Return clauses for a fit with no change, trend, wave or departure, the fullest first."""
    average = format_average_level(fit.counts, fit.expected().usual.to_numpy())
    if fit.spec.has_regimes:
        return ["never clearly left the usual level"]
    if level.has_drift(fit):
        clause = f"drifted up and down around {average}"
    elif fit.spec.baseline.trend:
        clause = "showed no clear trend"
    elif fit.spec.chain == "independent" and fit.n_states > 1:
        clause = f"held steady at about {average}, with brief jumps"
    else:
        where = "in each series" if baseline.has_series_levels(fit) else f"at about {average}"
        clause = f"held steady {where}"
    return [clause + suffix for suffix in baseline.list_adjustment_phrases(fit)]


def _list_past_clauses(
    fit: Fit,
    table: pd.DataFrame,
    waves: pd.DataFrame,
    changes_table: pd.DataFrame,
    event: events.Event | None,
) -> list[Clause]:
    """Return clauses on the changes, `event`, `waves` and trend, ordered by the largest difference
    that each makes to the counts at one time. `table` is the `level.build_level_table`.
    """
    counts, sizes = fit.counts, {}
    if len(changes_table):
        texts = (changes.format_changes(counts, changes_table, n, False) for n in (3, 2, 1))
        size = changes_table.groupby("ratio")["size"].sum().max()
        sizes[Clause(_choose_fitting_text(texts), is_change=True)] = size
    if event:
        clause = Clause(events.describe_event(counts, event), event.series, event)
        sizes[clause] = events.compute_peak_excess(fit, event)
    if len(waves):
        sizes[Clause(_describe_waves(counts, waves))] = waves.excess.abs().max()
    first, last = level.compute_end_levels(table)
    if level.has_drift(fit) and level.has_net_change(table):
        log_slope = np.log(last / first) / (len(table) - 1)
        verb, _, size = format_change(last / first).partition(" ")
        text = f"{verb} gradually, {size} from start to end"
        if abs(np.log(last / first)) > np.log(MAX_QUOTED_FACTOR):
            text = f"{verb} steadily, {format_doubling(counts, log_slope)}"
        sizes[Clause(text)] = abs(last - first)
    elif baseline.has_clear_trend(fit):
        sizes[Clause(baseline.describe_trend(fit))] = abs(last - first)
    return sorted(sizes, key=sizes.__getitem__, reverse=True)


def _choose_fitting_text(texts: Iterable[str], max_words: int = MAX_HEADLINE_WORDS) -> str:
    """Return the first of `texts` with at most `max_words`, or else the last."""
    *longer, shortest = texts
    return next((text for text in longer if len(text.split()) <= max_words), shortest)


def _count_words(clauses: list[Clause]) -> int:
    """Return the number of words in `clauses`, with a conjunction after each."""
    return sum(len(clause.text.split()) + 1 for clause in clauses)


def build_account(fit: Fit) -> Account:
    """Return the account of `fit`.

    What is happening now comes first, then the interventions and covariates that the user asked
    about, and then the past. The headline takes the leading clauses that fit its length.
    """
    counts, table = fit.counts, level.build_level_table(fit)
    waves, change_table = level.find_waves(fit, table), changes.locate_changes(fit)
    # The departures of the drift chain are from its long-run level, so they are its waves.
    lists_departures = fit.spec.chain != "drift" or (counts.n_series > 1 and waves.empty)
    if not np.nansum(fit.observed):
        return Account([Clause("stayed at zero")], [], waves, lists_departures)

    present, largest = [], events.find_largest_events(fit, 2) if lists_departures else []
    growth = level.find_final_growth(table)
    if growth and not level.is_long_run_growth(table, growth):
        # A model may fit the growth with steps and departures, which would repeat it.
        present.append(Clause(_describe_growth(counts, growth)))
        start = table.time.iloc[-growth.n_steps]
        change_table = change_table[change_table.time < start]
        largest = [event for event in largest if counts.index[event.last_row] < start]
    elif lists_departures and (ongoing := current_status.find_ongoing_event(fit)):
        text = current_status.describe_ongoing_event(fit, ongoing)
        present.append(Clause(text, ongoing.series, ongoing))
        largest = [event for event in largest if not events.is_overlapping(counts, event, ongoing)]
    asked = [*map(Clause, baseline.describe_interventions(fit))]
    if texts := baseline.describe_covariates(fit):
        asked.append(Clause(_choose_fitting_text(texts)))
    past = _list_past_clauses(fit, table, waves, change_table, next(iter(largest), None))
    clauses, n_clauses = [*present, *asked, *past], 1
    if not (present or past):
        texts = ["otherwise " * bool(asked) + text for text in _describe_constant_level(fit)]
        max_words = MAX_HEADLINE_WORDS - _count_words(asked)
        if len((text := _choose_fitting_text(texts, max_words)).split()) <= max_words:
            clauses.append(Clause(text))
    while _count_words(clauses[: n_clauses + 1]) <= MAX_HEADLINE_WORDS + 1 and clauses[n_clauses:]:
        n_clauses += 1
    return Account(clauses[:n_clauses], clauses[n_clauses:], waves, lists_departures)
