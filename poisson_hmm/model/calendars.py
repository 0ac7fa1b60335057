"""Recurring special days, defined by date, weekday, Easter, day of the month or a country's law."""

import calendar
import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from annotated_types import Interval
lazy import holidays

LEAP_YEAR = 2000  # contains every calendar date
# The value of a special-day column on matching days. It doubles the prior standard deviation of
# the effect, because a closure divides the mean by hundreds.
SPECIAL_DAY_INDICATOR = 2.0
WEEK_ORDINALS = {(1, 7): "first", (8, 14): "second", (15, 21): "third", (22, 28): "fourth"}
EASTER_NAMES = {-2: "Good Friday", 0: "Easter Sunday", 1: "Easter Monday"}

_MonthDay = Annotated[int, Interval(ge=101, le=1231)]  # 100 * month + day


class CalendarFeatures(NamedTuple):
    """Calendar features of days, each shape (n_days,). `date` is 100 * month + day, as in 1225."""

    date: np.ndarray
    weekday: np.ndarray  # 0 for Monday
    easter_offset: np.ndarray  # days since the Western Easter Sunday of the same year
    month_end_offset: np.ndarray  # -1 for the last day of a month
    day: np.ndarray  # datetime64, by the local clock
    step_days: float  # the number of days, from each `day` on, that one step covers

    @classmethod
    def from_times(cls, times: pd.DatetimeIndex, step_days: float = 1) -> CalendarFeatures:
        """Return the calendar features of `times`."""
        years, year_indices = np.unique(times.year, return_inverse=True)
        easter_day_of_year = np.array(
            [(pd.Timestamp(year, 1, 1) + pd.offsets.Easter()).day_of_year for year in years]
        )
        return cls(
            np.asarray(100 * times.month + times.day),
            np.asarray(times.day_of_week),
            np.asarray(times.day_of_year) - easter_day_of_year[year_indices],
            np.asarray(times.day - times.days_in_month - 1),
            times.tz_localize(None).to_numpy().astype("M8[D]"),
            step_days,
        )


LEAP_YEAR_FEATURES = CalendarFeatures.from_times(pd.date_range(str(LEAP_YEAR), periods=366))


def get_month_length(month: int) -> int:
    """Return the number of days in `month` in a leap year."""
    return calendar.monthrange(LEAP_YEAR, month)[1]


def _is_in_cyclic_range(keys: np.ndarray, first: int, last: int) -> np.ndarray:
    """Return a mask of `keys` in [`first`, `last`], wrapping around if `last` < `first`."""
    if first <= last:
        return (first <= keys) & (keys <= last)
    return (first <= keys) | (keys <= last)


@dataclass(frozen=True)
class Dates:
    """The dates from `first` to `last`, which may span the new year, or one `weekday` among them.

    For example, the Thursday from 1122 to 1128 is the fourth Thursday of November.
    """

    first: _MonthDay
    last: _MonthDay
    weekday: Annotated[int, Interval(ge=0, le=6)] | None = None

    @property
    def name(self) -> str:
        if self.weekday is None:
            return self._range_label
        weekday, month = calendar.day_name[self.weekday], calendar.month_name[self.first // 100]
        if self.week_of_month:
            return f"{self.week_of_month} {weekday} of {month}"
        return f"{weekday} in {self._range_label}"

    @property
    def _range_label(self) -> str:
        """The date range as text, such as "19 to 25 December"."""
        (month, day), (last_month, last_day) = divmod(self.first, 100), divmod(self.last, 100)
        first, last = calendar.month_name[month], calendar.month_name[last_month]
        if (day, last_day) == (1, get_month_length(last_month)):
            return first if month == last_month else f"{first} to {last}"
        if self.first == self.last:
            return f"{day} {first}"
        if month == last_month and day < last_day:
            return f"{day} to {last_day} {last}"
        return f"{day} {first} to {last_day} {last}"

    @property
    def week_of_month(self) -> str | None:
        """ "first" to "fourth", or "last", if the range is that week of a month; otherwise None."""
        month, day = divmod(self.first, 100)
        end = get_month_length(month)
        return (WEEK_ORDINALS | {(end - 6, end): "last"}).get((day, self.last - 100 * month))

    @cached_property
    def n_days(self) -> int:
        """The maximum number of matching days in a year."""
        n_dates = int(_is_in_cyclic_range(LEAP_YEAR_FEATURES.date, self.first, self.last).sum())
        return n_dates if self.weekday is None else int(np.ceil(n_dates / 7))

    def match_days(self, days: CalendarFeatures) -> np.ndarray:
        """Return a mask of the matching `days`, shape (n_days,)."""
        is_in_range = _is_in_cyclic_range(days.date, self.first, self.last)
        return is_in_range if self.weekday is None else is_in_range & (days.weekday == self.weekday)


def _format_easter_offset(offset_days: int) -> str:
    """Return the name of the day `offset_days` after Easter Sunday."""
    weekday = calendar.day_name[(calendar.SUNDAY + offset_days) % 7]
    distance = "the day" if abs(offset_days) == 1 else f"{abs(offset_days)} days"
    direction = "before" if offset_days < 0 else "after"
    return EASTER_NAMES.get(offset_days, f"{weekday} {distance} {direction} Easter")


@dataclass(frozen=True)
class EasterDays:
    """The days from `earliest` to `latest` after Easter Sunday. Good Friday is -2."""

    earliest: int
    latest: int

    @property
    def name(self) -> str:
        return " to ".join(
            _format_easter_offset(day) for day in sorted({self.earliest, self.latest})
        )

    @property
    def n_days(self) -> int:
        return self.latest - self.earliest + 1

    def match_days(self, days: CalendarFeatures) -> np.ndarray:
        """Return a mask of the matching `days`, shape (n_days,)."""
        return (self.earliest <= days.easter_offset) & (days.easter_offset <= self.latest)


@dataclass(frozen=True)
class DaysOfMonth:
    """The days from `first_day` to `last_day` of every month. Negative ones count from its end."""

    first_day: int
    last_day: int

    @property
    def name(self) -> str:
        if self.first_day < 0:
            days = "day" if self.first_day == -1 else f"{-self.first_day} days"
            return f"month's last {days}"
        days = " to ".join(str(day) for day in dict.fromkeys([self.first_day, self.last_day]))
        return f"month's day {days}"

    @cached_property
    def n_days(self) -> int:
        """The number of matching days in a leap year."""
        return int(self.match_days(LEAP_YEAR_FEATURES).sum())

    def match_days(self, days: CalendarFeatures) -> np.ndarray:
        """Return a mask of the matching `days`, shape (n_days,)."""
        keys = days.month_end_offset if self.first_day < 0 else days.date % 100
        return _is_in_cyclic_range(keys, self.first_day, self.last_day)


@cache
def get_country_holidays(country: str, year: int) -> dict[str, list[np.datetime64]]:
    """Return the days of each public holiday of `country` in `year`, by English name.

    `country` is an ISO 3166 code, with an optional subdivision, as in "NL" or "DE-BY". Remarks in
    brackets are dropped, so that a substitute day counts as the holiday that it replaces.
    """
    code, _, subdivision = country.partition("-")
    public = holidays.country_holidays(code, subdivision or None, year, language="en_US")
    days: dict[str, list[np.datetime64]] = {}
    for day in sorted(public):
        for name in public.get_list(day):
            days.setdefault(re.sub(r"\s*\(.*\)$", "", name), []).append(np.datetime64(day))
    return days


@dataclass(frozen=True)
class PublicHoliday:
    """The holiday of this `name` in the calendar of `country`."""

    country: str
    name: str

    def match_days(self, days: CalendarFeatures) -> np.ndarray:
        """Return the share of the holiday that each step holds, or 1 on its days if steps are
        no longer than a day. The shape is (n_days,).
        """
        years = np.unique(days.day.astype("M8[Y]")).astype(int) + 1970
        by_year = [
            get_country_holidays(self.country, int(year)).get(self.name, [])
            for year in np.union1d(years, years + 1)
        ]
        dates = np.array([day for year in by_year for day in year], dtype="M8[D]")
        if days.step_days <= 1:
            return np.isin(days.day, dates)
        shares = np.cumsum([0, *(1 / len(year) for year in by_year for _ in year)])
        start, stop = days.day, days.day + np.timedelta64(int(days.step_days), "D")
        if days.step_days > 28:  # whole months, whichever day dates them
            start = days.day.astype("M8[M]")
            stop = start + np.timedelta64(round(days.step_days / 30.5), "M")
        first, last = dates.searchsorted(np.array([start, stop], dtype="M8[D]"))
        return shares[last] - shares[first]


SpecialDays = Dates | EasterDays | DaysOfMonth | PublicHoliday
