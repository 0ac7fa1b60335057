"""`fit_each` on series of 100 counts in one DataFrame, each run to convergence. Times are elapsed,
and include the start of the workers. The ratio is the time with `jobs=1` over that on every core.
"""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from joblib.externals.loky import get_reusable_executor

import phmm_helpers as ph
from benchmarks import cases
from benchmarks.agreement import ResultMismatchError
from benchmarks.tables import Row, format_duration
from benchmarks.timing import time_call


def _time_batch(n_series: int, states: int | range, description: str) -> Row:
    """Time `fit_each` on `n_series` series in parallel, and on a subset serially."""
    case = cases.simulate_short_series(n_series)
    frame = pd.DataFrame({"site": case.series, "count": case.values})
    ph.fit_each(frame[frame.site == 0], states, "site")
    elapsed, table = time_call(partial(ph.fit_each, frame, states, "site"))
    get_reusable_executor().shutdown()
    # A subset of the series is enough to measure the serial time per series.
    n_serial = min(n_series, max(5, n_series // 10))
    serial_elapsed, expected = time_call(
        partial(ph.fit_each, frame[frame.site < n_serial], states, "site", jobs=1)
    )
    if table.problem.notna().any() or not table[table.group < n_serial].equals(expected):
        raise ResultMismatchError(
            f"{description}: a group failed, or the workers changed its result."
        )
    n_converged = table.groupby("group").converged.all().sum()
    return Row(
        f"{n_series:,} series, {description} ({n_converged:,} converged)",
        f"{format_duration(elapsed)}, or {format_duration(elapsed / n_series)} a series",
        f"{format_duration(serial_elapsed / n_serial)} a series, over the first {n_serial}",
        (serial_elapsed / n_serial) / (elapsed / n_series),
    )


def generate_rows(is_trial: bool) -> Iterator[Row]:
    yield _time_batch(100 if is_trial else 1000, 2, "K=2")
    yield _time_batch(5 if is_trial else 20, range(1, 5), "choosing each model")
