"""Remove rows of a table: those that `where` excludes, and those of an unknown week."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from poisson_hmm.data.parsing.names import classify_name, normalize_name
from poisson_hmm.data.parsing.numbers import to_number, to_numbers
from poisson_hmm.data.parsing.roles import Roles, resolve_column
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted, format_quoted_list, listed
from poisson_hmm.limits import InputError

# {"age": "total"} or {"country": ["NL", "BE"]}; or "age=total", or a list of such conditions.
Where = Mapping[str, object] | str | Iterable[str] | None


def parse_conditions(where: Where) -> tuple[str, ...]:
    """Return `where` as conditions of the form "column=value"."""
    if isinstance(where, Mapping):
        where = [
            f"{name}={value}"
            for name, values in where.items()
            for value in pd.Series(values, dtype=object).tolist() or [values]
        ]
    if where is None:
        return ()
    conditions = tuple(where) if pd.api.types.is_list_like(where) else (str(where),)
    for condition in conditions:
        if "=" not in str(condition):
            raise InputError(
                f"{format_option('where')} is {condition!r}. Give a column and a value, as in "
                f"{format_option('where', 'age=total')}."
            )
    return conditions


def filter_rows(table: Table, conditions: tuple[str, ...]) -> Table:
    """Return the rows that meet, in each column that `conditions` name, one of its conditions."""
    values_by_column: dict[int, list[str]] = {}
    for name, _, value in (condition.partition("=") for condition in conditions):
        values_by_column.setdefault(resolve_column(table, name, "where"), []).append(value)
    for column, values in values_by_column.items():
        table.validate_decoding([column])
        is_kept = np.any([_match_value(table, column, value) for value in values], axis=0)
        name, filtered = table.names[column], table.filtered
        alternatives = " or ".join(f'"{value}"' for value in values)
        table = replace(
            table.take_rows(np.flatnonzero(is_kept)),
            filtered=(*filtered, name) if len(values) == 1 else filtered,
        ).add_note(f'Only the rows where "{name}" is {alternatives} were kept.')
    return table


def _match_value(table: Table, column: int, value: str) -> np.ndarray:
    """Return a mask of the cells equal to `value`: as text, or else in any case, or as a number."""
    codes, texts = pd.factorize(table.text[:, column])
    labels, value = pd.Index(map(normalize_name, texts), dtype=object), normalize_name(value)
    number = to_number({"true": "1", "false": "0"}.get(value.casefold(), value))
    for is_equal in (
        labels == value,
        labels.str.casefold() == value.casefold(),
        to_numbers(labels) == number,
    ):
        if is_equal.any():
            return is_equal[codes]
    raise table.location.build_error(
        f'no row is left where "{table.names[column]}" is "{value}". Give '
        f"{format_option('where')} one of {format_quoted_list(list(labels))}."
    )


def drop_unknown_weeks(table: Table, roles: Roles) -> Table:
    """Return `table` without week 99 of a year, in which offices put counts of unknown date."""
    is_unknown = np.zeros(len(table.text), dtype=bool)
    for i in roles.time:
        cells = table.text[:, i]
        if len(roles.time) > 1 and classify_name(table.header[i]) == "week":
            is_unknown |= (cells == "99") | (cells == "W99")
        elif "W" in cells[0][4:6]:
            is_unknown |= np.array([cell.endswith("W99") for cell in cells])
    if is_unknown.all() or not is_unknown.any():
        return table
    unknown = table.take_rows(np.flatnonzero(is_unknown))
    totals = [f"{np.nansum(unknown.parse_numeric_column(i, 'count')):,.0f}" for i in roles.count]
    note = f"Week 99 means an unknown week, and was left out: {counted(len(unknown.text), 'row')}"
    note += f", with {listed(totals)} counted." if totals else "."
    return table.take_rows(np.flatnonzero(~is_unknown)).add_note(note)
