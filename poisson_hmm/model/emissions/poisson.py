"""Poisson emissions. With a Gamma-distributed mean (`mean_cv`), they are negative binomial."""

from typing import Any

import numpy as np
from scipy import special

from poisson_hmm.limits import MAX_SIMULATED_MEAN
from poisson_hmm.model.emissions import negative_binomial

Array = np.ndarray

NAME = "Poisson"
PARAMETER_SPEC = None


def is_applicable(y: Array) -> bool:
    return True


def compute_log_kernel(y: Array, mean: Array, log_mean: Array, emission_parameter: Any) -> Array:
    return y * log_mean - mean


def compute_log_constant(y: Array, emission_parameter: Any) -> Array:
    return -special.gammaln(y + 1)


def compute_derivatives(y: Array, mean: Array, emission_parameter: Any) -> tuple[Array, Array]:
    return y - mean, mean


def compute_parameter_gradient(y: Array, mean: Array, emission_parameter: Any) -> Array:
    return np.zeros_like(mean)


def compute_log_pmf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    if mean_cv is not None:
        return negative_binomial.compute_log_pmf(y, mean, mean_cv, None)
    return special.xlogy(y, mean) - (mean - compute_log_constant(y, emission_parameter))


def compute_cdf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    return (
        special.pdtr(y, mean)
        if mean_cv is None
        else negative_binomial.compute_cdf(y, mean, mean_cv, None)
    )


def compute_moments(mean: Array, emission_parameter: Any, mean_cv: Any) -> tuple[Array, Array]:
    return (
        (mean, mean) if mean_cv is None else negative_binomial.compute_moments(mean, mean_cv, None)
    )


def sample_counts(mean: Array, emission_parameter: Any, rng: np.random.Generator) -> Array:
    return rng.poisson(np.minimum(mean, MAX_SIMULATED_MEAN))
