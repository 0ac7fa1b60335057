"""Notes that `monitor` attaches to its table. Each is "" if there is nothing to report."""

import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import counted, format_quoted_list
from poisson_hmm.messages.words import (
    format_approximate,
    format_row_series,
    format_truncated_list,
    when,
)

MAX_NAMED_ITEMS = 10  # in one note


def describe_no_new_count(counts: Counts) -> str:
    """Return the note for an input with nothing after the fitted `counts`."""
    hint = "" if counts.time is not None else " Without times, give the whole series."
    return f"There is no count after the fit's last, for {when(counts, counts.index.max())}.{hint}"


def describe_unknown_series(labels: list[str]) -> str:
    """Return the note on the series with `labels`, which the fit lacks."""
    if not labels:
        return ""
    subject, pronoun = ("it is", "it") if len(labels) == 1 else ("they are", "them")
    return (
        f"The fit has no series {format_quoted_list(labels, MAX_NAMED_ITEMS)}, so {subject} not "
        f"monitored. Fit again to include {pronoun}."
    )


def describe_silent_series(counts: Counts, last_times: pd.Series) -> str:
    """Return the note on series that stopped reporting, from their `last_times` by label."""
    if last_times.empty:
        return ""
    items = [f'"{label}" since {when(counts, time)}' for label, time in last_times.items()]
    return f"There has been no count from {format_truncated_list(items, MAX_NAMED_ITEMS)}."


def describe_revisions(counts: Counts, revisions: pd.DataFrame) -> str:
    """Return the note on the table `MergedCounts.revisions`."""
    if revisions.empty:
        return ""
    items = [
        f"{when(counts, row.time)}{format_row_series(counts, row)} from "
        f"{'missing' if pd.isna(row.old) else f'{row.old:,.0f}'} to {row.new:,.0f}"
        for row in revisions.itertuples()
    ]
    return (
        f"Of the counts that were fitted, {len(items):,} {'has' if len(items) == 1 else 'have'} "
        f"been revised: {format_truncated_list(items, MAX_NAMED_ITEMS)}. The model was estimated "
        "from the old values: fit again to update it."
    )


def describe_level_shifts(counts: Counts, shifts: pd.DataFrame) -> str:
    """Return the note on series that have kept to a `ratio` of the usual level `since` a time."""
    if shifts.empty:
        return ""
    items = [
        f"{format_approximate(row.ratio)} times it{format_row_series(counts, row)} since "
        f"{when(counts, row.since)}"
        for row in shifts.itertuples()
    ]
    return (
        "The counts have stayed to one side of the usual level, averaging "
        f"{format_truncated_list(items, MAX_NAMED_ITEMS)}. If they have settled at a new level, "
        "fit again. Until then, alarms compare them with the old one."
    )


def describe_stale_fit(counts: Counts, n_steps: int) -> str:
    """Return the note for a fit that `n_steps` have followed."""
    return f"The fit is stale: {counted(n_steps, counts.step.unit)} have come since. Fit again."
