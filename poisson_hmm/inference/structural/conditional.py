"""The latent states of a structural model, given draws of all its parameters."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import expit

from poisson_hmm.data.counts import find_last_observed_rows, get_exposure
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.structural.approximation import (
    DISTURBANCE_START,
    Approximation,
    compute_tilted_moments,
    run_disturbance_chain,
    tune_sites,
    update_sites,
)
from poisson_hmm.inference.structural.design import (
    Design,
    Sites,
    accumulate_states,
    compute_shock_multipliers,
    get_state_variances,
    run_filter,
    smooth_column,
)
from poisson_hmm.inference.structural.regression import Regression
from poisson_hmm.kernels.state_space import SHOCK, Filtered, StateSpace
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.events import (
    GROWTH_DAMPING_RANGE,
)
from poisson_hmm.model.structure import (
    DISTURBANCE_TRANSITION,
    compute_disturbed_multiplier,
    compute_values_checksum,
)

Array = np.ndarray
Rng = np.random.Generator

MIN_FALL_Z = 2.0  # of the sum of the last one-step errors
N_CAUSAL_ITERATIONS = 10  # fixed, so that no later count affects an earlier site


class Future(NamedTuple):
    """The steps after each series' end, under one simulated course for each draw.

    `model` has no observations. `log_shift` (draw, row) continues any growth, and cancels the
    ongoing episodes that end.
    """

    design: Design
    model: StateSpace
    log_shift: Array


def simulate_disturbance(draws: Draws, previous: Array, n_steps: int, rng: Rng) -> Array:
    """Return shock multipliers (draw, series, step), given each series' last P(disturbed)."""
    previous = np.tile(previous, (len(draws), 1))
    is_disturbed = rng.random(previous.shape) < previous
    uniforms = rng.random((n_steps, *previous.shape))
    path = np.empty(uniforms.shape, dtype=np.intp)
    for step in range(n_steps):
        path[step] = is_disturbed = uniforms[step] < DISTURBANCE_TRANSITION[is_disturbed * 1, 1]
    calm_variance = vars(draws).get("transient_sd", np.zeros(len(draws)))[:, None, None] ** 2
    return np.where(np.moveaxis(path, 0, -1), compute_disturbed_multiplier(calm_variance), 1.0)


class Conditional:
    """A structural model on given counts, with its sites tuned at the spec's reference point."""

    def __init__(self, observations: Observations) -> None:
        self.counts, self.terms = observations.counts, observations.terms
        spec = observations.spec
        time_indices = spec.baseline.compute_time_indices(self.counts)
        if spec.get_structure().values_checksum != compute_values_checksum(self.counts):
            spec = replace(spec, structure=replace(spec.get_structure(), is_calm=False))
        self.design = Design(spec, self.terms, observations.bounds, abs(time_indices.min()))
        self._future_designs: dict[int, Design] = {}

    @cached_property
    def approximation(self) -> Approximation:
        """The sites, each tuned given all the other counts."""
        theta = np.array([self.design.structure.theta])
        return tune_sites(
            self.counts, Regression(self.design, Sites.from_counts(self.counts), theta)
        )

    @cached_property
    def causal_approximation(self) -> tuple[Sites, Array]:
        """The sites, each tuned given the earlier counts, and P(disturbed) given those (row,)."""
        structure, bounds = self.design.structure, self.design.bounds
        intercept, *coefficients = structure.coefficients
        point = Draws(**self.design.to_parameters(np.array([structure.theta]))).replace_arrays(
            rates=np.exp([[structure.intercept_prior[0] + intercept]]),
            coefficients=np.array([coefficients]),
        )
        sites, y = Sites.from_counts(self.counts), np.nan_to_num(self.counts.values)
        disturbed = compute_shock_multipliers(self.design.build_model(vars(point), sites))[0, 1]
        for _ in range(N_CAUSAL_ITERATIONS):
            (mean,), (variances,) = self.predict_log_mean(point, sites)
            log_emissions = compute_tilted_moments(y, mean, variances)[0]
            log_emissions[:, np.isnan(self.counts.values)] = 0
            probability = run_disturbance_chain(log_emissions, bounds, smoothed=False)[1]
            variance = variances[0] + probability * (variances[1] - variances[0])
            sites = update_sites(self.counts, sites, mean, variance)[0]
            sites = sites._replace(shock_multiplier=1 + (disturbed - 1) * probability)
        previous = np.roll(probability, 1)
        previous[bounds[:-1]] = DISTURBANCE_START[1]
        return sites, np.column_stack([1 - previous, previous]) @ DISTURBANCE_TRANSITION[:, 1]

    def may_end_in_fall(self, n_steps: int) -> bool:
        """Return whether the reference point hints at a fall in any series' last `n_steps`.

        It is a quick screen, and far more sensitive than the search for departures.
        """
        current, counts = self.approximation, self.counts
        (coefficients,) = current.regression.coefficients
        first_event = len(coefficients) - len(self.design.spec.baseline.events)
        log_factor = coefficients[first_event:] @ self.terms.matrix[first_event - 1 :]
        last_rows = find_last_observed_rows(counts, counts.values)
        rows = np.subtract.outer(last_rows, np.arange(n_steps + 1)).clip(0)
        sums = current.regression.standardised_errors[rows].cumsum(axis=1)
        return bool(
            (sums < -MIN_FALL_Z * np.sqrt(np.arange(1, n_steps + 2))).any()
            or (log_factor[rows[:, :1]] < log_factor[rows]).any()
            or (current.disturbed_probability[last_rows] > 0.5).any()
        )

    def compute_log_baseline(self, draws: Draws) -> Array:
        """Return the log mean without the latent states and the noise, shape (draw, row)."""
        return np.log(draws.rates) + self.terms.compute_log_multiplier(draws)

    def run_filter(self, draws: Draws, sites: Sites) -> tuple[StateSpace, Filtered]:
        """Return the model of each draw, and the filter's output for the sites."""
        model = self.design.build_model(vars(draws), sites)
        return model, run_filter(model, (sites.value - self.compute_log_baseline(draws))[..., None])

    def predict_log_mean(self, draws: Draws, sites: Sites) -> tuple[Array, Array]:
        """Return the one-step mean (draw, row) and variance of the log mean, noise included.

        The variance has shape (draw, 2, row), for a calm and for a disturbed step.
        """
        model, filtered = self.run_filter(draws, sites)
        noise = self.design.compute_noise_variance(vars(draws), sites.inverse_mean)
        change = compute_shock_multipliers(model) - sites.shock_multiplier
        shock = change * model.innovation_variance[:, SHOCK, None, None]
        variance = np.maximum(filtered.signal_variance[:, None] + shock, 0) + noise[:, None]
        return sites.value - filtered.residuals[..., 0], variance

    def compute_cavity(self, draws: Draws) -> tuple[Array, Array, Array]:
        """Return the mean and variance (draw, row) of the signal given the other rows, and the
        variance of the noise. The signal is the log mean without the noise.
        """
        sites = self.approximation.sites
        model, filtered = self.run_filter(draws, sites)
        smoothed = smooth_column(model, filtered)
        mean = sites.value - smoothed.scores[..., 0] / smoothed.precision
        variance = np.maximum(1 / smoothed.precision - model.observation_variance, 0)
        return mean, variance, self.design.compute_noise_variance(vars(draws), sites.inverse_mean)

    def simulate_states(self, model: StateSpace, rng: Rng) -> Array:
        """Draw the states (draw, row, m) from their prior under `model`."""
        variances = get_state_variances(model)
        return accumulate_states(model, np.sqrt(variances) * rng.standard_normal(variances.shape))

    def sample_states(self, draws: Draws, rng: Rng) -> tuple[Array, Array]:
        """Return the posterior mean of the states and one draw of them, each (draw, row, m).

        This is the simulation smoother of Durbin and Koopman (2002).
        """
        sites = self.approximation.sites
        model = self.design.build_model(vars(draws), sites)
        simulated = self.simulate_states(model, rng)
        noise = rng.normal(0, np.sqrt(model.observation_variance))
        replicate = np.vecdot(simulated, self.design.loadings) + noise
        data = np.stack([sites.value - self.compute_log_baseline(draws), replicate], axis=-1)
        filtered, variances = run_filter(model, data), get_state_variances(model)
        mean, simulated_mean = (
            accumulate_states(model, variances * smooth_column(model, filtered, column).state_score)
            for column in range(2)
        )
        return mean, mean + simulated - simulated_mean

    def simulate_future(self, draws: Draws, horizon: int, rng: Rng) -> Future:
        """Simulate the hidden chain, and the end of each ongoing episode, over `horizon` steps."""
        counts, spec, n_draws = self.counts, self.design.spec, len(draws)
        if horizon not in self._future_designs:
            # The count noise depends on the mean, so it assumes the last exposure.
            exposure = get_exposure(counts)[counts.bounds[1:] - 1, None].repeat(horizon, axis=1)
            terms = spec.baseline.build_future_terms(counts, exposure)
            bounds = horizon * np.arange(counts.n_series + 1)
            self._future_designs[horizon] = Design(spec, terms, bounds)
        design, last_rows = self._future_designs[horizon], counts.bounds[1:] - 1
        previous = self.approximation.disturbed_probability[last_rows]
        multiplier = simulate_disturbance(draws, previous, horizon, rng).reshape(n_draws, -1)
        zeros = np.zeros(len(design))
        model = design.build_model(vars(draws), Sites(zeros, zeros + np.inf, zeros, multiplier))

        events, span = spec.baseline.events, spec.baseline.span
        last_times = spec.baseline.compute_time_indices(counts)[last_rows]
        times = np.add.outer(last_times, np.arange(1, horizon + 1)).ravel()
        log_shift = np.zeros((n_draws, len(design)))
        for column, event in enumerate(events, -len(events)):
            if event.is_open:
                persistence = spec.baseline.compute_persistence(event, (times + 1 - span).clip(0))
                has_ended = rng.random((n_draws, 1)) > persistence
                effect = draws.coefficients[:, column, None] * design.terms.matrix[column]
                if event.is_growth:
                    damping = rng.uniform(*GROWTH_DAMPING_RANGE, (n_draws, 1))
                    n_steps = (
                        damping * (1 - damping ** np.maximum(times + 1 - span, 0)) / (1 - damping)
                    )
                    log_shift += ~has_ended * effect * n_steps / (span - event.start)
                log_shift -= has_ended * effect
        return Future(design, model, log_shift)


def compute_noise_variance(design: Design, draws: Draws, log_mean: Array) -> Array:
    """Return the variance of the independent noise around `log_mean`, shape (draw, row)."""
    return design.compute_noise_variance(vars(draws), expit(-log_mean))


_CONDITIONALS: WeakKeyDictionary[Observations, Conditional] = WeakKeyDictionary()


def get_conditional(observations: Observations) -> Conditional:
    """Return the `Conditional` of `observations`, which is built once."""
    if observations not in _CONDITIONALS:
        _CONDITIONALS[observations] = Conditional(observations)
    return _CONDITIONALS[observations]
