"""Tuned implementations in other libraries. They import nothing from poisson-hmm.

`em` and `gibbs` run in the peers' environment, so they and their imports must work on Python 3.14.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# XLA reads these when JAX starts. Without the flag, each step of a scan is dispatched by itself,
# which slows dynamax and NumPyro severalfold.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)
os.environ["JAX_ENABLE_X64"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"

#: Parameters by name. Draws have the leading axes (chain, draw).
NamedArrays = dict[str, np.ndarray]
#: Maps a seed to the draws after warm-up.
Sampler = Callable[[int], NamedArrays]


class Problem(NamedTuple):
    """Counts, their prior and the chains' starting values. A missing count is 0 with exposure 0."""

    values: np.ndarray
    exposure: np.ndarray
    gamma_shape: np.ndarray
    gamma_rate: np.ndarray
    concentration: np.ndarray
    initial: np.ndarray
    rates: np.ndarray
    transition: np.ndarray


class SeriesProblem(NamedTuple):
    """Counts (series, time) and their model, whose parameters are those in `true_parameters`.

    `harmonics` (time, column) is the seasonal design matrix. The prior on each rate is Exponential
    with mean `mean_rate`.
    """

    values: np.ndarray
    harmonics: np.ndarray
    chain: str
    true_parameters: NamedArrays
    mean_rate: float
    concentration: np.ndarray
