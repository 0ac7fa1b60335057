"""Join the counts of a fit to later ones, which may repeat, revise or omit some of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from poisson_hmm.data.calendar_matching import match_calendars
from poisson_hmm.data.counts import Counts, get_exposure
from poisson_hmm.error_hints import format_option
from poisson_hmm.inference.count_validation import validate_channels
from poisson_hmm.inference.fit import Fit
from poisson_hmm.limits import InputError

MAX_HISTORY_STEPS = 2000  # steps before the new rows; earlier ones do not affect any filter
COVARIATE_PREFIX = "covariate "  # avoids a collision with a covariate named "count"
CHANNEL_PREFIX = "channel "


class MergedCounts(NamedTuple):
    """The latest fitted `counts`, followed by the new ones at `rows`.

    `values` are the counts at `rows`, summed over any channels. `is_incomplete` marks those that
    are lower bounds. `revisions` has the `series`, `time`, `old` and `new` value of each revised
    count, the largest change first. `unknown_labels` are the series that were left out because the
    fit lacks them.
    """

    counts: Counts
    rows: np.ndarray
    values: np.ndarray
    is_incomplete: np.ndarray
    revisions: pd.DataFrame
    unknown_labels: list[str]


def _get_incomplete_mask(counts: Counts) -> np.ndarray:
    """Return the mask of the rows that have only a lower bound."""
    bounds = counts.lower_bounds
    return np.zeros(len(counts), dtype=bool) if bounds is None else ~np.isnan(bounds)


def get_row_labels(counts: Counts) -> np.ndarray:
    """Return each row's series label ("" if `counts` has no series), shape (n_rows,)."""
    return np.array(counts.labels, dtype=object)[counts.series_of_row]


def _get_channel_columns(counts: Counts) -> list[str]:
    """Return the columns of `_build_frame` that hold the channels, or the one count."""
    if counts.n_channels == 1:
        return ["count"]
    return [f"{CHANNEL_PREFIX}{i}" for i in range(counts.n_channels)]


def _build_frame(counts: Counts, values: np.ndarray, times: pd.Index) -> pd.DataFrame:
    """Return `values`, the exposure, any channels and covariates, indexed by series and `times`."""
    index = pd.MultiIndex.from_arrays([get_row_labels(counts), times])
    frame = pd.DataFrame(counts.channel_values, columns=_get_channel_columns(counts))
    frame = frame.assign(count=values, exposure=get_exposure(counts))
    if counts.covariates is not None:
        frame = frame.join(counts.covariates.add_prefix(COVARIATE_PREFIX))
    return frame.set_axis(index)


def _has_inferable_step(counts: Counts) -> bool:
    """Return whether some series has at least two rows, from which the time step is inferred."""
    return len(counts) > counts.n_series


def _get_grid_key(counts: Counts) -> tuple[str, int]:
    """Return the scale and stride that identify the time grid of `counts`."""
    return counts.timeline.scale, counts.timeline.stride


def _make_step_mismatch_error(fitted_counts: Counts) -> InputError:
    """Return the error for new counts whose time step differs from that of `fitted_counts`."""
    step = fitted_counts.step
    per = f"{step.size}{step.noun}" if step.size > 1 else step.noun
    return InputError(
        f"The fit has a count for each {step.unit}, and the new counts do not. Use the fit's read "
        f"options, or aggregate them with {format_option('per', per if step.days else '')}."
    )


def _validate_new_counts(fit: Fit, counts: Counts) -> None:
    """Raise InputError unless `counts` matches the fit in count column, read options, exposure,
    time type, time step and series labels.
    """
    fitted_counts = fit.counts
    validate_channels(counts, fit.spec)
    is_other_column = fitted_counts.names.count.casefold() != counts.names.count.casefold()
    if fitted_counts.names.source and counts.names.source and is_other_column:
        raise InputError(
            f'The fit is of "{fitted_counts.names.count}", and the new counts are '
            f'"{counts.names.count}". '
            f"Give {format_option('count', fitted_counts.names.count)}, or give their column that "
            "name."
        )
    for name, value, default in ("absent", "zero", "missing"), ("cumulative", True, False):
        is_omitted = counts.names.source and name not in dict(counts.reading)
        if (name, value) in fitted_counts.reading and is_omitted:
            raise InputError(
                f"The fit's counts were read with {format_option(name, value)}. Read the new ones "
                f"with that too or, if their file differs, with {format_option(name, default)}."
            )
    if (fitted_counts.exposure is None) != (counts.exposure is None):
        raise InputError(
            "Only one of the fit and the new counts has an exposure. Read both with the same "
            f"{format_option('exposure')}."
        )
    time_types = [(x.time is None, x.index.dtype.kind) for x in (fitted_counts, counts)]
    if time_types[0] != time_types[1]:
        raise InputError(
            "The new counts are not timed like those of the fit. Read both with the same "
            f"{format_option('time')} and {format_option('per')}."
        )
    if (
        _has_inferable_step(counts)
        and 0 < counts.step.duration.days < fitted_counts.step.duration.days
    ):
        raise _make_step_mismatch_error(fitted_counts)
    if set(counts.labels).isdisjoint(fitted_counts.labels):
        raise InputError(
            f'The fit has no series "{counts.labels[0]}", nor any other of the new counts. Check '
            f"{format_option('series')}, or refit."
        )


def _list_revisions(old_values: pd.Series, new_values: pd.Series) -> pd.DataFrame:
    """Return the table `MergedCounts.revisions`, from values indexed by (series, time)."""
    table = pd.concat({"old": old_values, "new": new_values}, axis=1, join="inner")
    table = table[table.new.notna() & (table.old != table.new)].rename_axis(["series", "time"])
    return table.iloc[np.argsort(-(table.new - table.old.fillna(0)).abs(), kind="stable")]


def merge_counts(fit: Fit, counts: Counts) -> MergedCounts:
    """Return the counts of `fit`, continued by those of `counts` that it has not seen complete.

    A revised count replaces the fitted one. An excluded spike stays missing unless it was revised.
    """
    _validate_new_counts(fit, counts)
    fitted_times, input_times = match_calendars(fit.counts, counts)
    is_settled = ~_get_incomplete_mask(fit.counts)
    fitted_frame = _build_frame(fit.counts, fit.observed, fitted_times)[is_settled]
    input_frame = _build_frame(counts, counts.values, input_times)
    revisions = _list_revisions(fitted_frame["count"], input_frame["count"][input_times.notna()])
    fitted_frame["count"] = fit.counts.values[is_settled]
    channel_columns = _get_channel_columns(fit.counts)
    revised_frame = input_frame[input_times.notna()].loc[revisions.index, channel_columns]
    fitted_frame.loc[revisions.index, channel_columns] = revised_frame
    incomplete_keys = input_frame.index[_get_incomplete_mask(counts)]
    if counts.lower_bounds is not None:
        input_frame["count"] = np.fmax(counts.values, counts.lower_bounds)

    last_fitted_times = fitted_frame.index.to_frame(name=["series", "time"], index=False)
    last_fitted_times = last_fitted_times.groupby("series").time.max()
    input_frame = input_frame[input_frame.index.isin(last_fitted_times.index, level=0)]
    series, times = (input_frame.index.get_level_values(level) for level in (0, 1))
    new_frame = input_frame[times > pd.Index(last_fitted_times[series])]
    # Without times, rows are identified by position, and a structural level remembers every row.
    if fit.counts.time is not None and not fit.spec.structure:
        fitted_frame = fitted_frame.groupby(level=0, sort=False).tail(MAX_HISTORY_STEPS)
    merged_frame = pd.concat([fitted_frame, new_frame])
    series, times = (merged_frame.index.get_level_values(level) for level in (0, 1))
    covariates = merged_frame.filter(regex=f"^{COVARIATE_PREFIX}").reset_index(drop=True)
    covariates.columns = covariates.columns.str.removeprefix(COVARIATE_PREFIX)
    merged = Counts(
        merged_frame[channel_columns].to_numpy(),
        time=None if fit.counts.time is None else times,
        exposure=None if fit.counts.exposure is None else merged_frame["exposure"].to_numpy(),
        series=None if fit.counts.series is None else series,
        covariates=covariates if fit.spec.covariates else None,
        like=fit.counts,
    )
    if _has_inferable_step(fit.counts) and _get_grid_key(merged) != _get_grid_key(fit.counts):
        raise _make_step_mismatch_error(fit.counts)
    is_new = merged.index > pd.Index(last_fitted_times[get_row_labels(merged)])
    keys = _build_frame(merged, merged.values, merged.index).index
    if dict(counts.reading).get("absent") == "zero":
        # A few rows may not determine the time step, so `read_counts` may have missed zeros.
        is_covered = is_new & (merged.index > input_times.min())
        is_covered &= keys.isin(counts.labels, level=0)
        has_row = keys.isin(input_frame.index)
        is_zero = is_covered & ~has_row
        merged = merged.with_values(np.where(is_zero[:, None], 0, merged.channel_values))
    # An incomplete row has a lower bound only on the sum of its channels.
    values = np.fmax(merged.values, merged_frame["count"].reindex(keys).to_numpy())
    return MergedCounts(
        merged,
        np.flatnonzero(is_new),
        values[is_new],
        keys[is_new].isin(incomplete_keys),
        revisions.reset_index(),
        [label for label in counts.labels if label not in last_fitted_times.index],
    )
