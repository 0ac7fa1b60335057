"""The CPU time of maximum likelihood on one core, against hmmlearn with 20 restarts. hmmlearn must
confirm the likelihood of our model, and must not find a higher one.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import phmm_helpers as ph
from benchmarks import cases
from benchmarks.agreement import ResultMismatchError, require_close
from benchmarks.peer_environment import call_in_peer_environment
from benchmarks.sections.recursions import build_hmmlearn_row
from benchmarks.tables import Row
from benchmarks.timing import measure_cpu_time

N_RESTARTS = 20
OPTIMUM_TOLERANCE = 1e-3  # in log-likelihood


def run_benchmark(name: str, values: np.ndarray, n_states: int) -> Row:
    """Compare the maximum and the CPU time of `ph.maximize_likelihood` with hmmlearn's."""
    our_time, estimate = measure_cpu_time(partial(ph.maximize_likelihood, values, n_states))
    peer_time, peer_maximum = call_in_peer_environment(
        "benchmarks.peers.em:time_fit", values, n_states, N_RESTARTS
    )
    parameters = estimate.model.rates, estimate.model.transition, estimate.model.initial
    peer_log_likelihood = call_in_peer_environment(
        "benchmarks.peers.em:compute_log_likelihood", parameters, values
    )
    require_close(name, estimate.log_likelihood, peer_log_likelihood)
    difference = estimate.log_likelihood - peer_maximum
    if not difference > -OPTIMUM_TOLERANCE:
        raise ResultMismatchError(
            f"{name}: hmmlearn's log-likelihood is higher by {-difference:.3g}."
        )
    label = f"{name} (hmmlearn ends {max(difference, 0):.3f} lower)"
    return build_hmmlearn_row(label, our_time, peer_time)


def generate_rows(is_trial: bool) -> Iterator[Row]:
    yield run_benchmark("earthquakes, K=3", ph.example("earthquakes").values.astype(int), 3)
    simulated_case = cases.simulate_case(1000 if is_trial else 10_000, 3)
    for case in cases.load_lamb_case(2), cases.load_lamb_case(3), simulated_case:
        yield run_benchmark(case.name, case.values, case.model.n_states)
