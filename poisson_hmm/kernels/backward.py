"""The two backward passes, smoothing and path sampling.

Both rest on P(z_t = i | z_t+1 = j, y) being proportional to filtered[t, i] * Q[i, j].
"""

import math
from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from numpy.random import Generator

from poisson_hmm.kernels.compiler import allocate_scratch, inlined, specialized
from poisson_hmm.kernels.forward import exponentiate_weights, load_filtered_weights
from poisson_hmm.kernels.random import draw_other_state, draw_state
from poisson_hmm.kernels.records import Array
from poisson_hmm.kernels.transitions import (
    Transitions,
    add_to_entry,
    get_entry,
    is_time_varying,
    unrolled_if_constant,
)


def _specialize_by_scale(body: Callable[..., None]) -> Any:
    """Return a helper `f(K, in_log_space, ...)` that calls `body(states, in_log_space, ...)`.

    The common case, `in_log_space=False`, is compiled by `unrolled` without the log-space branches.
    """
    inlined_body = specialized(body)

    def run_scaled(states: Sized, *arguments: Any) -> None:
        inlined_body(states, np.bool_(False), *arguments)

    run_scaled.__name__ = run_scaled.__qualname__ = f"{body.__name__}_scaled"
    unrolled_scaled = unrolled_if_constant(run_scaled)

    def dispatch(K: int, in_log_space: bool, *arguments: Any) -> None:
        if in_log_space:
            inlined_body(range(K), in_log_space, *arguments)
        else:
            unrolled_scaled(K, *arguments)

    dispatch.__qualname__ = f"{body.__name__}_dispatch"
    return specialized(dispatch)


@inlined
def _fill_predecessor_weights(
    K: int, filtered: Array, t: int, in_log_space: bool, Q: Transitions, j: int, weights: Array
) -> float:
    """Fill `weights` in proportion to P(z_t | z_t+1 = j, y), and return their sum."""
    if in_log_space:
        for i in range(K):
            entry = get_entry(Q, t, i, j)
            weights[i] = filtered[t, i] + math.log(entry) if entry > 0 else -math.inf
        return exponentiate_weights(K, weights)[1]
    total = 0.0
    for i in range(K):
        weights[i] = filtered[t, i] * get_entry(Q, t, i, j)
        total += weights[i]
    return total


@_specialize_by_scale
def smooth_in_place(
    states: Sized,
    in_log_space: bool,
    Q: Transitions,
    probability: Array,
    transition_counts: Transitions,
) -> None:
    """Overwrite one series' filtered weights `probability` (T, K) with P(z_t | y).

    Adds the expected transition counts to `transition_counts`, which has the layout of `Q`.
    """
    K = len(states)
    last_index = len(probability) - 1
    next_smoothed, current, weights, pair_counts = (
        allocate_scratch(),
        allocate_scratch(),
        allocate_scratch(),
        allocate_scratch(),
    )
    total = load_filtered_weights(K, probability, last_index, in_log_space, next_smoothed)
    for i in range(K):
        probability[last_index, i] = next_smoothed[i] = next_smoothed[i] / total
        for j in range(K):
            pair_counts[i * K + j] = 0.0
    for t in range(last_index - 1, -1, -1):
        for i in range(K):
            current[i] = 0.0
        for j in range(K):
            total = _fill_predecessor_weights(K, probability, t, in_log_space, Q, j, weights)
            factor = next_smoothed[j] * (1 / total if total > 0 else 0.0)
            for i in range(K):
                current[i] += weights[i] * factor
                if is_time_varying(Q):
                    add_to_entry(transition_counts, t, i, j, weights[i] * factor)
                else:  # these stay in registers
                    pair_counts[i * K + j] += weights[i] * factor
        for k in range(K):
            probability[t, k] = next_smoothed[k] = current[k]
    for i in range(K):
        for j in range(K):
            add_to_entry(transition_counts, 0, i, j, pair_counts[i * K + j])


@_specialize_by_scale
def draw_path(
    states: Sized, in_log_space: bool, Q: Transitions, filtered: Array, rng: Generator, path: Array
) -> None:
    """Fill `path` (T,) with a draw of one series' states from p(z | y), last to first.

    A uniform variate below the self-transition probability, divided by that probability, is uniform
    again. So a new variate is needed only where the state changes.
    """
    K = len(states)
    weights = allocate_scratch()
    last_index = len(path) - 1
    total = load_filtered_weights(K, filtered, last_index, in_log_space, weights)
    path[last_index] = z = draw_state(K, weights, total, rng)
    uniform = rng.random()
    for t in range(last_index - 1, -1, -1):
        total = _fill_predecessor_weights(K, filtered, t, in_log_space, Q, z, weights)
        stay_weight = weights[z] if in_log_space else filtered[t, z] * get_entry(Q, t, z, z)
        if uniform * total < stay_weight:
            uniform *= total / stay_weight
        else:
            z = draw_other_state(K, weights, z, rng)
            uniform = rng.random()
        path[t] = z
