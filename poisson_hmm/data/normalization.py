"""Convert input columns to the fields of `Counts`: validated, grouped by series and sorted."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data import columns, grid
from poisson_hmm.data.channels import parse_values
from poisson_hmm.data.columns import Names, SourceLocation, expand_series_bounds
from poisson_hmm.data.covariates import (
    Covariates,
    build_covariate_table,
    compute_observed_lengths,
    validate_covariates_present,
)
from poisson_hmm.data.field_updates import select_rows
from poisson_hmm.data.parsing.frames import parse_pandas_index
from poisson_hmm.data.timeline import Timeline


def normalize_columns(
    values: Any,
    time: Any,
    exposure: Any,
    series: Any,
    covariates: Any,
    names: Names,
    notes: tuple[str, ...],
    location: SourceLocation,
    like: Timeline | None,
) -> dict[str, Any]:
    """Return the fields of `Counts` for its constructor arguments, omitting those at defaults."""
    fields = parse_values(values, location)
    counts, channel_values = fields["values"], fields.get("_channel_values")
    if isinstance(values, pd.DataFrame):  # Its index gives the times, as that of a Series does.
        values = values.iloc[:, 0] if channel_values is None else pd.Series(counts, values.index)
    if isinstance(values, pd.Series):
        columns.validate_alignment(values, time=time, exposure=exposure, series=series)
        names = _infer_names(names, count=values)
        if time is None:
            time, series_in_index, new_notes = parse_pandas_index(values.index)
            notes += new_notes
            if series is None:
                series = series_in_index
    if covariates is not None:
        covariates = build_covariate_table(covariates, values, len(counts), location)
    if all(column is None for column in (time, exposure, series, covariates, channel_values)):
        bounds = np.array((0, len(counts)), dtype=np.int64)
        return {"values": counts, "bounds": bounds, "names": names, "notes": notes}

    if time is not None:
        time = columns.validate_time_column(time, len(counts), location)
    names = _infer_names(names, count=values, time=time, exposure=exposure, series=series)
    codes, labels = np.zeros(len(counts), dtype=np.int64), None
    if series is not None:
        codes, labels = columns.encode_series_column(series, len(counts), location)
    if exposure is not None:
        exposure = columns.validate_exposure_column(exposure, counts, location)
        counts, new_notes = _mask_zero_exposure(counts, exposure, location)
        notes += new_notes

    time_grid = grid.build_grid(time, codes, names.time, location, like)
    fields |= {
        "values": time_grid.scatter_column(counts),
        "bounds": time_grid.bounds,
        "names": names,
        "notes": notes + time_grid.notes,
        "timeline": time_grid.timeline,
        "_labels": labels,
        "_start_coordinates": time_grid.start_coordinates,
    }
    if channel_values is not None:
        channel_values[np.isnan(counts)] = np.nan
        fields["_channel_values"] = time_grid.scatter_column(channel_values)
    if exposure is not None:
        exposure = time_grid.scatter_column(np.where(exposure > 0, exposure, np.nan))
        fields["exposure"] = grid.fill_exposure_gaps(
            exposure, expand_series_bounds(time_grid.bounds)
        )
    if covariates is None:
        return fields
    validate_covariates_present(covariates, counts, location)
    table = covariates.set_axis(time_grid.grid_rows).reindex(pd.RangeIndex(time_grid.bounds[-1]))
    # Each series ends at its last observed count. Only the covariates keep the later rows.
    all_rows = Covariates(table, exposure, time_grid.bounds)
    lengths = compute_observed_lengths(fields["values"], time_grid.bounds)
    return select_rows(fields, all_rows.mask_past_rows(lengths), lengths) | {
        "_covariates": all_rows
    }


def _infer_names(names: Names, **columns_by_role: Any) -> Names:
    """Return `names` with each default replaced by the `name` of the pandas column, if any."""
    for role, column in columns_by_role.items():
        column_name = getattr(column, "name", None)
        if column_name is not None and getattr(names, role) == role:
            names = replace(names, **{role: str(column_name)})
    return names


def _mask_zero_exposure(
    counts: np.ndarray, exposure: np.ndarray, location: SourceLocation
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return `counts` with NaN where count and exposure are both zero, and a note if any are.

    Raise InputError if no count remains.
    """
    is_unexposed = (exposure == 0) & (counts == 0)
    if not is_unexposed.any():
        return counts, ()
    counts = np.where(is_unexposed, np.nan, counts)
    if np.isnan(counts).all():
        raise location.build_error("no count has any exposure. Give a positive exposure.")
    return counts, (f"Counts with zero exposure ({is_unexposed.sum():,}) are treated as missing.",)
