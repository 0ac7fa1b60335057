"""Report sections on an `Impact`."""

import pandas as pd

from poisson_hmm import plots
from poisson_hmm.analysis.impact import Impact
from poisson_hmm.formatting import format_number, format_with_interval
from poisson_hmm.report import display as show
from poisson_hmm.report import tables
from poisson_hmm.report.sections.excerpts import show_table_excerpt


def impact(result: Impact) -> None:
    """Display the summary of `result`: its headline, figure, key points and cautions."""
    show.text(f"**{show.plain(result.headline)}**")
    caption = (
        "The counts against those expected without the intervention, with 95% ranges. Before the "
        "start, the model has seen the counts. After it, the model predicts them."
    )
    show.figure(
        plots.impact(result),
        "impact",
        caption,
        alt=f"Chart of the counts, their excess and its running total. {result.headline}",
        narrow=plots.impact(result, narrow=True),
    )
    show.text(
        f"{show.format_paragraphs(result.key_points)}\n\n"
        f"**Before you rely on this:**\n\n{show.format_bullets(result.cautions)}"
    )


def impact_over_time(result: Impact) -> None:
    """Display the counts, their prediction and the running total at evenly spaced times."""
    table = tables.format_time_columns(result.counts, result.table)
    columns = {
        "Time": table.time,
        "Count": [f"{count:,}" if pd.notna(count) else "–" for count in table["count"]],
        "Expected": table.expected.map(format_number),
        "95% range": tables.format_ranges(table.low, table.high),
        "Excess so far (95%)": tables.format_intervals(
            table, "cumulative_excess", tables.format_excess
        ),
    }
    full_table = pd.DataFrame(columns)
    stride = -(-len(table) // tables.MAX_PRINTED_ROWS)
    show.text(
        "[Table](#times) follows the effect as it builds up. The range of the running total comes "
        "from whole simulated paths, because an error in the level lasts from one step to the next."
    )
    caption = "The counts from the start on, and their excess over the expected ones."
    excerpt = full_table.iloc[::-stride].iloc[::-1]
    show_table_excerpt(full_table, "times", caption, excerpt, "an evenly spaced")


def placebos(result: Impact) -> None:
    """Display the effects that the same analysis finds at earlier dates."""
    if result.placebos.empty:
        show.text(result.key_points["Placebo dates"])
        return
    table = tables.format_time_columns(result.counts, result.placebos)
    show.text(
        "A sound method finds little where nothing was done. For each date in [Table](#placebos), "
        "the model was fitted again to the counts before it. About one range in 20 should exclude "
        "1, although windows that overlap tend to agree. If many do, these counts move in ways "
        "that the model does not foresee, and the real range is too narrow."
    )
    columns = {
        "From": table.start,
        "To": table.end,
        "Observed over expected (95%)": tables.format_intervals(
            table, "ratio", format_with_interval
        ),
        "As large as the real effect": table.is_as_large.map({True: "yes", False: "no"}),
    }
    show.table(pd.DataFrame(columns), "placebos", "The same analysis at placebo dates.")
