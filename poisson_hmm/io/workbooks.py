"""Convert one sheet of a workbook to cells of text."""

import io
import zipfile
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.parsing.cells import N_SAMPLE_ROWS, Cells, validate_file_size, validate_shape
from poisson_hmm.data.parsing.formulas import UNCALCULATED, CellIndices, find_uncalculated_cells
from poisson_hmm.data.parsing.names import find_name_index
from poisson_hmm.data.parsing.numbers import is_value, to_number
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list

# The first bytes of a zip archive, such as an .xlsx file, and of an .xls file.
_ZIP_MAGIC, _XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP_MAGIC, _XLS_MAGIC))


def parse_workbook_cells(data: bytes, sheet: str | int | None, location: SourceLocation) -> Cells:
    """Return the cells of `sheet`, or, if it is None, of the only sheet that holds numbers."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(_ZIP_MAGIC) else None
        if archive:
            validate_file_size(sum(part.file_size for part in archive.infolist()), location)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = (
            _find_data_sheet(book, location)
            if sheet is None
            else _resolve_sheet_name(book, sheet, location)
        )
        worksheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
        formulas = find_uncalculated_cells(archive, name) if archive else []
    except (CalamineError, zipfile.BadZipFile, KeyError, SyntaxError) as error:
        problem = f"the file does not open as a workbook ({error}). Save it again as .xlsx or CSV."
        raise location.build_error(problem) from None

    text = np.frompyfunc(_format_cell, 1, 1)(np.array(rows or [[""]], dtype=object))
    with suppress(MergedCellsNotSupported):
        _repeat_merged_labels(text, worksheet.merged_cell_ranges)
    text = _mark_uncalculated(text, formulas, location)
    notes = (f'The counts are from the sheet "{name}".',) if len(book.sheet_names) > 1 else ()
    return Cells(text, location.source, notes=notes)


def _repeat_merged_labels(text: np.ndarray, ranges: list[Any]) -> None:
    """Repeat each merged label in the rows that it spans, in place.

    A number is a label, such as a year, only if every column to its left has merged cells too.
    """
    is_label_column = ~(text != "").any(axis=0)
    ranges = [(top, bottom, j) for (top, j), (bottom, _) in ranges if top < bottom]
    for top, bottom, j in sorted(ranges, key=lambda merged: merged[2]):
        if top < len(text) and j < text.shape[1]:
            is_label_column[j] = True
            if is_label_column[:j].all() or np.isnan(to_number(text[top, j])):
                text[top : bottom + 1, j] = text[top, j]


def _resolve_sheet_name(book: CalamineWorkbook, sheet: str | int, location: SourceLocation) -> str:
    """Return the name of `sheet`, given as a name or a 1-based number, or raise InputError."""
    names = book.sheet_names
    index = find_name_index(sheet, names)
    if index is None:
        problem = (
            f'there is no sheet "{sheet}". Give {format_option("sheet")} one of '
            f"{format_quoted_list(names)}."
        )
        raise location.build_error(problem)
    return names[index]


def _find_data_sheet(book: CalamineWorkbook, location: SourceLocation) -> str:
    """Return the only visible sheet that holds numbers, or the first. Raise if several do."""
    visible = (sheet for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
    names = [sheet.name for sheet in visible] or book.sheet_names
    if len(names) > 1:
        names = [name for name in names if _has_numeric_data(book, name)] or names[:1]
    if len(names) != 1:
        problem = (
            f"the sheets {format_quoted_list(names)} all hold numbers. Choose with "
            f"{format_option('sheet')}."
        )
        raise location.build_error(problem)
    return names[0]


def _has_numeric_data(book: CalamineWorkbook, name: str) -> bool:
    """Return whether a sheet has more values than the one or two dates of a cover sheet."""
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=N_SAMPLE_ROWS)
    return sum(is_value(_format_cell(cell)) for row in rows for cell in row) > 2


def _format_cell(cell: Any) -> str:
    """Return a cell's value as text, without floating-point noise in numbers and timestamps."""
    if isinstance(cell, float):  # A spreadsheet keeps 15 digits.
        return f"{cell:.15g}"
    if isinstance(cell, datetime):  # Times filled down by a formula drift by a millisecond or so.
        return str((cell + timedelta(milliseconds=50)).replace(microsecond=0))
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "NA" if isinstance(cell, CellError) else str(cell).strip()


def _mark_uncalculated(
    text: np.ndarray, indices: CellIndices, location: SourceLocation
) -> np.ndarray:
    """Return `text` with UNCALCULATED at the (row, column) `indices`, enlarged to contain them."""
    if not indices:
        return text
    rows, columns = zip(*indices, strict=True)
    n_rows, n_columns = max(text.shape[0], max(rows) + 1), max(text.shape[1], max(columns) + 1)
    validate_shape(n_rows, n_columns, location)
    filled = np.full((n_rows, n_columns), "", dtype=object)
    filled[: text.shape[0], : text.shape[1]] = text
    filled[rows, columns] = UNCALCULATED
    return filled
