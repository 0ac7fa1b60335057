"""Split data into groups that are parsed separately, so that an error in one affects no other."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.data.parsing.frames import move_index_to_columns
from poisson_hmm.data.parsing.labels import parse_labels
from poisson_hmm.data.parsing.options import RowOptions, parse_row_options
from poisson_hmm.data.parsing.roles import Roles
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.data.parsing.times import parse_times
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.io.files import assign_roles, read_table
from poisson_hmm.io.row_conversion import convert_table_to_counts
from poisson_hmm.io.row_filters import parse_conditions
from poisson_hmm.limits import InputError
from poisson_hmm.progress import show_progress

GroupReader = Callable[[], Counts]


@show_progress("Reading the groups")
def split_groups(
    data: Any, each: str | None, sheet: str | int | None = None, **columns: Any
) -> dict[Hashable, GroupReader]:
    """Return a function per group that validates and returns its Counts, in order of appearance.

    `each` names the grouping column, and `columns` holds the other options of `read_counts`. Each
    function holds only its own group's data, and can be pickled for another process.
    """
    if isinstance(data, Counts | Mapping):
        _reject_options(data, each=each, sheet=sheet, **columns)
        if isinstance(data, Counts):
            return _split_by_series(data)
        if not data:
            raise InputError("The mapping is empty. Give the counts of at least one group.")
        return {name: partial(coerce_to_counts, counts) for name, counts in data.items()}

    if not (isinstance(data, pd.DataFrame | pd.Series | str | PathLike) or hasattr(data, "read")):
        raise InputError(
            f"The data are of type {type(data).__name__}. Give a file, a DataFrame, Counts with "
            "several series, or a mapping from each group's name to its counts."
        )
    options = parse_row_options(
        **{field.name: columns.pop(field.name, None) for field in fields(RowOptions)}
    )
    conditions = parse_conditions(columns.pop("where", None))
    encoding = columns.pop("encoding", None)
    table = read_table(data, sheet, encoding, False, [each, *columns.values()])
    if each is None:
        raise table.location.build_error(
            f"no column names the groups. Give {format_option('each')} one of "
            f"{format_quoted_list(table.names)}."
        )
    long_table, roles = assign_roles(table, conditions, columns | {"each": each}, options.events)
    assert roles.each is not None
    long_table.validate_decoding([roles.each])
    labels = group_names = parse_labels(long_table, [roles.each])
    if isinstance(data, pd.DataFrame | pd.Series) and long_table.header == table.header:
        # The group names keep their dtype, so that the result can be joined to the DataFrame.
        frame_rows = np.asarray(long_table.location.rows) - 1
        group_names = move_index_to_columns(data).iloc[frame_rows, roles.each].array
    times, file_times = _parse_shared_times(long_table, roles, options)
    readers: dict[Hashable, GroupReader] = {}
    for rows in pd.Series(labels.codes).groupby(labels.codes).indices.values():
        group, group_times = long_table.take_rows(rows), None if times is None else times[rows]
        readers[group_names[rows[0]]] = partial(
            convert_table_to_counts, group, roles, options, group_times, file_times
        )
    return readers


def _parse_shared_times(
    table: Table, roles: Roles, options: RowOptions
) -> tuple[pd.Index | None, pd.Index | None]:
    """Return every row's time and the times that each group must span.

    Both are None unless zeros are filled in, for `events=True` or `absent="zero"`.
    """
    if not (roles.time and (options.events or options.absent == "zero")):
        return None, None
    columns = [i for i in (roles.each, *roles.series) if i is not None]
    series_codes = pd.DataFrame(table.text[:, columns]).groupby(list(range(len(columns)))).ngroup()
    # Zero filling needs the file's first and last times, so one invalid time fails every group.
    times, _ = parse_times(table, roles.time, pd.Categorical(series_codes), options.timezone)
    if options.events:
        return times, times[[times.argmin(), times.argmax()]]
    return times, times.unique()


def _reject_options(data: Any, **options: Any) -> None:
    """Raise InputError if any of `options` is set, since none applies to the type of `data`."""
    for name, value in options.items():
        if value not in (None, (), []):
            raise InputError(
                f"{format_option(name, value)} does not apply to a {type(data).__name__}. Leave it "
                "out."
            )


def _split_by_series(counts: Counts) -> dict[Hashable, GroupReader]:
    """Return a reader for each series of `counts`, keyed by its label."""
    return {
        label: partial(coerce_to_counts, counts.select_series(i))
        for i, label in enumerate(counts.labels)
    }
