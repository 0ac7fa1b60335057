"""Initialization and execution of Gibbs chains."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.conjugate.clustering import is_overdispersed, refine_model
from poisson_hmm.inference.conjugate.initialization import (
    draw_random_starts,
    jitter_rates,
    run_em,
    select_pilot_data,
)
from poisson_hmm.inference.conjugate.likelihood import compute_plain_log_likelihoods
from poisson_hmm.inference.kernel_inputs import estimate_pass_cost, pack_counts, pack_target
from poisson_hmm.inference.threads import run_tasks, spawn_generators, split_by_cost
from poisson_hmm.kernels import gibbs, records
from poisson_hmm.kernels.records import GammaDirichlet, PackedCounts, Workspace, allocate_statistics
from poisson_hmm.model.draws import Draws, build_markov_draws
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import SamplerOptions

STARTS_PER_STATE = 8
EM_STEPS = 6
# With overdispersed counts, a small change of a rate reaches another mode, which a chain cannot
# leave. A start's log-likelihood may then be at most this far below the best.
MAX_OVERDISPERSED_DEFICIT = 3.0


@dataclass(frozen=True, eq=False)
class ChainState:
    """One chain's current state, which sweeps update in place."""

    rates: np.ndarray
    transition: np.ndarray
    rng: np.random.Generator
    path: np.ndarray | None  # only the single-site sampler keeps the path between sweeps


def draw_dispersed_starts(
    data: PackedCounts, prior: Prior, n_chains: int, rng: np.random.Generator
) -> Draws:
    """Return `n_chains` dispersed starting points, none in a mode far below the best one found.

    Many random starts get `EM_STEPS` steps of EM. On a short series nearly all are accepted. On a
    long one, where a chain could never leave a poor mode, only the best are. The best start is
    refined further, and its log-likelihood sets the acceptance threshold.
    """
    n_states, pilot_data = prior.n_states, select_pilot_data(data)
    starts = draw_random_starts(
        pilot_data, n_states, max(n_chains, STARTS_PER_STATE * n_states), rng
    )
    candidates, scores = run_em(pilot_data, starts, EM_STEPS, free_start=False)
    if pilot_data is not data:
        candidates = candidates[np.argsort(-scores, kind="stable")[: 3 * n_states]]
        scores = compute_plain_log_likelihoods(data, candidates)
    best_index = scores.argmax()
    refined, scores[best_index] = refine_model(data, candidates[best_index])
    candidates.rates[best_index] = refined.rates
    candidates.transition[best_index] = refined.transition
    overdispersed = is_overdispersed(data, n_states, scores[best_index])
    max_deficit = MAX_OVERDISPERSED_DEFICIT if overdispersed else 10 + 2 * n_states
    accepted = np.flatnonzero(scores >= scores[best_index] - max_deficit)
    candidates = candidates[np.resize(accepted, n_chains)].sort_by_rate()
    # Assign the rates to the labels in order of their prior means.
    ranks = np.argsort(np.argsort(prior.gamma_shape / prior.gamma_rate, kind="stable"))
    candidates = candidates.permute_states(np.tile(ranks, (n_chains, 1)))
    noise = rng.dirichlet(np.ones(n_states), candidates.rates.shape)
    rates = candidates.rates if overdispersed else jitter_rates(candidates.rates, data, rng)
    return build_markov_draws(
        rates, 0.98 * candidates.transition + 0.02 * noise, candidates.initial
    )


def create_chain(
    data: PackedCounts,
    prior: Prior,
    sampler: str,
    rates: np.ndarray,
    transition: np.ndarray,
    rng: np.random.Generator,
) -> ChainState:
    """Return a chain at `rates` and `transition`. A single-site chain also gets an initial path."""
    rates, transition, path = rates.copy(), transition.copy(), None
    if sampler == "single-site":
        workspace = records.allocate_workspace(data, prior.n_states)
        gibbs.redraw_path(data, prior.initial.copy(), rates, transition, rng, workspace)
        path = workspace.path
    return ChainState(rates, transition, rng, path)


def run_sweeps(
    data: PackedCounts,
    prior: Prior,
    chain: ChainState,
    output: Draws,
    thin: int = 1,
    label_moves: bool = True,
    paths: np.ndarray | None = None,
) -> Iterator[int]:
    """Advance `chain`, filling `output` and, if not None, `paths` (draw, time).

    Yields the number of sweeps completed by each kernel call.
    """
    target, workspace = pack_target(data, prior), records.allocate_workspace(data, prior.n_states)
    if chain.path is not None:
        workspace = workspace._replace(path=chain.path)
    label_moves = label_moves and prior.n_states > 1
    rates, transition, rng = chain.rates, chain.transition, chain.rng
    for chunk in split_by_cost(len(output), estimate_pass_cost(data, prior.n_states) * thin):
        chunk_paths = np.empty((0, 0), np.uint8) if paths is None else paths[chunk]
        buffer = gibbs.DrawBuffer(output.rates[chunk], output.transition[chunk], chunk_paths)
        if chain.path is None:
            gibbs.run_blocked_chain(
                target, label_moves, thin, rates, transition, rng, workspace, buffer
            )
        else:
            gibbs.run_single_site_chain(target, thin, rates, transition, rng, workspace, buffer)
        yield (chunk.stop - chunk.start) * thin


def allocate_draws(prior: Prior, *shape: int) -> Draws:
    """Return uninitialized draws with leading axes `shape`."""
    rates = np.empty((*shape, prior.n_states))
    initial = np.broadcast_to(prior.initial, rates.shape)
    return build_markov_draws(rates, np.empty((*rates.shape, prior.n_states)), initial)


class GibbsSampler:
    """The Gibbs chains of one fit, each with its own thread and random stream."""

    def __init__(self, counts: Counts, prior: Prior, options: SamplerOptions, seed: int) -> None:
        self.data, self.prior = pack_counts(counts), prior
        self.label_moves = bool(options.label_moves) and options.sampler == "blocked"
        start_rng, *rngs = spawn_generators(seed, options.chains + 1)
        if options.start is None:
            starts = draw_dispersed_starts(self.data, prior, options.chains, start_rng)
        else:
            starts = options.start.draws[[0] * options.chains]
        self.chains = [
            create_chain(self.data, prior, options.sampler, rates, transition, rng)
            for rates, transition, rng in zip(starts.rates, starts.transition, rngs, strict=True)
        ]

    def advance(self, n_draws: int, thin: int) -> Draws:
        """Return the next `n_draws` of every chain, keeping every `thin`th sweep."""
        output = allocate_draws(self.prior, len(self.chains), n_draws)
        tasks = [
            run_sweeps(self.data, self.prior, chain, output[index], thin, self.label_moves)
            for index, chain in enumerate(self.chains)
        ]
        run_tasks(tasks, f"Sampling K = {self.prior.n_states}", len(tasks) * n_draws * thin)
        return output

    def retune(self, draws: Draws) -> bool:
        """Return False: Gibbs sampling has no tuning parameters."""
        return False


def iterate_paths(
    data: PackedCounts, draws: Draws, rng: np.random.Generator
) -> Iterator[Workspace]:
    """Yield, for each of `draws`, a workspace with a path from p(z | y, draw) and its statistics.

    The same workspace is overwritten at each iteration.
    """
    workspace = records.allocate_workspace(data, draws.n_states)
    for parameters in zip(draws.initial, draws.rates, draws.transition, strict=True):
        gibbs.redraw_path(data, *parameters, rng, workspace)
        yield workspace


def draw_gamma_dirichlet(
    distributions: GammaDirichlet, initial: np.ndarray, rng: np.random.Generator
) -> Draws:
    """Return one draw from each of the batch `distributions`, with the given `initial` (K,)."""
    n_draws, n_states = distributions.gamma_shape.shape
    rates, transition = np.empty((n_draws, n_states)), np.empty((n_draws, n_states, n_states))
    gibbs.draw_posterior_batch(distributions, allocate_statistics(n_states), rng, rates, transition)
    return build_markov_draws(rates, transition, np.tile(initial, (n_draws, 1)))


def select_distributions(distributions: GammaDirichlet, index: np.ndarray | None) -> GammaDirichlet:
    """Index the first axis of `distributions`. An `index` of None adds a leading axis instead."""
    return GammaDirichlet(*(field[index] for field in distributions))
