"""Aggregate rows into longer steps, or bins. A bin that is only partly covered is missing.

A key identifies one bin of one series: series_code * len(edges) + bin_index.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation, compute_series_bounds, validate_exposure_column
from poisson_hmm.data.covariates import validate_covariates_present
from poisson_hmm.data.grid import is_outlying_time
from poisson_hmm.data.parsing.names import is_population_name
from poisson_hmm.data.parsing.options import ABSENT_HINT, BinWidth, RowOptions
from poisson_hmm.data.timeline import Step, round_times
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted
from poisson_hmm.io import absent, bins
from poisson_hmm.io.closed_times import drop_closed_rows
from poisson_hmm.io.rows import Rows

# With fewer rows than this, a long gap is not evidence of a mistyped time.
MIN_ROWS_FOR_OUTLIER = 10


def aggregate_regular_rows(rows: Rows, options: RowOptions) -> Rows:
    """Return regularly spaced counts summed per bin. A sum with a missing term is missing."""
    times, codes, row_indices = _build_padded_grid(rows)
    has_row = np.zeros(len(times), dtype=bool)
    has_row[row_indices] = True
    bin_width = bins.resolve_bin_width(times[has_row], rows, options.per)
    if bins.count_steps_per_bin(bin_width, rows.grid.timeline, rows.location) == 1:
        return rows

    times = bins.convert_times_for_binning(bin_width, times)
    edges = bins.compute_edges(times[has_row].min(), times[has_row].max(), bin_width, rows)
    bin_indices = bins.find_bin_indices(edges, times)
    keys = codes * len(edges) + bin_indices
    row_keys = keys[row_indices]
    key_ranges = pd.Series(row_keys).groupby(codes[row_indices]).agg(["min", "max"])
    output_keys = np.concatenate(
        [np.arange(first, last + 1) for first, last in key_ranges.to_numpy()]
    )
    output_keys = output_keys[np.isin(output_keys, keys)]  # A closed day has no bin.
    is_in_range = (bin_indices >= 0) & (bin_indices < len(edges) - 1)
    is_partial = np.isin(output_keys, keys[is_in_range & ~has_row])
    if options.absent is None and rows.n_absent and is_partial.mean() > 0.5:
        problem = f"most of the sums would include a time with no row. {ABSENT_HINT}"
        raise rows.location.build_error(problem)
    if rows.is_closed is not None:  # A rare opening is added to its bin, if that has open times.
        row_times = bins.convert_times_for_binning(bin_width, rows.times)
        row_keys = rows.codes * len(edges) + bins.find_bin_indices(edges, row_times)
        has_bin = np.isin(row_keys, output_keys)
        rows, row_keys = drop_closed_rows(rows, ~has_bin), row_keys[has_bin]
    return _mask_partial_bins(
        _aggregate_by_key(rows, row_keys, output_keys, edges, bin_width), is_partial
    )


def _build_padded_grid(rows: Rows) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Return the times and series codes of the rows' padded grid, and each open row's index.

    Each series is padded by one step at both ends. If the padding falls in its first or last bin,
    the rows do not cover that whole bin.
    """
    layout = rows.grid
    sizes = np.diff(layout.bounds) + 2
    codes = np.repeat(np.arange(len(sizes)), sizes)
    steps = np.arange(len(codes)) - compute_series_bounds(sizes)[codes] - 1
    times = layout.timeline.to_times(
        layout.start_coordinates[codes] + layout.timeline.stride * steps
    )
    return times, codes, layout.grid_rows + 2 * rows.open_rows.codes + 1


def aggregate_irregular_rows(rows: Rows, options: RowOptions, file_times: pd.Index | None) -> Rows:
    """Return rows at arbitrary times summed per bin. Every series spans the whole log.

    `file_times` holds times of the whole file if `rows` is only one group of it.
    """
    assert rows.times is not None
    times = rows.times if file_times is None else rows.times.append(file_times)
    bin_width = bins.resolve_bin_width(times, rows, options.per)
    times = bins.convert_times_for_binning(bin_width, times)
    if isinstance(bin_width, Step):
        if bins.is_subdaily_unit(bin_width) and pd.DatetimeIndex(times).is_normalized:
            raise rows.location.build_error(
                f"the rows have no times of day. Give {format_option('per', 'day')}."
            )
        first_time = times.min()
    else:
        first_time = np.floor(round_times(times.min() / bin_width)) * bin_width
    edges = bins.compute_edges(first_time, times.max(), bin_width, rows)
    start, end = _compute_covered_interval(times)
    if bin_width == Step("week") and _is_dated_by_week(times):
        edges, end = edges + (start - edges[0]), end + pd.Timedelta(days=6)
    bin_indices = bins.find_bin_indices(edges, times)
    _reject_outlying_times(rows, bin_indices)

    n_bins = len(edges) - 1
    codes, steps = np.divmod(np.arange(rows.n_series * n_bins), n_bins)
    output_keys = codes * len(edges) + steps
    keys = rows.codes * len(edges) + bin_indices[: len(rows.values)]
    sums = _aggregate_by_key(rows, keys, output_keys, edges, bin_width)
    if (is_empty := ~np.isin(output_keys, keys)).any() and options.absent != "missing":
        _validate_zero_fill(rows, options, int(is_empty.sum()))
        sums = replace(sums, values=np.where(is_empty, 0, sums.values))
    is_partial = (edges[:-1] < start) | (edges[1:] > end)
    return _mask_partial_bins(sums, is_partial[steps])


def _validate_zero_fill(rows: Rows, options: RowOptions, n_empty: int) -> None:
    """Raise InputError unless `options` allows zeros in empty bins, and no other column is needed.

    An empty bin would have no exposure or covariates.
    """
    if options.absent is None and not options.events:
        raise rows.location.build_error(
            f"no row falls in {counted(n_empty, 'step')}. {ABSENT_HINT}"
        )
    absent.reject_covariates(rows)
    if rows.exposure is not None:
        problem = f"a step with no row has no exposure. Give {format_option('absent', 'missing')}."
        raise rows.location.build_error(problem)


def _reject_outlying_times(rows: Rows, bin_indices: np.ndarray) -> None:
    """Raise InputError for an isolated first or last time, which would add a long run of zeros."""
    if len(bin_indices) < MIN_ROWS_FOR_OUTLIER:
        return
    ascending = np.sort(bin_indices)
    for sorted_indices in (ascending, ascending[::-1]):
        outermost, neighbour, farthest = sorted_indices[[0, 1, -1]]
        gap, row = abs(outermost - neighbour), (bin_indices == outermost).argmax()
        # Later indices belong to other groups in the file.
        is_in_group = row < len(rows.values)
        if is_in_group and is_outlying_time(gap, abs(farthest - neighbour)):
            problem = f"the time is {gap:,} steps from any other. Correct it, or delete the row."
            raise rows.location.build_error(problem, row)


def _compute_covered_interval(times: pd.Index) -> tuple[Any, Any]:
    """Return the start and end of a log, in whole days, or months or years if dated by those."""
    if not isinstance(times, pd.DatetimeIndex):
        return np.floor(times.min()), np.floor(times.max()) + 1
    unit: pd.offsets.BaseOffset = pd.offsets.Day()
    if times.is_normalized and times.is_month_start.all():
        unit = pd.offsets.YearBegin() if times.is_year_start.all() else pd.offsets.MonthBegin()
    return times.min().normalize(), times.max().normalize() + unit


def _is_dated_by_week(times: pd.Index) -> bool:
    """Return whether several dates all fall on one weekday, so that each stands for its week."""
    dates = pd.DatetimeIndex(times.unique())
    return len(dates) > 2 and dates.is_normalized and dates.day_of_week.nunique() == 1


def _aggregate_by_key(
    rows: Rows, keys: np.ndarray, output_keys: np.ndarray, edges: pd.Index, bin_width: BinWidth
) -> Rows:
    """Return one row per entry of `output_keys`, aggregated from the rows with that key.

    Counts are summed, and numeric covariates averaged. Exposure is summed, or averaged if it is a
    population. A categorical covariate must be constant within a bin.
    """

    def aggregate_column(column: Any, reduction: str) -> pd.Series:
        return pd.Series(column).groupby(keys).agg(reduction, skipna=False).reindex(output_keys)

    bin_name = bin_width.unit if isinstance(bin_width, Step) else f"step of {bin_width:g}"
    notes, exposure, covariates = [f"The rows were added up over each {bin_name}."], None, {}
    if rows.exposure is not None:
        validate_exposure_column(rows.exposure, rows.values, rows.location)
        if is_population_name(rows.names.exposure):
            exposure = aggregate_column(rows.exposure, "mean").to_numpy()
            notes.append("The exposure was averaged.")
        else:
            exposure = aggregate_column(rows.exposure, "sum").to_numpy()
            notes.append("The exposure was added up too.")
    validate_covariates_present(rows.covariates, rows.values, rows.location)
    for name, column in rows.covariates.items():
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        if is_categorical and (is_mixed := column.groupby(keys).transform("nunique") > 1).any():
            problem = f'the covariate "{name}" changes within a {bin_name}. Give it as numbers.'
            raise rows.location.build_error(problem, is_mixed.argmax())
        covariates[name] = aggregate_column(column, "first" if is_categorical else "mean").array
    if covariates:
        notes.append("Covariates that are numbers were averaged.")
    codes, steps = np.divmod(output_keys, len(edges))
    return replace(
        rows.add_notes(*notes),
        values=aggregate_column(rows.values, "sum").to_numpy(),
        times=edges[steps],
        series=rows.get_series_labels(codes),
        exposure=exposure,
        covariates=pd.DataFrame(covariates),
        location=SourceLocation(rows.location.source),
        like=None,
        unused={},
        is_closed=None,
    )


def _mask_partial_bins(sums: Rows, is_partial: np.ndarray) -> Rows:
    """Return `sums` with NaN values and exposure where `is_partial`. Raise if no value remains."""
    values = np.where(is_partial, np.nan, sums.values)
    if np.isnan(values).all():
        raise sums.location.build_error(
            f"no step is wholly covered. Give {format_option('per')} a shorter one."
        )
    if not is_partial.any():
        return sums
    note = f"Steps that are only partly covered ({is_partial.sum():,}) are treated as missing."
    exposure = None if sums.exposure is None else np.where(is_partial, np.nan, sums.exposure)
    return replace(sums.add_notes(note), values=values, exposure=exposure)
