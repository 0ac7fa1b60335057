"""The CPU time of one call on one core, from a plain array, as the best of many rounds. The ratio
is hmmlearn's time over ours. hmmlearn supports neither exposure nor missing counts.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import phmm_helpers as ph
from benchmarks import cases
from benchmarks.agreement import require_close
from benchmarks.peer_environment import call_in_peer_environment
from benchmarks.tables import Row, format_duration, report_mismatch
from benchmarks.timing import measure_cpu_time

TARGET_RATIO = 10
# For each method of hmmlearn, the row's label and the equivalent function of poisson-hmm.
RECURSIONS = {
    "score": ("Log-likelihood", ph.log_likelihood),
    "predict_proba": ("Smoother", ph.smooth_states),
    "predict": ("Viterbi", ph.viterbi),
}


def build_hmmlearn_row(label: str, our_time: float, peer_time: float) -> Row:
    """Return a row that compares two durations in seconds against `TARGET_RATIO`."""
    durations = format_duration(our_time), format_duration(peer_time)
    return Row(label, *durations, peer_time / our_time, min_ratio=TARGET_RATIO)


def _run_recursion(function: Callable[..., Any], case: cases.Case) -> Any:
    """Call `function` on `case`, including the construction and validation of its counts."""
    return function(case.to_counts(), case.model)


@report_mismatch
def run_benchmark(case: cases.Case) -> Iterator[Row]:
    """Compare the result and the CPU time of each of `RECURSIONS` with hmmlearn's, on `case`."""
    parameters = case.model.rates, case.model.transition, case.model.initial
    lengths = None if case.series is None else np.bincount(case.series)
    peer_measurements = call_in_peer_environment(
        "benchmarks.peers.em:time_methods", list(RECURSIONS), parameters, case.values, lengths
    )
    for method, (name, function) in RECURSIONS.items():
        label = f"{name}: {case.name}"
        our_time, our_result = measure_cpu_time(partial(_run_recursion, function, case))
        peer_time, peer_result = peer_measurements[method]
        require_close(label, our_result, peer_result)
        yield build_hmmlearn_row(label, our_time, peer_time)


def generate_rows(is_trial: bool) -> Iterator[Row]:
    yield from run_benchmark(cases.load_lamb_case(3))
    yield from run_benchmark(cases.simulate_fast_switching_case())
    yield from run_benchmark(cases.simulate_case(10_000, 3))
    yield from run_benchmark(cases.simulate_case(20_000, 4))
    yield from run_benchmark(cases.simulate_case(100_000 if is_trial else 1_000_000, 4))
    for case in *cases.simulate_stress_cases(5000)[:2], cases.simulate_short_series(1000):
        yield from run_benchmark(case)
