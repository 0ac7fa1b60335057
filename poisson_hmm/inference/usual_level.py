"""Distributions of the counts at the usual level, and leave-one-out quantile residuals."""

import numpy as np
from scipy.special import ndtri

from poisson_hmm.inference.latent import get_latent_model, get_rate_model
from poisson_hmm.inference.latent.results import UsualLevel
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import (
    compute_count_probabilities,
    compute_state_probabilities,
    iter_count_distributions,
)
from poisson_hmm.kernels.poisson import MIN_RATE
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.mixture import CountMixture

Array = np.ndarray

MIN_TAIL_PROBABILITY = 1e-14  # the resolution of a cdf near 1
MAX_MIXTURE_SIZE = 4e5  # draws times steps, in a mixture whose quantiles are computed


def infer_usual_states(observations: Observations, draws: Draws) -> UsualLevel:
    """Return the usual state at each time, estimated from `draws` alone."""
    has_states = observations.spec.latent_chain.has_states
    probability = (
        compute_state_probabilities(observations, draws, smoothed=True)
        if has_states
        else np.empty(0)
    )
    return get_latent_model(observations.spec).compute_usual_level(observations, draws, probability)


def mark_episodes(observations: Observations, draws: Draws, usual: UsualLevel) -> UsualLevel:
    """Return `usual` with the rows of the baseline's episodes as departures, each on its side."""
    is_episode = observations.spec.baseline.is_episode_column
    if not is_episode.any():
        return usual
    columns = observations.terms.matrix[is_episode]
    rows = np.flatnonzero(columns.any(axis=0))
    above, below = usual.probability_above.copy(), usual.probability_below.copy()
    above[rows] = (draws.coefficients[:, is_episode] @ columns[:, rows] > 0).mean(axis=0)
    below[rows] = 1 - above[rows]
    return usual._replace(probability_above=above, probability_below=below)


def _build_usual_mixture(
    observations: Observations, draws: Draws, usual: UsualLevel
) -> CountMixture:
    """Return each count's distribution at the usual level, shape (draw, time, component)."""
    terms = observations.usual_terms
    return usual.to_rate_mixture(draws).to_count_mixture(
        observations.spec, draws, terms.compute_log_multiplier(draws), terms.exposure
    )


def compute_usual_means(observations: Observations, draws: Draws, usual: UsualLevel) -> Array:
    """Return the usual count at each time: the median rate, which `Fit.levels` reports too, times
    the geometric mean of the baseline over `draws`.
    """
    if usual.moving_level:
        return usual.moving_level.means
    draws = draws.replace_arrays(
        rates=np.broadcast_to(np.median(draws.rates, axis=0), draws.rates.shape)
    )
    chunk_log_means = (
        np.log(
            _build_usual_mixture(observations, chunk, usual).mean + MIN_RATE
        )  # it may be fixed at 0
        for chunk in observations.iter_chunks(draws, 1)
    )
    return np.exp(sum(log_means.sum(axis=0) for log_means in chunk_log_means) / len(draws))


def compute_fitted_means(observations: Observations, draws: Draws) -> Array:
    """Return the expected count at each time given all the counts, averaged over `draws`."""
    mixtures = iter_count_distributions(
        observations, draws, get_rate_model(observations.spec).smooth_latent
    )
    return np.asarray(sum(distribution.mean.sum(axis=0) for distribution in mixtures)) / len(draws)


def to_reference_draws(observations: Observations, draws: Draws) -> Draws:
    """Return the draws from which usual counts and their intervals are computed.

    With few excursions, a drift's long-run rate is very uncertain, and that uncertainty is not part
    of an excursion's size. So the rate is fixed at its median, as it is when excursions are
    detected. Other models' draws are unchanged.
    """
    if observations.spec.chain != "drift":
        return draws
    return draws.replace_arrays(rates=np.full_like(draws.rates, np.median(draws.rates)))


def _pool_usual_mixture(
    observations: Observations, draws: Draws, usual: UsualLevel
) -> CountMixture:
    """Return each count's distribution at the usual level, pooled over a subsample of `draws`."""
    if usual.moving_level:
        return usual.moving_level.distribution
    subsample = to_reference_draws(observations, draws).select_draws(
        int(np.clip(MAX_MIXTURE_SIZE / len(observations), 1, 100))
    )
    return _build_usual_mixture(observations, subsample, usual).pool_draws()


def compute_usual_interval(
    observations: Observations, draws: Draws, usual: UsualLevel
) -> tuple[Array, Array]:
    """Return the central 95% interval of each count at the usual level."""
    distribution = _pool_usual_mixture(observations, draws, usual)
    return distribution.quantile(0.025), distribution.quantile(0.975)


def compute_usual_total_interval(
    observations: Observations, draws: Draws, usual: UsualLevel, rows: Array, groups: Array
) -> tuple[Array, Array]:
    """Return the central 95% interval of each group's total at the usual level.

    `groups` gives the group of each of `rows`, numbered from 0. A total is approximated by the
    negative binomial with the same mean and variance.
    """
    mixture = _pool_usual_mixture(observations, draws, usual)
    mean, variance = (
        np.bincount(groups, moment[rows]) + 1e-12 for moment in (mixture.mean, mixture.variance)
    )
    extra_noise = np.sqrt(np.maximum(variance - mean, 0)) / mean + 1e-4
    total = CountMixture(np.ones((1, 1)), mean[:, None], "negative-binomial", extra_noise[:, None])
    return total.quantile(0.025), total.quantile(0.975)


def compute_loo_residuals(observations: Observations, draws: Draws, values: Array) -> Array:
    """Return the normal quantile residual of each of `values` given the other counts, 0 if missing.

    It is conservative (biased towards zero), because each tail includes the count itself.
    """
    lower_tail, log_pmf = compute_count_probabilities(
        observations, draws, get_latent_model(observations.spec).compute_cavity, values
    )
    low, high = (
        np.clip(tail, MIN_TAIL_PROBABILITY, 0.5)
        for tail in (lower_tail + np.exp(log_pmf), 1 - lower_tail)
    )
    return np.nan_to_num(ndtri(low) - ndtri(high))
