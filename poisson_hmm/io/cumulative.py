"""Convert cumulative totals to counts, for `cumulative=True`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from poisson_hmm.data.schedule import to_wall_microseconds
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted
from poisson_hmm.io.rows import Rows

# A total that falls by more than half has been reset, unless it falls by no more than this.
MAX_SMALL_CORRECTION = 10


def convert_running_totals(rows: Rows, convert_to_steps: Callable[[Rows], Rows]) -> Rows:
    """Return the counts of the totals in `rows`, with NaN where a fall makes them doubtful.

    `convert_to_steps` adds rows up over the output steps. A false total within a step cancels out.
    """
    increments = _difference_totals(rows)
    counts = convert_to_steps(increments)
    if not (increments.values < 0).any():
        return counts
    errors = convert_to_steps(replace(increments, values=_mark_errors(increments))).values
    is_doubtful = (errors != 0) & ~np.isnan(counts.values)
    order = counts.observed_indices
    is_negative = counts.values[order] < 0
    precedes_negative = is_negative[1:] & (np.diff(counts.codes[order]) == 0)
    is_doubtful[order[is_negative | np.append(precedes_negative, False)]] = True
    if not is_doubtful.any():
        return counts
    note = f"Counts that a falling total makes doubtful ({is_doubtful.sum():,}) are missing."
    return replace(counts.add_notes(note), values=np.where(is_doubtful, np.nan, counts.values))


def _mark_errors(increments: Rows) -> np.ndarray:
    """Return a marker for each row, whose sum over a step is nonzero if that step's count is false.

    A false total adds to one increment what it takes from the next, so those two get opposite
    markers. The inflated one is the larger neighbour of the fall. If that is smaller than the fall,
    no single total explains it, and the marker of this lasting correction is unpaired. A fall
    within the Poisson noise of its neighbours is not marked.
    """
    order = increments.observed_indices
    values = pd.Series(increments.values[order])
    by_series = values.groupby(increments.codes[order])
    before, after = (by_series.shift(lag, fill_value=0).to_numpy() for lag in (1, -1))
    fall, neighbour = -values.to_numpy(), np.maximum(before, after)
    indices = np.flatnonzero((fall > 0) & (fall**2 > neighbour))
    paired = indices[neighbour[indices] >= fall[indices]]
    markers = np.zeros(len(increments.values))
    markers[order[indices]] = indices + 1  # Distinct, so that different falls do not cancel.
    partners = paired + np.where(after[paired] > before[paired], 1, -1)
    np.subtract.at(markers, order[partners], paired + 1)
    return markers


def _difference_totals(rows: Rows) -> Rows:
    """Return the increment of the cumulative totals at each step, negative after a correction.

    An increment that follows an unknown total is NaN. Raise InputError if a total is reset.
    """
    order = rows.observed_indices
    totals, codes = rows.values[order], rows.codes[order]
    is_first = np.diff(codes, prepend=-1) != 0
    increments = np.where(is_first, np.nan, np.diff(totals, prepend=0))
    if (is_reset := (-increments > totals) & (-increments > MAX_SMALL_CORRECTION)).any():
        i = is_reset.argmax()
        raise rows.location.build_error(
            f"the total falls from {totals[i - 1]:,.0f} to {totals[i]:,.0f}, too far for a "
            "correction. Correct it. If the totals start again there, label each run as a "
            f"series, and give {format_option('series')}.",
            order[i],
        )
    if schedule := rows.grid.timeline.schedule:  # A rare opening has the index of the next step.
        step_indices = schedule.to_coordinates(to_wall_microseconds(rows.times))
    else:
        step_indices = rows.grid.grid_rows
    is_after_gap = ~is_first & (np.diff(step_indices[order], prepend=0) > 1)
    increments[is_after_gap] = np.nan
    # A first total is used as the first count if it does not exceed the largest increment.
    max_increment = pd.Series(increments).groupby(codes).transform("max").to_numpy()
    increments = np.where(is_first & (totals <= max_increment), totals, increments)
    if np.isnan(increments).all():
        raise rows.location.build_error(
            "a count is the difference of two consecutive running totals, and no two are "
            "consecutive. Add the total of the step before."
        )
    values = np.full(len(rows.values), np.nan)
    values[order] = increments
    notes = ["The counts are the differences of running totals."]
    if np.isnan(increments[is_first]).any():
        notes.append("A first total above every difference holds earlier events, and is left out.")
    if is_after_gap.any():
        notes.append(f"Counts that follow an unknown total ({is_after_gap.sum():,}) are missing.")
    if n_decreases := int(np.count_nonzero(increments < 0)):
        notes.append(
            f"The totals fall {counted(n_decreases, 'time')}, which is taken as a correction."
        )
    return replace(rows.add_notes(*notes), values=values)
