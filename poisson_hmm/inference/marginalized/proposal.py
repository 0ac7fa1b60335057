"""An adaptive importance proposal for a posterior: a mixture of t distributions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from poisson_hmm.inference.evidence_estimate import compute_relative_ess
from poisson_hmm.inference.marginalized.empty_state import draw_empty_state_samples
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.marginalized.student_t import Reparameterization, StudentTMixture
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray
Rng = np.random.Generator

# Efficiency is the effective sample size per draw. Adaptation stops at the target, or when the
# efficiency is acceptable and gains less than the minimum in a round.
TARGET_EFFICIENCY, ACCEPTABLE_EFFICIENCY, MIN_EFFICIENCY_GAIN = 0.77, 0.5, 0.05
MAX_ROUNDS, MAX_COMPONENTS, EM_STEPS = 6, 24, 4
ROUND_BUDGET = 4e7  # in the units of `Posterior.evaluation_cost`
CHAIN_DRAW_WEIGHT = 0.3  # the approximate effective sample size of one MCMC draw
# The bounds on a proposal's *misfit*, the variance of its log importance weights.
MIN_MISFIT, MAX_MISFIT = 0.1, 4.0
MAX_SAMPLE_GROWTH = 8  # beyond this factor, refitting costs more than the likelihood
DEFENSIVE_WEIGHT, DEFENSIVE_SCALE, DEFENSIVE_DEGREES_OF_FREEDOM = 0.12, 2.0, 4
# A mode whose log evidence is further than this below the best has negligible mass.
MAX_LOG_EVIDENCE_DEFICIT = 8


@dataclass(frozen=True, eq=False)
class Proposal:
    """A t mixture, with `means` and `scale_matrices` in the space of `transform`.

    The first `n_skewed` coordinates, those of the chain and the family, may have heavy tails or a
    funnel. So each component is paired with a defensive one, which is wider in those coordinates
    and has the same regression of the other coordinates on them.
    """

    transform: Reparameterization
    n_skewed: int
    has_funnel: bool
    weights: Array
    means: Array
    scale_matrices: Array

    @classmethod
    def from_modes(cls, mode_finder: ModeFinder, spec: ModelSpec, n_starts: int = 4) -> Proposal:
        """Build a proposal with a component per mode, and one per rank of a possible empty state.

        The modes' weights are tempered: proportional to the square root of their evidence.
        """
        if spec.fixed:  # each state may have its own mode in the role that is fixed
            n_starts = max(n_starts, 3 * spec.n_states)
        best, *others = mode_finder.find_modes(spec, n_starts=n_starts)
        min_log_evidence = best.log_evidence - MAX_LOG_EVIDENCE_DEFICIT
        modes = [best, *(mode for mode in others if mode.log_evidence >= min_log_evidence)]
        transform = Reparameterization.from_affine(best.theta, best.covariance_root)
        roots = transform.inverse_root @ np.array([mode.covariance_root for mode in modes])
        mixture_weights = list(softmax(np.nan_to_num([mode.log_evidence / 2 for mode in modes])))
        means = list(transform.to_points(np.array([mode.theta for mode in modes])))
        scale_matrices = list(roots @ roots.swapaxes(1, 2))
        for points in map(transform.to_points, draw_empty_state_samples(mode_finder, best)):
            mixture_weights.append(1 / spec.n_states)
            means.append(points.mean(axis=0))
            scale_matrices.append(np.cov(points.T))
        mixture = (
            np.array(mixture_weights) / sum(mixture_weights),
            np.array(means),
            np.array(scale_matrices),
        )
        return cls(transform, *mode_finder.build_posterior(spec).get_skew_structure(), *mixture)

    @classmethod
    def from_draws(cls, posterior: Posterior, theta: Array, rng: Rng) -> Proposal:
        """Build a proposal from the mean and covariance of MCMC draws `theta`, then refit it."""
        n_parameters = posterior.n_parameters
        # With few draws per coordinate, the sample correlations are mostly noise.
        shrinkage, covariance = min(1.0, n_parameters / len(theta)), np.atleast_2d(np.cov(theta.T))
        diagonal = np.diag(covariance.diagonal() + 1e-24)
        root = np.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * diagonal)
        standard_component = np.ones(1), np.zeros((1, n_parameters)), np.eye(n_parameters)[None]
        initial_proposal = cls(
            Reparameterization.from_affine(theta.mean(axis=0), root),
            *posterior.get_skew_structure(),
            *standard_component,
        )
        return initial_proposal.refit_to_draws(theta, np.full(len(theta), CHAIN_DRAW_WEIGHT), rng)

    @cached_property
    def _main_mixture(self) -> StudentTMixture:
        # Heavy tails guard against a poor fit, but lose more efficiency in high dimensions.
        return StudentTMixture(
            self.weights, self.means, self.scale_matrices, 8 + self.means.shape[1]
        )

    @cached_property
    def _defensive_mixture(self) -> StudentTMixture:
        """The main mixture with heavier tails, widened along the first `n_skewed` coordinates."""
        skewed_root = self.transform.root[: self.n_skewed]
        cross_covariance = skewed_root @ self.scale_matrices
        explained_covariance = cross_covariance.swapaxes(1, 2) @ np.linalg.solve(
            cross_covariance @ skewed_root.T, cross_covariance
        )
        scale_matrices = self.scale_matrices + (DEFENSIVE_SCALE**2 - 1) * explained_covariance
        return StudentTMixture(
            self.weights, self.means, scale_matrices, DEFENSIVE_DEGREES_OF_FREEDOM
        )

    def compute_log_density(self, theta: Array) -> Array:
        """Return the proposal's log density at `theta`, shape (n_draws,)."""
        with np.errstate(all="ignore"):
            points = self.transform.to_points(theta)
            log_main = self._main_mixture.compute_log_density(points) + np.log1p(-DEFENSIVE_WEIGHT)
            log_defensive = self._defensive_mixture.compute_log_density(points)
            log_defensive += np.log(DEFENSIVE_WEIGHT)
            log_jacobian = self.transform.compute_log_jacobian(theta)
            return np.logaddexp(log_main, log_defensive) + log_jacobian

    def draw_samples(self, n_draws: int, rng: Rng) -> Array:
        """Draw coordinates (n_draws, n_parameters). Those outside the map's range have NaN."""
        n_defensive = rng.binomial(n_draws, DEFENSIVE_WEIGHT)
        points = np.vstack(
            [
                self._main_mixture.draw_samples(n_draws - n_defensive, rng),
                self._defensive_mixture.draw_samples(n_defensive, rng),
            ]
        )
        return self.transform.to_theta(rng.permutation(points))

    def _reparameterize(self, transform: Reparameterization) -> Proposal:
        """Approximate this proposal under `transform`, by linearizing at each mean."""
        centres = self.transform.to_theta(self.means)
        ratios = np.exp(
            transform.compute_log_derivatives(centres)
            - self.transform.compute_log_derivatives(centres)
        )
        jacobians = transform.inverse_root @ (ratios[..., None] * self.transform.root)
        scale_matrices = jacobians @ self.scale_matrices @ jacobians.swapaxes(1, 2)
        return replace(
            self,
            transform=transform,
            means=transform.to_points(centres),
            scale_matrices=scale_matrices,
        )

    @property
    def total_covariance_root(self) -> Array:
        """A square root of the covariance of theta, within and between components."""
        affine = self._reparameterize(
            Reparameterization.from_affine(self.transform.centre, self.transform.root)
        )
        deviations = affine.means - self.weights @ affine.means
        covariance = (
            np.tensordot(self.weights, affine.scale_matrices, 1)
            + (deviations.T * self.weights) @ deviations
        )
        return self.transform.root @ np.linalg.cholesky(covariance)

    def refit_to_draws(
        self, theta: Array, weights: Array, rng: Rng, efficiency: float = 0.0
    ) -> Proposal:
        """Refit by EM to draws `theta`, whose `weights` sum to their effective sample size.

        Components are added while the sample size supports them. Each is shrunk towards its
        previous value. Estimating m numbers from n draws adds about m / n to the misfit, so the
        prior count for them is m over the present misfit, which `efficiency` gives. Less shrinkage
        would replace a good proposal by noise in high dimensions.
        """
        misfit = max(-np.log(max(efficiency, np.exp(-MAX_MISFIT))), MIN_MISFIT)
        theta, weights = theta[weights > 1e-3], weights[weights > 1e-3]
        previous = self._reparameterize(
            self.transform.fit_to_draws(theta, weights, self.n_skewed, self.has_funnel, misfit)
        )
        points, n_parameters = previous.transform.to_points(theta), theta.shape[1]
        mean_prior_count = n_parameters / min(misfit, 1)
        prior_count, min_prior_count = (5 + n_parameters**2 / (2 * x) for x in (misfit, MAX_MISFIT))
        max_components = min(MAX_COMPONENTS, weights.sum() // (3 * min_prior_count + 20))
        n_new = int(
            np.clip(max_components - len(previous.weights), 0, max(2, len(previous.weights)))
        )
        # New components start where the draws are densest relative to the current proposal.
        deficit = np.sqrt(softmax(np.log(weights) - self.compute_log_density(theta) / n_parameters))
        new_means = points[rng.choice(len(points), n_new, p=deficit / deficit.sum())]
        mixture_weights = np.append(previous.weights, np.full(n_new, 0.2))
        means = prior_means = np.vstack([previous.means, new_means])
        scale_matrices = prior_scales = np.vstack(
            [previous.scale_matrices, previous.scale_matrices[[previous.weights.argmax()] * n_new]]
        )
        for _ in range(EM_STEPS if len(mixture_weights) > 1 else 1):
            mixture = StudentTMixture(mixture_weights, means, scale_matrices, 8 + n_parameters)
            log_joint = mixture.compute_log_joint(points)
            responsibilities = softmax(log_joint, axis=0) * weights
            effective_counts = responsibilities.sum(axis=1)
            weighted_sums = responsibilities @ points + mean_prior_count * prior_means
            means = weighted_sums / (effective_counts + mean_prior_count)[:, None]
            scatter_matrices = [
                ((points - m).T * w) @ (points - m)
                for m, w in zip(means, responsibilities, strict=True)
            ]
            total_scatter = scatter_matrices + prior_count * prior_scales
            scale_matrices = total_scatter / (effective_counts + prior_count)[:, None, None]
            mixture_weights = effective_counts + 0.02 * effective_counts.sum()
        return replace(
            previous,
            weights=mixture_weights / mixture_weights.sum(),
            means=means,
            scale_matrices=scale_matrices,
        )


class ProposalDistribution(Protocol):
    """Any distribution over a posterior's coordinates."""

    def draw_samples(self, n_draws: int, rng: Rng) -> Array: ...

    def compute_log_density(self, theta: Array) -> Array: ...


def draw_weighted_samples(
    posterior: Posterior, proposal: ProposalDistribution, n_draws: int, rng: Rng
) -> tuple[Array, Array, Array]:
    """Return `n_draws` from `proposal`, their log posterior densities and their log weights."""
    theta = proposal.draw_samples(n_draws, rng)
    log_densities = posterior.compute_log_density(theta)
    log_proposal = np.where(log_densities > -np.inf, proposal.compute_log_density(theta), 0)
    return theta, log_densities, log_densities - log_proposal


class ImportanceSample(NamedTuple):
    """Draws from a proposal, with their log posterior densities and log importance weights."""

    proposal: Proposal
    theta: Array
    log_densities: Array
    log_weights: Array

    @classmethod
    def from_proposal(
        cls, posterior: Posterior, proposal: Proposal, n_draws: int, rng: Rng
    ) -> ImportanceSample:
        """Draw `n_draws` from `proposal` and weight them against `posterior`."""
        return cls(proposal, *draw_weighted_samples(posterior, proposal, n_draws, rng))

    @property
    def efficiency(self) -> float:
        """The effective sample size per draw."""
        return float(compute_relative_ess(self.log_weights))

    @property
    def weights(self) -> Array:
        """Truncated importance weights (Ionides 2008), which sum to their effective sample size."""
        weights = softmax(np.maximum(self.log_weights, -1e300))
        weights = np.minimum(weights, 1 / np.sqrt(len(weights)))
        return weights * weights.sum() / (weights @ weights)


def choose_sample_size(posterior: Posterior) -> int:
    """Return the number of proposal draws per round, given the posterior's cost and dimension."""
    return int(
        np.clip(ROUND_BUDGET / posterior.evaluation_cost, 64, 400 + 20 * posterior.n_parameters)
    )


def adapt_proposal(
    posterior: Posterior, proposal: Proposal, rng: Rng, chain_draws: Array | None = None
) -> ImportanceSample:
    """Refit `proposal` to its weighted draws until it is efficient. Return the last sample.

    `chain_draws` (draw, parameter) are optional MCMC draws to include in each refit.
    """
    theta = np.empty((0, posterior.n_parameters)) if chain_draws is None else chain_draws
    weights, base_size = np.full(len(theta), CHAIN_DRAW_WEIGHT), choose_sample_size(posterior)
    sample = ImportanceSample.from_proposal(posterior, proposal, base_size, rng)
    previous_efficiency = 0.0
    for _ in range(1, MAX_ROUNDS):
        has_stalled = (
            ACCEPTABLE_EFFICIENCY <= sample.efficiency < previous_efficiency + MIN_EFFICIENCY_GAIN
        )
        if has_stalled or sample.efficiency >= TARGET_EFFICIENCY:
            break
        previous_efficiency = sample.efficiency
        theta, weights = np.vstack([theta, sample.theta]), np.append(weights, sample.weights)
        proposal = proposal.refit_to_draws(theta, weights, rng, sample.efficiency)
        # A less efficient proposal needs more draws for a useful refit.
        max_growth = np.clip(
            ROUND_BUDGET / posterior.evaluation_cost / base_size, 1, MAX_SAMPLE_GROWTH
        )
        n_draws = base_size * int(np.clip(0.2 / sample.efficiency, 1, max_growth))
        sample = ImportanceSample.from_proposal(posterior, proposal, n_draws, rng)
    return sample
