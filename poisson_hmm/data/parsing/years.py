"""Resolve times whose year is absent, has two digits or is not the calendar year.

Sorting is correct only for times that include their year. The others wrap around, as week 1 follows
week 52, and only the row order shows which came first. Throughout, `series_codes` holds each row's
series code, shape (n_rows,).
"""

import re

import numpy as np
import pandas as pd

MAX_TWO_DIGIT_YEAR = 2049
# For each unit, its cycles as {maximum value: minimum length}. Days, for example, may be those of a
# week, a month or a year. The unit "clock" is minutes after midnight.
_CYCLES = {
    "quarter": {4: 4},
    "month": {12: 12},
    "week": {53: 52},
    "day": {7: 7, 31: 28, 366: 365},
    "hour": {12: 12, 24: 24},
    "minute": {59: 60},
    "clock": {1440: 1440},
}
# Numbers of unknown unit wrap around only if their maximum is that of months, hours or weeks.
_UNNAMED_CYCLES = {12: 12, 23: 24, 24: 24, 52: 52, 53: 52}
# A fiscal year that starts in this period or later is named after the year in which it ends.
_MIN_LATE_START = {"quarter": 3, "month": 7, "week": 52}
_YEAR_LABEL = re.compile(
    r"(?P<prefix>[fc]y)?[ '-]?(?P<year>\d{4}|\d\d)(?:[/–-](?P<next>\d{4}|\d\d))?", re.IGNORECASE
)


def expand_two_digit_years(two_digit_years: np.ndarray) -> np.ndarray:
    """Return four-digit years in the shortest span that contains them all and ends by 2049."""
    distinct = np.unique(two_digit_years)
    # Modulo 100, the span ends where the widest gap begins.
    last = distinct[np.diff(distinct, append=distinct[0] + 100).argmax()]
    end = MAX_TWO_DIGIT_YEAR - (MAX_TWO_DIGIT_YEAR - last) % 100
    return end - (end - two_digit_years) % 100


def parse_year_labels(cells: np.ndarray | list[str]) -> np.ndarray | None:
    """Return the years of labels such as FY2020, FY20 and 2019/20, or None if any is not one."""
    if _parse_year_label(cells[0]) is None:
        return None
    codes, texts = pd.factorize(np.asarray(cells, dtype=object))
    parsed_years = [_parse_year_label(text) for text in texts]
    if None in parsed_years:
        return None
    years = np.array(parsed_years)
    return (expand_two_digit_years(years) if years.max() < 100 else years)[codes]


def _parse_year_label(text: str) -> int | None:
    """Return the starting year of a label such as FY20 or 2019/20, as written, or None."""
    match = _YEAR_LABEL.fullmatch(text)
    if not match:
        return None
    year = int(match["year"])
    if match["next"] and int(match["next"]) % 100 != (year + 1) % 100:
        return None  # 2019-03 is a month.
    spans_two_years = match["next"] and len(match["year"]) == 4
    return year if match["prefix"] or spans_two_years else None


def unwrap_cycles(numbers: np.ndarray, unit: str, series_codes: np.ndarray) -> np.ndarray | None:
    """Return weeks, hours etc. unwrapped past the end of their cycle, or None if none wraps."""
    length = _find_cycle_length(numbers.max(), unit)
    if length is None or numbers.min() < 0:
        return None
    drops = _find_wraparound_drops(numbers, length, series_codes)
    if drops is None:
        return None
    # Years and months vary in length, which the drop shows: from week 53 to week 1 it is 52.
    has_fixed_length = unit in ("hour", "minute", "clock")
    lengths = length if has_fixed_length else np.maximum(length, np.abs(drops) + 1)
    shifts = pd.Series(np.sign(drops) * lengths).groupby(series_codes).cumsum()
    unwrapped = numbers + (shifts - shifts.groupby(series_codes).transform("min")).to_numpy()
    if pd.DataFrame({"series": series_codes, "number": numbers}).duplicated().any():
        return unwrapped if unit in _CYCLES else None
    # Numbers without duplicates must fit in one cycle. Otherwise they were sorted as text.
    return (
        unwrapped if _compute_max_group_range(unwrapped, series_codes) < np.max(lengths) else None
    )


def _find_cycle_length(max_value: int, unit: str) -> int | None:
    """Return the length of the shortest cycle of `unit` that includes `max_value`, or None."""
    if unit not in _CYCLES:
        return _UNNAMED_CYCLES.get(max_value)
    return next(
        (length for cycle_max, length in _CYCLES[unit].items() if max_value <= cycle_max), None
    )


def infer_calendar_years(
    years: np.ndarray,
    parts: np.ndarray,
    unit: str,
    series_codes: np.ndarray,
    is_named_by_start: bool,
) -> np.ndarray:
    """Return the calendar year of each week, month or quarter in `parts`, from the row order.

    It differs from `years` where those are fiscal years, or calendar years paired with ISO weeks.
    `is_named_by_start` means that a year is known to be named after the one in which it starts.
    """
    ((max_part, length),) = _CYCLES[unit].items()
    drops = _find_wraparound_drops(parts, length, series_codes)
    if drops is None:
        return years
    # Count the years elapsed in each series: one at each wraparound, plus any that have no rows.
    year_diffs = _diff_within_series(years, series_codes).astype(np.int64)
    years_skipped = year_diffs - np.sign(year_diffs)
    years_passed = (
        pd.Series(np.sign(drops) + years_skipped).groupby(series_codes).cumsum().to_numpy()
    )

    # Each row then implies the year in which its series began. Calendar years all imply the same.
    # Fiscal years imply two, a year apart, and the rows of each last no longer than a year.
    start_years = years - years_passed
    min_start = pd.Series(start_years).groupby(series_codes).transform("min").to_numpy()
    max_start = pd.Series(start_years).groupby(series_codes).transform("max").to_numpy()
    series_and_year = series_codes * 10_000 + years
    longest_year = _compute_max_group_range(years_passed * length + parts, series_and_year)
    if (max_start - min_start).max() != 1 or longest_year >= max_part:
        return years
    before_new_year = parts[(start_years == max_start) & (max_start > min_start)]
    is_named_by_end = not is_named_by_start and before_new_year.min() >= _MIN_LATE_START[unit]
    return (min_start if is_named_by_end else max_start) + years_passed


def _find_wraparound_drops(
    numbers: np.ndarray, length: int, series_codes: np.ndarray
) -> np.ndarray | None:
    """Return the decrease at each row where a cycle of `length` wraps around, and 0 elsewhere.

    The values are negative if the newest row is first. Return None if no cycle wraps, or if the
    rows are unordered, meaning that more than 10% of them step backwards.
    """
    diffs = _diff_within_series(numbers, series_codes)
    small_diffs = diffs[np.abs(diffs) <= length / 2]
    is_ascending = np.sign(small_diffs).sum() >= 0
    forward_diffs = diffs if is_ascending else -diffs
    is_wrap = forward_diffs < -length / 2
    is_backward = (forward_diffs < 0) & ~is_wrap
    if not is_wrap.any() or is_backward.sum() > len(diffs) / 10:
        return None
    return np.where(is_wrap, -diffs, 0).astype(numbers.dtype)


def _diff_within_series(numbers: np.ndarray, series_codes: np.ndarray) -> np.ndarray:
    """Return each row's difference from the previous row of its series, or 0 for the first."""
    return pd.Series(numbers).groupby(series_codes).diff().fillna(0).to_numpy()


def _compute_max_group_range(numbers: np.ndarray, groups: np.ndarray) -> float:
    """Return the largest range (maximum minus minimum) of `numbers` within any group."""
    grouped = pd.Series(numbers).groupby(groups)
    return float((grouped.max() - grouped.min()).max())
