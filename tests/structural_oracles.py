"""The structural model as dense T by T covariance matrices, with no Kalman recursion.

Only the model's definition is imported from the library: its constants and its priors.
"""

import itertools

import numpy as np
from scipy import linalg, special, stats

from poisson_hmm.model.structure import (
    DISTURBANCE_TRANSITION,
    DISTURBED_MULTIPLIER,
    MAX_DISTURBED_VARIANCE,
    N_EVOLVING_HARMONICS,
    SLOPE_DAMPING,
)

INVERSE_LINKS = {"log": np.exp, "logit": special.expit, "none": np.asarray}
DISTURBANCE_START = np.linalg.matrix_power(DISTURBANCE_TRANSITION, 10_000)[0]


def get_theta_prior(spec):
    """Return the prior mean and sd of the unconstrained variance parameters."""
    specs = spec.structure.build_parameter_specs(spec.baseline)
    return np.transpose([(x.mean, x.sd) for x in specs for _ in range(x.size)])


def to_parameters(spec, theta):
    """Return the variance parameters at `theta`, by name."""
    specs = spec.structure.build_parameter_specs(spec.baseline)
    parts = np.split(np.asarray(theta), np.cumsum([x.size for x in specs])[:-1])
    return {
        x.name: INVERSE_LINKS[x.link](part if x.axes else part[0])
        for x, part in zip(specs, parts, strict=True)
    }


def get_multipliers(spec, theta, path):
    """Return the factor on the transient's innovation variance along a path of 0 and 1."""
    variance = to_parameters(spec, theta).get("transient_sd", 1.0) ** 2
    added = 1 / (1 / ((DISTURBED_MULTIPLIER - 1) * variance) + 1 / MAX_DISTURBED_VARIANCE)
    return 1 + np.array(path) * added / variance


def build_event_column(counts, event):
    """Return the column of `event` at the rows of `counts`."""
    times = counts.time_indices
    applies = (times >= event.start) & (times < (np.inf if event.stop is None else event.stop))
    if event.series is not None:
        applies &= np.asarray(counts.series) == event.series
    if event.weekdays:
        applies &= np.isin(counts.index.day_of_week, event.weekdays)
    return event.scale * applies


def build_impulse_response(coefficient, n_steps):
    """Return the matrix that maps innovations to an AR(1) that starts from 0."""
    return np.tril(linalg.toeplitz(coefficient ** np.arange(n_steps, dtype=float)))


class DenseModel:
    """The prior of the log mean of `spec` at the rows of `counts`, given `theta`.

    `multiplier` (row,) scales the transient's innovation variance. `level`, `transient`, `walks`
    and `regression` are covariance matrices, and `columns` (row, p) starts with the intercept.
    """

    def __init__(self, counts, spec, theta, multiplier=1.0):
        self.counts, self.spec, self.parameters = counts, spec, to_parameters(spec, theta)
        multiplier = np.broadcast_to(multiplier, len(counts))
        series_rows = list(itertools.starmap(slice, itertools.pairwise(counts.bounds)))
        self.level = linalg.block_diag(*(self._build_level(x.stop - x.start) for x in series_rows))
        self.transient = linalg.block_diag(
            *(self._build_transient(multiplier[rows]) for rows in series_rows)
        )
        self._build_columns(
            linalg.block_diag(*(self._build_walk(x.stop - x.start) for x in series_rows))
        )
        self.regression = (self.columns * self.column_sd**2) @ self.columns.T
        self.latent = self.level + self.transient + self.walks
        self.offset = np.zeros(len(counts)) if counts.exposure is None else np.log(counts.exposure)
        self.mean = self.offset + spec.structure.intercept_prior[0]

    @staticmethod
    def _build_walk(n_steps):
        return np.minimum.outer(*[np.arange(1.0, n_steps + 1)] * 2)

    def _build_level(self, n_steps):
        level_sd, slope_sd, series_sd = (
            self.parameters.get(name, 0) for name in ("level_sd", "slope_sd", "series_sd")
        )
        slope = slope_sd**2 * linalg.toeplitz(SLOPE_DAMPING ** np.arange(n_steps))
        integrated_slope = slope.cumsum(axis=0).cumsum(axis=1) / (1 - SLOPE_DAMPING**2)
        return series_sd**2 + level_sd**2 * self._build_walk(n_steps) + integrated_slope

    def _build_transient(self, multiplier):
        """x[t] = persistence * x[t - 1] + shock[t], where the shock is an AR(1) in `momentum`.

        One step before the first row, the two terms are independent, with their calm variances.
        """
        if not self.spec.structure.has_drift:
            return np.zeros((len(multiplier), len(multiplier)))
        persistence, momentum = self.parameters["persistence"], self.parameters["momentum"]
        companion = np.array([[persistence + momentum, -persistence * momentum], [1, 0]])
        stationary_variance = linalg.solve_discrete_lyapunov(companion, np.diag([1.0, 0]))[0, 0]
        outer, inner = (
            build_impulse_response(root, len(multiplier) + 1) for root in (persistence, momentum)
        )
        shock = (inner * [1 / (1 - momentum**2), *multiplier]) @ inner.T
        shock[0, 0] += persistence**2 * stationary_variance
        return self.parameters["transient_sd"] ** 2 * (outer @ shock @ outer.T)[1:, 1:]

    def _build_columns(self, walk):
        baseline, parameters, times = self.spec.baseline, self.parameters, self.counts.time_indices
        columns = [(np.ones(len(times)), self.spec.structure.intercept_prior[1])]
        if baseline.trend:
            columns.append((2 * times / (baseline.span - 1) - 1, 1))
        self.walks = np.zeros_like(walk)
        for index, cycle in enumerate(baseline.cycles):
            for harmonic in cycle.harmonics:
                sd = parameters["season_sd"][index] / harmonic ** parameters["season_decay"][index]
                angle = 2 * np.pi * harmonic * times / cycle.period
                columns.append((np.cos(angle), sd))
                if 2 * harmonic != cycle.period:
                    columns.append((np.sin(angle), sd))
                if self.spec.structure.has_drift and harmonic <= N_EVOLVING_HARMONICS[index > 0]:
                    variance = (parameters["season_walk_sd"][index] / harmonic) ** 2
                    self.walks += variance * walk * np.cos(np.subtract.outer(angle, angle))
        holidays = baseline.build_terms(self.counts).matrix[len(columns) - 1 :][
            : len(baseline.dates)
        ]
        self.is_holiday = holidays.any(axis=0)
        columns += [(column, 1) for column in holidays]
        columns += [(build_event_column(self.counts, event), 1) for event in baseline.events]
        self.columns = np.transpose([column for column, _ in columns])
        self.column_sd = np.array([sd for _, sd in columns], dtype=float)

    def compute_noise_variance(self, inverse_mean=0.0):
        """Return the variance (row,) of the independent noise."""
        weights = {"noise_sd": 1, "count_noise_sd": inverse_mean, "holiday_sd": self.is_holiday}
        return sum(self.parameters.get(name, 0) ** 2 * x for name, x in weights.items())

    def compute_covariance(self, inverse_mean=0.0):
        """Return the prior covariance of the log mean, with the coefficients integrated out."""
        return self.regression + self.latent + np.diag(self.compute_noise_variance(inverse_mean))


def compute_gaussian_log_likelihood(counts, spec, theta, sites):
    """Return the log density of the sites' values at the rows that have a count."""
    model, rows = DenseModel(counts, spec, theta, sites.shock_multiplier), ~np.isnan(counts.values)
    covariance = model.compute_covariance(sites.inverse_mean) + np.diag(sites.variance)
    return stats.multivariate_normal.logpdf(
        sites.value[rows], model.mean[rows], covariance[rows][:, rows]
    )


def integrate_tilted_moments(y, mean, variance):
    """Return log p(y), and the posterior mean and variance of the log mean, on a fine grid."""
    low, high = min(mean, np.log(y + 0.5)), max(mean, np.log(y + 0.5))
    low, high = low - 12 * np.sqrt(variance), high + 12 * np.sqrt(variance)
    for _ in range(3):  # each pass narrows the grid to the region with mass
        x, spacing = np.linspace(low, high, 20_001, retstep=True)
        log_density = stats.poisson.logpmf(y, np.exp(x))
        log_density += stats.norm.logpdf(x, mean, np.sqrt(variance))
        support = x[log_density > log_density.max() - 40]
        low, high = support[0] - spacing, support[-1] + spacing
    weights = special.softmax(log_density)
    posterior_mean = weights @ x
    log_evidence = special.logsumexp(log_density) + np.log(spacing)
    return log_evidence, posterior_mean, weights @ (x - posterior_mean) ** 2


def integrate_poisson_likelihood(y, mean, covariance, n_points=2**13):
    """Return log p(y) for Poisson counts whose log means are Normal(`mean`, `covariance`).

    This is quasi-Monte Carlo quadrature under a Student t proposal around the mode.
    """
    rows = ~np.isnan(y)
    y, mean, covariance = y[rows], mean[rows], covariance[rows][:, rows]
    precision, mode = np.linalg.inv(covariance), np.log(y + 0.5)
    for _ in range(50):
        hessian = precision + np.diag(np.exp(mode))
        mode += np.linalg.solve(hessian, y - np.exp(mode) - precision @ (mode - mean)).clip(-1, 1)
    root = np.linalg.cholesky(np.linalg.inv(hessian))
    deviates = stats.t.ppf(stats.qmc.Sobol(len(y), rng=0).random(n_points), 8)
    x = mode + deviates @ root.T
    log_weights = stats.poisson.logpmf(y, np.exp(x)).sum(axis=1)
    log_weights += stats.multivariate_normal.logpdf(x, mean, covariance)
    log_weights += np.log(root.diagonal()).sum() - stats.t.logpdf(deviates, 8).sum(axis=1)
    return special.logsumexp(log_weights) - np.log(n_points)


def enumerate_disturbance(counts, spec, theta):
    """Return log p(counts | theta) and P(disturbed) (row,) of one series, over all chain paths."""
    paths = np.array(list(itertools.product([0, 1], repeat=len(counts))))
    log_joints = np.log(DISTURBANCE_START[paths[:, 0]])
    log_joints += np.log(DISTURBANCE_TRANSITION[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    for index, path in enumerate(paths):
        model = DenseModel(counts, spec, theta, get_multipliers(spec, theta, path))
        log_joints[index] += integrate_poisson_likelihood(
            counts.values, model.mean, model.compute_covariance(), 2**9
        )
    return special.logsumexp(log_joints), special.softmax(log_joints) @ paths


def simulate_from_prior(counts, spec, rng):
    """Return the parameters by name, and the log means at the rows of `counts` (one series)."""
    theta, path = rng.normal(*get_theta_prior(spec)), [rng.choice(2, p=DISTURBANCE_START)]
    while len(path) < len(counts):
        path.append(rng.choice(2, p=DISTURBANCE_TRANSITION[path[-1]]))
    path = np.multiply(path, not spec.structure.is_calm)
    model = DenseModel(counts, spec, theta, get_multipliers(spec, theta, path))
    coefficients = rng.normal(0, model.column_sd)
    covariance = model.latent + np.diag(model.compute_noise_variance())
    log_means = rng.multivariate_normal(model.mean + model.columns @ coefficients, covariance)
    rate = np.exp(spec.structure.intercept_prior[0] + coefficients[:1])
    return model.parameters | {"rates": rate, "coefficients": coefficients[1:]}, log_means
