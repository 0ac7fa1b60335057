"""Reconcile the calendars of a fit's counts and of later counts, each inferred from its rows."""

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.data.parsing.periods import renumber_weeks
from poisson_hmm.data.parsing.utc_offsets import localize_wall_times
from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import InputError

_HALF_WEEK = pd.Timedelta(days=3)


def match_calendars(fitted: Counts, new: Counts) -> tuple[pd.Index, pd.Index]:
    """Return the times of the rows of `fitted` and of `new`, in one time zone and week numbering.

    The fit's calendar is used, unless the new rows correct it: by a week 53 that it lacks, or by a
    clock change after its last row. A new row is NaT if it is empty and outside the calendar, or if
    it is the second occurrence of an hour that the fit's naive clock has once.
    """
    fitted_times, new_times = fitted.index, new.index
    if not all(isinstance(times, pd.DatetimeIndex) for times in (fitted_times, new_times)):
        return fitted_times, new_times
    is_reported = ~np.isnan(new.values)
    if new.lower_bounds is not None:
        is_reported |= ~np.isnan(new.lower_bounds)
    if fitted.timeline.numbered_weeks and new.timeline.numbered_weeks:
        return _match_weeks(fitted_times, new_times, is_reported)
    fitted_times, new_times = _match_zones(fitted_times, new_times, new.series_of_row, is_reported)
    if schedule := fitted.timeline.schedule:
        new_times = new_times.where(is_reported | schedule.is_open(new_times))
    return fitted_times, new_times


def _match_weeks(
    fitted: pd.DatetimeIndex, new: pd.DatetimeIndex, is_reported: np.ndarray
) -> tuple[pd.Index, pd.Index]:
    """Return the starts of numbered weeks, in the first of their two calendars that has all."""
    renumbered = renumber_weeks(new, fitted[0].day_name())
    if not renumbered[is_reported].hasnans:
        return fitted, renumbered
    corrected = renumber_weeks(fitted, new[0].day_name())
    # The fit's terms are evaluated at the nearest week, so its rows may move by less than half.
    if not (abs(corrected - fitted) <= _HALF_WEEK).all():
        raise InputError(
            "The new counts have a week 53 that the fit's calendar lacks. Refit with all of them."
        )
    return corrected, new


def _match_zones(
    fitted: pd.DatetimeIndex, new: pd.DatetimeIndex, codes: np.ndarray, is_reported: np.ndarray
) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """Return the times in one zone. Naive times are on the local clock of the others."""
    if fitted.tz and new.tz:
        rezoned = fitted.tz_convert(new.tz)
        if not _has_local_clock(fitted) and rezoned.tz_localize(None).equals(
            fitted.tz_localize(None)
        ):
            return rezoned, new
        return fitted, new.tz_convert(fitted.tz)
    if _has_local_clock(new):
        wall_times = new.tz_localize(None)
        return fitted, wall_times.where(
            ~pd.MultiIndex.from_arrays([codes, wall_times]).duplicated()
        )
    if _has_local_clock(fitted):
        new = localize_wall_times(new, fitted.tz, codes)
    if (fitted.tz is None) != (new.tz is None) or new[is_reported].hasnans:
        raise InputError(
            "The new counts are not timed like those of the fit: only one has a time zone. Read "
            f"both with the same {format_option('timezone')}."
        )
    return fitted, new


def _has_local_clock(times: pd.DatetimeIndex) -> bool:
    """Return whether `times` are in a region's zone, and not naive or at a fixed UTC offset."""
    return times.tz is not None and times.tz.utcoffset(None) is None
