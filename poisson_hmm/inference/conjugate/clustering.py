"""Initialization for counts that are far more dispersed than a few Poisson rates allow.

Each such count is assigned to the nearest rate with probability near 1. EM then reduces to k-means,
which has many local optima, and no chain can cross between them. In one dimension the global
optimum is found by dynamic programming (Fisher 1958).
"""

import numpy as np
from scipy.special import xlogy

from poisson_hmm.inference.conjugate.initialization import relocate_states
from poisson_hmm.kernels.records import PackedCounts
from poisson_hmm.model.draws import Draws, build_markov_draws

MAX_CANDIDATE_CUTS = 200  # per call of `find_optimal_cuts`


def is_overdispersed(data: PackedCounts, n_states: int, log_likelihood: float) -> bool:
    """Return whether `log_likelihood` is far below that of the saturated model (a rate per count).

    Poisson noise costs about 1/2 per count, and an unknown state at most log K.
    """
    saturated = (
        xlogy(data.y, data.y / np.maximum(data.exposure, 1e-100)) - data.y + data.log_constant
    )
    n_observed = np.count_nonzero(data.exposure[data.row])
    return bool(saturated[data.row].sum() - log_likelihood > n_observed * (1 + np.log(n_states)))


def find_optimal_cuts(events: np.ndarray, exposure: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the `n_groups` + 1 boundary indices that maximize the likelihood of a rate per group.

    `events` and `exposure` are cumulative sums, with a leading axis for any channels. The result
    includes both ends.
    """
    events, exposure = np.atleast_2d(events, exposure)
    group_events = np.maximum(events[:, None] - events[..., None], 0)
    group_exposure = exposure[:, None] - exposure[..., None]
    score = np.where(
        group_exposure > 0,
        xlogy(group_events, group_events / np.maximum(group_exposure, 1e-100)),
        -np.inf,
    ).sum(axis=0)
    best_scores, backpointers = score[0], []
    for _ in range(n_groups - 1):
        totals = best_scores[:, None] + score
        best_scores = totals.max(axis=0)
        backpointers.append(totals.argmax(axis=0))
    cuts = [len(score) - 1]
    for backpointer in reversed(backpointers):
        cuts.append(backpointer[cuts[-1]])
    return np.array([0, *reversed(cuts)])


def compute_cluster_rates(data: PackedCounts, n_groups: int) -> np.ndarray:
    """Return the rates (n_groups,) of the optimal clustering of the counts, ignoring time order.

    With many distinct counts, the cuts are chosen on a coarse grid and then refined locally.
    """
    observed_rows = np.flatnonzero(data.exposure > 0)
    rows = observed_rows[
        np.argsort(data.y[observed_rows] / data.exposure[observed_rows], kind="stable")
    ]
    multiplicity = np.bincount(data.row)[rows]
    events, exposure = (
        np.append(0, np.cumsum(multiplicity * column[rows])) for column in (data.y, data.exposure)
    )
    cuts, radius = np.array([0]), len(rows)
    while radius:
        stride = 1 + 2 * radius * len(cuts) // MAX_CANDIDATE_CUTS
        nearby = cuts[:, None] + stride * np.arange(-radius // stride, radius // stride + 2)
        candidates = np.unique(nearby.clip(0, len(rows)))
        cuts = candidates[find_optimal_cuts(events[candidates], exposure[candidates], n_groups)]
        radius = 2 * (stride - 1)
    return (np.diff(events[cuts]) + 0.25) / np.diff(exposure[cuts])


def refine_model(data: PackedCounts, model: Draws) -> tuple[Draws, float]:
    """Return `model` after `relocate_states`, and its log-likelihood.

    For overdispersed counts, a start from their optimal clustering is also tried.
    """
    results, n_states = [relocate_states(data, model)], model.n_states
    if 1 < n_states <= np.count_nonzero(data.exposure) and is_overdispersed(
        data, n_states, results[0][1]
    ):
        uniform_transition = np.full((n_states, n_states), 1 / n_states)
        start = build_markov_draws(
            compute_cluster_rates(data, n_states), uniform_transition, model.initial
        )
        results.append(relocate_states(data, start))
    return max(results, key=lambda pair: pair[1])
