"""Plots of channels that share a state, and of transitions that depend on covariates."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from poisson_hmm.data.counts import get_exposure
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.transition_tables import get_terms_by_name
from poisson_hmm.limits import InputError
from poisson_hmm.messages.words import format_cycle_position, get_rate_unit
from poisson_hmm.model.terms import Covariate, Cycle
from poisson_hmm.plots.series import draw_stacked_probabilities
from poisson_hmm.plots.style import (
    add_legend_above,
    apply_plot_style,
    flag_unconverged,
    format_label,
    get_or_create_axes,
    make_blue_tint,
    state_colours,
)
from poisson_hmm.plots.timeline import format_time_axis, get_series_slices, to_axis_coordinates

MAX_CHANNEL_LABELS = 16
MAX_RASTER_COLUMNS = 1000
MAX_COLUMNS = 3  # of panels
MAX_SEPARATE_VALUES = 6  # a covariate with no more values is drawn as points, not as a curve
N_CYCLE_TICKS = 4


def _get_channel_ticks(fit: Fit) -> tuple[range, list[str]]:
    """Return the positions and labels of at most MAX_CHANNEL_LABELS evenly spaced channels."""
    names = fit.counts.channels
    positions = range(0, len(names), math.ceil(len(names) / MAX_CHANNEL_LABELS))
    return positions, [format_label(names[i], 14, 1) for i in positions]


def _draw_state_intervals(ax: Axes, quantiles: np.ndarray) -> None:
    """Draw the median, low and high (state, position, 3) as points side by side, with bars."""
    n_states, n_positions = quantiles.shape[:2]
    for k, colour in enumerate(state_colours(n_states)):
        x = np.arange(n_positions) + 0.5 * ((k + 0.5) / n_states - 0.5)
        median, low, high = quantiles[k].T
        ax.vlines(x, low, high, color=colour, linewidth=1)
        ax.plot(x, median, ".", color=colour, markersize=5, label=f"state {k + 1}")
    ax.set_xlim(-0.5, n_positions - 0.5)


@apply_plot_style
def channel_rates(fit: Fit, ax: Any = None) -> Figure:
    """Plot each channel's rate in each state, with its 95% interval."""
    factor, unit = get_rate_unit(fit.counts)
    quantiles = factor * fit.channel_rates().to_numpy().reshape(fit.n_states, -1, 3)
    figure, (ax,) = get_or_create_axes(ax, height=2.3)
    _draw_state_intervals(ax, quantiles)
    positions, labels = _get_channel_ticks(fit)
    is_crowded = len(labels) * max(map(len, labels)) > 70
    ax.set_xticks(positions, labels, rotation=90 if is_crowded else 0)
    ax.set(xlabel="channel", ylabel=format_label(unit, 22, 3), ylim=0)
    add_legend_above(ax)
    return flag_unconverged(figure, fit)


@apply_plot_style
def channels(fit: Fit, axes: Any = None) -> Figure:
    """Plot the first series' channels as a raster, above the probability of each state."""
    counts = fit.counts
    if counts.n_channels == 1:
        raise InputError("The counts have one channel. Use plot.states instead.")
    rows = get_series_slices(counts)[0]
    x = to_axis_coordinates(counts, counts.index[rows])
    rates = counts.channel_values[rows] / get_exposure(counts)[rows, None]
    starts = np.arange(0, len(x), math.ceil(len(x) / MAX_RASTER_COLUMNS))
    with np.errstate(invalid="ignore"):
        raster = np.add.reduceat(np.nan_to_num(rates), starts) / np.add.reduceat(
            ~np.isnan(rates), starts, dtype=int
        )
        raster /= np.fmax.reduce(raster, initial=1e-300)
    figure, (top, bottom) = get_or_create_axes(
        axes, 2, height=3.2, sharex=True, height_ratios=[3, 1]
    )
    centres = (x[starts] + x[np.append(starts[1:], len(x)) - 1]) / 2
    mesh = top.pcolormesh(
        centres, np.arange(counts.n_channels), raster.T, cmap="Greys", vmin=0, rasterized=True
    )
    top.set(facecolor=make_blue_tint(0.3))  # shows through where counts are missing
    top.set_yticks(*_get_channel_ticks(fit))
    top.set(ylabel="channel", ylim=(counts.n_channels - 0.5, -0.5))
    figure.colorbar(mesh, ax=top, label="rate over the\nchannel's highest", pad=0.015)
    draw_stacked_probabilities(bottom, x, fit.state_probabilities()[rows])
    bottom.set_ylabel("probability")
    format_time_axis(bottom, counts)
    bottom.margins(x=0)
    add_legend_above(bottom, bottom.collections, [f"state {k + 1}" for k in range(fit.n_states)])
    return flag_unconverged(figure, fit)


def _draw_occupancy(ax: Axes, fit: Fit, name: str, term: Covariate | Cycle) -> None:
    """Draw each state's share of the time against `term`, with its 95% interval."""
    table = fit.occupancy(name)
    values = table.index.unique(0)
    quantiles = table.to_numpy().reshape(len(values), fit.n_states, 3).swapaxes(0, 1)
    ax.set(xlabel=format_label(name, 30), ylim=(0, 1))
    if isinstance(term, Covariate) and (term.categories or len(values) <= MAX_SEPARATE_VALUES):
        _draw_state_intervals(ax, quantiles)
        labels = [format_label(x if term.categories else f"{x:g}", 10) for x in values]
        ax.set_xticks(range(len(values)), labels)
        return
    for k, colour in enumerate(state_colours(fit.n_states)):
        median, low, high = quantiles[k].T
        ax.fill_between(values, low, high, color=colour, alpha=0.22, linewidth=0)
        ax.plot(values, median, color=colour, label=f"state {k + 1}")
    ax.margins(x=0)
    if isinstance(term, Cycle):
        ticks = values[:: math.ceil(len(values) / N_CYCLE_TICKS)]
        ax.set_xticks(ticks, [format_cycle_position(fit.counts, term.period, x)[1] for x in ticks])
        ax.set_xlabel(f"every {fit.counts.step.span(term.period)}")


@apply_plot_style
def occupancy(fit: Fit, axes: Any = None) -> Figure:
    """Plot each state's long-run share of the time against each term of the transitions."""
    terms = get_terms_by_name(fit.spec)
    n_rows, n_columns = math.ceil(len(terms) / MAX_COLUMNS), min(len(terms), MAX_COLUMNS)
    figure, axes = get_or_create_axes(
        axes, n_rows, n_columns, height=0.3 + 1.9 * n_rows, sharey=True
    )
    for ax, (name, term) in zip(axes, terms.items(), strict=False):
        _draw_occupancy(ax, fit, name, term)
    for ax in axes[::n_columns]:
        ax.set_ylabel("share of the time")
    for ax in axes[len(terms) :]:
        ax.set_visible(False)
    add_legend_above(axes[n_columns - 1])
    return flag_unconverged(figure, fit)
