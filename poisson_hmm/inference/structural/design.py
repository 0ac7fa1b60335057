"""The matrices of a structural model on given counts, and calls of the Kalman recursions."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.kernels import state_space
from poisson_hmm.kernels.state_space import (
    CARRY,
    LEVEL,
    N_CORE_STATES,
    SHOCK,
    SLOPE,
    Filtered,
    Smoothed,
    StateSpace,
)
from poisson_hmm.model.baseline import Terms
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.structure import (
    N_EVOLVING_HARMONICS,
    SLOPE_DAMPING,
    compute_disturbed_multiplier,
)

Array = np.ndarray
#: The values of the variance parameters by name, each with a leading axis of draws.
Parameters = Mapping[str, Array]

MISSING_VARIANCE = 1e7  # of a row without a count: finite, so that its signal can be smoothed
MIN_NOISE_VARIANCE = 1e-11  # keeps the normal equations positive definite at counts near 1e12
PRIOR_Z_LIMITS = (-6.0, 4.0)
MAX_ROOT = 0.9995  # keeps the transient's stationary variance finite


class Sites(NamedTuple):
    """A Gaussian stand-in for the counts, as arrays (row,).

    Each count's Poisson likelihood for the log mean is replaced by a normal with this `value` and
    `variance`. `inverse_mean` is 1 / (1 + mean), and `shock_multiplier` is the expected factor on
    the transient's innovation variance.
    """

    value: Array
    variance: Array
    inverse_mean: Array
    shock_multiplier: Array

    @classmethod
    def from_counts(cls, counts: Counts) -> Sites:
        """Return initial sites centred on log(count + 0.5), with a `shock_multiplier` of 1."""
        shifted = np.nan_to_num(counts.values) + 0.5
        variance = np.where(np.isnan(counts.values), MISSING_VARIANCE, 1 / shifted)
        return cls(np.log(shifted), variance, 1 / (1 + shifted), np.ones(len(counts)))


class Design:
    """A structural `spec` at the rows of `terms`, which `bounds` divides into series.

    The regression has p columns: the intercept, and then those of the baseline. The random walks
    have run for `n_earlier_steps` before the first row, if that is not the first of the fit.
    """

    def __init__(
        self, spec: ModelSpec, terms: Terms, bounds: Array, n_earlier_steps: int = 0
    ) -> None:
        self.n_earlier_steps = n_earlier_steps
        self.spec, self.terms, self.bounds = spec, terms, np.array(bounds, dtype=np.int64)
        self.structure, baseline = spec.get_structure(), spec.baseline
        self.parameter_specs = self.structure.build_parameter_specs(baseline)
        #: The cycle (or -1) and the harmonic (or 1) of each regression column.
        self.column_cycle = np.full(1 + len(terms.matrix), -1)
        self.column_harmonic = np.ones(1 + len(terms.matrix))
        column = 1 + baseline.trend
        for index, cycle in enumerate(baseline.cycles):
            harmonics = [h for h in cycle.harmonics for _ in cycle.get_column_names(h)]
            self.column_cycle[column : column + len(harmonics)] = index
            self.column_harmonic[column : column + len(harmonics)] = harmonics
            column += len(harmonics)
        self.is_holiday = terms.matrix[column - 1 : column - 1 + len(baseline.dates)].any(axis=0)

        max_harmonic = np.where(self.column_cycle == 0, *N_EVOLVING_HARMONICS)
        evolves = (self.column_cycle >= 0) & (self.column_harmonic <= max_harmonic)
        self.evolving_columns = np.flatnonzero(evolves & self.structure.has_drift)
        self.loadings = np.ones((len(terms.offset), N_CORE_STATES + len(self.evolving_columns)))
        self.loadings[:, SLOPE] = 0
        self.loadings[:, N_CORE_STATES:] = terms.matrix[self.evolving_columns - 1].T

    def __len__(self) -> int:
        return len(self.loadings)

    @cached_property
    def prior(self) -> tuple[Array, Array]:
        """The prior mean and sd of each coordinate of theta."""
        sizes = [spec.size for spec in self.parameter_specs]
        moments = np.reshape([(spec.mean, spec.sd) for spec in self.parameter_specs], (-1, 2))
        return moments[:, 0].repeat(sizes), moments[:, 1].repeat(sizes)

    def compute_log_prior(self, theta: Array) -> Array:
        """Return the log prior density of the unconstrained `theta`, shape (..., coordinate)."""
        mean, sd = self.prior
        return -(((theta - mean) / sd) ** 2 + np.log(2 * np.pi * sd**2)).sum(axis=-1) / 2

    @cached_property
    def is_log_sd(self) -> Array:
        """The mask of the coordinates of theta that are the log of a standard deviation."""
        return np.array([x.link == "log" for x in self.parameter_specs for _ in range(x.size)])

    @cached_property
    def columns(self) -> Array:
        """The regression columns and a spare one for the data, shape (row, p + 1)."""
        columns = np.ones((len(self), len(self.terms.matrix) + 2))
        columns[:, 1:-1] = self.terms.matrix.T
        return columns

    @cached_property
    def labels(self) -> list[tuple[str, int | str | None]]:
        """The parameter's name and the cycle's label (or None) of each coordinate of theta."""
        return [
            (spec.name, label)
            for spec in self.parameter_specs
            for label in (spec.axes[0][1] if spec.axes else [None])
        ]

    @cached_property
    def theta_limits(self) -> Array:
        """The bounds (2, coordinate) beyond which the prior is negligible."""
        mean, sd = self.prior
        return mean + np.multiply.outer(PRIOR_Z_LIMITS, sd)

    def to_parameters(self, theta: Array) -> dict[str, Array]:
        """Return the variance parameters at the unconstrained `theta`, shape (draw, coordinate)."""
        parameters, start = {"rates": np.ones((len(theta), 1))}, 0
        for spec in self.parameter_specs:
            parameters[spec.name] = spec.to_constrained(theta[:, start : start + spec.size])
            start += spec.size
        return parameters

    def compute_coefficient_sd(self, parameters: Parameters) -> Array:
        """Return the prior sd of each regression coefficient, shape (draw, p)."""
        sd = np.ones((len(parameters["rates"]), len(self.column_cycle)))
        sd[:, 0] = self.structure.intercept_prior[1]
        if (is_seasonal := self.column_cycle >= 0).any():
            cycle, harmonic = self.column_cycle[is_seasonal], self.column_harmonic[is_seasonal]
            falloff = np.exp(-parameters["season_decay"][:, cycle] * np.log(harmonic))
            sd[:, is_seasonal] = parameters["season_sd"][:, cycle] * falloff
        return sd

    def compute_noise_variance(self, parameters: Parameters, inverse_mean: Array) -> Array:
        """Return the variance of the independent noise in the log mean, shape (draw, row)."""
        weights = {"noise_sd": 1.0, "count_noise_sd": inverse_mean, "holiday_sd": self.is_holiday}
        variance = np.full((len(parameters["rates"]), len(self)), MIN_NOISE_VARIANCE)
        for name, weight in weights.items():
            if name in parameters:
                variance += parameters[name][:, None] ** 2 * weight
        return variance

    def build_model(self, parameters: Parameters, sites: Sites) -> StateSpace:
        """Return the state-space model of the sites under each draw of `parameters`."""
        n_draws = len(parameters["rates"])
        decay = np.zeros((n_draws, 3))
        innovation, initial = np.zeros((2, n_draws, self.loadings.shape[1]))
        if self.structure.has_series_levels:
            initial[:, LEVEL] = parameters["series_sd"] ** 2
        if self.structure.has_drift:
            persistence = np.minimum(parameters["persistence"], MAX_ROOT)
            momentum = np.minimum(parameters["momentum"], MAX_ROOT)
            decay[:, 0], decay[:, 1], decay[:, 2] = SLOPE_DAMPING, persistence, momentum
            for state, name in (LEVEL, "level_sd"), (SLOPE, "slope_sd"), (SHOCK, "transient_sd"):
                innovation[:, state] = parameters[name] ** 2
            if len(self.evolving_columns):
                cycle = self.column_cycle[self.evolving_columns]
                innovation[:, N_CORE_STATES:] = (
                    parameters["season_walk_sd"][:, cycle] ** 2
                    / self.column_harmonic[self.evolving_columns] ** 2
                )
            initial += self.n_earlier_steps * innovation
            initial[:, LEVEL] += (
                self.n_earlier_steps * innovation[:, SLOPE] / (1 - SLOPE_DAMPING) ** 2
            )
            initial[:, SLOPE] = innovation[:, SLOPE] / (1 - SLOPE_DAMPING**2)
            initial[:, SHOCK] = innovation[:, SHOCK] / (1 - momentum**2)
            initial[:, CARRY] = persistence**2 * compute_calm_variance(decay, innovation)
        multiplier = np.full((n_draws, len(self)), sites.shock_multiplier, float)
        variance = sites.variance + self.compute_noise_variance(parameters, sites.inverse_mean)
        return StateSpace(
            self.loadings, self.bounds, decay, innovation, initial, multiplier, variance
        )


def compute_shock_multipliers(model: StateSpace) -> Array:
    """Return the multiplier of a calm and of a disturbed step, shape (draw, 2, 1)."""
    disturbed = compute_disturbed_multiplier(model.innovation_variance[:, SHOCK])
    return np.column_stack([np.ones(len(disturbed)), disturbed])[..., None]


def compute_calm_variance(decay: Array, innovation_variance: Array) -> Array:
    """Return the stationary variance of the transient in the calm state, shape (draw,)."""
    persistence, momentum = decay[:, 1], decay[:, 2]
    product = persistence * momentum
    denominator = (1 - product) * (1 - persistence**2) * (1 - momentum**2)
    return innovation_variance[:, SHOCK] * (1 + product) / denominator


def run_filter(model: StateSpace, data: Array, start: Filtered | None = None) -> Filtered:
    """Filter `data` (draw, row, column), which is overwritten, from the prior or from `start`."""
    n_draws, n_rows, n_columns = data.shape
    n_series, n_states = len(model.bounds) - 1, model.loadings.shape[1]
    if start is None:
        mean = np.zeros((n_draws, n_series, n_states, n_columns))
        diagonal = model.initial_variance[:, None, :, None] * np.eye(n_states)
        covariance = diagonal.repeat(n_series, axis=1)
    else:
        mean, covariance = start.state_mean.copy(), start.state_covariance.copy()
    gain, variance = np.empty((n_draws, n_rows, n_states)), np.empty((n_draws, n_rows))
    filtered = Filtered(np.ascontiguousarray(data), gain, variance, mean, covariance)
    state_space.run_filter(model, filtered)
    return filtered


def run_smoother(model: StateSpace, gain: Array, scores: Array, precision: Array) -> Smoothed:
    """Smooth prediction errors with the filter's `gain`.

    `scores` (draw, row, column) is the errors times their `precision` (draw, row). Both are
    overwritten.
    """
    n_draws, n_rows, n_states = gain.shape
    by_state = np.empty((2, n_draws, n_rows + len(model.bounds) - 1, n_states))
    smoothed = Smoothed(scores, precision, np.empty(gain.shape), *by_state)
    memory = np.empty((n_states, scores.shape[2])), np.empty((n_states, n_states))
    state_space.run_smoother(model, gain, smoothed, *memory)
    return smoothed


def smooth_column(model: StateSpace, filtered: Filtered, column: int = 0) -> Smoothed:
    """Smooth the prediction errors in one `column` of `filtered`."""
    precision = 1 / (filtered.signal_variance + model.observation_variance)
    scores = (filtered.residuals[..., column] * precision)[..., None]
    return run_smoother(model, filtered.gain, scores, precision)


def get_state_variances(model: StateSpace) -> Array:
    """Return the variance of each innovation and initial state, shaped like `state_score`."""
    variance = model.innovation_variance[:, None].repeat(len(model.loadings), axis=1)
    variance[..., SHOCK] *= model.shock_multiplier
    initial = model.initial_variance[:, None].repeat(len(model.bounds) - 1, axis=1)
    return np.concatenate([variance, initial], axis=1)


def accumulate_states(model: StateSpace, innovations: Array) -> Array:
    """Return the states (draw, row, m) from `innovations`, which is shaped like `state_score`."""
    n_rows = len(model.loadings)
    states, initial = innovations[:, :n_rows].copy(), innovations[:, n_rows:, :, None].copy()
    state_space.accumulate_states(model.decay, model.bounds, initial, states)
    return states
