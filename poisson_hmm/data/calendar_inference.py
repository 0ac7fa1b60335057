"""Infer the calendar of dated rows: its zone, and a day of each month or a weekly schedule."""

from dataclasses import replace
from itertools import product
from math import lgamma, log

import numpy as np
import pandas as pd

from poisson_hmm.data.schedule import WEEK, Schedule, to_wall_microseconds
from poisson_hmm.data.sorted_times import UNEVEN_STEP_HINT, SortedTimes
from poisson_hmm.data.timeline import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_UNIT,
    Step,
    Timeline,
    get_zone_key,
    to_largest_unit,
)
from poisson_hmm.error_hints import format_option

# The Bayes factor that a schedule needs against rows that are absent at random.
MIN_SCHEDULE_BAYES_FACTOR = 50
# With fewer rows than this in a week, the counts are weekly ones whose day has moved.
MIN_ROWS_PER_WEEK = 1.5
# A time of the week is a rare opening if it has at most this fraction, rounded up, of the rows of
# the most frequent one.
MAX_RARE_FRACTION = 0.1
# A public holiday next to a weekend moves a business date by up to this many days.
MAX_HOLIDAY_SHIFT = 4


def _get_zone_name(time: pd.DatetimeIndex) -> str | None:
    """Return the name of the time zone, or its offset as in "UTC+05:30" if it has no name."""
    if time.tz is None:
        return None
    return get_zone_key(time.tz) or f"UTC{time[0].isoformat()[-6:]}".removesuffix("+00:00")


def infer_calendar_timeline(
    rows: SortedTimes, like: Timeline | None
) -> tuple[Timeline, np.ndarray]:
    """Return the timeline with the coarsest scale that fits the dates, and their coordinates."""
    zone = _get_zone_name(rows.time)
    wall_times = to_wall_microseconds(rows.time)
    wall_differences = rows.diff_within_series(wall_times)
    if like and (schedule := like.schedule):
        if not (is_open := schedule.is_open(rows.time)).all():
            raise rows.location.build_error(
                f"the time {rows.format_time(is_open.argmin())} is outside the schedule of the "
                f"earlier counts, which are only {schedule.describe()}. Remove its row, or refit.",
                rows.order[is_open.argmin()],
            )
    else:
        codes = np.append(0, np.cumsum(~rows.is_same_series))
        schedule = None if like else infer_schedule(wall_times, codes)
    if schedule:
        return Timeline(schedule.name, zone=zone), schedule.to_coordinates(wall_times)
    days, time_of_day = np.divmod(wall_times, MICROSECONDS_PER_DAY)
    differences = rows.diff_within_series(days)
    if (time_of_day != time_of_day[0]).any() or not differences.all():
        if zone == "UTC":
            _reject_local_days_in_utc(rows, time_of_day, wall_differences)
        # Steps such as three shifts a day follow the local clock through a clock change.
        wall_step = np.gcd.reduce(wall_differences, initial=MICROSECONDS_PER_DAY)
        elapsed_differences = rows.diff_within_series(rows.numeric_times)
        is_aligned = not np.ptp(wall_times % wall_step)
        if is_aligned and wall_differences.all() and (elapsed_differences % wall_step).any():
            schedule = Schedule(tuple(range(wall_times[0] % wall_step, WEEK, wall_step)))
            return Timeline(schedule.name, zone=zone), schedule.to_coordinates(wall_times)
        return Timeline("clock", zone=zone), rows.numeric_times
    timeline, coordinates, dates = Timeline("day"), days, days.astype("M8[D]")
    if len(differences) and np.median(differences) >= 28:
        monthly, is_other_day = _infer_day_of_month(dates)
        if not is_other_day.any():
            timeline, coordinates = monthly, dates.astype("M8[M]").astype(np.int64)
        elif is_other_day.mean() < 0.25:  # With more, the step may be a number of days, such as 28.
            problem = f"is not on the same day of the month as the others. {UNEVEN_STEP_HINT}"
            raise rows.build_error(is_other_day.argmax(), problem)
    return replace(timeline, zone=zone, time_of_day=int(time_of_day[0])), coordinates


def _reject_local_days_in_utc(
    rows: SortedTimes, time_of_day: np.ndarray, differences: np.ndarray
) -> None:
    """Raise `InputError` if steps of a day or more move by one hour, as at a clock change."""
    hour = MICROSECONDS_PER_UNIT["hour"]
    shifts = set(np.unique(time_of_day - time_of_day.min()).tolist())
    if (
        shifts in ({0, hour}, {0, 23 * hour})
        and len(differences)
        and differences.min() >= 23 * hour
    ):
        i = (time_of_day != time_of_day[0]).argmax()
        raise rows.location.build_error(
            f"the time {rows.format_time(i)} is an hour from the earlier ones, as when local days "
            f"are in UTC. Give their zone, as in {format_option('timezone', 'Europe/Berlin')}.",
            rows.order[i],
        )


def _infer_day_of_month(dates: np.ndarray) -> tuple[Timeline, np.ndarray]:
    """Return the monthly timeline that best fits `dates`, and a mask of the dates that it misses.

    The candidates are the modal day, the first and the last, each as it falls or on a weekday.
    """
    months = dates.astype("M8[M]").astype(np.int64)
    modal_day = int(np.bincount(pd.DatetimeIndex(dates).day).argmax())
    shifts = {}
    for rolls, day in product((False, True), (modal_day, 31, 1)):
        timeline = Timeline("month", day_of_month=day, rolls_to_weekday=rolls)
        shifts[timeline] = np.abs((timeline.to_times(months) - dates).days)
    best = min(shifts, key=lambda timeline: np.count_nonzero(shifts[timeline]))
    allows_holidays = best.rolls_to_weekday and (shifts[best] > 0).mean() < 0.25
    return best, shifts[best] > MAX_HOLIDAY_SHIFT * allows_holidays


def find_rare_times(wall_times: np.ndarray) -> np.ndarray:
    """Return a mask of the `wall_times`, in microseconds, whose time of the week seldom occurs.

    One that occurs in both of the last two weeks is not rare, since the schedule may have grown.
    """
    times = np.unique(wall_times)
    offsets, frequencies = np.unique(times % WEEK, return_counts=True)
    is_rare = frequencies <= np.ceil(MAX_RARE_FRACTION * frequencies.max())
    is_rare &= frequencies < frequencies.max() / 2
    recent, recent_frequencies = np.unique(
        times[times > times[-1] - 2 * WEEK] % WEEK, return_counts=True
    )
    return np.isin(
        wall_times % WEEK, np.setdiff1d(offsets[is_rare], recent[recent_frequencies > 1])
    )


def infer_schedule(
    wall_times: np.ndarray, codes: np.ndarray, is_rare: np.ndarray | None = None
) -> Schedule | None:
    """Return the times of the week at which there are rows, if the others are evidently closed.

    `wall_times` are local, in microseconds, and `codes` are their series indices. The rows in the
    mask `is_rare` are exceptions to the schedule, and count as evidence against it.
    """
    order = np.lexsort((wall_times, codes))
    differences = np.diff(wall_times[order])[np.diff(codes[order]) == 0]
    if not len(differences) or differences.min() <= 0:
        return None
    times = np.unique(wall_times)
    open_times = times if is_rare is None else np.unique(wall_times[~is_rare])
    step = int(np.gcd.reduce(np.diff(open_times), initial=MICROSECONDS_PER_DAY))
    offsets, frequencies = np.unique(open_times % WEEK, return_counts=True)
    if len(offsets) in (1, WEEK // step) or differences.mean() > WEEK / MIN_ROWS_PER_WEEK:
        return None
    # Quiet hours whose zeros are omitted come and go, whereas opening hours recur.
    is_recurring = frequencies.min() > max(1, frequencies.max() / 2) and step in differences
    if (step < MICROSECONDS_PER_DAY and not is_recurring) or (np.diff(times) % step).any():
        return None
    schedule = Schedule(tuple(offsets.tolist()))
    n_steps, n_rare = np.ptp(times) // step + 1, len(times) - len(open_times)
    n_open = int(np.diff(schedule.to_coordinates(times[[0, -1]] + [0, 1]))[0])
    # Under either hypothesis, the rows are a uniform sample of the times that it allows. So are the
    # exceptions, of the closed times, and each of them halves the prior odds.
    log_bayes_factor = (
        _compute_log_binomial(n_steps, len(times))
        - _compute_log_binomial(n_open, len(open_times))
        - _compute_log_binomial(n_steps - n_open, n_rare)
        - _compute_log_binomial(WEEK // step, len(offsets))
        - n_rare * log(2)
    )
    return schedule if log_bayes_factor > log(MIN_SCHEDULE_BAYES_FACTOR) else None


def _compute_log_binomial(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def build_schedule_step(schedule: Schedule) -> Step:
    """Return the step between consecutive open times of `schedule`."""
    days, times = np.divmod(schedule.offsets, MICROSECONDS_PER_DAY)
    n_days, n_times = len(set(days)), len(set(times))
    length = int(np.gcd.reduce(np.diff(schedule.offsets), initial=MICROSECONDS_PER_DAY))
    step = to_largest_unit(length, MICROSECONDS_PER_UNIT) if n_times > 1 else Step("working day")
    per_day = n_times if n_days * n_times == len(days) else None
    return replace(step, per_week=len(days), per_day=per_day)
