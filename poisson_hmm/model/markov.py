"""Stationary distributions and dwell times of Markov chains.

`stationary` and `mean_dwell` take a Model, a Fit, a transition matrix or a stack of matrices.
"""

from typing import Any

import numpy as np

from poisson_hmm.limits import InputError
from poisson_hmm.model.validation import SUM_TOLERANCE

# Floor for probabilities that underflowed to zero. It keeps the stationary distribution unique.
_MIN_TRANSITION_PROBABILITY = 1e-150
# The probability of a restart from the initial distribution, which outweighs that floor.
_RESTART_PROBABILITY = 1e-100


def _validate_transition(source: Any) -> np.ndarray:
    """Return `source`, or its `transition`, as row-stochastic matrices, shape (..., from, to)."""
    Q = np.asarray(getattr(source, "transition", source), dtype=float)
    if Q.ndim < 2 or Q.shape[-2] != Q.shape[-1] or np.any(abs(Q.sum(axis=-1) - 1) > SUM_TOLERANCE):
        raise InputError(
            f"transition, of shape {Q.shape}, is not a transition matrix. Give a square matrix "
            "(from, to) whose rows sum to 1."
        )
    return Q


def stationary(transition: Any) -> np.ndarray:
    """Return the stationary distribution (long-run share of each state), shape (..., state).

    If several states or groups of states absorb, it depends on the first state. A Model or a Fit
    supplies that distribution, and a bare matrix gets the uniform one.
    """
    matrices = _validate_transition(transition)
    uniform = np.full(matrices.shape[-1], 1 / matrices.shape[-1])
    parameters = getattr(transition, "ordered", transition)
    return compute_long_run_shares(matrices, getattr(parameters, "initial", uniform))


def compute_long_run_shares(transition: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """Return the limiting share of time in each state, from the distribution `initial`.

    That is the stationary distribution of a chain that very rarely restarts from `initial`. It is
    found by the elimination of Grassmann, Taksar and Heyman, which has no subtraction and so stays
    accurate for nearly absorbing states.
    """
    restarts = _RESTART_PROBABILITY * initial[..., None, :]
    reduced = np.maximum(transition + restarts, _MIN_TRANSITION_PROBABILITY)
    n_states = reduced.shape[-1]
    for k in range(n_states - 1, 0, -1):
        reduced[..., :k, k] /= reduced[..., k, :k].sum(axis=-1, keepdims=True)
        reduced[..., :k, :k] += reduced[..., :k, k, None] * reduced[..., None, k, :k]
    shares = np.zeros(reduced.shape[:-1])
    shares[..., 0] = 1
    for k in range(1, n_states):
        shares[..., k] = (shares[..., :k] * reduced[..., :k, k]).sum(axis=-1)
        shares /= shares.sum(axis=-1, keepdims=True)
    return shares


def compute_stationary_gradient(transition: np.ndarray, initial_counts: np.ndarray) -> np.ndarray:
    """Return the gradient of `initial_counts @ log(pi)` in each log transition probability.

    pi is the stationary distribution, and d pi = pi dQ (I - Q + 1)^-1. The result, shape (from,
    to), adds to the expected transition counts in the log-likelihood gradient.
    """
    shares = stationary(transition)
    adjoint = np.linalg.pinv(np.eye(len(shares)) - transition + 1) @ (initial_counts / shares)
    return transition * np.outer(shares, adjoint)


def mean_dwell(transition: Any) -> np.ndarray:
    """Return the mean number of steps per visit to each state, 1 / (1 - q_kk)."""
    transition = _validate_transition(transition)
    exit_probability = (transition * (1 - np.eye(transition.shape[-1]))).sum(axis=-1)
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / exit_probability
