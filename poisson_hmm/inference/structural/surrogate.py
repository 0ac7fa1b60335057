"""A cheap approximation to the posterior of the variance parameters, which exact values refine.

Whittle's likelihood of a stationary series is a weighted sum of log f and 1 / f over frequencies,
where f is the spectral density. Those terms follow the ridges along which one variance replaces
another. They are the regressors of a Bayesian regression on the exact log-likelihood, and Whittle's
weights are the prior means of its coefficients.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poisson_hmm.inference.structural.approximation import Approximation
from poisson_hmm.inference.structural.newton import Derivatives
from poisson_hmm.model.structure import SLOPE_DAMPING

Array = np.ndarray

N_LOW_BANDS, HIGH_BAND_EDGES = 7, (0.45, 0.7, 1.0)  # of frequencies, in units of pi
HARMONIC_BAND_EDGES = (2, 3, 4, 5, 7, 10, 15, 23, 35, 54)
#: The spectrum is computed for a precise, calm row and for the opposite, with these weights.
ROW_QUANTILES, ROW_SHARES = (0.3, 0.9), (0.75, 0.25)
RESOLUTIONS = (0.1, 1.0, 10.0)  # at which any other variance may saturate, relative to its mode
ERROR_SD = 0.3  # of the regression, in log density
FULL_WEIGHT_RANGE = 3.0  # in log density: a point that is lower by more gets less weight
DIFFERENCE_STEP = 1e-4
_NON_SPECTRAL = ("season_walk_sd", "holiday_sd", "series_sd")


class _Regressors(NamedTuple):
    """Some regressors (regressor, draw), and the prior mean and sd of their coefficients."""

    values: Array
    mean: Array | float
    sd: Array | float


class _HarmonicBands(NamedTuple):
    """The harmonics of one cycle in bands, with the statistics of each band as arrays (band, 1)."""

    n_columns: Array
    log_number: Array
    squared_z: Array
    information: Array
    walk_weight: Array  # the variance of the mean of its random walk, for a unit `season_walk_sd`


def _pool_harmonics(approximation: Approximation) -> Iterator[_HarmonicBands]:
    """Yield the harmonics of each cycle."""
    design, baseline = approximation.design, approximation.design.spec.baseline
    score, information = approximation.regression.compute_column_statistics()
    walk_weight = np.zeros(len(score))
    walk_weight[design.evolving_columns] = baseline.span / 3
    by_column = (
        np.log(design.column_harmonic),
        score**2 / np.maximum(information, 1e-9),
        information,
        walk_weight / design.column_harmonic**2,
    )
    bands = np.digitize(design.column_harmonic, HARMONIC_BAND_EDGES)
    for cycle in range(len(baseline.cycles)):
        columns = np.flatnonzero(design.column_cycle == cycle)
        _, index, sizes = np.unique(bands[columns], return_inverse=True, return_counts=True)
        means = (np.bincount(index, x[columns]) / sizes for x in by_column)
        yield _HarmonicBands(*(x[:, None] for x in (sizes, *means)))


class Surrogate:
    """The log posterior of theta, up to a constant. It starts with the exact gradient at the mode.

    `covariance` is that of Laplace's approximation.
    """

    def __init__(self, approximation: Approximation) -> None:
        design, sites, mode = approximation.design, approximation.sites, approximation.theta
        self.design, self._mode = design, mode.clip(*design.theta_limits)
        self._mode_log_likelihood = approximation.regression.log_likelihood[0]
        rows = ~np.isnan(approximation.counts.values)
        self._row_values = np.quantile(np.array(sites[1:])[:, rows], ROW_QUANTILES, axis=1)
        lowest = 1 / max(design.spec.baseline.span, 8)
        edges = np.append(np.geomspace(lowest, 0.25, N_LOW_BANDS + 1), HIGH_BAND_EDGES)
        self._cosines = np.cos(np.pi * np.sqrt(edges[1:] * edges[:-1]))[:, None]
        self._band_sizes = rows.sum() * np.diff(edges)
        self._harmonics = list(_pool_harmonics(approximation))

        derivatives = Derivatives(approximation.regression)
        self.covariance = np.linalg.inv(derivatives.curvature)
        self._is_other = np.array([name in _NON_SPECTRAL for name, _ in design.labels])
        self._other_curvature = (derivatives.curvature.diagonal() - design.prior[1] ** -2)[
            self._is_other
        ]
        self._mode_spectra = self._compute_spectra(design.to_parameters(self._mode[None]))

        shifted = self._mode + DIFFERENCE_STEP * np.eye(len(mode) + 1, len(mode), -1)
        groups = list(self._iter_regressors(shifted))
        values = np.vstack([x.values for x in groups])
        mean, sd = np.hstack([np.broadcast_arrays(x.values[:, 0], *x[1:])[1:] for x in groups])
        self._origin, self._precision = values[:, :1], np.diag(sd**-2)
        self._precision_mean = mean / sd**2
        slopes = (values[:, 1:] - self._origin) / DIFFERENCE_STEP
        gradient = derivatives.gradient + (self._mode - design.prior[0]) / design.prior[1] ** 2
        self._condition(slopes, gradient, self.covariance.diagonal() / ERROR_SD**2)

    def _condition(self, regressors: Array, targets: Array, weights: Array) -> None:
        """Update the coefficients with `targets`, whose precisions are `weights`."""
        self._precision += (regressors * weights) @ regressors.T
        self._precision_mean += regressors @ (weights * targets)
        self._coefficients = np.linalg.solve(self._precision, self._precision_mean)

    def add_observations(self, theta: Array, log_likelihood: Array) -> None:
        """Refine the surrogate with the exact `log_likelihood` at `theta` (draw, coordinate)."""
        targets = log_likelihood - self._mode_log_likelihood
        regressors = np.vstack([x.values for x in self._iter_regressors(theta)]) - self._origin
        error = self._coefficients @ regressors - targets
        self._condition(regressors, targets, (ERROR_SD * np.maximum(error / 2, 1)) ** -2)

    def _compute_spectra(self, parameters: dict[str, Array]) -> list[Array]:
        """Return the spectral density (band, draw) of the sites at each of ROW_QUANTILES."""

        def compute_ar_gain(root: Array | float) -> Array:
            return 1 / (1 + root**2 - 2 * root * self._cosines)

        level = transient = np.zeros(self._cosines.shape)
        if self.design.structure.has_drift:
            slope = parameters["slope_sd"] ** 2 * compute_ar_gain(SLOPE_DAMPING)
            level = (parameters["level_sd"] ** 2 + slope) * compute_ar_gain(1.0)
            transient = parameters["transient_sd"] ** 2 * compute_ar_gain(parameters["momentum"])
            transient *= compute_ar_gain(parameters["persistence"])
        noise, count_noise = (parameters.get(x, 0.0) ** 2 for x in ("noise_sd", "count_noise_sd"))
        return [
            variance + noise + inverse_mean * count_noise + level + multiplier * transient
            for variance, inverse_mean, multiplier in self._row_values
        ]

    def _iter_season_regressors(self, parameters: dict[str, Array]) -> Iterator[_Regressors]:
        """Yield the log-likelihood of each band of harmonics, as if they were independent.

        A random walk can replace a harmonic's fixed coefficient, so their variances add.
        """
        for cycle, bands in enumerate(self._harmonics):
            falloff = np.exp(-2 * parameters["season_decay"][:, cycle] * bands.log_number)
            variance = parameters["season_sd"][:, cycle] ** 2 * falloff
            if "season_walk_sd" in parameters:
                variance += parameters["season_walk_sd"][:, cycle] ** 2 * bands.walk_weight
            shrinkage = 1 + variance * bands.information
            terms = bands.n_columns * (bands.squared_z / shrinkage + np.log(shrinkage))
            yield _Regressors(-terms / 2, 1.0, 0.3)

    def _iter_regressors(self, theta: Array) -> Iterator[_Regressors]:
        """Yield the regressors at `theta`, shape (draw, coordinate)."""
        theta = theta.clip(*self.design.theta_limits)
        parameters, shifts = self.design.to_parameters(theta), (theta - self._mode).T
        spectra = zip(self._compute_spectra(parameters), self._mode_spectra, strict=True)
        for share, (spectrum, at_mode) in zip(ROW_SHARES, spectra, strict=True):
            ratio, weights = at_mode / spectrum, share * self._band_sizes / 2
            yield _Regressors(ratio - np.log(ratio), -weights, 0.3 * weights + 0.1)
            yield _Regressors(ratio, 0.0, np.sqrt(weights))
        yield from self._iter_season_regressors(parameters)

        # The likelihood of any other variance is about quadratic in its standard deviation.
        ratio, weights = np.exp(shifts[self._is_other]), self._other_curvature / 2
        yield _Regressors((ratio - 1) ** 2, -weights, 0.3 * weights + 1e-6)
        for resolution in RESOLUTIONS:
            total = 1 + resolution * ratio**2
            yield _Regressors(np.vstack([np.log(total), 1 / total]), 0.0, 1.0)
        bounded = np.tanh(shifts / (3 * np.sqrt(self.covariance.diagonal()))[:, None])
        yield _Regressors(bounded, 0.0, 0.5)
        for index, row in enumerate(bounded):
            yield _Regressors(row * bounded[index:], 0.0, 1.0)

    def compute_log_density(self, theta: Array) -> Array:
        """Return the fitted log posterior at `theta`, up to a constant, shape (draw,)."""
        log_density, start = self.design.compute_log_prior(theta), 0
        for values, *_ in self._iter_regressors(theta):
            log_density += self._coefficients[start : start + len(values)] @ values
            start += len(values)
        return log_density
