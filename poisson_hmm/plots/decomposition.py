"""The plot of the components of a fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from poisson_hmm.analysis.status import rank_series
from poisson_hmm.inference.decomposition import COMPONENTS
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import get_rate_unit
from poisson_hmm.plots import timeline
from poisson_hmm.plots.style import (
    LIGHT_GREY,
    add_legend_above,
    apply_plot_style,
    flag_unconverged,
    format_label,
    format_panel_title,
    get_or_create_axes,
    state_colours,
)

MIN_LOG_RANGE = 0.01  # a factor that varies less is constant, up to Monte Carlo error
_TITLES = {
    "steps": "Lasting changes",
    "season": "Cycles",
    "holidays": "Special days",
    "transient": "Passing swings",
}


def list_varying_components(table: pd.DataFrame) -> list[str]:
    """Return "level" and the other factors of the rate that vary in `table`, from `decompose`."""
    factors = [name for name in COMPONENTS if name not in ("exposure", "level")]
    return [
        "level",
        *(x for x in factors if np.log(table[x].max() / table[x].min()) > MIN_LOG_RANGE),
    ]


@apply_plot_style
def components(fit: Fit, axes: Any = None) -> Figure:
    """Plot the level, and a panel for each factor on it that varies, for a few series."""
    counts, table = fit.counts, fit.decompose()
    names, series_slices = (
        list_varying_components(table),
        timeline.get_series_slices(counts, rank_series(fit)),
    )
    figure, axes = get_or_create_axes(axes, len(names), height=0.6 + 0.95 * len(names), sharex=True)
    x, (factor, unit) = timeline.to_axis_coordinates(counts, counts.index), get_rate_unit(counts)
    table["level"] *= factor
    colours = state_colours(len(series_slices))
    labels = timeline.abbreviate_series_labels(counts, 16) if counts.n_series > 1 else [""]
    labels = [labels[i] for i in series_slices]
    for i, (ax, name) in enumerate(zip(axes, names, strict=True)):
        values = table[name].to_numpy()
        for rows, colour, label in zip(series_slices.values(), colours, labels, strict=True):
            timeline.draw_mean(ax, x[rows], values[rows], colour, label=label)
        if name == "level":
            ax.set_ylim(0.9 * ax.dataLim.y0, 1.1 * ax.dataLim.y1)  # so that a constant is flat
            ax.set_ylabel(format_label(unit, 14, 3))
        else:
            ax.axhline(1, color=LIGHT_GREY, linewidth=0.6, zorder=0)
            ax.set_ylabel("factor")
        ax.set(title=format_panel_title(i, _TITLES.get(name, name.capitalize())), xmargin=0.01)
        timeline.format_time_axis(ax, counts, show_label=ax is axes[-1])
    if counts.n_series > 1:
        add_legend_above(axes[0], axes[0].get_legend_handles_labels()[0], labels)
    return flag_unconverged(figure, fit)
