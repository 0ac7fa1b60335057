"""Greedy search for the steps and episodes of highest posterior probability."""

from collections.abc import Iterable

import numpy as np

from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.structural.event_scan import Edit, EventScan
from poisson_hmm.limits import MAX_TERMS
from poisson_hmm.model.events import EVENT_SCALES, Event

# Each event is a column, so their number is bounded to keep time and memory linear in the counts.
# Further departures go into the disturbed transient.
MIN_EVENT_LIMIT, MAX_EVENTS, MAX_EVENT_CELLS = 10, 100, 1e7
MIN_GAIN = 0.1  # in log posterior: above the tolerance of expectation propagation
REFIT_GAIN = 25.0  # after edits have gained this much, the variances are maximized again
# A scan's smaller gains are often side effects of its largest, so they wait for the next scan.
MIN_RELATIVE_GAIN = 0.2
GROWTH_LENGTHS = (3, 4, 5, 6, 8, 10, 13, 17, 22, 30)  # in steps, up to the last count
MAX_MASKED_SPIKES = 3
MIN_SEPARATION = 3  # steps between edits whose gains are treated as additive


def _do_interact(first: Edit, second: Edit) -> bool:
    """Return whether applying one edit would change the gain of the other."""
    for one in (*first.removed, *first.added):
        for other in (*second.removed, *second.added):
            if None not in (one.series, other.series) and one.series != other.series:
                continue
            gap = max(one.start, other.start) - min(x.stop or x.start for x in (one, other))
            if gap <= MIN_SEPARATION or (one.is_open and other.is_open):
                return True
    return False


def apply_edits(candidate: Candidate, edits: Iterable[Edit]) -> Candidate:
    """Return the model after `edits`, with its events in order of time."""
    events = dict.fromkeys(candidate.baseline.events)
    for edit in edits:
        events = {event: None for event in (*events, *edit.added) if event not in edit.removed}
    by_name = {event.name: event for event in sorted(events, key=lambda event: event.start)}
    return candidate.replace_components(events=tuple(by_name.values()))


def _choose_edits(candidate: Candidate, rejected: list[Edit]) -> list[Edit]:
    """Return the most promising edits that do not interact, the best first."""
    scan, baseline = EventScan(candidate.approximation), candidate.baseline
    limit = min(MAX_EVENTS, max(MIN_EVENT_LIMIT, MAX_EVENT_CELLS // len(scan.counts)))
    capacity = min(limit - len(baseline.events), MAX_TERMS - len(baseline.column_names))
    excluded = {(edit.removed, edit.added) for edit in rejected}

    def filter_edits(edits: Iterable[Edit]) -> list[Edit]:
        return [
            edit
            for edit in edits
            if edit.gain >= MIN_GAIN
            and (edit.removed, edit.added) not in excluded
            and (edit.removed or capacity > 0)
        ]

    proposals = filter_edits(scan.propose_additions())
    # Episodes are many and seldom move, so they are revised only when nothing is left to add.
    revised = [event for event in baseline.events if event.is_open or not proposals]
    proposals += filter_edits([*scan.propose_revisions(revised), *scan.propose_mergers()])
    chosen: list[Edit] = []
    for edit in sorted(proposals, key=lambda edit: -edit.gain):
        is_minor = chosen and edit.gain < MIN_RELATIVE_GAIN * chosen[0].gain
        if not edit.removed and (is_minor or capacity <= 0):
            continue
        if not any(_do_interact(edit, other) for other in chosen):
            chosen.append(edit)
            capacity -= not edit.removed
    return chosen


def search_events(candidate: Candidate, max_scans: int = 25) -> Candidate:
    """Add, move, merge and remove events for as long as that raises the posterior.

    The scan's gains are exact only for Gaussian data, so each batch of edits is refitted, and is
    halved until it improves the model.
    """
    rejected: list[Edit] = []
    maximized = candidate
    for _ in range(max_scans):
        edits = _choose_edits(candidate, rejected)
        is_exhausted = not edits
        while edits:
            edited = apply_edits(candidate, edits)
            log_volume = sum(edit.log_volume for edit in edits)
            if edited.log_joint + log_volume > candidate.log_joint + MIN_GAIN / 2:
                candidate = edited
                break
            rejected += edits if len(edits) == 1 else []
            edits = edits[: len(edits) // 2]
        if candidate is maximized and is_exhausted:
            break
        if is_exhausted or candidate.log_joint > maximized.log_joint + REFIT_GAIN:
            maximized = candidate = candidate.maximize_parameters()
    return candidate if candidate is maximized else candidate.maximize_parameters()


def propose_growth(candidate: Candidate) -> list[Candidate]:
    """Return the best model in which a recent departure is exponential growth.

    Return none unless the model has an open event or a disturbed spell among its last steps.
    """
    current, baseline = candidate.approximation, candidate.baseline
    starts = [baseline.span - n for n in GROWTH_LENGTHS if 2 * n < baseline.span]
    has_open_event = any(
        x.is_open and x.start >= min(starts, default=np.inf) for x in baseline.events
    )
    if not starts or not (has_open_event or current.disturbed_probability[-1] > 0.5):
        return []
    proposals = []
    for start in starts:
        kept = (x for x in baseline.events if (x.stop or x.start + 1) <= start)
        growth = Event(start, scale=EVENT_SCALES[-1], is_growth=True)
        proposal = candidate.replace_components(events=(*kept, growth))
        if proposal.approximation.regression.coefficients[0, -1] > 0:
            proposals.append(proposal)
    return [max(proposals, key=lambda x: x.log_joint).maximize_parameters(2)] if proposals else []


def search_masked_spikes(candidate: Candidate) -> Candidate:
    """Add the most extreme counts as episodes, for as long as a refit confirms each.

    One wild count can inflate the noise until the scan finds nothing unusual in it.
    """
    for _ in range(MAX_MASKED_SPIKES):
        current, baseline = candidate.approximation, candidate.baseline
        counts, regression = current.counts, current.regression
        row = int(np.argmax(regression.row_score**2 / regression.row_information))
        start = int(counts.time_indices[row])
        series = counts.labels[counts.series_of_row[row]] if counts.n_series > 1 else None
        spike = Event(
            start, start + 1 if start + 1 < baseline.span else None, series, (), EVENT_SCALES[-1]
        )
        if baseline.span < 2 or len(baseline.column_names) >= MAX_TERMS:
            break
        edited = apply_edits(candidate, [Edit(0.0, (), (spike,))]).maximize_parameters(4)
        if edited.log_joint < candidate.log_joint + MIN_GAIN:
            break
        candidate = edited
    return candidate
