"""Expectation-maximisation (Baum-Welch), from many starts."""

import math

import numpy as np

from poisson_hmm.kernels.compiler import helper, kernel
from poisson_hmm.kernels.passes import compute_state_probabilities
from poisson_hmm.kernels.poisson import MIN_RATE, accumulate_expected_statistics, reset_statistics
from poisson_hmm.kernels.records import Array, PackedCounts, SufficientStatistics, Workspace

# Added to each expected number of transitions. It changes a log-likelihood by far less than
# rounding, gives an unvisited state a valid row of Q, and keeps the forward pass out of log space.
TRANSITION_PSEUDOCOUNT = 1e-30


@helper
def _run_e_step(
    data: PackedCounts, initial: Array, rates: Array, Q: Array, workspace: Workspace
) -> float:
    """Fill `workspace.statistics` with their expectations given y. Return the log-likelihood."""
    reset_statistics(workspace.statistics)
    log_likelihood = compute_state_probabilities(
        data,
        initial,
        rates,
        Q,
        np.bool_(True),  # a literal would compile the kernel a second time
        workspace.emissions,
        workspace.probability,
        workspace.statistics.transition_counts,
    )
    for series in range(len(data.bounds) - 1):
        time_slice = slice(data.bounds[series], data.bounds[series + 1])
        accumulate_expected_statistics(
            len(rates),
            data,
            data.row[time_slice],
            workspace.probability[time_slice],
            workspace.statistics,
        )
    return log_likelihood


@helper
def _run_m_step(
    statistics: SufficientStatistics,
    n_series: int,
    free_start: bool,
    initial: Array,
    rates: Array,
    Q: Array,
) -> None:
    """Update `rates`, `Q` and, if `free_start`, `initial` in place from `statistics`."""
    K = len(rates)
    for i in range(K):
        if statistics.exposure[i] > 0:
            rates[i] = max(statistics.events[i] / statistics.exposure[i], MIN_RATE)
        if free_start:
            initial[i] = statistics.initial_counts[i] / n_series
        row_total = 0.0
        for j in range(K):
            row_total += statistics.transition_counts[i, j] + TRANSITION_PSEUDOCOUNT
        for j in range(K):
            Q[i, j] = (statistics.transition_counts[i, j] + TRANSITION_PSEUDOCOUNT) / row_total


@kernel
def maximize_likelihood(
    data: PackedCounts,
    free_start: bool,
    n_steps: int,
    tolerance: float,
    initial: Array,
    rates: Array,
    Q: Array,
    workspace: Workspace,
    log_likelihoods: Array,
) -> None:
    """Run EM in place on each of n models, for `n_steps` or until a step gains under `tolerance`.

    `log_likelihoods` (n,) receives their final values. On return, `workspace` holds the last
    model's smoothed probabilities and expected sufficient statistics.
    """
    for model in range(len(log_likelihoods)):
        log_likelihoods[model] = -math.inf
        for step in range(n_steps + 1):
            previous, log_likelihoods[model] = (
                log_likelihoods[model],
                _run_e_step(data, initial[model], rates[model], Q[model], workspace),
            )
            if step == n_steps or not log_likelihoods[model] - previous > tolerance:
                break
            _run_m_step(
                workspace.statistics,
                len(data.bounds) - 1,
                free_start,
                initial[model],
                rates[model],
                Q[model],
            )
