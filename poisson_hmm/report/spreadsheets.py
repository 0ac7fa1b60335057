"""Write CSV files that spreadsheets display literally."""

import re
from pathlib import Path

import pandas as pd

# Text that a spreadsheet would evaluate as a formula. Signed numbers, such as -2.5, are excluded.
_FORMULA = re.compile(r"(?![-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\Z)(?:\s*[-+=@]|[\t\r])")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write `frame` without its index, prefixing `'` to text that looks like a formula.

    Excel detects UTF-8 only by a byte-order mark. A pure ASCII file is written without one, because
    some programs would read it as part of the first column's name.
    """
    encoding = "utf-8"

    def escape_formula(value: object) -> object:
        nonlocal encoding
        if not isinstance(value, str):
            return value
        if not value.isascii():
            encoding = "utf-8-sig"
        return f"'{value}" if _FORMULA.match(value) else value

    escaped = frame.rename(columns=escape_formula)
    for column_index, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "OU":
            escaped.isetitem(column_index, column.astype(object).map(escape_formula))
    escaped.to_csv(path, index=False, encoding=encoding, lineterminator="\n")
