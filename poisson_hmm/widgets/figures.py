"""The panels' figures. Each function returns its Figure, and reuses `figure` if given.

Axes have fixed positions, each an `AxesRectangle`: left, top, width and height, in inches.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter1d

from poisson_hmm.analysis.checks import Checks
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.sweep_trace import SweepTrace
from poisson_hmm.messages.words import get_rate_unit
from poisson_hmm.model.parameters import Model
from poisson_hmm.plots import answer, checks, components, fitted, posterior, states, trace
from poisson_hmm.plots.decomposition import list_varying_components
from poisson_hmm.plots.style import (
    BLUE,
    GREY,
    LIGHT_GREY,
    PINK,
    apply_plot_style,
    format_label,
    state_colours,
)
from poisson_hmm.plots.timeline import format_time_axis, to_axis_coordinates
from poisson_hmm.widgets.canvas import ReusableFigure

N_BINS = 160
FACTOR_TITLES = {"season": "Season", "steps": "Lasting changes", "episodes": "Outbreaks"}
LEGEND_HEIGHT = 0.16  # inches
MAX_NAMED_STATES = 6
SWEEP_AXIS_INCREMENT = 30  # sweeps; a coarse increment keeps the axis from rescaling often


def _get_top_above_legend(ax: Axes) -> float:
    """Return the y, in the coordinates of `ax`, that clears one row of a legend above it."""
    return 1 + LEGEND_HEIGHT * ax.figure.dpi / ax.bbox.height


def _set_title(ax: Axes, text: str, y: float = 1) -> None:
    ax.set_title(text, y=y, weight="bold")


def _label_rate_axis(ax: Axes, counts: Counts) -> None:
    """Label the y axis with the rate unit, in a font small enough for short axes."""
    ax.set_ylabel(format_label(get_rate_unit(counts)[1], 21, 2), size=6.5)


def _draw_densities(ax: Axes, draws: np.ndarray, upper_bound: float) -> None:
    """Draw a smoothed histogram of each column of `draws` on [0, `upper_bound`], with peak 1."""
    for column, colour in zip(draws.T, state_colours(draws.shape[1]), strict=True):
        low, lower_quartile, upper_quartile, high = np.quantile(column, [0.001, 0.25, 0.75, 0.995])
        silverman_bandwidth = 0.9 * (upper_quartile - lower_quartile) / 1.34 * len(column) ** -0.2
        # Nearly constant draws still need bin edges that are distinct as floats.
        bandwidth = max(silverman_bandwidth, (high - low) / N_BINS, 1e-9 * high, 1e-12)
        limits = max(low - 3 * bandwidth, 0), min(high + 3 * bandwidth, upper_bound)
        heights, edges = np.histogram(column, N_BINS, limits)
        y = gaussian_filter1d(heights.astype(float), bandwidth / (edges[1] - edges[0]))
        x, y = (edges[1:] + edges[:-1]) / 2, y / y.max()
        ax.fill_between(x, y, facecolor=(colour, 0.25), edgecolor=colour, linewidth=0.9)
    ax.set(ylim=(0, 1.05), yticks=[])
    ax.spines["left"].set_visible(False)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))


def _draw_posteriors(fit: Fit, left: Axes, right: Axes) -> None:
    """Draw the posteriors of the rates on `left`, and of the self-transitions on `right`."""
    factor, unit = get_rate_unit(fit.counts)
    _draw_densities(left, factor * fit.rates.reshape(-1, fit.n_states), np.inf)
    left.set_xlabel(format_label(unit, 50, 1))
    _set_title(left, "Posterior of each rate")
    right.set_visible(fit.n_states > 1)
    if fit.n_states > 1:
        stay_probabilities = fit.transition.diagonal(axis1=2, axis2=3)
        _draw_densities(right, stay_probabilities.reshape(-1, fit.n_states), 1)
        right.set_xlabel("chance of staying for one more step")
        _set_title(right, "Posterior of each state's persistence")


def _draw_prior_curves(fit: Fit, left: Axes, right: Axes) -> None:
    """Overlay the prior densities, scaled to a peak of 1. The prior must be exchangeable."""
    prior = fit.prior
    rate_grid, stay_grid = (np.linspace(ax.dataLim.x0, ax.dataLim.x1, 100) for ax in (left, right))
    gamma_rate = prior.gamma_rate[0] / get_rate_unit(fit.counts)[0]
    curves = [
        (left, rate_grid, (prior.gamma_shape[0] - 1) * np.log(rate_grid) - gamma_rate * rate_grid)
    ]
    if fit.n_states > 1:
        stay_weight, leave_weight = prior.concentration[0, 0], prior.concentration[0, 1:].sum()
        curves.append(
            (
                right,
                stay_grid,
                (stay_weight - 1) * np.log(stay_grid) + (leave_weight - 1) * np.log1p(-stay_grid),
            )
        )
    for ax, x, log_density in curves:
        (line,) = ax.plot(x, np.exp(log_density - log_density.max()), "--", color=GREY, lw=0.8)
    left.legend([line], ["prior"], loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)


def _move_warning_to_top(figure: Figure) -> None:
    """Move the non-convergence warning, if there is one, above the legend."""
    for text in figure.texts:
        text.set_y(1)


def _compact_state_legend(ax: Axes, n_states: int) -> None:
    """Label the states by number alone if their names would not fit in one row above `ax`."""
    if n_states > MAX_NAMED_STATES and ax.get_legend():
        handles = [Patch(color=colour) for colour in state_colours(n_states)]
        labels = ["state 1", *map(str, range(2, n_states + 1))]
        options: dict[str, Any] = {"loc": "lower right", "borderaxespad": 0.1, "borderpad": 0}
        ax.legend(handles, labels, ncols=n_states, bbox_to_anchor=(1, 1), **options)


def _draw_states(fit: Fit, axes: Sequence[Axes]) -> None:
    """Draw `plots.states` on `axes`, with ticks that suit short axes."""
    _move_warning_to_top(states(fit, axes=axes))
    _compact_state_legend(axes[-1], fit.n_states)
    if len(axes) > 1:
        axes[1].margins(x=0)
        axes[0].set(xlim=axes[1].get_xlim(), xticks=[])
        axes[0].locator_params(axis="y", nbins=4)
        axes[1].set_yticks([0, 0.5, 1])


def _remove_title_letters(axes: Sequence[Axes]) -> None:
    """Remove the "(a) " before each title, since no caption refers to it."""
    for ax in axes:
        _set_title(ax, ax.get_title("left").partition(") ")[2])


def _reset_component_axes(figure: ReusableFigure, fit: Fit, n_components: int) -> list[Axes]:
    """Return axes for the counts, followed by `n_components` shorter ones."""
    rows = [(0.7, 2.55 + 0.9 * i, 6, 0.55) for i in range(n_components)]
    return figure.reset_axes(fit, 2.65 + 0.9 * n_components, [(0.7, 0.4, 6, 1.45), *rows])


def _draw_structural_fit(fit: Fit, figure: ReusableFigure) -> Figure:
    """Draw the counts above the components of the fitted mean."""
    top, *axes = _reset_component_axes(figure, fit, len(list_varying_components(fit.decompose())))
    answer(fit, top)
    components(fit, axes)
    _remove_title_letters(axes)
    for ax in axes:
        ax.set_xlim(top.get_xlim())
        ax.tick_params(labelbottom=ax is axes[-1])
    _label_rate_axis(axes[0], fit.counts)
    _move_warning_to_top(figure)
    return figure


def _draw_general_fit(fit: Fit, figure: ReusableFigure) -> Figure:
    """Draw the counts, posteriors and traces of a model that is neither plain nor structural."""
    rectangles = [
        (0.7, 0.4, 6, 1.3),
        (0.7, 2.65, 2.3, 1.1),
        (4.4, 2.65, 2.3, 1.1),
        (0.7, 4.4, 6, 0.6),
    ]
    top, left, right, bottom = figure.reset_axes(fit, 5.25, rectangles)
    posterior(fit, [left, right, bottom])
    _remove_title_letters([left, right, bottom])
    if fit.spec.has_regimes and fit.counts.n_series == 1:
        fitted(fit, [top])
        _compact_state_legend(top, fit.n_states)
    else:
        answer(fit, top)
    _label_rate_axis(bottom, fit.counts)
    _move_warning_to_top(figure)
    return figure


@apply_plot_style
def draw_fit(fit: Fit, figure: ReusableFigure | None = None) -> Figure:
    """Draw the counts with the fitted model, and its components or its posteriors and traces."""
    figure, counts = figure or ReusableFigure(), fit.counts
    if fit.spec.structure:
        return _draw_structural_fit(fit, figure)
    if not fit.spec.is_plain:
        return _draw_general_fit(fit, figure)
    rectangles = [(0.7, 2.5, 2.85, 0.8), (3.85, 2.5, 2.85, 0.8), (0.7, 3.96, 6, 0.75)]
    if counts.n_series == 1:
        rectangles += [(0.7, 0.28, 6, 0.72), (0.7, 1.22, 6, 0.62)]  # the counts, and the states
    else:
        rectangles += [(1.55, 0.28, 5.15, 1.56)]  # a row for each series, with room for its label
    layout_key = "fit", counts.checksum, counts.names
    left, right, bottom, *top = figure.reset_axes(layout_key, 4.95, rectangles)
    _draw_states(fit, top)
    _set_title(top[0], "The counts, and the hidden state" if len(top) > 1 else "The hidden state")
    _draw_posteriors(fit, left, right)
    if fit.prior.exchangeable:
        with np.errstate(all="ignore"):
            _draw_prior_curves(fit, left, right)
    trace(fit, ax=bottom)
    bottom.locator_params(axis="y", nbins=4)
    _label_rate_axis(bottom, counts)
    _set_title(bottom, "Traces of the rates: the chains should look alike")
    return figure


def _draw_paths(ax: Axes, counts: Counts, paths: np.ndarray, n_states: int) -> None:
    """Draw `paths` (n_paths, n_times) as rows coloured by state, with row i centred at y = i."""
    x = to_axis_coordinates(counts, counts.index)
    half_step = (x[-1] - x[0]) / (len(x) - 1) / 2 if len(x) > 1 else 0.5
    edges = np.append(x - half_step, x[-1] + half_step), np.arange(len(paths) + 1) - 0.5
    palette = (255 * colors.to_rgba_array(state_colours(n_states))).astype(np.uint8)
    ax.pcolorfast(*edges, palette[paths])


def _draw_counts_by_state(ax: Axes, counts: Counts, path: np.ndarray, n_states: int) -> None:
    """Draw each count in the colour of its state in `path`."""
    x = to_axis_coordinates(counts, counts.index)
    ax.plot(x, counts.values, color=LIGHT_GREY, linewidth=0.5)
    for k, colour in enumerate(state_colours(n_states)):
        ax.plot(x[path == k], counts.values[path == k], ".", color=colour, markersize=3)
    ax.set(xlim=(x[0] - 0.5, x[-1] + 0.5), xticks=[])
    ax.yaxis.set_major_locator(ticker.MaxNLocator(4, integer=True, min_n_ticks=1))


@apply_plot_style
def draw_recovery(
    fit: Fit, model: Model, path: np.ndarray, figure: ReusableFigure | None = None
) -> Figure:
    """Draw a fit of one simulated series against the true `model` and state `path`."""
    figure, n_states = figure or ReusableFigure(), model.n_states
    rows = [(0.7, 0.28, 6, 0.95), (0.7, 1.28, 6, 0.14), (0.7, 1.86, 6, 0.55)]
    top, strip, middle, left, right = figure.reset_axes(
        "recovery", 4.31, [*rows, (0.7, 3.06, 2.85, 0.8), (3.85, 3.06, 2.85, 0.8)]
    )
    _draw_states(fit, [top, middle])
    _set_title(
        middle, "The state, as recovered from the counts alone", _get_top_above_legend(middle)
    )
    for artist in (*top.lines, *top.collections):
        artist.remove()
    _draw_counts_by_state(top, fit.counts, path, n_states)
    _set_title(top, "Simulated counts, in the colour of their true state")
    _draw_paths(strip, fit.counts, path[None], n_states)
    strip.set(xlim=top.get_xlim(), xticks=[])
    strip.set_yticks([0], ["true state"])
    _draw_posteriors(fit, left, right)
    for ax, true_values in (left, model.rates), (right, model.transition.diagonal()):
        ax.vlines(true_values, 0, 1.05, state_colours(n_states), "--", linewidth=1.2, label="truth")
    left.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    return figure


def _draw_fitted_and_true_mean(ax: Axes, fit: Fit, true_mean: np.ndarray) -> None:
    """Draw the counts and both means, with their legend above any legend of the states."""
    fitted(fit, [ax])
    _compact_state_legend(ax, fit.n_states)
    x, y = to_axis_coordinates(fit.counts, fit.counts.index), 1.0
    ax.plot(x, true_mean, color=PINK, linewidth=1.2, label="true mean")
    if fit.spec.has_regimes and (state_legend := ax.get_legend()):
        ax.add_artist(state_legend)  # otherwise the next legend would replace it
        y = _get_top_above_legend(ax)
    ax.legend(loc="lower left", bbox_to_anchor=(0, y), ncols=2, borderaxespad=0.1, borderpad=0)


@apply_plot_style
def draw_components(
    fit: Fit,
    true_mean: np.ndarray,
    true_factors: Mapping[str, np.ndarray],
    figure: ReusableFigure | None = None,
) -> Figure:
    """Draw the components of a fit of one simulated series against the true ones.

    `true_factors` holds any of "season", "steps" and "episodes". The level is the rest of a mean.
    """
    figure, table = figure or ReusableFigure(), fit.decompose()
    top, *axes = _reset_component_axes(figure, fit, 1 + len(FACTOR_TITLES))
    _draw_fitted_and_true_mean(top, fit, true_mean)
    x = to_axis_coordinates(fit.counts, fit.counts.index)
    estimates = [table[name].to_numpy() for name in FACTOR_TITLES]
    truths = [true_factors.get(name, np.ones(len(x))) for name in FACTOR_TITLES]
    for mean, factors, colour in (true_mean, truths, PINK), (fit.fitted, estimates, BLUE):
        for ax, values in zip(axes, [mean / np.prod(factors, axis=0), *factors], strict=True):
            ax.plot(x, values, color=colour, linewidth=1)
    for ax, title in zip(axes, ["Level, with its drift", *FACTOR_TITLES.values()], strict=True):
        _set_title(ax, title)
        ax.set(xlim=top.get_xlim(), ylabel="factor")
        ax.tick_params(labelbottom=ax is axes[-1])
    _label_rate_axis(axes[0], fit.counts)
    format_time_axis(axes[-1], fit.counts)
    _move_warning_to_top(figure)
    return figure


@apply_plot_style
def draw_against_truth(
    fit: Fit, true_mean: np.ndarray, check_results: Checks, figure: ReusableFigure | None = None
) -> Figure:
    """Draw any fit of one simulated series against `true_mean`, above its predictive checks."""
    figure, n_checks = figure or ReusableFigure(), check_results.replicated.shape[1]
    check_rectangles = [
        (0.7 + 6.2 * i / n_checks, 3, 6.2 / n_checks - 0.2, 0.7) for i in range(n_checks)
    ]
    top, *check_axes = figure.reset_axes(fit, 4.15, [(0.7, 0.4, 6, 1.9), *check_rectangles])
    _draw_fitted_and_true_mean(top, fit, true_mean)
    checks(check_results, check_axes)
    _set_title(
        check_axes[0], "The counts (line, red if it fails) among series that the fit simulates"
    )
    _move_warning_to_top(figure)
    return figure


@apply_plot_style
def draw_sweeps(
    first: SweepTrace, second: SweepTrace, figure: ReusableFigure | None = None
) -> Figure:
    """Draw two chains side by side: the latest path, all paths so far, and the rates' traces.

    Labels are as sampled, so a state keeps its colour when its rate crosses another's.
    """
    first, second = first.as_sampled, second.as_sampled
    figure, counts = figure or ReusableFigure(), first.counts
    rows = (0.28, 0.75), (1.32, 1.5), (3.48, 0.8)
    rectangles = [(left, top, 2.8, height) for left in (0.7, 3.95) for top, height in rows]
    axes = figure.reset_axes(("sweeps", counts.checksum, counts.names), 4.7, rectangles)
    factor = get_rate_unit(counts)[0]
    max_rate = 1.08 * factor * max(first.rates.max(), second.rates.max())
    for chain, (top, middle, bottom) in (first, axes[:3]), (second, axes[3:]):
        last_sweep, n_states = len(chain.rates) - 1, chain.rates.shape[1]
        axis_limit = SWEEP_AXIS_INCREMENT * max(1, math.ceil(last_sweep / SWEEP_AXIS_INCREMENT))
        _draw_counts_by_state(top, counts, chain.paths[-1], n_states)
        _set_title(top, f"{chain.sampler.capitalize()}: the path at sweep {last_sweep}")
        _draw_paths(middle, counts, chain.paths, n_states)
        middle.set(xlim=top.get_xlim(), ylim=(axis_limit + 0.5, -0.5))
        format_time_axis(middle, counts)
        _set_title(middle, "Every path so far, one to a row")
        for rates, colour in zip(chain.rates.T, state_colours(n_states), strict=True):
            bottom.plot(
                factor * rates, color=colour, marker="o", markersize=3, markevery=[last_sweep]
            )
        bottom.set(xlim=(-0.02 * axis_limit, 1.02 * axis_limit), ylim=(0, max_rate), xlabel="sweep")
        _set_title(bottom, "The rates so far")
        for axis in middle.yaxis, bottom.xaxis, bottom.yaxis:
            axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes[0].set_ylabel(format_label(counts.names.count, 14))
    axes[1].set_ylabel("sweep")
    _label_rate_axis(axes[2], counts)
    return figure
