"""Benchmark inputs for the plain Poisson model, shared by poisson-hmm and its peers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import phmm_helpers as ph
from benchmarks.peers import Problem

RATES = (1, 5, 12, 25, 42, 65, 92, 125)
STAY_PROBABILITY = 0.95


@dataclass(frozen=True)
class Case:
    """Arrays of counts, with a model that fits them and a prior."""

    name: str
    values: np.ndarray
    model: ph.Model
    prior: ph.Prior
    exposure: np.ndarray | None = None
    series: np.ndarray | None = None

    def to_counts(self) -> Any:
        """Return the input that a user would pass. Timed calls include this and its validation."""
        if self.exposure is None and self.series is None:
            return self.values
        return ph.Counts(self.values, exposure=self.exposure, series=self.series)

    def to_problem(self) -> Problem:
        """Return the input for a peer, whose chains start at the parameters of `model`."""
        exposure = 1.0 if self.exposure is None else self.exposure
        return Problem(
            np.nan_to_num(self.values).astype(float),
            np.where(np.isnan(self.values), 0.0, exposure),
            **self.prior.arrays,
            rates=self.model.rates,
            transition=self.model.transition,
        )


def build_sticky_model(rates: np.ndarray, leave_probability: float) -> ph.Model:
    """Return a model that leaves each state with `leave_probability`, uniformly to the others."""
    n_states = len(rates)
    transition = np.where(
        np.eye(n_states), 1 - leave_probability, leave_probability / (n_states - 1)
    )
    return ph.Model(rates, transition, np.ones(n_states) / n_states)


def load_lamb_case(n_states: int) -> Case:
    """Return the paper's data and prior, with the posterior mean as the model."""
    values, prior = ph.example("fetal_lamb").values.astype(int), ph.Prior.paper(n_states)
    fit = ph.fit(values, n_states, prior, draws=1000)
    model = ph.Model(fit.rates.mean(axis=(0, 1)), fit.transition.mean(axis=(0, 1)), prior.initial)
    return Case(f"lamb, K={n_states}", values, model, prior)


def simulate_case(
    n_steps: int,
    n_states: int,
    name_suffix: str = "",
    scale: float = 1,
    exposure: np.ndarray | None = None,
    series: np.ndarray | None = None,
) -> Case:
    """Simulate from a sticky model with the first `n_states` of `RATES` times `scale`."""
    model = build_sticky_model(scale * np.array(RATES[:n_states]), 1 - STAY_PROBABILITY)
    return _simulate_from_model(model, n_steps, name_suffix, exposure, series)


def _simulate_from_model(
    model: ph.Model,
    n_steps: int,
    name_suffix: str,
    exposure: np.ndarray | None = None,
    series: np.ndarray | None = None,
) -> Case:
    """Simulate `n_steps` counts from `model`, and pair them with the default prior."""
    counts, _ = ph.simulate(model, n_steps, exposure=exposure, series=series)
    name = ", ".join(filter(None, [f"T={n_steps:,}", f"K={model.n_states}", name_suffix]))
    prior = ph.Prior.default(counts, model.n_states)
    return Case(name, counts.values.astype(int), model, prior, exposure, series)


def simulate_fast_switching_case() -> Case:
    """Simulate 250 counts from three states with frequent transitions."""
    transition = [[0.85, 0.12, 0.03], [0.4, 0.5, 0.1], [0.1, 0.4, 0.5]]
    return _simulate_from_model(
        ph.Model([3, 8, 15], transition, np.ones(3) / 3), 250, "switching often"
    )


def draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_random_case(rng: np.random.Generator, counts_only: bool = False) -> Case:
    """Draw a case from the ranges that the section `untuned` states.

    If `counts_only`, it has no exposure and no missing values.
    """
    n_steps, n_states = round(draw_log_uniform(200, 20_000, rng)), int(rng.integers(2, 7))
    min_rate, mean_duration = draw_log_uniform(0.5, 5000, rng), draw_log_uniform(2, 50, rng)
    # The square root of a Poisson count has the standard deviation 1/2.
    roots = np.sqrt(min_rate) + np.append(0, rng.uniform(2.5, 5, n_states - 1).cumsum() / 2)
    model = build_sticky_model(roots**2, 1 / mean_duration)
    has_exposure, has_missing = rng.random(2) < (0 if counts_only else 0.25)
    name_suffix = f"rates from {min_rate:,.1f}, spells of {mean_duration:.0f}"
    exposure = None
    if has_exposure:
        name_suffix, exposure = f"{name_suffix}, exposure", rng.uniform(0.5, 2, n_steps)
    case = _simulate_from_model(model, n_steps, name_suffix, exposure)
    return add_missing_values(case, 0.1) if has_missing else case


def add_missing_values(case: Case, fraction: float) -> Case:
    """Return `case` with a random `fraction` of its counts set to NaN."""
    is_missing = np.random.default_rng(1).random(len(case.values)) < fraction
    values = np.where(is_missing, np.nan, case.values)
    return replace(case, name=f"{case.name}, {fraction:.0%} missing", values=values)


def simulate_short_series(n_series: int, length: int = 100) -> Case:
    """Simulate `n_series` series of `length` counts each, from two states."""
    series = np.repeat(np.arange(n_series), length)
    return simulate_case(len(series), 2, f"in {n_series:,} series", series=series)


def simulate_stress_cases(n_steps: int) -> list[Case]:
    """Return cases with eight states, very large counts, varying exposure, and missing values."""
    exposure = np.random.default_rng(0).uniform(0.5, 2, n_steps)
    return [
        simulate_case(n_steps, 8),
        simulate_case(n_steps, 3, "counts in the millions", scale=1e6),
        simulate_case(n_steps, 3, "exposure differs at each step", exposure=exposure),
        add_missing_values(simulate_case(n_steps, 3), 0.3),
    ]


def write_csv(case: Case, directory: str) -> Path:
    """Write `case` to a CSV file in `directory`, with a timestamp on each row. Return its path."""
    path = Path(directory, f"counts_{len(case.values)}.csv")
    times = pd.date_range("2020-01-01", periods=len(case.values), freq="min")
    columns = {
        "time": times,
        "count": case.values,
        "exposure": case.exposure,
        "series": case.series,
    }
    pd.DataFrame(columns).dropna(axis=1, how="all").to_csv(path, index=False)
    return path
