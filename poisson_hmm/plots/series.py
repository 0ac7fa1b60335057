"""Plots of the counts and the state probabilities over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors, patches
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from poisson_hmm.analysis.description import describe
from poisson_hmm.analysis.status import locate_departures, rank_series
from poisson_hmm.data.counts import Counts, coerce_to_counts, get_exposure
from poisson_hmm.inference.fit import Fit
from poisson_hmm.limits import InputError
from poisson_hmm.messages.words import get_rate_unit
from poisson_hmm.plots import timeline
from poisson_hmm.plots.style import (
    BLUE,
    GREY,
    LIGHT_GREY,
    NEAR_BLACK,
    RED,
    add_legend_above,
    apply_plot_style,
    flag_unconverged,
    format_label,
    format_panel_title,
    get_or_create_axes,
    set_integer_ticks,
    state_colours,
)
from poisson_hmm.plots.timeline import (
    compute_bin_means,
    compute_state_surprisal,
    draw_values,
    format_time_axis,
    get_series_slices,
    to_axis_coordinates,
)
from poisson_hmm.text.state_names import name_states

MAX_NAMED_STATES = 4  # more state names do not fit in a one-row legend
MAX_SPIKE_RATIO = 3  # to the highest other count; a higher spike would flatten the plot


def find_off_scale_rows(fit: Fit) -> np.ndarray:
    """Return the mask of the one-step departures that are too high to set the scale of a plot."""
    spike_rows = locate_departures(fit).query("first_row == last_row").first_row.to_numpy(int)
    highest_other = np.nanmax(np.delete(fit.observed, spike_rows), initial=1)
    return fit.observed > MAX_SPIKE_RATIO * highest_other


def mark_off_scale(ax: Axes, x: np.ndarray) -> None:
    """Draw a cross at the top of `ax` at each of `x`."""
    if len(x):
        options: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(x, np.ones(len(x)), "x", color=RED, label="off the scale", **options)


def _get_state_probabilities(fit: Fit, kind: str = "smoothed") -> np.ndarray:
    """Return `fit.state_probabilities(kind)`. A structural model needs a step to have states."""
    if fit.spec.structure and not fit.spec.baseline.steps:
        raise InputError(
            f"The {fit.name} has no states and no lasting change. Use plot.components instead."
        )
    return fit.state_probabilities(kind)


def _compute_observed_rates(counts: Counts) -> np.ndarray:
    """Return the counts divided by their exposure, in the display unit of rates."""
    return get_rate_unit(counts)[0] * counts.values / get_exposure(counts)


def _draw_series_panels(
    counts: Counts, series_slices: dict[int, slice], axes: Any, colour: str, is_hidden: Any = False
) -> tuple[Figure, list[Axes], np.ndarray]:
    """Draw the observed rates of `series_slices`, one panel each, except where `is_hidden`.

    Return the figure, its axes, and the x coordinate of every row of `counts`.
    """
    rates = np.where(is_hidden, np.nan, _compute_observed_rates(counts))
    figure, axes = get_or_create_axes(
        axes, len(series_slices), height=1.1 + 0.95 * len(series_slices), sharex=True
    )
    x = to_axis_coordinates(counts, counts.index)
    for ax, (i, rows) in zip(axes, series_slices.items(), strict=True):
        draw_values(ax, x[rows], rates[rows], colour)
        format_time_axis(ax, counts, show_label=ax is axes[-1])
        timeline.set_series_title(ax, counts, i)
        if counts.exposure is None:
            set_integer_ticks(ax.yaxis)
    set_label = axes[0].set_ylabel if len(axes) == 1 else figure.supylabel
    set_label(format_label(get_rate_unit(counts)[1], 14 + 12 * len(axes), 3))
    return figure, axes, x


@apply_plot_style
def counts(counts: Any, ax: Any = None) -> Figure:
    """Plot the counts per unit of exposure over time. Many series are drawn as a heatmap."""
    counts = coerce_to_counts(counts)
    if counts.n_series <= timeline.MAX_SERIES_PANELS:
        return _draw_series_panels(counts, get_series_slices(counts), ax, NEAR_BLACK)[0]
    figure, (ax,) = get_or_create_axes(ax, height=timeline.get_heatmap_height(counts))
    rates = _compute_observed_rates(counts)
    grid = timeline.bin_by_series_and_time(counts, rates[:, None], rates)[..., 0]
    image = timeline.draw_heatmap(ax, counts, grid, cmap="viridis")
    figure.colorbar(image, ax=ax, label=format_label(get_rate_unit(counts)[1], 30), pad=0.015)
    return figure


@apply_plot_style
def overview(counts: Any, axes: Any = None) -> Figure:
    """Plot the counts' frequencies and autocorrelation against those of a single Poisson rate."""
    counts = coerce_to_counts(counts)
    description = describe(counts)
    figure, (left, right) = get_or_create_axes(axes, 1, 2)
    table = description.frequencies
    centres, widths = compute_bar_geometry(table)
    left.bar(centres, table.observed, widths, color=LIGHT_GREY, label="observed")
    left.plot(centres, table.expected, ".-", color=BLUE, markersize=4, label="one rate")
    left.set(
        title="(a) Frequencies",
        xlabel=format_label(counts.names.count, max_lines=1),
        ylabel="times seen",
    )
    set_integer_ticks(left.xaxis, 6)
    square_root, square = lambda y: np.sign(y) * abs(y) ** 0.5, lambda y: y * abs(y)
    left.set_yscale("function", functions=(square_root, square))
    add_legend_above(left)
    draw_correlations(
        right, description.autocorrelation, description.standard_error, counts.step.unit
    )
    right.set_title("(b) Autocorrelation")
    return figure


def compute_bar_geometry(bins: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return the centre and width of a bar for each row of `bins`, leaving gaps between bars."""
    return (bins["from"] + bins["to"]) / 2, 0.85 * (bins["to"] - bins["from"] + 1)


def draw_correlations(
    ax: Axes, autocorrelation: np.ndarray, standard_error: np.ndarray, unit: str
) -> None:
    """Draw autocorrelations from lag 1, over the 95% band expected under independence."""
    lags = np.arange(1, len(autocorrelation) + 1)
    edges = np.append(lags, len(autocorrelation) + 1) - 0.5
    ax.stairs(
        2 * standard_error,
        edges,
        baseline=-2 * standard_error,
        fill=True,
        color=LIGHT_GREY,
        alpha=0.7,
        linewidth=0,
    )
    ax.bar(lags, autocorrelation, 0.35, color=NEAR_BLACK)
    ax.set(xlabel=f"lag in {unit}s", ylabel="correlation")
    set_integer_ticks(ax.xaxis, 6)


def _add_state_legend(ax: Axes, fit: Fit) -> None:
    """Add a legend of the states' colours above `ax`, with their names if there are few."""
    n_states = fit.state_probabilities().shape[1]
    handles = [patches.Patch(color=colour) for colour in state_colours(n_states)]
    names = [f"state {k}" for k in range(1, n_states + 1)]
    if 1 < n_states <= MAX_NAMED_STATES:
        for k, description in enumerate(name_states(fit)):
            names[k] += f": {description}"
    add_legend_above(ax, handles, names)


def _add_state_strips(
    axes: list[Axes], fit: Fit, x: np.ndarray, series_slices: dict[int, slice]
) -> None:
    """Add a strip of state probabilities to each panel, extending the y axis below the counts."""
    probability = fit.state_probabilities()
    for ax, rows in zip(axes, series_slices.values(), strict=True):
        low, high = ax.get_ylim()
        strip = ax.inset_axes((0, 0, 1, 0.055), sharex=ax)
        draw_stacked_probabilities(strip, x[rows], probability[rows])
        strip.axis("off")
        ax.set_ylim(low - 0.07 * (high - low), high)
    _add_state_legend(axes[0], fit)


@apply_plot_style
def fitted(model: Fit, axes: Any = None) -> Figure:
    """Plot a few series, the unusual first, with the fitted rate and any regimes.

    A spike that would dominate the y axis is drawn as a cross at the top.
    """
    counts, is_off_scale = model.counts, find_off_scale_rows(model)
    series_slices = get_series_slices(counts, rank_series(model))
    figure, axes, x = _draw_series_panels(counts, series_slices, axes, GREY, is_off_scale)
    rates = get_rate_unit(counts)[0] * model.fitted / get_exposure(counts)
    rates[is_off_scale] = np.nan
    has_strip = model.spec.has_regimes
    for ax, rows in zip(axes, series_slices.values(), strict=True):
        colour = NEAR_BLACK if has_strip else BLUE  # in a strip, blue is the first state
        timeline.draw_mean(ax, x[rows], rates[rows], colour, label="fitted rate")
        mark_off_scale(ax, x[rows][is_off_scale[rows]])
    if has_strip:
        _add_state_strips(axes, model, x, series_slices)
    else:
        add_legend_above(axes[0])
    return flag_unconverged(figure, model)


def draw_stacked_probabilities(ax: Axes, x: np.ndarray, probability: np.ndarray) -> None:
    """Draw `probability` (n_times, n_states) as stacked areas. A bin shows its rarest states."""
    layers = probability[timeline.argmax_by_group(compute_state_surprisal(probability))].T
    ax.stackplot(
        compute_bin_means(x), layers, colors=state_colours(len(layers)), step="mid", linewidth=0
    )
    ax.set_ylim(0, 1)


@apply_plot_style
def states(fit: Fit, kind: str = "smoothed", axes: Any = None) -> Figure:
    """Plot the counts above the state probabilities, or a heatmap of them for several series."""
    counts, probability = fit.counts, _get_state_probabilities(fit, kind)
    if counts.n_series > 1:
        figure, (ax,) = get_or_create_axes(axes, height=timeline.get_heatmap_height(counts))
        palette = colors.to_rgba_array(state_colours(probability.shape[1]))
        rgba_grid = (
            timeline.bin_by_series_and_time(
                counts, probability, compute_state_surprisal(probability)
            )
            @ palette
        )
        timeline.draw_heatmap(ax, counts, np.nan_to_num(rgba_grid).clip(0, 1))
    else:
        figure, (top, ax) = get_or_create_axes(axes, 2, height=2.8, sharex=True)
        x = to_axis_coordinates(counts, counts.index)
        draw_values(top, x, _compute_observed_rates(counts))
        top.set_ylabel(format_label(get_rate_unit(counts)[1], 18, 3))
        draw_stacked_probabilities(ax, x, probability)
        ax.set_ylabel(f"{kind}\nprobability")
        format_time_axis(ax, counts)
    _add_state_legend(ax, fit)
    return flag_unconverged(figure, fit)


@apply_plot_style
def state_panels(fit: Fit, names: Sequence[str] = (), axes: Any = None) -> Figure:
    """Plot each state's smoothed probability in the first series, with the highest rate on top."""
    counts, n_states = fit.counts, _get_state_probabilities(fit).shape[1]
    figure, axes = get_or_create_axes(axes, n_states, height=0.35 + 0.9 * n_states, sharex=True)
    rows = get_series_slices(counts)[0]
    x, probability = (
        compute_bin_means(to_axis_coordinates(counts, counts.index[rows])),
        fit.state_probabilities()[rows],
    )
    for i, ax in enumerate(axes):
        k = n_states - 1 - i
        colour, values = (
            state_colours(n_states)[k],
            timeline.compute_bin_extrema(probability[:, k])[1],
        )
        ax.fill_between(x, values, step="mid", color=colour, alpha=0.3, linewidth=0)
        ax.step(x, values, where="mid", color=colour, linewidth=0.9)
        name = f"{format_label(names[k].capitalize())} state" if names else f"State {k + 1}"
        ax.set(
            title=format_panel_title(i, name),
            ylim=(0, 1.03),
            yticks=[0, 0.5, 1],
            ylabel="probability",
            xmargin=0.01,
        )
    format_time_axis(axes[-1], counts)
    return flag_unconverged(figure, fit)
