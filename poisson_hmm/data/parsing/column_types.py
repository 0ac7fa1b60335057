"""Infer the type of a column from its name and a sample of its cells.

A type is a result of `names.classify_name`, such as "count", "week" or "row", or one of these:

    date      dates, with or without a time of day
    clock     times of day
    years     consecutive numbers in the range of years, under a name not classified as "year"
    integer   other integers
    float     other numbers
    text      non-numeric text
    empty     only missing values
"""

import re
from dataclasses import dataclass
from itertools import islice

import numpy as np

from poisson_hmm.data.parsing.cells import N_SAMPLE_ROWS
from poisson_hmm.data.parsing.names import CALENDAR_UNITS, classify_name
from poisson_hmm.data.parsing.numbers import (
    has_digit,
    is_missing,
    is_strictly_monotonic,
    is_value,
    to_numbers,
)
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.data.parsing.years import parse_year_labels

_TIME_OF_DAY = re.compile(r"\d+:[\d:]+\s?([ap]m)?", re.IGNORECASE)
# Two numbers with a delimiter between them, or a month name and a number.
_DATE_PARTS = re.compile(r"\d\D+\d|[a-z]{3}\W\d", re.IGNORECASE)
# A band of ages or sizes. Unlike a date or a censored count, one starts at 0 or has no upper end.
_BAND = re.compile(r"(?P<outer>0+\s?[-–]\s?\d+|\d+\s?\+)|\d{1,3}\s?[-–]\s?\d{1,3}|[<>]=?\s?\d+")
_POINT_GROUPED_NUMBER = re.compile(r"\d{1,3}(\.\d{3})*")


@dataclass(frozen=True)
class ColumnTypes:
    """The inferred types of a subset of a table's columns, keyed by column index."""

    by_column: dict[int, str]

    def find_columns(self, *type_names: str) -> list[int]:
        """Return the indices of the columns whose type is in `type_names`, from left to right."""
        return [i for i, column_type in self.by_column.items() if column_type in type_names]

    def drop_column(self, column: int) -> ColumnTypes:
        """Return a copy without the entry for `column`."""
        return ColumnTypes(
            {i: column_type for i, column_type in self.by_column.items() if i != column}
        )


def infer_column_types(table: Table, columns: list[int]) -> ColumnTypes:
    """Return the type of each column whose index is in `columns`."""
    return ColumnTypes({i: _infer_column_type(table, i) for i in columns})


def _infer_column_type(table: Table, column_index: int) -> str:
    """Return the type of one column, from its name and its first non-missing cells."""
    name_type, column = classify_name(table.header[column_index]), table.text[:, column_index]
    if name_type == "count":
        return name_type
    non_missing = (cell for cell in column[column != ""] if not is_missing(cell))
    sample = list(islice(non_missing, N_SAMPLE_ROWS))
    if not sample:
        return "empty"
    if name_type == "series":
        return name_type
    if parse_year_labels(sample) is not None:
        return "year"
    numbers = to_numbers(sample)
    if _is_majority(np.isnan(numbers)):
        return _infer_text_type(sample, name_type, table.header)
    if name_type:
        return name_type
    return _infer_numeric_type(
        numbers, sample, may_be_index=column_index == 0 and not table.header[0]
    )


def _infer_text_type(sample: list[str], name_type: str, header: list[str]) -> str:
    """Return the type of a mostly non-numeric column whose name is classified as `name_type`."""
    if _is_majority([bool(_TIME_OF_DAY.fullmatch(cell)) for cell in sample]):
        return "clock"
    bands = [_BAND.fullmatch(cell) for cell in sample]
    if _is_majority(list(map(bool, bands))) and any(band and band["outer"] for band in bands):
        return "text"
    if _is_majority([is_value(cell) and bool(_DATE_PARTS.search(cell)) for cell in sample]):
        return "date"
    if _is_majority([is_value(cell) for cell in sample]):
        return "integer"  # Mostly censored, as in "<5".
    if name_type in (*CALENDAR_UNITS, "time") and has_digit(sample[0]):
        return name_type  # "Week 1", but not a weekday or a shift.
    if name_type == "month" and "year" in map(classify_name, header):
        return name_type  # "January", beside its year.
    return "text"


def _infer_numeric_type(numbers: np.ndarray, sample: list[str], may_be_index: bool) -> str:
    """Return "years", "row", "float" or "integer" for a numeric column of unclassified name.

    `may_be_index` is True for an unnamed first column, which is how pandas writes an index.
    """
    diffs = np.diff(numbers)
    if len(diffs) > 1:
        # Years may be descending, and a few may be absent or restart for another series.
        is_consecutive = max((diffs == 1).mean(), (diffs == -1).mean()) > 0.7
        if is_consecutive and numbers.min() >= 1000 and numbers.max() <= 2200:
            return "years"
        # A few counts such as 3, 4, 5 can be consecutive by chance.
        if (diffs == 1).all() and (numbers[0] in (0, 1) or len(diffs) > 6):
            return "row"
    if may_be_index and is_strictly_monotonic(numbers):
        return "row"
    if _is_majority(numbers % 1 > 0) and not _has_point_thousands_separator(sample):
        return "float"
    return "integer"


def _has_point_thousands_separator(sample: list[str]) -> bool:
    """Return whether the cells are like 987 and 1.234, with three digits after every point."""
    all_match = all(map(_POINT_GROUPED_NUMBER.fullmatch, sample))
    return all_match and any("." not in cell for cell in sample)


def _is_majority(flags: np.ndarray | list[bool]) -> bool:
    return bool(np.mean(flags) > 0.5)
