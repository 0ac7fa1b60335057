"""Negative binomial emissions, with variance mean + (c mean)². The parameter c is `extra_noise`.

A count is Poisson with a rate drawn independently at each step from a Gamma distribution with
coefficient of variation c. The Gamma's shape, 1 / c², is the *size*.
"""

from typing import Any

import numpy as np
from scipy import special

from poisson_hmm.limits import MAX_SIMULATED_MEAN
from poisson_hmm.model.parameter_specs import GammaParameter

Array = np.ndarray

NAME = "negative binomial"
PARAMETER_SPEC = GammaParameter("extra_noise")
# A size of 1e13 is Poisson for every count allowed, and beyond it the log-gammas lose digits.
_MIN_SQUARED_CV = 1e-13
# Above this size, differences of log-gammas and digammas cancel, so other formulas are used.
_LARGE_SIZE = 1e5


def compute_size(emission_parameter: Any, mean_cv: Any = None) -> Array:
    """Return the size 1 / c², where c combines `extra_noise` with any `mean_cv`."""
    squared_cv = (
        np.square(emission_parameter)
        if mean_cv is None
        else emission_parameter**2 + mean_cv**2 + (emission_parameter * mean_cv) ** 2
    )
    return 1 / np.maximum(squared_cv, _MIN_SQUARED_CV)


def is_applicable(y: Array) -> bool:
    return True


def compute_log_kernel(y: Array, mean: Array, log_mean: Array, emission_parameter: Any) -> Array:
    size = compute_size(emission_parameter)
    return y * log_mean - (y + size) * np.log1p(mean * (1 / size))


def _compute_log_coefficient(y: Array, size: Array) -> Array:
    """Return log [Gamma(y + size) / (Gamma(size) y! size^y)], whose limit in size is -log y!."""
    if size.max() < _LARGE_SIZE:  # several times faster than betaln
        log_ratio = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
    else:
        log_ratio = -special.betaln(size, y + 1) - np.log(y + size)
    return log_ratio - y * np.log(size)


def compute_log_constant(y: Array, emission_parameter: Any) -> Array:
    return _compute_log_coefficient(y, compute_size(emission_parameter))


def compute_derivatives(y: Array, mean: Array, emission_parameter: Any) -> tuple[Array, Array]:
    squared_cv = 1 / compute_size(emission_parameter)
    damping = 1 / (1 + mean * squared_cv)
    return (y - mean) * damping, mean * (1 + y * squared_cv) * damping**2


def compute_parameter_gradient(y: Array, mean: Array, emission_parameter: Any) -> Array:
    size = compute_size(emission_parameter)
    digamma_difference = np.where(
        size < _LARGE_SIZE,
        special.digamma(y + size) - special.digamma(size),
        np.log1p(y / size) + y / (2 * size * (y + size)),
    )
    return -2 * size * (digamma_difference - np.log1p(mean / size) + (mean - y) / (size + mean))


def compute_log_pmf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    size = compute_size(emission_parameter, mean_cv)
    return (
        special.xlogy(y, mean)
        - (y + size) * np.log1p(mean / size)
        + _compute_log_coefficient(y, size)
    )


def compute_cdf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    size = compute_size(emission_parameter, mean_cv)
    is_large = np.minimum(y + 1, size) > _LARGE_SIZE
    exact = 1 - special.betainc(np.where(is_large, 1, y + 1), size, mean / (size + mean))
    return np.where(is_large, _approximate_cdf(y, mean, size), exact) if is_large.any() else exact


def _approximate_cdf(y: Array, mean: Array, size: Array) -> Array:
    """Return the cdf for large `y` and `size`, to within 1e-7.

    The incomplete beta function's cost grows as the square root of its smaller argument. A count is
    at most y if a Gamma of shape y + 1 exceeds a Gamma of shape `size` and this `mean`. Their cube
    roots are approximately normal (Wilson and Hilferty 1931).
    """
    count_root, mean_root = np.cbrt(y + 1), np.cbrt(mean)
    difference = count_root * (1 - 1 / (9 * (y + 1))) - mean_root * (1 - 1 / (9 * size))
    return special.ndtr(3 * difference / np.sqrt(count_root**2 / (y + 1) + mean_root**2 / size))


def compute_moments(mean: Array, emission_parameter: Any, mean_cv: Any) -> tuple[Array, Array]:
    return mean, mean + mean**2 / compute_size(emission_parameter, mean_cv)


def sample_counts(mean: Array, emission_parameter: Any, rng: np.random.Generator) -> Array:
    size = compute_size(emission_parameter)
    return rng.poisson(np.minimum(rng.gamma(size, mean / size), MAX_SIMULATED_MEAN))
