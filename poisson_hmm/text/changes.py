"""Sentences on lasting changes. A `change` is a row of `locate_changes`."""

from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import listed
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_approximate,
    format_change,
    format_date,
    format_series_phrase,
    format_time_phrase,
)

MAX_CHANGES_IN_PARAGRAPH = 2 * MAX_LISTED_ITEMS


def get_changes(fit: Fit) -> pd.DataFrame:
    """Return `fit.change_points()`, or an empty table if the model cannot have any."""
    if fit.spec.structure or fit.spec.n_changes:
        return fit.change_points()
    return pd.DataFrame(columns=["time", "earliest", "latest", "ratio", "low", "high"])


def locate_changes(fit: Fit) -> pd.DataFrame:
    """Return `get_changes(fit)` with the columns `series`, `weekdays`, `size` and `zeros`.

    `size` is the absolute change in counts per step. `zeros` is "before" or "after" if the counts
    are all zero on that side up to the adjacent change, "since" if that side ends the series, and
    otherwise "".
    """
    counts, table = fit.counts, get_changes(fit)
    table = table.assign(series=table.get("series"), weekdays=table.get("weekdays", ""))
    sizes, zeros, observed = np.zeros(len(table)), np.full(len(table), "", object), fit.observed
    for label, group in table.groupby("series", dropna=False):
        index = counts.labels.index(label) if counts.n_series > 1 else 0
        start, stop = counts.bounds[index : index + 2]
        edges = [start, *(start + counts.index[start:stop].get_indexer(group.time)), stop]
        for i, change in enumerate(group.itertuples()):
            before, after = np.arange(*edges[i : i + 2]), np.arange(*edges[i + 1 : i + 3])
            if change.weekdays:
                before, after = (
                    rows[counts.index[rows].day_name().isin(change.weekdays.split())]
                    for rows in (before, after)
                )
            lower, higher = (before, after) if change.ratio > 1 else (after, before)
            relative_size = 1 - min(change.ratio, 1 / change.ratio)
            sizes[change.Index] = relative_size * fit.fitted[higher].sum() / max(len(higher), 1)
            if len(lower) and not np.nansum(observed[lower]):
                side = "since" if i == len(group) - 1 else "after"
                zeros[change.Index] = "before" if change.ratio > 1 else side
    return table.assign(size=sizes, zeros=zeros)


def _format_size(change: Any, with_range: bool) -> str:
    """Format as in "fell by 70% (56% to 79%)". A ratio to zeros depends on the prior alone."""
    if change.zeros:
        return "rose from zero" if change.ratio > 1 else "fell to zero"
    if change.ratio >= 2:  # the size is a factor
        low, high = format_approximate(change.low), format_approximate(change.high)
    else:
        percentages = 100 * (np.array([change.low, change.high]) - 1) * np.sign(change.ratio - 1)
        low, high = (f"{format_approximate(end)}%" for end in sorted(percentages))
    size = format_change(change.ratio)
    return f"{size} ({low} to {high})" if with_range and low != high else size


def _format_time(counts: Counts, shared: pd.DataFrame, with_range: bool) -> str:
    """Format the time of one change. `shared` has its row for each series that it affects."""
    change = next(shared.itertuples())
    if shared.time.nunique() > 1:
        span = format_time_phrase(counts, shared.time.min(), shared.time.max())
        return f"at times that run, series by series, {span}"
    if change.weekdays:
        weekdays = listed(f"{name}s" for name in change.weekdays.split(" and "))
        return f"on {weekdays} from {format_date(counts, change.time)}"
    if change.earliest == change.latest:
        return format_time_phrase(counts, change.time)
    around = f"around {format_date(counts, change.time)}"
    span = format_time_phrase(counts, change.earliest, change.latest).removeprefix("from ")
    return f"{around} ({span})" if with_range else around


def format_changes(counts: Counts, table: pd.DataFrame, max_changes: int, with_ranges: bool) -> str:
    """Return a clause on the largest changes of `table`, in time order.

    Rows with the same ratio are one change that several series share.
    """
    ratios = table.groupby("ratio")["size"].sum().nlargest(max_changes).index
    clauses = []
    for _, shared in table[table.ratio.isin(ratios)].groupby("ratio", sort=False):
        change = next(shared.sort_values("zeros").itertuples())  # "" unless all series have zeros
        clauses.append(
            f"{_format_size(change, with_ranges)} {_format_time(counts, shared, with_ranges)}"
            + format_series_phrase(counts, shared.series)
            + (", and stayed there" if change.zeros == "since" else "")
        )
    n_changes = table.ratio.nunique()
    suffix = f", the largest of {n_changes} lasting changes" if n_changes > max_changes else ""
    return listed(clauses) + suffix


def describe_changes(fit: Fit) -> str:
    """Return a paragraph on the largest changes with their intervals, or "" if there are none."""
    table = locate_changes(fit)
    if table.empty:
        return ""
    text = f"The level {format_changes(fit.counts, table, MAX_CHANGES_IN_PARAGRAPH, True)}."
    return f"{text} Brackets give 95% ranges." if "(" in text else text
