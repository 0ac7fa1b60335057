"""Markov chains on the posterior with the latent path marginalized.

Each chain resamples a batch of independent proposals together with its current point. Proposals
are evaluated in large batches, and can cross between modes. If the proposal is too inefficient, as
with a redundant state, each sweep also takes one Hamiltonian Monte Carlo (HMC) step.
"""

import math

import numpy as np
from scipy.special import softmax

from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.marginalized.proposal import (
    CHAIN_DRAW_WEIGHT,
    ImportanceSample,
    adapt_proposal,
    draw_weighted_samples,
)
from poisson_hmm.model.draws import Draws
from poisson_hmm.progress import show_progress

Array = np.ndarray

# A sweep draws enough proposals for about this many effective ones.
TARGET_EFFECTIVE_PROPOSALS, MAX_PROPOSALS_PER_SWEEP = 0.75, 16
MIN_EFFICIENCY = 0.03  # of the proposal; below it, resampling alone mixes too slowly
TARGET_ACCEPTANCE, MAX_LEAPFROG_STEPS = 0.8, 12
N_TUNING_STEPS = 60
MAX_BATCH_ELEMENTS = 2_000_000  # in one batch of proposals


def resample_systematically(log_weights: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Return `n_draws` indices into each row of `log_weights`, shape (chain, draw).

    Column 0 is the chain's current point, and the others are independent proposals. The points
    occupy arcs of a circle in proportion to their importance weights. A uniform position in the
    current arc is rotated by half a turn, and then by `n_draws` equal steps around the circle.
    Rotation preserves the uniform distribution, so each draw follows the posterior if the current
    point does. A point's copies are consecutive, as after Metropolis rejections, but their number
    varies far less.
    """
    weights = softmax(np.nan_to_num(log_weights, nan=np.inf).clip(-1e300, 1e300), axis=1)
    starts = rng.random((len(weights), 1)) * weights[:, :1] + 0.5
    positions = (starts + np.arange(1, n_draws + 1) / n_draws) % 1
    arc_ends = weights.cumsum(axis=1)
    return np.array(
        [
            ends.searchsorted(chain_positions * ends[-1], side="right")
            for ends, chain_positions in zip(arc_ends, positions, strict=True)
        ]
    )


class MarginalizedSampler:
    """Advances all chains together, so that one call evaluates the posterior for all of them."""

    def __init__(
        self,
        posterior: Posterior,
        sample: ImportanceSample,
        n_chains: int,
        rng: np.random.Generator,
    ) -> None:
        self.posterior, self.rng = posterior, rng
        self.step_size: float | None = None
        weights = sample.weights
        self.theta = sample.theta[rng.choice(len(weights), n_chains, p=weights / weights.sum())]
        self.log_density = posterior.compute_log_density(self.theta)
        self._set_proposal(sample, use_hmc=sample.efficiency < MIN_EFFICIENCY)

    def _set_proposal(self, sample: ImportanceSample, use_hmc: bool) -> None:
        """Adopt the proposal of `sample` and, if `use_hmc`, tune the HMC step size."""
        self.proposal, self.covariance_root = sample.proposal, sample.proposal.total_covariance_root
        self.proposals_per_sweep = min(
            math.ceil(TARGET_EFFECTIVE_PROPOSALS / sample.efficiency), MAX_PROPOSALS_PER_SWEEP
        )
        self.efficiency, self.step_size = sample.efficiency, None
        if use_hmc:
            self.step_size = self.posterior.n_parameters**-0.25
            for iteration in range(N_TUNING_STEPS):
                self.step_size *= math.exp(
                    (self._run_hmc_step() - TARGET_ACCEPTANCE) * 2 / math.sqrt(1 + iteration)
                )
                self.step_size = min(self.step_size, 1.5)

    def retune(self, draws: Draws) -> bool:
        """Refit the proposal to unconverged `draws`, with more proposals per sweep. Return True."""
        theta = self.posterior.to_coordinates(draws.select_draws(4000))
        proposal = self.proposal.refit_to_draws(
            theta, np.full(len(theta), CHAIN_DRAW_WEIGHT), self.rng, self.efficiency
        )
        sample = adapt_proposal(self.posterior, proposal, self.rng, theta)
        previous_count = self.proposals_per_sweep
        needs_hmc = (
            previous_count == MAX_PROPOSALS_PER_SWEEP and sample.efficiency < 4 * MIN_EFFICIENCY
        )
        self._set_proposal(sample, use_hmc=needs_hmc)
        self.proposals_per_sweep = max(
            self.proposals_per_sweep,
            min(previous_count + previous_count // 2 + 1, MAX_PROPOSALS_PER_SWEEP),
        )
        return True

    def _run_hmc_step(self) -> float:
        """Take one HMC step in each chain. Return the mean acceptance probability."""
        assert self.step_size is not None
        n_leapfrog_steps = min(
            math.ceil(self.rng.uniform(0.7, 2) / self.step_size), MAX_LEAPFROG_STEPS
        )
        # An occasional smaller step size lets a chain leave the neck of a funnel.
        step_size = self.step_size * self.rng.uniform(0.4, 1.3, (len(self.theta), 1))
        theta, momentum = self.theta, self.rng.standard_normal(self.theta.shape)
        initial_log_joint = self.log_density - (momentum**2).sum(axis=1) / 2
        gradient = self.posterior.compute_value_and_gradient(theta)[1]
        with np.errstate(all="ignore"):
            for _ in range(n_leapfrog_steps):
                momentum = momentum + step_size / 2 * (gradient @ self.covariance_root)
                theta = theta + step_size * (momentum @ self.covariance_root.T)
                gradient = self.posterior.compute_value_and_gradient(theta)[1]
                momentum = momentum + step_size / 2 * (gradient @ self.covariance_root)
            log_density = self.posterior.compute_log_density(theta)
            log_ratio = log_density - (momentum**2).sum(axis=1) / 2 - initial_log_joint
            acceptance = np.nan_to_num(np.exp(np.minimum(log_ratio, 0)))
        is_accepted = self.rng.random(len(theta)) < acceptance
        self.theta = np.where(is_accepted[:, None], theta, self.theta)
        self.log_density = np.where(is_accepted, log_density, self.log_density)
        return float(acceptance.mean())

    def _resample(
        self, theta: Array, log_densities: Array, log_weights: Array, n_draws: int
    ) -> Array:
        """Move each chain by resampling its proposals, whose leading axes are (chain, proposal).

        Return the coordinates of `n_draws` moves, shape (chain, draw, parameter).
        """
        current_log_weights = self.log_density - self.proposal.compute_log_density(self.theta)
        indices = resample_systematically(
            np.column_stack([current_log_weights, log_weights]), n_draws, self.rng
        )
        chains = np.arange(len(indices))
        trace = np.concatenate([self.theta[:, None], theta], axis=1)[chains[:, None], indices]
        self.theta = trace[:, -1]
        self.log_density = np.column_stack([self.log_density, log_densities])[
            chains, indices[:, -1]
        ]
        return trace

    def _run_sweeps(self, n_sweeps: int) -> Array:
        """Run `n_sweeps`. Return the coordinates after each, shape (chain, sweep, parameter)."""
        n_blocks = 1 if self.step_size is None else n_sweeps
        shape = n_blocks, len(self.theta), n_sweeps // n_blocks * self.proposals_per_sweep
        sample = draw_weighted_samples(self.posterior, self.proposal, math.prod(shape), self.rng)
        blocks = (array.reshape(*shape, *array.shape[1:]) for array in sample)
        traces = []
        for theta, log_densities, log_weights in zip(*blocks, strict=True):
            if self.step_size is not None:
                self._run_hmc_step()
            traces.append(self._resample(theta, log_densities, log_weights, n_sweeps // n_blocks))
        return np.concatenate(traces, axis=1)

    def advance(self, n_draws: int, thin: int) -> Draws:
        """Return the next `n_draws` of every chain, keeping one sweep in `thin`."""
        n_sweeps, batches = n_draws * thin, []
        elements_per_sweep = self.proposals_per_sweep * max(
            self.theta.size, len(self.theta) * self.posterior.evaluation_cost // 10
        )
        batch_size = thin * max(1, MAX_BATCH_ELEMENTS // (elements_per_sweep * thin))
        with show_progress(f"Sampling the {self.posterior.spec.name}", n_sweeps) as report_progress:
            for n_done in range(0, n_sweeps, batch_size):
                batches.append(
                    self._run_sweeps(min(batch_size, n_sweeps - n_done))[:, thin - 1 :: thin]
                )
                report_progress(min(batch_size, n_sweeps - n_done))
        theta = np.concatenate(batches, axis=1)
        flat_draws = self.posterior.to_draws(theta.reshape(-1, self.posterior.n_parameters))
        return flat_draws[np.arange(len(flat_draws)).reshape(theta.shape[:2])]
