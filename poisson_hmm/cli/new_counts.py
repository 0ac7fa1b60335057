"""Read the input file of `phmm monitor` with the options that read the fit's counts."""

import io
from pathlib import Path
from typing import Any

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.counts import Counts
from poisson_hmm.data.parsing.cells import read_bytes
from poisson_hmm.data.parsing.names import classify_name
from poisson_hmm.error_hints import format_option
from poisson_hmm.io.files import read_counts, read_table
from poisson_hmm.io.workbooks import is_workbook


def read_new_counts(fitted_counts: Counts, file: str, overrides: dict[str, Any]) -> Counts:
    """Read `file` with the options that read `fitted_counts`, updated by `overrides`."""
    location = SourceLocation(Path(file).name)
    content = io.BytesIO(read_bytes(file, location))  # a pipe can be read only once
    content.name = file
    options: dict[str, Any] = dict(fitted_counts.reading)
    if not is_workbook(content.getvalue()):
        options.pop("sheet", None)
    options |= overrides
    sheet, encoding = options.get("sheet"), options.get("encoding")
    count = overrides.get("count", fitted_counts.channels)
    header = read_table(content, sheet, encoding, "count" not in overrides, [count]).header
    columns = _match_columns(fitted_counts, header)
    if options.get("events"):  # an event log has no count column: its rows are counted
        columns.pop("count", None)
        if "events" not in overrides:
            _reject_count_column(header, location)
    return read_counts(content, like=fitted_counts, **columns | options)


def _reject_count_column(header: list[str], location: SourceLocation) -> None:
    """Raise `InputError` if an event log's `header` has what looks like a count column.

    Each row would otherwise be counted as one event, whatever its count.
    """
    for name in header:
        if classify_name(name) == "count":
            raise location.build_error(
                f'the fit is of a log of events, but "{name}" could hold counts. Give '
                f"{format_option('events', True)} if each row is one event, and otherwise "
                f"{format_option('events', False)}."
            )


def _match_columns(fitted_counts: Counts, header: list[str]) -> dict[str, Any]:
    """Return `read_counts` options for the columns of `fitted_counts` that are in `header`.

    Matching is case-insensitive. A wide table or a file without a header matches none.
    """
    names, header_names = fitted_counts.names, {name.casefold() for name in header}
    columns: dict[str, Any] = {}
    if all(name.casefold() in header_names for name in fitted_counts.channels):
        columns["count"] = list(fitted_counts.channels)
    for role in ("time", "series"):
        name = getattr(names, role)
        parts = [name] if name.casefold() in header_names else name.split(", ")
        is_in_header = all(part.casefold() in header_names for part in parts)
        if is_in_header and getattr(fitted_counts, role) is not None:
            columns[role] = parts
    if fitted_counts.exposure is None:
        columns["exposure"] = False
    elif names.exposure.casefold() in header_names:
        columns["exposure"] = names.exposure
    if fitted_counts.covariates is not None:
        columns["covariates"] = list(fitted_counts.covariates.columns)
    return columns
