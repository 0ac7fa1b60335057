"""Infer the regular time grid of the input, and map each input row to a grid row."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from poisson_hmm.data.calendar_inference import build_schedule_step, infer_calendar_timeline
from poisson_hmm.data.columns import MAX_EXACT_INTEGER, SourceLocation, compute_series_bounds
from poisson_hmm.data.sorted_times import UNEVEN_STEP_HINT, SortedTimes
from poisson_hmm.data.timeline import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_UNIT,
    MONTHS_PER_UNIT,
    Step,
    Timeline,
    is_in_year_range,
    to_largest_unit,
)
from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import MAX_OBSERVATIONS

# The limit on inserted rows is MAX_GAPS_PER_ROW per input row, but at least MIN_GAP_ALLOWANCE.
MAX_GAPS_PER_ROW = 10
MIN_GAP_ALLOWANCE = 1_000
# A fractional time may be off the grid by this fraction of a step, because of rounding.
_MAX_ROUNDING_ERROR = 0.1


@dataclass(frozen=True)
class Grid:
    """Rows grouped by series and sorted by time, including a row for each absent time."""

    timeline: Timeline
    start_coordinates: np.ndarray  # The coordinate at which each series starts.
    bounds: np.ndarray
    grid_rows: np.ndarray  # The grid row of each input row.
    notes: tuple[str, ...] = ()

    def scatter_column(self, column: np.ndarray) -> np.ndarray:
        """Return the input `column` in grid order, with NaN at absent times."""
        scattered = np.full((self.bounds[-1], *column.shape[1:]), np.nan)
        scattered[self.grid_rows] = column
        return scattered


def _build_positional_grid(codes: np.ndarray) -> Grid:
    """Return the grid for rows without times: each series keeps its input order."""
    series_lengths = np.bincount(codes)
    grid_rows = np.argsort(np.argsort(codes, kind="stable"), kind="stable")
    return Grid(
        Timeline(), np.ones_like(series_lengths), compute_series_bounds(series_lengths), grid_rows
    )


def build_grid(
    time: pd.Index | None,
    codes: np.ndarray,
    time_name: str,
    location: SourceLocation,
    like: Timeline | None = None,
) -> Grid:
    """Return the grid for rows with these times and series indices `codes`.

    Dates follow the weekly schedule of `like`, if it has one.
    Raise `UnevenTimesError` if the times are repeated, irregular or have excessive gaps.
    """
    if time is None:
        return _build_positional_grid(codes)
    # pandas names a week by its last day: ISO weeks end on Sunday, and MMWR weeks on Saturday.
    numbered_weeks = isinstance(time, pd.PeriodIndex) and time.freqstr in ("W-SUN", "W-SAT")
    if isinstance(time, pd.PeriodIndex):
        time = time.to_timestamp()
    is_dated = isinstance(time, pd.DatetimeIndex)
    numeric_times = time.as_unit("us").asi8 if is_dated else time.to_numpy()
    order = np.lexsort((numeric_times, codes))
    rows = SortedTimes(
        time[order], numeric_times[order], np.diff(codes[order]) == 0, order, location
    )
    _validate_unique_times(rows)
    timeline, coordinates = (
        infer_calendar_timeline(rows, like) if is_dated else _infer_numeric_timeline(rows)
    )
    stride = 1 if timeline.schedule else _infer_stride(rows, coordinates, timeline)
    step = _infer_step(timeline, stride, time_name, numeric_times)
    timeline = replace(timeline, stride=stride, step=step, numbered_weeks=numbered_weeks)

    gaps = np.where(rows.is_same_series, np.diff(coordinates) // stride - 1, 0)
    _validate_gaps(rows, gaps, step)
    sorted_grid_rows = compute_series_bounds(gaps + 1)
    grid_rows = np.empty_like(order)
    grid_rows[order] = sorted_grid_rows
    bounds = np.append(sorted_grid_rows[rows.starts], sorted_grid_rows[-1] + 1)
    notes = _build_notes(rows, timeline, coordinates, gaps)
    return Grid(timeline, coordinates[rows.starts], bounds, grid_rows, notes)


def _build_notes(
    rows: SortedTimes, timeline: Timeline, coordinates: np.ndarray, gaps: np.ndarray
) -> tuple[str, ...]:
    """Return notes on sorting and inserted rows. `gaps` counts the absent times after each row."""
    notes = []
    if (rows.diff_within_series(rows.order) < 0).any():
        notes.append("The rows were sorted by time.")
    if schedule := timeline.schedule:
        notes.append(f"There are rows only {schedule.describe()}, so other times are skipped.")
    if timeline.zone and timeline.zone.startswith(("UTC+", "UTC-")) and timeline.step.days < 1:
        notes.append(
            f"The clock is taken to stay at {timeline.zone}. If it changes, name the zone."
        )
    if n_absent := int(gaps.sum()):
        first_absent = coordinates[np.flatnonzero(gaps)[:1]] + timeline.stride
        (first,) = timeline.format_times(timeline.to_times(first_absent))
        if n_absent == 1:
            notes.append(
                f"There is no row for {first}. Its count is treated as missing, not as zero."
            )
        else:
            notes.append(
                f"There is no row for {n_absent:,} of the times, the first being {first}. "
                "Their counts are treated as missing, not as zero."
            )
    return tuple(notes)


def _find_most_frequent(values: np.ndarray) -> int:
    distinct, frequencies = np.unique(values, return_counts=True)
    return int(distinct[frequencies.argmax()])


def _validate_unique_times(rows: SortedTimes) -> None:
    """Raise `UnevenTimesError` if a time occurs twice in one series."""
    is_repeated = rows.is_same_series & (np.diff(rows.numeric_times) == 0)
    if is_repeated.any():
        i = is_repeated.argmax()
        remedy = (
            "If the rows belong to different series, tell them apart with "
            f"{format_option('series')}."
        )
        is_rare = is_repeated.mean() < 0.1
        if is_rare and _is_possible_dst_transition(rows.time[i]):
            remedy = (
                f"If the clocks changed that night, give {format_option('timezone')}, or write the "
                "times with their offsets, as in 02:00+01:00."
            )
        raise rows.build_error(i, f"is repeated. {remedy} Otherwise correct the time.", n_rows=2)


def _is_possible_dst_transition(time: object) -> bool:
    """Return whether `time` is a naive time on a spring or autumn night, when DST may change."""
    if not isinstance(time, pd.Timestamp) or time.tz or time == time.normalize():
        return False
    return time.month in (2, 3, 4, 9, 10, 11) and (time.hour <= 3 or time.hour == 23)


def _infer_numeric_timeline(rows: SortedTimes) -> tuple[Timeline, np.ndarray]:
    """Return the timeline for numeric times, and their coordinates on it."""
    if rows.numeric_times.dtype.kind == "i":
        return Timeline("number"), rows.numeric_times
    # Fractions such as 1970.083 are rounded, so the step is the mean of all differences of about
    # one step. The lower quartile is such a difference even if many times are absent.
    differences = (
        rows.diff_within_series(rows.numeric_times) if rows.is_same_series.any() else np.ones(1)
    )
    lower_quartile = np.quantile(differences, 0.25, method="lower")
    step_size = differences[np.abs(differences / lower_quartile - 1) < 0.25].mean()
    origin = rows.numeric_times.min()
    steps = (rows.numeric_times - origin) / step_size
    is_off_grid = (np.abs(steps - np.rint(steps)) > _MAX_ROUNDING_ERROR) | (
        steps > MAX_EXACT_INTEGER
    )
    if is_off_grid.any():
        raise rows.build_error(
            is_off_grid.argmax(), f"is out of step with the others. {UNEVEN_STEP_HINT}"
        )
    timeline = Timeline("number", fraction=(float(origin), float(step_size)))
    return timeline, np.rint(steps).astype(np.int64)


def _infer_stride(rows: SortedTimes, coordinates: np.ndarray, timeline: Timeline) -> int:
    """Return the step length in coordinates. Raise `UnevenTimesError` for an off-grid time."""
    differences = rows.diff_within_series(coordinates)
    if not len(differences):
        return MICROSECONDS_PER_UNIT["hour"] if timeline.scale == "clock" else 1
    if not differences.all():
        row = np.flatnonzero(rows.is_same_series)[differences.argmin()] + 1
        raise rows.build_error(row, f"is too close to the one before. {UNEVEN_STEP_HINT}")
    modal_difference, divisor = _find_most_frequent(differences), int(np.gcd.reduce(differences))
    # A rare shorter difference indicates a mistyped time, and would fill the series with gaps.
    if (
        np.count_nonzero(differences == divisor)
        >= np.count_nonzero(differences == modal_difference) / 3
    ):
        return divisor
    is_irregular = rows.is_same_series & (np.diff(coordinates) % modal_difference != 0)
    i = is_irregular.argmax()
    # An invalid time makes both adjacent differences irregular, unless it starts its series.
    is_first_invalid = i in rows.starts and not is_irregular[i + 1 : i + 2].any()
    invalid_row, adjacent_row = (i, i + 1) if is_first_invalid else (i + 1, i)
    spacing = (
        modal_difference
        if timeline.scale == "number"
        else _infer_step(timeline, modal_difference, "", rows.numeric_times).span(1)
    )
    adjacent_time = rows.format_time(adjacent_row)
    problem = f"is out of step with {adjacent_time}: times are most often {spacing} apart."
    raise rows.build_error(invalid_row, f"{problem} {UNEVEN_STEP_HINT}")


def _infer_step(timeline: Timeline, stride: int, time_name: str, numeric_times: np.ndarray) -> Step:
    """Return the `Step` for `stride` coordinates. `time_name` is the name of the time column."""
    if timeline.schedule:
        return build_schedule_step(timeline.schedule)
    match timeline.scale:
        case "month":
            return to_largest_unit(stride, MONTHS_PER_UNIT)
        case "day":
            return to_largest_unit(stride * MICROSECONDS_PER_DAY, MICROSECONDS_PER_UNIT)
        case "clock":
            return to_largest_unit(stride, MICROSECONDS_PER_UNIT)
    noun = None if timeline.fraction else infer_numeric_time_unit(time_name, numeric_times)
    return Step(noun, stride) if noun else Step()


def infer_numeric_time_unit(time_name: str, times: np.ndarray) -> str | None:
    """Return the unit of numeric `times`, inferred from `time_name` or their range, or None."""
    noun = time_name.strip().lower().removesuffix("s")
    if noun in MONTHS_PER_UNIT or noun in MICROSECONDS_PER_UNIT:
        return noun
    return "year" if is_in_year_range(times) else None


def is_outlying_time(gap: int, n_other_times: int) -> bool:
    """Return whether an isolated time, `gap` steps from the other times, is probably a typo."""
    return gap > max(100, 2 * n_other_times)


def _validate_gaps(rows: SortedTimes, gaps: np.ndarray, step: Step) -> None:
    """Raise `UnevenTimesError` for too many absent times, or an isolated outlying time."""
    n_rows, n_absent = len(rows.numeric_times), gaps.sum(dtype=np.float64)
    if not n_absent:
        return
    i = gaps.argmax()
    bounds = np.append(rows.starts, n_rows)
    series_index = np.searchsorted(bounds, i, side="right") - 1
    n_before, n_after = abs(bounds[series_index : series_index + 2] - (i + 1))  # Rows around it.
    max_absent = min(max(MIN_GAP_ALLOWANCE, MAX_GAPS_PER_ROW * n_rows), MAX_OBSERVATIONS - n_rows)
    is_outlier = min(n_before, n_after) == 1 and is_outlying_time(gaps[i], n_before + n_after)
    if n_absent > max_absent or is_outlier:
        invalid_row, adjacent_row = (i, i + 1) if n_before < n_after else (i + 1, i)
        raise rows.build_error(
            invalid_row,
            f"is {step.span(gaps[i] + 1)} from {rows.format_time(adjacent_row)}, so "
            f"{n_absent:,.0f} missing counts would be added to {n_rows:,} rows. Correct it if it "
            "is mistyped. If the gap is real, label the two parts as separate series.",
        )


def fill_exposure_gaps(exposure: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `exposure` with zeros and NaN filled forward, then backward, within each series.

    `codes` is the series index of each row. A series with no exposure takes the overall median.
    """
    if (exposure > 0).all():
        return exposure
    positive_exposure = pd.Series(exposure).where(exposure > 0)
    return (
        positive_exposure.groupby(codes)
        .ffill()
        .groupby(codes)
        .bfill()
        .fillna(positive_exposure.median())
        .to_numpy()
    )
