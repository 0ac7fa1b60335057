"""Newton's method for the variance parameters, with the average information as the curvature.

With V the covariance of the sites z and G its inverse, the average of the observed and the expected
information is w'Gw / 2, where w has a column (dV / dtheta) Gz for each coordinate (Gilmour,
Thompson and Cullis 1995). The derivatives of the system matrices are finite differences, which cost
no run of the filter, so a new variance needs no code here.
"""

from functools import cached_property

import numpy as np

from poisson_hmm.inference.structural.design import run_filter
from poisson_hmm.inference.structural.regression import Regression
from poisson_hmm.kernels import state_covariance
from poisson_hmm.kernels.state_space import N_CORE_STATES, SHOCK, StateSpace

Array = np.ndarray

DIFFERENCE_STEP = 1e-5
MAX_STEPS, MAX_HALVINGS, TOLERANCE = 12, 4, 0.15  # the tolerance is a gain in log density
MAX_STEP_LENGTH = 0.75  # in prior sds, for any coordinate


def _compute_slopes(values: Array) -> Array:
    """Return the derivatives, from `values` at theta and then at each of its shifts."""
    return (values[1:] - values[0]) / DIFFERENCE_STEP


def _compute_root_slopes(model: StateSpace, scores: Array) -> Array:
    """Return the log-likelihood's derivatives along draws of `model` that shift the transient."""
    n_draws, n_rows = model.observation_variance.shape
    variance = run_filter(model, np.empty((n_draws, n_rows, 0))).signal_variance
    forms, memory = np.empty(n_draws), np.empty((N_CORE_STATES, scores.shape[1]))
    state_covariance.sum_transient_forms(model, scores, memory, forms)
    log_variance = np.log(variance + model.observation_variance)
    return (_compute_slopes(forms) - _compute_slopes(log_variance).sum(axis=1)) / 2


class Derivatives:
    """The derivatives of the log posterior density of theta, at the first draw of `regression`."""

    def __init__(self, regression: Regression) -> None:
        self._regression, design = regression, regression.design
        theta = regression.theta[0].clip(*design.theta_limits)
        shifted = theta + DIFFERENCE_STEP * np.eye(len(theta) + 1, len(theta), -1)
        parameters = design.to_parameters(shifted)
        self._model = design.build_model(parameters, regression.sites)
        self._log_sd_slopes = _compute_slopes(np.log(design.compute_coefficient_sd(parameters)))
        self._noise_slopes = _compute_slopes(
            design.compute_noise_variance(parameters, regression.sites.inverse_mean)
        )
        mean, sd = design.prior
        self._prior_gradient = (mean - regression.theta[0]) / sd**2

    @cached_property
    def gradient(self) -> Array:
        """The gradient, shape (coordinate,).

        The derivative in any variance is (score² - information) / 2 (Koopman and Shephard 1992).
        """
        regression, model = self._regression, self._model
        smoothed, n_rows = regression.smoothed, len(regression.design)
        by_state = (smoothed.state_score[0] ** 2 - smoothed.state_information[0]) / 2
        by_state[:n_rows, SHOCK] *= model.shock_multiplier[0]
        second_moments = regression.coefficients[0] ** 2 + np.vecdot(
            regression.covariance_root, regression.covariance_root
        )
        gradient = (
            _compute_slopes(model.innovation_variance) @ by_state[:n_rows].sum(axis=0)
            + _compute_slopes(model.initial_variance) @ by_state[n_rows:].sum(axis=0)
            + self._noise_slopes @ (regression.row_score**2 - regression.row_information) / 2
            + self._log_sd_slopes @ (second_moments / regression.prior_sd[0] ** 2 - 1)
        )
        if len(roots := np.flatnonzero(_compute_slopes(model.decay).any(axis=1))):
            by_draw = (array[[0, *roots + 1]] for array in model[2:])
            shifted = StateSpace(model.loadings, model.bounds, *by_draw)
            gradient[roots] = _compute_root_slopes(shifted, smoothed.scores[0])
        return gradient + self._prior_gradient

    @cached_property
    def curvature(self) -> Array:
        """A positive definite approximation to the negative Hessian near the mode."""
        regression, model, design = self._regression, self._model, self._regression.design
        score, products = regression.row_score.copy(), np.empty(model.observation_variance.shape)
        memory = np.empty((model.loadings.shape[1], 1)), np.empty(model.loadings.shape)
        state_covariance.multiply_covariance(model, score, *memory, products)
        columns = _compute_slopes(products) + self._noise_slopes * score
        shifts = 2 * self._log_sd_slopes * regression.coefficients[0]
        columns += shifts[:, 1:] @ design.terms.matrix
        # The second derivative of a variance in its log sd adds twice the likelihood's gradient,
        # which at the mode is minus the prior's.
        diagonal = design.prior[1] ** -2 + 2 * design.is_log_sd * self._prior_gradient.clip(0)
        return regression.score_columns(columns.T)[1] / 2 + np.diag(diagonal)


def _compute_log_density(regression: Regression) -> float:
    log_prior = regression.design.compute_log_prior(regression.theta[0])
    return float(regression.log_likelihood[0] + log_prior)


def maximize_variances(regression: Regression, is_free: Array) -> Regression:
    """Return the regression on the same sites at the mode of the coordinates that `is_free`."""
    design, sites = regression.design, regression.sites
    covariance, free = np.zeros((len(is_free),) * 2), np.ix_(is_free, is_free)
    for n_steps in range(MAX_STEPS):
        derivatives = Derivatives(regression)
        gradient = derivatives.gradient
        if n_steps and gradient @ covariance @ gradient / 2 < TOLERANCE:
            break  # by the last step's curvature, which saves computing this one
        covariance[free] = np.linalg.inv(derivatives.curvature[free])
        del derivatives  # it holds a model for each coordinate
        if (step := covariance @ gradient) @ gradient / 2 < TOLERANCE:
            break
        step *= min(1, MAX_STEP_LENGTH / abs(step / design.prior[1]).max())
        for n_halvings in range(MAX_HALVINGS + 1):
            theta = (regression.theta + step / 2**n_halvings).clip(*design.theta_limits)
            trial = Regression(design, sites, theta)
            if (gain := _compute_log_density(trial) - _compute_log_density(regression)) > 0:
                regression.release_smoother()
                regression = trial
                break
        if gain < TOLERANCE:
            break
    return regression
