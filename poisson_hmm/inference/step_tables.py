"""What a structural fit says of its lasting steps: their dates, sizes and the segments between."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.effects import build_ratio_table
from poisson_hmm.inference.latent.structural import sample_log_levels
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.structural.conditional import get_conditional
from poisson_hmm.inference.structural.event_scan import EventScan
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.events import Event

Array = np.ndarray


def compute_start_probabilities(observations: Observations) -> list[Array]:
    """Return, for each step, the probability that it starts at each time index."""
    if not (steps := observations.spec.baseline.steps):
        return []
    scan = EventScan(get_conditional(observations).approximation)
    return [scan.compute_start_probabilities(step) for step in steps]


def _iter_series_steps(observations: Observations) -> Iterator[tuple[slice, list[int]]]:
    """Yield the rows of each series, and the indices of the steps that apply to it."""
    counts, steps = observations.counts, observations.spec.baseline.steps
    for label, start, stop in zip(counts.labels, counts.bounds, counts.bounds[1:], strict=False):
        yield slice(start, stop), [i for i, x in enumerate(steps) if x.series in (None, label)]


def _get_column(observations: Observations, step: Event) -> int:
    return observations.spec.baseline.column_names.index(step.name)


def _find_row(counts: Counts, rows: slice, time_index: int) -> int:
    """Return the row among `rows` that is nearest to `time_index`."""
    row = rows.start + time_index - counts.time_indices[rows.start]
    return int(np.clip(row, rows.start, rows.stop - 1))


def build_step_table(observations: Observations, draws: Draws, starts: list[Array]) -> pd.DataFrame:
    """Return the table of `Fit.change_points`, given each step's start probabilities.

    A step that several series share has a row for each that has counts before and after it.
    """
    counts, steps = observations.counts, observations.spec.baseline.steps
    time_rows, weekdays = [], []
    ratios: dict[str, Array] = {}
    for rows, indices in _iter_series_steps(observations):
        for index in indices:
            step, times = steps[index], counts.time_indices[rows]
            if times[0] < step.start <= times[-1]:
                earliest, latest = starts[index].cumsum().searchsorted([0.025, 0.975])
                interval = min(earliest, step.start), max(latest, step.start)
                time_rows.append([_find_row(counts, rows, x) for x in (step.start, *interval)])
                log_ratios = step.scale * draws.coefficients[:, _get_column(observations, step)]
                ratios[str(len(ratios))] = np.exp(log_ratios)
                weekdays.append(step.weekday_names)
    time, earliest, latest = np.array(time_rows, dtype=int).reshape(-1, 3).T
    table = pd.DataFrame(
        {
            "time": counts.index[time],
            "earliest": counts.index[earliest],
            "latest": counts.index[latest],
        }
    ).join(build_ratio_table(ratios).reset_index(drop=True))
    if counts.series is not None:
        table.insert(0, "series", counts.series[time])
    return table.assign(weekdays=weekdays) if any(weekdays) else table


def compute_segment_probabilities(observations: Observations, starts: list[Array]) -> Array:
    """Return the probability that each row is in each segment, shape (row, segment).

    `starts[i]` is the distribution of the time index at which lasting change i begins.
    """
    series_steps = list(_iter_series_steps(observations))
    n_segments = 1 + max(len(indices) for _, indices in series_steps)
    has_begun = np.zeros((len(observations), n_segments + 1))
    has_begun[:, 0] = 1
    for rows, indices in series_steps:
        for segment, index in enumerate(indices, 1):
            has_begun[rows, segment] = starts[index].cumsum()[
                observations.counts.time_indices[rows]
            ]
    return -np.diff(-np.sort(-has_begun.clip(0, 1), axis=1), axis=1)


def _sample_log_rates(observations: Observations, draws: Draws) -> Array:
    """Draw paths of the log level, with the steps that apply on every weekday, (draw, time)."""
    log_rates = sample_log_levels(observations, draws)
    steps = [step for step in observations.spec.baseline.steps if not step.weekdays]
    if columns := [_get_column(observations, step) for step in steps]:
        log_rates += draws.coefficients[:, columns] @ observations.terms.matrix[columns]
    return log_rates


def _average_groups(values: Array, groups: Array) -> Array:
    """Return the mean of `values` (draw, row) over the rows of each of `groups`."""
    return pd.DataFrame(values.T).groupby(groups).mean().to_numpy().T


def sample_segment_rates(observations: Observations, draws: Draws) -> Array:
    """Draw the geometric mean of the level over each segment between steps, (draw, segment)."""
    steps, segments = observations.spec.baseline.steps, np.zeros(len(observations), dtype=int)
    for rows, indices in _iter_series_steps(observations):
        times = observations.counts.time_indices[rows]
        segments[rows] = np.searchsorted([steps[i].start for i in indices], times, side="right")
    return np.exp(_average_groups(_sample_log_rates(observations, draws), segments))


def sample_series_ratios(observations: Observations, draws: Draws) -> dict[str, Array]:
    """Draw the level of each series over that of the typical one, by the name of the effect."""
    counts = observations.counts
    levels = _average_groups(sample_log_levels(observations, draws), counts.series_of_row)
    ratios = np.exp(levels - levels.mean(axis=1, keepdims=True)).T
    return {f"level of {label}": x for label, x in zip(counts.labels, ratios, strict=True)}
