"""A Metropolis move that permutes the state labels.

Under a non-exchangeable prior, each labelling is a mode with its own mass, and Gibbs updates almost
never cross between modes. This move does, using only the path's sufficient statistics.
"""

import math

from numpy.random import Generator

from poisson_hmm.kernels.compiler import allocate_scratch, helper, inlined
from poisson_hmm.kernels.poisson import compute_log_joint, reset_statistics
from poisson_hmm.kernels.records import (
    Array,
    GibbsTarget,
    PackedCounts,
    SufficientStatistics,
    Workspace,
)

# A proposal swaps two labels, and with this probability swaps two more. Single swaps have the
# highest acceptance rate, and longer sequences of swaps can reach every permutation.
EXTRA_SWAP_PROBABILITY = 0.25


@helper
def _fill_pinned_statistics(
    data: PackedCounts, initial: Array, path: Array, pinned: SufficientStatistics
) -> None:
    """Fill `pinned` with the statistics of the first steps whose state `initial` fixes."""
    reset_statistics(pinned)
    for series in range(len(data.bounds) - 1):
        t = data.bounds[series]
        z = path[t]
        if initial[z] == 1:
            pinned.events[z] += data.y[data.row[t]]
            pinned.exposure[z] += data.exposure[data.row[t]]
            pinned.initial_counts[z] += 1
            if t + 1 < data.bounds[series + 1]:
                pinned.transition_counts[z, path[t + 1]] += 1


@helper
def _propose_permutation(
    statistics: SufficientStatistics,
    pinned: SufficientStatistics,
    rng: Generator,
    proposal: SufficientStatistics,
) -> None:
    """Fill `proposal` with `statistics` under a random label permutation that excludes `pinned`."""
    K = len(statistics.events)
    permutation = allocate_scratch()
    for k in range(K):
        permutation[k] = k
    while True:
        a = int(rng.random() * K)
        b = (a + 1 + int(rng.random() * (K - 1))) % K
        permutation[a], permutation[b] = permutation[b], permutation[a]
        if rng.random() > EXTRA_SWAP_PROBABILITY:
            break
    for k in range(K):
        i = int(permutation[k])
        proposal.events[k] = max(statistics.events[i] - pinned.events[i], 0.0) + pinned.events[k]
        proposal.exposure[k] = (
            max(statistics.exposure[i] - pinned.exposure[i], 0.0) + pinned.exposure[k]
        )
        proposal.initial_counts[k] = (
            statistics.initial_counts[i] - pinned.initial_counts[i] + pinned.initial_counts[k]
        )
        for destination in range(K):
            j = int(permutation[destination])
            proposal.transition_counts[k, destination] = (
                statistics.transition_counts[i, j]
                - pinned.transition_counts[i, j]
                + pinned.transition_counts[k, j]
            )


@inlined
def permute_labels(target: GibbsTarget, rng: Generator, workspace: Workspace) -> None:
    """Propose a label permutation of `workspace.statistics`; accept it by the ratio of p(y, z)."""
    prior, initial, K = target.prior, target.initial, len(target.initial)
    statistics, pinned, proposal = workspace.statistics, workspace.pinned, workspace.proposal
    _fill_pinned_statistics(target.data, initial, workspace.path, pinned)
    _propose_permutation(statistics, pinned, rng, proposal)
    acceptance_ratio = 1.0
    if not target.exchangeable:
        acceptance_ratio = math.exp(
            compute_log_joint(prior, initial, proposal)
            - compute_log_joint(prior, initial, statistics)
        )
    if rng.random() < acceptance_ratio:
        for k in range(K):
            statistics.events[k], statistics.exposure[k] = proposal.events[k], proposal.exposure[k]
            statistics.initial_counts[k] = proposal.initial_counts[k]
            for j in range(K):
                statistics.transition_counts[k, j] = proposal.transition_counts[k, j]
