"""The conjugate prior of a Poisson hidden Markov model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poisson_hmm.data.counts import Counts, coerce_to_counts, get_exposure
from poisson_hmm.formatting import format_number, listed
from poisson_hmm.limits import InputError, validate_n_states, validate_positive_number
from poisson_hmm.model.validation import validate_array, validate_probabilities

DEFAULT_STAY = 4.0

# Holsclaw (2010), Table 1: Gamma shapes, Gamma rates, and the Dirichlet rows.
_PAPER_HYPERPARAMETERS = {
    1: ([1], [2], [[1]]),
    2: ([1, 2], [2, 1], [[3, 1], [0.5, 0.5]]),
    3: ([1, 2, 3], [2, 1, 1], [[3, 1, 0.1], [0.5, 0.5, 0.5], [1, 0.1, 3]]),
}


def compute_event_weighted_rate(counts: Any) -> float:
    """Return the event-weighted mean rate, sum(y² / exposure) / sum(y).

    Unlike the unweighted mean, it is insensitive to long runs of zeros. Counts with no events give
    the value for a single event.
    """
    counts = coerce_to_counts(counts)
    exposure = get_exposure(counts)
    is_positive = counts.values > 0
    if is_positive.any():
        y = counts.values[is_positive]
        return float(np.sum(y**2 / exposure[is_positive]) / y.sum())
    return 1 / (float(exposure[~np.isnan(counts.values)].mean()) or 1.0)


def _compute_channel_scales(counts: Any) -> np.ndarray:
    """Return each of several channels' event-weighted mean rate, over that of their sum."""
    counts = coerce_to_counts(counts)
    if counts.n_channels == 1:
        return np.empty(0)
    y, exposure = np.fmax(counts.channel_values, 0), get_exposure(counts)
    events = y.sum(axis=0)
    rates = np.where(events > 0, (1 / exposure) @ y**2 / events.clip(1), 1 / exposure.mean())
    return rates / compute_event_weighted_rate(counts)


@dataclass(frozen=True, eq=False, init=False)
class Prior:
    """Gamma priors on the rates, and Dirichlet priors on the rows of the transition matrix.

    Rate k is Gamma(gamma_shape[k], rate = gamma_rate[k]), and row k is Dirichlet(concentration[k]).
    `initial` is the fixed distribution of each series' first state. `follows_data` means that the
    prior mean of the rates is the counts' event-weighted mean rate. With channels, `channel_scales`
    multiplies the prior mean in each; if it is empty, every channel has the same prior.
    """

    gamma_shape: np.ndarray
    gamma_rate: np.ndarray
    concentration: np.ndarray
    initial: np.ndarray
    follows_data: bool
    channel_scales: np.ndarray

    def __init__(
        self,
        gamma_shape: Any,
        gamma_rate: Any,
        concentration: Any,
        initial: Any,
        follows_data: bool = False,
        channel_scales: Any = (),
    ) -> None:
        gamma_shape = validate_array(gamma_shape, "gamma_shape", None, allow_zero=False)
        vector_shape = gamma_shape.shape
        vars(self).update(
            gamma_shape=gamma_shape,
            gamma_rate=validate_array(gamma_rate, "gamma_rate", vector_shape, allow_zero=False),
            concentration=validate_array(
                concentration, "concentration", vector_shape * 2, allow_zero=False
            ),
            initial=validate_probabilities(initial, "initial", vector_shape),
            follows_data=bool(follows_data),
            channel_scales=validate_array(
                channel_scales, "channel_scales", (np.size(channel_scales),), allow_zero=False
            ),
        )

    @classmethod
    def paper(cls, n_states: int) -> Prior:
        """Return the prior of Holsclaw (2010), with the first state fixed.

        Its scale is appropriate only for the fetal lamb data.
        """
        n_states = validate_n_states(n_states)
        if n_states not in _PAPER_HYPERPARAMETERS:
            raise InputError(
                f"The paper has no prior for {n_states} states. Use Prior.default(counts, "
                f"{n_states}), or ask for 2 or 3."
            )
        return cls(*_PAPER_HYPERPARAMETERS[n_states], np.eye(n_states)[0])

    @classmethod
    def default(
        cls,
        counts: Any,
        n_states: int,
        *,
        shape: float = 1.0,
        mean_rate: float | None = None,
        stay: float = DEFAULT_STAY,
        leave: float = 1.0,
    ) -> Prior:
        """Return an exchangeable prior whose scale comes from `counts`.

        Each rate is Gamma with this `shape` and mean `mean_rate`, by default the event-weighted
        mean rate of its channel. Each Dirichlet row has concentration `stay` on the diagonal, and
        `leave` divided equally among the other states.
        """
        n_states = validate_n_states(n_states)
        follows_data = mean_rate is None
        mean_rate = compute_event_weighted_rate(counts) if mean_rate is None else mean_rate
        hyperparameters = {"shape": shape, "mean_rate": mean_rate, "stay": stay, "leave": leave}
        shape, mean_rate, stay, leave = (
            validate_positive_number(value, name) for name, value in hyperparameters.items()
        )
        ones = np.ones(n_states)
        concentration = np.where(np.eye(n_states), stay, leave / max(n_states - 1, 1))
        gamma_parameters = shape * ones, shape / mean_rate * ones
        channel_scales = _compute_channel_scales(counts) if follows_data else ()
        return cls(*gamma_parameters, concentration, ones / n_states, follows_data, channel_scales)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The hyperparameter arrays, by name."""
        return {
            name: value
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray) and value.size
        }

    def get_channel_scales(self, n_channels: int) -> np.ndarray:
        """Return the multiplier of the prior mean rate in each of `n_channels` channels."""
        if len(self.channel_scales) not in (0, n_channels):
            raise InputError(
                f"The prior is for {len(self.channel_scales)} channels, and the counts have "
                f"{n_channels}. Build it from these counts with Prior.default."
            )
        return self.channel_scales if len(self.channel_scales) else np.ones(n_channels)

    def rescale_to_counts(self, counts: Any) -> Prior:
        """Return the prior rescaled to `counts`, or unchanged if `follows_data` is False."""
        if not self.follows_data:
            return self
        gamma_rate = self.gamma_shape / compute_event_weighted_rate(counts)
        return replace(self, gamma_rate=gamma_rate, channel_scales=_compute_channel_scales(counts))

    def replace_state_count(self, n_states: int) -> Prior:
        """Return the default prior for `n_states` states, with this prior's first Gamma."""
        shape, mean_rate = self.gamma_shape[0], self.gamma_shape[0] / self.gamma_rate[0]
        prior = Prior.default(None, n_states, shape=shape, mean_rate=mean_rate)
        return replace(prior, channel_scales=self.channel_scales)

    @property
    def n_states(self) -> int:
        return len(self.gamma_shape)

    @property
    def exchangeable(self) -> bool:
        """Whether the prior is invariant under every permutation of the states."""
        off_diagonal = self.concentration[~np.eye(self.n_states, dtype=bool)]
        arrays = self.gamma_shape, self.gamma_rate, self.initial, self.concentration.diagonal()
        return all(len(set(array.tolist())) <= 1 for array in (*arrays, off_diagonal))

    def describe(self, factor: float = 1.0, unit: str = "") -> str:
        """Return the prior in sentences, with the mean rate multiplied by `factor`, in `unit`.

        A prior that is not exchangeable lists its raw arrays instead.
        """
        if not self.exchangeable:
            parts = (f"{name} = {value.tolist()}" for name, value in self.arrays.items())
            return f"With {self.n_states} states, the prior has {listed(parts)}."
        shape, row = self.gamma_shape[0], self.concentration[0]
        mean = f"{format_number(factor * shape / self.gamma_rate[0])} {unit}".strip()
        rate_sentence = f"Each rate is Gamma with shape {shape:g} and mean {mean}."
        if len(self.channel_scales):
            rate_sentence = f"Each rate is Gamma with shape {shape:g} and a mean for its channel."
        if self.n_states == 1:
            return rate_sentence
        return (
            f"{rate_sentence} Each row of transitions is Dirichlet, with weight {row[0]:g} on "
            f"staying and {row[1:].sum():g} shared among the other states. "
            "The first state is uniform."
        )

    def scale_strength(self, weight: float) -> Prior:
        """Return a prior with the same means and `weight` times the pseudocounts."""
        arrays = self.gamma_shape, self.gamma_rate, self.concentration
        shape, rate, concentration = (weight * array for array in arrays)
        return replace(self, gamma_shape=shape, gamma_rate=rate, concentration=concentration)


#: A function from the counts and a number of states to a prior, such as `Prior.default`.
PriorFactory = Callable[[Counts, int], Prior]


def validate_prior_factory(prior: Any) -> PriorFactory:
    """Return `prior` if it is callable. Otherwise raise InputError."""
    if not callable(prior):
        raise InputError(
            "The prior is not a function, and each number of states needs its own. Give a function "
            "of the counts and that number, such as Prior.default."
        )
    return prior
