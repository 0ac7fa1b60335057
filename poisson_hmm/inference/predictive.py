"""Predictive distributions of the counts, used by checks, scores, forecasts and backtests."""

from collections.abc import Callable, Iterator

import numpy as np

from poisson_hmm.data.counts import get_exposure
from poisson_hmm.inference.latent import get_latent_model, get_rate_model
from poisson_hmm.inference.latent.results import RateMixture
from poisson_hmm.inference.observations import Observations, mask_missing
from poisson_hmm.model.baseline import Terms
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.mixture import CountMixture
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray
#: A function of `inference.latent` that returns the conditional distribution of each time's rate.
RateInference = Callable[[Observations, Draws], RateMixture]
# Array elements evaluated per result. Each budget takes a fraction of a second.
ELEMENT_BUDGET, CDF_ELEMENT_BUDGET = 5e6, 1e6


def choose_draw_count(elements_per_draw: int, max_draws: int = 2000) -> int:
    """Return how many draws to average within ELEMENT_BUDGET, from 8 to `max_draws`.

    Longer series get fewer draws, which suffices because their posteriors are narrower.
    """
    return int(np.clip(ELEMENT_BUDGET / elements_per_draw, 8, max_draws))


def choose_one_step_draw_count(observations: Observations) -> int:
    """Return how many draws to average one-step probabilities over, since cdfs are slow."""
    spec = observations.spec
    elements_per_draw = len(observations) * get_latent_model(spec).get_filter_width(spec)
    if spec.channels:  # each has its own cdf, even where their likelihoods are one product
        elements_per_draw = len(observations) * spec.n_states * spec.n_channels
    return int(np.clip(CDF_ELEMENT_BUDGET / elements_per_draw, 1, 300))


def iter_count_distributions(
    observations: Observations, draws: Draws, infer_rates: RateInference
) -> Iterator[CountMixture]:
    """Yield every count's distribution for each chunk of `draws`, shape (draw, time, component)."""
    spec = observations.spec
    for chunk in observations.iter_chunks(draws, get_latent_model(spec).get_filter_width(spec)):
        log_scale = observations.terms.compute_log_multiplier(chunk)
        rates = infer_rates(observations, chunk)
        yield rates.to_count_mixture(spec, chunk, log_scale, observations.terms.exposure)


def iter_channel_distributions(
    observations: Observations, draws: Draws, infer_rates: RateInference
) -> Iterator[tuple[int, CountMixture, Array]]:
    """Yield each channel's index, distribution and log pmf (draw, time), for each chunk of `draws`.

    A channel is also conditional on the earlier channels at the same time, so that the log pmfs
    sum to the joint one. They are 0 where the count is missing.
    """
    spec, terms = observations.spec, observations.terms
    for chunk in observations.iter_chunks(draws, get_latent_model(spec).get_filter_width(spec)):
        log_scale, mixture = terms.compute_log_multiplier(chunk), infer_rates(observations, chunk)
        for channel, (y, missing_rows) in enumerate(observations.channel_rows):
            rates = mixture.select_channel(chunk, channel)
            means, parameter = spec.to_emission_arguments(
                rates.rates, chunk, log_scale, terms.exposure
            )
            with np.errstate(divide="ignore"):
                state_log_pmf = spec.emission_family.compute_log_pmf(y, means, parameter, None)
                state_log_pmf[..., missing_rows] = 0
                log_joint = np.log(mixture.weights) + state_log_pmf
            log_pmf = np.logaddexp.reduce(log_joint, axis=1)
            yield channel, rates.to_count_mixture(spec, chunk, log_scale, terms.exposure), log_pmf
            mixture = mixture._replace(weights=np.exp(log_joint - log_pmf[:, None]))


def compute_count_probabilities(
    observations: Observations,
    draws: Draws,
    infer_rates: RateInference,
    values: Array | None = None,
) -> tuple[Array, Array]:
    """Return P(count < y) and log P(count = y) at each time, averaged over `draws`.

    y is `values`, by default the counts of `observations`. Both results are NaN where y is missing.
    """
    values = observations.counts.values if values is None else values
    y = np.nan_to_num(values)
    lower_tail, log_pmf = np.zeros(len(y)), np.full(len(y), -np.inf)
    for distribution in iter_count_distributions(observations, draws, infer_rates):
        lower_tail += distribution.cdf(y - 1).sum(axis=0)
        log_pmf = np.logaddexp(log_pmf, np.logaddexp.reduce(distribution.log_pmf(y), axis=0))
    lower_tail, log_pmf = lower_tail / len(draws), log_pmf - np.log(len(draws))
    return mask_missing(lower_tail, values), mask_missing(log_pmf, values)


def compute_one_step_probabilities(observations: Observations, draws: Draws) -> tuple[Array, Array]:
    """Return `compute_count_probabilities` for each count, conditional on the earlier counts."""
    return compute_count_probabilities(
        observations, draws, get_latent_model(observations.spec).predict_one_step
    )


def compute_channel_probabilities(observations: Observations, draws: Draws) -> tuple[Array, Array]:
    """Return P(count < y) and log P(count = y) of each channel, each of shape (time, channel).

    They are conditional on all earlier times, and on the earlier channels at the same time.
    """
    values = observations.counts.channel_values
    lower_tail, pmf = np.zeros((2, *values.shape))
    predict = get_latent_model(observations.spec).predict_one_step
    for channel, distribution, log_pmf in iter_channel_distributions(observations, draws, predict):
        lower_tail[:, channel] += distribution.cdf(observations.channel_rows[channel][0] - 1).sum(
            axis=0
        )
        pmf[:, channel] += np.exp(log_pmf).sum(axis=0)
    with np.errstate(divide="ignore"):
        return mask_missing(lower_tail / len(draws), values), mask_missing(
            np.log(pmf / len(draws)), values
        )


def sample_counts(
    spec: ModelSpec, rates: Array, draws: Draws, terms: Terms, rng: np.random.Generator
) -> Array:
    """Return a random count for each of `rates`, which is (draw, time) or (draw, channel, time)."""
    log_scale = terms.compute_log_multiplier(draws)
    means, parameter = spec.to_emission_arguments(rates, draws, log_scale, terms.exposure)
    return spec.emission_family.sample_counts(means, parameter, rng)


def simulate_replicates(
    observations: Observations, draws: Draws, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield simulated counts for each draw, with a new path and the same baseline and NaNs.

    Each has shape (channel, time).
    """
    spec, observed = observations.spec, observations.counts.channel_values.T
    for chunk in observations.iter_chunks(draws, spec.n_channels):
        rates = get_latent_model(spec).simulate_paths(observations, chunk, rng)[1]
        values = sample_counts(spec, rates, chunk, observations.terms, rng)
        yield from mask_missing(values.reshape(len(chunk), *observed.shape), observed)


def _average_component_weights(
    observations: Observations, draws: Draws, infer_rates: RateInference, width: int
) -> Array:
    """Return the component weights from `infer_rates`, averaged over draws: (time, component)."""
    total: Array | float = 0.0
    for chunk in observations.iter_chunks(draws, width):
        weights = infer_rates(observations, chunk).weights
        total += np.broadcast_to(weights, (len(chunk), *weights.shape[1:])).sum(axis=0)
    return np.transpose(total) / len(draws)


def compute_state_probabilities(observations: Observations, draws: Draws, smoothed: bool) -> Array:
    """Return smoothed or filtered state probabilities, averaged over `draws`: (time, state)."""
    spec, latent = observations.spec, get_latent_model(observations.spec)
    spec.require_states()
    if smoothed:
        return _average_component_weights(
            observations,
            draws,
            get_rate_model(spec).smooth_latent,
            latent.get_likelihood_width(spec),
        )
    weights = _average_component_weights(
        observations, draws, get_rate_model(spec).filter_latent, latent.get_filter_width(spec)
    )
    state_weights = weights[:, : spec.n_states]
    return state_weights / state_weights.sum(axis=1, keepdims=True)


def sample_mean_rates(observations: Observations, draws: Draws, rng: np.random.Generator) -> Array:
    """Return each draw's time-averaged mean count per unit exposure, along one posterior path."""
    spec, latent, chunk_means = observations.spec, get_latent_model(observations.spec), []
    for chunk in observations.iter_chunks(draws, latent.get_likelihood_width(spec)):
        path = latent.draw_paths(observations, chunk, rng)
        rates = RateMixture(np.ones((1, 1, 1)), path[:, None])
        if spec.latent_chain.has_states:
            rates = RateMixture.from_states(rates.weights, chunk).select_states(path[:, None])
        log_scale, exposure = (
            observations.terms.compute_log_multiplier(chunk),
            get_exposure(observations.counts),
        )
        means = rates.to_count_mixture(spec, chunk, log_scale, exposure).mean
        chunk_means.append((means / exposure).mean(axis=1))
    return np.concatenate(chunk_means)
