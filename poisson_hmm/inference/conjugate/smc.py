"""The evidence by sequential Monte Carlo, for any prior and any number of states.

Particles start from the prior, and so in every labelling. Counts are added in time order, and
p(y) is the product of the mean weights. When the weights degenerate, particles are resampled and
moved by Gibbs sweeps. A count with very low predictive probability is tempered: a power of a
Poisson likelihood is that of a fraction of the events in a fraction of the exposure. Islands of
particles share only this schedule, so their spread measures the error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from poisson_hmm.inference.conjugate.chains import draw_gamma_dirichlet, select_distributions
from poisson_hmm.inference.conjugate.likelihood import compute_plain_log_likelihoods
from poisson_hmm.inference.evidence_estimate import Evidence, compute_relative_ess
from poisson_hmm.inference.kernel_inputs import estimate_pass_cost, pack_prior, pack_target
from poisson_hmm.inference.threads import run_tasks, split_by_cost
from poisson_hmm.kernels import records
from poisson_hmm.kernels.gibbs import sweep_particles
from poisson_hmm.kernels.records import PackedCounts
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.prior import Prior
from poisson_hmm.progress import show_progress

N_ISLANDS = 16
SWEEPS_PER_MOVE = 3
# Effective sample fractions: a step targets the first, and is rejected below the last.
TARGET_EFFICIENCY, RESAMPLE_THRESHOLD, REJECT_THRESHOLD = 0.62, 0.75, 0.4
# In the units of `estimate_pass_cost`: the target cost of the first run, and the budget for all
# runs. A tolerance above MIN_TOLERANCE gets a proportionally smaller budget.
FIRST_RUN_COST, MAX_TOTAL_COST = 1e8, 6e9
MIN_TOLERANCE = 0.025
# A run needs about 30 passes per particle. One that needs ten times that is tracking repeated
# abrupt changes of the posterior, and will not be accurate.
TYPICAL_PASSES, MAX_PASSES = 30, 300
# Above this standard deviation of the islands' log estimates, a few of them dominate the mean.
MAX_ISLAND_SD = 2.5
MAX_ISLAND_SIZE = 10_000
METHOD = "sequential Monte Carlo"

Position = tuple[int, float]  # whole observations, and a fraction of the next


class SmcResult(NamedTuple):
    """The result of one SMC run. `cost` is in the units of `estimate_pass_cost`."""

    island_log_evidence: np.ndarray  # each island's log evidence
    max_log_likelihood: float  # the highest log-likelihood among the final particles
    schedule: list[Position]
    cost: float


def _slice_prefix(data: PackedCounts, n_whole: int, fraction: float) -> PackedCounts:
    """Return the first `n_whole` observations of `data`, and a `fraction` of the next."""
    row = data.row[:n_whole]
    n_rows = int(row.max()) + 1 if n_whole else 0
    columns = [column[:n_rows] for column in data[:3]]
    if fraction:
        partial_row = (fraction * column[data.row[n_whole]] for column in data[:3])
        columns = [np.append(*pair) for pair in zip(columns, partial_row, strict=True)]
        row = np.append(row, np.uint32(n_rows))
    y, exposure, constant = columns
    return PackedCounts(
        y, exposure, constant, row, np.append(data.bounds[data.bounds < len(row)], len(row))
    )


def _advance_position(n_whole: int, fraction: float, step: float, end: int) -> Position:
    """Return the position about `step` observations later, at most `end`.

    A partly included observation is completed before any other is added.
    """
    if fraction + step < 1:
        return n_whole, fraction + step
    return min(n_whole + (1 if fraction else int(step)), end), 0.0


def _resample_islands(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resample systematically within each island. Return indices into the flat population."""
    n_islands, island_size = log_weights.shape
    weights = np.exp(log_weights - logsumexp(log_weights, axis=1, keepdims=True))
    offsets = np.arange(n_islands)[:, None]
    edges = np.minimum(weights.cumsum(axis=1), 1)
    edges[:, -1] = 1
    points = (rng.random((n_islands, 1)) + np.arange(island_size)) / island_size
    return np.searchsorted((edges + offsets).ravel(), (points + offsets).ravel())


def _rejuvenate_particles(
    data: PackedCounts, prior: Prior, particles: Draws, rngs: list[np.random.Generator]
) -> None:
    """Apply `SWEEPS_PER_MOVE` Gibbs sweeps to `particles` in place, with one task per generator."""
    target = pack_target(data, prior)
    label_moves = not prior.exchangeable  # otherwise the labels change no weight
    subset_size = len(particles) // len(rngs)

    def run_sweep_task(subset: Draws, rng: np.random.Generator) -> Iterator[int]:
        workspace = records.allocate_workspace(data, prior.n_states)
        for i in split_by_cost(
            subset_size, SWEEPS_PER_MOVE * estimate_pass_cost(data, prior.n_states)
        ):
            rates, transition = subset.rates[i], subset.transition[i]
            sweep_particles(target, label_moves, SWEEPS_PER_MOVE, rates, transition, rng, workspace)
            yield 1

    run_tasks(
        [
            run_sweep_task(particles[i * subset_size : (i + 1) * subset_size], rng)
            for i, rng in enumerate(rngs)
        ]
    )


def _find_resampling_position(
    data: PackedCounts, particles: Draws, previous_values: np.ndarray, start: Position, step: float
) -> tuple[Position, np.ndarray, float, float]:
    """Advance from `start` until the weights' efficiency falls below `RESAMPLE_THRESHOLD`.

    `previous_values` are the particles' log-likelihoods at `start`. Returns the position, the
    log-likelihoods there, the next step size, and the cost.
    """
    position, values, current_efficiency, cost = start, previous_values, 1.0, 0.0
    while current_efficiency >= RESAMPLE_THRESHOLD and position[0] < len(data.row):
        candidate = _advance_position(*position, step, len(data.row))
        prefix = _slice_prefix(data, *candidate)
        proposed = compute_plain_log_likelihoods(prefix, particles)
        cost += estimate_pass_cost(prefix, particles.n_states) / 2
        new_efficiency = float(
            compute_relative_ess((proposed - previous_values).reshape(N_ISLANDS, -1)).mean()
        )
        actual_step = candidate[0] - position[0] + candidate[1] - position[1]
        if new_efficiency < REJECT_THRESHOLD and actual_step > 1e-14:
            step = actual_step / 4
            continue
        # The log of the efficiency falls roughly in proportion to the step.
        step = actual_step * np.clip(
            np.log(TARGET_EFFICIENCY) / min(np.log(new_efficiency / current_efficiency), -1e-9),
            0.5,
            2.5,
        )
        step = max(step, 1.0) if candidate[1] == 0 else step
        position, values, current_efficiency = candidate, proposed, new_efficiency
    return position, values, step, cost


def _run_smc(
    data: PackedCounts,
    prior: Prior,
    island_size: int,
    schedule: list[Position],
    rng: np.random.Generator,
) -> SmcResult | None:
    """Run SMC once with `island_size` particles per island. Return None if it exceeds its budget.

    It resamples at the positions in `schedule`, or adaptively if that is empty.
    """
    end, n_particles = len(data.row), N_ISLANDS * island_size
    priors = select_distributions(
        select_distributions(pack_prior(prior), None), np.zeros(n_particles, int)
    )
    particles = draw_gamma_dirichlet(priors, prior.initial, rng)
    rngs, island_log_evidence, previous_values = (
        rng.spawn(4),
        np.zeros(N_ISLANDS),
        np.zeros(n_particles),
    )
    position, step, cost = (0, 0.0), 1.0, 0.0
    visited: list[Position] = []
    budget = max(
        MAX_PASSES * estimate_pass_cost(data, prior.n_states), MAX_TOTAL_COST / n_particles
    )
    with show_progress(f"Evidence for K = {prior.n_states}", end) as advance:
        while cost < budget or schedule:
            previous_index = position[0]
            if schedule:
                position = schedule[len(visited)]
                values = compute_plain_log_likelihoods(_slice_prefix(data, *position), particles)
            else:
                position, values, step, search_cost = _find_resampling_position(
                    data, particles, previous_values, position, step
                )
                cost += search_cost
            visited.append(position)
            advance(position[0] - previous_index)
            log_weights = (values - previous_values).reshape(N_ISLANDS, island_size)
            island_log_evidence += logsumexp(log_weights, axis=1) - np.log(island_size)
            if position[0] == end:
                return SmcResult(
                    island_log_evidence, float(values.max()), visited, cost * n_particles
                )
            prefix = _slice_prefix(data, *position)
            particles = particles[_resample_islands(log_weights, rng)]
            _rejuvenate_particles(prefix, prior, particles, rngs)
            previous_values = compute_plain_log_likelihoods(prefix, particles)
            cost += estimate_pass_cost(prefix, prior.n_states) * (SWEEPS_PER_MOVE + 1)
    return None


def _combine_islands(island_log_evidence: np.ndarray, reached_main_mode: bool) -> Evidence:
    """Return the log of the islands' mean p(y), which is unbiased, and its standard error."""
    n_islands = len(island_log_evidence)
    leave_one_out = logsumexp(np.where(np.eye(n_islands), -np.inf, island_log_evidence), axis=1)
    jackknife = np.sqrt(n_islands - 1) * leave_one_out.std()
    island_sd = island_log_evidence.std(ddof=1)
    # The jackknife understates the error of skewed estimates, so a log-normal formula sets a floor.
    error = max(
        jackknife, np.sqrt(min(np.expm1(min(island_sd, 5) ** 2) / n_islands, island_sd**2 / 4))
    )
    reliable = bool(reached_main_mode and island_sd <= MAX_ISLAND_SD)
    return Evidence(
        float(logsumexp(island_log_evidence) - np.log(n_islands)), float(error), reliable, METHOD
    )


def estimate_evidence(
    data: PackedCounts,
    prior: Prior,
    tolerance: float,
    typical_log_likelihood: float,
    rng: np.random.Generator,
) -> Evidence:
    """Estimate the log evidence by ever larger runs, until within `tolerance` or out of budget.

    Later runs reuse the first run's schedule. That saves the search, and removes the slight bias of
    a schedule that depends on its own particles. Posterior draws are known to reach
    `typical_log_likelihood`: if all particles end below it, they have missed the main mode.
    """
    particle_cost = TYPICAL_PASSES * estimate_pass_cost(data, prior.n_states)
    island_size = int(np.clip(FIRST_RUN_COST / (N_ISLANDS * particle_cost), 12, 64))
    budget = MAX_TOTAL_COST * min(1, MIN_TOLERANCE / tolerance)
    run, total_cost = _run_smc(data, prior, island_size, [], rng), 0.0
    while run is not None:
        result, total_cost = (
            _combine_islands(
                run.island_log_evidence, run.max_log_likelihood >= typical_log_likelihood
            ),
            total_cost + run.cost,
        )
        required_growth = (
            max(2.0, 1.4 * (result.error / tolerance) ** 2) if result.reliable else 16.0
        )
        growth = min(
            required_growth, (budget - total_cost) / max(run.cost, 1), MAX_ISLAND_SIZE / island_size
        )
        if (result.reliable and result.error <= tolerance) or growth < 2:
            return result
        island_size = int(island_size * growth)
        run = _run_smc(data, prior, island_size, run.schedule, rng)
    return Evidence(np.nan, np.inf, False, METHOD)
