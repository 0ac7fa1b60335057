"""EM for Poisson channels that share a state, with any fixed values, from many starts at once."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from poisson_hmm.inference.channel_counts import ChannelCounts
from poisson_hmm.inference.conjugate.clustering import MAX_CANDIDATE_CUTS, find_optimal_cuts
from poisson_hmm.inference.forward_backward import pack_batch, run_forward_backward
from poisson_hmm.inference.observations import CHUNK_SIZE
from poisson_hmm.kernels.batches import EmissionBatch
from poisson_hmm.kernels.em import TRANSITION_PSEUDOCOUNT
from poisson_hmm.kernels.poisson import MIN_RATE
from poisson_hmm.model.chains import TransitionWeights
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.fixed_values import FixedValues

Array = np.ndarray
Rng = np.random.Generator

# Starting rates are those of windows of these widths. Each state's is the best of N_SEED_TRIALS.
WINDOW_WIDTHS, N_WINDOWS, N_SEED_TRIALS = (1, 4, 16), 256, 3
# EM steps in each round of the search. The best third of the starts advance to the next round.
SEARCH_ROUNDS, MIN_CANDIDATES = (2, 6, 20), 4
SEARCH_BUDGET = 1e6  # starts times states times steps
MAX_RELABELLINGS = 120
TOLERANCE = 1e-6  # EM stops when a step gains less log-likelihood than this
MIN_OPTIMUM_GAP = 0.01  # in log-likelihood, between results that are distinct optima


@dataclass(frozen=True, eq=False)
class ChannelProblem:
    """Counts whose means are `scale` (1, time) times the rates of `n_states` states.

    `bounds` delimits the series. With `learns_start`, EM estimates the initial distribution.
    """

    data: ChannelCounts
    scale: Array
    bounds: Array
    n_states: int
    fixed: FixedValues | None = None
    learns_start: bool = False

    def pack_batch(self, models: Draws) -> EmissionBatch:
        """Return the kernels' input for `models`."""
        log_emissions = self.data.compute_log_emissions(models.channel_rates, self.scale)
        rows = np.arange(self.scale.size, dtype=np.uint32)
        chain = TransitionWeights(models.initial, models.transition)
        return pack_batch(log_emissions, chain, rows, self.bounds)

    def build_models(self, rates: Array, transition_weights: Array, initial: Array) -> Draws:
        """Return models with normalized transitions, and with the fixed values in place."""
        transition = transition_weights / transition_weights.sum(axis=-1, keepdims=True)
        if self.fixed:
            fixed_rates = self.fixed.get_rates(rates.shape[-1])
            rates = np.where(np.isnan(fixed_rates), np.maximum(rates, MIN_RATE), fixed_rates)
            transition = self.fixed.constrain_transition(transition + TRANSITION_PSEUDOCOUNT)
            initial = self.fixed.get_initial()
        initial = np.broadcast_to(initial, rates.shape[:-1]).copy()
        return Draws(
            rates=rates.sum(axis=-1), channel_rates=rates, transition=transition, initial=initial
        )


def _run_em_step(problem: ChannelProblem, models: Draws) -> tuple[Draws, Array]:
    """Return the updated `models`, and their log-likelihoods before the step, up to a constant."""
    log_likelihoods, probability, transition_counts = run_forward_backward(
        problem.pack_batch(models), with_weights=True, smoothed=True
    )
    events, exposure = problem.data.compute_statistics(probability, problem.scale)
    rates = np.divide(events, exposure, out=models.channel_rates.copy(), where=exposure > 0)
    first_states = probability[..., problem.bounds[:-1]].mean(axis=-1)
    updated = problem.build_models(
        np.maximum(rates, MIN_RATE),
        transition_counts + TRANSITION_PSEUDOCOUNT,
        first_states if problem.learns_start else models.initial,
    )
    return updated, np.nan_to_num(log_likelihoods, nan=-np.inf, neginf=-np.inf)


def run_channel_em(
    problem: ChannelProblem, starts: Draws, n_steps: int
) -> tuple[Draws, Array, Array]:
    """Run up to `n_steps` of EM from each of `starts`.

    Return the models, their log-likelihoods up to a constant, and whether each has converged.
    """
    models, scores = starts.select_draws(), np.full(len(starts), -np.inf)
    is_active = np.ones(len(starts), dtype=bool)
    chunk_size = max(1, 2 * CHUNK_SIZE // (problem.n_states * problem.scale.size))
    for _ in range(n_steps):
        active = np.flatnonzero(is_active)
        for start in range(0, len(active), chunk_size):
            indices = active[start : start + chunk_size]
            with np.errstate(all="ignore"):
                updated, new_scores = _run_em_step(problem, models[indices])
                is_active[indices] = new_scores - scores[indices] > TOLERANCE
            scores[indices] = new_scores
            for name, array in vars(updated).items():
                vars(models)[name][indices] = array
    return models, scores, ~is_active


def _sample_window_rates(problem: ChannelProblem, width: int, rng: Rng) -> Array:
    """Return the rates (window, channel) of random windows, in time order.

    Each is shrunk by one step's worth towards the channel's mean, which keeps it positive.
    """
    (y, weights), n_times = problem.data, problem.scale.size
    exposure = weights * problem.scale
    starts = np.sort(rng.integers(n_times - width + 1, size=N_WINDOWS))
    times = starts[:, None] + np.linspace(0, width - 1, min(width, 64)).astype(int)
    events = y[:, times].sum(axis=-1).T + (y.sum(axis=1) + 0.5) / n_times
    return events / (exposure[:, times].sum(axis=-1).T + exposure.mean(axis=1) + 1e-300)


def _choose_seeds(distances: Array, n_states: int, n_starts: int, rng: Rng) -> Array:
    """Return the windows (start, state) that greedy k-means++ picks, given squared `distances`."""
    seeds = rng.integers(N_WINDOWS, size=(n_starts, n_states))
    nearest, starts = distances[seeds[:, 0]], np.arange(n_starts)
    for state in range(1, n_states):
        cumulative = np.cumsum(nearest + 1e-300, axis=1)[:, None]
        thresholds = rng.random((n_starts, N_SEED_TRIALS, 1)) * cumulative[..., -1:]
        trials = (cumulative < thresholds).sum(axis=-1)
        updated = np.minimum(nearest[:, None], distances[trials])
        best = updated.sum(axis=-1).argmin(axis=1)
        seeds[:, state], nearest = trials[starts, best], updated[starts, best]
    return seeds


def draw_channel_starts(problem: ChannelProblem, n_starts: int, rng: Rng) -> Draws:
    """Return `n_starts` random models, with the rates of windows of the counts in time order.

    That order suits a left-to-right chain, as do the long windows that fixed values add.
    """
    n_states, n_times = problem.n_states, problem.scale.size
    widths = [*WINDOW_WIDTHS, *([n_times // (2 * n_states)] if problem.fixed else [])]
    rates = np.empty((n_starts, n_states, len(problem.data.y)))
    for index, width in enumerate(widths[:n_starts]):
        window_rates = _sample_window_rates(problem, int(np.clip(width, 1, n_times)), rng)
        roots, subset = np.sqrt(window_rates), rates[index :: len(widths)]
        norms = (roots**2).sum(axis=1)
        distances = np.maximum(norms + norms[:, None] - 2 * roots @ roots.T, 0)
        subset[:] = window_rates[np.sort(_choose_seeds(distances, n_states, len(subset), rng))]
    rates *= rng.uniform(0.95, 1.05, rates.shape)  # EM cannot separate equal states
    self_transition = rng.uniform(0.5, 0.98, (n_starts, 1, 1))
    transition = self_transition * np.eye(n_states) + (1 - self_transition) / n_states
    return problem.build_models(rates, transition, np.full(n_states, 1 / n_states))


def _select_distinct(models: Draws, scores: Array, n_best: int) -> tuple[Draws, Array]:
    """Return up to `n_best` of `models` and their scores, best first, with one per optimum."""
    order = np.argsort(-scores, kind="stable")
    with np.errstate(invalid="ignore"):
        order = order[np.append(True, np.diff(scores[order]) < -MIN_OPTIMUM_GAP)][:n_best]
    return models[order], scores[order]


def _relabel_states(problem: ChannelProblem, model: Draws, rng: Rng) -> Draws:
    """Return `model` under other labellings, which fixed values turn into other optima."""
    states = np.arange(problem.n_states)
    if np.prod(states + 1) <= MAX_RELABELLINGS:
        orders = np.array(list(permutations(states)))
    else:
        orders = rng.permuted(np.tile(states, (MAX_RELABELLINGS, 1)), axis=1)
    copies = model.repeat_each(len(orders)).permute_states(orders)
    floor = 0.1 / problem.scale.sum()
    return problem.build_models(
        copies.channel_rates + floor, copies.transition + 0.01, copies.initial
    )


def _segment_series(problem: ChannelProblem) -> Draws:
    """Return a model whose states are the best consecutive segments, for a left-to-right chain.

    EM cannot move a state past its neighbour in such a chain. Series are pooled by relative time.
    """
    (y, weights), lengths, n_states = problem.data, np.diff(problem.bounds), problem.n_states
    positions = np.arange(lengths.sum()) - problem.bounds[:-1].repeat(lengths)
    n_bins = int(np.clip(lengths.max(), n_states, MAX_CANDIDATE_CUTS))
    bins, exposure = positions * n_bins // lengths.repeat(lengths), weights * problem.scale
    # A small pseudocount in each bin keeps every segment's rate positive and finite.
    events, exposure = (
        np.array([np.cumsum([0, *np.bincount(bins, row, n_bins) + floor]) for row in rows])
        for rows, floor in ((y, 1e-3), (exposure, 1e-3 * problem.scale.mean()))
    )
    cuts = find_optimal_cuts(events, exposure, n_states)
    rates = np.diff(events[:, cuts]) / np.diff(exposure[:, cuts])
    transition = np.eye(n_states) + n_states / lengths.mean()
    return problem.build_models(rates.T[None], transition[None], np.full(n_states, 1 / n_states))


def _run_search_rounds(
    problem: ChannelProblem, models: Draws, min_candidates: int
) -> tuple[Draws, Array]:
    for n_steps in SEARCH_ROUNDS:
        models, scores, _ = run_channel_em(problem, models, n_steps)
        models, scores = _select_distinct(models, scores, max(min_candidates, len(models) // 3))
    return models, scores


def search_optima(problem: ChannelProblem, n_starts: int | None, rng: Rng) -> tuple[Draws, Array]:
    """Return distinct local optima, best first, and their log-likelihoods up to a constant.

    `n_starts` defaults to between 3 and 12 per state, with more for shorter series.
    """
    n_states = problem.n_states
    affordable = SEARCH_BUDGET / (n_states * problem.scale.size)
    n_starts = n_starts or int(np.clip(affordable, 3 * n_states, 12 * n_states))
    models = draw_channel_starts(problem, n_starts, rng)
    models, scores = _run_search_rounds(problem, models, MIN_CANDIDATES)
    if not problem.fixed:
        return models, scores
    models = models.concatenate(_relabel_states(problem, models[:1], rng))
    models = models.concatenate(_segment_series(problem))
    return _run_search_rounds(problem, models, MIN_CANDIDATES * n_states)
