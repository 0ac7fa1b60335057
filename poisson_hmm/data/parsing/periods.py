"""Parse times given as a year and a week, month or quarter, in one column or two."""

import calendar
import re

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.parsing.dates import ParsedTimes
from poisson_hmm.data.parsing.names import UNIT_BY_LETTER, classify_name
from poisson_hmm.data.parsing.numbers import to_number, to_numbers
from poisson_hmm.data.parsing.years import infer_calendar_years, parse_year_labels
from poisson_hmm.data.timeline import MONTHS_PER_UNIT

PERIOD_UNITS = ("week", "month", "quarter")
_RANGE_BY_UNIT = {
    "year": (1000, 2999),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
}
_MONTH_NUMBERS = {name[:3].lower(): str(i) for i, name in enumerate(calendar.month_name) if name}
_UNIT_BEFORE_NUMBER = re.compile(r"^(week|wk|month|day|hour|[wqm])[\W_]?(?=\d)")
_YEAR_AND_PART = re.compile(
    r"(?P<year>\d{4})\W{0,2}(?P<unit>week|[wqm])?\W?(?P<part>\d\d?)", re.IGNORECASE
)
_QUARTER_FIRST = re.compile(r"([Qq]\d)\W(\d{4})")
# For each calendar: the first day of the week, and the pandas frequency string.
_WEEK_CALENDARS = {"ISO": ("Mon", "W-SUN"), "MMWR": ("Sun", "W-SAT")}


def parse_time_component(cells: np.ndarray, unit: str, location: SourceLocation) -> np.ndarray:
    """Return the integer value of each `unit` (year, month, ...) from "3", "Week 3" or "March"."""
    codes, texts = pd.factorize(cells)
    normalized = [_UNIT_BEFORE_NUMBER.sub("", text.lower()) for text in texts]
    if unit == "month":
        normalized = [_MONTH_NUMBERS.get(text[:3], text) for text in normalized]
    numbers = to_numbers(normalized)
    low, high = _RANGE_BY_UNIT[unit]
    if (is_invalid := ~np.isin(numbers, np.arange(low, high + 1))).any():
        i = is_invalid[codes].argmax()
        problem = f'the {unit} is "{cells[i]:.60}". Give a number from {low} to {high}.'
        raise location.build_error(problem, i)
    return numbers.astype(np.int64)[codes]


def split_periods(
    cells: np.ndarray, name: str, location: SourceLocation
) -> tuple[np.ndarray, np.ndarray, str] | None:
    """Return the years, period numbers and unit of cells such as 2021-W05, Q1 2021 or 202105.

    Return None if the column is not in such a format. `name` is its header.
    """

    def match_period(cell: str) -> re.Match[str] | None:
        return _YEAR_AND_PART.fullmatch(_QUARTER_FIRST.sub(r"\2\1", cell))

    if not (first_match := match_period(cells[0])):
        return None
    cell_matches = [match_period(cell) for cell in cells]
    matches = [match for match in cell_matches if match]
    years = np.array([int(match["year"]) for match in matches])
    parts = np.array([int(match["part"]) for match in matches])
    name_type = classify_name(name)
    if not np.isnan(to_number(cells[0])):  # 202105 and 2021.05 may be plain numbers.
        all_padded = all(match and len(match["part"]) == 2 for match in cell_matches)
        max_part = 12 if "." in cells[0] and name_type != "week" else 53
        are_years = years.min() >= 1800 and years.max() < 2200
        if not (all_padded and are_years and parts.min() >= 1 and parts.max() <= max_part):
            return None
    if None in cell_matches:
        i = cell_matches.index(None)
        problem = f'"{cells[i]:.60}" is not written like "{cells[0]}". Correct or delete the row.'
        raise location.build_error(problem, i)

    if first_match["unit"]:
        unit = UNIT_BY_LETTER[first_match["unit"][0].lower()]
    elif name_type in PERIOD_UNITS:
        unit = name_type
    else:  # One or two numbers above 12 are mistyped months.
        unit = "week" if len(set(parts[parts > 12])) > 2 else "month"
    return years.astype(str), parts.astype(str), unit


def parse_periods(
    year_cells: np.ndarray,
    part_cells: np.ndarray,
    unit: str,
    name: str,
    series_codes: np.ndarray,
    location: SourceLocation,
) -> ParsedTimes:
    """Return the weeks, or the first days of the months or quarters, and parsing notes.

    `part_cells` holds the number of each `unit` within its year, and `name` is the header.
    """
    parts = parse_time_component(part_cells, unit, location)
    labelled_years = parse_year_labels(year_cells)
    # A year such as 2019/20 has been parsed as its starting year.
    is_named_by_start = (
        labelled_years is not None and re.search(r"\d\W\d", year_cells[0]) is not None
    )
    if labelled_years is None:
        labelled_years = parse_time_component(year_cells, "year", location)
    years = infer_calendar_years(labelled_years, parts, unit, series_codes, is_named_by_start)
    notes: tuple[str, ...] = ()
    if (is_shifted := years != labelled_years).any():
        i = is_shifted.argmax()
        notes += (
            f"By the order of the rows, {unit} {parts[i]} of {year_cells[i]} was read as in "
            f"{years[i]}.",
        )
    if unit != "week":
        months = 12 * (years - 1970) + MONTHS_PER_UNIT[unit] * (parts - 1)
        return pd.DatetimeIndex(months.astype("M8[M]").astype("M8[s]")), notes
    weeks = _build_week_index(
        years, parts, bool(re.search("mmwr|cdc", name, re.IGNORECASE)), location
    )
    if weeks.freqstr == "W-SAT":
        notes += ("Weeks start on Sunday (MMWR weeks).",)
    return weeks, notes


def _build_week_index(
    years: np.ndarray, week_numbers: np.ndarray, is_mmwr: bool, location: SourceLocation
) -> pd.PeriodIndex:
    """Return ISO weeks, or MMWR weeks if `is_mmwr` or the years with a week 53 imply them."""
    expected, other = ("MMWR", "ISO") if is_mmwr else ("ISO", "MMWR")
    weeks, is_valid = _compute_calendar_weeks(expected, years, week_numbers)
    other_weeks, other_is_valid = _compute_calendar_weeks(other, years, week_numbers)
    if is_valid.all():
        # The wrong calendar has a week 53 in some year that lacks one, and so adds a false gap.
        is_shorter = np.ptp(other_weeks.asi8) < np.ptp(weeks.asi8)
        is_better_fit = other_is_valid.all() and is_shorter and (week_numbers == 53).any()
        return other_weeks if is_better_fit and not is_mmwr else weeks
    if other_is_valid.all():
        return other_weeks
    i = is_valid.argmin()
    raise location.build_error(
        f"{years[i]} has no week 53 in the {expected} calendar. Add its count to week 1 of "
        f"{years[i] + 1}, or give the date on which each week starts.",
        i,
    )


def renumber_weeks(starts: pd.DatetimeIndex, first_day: str) -> pd.DatetimeIndex:
    """Return the starts of the weeks that have the same numbers as `starts`, in the calendar whose
    weeks begin on `first_day`, "Monday" or "Sunday". A week 53 that it lacks is NaT.
    """
    fourth_days = starts + pd.Timedelta(days=3)
    years, numbers = fourth_days.year.to_numpy(np.int64), (fourth_days.day_of_year + 6) // 7
    system = "MMWR" if first_day == "Sunday" else "ISO"
    weeks, is_valid = _compute_calendar_weeks(system, years, numbers.to_numpy(np.int64))
    return weeks.to_timestamp().where(is_valid).rename(starts.name)


def _compute_calendar_weeks(
    system: str, years: np.ndarray, week_numbers: np.ndarray
) -> tuple[pd.PeriodIndex, np.ndarray]:
    """Return the weeks in calendar `system`, "ISO" or "MMWR", and a mask of those that exist.

    In both calendars, week 1 contains 4 January, and a week belongs to the year of its fourth day.
    """
    first_day, frequency = _WEEK_CALENDARS[system]
    year, three_days = (years - 1970).astype("M8[Y]"), np.timedelta64(3, "D")
    fourth_of_january = year.astype("M8[D]") + three_days
    starts = np.busday_offset(
        fourth_of_january, week_numbers - 1, roll="backward", weekmask=first_day
    )
    is_valid = (starts + three_days).astype("M8[Y]") == year
    return pd.DatetimeIndex(starts.astype("M8[s]")).to_period(frequency), is_valid
