"""Expectation propagation (Minka 2001) for the counts and for the calm or disturbed state.

Each count's Gaussian site is tuned until the log mean has the same moments under it as under the
Poisson likelihood. Each innovation's variance is set to its expectation under the hidden chain,
whose emission is the likelihood of that variance given all the other rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.forward_backward import pack_batch, run_forward_backward
from poisson_hmm.inference.structural.design import (
    MISSING_VARIANCE,
    Design,
    Sites,
    compute_shock_multipliers,
)
from poisson_hmm.inference.structural.regression import Regression
from poisson_hmm.kernels.state_space import SHOCK
from poisson_hmm.kernels.tilted_moments import integrate_poisson_kernel
from poisson_hmm.model.chains import TransitionWeights
from poisson_hmm.model.events import compute_events_log_odds
from poisson_hmm.model.markov import stationary
from poisson_hmm.model.structure import DISTURBANCE_TRANSITION

Array = np.ndarray

DISTURBANCE_START = stationary(DISTURBANCE_TRANSITION)
MAX_ITERATIONS = 25
SITE_TOLERANCE = 0.01  # the squared shift of the posterior mean, in standard deviations
CHAIN_TOLERANCE = 0.1  # in log evidence
# Neighbouring innovations can explain the same jump, so undamped updates would oscillate.
MULTIPLIER_DAMPING = 0.5
MIN_SITE_PRECISION = 1e-5  # a site must stay distinct from a missing row
# Bounds on a cavity's log mean and variance, beyond which the quadrature overflows.
LOG_MEAN_RANGE, MAX_CAVITY_VARIANCE = (-25.0, 35.0), 100.0


def compute_tilted_moments(y: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Return log p(y), and the posterior mean and variance of x, for y ~ Poisson(exp(x)).

    The prior of x is Normal(`mean`, `variance`). Gauss-Hermite quadrature is centred on the mode,
    which Wright's omega function gives in closed form.
    """
    omega = special.wrightomega(np.log(variance) + mean + variance * y)
    rate = np.maximum(omega / variance, 1e-300)
    mode, sd = np.log(rate), np.sqrt(variance / (1 + omega))
    moments = np.empty((3, sd.size))
    integrate_poisson_kernel(rate.ravel(), sd.ravel(), moments)
    total, first, second = moments.reshape(3, *sd.shape)
    log_peak = y * mode - rate - special.gammaln(y + 1) - (mode - mean) ** 2 / (2 * variance)
    shift = first / total
    return (
        log_peak + np.log(total * sd / np.sqrt(variance)),
        mode + sd * shift,
        sd**2 * (second / total - shift**2),
    )


def update_sites(
    counts: Counts, sites: Sites, mean: Array, variance: Array
) -> tuple[Sites, float, float]:
    """Match each site to its count, given the cavity `mean` and `variance` of the log mean (row,).

    Returns the new sites, the log ratio of the Poisson evidence to the old sites' evidence, and
    a bound on the divergence between the two posteriors, summed over rows.
    """
    rows = ~np.isnan(counts.values)
    mean, variance = mean.clip(*LOG_MEAN_RANGE), np.minimum(variance, MAX_CAVITY_VARIANCE)
    value, inverse_mean = mean.copy(), special.expit(-mean)
    mean, variance = mean[rows], variance[rows]
    log_evidence, tilted_mean, tilted_variance = compute_tilted_moments(
        counts.values[rows], mean, variance
    )
    total_variance, error = variance + sites.variance[rows], sites.value[rows] - mean
    log_ratio = log_evidence + (np.log(2 * np.pi * total_variance) + error**2 / total_variance) / 2
    gain = variance / total_variance
    # Dividing by `gain` allows for small shifts in every row, which add up in the intercept.
    divergence = (mean + gain * error - tilted_mean) ** 2 / tilted_variance / gain
    divergence += (gain * sites.variance[rows] / tilted_variance - 1) ** 2 / 2

    precision = np.maximum(1 / tilted_variance - 1 / variance, MIN_SITE_PRECISION)
    site_variance = np.full(len(rows), MISSING_VARIANCE)
    value[rows] = tilted_mean + (tilted_mean - mean) / (variance * precision)
    site_variance[rows] = 1 / precision
    updated = Sites(value, site_variance, inverse_mean, sites.shock_multiplier)
    return updated, float(log_ratio.sum()), float(divergence.sum())


def run_disturbance_chain(
    log_emissions: Array, bounds: Array, smoothed: bool
) -> tuple[float, Array]:
    """Return the log normaliser and P(disturbed) (row,), for `log_emissions` (state, row)."""
    chain = TransitionWeights(DISTURBANCE_START[None], DISTURBANCE_TRANSITION[None])
    rows = np.arange(log_emissions.shape[1], dtype=np.uint32)
    batch = pack_batch(np.ascontiguousarray(log_emissions)[None], chain, rows, bounds)
    log_normaliser, weights, _ = run_forward_backward(batch, with_weights=True, smoothed=smoothed)
    probability = weights[0, 1] if smoothed else special.expit(weights[0, 1] - weights[0, 0])
    return float(log_normaliser[0]), probability


def _infer_disturbance(counts: Counts, regression: Regression) -> tuple[float, Array]:
    """Return the chain's correction to the log likelihood, and P(disturbed) at each row.

    The chain is calm where a step starts, since a step inside a disturbed spell cannot be told
    from the transient.
    """
    smoothed, n_rows = regression.smoothed, len(counts)
    score = smoothed.state_score[0, :n_rows, SHOCK]
    information = np.maximum(smoothed.state_information[0, :n_rows, SHOCK], 0)
    change = compute_shock_multipliers(regression.model)[0] - regression.sites.shock_multiplier
    change *= regression.model.innovation_variance[0, SHOCK]
    shrinkage = np.maximum(1 + change * information, 1e-9)
    log_emissions = (change * score**2 / shrinkage - np.log(shrinkage)) / 2
    baseline = regression.design.spec.baseline
    starts = [event.start for event in baseline.events if event.is_open]
    if starts:
        log_emissions[1, np.isin(baseline.compute_time_indices(counts), starts)] = -np.inf
    return run_disturbance_chain(log_emissions, regression.design.bounds, smoothed=True)


@dataclass(frozen=True, eq=False)
class Approximation:
    """A `regression` on tuned sites, at one theta.

    `log_correction` is what the Poisson likelihood, the hidden chain and the prior on the events
    add to its log likelihood, of which `chain_log_normaliser` is the chain's part.
    `disturbed_probability` has shape (row,).
    """

    counts: Counts
    regression: Regression
    log_correction: float
    chain_log_normaliser: float
    disturbed_probability: Array

    @property
    def design(self) -> Design:
        return self.regression.design

    @property
    def sites(self) -> Sites:
        return self.regression.sites

    @property
    def theta(self) -> Array:
        return self.regression.theta[0]

    @cached_property
    def log_joint(self) -> float:
        """log p(counts, events, theta), with theta unconstrained."""
        log_prior = self.design.compute_log_prior(self.theta)
        return float(self.regression.log_likelihood[0] + log_prior + self.log_correction)


def tune_sites(counts: Counts, regression: Regression) -> Approximation:
    """Run expectation propagation at the theta of `regression`, starting from its sites."""
    design, sites = regression.design, regression.sites
    baseline, has_chain = (
        design.spec.baseline,
        design.structure.has_drift and not design.structure.is_calm,
    )
    log_odds = compute_events_log_odds(baseline.events, baseline.span, counts.n_series)
    if not has_chain and (sites.shock_multiplier != 1).any():
        sites = sites._replace(shock_multiplier=np.ones(len(counts)))
    log_normaliser, probability = 0.0, np.zeros(len(counts))
    chain_divergence, previous = 0.0, np.inf
    for _ in range(MAX_ITERATIONS):
        if sites is not regression.sites:
            regression.release_smoother()
            regression = Regression(design, sites, regression.theta)
        total_variance = 1 / regression.row_information
        cavity_mean = sites.value - regression.row_score * total_variance
        cavity_variance = np.maximum(total_variance - sites.variance, 1e-9 * total_variance)
        sites, log_ratio, divergence = update_sites(counts, sites, cavity_mean, cavity_variance)
        if has_chain:
            log_normaliser, probability = _infer_disturbance(counts, regression)
            calm, disturbed = compute_shock_multipliers(regression.model)[0]
            change = calm + (disturbed - calm) * probability - sites.shock_multiplier
            chain_divergence = np.sum((change / sites.shock_multiplier) ** 2) / 4
            sites = sites._replace(
                shock_multiplier=sites.shock_multiplier + MULTIPLIER_DAMPING * change
            )
        log_correction = log_ratio + log_normaliser + log_odds
        log_likelihood = regression.log_likelihood[0] + log_correction
        chain_divergence = min(chain_divergence, abs(log_likelihood - previous))
        if divergence < SITE_TOLERANCE and chain_divergence < CHAIN_TOLERANCE:
            break
        previous = log_likelihood
    return Approximation(counts, regression, log_correction, log_normaliser, probability)
