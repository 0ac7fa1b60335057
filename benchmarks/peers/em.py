"""hmmlearn, with its scaled recursions, which are faster than those in log space."""

import logging
from functools import partial
from typing import Any

import numpy as np
from hmmlearn.hmm import PoissonHMM

from benchmarks.timing import measure_cpu_time

# hmmlearn logs a warning whenever rounding error makes an EM step lower the likelihood.
logging.getLogger("hmmlearn").setLevel(logging.ERROR)

#: The rates, the transition matrix and the initial distribution.
Parameters = tuple[np.ndarray, np.ndarray, np.ndarray]


def _to_columns(values: np.ndarray) -> np.ndarray:
    """Return `values` with shape (time, channel)."""
    return values.reshape(len(values), -1)


def build_model(rates: np.ndarray, transition: np.ndarray, initial: np.ndarray) -> PoissonHMM:
    model = PoissonHMM(len(rates), implementation="scaling")
    model.lambdas_, model.transmat_ = rates.reshape(len(rates), -1).copy(), transition.copy()
    model.startprob_ = initial.copy()
    return model


def maximize_likelihood(values: np.ndarray, n_states: int, n_restarts: int) -> float:
    """Return the best log-likelihood of `n_restarts` EM runs, at hmmlearn's loose default
    tolerance.
    """
    column = _to_columns(values)
    models = (
        PoissonHMM(n_states, n_iter=1000, random_state=seed, implementation="scaling")
        for seed in range(n_restarts)
    )
    return float(np.nanmax([model.fit(column).score(column) for model in models]))


def time_methods(
    methods: list[str], parameters: Parameters, values: np.ndarray, lengths: np.ndarray | None
) -> dict[str, tuple[float, Any]]:
    """Return the CPU seconds and the result of each named method of `PoissonHMM` on `values`.

    `lengths` has the length of each series, or is None for a single series.
    """
    model, column = build_model(*parameters), _to_columns(values)
    return {
        name: measure_cpu_time(partial(getattr(model, name), column, lengths)) for name in methods
    }


def time_fit(values: np.ndarray, n_states: int, n_restarts: int) -> tuple[float, float]:
    """Return the CPU seconds and the result of `maximize_likelihood`."""
    return measure_cpu_time(partial(maximize_likelihood, values, n_states, n_restarts))


def compute_log_likelihood(parameters: Parameters, values: np.ndarray) -> float:
    return float(build_model(*parameters).score(_to_columns(values)))
