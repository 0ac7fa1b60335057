"""`log_evidence`: dispatch to the marginal likelihood estimator for a fit's model."""

from dataclasses import replace

import numpy as np

from poisson_hmm.inference import importance_sampling
from poisson_hmm.inference.channel_evidence import estimate_channel_evidence
from poisson_hmm.inference.conjugate import smc
from poisson_hmm.inference.conjugate.likelihood import compute_plain_log_likelihoods
from poisson_hmm.inference.evidence_estimate import MIN_IMPORTANCE_ESS, Evidence
from poisson_hmm.inference.fit import Fit, validate_fit
from poisson_hmm.inference.kernel_inputs import pack_counts
from poisson_hmm.inference.marginalized import bridge_sampling
from poisson_hmm.inference.marginalized.structural_posterior import build_posterior
from poisson_hmm.inference.sampling import run_chains, validate_state_count
from poisson_hmm.inference.threads import limit_blas_threads, spawn_generators
from poisson_hmm.limits import validate_positive_number
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.progress import show_progress

# Sufficient error for prior sensitivity analysis, which only tests whether the ranking changes.
SENSITIVITY_TOLERANCE = 0.25


@show_progress("Estimating the evidence")
def log_evidence(
    fit: Fit,
    seed: int = 0,
    *,
    tolerance: float = smc.MIN_TOLERANCE,
    prior: Prior | None = None,
) -> Evidence:
    """Estimate the log marginal likelihood, log p(y | model), summed over all state labellings.

    The estimate is refined until its standard error is within `tolerance` or a fixed computational
    budget is spent. `prior`, if given, replaces the fit's prior.
    """
    prior = prior or validate_fit(fit).prior
    validate_state_count("prior", prior, Prior, validate_fit(fit).n_states)
    tolerance = validate_positive_number(tolerance, "tolerance")
    (rng,) = spawn_generators(seed, 1)
    if fit.spec.is_plain:
        return _estimate_plain_evidence(fit, prior, tolerance, rng)
    if prior is not fit.prior:
        fit = run_chains(
            fit.counts,
            fit.spec.replace_rate_prior(fit.counts, prior),
            prior,
            SamplerOptions(),
            seed,
        )
    posterior = build_posterior(fit.observations, prior)
    draws, estimate = fit.select_draws(), bridge_sampling.estimate_bridge_evidence
    if fit.spec.channels:
        posterior.reference = draws.channel_rates.mean(axis=0)
        draws = posterior.order_states(draws)
    if fit.spec.is_conjugate:
        estimate = estimate_channel_evidence
    chains = posterior.to_coordinates(draws).reshape(*fit.rates.shape[:2], -1)
    with limit_blas_threads():
        evidence = estimate(posterior, chains, tolerance, rng)
    # Copies of a few points look precise to the estimator.
    is_degenerate = (fit.settings.effective_size or np.inf) < MIN_IMPORTANCE_ESS
    return replace(evidence, reliable=evidence.reliable and not is_degenerate)


def _estimate_plain_evidence(
    fit: Fit, prior: Prior, tolerance: float, rng: np.random.Generator
) -> Evidence:
    """Estimate the plain model's evidence by importance sampling, with SMC as the fallback."""
    if importance_sampling.is_applicable(fit) and (
        result := importance_sampling.estimate_evidence(fit, prior, tolerance, rng)
    ):
        return result
    data = pack_counts(fit.counts)
    draw_log_likelihoods = compute_plain_log_likelihoods(data, fit.as_sampled.select_draws(16))
    # A wide margin: a missed mode lowers the log-likelihood by hundreds, another prior by a few.
    min_log_likelihood = float(np.median(draw_log_likelihoods)) - 5 - 2 * fit.n_states
    return smc.estimate_evidence(data, prior, tolerance, min_log_likelihood, rng)


def estimate_scaled_prior_evidence(
    fit: Fit, base_evidence: Evidence, weight: float, seed: int
) -> Evidence:
    """Estimate the evidence with the strength of each prior multiplied by `weight`.

    `base_evidence` is the evidence under the fit's prior.
    """
    if fit.spec.is_plain:
        tolerance = max(SENSITIVITY_TOLERANCE, 3 * base_evidence.error)
        return log_evidence(fit, seed, tolerance=tolerance, prior=fit.prior.scale_strength(weight))
    posterior = build_posterior(fit.observations, fit.prior)
    return bridge_sampling.reweight_evidence(
        posterior, posterior.to_coordinates(fit.select_draws(4000)), base_evidence, weight
    )
