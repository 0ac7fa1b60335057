"""The bins that `per` requests: their width, their edges, and the bin index of each time."""

from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.grid import infer_numeric_time_unit
from poisson_hmm.data.parsing.options import BinWidth
from poisson_hmm.data.timeline import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_UNIT,
    MONTHS_PER_UNIT,
    Step,
    Timeline,
    get_convertible_units,
    round_times,
    to_axis_values,
)
from poisson_hmm.error_hints import format_option
from poisson_hmm.io.rows import Rows
from poisson_hmm.limits import MAX_OBSERVATIONS

# Units whose bins align with the calendar, and their pandas frequency strings.
_CALENDAR_FREQUENCIES = {"year": "Y", "quarter": "Q", "month": "M", "week": "W"}
# Fractional times are rounded, so a bin may differ from a whole number of steps by this much.
_RATIO_TOLERANCE = 0.01


def resolve_bin_width(times: pd.Index, rows: Rows, per: BinWidth | None) -> BinWidth:
    """Return `per` as a Step if `times` are dates, and otherwise in the units of `times`."""
    assert per is not None
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
        if isinstance(per, Step):
            return per
        problem = f"the times are dates, so {format_option('per')} needs a unit, as in {per:g}days."
        raise rows.location.build_error(problem)
    if not isinstance(per, Step):
        return per
    unit = (
        None if rows.times is None else infer_numeric_time_unit(rows.names.time, times.to_numpy())
    )
    units = get_convertible_units(per.noun)
    if unit in units:
        return per.size * units[per.noun] / units[unit]
    raise rows.location.build_error(
        f"there are no dates, so a {per.unit} has no known length. Give {format_option('per')} a "
        "number."
    )


def count_steps_per_bin(bin_width: BinWidth, timeline: Timeline, location: SourceLocation) -> int:
    """Return the number of `timeline` steps per bin. Raise InputError unless a positive integer."""
    if isinstance(bin_width, Step):
        step = timeline.step.duration
        ratio, spacing = _compute_step_ratio(bin_width, step), step.span(1)
    else:
        size = timeline.stride * (timeline.fraction[1] if timeline.fraction else 1)
        ratio, spacing = bin_width / size, f"{size:g}"
    if ratio < 1 - _RATIO_TOLERANCE or abs(ratio - round(ratio)) > _RATIO_TOLERANCE:
        raise location.build_error(
            f"the counts are {spacing} apart, and cannot be split across other steps. "
            f"Give {format_option('per')} a multiple of that."
        )
    return round(ratio)


def _compute_step_ratio(bin_width: Step, step: Step) -> float:
    """Return `bin_width` in units of `step`, or 0 if their units are incommensurable."""
    units = get_convertible_units(step.noun)
    length = step.size * units[step.noun]
    if bin_width.noun in units:
        return bin_width.size * units[bin_width.noun] / length
    if bin_width.noun in MONTHS_PER_UNIT and MICROSECONDS_PER_DAY % length == 0:
        # Months differ in length, but each is a whole number of days.
        return 31 * MICROSECONDS_PER_DAY / length
    return 0


def is_subdaily_unit(bin_width: Step) -> bool:
    return (
        bin_width.noun in MICROSECONDS_PER_UNIT
        and MICROSECONDS_PER_UNIT[bin_width.noun] < MICROSECONDS_PER_DAY
    )


def convert_times_for_binning(bin_width: BinWidth, times: pd.Index) -> pd.Index:
    """Return wall-clock times for bins of a day or more. Shorter bins use elapsed time."""
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp()
    if isinstance(bin_width, Step) and not is_subdaily_unit(bin_width):
        return pd.Index(to_axis_values(times))
    return times


def compute_edges(first_time: Any, last_time: Any, bin_width: BinWidth, rows: Rows) -> pd.Index:
    """Return the edges of the bins that cover `first_time` to `last_time`, shape (n_bins + 1,)."""
    if not isinstance(bin_width, Step):
        n_bins = int(round_times((last_time - first_time) / bin_width)) + 1
        _validate_bin_count(n_bins, rows)
        return pd.Index(round_times(first_time + bin_width * np.arange(n_bins + 1)))
    if bin_width.noun in _CALENDAR_FREQUENCIES:
        start = first_time.to_period(_CALENDAR_FREQUENCIES[bin_width.noun]).start_time
    else:
        start = first_time.normalize()
    if bin_width.noun in MONTHS_PER_UNIT:
        months = bin_width.size * MONTHS_PER_UNIT[bin_width.noun]
        n_bins = (12 * (last_time.year - start.year) + last_time.month - start.month) // months + 1
        frequency = f"{months}MS"
    else:
        frequency = pd.Timedelta(
            np.timedelta64(bin_width.size * MICROSECONDS_PER_UNIT[bin_width.noun], "us")
        )
        start += (first_time - start) // frequency * frequency
        n_bins = (last_time - start) // frequency + 1
    _validate_bin_count(n_bins, rows)
    return pd.date_range(start, periods=n_bins + 1, freq=frequency)


def _validate_bin_count(n_bins: int, rows: Rows) -> None:
    """Raise InputError if `n_bins` for every series would exceed MAX_OBSERVATIONS."""
    if n_bins * rows.n_series > MAX_OBSERVATIONS:
        raise rows.location.build_error(
            f"there would be {n_bins * rows.n_series:,} counts, and the limit is "
            f"{MAX_OBSERVATIONS:,}. Give {format_option('per')} a longer step, or correct the "
            "first or the last time."
        )


def find_bin_indices(edges: pd.Index, times: pd.Index) -> np.ndarray:
    """Return the 0-based bin index of each time, or -1 for a time before the first edge."""
    comparable_times = (
        times if isinstance(times, pd.DatetimeIndex) else round_times(times.to_numpy())
    )
    return np.asarray(edges.searchsorted(comparable_times, side="right")) - 1
