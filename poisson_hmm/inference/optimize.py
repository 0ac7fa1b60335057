"""Maximization of a smooth function, with its curvature at the maximum."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

Array = np.ndarray
#: Maps points (point, coordinate) to their values and gradients.
Objective = Callable[[Array], tuple[Array, Array]]

# Added to the curvature, so that a flat direction gets a standard deviation of 5, not infinity.
MIN_CURVATURE = 0.04
# Finite-difference steps: absolute at first, then in standard deviations.
INITIAL_DIFFERENCE_STEP, RELATIVE_DIFFERENCE_STEP = 1e-5, 0.01
MAX_ROUNDS, MAX_EVALUATIONS_PER_ROUND = 5, 40


class Maximum(NamedTuple):
    """A local maximum, whose inverse curvature is `covariance_root @ covariance_root.T`."""

    theta: Array
    value: float
    covariance_root: Array


def _estimate_curvature(
    objective: Objective, theta: Array, difference_steps: Array
) -> tuple[float, Array, Array]:
    """Return the value, the gradient and a positive definite negative Hessian at `theta`.

    The Hessian comes from forward differences of gradients, with its eigenvalues made positive.
    """
    values, gradients = objective(np.vstack([theta, theta + np.diag(difference_steps)]))
    curvature = (gradients[0] - gradients[1:]) / difference_steps[:, None]
    scale = np.sqrt(abs(curvature.diagonal()) + MIN_CURVATURE)
    eigenvalues, eigenvectors = np.linalg.eigh(
        (curvature + curvature.T) / 2 / np.outer(scale, scale)
    )
    positive_definite = (
        (eigenvectors * np.maximum(abs(eigenvalues), 1e-12))
        @ eigenvectors.T
        * np.outer(scale, scale)
    )
    return float(values[0]), gradients[0], positive_definite + MIN_CURVATURE * np.eye(len(theta))


def _run_lbfgs(objective: Objective, start: Maximum, tolerance: float) -> Array:
    """Run L-BFGS in coordinates whitened by the curvature at `start`. Return the final point."""

    def compute_loss(step: Array) -> tuple[float, Array]:
        value, gradient = objective((start.theta + start.covariance_root @ step)[None])
        loss = min(start.value - value[0], 1e10 + abs(start.value))
        return loss, -gradient[0] @ start.covariance_root

    gradient_tolerance = np.sqrt(tolerance / len(start.theta))
    options = {
        "maxfun": MAX_EVALUATIONS_PER_ROUND,
        "gtol": gradient_tolerance,
        "ftol": tolerance * 1e-9,
        "maxcor": 25,
    }
    result = minimize(
        compute_loss, np.zeros(len(start.theta)), jac=True, method="L-BFGS-B", options=options
    )
    return start.theta + start.covariance_root @ result.x


def maximize(objective: Objective, theta: Array, tolerance: float = 0.02) -> Maximum:
    """Maximize `objective` from `theta`, until the predicted gain is below `tolerance`."""
    difference_steps, previous_value = np.full(len(theta), INITIAL_DIFFERENCE_STEP), -np.inf
    for rounds_left in range(MAX_ROUNDS, -1, -1):
        value, gradient, curvature = _estimate_curvature(objective, theta, difference_steps)
        maximum = Maximum(theta, value, np.linalg.inv(np.linalg.cholesky(curvature)).T)
        predicted_gain = np.sum((gradient @ maximum.covariance_root) ** 2) / 2
        if not (rounds_left and predicted_gain > tolerance and value > previous_value + tolerance):
            break
        theta, previous_value = _run_lbfgs(objective, maximum, tolerance), value
        difference_steps = RELATIVE_DIFFERENCE_STEP / np.sqrt(curvature.diagonal() + 1)
    return maximum
