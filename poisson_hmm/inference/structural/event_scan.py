"""The posterior odds of every candidate step and episode, without refitting.

With G the inverse covariance of the sites z, a candidate column x has the score x'Gz and the
information x'Gx, which give its Bayes factor. Removing a column of the model is a rank-one update
of both, so the same scan also moves an event, and gives the distribution of its date.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from poisson_hmm.inference.structural.approximation import Approximation
from poisson_hmm.inference.structural.regression import compute_log_bayes_factor
from poisson_hmm.inference.structural.scan_statistics import (
    ScanStatistics,
    accumulate_rows,
    build_scan_statistics,
)
from poisson_hmm.model.events import (
    EVENT_SCALES,
    Event,
    compute_closed_log_odds,
    compute_events_log_odds,
    compute_further_log_odds,
    compute_open_log_odds,
)

Array = np.ndarray

MAX_PROPOSALS = 8  # new events of each type from one scan
REVISION_MARGIN = 20  # steps by which an event may move in one edit
MAX_LOG_VOLUME = 3.0  # an episode whose own odds are lower by more than this is not evaluated
MIN_SQUARED_Z = 6.0  # below this no interval can repay its prior odds, so it is not evaluated


class Edit(NamedTuple):
    """A change to the events, and the `gain` in log posterior that the scan predicts for it.

    Of that gain, `log_volume` comes from summing over an episode's times and scale.
    """

    gain: float
    removed: tuple[Event, ...]
    added: tuple[Event, ...]
    log_volume: float = 0.0


def _compute_log_factors(score: Array, information: Array) -> Array:
    """Return the log Bayes factor of each candidate under each scale, shape (scale, candidate)."""
    return compute_log_bayes_factor(score, information, np.array(EVENT_SCALES)[:, None])


def _compute_log_volume(log_odds: Array) -> float:
    """Return the log of the sum of the odds of an event's variants, over that of the best one."""
    return math.log(np.exp(log_odds - log_odds.max()).sum())


class EventScan:
    """The candidate events of one approximation."""

    def __init__(self, approximation: Approximation) -> None:
        self.counts, self.regression = approximation.counts, approximation.regression
        baseline = approximation.design.spec.baseline
        self.events, self.span = baseline.events, baseline.span
        n_columns = self.regression.coefficients.shape[1]
        self._columns = dict(
            zip(self.events, range(n_columns - len(self.events), n_columns), strict=True)
        )
        self._log_odds = compute_events_log_odds(self.events, self.span, self.counts.n_series)
        self._candidates = build_scan_statistics(approximation)

    @cached_property
    def _episode_owners(self) -> list[Array]:
        """For each set of candidates, the column (or -1) of the episode at each row: of one that
        lasts one step, and of a longer one. The shape is (2, row).
        """
        owners = [np.full((2, len(candidates.stop_row)), -1) for candidates in self._candidates]
        for event in (x for x in self.events if not x.is_open):
            index = event.series is not None
            rows = self._select_rows(self._candidates[index], event, margin=0)
            owners[index][int(event.stop != event.start + 1), rows] = self._columns[event]
        return owners

    def _compute_log_odds(self, removed: tuple[Event, ...], added: tuple[Event, ...] = ()) -> float:
        """Return the log prior odds of the events after an edit against those before."""
        edited = [*(event for event in self.events if event not in removed), *added]
        return compute_events_log_odds(edited, self.span, self.counts.n_series) - self._log_odds

    def _get_weights(self, without: Event | None) -> Array:
        """Return the weights (2, column) on the smoother's columns that give a score and the root
        of an added information, in the model that lacks the event `without`.
        """
        root = self.regression.covariance_root
        weights = np.zeros((2, len(root) + 1))
        weights[0, -1] = 1
        if without is not None:
            column = self._columns[without]
            sd = math.sqrt(root[column] @ root[column])
            weights[1, :-1] = root[column] / sd
            weights[0] += weights[1] * self.regression.coefficients[0, column] / sd
        return weights

    def _select_rows(
        self, candidates: ScanStatistics, event: Event, margin: float = np.inf
    ) -> Array:
        """Return the mask of the rows of the event's series within `margin` steps of it."""
        time_index = candidates.time_index
        end = (event.stop or event.start) + margin
        mask = (time_index >= event.start - margin) & (time_index < end)
        if candidates.series is not None and event.series is not None:
            mask &= candidates.series == self.counts.labels.index(event.series)
        return mask

    def _get_label(self, candidates: ScanStatistics, row: int) -> str | None:
        return None if candidates.series is None else self.counts.labels[candidates.series[row]]

    def _score_steps(
        self,
        candidates: ScanStatistics,
        rows: Array,
        weekdays: tuple[int, ...],
        without: Event | None,
    ) -> Array:
        """Return the log posterior odds of an open event at each of `rows`, shape (scale, row)."""
        tails, starts = candidates.tails[weekdays], candidates.time_index[rows]
        running = tails.cumulative @ self._get_weights(without).T
        score, added = (
            running[tails.position[candidates.stop_row[rows]]] - running[tails.position[rows]]
        ).T
        log_odds = _compute_log_factors(score, tails.information[rows] + added**2)
        others = [event for event in self.events if event.is_open and event != without]
        is_shared = candidates.series is None
        log_odds += compute_open_log_odds(
            starts, self.span, self.counts.n_series, is_shared, bool(weekdays)
        )
        is_excluded = (rows == 0) | (candidates.stop_row[rows - 1] == rows)
        for other in others:
            is_excluded |= (starts == other.start) & (other.weekdays == weekdays and is_shared)
        return np.where(is_excluded | ~candidates.is_observed[rows], -np.inf, log_odds)

    def _propose_steps(
        self, candidates: ScanStatistics, rows: Array, without: Event | None, limit: int
    ) -> Iterator[Edit]:
        """Yield the best open event on each set of weekdays, in up to `limit` series."""
        for weekdays in {(), without.weekdays} if without else candidates.tails:
            by_scale = self._score_steps(candidates, rows, weekdays, without)
            log_odds, scales = by_scale.max(axis=0), np.take(EVENT_SCALES, by_scale.argmax(axis=0))
            for _ in range(limit):
                if log_odds.max(initial=-np.inf) == -np.inf:
                    break
                best = log_odds.argmax()
                start, label = (
                    candidates.time_index[rows[best]],
                    self._get_label(candidates, rows[best]),
                )
                step = Event(int(start), None, label, weekdays, float(scales[best]))
                yield Edit(log_odds[best], (), (step,))
                log_odds[candidates.stop_row[rows] == candidates.stop_row[rows[best]]] = -np.inf

    def _find_unusual_intervals(
        self, candidates: ScanStatistics, rows: Array, without: Event | None
    ) -> tuple[Array, Array, Array, Array]:
        """Return the first row, stop row, score and information of each interval that starts at
        `rows`, ends before its series does, and exceeds MIN_SQUARED_Z.
        """
        information = candidates.interval_information[rows]
        first, n_lengths = rows.min(initial=len(candidates.stop_row)), information.shape[1]
        window = np.arange(first, rows.max(initial=first) + n_lengths + 1)
        sums = self._get_weights(without) @ candidates.cumulative.take(window, 0, mode="clip").T

        def sum_intervals(running: Array) -> Array:
            ends = sliding_window_view(running[1:], n_lengths)[rows - first]
            return np.subtract(ends, running[rows - first, None], out=ends)

        score = sum_intervals(sums[0])
        if without is not None:
            information += sum_intervals(sums[1]) ** 2
        indices, offsets = np.nonzero(score**2 / MIN_SQUARED_Z > information)
        is_inside = rows[indices] + offsets + 1 < candidates.stop_row[rows[indices]]
        cells = indices, offsets = indices[is_inside], offsets[is_inside]
        return rows[indices], rows[indices] + offsets + 1, score[cells], information[cells]

    def _score_episodes(
        self, candidates: ScanStatistics, rows: Array, without: Event | None
    ) -> tuple[Array, Array, Array]:
        """Return the first rows, stop rows and log posterior odds (scale, episode) of the episodes
        that start at `rows`, could matter, and overlap none of the model's. An episode of one step
        may lie inside a longer one, as a wrong cell may inside an outbreak.
        """
        others = [event for event in self.events if not event.is_open and event != without]
        is_shared = candidates.series is None
        starts, stops, score, information = self._find_unusual_intervals(candidates, rows, without)
        owner = self._episode_owners[not is_shared]
        is_taken = (owner >= 0) & (owner != (self._columns[without] if without else -1))
        n_taken = accumulate_rows(is_taken[1])
        is_valid = np.where(
            stops - starts == 1, ~is_taken[0, starts], n_taken[stops] == n_taken[starts]
        )
        is_valid &= candidates.is_observed[starts] & candidates.is_observed[stops - 1]
        starts, stops = starts[is_valid], stops[is_valid]
        log_odds = _compute_log_factors(score[is_valid], information[is_valid])
        log_odds += compute_further_log_odds(others, stops - starts) + compute_closed_log_odds(
            candidates.time_index[starts],
            stops - starts,
            self.span,
            self.counts.n_series,
            is_shared,
        )
        return starts, stops, log_odds

    def _propose_episodes(
        self, candidates: ScanStatistics, rows: Array, without: Event | None, limit: int
    ) -> Iterator[Edit]:
        """Yield up to `limit` episodes that start at `rows`, and do not touch each other."""
        starts, stops, by_scale = self._score_episodes(candidates, rows, without)
        log_odds, scales = by_scale.max(axis=0), np.take(EVENT_SCALES, by_scale.argmax(axis=0))
        for _ in range(limit):
            if log_odds.max(initial=-np.inf) <= -MAX_LOG_VOLUME:
                return
            best = log_odds.argmax()
            start, label = (
                int(candidates.time_index[starts[best]]),
                self._get_label(candidates, starts[best]),
            )
            stop = start + int(stops[best] - starts[best])
            episode = Event(start, stop, label, (), float(scales[best]))
            overlaps = (starts < stops[best]) & (stops > starts[best]) & (log_odds > -np.inf)
            log_volume = _compute_log_volume(by_scale[:, overlaps])
            yield Edit(log_odds[best] + log_volume, (), (episode,), log_volume)
            log_odds[(starts <= stops[best]) & (stops >= starts[best])] = -np.inf

    def _propose_events(self, without: Event | None) -> Iterator[Edit]:
        """Yield the best new events or, in the model `without` one, its best replacements."""
        for candidates in self._candidates:
            rows, limit = np.arange(len(candidates.stop_row)), MAX_PROPOSALS
            if without is not None:
                rows, limit = rows[self._select_rows(candidates, without, REVISION_MARGIN)], 1
            yield from self._propose_episodes(candidates, rows, without, limit)
            yield from self._propose_steps(candidates, rows, without, limit)

    def propose_additions(self) -> list[Edit]:
        """Return the best new events, including those whose gain is negative."""
        return [edit for edit in self._propose_events(None) if edit.gain > -np.inf]

    def propose_revisions(self, events: Iterable[Event]) -> Iterator[Edit]:
        """Yield the removal and the replacements of each of the model's `events`."""
        score, information = self.regression.compute_column_statistics()
        for event in events:
            column = self._columns[event]
            log_bayes_factor = float(
                compute_log_bayes_factor(score[column], information[column], 1)
            )
            removal_gain = self._compute_log_odds((event,)) - log_bayes_factor
            replacements = list(self._propose_events(event))
            log_volume = max((x.log_volume for x in replacements if x.added == (event,)), default=0)
            yield Edit(removal_gain - log_volume, (event,), (), -log_volume)
            for gain, _, added, other_volume in replacements:
                if added != (event,) and gain > 0:
                    yield Edit(removal_gain + gain - other_volume, (event,), added)

    def propose_mergers(self) -> Iterator[Edit]:
        """Yield the merger of each pair of successive steps, and of adjacent episodes."""
        groups: dict[tuple[bool, str | None], list[Event]] = {}
        for event in sorted(self.events, key=lambda event: event.start):
            if not event.weekdays:
                groups.setdefault((event.is_open, event.series), []).append(event)
        for group in groups.values():
            for first, second in pairwise(group):
                if first.stop in (None, second.start):
                    yield self._propose_merger(first, second)

    def _propose_merger(self, first: Event, second: Event) -> Edit:
        """Return the edit that joins two steps that cancel, or two like adjacent episodes."""
        columns = [self._columns[first], self._columns[second]]
        weights = np.array([first.scale, second.scale if first.is_open else -second.scale])
        contrast = weights @ self.regression.coefficients[0, columns]
        variance = np.sum((weights @ self.regression.covariance_root[columns]) ** 2)
        # Savage and Dickey's ratio: the posterior density of the contrast at 0, over its prior's.
        gain = (math.log(weights @ weights / variance) - contrast**2 / variance) / 2
        stop, scale = second.stop or second.start, max(first.scale, second.scale)
        removed, added = (first, second), (Event(first.start, stop, first.series, (), scale),)
        return Edit(gain + self._compute_log_odds(removed, added), removed, added)

    def _score_starts(self, step: Event) -> tuple[Array, Array]:
        """Return the time indices between the neighbouring steps, and the log odds (scale, time)
        that `step` starts at each.
        """
        candidates = self._candidates[step.series is not None]
        starts = np.array(
            [x.start for x in self.events if x.is_open and x.series in (None, step.series)]
        )
        previous = starts[starts < step.start].max(initial=0)
        following = starts[starts > step.start].min(initial=self.span)
        is_between = (previous < candidates.time_index) & (candidates.time_index < following)
        rows = np.flatnonzero(self._select_rows(candidates, step) & is_between)
        return candidates.time_index[rows], self._score_steps(candidates, rows, step.weekdays, step)

    def compute_start_probabilities(self, step: Event) -> Array:
        """Return the posterior probability that `step` starts at each time index, shape (span,)."""
        time_indices, log_odds = self._score_starts(step)
        return np.bincount(time_indices, softmax(log_odds.clip(-1e300)).sum(axis=0), self.span)

    def compute_log_volume(self) -> float:
        """Return what the log evidence gains if each event's times and scale are summed over,
        instead of being held at their most probable values.
        """
        total = 0.0
        for event in (x for x in self.events if not x.is_growth):
            if event.stop is None:
                log_odds = self._score_starts(event)[1]
            else:
                candidates = self._candidates[event.series is not None]
                rows = np.flatnonzero(self._select_rows(candidates, event, REVISION_MARGIN))
                starts, stops, log_odds = self._score_episodes(candidates, rows, event)
                times = candidates.time_index
                log_odds = log_odds[:, (times[starts] < event.stop) & (times[stops] > event.start)]
            if np.isfinite(log_odds).any():
                total += _compute_log_volume(log_odds)
        return total


def compute_event_log_volume(approximation: Approximation) -> float:
    """Return `EventScan.compute_log_volume`, or 0 if the model has no events."""
    has_events = approximation.design.spec.baseline.events
    return EventScan(approximation).compute_log_volume() if has_events else 0.0
