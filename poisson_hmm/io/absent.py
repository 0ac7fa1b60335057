"""Insert a count of zero at each time that has no row, for `absent="zero"`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from poisson_hmm.data import grid
from poisson_hmm.data.columns import SourceLocation, validate_exposure_column
from poisson_hmm.data.timeline import Timeline
from poisson_hmm.error_hints import format_option
from poisson_hmm.io.rows import Rows
from poisson_hmm.limits import MAX_OBSERVATIONS


def fill_absent_times(rows: Rows, file_times: pd.Index | None, cumulative: bool) -> Rows:
    """Return `rows` with a zero-event row added at each absent time of each series.

    Every series spans the file's first to last time. `file_times` holds the times of the whole file
    if `rows` is only one group of it. With `cumulative`, the previous total is carried forward.
    """
    if rows.times is None:
        return rows
    if rows.exposure is not None and not cumulative:
        validate_exposure_column(rows.exposure, rows.values, rows.location)
    grid_times, step_indices = _build_time_grid(rows, rows.times, file_times)
    n_rows = rows.n_series * len(grid_times)
    if n_rows > MAX_OBSERVATIONS:
        raise rows.location.build_error(
            f"with the zeros there would be {n_rows:,} counts, and the limit is "
            f"{MAX_OBSERVATIONS:,}. Keep fewer series, or a shorter time span."
        )
    source_rows = np.full(n_rows, -1)  # The input row of each output row, or -1.
    source_rows[rows.codes * len(grid_times) + step_indices] = np.arange(len(rows.values))
    is_added = source_rows < 0
    if np.count_nonzero(~is_added) < len(rows.values):
        # Raises InputError for the duplicate time.
        grid.build_grid(rows.times, rows.codes, rows.names.time, rows.location)
    if not is_added.any():
        return rows
    reject_covariates(rows)

    codes, steps = np.divmod(np.arange(n_rows), len(grid_times))
    values = pd.Series(rows.values[source_rows]).mask(is_added)
    fill_values = values.groupby(codes).ffill() if cumulative else 0
    note = f"Times with no row ({is_added.sum():,}) have a count of zero"
    exposure = None
    if rows.exposure is not None:
        known_exposure = np.where(is_added, np.nan, rows.exposure[source_rows])
        exposure = np.where(
            is_added, grid.fill_exposure_gaps(known_exposure, codes), known_exposure
        )
        note += ", and the exposure of their neighbour"
    return replace(
        rows.add_notes(f"{note}."),
        values=values.mask(is_added, fill_values).to_numpy(),
        times=grid_times[steps],
        series=rows.get_series_labels(codes),
        exposure=exposure,
        location=rows.location.select_rows(source_rows),
    )


def _build_time_grid(
    rows: Rows, times: pd.Index, file_times: pd.Index | None
) -> tuple[pd.Index, np.ndarray]:
    """Return the time of every step that the file spans, and each row's index into those times."""
    all_times = times if file_times is None else times.append(file_times)
    codes, distinct_times = pd.factorize(all_times)
    row_time_codes = codes[: len(times)]
    # An error can name the row of an invalid time only if every time occurs in `rows`.
    if row_time_codes.max() == len(distinct_times) - 1:
        location = rows.location.select_rows(np.flatnonzero(~all_times.duplicated()))
    else:
        location = SourceLocation(rows.location.source)
    series_codes = np.zeros(len(distinct_times), dtype=np.int64)
    layout = grid.build_grid(distinct_times, series_codes, rows.names.time, location, rows.like)
    if rows.like is None and layout.timeline.schedule and layout.timeline.scale != "working day":
        # The option declares absent times to be zeros, so only weekends are taken to be closed.
        layout = grid.build_grid(
            distinct_times, series_codes, rows.names.time, location, Timeline()
        )
    steps = np.arange(layout.bounds[-1])
    grid_times = layout.timeline.to_times(
        layout.start_coordinates[0] + layout.timeline.stride * steps
    )
    if isinstance(times, pd.PeriodIndex):
        grid_times = grid_times.to_period(times.freq)
    return grid_times.rename(times.name), layout.grid_rows[row_time_codes]


def reject_covariates(rows: Rows) -> None:
    """Raise InputError if `rows` has covariates, which would be unknown in zero-filled rows."""
    if len(rows.covariates.columns):
        raise rows.location.build_error(
            "a time with no row has no covariates. Add those rows, with a count of 0, or leave "
            f"out {format_option('covariates')}."
        )
