"""The three panels of an impact estimate."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from poisson_hmm.analysis.impact import Impact
from poisson_hmm.messages.words import get_event_noun
from poisson_hmm.plots import timeline
from poisson_hmm.plots.style import (
    BLUE,
    FIGURE_WIDTH,
    GREY,
    NARROW_FIGURE_WIDTH,
    NEAR_BLACK,
    PINK,
    apply_plot_style,
    flag_unconverged,
    format_label,
    format_panel_title,
    get_or_create_axes,
    make_blue_tint,
)

MIN_HISTORY_STEPS, HISTORY_MULTIPLE = 100, 4  # earlier steps drawn, so the window stays legible
_TITLES = ("Observed and expected", "The difference", "Its running total")


def _draw_band(ax: Axes, x: np.ndarray, columns: Any, label: str | None = None) -> None:
    """Draw a line and its interval, from the three `columns` estimate, low and high."""
    estimate, low, high = (np.asarray(column, dtype=float) for column in columns)
    bin_x = timeline.compute_bin_means(x)
    low, high = timeline.compute_bin_extrema(low)[0], timeline.compute_bin_extrema(high)[1]
    ax.fill_between(bin_x, low, high, color=make_blue_tint(0.22), linewidth=0)
    ax.plot(bin_x, timeline.compute_bin_means(estimate), color=BLUE, linewidth=1, label=label)


@apply_plot_style
def impact(impact: Impact, axes: Any = None, narrow: bool = False) -> Figure:
    """Plot the counts with the counterfactual, their difference, and its running total.

    Before the start, the expected count is the model's usual one. `narrow` suits a phone.
    """
    counts, window = impact.counts, impact.table
    history = impact.fit.expected().rename(columns={"usual": "expected"})
    history = history.tail(max(MIN_HISTORY_STEPS, HISTORY_MULTIPLE * len(window)))
    # A count that was left out for want of a control has no meaningful expectation.
    history = history.astype(dict.fromkeys(["low", "high"], float))
    history.loc[history["count"].isna(), ["expected", "low", "high"]] = np.nan
    table = pd.concat([history, window], join="inner")
    x, values = timeline.to_axis_coordinates(counts, pd.Index(table.time)), table["count"]
    values, first = values.to_numpy(float, na_value=np.nan), len(history)
    figure, axes = get_or_create_axes(
        axes, 3, height=4.2, width=NARROW_FIGURE_WIDTH if narrow else FIGURE_WIDTH, sharex=True
    )
    _draw_band(axes[0], x, (table.expected, table.low, table.high), "expected")
    bin_x, bin_values = map(timeline.compute_bin_means, (x, values))
    axes[0].plot(bin_x, bin_values, ".-", color=NEAR_BLACK, linewidth=0.6, ms=1.2, label="observed")
    _draw_band(axes[1], x, values - table[["expected", "high", "low"]].to_numpy(float).T)
    cumulative = window.filter(like="cumulative_excess").to_numpy().T
    _draw_band(axes[2], x[first - 1 :], np.pad(cumulative, ((0, 0), (1, 0))))

    noun = get_event_noun(counts)
    labels = f"{noun} per {counts.step.unit}", f"excess per {counts.step.unit}", "excess so far"
    for i, (ax, title, label) in enumerate(zip(axes, _TITLES, labels, strict=True)):
        start_x = (x[first - 1] + x[first]) / 2
        ax.axvline(start_x, color=PINK, linewidth=1.2, linestyle="-.", label=None if i else "start")
        if i:
            ax.axhline(0, color=GREY, linewidth=0.6)
        ax.set(title=format_panel_title(i, title), ylabel=format_label(label, 16), xmargin=0.01)
        ax.yaxis.set_major_formatter(lambda y, _: f"{y:z,.10g}".replace("-", "−"))
    show_label = not isinstance(counts.index, pd.DatetimeIndex)
    timeline.format_time_axis(axes[-1], counts, show_label=show_label)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return flag_unconverged(figure, impact)
