"""The evidence by bridge sampling (Meng and Wong 1996), from a fit's draws and a proposal's.

Unlike importance sampling, it needs only that the two overlap, and not that the proposal covers
the posterior's tails.
"""

import numpy as np
from scipy.special import expit, logsumexp

from poisson_hmm.inference.diagnostics import compute_effective_sample_size
from poisson_hmm.inference.evidence_estimate import MIN_IMPORTANCE_ESS, Evidence
from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.marginalized.proposal import (
    Proposal,
    ProposalDistribution,
    adapt_proposal,
    choose_sample_size,
    draw_weighted_samples,
)

Array = np.ndarray

MAX_BATCHES = 16  # each of `choose_sample_size` proposal draws
MIN_HELD_OUT_DRAWS = 4  # per chain
METHOD = "bridge sampling"
NO_ESTIMATE = Evidence(np.nan, np.inf, False, METHOD)


def _solve_bridge_equation(posterior_log_weights: Array, proposal_log_weights: Array) -> Evidence:
    """Return the evidence by fixed-point iteration of the optimal bridge estimator.

    The log importance weights are those of the posterior draws (chain, draw) and of the proposal
    draws (draw,). The standard error is that of Frühwirth-Schnatter (2004), adjusted for the
    autocorrelation of the chains.
    """
    n_effective = min(
        compute_effective_sample_size(posterior_log_weights), posterior_log_weights.size
    )
    log_odds = np.log(n_effective / len(proposal_log_weights))
    log_evidence = float(np.median(posterior_log_weights))
    for _ in range(200):
        proposal_terms = expit(proposal_log_weights - log_evidence + log_odds)
        posterior_terms = expit(log_evidence - log_odds - posterior_log_weights)
        update = (
            np.log((proposal_terms.mean() + 1e-300) / (posterior_terms.mean() + 1e-300)) - log_odds
        )
        log_evidence += update
        if abs(update) < 1e-6:
            break
    n_effective_terms = min(compute_effective_sample_size(posterior_terms), posterior_terms.size)
    with np.errstate(all="ignore"):
        relative_variances = (
            proposal_terms.var() / proposal_terms.mean() ** 2 / len(proposal_terms),
            posterior_terms.var() / posterior_terms.mean() ** 2,
        )
    error = float(np.sqrt(relative_variances[0] + relative_variances[1] / n_effective_terms))
    if not np.isfinite(error):  # the two samples do not overlap
        return NO_ESTIMATE
    return Evidence(log_evidence, error, bool(error**2 < 1 / MIN_IMPORTANCE_ESS), METHOD)


def estimate_bridge_evidence(
    posterior: Posterior, chains: Array, tolerance: float, rng: np.random.Generator
) -> Evidence:
    """Estimate the log evidence from `chains` (chain, draw, parameter).

    The first half of each chain fits the proposal, and the second enters the estimator.
    """
    half, n_parameters = chains.shape[1] // 2, posterior.n_parameters
    if chains[:, :half].size < 10 * n_parameters or half < MIN_HELD_OUT_DRAWS:
        return NO_ESTIMATE
    training_draws = chains[:, :half].reshape(-1, n_parameters)
    sample = adapt_proposal(
        posterior, Proposal.from_draws(posterior, training_draws, rng), rng, training_draws
    )
    return bridge_to_proposal(
        posterior, chains[:, half:], sample.proposal, sample.log_weights, tolerance, rng
    )


def bridge_to_proposal(
    posterior: Posterior,
    chains: Array,
    proposal: ProposalDistribution,
    proposal_log_weights: Array,
    tolerance: float,
    rng: np.random.Generator,
) -> Evidence:
    """Estimate the log evidence from `chains`, which `proposal` was not fitted to.

    `proposal_log_weights` are those of any draws already made. More are added until the standard
    error is within `tolerance`, for at most `MAX_BATCHES`.
    """
    batch_size = choose_sample_size(posterior)
    thin = max(1, chains[..., 0].size // (2 * batch_size))
    held_out = chains[:, :: min(thin, chains.shape[1] // MIN_HELD_OUT_DRAWS)]
    theta = held_out.reshape(-1, posterior.n_parameters)
    posterior_log_weights = posterior.compute_log_density(theta) - proposal.compute_log_density(
        theta
    )
    for batch_index in range(MAX_BATCHES):
        if batch_index or not len(proposal_log_weights):
            log_weights = draw_weighted_samples(posterior, proposal, batch_size, rng)[2]
            proposal_log_weights = np.append(proposal_log_weights, log_weights)
        result = _solve_bridge_equation(
            posterior_log_weights.reshape(held_out.shape[:2]), proposal_log_weights
        )
        if result.error <= tolerance:
            break
    return result


def reweight_evidence(
    posterior: Posterior, theta: Array, evidence: Evidence, weight: float
) -> Evidence:
    """Return the evidence under a prior `weight` times as strong, by importance sampling.

    `evidence` and the posterior draws `theta` are those under the original prior.
    """
    log_ratios = posterior.compute_log_prior(theta, weight) - posterior.compute_log_prior(theta)
    log_mean_ratio = float(logsumexp(log_ratios) - np.log(len(log_ratios)))
    weights = np.exp(log_ratios - log_mean_ratio) / len(log_ratios)
    error = float(np.sqrt(evidence.error**2 + weights @ weights))
    is_reliable = evidence.reliable and weights @ weights < 1 / MIN_IMPORTANCE_ESS
    return Evidence(evidence.value + log_mean_ratio, error, bool(is_reliable), evidence.method)
