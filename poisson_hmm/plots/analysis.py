"""Plots of model comparisons, seasonal cycles, predictive checks and forecasts."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure
from scipy.special import ndtri

from poisson_hmm.analysis.checks import Checks
from poisson_hmm.analysis.forecasting import Forecast
from poisson_hmm.inference.fit import Fit
from poisson_hmm.limits import EVIDENCE_MARGIN, InputError
from poisson_hmm.messages.words import format_cycle_position, the, to_sentence_case
from poisson_hmm.plots import timeline
from poisson_hmm.plots.series import compute_bar_geometry, draw_correlations
from poisson_hmm.plots.style import (
    AMBER,
    BLUE,
    GREY,
    LIGHT_GREY,
    NEAR_BLACK,
    RED,
    add_legend_above,
    apply_plot_style,
    flag_unconverged,
    format_label,
    get_or_create_axes,
    make_blue_tint,
    set_integer_ticks,
)
from poisson_hmm.text.baseline import PROFILE_DRAWS

MAX_CYCLE_TICKS = 7  # across the figure: enough for the days of a week
N_HISTOGRAM_BINS = 20  # in a histogram of replicates
MAX_FORECAST_STEPS = 1000  # steps of a forecast that are drawn; a longer one is thinned
# Fan chart bands, widest first: (label, lower quantile, upper quantile, tint strength).
_FAN_BANDS = (
    ("95%", "q2.5", "q97.5", 0.18),
    ("80%", "q10", "q90", 0.34),
    ("50%", "q25", "q75", 0.55),
)


@apply_plot_style
def comparison(table: pd.DataFrame, ax: Any = None) -> Figure:
    """Plot each model's log evidence deficit from the best, on a scale that is linear up to 10."""
    figure, (ax,) = get_or_create_axes(ax, height=0.6 + 0.25 * len(table))
    deficit = table.log_evidence[table.reliable].max() - table.log_evidence
    ax.axvspan(0, EVIDENCE_MARGIN, color=LIGHT_GREY, alpha=0.6, linewidth=0)
    for y, (name, row) in enumerate(table.iterrows()):
        colour = BLUE if row.regimes else AMBER
        ax.hlines(y, 0, deficit[name], color=colour, linewidth=0.8)
        face_colour = colour if row.reliable else "white"
        ax.plot(
            deficit[name],
            y,
            "*" if row.recommended else "o",
            color=colour,
            mfc=face_colour,
            markersize=10 if row.recommended else 4.5,
        )
    ax.set_xscale("symlog", linthresh=10)
    max_deficit = max(deficit.max(), 10)
    ticks = [0, EVIDENCE_MARGIN, *10 ** np.arange(1, np.log10(max_deficit) + 1)]
    ax.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
    ax.set_yticks(range(len(table)), [format_label(name, 66) for name in table.index], size=6.5)
    ax.set(
        xlim=(min(deficit.min(), 0) - 0.5, 1.3 * max_deficit),
        ylim=(len(table) - 0.4, -0.6),
        xlabel="log evidence behind the best",
    )
    return figure


@apply_plot_style
def cycles(fit: Fit, axes: Any = None) -> Figure:
    """Plot each seasonal cycle's multiplicative effect on the mean, with a 95% band."""
    fitted_cycles, counts = fit.spec.baseline.cycles, fit.counts
    if not fitted_cycles:
        raise InputError(
            f"{to_sentence_case(the(fit.name))} has no cycle. Give a fit that has one."
        )
    figure, axes = get_or_create_axes(axes, 1, len(fitted_cycles), height=1.7)
    for ax, cycle in zip(axes, fitted_cycles, strict=True):
        steps, profile = fit.spec.baseline.compute_cycle_profile(
            cycle, fit.select_draws(PROFILE_DRAWS)
        )
        low, median, high = np.quantile(profile, [0.025, 0.5, 0.975], axis=0)
        ax.fill_between(steps, low, high, color=make_blue_tint(0.25), linewidth=0)
        ax.plot(steps, median, ".-" if len(steps) <= 24 else "-", color=BLUE)
        n_ticks = max(MAX_CYCLE_TICKS // len(fitted_cycles), 1)
        ticks = steps[:: math.ceil(len(steps) / n_ticks)]
        ax.set_xticks(
            ticks, [format_cycle_position(counts, cycle.period, tick)[1] for tick in ticks]
        )
        ax.set(title=f"Every {counts.step.span(cycle.period)}", ylabel="factor on the mean", ylim=0)
    return figure


def _compute_bin_edges(values: pd.Series, low: float, high: float) -> np.ndarray:
    """Return the edges of about `N_HISTOGRAM_BINS` bins that span `low` to `high`.

    Integer `values` get an integer bin width, which avoids aliasing in the bar heights.
    """
    if (values % 1 == 0).all():
        width = 1 + (high - low) // N_HISTOGRAM_BINS
        return np.arange(low - 0.5, high + width, width)
    return np.linspace(low, max(high, low + 1e-3), N_HISTOGRAM_BINS + 1)


@apply_plot_style
def checks(checks: Checks, axes: Any = None) -> Figure:
    """Plot a histogram of each replicated statistic, and its observed value (red if it fails)."""
    figure, axes = get_or_create_axes(axes, 1, checks.replicated.shape[1], height=1.4)
    for ax, (name, values) in zip(axes, checks.replicated.items(), strict=True):
        row = checks.table.loc[name]
        low, high = min(values.min(), row.observed), max(values.quantile(0.99), row.observed)
        bins = _compute_bin_edges(values, low, high)
        ax.stairs(np.histogram(values, bins)[0], bins, fill=True, color=LIGHT_GREY)
        if high == low:  # all replicates are equal, as when zeros never occur
            ax.set(xlim=(low - 6, low + 6), xticks=[low])
        else:
            has_long_labels = high > 999 or high - low < 0.05
            ax.xaxis.set_major_locator(ticker.MaxNLocator(2 if has_long_labels else 3))
        ax.axvline(row.observed, color=NEAR_BLACK if row.passed else RED)
        ax.set(xlabel=name, yticks=[])
        ax.spines["left"].set_visible(False)
    return flag_unconverged(figure, checks)


@apply_plot_style
def rootogram(checks: Checks, ax: Any = None) -> Figure:
    """Plot a hanging rootogram of the count frequencies. In a good fit the bars end near zero."""
    figure, (ax,) = get_or_create_axes(ax)
    table = checks.rootogram
    centres, widths = compute_bar_geometry(table)
    observed, expected = np.sqrt(table.observed), np.sqrt(table.expected)
    ax.bar(centres, observed, widths, expected - observed, color=LIGHT_GREY)
    ax.plot(centres, expected, ".-", color=BLUE, markersize=3, linewidth=0.8)
    ax.axhline(0, color=NEAR_BLACK, linewidth=0.6)
    ax.set(xlabel="count", ylabel="square root of frequency")
    set_integer_ticks(ax.xaxis, 4)
    return figure


@apply_plot_style
def residuals(checks: Checks, axes: Any = None) -> Figure:
    """Plot the rootogram, and the residuals' normal Q-Q plot and autocorrelation."""
    figure, (rootogram_ax, qq_ax, correlation_ax) = get_or_create_axes(axes, 1, 3, height=1.95)
    rootogram(checks, rootogram_ax)
    rootogram_ax.set_title("(a) Rootogram")
    residual_summary = checks.residuals
    sorted_residuals = np.sort(residual_summary.values[~np.isnan(residual_summary.values)])
    normal_quantiles = ndtri((np.arange(len(sorted_residuals)) + 0.5) / len(sorted_residuals))
    # Thinning evenly along the x axis preserves both tails at any sample size.
    indices = np.unique(
        np.searchsorted(
            normal_quantiles, np.linspace(normal_quantiles[0], normal_quantiles[-1], 250)
        )
    )
    qq_ax.axline((0, 0), slope=1, color=BLUE, linewidth=0.8)
    qq_ax.plot(
        normal_quantiles[indices], sorted_residuals[indices], ".", color=NEAR_BLACK, markersize=2.5
    )
    qq_ax.set(title="(b) Residual quantiles", xlabel="standard normal", ylabel="residual")
    draw_correlations(
        correlation_ax, residual_summary.autocorrelation, residual_summary.standard_error, "step"
    )
    correlation_ax.set_title("(c) Residual memory")
    return flag_unconverged(figure, checks)


@apply_plot_style
def forecast(forecast: Forecast, axes: Any = None) -> Figure:
    """Plot the latest counts and a forecast fan chart for a few series, the unusual first."""
    counts, horizon = forecast.counts, forecast.horizon
    series_slices = timeline.get_series_slices(counts, forecast.series_order)
    figure, axes = get_or_create_axes(
        axes, len(series_slices), height=1.1 + 0.9 * len(series_slices), sharex=True
    )
    for ax, (i, rows) in zip(axes, series_slices.items(), strict=True):
        n_recent = max(40, 3 * horizon)  # so the fan takes a quarter of the width at most
        recent_rows = slice(max(rows.start, rows.stop - n_recent), rows.stop)
        past_x = timeline.to_axis_coordinates(counts, counts.index[recent_rows])
        timeline.draw_values(ax, past_x, counts.values[recent_rows])
        if counts.lower_bounds is not None:
            bounds = counts.lower_bounds[recent_rows]
            ax.plot(past_x, bounds, "^", color=GREY, markersize=3, label="at least")
        forecast_rows = forecast.table.iloc[
            i * horizon : (i + 1) * horizon : 1 + horizon // MAX_FORECAST_STEPS
        ]
        x = timeline.to_axis_coordinates(counts, pd.Index(forecast_rows.time))
        half_step = (x[-1] - past_x[-1]) / len(x) / 2
        edges = np.append(x - half_step, x[-1] + half_step)
        for label, low, high, strength in _FAN_BANDS:
            colour = make_blue_tint(strength)
            ax.stairs(
                forecast_rows[high],
                edges,
                baseline=forecast_rows[low],
                fill=True,
                color=colour,
                label=label,
            )
        ax.stairs(
            forecast_rows["mean"], edges, baseline=None, color=NEAR_BLACK, label="mean", linewidth=1
        )
        ax.use_sticky_edges = False
        timeline.format_time_axis(ax, counts, show_label=ax is axes[-1])
        timeline.set_series_title(ax, counts, i)
        set_integer_ticks(ax.yaxis)
        ax.set_ylabel(format_label(counts.names.count, 16))
    add_legend_above(axes[0])
    return flag_unconverged(figure, forecast)
