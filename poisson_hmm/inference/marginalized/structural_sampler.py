"""Adaptive importance sampling of a structural model, with proposals from a surrogate posterior."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from poisson_hmm.inference.evidence_estimate import Evidence, estimate_evidence_from_weights
from poisson_hmm.inference.marginalized.structural_posterior import StructuralPosterior
from poisson_hmm.inference.marginalized.student_t import StudentTMixture
from poisson_hmm.inference.structural.surrogate import Surrogate
from poisson_hmm.model.draws import Draws

Array = np.ndarray
Rng = np.random.Generator

MIN_BATCH_SIZE, MAX_BATCH_SIZE, MIN_PARTICLES = 24, 400, 120
MIN_EFFICIENCY = 0.05  # sampling stops short of a target that would need a lower one
# Rounds of Metropolis for each coordinate. A larger batch is worth particles that mix for longer.
MIN_ROUNDS, ROUNDS_PER_DRAW = 2, 0.015
WIDE_SHARE = 0.04  # of the coordinates, which also take a step as wide as their prior
MOVED_SHARES = np.array([0.2, 0.5, 1.0])
N_BRIDGE_DRAWS = 500
MIN_LOG_RATIO = -100.0  # keeps the bridge finite if its two samples do not overlap
N_COEFFICIENT_DRAWS = 8  # at each theta, so that its copies in a resample differ


def _truncate_weights(log_weights: Array) -> Array:
    """Cap n importance weights at √n times a typical one (Ionides 2008), on the log scale.

    The upper quartile is the typical weight, because one stray particle could set the mean.
    """
    return np.minimum(log_weights, np.quantile(log_weights, 0.75) + np.log(len(log_weights)) / 2)


def _draw_steps(points: Array, n_steps: int, rng: Rng) -> Array:
    """Return Metropolis steps (step, particle, coordinate) along differences between `points`.

    See ter Braak (2006). A step moves a random share of the coordinates (Vrugt et al. 2009): all of
    them to follow a ridge, or a few to reach a tail.
    """
    first, second = points[rng.integers(len(points), size=(2, n_steps, len(points)))]
    is_moved = rng.random(first.shape) < rng.choice(MOVED_SHARES, (n_steps, len(points), 1))
    n_moved = np.maximum(is_moved.sum(axis=-1, keepdims=True), 1)
    return (first - second) * is_moved * rng.uniform(0.3, 2, n_moved.shape) / np.sqrt(n_moved)


def _move_particles(surrogate: Surrogate, theta: Array, n_rounds: int, rng: Rng) -> Array:
    """Return near-independent draws from `surrogate`, starting from `theta` (draw, coordinate).

    A variance that may be negligible has a long, narrow tail in its log. So each round takes one
    step in theta, at times as wide as the prior, and one in the standard deviations themselves.
    """
    is_log, prior_sd = surrogate.design.is_log_sd, surrogate.design.prior[1]
    steps = _draw_steps(theta, n_rounds, rng)
    steps += prior_sd * rng.standard_normal(steps.shape) * (rng.random(steps.shape) < WIDE_SHARE)
    sd_steps = _draw_steps(np.where(is_log, np.exp(theta), theta), n_rounds, rng)
    theta, log_density = theta.copy(), surrogate.compute_log_density(theta)

    def run_metropolis_step(proposed: Array, log_jacobian: Array | float) -> None:
        proposed_density = surrogate.compute_log_density(proposed)
        threshold = log_density - log_jacobian - rng.standard_exponential(len(theta))
        is_accepted = proposed_density > threshold
        np.copyto(theta, proposed, where=is_accepted[:, None])
        np.copyto(log_density, proposed_density, where=is_accepted)

    for step, sd_step in zip(steps, sd_steps, strict=True):
        run_metropolis_step(theta + step, 0.0)
        proposed = np.where(is_log, np.log(abs(np.exp(theta) + sd_step)), theta + sd_step)
        run_metropolis_step(proposed, (theta - proposed) @ is_log)
    return theta


def _estimate_log_normaliser(
    surrogate: Surrogate, particles: Array, starts: Array, rng: Rng
) -> tuple[float, float]:
    """Return the log integral of `surrogate` and its standard error, by bridge sampling.

    The bridge leads from its `particles` to a t density. That is fitted to their `starts`, since
    fitting it to the particles themselves would bias the result.
    """
    covariance = np.atleast_2d(np.cov(starts.T))
    reference = StudentTMixture(np.ones(1), starts.mean(axis=0)[None], covariance[None], 20)
    points = np.vstack([particles, reference.draw_samples(N_BRIDGE_DRAWS, rng)])
    log_ratios = surrogate.compute_log_density(points) - reference.compute_log_density(points)
    own, other = np.split(log_ratios, [len(particles)])
    cap = np.median(own)
    numerator, denominator = (np.exp(x.clip(MIN_LOG_RATIO, 0)) for x in (other - cap, cap - own))
    variance = sum(x.var() / x.mean() ** 2 / len(x) for x in (numerator, denominator))
    return float(cap + np.log(numerator.mean() / denominator.mean())), math.sqrt(variance)


class StructuralSample:
    """Weighted draws from `posterior`. Each batch of them refines the surrogate for the next.

    Each draw of theta costs one evaluation of the exact likelihood, which draws coefficients too.
    """

    def __init__(self, posterior: StructuralPosterior, rng: Rng) -> None:
        self.posterior, self._rng = posterior, rng
        self._surrogate = surrogate = Surrogate(posterior.approximation)
        mode = posterior.approximation.theta
        laplace = StudentTMixture(np.ones(1), mode[None], surrogate.covariance[None], 8)
        starts = laplace.draw_samples(N_BRIDGE_DRAWS, rng)
        log_ratios = surrogate.compute_log_density(starts) - laplace.compute_log_density(starts)
        starts = rng.choice(starts, MIN_PARTICLES, p=softmax(_truncate_weights(log_ratios)))
        self._particles = _move_particles(surrogate, starts, MIN_ROUNDS * len(mode), rng)
        self._log_weights = np.empty(0)
        self._theta: list[Array] = []
        self._coefficients: list[Array] = []

    def _add_batch(self, n_draws: int) -> None:
        surrogate, rng = self._surrogate, self._rng
        starts = np.resize(self._particles, (max(n_draws, MIN_PARTICLES), self._particles.shape[1]))
        n_rounds = int((MIN_ROUNDS + ROUNDS_PER_DRAW * n_draws) * max(starts.shape[1], 4))
        self._particles = rng.permutation(_move_particles(surrogate, starts, n_rounds, rng))
        theta = self._particles[:n_draws].copy()
        log_likelihood, coefficients = self.posterior.draw_coefficients(
            theta, N_COEFFICIENT_DRAWS, rng
        )
        log_weights = log_likelihood + self.posterior.compute_log_prior(theta)
        log_weights -= surrogate.compute_log_density(theta)
        log_normaliser, self._normaliser_error = _estimate_log_normaliser(
            surrogate, self._particles, starts, rng
        )
        self._log_weights = np.append(self._log_weights, log_weights + log_normaliser)
        self._theta.append(theta)
        self._coefficients.append(coefficients)
        # Resampling removes the particles that are caught where the surrogate was too high.
        log_ratios = -surrogate.compute_log_density(self._particles)
        surrogate.add_observations(theta, log_likelihood)
        log_ratios += surrogate.compute_log_density(self._particles)
        shares = softmax(np.minimum(log_ratios, np.median(log_ratios)))
        self._particles = rng.choice(self._particles, len(shares), p=shares)

    @property
    def weights(self) -> Array:
        """The truncated importance weights, which sum to 1."""
        return softmax(_truncate_weights(self._log_weights))

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size."""
        return float(1 / np.sum(self.weights**2)) if len(self._log_weights) else 0.0

    @property
    def evidence(self) -> Evidence:
        evidence = estimate_evidence_from_weights(_truncate_weights(self._log_weights))
        return replace(evidence, error=math.hypot(evidence.error, self._normaliser_error))

    def extend(self, effective_size: float, max_draws: float = math.inf) -> StructuralSample:
        """Add draws until their effective sample size is reached, or there are `max_draws`."""
        max_draws = min(max_draws, effective_size / MIN_EFFICIENCY)
        while (shortfall := effective_size - self.effective_size) > 0:
            if (n_done := len(self._log_weights)) >= max_draws:
                break
            n_needed = min(1.2 * shortfall * n_done / max(self.effective_size, 1), 2 * n_done)
            n_draws = min(np.clip(n_needed, MIN_BATCH_SIZE, MAX_BATCH_SIZE), max_draws - n_done)
            self._add_batch(math.ceil(n_draws))
        return self

    def resample(self, n_chains: int, n_draws: int, rng: Rng) -> Draws:
        """Return equally weighted draws, with axes (chain, draw).

        Copies of a theta are adjacent, as in a Metropolis chain, so that estimates of the effective
        sample size and of Monte Carlo errors see them.
        """
        order, n_total = rng.permutation(len(self._log_weights)), n_chains * n_draws
        positions = (np.arange(n_total) + rng.random()) / n_total
        indices = order[self.weights[order].cumsum()[:-1].searchsorted(positions)]
        copies = np.arange(n_total) % N_COEFFICIENT_DRAWS
        theta, coefficients = np.vstack(self._theta), np.vstack(self._coefficients)
        draws = self.posterior.build_draws(theta[indices], coefficients[indices, copies])
        return draws[np.arange(n_total).reshape(n_chains, n_draws)]
