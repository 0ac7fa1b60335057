"""Extract a table from a file's cells: its column names, and only the rows that hold data."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.parsing.cells import ENCODING_HINT, N_SAMPLE_ROWS, WHITESPACE_SEPARATOR, Cells
from poisson_hmm.data.parsing.header import find_header_and_data_start
from poisson_hmm.data.parsing.names import normalize_name
from poisson_hmm.data.parsing.numbers import (
    compute_non_numeric_fraction,
    is_missing,
    is_strictly_monotonic,
    parse_numbers,
    to_numbers,
)
from poisson_hmm.data.timeline import is_in_year_range
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted

# This many unnamed columns indicate a block: one series wrapped over several lines.
MIN_BLOCK_WIDTH = 10


@dataclass(frozen=True)
class Table:
    """The header and the text of the non-empty data rows, shape (n_rows, n_columns)."""

    header: list[str]  # With "" for a column that has no name.
    text: np.ndarray
    location: SourceLocation
    notes: tuple[str, ...] = ()
    is_semicolon_separated: bool = False  # Semicolons indicate a locale with a decimal comma.
    # Whether blank rows (not comments) separate each row from the next, shape (n_rows - 1,).
    has_blank_after: np.ndarray | None = None
    # The time zone of each column of a DataFrame that has one. Its text holds only UTC offsets.
    zones: Mapping[str, str] = field(default_factory=dict)
    filtered: tuple[str, ...] = ()  # The columns that `where` fixed, which have no inferred role.

    @property
    def names(self) -> list[str]:
        """The header, with "column <number>" for each unnamed column."""
        return [name or f"column {i + 1}" for i, name in enumerate(self.header)]

    def parse_numeric_column(self, column: int, role: str) -> np.ndarray:
        """Return a column's numbers, with NaN where missing. `role` names it in error messages."""
        return parse_numbers(self.text[:, column], role, self.location, self.is_semicolon_separated)

    def validate_decoding(self, columns: Iterable[int] = ()) -> None:
        """Raise InputError if the header, or a cell of `columns`, has undecodable bytes."""
        for cells in (self.header, *(self.text[:, i].tolist() for i in columns)):
            if "\ufffd" in "".join(cells):
                cell = next(cell for cell in cells if "\ufffd" in cell)
                problem = f'"{cell:.60}" is in another encoding. {ENCODING_HINT}'
                raise self.location.build_error(problem)

    def add_note(self, note: str) -> Table:
        """Return a copy with `note` appended to `notes`."""
        return replace(self, notes=(*self.notes, note))

    def take_rows(self, indices: np.ndarray) -> Table:
        """Return the rows at `indices`, which keep their source row numbers."""
        has_blank_after = (
            None
            if self.has_blank_after is None
            else self.has_blank_after[indices[:-1]] & (np.diff(indices) == 1)
        )
        location = self.location.select_rows(indices)
        return replace(
            self, text=self.text[indices], location=location, has_blank_after=has_blank_after
        )


def find_table(cells: Cells, allow_block: bool, requested_names: Collection[str]) -> Table:
    """Return the table in `cells`. `requested_names` are case-folded names of its columns.

    With `allow_block`, a headerless block of numbers becomes one column, in row-major order.
    """
    is_filled = cells.text != ""
    rows = np.flatnonzero(is_filled.any(axis=1))
    top_rows = cells.text[np.ix_(rows[:N_SAMPLE_ROWS], is_filled.any(axis=0))]
    header_row, data_start = find_header_and_data_start(
        top_rows, SourceLocation(cells.source), requested_names
    )
    if header_row is None:
        header, n_skipped = np.full(is_filled.shape[1], ""), data_start
    else:
        header, n_skipped = cells.text[rows[header_row]], data_start - 1

    rows = rows[data_start:]
    is_used_column = is_filled[rows].any(axis=0) | (header != "")
    is_filled = is_filled[np.ix_(rows, is_used_column)]
    rows_without_comments = rows - np.searchsorted(cells.comments, rows)
    table = Table(
        header=[normalize_name(name) for name in header[is_used_column]],
        text=cells.text[np.ix_(rows, is_used_column)],
        location=SourceLocation(cells.source, rows + 1),
        notes=cells.notes,
        is_semicolon_separated=cells.separator == ";",
        has_blank_after=np.diff(rows_without_comments) > 1,
    )
    table.validate_decoding()
    if n_skipped:
        table = table.add_note(f"{counted(n_skipped, 'row')} of text above the counts went unused.")
    if header_row is None and allow_block and _is_wrapped_series(table, is_filled):
        table = _flatten_block(table, is_filled)
    elif cells.separator:
        _validate_row_widths(table, is_filled, cells.separator)
    if header_row is None and len(table.header) == 1:
        _reject_ambiguous_year_header(table)
    return _split_dimension_column(table)


def _split_dimension_column(table: Table) -> Table:
    r"""Split a first column such as "sex,geo\TIME", which holds all the labels in Eurostat TSV."""
    names, separator, _ = table.header[0].partition("\\")
    if not separator or "," not in names:
        return table
    labels = [cell.split(",") for cell in table.text[:, 0]]
    if {len(row) for row in labels} != {names.count(",") + 1}:
        return table
    text = np.column_stack([np.array(labels, dtype=object), table.text[:, 1:]])
    return replace(table, header=[*names.split(","), *table.header[1:]], text=text)


def _is_wrapped_series(table: Table, is_filled: np.ndarray) -> bool:
    """Return whether headerless rows are one wrapped series. Raise InputError if ambiguous."""
    n_rows, n_columns = table.text.shape
    top_rows = table.text[:N_SAMPLE_ROWS]
    sample = [cell for cell in top_rows.flat[:10_000] if not is_missing(cell)]
    if n_columns == 1 or compute_non_numeric_fraction(sample) > 0.1:
        return False
    first_column = to_numbers(top_rows[:, 0])
    starts_with_times = _is_time_sequence(first_column)
    # Wrapped lines are full, except that the last is shorter by more than one value.
    is_wrapped = n_columns >= 5 and is_filled[:-1, -1].all() and not is_filled[-1, -2]
    is_very_wide = n_columns >= MIN_BLOCK_WIDTH and n_columns > n_rows
    if not starts_with_times and (n_rows == 1 or is_wrapped or is_very_wide):
        return True
    if n_columns == 2 and (starts_with_times or is_in_year_range(first_column)):
        return False
    raise table.location.build_error(
        f"these {n_columns} columns of numbers could be a table, or one series written line by "
        f"line. For a table, add a header or give {format_option('count')} the column's number. "
        "For one series, put each count on its own line."
    )


def _is_time_sequence(numbers: np.ndarray) -> bool:
    """Return whether `numbers` is monotonic, and evenly spaced or has more than 6 values."""
    evenly_spaced = len(numbers) > 2 and np.ptp(np.diff(numbers)) == 0
    return is_strictly_monotonic(numbers) and (evenly_spaced or len(numbers) > 6)


def _flatten_block(table: Table, is_filled: np.ndarray) -> Table:
    """Return the table's cells as a single column, in row-major order."""
    # An empty cell is a missing count, unless it comes after the last number of its line.
    is_within_line = np.logical_or.accumulate(is_filled[:, ::-1], axis=1)[:, ::-1]
    rows, _ = np.nonzero(is_within_line)
    return replace(
        table.add_note("The block of numbers was read line by line, as one series."),
        header=[""],
        text=table.text[is_within_line].reshape(-1, 1),
        location=table.location.select_rows(rows),
        has_blank_after=None,
    )


def _validate_row_widths(table: Table, is_filled: np.ndarray, separator: str) -> None:
    """Raise InputError for a row of a text file whose values may be in the wrong columns."""
    n_named = max((i + 1 for i, name in enumerate(table.header) if name), default=len(table.header))
    is_too_long = is_filled[:, n_named:].any(axis=1)
    if is_too_long.any():
        i = is_too_long.argmax()
        extra = " ".join(table.text[i, n_named:]).strip()
        raise table.location.build_error(
            f'"{extra:.60}" is beyond the last column of the header. '
            "Name every column, and put quotes around any value that contains the separator.",
            i,
        )
    if separator == WHITESPACE_SEPARATOR and len(table.header) > 2 and not is_filled.all():
        raise table.location.build_error(
            "a value is absent, and spaces cannot show which. Write NA in its place.",
            is_filled.all(axis=1).argmin(),
        )


def _reject_ambiguous_year_header(table: Table) -> None:
    """Raise InputError if a single column starts with a year and the rest is much smaller."""
    first, rest = table.text[0, 0], to_numbers(table.text[1:N_SAMPLE_ROWS, 0])
    if re.fullmatch(r"(19|20)\d\d", first) and len(rest) and not (rest > int(first) / 4).any():
        raise table.location.build_error(
            f'"{first}" could be the header or a count. If it is the header, write a word in '
            "its place. If it is a count, write a word above it.",
            0,
        )
