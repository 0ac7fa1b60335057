"""Shared plot style: colours, Matplotlib settings, and helpers for axes, labels and legends."""

import inspect
import io
import textwrap
from functools import wraps
from string import ascii_lowercase
from types import UnionType
from typing import Any, get_args

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot as plt
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
lazy from IPython.display import Image, display

from poisson_hmm.limits import InputError
from poisson_hmm.progress import show_progress

FIGURE_WIDTH = 6.4  # inches: the text width of the report
NARROW_FIGURE_WIDTH = 3.4  # inches: the width of a figure for a phone
NEAR_BLACK, GREY, LIGHT_GREY = "#222222", "#808080", "#d4d4d4"
# From the palette of Okabe and Ito, which colour-blind readers can tell apart.
BLUE, SKY, GREEN, AMBER, RED, PINK = (
    "#0072b2",
    "#56b4e9",
    "#009e73",
    "#e69f00",
    "#d55e00",
    "#cc79a7",
)
_STATE_PALETTES = {
    1: [BLUE],
    2: [BLUE, RED],
    3: [BLUE, AMBER, RED],
    4: [BLUE, GREEN, AMBER, RED],
    5: [BLUE, SKY, GREEN, AMBER, RED],
}

_RC_PARAMS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 8),
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.2,
    "figure.labelsize": 8,
}


def _get_accepted_types(plot_function: Any) -> tuple[type, ...]:
    """Return the classes that annotate the first parameter, or `(object,)` if any is no class."""
    first_parameter, *_ = inspect.signature(plot_function).parameters
    annotation = inspect.get_annotations(plot_function).get(first_parameter, object)
    classes = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    return classes if all(type(cls) is type for cls in classes) else (object,)


def apply_plot_style(plot_function: Any) -> Any:
    """Decorate a plot to type-check its first argument and use `_RC_PARAMS`, not the user's."""
    accepted_types = _get_accepted_types(plot_function)

    @wraps(plot_function)
    def wrapper(*args: Any, **kwargs: Any) -> Figure:
        if args and not isinstance(args[0], accepted_types):
            raise InputError(
                f"plot.{plot_function.__name__} was given a {type(args[0]).__name__}. "
                f"Give it a {' or '.join(cls.__name__ for cls in accepted_types)}."
            )
        with show_progress("Drawing"), mpl.rc_context(_RC_PARAMS):
            return plot_function(*args, **kwargs)

    return wrapper


class _NotebookFigure(Figure):
    def _ipython_display_(self) -> None:
        """Display as a PNG and close, so that pyplot does not display it again after the cell."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=200)
        plt.close(self)
        display(Image(buffer.getvalue(), width=int(self.get_figwidth() * 120)))


def get_or_create_axes(
    existing_axes: Any,
    n_rows: int = 1,
    n_columns: int = 1,
    height: float = 2.0,
    width: float = FIGURE_WIDTH,
    **options: Any,
) -> tuple[Figure, list[Axes]]:
    """Return the figure and a flat list of `existing_axes`, or of new axes if that is None.

    `height` and `width` are in inches, and `options` are passed to `Figure.subplots`.
    """
    if existing_axes is None:
        figure = plt.figure(
            figsize=(width, height), layout="constrained", FigureClass=_NotebookFigure
        )
        existing_axes = figure.subplots(n_rows, n_columns, **options)
    axes = list(np.ravel(existing_axes))
    if len(axes) != n_rows * n_columns:
        raise ValueError(f"`axes` has length {len(axes)}; expected {n_rows * n_columns}.")
    return axes[0].get_figure(root=True), axes


def is_narrow(ax: Axes) -> bool:
    """Return whether the figure's width is nearer `NARROW_FIGURE_WIDTH` than `FIGURE_WIDTH`."""
    return ax.figure.bbox.width / ax.figure.dpi < (NARROW_FIGURE_WIDTH + FIGURE_WIDTH) / 2


def state_colours(n_states: int) -> list[str]:
    """Return a colour for each state in order of rate, from blue (lowest) to red (highest)."""
    if n_states in _STATE_PALETTES:
        return _STATE_PALETTES[n_states]
    colormap = mpl.colors.LinearSegmentedColormap.from_list("states", _STATE_PALETTES[5], n_states)
    return [mpl.colors.to_hex(colormap(k)) for k in range(n_states)]


def make_blue_tint(strength: float) -> tuple[float, ...]:
    """Return the RGB of `BLUE` mixed with white, from `strength` 0 (white) to 1 (blue).

    Unlike a transparent blue, it does not darken where bands overlap.
    """
    return tuple(1 - strength * (1 - channel) for channel in mpl.colors.to_rgb(BLUE))


def set_integer_ticks(axis: Axis, max_intervals: Any = "auto") -> None:
    """Restrict the major ticks of `axis` to integers, with at most `max_intervals` intervals."""
    axis.set_major_locator(ticker.MaxNLocator(max_intervals, integer=True, min_n_ticks=1))


def format_panel_title(panel_index: int, title: str) -> str:
    """Prefix `title` with the panel's letter, as in "(a) Rates" for `panel_index` 0."""
    return f"({ascii_lowercase[panel_index]}) {title}"


def format_label(text: str, width: int = 60, max_lines: int = 2) -> str:
    """Wrap `text` at `width` characters, truncate it to `max_lines`, and escape mathtext."""
    wrapped = textwrap.wrap(text, width)
    label = "\n".join(wrapped[:max_lines])
    if len(wrapped) > max_lines:
        label += "…"
    return label.replace("$", r"\$")


def add_legend_above(ax: Axes, *handles_and_labels: Any) -> None:
    """Add a one-row legend above the top right corner of `ax`, where it covers no data."""
    ax.legend(
        *handles_and_labels,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=6,
        borderaxespad=0.1,
        borderpad=0,
    )


def flag_unconverged(figure: Figure, result: object) -> Figure:
    """Add a warning title to `figure` if `result.converged` is false, and return `figure`."""
    if not getattr(result, "converged", True):
        figure.suptitle("The fit has not converged", color=RED, x=0.99, ha="right", size=8)
    return figure
