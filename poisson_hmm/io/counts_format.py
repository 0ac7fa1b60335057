"""Serialize `Counts` to plain arrays, the format used in saved fits.

The kernels index tables by count without bounds checks, so every loaded array is validated.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from poisson_hmm.data.calendar_inference import build_schedule_step
from poisson_hmm.data.channels import sum_channels
from poisson_hmm.data.columns import POSITIONAL_LOCATION, Names, validate_count_column
from poisson_hmm.data.counts import Counts, ReadingOption, from_fields, get_fields
from poisson_hmm.data.covariates import Covariates, validate_covariates_present
from poisson_hmm.data.timeline import MAX_COORDINATE, Timeline
from poisson_hmm.io.schema_validation import validate_json

Arrays = Mapping[str, np.ndarray]
Categories = dict[str, tuple[str, ...] | None]  # by covariate name; None if it is numeric
_OPTIONAL_FIELDS = ("per_week", "per_day", "rolls_to_weekday")


class _Metadata(TypedDict):
    """The schema of the JSON in the array "about"."""

    names: Names
    notes: tuple[str, ...]
    reading: NotRequired[dict[ReadingOption, str | bool | int | tuple[str, ...]]]
    labels: tuple[str, ...] | None
    timeline: Timeline
    covariates: NotRequired[Categories]
    channels: NotRequired[tuple[str, ...]]


def to_arrays(counts: Counts) -> dict[str, np.ndarray]:
    """Return `counts` serialized as plain arrays, for `np.savez`."""
    fields = get_fields(counts)
    metadata = {
        "names": asdict(fields["names"]),
        "notes": fields["notes"],
        "reading": dict(fields["reading"]),
        "labels": fields["_labels"],
        "timeline": asdict(fields["timeline"]),
    }
    arrays = {name: fields[name] for name in ("values", "bounds", "exposure", "lower_bounds")}
    arrays["firsts"] = fields["_start_coordinates"]
    if counts.n_channels > 1:
        metadata["channels"], arrays["values"] = counts.channels, counts.channel_values
    if (covariates := fields["_covariates"]) is not None:
        categories, columns = {}, []
        for name, column in covariates.table.items():
            is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
            categories[name] = list(column.cat.categories) if is_categorical else None
            columns.append(column.cat.codes if is_categorical else column)
        metadata["covariates"] = categories
        arrays["covariates"] = np.array(columns, dtype=np.float64)
        arrays["covariate_bounds"] = covariates.bounds
        arrays["covariate_exposure"] = covariates.exposure
    arrays["about"] = np.array(json.dumps(metadata))
    return {name: array for name, array in arrays.items() if array is not None}


def from_arrays(arrays: Arrays) -> Counts:
    """Return the `Counts` serialized by `to_arrays`. Raise `ValueError` for invalid `arrays`."""
    try:
        return from_fields(_parse_fields(arrays))
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"an entry of the counts is missing or malformed ({error})") from error


def _parse_fields(arrays: Arrays) -> dict[str, Any]:
    """Return the fields of `Counts`, after checking that the arrays and metadata are consistent."""
    metadata: _Metadata = validate_json(str(arrays["about"]), _Metadata, "about", _OPTIONAL_FIELDS)
    timeline = metadata["timeline"]
    if timeline.schedule and not timeline.step.per_week:  # a file without `_OPTIONAL_FIELDS`
        timeline = replace(timeline, step=build_schedule_step(timeline.schedule))
    channel_values, lower_bounds = None, None
    if (channels := metadata.get("channels")) is None:
        values = _read_counts(arrays, "values")
    else:
        channel_values = _read_counts(arrays, "values", ndim=2)
        _require(1 < len(channels) == channel_values.shape[1], "`channels` does not match `values`")
        values = sum_channels(channel_values)
    if "lower_bounds" in arrays:
        lower_bounds = _read_floats(arrays, "lower_bounds")
        _require(len(lower_bounds) == len(values), "`lower_bounds` does not match `values`")
        validate_count_column(np.nan_to_num(lower_bounds), POSITIONAL_LOCATION)
    bounds = _read_bounds(arrays, "bounds", len(values))
    exposure = _read_exposure(arrays, "exposure", len(values))
    _require(exposure is None or not np.isnan(exposure).any(), "`exposure` contains NaN")
    labels, start_coordinates = metadata["labels"], _read_integers(arrays, "firsts")
    n_labels, n_series = 1 if labels is None else len(set(labels)), len(bounds) - 1
    _require(
        n_labels == len(start_coordinates) == n_series,
        f"the distinct `labels` and `firsts` do not match the {n_series} series in `bounds`",
    )
    _require(labels is None or len(labels) == n_labels, "`labels` contains a duplicate")
    _validate_time_range(timeline, start_coordinates, np.diff(bounds))
    covariates = None
    if "covariates" in metadata or "covariates" in arrays:
        covariates = _read_covariates(arrays, metadata["covariates"], values, bounds)
    return {
        "values": values,
        "exposure": exposure,
        "bounds": bounds,
        "names": metadata["names"],
        "notes": metadata["notes"],
        "reading": tuple(metadata.get("reading", {}).items()),
        "timeline": timeline,
        "_labels": labels,
        "_start_coordinates": start_coordinates,
        "_covariates": covariates,
        "_channels": channels,
        "_channel_values": channel_values,
        "lower_bounds": lower_bounds,
    }


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _read_floats(arrays: Arrays, name: str, ndim: int = 1) -> np.ndarray:
    array = np.asarray(arrays[name])
    _require(array.ndim == ndim and array.dtype.kind in "iuf", f"`{name}` is not {ndim}-D numeric")
    return array.astype(np.float64)


def _read_counts(arrays: Arrays, name: str, ndim: int = 1) -> np.ndarray:
    """Return `arrays[name]` as validated counts, in C order. A channel may be wholly missing."""
    counts = np.ascontiguousarray(_read_floats(arrays, name, ndim))
    _require(not np.isnan(counts).all(), f"every count in `{name}` is missing")
    for column in counts.reshape(len(counts), -1).T:
        validate_count_column(np.where(np.isnan(column), 0, column), POSITIONAL_LOCATION)
    return counts


def _read_integers(arrays: Arrays, name: str) -> np.ndarray:
    array = np.asarray(arrays[name])
    _require(array.ndim == 1 and array.dtype.kind == "i", f"`{name}` is not a 1-D integer array")
    return array.astype(np.int64)


def _read_bounds(arrays: Arrays, name: str, n_rows: int) -> np.ndarray:
    """Return `arrays[name]`, which must increase strictly from 0 to `n_rows`."""
    bounds = _read_integers(arrays, name)
    covers_rows = len(bounds) > 1 and bounds[0] == 0 and bounds[-1] == n_rows
    is_increasing = (bounds[1:] > bounds[:-1]).all()
    _require(covers_rows and is_increasing, f"`{name}` does not increase from 0 to {n_rows}")
    return bounds


def _read_exposure(arrays: Arrays, name: str, n_rows: int) -> np.ndarray | None:
    """Return `arrays[name]`, shape (n_rows,), each positive or NaN; None if it is absent."""
    if name not in arrays:
        return None
    exposure = _read_floats(arrays, name)
    _require(len(exposure) == n_rows, f"`{name}` has length {len(exposure)}; expected {n_rows}")
    is_invalid = (exposure <= 0) | np.isinf(exposure)
    _require(not is_invalid.any(), f"`{name}` is not positive and finite")
    return exposure


def _validate_time_range(timeline: Timeline, starts: np.ndarray, lengths: np.ndarray) -> None:
    """Check that `timeline` can represent series of `lengths` rows from coordinates `starts`."""
    ends = starts + float(timeline.stride) * (lengths - 1)
    _require(np.abs([starts, ends]).max() <= MAX_COORDINATE, "the coordinates are out of range")
    times = timeline.to_times(np.array([starts.min(), ends.max()], dtype=np.int64))
    _require(not times.hasnans and times[0] <= times[1], "the times are out of range")


def _read_covariates(
    arrays: Arrays, categories: Categories, values: np.ndarray, bounds: np.ndarray
) -> Covariates:
    """Return the covariates in `arrays`, checked against the counts' `values` and `bounds`."""
    matrix = _read_floats(arrays, "covariates", ndim=2)
    _require(len(matrix) and not np.isinf(matrix).any(), "`covariates` is empty or infinite")
    table: dict[str, Any] = {}
    for (name, labels), column in zip(categories.items(), matrix, strict=True):
        table[name] = column
        if labels is not None:
            is_valid_code = np.isin(column, np.arange(-1, len(labels)))
            _require(is_valid_code.all(), f'the covariate "{name}" has an unknown category code')
            table[name] = pd.Categorical.from_codes(column.astype(int), pd.Index(labels))
    n_rows, series_lengths = matrix.shape[1], np.diff(bounds)
    covariates = Covariates(
        pd.DataFrame(table),
        _read_exposure(arrays, "covariate_exposure", n_rows),
        _read_bounds(arrays, "covariate_bounds", n_rows),
    )
    _require(
        len(covariates.bounds) == len(bounds)
        and (np.diff(covariates.bounds) >= series_lengths).all()
        and (covariates.exposure is not None) == ("exposure" in arrays),
        "`covariate_bounds` or `covariate_exposure` does not match the counts",
    )
    past_table = covariates.get_past_table(series_lengths)
    validate_covariates_present(past_table, values, POSITIONAL_LOCATION)
    return covariates
