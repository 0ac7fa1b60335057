"""Distinguish the header row from the title rows above it and the data rows below it.

Throughout, `top_rows` holds the first rows of a file, without empty rows and columns.
"""

import re
from collections.abc import Collection

import numpy as np

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.parsing.names import classify_name, normalize_name
from poisson_hmm.data.parsing.numbers import has_digit, is_missing, is_value
from poisson_hmm.data.parsing.wide_header import find_wide_time_columns

# A cell of a units row: "(people)", "[kg]", or a line of dashes.
_UNIT = re.compile(r"[-:]*|[(\[].*[)\]]")
# A date format, such as "dd/mm/yyyy" or "TT.MM.JJJJ".
_DATE_FORMAT = r"yyyy|(?P<first>[a-z])(?P=first)+[-./:](?P<second>[a-z])(?P=second)"
# A word that occurs in units: one of these, or an English plural such as "deaths".
_UNIT_WORD = re.compile(
    rf"{_DATE_FORMAT}|[#%]|\bno\.|\b(?:number|nr|people|total|per|local|utc|gmt|iso|anzahl|"
    r"personen|aantal|nombre|n[uú]mero|\w{3,}s)\b",
    re.IGNORECASE,
)
# The start of a value, a unit, or a date format.
_NOT_A_NAME = re.compile(
    rf"[-(\[\d]|(?:about|approx\.?|ca\.?) \d|(?i:(?:number|persons|people)$|{_DATE_FORMAT})"
)


def find_header_and_data_start(
    top_rows: np.ndarray, location: SourceLocation, requested_names: Collection[str]
) -> tuple[int | None, int]:
    """Return the index of the header row (None if there is none) and of the first data row.

    Of several rows that could be the header, the one with most `requested_names` is preferred.
    """
    if (header_row := _find_wide_header_row(top_rows)) is not None:
        return header_row, header_row + 1
    is_filled = top_rows != ""
    is_value_cell = np.vectorize(is_value, otypes=[bool])(top_rows)
    is_missing_cell = np.vectorize(is_missing, otypes=[bool])(top_rows)
    if not is_value_cell.any():
        raise location.build_error("no counts were found. Give a file with a count on each row.")

    body = _select_body_rows(is_value_cell)
    is_text_cell = ~is_value_cell & ~is_missing_cell
    is_numeric_column = is_value_cell[body].any(axis=0) & (
        is_value_cell[body].sum(axis=0) >= is_text_cell[body].sum(axis=0)
    )
    # A row may be data if it has a value or an NA in a numeric column. It certainly is if it also
    # has no text in any numeric column.
    is_entry = is_value_cell | (is_missing_cell & is_filled)
    may_be_data = is_entry[
        :, is_numeric_column if is_numeric_column.any() else is_value_cell.any(axis=0)
    ].any(axis=1)
    if is_filled[body].sum(axis=1).max() > 1:  # A row of units or of dashes has no digit.
        may_be_data &= [has_digit("".join(row)) for row in top_rows]
    is_data = may_be_data & ~is_text_cell[:, is_numeric_column].any(axis=1)
    first_data_row = int(is_data.argmax() if is_data.any() else may_be_data.argmax())

    n_columns = np.count_nonzero(is_filled[first_data_row:].mean(axis=0) >= 0.5)
    # A header may leave one cell empty: the top-left one, above the row names.
    may_be_header = (
        ~may_be_data
        & (is_filled.sum(axis=1) >= n_columns - 1)
        & is_filled[:, is_numeric_column].any(axis=1)
    )
    candidates = np.flatnonzero(may_be_header[:first_data_row]).tolist()
    if not candidates:
        return None, int(may_be_data.argmax())
    # Of two equally good rows, the upper is a title, unless it fills more columns than titles do.
    has_wide_rows = n_columns > 2 and is_numeric_column.sum() > 1
    header_row = max(
        candidates,
        key=lambda i: (
            sum(normalize_name(cell).casefold() in requested_names for cell in set(top_rows[i])),
            *_score_header_candidate(top_rows[i], top_rows[first_data_row:]),
            has_wide_rows and i == first_data_row - 2 and is_filled[i].sum() >= n_columns,
            i,
        ),
    )
    # Any other row below the header is kept, so that an invalid count raises an error instead of
    # being dropped.
    below = header_row + 1
    has_units = (
        below < first_data_row
        and n_columns > 1
        and _is_units_row(top_rows[below], is_numeric_column, may_be_data[below])
    )
    return header_row, header_row + 2 if has_units else header_row + 1


def _is_units_row(row: np.ndarray, is_numeric_column: np.ndarray, may_be_data: bool) -> bool:
    """Return whether `row`, which is directly below the header, gives the columns' units.

    Without brackets, both the time and the count must be units. One alone may be a typo.
    """

    def is_unit(cell: str) -> bool:
        has_column_keyword = any(map(classify_name, cell.split()))
        return bool(_UNIT.fullmatch(cell) or _UNIT_WORD.search(cell) or has_column_keyword)

    cells = row[is_numeric_column]
    return all(map(_UNIT.fullmatch, row)) or (
        len(cells) > 1 and not may_be_data and all(map(is_unit, cells))
    )


def _find_wide_header_row(top_rows: np.ndarray) -> int | None:
    """Return the index of the first full-width row if its cells are times, or else None."""
    if not top_rows.size:
        return None
    widths = (top_rows != "").sum(axis=1)
    wide_rows = np.flatnonzero((widths >= 2) & (widths > np.median(widths) / 2))
    for i in wide_rows[:2].tolist():
        if find_wide_time_columns(list(top_rows[i]), top_rows[i + 1 :]):
            return i
        may_be_title = len(set(top_rows[i]) - {""}) < widths.max() - 1
        if not may_be_title:
            break
    return None


def _select_body_rows(is_value_cell: np.ndarray) -> slice:
    """Return rows below any title: the lower half, or all rows if that half has no values."""
    first_value_row = is_value_cell.any(axis=1).argmax()
    lower_half = slice(max(first_value_row, len(is_value_cell) // 2), None)
    return lower_half if is_value_cell[lower_half].any() else slice(None)


def _score_header_candidate(row: np.ndarray, data_rows: np.ndarray) -> tuple[int, int]:
    """Return the number of distinct names in `row`, and how many `classify_name` recognises.

    A title has fewer names than the header, and a cell that recurs in its column is not a name.
    """
    is_unique = (row != "") & ~(data_rows == row).any(axis=0)
    names = {cell for cell in row[is_unique] if not _NOT_A_NAME.match(cell)}
    return len(names), sum(bool(classify_name(name)) for name in names)
