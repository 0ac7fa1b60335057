"""Detect input that may not be plain counts. Each error names the option that resolves it."""

import numpy as np
import pandas as pd
from scipy.special import gammaln

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.counts import Counts
from poisson_hmm.data.parsing.options import ABSENT_HINT, EVENTS_HINT, RowOptions
from poisson_hmm.data.timeline import Step
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.io.rows import Rows

# Seven independent counts increase six times in a row with probability 1 / 7! = 1 / 5,040.
MIN_CONCLUSIVE_INCREASES, MAX_SORTED_PROBABILITY = 6, 1 / 5040
# A rate that steps up once or twice is not a cumulative total, however long it then stays constant.
MIN_INCREASES = 3
MIN_INCREASES_PER_CORRECTION = 10
# Fewer absent times than this are treated as ordinary missing records.
MIN_ABSENT, MIN_ABSENT_FRACTION = 3, 0.02
# If any count is this small, zeros are expected too.
MAX_SMALL_COUNT = 2
# A pattern over fewer weeks, or a gap among fewer times, may occur by chance.
MIN_WEEKS, MIN_TIMES = 5, 6
# With fewer open days in a week, sparse counts fall on one of them by chance.
MIN_WEEK_LENGTH = 5


def check_possible_cumulative(rows: Rows, options: RowOptions) -> Rows:
    """Raise InputError if the values almost never decrease, and that is improbable for counts.

    Otherwise return `rows`, with a note if they never decrease but are too few to be conclusive.
    """
    if options.events is False and rows.times is None:
        return rows  # `events=False` declares them to be plain counts.
    values, codes = rows.values[rows.observed_indices], rows.codes[rows.observed_indices]
    diffs = np.diff(values)[np.diff(codes) == 0]
    n_increases, n_decreases = np.count_nonzero(diffs > 0), np.count_nonzero(diffs < 0)
    if n_decreases > max(1, n_increases / MIN_INCREASES_PER_CORRECTION):
        return rows
    # Each decrease cancels an increase, as does each additional series, since all series may
    # increase in the same year.
    net_increases = n_increases - n_decreases - (rows.n_series - 1)
    if net_increases < MIN_INCREASES:
        return rows
    # Totals of rare events seldom increase, but their ties are evidence too: 1, 1, 1, 2, 2, 2, 3,
    # 3.
    if net_increases < MIN_CONCLUSIVE_INCREASES and (
        n_decreases or _compute_sorted_probability(values, codes) > MAX_SORTED_PROBABILITY
    ):
        note = "The numbers never fall. They were read as counts, and not as running totals."
        return rows if n_decreases else rows.add_notes(note)
    raise rows.location.build_error(
        f'the numbers in "{rows.names.count}" {"hardly ever" if n_decreases else "never"} fall. '
        f"If they are running totals, give {format_option('cumulative', True)}. If they are the "
        f"times of events, give {format_option('events', True)} and {format_option('per')}. If "
        f"they are counts, give {format_option('cumulative', False)}."
    )


def _compute_sorted_probability(values: np.ndarray, codes: np.ndarray) -> float:
    """Return the probability that every series is non-decreasing after a random permutation.

    Of the n! permutations of a series, the non-decreasing ones only permute the m ties of each
    value, in m! ways. Zeros before an outbreak are not evidence of totals, and count as one value.
    """
    tie_counts = pd.DataFrame({"series": codes, "value": values}).value_counts().reset_index()
    m = np.where(tie_counts["value"] == 0, 1, tie_counts["count"])
    n = np.bincount(tie_counts["series"], weights=m)
    return float(np.exp(gammaln(m + 1).sum() - gammaln(n + 1).sum()))


def reject_possible_omitted_zeros(rows: Rows, options: RowOptions, n_absent: int) -> None:
    """Raise InputError if the counts are small and never zero, and many times have no row."""
    has_many_absent = n_absent >= max(MIN_ABSENT, MIN_ABSENT_FRACTION * len(rows.values))
    if has_many_absent and 0 < np.nanmin(rows.values) <= MAX_SMALL_COUNT:
        problem = f"{n_absent:,} times have no row, and no count is zero. {ABSENT_HINT}"
        raise rows.location.build_error(
            problem if options.events is False else f"{problem} {EVENTS_HINT}"
        )


def reject_unused_labels(rows: Rows, options: RowOptions) -> None:
    """Raise InputError if rows of one time and series differ in an unused column of labels.

    Labels are values that recur. Columns are tried from the fewest labels up, and one is named only
    if it tells more rows apart than those before it.
    """
    if rows.times is None:
        return
    keys = pd.MultiIndex.from_arrays([rows.codes, rows.times]).factorize()[0]
    columns = {name: pd.factorize(cells) for name, cells in rows.unused.items()}
    names: list[str] = []
    pair = np.empty(0, dtype=np.int64)
    for name, (codes, labels) in sorted(columns.items(), key=lambda item: len(item[1][1])):
        finer_keys = pd.factorize(keys * len(labels) + codes)[0]
        if len(labels) <= max(2, len(codes) / 2) and finer_keys.max() > keys.max():
            if not names:  # The first two rows that this column tells apart.
                first_rows = np.unique(keys, return_index=True)[1][keys]
                row = (codes != codes[first_rows]).argmax()
                pair = np.array([first_rows[row], row])
            keys = finer_keys
            names.append(name)
    if not names:
        return
    series = ",".join([*rows.names.series.split(", "), *names] if rows.n_series > 1 else names)
    summing = f"{format_option('per')} and {format_option('events', False)}"
    example = f"{names[0]}={rows.unused[names[0]][pair[0]]}"
    remedies = (
        f"To keep some, give {format_option('where', example)} or "
        f"the like. To keep them apart, give {format_option('series', series)}."
    )
    if not options.cumulative:
        remedies += f" To add them up, give {summing}."
    if options.events is None and not options.cumulative:
        remedies += f" {EVENTS_HINT}"
    raise rows.location.build_error(
        f"the time is repeated, and rows of one time differ in {format_quoted_list(names)}. "
        f"{remedies} Otherwise correct the time.",
        *pair,
    )


def reject_possible_label_typo(rows: Rows) -> None:
    """Raise InputError if a one-row series fills the only gap in another, as a typo would."""
    if rows.series is None or rows.times is None:
        return
    sizes = np.bincount(rows.codes)
    if sizes.min() > 1:
        return
    row, n_times = (rows.codes == sizes.argmin()).argmax(), rows.times.nunique()
    series_with_one_gap = np.flatnonzero(sizes == n_times - 1)
    series_lacking_time = np.setdiff1d(
        series_with_one_gap, rows.codes[rows.times == rows.times[row]]
    )
    if n_times >= MIN_TIMES and len(series_lacking_time):
        other_label = rows.series.categories[series_lacking_time[0]]
        raise rows.location.build_error(
            f'"{rows.series[row]:.60}" has only this row, at the one time that "{other_label:.60}" '
            "lacks. Correct the name, or delete the row.",
            row,
        )


def reject_possible_weekly_totals(counts: Counts) -> None:
    """Raise InputError if daily counts are nonzero only once a week, throughout or in a segment."""
    if counts.step.duration != Step("day") or counts.step.cycles[0] < MIN_WEEK_LENGTH:
        return
    week_length = int(counts.step.cycles[0])
    nonzero_days = np.flatnonzero(counts.values > 0)
    is_same_series = np.diff(counts.series_of_row[nonzero_days]) == 0
    gaps = np.diff(nonzero_days)
    is_weekly = is_same_series & (gaps == week_length)
    is_weekly_throughout = (
        is_weekly.sum() >= MIN_WEEKS and (gaps[is_same_series] % week_length == 0).all()
    )
    # In sparse counts, runs of 7-day gaps occur by chance, and the longest grows by one for each
    # tenfold increase in rows.
    has_weekly_segment = _measure_longest_run(is_weekly) >= MIN_WEEKS + int(np.log10(len(counts)))
    if is_weekly_throughout or has_weekly_segment:
        raise SourceLocation(counts.names.source).build_error(
            "week after week, only one day has a count above zero. If these are weekly totals, "
            f"give {format_option('per', 'week')}. If they are daily counts, give "
            f"{format_option('per', 'day')}."
        )


def _measure_longest_run(flags: np.ndarray) -> int:
    """Return the length of the longest run of True in `flags`."""
    breaks = np.flatnonzero(~flags)
    return int(np.diff(breaks, prepend=-1, append=len(flags)).max()) - 1
