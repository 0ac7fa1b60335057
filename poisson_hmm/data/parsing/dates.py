"""Parse dates and timestamps in common formats. One format must match the whole column."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from poisson_hmm.data import grid
from poisson_hmm.data.columns import POSITIONAL_LOCATION, SourceLocation
from poisson_hmm.data.parsing.numbers import WEEKDAY_NAMES
from poisson_hmm.data.parsing.utc_offsets import localize_with_offsets
from poisson_hmm.data.parsing.years import expand_two_digit_years
from poisson_hmm.data.sorted_times import UnevenTimesError

_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %b", "%b %y"),
    "%G w %V %u",
)
_CLOCK_AND_OFFSET = (
    r"^(?P<clock>.*?) ?"
    r"(?:(?P<utc>Z|UTC|GMT)|(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?$"
)
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p")
_DATE_REMEDY = (
    "Write it like the other rows, or as 2021-03-04. Delete the row if it holds no count."
)

# The time of each row, and notes on the assumptions made in parsing.
ParsedTimes = tuple[pd.Index, tuple[str, ...]]


def parse_dates(
    cells: np.ndarray, location: SourceLocation
) -> tuple[pd.DatetimeIndex, tuple[str, ...]]:
    """Return the timestamps in a column, and notes on how an ambiguous format was resolved."""
    starts_with_year, has_offset = re.match(r"\d{4}\D", cells[0]), re.search(":.*[-+]", cells[0])
    if starts_with_year and not has_offset:
        with suppress(ValueError):
            dates = pd.to_datetime(cells, format="ISO8601", cache=False)
            if dates.min().year > 0:  # pandas parses an invalid "-1" as a year.
                return dates, ()
    # Dates and times of day each have few distinct values, so they are parsed separately.
    date_cells, clock_cells = _split_date_and_time(cells)
    days, notes = _infer_and_parse_dates(date_cells, location)
    elapsed, offsets = parse_times_of_day(clock_cells, location)
    if offsets.isna().all():
        return days + elapsed, notes
    if offsets.hasnans:
        i = offsets.isna().argmax()
        raise location.build_error(
            f'"{cells[i]}" has no offset from UTC, but other rows do. Add it.', i
        )
    return localize_with_offsets(days + elapsed, offsets), notes


def _split_date_and_time(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split each cell before its hour, which is the one or two digits before the first colon."""
    date_cells, clock_cells = [], []
    for cell in cells:
        colon_index = cell.find(":")
        if colon_index < 0:
            split_index = len(cell)
        elif cell[colon_index - 2 : colon_index - 1].isdigit():
            split_index = colon_index - 2
        else:
            split_index = colon_index - 1
        date_cells.append(cell[:split_index])
        clock_cells.append(cell[split_index:])
    return np.array(date_cells, dtype=object), np.array(clock_cells, dtype=object)


def parse_times_of_day(
    cells: np.ndarray, location: SourceLocation
) -> tuple[pd.TimedeltaIndex, pd.TimedeltaIndex]:
    """Return the time since midnight and the UTC offset (NaT if absent) of each time of day."""
    codes, texts = pd.factorize(cells)
    parts = pd.Series(texts, dtype=object).str.upper().str.extract(_CLOCK_AND_OFFSET)
    clock = parts["clock"].str.replace(r"\s", "", regex=True).replace("", "0:00")
    # Hours from 24 on belong to later days.
    days, hours = divmod(
        clock.str.extract(r"^(\d{1,5}):", expand=False).astype(float).fillna(0), 24
    )
    clock = clock.mask(days > 0, hours.astype(int).astype(str) + clock.str.lstrip("0123456789"))
    times = pd.Series(pd.NaT, index=clock.index, dtype="M8[us]")
    for time_format in _CLOCK_FORMATS:
        unparsed = clock[times.isna()]
        times = times.fillna(pd.to_datetime(unparsed, format=time_format, errors="coerce"))
    if times.hasnans:
        i = times.isna().to_numpy()[codes].argmax()
        raise location.build_error(f'"{cells[i]:.60}" is not a time of day. Write it as 13:00.', i)
    elapsed = pd.TimedeltaIndex(times - times.dt.normalize()) + days.to_numpy(np.int64).astype(
        "m8[D]"
    )
    minutes = 60 * parts["hours"].astype(float) + parts["minutes"].astype(float).fillna(0)
    minutes = minutes.mask(parts["sign"] == "-", -minutes).mask(parts["utc"].notna(), 0)
    return elapsed[codes], pd.to_timedelta(minutes.to_numpy(), unit="min").as_unit("us")[codes]


def _normalize_date(text: str) -> str:
    """Return only a date's numbers and month: "Monday, 1st March 2021" gives "1 mar 2021"."""
    text = re.sub(rf"\b{WEEKDAY_NAMES}\b|(?<=\d)(st|nd|rd|th|t$)", " ", text.lower())
    return " ".join(
        part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[^\W\d]+", text)
    )


def _list_candidate_formats(first_cell: str, normalized: list[str]) -> list[str]:
    """Return the formats that the column could have. `first_cell` is its first raw date."""
    excluded = set()
    # A two-digit year comes first only with hyphens, as in 21-03-04.
    if "-" not in first_cell:
        excluded.add("%y %m %d")
    if "." in first_cell:  # Dates with dots never put the month first.
        excluded |= {"%m %d %Y", "%m %d %y"}
    # "Jan 21", "Jan 22" are days with no year.
    if len(normalized) > 1 and normalized[0][:3] == normalized[1][:3]:
        excluded.add("%b %y")
    return [date_format for date_format in _DATE_FORMATS if date_format not in excluded]


def _parse_with_format(normalized: list[str], date_format: str) -> pd.DatetimeIndex:
    """Return the dates parsed with `date_format`, with NaT where it does not match."""
    days = pd.to_datetime(normalized, format=date_format, errors="coerce").as_unit("us")
    if "%y" not in date_format or days.isna().all():
        return days
    # pandas maps every two-digit year to 1969-2068, regardless of the other rows.
    years = days.year.fillna(days.year.max()).to_numpy(dtype=np.int64)
    shifts = expand_two_digit_years(years % 100) - years
    for shift in np.unique(shifts):
        days = days.where(shifts != shift, days + pd.DateOffset(years=int(shift)))
    return days


def _infer_and_parse_dates(
    cells: np.ndarray, location: SourceLocation
) -> tuple[pd.DatetimeIndex, tuple[str, ...]]:
    """Return the dates in the format that matches every cell, and notes on that choice.

    If several formats match and disagree, use the only one that gives regular steps, or else raise
    InputError.
    """
    codes, texts = pd.factorize(cells)
    normalized = [_normalize_date(text) for text in texts]
    formats = _list_candidate_formats(texts[0], normalized)
    # For speed, a format is tried on the whole column only if it matches one of the first dates.
    likely_formats = [
        date_format
        for date_format in formats
        if _parse_with_format(normalized[:20], date_format).notna().any()
    ]
    attempts = [
        _parse_with_format(normalized, date_format) for date_format in likely_formats or formats[:1]
    ]
    complete_parses = [days for days in attempts if not days.hasnans]
    if not complete_parses:
        best_attempt = min(attempts, key=lambda days: days.isna().sum())
        i = best_attempt.isna()[codes].argmax()
        problem = f'"{cells[i].strip():.60}" is not a date in the format of this column.'
        raise location.build_error(f"{problem} {_DATE_REMEDY}", i)
    is_ambiguous = np.any([days != complete_parses[0] for days in complete_parses], axis=0)
    if not is_ambiguous.any():
        return complete_parses[0][codes], ()

    regular_parses = [days for days in complete_parses if _is_regularly_spaced(days)]
    i = is_ambiguous.argmax()
    example = texts[i].strip()
    if len(regular_parses) == 1 and len(texts) > 3:  # Two or three dates can be regular by chance.
        (dates,) = regular_parses
        note = f'"{example}" was read as {dates[i]:%Y-%m-%d}, as only that gives equal steps.'
        return dates[codes], (note,)
    interpretations = " or ".join(
        sorted({f"{days[i].day} {days[i]:%B %Y}" for days in complete_parses})
    )
    raise location.build_error(
        f'"{example}" could be {interpretations}, and no other row shows whether the day comes '
        "first. Write the dates as year-month-day, such as 2021-03-04.",
        is_ambiguous[codes].argmax(),
    )


def _is_regularly_spaced(days: pd.DatetimeIndex) -> bool:
    """Return whether the dates lie on a regular grid and fill at least 80% of it."""
    days = days.unique()
    try:
        layout = grid.build_grid(days, np.zeros(len(days), dtype=np.int64), "", POSITIONAL_LOCATION)
    except UnevenTimesError:
        return False
    return bool(layout.bounds[-1] <= 1.25 * len(days))
