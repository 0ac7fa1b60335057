"""Recognise the header of a wide table: one column per time and, say, one row per region."""

import re
from collections.abc import Sequence

import numpy as np

from poisson_hmm.data.parsing.names import CALENDAR_UNITS, UNIT_BY_LETTER, classify_name
from poisson_hmm.data.parsing.numbers import (
    MONTH_NAMES,
    compute_non_numeric_fraction,
    has_digit,
    is_missing,
    is_strictly_monotonic,
    is_value,
    to_number,
    to_numbers,
)
from poisson_hmm.data.timeline import is_in_year_range

# Spreadsheet serial numbers for the dates from 1954 to 2119.
SERIAL_DATE_RANGE = (20_000, 80_000)
_WORD_AND_NUMBER = re.compile(r"(?P<word>[^\W\d_]+)[\W_]?\d\d?")  # "Week 1", "Q3"
_COMPACT_DATE = re.compile(r"(19|20)\d\d[0-5]\d([0-3]\d)?")  # 202105, 20210504
# Number of rows below a header that are inspected to classify its labels and counts.
N_PROBE_ROWS = 5


def strip_r_prefix(cell: str) -> str:
    """Return a header cell without the X that R puts before a leading digit."""
    return re.sub(r"^X(?=\d)", "", cell)


def infer_time_unit(cell: str) -> str:
    """Return the type of time that `cell` could be, or "" if none.

    The type is a unit such as "week", or "date", "clock" (a time of day) or "number".
    """
    if re.fullmatch(MONTH_NAMES, cell, re.IGNORECASE):
        return "month"
    if match := _WORD_AND_NUMBER.fullmatch(cell):
        word = match["word"]
        # A bare M1 or M2 is as likely to be a machine or a model as a month.
        unit = UNIT_BY_LETTER[word.lower()] if word.lower() in ("w", "q") else classify_name(word)
        if unit in CALENDAR_UNITS:
            return unit
    if not (is_value(cell) and has_digit(cell)):
        return ""
    if _COMPACT_DATE.fullmatch(cell):
        return "date"
    if re.fullmatch(r"\d{4}", cell) and is_in_year_range(int(cell)):
        return "year"
    if not np.isnan(to_number(cell)):
        return "number"
    if has_time_of_day_prefix(cell):
        return "clock"
    return "date" if len(cell) > 3 else ""  # Not "<5" or "0-4".


def has_time_of_day_prefix(cell: str) -> bool:
    return re.match(r"\d{1,3}:\d\d", cell) is not None


def find_wide_time_columns(
    header: Sequence[str], data_rows: np.ndarray
) -> tuple[np.ndarray, str] | None:
    """Return the indices of the columns headed by times, and their unit, or None if not wide.

    `data_rows` holds the rows below `header`.
    """
    cells = [strip_r_prefix(cell) if len(cell) > 4 else cell for cell in header]  # X1 is a name.
    units = [infer_time_unit(cell) for cell in cells]
    columns = np.flatnonzero(units)
    if len(columns) < 2 or len({units[i] for i in columns}) > 1:
        return None
    times, unit = [cells[i] for i in columns], units[columns[0]]
    non_missing = [cell for cell in data_rows[:N_PROBE_ROWS, columns].flat if not is_missing(cell)]
    has_counts_below = non_missing and compute_non_numeric_fraction(non_missing) <= 0.5
    times_are_distinct = len(set(times)) >= 0.9 * len(times)  # Allow for a few typos.
    if not (has_counts_below and times_are_distinct):
        return None
    has_labels = columns[0] > 0
    label_units = [infer_time_unit(cell) for cell in data_rows[:N_PROBE_ROWS, 0]]
    if has_labels and label_units[0] == "date" and unit not in ("clock", "hour"):
        return None  # The times are in the first column.

    numbers = to_numbers(times)
    if np.isnan(numbers).any():
        is_wide = unit == "date" or len(times) > 2  # "Q1" and "Q2" may be two questions.
    elif unit == "number":
        first_name_type = classify_name(header[0])
        has_named_rows = has_labels and (not any(label_units) or first_name_type == "series")
        unit = _infer_numeric_header_unit(numbers, first_name_type, has_named_rows)
        is_wide = bool(unit)
    else:
        is_like_next_row = all(infer_time_unit(cell) == unit for cell in data_rows[0, columns])
        is_wide = _is_year_or_date_sequence(numbers, unit, is_like_next_row)
    return (columns, unit) if is_wide else None


def _is_year_or_date_sequence(numbers: np.ndarray, unit: str, is_like_next_row: bool) -> bool:
    """Return whether numbers such as 2019 or 202105 are a sequence of times, and not counts."""
    diffs = np.diff(numbers)
    if np.ptp(diffs) == 0 and abs(diffs[0]) in (1, 2, 5, 10):
        return not is_like_next_row or len(numbers) > 3
    return (
        is_strictly_monotonic(numbers)
        and not is_like_next_row
        and (unit == "date" or len(numbers) > 3)
    )


def _infer_numeric_header_unit(
    numbers: np.ndarray, first_name_type: str, has_named_rows: bool
) -> str:
    """Return the unit of a header of step indices or spreadsheet serial dates, or else "".

    `first_name_type` is the result of `classify_name` for the header's first cell.
    """
    # The weaker the other evidence that this row is a header, the longer its sequence must be.
    if not has_named_rows:
        min_length = 10
    elif first_name_type in CALENDAR_UNITS:
        min_length = 3
    else:
        min_length = 4
    is_serial = SERIAL_DATE_RANGE[0] < numbers.min() and numbers.max() < SERIAL_DATE_RANGE[1]
    is_one_step = np.isin(np.diff(numbers), (1, 7) if is_serial else 1)
    # One difference in three may be a gap, or the wraparound from week 52 to week 1.
    if len(numbers) < min_length or is_one_step.mean() < 0.65:
        return ""
    if is_serial:
        return "date"
    return first_name_type if first_name_type in CALENDAR_UNITS else "time"
