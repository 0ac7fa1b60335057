"""Parameter specs. Each holds a parameter's name, prior and unconstraining transform.

Samplers and optimisers work on unconstrained coordinates `u`, shape (draw, size).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Literal, Protocol, Self

import numpy as np
from scipy import special
lazy from scipy.linalg import helmert

#: The name and labels of each axis of a parameter. A scalar has no axes.
Axes = tuple[tuple[str, tuple[int | str, ...]], ...]
LogDensityAndGradient = tuple[np.ndarray, np.ndarray]

# Unconstrained coordinates are clipped to these, so that no value is exactly 0, 1 or infinite.
MAX_ABS_LOG, MAX_ABS_LOGIT = 150.0, 25.0
# A finite log of a rate of 0. It admits a count of 0, and rules out any other.
LOG_ZERO = -1e290
_LINKS: dict[str, np.ufunc] = {"log": np.log, "logit": special.logit, "none": np.positive}
_INVERSE_LINKS: dict[str, np.ufunc] = {"log": np.exp, "logit": special.expit, "none": np.positive}


class ParameterSpec(Protocol):
    """The interface of each spec."""

    @property
    def name(self) -> str: ...

    @property
    def axes(self) -> Axes: ...

    @property
    def size(self) -> int:
        """The number of unconstrained coordinates."""

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        """Map `u` to the parameter's array in `Draws`."""

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        """Invert `to_constrained`."""

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        """Return the log density of `u`, including the Jacobian, and its gradient."""

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Convert a log-likelihood gradient to `u`, from the form that the class documents."""

    def scale_prior(self, weight: float) -> Self:
        """Return the spec with a prior `weight` times as strong."""

    def is_in_support(self, value: np.ndarray) -> bool:
        """Return whether `value` is valid."""


def get_axes_shape(axes: Axes) -> tuple[int, ...]:
    return tuple(len(labels) for _, labels in axes)


def build_state_axes(n_states: int, *names: str) -> Axes:
    """Return one axis per name, each labelled with the states 1 to `n_states`."""
    return tuple((name, tuple(range(1, n_states + 1))) for name in names)


@dataclass(frozen=True)
class GammaParameter:
    """Positive values with independent Gamma priors, by default Exponential(1).

    The unconstrained coordinates are the logarithms, and input gradients are with respect to those.
    """

    name: str
    shape: float = 1.0
    rate: float | np.ndarray = 1.0  # an array has an entry for each coordinate
    axes: Axes = ()

    @cached_property
    def size(self) -> int:
        return math.prod(get_axes_shape(self.axes))

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        return np.exp(u.clip(-MAX_ABS_LOG, MAX_ABS_LOG)).reshape(len(u), *get_axes_shape(self.axes))

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        return np.log(value).reshape(len(value), -1)

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        scaled = self.rate * np.exp(u)
        log_density = self.shape * (u + np.log(self.rate)) - scaled - math.lgamma(self.shape)
        return log_density.sum(axis=1), self.shape - scaled

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient.reshape(len(value), -1)

    def scale_prior(self, weight: float) -> Self:
        return replace(self, shape=weight * self.shape, rate=weight * self.rate)

    def is_in_support(self, value: np.ndarray) -> bool:
        return bool(np.all(value >= 0))


@dataclass(frozen=True)
class BetaParameter:
    """Values in [0, 1) with independent Beta(a, b) priors, by default uniform.

    The unconstrained coordinates are the logits, and input gradients are with respect to those.
    """

    name: str
    a: float = 1.0
    b: float | np.ndarray = 1.0  # an array has an entry for each coordinate
    axes: Axes = ()

    @cached_property
    def size(self) -> int:
        return math.prod(get_axes_shape(self.axes))

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        bounded = u.clip(-MAX_ABS_LOGIT, MAX_ABS_LOGIT)
        return special.expit(bounded).reshape(len(u), *get_axes_shape(self.axes))

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        return special.logit(value).reshape(len(value), -1)

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        log_density = self.a * special.log_expit(u) + self.b * special.log_expit(-u)
        gradient = self.a - (self.a + self.b) * special.expit(u)
        return (log_density - special.betaln(self.a, self.b)).sum(axis=1), gradient

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient.reshape(len(value), -1)

    def scale_prior(self, weight: float) -> Self:
        return replace(self, a=weight * self.a, b=weight * self.b)

    def is_in_support(self, value: np.ndarray) -> bool:
        return bool(np.all((value >= 0) & (value < 1)))


@dataclass(frozen=True, eq=False)
class DirichletParameter:
    """A probability vector, or rows of them, with a Dirichlet prior.

    The unconstrained coordinates are log odds against the entry with the largest concentration.
    Input gradients are with respect to each log probability, and so are expected counts.
    """

    name: str
    concentration: np.ndarray
    axes: Axes

    @cached_property
    def size(self) -> int:
        return self.concentration[..., 1:].size

    @cached_property
    def _log_normalizer(self) -> float:
        totals = self.concentration.sum(axis=-1)
        return special.gammaln(totals).sum() - special.gammaln(self.concentration).sum()

    @cached_property
    def _has_coordinate(self) -> np.ndarray:
        """Mask of all entries except each row's reference, the first of largest concentration."""
        reference_index = self.concentration.argmax(axis=-1, keepdims=True)
        return np.arange(self.concentration.shape[-1]) != reference_index

    def _compute_log_probabilities(self, u: np.ndarray) -> np.ndarray:
        log_odds = np.zeros((len(u), *self.concentration.shape))
        log_odds[:, self._has_coordinate] = u
        # Reductions along a short last axis are slow, so the entries are combined one at a time.
        log_odds -= reduce(np.maximum, log_odds.T).T[..., None]
        return log_odds - np.log(np.exp(log_odds) @ np.ones(log_odds.shape[-1]))[..., None]

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        return np.exp(np.maximum(self._compute_log_probabilities(u), -MAX_ABS_LOG))

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        log_probabilities = np.log(np.maximum(value, math.exp(-MAX_ABS_LOG)))
        return (
            log_probabilities
            - (log_probabilities * ~self._has_coordinate).sum(axis=-1, keepdims=True)
        )[:, self._has_coordinate]

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        log_probabilities = self._compute_log_probabilities(u)
        log_density = (
            log_probabilities.reshape(len(u), -1) @ self.concentration.ravel()
            + self._log_normalizer
        )
        return log_density, self.transform_gradient(np.exp(log_probabilities), self.concentration)

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        log_odds_gradient = gradient - value * gradient.sum(axis=-1, keepdims=True)
        return log_odds_gradient[:, self._has_coordinate]

    def scale_prior(self, weight: float) -> Self:
        return replace(self, concentration=weight * self.concentration)

    def is_in_support(self, value: np.ndarray) -> bool:
        return bool(np.all(value >= 0) and np.allclose(value.sum(axis=-1), 1))


@dataclass(frozen=True)
class NormalParameter:
    """Real values with independent zero-mean normal priors. The transform is the identity."""

    name: str
    axes: Axes
    precision: float = 1.0

    @cached_property
    def size(self) -> int:
        return get_axes_shape(self.axes)[0]

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        return u.copy()

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        return value

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        twice_log_density = math.log(self.precision / (2 * math.pi)) - self.precision * u**2
        return twice_log_density.sum(axis=1) / 2, -self.precision * u

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient

    def scale_prior(self, weight: float) -> Self:
        return replace(self, precision=weight * self.precision)

    def is_in_support(self, value: np.ndarray) -> bool:
        return True


@dataclass(frozen=True)
class TransformedNormalParameter:
    """Values whose `link` has independent normal priors. Gradients are for the linked values."""

    name: str
    mean: float
    sd: float = 2.0
    link: Literal["log", "logit", "none"] = "log"
    axes: Axes = ()

    @cached_property
    def size(self) -> int:
        return math.prod(get_axes_shape(self.axes))

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        bounded = u.clip(-MAX_ABS_LOGIT, MAX_ABS_LOGIT).reshape(len(u), *get_axes_shape(self.axes))
        return _INVERSE_LINKS[self.link](bounded)

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        return _LINKS[self.link](value).reshape(len(value), -1)

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        z_scores = (u - self.mean) / self.sd
        twice_log_density = -math.log(2 * math.pi * self.sd**2) - z_scores**2
        return twice_log_density.sum(axis=1) / 2, -z_scores / self.sd

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient

    def scale_prior(self, weight: float) -> Self:
        return replace(self, sd=self.sd / math.sqrt(weight))

    def is_in_support(self, value: np.ndarray) -> bool:
        with np.errstate(all="ignore"):
            return bool(np.isfinite(_LINKS[self.link](value)).all())


@dataclass(frozen=True)
class SumToZeroParameter:
    """Values that sum to zero, with a multivariate Cauchy prior of the given `scale`.

    This is a normal prior with a learned variance, so it fits both nearly equal and very unequal
    series levels. A fixed variance would attribute one of those cases to a slow drift.
    """

    name: str
    axes: Axes
    scale: float = 0.3

    @cached_property
    def size(self) -> int:
        return get_axes_shape(self.axes)[0] - 1

    @cached_property
    def _basis(self) -> np.ndarray:
        return helmert(self.size + 1)

    def to_constrained(self, u: np.ndarray) -> np.ndarray:
        return u @ self._basis

    def to_unconstrained(self, value: np.ndarray) -> np.ndarray:
        return value @ self._basis.T

    def compute_log_prior(self, u: np.ndarray) -> LogDensityAndGradient:
        power, squared_distance = (self.size + 1) / 2, self.scale**2 + (u**2).sum(axis=1)
        constant = math.lgamma(power) + math.log(self.scale)
        return constant - power * np.log(
            math.pi * squared_distance
        ), -2 * power * u / squared_distance[:, None]

    def transform_gradient(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return self.to_unconstrained(gradient)

    def scale_prior(self, weight: float) -> Self:
        return replace(self, scale=self.scale / math.sqrt(weight))

    def is_in_support(self, value: np.ndarray) -> bool:
        return bool(np.allclose(value.sum(axis=-1), 0, atol=1e-6))


def get_axis_labels(parameter_spec: ParameterSpec) -> tuple[int | str, ...]:
    """Return the labels of the parameter's first axis."""
    return parameter_spec.axes[0][1]
