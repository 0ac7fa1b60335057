"""The elapsed time of a long fit on two cores, against one, as the best of three runs."""

from collections.abc import Iterator

import joblib
import numpy as np

import phmm_helpers as ph
from benchmarks import cases
from benchmarks.agreement import require_close
from benchmarks.processes import call_in_fresh_process
from benchmarks.tables import Row, format_duration
from benchmarks.timing import time_call

TARGET_RATIO = 1.7


def _time_long_fit(n_steps: int, n_draws: int) -> tuple[float, np.ndarray]:
    """Return the best elapsed time of three fits, and the sampled rates."""
    values = cases.simulate_case(n_steps, 3).values
    ph.fit(values[:100], 3, draws=1)
    runs = [time_call(lambda: ph.fit(values, 3, draws=n_draws).rates) for _ in range(3)]
    return min(runs, key=lambda run: run[0])


def generate_rows(is_trial: bool) -> Iterator[Row]:
    n_steps, n_draws = (10_000, 500) if is_trial else (100_000, 500)
    label = f"T={n_steps:,}, K=3, {n_draws} draws a chain"
    if joblib.cpu_count() < 2:
        yield Row(label, "not run: there is one core")
        return
    (serial_time, serial_rates), (parallel_time, parallel_rates) = (
        call_in_fresh_process(_time_long_fit, n_steps, n_draws, n_cores=n_cores)
        for n_cores in (1, 2)
    )
    require_close(label, parallel_rates, serial_rates)
    yield Row(
        label,
        format_duration(parallel_time),
        f"{format_duration(serial_time)} (one core)",
        serial_time / parallel_time,
        min_ratio=TARGET_RATIO,
    )
