"""Helpers for figures and tables that show only an excerpt."""

import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.plots.timeline import MAX_SERIES_PANELS
from poisson_hmm.report import display as show
from poisson_hmm.report import tables

MAX_COLLAPSED_ROWS = 20_000  # rows; a browser stalls on expanding many more


def format_panel_limit_note(counts: Counts) -> str:
    """Return a caption suffix that says how many series are drawn, or "" if all are."""
    if counts.n_series <= MAX_SERIES_PANELS:
        return ""
    return f" {MAX_SERIES_PANELS} of the {counts.n_series:,} series are drawn, the unusual first."


def show_table_excerpt(
    full_table: pd.DataFrame,
    name: str,
    caption: str,
    excerpt: pd.DataFrame | None = None,
    excerpt_label: str = "the first",
) -> None:
    """Display `excerpt`, by default the first rows, with `full_table` collapsed below it.

    `excerpt_label` describes the excerpt's rows in the caption, such as "the longest".
    """
    excerpt = full_table.head(tables.MAX_PRINTED_ROWS) if excerpt is None else excerpt
    if len(excerpt) < len(full_table):
        html_rows = (
            "them all"
            if len(full_table) <= MAX_COLLAPSED_ROWS
            else f"the first {MAX_COLLAPSED_ROWS:,}"
        )
        caption += (
            f" These are {excerpt_label} {len(excerpt)} of {len(full_table):,}. "
            f"The HTML has {html_rows}."
        )
    show.table(excerpt, name, caption, full_table=full_table.head(MAX_COLLAPSED_ROWS))
