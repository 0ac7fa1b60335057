"""Transition matrices from a multinomial logit against staying."""

from poisson_hmm.kernels.compiler import kernel
from poisson_hmm.kernels.exponential import exponentiate_negated
from poisson_hmm.kernels.records import Array

MAX_LOG_ODDS_RATIO = 300.0  # so that no weight overflows


@kernel
def fill_transition_matrices(
    Q: Array, coefficients: Array, design: Array, totals: Array, matrices: Array
) -> None:
    """Fill `matrices` (n, K, K, rows) in proportion to Q[i, j] exp(coefficients[:, i, j] @ design).

    `Q` is (n, K, K), `coefficients` (n, term, K, K) has a zero diagonal, and `design` is (term,
    rows). `totals` (rows,) is working memory. The loops over rows compile to SIMD instructions.
    """
    K, n_rows = Q.shape[1], len(totals)
    for draw in range(len(Q)):
        for i in range(K):
            for r in range(n_rows):
                totals[r] = matrices[draw, i, i, r] = Q[draw, i, i]
            for j in range(K):
                if j == i:
                    continue
                weights, reference = matrices[draw, i, j], Q[draw, i, j]
                for term in range(len(design)):
                    coefficient = coefficients[draw, term, i, j]
                    for r in range(n_rows):
                        negated = (weights[r] if term else 0.0) - coefficient * design[term, r]
                        weights[r] = max(negated, -MAX_LOG_ODDS_RATIO)
                exponentiate_negated(weights)
                for r in range(n_rows):
                    weights[r] *= reference
                    totals[r] += weights[r]
            for r in range(n_rows):
                totals[r] = 1 / totals[r]
            for j in range(K):
                weights = matrices[draw, i, j]
                for r in range(n_rows):
                    weights[r] *= totals[r]
