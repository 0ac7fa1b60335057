"""Binomial emissions: successes out of a known number of trials, which is the exposure.

A rate is a probability, and the baseline multiplies its odds. So derivatives are with respect to
the log odds. `emission_parameter` is the number of trials, and `mean_cv` is always None.
"""

from typing import Any

import numpy as np
from scipy import special

from poisson_hmm.model.parameter_specs import LOG_ZERO

Array = np.ndarray

NAME = "binomial"
PARAMETER_SPEC = None


def compute_means(probabilities: Array, log_scale: Array, trials: Array) -> Array:
    """Return the mean counts. `log_scale` is the log of `trials` times an odds ratio."""
    odds_ratio = np.where(trials > 0, np.exp(log_scale) / np.maximum(trials, 1), 1)
    scaled = probabilities * odds_ratio
    return trials * (scaled / (scaled + (1 - probabilities)))


def _compute_probability(mean: Array, trials: Array) -> Array:
    return np.minimum(mean / np.maximum(trials, 1), 1)


def is_applicable(y: Array) -> bool:
    return False  # only the user can say that the exposure is a number of trials


def compute_log_kernel(y: Array, mean: Array, log_mean: Array, emission_parameter: Any) -> Array:
    probability = _compute_probability(mean, emission_parameter)
    with np.errstate(divide="ignore"):
        log_success, log_failure = np.log(probability), np.log1p(-probability)
    failures = emission_parameter - y
    return y * np.maximum(log_success, LOG_ZERO) + failures * np.maximum(log_failure, LOG_ZERO)


def compute_log_constant(y: Array, emission_parameter: Any) -> Array:
    failures = np.maximum(emission_parameter - y, 0)
    return -special.betaln(y + 1, failures + 1) - np.log1p(emission_parameter)


def compute_derivatives(y: Array, mean: Array, emission_parameter: Any) -> tuple[Array, Array]:
    return y - mean, compute_moments(mean, emission_parameter, None)[1]


def compute_parameter_gradient(y: Array, mean: Array, emission_parameter: Any) -> Array:
    return np.zeros_like(mean)


def compute_log_pmf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    probability, failures = _compute_probability(mean, emission_parameter), emission_parameter - y
    log_kernel = special.xlogy(y, probability) + special.xlog1py(failures.clip(0), -probability)
    return np.where(failures < 0, -np.inf, log_kernel + compute_log_constant(y, emission_parameter))


def compute_cdf(y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
    probability, failures = _compute_probability(mean, emission_parameter), emission_parameter - y
    return np.where(failures > 0, 1 - special.betainc(y + 1, failures.clip(1), probability), 1)


def compute_moments(mean: Array, emission_parameter: Any, mean_cv: Any) -> tuple[Array, Array]:
    return mean, mean * (1 - _compute_probability(mean, emission_parameter))


def sample_counts(mean: Array, emission_parameter: Any, rng: np.random.Generator) -> Array:
    probability = _compute_probability(mean, emission_parameter)
    return rng.binomial(emission_parameter.astype(np.int64), probability)
