"""The drift model: the log rate is log `rates[0]` plus x, a stationary Gaussian AR(1).

The path is marginalized by `expectation_propagation`.
"""

import math

import numpy as np
from scipy import special

from poisson_hmm.inference.latent.expectation_propagation import (
    NODES,
    WEIGHTS,
    Normal,
    clip_drift_sd,
    compute_gaussian_cavity,
    run_expectation_propagation,
    run_kalman_prediction,
)
from poisson_hmm.inference.latent.results import Gradients, RateMixture, UsualLevel
from poisson_hmm.inference.observations import Observations
from poisson_hmm.kernels.kalman import apply_backward_recurrence
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray
Rng = np.random.Generator

# For `compute_log_likelihood`, whose correction also removes that second-order error.
CORRECTED_EP_TOLERANCE = 0.03

MIN_DEPARTURE_PROBABILITY = 0.975  # a less probable departure is reported as 0


def get_likelihood_width(spec: ModelSpec) -> int:
    """Return the number of quadrature nodes."""
    return len(NODES)


get_filter_width = get_likelihood_width


def _compute_smoother_gain(observations: Observations, draws: Draws, filtered: Normal) -> Array:
    """Return the Rauch-Tung-Striebel gain of x_t on x_t+1. It is 0 at the end of a series."""
    phi = draws.persistence[:, None]
    gain = phi * filtered.variance / _propagate_normal(draws, filtered, 1).variance
    gain[:, observations.last_indices] = 0
    return gain


def _propagate_normal(draws: Draws, filtered: Normal, n_steps: Array | int) -> Normal:
    """Return the distribution of x `n_steps` after `filtered`, under the AR(1) dynamics."""
    decay = draws.persistence[:, None] ** n_steps
    innovation_variance = clip_drift_sd(draws)[:, None] ** 2 * (1 - decay) * (1 + decay)
    return Normal(
        decay * filtered.mean, decay**2 * filtered.variance + innovation_variance + 1e-300
    )


def compute_log_likelihood(observations: Observations, draws: Draws) -> Array:
    """Return the log-likelihood of each draw, by corrected expectation propagation.

    The correction is the first of Opper, Paquet and Winther (2013). The sites omit the skewness and
    kurtosis of each x, and a small part of its mean and variance. Each pair of times adds the
    products of those residual moments, weighted by powers of the pair's correlation, which is the
    product of the one-step correlations between them.
    """
    ep_result = run_expectation_propagation(observations, draws, tolerance=CORRECTED_EP_TOLERANCE)
    marginal_sd, log_likelihoods = np.sqrt(ep_result.marginal.variance), ep_result.log_likelihood
    gain = _compute_smoother_gain(observations, draws, ep_result.filtered)
    correlation = gain * np.roll(marginal_sd, -1, 1) / marginal_sd
    correlation_power = np.ones(marginal_sd.shape)
    for order, moment in enumerate(ep_result.moments[1:], 1):
        correlation_power *= correlation
        accumulated = moment.copy()
        apply_backward_recurrence(accumulated, correlation_power)
        correction = np.vecdot(moment, accumulated - moment) / math.factorial(order)
        log_likelihoods = log_likelihoods + correction
    # If `drift_sd` is far larger than its prior allows, the sites of a run of zeros can diverge. No
    # probability exceeds 1, and with that bound the prior excludes the region.
    return np.minimum(log_likelihoods, 0)


def compute_gradients(observations: Observations, draws: Draws) -> Gradients:
    """Return the complete-data gradients averaged over the Gaussian approximation to p(path | y).

    The log-likelihood omits the small correction of `compute_log_likelihood`, so that the gradients
    are exact for it.
    """
    ep_result = run_expectation_propagation(observations, draws)
    sites = ep_result.sites
    predicted = run_kalman_prediction(observations, draws, sites)
    mean, variance = sites.multiply_normal(
        compute_gaussian_cavity(observations, draws, sites, predicted)
    )
    score = sites.precision_mean - sites.precision * mean

    phi, sd = draws.persistence, clip_drift_sd(draws)
    transition_times = np.delete(np.arange(len(observations)), observations.last_indices)
    second_moment = mean**2 + variance
    gain = _compute_smoother_gain(observations, draws, sites.multiply_normal(predicted))
    lag_covariance = gain[:, transition_times] * variance[:, transition_times + 1]
    cross_moment_sum = (
        lag_covariance + mean[:, transition_times] * mean[:, transition_times + 1]
    ).sum(axis=1)
    earlier_square_sum = second_moment[:, transition_times].sum(axis=1)
    later_square_sum = second_moment[:, transition_times + 1].sum(axis=1)
    innovation_variance = sd**2 * (1 - phi) * (1 + phi)
    residual_sum = later_square_sum - 2 * phi * cross_moment_sum + phi**2 * earlier_square_sum
    innovation_score = residual_sum / innovation_variance - len(transition_times)
    initial_score = (second_moment[:, observations.bounds[:-1]] / sd[:, None] ** 2 - 1).sum(axis=1)
    regression_score = (cross_moment_sum - phi * earlier_square_sum) / innovation_variance
    phi_gradient = regression_score - innovation_score * phi / ((1 - phi) * (1 + phi))
    by_name = {
        "rates": score.sum(axis=1),
        "drift_sd": initial_score + innovation_score,
        "persistence": phi_gradient * phi * (1 - phi),
    }
    if parameter_spec := observations.spec.emission_family.PARAMETER_SPEC:
        node_gradients = observations.spec.emission_family.compute_parameter_gradient(
            observations.y, ep_result.means, observations.spec.get_emission_parameter(draws, 3)
        )
        emission_gradient = (
            WEIGHTS @ (ep_result.weights * node_gradients) / (WEIGHTS @ ep_result.weights)
        )
        by_name[parameter_spec.name] = emission_gradient @ observations.is_observed
    return Gradients(ep_result.log_likelihood, by_name, score)


def _to_rate_mixture(draws: Draws, normal: Normal) -> RateMixture:
    """Return the distribution of the rate when x has the distribution `normal`."""
    return RateMixture.from_lognormal(np.log(draws.rates) + normal.mean, normal.variance)


def _compute_smoothed_normals(observations: Observations, draws: Draws) -> tuple[Normal, Normal]:
    """Return x at each time given all other counts, and given all counts."""
    sites = run_expectation_propagation(observations, draws).sites
    cavity = compute_gaussian_cavity(
        observations, draws, sites, run_kalman_prediction(observations, draws, sites)
    )
    return cavity, sites.multiply_normal(cavity)


def _compute_filtered_normals(
    observations: Observations, draws: Draws, is_causal: bool = True
) -> tuple[Normal, Normal]:
    """Return x at each time t given the counts before t, and given the counts up to and at t."""
    sites = run_expectation_propagation(observations, draws, is_causal).sites
    predicted = run_kalman_prediction(observations, draws, sites)
    return predicted, sites.multiply_normal(predicted)


def _compute_final_normal(observations: Observations, draws: Draws, times: Array) -> Normal:
    """Return x given all counts at `times`, each of which must be the last of a series."""
    filtered = _compute_filtered_normals(observations, draws, is_causal=False)[1]
    return Normal(filtered.mean[:, times], filtered.variance[:, times])


def smooth_latent(observations: Observations, draws: Draws) -> RateMixture:
    """Return the rate given all counts, as the quadrature nodes and weights.

    A Gaussian approximation would have far too long an upper tail after a run of zeros.
    """
    ep_result = run_expectation_propagation(observations, draws)
    weights = ep_result.weights * WEIGHTS[:, None]
    rates = ep_result.means / np.exp(observations.terms.compute_log_multiplier(draws))[:, None]
    return RateMixture(weights / weights.sum(axis=1, keepdims=True), rates)


def compute_cavity(observations: Observations, draws: Draws) -> RateMixture:
    """Return the distribution of the rate at each time given the counts at all other times."""
    return _to_rate_mixture(draws, _compute_smoothed_normals(observations, draws)[0])


def predict_one_step(observations: Observations, draws: Draws) -> RateMixture:
    """Return the distribution of the rate at each time given the earlier counts."""
    return _to_rate_mixture(draws, _compute_filtered_normals(observations, draws)[0])


def filter_latent(observations: Observations, draws: Draws) -> RateMixture:
    """Return the distribution of the rate at each time t given the counts up to and at t."""
    return _to_rate_mixture(draws, _compute_filtered_normals(observations, draws)[1])


def forecast_latent(observations: Observations, draws: Draws, horizon: int) -> RateMixture:
    """Return the rate's distribution at the next `horizon` steps, concatenated over series."""
    filtered = _compute_final_normal(
        observations, draws, np.repeat(observations.last_indices, horizon)
    )
    n_steps = np.tile(np.arange(1, horizon + 1), len(observations.last_indices))
    return _to_rate_mixture(draws, _propagate_normal(draws, filtered, n_steps))


def _sample_backward(observations: Observations, draws: Draws, filtered: Normal, rng: Rng) -> Array:
    """Draw paths of the rate (draw, time) by backward sampling from `filtered`."""
    gain, phi = _compute_smoother_gain(observations, draws, filtered), draws.persistence[:, None]
    residual_fraction = np.maximum(1 - gain * phi, 0)
    innovations = np.sqrt(residual_fraction * filtered.variance) * rng.standard_normal(gain.shape)
    x = residual_fraction * filtered.mean + innovations
    apply_backward_recurrence(x, gain)
    return draws.rates * np.exp(x)


def draw_paths(observations: Observations, draws: Draws, rng: Rng) -> Array:
    """Draw paths of the rate from the posterior, shape (draw, time)."""
    _, filtered = _compute_filtered_normals(observations, draws, is_causal=False)
    return _sample_backward(observations, draws, filtered, rng)


def simulate_paths(observations: Observations, draws: Draws, rng: Rng) -> tuple[Array, Array]:
    """Draw paths of the rate from the prior. The path is the rate, so it is returned twice."""
    zeros = np.zeros((len(draws), len(observations)))
    rates = _sample_backward(
        observations, draws, Normal(zeros, zeros + clip_drift_sd(draws)[:, None] ** 2), rng
    )
    return rates, rates


def simulate_future_rates(
    observations: Observations, draws: Draws, horizon: int, n_copies: int, rng: Rng
) -> Array:
    """Draw `n_copies` future paths of the rate per draw, shape (draw * copy, series * horizon)."""
    mean, variance = (
        x.repeat(n_copies, axis=0)
        for x in _compute_final_normal(observations, draws, observations.last_indices)
    )
    draws, x = draws.repeat_each(n_copies), rng.normal(mean, np.sqrt(variance))
    paths = np.empty((*x.shape, horizon))
    for step in range(horizon):
        next_normal = _propagate_normal(draws, Normal(x, np.zeros(x.shape)), 1)
        paths[..., step] = x = rng.normal(next_normal.mean, np.sqrt(next_normal.variance))
    return draws.rates * np.exp(paths.reshape(len(draws), -1))


def compute_usual_level(observations: Observations, draws: Draws, probability: Array) -> UsualLevel:
    """Return the probabilities that the rate is above and below its long-run value."""
    above = np.zeros(len(observations))
    for chunk in observations.iter_chunks(draws, len(NODES)):
        marginal = _compute_smoothed_normals(observations, chunk)[1]
        # The long-run rate is uncertain, so each draw is compared with its posterior median.
        log_difference = marginal.mean + np.log(chunk.rates / np.median(draws.rates))
        above += special.ndtr(log_difference / np.sqrt(marginal.variance)).sum(axis=0) / len(draws)
    above, below = (
        np.where(tail > MIN_DEPARTURE_PROBABILITY, tail, 0) for tail in (above, 1 - above)
    )
    return UsualLevel(np.zeros(len(observations), np.int64), above, below)


def guess_initial_values(
    observations: Observations, unit_rate_means: Array, rng: Rng
) -> dict[str, Array]:
    """Return candidate parameters from the mean and standard deviation of the log counts."""
    y = observations.y[observations.is_observed]
    unit_rate_means = unit_rate_means[observations.is_observed]
    rate = (y.sum() + 0.5) / unit_rate_means.sum()
    log_ratios = np.log((y + 0.5) / (rate * unit_rate_means + 0.5))
    persistence, sd_fraction = np.array([[0.7, 0.95, 0.995, 0.9], [1.0, 1.0, 1.0, 0.3]])
    return {
        "rates": np.full((sd_fraction.size, 1), rate * np.exp(log_ratios.mean())),
        "drift_sd": sd_fraction * (log_ratios.std() + 1e-6),
        "persistence": persistence,
    }
