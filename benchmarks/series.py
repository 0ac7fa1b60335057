"""Benchmark inputs for the models other than the plain one, simulated without poisson-hmm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import lfilter

import phmm_helpers as ph
from benchmarks.peers import NamedArrays, SeriesProblem

PERIOD, HARMONICS = 52, 2
SEASONAL_COEFFICIENTS = np.array([0.4, 0.2, 0.1, -0.1])
BASE_STATE_DURATION, RAISED_STATE_DURATION = 50, 8


@dataclass(frozen=True)
class SimulatedDataset:
    """Counts `values` (series, time), simulated from `true_parameters`."""

    name: str
    chain: str
    values: np.ndarray
    true_parameters: NamedArrays

    def to_counts(self) -> ph.Counts:
        n_series, n_steps = self.values.shape
        series = np.repeat(np.arange(n_series), n_steps) if n_series > 1 else None
        return ph.Counts(self.values.ravel(), series=series)

    def fit_model(self, **options: Any) -> ph.Fit:
        """Call `ph.fit` with the model's structure, but none of its parameter values."""
        if "coefficients" in self.true_parameters:
            options |= {"period": PERIOD, "harmonics": HARMONICS}
        return ph.fit(
            self.to_counts(),
            None if self.chain == "drift" else len(self.true_parameters["rates"]),
            family="negative-binomial" if "extra_noise" in self.true_parameters else "poisson",
            chain=self.chain,
            series_levels=len(self.values) > 1,
            **options,
        )

    def to_problem(self) -> SeriesProblem:
        """Return the input for a peer, with the default prior of poisson-hmm."""
        prior = ph.Prior.default(self.to_counts(), len(self.true_parameters["rates"]))
        harmonics = _build_harmonics(self.values.shape[1])[
            :, : len(self.true_parameters.get("coefficients", ()))
        ]
        mean_rate = float(prior.gamma_shape[0] / prior.gamma_rate[0])
        return SeriesProblem(
            self.values, harmonics, self.chain, self.true_parameters, mean_rate, prior.concentration
        )


def _build_harmonics(n_steps: int) -> np.ndarray:
    """Return the cosine and sine columns of the seasonal design matrix, shape (time, column)."""
    angles = 2 * np.pi / PERIOD * np.outer(np.arange(n_steps), np.arange(1, HARMONICS + 1))
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(n_steps, -1)


def _draw_negative_binomial(
    means: np.ndarray, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw Poisson counts whose Gamma-distributed means have coefficient of variation `noise`."""
    return rng.poisson(means * rng.gamma(noise**-2, noise**2, means.shape))


def simulate_regimes(
    n_steps: int,
    n_states: int = 2,
    n_series: int = 1,
    base_rate: float = 20,
    rate_ratio: float = 2.5,
    noise: float = 0.2,
    seed: int = 0,
) -> SimulatedDataset:
    """Simulate seasonal negative binomial regimes, each `rate_ratio` times the one below."""
    rng = np.random.default_rng(seed)
    leave_probability = (
        1 / np.where(np.arange(n_states) == 0, BASE_STATE_DURATION, RAISED_STATE_DURATION)[:, None]
    )
    transition = np.where(
        np.eye(n_states), 1 - leave_probability, leave_probability / (n_states - 1)
    )
    states = np.zeros((n_series, n_steps), int)
    for t in range(1, n_steps):
        is_exceeded = transition.cumsum(axis=1)[states[:, t - 1], :-1] < rng.random((n_series, 1))
        states[:, t] = is_exceeded.sum(axis=1)
    rates, intercepts = base_rate * rate_ratio ** np.arange(n_states), rng.normal(0, 0.7, n_series)
    intercepts -= intercepts.mean()
    means = rates[states] * np.exp(
        _build_harmonics(n_steps) @ SEASONAL_COEFFICIENTS + intercepts[:, None]
    )
    true_parameters = {
        "rates": rates,
        "transition": transition,
        "coefficients": SEASONAL_COEFFICIENTS,
    }
    true_parameters["extra_noise"] = np.array(noise)
    name = f"{n_states} states over a season, T={n_steps:,}"
    if n_series > 1:
        true_parameters["series_levels"] = intercepts
        name = f"{name}, in each of {n_series} series with levels"
    return SimulatedDataset(
        name, "markov", _draw_negative_binomial(means, noise, rng), true_parameters
    )


def simulate_changes(
    n_steps: int,
    n_states: int = 3,
    base_rate: float = 20,
    rate_ratio: float = 1.5,
    noise: float = 0.2,
    seed: int = 0,
) -> SimulatedDataset:
    """Simulate seasonal negative binomial segments of equal length, each `rate_ratio` times the
    last.
    """
    rates = base_rate * rate_ratio ** np.arange(n_states)
    means = rates[np.arange(n_steps) * n_states // n_steps] * np.exp(
        _build_harmonics(n_steps) @ SEASONAL_COEFFICIENTS
    )
    true_parameters = {
        "rates": rates,
        "coefficients": SEASONAL_COEFFICIENTS,
        "extra_noise": np.array(noise),
    }
    values = _draw_negative_binomial(means[None], noise, np.random.default_rng(seed))
    return SimulatedDataset(
        f"{n_states} stretches over a season, T={n_steps:,}", "changes", values, true_parameters
    )


def simulate_drift(
    n_steps: int, base_rate: float = 30, sd: float = 0.5, persistence: float = 0.95, seed: int = 0
) -> SimulatedDataset:
    """Simulate Poisson counts whose log rate is a stationary AR(1) process."""
    rng = np.random.default_rng(seed)
    innovations = rng.normal(0, sd, n_steps)
    innovations[1:] *= np.sqrt(1 - persistence**2)
    values = rng.poisson(base_rate * np.exp(lfilter([1], [1, -persistence], innovations)))
    true_parameters = {"rates": [base_rate], "drift_sd": sd, "persistence": persistence}
    arrays = {name: np.array(value, float) for name, value in true_parameters.items()}
    return SimulatedDataset(f"drift, T={n_steps:,}", "drift", values[None], arrays)
