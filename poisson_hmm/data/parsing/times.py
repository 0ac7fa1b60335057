"""Detect the format of one or more time columns, and parse them.

Throughout, `series_codes` holds each row's series code, shape (n_rows,).
"""

import re
from itertools import chain, repeat

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation, validate_time_column
from poisson_hmm.data.parsing.dates import ParsedTimes, parse_dates, parse_times_of_day
from poisson_hmm.data.parsing.labels import get_series_codes
from poisson_hmm.data.parsing.names import CALENDAR_UNITS, classify_name
from poisson_hmm.data.parsing.numbers import compute_non_numeric_fraction
from poisson_hmm.data.parsing.periods import (
    PERIOD_UNITS,
    parse_periods,
    parse_time_component,
    split_periods,
)
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.data.parsing.utc_offsets import convert_to_zone, infer_dst_zone
from poisson_hmm.data.parsing.wide_header import (
    SERIAL_DATE_RANGE,
    has_time_of_day_prefix,
    infer_time_unit,
)
from poisson_hmm.data.parsing.years import expand_two_digit_years, parse_year_labels, unwrap_cycles
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list

_TIME_OF_DAY_COMPONENTS = ("hour", "minute", "clock")
_WORD_AND_NUMBER = re.compile(r"[^\W\d]+\W?\d+")
# A date, with any hour, minute and second.
_YYYYMMDD = re.compile(r"(1[89]|20)\d\d[01]\d[0-3]\d(([01]\d|2[0-4])([0-5]\d){0,2})?")
_UTC = re.compile(r"(?<![a-z])(utc|gmt)(?![a-z])", re.IGNORECASE)
_YYMMDD = re.compile(r"\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_YYYYMM = re.compile(r"(19|20)\d\d(0\d|1[0-2])")
# Serial dates under a name such as "date": (minimum, maximum, unit in seconds, epoch, description).
# The last two ranges both span 1985 to 2096.
_SERIAL_FORMATS = (
    (*SERIAL_DATE_RANGE, 86_400, "1899-12-30", "a spreadsheet's numbers for dates"),
    (5e8, 4e9, 1, "1970-01-01", "seconds since 1970, in UTC"),
    (5e11, 4e12, 1e-3, "1970-01-01", "milliseconds since 1970, in UTC"),
)


def parse_times(
    table: Table, columns: list[int], labels: pd.Categorical | None, timezone: str | None = None
) -> ParsedTimes:
    """Return each row's time, as an index named after `columns`, and parsing notes.

    Timestamps are returned in `timezone`, which defaults to the zone of a DataFrame's column.
    """
    for i in columns:
        if (is_empty := table.text[:, i] == "").any():
            row = " ".join(filter(None, table.text[is_empty.argmax()]))
            problem = f'"{row:.60}" has no {table.names[i]}. Fill it in, or delete the row.'
            raise table.location.build_error(problem, is_empty.argmax())
    series_codes = get_series_codes(labels, len(table.text))
    header = ", ".join(table.header[i] for i in columns if table.header[i])
    if len(columns) == 1:
        times, notes = _parse_single_column(table, columns[0], series_codes)
    else:
        times, notes = _parse_multiple_columns(table, columns, header, series_codes)
    name = times.name or header or None
    zone = timezone or table.zones.get(table.header[columns[0]])
    if zone and isinstance(times, pd.DatetimeIndex):
        # The note on Unix times, or the header, may say that naive times are in UTC.
        if not times.tz and _UTC.search(" ".join([header, *notes])):
            times = times if times.is_normalized else times.tz_localize("UTC")
        times = convert_to_zone(times, zone, series_codes, table.location)
    else:
        times, zone_notes = infer_dst_zone(times, series_codes)
        notes += zone_notes
    return validate_time_column(times, len(times), table.location).rename(name), notes


def _parse_multiple_columns(
    table: Table, columns: list[int], header: str, series_codes: np.ndarray
) -> ParsedTimes:
    """Return the times given by a year and a period, or by a date and a time of day."""
    units = [_infer_time_component(table, i) for i in columns]
    if units[0] == "year" and len(units) > 2:  # Unrecognised names follow the order of a timestamp.
        by_position = chain(("year", "month", "day", "hour", "minute"), repeat(""))
        units = [unit or default for unit, default in zip(units, by_position, strict=False)]
    components = dict(zip(units, table.text[:, columns].T, strict=True))
    if len(components) == len(columns):
        for unit in PERIOD_UNITS:
            if set(components) == {"year", unit}:
                return parse_periods(
                    components["year"], components[unit], unit, header, series_codes, table.location
                )
        if set(components).difference(_TIME_OF_DAY_COMPONENTS) in (
            {"date"},
            {"year", "month", "day"},
        ):
            return _assemble_dates(components, table.location)
    raise table.location.build_error(
        f"the columns {format_quoted_list([table.names[i] for i in columns])} do not make a time. "
        f"Give {format_option('time')} one column, or columns named as in year,week or "
        "year,month,day or date,hour."
    )


def _infer_time_component(table: Table, column: int) -> str:
    """Return the time component in `column`, such as "date", "week" or "clock", or ""."""
    first_cell, name = table.text[0, column], table.header[column]
    if has_time_of_day_prefix(first_cell):
        return "clock"
    if re.search(r"\d\W\w+\W+\d", first_cell):  # Three parts, as in 4-Mar-2021.
        return "date"
    if parse_year_labels([first_cell]) is not None:
        return "year"
    name_type = classify_name(name)
    if name_type == "time" and re.fullmatch(r"\d\d?", first_cell):
        return "day"  # A "date" beside a year and a month.
    if name_type:
        return name_type
    for unit in reversed(CALENDAR_UNITS):  # The finest first: "report_week_in_year" holds weeks.
        if unit in name.lower():
            return unit
    return "year" if re.fullmatch(r"[12]\d{3}", first_cell) else ""


def _assemble_dates(components: dict[str, np.ndarray], location: SourceLocation) -> ParsedTimes:
    """Return timestamps from a date, or a year, month and day, plus any time of day."""
    if "date" in components:
        dates = components["date"]
    else:
        numbers = [
            parse_time_component(components[unit], unit, location)
            for unit in ("year", "month", "day")
        ]
        dates = np.array(list(map("{}-{}-{}".format, *numbers, strict=True)), dtype=object)
    times, notes = parse_dates(dates, location)
    for unit in ("hour", "minute"):
        if unit in components:
            times += pd.to_timedelta(
                parse_time_component(components[unit], unit, location), unit=unit
            )
    if "clock" in components:
        since_midnight, _ = parse_times_of_day(components["clock"], location)
        times += since_midnight
    return times, notes


def _parse_single_column(table: Table, column: int, series_codes: np.ndarray) -> ParsedTimes:
    """Return the times in one column, using the first format that matches its cells."""
    cells, name, location = table.text[:, column], table.header[column], table.location
    if has_time_of_day_prefix(cells[0]):
        since_midnight, _ = parse_times_of_day(cells, location)
        minutes = since_midnight.total_seconds().to_numpy() / 60
        times, notes = _unwrap_in_file_order(minutes, "clock", table, column, series_codes)
        return times.rename("minute"), ("Times of day were read as minutes after midnight.", *notes)
    if (years := parse_year_labels(cells)) is not None:
        return pd.Index(years, name="year"), (f'"{cells[0]}" was read as the year {years[0]}.',)
    sample = cells[:: len(cells) // 50 + 1]
    if (dates := _expand_compact_dates(cells, sample, name)) is not None:
        return parse_dates(dates, location)
    if periods := split_periods(cells, name, location):
        return parse_periods(*periods, name, series_codes, location)

    unit = classify_name(name)
    if unit == "month" and all(infer_time_unit(cell) == "month" for cell in sample):  # "Jan", "Feb"
        return _unwrap_in_file_order(
            parse_time_component(cells, unit, location), unit, table, column, series_codes
        )
    if unit in CALENDAR_UNITS and _has_common_word_prefix(cells, sample):
        numbers = np.array([int(re.sub(r"\D", "", cell) or 0) for cell in cells])
        return _unwrap_in_file_order(numbers, unit, table, column, series_codes)
    if compute_non_numeric_fraction(sample) < 0.5:
        numbers = table.parse_numeric_column(column, "time")
        return _parse_serial_dates(numbers, name) or _unwrap_in_file_order(
            numbers, unit, table, column, series_codes
        )
    return parse_dates(cells, location)


def _has_common_word_prefix(cells: np.ndarray, sample: np.ndarray) -> bool:
    """Return whether every cell is the same word with a number, as "Week 1" and "Week 2" are."""
    if not all(map(_WORD_AND_NUMBER.fullmatch, sample)):
        return False
    return len({re.sub(r"\d", "", cell) for cell in cells}) == 1


def _unwrap_in_file_order(
    numbers: np.ndarray, unit: str, table: Table, column: int, series_codes: np.ndarray
) -> ParsedTimes:
    """Return times that have no year, unwrapped wherever the rows pass the end of a cycle."""
    unwrapped = unwrap_cycles(numbers, unit, series_codes)
    if unwrapped is None or _has_label_change_at_wraps(numbers, unwrapped, table):
        return pd.Index(numbers), ()
    first_wrap = (unwrapped != numbers).argmax()
    return pd.Index(unwrapped), (
        "The times carry no year or date, so they keep the order of the file: "
        f'"{table.text[first_wrap, column]}" in its second round is numbered '
        f"{unwrapped[first_wrap]:g}.",
    )


def _has_label_change_at_wraps(numbers: np.ndarray, unwrapped: np.ndarray, table: Table) -> bool:
    """Return whether `numbers` repeat, and some column changes exactly where they wrap around.

    Such a column labels different series or years, so the cycles must not be concatenated.
    """
    is_shifted = unwrapped != numbers
    has_repeats = numbers[is_shifted.argmax()] in numbers[~is_shifted]
    is_wrap = np.diff(unwrapped - numbers) != 0
    cell_changes = table.text[1:] != table.text[:-1]
    has_matching_column = (cell_changes == is_wrap[:, None]).all(axis=0).any()
    # If half of the rows wrap around, a column could match by chance.
    return bool(has_repeats and has_matching_column and is_wrap.mean() < 0.5)


def _expand_compact_dates(cells: np.ndarray, sample: np.ndarray, name: str) -> np.ndarray | None:
    """Return 20210104, 2021010413, or 210104 under a date-like `name`, delimited; or else None."""
    # A few invalid dates get their own error, and must not turn the others into Unix times.
    if np.mean([bool(_YYYYMMDD.fullmatch(cell)) for cell in sample]) >= 0.75:
        return np.array(
            [f"{x[:4]}-{x[4:6]}-{x[6:8]} {x[8:10]:0>2}:{x[10:12]:0>2}:{x[12:]:0>2}" for x in cells],
            dtype=object,
        )
    has_date_name = classify_name(name) == "day" or re.search(
        "date|datum|fecha", name, re.IGNORECASE
    )
    if (
        has_date_name
        and all(map(_YYMMDD.fullmatch, cells))
        and not all(map(_YYYYMM.fullmatch, cells))
    ):
        years = expand_two_digit_years(np.array([int(cell[:2]) for cell in cells]))
        dates = [f"{year}-{cell[2:4]}-{cell[4:]}" for year, cell in zip(years, cells, strict=True)]
        return np.array(dates, dtype=object)
    return None


def _parse_serial_dates(numbers: np.ndarray, name: str) -> ParsedTimes | None:
    """Return spreadsheet or Unix serial numbers as dates, or None unless name and range match."""
    if not re.search("date|time|datum|day|week|month", name, re.IGNORECASE):
        return None
    # Integers under "time" may be step indices, which can reach the range of spreadsheet dates.
    may_be_step_index = name.lower() == "time" and not (numbers % 1).any()
    for low, high, unit_seconds, epoch, description in (
        _SERIAL_FORMATS[1:] if may_be_step_index else _SERIAL_FORMATS
    ):
        if low < numbers.min() and numbers.max() < high:
            seconds = np.rint(numbers * unit_seconds).astype("m8[s]")
            note = f"The times were read as {description}."
            return pd.DatetimeIndex(np.datetime64(epoch) + seconds), (note,)
    return None
