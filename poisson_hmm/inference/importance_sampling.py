"""The evidence by importance sampling, for fits whose chains mix well.

Given a path, the posterior is a product of Gamma and Dirichlet distributions. A mixture of those,
over paths drawn from the fit, is then close to the posterior itself. The mixture proposes states
in order of rate, and each proposal gets one of the K! labellings at random. So every label mode is
counted, whether or not the chains visited it, and none is enumerated. A few paths come from new
chains, in case all of the fit's chains stayed in one of several modes.
"""

import math

import numpy as np
from scipy.special import gammaln

from poisson_hmm.inference.conjugate.chains import (
    draw_gamma_dirichlet,
    iterate_paths,
    select_distributions,
)
from poisson_hmm.inference.conjugate.likelihood import compute_plain_log_likelihoods
from poisson_hmm.inference.conjugate.smc import MIN_TOLERANCE
from poisson_hmm.inference.evidence_estimate import (
    MIN_IMPORTANCE_ESS,
    Evidence,
    compute_relative_ess,
    estimate_evidence_from_weights,
)
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.kernel_inputs import estimate_pass_cost, pack_counts, pack_prior
from poisson_hmm.inference.sampling import run_chains
from poisson_hmm.kernels.poisson import MIN_RATE
from poisson_hmm.kernels.records import GammaDirichlet, PackedCounts
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import SamplerOptions

COST_BUDGET = 1e9  # in the units of `estimate_pass_cost`
# Components cycle through these multipliers of their statistics, to give the mixture heavy tails.
PATH_WEIGHTS = (0.25, 1, 0.5, 1)
# Gibbs mixes well exactly when one path's posterior is nearly as wide as the whole posterior.
MIN_ESS_PER_SWEEP = 0.02
# Below this effective sample fraction, the downward bias of estimates begins to exceed their error.
MIN_EFFICIENCY = 0.06
# Draws made before the error estimate is trusted, at a tolerance of MIN_TOLERANCE or less. Their
# number falls as the square of a looser tolerance, as does the number that reaches it.
MIN_DRAWS = 8000
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 500, 2000
N_AUXILIARY_CHAINS, AUXILIARY_WARMUP = 6, 20
# A transition probability below this is taken to have underflowed.
MIN_PROBABILITY = 1e-300


def is_applicable(fit: Fit) -> bool:
    """Return whether the chains mix well enough for their paths to cover the posterior."""
    if fit.n_states == 1:
        return True
    n_sweeps = fit.rates[..., 0].size * fit.settings.thin
    min_ess = max(30, MIN_ESS_PER_SWEEP * n_sweeps)
    return bool(fit.diagnostics.r_hat.max() < 1.2 and fit.diagnostics.ess_bulk.min() > min_ess)


def _compute_log_density(distributions: GammaDirichlet, draws: Draws) -> np.ndarray:
    """Return the log density of `draws` under `distributions`, shape (draw, distribution).

    Under a tiny hyperparameter a, draws underflow. The floor then represents all values below it,
    whose mass is the density at the floor over a, up to a factor that cancels in the importance
    weights.
    """
    shape, rate, concentration = distributions
    log_constant = (shape * np.log(rate) - gammaln(shape)).sum(axis=1)
    log_constant += gammaln(concentration.sum(axis=2)).sum(axis=1) - gammaln(concentration).sum(
        (1, 2)
    )
    hyperparameters = np.hstack([shape, concentration.reshape(len(shape), -1)])
    transition = draws.transition.reshape(len(draws), -1)
    values = np.hstack([draws.rates, np.maximum(transition, MIN_PROBABILITY)])
    log_density = np.log(values) @ (hyperparameters - 1).T - draws.rates @ rate.T + log_constant
    is_floored = np.hstack([draws.rates <= MIN_RATE, transition <= MIN_PROBABILITY])
    return log_density - is_floored @ np.log(hyperparameters).T if is_floored.any() else log_density


def _build_mixture(
    data: PackedCounts,
    prior: Prior,
    source_draws: Draws,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> GammaDirichlet:
    """Return one mixture component per source draw: the posterior given a path drawn from it.

    The path's statistics are multiplied by its entry of `weights`. States are sorted by the source
    draw's rates.
    """
    posteriors = []
    orders = np.argsort(source_draws.rates, axis=1)
    for workspace, weight, order in zip(
        iterate_paths(data, source_draws, rng), weights, orders, strict=True
    ):
        shape = prior.gamma_shape + weight * workspace.statistics.events
        rate = prior.gamma_rate + weight * workspace.statistics.exposure
        concentration = prior.concentration + weight * workspace.statistics.transition_counts
        posteriors.append((shape[order], rate[order], concentration[order[:, None], order]))
    return GammaDirichlet(*map(np.array, zip(*posteriors, strict=True)))


def compute_log_mixture_density(distributions: GammaDirichlet, draws: Draws) -> np.ndarray:
    """Return the log density (draw,) of `draws` under the equal mixture of `distributions`."""
    log_densities = _compute_log_density(distributions, draws)
    max_log = log_densities.max(axis=1)
    log_densities -= max_log[:, None]
    return max_log + np.log(np.exp(log_densities, out=log_densities).mean(axis=1))


def _collect_source_draws(fit: Fit, prior: Prior, n_draws: int, rng: np.random.Generator) -> Draws:
    """Return `n_draws` of the fit's draws, plus about a tenth as many from new chains."""
    chain_length, seed = n_draws // (10 * N_AUXILIARY_CHAINS) + 1, int(rng.integers(2**32))
    options = SamplerOptions(chains=N_AUXILIARY_CHAINS, draws=chain_length, warmup=AUXILIARY_WARMUP)
    auxiliary_fit = run_chains(fit.counts, fit.spec, prior, options, seed)
    return fit.as_sampled.select_draws(n_draws).concatenate(auxiliary_fit.as_sampled.select_draws())


def estimate_evidence(
    fit: Fit, prior: Prior, tolerance: float, rng: np.random.Generator
) -> Evidence | None:
    """Estimate the log evidence, sampling until the error is within `tolerance` or `COST_BUDGET` is
    spent.

    Returns None if the importance weights are unreliable or their efficiency is below
    `MIN_EFFICIENCY`.
    """
    data, batched_prior = pack_counts(fit.counts), select_distributions(pack_prior(prior), None)
    max_draws = int(np.clip(COST_BUDGET / estimate_pass_cost(data, fit.n_states), 250, 60_000))
    if fit.n_states == 1:  # the mixture is the posterior itself, and each weight is p(y)
        max_draws, source_draws = MIN_IMPORTANCE_ESS + 1, fit.as_sampled.select_draws(1)
    else:
        source_draws = _collect_source_draws(fit, prior, max(max_draws // 60, 32), rng)
    path_weights = np.resize(PATH_WEIGHTS if fit.n_states > 1 else 1, len(source_draws))
    mixture = _build_mixture(data, prior, source_draws, path_weights, rng)
    min_draws = round(MIN_DRAWS * min(1, MIN_TOLERANCE / tolerance) ** 2)
    batch_size = min(max_draws, max(min_draws, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
    log_weights = np.empty(0)
    while True:
        draws = draw_gamma_dirichlet(
            select_distributions(mixture, rng.integers(len(source_draws), size=batch_size)),
            prior.initial,
            rng,
        )
        is_sorted = np.all(np.diff(draws.rates, axis=1) >= 0, axis=1)
        # Rates that underflowed are tied, and so in order under each of their labellings.
        log_orders = gammaln(1 + np.sum(draws.rates <= MIN_RATE, axis=1))
        log_proposal = (
            compute_log_mixture_density(mixture, draws) + log_orders - math.lgamma(fit.n_states + 1)
        )
        draws = draws.permute_states(rng.random(draws.rates.shape).argsort(axis=1))
        draws.initial[:] = prior.initial
        log_target = (
            compute_plain_log_likelihoods(data, draws)
            + _compute_log_density(batched_prior, draws)[:, 0]
        )
        log_weights = np.append(
            log_weights, np.where(is_sorted, log_target - log_proposal, -np.inf)
        )
        result = estimate_evidence_from_weights(log_weights)
        if not result.reliable or compute_relative_ess(log_weights) < MIN_EFFICIENCY:
            return None
        is_precise = result.error <= tolerance and len(log_weights) >= min_draws
        if is_precise or len(log_weights) + batch_size > max_draws:
            return result
