"""Convert pandas objects to tables of text, so that their columns are parsed as a file's are."""

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.parsing.labels import parse_labels
from poisson_hmm.data.parsing.roles import choose_roles
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.data.parsing.times import parse_times
from poisson_hmm.data.timeline import get_zone_key, is_in_year_range
from poisson_hmm.limits import InputError


def convert_frame_to_table(data: pd.DataFrame | pd.Series, source: str = "") -> Table:
    """Return a DataFrame or Series as a Table, including its index unless that is row numbers."""
    source = source or f"the {type(data).__name__}"
    if data.empty:
        raise InputError(f"The {type(data).__name__} is empty. Give one with a row for each count.")
    frame = move_index_to_columns(data)
    text = np.column_stack([_format_column(column) for _, column in frame.items()])
    header = [str(name).strip().removesuffix(" 00:00:00") for name in frame.columns]
    zones = {
        name: zone
        for name, dtype in zip(header, frame.dtypes, strict=True)
        if (zone := get_zone_key(getattr(dtype, "tz", None)))
    }
    return Table(header, text, SourceLocation(source, np.arange(1, len(frame) + 1)), zones=zones)


def parse_pandas_index(
    index: pd.Index,
) -> tuple[pd.Index | None, pd.Series | None, tuple[str, ...]]:
    """Return the times and series labels in `index` (each None if absent), and parsing notes."""
    is_named_integer = index.name is not None and index.dtype.kind in "iu"
    has_time_dtype = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    if has_time_dtype or (is_named_integer and (np.diff(index) == 1).all()):
        return index, None, ()
    if _is_row_number_index(index) or _is_histogram_bins(index):
        return None, None, ()
    table = convert_frame_to_table(pd.Series(0, index, name="the values"))
    roles = choose_roles(table, count="the values")
    labels = parse_labels(table, roles.series) if roles.series else None
    times, notes = parse_times(table, roles.time, labels) if roles.time else (None, ())
    if roles.series:
        return times, pd.Series(labels, name=table.header[roles.series[0]] or None), notes
    if times is None and is_named_integer:
        return index, None, notes
    return times, None, notes


def move_index_to_columns(data: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Return a DataFrame whose first columns are the index levels, unless those are row numbers."""
    if isinstance(data, pd.Series):
        data = data.to_frame("count" if data.name is None else data.name)
    levels = [] if _is_row_number_index(data.index) else range(data.index.nlevels)
    columns = []
    for level in map(data.index.get_level_values, levels):
        if (name := _infer_level_name(level)) not in data.columns:
            columns.append(pd.Series(level, name=name))
    return pd.concat([*columns, data.reset_index(drop=True)], axis=1)


def _is_row_number_index(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.name is None and not is_in_year_range(index)


def _is_histogram_bins(index: pd.Index) -> bool:
    values = index.categories if isinstance(index, pd.CategoricalIndex) else index
    return isinstance(values, pd.IntervalIndex)


def _infer_level_name(level: pd.Index) -> object:
    """Return the name of an index level, or else a name for its type of time, or ""."""
    if level.name is not None:
        return level.name
    if level.dtype.kind in "iu" and is_in_year_range(level):
        return "year"
    if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex):
        return "date"
    return "second" if isinstance(level, pd.TimedeltaIndex) else ""


def _format_column(column: pd.Series) -> np.ndarray:
    """Return a column as an object array of strings, with "" for missing values."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif column.dtype.kind == "m":
        column = column.dt.total_seconds()
    elif column.dtype.kind == "b":
        column = column.astype("Int64")
    elif column.dtype == object:  # `astype` would decode bytes.
        column = column.map(str, na_action="ignore")
    return np.where(column.isna(), "", column.astype(str).str.strip().to_numpy(dtype=object))
