"""A file's bytes, the 2-D array of text parsed from them, and the size limits on both."""

import io
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import MAX_OBSERVATIONS

MAX_BYTES = 500_000_000
MAX_CELLS = 10 * MAX_OBSERVATIONS
# Number of leading rows from which a file's layout is inferred.
N_SAMPLE_ROWS = 300
WHITESPACE_SEPARATOR = r"\s+"
_SIZE_REMEDY = "Keep only the columns that you need, or add up the counts over longer steps."
ENCODING_HINT = (
    f"Give {format_option('encoding', 'cp1252')} for a western European Windows file, or its own "
    "encoding, such as cp1250, cp1251 or shift-jis. Or save it as CSV UTF-8."
)

Source = str | PathLike[str] | IO[bytes] | IO[str]


@dataclass(frozen=True)
class Cells:
    """The stripped text of each cell, shape (n_rows, n_columns), with one row per file row.

    An empty cell holds "", as does every cell of the rows whose 0-based indices are in `comments`.
    """

    text: np.ndarray
    source: str
    separator: str = ""
    notes: tuple[str, ...] = ()
    comments: tuple[int, ...] = ()


def read_bytes(path: Source, location: SourceLocation) -> bytes:
    """Return the content of a path or open file, as bytes. Raise InputError above MAX_BYTES."""
    try:
        if isinstance(path, str | PathLike):
            with Path(path).expanduser().open("rb") as file:
                return read_bytes(file, location)
        if not path.seekable():
            data = path.read(MAX_BYTES + 1)
            validate_file_size(len(data), location)
        else:
            validate_file_size(path.seek(0, io.SEEK_END), location)
            path.seek(0)
            data = path.read()
        return data.encode() if isinstance(data, str) else data
    except OSError as error:
        problem = f"cannot be read ({error.strerror}). Check the file's name and directory."
        raise SourceLocation(str(path)).build_error(problem) from None


def validate_file_size(n_bytes: int, location: SourceLocation) -> None:
    """Raise InputError if `n_bytes` exceeds MAX_BYTES."""
    if n_bytes > MAX_BYTES:
        raise location.build_error(
            f"the file size exceeds the limit of {MAX_BYTES // 10**6} MB. {_SIZE_REMEDY}"
        )


def validate_shape(n_rows: int, n_columns: int, location: SourceLocation) -> None:
    """Raise InputError for too many rows or cells, with a margin for title and header rows."""
    if n_rows > MAX_OBSERVATIONS + N_SAMPLE_ROWS or n_rows * n_columns > MAX_CELLS:
        limit = f"{MAX_OBSERVATIONS:,} rows and {MAX_CELLS:,} cells"
        raise location.build_error(
            f"the file has {n_rows:,} rows; the limit is {limit}. {_SIZE_REMEDY}"
        )
