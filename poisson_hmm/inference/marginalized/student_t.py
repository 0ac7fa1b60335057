"""The parts of a proposal: a reparameterization, and a mixture of t distributions."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
lazy from scipy.stats import multivariate_t

Array = np.ndarray

MAX_CHUNK_ELEMENTS = 50_000  # in one array, so that it stays in the cache
FUNNEL_RIDGE = 3.0  # the prior precision of the funnel coefficients
SKEW_MISFIT = 1.5  # the variance of the log weights, per squared error in a standardized power
# The candidate Box-Cox powers, for a coordinate with a standard deviation of 1.
_BOX_COX_GRID = np.array([1e-6, *np.linspace(-0.7, 0.7, 14)])


@dataclass(frozen=True, eq=False)
class Reparameterization:
    """A map from x = theta - centre to *points* that are approximately standard normal.

    The first coordinate, a log rate, is divided by exp(x @ funnel_coefficients). That removes the
    funnel of a drift, whose long-run rate is less certain when the drift is larger and slower. Each
    coordinate then becomes (exp(power x) - 1) / power, as in Box and Cox (1964), which removes the
    skewness of the log of a small rate or transition probability. Last, the inverse of `root`
    removes scales and correlations.
    """

    centre: Array
    root: Array
    funnel_coefficients: Array
    box_cox_powers: Array

    @classmethod
    def from_affine(cls, centre: Array, root: Array) -> Reparameterization:
        """Return the map that only centres and whitens."""
        return cls(centre, root, np.zeros(len(centre)), np.full(len(centre), 1e-9))

    @cached_property
    def inverse_root(self) -> Array:
        return np.linalg.inv(self.root)

    def _remove_funnel(self, theta: Array) -> Array:
        """Centre `theta`, and divide its first coordinate by the funnel's scale."""
        x = theta - self.centre
        x[:, 0] *= np.exp(-x @ self.funnel_coefficients)
        return x

    def to_points(self, theta: Array) -> Array:
        """Map `theta` to points. Both have shape (n_draws, n_parameters)."""
        return (
            np.expm1(self.box_cox_powers * self._remove_funnel(theta))
            / self.box_cox_powers
            @ self.inverse_root.T
        )

    def to_theta(self, points: Array) -> Array:
        """Map `points` back to theta, with NaN for a point outside the transform's range."""
        with np.errstate(all="ignore"):
            x = np.log1p(self.box_cox_powers * (points @ self.root.T)) / self.box_cox_powers
            x[:, 0] *= np.exp(x @ self.funnel_coefficients)
        return self.centre + x

    def compute_log_derivatives(self, theta: Array) -> Array:
        """Return the log derivative of each transformed coordinate, before whitening."""
        log_derivatives = self.box_cox_powers * self._remove_funnel(theta)
        log_derivatives[:, 0] -= (theta - self.centre) @ self.funnel_coefficients
        return log_derivatives

    def compute_log_jacobian(self, theta: Array) -> Array:
        """Return the log Jacobian determinant of `to_points`, shape (n_draws,)."""
        return self.compute_log_derivatives(theta).sum(axis=1) - np.linalg.slogdet(self.root)[1]

    def fit_to_draws(
        self, theta: Array, weights: Array, n_skewed: int, has_funnel: bool, misfit: float
    ) -> Reparameterization:
        """Fit the funnel and the powers that make the first `n_skewed` coordinates most normal.

        Each power has a normal prior at its present value, whose variance shares `misfit`, the
        variance of the log importance weights, among those coordinates.
        """
        probabilities, funnel_coefficients = weights / weights.sum(), np.zeros(len(self.centre))
        if has_funnel:  # regress the first coordinate's log magnitude on the others
            x = (theta - self.centre)[:, :n_skewed]
            predictors = x[:, 1:] - probabilities @ x[:, 1:]
            log_magnitudes = np.log(abs(x[:, 0]) + 1e-12)
            ridge = FUNNEL_RIDGE * np.eye(n_skewed - 1)
            gram_matrix = (predictors.T * weights) @ predictors + ridge
            funnel_coefficients[1:n_skewed] = np.linalg.solve(
                gram_matrix, (predictors.T * weights) @ log_magnitudes
            )
        with_funnel = replace(self, funnel_coefficients=funnel_coefficients)
        x = with_funnel._remove_funnel(theta)[:, :n_skewed]
        x -= probabilities @ x
        sd, present_powers = np.sqrt(probabilities @ x**2 + 1e-300), self.box_cox_powers[:n_skewed]
        powers = np.vstack([_BOX_COX_GRID[:, None] / sd, present_powers])
        transformed = np.expm1((powers[:, None] * x).clip(-30, 30)) / powers[:, None]
        variances = probabilities @ transformed**2 - (probabilities @ transformed) ** 2
        penalties = SKEW_MISFIT * n_skewed / misfit * ((powers - present_powers) * sd) ** 2
        best_index = (weights.sum() * np.log(variances.clip(1e-300)) + penalties).argmin(axis=0)
        best_powers = powers[best_index, np.arange(n_skewed)].clip(-1, 1)
        return replace(
            self,
            funnel_coefficients=funnel_coefficients,
            box_cox_powers=np.append(best_powers, self.box_cox_powers[n_skewed:]),
        )


@cache
def _get_standard_t(dimension: int, degrees_of_freedom: float) -> Any:
    """Return the frozen standard multivariate t distribution."""
    return multivariate_t(np.zeros(dimension), df=degrees_of_freedom)


class StudentTMixture:
    """A mixture of multivariate t distributions, each an affine map of the standard one."""

    def __init__(
        self, weights: Array, means: Array, scale_matrices: Array, degrees_of_freedom: float
    ) -> None:
        self.weights, self.means = weights / weights.sum(), means
        self.degrees_of_freedom = degrees_of_freedom
        self.standard_t = _get_standard_t(means.shape[1], degrees_of_freedom)
        self.roots = np.linalg.cholesky(scale_matrices)
        self.whitening = np.linalg.inv(self.roots).swapaxes(1, 2)
        self.log_peaks = np.log(self.weights) - np.linalg.slogdet(self.roots)[1]
        self.log_peaks += self.standard_t.logpdf(np.zeros(means.shape[1]))

    def compute_log_joint(self, points: Array) -> Array:
        """Return log p(component, point), shape (component, point)."""
        whitened = (points - self.means[:, None]) @ self.whitening
        squared_radii = np.einsum("cpi,cpi->cp", whitened, whitened)
        exponent = (self.degrees_of_freedom + points.shape[1]) / 2
        log_decay = exponent * np.log(1 + squared_radii / self.degrees_of_freedom)
        return self.log_peaks[:, None] - log_decay

    def compute_log_density(self, points: Array) -> Array:
        """Return the mixture's log density at `points`, shape (point,)."""
        chunk_size = max(1, MAX_CHUNK_ELEMENTS // self.means.size)
        chunks = []
        for start in range(0, len(points), chunk_size):
            log_joint = self.compute_log_joint(points[start : start + chunk_size])
            maximum = log_joint.max(axis=0)
            chunks.append(maximum + np.log(np.exp(log_joint - maximum).sum(axis=0)))
        return np.concatenate(chunks)

    def draw_samples(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw `n_draws` points, grouped by component rather than shuffled."""
        standard_draws = self.standard_t.rvs(n_draws, random_state=rng).reshape(
            n_draws, self.means.shape[1]
        )
        by_component = np.split(
            standard_draws, rng.multinomial(n_draws, self.weights).cumsum()[:-1]
        )
        return np.vstack(
            [
                mean + x @ root.T
                for mean, x, root in zip(self.means, by_component, self.roots, strict=True)
            ]
        )
