"""Regular time grids: integer coordinates for times, and the unit and size of a step."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Gt, Interval, Predicate

from poisson_hmm.data.schedule import Schedule, parse_schedule

MICROSECONDS_PER_UNIT = {
    "week": 604_800_000_000,
    "day": 86_400_000_000,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1_000,
    "microsecond": 1,
}
MONTHS_PER_UNIT = {"year": 12, "quarter": 3, "month": 1}
MICROSECONDS_PER_DAY = MICROSECONDS_PER_UNIT["day"]
DAYS_PER_YEAR = 365.25  # days
WEEKS_PER_YEAR = 52.1775
# The seasonal periods in each unit: a day and a week, a week and a year, or a year alone.
CALENDAR_PERIODS = {
    "minute": (1440, 10080),
    "hour": (24, 168),
    "day": (7, 365.25),
    "week": (WEEKS_PER_YEAR,),
    "month": (12,),
    "quarter": (4,),
}
_NEXT_SEXAGESIMAL_UNIT = {"second": "minute", "minute": "hour"}
# Plain numbers in this range may be years.
MIN_YEAR, MAX_YEAR = 1500, 2100
# Coordinates up to this magnitude can be added and subtracted without int64 overflow.
MAX_COORDINATE = 2**61

_CONTINUOUS_SCALES = ("position", "number", "month", "day", "clock")
_StepLength = Annotated[int, Interval(ge=1, le=MAX_COORDINATE)]


@dataclass(frozen=True)
class Step:
    """The interval between consecutive counts: `size` times the unit `noun`, as in 15 minutes.

    On a weekly schedule, a week has `per_week` steps, and a day `per_day` if every day is alike.
    """

    noun: str = "step"
    size: _StepLength = 1
    per_week: _StepLength | None = None
    per_day: _StepLength | None = None

    @property
    def unit(self) -> str:
        """The name of one step, to follow "per": "week", or "15-minute interval"."""
        return self.noun if self.size == 1 else f"{self.size}-{self.noun} interval"

    @property
    def cycles(self) -> tuple[float, ...]:
        """The calendar periods for this unit, in steps, omitting those shorter than two steps."""
        steps = [period / self.size for period in CALENDAR_PERIODS.get(self.noun, ())]
        if self.per_week and self.per_day == 1:
            steps = [self.per_week, round(self.per_week * WEEKS_PER_YEAR, 4)]
        elif self.per_week:
            steps = [self.per_day or 0, self.per_week]
        return tuple(dict.fromkeys(int(n) if n.is_integer() else n for n in steps if n >= 2))

    @property
    def days(self) -> float:
        """The mean length of a step in days, or 0 if `noun` is not a time unit."""
        if self.noun in MONTHS_PER_UNIT:
            return self.size * (MONTHS_PER_UNIT[self.noun] * DAYS_PER_YEAR / 12)
        if self.per_week:
            return 7 / self.per_week
        return self.size * (MICROSECONDS_PER_UNIT.get(self.noun, 0) / MICROSECONDS_PER_DAY)

    @property
    def duration(self) -> Step:
        """The time that one count covers, without any closed times that follow it."""
        return Step("day" if self.per_day == 1 else self.noun, self.size)

    def span(self, n_steps: float) -> str:
        """Return the duration of `n_steps` as text: "1 week", "3.5 weeks", "45 minutes"."""
        amount, noun = n_steps * self.size, self.noun
        while noun in _NEXT_SEXAGESIMAL_UNIT and 2 <= amount / 60 < np.inf:
            amount, noun = amount / 60, _NEXT_SEXAGESIMAL_UNIT[noun]
        decimals = 1 if amount < 10 else 0
        number = f"{amount:,.{decimals}f}".removesuffix(".0")
        return f"1 {noun}" if number == "1" else f"{number} {noun}s"


def get_convertible_units(noun: str) -> dict[str, int]:
    """Return the table of units that `noun` converts to exactly: in months or in microseconds."""
    return MONTHS_PER_UNIT if noun in MONTHS_PER_UNIT else MICROSECONDS_PER_UNIT


def to_largest_unit(length: int, units: dict[str, int]) -> Step:
    """Return `length` as a `Step` in the largest of `units` that divides it."""
    return next(Step(noun, length // size) for noun, size in units.items() if length % size == 0)


def is_in_year_range(numbers: Any) -> bool:
    """Return whether a number, or every number in an array, is in [MIN_YEAR, MAX_YEAR]."""
    return bool(np.min(numbers) >= MIN_YEAR and np.max(numbers) <= MAX_YEAR)


def is_scale(name: str) -> bool:
    """Return whether `name` is a valid `Timeline.scale`."""
    try:
        return name in _CONTINUOUS_SCALES or bool(parse_schedule(name))
    except ValueError:
        return False


@dataclass(frozen=True)
class Timeline:
    """A mapping from integer coordinates to times. Consecutive steps are `stride` apart.

    `scale` is "position" or "number" for plain numbers. It is "month", "day", "clock" or the name
    of a `Schedule` for coordinates that count those from the start of 1970. "clock" counts elapsed
    microseconds, and the others follow local time. Saved fits store these fields, so their meaning
    must not change. The annotated constraints are checked on loading.
    """

    scale: Annotated[str, Predicate(is_scale)] = "position"
    stride: _StepLength = 1
    step: Step = Step()
    zone: str | None = None
    day_of_month: Annotated[int, Interval(ge=1, le=31)] = 1  # Shorter months use their last day.
    # Microseconds after midnight.
    time_of_day: Annotated[int, Interval(ge=0, lt=MICROSECONDS_PER_DAY)] = 0
    numbered_weeks: bool = False
    rolls_to_weekday: bool = False  # Whether a monthly date at a weekend moves within its month.
    # The origin and step size of fractional times.
    fraction: tuple[float, Annotated[float, Gt(0)]] | None = None

    @property
    def schedule(self) -> Schedule | None:
        """The open times of each week, or None if no time is closed."""
        return None if self.scale in _CONTINUOUS_SCALES else parse_schedule(self.scale)

    def to_times(self, coordinates: np.ndarray) -> pd.Index:
        """Return the times at `coordinates`."""
        if self.fraction:
            origin, size = self.fraction
            return pd.Index(round_times(origin + size * coordinates))
        if self.scale in ("position", "number"):
            return pd.Index(coordinates)
        if self.scale == "clock":
            timestamps = pd.DatetimeIndex(coordinates.astype("M8[us]"))
            return timestamps.tz_localize("UTC").tz_convert(self.zone) if self.zone else timestamps
        if self.scale == "month":
            first_days = coordinates.astype("M8[M]").astype("M8[D]")
            last_days = (coordinates + 1).astype("M8[M]").astype("M8[D]") - np.timedelta64(1, "D")
            days = np.minimum(first_days + np.timedelta64(self.day_of_month - 1, "D"), last_days)
            if self.rolls_to_weekday:
                days = np.busday_offset(days, 0, roll="modifiedfollowing")
        elif schedule := self.schedule:
            days = schedule.to_wall_times(coordinates)
        else:
            days = coordinates.astype("M8[D]")
        local_times = pd.DatetimeIndex(days + np.timedelta64(self.time_of_day, "us"))
        is_dst = np.ones(len(local_times), dtype=bool)
        return local_times.tz_localize(self.zone, ambiguous=is_dst, nonexistent="shift_forward")

    def format_times(self, times: pd.Index) -> np.ndarray:
        """Return `times` as strings in local time, at the resolution of this timeline."""
        values = to_axis_values(times)
        if values.dtype.kind != "M" or not len(values):
            return values.astype(str)
        if self.numbered_weeks:
            return _format_weeks(values)
        if self.scale == "month" and self.day_of_month == 1 and not self.time_of_day:
            return _format_months(values, self.stride)
        if self.scale == "clock":
            return _format_timestamps(values, self.stride)
        if self.time_of_day or (self.step.per_week and self.step.per_day != 1):
            return _format_timestamps(values, MICROSECONDS_PER_DAY)
        return np.datetime_as_string(values, "D")


def _format_weeks(starts: np.ndarray) -> np.ndarray:
    """Return labels such as 2021-W53. A week belongs to the year of its fourth day."""
    fourth_day = starts.astype("M8[D]") + np.timedelta64(3, "D")
    year = fourth_day.astype("M8[Y]")
    week = (fourth_day - year).astype(np.int64) // 7 + 1
    return year.astype(str) + "-W" + np.strings.zfill(week.astype(str), 2)


def _format_months(starts: np.ndarray, step_months: int) -> np.ndarray:
    """Return labels such as 1970, 1970-Q1 or 1970-03."""
    month = starts.astype("M8[M]").astype(np.int64) % 12  # January is 0.
    if step_months % 12 == 0 and not month.any():
        return np.datetime_as_string(starts, "Y")
    if step_months == 3 and not (month % 3).any():
        return np.datetime_as_string(starts, "Y") + "-Q" + (month // 3 + 1).astype(str)
    return np.datetime_as_string(starts, "M")


def _format_timestamps(timestamps: np.ndarray, step_microseconds: int) -> np.ndarray:
    """Return labels such as 2021-03-04 13:00, with seconds or microseconds only if needed."""
    resolution = np.gcd.reduce(
        timestamps.astype("M8[us]").astype(np.int64), initial=step_microseconds
    )
    unit = "us" if resolution % 10**6 else "s" if resolution % (60 * 10**6) else "m"
    return np.strings.replace(timestamps.astype(f"M8[{unit}]").astype(str), "T", " ")


def get_zone_key(tz: Any) -> str | None:
    """Return the IANA name of the time zone `tz`, or None if it has none."""
    return getattr(tz, "key", None) or getattr(tz, "zone", None)


def round_times(times: Any) -> Any:
    """Return fractional `times` rounded to remove floating-point error, so that 0.1 * 3 is 0.3."""
    return np.round(times, 9)


def to_axis_values(times: pd.Index) -> np.ndarray:
    """Return `times` as an array of numbers, or of naive datetime64 in local time."""
    index = pd.Index(times)
    return (index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index).to_numpy()
