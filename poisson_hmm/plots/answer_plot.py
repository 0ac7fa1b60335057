"""The plot that accompanies a report's headline."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from poisson_hmm.analysis import status
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.usual_level import compute_usual_total_interval
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_all_series,
    format_date,
    get_event_noun,
)
from poisson_hmm.plots import timeline
from poisson_hmm.plots.series import find_off_scale_rows, mark_off_scale
from poisson_hmm.plots.style import (
    AMBER,
    BLUE,
    FIGURE_WIDTH,
    GREEN,
    GREY,
    NARROW_FIGURE_WIDTH,
    NEAR_BLACK,
    PINK,
    RED,
    apply_plot_style,
    flag_unconverged,
    format_label,
    get_or_create_axes,
    is_narrow,
    set_integer_ticks,
)
from poisson_hmm.text.account import build_account
from poisson_hmm.text.changes import get_changes
from poisson_hmm.text.events import find_largest_events

MAX_SHADED_DEPARTURES = 200  # in one series; more would only increase the file size
MAX_SHADED_EVENTS = 5  # in a sum of series, where a small event is not visible
N_RANGE_DRAWS = 100  # as many as `fit.expected()` uses for the range of one series


def _build_expected_table(fit: Fit, series: tuple[int, ...]) -> pd.DataFrame:
    """Return `fit.expected()` for `series`, with the columns `count` and `is_off_scale` added.

    Several series are summed at each time, over those whose count is observed.
    """
    counts, rows = fit.counts, status.get_series_rows(fit.counts, series)
    table = fit.expected().assign(count=fit.observed).iloc[rows]
    table = table.assign(is_off_scale=find_off_scale_rows(fit)[rows])
    if len(series) == 1:
        return table
    table = table[~np.isnan(counts.values[rows])]
    rows = table.index.to_numpy()
    groups = np.unique(counts.time_indices[rows], return_inverse=True)[1]
    total = table.groupby(groups).agg(
        {"time": "first", "count": "sum", "usual": "sum", "fitted": "sum"}
    )
    low, high = compute_usual_total_interval(
        fit.observations, fit.select_draws(N_RANGE_DRAWS), fit.usual, rows, groups
    )
    return total.assign(low=low, high=high, is_off_scale=False)


def _draw_usual_range(ax: Axes, x: np.ndarray, table: pd.DataFrame) -> None:
    """Draw the usual level and its 95% band from `table`, a result of `fit.expected()`."""
    bin_x, usual = timeline.compute_bin_means(x), timeline.compute_bin_means(table.usual.to_numpy())
    low, _ = timeline.compute_bin_extrema(table.low.to_numpy())
    _, high = timeline.compute_bin_extrema(table.high.to_numpy())
    ax.fill_between(
        bin_x, low, high, color=BLUE, alpha=0.2, linewidth=0, label="usual range", zorder=1.5
    )
    ax.plot(bin_x, usual, color=BLUE, linewidth=1, label="usual level", zorder=3)


def _mark_waves(ax: Axes, counts: Counts, waves: pd.DataFrame) -> None:
    """Draw a marker at the extremum of each of `waves` that the headline names."""
    if len(waves := waves.head(2)):
        x = timeline.to_axis_coordinates(counts, pd.Index(waves.time))
        marker, label = ("^", "wave") if waves.excess.iloc[0] > 0 else ("v", "dip")
        ax.plot(x, waves.height, marker, color=RED, markersize=5, label=label, zorder=4)


def _find_shaded_spans(fit: Fit, series: tuple[int, ...]) -> list[tuple[int, int, float]]:
    """Return (first row, last row, excess) for each episode of `series` to shade."""
    if len(series) > 1:
        events = find_largest_events(fit, MAX_SHADED_EVENTS)
        return [(e.first_row, e.last_row, e.excess) for e in events if {*e.series} & {*series}]
    departures = status.locate_departures(fit)
    departures = departures[departures.number.isin(series)]
    shaded = departures.head(MAX_SHADED_DEPARTURES)
    return list(zip(shaded.first_row, shaded.last_row, shaded.excess, strict=True))


def _shade_departures(ax: Axes, fit: Fit, series: tuple[int, ...], step_width: float) -> None:
    """Shade the episodes above and below the usual level. `step_width` is one step in x units."""
    counts, spans = fit.counts, _find_shaded_spans(fit, series)
    above = [(first, last) for first, last, excess in spans if excess > 0]
    below = [(first, last) for first, last, excess in spans if excess <= 0]
    for rows, colour, label in (
        (above, AMBER, "raised"),
        (below, GREEN, "low"),
    ):
        if not rows:
            continue
        left, right = (
            timeline.to_axis_coordinates(counts, counts.index[end]) for end in np.transpose(rows)
        )
        ax.broken_barh(
            list(zip(left - step_width / 2, right - left + step_width, strict=True)),
            (0, 1),
            transform=ax.get_xaxis_transform(),
            color=colour,
            alpha=0.3,
            linewidth=1,  # keeps the shortest episode visible
            label=label,
            zorder=0,
        )


def _mark_changes(ax: Axes, fit: Fit) -> None:
    """Draw each change point and its interval. One shared by several series is at its median."""
    counts, label = fit.counts, "lasting change"
    changes = get_changes(fit).groupby("ratio", sort=False)
    for i, (_, group) in enumerate(changes):
        time = group.time.sort_values().iloc[len(group) // 2]
        times = pd.Index([time, group.earliest.min(), group.latest.max()])
        x, earliest, latest = timeline.to_axis_coordinates(counts, times)
        ax.axvspan(earliest, latest, color=RED, alpha=0.12, linewidth=0, zorder=0)
        ax.axvline(x, color=RED, linewidth=1, linestyle="--", label=None if i else label)
        if len(changes) <= MAX_LISTED_ITEMS and group.time.nunique() == 1:
            _annotate_time(ax, format_date(counts, time), x, 0.97 - 0.08 * i, RED)


def _mark_interventions(ax: Axes, fit: Fit) -> None:
    """Draw a line at each intervention, dated at the bottom, clear of the change points' dates."""
    counts, interventions = fit.counts, fit.spec.baseline.interventions
    for i, intervention in enumerate(interventions):
        time = counts.index[counts.time_indices >= intervention.tick].min()
        (x,) = timeline.to_axis_coordinates(counts, pd.Index([time]))
        ax.axvline(
            x, color=PINK, linewidth=1.2, linestyle="-.", label=None if i else "intervention"
        )
        if len(interventions) <= MAX_LISTED_ITEMS:
            _annotate_time(ax, format_date(counts, time), x, 0.1 + 0.08 * i, NEAR_BLACK)


def _annotate_time(ax: Axes, text: str, x: float, height: float, colour: str) -> None:
    """Write `text` beside `x`, on the side with more space, at `height` in axes coordinates."""
    side = -1 if x > np.mean(ax.get_xlim()) else 1
    ax.annotate(
        text,
        (x, height),
        (4 * side, 0),
        xycoords=ax.get_xaxis_transform(),
        textcoords="offset points",
        ha="left" if side > 0 else "right",
        va="top",
        color=colour,
        size=7.5,
    )


def _draw_counts(ax: Axes, table: pd.DataFrame, x: np.ndarray) -> None:
    """Draw the counts. Outliers are crosses, clipped to the top so as not to set the scale."""
    values, is_outlier = table["count"].to_numpy(), table.is_off_scale.to_numpy()
    inliers = np.where(is_outlier, np.nan, values)
    if len(x) > timeline.MAX_UNBINNED_POINTS:
        low, high = timeline.compute_bin_extrema(inliers)
        ax.vlines(
            timeline.compute_bin_means(x),
            low,
            high,
            color=GREY,
            linewidth=0.7,
            label="counts",
            zorder=1,
        )
    else:
        marker_size = 2.5 if len(x) <= timeline.MAX_STEMS else 1.2
        ax.plot(
            x,
            inliers,
            ".-",
            color=NEAR_BLACK,
            linewidth=0.5,
            markersize=marker_size,
            label="counts",
        )
    ax.margins(x=0.01, y=0.1)
    ax.set_ylim(0, max(ax.get_ylim()[1], 1))
    mark_off_scale(ax, x[is_outlier])


def _label_axes(ax: Axes, counts: Counts, series: tuple[int, ...]) -> None:
    """Set the ticks, axis labels, title and legend for a plot of `series`."""
    timeline.format_time_axis(ax, counts, show_label=not isinstance(counts.index, pd.DatetimeIndex))
    set_integer_ticks(ax.yaxis, 5)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylabel(format_label(f"{get_event_noun(counts)} per {counts.step.unit}", 26))
    if len(series) == 1:
        timeline.set_series_title(ax, counts, series[0])
    elif len(series) == counts.n_series:
        ax.set_title(f"The sum of {format_all_series(len(series))}")
    else:
        ax.set_title(f"The sum of {len(series):,} of the {counts.n_series:,} series")
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4 if ax.get_xlabel() else 2.5,
        borderpad=0,
        ncols=2 if is_narrow(ax) else 7,
    )


@apply_plot_style
def answer(fit: Fit, ax: Any = None, narrow: bool = False) -> Figure:
    """Plot the counts and their level, with departures, changes and interventions marked.

    Of several series, it sums those that the headline starts with. `narrow` suits a phone.
    """
    counts, account = fit.counts, build_account(fit)
    series = account.headline[0].series or tuple(range(counts.n_series))
    figure, (ax,) = get_or_create_axes(
        ax, height=2.15, width=NARROW_FIGURE_WIDTH if narrow else FIGURE_WIDTH
    )
    table = _build_expected_table(fit, series)
    x = timeline.to_axis_coordinates(counts, pd.Index(table.time))
    _draw_usual_range(ax, x, table)
    if len(account.waves) or not account.lists_departures:
        fitted = table.fitted.mask(table.is_off_scale).to_numpy()
        timeline.draw_mean(ax, x, fitted, RED, label="fitted level", zorder=3)
    if len(series) == counts.n_series:
        _mark_waves(ax, counts, account.waves)
    _draw_counts(ax, table, x)
    if account.lists_departures:
        _shade_departures(ax, fit, series, step_width=np.diff(x).min() if len(x) > 1 else 1)
    _mark_changes(ax, fit)
    _mark_interventions(ax, fit)
    _label_axes(ax, counts, series)
    return flag_unconverged(figure, fit)
