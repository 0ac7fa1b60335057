"""The single-site update of the path: each state in turn, given its two neighbours."""

import math
from collections.abc import Sized

from numpy.random import Generator

from poisson_hmm.kernels.compiler import allocate_scratch, unrolled
from poisson_hmm.kernels.forward import MIN_SAFE_WEIGHT, exponentiate_weights
from poisson_hmm.kernels.random import draw_other_state
from poisson_hmm.kernels.records import Array, Emissions


@unrolled
def update_sites(
    states: Sized,
    initial: Array,
    Q: Array,
    emissions: Emissions,
    row: Array,
    rng: Generator,
    path: Array,
) -> None:
    """Redraw each state of one series' `path` in turn, reusing uniforms as `draw_path` does."""
    K = len(states)
    weights = allocate_scratch()
    last_index = len(path) - 1
    uniform = rng.random()
    for t in range(len(path)):
        incoming = Q[path[t - 1]] if t > 0 else initial
        total = 0.0
        for k in range(K):
            outgoing = Q[k, path[t + 1]] if t < last_index else 1.0
            weights[k] = incoming[k] * emissions.scaled[row[t], k] * outgoing
            total += weights[k]
        if total < MIN_SAFE_WEIGHT:
            for k in range(K):
                outgoing = Q[k, path[t + 1]] if t < last_index else 1.0
                weights[k] = math.log(incoming[k]) + emissions.log[row[t], k] + math.log(outgoing)
            total = exponentiate_weights(K, weights)[1]
        uniform *= total / weights[path[t]]
        if not uniform < 1:
            path[t] = draw_other_state(K, weights, path[t], rng)
            uniform = rng.random()
