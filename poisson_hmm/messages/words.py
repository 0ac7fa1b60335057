"""Formatting of model names, times, series, ratios and units for sentences (`ph.words`)."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import (
    counted,
    format_fixed,
    format_number,
    format_number_range,
    format_percent,
    format_with_interval,
    listed,
    to_sentence_case,
)

__all__ = [
    "counted",
    "format_approximate",
    "format_cycle_position",
    "format_fixed",
    "format_number",
    "format_number_range",
    "format_percent",
    "format_time_phrase",
    "format_with_interval",
    "get_rate_unit",
    "listed",
    "the",
    "to_sentence_case",
    "when",
]

MAX_LISTED_ITEMS = 3  # events, changes or series, in one sentence

# A population is a stock, so its rate is also per time step. An exposure such as hours, tests or
# person-years is a flow, so its rate needs no time unit.
_POPULATION_PATTERN = re.compile(
    r"(.*[ _.])?(pop|population|people|persons|residents|inhabitants|employees|staff|households)"
    r"([ _.]?(size|total|\d+))?",
    re.IGNORECASE,
)


def format_approximate(value: float) -> str:
    """Format `value` to two significant digits: "0.93", "9" or "22,000"."""
    return re.sub(r"\.0+$", "", format_number(float(f"{value:.2g}"), 2))


def format_change_size(ratio: float) -> str:
    """Format `ratio` as the magnitude of a change: "21%" or "a factor of 3.5"."""
    if ratio >= 2:
        return f"a factor of {format_approximate(ratio)}"
    if 0 < ratio <= 0.005:  # two digits would round this to 100%
        return "over 99%"
    return f"{format_approximate(100 * abs(ratio - 1))}%"


def format_change(ratio: float) -> str:
    """Format `ratio` as a change with its direction, as in "rose by 21%"."""
    return f"{'rose' if ratio > 1 else 'fell'} by {format_change_size(ratio)}"


def format_doubling(counts: Counts, log_slope: float) -> str:
    """Format a growth of `log_slope` per step, as in "doubling about every 2 weeks"."""
    span = counts.step.span(np.log(2) / abs(log_slope)).removeprefix("1 ")
    return f"{'doubling' if log_slope > 0 else 'halving'} about every {span}"


def the(model: str) -> str:
    """Return the name `model` with its article: "the 2-state HMM", but "one Poisson rate"."""
    return model if model.startswith("one ") else f"the {model}"


def format_truncated_list(items: Sequence[str], max_items: int) -> str:
    """Join the first `max_items` items and count the rest, as in "a, b and 7 more"."""
    if len(items) <= max_items:
        return listed(items)
    return listed([*items[:max_items], f"{len(items) - max_items:,} more"])


def when(counts: Counts, first: object, last: object | None = None) -> str:
    """Format a time or a span, without a preposition: "1970-03" or "steps 85 to 90"."""
    start, end = counts.format_times(pd.Index([first, first if last is None else last]))
    times = str(start) if start == end else f"{start} to {end}"
    is_numeric = counts.timeline.scale in ("position", "number")
    if not is_numeric or counts.step.noun == "year":
        return times
    noun = counts.step.noun if counts.step.size == 1 else "interval"
    return f"{noun} {times}" if start == end else f"{noun}s {times}"


def _uses_month_names(counts: Counts) -> bool:
    """Return whether the times of `counts` are formatted with month names."""
    is_dated = isinstance(counts.index, pd.DatetimeIndex) and not counts.timeline.numbered_weeks
    return is_dated and counts.step.noun not in ("year", "quarter")


class _DateParts(NamedTuple):
    """The formatted components of a time. Those finer than the time step are empty."""

    clock: str
    day: str
    month: str
    year: str

    def __str__(self) -> str:
        date = " ".join(filter(None, [self.day, self.month, self.year]))
        return " on ".join(filter(None, [self.clock, date]))


def _split_date(counts: Counts, time: Any, by_month: bool = False) -> _DateParts:
    """Return the components of `time`, down to the time step or, if `by_month`, the month."""
    month, year = time.month_name(), str(time.year)
    if by_month or counts.step.noun == "month":
        return _DateParts("", "", month, year)
    clock = when(counts, time).partition(" ")[2] if counts.step.days < 1 else ""
    return _DateParts(clock, str(time.day), month, year)


def _drop_shared_parts(start: _DateParts, end: _DateParts) -> _DateParts:
    """Return `start` without the components that `end` repeats: "4" in "4 to 9 March 2021"."""
    if start.year != end.year:
        return start
    if (start.day, start.month) == (end.day, end.month):
        return start._replace(day="", month="", year="")
    if start.month == end.month and not start.clock:  # "22:00 on 4" would need its month
        return start._replace(month="", year="")
    return start._replace(year="")


def format_date(counts: Counts, time: Any) -> str:
    """Format `time` in long form: "31 October 2011", "March 1970" or "step 85"."""
    return str(_split_date(counts, time)) if _uses_month_names(counts) else when(counts, time)


def format_time_phrase(counts: Counts, first: Any, last: Any = None, by_month: bool = False) -> str:
    """Format a time or span with its preposition: "from 4 to 9 March 2021" or "in 1892"."""
    last = first if last is None else last
    if not _uses_month_names(counts):
        text = when(counts, first, last)
        has_noun = text[0].isalpha()  # as in "steps 85 to 90"
        return f"in {text}" if first == last or has_noun else f"from {text}"
    start, end = _split_date(counts, first, by_month), _split_date(counts, last, by_month)
    if start != end:
        return f"from {_drop_shared_parts(start, end)} to {end}"
    if start.clock:
        return f"at {start}"
    if not start.day:
        return f"in {start}"
    return f"in the week of {start}" if counts.step.noun == "week" else f"on {start}"


def format_per_step(counts: Counts) -> str:
    """Format the time unit of a rate: "a week", "an hour" or "per 15-minute interval"."""
    unit = counts.step.unit
    if unit == "step" or " " in unit:
        return f"per {unit}"
    return "an hour" if unit == "hour" else f"a {unit}"


def format_all_series(n_series: int) -> str:
    """Return "both series" or, for example, "all 5 series"."""
    return "both series" if n_series == 2 else f"all {n_series:,} series"


def format_series_phrase(counts: Counts, labels: Iterable[str]) -> str:
    """Return a suffix for `labels` such as " in A and B", or "" if `counts` has one series."""
    labels = list(labels)
    if counts.n_series == 1:
        return ""
    if len(labels) == counts.n_series:
        return f" in {format_all_series(len(labels))}"
    if len(labels) <= MAX_LISTED_ITEMS:
        return f" in {listed(labels)}"
    return f" in {len(labels):,} of the {counts.n_series:,} series"


def format_row_series(counts: Counts, row: Any) -> str:
    """Return a suffix such as " in A" for `row.series`, or "" if `counts` has one series."""
    return f" in {row.series}" if counts.n_series > 1 else ""


def get_event_noun(counts: Counts) -> str:
    """Return the name of the count column, or "events" if that name is generic."""
    name = counts.names.count
    return "events" if name.lower() in ("count", "counts", "n", "y") else name


def format_cycle_position(counts: Counts, period: float, time_index: int) -> tuple[str, str]:
    """Return a preposition and a label for `time_index` within a cycle of `period` steps.

    Examples are ("on", "Monday"), ("in", "August") and ("at its", "step 3").
    """
    rows, cycles = np.flatnonzero(counts.time_indices == time_index), counts.step.cycles
    # A period of 52 weeks is close enough to a year to use calendar names.
    matches = [cycle for cycle in cycles if math.isclose(cycle, period, rel_tol=0.01)]
    if not (isinstance(counts.index, pd.DatetimeIndex) and matches and len(rows)):
        return "at its", f"step {time_index + 1}"
    time, is_shortest = counts.index[rows[0]], matches[0] == cycles[0]
    if counts.step.noun in ("minute", "hour"):  # the cycle is a day or a week
        is_daily = is_shortest and period * counts.step.days < 6
        return ("at", f"{time:%H:%M}") if is_daily else ("on", f"{time.day_name()} {time:%H:%M}")
    if counts.step.noun.endswith("day") and is_shortest:
        return "on", time.day_name()
    return "in", time.month_name()


def _compute_rate_multiplier(rate: float) -> float:
    """Return the power of ten that scales a `rate` below 0.1 to between 1 and 10."""
    if rate >= 0.1:
        return 1.0
    factor = 10.0 ** math.ceil(-math.log10(rate))
    # Cap the factor at a million, unless the rate is under 0.001 per million.
    return min(factor, 1e6) if rate * 1e6 > 0.001 else factor


def get_rate_unit(counts: Counts) -> tuple[float, str]:
    """Return a multiplier for rates and the resulting unit: "cases per 1,000 population"."""
    events, exposure = get_event_noun(counts), counts.names.exposure
    if counts.exposure is None:
        return 1.0, f"{events} per {counts.step.unit}"
    overall_rate = (
        max(np.nansum(counts.values), 1) / counts.exposure[~np.isnan(counts.values)].sum()
    )
    factor = _compute_rate_multiplier(overall_rate)
    denominator = f"{factor:,.0f}" if factor > 1 else "unit of"
    time_suffix = f" {format_per_step(counts)}" if _POPULATION_PATTERN.fullmatch(exposure) else ""
    return factor, f"{events} per {denominator} {exposure}{time_suffix}"


def format_average_level(counts: Counts, means: np.ndarray) -> str:
    """Format the average of `means`: "12 a week" or "3 per 1,000 population a week"."""
    if counts.exposure is not None:
        factor, unit = get_rate_unit(counts)
        rate = factor * means.sum() / counts.exposure.sum()
        return format_approximate(rate) + unit.removeprefix(get_event_noun(counts))
    level = f"{format_approximate(means.mean())} {format_per_step(counts)}"
    return f"{level} in each series" if counts.n_series > 1 else level
