"""The Gaussian likelihood of the sites, with the states and the coefficients integrated out."""

from functools import cached_property

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrs, dtrtri, dtrtrs

from poisson_hmm.inference.structural.design import (
    MISSING_VARIANCE,
    Design,
    Sites,
    run_filter,
    run_smoother,
)
from poisson_hmm.kernels.state_space import Smoothed

Array = np.ndarray


class Regression:
    """The generalised least-squares fit of the sites, for each row of `theta` (draw, coordinate).

    `log_likelihood` has shape (draw,). `coefficients` (draw, p) is the posterior mean, with the
    intercept measured from its prior mean. The other results are those of the first draw.
    """

    def __init__(self, design: Design, sites: Sites, theta: Array) -> None:
        self.design, self.sites, self.theta = design, sites, theta
        self.parameters = design.to_parameters(theta.clip(*design.theta_limits))
        self.model = design.build_model(self.parameters, sites)
        self.prior_sd = sd = design.compute_coefficient_sd(self.parameters)

        data = design.columns[None].repeat(len(theta), axis=0)
        data[..., -1] = sites.value - design.terms.offset - design.structure.intercept_prior[0]
        weighted, self.gain, signal_variance, *_ = run_filter(self.model, data)
        variance = signal_variance + self.model.observation_variance
        self._weighted, self._inverse_sd = weighted, 1 / np.sqrt(variance)
        weighted *= self._inverse_sd[..., None]
        products = weighted.mT @ weighted

        precision = products[:, :-1, :-1] * sd[:, :, None] * sd[:, None] + np.eye(sd.shape[1])
        self._factor = np.linalg.cholesky(precision)
        standardised = np.array(
            [
                dpotrs(factor.T, right_side)[0]
                for factor, right_side in zip(self._factor, products[:, :-1, -1] * sd, strict=True)
            ]
        )
        self.coefficients = sd * standardised
        self._errors = weighted[..., -1] - np.matvec(weighted[..., :-1], self.coefficients)
        terms = self._errors**2 + np.log(2 * np.pi * variance)
        self.log_likelihood = -(
            terms @ (sites.variance < MISSING_VARIANCE) + (standardised**2).sum(axis=1)
        ) / 2 - np.log(self._factor.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def draw_coefficients(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Return posterior draws of the coefficients, shape (row of `theta`, `n_draws`, p)."""
        deviates = rng.standard_normal((*self.coefficients.shape, n_draws))
        offsets = [dtrtrs(x.T, y)[0].T for x, y in zip(self._factor, deviates, strict=True)]
        return self.coefficients[:, None] + self.prior_sd[:, None] * np.array(offsets)

    @property
    def standardised_errors(self) -> Array:
        """The one-step prediction errors over their standard deviations, shape (row,)."""
        return self._errors[0]

    @cached_property
    def covariance_root(self) -> Array:
        """R, shape (p, p), such that R @ R.T is the posterior covariance of the coefficients."""
        return self.prior_sd[0, :, None] * dtrtri(self._factor[0].T)[0]

    @cached_property
    def smoothed(self) -> Smoothed:
        """The smoother's output for the whitened regression columns, and then for the residual."""
        transform = np.zeros((len(self.covariance_root) + 1,) * 2)
        transform[:-1, :-1], transform[:, -1] = self.covariance_root, [*-self.coefficients[0], 1]
        scores = self._weighted[0] * self._inverse_sd[0, :, None]
        scores = dtrmm(1.0, transform.T, scores.T, lower=True, overwrite_b=True).T
        return run_smoother(self.model, self.gain[:1], scores[None], self._inverse_sd[:1] ** 2)

    def release_smoother(self) -> None:
        """Free `smoothed`, which is most of the memory. It is recomputed if it is needed again."""
        vars(self).pop("smoothed", None)

    @property
    def row_score(self) -> Array:
        """The score of a shift in each row, shape (row,)."""
        return self.smoothed.scores[0, :, -1]

    @cached_property
    def row_information(self) -> Array:
        """The information on a shift in each row, which is its leave-one-out precision."""
        columns = self.smoothed.scores[0, :, :-1]
        return np.maximum(self.smoothed.precision[0] - np.vecdot(columns, columns), 1e-12)

    def compute_column_statistics(self) -> tuple[Array, Array]:
        """Return each column's score and information (p,) in the model that lacks that column."""
        variance = (self.covariance_root**2).sum(axis=1)
        information = np.maximum(1 / variance - self.prior_sd[0] ** -2, 0)
        return self.coefficients[0] / variance, information

    def score_columns(self, columns: Array) -> tuple[Array, Array]:
        """Return the scores and the information matrix of the further `columns` (row, column)."""
        filtered = run_filter(self.model, columns[None].copy())
        weighted = filtered.residuals[0] * self._inverse_sd[0, :, None]
        sums = columns.T @ self.smoothed.scores[0]
        return sums[:, -1], weighted.T @ weighted - sums[:, :-1] @ sums[:, :-1].T


def compute_log_bayes_factor(score: Array, information: Array, prior_sd: Array | float) -> Array:
    """Return the log Bayes factor of a column whose coefficient is Normal(0, prior_sd²)."""
    shrinkage = 1 + prior_sd**2 * np.maximum(information, 0)
    return ((score * prior_sd) ** 2 / shrinkage - np.log(shrinkage)) / 2
