"""Find the columns that could label series, from how their values and the times repeat."""

import numpy as np
import pandas as pd

from poisson_hmm.data.parsing.column_types import ColumnTypes
from poisson_hmm.data.parsing.numbers import to_number
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.error_hints import format_option


def find_series_candidates(
    table: Table, column_types: ColumnTypes, time_columns: list[int], each: int | None
) -> list[int]:
    """Return the indices of the columns that could label the series."""
    text_columns = column_types.find_columns("series", "text")
    if not text_columns:
        return []
    named_columns = [
        i for i in column_types.find_columns("series") if has_duplicate_rows(table, [i])
    ]
    if each is not None and time_columns:
        # Infer nothing: a repeated time in one group must not change how the others are parsed, and
        # that group's error message names the `series` option.
        return []
    if each is not None:
        candidates = [
            i
            for i in named_columns
            if _count_distinct_rows(table, [each, i]) > _count_distinct_rows(table, [each])
        ]
    elif not time_columns:
        candidates = named_columns
    elif not has_duplicate_rows(table, time_columns):
        # If no time is repeated, only labels in contiguous runs identify series.
        candidates = [
            i
            for i in named_columns
            if _count_runs(table.text[:, i]) == _count_distinct_rows(table, [i]) > 1
        ]
    elif len(text_columns) == 1 and named_columns:
        candidates = named_columns
    else:
        candidates = [i for i in text_columns if _is_series_key(table, time_columns, i)]
    if len(candidates) > 1 and _count_distinct_rows(table, candidates) == _count_distinct_rows(
        table, candidates[:1]
    ):
        return candidates[:1]  # A code and a name for the same series.
    return candidates


def reject_ambiguous_numeric_labels(table: Table, column: int, time_columns: list[int]) -> None:
    """Raise InputError if a numeric series column could instead be an exposure.

    Repeated times, or labels in contiguous runs, show that the column does label series.
    """
    if np.isnan(to_number(table.text[0, column])) or (
        time_columns and has_duplicate_rows(table, time_columns)
    ):
        return
    if "area" in table.header[column].lower() or _count_runs(
        table.text[:, column]
    ) > _count_distinct_rows(table, [column]):
        name = table.names[column]
        raise table.location.build_error(
            f'the numbers in "{name}" could label separate series, or be sizes that multiply the '
            f"rate. Give {format_option('series', name)} or {format_option('exposure', name)}, or "
            "delete the column."
        )


def has_duplicate_rows(table: Table, columns: list[int]) -> bool:
    return _count_distinct_rows(table, columns) < len(table.text)


def _count_runs(column: np.ndarray) -> int:
    """Return the number of runs of equal consecutive values in `column`."""
    return 1 + int(np.count_nonzero(column[1:] != column[:-1]))


def _count_distinct_rows(table: Table, columns: list[int]) -> int:
    return len(pd.DataFrame(table.text[:, columns], dtype=object).drop_duplicates())


def _is_series_key(table: Table, time_columns: list[int], column: int) -> bool:
    """Return whether `column` has recurring labels that distinguish rows with the same time."""
    n_rows = len(table.text)
    # The margins allow for a few mistyped rows, which raise their own error later.
    times_are_shared = _count_distinct_rows(table, time_columns) < 0.9 * n_rows
    labels_recur = _count_distinct_rows(table, [column]) <= n_rows / 2
    return (
        times_are_shared
        and labels_recur
        and _count_distinct_rows(table, [*time_columns, column]) > 0.95 * n_rows
    )
