"""Observed counts, with their times, exposure and series."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from poisson_hmm.data import field_updates
from poisson_hmm.data.columns import (
    POSITIONAL_LOCATION,
    Names,
    SourceLocation,
    expand_series_bounds,
)
from poisson_hmm.data.covariates import Covariates
from poisson_hmm.data.description import describe_covariates, describe_extent, describe_source
from poisson_hmm.data.normalization import normalize_columns
from poisson_hmm.data.timeline import DAYS_PER_YEAR, Step, Timeline, to_axis_values
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.limits import InputError, validate_integer

_DEFAULT_NAMES = Names()
# The options of `read_counts`, besides column names, needed to read a later file the same way.
ReadingOption = Literal[
    "sheet", "per", "events", "cumulative", "absent", "incomplete", "where", "timezone", "encoding"
]


def _make_read_only(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array


class Counts:
    """One or more series of counts at equally spaced times. Immutable.

    `values` are non-negative integers, with None or NaN where missing. `time` holds numbers, dates
    or periods, and defaults to the index of a pandas Series, which is parsed like a file's columns.
    `exposure` multiplies the rate. `series` labels independent sequences that share one model.
    `covariates` is a DataFrame, a named Series or a dictionary of columns. With covariates, the
    rows after a series' last observed count are future rows. `rows` gives the file row of each
    value, for error messages.

    A DataFrame or a 2-D array (time by channel) gives several counts a step, which share one hidden
    state. `channel_values` holds them, and the attribute `values` their sum where observed.
    `incomplete` declares the last counts of each series to be lower bounds. They are missing in
    `values`, and `lower_bounds` holds them, with NaN in every other row. `like` gives earlier
    counts that these continue. These then follow their weekly schedule, which a few rows may not
    show, and may all be incomplete.

    Rows are grouped by series and sorted by time, and absent times are inserted as missing, as
    `notes` records. Series i is `values[bounds[i]:bounds[i + 1]]`. The stored exposure is always
    positive: a count with zero exposure is missing, and takes the exposure of an adjacent row.
    `reading` holds a (name, value) pair for each `ReadingOption` passed to `read_counts`.
    """

    values: np.ndarray
    bounds: np.ndarray
    exposure: np.ndarray | None = None
    lower_bounds: np.ndarray | None = None
    names: Names
    notes: tuple[str, ...]
    reading: tuple[tuple[str, Any], ...] = ()
    timeline: Timeline = Timeline()
    _labels: tuple[str, ...] | None = None
    _start_coordinates: np.ndarray = _make_read_only(np.ones(1, dtype=np.int64))  # One per series.
    _covariates: Covariates | None = None
    _channels: tuple[str, ...] | None = None
    _channel_values: np.ndarray | None = None

    def __init__(
        self,
        values: Any,
        time: Any = None,
        exposure: Any = None,
        series: Any = None,
        covariates: Any = None,
        *,
        incomplete: int | None = None,
        like: Counts | Timeline | None = None,
        names: Names = _DEFAULT_NAMES,
        notes: Iterable[str] = (),
        rows: np.ndarray | None = None,
    ) -> None:
        location = POSITIONAL_LOCATION if rows is None else SourceLocation(names.source, rows)
        timeline = like.timeline if isinstance(like, Counts) else like
        fields = normalize_columns(
            values, time, exposure, series, covariates, names, tuple(notes), location, timeline
        )
        if incomplete is not None:
            is_continuation = isinstance(like, Counts)
            fields = field_updates.mask_incomplete_rows(fields, incomplete, is_continuation)
        _set_fields(self, fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"Cannot set `{name}`: Counts is immutable. Create new Counts instead."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return from_fields, (get_fields(self),)

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = self.values if self._channel_values is None else self._channel_values
        return np.array(values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Counts of {self.names.count!r}: {self._describe_extent()}>"

    @property
    def labels(self) -> tuple[str, ...]:
        """The label of each series."""
        return self._labels or ("",)

    @property
    def channels(self) -> tuple[str, ...]:
        """The name of each channel. Ordinary counts have one."""
        return self._channels or (self.names.count,)

    @property
    def n_channels(self) -> int:
        return len(self.channels)

    @property
    def channel_values(self) -> np.ndarray:
        """The count in each channel, with NaN where missing; shape (n_rows, n_channels)."""
        return self.values[:, None] if self._channel_values is None else self._channel_values

    @property
    def n_series(self) -> int:
        return len(self.bounds) - 1

    @property
    def series_lengths(self) -> np.ndarray:
        """The number of rows in each series."""
        return np.diff(self.bounds)

    @cached_property
    def series_of_row(self) -> np.ndarray:
        """The 0-based index into `labels` of the series of each row, shape (n_rows,)."""
        return _make_read_only(expand_series_bounds(self.bounds))

    @property
    def step(self) -> Step:
        """The interval between consecutive rows."""
        return self.timeline.step

    @cached_property
    def n_observed(self) -> int:
        return len(self) - int(np.count_nonzero(np.isnan(self.values)))

    @cached_property
    def series(self) -> np.ndarray | None:
        """The series label of each row, or None if the series are unlabelled."""
        if self._labels is None:
            return None
        return _make_read_only(np.array(self._labels, dtype=object)[self.series_of_row])

    @cached_property
    def index(self) -> pd.Index:
        """The time of each row or, without times, its 1-based position in its series."""
        coordinates = self._expand_ranges(self._start_coordinates, self.timeline.stride)
        return self._to_named_times(coordinates)

    @property
    def time(self) -> pd.Index | None:
        """The time of each row, or None without times. A period is represented by its start."""
        return None if self.timeline.scale == "position" else self.index

    @property
    def trend_unit(self) -> tuple[str, float]:
        """The time unit in which a trend is reported, and the number of steps in that unit.

        It is a year, or one step if the counts cover less than four weeks or have no calendar.
        """
        if self.step.days * (self.time_indices.max() + 1) >= 28:
            return "year", DAYS_PER_YEAR / self.step.days
        return self.step.unit, 1.0

    @property
    def origin(self) -> int:
        """The coordinate on the `timeline` of the earliest time of any series."""
        return int(self._start_coordinates.min())

    @cached_property
    def time_indices(self) -> np.ndarray:
        """Each row's time index: the number of steps since the earliest time of any series."""
        starts = (self._start_coordinates - self.origin) // self.timeline.stride
        return _make_read_only(self._expand_ranges(starts, 1))

    @property
    def covariates(self) -> pd.DataFrame | None:
        """Float and categorical columns with one row per count, missing only where the count is."""
        covariates = self._covariates
        return None if covariates is None else covariates.get_past_table(self.series_lengths)

    @cached_property
    def future_covariates(self) -> tuple[pd.DataFrame, ...] | None:
        """For each series, the covariates supplied for the steps after its last row."""
        covariates = self._covariates
        return None if covariates is None else covariates.get_future_tables(self.series_lengths)

    @cached_property
    def future_exposure(self) -> tuple[np.ndarray, ...] | None:
        """The exposure in the rows of `future_covariates`, with NaN where none is given."""
        covariates = self._covariates
        return None if covariates is None else covariates.get_future_exposure(self.series_lengths)

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the values, exposure and bounds. Fits are comparable if theirs are equal."""
        digest = hashlib.sha256(self.bounds.astype("<i8").tobytes())
        digest.update(np.nan_to_num(self.channel_values, nan=-1).astype("<f8").tobytes())
        if self.exposure is not None:
            digest.update(self.exposure.astype("<f8").tobytes())
        return digest.hexdigest()

    def _expand_ranges(self, starts: np.ndarray, stride: int) -> np.ndarray:
        """Return `starts[i] + stride * j` for row j of each series i, shape (n_rows,)."""
        offsets = np.repeat(starts - stride * self.bounds[:-1], self.series_lengths)
        return offsets + stride * np.arange(len(self))

    def _to_named_times(self, coordinates: np.ndarray) -> pd.Index:
        return self.timeline.to_times(coordinates).rename(self.names.time)

    def get_future_times(self, horizon: int) -> list[pd.Index]:
        """Return the next `horizon` times of each series."""
        steps = np.arange(validate_integer(horizon, "The horizon", 0))
        return [
            self._to_named_times(start + self.timeline.stride * (length + steps))
            for start, length in zip(self._start_coordinates, self.series_lengths, strict=True)
        ]

    def format_times(self, index: Any) -> np.ndarray:
        """Return the times in `index` as strings: 1970-03, 2021-W53, 2021-03-04 13:00."""
        return self.timeline.format_times(index)

    def to_axis_values(self, index: Any) -> np.ndarray:
        """Return the times in `index` as numbers or local datetime64, for plotting."""
        return to_axis_values(index)

    def with_step(self, step: Step) -> Counts:
        """Return a copy whose step is labelled `step`. The times are unchanged."""
        return replace_fields(self, timeline=replace(self.timeline, step=step))

    def with_values(self, values: Any) -> Counts:
        """Return a copy with the counts replaced by `values`, which has NaN where missing.

        Shape (n_rows,) gives ordinary counts, and (n_rows, n_channels) gives channels.
        """
        return from_fields(field_updates.replace_values(get_fields(self), values))

    def select_channel(self, channel_index: int) -> Counts:
        """Return the channel at the 0-based `channel_index` as ordinary counts of the same rows."""
        name, values = self.channels[channel_index], self.channel_values[:, channel_index]
        return from_fields(field_updates.select_channel(get_fields(self), name, values))

    def without_covariates(self) -> Counts:
        """Return a copy with the same rows and no covariates."""
        return replace_fields(self, _covariates=None)

    def select_series(self, series_index: int) -> Counts:
        """Return only the series at the 0-based `series_index`."""
        start, end = self.bounds[series_index : series_index + 2]
        selection = np.array([series_index]), slice(start, end), np.array([end - start])
        return from_fields(field_updates.select_series(get_fields(self), *selection))

    def truncate_before(self, stop_index: int) -> Counts:
        """Return the rows with a time index below `stop_index`, dropping series left empty.

        The covariates of the later rows move to `future_covariates`.
        """
        is_kept = self.time_indices < stop_index
        if np.isnan(self.values[is_kept]).all():
            raise InputError(
                f"No count is observed in the first {stop_index} steps. Keep more of them."
            )
        lengths = np.add.reduceat(is_kept, self.bounds[:-1], dtype=np.int64)
        selection = np.flatnonzero(lengths), is_kept, lengths[lengths > 0]
        return from_fields(field_updates.select_series(get_fields(self), *selection))

    def to_frame(self) -> pd.DataFrame:
        """Return the series, time, count, exposure and covariates, under the user's names."""
        counts = (pd.array(column, dtype="Int64") for column in self.channel_values.T)
        names = self.names.series, self.names.time, *self.channels, self.names.exposure
        columns = zip(names, (self.series, self.index, *counts, self.exposure), strict=True)
        present = [pd.Series(column, name=name) for name, column in columns if column is not None]
        return pd.concat([*present, self.covariates], axis=1)

    def describe(self) -> str:
        """Return sentences on the source, extent, notes and covariates. Names are not escaped."""
        sentences = [f"The counts cover {self._describe_extent()}.", *self.notes]
        if self.n_channels > 1:
            sentences.insert(1, f"The channels are {format_quoted_list(list(self.channels))}.")
        if self.future_covariates is not None:
            sentences += describe_covariates(self.future_covariates)
        if self.names.source:
            roles = [x for x in ("time", "exposure", "series") if getattr(self, x) is not None]
            roles = roles if self.n_channels > 1 else ["count", *roles]
            sentences.insert(0, describe_source(self.names, roles))
        return " ".join(sentences)

    def _describe_extent(self) -> str:
        n_missing = len(self) - self.n_observed
        return describe_extent(self.series_lengths, n_missing, self.timeline, self.time)


def get_fields(counts: Counts) -> dict[str, Any]:
    """Return every field that the class `Counts` declares, by name."""
    return {name: getattr(counts, name) for name in Counts.__annotations__}


def from_fields(fields: Mapping[str, Any]) -> Counts:
    """Return `Counts` with these `fields`, without validation."""
    counts = Counts.__new__(Counts)
    _set_fields(counts, fields)
    return counts


def _set_fields(counts: Counts, fields: Mapping[str, Any]) -> None:
    """Store `fields` on `counts`, bypassing `__setattr__`, and make their arrays read-only."""
    vars(counts).update(fields)
    for value in fields.values():
        if isinstance(value, np.ndarray):
            value.setflags(write=False)


def replace_fields(counts: Counts, **changes: Any) -> Counts:
    """Return a copy of `counts` with these fields changed, without validation."""
    return from_fields(get_fields(counts) | changes)


def get_exposure(counts: Counts) -> np.ndarray:
    """Return the exposure of each row, or ones if `counts` has no exposure."""
    return np.ones(len(counts)) if counts.exposure is None else counts.exposure


def find_last_observed_rows(counts: Counts, values: np.ndarray) -> np.ndarray:
    """Return the row of each series' last non-NaN entry in `values`, or -1 if it has none."""
    rows = np.where(np.isnan(values), -1, np.arange(len(values)))
    return np.maximum.reduceat(rows, counts.bounds[:-1])


def coerce_to_counts(counts: Any) -> Counts:
    """Return `counts` unchanged if it is `Counts`; otherwise wrap it in `Counts`."""
    if isinstance(counts, Counts):
        return counts
    wrapped = Counts(counts)
    uses_index = wrapped.time is not None or wrapped.series is not None
    if uses_index and not _is_order_preserved(counts.index):
        raise InputError(
            "The Series is not in order of series and time, so results would not line up with "
            "its rows. Call .sort_index() on it, with the time as the last level, or pass "
            "ph.Counts(series), which sorts it."
        )
    return wrapped


def _is_order_preserved(index: pd.Index) -> bool:
    """Return whether `Counts` would preserve the row order of a Series with this `index`."""
    if index.dtype.kind in "iumM" and index.is_monotonic_increasing:
        return True
    row_numbers = Counts(pd.Series(np.arange(len(index)), index)).values
    return bool((np.diff(row_numbers[~np.isnan(row_numbers)]) > 0).all())
