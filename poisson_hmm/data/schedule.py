"""Weekly schedules: the days, or the days and hours, on which there is a count."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from poisson_hmm.formatting import listed

# Weeks are counted from the start of 1970, which was a Thursday.
_DAY_NAMES = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
_DAY, WEEK = 86_400_000_000, 604_800_000_000  # microseconds
_ALIASES = {"working day": "Thursday,Friday,Monday,Tuesday,Wednesday"}


@dataclass(frozen=True)
class Schedule:
    """The open times of every week, as increasing microseconds from Thursday 00:00, local time."""

    offsets: tuple[int, ...]

    @property
    def name(self) -> str:
        """The text that identifies this schedule, as `parse_schedule` reads it."""
        days, times = np.divmod(self.offsets, _DAY)
        name = ",".join(
            f"{_DAY_NAMES[day]} {pd.Timestamp(time, unit='us').time()}".removesuffix(" 00:00:00")
            for day, time in zip(days, times, strict=True)
        )
        return next((alias for alias, text in _ALIASES.items() if text == name), name)

    def describe(self) -> str:
        """Return text such as "on Tuesday and Thursday, between 09:00 and 16:00"."""
        days, times = np.divmod(self.offsets, _DAY)
        names = [_DAY_NAMES[day] for day in (4, 5, 6, 0, 1, 2, 3) if day in days]
        first, last = pd.to_datetime([times.min(), times.max()], unit="us").strftime("%H:%M")
        parts = [f"on {listed(names)}"] * (len(names) < 7)
        return ", ".join(parts + [f"between {first} and {last}"] * (first != last))

    def is_open(self, times: pd.DatetimeIndex) -> np.ndarray:
        """Return a mask of the `times` that are in this schedule, by their own clock."""
        return np.isin(to_wall_microseconds(times) % WEEK, self.offsets)

    def to_wall_times(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the local datetime64 of the open times with these indices, counted from 1970."""
        weeks, indices = np.divmod(coordinates, len(self.offsets))
        return (weeks * WEEK + np.array(self.offsets)[indices]).astype("M8[us]")

    def to_coordinates(self, wall_times: np.ndarray) -> np.ndarray:
        """Return the index of the first open time at or after each local time in microseconds."""
        weeks, offsets = np.divmod(wall_times, WEEK)
        return weeks * len(self.offsets) + np.searchsorted(self.offsets, offsets)


def to_wall_microseconds(times: pd.DatetimeIndex) -> np.ndarray:
    """Return `times` as microseconds from the start of 1970, by their own clock."""
    return times.tz_localize(None).as_unit("us").asi8


@cache
def parse_schedule(name: str) -> Schedule:
    """Return the schedule with this `name`. Raise `ValueError` if there is none."""
    offsets = set()
    for entry in _ALIASES.get(name, name).split(","):
        day, _, time = entry.partition(" ")
        offsets.add(_DAY_NAMES.index(day) * _DAY + pd.Timedelta(time or 0).value // 1000)
    return Schedule(tuple(sorted(offsets)))
