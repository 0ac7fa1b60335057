"""Latent paths over discrete states. NumPy computes emissions, and kernels run the recursions."""

import numpy as np
from scipy.special import softmax

from poisson_hmm.inference.forward_backward import (
    draw_batch_paths,
    pack_batch,
    pack_transitions,
    run_forward_backward,
)
from poisson_hmm.inference.latent.emissions import (
    compute_emission_gradients,
    compute_emissions,
    estimate_emission_cost,
)
from poisson_hmm.inference.latent.markov_starts import guess_initial_values as guess_initial_values
from poisson_hmm.inference.latent.results import Gradients, RateMixture, UsualLevel
from poisson_hmm.inference.latent.transitions import (
    build_chain,
    build_future_matrices,
    compute_chain_gradients,
)
from poisson_hmm.inference.observations import Observations
from poisson_hmm.kernels import batches
from poisson_hmm.kernels.random import draw_chain
from poisson_hmm.model.chains import TransitionWeights
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import LOG_ZERO
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray
Rng = np.random.Generator

MIN_COMMON_WEIGHT = 0.05  # a mixture component with more weight is noise, not a departure


def get_likelihood_width(spec: ModelSpec) -> int:
    """Return the number of states, times the relative cost of any channels."""
    return spec.n_states * estimate_emission_cost(spec)


get_filter_width = get_likelihood_width


def _add_boundary_weights(observations: Observations, log_weights: Array) -> Array:
    """For a change-point model, add the log weights of the first and last states, in place."""
    if not observations.spec.latent_chain.is_recurrent:
        log_weights[..., observations.bounds[:-1]] += observations.log_boundary_weights[0]
        log_weights[..., observations.last_indices] += observations.log_boundary_weights[1]
    return log_weights


def _pack_batch(
    observations: Observations, log_emissions: Array, chain: TransitionWeights
) -> batches.EmissionBatch:
    log_emissions = _add_boundary_weights(observations, log_emissions)
    return pack_batch(log_emissions, chain, observations.row, observations.bounds)


def _prepare_batch(observations: Observations, draws: Draws) -> batches.EmissionBatch:
    """Return the kernels' input for all counts."""
    log_emissions = compute_emissions(observations, draws).log
    return _pack_batch(observations, log_emissions, build_chain(observations, draws))


def _to_rate_mixture(observations: Observations, draws: Draws, weights: Array) -> RateMixture:
    """Return the mixture of the states' rates with `weights` (draw, state, time)."""
    data = observations.channel_counts if observations.spec.channels else None
    return RateMixture.from_states(weights, draws, data)


def compute_log_likelihood(observations: Observations, draws: Draws) -> Array:
    """Return the log-likelihood of each draw, by the forward algorithm."""
    batch = _prepare_batch(observations, draws)
    return run_forward_backward(batch)[0] + observations.compute_log_constant(draws)


def compute_gradients(observations: Observations, draws: Draws) -> Gradients:
    """Return the complete-data gradients averaged over P(path | y), by Fisher's identity."""
    emissions, chain = compute_emissions(observations, draws), build_chain(observations, draws)
    log_likelihoods, probability, transition_counts = run_forward_backward(
        _pack_batch(observations, emissions.log, chain), with_weights=True, smoothed=True
    )
    initial_counts = probability[..., observations.bounds[:-1]].sum(axis=-1)
    by_name, score = compute_emission_gradients(
        observations, draws, emissions, observations.sum_by_row(probability)
    )
    by_name |= compute_chain_gradients(observations, chain, initial_counts, transition_counts)
    return Gradients(log_likelihoods + observations.compute_log_constant(draws), by_name, score)


def smooth_latent(observations: Observations, draws: Draws) -> RateMixture:
    """Return the smoothed state probabilities, as a mixture of the states' rates.

    They are NaN for a draw that cannot produce the counts.
    """
    batch = _prepare_batch(observations, draws)
    log_likelihoods, probability, _ = run_forward_backward(batch, with_weights=True, smoothed=True)
    probability[log_likelihoods <= LOG_ZERO / 2] = np.nan
    return _to_rate_mixture(observations, draws, probability)


def _filter_states(batch: batches.EmissionBatch) -> Array:
    """Return P(state | counts so far), shape (draw, state, time), or NaN as `smooth_latent`."""
    log_likelihoods, log_weights, _ = run_forward_backward(batch, with_weights=True)
    log_weights[log_likelihoods <= LOG_ZERO / 2] = np.nan
    return softmax(log_weights, axis=1)


def filter_latent(observations: Observations, draws: Draws) -> RateMixture:
    """Return the filtered state probabilities, as a mixture of the states' rates."""
    return _to_rate_mixture(
        observations, draws, _filter_states(_prepare_batch(observations, draws))
    )


def predict_one_step(observations: Observations, draws: Draws) -> RateMixture:
    """Return the one-step predicted state probabilities, as a mixture of the states' rates."""
    chain = build_chain(observations, draws)
    batch = _pack_batch(observations, compute_emissions(observations, draws).log, chain)
    previous = np.roll(_filter_states(batch), 1, axis=-1)
    predicted = np.einsum("nit,nijt->njt", previous, chain.select_times(slice(None)))
    predicted[..., observations.bounds[:-1]] = chain.initial[..., None]
    return _to_rate_mixture(observations, draws, predicted)


def _compute_log_predicted(
    log_emissions: Array, chain: TransitionWeights, row: Array, bounds: Array
) -> Array:
    """Return log P(state | earlier counts) up to a constant per time, without underflow."""
    batch = pack_batch(log_emissions, chain, row, bounds)
    previous = np.roll(run_forward_backward(batch, with_weights=True)[1], 1, axis=-1)
    with np.errstate(divide="ignore"):
        log_initial, log_transition = np.log(chain.initial), np.log(chain.select_times(slice(None)))
    log_next_state = [
        np.logaddexp.reduce(previous + column, axis=1)
        for column in np.moveaxis(log_transition, 2, 0)
    ]
    predicted = np.stack(log_next_state, axis=1)
    predicted[..., bounds[:-1]] = log_initial[..., None]
    return predicted


def compute_cavity(observations: Observations, draws: Draws) -> RateMixture:
    """Return the state probabilities at each time given the counts at all other times.

    Filtering the reversed counts with Q transposed gives p(later counts | state).
    """
    log_emissions = _add_boundary_weights(observations, compute_emissions(observations, draws).log)
    chain = build_chain(observations, draws)
    reversed_chain = TransitionWeights(
        np.ones(chain.initial.shape),
        chain.transition.swapaxes(1, 2),
        None if chain.row is None else np.roll(chain.row[::-1], 1),
    )
    log_forward = _compute_log_predicted(
        log_emissions, chain, observations.row, observations.bounds
    )
    log_backward = _compute_log_predicted(
        log_emissions,
        reversed_chain,
        observations.row[::-1].copy(),
        len(observations) - observations.bounds[::-1],
    )
    weights = softmax(
        _add_boundary_weights(observations, log_forward + log_backward[..., ::-1]), axis=1
    )
    return _to_rate_mixture(observations, draws, weights)


def forecast_latent(observations: Observations, draws: Draws, horizon: int) -> RateMixture:
    """Return the state probabilities at the next `horizon` steps, concatenated over series."""
    matrices = build_future_matrices(observations, draws, horizon)
    weights = filter_latent(observations, draws).weights[..., observations.last_indices]
    weights_by_step = np.empty((*weights.shape, horizon))
    for step in range(horizon):
        weights = np.einsum("nis,nijs->njs", weights, matrices[..., step])
        weights_by_step[..., step] = weights
    return RateMixture.from_states(weights_by_step.reshape(*draws.rates.shape, -1), draws)


def draw_components(weights: Array, rng: Rng) -> Array:
    """Draw a component index for each draw and time from `weights` (draw, component, time)."""
    cumulative = weights.cumsum(axis=1)
    thresholds = rng.random(cumulative[:, -1:].shape) * cumulative[:, -1:]
    return (cumulative < thresholds).sum(axis=1)


def draw_paths(observations: Observations, draws: Draws, rng: Rng) -> Array:
    """Draw state paths (draw, time) by forward filtering and backward sampling."""
    return draw_batch_paths(_prepare_batch(observations, draws), rng).astype(np.int64)


def find_viterbi_path(observations: Observations, draws: Draws) -> Array:
    """Return the Viterbi path under the first draw, shape (time,)."""
    chain, log_emissions = (
        build_chain(observations, draws),
        compute_emissions(observations, draws).log,
    )
    log_emissions = _add_boundary_weights(observations, log_emissions)[0].T.copy()
    with np.errstate(divide="ignore"):
        log_chain = TransitionWeights(np.log(chain.initial), np.log(chain.transition), chain.row)
    path = np.empty(len(observations), np.int64)
    backpointers = np.empty((len(observations), draws.n_states), np.uint8)
    batches.find_viterbi_paths(
        log_chain.initial[0],
        pack_transitions(log_chain),
        log_emissions,
        observations.row,
        observations.bounds,
        backpointers,
        path,
    )
    return path


def _get_path_rates(spec: ModelSpec, draws: Draws, paths: Array) -> Array:
    """Return the rates along `paths`: (draw, time), or with channels (draw, channel, time)."""
    if spec.channels:
        return np.take_along_axis(draws.channel_rates.swapaxes(1, 2), paths[:, None], axis=2)
    return np.take_along_axis(draws.rates, paths, axis=1)


def simulate_paths(observations: Observations, draws: Draws, rng: Rng) -> tuple[Array, Array]:
    """Draw state paths (draw, time) from the prior. Return them and their rates."""
    chain = build_chain(observations, draws)
    paths = np.empty((len(draws), len(observations)), np.int64)
    draw_chain(
        np.array(chain.initial, order="C"), pack_transitions(chain), observations.bounds, rng, paths
    )
    return paths, _get_path_rates(observations.spec, draws, paths)


def simulate_future_rates(
    observations: Observations, draws: Draws, horizon: int, n_copies: int, rng: Rng
) -> Array:
    """Draw `n_copies` future paths of the rates per draw, over series * horizon steps."""
    filtered = filter_latent(observations, draws).weights[..., observations.last_indices]
    matrices = build_future_matrices(observations, draws, horizon)
    state = draw_components(filtered.repeat(n_copies, axis=0), rng)
    draw_indices, series = (
        np.arange(len(draws)).repeat(n_copies)[:, None],
        np.arange(state.shape[1]),
    )
    paths = np.empty((*state.shape, horizon), np.int64)
    for step in range(horizon):
        rows = matrices[draw_indices, state, :, series, step]
        paths[..., step] = state = draw_components(rows.swapaxes(1, 2), rng)
    return _get_path_rates(
        observations.spec, draws.repeat_each(n_copies), paths.reshape(len(state), -1)
    )


def find_reference_state(draws: Draws, occupancy: Array) -> int:
    """Return the most occupied state. One whose rate is fixed at 0 has no ratio, so is last."""
    return int(np.where(draws.rates.any(axis=0), occupancy, -1).argmax())


def mask_distinct_totals(spec: ModelSpec, draws: Draws, state: int) -> Array:
    """Return whether each state's rate differs from that of `state`, shape (state,).

    With channels, distinct states may have the same total, so a 95% interval must exclude it.
    """
    if not spec.channels:
        return np.arange(spec.n_states) != state
    low, high = np.quantile(draws.rates - draws.rates[:, [state]], [0.025, 0.975], axis=0)
    return (low > 0) | (high < 0)


def compute_usual_level(observations: Observations, draws: Draws, probability: Array) -> UsualLevel:
    """Take the most occupied state as usual and, in an independent mixture, every common one."""
    spec, occupancy = observations.spec, probability.mean(axis=0)
    state, is_common = find_reference_state(draws, occupancy), occupancy > MIN_COMMON_WEIGHT
    is_departure = mask_distinct_totals(spec, draws, state)
    common_states: tuple[int, ...] = ()
    if not spec.has_memory and is_common.sum() >= 2:
        common_states, is_departure = tuple(np.flatnonzero(is_common).tolist()), ~is_common
    usual = UsualLevel.from_state_probabilities(
        np.full(len(observations), state), probability * is_departure, draws.rates.mean(axis=0)
    )
    channel_counts = observations.channel_counts if spec.channels else None
    return usual._replace(common_states=common_states, channel_counts=channel_counts)
