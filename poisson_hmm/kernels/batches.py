"""Recursions for a batch of draws with precomputed emissions, for any emission family."""

import math
from typing import NamedTuple

from numpy.random import Generator

from poisson_hmm.kernels.backward import draw_path, smooth_in_place
from poisson_hmm.kernels.compiler import helper, kernel
from poisson_hmm.kernels.exponential import exponentiate_negated
from poisson_hmm.kernels.forward import run_forward_pass
from poisson_hmm.kernels.records import Array, Emissions
from poisson_hmm.kernels.transitions import Transitions, select_transitions
from poisson_hmm.kernels.viterbi import find_viterbi_path


class EmissionBatch(NamedTuple):
    """The chain parameters and emissions of n draws. `row` and `bounds` are as in `PackedCounts`.

    The row axis is last, the layout that NumPy computes fastest. `emissions` is a buffer that holds
    the transposed emissions of one draw at a time.
    """

    initial: Array  # (n, K)
    Q: Transitions  # (n, K, K), or a table
    log: Array  # (n, K, rows)
    row: Array
    bounds: Array
    emissions: Emissions


@helper
def _load_emissions(batch: EmissionBatch, draw: int) -> None:
    """Fill `batch.emissions` from the log emissions of `draw`."""
    (K, n_rows), emissions = batch.log.shape[1:], batch.emissions
    for r in range(n_rows):
        emissions.max_log[r] = -math.inf
    for k in range(K):
        for r in range(n_rows):
            emissions.max_log[r] = max(emissions.max_log[r], batch.log[draw, k, r])
    for k in range(K):
        for r in range(n_rows):
            emissions.log[r, k] = log_emission = batch.log[draw, k, r]
            emissions.scaled[r, k] = emissions.max_log[r] - log_emission
    exponentiate_negated(emissions.scaled.reshape(-1))


@kernel
def marginalize_paths(
    batch: EmissionBatch,
    buffer: Array,
    log_likelihoods: Array,
    weights: Array,
    smoothed: bool,
    transition_counts: Transitions,
) -> None:
    """Add each draw's log-likelihood, with the path marginalized, to `log_likelihoods` (n,).

    If `smoothed`, `weights` (n, K, T) receives P(z_t | y), and the expected counts are added to
    `transition_counts`, which has the layout of `batch.Q`. Otherwise `weights` receives
    log P(z_t | y_1..t), up to an additive constant at each t.
    `buffer` is (T, K), or empty if `weights` is not needed.
    """
    K = batch.initial.shape[1]
    for draw in range(len(log_likelihoods)):
        _load_emissions(batch, draw)
        for series in range(len(batch.bounds) - 1):
            start, stop = batch.bounds[series], batch.bounds[series + 1]
            row, probability = batch.row[start:stop], buffer[start:stop]
            Q = select_transitions(batch.Q, draw, start, stop)
            log_likelihood, in_log_space = run_forward_pass(
                batch.initial[draw], Q, batch.emissions, row, probability
            )
            log_likelihoods[draw] += log_likelihood
            if smoothed:
                series_counts = select_transitions(transition_counts, draw, start, stop)
                smooth_in_place(K, in_log_space, Q, probability, series_counts)
            copy_unchanged = in_log_space or smoothed
            for t in range(len(probability)):
                for k in range(K):
                    weights[draw, k, start + t] = (
                        probability[t, k] if copy_unchanged else math.log(probability[t, k])
                    )


@kernel
def draw_paths(batch: EmissionBatch, buffer: Array, rng: Generator, paths: Array) -> None:
    """Fill `paths` (n, T) with draws from p(z | y). `buffer` (T, K) is working memory."""
    for draw in range(len(paths)):
        _load_emissions(batch, draw)
        for series in range(len(batch.bounds) - 1):
            start, stop = batch.bounds[series], batch.bounds[series + 1]
            Q, filtered = select_transitions(batch.Q, draw, start, stop), buffer[start:stop]
            in_log_space = run_forward_pass(
                batch.initial[draw], Q, batch.emissions, batch.row[start:stop], filtered
            )[1]
            draw_path(buffer.shape[1], in_log_space, Q, filtered, rng, paths[draw, start:stop])


@kernel
def find_viterbi_paths(
    log_initial: Array,
    log_Q: Transitions,
    log_emission: Array,
    row: Array,
    bounds: Array,
    backpointers: Array,
    path: Array,
) -> float:
    """Fill `path` (T,) with the Viterbi path of every series, and return its log p(y, z).

    `log_Q` is a batch of one draw, `log_emission` is (rows, K), and `backpointers` (T, K) is
    working memory.
    """
    log_probability = 0.0
    for series in range(len(bounds) - 1):
        start, stop = bounds[series], bounds[series + 1]
        log_probability += find_viterbi_path(
            len(log_initial),
            log_initial,
            select_transitions(log_Q, 0, start, stop),
            log_emission,
            row[start:stop],
            backpointers,
            path[start:stop],
        )
    return log_probability
