"""Read a file, a pandas object or a bundled example as Counts."""

import io
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import pandas as pd

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.counts import Counts, ReadingOption, replace_fields
from poisson_hmm.data.parsing.cells import Source, read_bytes
from poisson_hmm.data.parsing.frames import convert_frame_to_table
from poisson_hmm.data.parsing.options import parse_row_options
from poisson_hmm.data.parsing.roles import Roles, choose_roles
from poisson_hmm.data.parsing.table import Table, find_table
from poisson_hmm.data.timeline import Step
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.io.delimited import parse_text_cells
from poisson_hmm.io.row_conversion import convert_table_to_counts
from poisson_hmm.io.row_filters import Where, drop_unknown_weeks, filter_rows, parse_conditions
from poisson_hmm.io.wide import reshape_to_long
from poisson_hmm.io.workbooks import is_workbook, parse_workbook_cells
from poisson_hmm.limits import InputError
from poisson_hmm.progress import show_progress
from poisson_hmm.resources import get_resource_directory
lazy from poisson_hmm.model.options import to_list

# The names of the options of `read_counts` that say how to read a table.
READ_OPTIONS = ("count", "time", "exposure", "series", "covariates", *get_args(ReadingOption))
_PARQUET_MAGIC = b"PAR1"
# For each example: its count column, if it has several, and its step.
_EXAMPLES = {
    "fetal_lamb": (None, Step("second", 5)),
    "earthquakes": (None, Step("year")),
    "coal": (None, Step("year")),
    "seatbelts": ("drivers", Step("month")),
}


@show_progress("Reading the counts")
def read_counts(
    path: Source | pd.DataFrame | pd.Series,
    count: str | Iterable[str] | None = None,
    time: str | None = None,
    exposure: str | Literal[False] | None = None,
    series: str | Iterable[str] | None = None,
    sheet: str | int | None = None,
    *,
    covariates: str | Iterable[str] | None = (),
    per: str | float | None = None,
    events: bool | None = None,
    cumulative: bool | None = None,
    absent: str | None = None,
    incomplete: int | None = None,
    where: Where = None,
    timezone: str | None = None,
    encoding: str | None = None,
    like: Counts | None = None,
) -> Counts:
    """Read counts from CSV, TSV, plain text, a workbook or Parquet, or from a DataFrame or Series.

    `count`, `time`, `exposure` and `series` are column names or 1-based column numbers. `time` may
    name several, as in "year,week". Omitted columns are inferred where unambiguous, and
    `describe()` on the result reports the choices. `covariates` names numeric or categorical
    columns, and is never inferred. `exposure=False` ignores a column that would be inferred as the
    exposure.

    `per` sums the counts over steps such as "day", "week" or "15min". `events=True` declares each
    row to be one event, and `cumulative=True` declares the values to be running totals. For both,
    False declares plain counts, and None raises InputError if the data are ambiguous. `absent` sets
    whether a time with no row is "zero" or "missing", and None likewise raises if ambiguous.
    `incomplete` declares that many last counts of each series to be lower bounds.

    Several columns for `count` are channels, which share one hidden state. Several for `series`
    are joined into one label. `where` keeps only some rows, as in {"age": "total"}. `timezone` is
    the IANA name of the local clock, and `encoding` that of a text file which is not Unicode.
    `like` gives earlier counts whose weekly schedule these follow, which a few rows may not show.
    """
    timeline = None if like is None else like.timeline
    options = parse_row_options(per, events, cumulative, absent, incomplete, timezone, timeline)
    conditions = parse_conditions(where)
    columns = {"count": count, "time": time, "exposure": exposure, "series": series}
    columns = {
        name: _normalize_names(value)
        for name, value in (columns | {"covariates": covariates}).items()
    }
    table = read_table(path, sheet, encoding, not any(columns.values()), columns.values())
    table, roles = assign_roles(table, conditions, columns, options.events)
    reading = vars(options) | {"where": conditions or None, "encoding": encoding}
    reading |= {"sheet": sheet and str(sheet), "per": per and str(per)}
    return replace_fields(
        convert_table_to_counts(table, roles, options),
        reading=tuple((x, reading[x]) for x in get_args(ReadingOption) if reading[x] is not None),
    )


def add_transition_covariates(
    read_options: Mapping[str, Any], model_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `read_options` with the model's transition covariates among the `covariates`."""
    if not (added := to_list(model_options.get("transition_covariates"))):
        return dict(read_options)
    names = _split_names(read_options.get("covariates"))
    return {**read_options, "covariates": list(dict.fromkeys([*names, *added]))}


def _split_names(names: Any) -> list[Any]:
    """Return the column names in an option: None, one name, several, or a string such as "a,b"."""
    if isinstance(names, str):
        return names.split(",")
    return list(names) if pd.api.types.is_list_like(names) else [names] * bool(names)


def _normalize_names(names: Any) -> Any:
    """Return an iterable of column names as a list, or None if empty; anything else unchanged."""
    return (list(names) or None) if pd.api.types.is_list_like(names) else names


def assign_roles(
    table: Table, conditions: tuple[str, ...], columns: dict[str, Any], events: bool | None
) -> tuple[Table, Roles]:
    """Return the rows of `table` to read, in long format, and the roles of its columns.

    `columns` holds the options that name columns, and `conditions` those of `where`.
    """
    table, columns = reshape_to_long(filter_rows(table, conditions), columns)
    roles = choose_roles(table, events=events, **columns)
    return drop_unknown_weeks(table, roles), roles


def read_table(
    source: Source | pd.DataFrame | pd.Series,
    sheet: str | int | None,
    encoding: str | None,
    allow_block: bool,
    column_options: Iterable[Any] = (),
) -> Table:
    """Return the table in a pandas object, or in a file of a format detected from its content.

    With `allow_block`, headerless rows of numbers may be one series wrapped over several lines.
    `column_options` are the values of the options that name columns, which identify the header.
    """
    if isinstance(source, pd.DataFrame | pd.Series):
        if sheet is not None:
            type_name = type(source).__name__
            raise InputError(
                f"{format_option('sheet', sheet)} does not apply to a {type_name}. Leave it out."
            )
        return convert_frame_to_table(source)
    name = source if isinstance(source, str | PathLike) else getattr(source, "name", "the file")
    location = SourceLocation(Path(str(name)).name)
    data = read_bytes(source, location)
    if is_workbook(data):
        cells = parse_workbook_cells(data, sheet, location)
    elif sheet is not None:
        raise location.build_error(
            f"only a workbook has sheets. Leave out {format_option('sheet')}."
        )
    elif data.startswith(_PARQUET_MAGIC) and b"\0" in data:
        return convert_frame_to_table(_read_parquet(data, location), location.source)
    else:
        cells = parse_text_cells(data, encoding, location)
    names = {str(name).strip().casefold() for x in column_options for name in _split_names(x)}
    return find_table(cells, allow_block, names)


def _read_parquet(data: bytes, location: SourceLocation) -> pd.DataFrame:
    try:
        return pd.read_parquet(io.BytesIO(data))
    except ImportError:
        problem = "Parquet files need pyarrow. Install it, or the extra poisson-hmm[parquet]."
    except (ValueError, OSError) as error:
        problem = f"the file does not open as Parquet ({error}). Save it again."
    raise location.build_error(problem)


def example(name: str) -> Counts:
    """Return "fetal_lamb", "earthquakes", "coal" or "seatbelts". data/README.md has the sources."""
    if name not in _EXAMPLES:
        raise InputError(
            f"There is no example {name!r}. Choose from {format_quoted_list(list(_EXAMPLES))}."
        )
    count, step = _EXAMPLES[name]
    return read_counts(get_resource_directory("data") / f"{name}.csv", count).with_step(step)
