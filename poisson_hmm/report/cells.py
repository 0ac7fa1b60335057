"""Format a DataFrame's cells as text for display."""

import html
import re
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.report.escaping import collapse_whitespace

# A cell that starts with a number, followed only by numbers and symbols: "**2.1** (1 to 3)".
_NUMERIC_CELL = re.compile(r"[\s*$(\[<>≤≥≈~±+−–\\-]*\.?\d(?:[\d\W]|e[-+]?\d|to|\\[a-z]+)*")
_EMPTY_CELLS = {"", "-", "–", "—"}


def format_columns(frame: pd.DataFrame) -> Iterator[tuple[str, bool, list[str]]]:
    """Yield each column's header, whether it is mostly numeric, and the formatted cells."""
    for header, values in frame.items():
        cells = _format_column(values)
        nonempty_cells = [cell for cell in cells if cell not in _EMPTY_CELLS]
        n_numeric = sum(bool(_NUMERIC_CELL.fullmatch(cell)) for cell in nonempty_cells)
        yield str(header), 2 * n_numeric > len(nonempty_cells), cells


def format_collapsible_table(frame: pd.DataFrame) -> str:
    """Return `frame` as a one-line HTML `<details>` element.

    This bypasses pandoc's tables, which are slow for thousands of rows.
    """

    def format_row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(
            f"<{tag}>{html.escape(collapse_whitespace(cell))}</{tag}>" for cell in cells
        )

    headers, _, columns = zip(*format_columns(frame), strict=True)
    body = "</tr>".join(format_row("td", cells) for cells in zip(*columns, strict=True))
    return (
        f'<details class="whole mathjax_ignore"><summary>Show {len(frame):,} rows</summary>'
        f'<div class="scroll" tabindex="0"><table><thead>{format_row("th", headers)}</tr></thead>'
        f"<tbody>{body}</tr></tbody></table></div></details>"
    )


def _format_column(column: pd.Series) -> list[str]:
    """Format the values of `column`, with the same number of decimals for all its floats."""
    decimals = _choose_decimals([float(value) for value in column if _is_float(value)])

    def format_value(value: Any, label: str) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if not isinstance(value, Real):
            return label
        return _format_number(float(value), decimals if _is_float(value) else 0)

    cells = zip(column, column.astype(str), column.isna(), strict=True)
    return ["–" if is_missing else format_value(value, label) for value, label, is_missing in cells]


def _is_float(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral)


def _choose_decimals(values: list[float]) -> int:
    """Return 0 for integers, otherwise 1 to 4 decimals that give the median three digits."""
    magnitudes = np.abs(values)
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if not (magnitudes % 1).any():
        return 0
    return int(np.clip(2 - np.floor(np.log10(np.median(magnitudes))), 1, 4))


def _format_number(value: float, decimals: int) -> str:
    """Format `value` with `decimals` decimals, and typographic minus and infinity signs."""
    if 0 < abs(value) < 10.0**-decimals:  # fixed notation would round it to zero
        text = f"{value:.2g}"
    elif abs(value) < 10_000:  # possibly a year, so no thousands separator
        text = f"{value:z.{decimals}f}"
    else:
        text = f"{value:,.{decimals}f}"
    return re.sub("^-", "−", text).replace("inf", "∞")
