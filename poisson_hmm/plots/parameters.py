"""Plots of priors, posteriors and traces."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy import seaborn as sns
lazy from scipy import stats

from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import get_rate_unit
from poisson_hmm.model.prior import Prior
from poisson_hmm.plots.style import (
    GREY,
    NEAR_BLACK,
    add_legend_above,
    apply_plot_style,
    flag_unconverged,
    format_label,
    get_or_create_axes,
    state_colours,
)

N_TRACE_POINTS = 300  # for each chain
MAX_INTERVALS = 8  # per panel
N_DENSITY_DRAWS = 3000  # enough for a smooth curve


def _draw_densities(
    ax: Axes, draws: np.ndarray, limits: tuple[float, float], label_prefix: str = "state"
) -> None:
    """Draw a kernel density estimate of each column of `draws`, clipped to `limits`.

    Each is scaled to a peak of 1, since a narrow density would otherwise dominate the y axis.
    """
    for k, colour in enumerate(state_colours(draws.shape[1])):
        sns.kdeplot(
            x=draws[:, k],
            clip=limits,
            cut=2,
            gridsize=80,
            color=colour,
            ax=ax,
            label=f"{label_prefix} {k + 1}",
            warn_singular=False,
        )
    for line in ax.get_lines():
        x, y = line.get_xydata().T  # type: ignore[union-attr]
        line.set_ydata(y / y.max())
        ax.fill_between(x, y / y.max(), color=line.get_color(), alpha=0.25, linewidth=0)
    ax.set(ylim=(0, 1.05), yticks=[], ylabel="relative density")


def _draw_intervals(ax: Axes, summary: pd.DataFrame) -> None:
    """Draw the median and 95% interval of each row of a fit's `summary`."""
    rows = range(len(summary))
    ax.hlines(rows, summary.low, summary.high, color=GREY)
    ax.plot(summary["median"], rows, ".", color=NEAR_BLACK)
    ax.set_yticks(rows, [format_label(name, 24, 1) for name in summary.index], size=7)
    ax.invert_yaxis()


@apply_plot_style
def trace(fit: Fit, as_sampled: bool = False, ax: Any = None) -> Figure:
    """Plot the rates' traces, one chain after another. `as_sampled` keeps the prior's labels."""
    figure, (ax,) = get_or_create_axes(ax, height=1.7)
    factor, unit = get_rate_unit(fit.counts)
    stride = max(1, fit.n_draws // N_TRACE_POINTS)
    rates = factor * (fit.as_sampled if as_sampled else fit.ordered).rates[:, ::stride]
    n_chains, n_shown = rates.shape[:2]
    x = 0.5 + np.arange(n_chains * n_shown) / n_shown
    for k, colour in enumerate(state_colours(fit.n_states)):
        ax.plot(x, rates[..., k].ravel(), color=colour, linewidth=0.35)
    if fit.settings.effective_size is None:
        for boundary in np.arange(1.5, n_chains):
            ax.axvline(boundary, color=GREY, linewidth=0.5)
        ax.set_xticks(range(1, n_chains + 1), [f"chain {c + 1}" for c in range(n_chains)])
    else:
        ax.set(xticks=[], xlabel="resampled draws")
    ax.tick_params(axis="x", length=0)
    ax.set(xmargin=0, ylabel=format_label(unit, 18, 3))
    return figure


def _select_other_parameters(fit: Fit) -> pd.DataFrame:
    """Return the rows of `fit.summary()` that are not rates."""
    return fit.summary().filter(regex=r"^(?!(channel_)?rate\[)", axis=0)


def list_posterior_panels(fit: Fit) -> dict[str, str]:
    """Return the content of each panel that `posterior` draws, by its letter."""
    other_names = _select_other_parameters(fit).index
    contents = ["the rates", "the rates draw by draw"]
    if other_names.str.startswith("transition[").any():
        contents.insert(1, "the chance of staying in each state")
    elif len(other_names):
        contents.insert(1, "the other parameters")
    return dict(zip("abc", contents, strict=False))


@apply_plot_style
def posterior(fit: Fit, axes: Any = None) -> Figure:
    """Plot the posteriors of the rates and self-transition probabilities, and the rates' traces.

    A model without a transition matrix has its other parameters, if any, in the second panel.
    """
    if axes is None:
        figure, (placeholder_ax,) = get_or_create_axes(None, height=3.1)
        placeholder_ax.remove()
        figure.set_layout_engine("constrained", hspace=0.08)
        axes = list(figure.subplot_mosaic("ab;cc").values())
    figure, (left, right, bottom) = get_or_create_axes(axes, 1, 3)
    factor, unit = get_rate_unit(fit.counts)
    draws = fit.ordered.select_draws(N_DENSITY_DRAWS)
    max_rate = float(np.quantile(factor * draws.rates.max(axis=1), 0.9995))
    label_prefix = "state" if fit.spec.latent_chain.is_recurrent else "stretch"
    _draw_densities(left, factor * draws.rates, (0, max_rate), label_prefix)
    left.set(title="(a) Rates", xlabel=format_label(unit, 45))
    other_parameters = _select_other_parameters(fit)
    if other_parameters.index.str.startswith("transition[").any():
        _draw_densities(right, draws.transition.diagonal(axis1=1, axis2=2), (0, 1))
        right.set(title="(b) Transition probabilities", xlabel="chance of staying, $q_{kk}$")
    elif other_parameters.empty:
        right.set_visible(False)
    else:
        _draw_intervals(right, other_parameters.head(MAX_INTERVALS))
        title_suffix = (
            f", {MAX_INTERVALS} of {len(other_parameters)}"
            if len(other_parameters) > MAX_INTERVALS
            else ""
        )
        right.set(title=f"(b) Other parameters{title_suffix}")
    trace(fit, ax=bottom)
    bottom.set_title(f"({'b' if other_parameters.empty else 'c'}) Traces of the rates")
    if fit.n_states > 1:
        add_legend_above(bottom, *left.get_legend_handles_labels())
    return flag_unconverged(figure, fit)


@apply_plot_style
def prior(prior: Prior, axes: Any = None) -> Figure:
    """Plot the prior density of each rate and of each self-transition probability."""
    figure, (left, right) = get_or_create_axes(axes, 1, 2, height=1.8)
    rate_priors = stats.gamma(prior.gamma_shape, scale=1 / prior.gamma_rate)
    # The grids exclude the endpoints, where a density may be infinite.
    rate_grid = np.linspace(0, rate_priors.ppf(0.98).max(), 201)[1:]
    probability_grid = np.linspace(0, 1, 201)[1:-1]
    densities = rate_priors.pdf(rate_grid[:, None])
    for k, colour in enumerate(state_colours(prior.n_states)):
        left.plot(rate_grid, densities[:, k], color=colour, label=f"state {k + 1}")
        stay_concentration = prior.concentration[k, k]
        if leave_concentration := prior.concentration[k].sum() - stay_concentration:
            right.plot(
                probability_grid,
                stats.beta.pdf(probability_grid, stay_concentration, leave_concentration),
                color=colour,
            )
    left.set(xlabel="rate", ylabel="prior density", ylim=0)
    right.set(xlabel="chance of staying", ylim=0)
    left.legend()
    return figure
