"""Expectation propagation (Minka 2001) for a stationary Gaussian AR(1) x in the log rate.

Each count's likelihood for x is replaced by a Gaussian *site*, so that the Kalman filter applies. A
site is updated until it gives x the same mean and variance as the true likelihood does, as computed
by Gauss-Hermite quadrature. The quadrature is adaptive, so it is as accurate at counts of a million
as at counts of one.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from poisson_hmm.inference.observations import Observations
from poisson_hmm.kernels.kalman import predict_ar1_states
from poisson_hmm.model.draws import Draws

Array = np.ndarray

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
WEIGHTS /= WEIGHTS.sum()
_HERMITE = WEIGHTS * special.eval_hermitenorm(np.c_[:5], NODES)  # (order, node)
# Newton's method centres the quadrature. Its tolerance is in standard deviations.
MAX_NEWTON_STEPS, NEWTON_TOLERANCE = 25, 0.5

# The tolerance is on the root-mean-square relative change of the means and variances. The
# likelihood is stationary in the sites, so its error is of the order of the tolerance squared.
MAX_EP_ITERATIONS, EP_TOLERANCE = 12, 3e-3


class Normal(NamedTuple):
    """A normal distribution of x, with arrays of shape (draw, time)."""

    mean: Array
    variance: Array


class Sites(NamedTuple):
    """Gaussian factors exp(precision_mean x - precision x² / 2), with arrays (draw, time)."""

    precision: Array
    precision_mean: Array

    def multiply_normal(self, normal: Normal) -> Normal:
        """Return the normalized product of these factors and `normal`."""
        shrinkage = 1 / (1 + self.precision * normal.variance)
        return Normal(
            shrinkage * (normal.mean + normal.variance * self.precision_mean),
            shrinkage * normal.variance,
        )


class EPResult(NamedTuple):
    """The last iteration of expectation propagation, and the updated `sites`.

    In that iteration, `filtered` was the distribution of x given the sites up to each time, and
    `marginal` its distribution given all sites conditioned on. `means` and `weights` (draw, node,
    time) are the count means and the unnormalized quadrature weights under the true likelihood.
    `moments` (order, draw, time) are the resulting expectations of the Hermite polynomials of the
    node, which are 0 from order 1 if the site is exact.
    """

    sites: Sites
    log_likelihood: Array
    filtered: Normal
    marginal: Normal
    means: Array
    weights: Array
    moments: Array


def clip_drift_sd(draws: Draws) -> Array:
    """Return `drift_sd` with a floor that keeps precisions finite and that no counts can detect."""
    return np.maximum(draws.drift_sd, 1e-12)


def run_kalman_prediction(
    observations: Observations, draws: Draws, sites: Sites, reverse: bool = False
) -> Normal:
    """Return x at each time given the earlier sites, or the later ones if `reverse`."""
    predicted = Normal(np.empty(sites.precision_mean.shape), np.empty(sites.precision_mean.shape))
    ar1_parameters = np.array(draws.persistence), clip_drift_sd(draws)
    predict_ar1_states(*sites, *ar1_parameters, observations.bounds, reverse, *predicted)
    return predicted


def compute_gaussian_cavity(
    observations: Observations, draws: Draws, sites: Sites, predicted: Normal
) -> Normal:
    """Return x at each time given the sites of all other times.

    The forward and reverse predictions each include the prior, so it is divided out once.
    """
    reverse_predicted = run_kalman_prediction(observations, draws, sites, reverse=True)
    prior_precision = 1 / clip_drift_sd(draws)[:, None] ** 2
    return Sites(
        1 / reverse_predicted.variance - prior_precision,
        reverse_predicted.mean / reverse_predicted.variance,
    ).multiply_normal(predicted)


def _initialize_sites(
    observations: Observations, draws: Draws, log_mean_offset: Array, is_causal: bool
) -> Sites:
    """Return sites from the likelihood's gradient and curvature near the most probable path."""
    emission_parameter = observations.spec.get_emission_parameter(draws, 2)
    x = np.log((observations.y + 0.5) / (np.exp(log_mean_offset) + 0.5))
    for _ in range(MAX_NEWTON_STEPS):
        gradient, curvature = observations.spec.emission_family.compute_derivatives(
            observations.y, np.exp(log_mean_offset + x), emission_parameter
        )
        precision = np.maximum(curvature, 0) * observations.is_observed
        sites = Sites(precision, gradient * observations.is_observed + precision * x)
        predicted = run_kalman_prediction(observations, draws, sites)
        marginal = sites.multiply_normal(
            predicted
            if is_causal
            else compute_gaussian_cavity(observations, draws, sites, predicted)
        )
        step = (marginal.mean - x) * observations.is_observed
        if not np.any(step**2 * precision > NEWTON_TOLERANCE**2):
            break
        x += step.clip(-1, 1)  # the quadratic approximation holds only locally
    return sites


def run_expectation_propagation(
    observations: Observations,
    draws: Draws,
    is_causal: bool = False,
    tolerance: float = EP_TOLERANCE,
) -> EPResult:
    """Match each site's moments given all other sites or, if `is_causal`, the earlier ones."""
    log_mean_offset = np.log(draws.rates) + observations.terms.compute_log_multiplier(draws)
    sites = _initialize_sites(observations, draws, log_mean_offset, is_causal)
    emission_parameter = observations.spec.get_emission_parameter(draws, 3)
    for _ in range(MAX_EP_ITERATIONS):
        predicted = run_kalman_prediction(observations, draws, sites)
        cavity = (
            predicted
            if is_causal
            else compute_gaussian_cavity(observations, draws, sites, predicted)
        )
        marginal = sites.multiply_normal(cavity)
        marginal_sd = np.sqrt(marginal.variance)
        node_offsets = marginal_sd[:, None] * NODES[:, None]
        log_means = (log_mean_offset + marginal.mean)[:, None] + node_offsets
        means = np.exp(log_means)
        log_ratio = observations.spec.emission_family.compute_log_kernel(
            observations.y, means, log_means, emission_parameter
        )
        log_ratio[..., observations.missing_rows] = 0

        # The log ratio of the true likelihood to the site, whose log is quadratic in the node.
        site_gradient = sites.precision_mean - sites.precision * marginal.mean
        log_ratio -= (site_gradient * marginal_sd)[:, None] * NODES[:, None]
        log_ratio += (sites.precision * marginal.variance)[:, None] * (NODES[:, None] ** 2 / 2)
        max_log_ratio = log_ratio.max(axis=1)
        log_ratio -= max_log_ratio[:, None]
        weights = np.exp(log_ratio, out=log_ratio)
        weighted_sums = np.moveaxis(_HERMITE @ weights, 1, 0)
        total, moments = weighted_sums[0], weighted_sums / weighted_sums[0]
        mean_shift, variance_ratio = moments[1], (moments[2] + 1 - moments[1] ** 2).clip(0.25, 4)

        log_site = marginal.mean * (sites.precision_mean - sites.precision * marginal.mean / 2)
        log_terms = (
            _compute_log_normalizers(sites, predicted) + np.log(total) + max_log_ratio - log_site
        )
        precision = np.maximum(sites.precision + (1 / variance_ratio - 1) / marginal.variance, 0)
        mean = marginal.mean + mean_shift * marginal_sd
        previous_sites = sites
        sites = Sites(precision, precision * mean + (mean - cavity.mean) / cavity.variance)
        squared_change = (
            mean_shift**2
            + (precision * marginal.variance + marginal.variance / cavity.variance - 1) ** 2
        )
        if not np.any(squared_change.mean(axis=1) > tolerance**2):
            break
    log_likelihoods = log_terms.sum(axis=1) + observations.compute_log_constant(draws)
    return EPResult(
        sites,
        log_likelihoods,
        previous_sites.multiply_normal(predicted),
        marginal,
        means,
        weights,
        moments,
    )


def _compute_log_normalizers(sites: Sites, predicted: Normal) -> Array:
    """Return the log expectation of each site given the earlier ones, shape (draw, time).

    Their sum over time is the log evidence of the Gaussian model.
    """
    (precision, precision_mean), (mean, variance) = sites, predicted
    exponent = precision_mean**2 * variance + 2 * precision_mean * mean - precision * mean**2
    return (exponent / (1 + precision * variance) - np.log1p(precision * variance)) / 2
