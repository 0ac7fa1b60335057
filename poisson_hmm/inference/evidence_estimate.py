"""The `Evidence` record, and its estimation from importance weights."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp

# Below this effective sample size, the variance of the weights cannot be estimated reliably.
MIN_IMPORTANCE_ESS = 30


@dataclass(frozen=True)
class Evidence:
    """log p(y), and its Monte Carlo standard error.

    An estimate that is not `reliable` may be too low by more than its error suggests.
    """

    value: float
    error: float
    reliable: bool
    method: str

    def probability_against(self, other: Evidence) -> tuple[float, float]:
        """Return the posterior probability against `other` at equal prior odds, and its error."""
        probability = float(expit(self.value - other.value))
        return probability, probability * (1 - probability) * float(
            np.hypot(self.error, other.error)
        )

    def __repr__(self) -> str:
        caveat = "" if self.reliable else ", NOT reliable"
        return f"log evidence {self.value:.3f} ± {self.error:.3f} ({self.method}{caveat})"


def compute_relative_ess(log_weights: np.ndarray) -> np.ndarray:
    """Return the effective sample size over the number of weights, along the last axis."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return np.nan_to_num(weights.mean(axis=-1) ** 2 / (weights**2).mean(axis=-1), nan=1e-9)


def estimate_evidence_from_weights(log_weights: np.ndarray) -> Evidence:
    """Return the log of the mean of independent importance weights, with its standard error."""
    n_weights, relative_ess = len(log_weights), float(compute_relative_ess(log_weights))
    error = float(np.sqrt(max(1 / relative_ess - 1, 0) / n_weights))
    reliable = relative_ess * n_weights >= MIN_IMPORTANCE_ESS and relative_ess >= 0.02
    value = float(logsumexp(log_weights) - np.log(n_weights))
    return Evidence(value, error, reliable, "importance sampling")
