"""The log emissions of discrete states and their gradients, for any family and channels."""

from typing import NamedTuple

import numpy as np

from poisson_hmm.inference.channel_counts import compute_log_rates
from poisson_hmm.inference.observations import Observations, compute_sizes
from poisson_hmm.kernels.negative_binomial import add_log_kernels
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.emissions import negative_binomial
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray

# A matrix product handles about this many Poisson channels in the time of one other channel.
POISSON_CHANNELS_PER_UNIT_COST = 16


class StateEmissions(NamedTuple):
    """The `log` emissions (draw, state, row) without the family's constant.

    `log_scale` (draw or 1, row) is the baseline's log multiplier.
    """

    log: Array
    log_scale: Array


def _uses_matrix_products(spec: ModelSpec) -> bool:
    return bool(spec.channels) and spec.family == "poisson"


def estimate_emission_cost(spec: ModelSpec) -> int:
    """Return the cost of the emissions of `spec`, as a multiple of that for one channel."""
    if _uses_matrix_products(spec):
        return 1 + spec.n_channels // POISSON_CHANNELS_PER_UNIT_COST
    return spec.n_channels


def _get_channel_rates(spec: ModelSpec, draws: Draws) -> Array:
    """Return the rates, shape (draw, state, channel)."""
    return draws.channel_rates if spec.channels else draws.rates[..., None]


def compute_emissions(observations: Observations, draws: Draws) -> StateEmissions:
    """Return the emissions of each state at each row, summed over the observed channels."""
    spec, terms = observations.spec, observations.row_terms
    log_scale = terms.compute_log_multiplier(draws)
    if _uses_matrix_products(spec):
        log = observations.channel_counts.compute_log_emissions(
            draws.channel_rates, np.exp(log_scale)
        )
        log += (observations.y * log_scale)[:, None]
        return StateEmissions(log, log_scale)
    all_rates = _get_channel_rates(spec, draws)
    if spec.emission_family is negative_binomial:
        n_rows, sizes = len(observations.y), compute_sizes(draws)
        log, scale = np.zeros((*draws.rates.shape, n_rows)), np.empty(n_rows)
        all_rates, log_scale = np.array(all_rates, order="C"), np.array(log_scale, order="C")
        add_log_kernels(*observations.weighted_rows, all_rates, sizes, log_scale, scale, log)
        return StateEmissions(log, log_scale)
    for channel, (y, missing_rows) in enumerate(observations.channel_rows):
        rates = all_rates[..., channel, None]
        means, parameter = spec.to_emission_arguments(rates, draws, log_scale, terms.exposure)
        log_means = compute_log_rates(rates) + log_scale[:, None]
        channel_log = spec.emission_family.compute_log_kernel(y, means, log_means, parameter)
        channel_log[..., missing_rows] = 0
        log = log + channel_log if channel else channel_log
    return StateEmissions(log, log_scale)


def compute_emission_gradients(
    observations: Observations, draws: Draws, emissions: StateEmissions, occupancy: Array
) -> tuple[dict[str, Array], Array]:
    """Return the `by_name` and `score` of `Gradients` for the rates and the family.

    `occupancy` (draw, state, row) is the expected number of visits to each state.
    """
    spec, family = observations.spec, observations.spec.emission_family
    if _uses_matrix_products(spec):
        data, rates, scale = (
            observations.channel_counts,
            draws.channel_rates,
            np.exp(emissions.log_scale),
        )
        events, state_exposure = data.compute_statistics(occupancy, scale)
        score = observations.y - scale * (occupancy * data.sum_rates(rates)).sum(axis=1)
        return {spec.rate_name: events - rates * state_exposure}, score
    rate_gradients, score = [], np.zeros((len(draws), occupancy.shape[2]))
    by_name = {family.PARAMETER_SPEC.name: np.zeros(len(draws))} if family.PARAMETER_SPEC else {}
    all_rates, exposure = _get_channel_rates(spec, draws), observations.row_terms.exposure
    for channel, (y, missing_rows) in enumerate(observations.channel_rows):
        rates = all_rates[..., channel, None]
        means, parameter = spec.to_emission_arguments(rates, draws, emissions.log_scale, exposure)
        state_score = occupancy * family.compute_derivatives(y, means, parameter)[0]
        state_score[..., missing_rows] = 0
        rate_gradients.append(state_score.sum(axis=-1))
        score += state_score.sum(axis=1)
        for gradient in by_name.values():
            row_gradient = occupancy * family.compute_parameter_gradient(y, means, parameter)
            row_gradient[..., missing_rows] = 0
            gradient += row_gradient.sum(axis=(1, 2))
    by_name[spec.rate_name] = np.stack(rate_gradients, -1) if spec.channels else rate_gradients[0]
    return by_name, score
