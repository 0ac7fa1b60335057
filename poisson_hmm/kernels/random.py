"""Random states and probability vectors."""

import math

import numpy as np
from numpy.random import Generator

from poisson_hmm.kernels.compiler import allocate_scratch, helper, inlined, kernel
from poisson_hmm.kernels.records import Array
from poisson_hmm.kernels.transitions import Transitions, get_entry, select_transitions


@inlined
def draw_state(K: int, weights: Array, total: float, rng: Generator) -> np.uint8:
    """Draw a state in proportion to `weights`, whose sum is `total`."""
    threshold, cumulative, z = rng.random() * total, 0.0, 0
    for k in range(K):
        if cumulative <= threshold and weights[k] > 0:
            z = k
        cumulative += weights[k]
    return np.uint8(z)


@inlined
def draw_other_state(K: int, weights: Array, z: np.uint8, rng: Generator) -> np.uint8:
    """Draw a state other than `z` in proportion to `weights`, which it overwrites."""
    total = 0.0
    for k in range(K):
        weights[k] *= k != z
        total += weights[k]
    return draw_state(K, weights, total, rng)


@helper
def draw_dirichlet(probabilities: Array, rng: Generator) -> None:
    """Replace the concentrations in `probabilities` (K,) by a draw from their Dirichlet.

    Gamma(a) is Gamma(a + 1) exp(-Exponential / a). For tiny `a` the second factor underflows, in
    every entry at once if the state is unvisited, so it is divided by its largest value.
    """
    K = len(probabilities)
    exponents = allocate_scratch()
    min_exponent, total = math.inf, 0.0
    for k in range(K):
        a = probabilities[k]
        probabilities[k] = rng.standard_gamma(a + 1 if a < 1 else a)
        exponents[k] = rng.standard_exponential() / a if a < 1 else 0.0
        min_exponent = min(min_exponent, exponents[k])
    for k in range(K):
        if exponents[k] > min_exponent:
            probabilities[k] *= math.exp(min_exponent - exponents[k])
        total += probabilities[k]
    for k in range(K):
        probabilities[k] /= total


@kernel
def draw_chain(initial: Array, Q: Transitions, bounds: Array, rng: Generator, paths: Array) -> None:
    """Fill `paths` (n, T) with Markov chains that restart from `initial` (n, K) at `bounds`."""
    K, weights = initial.shape[1], allocate_scratch()
    for draw in range(len(paths)):
        transitions = select_transitions(Q, draw, 0, bounds[-1])
        for series in range(len(bounds) - 1):
            paths[draw, bounds[series]] = z = draw_state(K, initial[draw], 1.0, rng)
            for t in range(bounds[series] + 1, bounds[series + 1]):
                for j in range(K):
                    weights[j] = get_entry(transitions, t - 1, z, j)
                paths[draw, t] = z = draw_state(K, weights, 1.0, rng)
