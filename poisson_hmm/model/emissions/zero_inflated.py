"""Zero-inflated emissions: a structural zero with probability `zero_share`, otherwise Poisson.

`mean` is the mean of the Poisson component, so a rate excludes the structural zeros.
"""

from typing import Any

import numpy as np

from poisson_hmm.model.emissions import poisson
from poisson_hmm.model.parameter_specs import BetaParameter

Array = np.ndarray

NAME = "zero-inflated Poisson"
PARAMETER_SPEC = BetaParameter("zero_share")


def _compute_zero_probability(mean: Array, emission_parameter: Any) -> Array:
    return emission_parameter + (1 - emission_parameter) * np.exp(-mean)


def _compute_structural_probability(y: Array, mean: Array, emission_parameter: Any) -> Array:
    """Return the posterior probability that the count `y` is a structural zero."""
    return (y == 0) * emission_parameter / _compute_zero_probability(mean, emission_parameter)


def is_applicable(y: Array) -> bool:
    # With fewer positive counts, the family would only restate one or two spikes.
    return bool(np.any(y == 0) and np.count_nonzero(y) >= 3)


def compute_log_kernel(y: Array, mean: Array, log_mean: Array, emission_parameter: Any) -> Array:
    log_poisson_part = poisson.compute_log_kernel(y, mean, log_mean, None) + np.log1p(
        -emission_parameter
    )
    return np.where(
        y == 0, np.log(_compute_zero_probability(mean, emission_parameter)), log_poisson_part
    )


def compute_log_constant(y: Array, emission_parameter: Any) -> Array:
    return poisson.compute_log_constant(y, None)


def compute_derivatives(y: Array, mean: Array, emission_parameter: Any) -> tuple[Array, Array]:
    structural_probability = _compute_structural_probability(y, mean, emission_parameter)
    return (1 - structural_probability) * (y - mean), (1 - structural_probability) * mean * (
        1 - structural_probability * mean
    )


def compute_parameter_gradient(y: Array, mean: Array, emission_parameter: Any) -> Array:
    return _compute_structural_probability(y, mean, emission_parameter) - emission_parameter


def compute_log_pmf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    log_poisson_part = poisson.compute_log_pmf(y, mean, None, mean_cv) + np.log1p(
        -emission_parameter
    )
    return np.where(
        y == 0, np.logaddexp(np.log(emission_parameter), log_poisson_part), log_poisson_part
    )


def compute_cdf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    return emission_parameter + (1 - emission_parameter) * poisson.compute_cdf(
        y, mean, None, mean_cv
    )


def compute_moments(mean: Array, emission_parameter: Any, mean_cv: Any) -> tuple[Array, Array]:
    variance = poisson.compute_moments(mean, None, mean_cv)[1]
    return (1 - emission_parameter) * mean, (1 - emission_parameter) * (
        variance + emission_parameter * mean**2
    )


def sample_counts(mean: Array, emission_parameter: Any, rng: np.random.Generator) -> Array:
    return poisson.sample_counts(mean, None, rng) * (rng.random(mean.shape) >= emission_parameter)
