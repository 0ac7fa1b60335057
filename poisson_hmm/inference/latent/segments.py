"""Latent paths of the change-point model: segments in time order.

Smoothing is that of a left-to-right Markov chain. Filtering and forecasting must also allow for a
new change, to a rate that is not among the fitted rates.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from poisson_hmm.inference.conjugate.clustering import find_optimal_cuts
from poisson_hmm.inference.latent import markov
from poisson_hmm.inference.latent.results import Gradients, RateMixture, UsualLevel
from poisson_hmm.inference.observations import (
    Observations,
    compute_log_binomial,
    count_change_positions,
)
from poisson_hmm.kernels.kalman import filter_jumps
from poisson_hmm.limits import InputError
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray
Rng = np.random.Generator

# The filter tracks a new rate on a grid of log rates, centred on the last fitted rate.
MAX_GRID_RATES, GRID_HALF_WIDTH = 32, 2.0

MAX_FILTER_ELEMENTS = 8e6  # per draw; a longer series gets a coarser grid

# Bounds on the size of a new change in log rate, which is estimated from the fitted changes.
MIN_JUMP_SIZE, MAX_JUMP_SIZE = 0.3, 1.0
# A segment can be transient only if it covers at most this fraction of its series.
MAX_TRANSIENT_FRACTION = 0.12
MAX_UNCONFIRMED_STEPS = 3  # too few steps at a new rate to show that it persists
MAX_CANDIDATE_CUTS = 250  # change points tried by `guess_initial_values`

get_likelihood_width = markov.get_likelihood_width
smooth_latent = markov.smooth_latent
compute_cavity = markov.compute_cavity
draw_paths = markov.draw_paths


def get_filter_width(spec: ModelSpec) -> int:
    """Return the number of fitted segments plus the maximum size of the grid of new rates."""
    return spec.n_states + MAX_GRID_RATES


def _compute_log_placement_count(observations: Observations) -> float:
    """Return the log of the number of placements of the change points.

    Raise `InputError` if a series is too short for the number of segments.
    """
    n_positions = count_change_positions(observations.counts).sum(axis=0)
    n_changes = observations.spec.n_states - 1
    if n_positions.min() < n_changes:
        raise InputError(
            f"A series of length {n_positions.min() + 1} cannot hold {n_changes + 1} stretches. "
            "Reduce `n_states`, or omit that series."
        )
    return float(compute_log_binomial(n_positions, n_changes).sum())


def compute_log_likelihood(observations: Observations, draws: Draws) -> Array:
    """Return the log-likelihood of each draw, averaged over all placements of the changes."""
    return -_compute_log_placement_count(observations) + markov.compute_log_likelihood(
        observations, draws
    )


def compute_gradients(observations: Observations, draws: Draws) -> Gradients:
    """Return the log-likelihood, averaged over all placements of the changes, and its gradients."""
    log_placement_count = _compute_log_placement_count(observations)
    gradients = markov.compute_gradients(observations, draws)
    return gradients._replace(log_likelihood=gradients.log_likelihood - log_placement_count)


def _compute_hazard(observations: Observations) -> float:
    """Return the per-step probability of a change: the fitted changes (at least 1) per step."""
    span = observations.spec.baseline.span
    n_steps = span if span > 1 else int(observations.counts.series_lengths.max())
    return max(observations.spec.n_states - 1, 1) / max(n_steps - 1, 2 * observations.spec.n_states)


def _estimate_jump_size(draws: Draws) -> Array:
    """Return the coefficient of variation of a new change's rate ratio, shape (draw, 1, 1)."""
    sizes = abs(np.diff(np.log(draws.rates), axis=1))
    mean_size = sizes.mean(axis=1) if sizes.size else np.full(len(draws), MAX_JUMP_SIZE / 2)
    return mean_size.clip(MIN_JUMP_SIZE, MAX_JUMP_SIZE)[:, None, None]


def _collapse_mixture(mixture: RateMixture) -> RateMixture:
    """Return a single component with the total weight, mean and variance of `mixture`."""
    total_weight = mixture.weights.sum(axis=1, keepdims=True) + 1e-300
    normalized_weights = mixture.weights / total_weight
    mean = (normalized_weights * mixture.rates).sum(axis=1, keepdims=True) + 1e-300
    squared_cv = (mixture.rates / mean - 1) ** 2 + (mixture.rates / mean * mixture.rate_cv) ** 2
    return RateMixture(
        total_weight, mean, np.sqrt((normalized_weights * squared_cv).sum(axis=1, keepdims=True))
    )


def _concatenate_components(*mixtures: RateMixture) -> RateMixture:
    """Concatenate `mixtures` along the component axis."""
    broadcast = [np.broadcast_arrays(*mixture[:3]) for mixture in mixtures]
    return RateMixture(*(np.concatenate(arrays, axis=1) for arrays in zip(*broadcast, strict=True)))


def filter_latent(observations: Observations, draws: Draws) -> RateMixture:
    """Return the filtered rate: one component per fitted segment, then one for all other rates."""
    spec, n_states = observations.spec, draws.n_states
    n_grid_rates = int(
        np.clip(MAX_FILTER_ELEMENTS / len(observations) - n_states, 2, MAX_GRID_RATES)
    )
    spacing = 2 * GRID_HALF_WIDTH / n_grid_rates
    log_offsets = spacing * (np.arange(n_grid_rates) + 0.5) - GRID_HALF_WIDTH
    rates = np.hstack([draws.rates, draws.rates[:, -1:] * np.exp(log_offsets)])[..., None]
    rate_cv = np.append(np.zeros(n_states), np.full(n_grid_rates, spacing / 2))[None, :, None]
    grid_prior = special.softmax(-(log_offsets**2) / 2)
    jump_probabilities = np.append(np.full(n_states, 1 / n_states), grid_prior) / 2

    means = rates * np.exp(observations.terms.compute_log_multiplier(draws))[:, None]
    log_emissions = spec.emission_family.compute_log_pmf(
        observations.y, means, spec.get_emission_parameter(draws, 3), rate_cv
    )
    log_emissions[..., observations.missing_rows] = 0
    weights = np.exp(
        np.maximum(log_emissions - log_emissions.max(axis=1, keepdims=True), -300), order="C"
    )
    filter_jumps(jump_probabilities, _compute_hazard(observations), observations.bounds, weights)
    arrays = weights, rates, rate_cv
    fitted = RateMixture(*(array[:, :n_states] for array in arrays))
    return _concatenate_components(
        fitted, _collapse_mixture(RateMixture(*(array[:, n_states:] for array in arrays)))
    )


def _propagate_mixture(
    observations: Observations, draws: Draws, filtered: RateMixture, n_steps: Array | int
) -> RateMixture:
    """Return the rate `n_steps` later: unchanged, or multiplied by a random factor with mean 1."""
    hazard = _compute_hazard(observations)
    survival = (1 - hazard) ** n_steps
    n_changes = hazard * n_steps / (1 - survival)  # the mean, given at least one change
    collapsed = _collapse_mixture(filtered)
    rate_cv = np.sqrt(np.square(collapsed.rate_cv) + n_changes * _estimate_jump_size(draws) ** 2)
    changed = RateMixture(collapsed.weights * (1 - survival), collapsed.rates, rate_cv)
    return _concatenate_components(filtered._replace(weights=filtered.weights * survival), changed)


def predict_one_step(observations: Observations, draws: Draws) -> RateMixture:
    """Return the distribution of the rate at each time given the earlier counts."""
    filtered = filter_latent(observations, draws)
    initial_weights = np.eye(draws.n_states + 1)[0][:, None]
    weights, rates, rate_cv = (np.roll(array, 1, axis=-1) for array in filtered[:3])
    weights[..., observations.bounds[:-1]] = initial_weights
    return _propagate_mixture(observations, draws, RateMixture(weights, rates, rate_cv), 1)


def _compute_final_mixture(observations: Observations, draws: Draws, times: Array) -> RateMixture:
    """Return the filtered rate at `times`, each of which is the last of a series."""
    return RateMixture(
        *(np.take(array, times, axis=-1) for array in filter_latent(observations, draws)[:3])
    )


def forecast_latent(observations: Observations, draws: Draws, horizon: int) -> RateMixture:
    """Return the rate's distribution at the next `horizon` steps, concatenated over series."""
    filtered = _compute_final_mixture(
        observations, draws, np.repeat(observations.last_indices, horizon)
    )
    return _propagate_mixture(
        observations,
        draws,
        filtered,
        np.tile(np.arange(1, horizon + 1), len(observations.last_indices)),
    )


def _draw_gamma_factors(cv: Array, rng: Rng) -> Array:
    """Draw Gamma factors with mean 1 and coefficient of variation `cv`."""
    variance = np.maximum(cv**2, 1e-13)
    return rng.gamma(1 / variance, variance)


def simulate_future_rates(
    observations: Observations, draws: Draws, horizon: int, n_copies: int, rng: Rng
) -> Array:
    """Draw `n_copies` future paths of the rate per draw, shape (draw * copy, series * horizon)."""
    weights, *rates_and_cvs = (
        x.repeat(n_copies, axis=0)
        for x in _compute_final_mixture(observations, draws, observations.last_indices)[:3]
    )
    draws, component = draws.repeat_each(n_copies), markov.draw_components(weights, rng)[:, None]
    rate, rate_cv = (np.take_along_axis(x, component, axis=1).swapaxes(1, 2) for x in rates_and_cvs)
    is_change = rng.random((*rate.shape[:2], horizon)) < _compute_hazard(observations)
    factors = _draw_gamma_factors(is_change * _estimate_jump_size(draws), rng).cumprod(axis=-1)
    return (rate * _draw_gamma_factors(rate_cv, rng) * factors).reshape(len(draws), -1)


def simulate_paths(observations: Observations, draws: Draws, rng: Rng) -> tuple[Array, Array]:
    """Draw change points uniformly. Return the paths and their rates, each (draw, time)."""
    _compute_log_placement_count(observations)
    paths = np.empty((len(draws), len(observations)), np.int64)
    n_positions = count_change_positions(observations.counts)
    for path in paths:
        for start, (before, within, after) in zip(
            observations.bounds[:-1], n_positions.T, strict=True
        ):
            cuts = np.sort(rng.choice(before + within + after, draws.n_states - 1, replace=False))
            path[start : start + within + 1] = np.searchsorted(cuts, before + np.arange(within + 1))
    return paths, np.take_along_axis(draws.rates, paths, axis=1)


class Change(NamedTuple):
    """A change from segment `before` to segment `after`. Segments between them are transient."""

    before: int
    after: int


def find_persistent_changes(lengths: Array, rates: Array) -> list[Change]:
    """Return the changes between persistent segments, given each segment's length and rate.

    A run of short segments is transient if the log rate then reverts more than half way. The last
    few steps cannot be shown to persist: a change followed only by those has `after` equal to K.
    """
    log_rates = np.log(rates)
    changes: list[Change] = []
    # A late-starting series can skip segments.
    before = int(np.argmax(lengths.cumsum() > 0.5))
    while before < len(rates) - 1:
        if lengths[before + 1 :].sum() <= min(MAX_UNCONFIRMED_STEPS + 0.5, lengths.sum() / 4):
            return [*changes, Change(before, len(rates))]
        after = before + 1
        for end in range(before + 2, len(rates)):
            excursion = abs(log_rates[before + 1 : end] - log_rates[before]).max()
            is_short = lengths[before + 1 : end].sum() <= max(
                MAX_TRANSIENT_FRACTION * lengths.sum(), 1.5
            )
            if is_short and abs(log_rates[end] - log_rates[before]) < excursion / 2:
                after = end
                break
        changes.append(Change(before, after))
        before = after
    return changes


def compute_usual_level(observations: Observations, draws: Draws, probability: Array) -> UsualLevel:
    """Take each segment's rate as usual, but in a transient segment use the preceding rate."""
    rates, state = np.median(draws.rates, axis=0), probability.argmax(axis=1)
    transient_probability = np.zeros(probability.shape)
    for times in map(slice, observations.bounds[:-1], observations.bounds[1:], strict=True):
        for before, after in find_persistent_changes(
            observations.is_observed[times] @ probability[times], rates
        ):
            between = slice(before + 1, after)
            transient_probability[times, between] = probability[times, between]
            state[times][(before < state[times]) & (state[times] < after)] = before
    return UsualLevel.from_state_probabilities(state, transient_probability, rates)


def _fit_segment_rates(cumulative_counts: Array, cumulative_means: Array, n_states: int) -> Array:
    """Return the segment rates of the maximum-likelihood Poisson partition.

    The inputs are cumulative sums, at the candidate cuts, of the counts and of their unit-rate
    means.
    """
    n_segments = min(n_states, len(np.unique(cumulative_means)) - 1)
    cuts = find_optimal_cuts(cumulative_counts, cumulative_means, n_segments)
    rates = (np.diff(cumulative_counts[cuts]) + 0.25) / np.diff(cumulative_means[cuts])
    return np.pad(rates, (0, n_states - n_segments), "edge")


def guess_initial_values(
    observations: Observations, unit_rate_means: Array, rng: Rng
) -> dict[str, Array]:
    """Return candidate rates from the best partition into K segments, and from the best into K - 1
    with each segment split in turn.
    """
    time_index, n_states = observations.counts.time_indices, observations.spec.n_states
    totals = np.bincount(time_index, observations.y)
    unit_rate_means = np.bincount(time_index, unit_rate_means * observations.is_observed)
    # The candidates are a uniform grid, plus the largest jumps, which delimit brief bursts.
    jumps = abs(np.diff(np.sqrt(totals / np.where(unit_rate_means > 0, unit_rate_means, np.inf))))
    uniform_cuts = np.linspace(0, len(totals), 2 * MAX_CANDIDATE_CUTS // 3).astype(int)
    candidate_cuts = np.union1d(uniform_cuts, 1 + np.argsort(-jumps)[: MAX_CANDIDATE_CUTS // 3])
    totals, unit_rate_means = (
        np.append(0, np.cumsum(x))[candidate_cuts] for x in (totals, unit_rate_means)
    )
    best_rates, coarser_rates = (
        _fit_segment_rates(totals, unit_rate_means, k) for k in (n_states, max(n_states - 1, 1))
    )
    split_rates = [
        np.insert(coarser_rates, k, 1.05 * coarser_rates[k]) for k in range(n_states - 1)
    ]
    return {"rates": np.array([best_rates, *split_rates])}
