"""Parse a table's columns into values, before the rows are aligned to a time grid."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from poisson_hmm.data import grid
from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.counts import Counts, Names, from_fields, get_fields
from poisson_hmm.data.field_updates import mask_incomplete_rows
from poisson_hmm.data.parsing.dates import parse_times_of_day
from poisson_hmm.data.parsing.labels import get_series_codes, parse_covariate, parse_labels
from poisson_hmm.data.parsing.numbers import find_flagged
from poisson_hmm.data.parsing.options import RowOptions
from poisson_hmm.data.parsing.roles import Roles
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.data.parsing.times import parse_times
from poisson_hmm.data.parsing.wide_header import has_time_of_day_prefix
from poisson_hmm.data.timeline import Timeline
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.io.totals import drop_total_series, reject_final_total

_ARRAY_FIELDS = ("values", "times", "series", "exposure", "is_closed")


@dataclass(frozen=True)
class Rows:
    """The arguments of `Counts`, one entry per row. `values` is not yet validated as counts."""

    values: np.ndarray
    times: pd.Index | None
    series: pd.Categorical | None
    exposure: np.ndarray | None
    covariates: pd.DataFrame
    names: Names
    notes: tuple[str, ...]
    location: SourceLocation
    like: Timeline | None  # A timeline whose schedule these rows follow.
    unused: dict[str, np.ndarray]  # The text of the file's other columns, until rows are added.
    is_closed: np.ndarray | None = None  # Marks the rare openings outside that schedule, if any.

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's series code, shape (n_rows,)."""
        return get_series_codes(self.series, len(self.values))

    @property
    def n_series(self) -> int:
        return 1 if self.series is None else len(self.series.categories)

    @cached_property
    def observed_indices(self) -> np.ndarray:
        """The indices of the non-missing rows, sorted by series and then by time."""
        by_time = np.arange(len(self.values)) if self.times is None else self.times.argsort()
        order = by_time[np.argsort(self.codes[by_time], kind="stable")]
        return order[~np.isnan(self.values[order])]

    @cached_property
    def grid(self) -> grid.Grid:
        """The time grid of the open rows. Raises UnevenTimesError if the times are irregular."""
        rows = self.open_rows
        return grid.build_grid(rows.times, rows.codes, self.names.time, rows.location, self.like)

    @property
    def open_rows(self) -> Rows:
        """The rows that are not marked `is_closed`."""
        return self if self.is_closed is None else self.select_rows(~self.is_closed)

    @property
    def n_absent(self) -> int:
        """The number of times within a series that have no row."""
        return int(self.grid.bounds[-1]) - len(self.grid.grid_rows)

    def get_series_labels(self, codes: np.ndarray) -> pd.Categorical | None:
        """Return the series labels for `codes`, or None if the rows have no series column."""
        if self.series is None:
            return None
        return pd.Categorical.from_codes(codes, dtype=self.series.dtype)

    def select_rows(self, is_kept: np.ndarray) -> Rows:
        """Return the rows in the mask `is_kept`."""
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        arrays = {name: array[is_kept] for name, array in arrays.items() if array is not None}
        if not np.any(arrays.get("is_closed")):
            arrays["is_closed"] = None
        covariates = self.covariates if self.covariates.empty else self.covariates[is_kept]
        return replace(
            self,
            **arrays,
            covariates=covariates.reset_index(drop=True),
            location=self.location.select_rows(np.flatnonzero(is_kept)),
            unused={name: cells[is_kept] for name, cells in self.unused.items()},
        )

    def add_notes(self, *notes: str) -> Rows:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))


def build_counts(channels: list[Rows], options: RowOptions) -> Counts:
    """Return the Counts of `channels`, which differ only in their values, count name and notes."""
    rows, values = channels[0], np.column_stack([channel.values for channel in channels])
    counts = Counts(
        values,
        rows.times,
        rows.exposure,
        rows.series,
        rows.covariates,
        like=options.timeline or rows.like,
        names=replace(rows.names, count="count") if len(channels) > 1 else rows.names,
        notes=dict.fromkeys(note for channel in channels for note in channel.notes),
        rows=rows.location.rows,
    )
    is_continuation = options.timeline is not None
    fields = mask_incomplete_rows(get_fields(counts), options.incomplete or 0, is_continuation)
    channel_names = tuple(channel.names.count for channel in channels)
    return from_fields(fields | {"_channels": channel_names if len(channels) > 1 else None})


def parse_rows(
    table: Table, roles: Roles, options: RowOptions, times: pd.Index | None
) -> list[Rows]:
    """Return the parsed columns of `table` for each channel. Without a count, every value is 1.

    `times` holds the rows' times if they are already parsed.
    """
    table.validate_decoding(roles.columns)
    columns = [table.parse_numeric_column(i, "count") for i in roles.count]
    values = np.column_stack(columns or [np.ones(len(table.text))])
    table, kept_indices = drop_total_series(table, roles, values[:, 0])
    values, notes = values[kept_indices], table.notes
    labels = parse_labels(table, roles.series) if roles.series else None
    if times is not None:
        times = times[kept_indices]
    elif roles.time:
        times, time_notes = parse_times(table, roles.time, labels, options.timezone)
        notes += time_notes
    else:
        _reject_empty_rows(table, labels)
        reject_final_total(values[:, 0], table.location)
    notes += tuple(filter(None, (_describe_flags(table, i) for i in roles.count)))
    unused = {
        name: table.text[:, i] for i, name in enumerate(table.names) if i not in roles.columns
    }
    unused = {name: cells for name, cells in unused.items() if name not in table.filtered}
    if unused:
        subject = "The column" if len(unused) == 1 else "The columns"
        notes += (f"{subject} {format_quoted_list(list(unused))} went unused.",)
    rows = Rows(
        values=values[:, 0],
        times=times,
        series=labels,
        exposure=None if roles.exposure is None else _parse_exposure(table, roles.exposure),
        covariates=pd.DataFrame(
            {table.names[i]: parse_covariate(table, i) for i in roles.covariates}
        ),
        names=_build_names(table, roles, times),
        notes=notes,
        location=table.location,
        like=options.timeline if options.per is None else None,
        unused=unused,
    )
    if len(roles.count) < 2:
        return [rows]
    return [
        replace(rows, values=column, names=replace(rows.names, count=table.names[i]))
        for i, column in zip(roles.count, values.T, strict=True)
    ]


def _parse_exposure(table: Table, column: int) -> np.ndarray:
    """Return the exposure in `column`, in hours if it holds durations such as 37:30."""
    cells = table.text[:, column]
    if not has_time_of_day_prefix(cells[0]):
        return table.parse_numeric_column(column, "exposure")
    durations, _ = parse_times_of_day(cells, table.location)
    return np.where(cells == "", np.nan, durations.total_seconds() / 3600)


def _describe_flags(table: Table, column: int) -> str | None:
    """Return a note on the counts in `column` that carry an office's flags, or None."""
    cells = pd.Series(table.text[:, column], dtype=object)
    if not (flagged := find_flagged(cells.unique())):
        return None
    return (
        f"Counts flagged as provisional, estimated or the like ({cells.isin(flagged).sum():,}), "
        f'such as "{flagged[0]}", were read as they stand.'
    )


def _build_names(table: Table, roles: Roles, times: pd.Index | None) -> Names:
    """Return the header's name for each role, with the default for an unnamed column."""
    exposure = [] if roles.exposure is None else [roles.exposure]
    names = {
        role: name
        for role, columns in {
            "count": roles.count[:1],
            "exposure": exposure,
            "series": roles.series,
        }.items()
        if (name := ", ".join(filter(None, (table.header[i] for i in columns))))
    }
    if times is not None and times.name:
        names["time"] = str(times.name)
    return Names(**names, source=table.location.source)


def _reject_empty_rows(table: Table, labels: pd.Categorical | None) -> None:
    """Raise InputError for an empty row in a series without times: it may be a missing count."""
    if table.has_blank_after is None or table.location.rows is None:
        return
    is_within_series = (
        table.has_blank_after
        if labels is None
        else table.has_blank_after & (np.diff(labels.codes) == 0)
    )
    if is_within_series.any():
        raise table.location.build_row_error(
            "the row is empty, and could be a missing count. Write NA there if it is, and "
            "otherwise delete the row.",
            table.location.rows[is_within_series.argmax()] + 1,
        )
