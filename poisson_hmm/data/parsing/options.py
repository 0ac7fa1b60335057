"""Validate the options that declare rows to be counts, cumulative totals or single events."""

import re
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

from poisson_hmm.data.timeline import Step, Timeline, get_convertible_units, to_largest_unit
from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import InputError, validate_integer

_UNIT_ALIASES = {
    "second": "s sec",
    "minute": "min",
    "hour": "h hr hourly",
    "day": "d daily",
    "week": "w wk weekly",
    "month": "mo monthly",
    "quarter": "q quarterly",
    "year": "y yr yearly",
}
_UNIT_BY_ALIAS = {
    word: noun for noun, words in _UNIT_ALIASES.items() for word in (noun, *words.split())
}
_NUMBER = re.compile(r"\d{0,15}\.?\d{1,15}")
_SIZE_AND_UNIT = re.compile(r"(?P<size>\d{1,4})?[ -]*(?P<unit>[a-z]+?)s?")

EVENTS_HINT = (
    f"If each row is one event, give {format_option('events', True)} and {format_option('per')}."
)
ABSENT_HINT = (
    f"Give {format_option('absent', 'zero')} if nothing happened then, or "
    f"{format_option('absent', 'missing')} if nobody counted."
)

# The width of a bin: a calendar Step, or a number in the units of numeric times.
BinWidth = Step | float


@dataclass(frozen=True)
class RowOptions:
    """The options of `read_counts` with these names. Each is None if it was not given."""

    per: BinWidth | None
    events: bool | None
    cumulative: bool | None
    absent: str | None
    incomplete: int | None
    timezone: str | None
    timeline: Timeline | None  # That of `like`.


def parse_row_options(
    per: Any = None,
    events: Any = None,
    cumulative: Any = None,
    absent: Any = None,
    incomplete: Any = None,
    timezone: Any = None,
    timeline: Timeline | None = None,
) -> RowOptions:
    """Return validated RowOptions. Raise InputError for an invalid value or combination."""
    for name, value in {"events": events, "cumulative": cumulative}.items():
        if value not in (None, True, False):
            raise InputError(f"{format_option(name)} is {value!r}. Give True or False.")
    if absent not in (None, "zero", "missing"):
        raise InputError(f'{format_option("absent")} is {absent!r}. Give "zero" or "missing".')
    if timezone is not None:
        try:
            timezone = ZoneInfo(str(timezone)).key
        except KeyError, ValueError, OSError:
            raise InputError(
                f"{format_option('timezone')} is {timezone!r}. Give an IANA name, such as "
                "Europe/Berlin or America/New_York."
            ) from None
    if events and cumulative:
        both = f"{format_option('events', True)} and {format_option('cumulative', True)}"
        raise InputError(f"Rows cannot be both events and running totals. Give one of {both}.")
    if events and per is None:
        raise InputError(
            f"Events are counted over steps of time. Give one, as in {format_option('per', 'day')}."
        )
    return RowOptions(
        per=None if per is None else _parse_bin_width(per),
        events=None if events is None else bool(events),
        cumulative=None if cumulative is None else bool(cumulative),
        absent=absent,
        timezone=timezone,
        timeline=timeline,
        incomplete=None if incomplete is None else validate_integer(incomplete, "incomplete", 0),
    )


def _parse_bin_width(per: Any) -> BinWidth:
    """Return `per` as a positive number, or as a Step if it has a unit, as "15min" has."""
    text = str(per).strip().lower()
    if _NUMBER.fullmatch(text) and float(text) > 0:
        return float(text)
    if match := _SIZE_AND_UNIT.fullmatch(text):
        noun, size = _UNIT_BY_ALIAS.get(match["unit"]), int(match["size"] or 1)
        if noun and size > 0:
            return _simplify_step(noun, size)
    raise InputError(
        f"{format_option('per')} is {per!r}. Give hour, day, week, month, quarter or year, a "
        "length such "
        'as "15min" or "2 weeks", or a number if the times are numbers.'
    )


def _simplify_step(noun: str, size: int) -> Step:
    """Return `size` units of `noun` as a Step in the largest exact unit: 60 minutes is 1 hour."""
    units = dict(get_convertible_units(noun))
    if noun != "week":  # Steps of seven days start with the data, but weeks start on a Monday.
        units.pop("week", None)
    return to_largest_unit(size * units[noun], units)
