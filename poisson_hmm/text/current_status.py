"""Sentences on the status at the last count, for the headline and the key point "Now".

A `row` is a row of `status.build_status_table`.
"""

from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.analysis import status
from poisson_hmm.data.counts import Counts, find_last_observed_rows
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_percent
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_all_series,
    format_approximate,
    format_date,
    format_series_phrase,
    format_time_phrase,
    format_truncated_list,
)
from poisson_hmm.text import state_names
from poisson_hmm.text.events import Event, format_excess, format_relative_level, is_percentage


def _mask_structural_zeros(fit: Fit) -> np.ndarray:
    """Return whether each series ends in a state whose rate is fixed at 0, shape (n_series,).

    Such a state explains a low last count, so late reports are no likely cause of it.
    """
    if not fit.spec.fixed:
        return np.zeros(fit.counts.n_series, dtype=bool)
    final_rows = find_last_observed_rows(fit.counts, fit.observed)
    final_states = fit.state_probabilities()[final_rows].argmax(axis=1)
    return fit.levels().rate_high.to_numpy()[final_states] == 0


def _find_incomplete_rows(fit: Fit) -> dict[int, slice]:
    """Return `status.find_suspect_rows`, without the series that end in structural zeros."""
    is_structural = _mask_structural_zeros(fit)
    return {i: rows for i, rows in status.find_suspect_rows(fit).items() if not is_structural[i]}


def _list_caveats(fit: Fit, table: pd.DataFrame) -> list[str]:
    """Return sentences on how to read the last counts in the status `table`."""
    counts = fit.counts
    if suspect_rows := _find_incomplete_rows(fit):
        n_steps = max(rows.stop - rows.start for rows in suspect_rows.values())
        subject = "count" if n_steps == 1 else f"{n_steps} counts"
        where = format_series_phrase(counts, (counts.labels[i] for i in suspect_rows))
        forecast = ", and the forecast allows for that and for a real fall" * bool(
            fit.spec.structure
        )
        option = format_option("incomplete", n_steps)
        return [
            f"The last {subject}{where} may be incomplete{forecast}.",
            f"If reports are still coming in, give {option}.",
        ]
    allows_changes = fit.spec.structure or fit.spec.n_changes
    if allows_changes and table.state.isin(status.DEPARTURE_STATUSES).any():
        return ["It is too soon to tell whether this will last."]
    return []


def find_ongoing_event(fit: Fit) -> Event | None:
    """Return the departures that include a last count, as one event: the raised or else the low."""
    counts, table = fit.counts, status.build_status_table(fit)
    table = table[table.state.isin(status.DEPARTURE_STATUSES)]
    if table.empty:
        return None
    table = table[table.state == table.state.iloc[0]]
    labels = pd.Index(table.series if counts.n_series > 1 else counts.labels)
    indices = pd.Index(counts.labels).get_indexer(labels)
    departures = status.locate_departures(fit)
    final_rows = find_last_observed_rows(counts, fit.observed)[indices]
    ongoing = departures[departures.last_row.isin(final_rows)]
    first_row, last_row = (
        ongoing.first_row.iloc[counts.time_indices[ongoing.first_row].argmin()],
        ongoing.last_row.iloc[counts.time_indices[ongoing.last_row].argmax()],
    )
    series = tuple(indices.tolist())
    return Event(series, first_row, last_row, ongoing.observed.sum(), ongoing.usual.sum())


def describe_ongoing_event(fit: Fit, event: Event) -> str:
    """Return a clause such as "have run at 3 times the usual level in A since 4 May 2021"."""
    counts = fit.counts
    verb = "have run" if is_percentage(event) else "have run at" if event.observed else "have been"
    where = format_series_phrase(counts, (counts.labels[i] for i in event.series))
    since = format_date(counts, counts.index[event.first_row])
    clause = f"{verb} {format_relative_level(event)}{where} since {since}"
    if event.excess < 0 and _find_incomplete_rows(fit).keys() >= set(event.series):
        return f"{clause}, but those counts may be incomplete"
    return f"{clause} ({format_excess(event)} than expected)"


def describe_last_count(counts: Counts, row: Any) -> str:
    """Return a clause such as "The last count was 12, in March 2020", with no full stop."""
    count = f"{row.count:,}, {format_time_phrase(counts, row.time)}"
    if counts.lower_bounds is None:
        return f"The last count was {count}"
    if (counts.lower_bounds[counts.index == row.time] == row.count).any():
        return f"An incomplete count was already {count}"
    return f"The last complete count was {count}"


def _format_usual_range(row: Any) -> str:
    return f"{row.low:,} to {row.high:,}" if row.low < row.high else f"{row.low:,}"


def describe_last_count_with_range(counts: Counts, row: Any) -> str:
    """Return `describe_last_count` with a suffix such as ", within the usual range of 5 to 17"."""
    if row.low == row.count == row.high:
        return f"{describe_last_count(counts, row)}, as is usual"
    relation = "within" if row.low <= row.count <= row.high else "outside"
    return (
        f"{describe_last_count(counts, row)}, {relation} the usual range of "
        f"{_format_usual_range(row)}"
    )


def describe_series_status(fit: Fit, row: Any) -> str:
    """Return sentences that compare the last count of one series with its usual range."""
    counts = fit.counts
    if row.state in status.DEPARTURE_STATUSES:
        return (
            f"The level is {row.state}, and has been since {format_date(counts, row.since)}. "
            f"{describe_last_count(counts, row)}, when {_format_usual_range(row)} would be usual."
        )
    sentences = [f"{describe_last_count_with_range(counts, row)}."]
    if not row.low <= row.count <= row.high:
        sentences.append("About one count in 20 falls outside by chance.")
    if row.count < row.low and not _mask_structural_zeros(fit).any():
        sentences.append("It may also be incomplete.")
    if fit.spec.has_regimes and state_names.name_states_by_rate(fit)[-1] != "usual":
        sentences.append(
            f"The chance that the level is raised is {format_percent(row.chance_raised)}."
        )
    return " ".join(sentences)


def _describe_unusual_series(table: pd.DataFrame) -> list[str]:
    """Return a sentence on the series of each status other than "usual" and "ended"."""
    sentences = []
    for state, group in table[~table.state.isin(["usual", "ended"])].groupby("state", sort=False):
        descriptions = [
            f"{row.series} ({row.count:,} against a usual {format_approximate(row.usual)})"
            for row in group.itertuples()
        ]
        sentences.append(
            f"The level is {state} in {format_truncated_list(descriptions, MAX_LISTED_ITEMS)}."
        )
    return sentences


def _describe_remaining_series(counts: Counts, table: pd.DataFrame) -> list[str]:
    """Return sentences on the series whose status is "usual" or "ended"."""
    usual, ended = table.series[table.state == "usual"], table.series[table.state == "ended"]
    if len(usual) == len(table):
        return [f"The level is as usual in {format_all_series(len(usual))}, at their last counts."]
    sentences = []
    if len(usual):
        sentences.append(f"The level is as usual{format_series_phrase(counts, usual)}.")
    if len(ended):
        sentences.append(f"The counts ended earlier{format_series_phrase(counts, ended)}.")
    return sentences


def describe_current_status(fit: Fit) -> str:
    """Return a paragraph on the level at the last count of each series."""
    table = status.build_status_table(fit)
    caveats = _list_caveats(fit, table)
    if fit.counts.n_series == 1:
        return " ".join([describe_series_status(fit, next(table.itertuples())), *caveats])
    return " ".join(
        [*_describe_unusual_series(table), *caveats, *_describe_remaining_series(fit.counts, table)]
    )
