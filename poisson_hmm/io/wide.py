"""Reshape a wide table, with one column per time, to long format, with one row per count.

Throughout, `options` holds the options of `read_counts` that name columns, and `id_table` holds the
identifier columns: those that label the rows and are not headed by times.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.parsing.names import (
    CALENDAR_UNITS,
    TOTAL_LABELS,
    classify_name,
    find_name_index,
)
from poisson_hmm.data.parsing.numbers import is_value
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.data.parsing.wide_header import (
    N_PROBE_ROWS,
    find_wide_time_columns,
    infer_time_unit,
    strip_r_prefix,
)
from poisson_hmm.error_hints import format_option


def reshape_to_long(table: Table, options: dict[str, Any]) -> tuple[Table, dict[str, Any]]:
    """Return `table` in long format, and `options` updated to name its columns.

    A table that is not wide is returned unchanged. An empty cell produces no row, so that the
    `absent` option determines its value.
    """
    if not (wide_columns := find_wide_time_columns(table.header, table.text)):
        return table, options
    columns, unit = wide_columns
    if _names_counts(options, [table.header[i] for i in columns]):
        return table, options
    times = np.array([strip_r_prefix(table.header[i]) for i in columns], dtype=object)
    id_columns = [
        i for i, name in enumerate(table.header) if i not in columns and name not in TOTAL_LABELS
    ]
    id_table = _extract_id_table(
        table.add_note("The times run across the columns."), id_columns, unit
    )
    cells, time_name = table.text[:, columns], "time" if unit == "clock" else unit

    if _has_variables_as_rows(id_table, options):
        header, text = [time_name, *id_table.text[:, 0]], np.column_stack([times, cells.T])
        transposed = replace(
            id_table, header=header, text=text, location=SourceLocation(table.location.source)
        )
        return transposed, options | {"time": 1}

    for role in ("count", "time"):
        if options.get(role) is not None:
            raise table.location.build_error(
                f"the times run across the columns, from {times[0]} to {times[-1]}, and each "
                f"cell holds a count. Leave out {format_option(role)}."
            )
    if options.get("series") is None:
        id_table, options = _assign_series_column(id_table, options)
    rows, steps = np.nonzero(cells != "")
    stacked = replace(
        id_table,
        header=[*id_table.header, time_name, "count"],
        text=np.column_stack([id_table.text[rows], times[steps], cells[rows, steps]]),
        location=table.location.select_rows(rows),
    )
    # Column numbers in `options` are 1-based, and the two new columns come last.
    n_columns = len(stacked.header)
    time = [*(i + 1 for i in _find_time_columns(id_table)), n_columns - 1]
    return stacked, options | {"time": time, "count": n_columns}


def _names_counts(options: dict[str, Any], names: list[str]) -> bool:
    """Return whether the option `count` is one of `names`, or a list of them."""
    count = options.get("count")
    requested = count if isinstance(count, list) else str(count).split(",")
    return str(count) in names or all(str(name).strip() in names for name in requested)


def _extract_id_table(table: Table, columns: list[int], header_unit: str) -> Table:
    """Return the identifier `columns` of `table`, with the first renamed after its content."""
    header, text = [table.header[i] for i in columns], table.text[:, columns]
    if header:
        header[0] = _infer_id_column_name(header[0], text[:N_PROBE_ROWS, 0], header_unit)
    return replace(table, header=header, text=text, has_blank_after=None)


def _infer_id_column_name(first_name: str, labels: np.ndarray, header_unit: str) -> str:
    """Return a name for the first identifier column: a time unit, "series" or `first_name`."""
    units = {infer_time_unit(label) for label in labels}
    if len(units) == 1 and units <= {*CALENDAR_UNITS, "date"} - {header_unit}:
        return units.pop()  # For example, one row per year and one column per month.
    describes_header = units == {""} and classify_name(first_name) in (*CALENDAR_UNITS, "time")
    return "series" if describes_header or not first_name else first_name


def _has_variables_as_rows(id_table: Table, options: dict[str, Any]) -> bool:
    """Return whether the rows are variables, such as "cases" and "population", and not series."""
    is_grouped = options.get("series") is not None or options.get("each") is not None
    if len(id_table.header) != 1 or is_grouped or infer_time_unit(id_table.text[0, 0]):
        return False
    labels = list(id_table.text[:, 0])
    has_variable_name = any(
        len(label) > 1 and classify_name(label) in ("count", "exposure") for label in labels
    )
    return len(labels) == 1 or has_variable_name or _names_counts(options, labels)


def _find_time_columns(id_table: Table) -> list[int]:
    return [
        i
        for i, name in enumerate(id_table.header)
        if classify_name(name) in CALENDAR_UNITS or name == "date"
    ]


def _assign_series_column(id_table: Table, options: dict[str, Any]) -> tuple[Table, dict[str, Any]]:
    """Return `id_table` and `options` with a `series` column that makes the rows unique.

    Use one column if it suffices, or else all that hold text, or else add one of row numbers. Do
    none of these if the rows are already unique.
    """
    frame = pd.DataFrame(id_table.text, dtype=object)
    key_columns = _find_time_columns(id_table)
    group_column = (
        None if options.get("each") is None else find_name_index(options["each"], id_table.names)
    )
    if group_column is not None:
        key_columns.append(group_column)
    if len(frame) == 1 or (key_columns and not frame.duplicated(key_columns).any()):
        return id_table, options

    other_columns = [
        i
        for i, name in enumerate(id_table.names)
        if i not in key_columns and name not in id_table.filtered
    ]
    text_columns = [
        i for i in other_columns if not any(map(is_value, id_table.text[:N_PROBE_ROWS, i]))
    ]
    code_columns = [i for i in other_columns if classify_name(id_table.header[i]) != "exposure"]
    for i in text_columns or code_columns[:1]:
        if (frame[i] != "").all() and not frame.duplicated([*key_columns, i]).any():
            return id_table, options | {"series": i + 1}
    if not text_columns:
        labels = np.array([f"row {i + 1}" for i in range(len(frame))], dtype=object)
        text_columns, text = [len(id_table.header)], np.column_stack([id_table.text, labels])
        id_table = replace(id_table, header=[*id_table.header, "series"], text=text)
    return id_table, options | {"series": [i + 1 for i in text_columns]}
