"""Determine which columns hold the count, the time, the exposure and the series."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from poisson_hmm.data.parsing.column_types import ColumnTypes, infer_column_types
from poisson_hmm.data.parsing.formulas import UNCALCULATED
from poisson_hmm.data.parsing.names import CALENDAR_UNITS, classify_name, find_name_index
from poisson_hmm.data.parsing.options import EVENTS_HINT
from poisson_hmm.data.parsing.series_columns import (
    find_series_candidates,
    has_duplicate_rows,
    reject_ambiguous_numeric_labels,
)
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list


@dataclass(frozen=True)
class Roles:
    """The 0-based indices of the columns that have each role."""

    count: list[int]  # One column for each channel, and none for an event log.
    time: list[int]  # May be several columns, such as a year and a week.
    exposure: int | None
    series: list[int]
    each: int | None  # Labels of groups that are fitted separately.
    covariates: list[int]
    count_is_named: bool  # Whether `count=` or the header identifies the count column.

    @property
    def columns(self) -> list[int]:
        """The indices of all columns that have a role."""
        single = (self.exposure, self.each)
        return [
            *self.count,
            *(i for i in single if i is not None),
            *self.series,
            *self.time,
            *self.covariates,
        ]


def choose_roles(
    table: Table,
    count: str | Iterable[str] | None = None,
    time: str | None = None,
    exposure: str | Literal[False] | None = None,
    series: str | Iterable[str] | None = None,
    each: str | None = None,
    covariates: str | Iterable[str] | None = (),
    events: bool | None = None,
) -> Roles:
    """Return the roles that the arguments assign, and infer the others where unambiguous."""
    explicit_roles = _resolve_explicit_roles(table, count, time, exposure, series, each, covariates)
    unassigned = [
        i
        for i, name in enumerate(table.names)
        if i not in explicit_roles.columns and name not in table.filtered
    ]
    # A year that `where` fixed still dates the months or weeks beside it.
    if {"quarter", "month", "week"} & {classify_name(table.header[i]) for i in unassigned}:
        years = [name for name in table.filtered if classify_name(name) == "year"]
        unassigned += {table.names.index(name) for name in years} - {*explicit_roles.columns}
    if exposure is False:
        unassigned = [i for i in unassigned if classify_name(table.header[i]) != "exposure"]
    # Any column might be the count, but the other roles require a recognised name.
    must_infer_count = not explicit_roles.count and not events
    candidates = [i for i in unassigned if must_infer_count or classify_name(table.header[i])]
    _reject_uncalculated_formulas(table, explicit_roles.columns + candidates)
    column_types = infer_column_types(table, unassigned)
    if events:
        return _infer_event_log_roles(table, explicit_roles, column_types)
    return _infer_count_table_roles(table, explicit_roles, column_types, may_be_log=events is None)


def _resolve_explicit_roles(
    table: Table, count: Any, time: Any, exposure: Any, series: Any, each: Any, covariates: Any
) -> Roles:
    """Return the roles that the arguments assign. Raise InputError if a column has two."""

    def resolve_optional(name: Any, role: str) -> int | None:
        return None if name is None else resolve_column(table, name, role)

    roles = Roles(
        count=_resolve_columns(table, count, "count"),
        exposure=None if exposure is False else resolve_optional(exposure, "exposure"),
        series=_resolve_columns(table, series, "series"),
        each=resolve_optional(each, "each"),
        time=_resolve_columns(table, time, "time"),
        covariates=_resolve_columns(table, covariates, "covariates"),
        count_is_named=count is not None,
    )
    for i in roles.columns:
        if roles.columns.count(i) > 1:
            problem = f'the column "{table.names[i]}" is given two roles. Give it one.'
            raise table.location.build_error(problem)
    return roles


def _infer_count_table_roles(
    table: Table, roles: Roles, column_types: ColumnTypes, may_be_log: bool
) -> Roles:
    """Return `roles` for a table of counts, with unassigned ones inferred from `column_types`."""
    if not roles.count:
        count = _infer_count_column(table, column_types, bool(roles.time), may_be_log)
        roles = replace(
            roles, count=[count], count_is_named=bool(column_types.find_columns("count"))
        )
        column_types = column_types.drop_column(count)
    if roles.exposure is None and (exposure_columns := column_types.find_columns("exposure")):
        roles = replace(
            roles, exposure=_require_single_candidate(table, exposure_columns, "exposure")
        )
    if not roles.time:
        is_grouped = bool(roles.series) or roles.each is not None
        has_series = is_grouped or bool(column_types.find_columns("series"))
        roles = replace(roles, time=_infer_time_columns(table, column_types, has_series))
    if not roles.series and (
        label_columns := find_series_candidates(table, column_types, roles.time, roles.each)
    ):
        series = _require_single_candidate(table, label_columns, "series")
        reject_ambiguous_numeric_labels(table, series, roles.time)
        roles = replace(roles, series=[series])
    return roles


def _infer_event_log_roles(table: Table, roles: Roles, column_types: ColumnTypes) -> Roles:
    """Return `roles` for an event log. Only the time is inferred: other columns describe events."""
    disallowed = {"count": roles.count, "exposure": roles.exposure, "covariates": roles.covariates}
    for role, value in disallowed.items():
        if value not in (None, []):
            raise table.location.build_error(
                f"{format_option('events', True)} counts the rows, and takes no "
                f"{format_option(role)}. Leave one out."
            )
    time_columns = roles.time or _infer_time_columns(
        table, column_types, has_series=True, is_log=True
    )
    if not time_columns:
        numeric_columns = column_types.find_columns(
            "integer", "float"
        ) or column_types.find_columns("count", "row")
        if not numeric_columns:
            raise table.location.build_error(
                f"no column looks like times. Name one with {format_option('time')}."
            )
        time_columns = [_require_single_candidate(table, numeric_columns, "time")]
    return replace(roles, time=time_columns)


def _reject_uncalculated_formulas(table: Table, columns: list[int]) -> None:
    """Raise InputError if any of `columns` contains a formula that has no stored result."""
    for i in sorted(columns):
        if UNCALCULATED in (column := table.text[:, i]):
            raise table.location.build_error(
                f'"{table.names[i]}" holds a formula that was never calculated. Open the workbook '
                "in a spreadsheet, and save it.",
                (column == UNCALCULATED).argmax(),
            )


def _infer_count_column(
    table: Table, column_types: ColumnTypes, has_explicit_time: bool, may_be_log: bool
) -> int:
    """Return the index of the only column that could be the count, or raise InputError."""
    has_times = bool(column_types.find_columns("date", "time", *CALENDAR_UNITS))
    if len(table.names) == 1 and not has_times:
        candidates = list(column_types.by_column)
    else:
        candidates = column_types.find_columns("count", "integer") or column_types.find_columns(
            "float"
        )
    if not candidates and not column_types.find_columns("empty"):
        # Counts may be consecutive, like row numbers or years, but then another column is the time.
        sequential_columns = column_types.find_columns("row", "years")
        spare_columns = (
            sequential_columns if has_explicit_time or has_times else sequential_columns[1:]
        )
        candidates = column_types.find_columns("exposure") or spare_columns
    remedy = f" {EVENTS_HINT}" if may_be_log and not column_types.find_columns("count") else ""
    if not candidates:
        empty_names = [table.names[i] for i in column_types.find_columns("empty")]
        cause = (
            f", and there is no value under {format_quoted_list(empty_names)}"
            if empty_names
            else ""
        )
        raise table.location.build_error(
            f"none of the columns ({format_quoted_list(table.names)}) looks like counts{cause}. "
            f"Name one with {format_option('count')}.{remedy}"
        )
    return _require_single_candidate(table, candidates, "count", remedy)


def _resolve_columns(table: Table, names: str | int | Iterable[Any] | None, role: str) -> list[int]:
    """Return the column indices for a list of names, or for a string such as "year,week"."""
    if isinstance(names, str | int):
        is_single_name = find_name_index(names, table.names) is not None
        names = [str(names)] if is_single_name else filter(None, str(names).split(","))
    return [] if names is None else [resolve_column(table, name, role) for name in names]


def resolve_column(table: Table, name: Any, role: str) -> int:
    """Return the index of the column `name`. Raise InputError if it is absent or duplicated."""
    index = find_name_index(name, table.names)
    if index is None:
        problem = (
            f'there is no column "{name}". Give {format_option(role)} one of '
            f"{format_quoted_list(table.names)}."
        )
        raise table.location.build_error(problem)
    if table.names.count(str(name)) > 1:
        problem = f'several columns are named "{name}". Give {format_option(role)} its number.'
        raise table.location.build_error(problem)
    return index


def _require_single_candidate(
    table: Table, candidates: list[int], role: str, remedy: str = ""
) -> int:
    """Return the only candidate column for `role`. Raise InputError if there are several."""
    if len(candidates) > 1:
        names = format_quoted_list([table.names[i] for i in candidates])
        raise table.location.build_error(
            f"the columns {names} could each be the {role}. Choose one with "
            f"{format_option(role)}.{remedy}"
        )
    return candidates[0]


def _infer_time_columns(
    table: Table, column_types: ColumnTypes, has_series: bool, is_log: bool = False
) -> list[int]:
    """Return the indices of the time columns: a date, a year and its parts, or plain numbers."""
    if date_columns := column_types.find_columns("date"):
        # A constant date, such as that of the last update, is not the time.
        varying = [i for i in date_columns if (table.text[:, i] != table.text[0, i]).any()]
        date = _require_single_candidate(table, varying or date_columns, "time")
        time_of_day_columns = column_types.find_columns("clock") or column_types.find_columns(
            "hour", "minute"
        )
        has_time_of_day = ":" in table.text[0, date]
        if (
            time_of_day_columns
            and not has_time_of_day
            and (is_log or has_duplicate_rows(table, [date]))
        ):
            return [date, *time_of_day_columns[:2]]
        return [date]
    if year_columns := column_types.find_columns("year"):
        year = _require_single_candidate(table, year_columns, "time")
        if column_types.find_columns("month") and column_types.find_columns("day"):
            return [year, *column_types.find_columns("month", "day", "hour", "minute", "clock")]
        finest_columns = (
            column_types.find_columns("week")
            or column_types.find_columns("month")
            or column_types.find_columns("quarter")
        )
        return [year, *finest_columns[:1]]
    candidates = column_types.find_columns(
        "time", "clock", *CALENDAR_UNITS
    ) or column_types.find_columns("years")
    if not candidates and not has_series:
        # Consecutive integers are the time, unless their name is a row identifier such as "id".
        candidates = [
            i for i in column_types.find_columns("row") if classify_name(table.header[i]) != "row"
        ][:1]
    return [_require_single_candidate(table, candidates, "time")] if candidates else []
