"""Emission families: distributions of a count given its mean. Each is a NumPy module."""

from typing import Any, Protocol

import numpy as np

from poisson_hmm.model.emissions import (
    binomial,
    negative_binomial,
    poisson,
    quasi_poisson,
    zero_inflated,
)
from poisson_hmm.model.parameter_specs import BetaParameter, GammaParameter

Array = np.ndarray


class EmissionFamily(Protocol):
    """The interface of an emission family's module. All array arguments broadcast together.

    `emission_parameter` is the value of the family's `PARAMETER_SPEC`, if it has one, or the
    binomial's number of trials. Unless `mean_cv` is None, the mean is itself Gamma distributed
    with that coefficient of variation.
    """

    @property
    def NAME(self) -> str:
        """The display name, worded to precede "counts" in a sentence."""

    @property
    def PARAMETER_SPEC(self) -> GammaParameter | BetaParameter | None:
        """The spec of the family's parameter, or None if it has none."""

    def is_applicable(self, y: Array) -> bool:
        """Return whether model selection should try this family on the counts `y`."""

    def compute_log_kernel(
        self, y: Array, mean: Array, log_mean: Array, emission_parameter: Any
    ) -> Array:
        """Return the terms of the log pmf that depend on the mean."""

    def compute_log_constant(self, y: Array, emission_parameter: Any) -> Array:
        """Return the other terms of the log pmf, which are computed once per distinct count."""

    def compute_derivatives(
        self, y: Array, mean: Array, emission_parameter: Any
    ) -> tuple[Array, Array]:
        """Return the log pmf's first derivative and negated second derivative in the log mean."""

    def compute_parameter_gradient(self, y: Array, mean: Array, emission_parameter: Any) -> Array:
        """Return the log pmf's derivative in the unconstrained emission parameter."""

    def compute_log_pmf(
        self, y: Array, mean: Array, emission_parameter: Any, mean_cv: Any
    ) -> Array:
        """Return log P(count = y)."""

    def compute_cdf(self, y: Array, mean: Array, emission_parameter: Any, mean_cv: Any) -> Array:
        """Return P(count <= y), for non-negative integer `y`."""

    def compute_moments(
        self, mean: Array, emission_parameter: Any, mean_cv: Any
    ) -> tuple[Array, Array]:
        """Return the count's expectation and variance."""

    def sample_counts(
        self, mean: Array, emission_parameter: Any, rng: np.random.Generator
    ) -> Array:
        """Return one random count for each entry of `mean`."""


FAMILIES: dict[str, EmissionFamily] = {
    "poisson": poisson,
    "negative-binomial": negative_binomial,
    "quasi-poisson": quasi_poisson,
    "zero-inflated": zero_inflated,
    "binomial": binomial,
}
