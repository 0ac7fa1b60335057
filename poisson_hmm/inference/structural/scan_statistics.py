"""The score and information of every candidate step and episode, from one run of the smoother."""

from typing import NamedTuple

import numpy as np

from poisson_hmm.inference.structural.approximation import Approximation
from poisson_hmm.kernels import indicator_information
from poisson_hmm.model.events import WEEKDAY_SETS

Array = np.ndarray

# A longer episode arises when two steps or two episodes merge. Long series scan fewer lengths.
MAX_SCANNED_LENGTH, MAX_SCANNED_INTERVALS = 60, 1e7


class Tails(NamedTuple):
    """The statistics of the steps on one set of weekdays, which start at each row."""

    cumulative: Array  # (matching row + 1, column)
    position: Array  # (row + 1,): the number of matching rows before each
    information: Array  # (row,)


class ScanStatistics(NamedTuple):
    """The statistics of the events that start at each of some rows.

    The rows are those of the counts or, if `series` is None, the time indices of shared events.
    Sums run over the smoother's columns: the whitened regression, and then the residual.
    """

    series: Array | None
    time_index: Array
    stop_row: Array  # the row after the last of the same series
    is_observed: Array
    cumulative: Array  # (row + 1, column)
    interval_information: Array  # (row, length - 1)
    tails: dict[tuple[int, ...], Tails]  # by weekdays


def accumulate_rows(values: Array) -> Array:
    """Return the running sums of `values` (row, column), after a first row of zeros."""
    return np.cumulative_sum(values, axis=0, include_initial=True)


def build_scan_statistics(approximation: Approximation) -> list[ScanStatistics]:
    """Return the candidates that are shared by all series and, if there are several, the others."""
    counts, regression = approximation.counts, approximation.regression
    baseline, time_index = approximation.design.spec.baseline, counts.time_indices
    model, smoothed = regression.model, regression.smoothed
    arguments = model, regression.gain, smoothed
    memory = np.empty((model.loadings.shape[1], 1))
    n_lengths = min(MAX_SCANNED_LENGTH, baseline.span // 2, MAX_SCANNED_INTERVALS // len(counts))
    interval = np.zeros((len(counts), max(int(n_lengths), 1)))
    indicator_information.compute_interval_information(*arguments, memory, interval)
    patterns: dict[tuple[int, ...], Array] = {(): np.ones(len(counts))}
    if baseline.is_daily:
        is_weekday = np.eye(7)[:, baseline.to_weekdays(time_index)]
        patterns |= {days: is_weekday[list(days)].sum(axis=0) for days in WEEKDAY_SETS}
    # Each row's contribution to the information of a step that covers it and all later rows.
    increments = {}
    for days, pattern in patterns.items():
        increments[days] = np.empty(len(counts))
        indicator_information.compute_tail_information(
            *arguments, pattern, memory, increments[days]
        )

    def build(is_shared: bool) -> ScanStatistics:
        stop_row = counts.bounds[1:][counts.series_of_row]
        if is_shared:
            stop_row = np.full(baseline.span, baseline.span)

        def pool(values: Array) -> Array:
            if not is_shared or counts.n_series == 1:
                return values
            pooled = np.zeros((baseline.span, *values.shape[1:]))
            np.add.at(pooled, time_index, values)
            return pooled

        scores, information = pool(smoothed.scores[0]), pool(interval).copy()
        cumulative = accumulate_rows(scores)

        def build_tails(days: tuple[int, ...]) -> Tails:
            is_matching = pool(patterns[days]) > 0
            running = accumulate_rows(scores[is_matching]) if days else cumulative
            position = accumulate_rows(is_matching)
            sums = running[position[stop_row[is_matching]], :-1] - running[:-1, :-1]
            explained = np.append(np.vecdot(sums, sums), 0)[position[:-1]]
            explained[position[:-1] == position[stop_row]] = 0
            total = accumulate_rows(pool(increments[days]))
            return Tails(running, position, total[stop_row] - total[:-1] - explained)

        indicator_information.subtract_explained_information(cumulative, information)
        if is_shared:  # the pooled information is incomplete where a series begins or ends inside
            edges = np.union1d(
                time_index[counts.bounds[:-1]], time_index[counts.bounds[1:] - 1] + 1
            )
            next_edge = edges[edges.searchsorted(np.arange(baseline.span), side="right")]
            lengths = 1 + np.arange(information.shape[1])
            information[lengths > (next_edge - np.arange(baseline.span))[:, None]] = np.inf
        return ScanStatistics(
            None if is_shared else counts.series_of_row,
            np.arange(baseline.span) if is_shared else time_index,
            stop_row,
            pool(~np.isnan(counts.values)) > 0,
            cumulative,
            information,
            {days: build_tails(days) for days in patterns},
        )

    return [build(True), build(False)] if counts.n_series > 1 else [build(True)]
