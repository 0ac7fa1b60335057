"""Time axes and time-series drawing. Long series are binned to stay legible and small."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from poisson_hmm.data.counts import Counts
from poisson_hmm.plots.style import GREY, LIGHT_GREY, NEAR_BLACK, format_label, is_narrow

MAX_STEMS = 300  # more stems would overlap
# More points cannot be resolved at the report's width, and are aggregated into N_BINS bins.
MAX_UNBINNED_POINTS = 1500
N_BINS = 500
MAX_SERIES_PANELS = 4  # with more series, each is a row of a heatmap
MAX_HEATMAP_ROWS, MAX_HEATMAP_LABELS = 300, 40


def to_axis_coordinates(counts: Counts, index: pd.Index) -> np.ndarray:
    """Convert the times in `index` to float x coordinates (Matplotlib date numbers for dates)."""
    values = counts.to_axis_values(index)
    return dates.date2num(values) if values.dtype.kind == "M" else values.astype(float)


def format_time_axis(ax: Axes, counts: Counts, show_label: bool = True) -> None:
    """Set date or integer ticks on the x axis, and set its label if `show_label`."""
    if isinstance(counts.index, pd.DatetimeIndex):
        min_ticks, max_ticks = (2, 6) if is_narrow(ax) else (3, 9)
        locator = dates.AutoDateLocator(minticks=min_ticks, maxticks=max_ticks)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if show_label:
        # These times are step or interval numbers, which the time column's name does not convey.
        is_interval = counts.time is None or (
            counts.step.size > 1
            and counts.step.noun == "second"
            and counts.timeline.scale == "number"
        )
        ax.set_xlabel(
            format_label(counts.step.unit if is_interval else counts.names.time, max_lines=1)
        )


def get_series_slices(counts: Counts, order: Sequence[int] | None = None) -> dict[int, slice]:
    """Return, by series index, the rows of the first `MAX_SERIES_PANELS` series of `order`."""
    indices = (range(counts.n_series) if order is None else order)[:MAX_SERIES_PANELS]
    return {i: slice(*counts.bounds[i : i + 2]) for i in indices}


def _elide_common_prefix(names: list[str]) -> list[str]:
    """Replace the leading words common to all `names` with "…", keeping at least the last word."""
    word_lists, n_shared = [name.split() for name in names], 0
    min_word_count = min(map(len, word_lists))
    while n_shared < min_word_count - 1 and len({words[n_shared] for words in word_lists}) == 1:
        n_shared += 1
    return [" ".join(["…", *words[n_shared:]]) for words in word_lists] if n_shared else names


def abbreviate_series_labels(counts: Counts, width: int) -> list[str]:
    """Return distinct series labels of about `width` characters.

    If any is too long, the common prefix is elided, and then the middle of each long label.
    """
    names = list(counts.labels)
    if max(map(len, names)) > width:
        names = _elide_common_prefix(names)
        half = width // 2
        names = [f"{x[:half]}…{x[1 - half :]}" if len(x) > width else x for x in names]
    if len(set(names)) < len(names):
        names = [f"{i}. {name}" for i, name in enumerate(names, 1)]
    return [format_label(name, 2 * width, 1) for name in names]


def set_series_title(ax: Axes, counts: Counts, series_index: int) -> None:
    """Set the title of `ax` to the series' label, if `counts` has several series."""
    if counts.n_series > 1:
        ax.set_title(abbreviate_series_labels(counts, 40)[series_index])


def _get_bin_starts(n_points: int) -> np.ndarray:
    """Return each bin's first index. Up to `MAX_UNBINNED_POINTS` points, each is its own bin."""
    return np.arange(
        0, n_points, math.ceil(n_points / N_BINS) if n_points > MAX_UNBINNED_POINTS else 1
    )


def compute_bin_means(values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` in each bin, ignoring NaN. A short series is unchanged."""
    starts = _get_bin_starts(len(values))
    totals = np.add.reduceat(np.nan_to_num(values), starts)
    sizes = np.add.reduceat(~np.isnan(values), starts, dtype=float)
    with np.errstate(invalid="ignore"):
        return totals / sizes


def compute_bin_extrema(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the maximum of `values` in each bin, ignoring NaN."""
    starts = _get_bin_starts(len(values))
    return np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)


def argmax_by_group(scores: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Return the index of the highest score in each group. `groups` defaults to the time bins."""
    if groups is None:
        groups = np.searchsorted(_get_bin_starts(len(scores)), np.arange(len(scores)), "right")
    order = np.lexsort((-scores, groups))  # NaN sorts last
    return order[np.unique(groups[order], return_index=True)[1]]


def compute_state_surprisal(probability: np.ndarray) -> np.ndarray:
    """Return the expected -log(state frequency) at each time, which is high in a rare state.

    `probability` has shape (n_times, n_states), and the result (n_times,).
    """
    return probability @ -np.log(probability.mean(axis=0) + 1e-12)


def draw_mean(ax: Axes, x: np.ndarray, values: np.ndarray, colour: str, **options: Any) -> None:
    """Draw `values` as a line or, for a long series, as each bin's range, to preserve peaks."""
    if len(x) > MAX_UNBINNED_POINTS:
        ax.fill_between(
            compute_bin_means(x),
            *compute_bin_extrema(values),
            color=colour,
            linewidth=0.6,
            **options,
        )
    else:
        ax.plot(x, values, color=colour, linewidth=1.2 if len(x) < 600 else 0.7, **options)


def _is_far_from_zero(values: np.ndarray) -> bool:
    """Return whether the minimum exceeds 30% of the maximum, so that stems would look alike."""
    return np.nanmin(values, initial=np.inf) > 0.3 * np.nanmax(values, initial=0)


def draw_values(ax: Axes, x: np.ndarray, values: np.ndarray, colour: str = NEAR_BLACK) -> None:
    """Draw stems for a short series, a line for a longer one, and bin ranges and means beyond."""
    if len(x) > MAX_UNBINNED_POINTS:
        ax.fill_between(
            compute_bin_means(x), *compute_bin_extrema(values), color=LIGHT_GREY, linewidth=0.5
        )
        ax.plot(compute_bin_means(x), compute_bin_means(values), color=colour, linewidth=0.6)
    elif len(x) > MAX_STEMS or _is_far_from_zero(values):
        # A value between two NaNs is in no line segment, so it needs a marker.
        is_isolated = np.isnan(np.append(values[1:], np.nan)) & np.isnan(
            np.append(np.nan, values[:-1])
        )
        ax.plot(
            x, values, color=colour, linewidth=0.6, marker=".", markersize=2, markevery=is_isolated
        )
    else:
        ax.vlines(x, 0, values, color=GREY if colour == NEAR_BLACK else LIGHT_GREY, linewidth=0.6)
        ax.plot(x, values, ".", color=colour, markersize=2.5)
    ax.margins(x=0.01)


def bin_by_series_and_time(counts: Counts, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Rearrange `values` (n_rows, n_columns) to (n_series, n_bins, n_columns), NaN where empty.

    Each bin takes the row with the highest of `scores`. At most `MAX_HEATMAP_ROWS` series are kept.
    """
    n_times, n_series = int(counts.time_indices.max()) + 1, min(counts.n_series, MAX_HEATMAP_ROWS)
    n_bins, stop_row = min(n_times, N_BINS), counts.bounds[n_series]
    cell_index = (
        counts.series_of_row[:stop_row] * n_bins
        + counts.time_indices[:stop_row] * n_bins // n_times
    )
    selected_rows = argmax_by_group(scores[:stop_row], cell_index)
    grid = np.full((n_series * n_bins, values.shape[1]), np.nan)
    grid[cell_index[selected_rows]] = values[selected_rows]
    return grid.reshape(n_series, n_bins, -1)


def get_heatmap_height(counts: Counts) -> float:
    """Return the figure height in inches for a heatmap with a row for each series."""
    return 1.1 + 0.125 * min(counts.n_series, MAX_HEATMAP_LABELS)


def draw_heatmap(ax: Axes, counts: Counts, grid: np.ndarray, **options: Any) -> AxesImage:
    """Draw `grid`, derived from `bin_by_series_and_time`, with a row for each series."""
    first_x, last_x = to_axis_coordinates(
        counts, counts.index[[counts.time_indices.argmin(), counts.time_indices.argmax()]]
    )
    half_step = (last_x - first_x) / max(counts.time_indices.max(), 1) / 2 or 0.5
    extent = (first_x - half_step, last_x + half_step, len(grid) + 0.5, 0.5)
    image = ax.imshow(grid, aspect="auto", interpolation="nearest", extent=extent, **options)  # type: ignore[arg-type]
    if counts.n_series <= MAX_HEATMAP_LABELS:
        ax.set_yticks(range(1, len(grid) + 1), abbreviate_series_labels(counts, 24), size=7)
    else:
        ax.set_ylabel(
            "series"
            if counts.n_series <= MAX_HEATMAP_ROWS
            else f"the first {MAX_HEATMAP_ROWS} series"
        )
    format_time_axis(ax, counts)
    return image
