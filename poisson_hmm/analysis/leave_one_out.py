"""The leave-one-out score, by Pareto-smoothed importance sampling (Vehtari et al. 2017)."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp
lazy from arviz_stats.base import array_stats

from poisson_hmm.inference.arviz_export import compute_pointwise_log_likelihood
from poisson_hmm.inference.fit import Fit, validate_fit
from poisson_hmm.limits import InputError
from poisson_hmm.progress import show_progress

MAX_LOO_STEPS = 2000  # steps
N_DRAWS = 1000
# Above this Pareto shape, an observation's smoothed weights are unreliable.
MAX_PARETO_K = 0.7


@dataclass(frozen=True)
class LeaveOneOut:
    """The sum of log p(y_t | all the other counts), with its standard error over times.

    `pointwise` and `pareto_k` have each time's term and Pareto shape, with NaN where missing.
    """

    value: float
    error: float
    largest_pareto_k: float
    n_unreliable: int
    pointwise: np.ndarray = field(repr=False, compare=False)
    pareto_k: np.ndarray = field(repr=False, compare=False)


@show_progress("Leaving each count out")
def leave_one_out(fitted: Fit) -> LeaveOneOut:
    """Estimate the log predictive probability of each count given all others, past and future."""
    draws, counts = validate_fit(fitted).select_draws(N_DRAWS), fitted.counts
    if len(counts) > MAX_LOO_STEPS or len(draws) < 100:
        raise InputError(
            f"Leave-one-out takes up to {MAX_LOO_STEPS:,} steps and at least 100 draws, and this "
            f"fit has {len(counts):,} and {len(draws):,}. Use the evidence, or a backtest."
        )
    log_likelihoods = compute_pointwise_log_likelihood(fitted.observations, draws).T
    # Smoothing is slow, so deduplicate: equal counts with equal neighbours have the same terms.
    key = log_likelihoods[:, :: len(draws) // 20].round(10)
    _, unique_indices, inverse_indices = np.unique(
        key, axis=0, return_index=True, return_inverse=True
    )
    log_likelihoods = log_likelihoods[unique_indices]
    log_weights, pareto_k = -log_likelihoods, np.zeros(len(log_likelihoods))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for t, row in enumerate(log_likelihoods):
            with suppress(ValueError):  # the largest weights are all equal: there is no tail
                log_weights[t], pareto_k[t] = array_stats.psislw(row)  # it negates its argument
    # Repeated draws can tie in the tail, and the Pareto shape cannot then be estimated.
    is_tied = np.isnan(log_weights).any(axis=1)
    log_weights[is_tied], pareto_k[is_tied] = -log_likelihoods[is_tied], np.inf
    scores = logsumexp(log_weights + log_likelihoods, axis=1) - logsumexp(log_weights, axis=1)
    scores, pareto_k = scores[inverse_indices.ravel()], pareto_k[inverse_indices.ravel()]
    error = float(np.sqrt(len(scores)) * scores.std())
    by_time = np.full((2, len(counts)), np.nan)
    by_time[:, ~np.isnan(counts.values)] = scores, pareto_k
    return LeaveOneOut(
        float(scores.sum()),
        error,
        float(np.nanmax(pareto_k, initial=-np.inf)),
        int((pareto_k > MAX_PARETO_K).sum()),
        *by_time,
    )
