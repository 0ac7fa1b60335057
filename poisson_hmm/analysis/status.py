"""The rows of a fit's departures, and the current status of each series."""

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts, find_last_observed_rows
from poisson_hmm.inference.fit import Fit

MAX_REPORTING_LAG = 4  # steps; a series whose last count lags the latest by more has ended
MAX_INCOMPLETE_STEPS = 7  # a longer fall at the end of a series is not put down to late reports
DEPARTURE_STATUSES = ("raised", "low")  # the statuses of a series with an ongoing departure
_STATUS_PRIORITY = {"raised": 2, "low": 1, "usual": 0, "ended": -1}


def get_series_rows(counts: Counts, series_indices: tuple[int, ...]) -> np.ndarray:
    """Return the row indices of the series with `series_indices`."""
    return np.concatenate(
        [np.arange(counts.bounds[i], counts.bounds[i + 1]) for i in series_indices]
    )


def locate_departures(fit: Fit) -> pd.DataFrame:
    """Return `fit.departures()` with `number` (the series index), `first_row` and `last_row`."""
    counts, table = fit.counts, fit.departures()
    series_indices = np.zeros(len(table), dtype=int)
    if counts.series is not None:
        series_indices = pd.Index(counts.labels).get_indexer(table.series)
    index_by_time = pd.Series(counts.time_indices, counts.index)
    index_by_time = index_by_time[~index_by_time.index.duplicated()]
    # A series has a row for every time index, so row and time index differ by a constant.
    starts = counts.bounds[series_indices]
    offset = starts - counts.time_indices[starts]
    first_rows = offset + index_by_time.loc[table.start].to_numpy()
    last_row_indices = offset + index_by_time.loc[table.end].to_numpy()
    return table.assign(number=series_indices, first_row=first_rows, last_row=last_row_indices)


def build_status_table(fit: Fit) -> pd.DataFrame:
    """Return a row for each series at its last count, the raised first and then the low.

    It has the columns of `fit.expected()`, and: `state` ("raised", "usual", "low", or "ended" long
    before the other series), `since` (the start of an ongoing departure), `ratio` (fitted over
    usual mean) and `chance_raised` (the probability of a raised level).
    """
    counts, final_rows = fit.counts, find_last_observed_rows(fit.counts, fit.observed)
    table = fit.expected().iloc[final_rows[final_rows >= 0]]
    departures = locate_departures(fit)
    departures = departures.assign(row=final_rows[departures.number])
    ongoing = departures.query("first_row <= row <= last_row").set_index("row")
    statuses = np.where(ongoing.excess > 0, "raised", "low")
    table = table.assign(
        state=pd.Series(statuses, ongoing.index, dtype=object).reindex(table.index).fillna("usual"),
        since=ongoing.start.astype(object),
        ratio=table.fitted / table.usual,
        chance_raised=fit.usual.probability_above[table.index],
    )
    if counts.timeline.scale != "position":  # without times, the series' ends are not comparable
        time_indices = counts.time_indices[table.index]
        table.loc[
            time_indices < time_indices.max(initial=0) - MAX_REPORTING_LAG, ["state", "since"]
        ] = "ended", None
    distance = table.ratio.where(table.state == "low", -table.ratio)
    order = np.lexsort((distance, -table.state.map(_STATUS_PRIORITY)))
    return table.iloc[order].reset_index(drop=True)


def find_suspect_rows(fit: Fit) -> dict[int, slice]:
    """Return, by series index, the last rows whose counts may be low only because of late reports.

    Such a series ends in a low departure of at most MAX_INCOMPLETE_STEPS. Under-reporting sets in
    gradually, so the rows also cover the counts below the usual level that lead into it.
    """
    counts, departures = fit.counts, locate_departures(fit)
    final_rows = find_last_observed_rows(counts, fit.observed)
    is_final_fall = (departures.excess < 0) & (departures.last_row == final_rows[departures.number])
    is_final_fall &= departures.last_row - departures.first_row < MAX_INCOMPLETE_STEPS
    is_low, suspect_rows = fit.observed < fit.expected().usual.to_numpy(), {}
    for fall in departures[is_final_fall].itertuples():
        start, stop = fall.first_row, fall.last_row + 1
        earliest = max(stop - MAX_INCOMPLETE_STEPS, counts.bounds[fall.number] + 1)
        while start > earliest and is_low[start - 1]:
            start -= 1
        suspect_rows[fall.number] = slice(start, stop)
    return suspect_rows


def rank_series(fit: Fit) -> list[int]:
    """Return the series indices, those that are raised or low now first, and the rest in order."""
    if fit.counts.n_series == 1:
        return [0]
    table = build_status_table(fit)
    labels = table.series[table.state.isin(DEPARTURE_STATUSES)]
    unusual = pd.Index(fit.counts.labels).get_indexer(labels).tolist()
    return list(dict.fromkeys([*unusual, *range(fit.counts.n_series)]))
