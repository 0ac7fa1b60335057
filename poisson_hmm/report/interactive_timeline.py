"""The HTML report's zoomable timeline, drawn by BokehJS above a static figure."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd
lazy from bokeh.settings import settings as bokeh_settings

from poisson_hmm.analysis.status import build_status_table, locate_departures
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import get_event_noun
from poisson_hmm.report.rendering.pandoc import TEMPLATE_DIRECTORY

MAX_POINTS = 60_000  # each takes about 50 bytes
MIN_POINTS_PER_SERIES = 20


def _downsample_rows(fit: Fit, usual: np.ndarray) -> np.ndarray:
    """Return the row indices to plot: all, or if too many, the furthest from `usual` per bin."""
    counts = fit.counts
    max_points = max(MAX_POINTS, MIN_POINTS_PER_SERIES * counts.n_series)
    rows, stride = np.arange(len(counts)), math.ceil(len(counts) / max_points)
    # Adding the series index keeps a bin from spanning two series.
    bins = rows // stride + counts.series_of_row
    distance = pd.Series(abs(fit.observed - usual)).fillna(-1)
    return distance.groupby(bins).idxmax().to_numpy()


def _get_x_coordinates(fit: Fit, rows: Any) -> np.ndarray:
    """Return the x coordinates of `rows`, with dates as milliseconds, as BokehJS expects."""
    times = fit.counts.to_axis_values(fit.counts.index[rows])
    return times.astype("M8[ms]").astype(np.int64) if times.dtype.kind == "M" else times


def _build_timeline_data(fit: Fit) -> dict[str, Any]:
    """Return the JSON-serializable data that timeline.js plots."""
    counts, expected, departures = fit.counts, fit.expected(), locate_departures(fit)
    rows = _downsample_rows(fit, expected.usual.to_numpy())
    table = expected.iloc[rows][["count", "usual", "fitted", "low", "high"]].round(2)
    table = table.assign(
        x=_get_x_coordinates(fit, rows), time=counts.format_times(counts.index[rows])
    )
    ranked_labels = build_status_table(fit).series if counts.n_series > 1 else counts.labels
    return {
        "columns": {
            name: json.loads(column.to_json(orient="values")) for name, column in table.items()
        },
        "bounds": np.searchsorted(rows, counts.bounds).tolist(),
        "labels": counts.labels,
        "order": pd.Index(counts.labels).get_indexer(ranked_labels).tolist(),
        "departures": {
            "series": departures.number.tolist(),
            "left": _get_x_coordinates(fit, departures.first_row).tolist(),
            "right": _get_x_coordinates(fit, departures.last_row).tolist(),
            "raised": (departures.excess > 0).tolist(),
        },
        "dated": isinstance(counts.index, pd.DatetimeIndex),
        "thinned": len(rows) < len(counts),
        "unit": f"{get_event_noun(counts)} per {counts.step.unit}",
    }


def build_scripts(fit: Fit, figure_name: str) -> str:
    """Return the `<script>` elements that insert the timeline above the figure `figure_name`."""
    # Only Bokeh's JavaScript is needed. Its Python plotting API would take a second to import.
    bokeh_directory = bokeh_settings.bokehjs_path() / "js"
    sources = (
        bokeh_directory / "bokeh.min.js",
        bokeh_directory / "bokeh-api.min.js",
        TEMPLATE_DIRECTORY / "timeline.js",
    )
    data = json.dumps(_build_timeline_data(fit) | {"figure": figure_name}, separators=(",", ":"))
    data = data.replace("<", r"\u003c")  # with no "<", user text cannot close the element
    elements = [f'<script type="application/json" id="timeline-data">{data}</script>']
    elements += [f"<script>{source.read_text('utf-8')}</script>" for source in sources]
    return "\n".join(elements)
