"""Split a text file into cells: detect the separator, normalize the text, then call pandas."""

import codecs
import csv
import io
import re

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.parsing.cells import (
    ENCODING_HINT,
    N_SAMPLE_ROWS,
    WHITESPACE_SEPARATOR,
    Cells,
    validate_shape,
)
from poisson_hmm.data.parsing.numbers import GROUPED_NUMBER, has_digit, is_value
from poisson_hmm.error_hints import format_option

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# The separator of a single-column file: a control character that does not occur in text.
_NO_SEPARATOR = "\x1f"
# "# Shop" and "#####" are comments, but "#N/A" and "#cases" are not.
_COMMENT = re.compile(r"#(?:[ #=*-].*)?")
_SPACE_BEFORE_CLOCK = re.compile(r"(?<=[-/.]\d\d) (?=\d\d?:\d\d)")
# The lines above the first number, up to the last of them that contains text.
_HEADING = re.compile(r'(?:(?:""|[^\d\n].*)?\n)*[^\d\n"].*\n')


def _decode_text(data: bytes, encoding: str | None, location: SourceLocation) -> str:
    """Return `data` as text, with U+FFFD for bytes that are not in `encoding`.

    A byte-order mark overrides `encoding`, whose default is UTF-8. Nothing else is inferred: the
    same bytes spell different names in each legacy encoding.
    """
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark))
    try:
        text = data.decode(next(marked, encoding or "utf-8"), errors="replace")
    except LookupError, TypeError, UnicodeError:
        raise location.build_error(f"there is no encoding {encoding!r}. {ENCODING_HINT}") from None
    if "\0" in text:
        raise location.build_error(
            "this is not plain text or a workbook. Save it as CSV UTF-8 or .xlsx, or give its "
            f"{format_option('encoding')}."
        )
    return text


def parse_text_cells(data: bytes, encoding: str | None, location: SourceLocation) -> Cells:
    """Return the cells of a text file, with one row per line."""
    validate_shape(data.count(b"\n"), 1, location)
    text = _decode_text(data, encoding, location)
    text, comments = _strip_comments(text.replace("\r\n", "\n").replace("\r", "\n"))
    if not text.strip():
        raise location.build_error("the file is empty. Give a file with one count on each row.")

    lines = _sample_lines(text)
    separator = _detect_separator(lines, location)
    if separator == _NO_SEPARATOR:
        text = _replace_quoted_blanks(text)
    if _has_row_names(lines, separator):
        text = _prepend_empty_header_cell(text, separator)
    elif separator == WHITESPACE_SEPARATOR and _is_space_aligned(lines):
        text, separator = re.sub(" {2,}", "\t", re.sub("(?m)^ +", "", text)), "\t"
    if separator == WHITESPACE_SEPARATOR:  # Keep a date and its time of day in one cell.
        text = _SPACE_BEFORE_CLOCK.sub("T", text)
    notes = (f"Lines that start with # ({len(comments):,}) were skipped.",) if comments else ()
    return Cells(
        _split_cells(text, separator, location), location.source, separator, notes, comments
    )


def _sample_lines(text: str) -> list[str]:
    """Return the non-empty lines among the first N_SAMPLE_ROWS."""
    lines = text.lstrip().split("\n", N_SAMPLE_ROWS)[:N_SAMPLE_ROWS]
    return [line for line in lines if line.strip()]


def _split_cells(text: str, separator: str, location: SourceLocation) -> np.ndarray:
    """Return the stripped cells of `text`, shape (n_lines, n_columns + 1)."""
    n_columns = max(len(_split_fields(line, separator)) for line in _sample_lines(text))
    validate_shape(text.count("\n"), n_columns, location)
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            # The extra column lets an error message quote a surplus value.
            names=range(n_columns + 1),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:
        raise _find_malformed_row(text, separator, n_columns + 1, location) from None
    return np.frompyfunc(str.strip, 1, 1)(frame.to_numpy())


def _find_malformed_row(
    text: str, separator: str, max_fields: int, location: SourceLocation
) -> ValueError:
    """Return an InputError for the first row with too many values or an unclosed quotation."""
    if separator == WHITESPACE_SEPARATOR:
        text, separator = re.sub("(?m)[ \t]+$", "", text).replace("\t", " "), " "
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    row = next_row = 1
    try:
        for fields in reader:
            row, next_row = next_row, reader.line_num + 1
            if len(fields) > max_fields:
                return location.build_row_error("there are too many values. Correct the row.", row)
    except csv.Error:  # The quoted field exceeds the reader's size limit.
        row = next_row
    return location.build_row_error("a quotation mark is never closed. Correct the row.", row)


def _split_fields(line: str, separator: str) -> list[str]:
    """Return the fields of one line, honouring CSV quoting."""
    if separator == WHITESPACE_SEPARATOR:
        line, separator = re.sub("[ \t]+", " ", line).strip(" "), " "
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # The field is too long, so `separator` is the wrong one.
        return [line]


def _detect_separator(lines: list[str], location: SourceLocation) -> str:
    """Return the separator of the data rows, ignoring titles and thousands separators."""
    n_with_digits = sum(map(has_digit, lines))
    for separator in ("\t", ";", "|", ",", WHITESPACE_SEPARATOR):
        rows = [_split_fields(line, separator) for line in lines]
        value_rows = [i for i, row in enumerate(rows) if any(map(is_value, row))]
        body = [rows[i] for i in value_rows]
        n_split = sum(len(row) > 1 for row in body)
        # A character that splits only a few lines is punctuation in a title or a remark.
        if not body or n_split < len(body) / 2 or n_split < n_with_digits / 4:
            continue
        header = rows[value_rows[0] - 1] if value_rows[0] else []
        if _is_thousands_separator(separator, header, body, lines[-1], location):
            break
        return separator
    return _NO_SEPARATOR


def _is_thousands_separator(
    separator: str,
    header: list[str],
    body: list[list[str]],
    last_line: str,
    location: SourceLocation,
) -> bool:
    """Return whether rows such as "1,234" are single numbers. Raise InputError if ambiguous."""
    if separator not in (",", WHITESPACE_SEPARATOR) or all(len(row) == len(header) for row in body):
        return False
    split_rows = [row for row in body if len(row) > 1]
    delimiter = "," if separator == "," else " "
    numbers = [delimiter.join(row) for row in split_rows]
    starts_with_row_name = re.match(r'"\d+"[ ,]', last_line)
    if starts_with_row_name or not all(map(GROUPED_NUMBER.fullmatch, numbers)):
        return False
    leading_groups = [int(row[0]) for row in split_rows]
    could_be_column = min(leading_groups) >= 100 or (np.diff(leading_groups) > 0).all()
    if could_be_column and len(split_rows) == len(body) and not header:
        raise location.build_error(
            f'"{numbers[0]}" could be one number or several. Add a header to show which.'
        )
    return True


def _strip_comments(text: str) -> tuple[str, tuple[int, ...]]:
    """Return `text` with its comment lines emptied, and their 0-based indices.

    A comment without digits, directly above the first numbers, is the header, as NumPy writes it.
    """
    if not (text.startswith("#") or "\n#" in text):
        return text, ()
    lines = text.split("\n")
    comment_indices = [i for i, line in enumerate(lines) if _COMMENT.fullmatch(line)]
    content_indices = (
        i for i, line in enumerate(lines) if line.strip() and not _COMMENT.fullmatch(line)
    )
    first_content = next(content_indices, 0)
    starts_with_values = any(map(is_value, re.split(r'[\s,;|"]+', lines[first_content])))
    previous = first_content - 1
    if starts_with_values and previous in comment_indices and not has_digit(lines[previous]):
        comment_indices.remove(previous)
        # "# of visits" keeps its "#".
        lines[previous] = re.sub(r"^#+ +(?!of )", "", lines[previous])
    for i in comment_indices:
        lines[i] = ""
    return "\n".join(lines), tuple(comment_indices)


def _replace_quoted_blanks(text: str) -> str:
    """Return single-column `text` with NA for each "", which is how CSV writers mark a blank."""
    heading = _HEADING.match(text)
    start = heading.end() if heading else 0
    return text[:start] + re.sub(r'(?m)^""$', "NA", text[start:])


def _has_row_names(lines: list[str], separator: str) -> bool:
    """Return whether each row starts with a name that has no header cell, as R writes tables."""
    header, *rows = (_split_fields(line, separator) for line in lines)
    if not rows or any(len(row) != len(header) + 1 or not row[-1] for row in rows):
        return False
    if all(line.startswith('"') and not line.startswith('""') for line in lines):
        return any(not line.endswith('"') for line in lines[1:])  # R quotes names, not numbers.
    is_numbered = [row[0] for row in rows] == [str(i + 1) for i in range(len(rows))]
    are_grouped_numbers = all(GROUPED_NUMBER.fullmatch(" ".join(row[-2:])) for row in rows)
    return is_numbered and separator != "," and len(header) > 1 and not are_grouped_numbers


def _prepend_empty_header_cell(text: str, separator: str) -> str:
    """Return `text` with an empty cell inserted at the start of the header."""
    header_start = text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1
    delimiter = " " if separator == WHITESPACE_SEPARATOR else separator
    return f'{text[:header_start]}""{delimiter}{text[header_start:].lstrip(" ")}'


def _is_space_aligned(lines: list[str]) -> bool:
    """Return whether runs of spaces separate columns, and single spaces occur only within cells."""
    widths_by_runs = {len(re.split(" {2,}", line.strip())) for line in lines}
    widths_by_spaces = {len(line.split()) for line in lines}
    return len(widths_by_runs) == 1 and widths_by_runs != {1} and len(widths_by_spaces) > 1
