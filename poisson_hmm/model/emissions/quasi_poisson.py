"""Quasi-Poisson emissions, with variance (1 + d) mean. The parameter d is `extra_variance`.

This is the variance of clustered events. The distribution is the negative binomial whose
`extra_noise` c satisfies c² = d / mean (Cameron and Trivedi's NB1).
"""

from typing import Any

import numpy as np

from poisson_hmm.model.emissions import negative_binomial, poisson
from poisson_hmm.model.parameter_specs import GammaParameter

Array = np.ndarray

NAME = "quasi-Poisson"
PARAMETER_SPEC = GammaParameter("extra_variance", shape=0.5, rate=0.05)
# Lower bound on the mean, which keeps c finite.
_MIN_MEAN = 1e-150


def _compute_extra_noise(mean: Array, emission_parameter: Any, mean_cv: Any = None) -> Array:
    """Return the equivalent negative binomial's c at `mean`, including any `mean_cv`."""
    squared_cv = emission_parameter / np.maximum(mean, _MIN_MEAN)
    return np.sqrt(squared_cv if mean_cv is None else squared_cv + mean_cv**2)


def is_applicable(y: Array) -> bool:
    return True


def compute_log_kernel(y: Array, mean: Array, log_mean: Array, emission_parameter: Any) -> Array:
    extra_noise = _compute_extra_noise(mean, emission_parameter)
    constant = negative_binomial.compute_log_constant(y, extra_noise) - compute_log_constant(
        y, emission_parameter
    )
    return negative_binomial.compute_log_kernel(y, mean, log_mean, extra_noise) + constant


def compute_log_constant(y: Array, emission_parameter: Any) -> Array:
    return poisson.compute_log_constant(y, None)


def compute_derivatives(y: Array, mean: Array, emission_parameter: Any) -> tuple[Array, Array]:
    """Return the gradient and curvature in the log mean.

    The curvature treats c as fixed, which is accurate enough to position quadrature nodes.
    """
    gradient, curvature = negative_binomial.compute_derivatives(
        y, mean, _compute_extra_noise(mean, emission_parameter)
    )
    return gradient - compute_parameter_gradient(y, mean, emission_parameter), curvature


def compute_parameter_gradient(y: Array, mean: Array, emission_parameter: Any) -> Array:
    return (
        negative_binomial.compute_parameter_gradient(
            y, mean, _compute_extra_noise(mean, emission_parameter)
        )
        / 2
    )


def compute_log_pmf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    return negative_binomial.compute_log_pmf(
        y, mean, _compute_extra_noise(mean, emission_parameter, mean_cv), None
    )


def compute_cdf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    return negative_binomial.compute_cdf(
        y, mean, _compute_extra_noise(mean, emission_parameter, mean_cv), None
    )


def compute_moments(mean: Array, emission_parameter: Any, mean_cv: Any) -> tuple[Array, Array]:
    return negative_binomial.compute_moments(
        mean, _compute_extra_noise(mean, emission_parameter, mean_cv), None
    )


def sample_counts(mean: Array, emission_parameter: Any, rng: np.random.Generator) -> Array:
    return negative_binomial.sample_counts(
        mean, _compute_extra_noise(mean, emission_parameter), rng
    )
