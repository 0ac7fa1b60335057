"""Find the rows that `estimate_impact` measures, and check that they can be predicted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.data.time_lookup import compare_times
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted
from poisson_hmm.limits import InputError
from poisson_hmm.messages.words import when

MIN_HISTORY_COUNTS = 12  # with fewer, the prior on the drift would set the interval


def find_window(counts: Counts, start: Any, end: Any) -> tuple[int, int]:
    """Return the first row at or after `start`, and the row after the last count up to `end`."""
    extent = when(counts, counts.index[0], counts.index[-1])

    def compare_with(name: str, time: Any) -> np.ndarray:
        if (order := compare_times(counts, counts.index, time)) is None:
            raise InputError(
                f"{format_option(name)} is {time!r}, which cannot be read as a time. Write it like "
                f"those of the counts, which cover {extent}."
            )
        return order

    is_within = compare_with("start", start) >= 0
    if end is not None:
        is_within &= compare_with("end", end) <= 0
    if not len(observed_rows := np.flatnonzero(is_within & ~np.isnan(counts.values))):
        limit = "" if end is None else f" to {format_option('end', end)}"
        raise InputError(
            f"There is no count from {format_option('start', start)}{limit}. The counts cover "
            f"{extent}."
        )
    return int(is_within.argmax()), int(observed_rows[-1]) + 1


def validate_window(counts: Counts, start: int, stop: int) -> None:
    """Raise InputError unless there are enough counts before row `start`, and one before `stop`."""
    observed_rows = np.flatnonzero(~np.isnan(counts.values))
    if (n_before := int((observed_rows < start).sum())) < MIN_HISTORY_COUNTS:
        later = counts.index[observed_rows[MIN_HISTORY_COUNTS:]]
        remedy = f", or start at {when(counts, later[0])} or later" if len(later) else ""
        raise InputError(
            f"{format_option('start')} opens the window at {when(counts, counts.index[start])}, "
            f"with {counted(n_before, 'usable count')} before it. A prediction needs at least "
            f"{MIN_HISTORY_COUNTS}. Add earlier counts{remedy}."
        )
    if np.isnan(counts.values[start:stop]).all():
        raise InputError(f"There is no count in rows {start + 1} to {stop}.")


def validate_controls(counts: Counts, log_controls: pd.DataFrame, start: int, stop: int) -> None:
    """Raise InputError if a control is missing beside a count in the window, or mostly before."""
    is_observed = ~np.isnan(counts.values)
    for name, column in log_controls.items():
        is_present = column.notna().to_numpy()
        if len(rows := start + np.flatnonzero((is_observed & ~is_present)[start:stop])):
            others = f" and {counted(len(rows) - 1, 'later time')}" if len(rows) > 1 else ""
            raise InputError(
                f'The control "{name}" has no count for {when(counts, counts.index[rows[0]])}'
                f"{others}, after the start. Fill it in, leave that control out, or give an "
                f"earlier {format_option('end')}."
            )
        if (n_shared := int((is_observed & is_present)[:start].sum())) < MIN_HISTORY_COUNTS:
            raise InputError(
                f'The control "{name}" has {counted(n_shared, "count")} beside the treated ones '
                f"before the start, and needs {MIN_HISTORY_COUNTS}. Leave it out."
            )


def validate_interventions(counts: Counts, times: Sequence[Any], start: int) -> None:
    """Raise InputError if an intervention at one of `times` has no count before row `start`."""
    for time in times:
        order = compare_times(counts, counts.index, time)
        if order is not None and order[start - 1] < 0:
            raise InputError(
                f"The intervention at {time} is not before {format_option('start')}, so it is part "
                "of the effect that is measured. Leave it out."
            )
