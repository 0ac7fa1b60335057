"""Departures grouped into events. Concurrent departures in several series form one event."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from poisson_hmm.analysis import status
from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import to_sentence_case
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    format_approximate,
    format_change_size,
    format_series_phrase,
    format_time_phrase,
)

SCAN_ITERATIONS = 5  # the window search converges in two or three
PSEUDO_COUNT = 0.1  # keeps the ratio of a window of zeros above zero
EXTRA_CANDIDATES = 100  # small departures in many series may add up to the largest event
MIN_RATIO_AS_MULTIPLE = 1.5  # from this ratio, "1.5 times" reads better than "50% above"


class Event(NamedTuple):
    """Concurrent departures in the `series` with these indices, and their count totals.

    `first_row` and `last_row` index the rows of the counts, inclusively.
    """

    series: tuple[int, ...]
    first_row: int
    last_row: int
    observed: float
    usual: float

    @property
    def excess(self) -> float:
        return self.observed - self.usual


def _maximize_scan_statistic(
    observed: np.ndarray, usual: np.ndarray, window: slice
) -> tuple[float, slice]:
    """Return a local maximum of the Poisson scan statistic and its window, starting at `window`.

    The statistic is the log-likelihood gain from multiplying `usual` by a ratio within the window.
    Each iteration estimates the ratio, and then finds the best window for that ratio.
    """
    for _ in range(SCAN_ITERATIONS):
        ratio = (observed[window].sum() + PSEUDO_COUNT) / (usual[window].sum() + PSEUDO_COUNT)
        cumulative_gain = np.append(0, np.cumsum(observed * np.log(ratio) - (ratio - 1) * usual))
        best_ending_at = cumulative_gain[1:] - np.minimum.accumulate(cumulative_gain[:-1])
        stop = 1 + int(best_ending_at.argmax())
        window = slice(int(cumulative_gain[:stop].argmin()), stop)
    return best_ending_at.max(), window


def _find_core_window(observed: np.ndarray, usual: np.ndarray) -> slice:
    """Maximize the scan statistic from two starts (all steps; the peak) and return the window."""
    direction = np.sign(observed.sum() - usual.sum())
    peak = int((direction * (observed - usual)).argmax())
    initial_windows = slice(0, len(observed)), slice(peak, peak + 1)
    maxima = [
        _maximize_scan_statistic(observed, usual, initial_window)
        for initial_window in initial_windows
    ]
    _, window = max(maxima, key=lambda maximum: maximum[0])
    return window


def _merge_departures(fit: Fit, usual: np.ndarray, members: pd.DataFrame) -> Event:
    """Merge the departures `members` of several series into one event.

    Their extents differ, so the event is restricted to the core window of the summed counts.
    """
    counts, values = fit.counts, fit.observed

    def find_observed_rows(
        departures: pd.DataFrame, start_index: int, end_index: int
    ) -> np.ndarray:
        rows = status.get_series_rows(counts, tuple(set(departures.number)))
        time_indices = counts.time_indices[rows]
        return rows[
            (start_index <= time_indices) & (time_indices <= end_index) & ~np.isnan(values[rows])
        ]

    rows = find_observed_rows(members, members.start_index.min(), members.end_index.max())
    time_indices, inverse_indices = np.unique(counts.time_indices[rows], return_inverse=True)
    time_indices = time_indices[
        _find_core_window(
            np.bincount(inverse_indices, values[rows]),
            np.bincount(inverse_indices, usual[rows]),
        )
    ]
    members = members[
        (members.start_index <= time_indices[-1]) & (time_indices[0] <= members.end_index)
    ]
    rows = find_observed_rows(members, time_indices[0], time_indices[-1])
    first_row, last_row = (
        rows[counts.time_indices[rows].argmin()],
        rows[counts.time_indices[rows].argmax()],
    )
    series = tuple(sorted(set(members.number)))
    return Event(series, first_row, last_row, values[rows].sum(), usual[rows].sum())


def find_largest_events(fit: Fit, max_events: int) -> list[Event]:
    """Return up to `max_events` events in descending order of absolute excess.

    Grouping is greedy. The largest remaining departure is merged with those of the same sign in
    other series that contain its peak or whose peak it contains.
    """
    counts, usual = fit.counts, fit.expected().usual.to_numpy()
    table = status.locate_departures(fit)
    table = table.assign(
        start_index=counts.time_indices[table.first_row],
        end_index=counts.time_indices[table.last_row],
    )
    n_candidates = max_events + EXTRA_CANDIDATES if counts.n_series > 1 else max_events
    events: list[Event] = []
    while len(table) and len(events) < n_candidates:
        anchor = next(table.itertuples())
        contains_peak = (table.start <= anchor.peak) & (anchor.peak <= table.end)
        is_concurrent = contains_peak | table.peak.between(anchor.start, anchor.end)
        is_concurrent &= (np.sign(table.excess) == np.sign(anchor.excess)) & (
            table.number != anchor.number
        )
        members = pd.concat([table.iloc[:1], table[is_concurrent]])
        single_event = Event(
            (anchor.number,), anchor.first_row, anchor.last_row, anchor.observed, anchor.usual
        )
        events.append(
            _merge_departures(fit, usual, members) if is_concurrent.any() else single_event
        )
        table = table.drop(members.index)
    return sorted(events, key=lambda event: abs(event.excess), reverse=True)[:max_events]


def compute_peak_excess(fit: Fit, event: Event) -> float:
    """Return the largest absolute excess of `event` at one time, summed over its series."""
    rows = status.get_series_rows(fit.counts, event.series)
    excess = pd.Series((fit.observed - fit.expected().usual.to_numpy())[rows])
    first, last = fit.counts.time_indices[[event.first_row, event.last_row]]
    return excess.groupby(fit.counts.time_indices[rows]).sum().loc[first:last].abs().max()


def is_overlapping(counts: Counts, event: Event, other: Event) -> bool:
    """Return whether two events share a series, a time and a direction."""
    (start, end), (other_start, other_end) = (
        counts.time_indices[[x.first_row, x.last_row]] for x in (event, other)
    )
    is_alike = event.excess * other.excess > 0 and not set(event.series).isdisjoint(other.series)
    return bool(is_alike and start <= other_end and other_start <= end)


def is_percentage(event: Event) -> bool:
    """Return whether `format_relative_level` gives a percentage."""
    return 0 < event.observed < MIN_RATIO_AS_MULTIPLE * event.usual


def format_relative_level(event: Event) -> str:
    """Format the event's level relative to the usual, as in "20% above the usual level"."""
    ratio = event.observed / event.usual
    if ratio == 0:
        return "zero"
    if ratio >= MIN_RATIO_AS_MULTIPLE:
        return f"{format_approximate(ratio)} times the usual level"
    return f"{format_change_size(ratio)} {'above' if ratio > 1 else 'below'} the usual level"


def _format_event(counts: Counts, event: Event) -> str:
    """Format `event`, as in "3 times the usual level from 1 to 22 November 2021 in A and B"."""
    time_phrase = format_time_phrase(
        counts, counts.index[event.first_row], counts.index[event.last_row]
    )
    series_phrase = format_series_phrase(counts, (counts.labels[i] for i in event.series))
    return f"{format_relative_level(event)} {time_phrase}{series_phrase}"


def format_excess(event: Event) -> str:
    """Format the excess of `event`, as in "about 200 more"."""
    return (
        f"about {format_approximate(abs(event.excess))} {'more' if event.excess > 0 else 'fewer'}"
    )


def describe_event(counts: Counts, event: Event) -> str:
    """Return a clause such as "ran at 3 times the usual level in 2020 (about 200 more than
    expected)".
    """
    verb = "ran" if is_percentage(event) else "ran at"
    return f"{verb} {_format_event(counts, event)} ({format_excess(event)} than expected)"


def list_events(counts: Counts, events: list[Event]) -> str:
    """Return a sentence that lists `events`, or "" if there are none."""
    descriptions = "; ".join(
        f"{_format_event(counts, event)} ({format_excess(event)})" for event in events
    )
    return f"{to_sentence_case(descriptions)}." if events else ""
