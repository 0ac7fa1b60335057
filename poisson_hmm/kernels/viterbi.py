"""The Viterbi algorithm."""

import math
from collections.abc import Sized

from poisson_hmm.kernels.compiler import allocate_scratch
from poisson_hmm.kernels.records import Array
from poisson_hmm.kernels.transitions import Transitions, get_entry, unrolled_if_constant


@unrolled_if_constant
def find_viterbi_path(
    states: Sized,
    log_initial: Array,
    log_Q: Transitions,
    log_emission: Array,
    row: Array,
    backpointers: Array,
    path: Array,
) -> float:
    """Fill `path` (T,) with one series' most probable states, and return its log p(y, z).

    `backpointers` (T, K) is working memory.
    """
    K = len(states)
    scores, predicted_scores = allocate_scratch(), allocate_scratch()
    for k in range(K):
        scores[k] = log_initial[k] + log_emission[row[0], k]
    for t in range(1, len(row)):
        for j in range(K):
            score, predecessor = scores[0] + get_entry(log_Q, t - 1, 0, j), 0
            for i in range(1, K):
                candidate = scores[i] + get_entry(log_Q, t - 1, i, j)
                predecessor = i if candidate > score else predecessor
                score = candidate if candidate > score else score
            predicted_scores[j], backpointers[t, j] = score, predecessor
        for k in range(K):
            scores[k] = predicted_scores[k] + log_emission[row[t], k]
    score, z = -math.inf, 0
    for k in range(K):
        if scores[k] > score:
            score, z = scores[k], k
    for t in range(len(row) - 1, 0, -1):
        path[t] = z
        z = backpointers[t, z]
    path[0] = z
    return score
