"""The paper's predictive figures, and plots of the replication."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from poisson_hmm import paper
from poisson_hmm.inference.fit import Fit
from poisson_hmm.paper.replication import get_rounding_tolerance
from poisson_hmm.paper.table import format_quantity
from poisson_hmm.plots.style import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    LIGHT_GREY,
    NEAR_BLACK,
    PINK,
    RED,
    SKY,
    add_legend_above,
    apply_plot_style,
    format_label,
    format_panel_title,
    get_or_create_axes,
)
from poisson_hmm.plots.timeline import format_time_axis, to_axis_coordinates

_VERDICT_STYLES = {
    "agrees": (GREEN, "o"),
    "near": (AMBER, "D"),
    "unreachable": (RED, "X"),
    "differs": (PINK, "s"),
}
_MAX_SCALED_DISTANCE = 3.6  # half-widths of the reruns' interval
_MIN_MODE_PROBABILITY = 0.005  # a label mode with a lower probability is omitted


def _format_states_title(panel_index: int, n_states: int) -> str:
    return format_panel_title(panel_index, f"{n_states} states")


@apply_plot_style
def predictive_bands(fits: Sequence[Fit], seed: int = 0, axes: Any = None) -> Figure:
    """Plot the paper's Figure 6, in its colours: the counts, and method 2's mean and intervals."""
    figure, axes = get_or_create_axes(
        axes, len(fits), height=0.4 + 1.35 * len(fits), sharex=True, sharey=True
    )
    for i, (ax, fit) in enumerate(zip(axes, fits, strict=True)):
        bands = paper.predictive_bands(fit, seed)
        x = to_axis_coordinates(fit.counts, bands.index)
        for coverage, colour in (95, "lightblue"), (68, "#3b6fe0"):
            limits = bands[f"low{coverage}"], bands[f"high{coverage}"]
            ax.fill_between(x, *limits, step="mid", color=colour, linewidth=0, label=f"{coverage}%")
        ax.step(x, bands["mean"], where="mid", color="black", linewidth=0.9, label="mean")
        ax.plot(x, bands["count"], ".", color="red", markersize=2.6, label="data")
        ax.set(
            title=_format_states_title(i, fit.n_states),
            ylabel=format_label(fit.counts.names.count),
            xmargin=0.01,
        )
    axes[0].yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    add_legend_above(axes[0])
    format_time_axis(axes[-1], fits[0].counts)
    return figure


@apply_plot_style
def predictive_distribution(fits: Sequence[Fit], seed: int = 0, axes: Any = None) -> Figure:
    """Plot the paper's Figure 7, in its colours: each count's probability under both methods."""
    figure, axes = get_or_create_axes(axes, 1, len(fits), height=2.4, sharey=True)
    for i, (ax, fit) in enumerate(zip(axes, fits, strict=True)):
        table = paper.predictive_distribution(fit, seed)
        ax.bar(table.index, table.observed, color=LIGHT_GREY, label="observed")
        ax.plot(
            table.stationary.where(table.stationary > 0), ".-", color="black", label="stationary"
        )
        ax.plot(table.mixture, ":", color="black", label="stationary, as a mixture")
        ax.plot(table.path, ".-", color="red", label="path $z$")
        ax.set(
            title=_format_states_title(i, fit.n_states),
            xlabel=format_label(fit.counts.names.count),
            yscale="log",
        )
        ax.set(ylim=(1e-4, 1.2), xticks=table.index[:: 1 + len(table) // 12])
    axes[0].set_ylabel("probability")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


@apply_plot_style
def loss_weight(models: Sequence[paper.CriterionTerms], ax: Any = None) -> Figure:
    """Plot each predictive loss of `models[1]` minus that of `models[0]`, against the weight k."""
    figure, (ax,) = get_or_create_axes(ax, height=1.9)
    weights = np.geomspace(0.01, 1000, 41)
    tables = [paper.criteria(models, weight) for weight in weights]
    for name in paper.CRITERIA[4:]:
        differences = [table.loc[name].iloc[1] - table.loc[name].iloc[0] for table in tables]
        ax.plot(
            weights,
            differences,
            "-" if name[-1] == "1" else "--",
            color=BLUE if "Q" in name else AMBER,
            label=name,
        )
    ax.axhline(0, color=NEAR_BLACK, linewidth=0.6)
    ax.axvline(paper.LOSS_WEIGHT, color=GREY, linewidth=0.6, linestyle=":")
    first_n_states, second_n_states = (model.n_states for model in models)
    ax.set(
        xscale="log",
        xlabel="loss weight $k$",
        ylabel=f"loss at $K = {second_n_states}$\nless loss at $K = {first_n_states}$",
        xmargin=0,
    )
    add_legend_above(ax)
    return figure


def _draw_replication_row(
    ax: Axes, y: int, row: Any, result: paper.Replication
) -> dict[str, Artist]:
    """Draw one row of `result.table` at height `y`, and return its artists by legend label."""
    tolerance = get_rounding_tolerance(row.quantity, paper.PUBLISHED[row.n_states][row.quantity])
    centre = (row.rerun_low + row.rerun_high) / 2
    half_width = (row.rerun_high - row.rerun_low) / 2 + tolerance
    values = np.r_[row.published, row.converged, result.reruns[row.n_states, row.quantity]]
    published, converged, *reruns = np.clip(
        (values - centre) / half_width, -_MAX_SCALED_DISTANCE, _MAX_SCALED_DISTANCE
    )
    colour, marker = _VERDICT_STYLES[row.verdict]
    heights = [y] * len(reruns)
    (rerun_artist,) = ax.plot(reruns, heights, "|", color=GREY, alpha=0.4, markersize=5, mew=0.5)
    (converged_artist,) = ax.plot(converged, y, "|", color=BLUE, markersize=10, mew=1.4)
    (published_artist,) = ax.plot(published, y, marker, color=colour, markersize=4.5)
    return {
        "rerun": rerun_artist,
        "converged": converged_artist,
        f"published: {row.verdict}": published_artist,
    }


def _format_rerun_interval(row: Any) -> str:
    """Format the central 95% interval of the reruns for one row of the replication table."""
    if row.rerun_high > 10:
        decimals = 2
    elif row.quantity == "Post":  # its reruns differ only in the later decimals
        decimals = 5
    else:
        decimals = 3
    return f"{row.rerun_low:.{decimals}f}–{row.rerun_high:.{decimals}f}"


@apply_plot_style
def replication(result: paper.Replication, axes: Any = None) -> Figure:
    """Plot each published value among the reruns, scaled so that their central 95% is [-1, 1]."""
    figure, axes = get_or_create_axes(axes, 1, 2, height=4.3)
    handles: dict[str, Artist] = {}
    for i, (n_states, rows) in enumerate(result.table.groupby("n_states")):
        ax = axes[i]
        ax.axvspan(-1, 1, color=LIGHT_GREY, alpha=0.5, linewidth=0)
        for y, row in enumerate(rows.itertuples()):
            handles |= _draw_replication_row(ax, y, row, result)
        interval_labels = [_format_rerun_interval(row) for row in rows.itertuples()]
        ax.set_yticks(range(len(rows)), map(format_quantity, rows.quantity))
        ax.set(
            title=_format_states_title(i, n_states), ylim=(len(rows) - 0.4, -0.6), xlim=(-3.9, 3.9)
        )
        ax.set_xticks(
            [-_MAX_SCALED_DISTANCE, -1, 1, _MAX_SCALED_DISTANCE],
            ["far\nbelow", "low", "high", "far\nabove"],
        )
        right_axis = ax.secondary_yaxis("right")
        right_axis.set_yticks(range(len(rows)), interval_labels, color=GREY, size=6.5)
        right_axis.tick_params(length=0)
        right_axis.spines["right"].set_visible(False)
    figure.legend(
        list(handles.values()),
        list(handles),
        loc="outside lower center",
        ncols=len(handles),
        handletextpad=0.2,
    )
    return figure


@apply_plot_style
def label_modes(fit: Fit, result: paper.Replication, axes: Any = None) -> Figure:
    """Plot the label modes of a converged `fit`, beside each rerun's fraction of draws in them."""
    figure, (left, right) = get_or_create_axes(axes, 1, 2, height=2.5, width_ratios=[1, 1.5])
    probabilities = paper.label_modes(fit).share
    colours = dict(
        zip(
            probabilities.index[probabilities > _MIN_MODE_PROBABILITY],
            (SKY, GREEN, PINK, AMBER, BLUE, RED),
            strict=False,
        )
    )
    rates = fit.as_sampled.select_draws(1500).rates
    reruns = result.modes[fit.n_states].reindex(columns=list(colours), fill_value=0)
    reruns, bottom = reruns.sort_values(list(colours), ascending=False), np.zeros(len(reruns))
    for order, colour in colours.items():
        mode_rates = rates[paper.classify_label_mode(rates) == order]
        left.plot(mode_rates[:, -2], mode_rates[:, -1], ".", color=colour, markersize=2)
        top = bottom + reruns[order].to_numpy()
        right.stairs(top, baseline=bottom, fill=True, color=colour, label=paper.order_in_tex(order))
        bottom = top
    right.hlines(
        probabilities[list(colours)].cumsum()[:-1],
        0,
        len(reruns),
        color=NEAR_BLACK,
        linewidth=0.7,
        linestyle="--",
    )
    x_label, y_label = (rf"$\lambda_{k}$" for k in (fit.n_states - 1, fit.n_states))
    left.set(
        title="(a) The posterior, as labelled",
        xscale="log",
        yscale="log",
        xlabel=x_label,
        ylabel=y_label,
    )
    for axis in left.xaxis, left.yaxis:
        axis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
    left.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    right.set(
        title="(b) Reruns of the paper's protocol",
        xlabel="rerun, sorted",
        ylabel="share of its draws",
        ylim=(0, 1),
        xmargin=0,
    )
    figure.legend(loc="outside lower center", ncols=len(colours))
    return figure
