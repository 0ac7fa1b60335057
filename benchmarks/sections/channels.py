"""Several counts that share one state. Times are CPU time on one core from a plain array, and their
ratio is hmmlearn's over ours, with 20 restarts for its maximum likelihood. Memory is the peak that
NumPy allocates in a fit of 100 draws a chain, and the ratio is that for twice the size.
"""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np

import phmm_helpers as ph
from benchmarks.agreement import require_close
from benchmarks.peer_environment import call_in_peer_environment
from benchmarks.sections import likelihood
from benchmarks.sections.recursions import RECURSIONS, build_hmmlearn_row
from benchmarks.tables import Row, format_megabytes, report_mismatch
from benchmarks.timing import measure_cpu_time

N_CHANNELS, N_STATES, STAY_PROBABILITY = 30, 4, 0.95
MAX_MEMORY_RATIO = 2.2


def simulate_channels(n_steps: int, n_channels: int) -> tuple[ph.Model, np.ndarray]:
    """Return a model whose rates vary by channel and state, and counts (time, channel) from it."""
    rng = np.random.default_rng(0)
    log_rates = rng.normal(0.7, 0.5, n_channels) + rng.normal(0, 0.5, (N_STATES, n_channels))
    transition = np.where(
        np.eye(N_STATES), STAY_PROBABILITY, (1 - STAY_PROBABILITY) / (N_STATES - 1)
    )
    model = ph.Model(np.exp(log_rates), transition, np.full(N_STATES, 1 / N_STATES))
    return model, ph.simulate(model, n_steps)[0].channel_values.astype(int)


@report_mismatch
def _compare_with_hmmlearn(n_steps: int) -> Iterator[Row]:
    model, values = simulate_channels(n_steps, N_CHANNELS)
    name = f"{N_CHANNELS} channels, T={n_steps:,}, K={N_STATES}"
    parameters = model.rates, model.transition, model.initial
    peer_measurements = call_in_peer_environment(
        "benchmarks.peers.em:time_methods", list(RECURSIONS), parameters, values, None
    )
    for method, (label, function) in RECURSIONS.items():
        our_time, our_result = measure_cpu_time(partial(function, values, model))
        peer_time, peer_result = peer_measurements[method]
        require_close(f"{label}: {name}", our_result, peer_result)
        yield build_hmmlearn_row(f"{label}: {name}", our_time, peer_time)
    yield likelihood.run_benchmark(f"Maximum likelihood: {name}", values, N_STATES)


def _measure_fit_memory(n_steps: int, n_channels: int) -> int:
    values = simulate_channels(n_steps, n_channels)[1]
    tracemalloc.start()
    try:
        ph.fit(values, N_STATES, draws=100)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def generate_rows(is_trial: bool) -> Iterator[Row]:
    n_steps = 1000 if is_trial else 10_000
    yield from _compare_with_hmmlearn(n_steps)
    _measure_fit_memory(100, 2)  # imports and compilation
    base = _measure_fit_memory(4 * n_steps, N_CHANNELS)
    for size in (8 * n_steps, N_CHANNELS), (4 * n_steps, 2 * N_CHANNELS):
        peak = _measure_fit_memory(*size)
        label = "Memory: T={:,}, {} channels".format(*size)
        sizes = format_megabytes(peak), format_megabytes(base)
        yield Row(label, *sizes, peak / base, max_ratio=MAX_MEMORY_RATIO)
