"""Latent chains: the processes by which the rate evolves from one step to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import (
    BetaParameter,
    DirichletParameter,
    GammaParameter,
    ParameterSpec,
    build_state_axes,
)
from poisson_hmm.model.prior import Prior


class TransitionWeights(NamedTuple):
    """Weights of the initial state, shape (draw, state), and transitions, (draw, from, to).

    If the transitions vary in time, they have shape (draw, from, to, row), and the move into time t
    uses `row[t]`.
    """

    initial: np.ndarray
    transition: np.ndarray
    row: np.ndarray | None = None

    def select_times(self, times: Any) -> np.ndarray:
        """Return the matrices of the moves into `times`, shape (draw, from, to, time or 1)."""
        if self.row is None:
            return self.transition[..., None]
        return self.transition[..., self.row[times]]


NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class LatentChain:
    """The definition of one type of latent process.

    `latent_type` selects the module of `inference.latent` that marginalizes the path. `kind` is the
    model kind when the chain has memory. `format_name` takes the number of states.
    `build_parameter_specs` returns the chain's parameters other than the rates.

    `map_to_parameters` maps a quantity for each initial state (draw, state) and transition (draw,
    from, to) to the same quantity for the chain's parameters. It converts expected counts to
    gradients, and a Markov chain's probabilities to initial values.
    """

    latent_type: Literal["markov", "segments", "ar1", "structural"]
    kind: str | None
    format_name: Callable[[int], str]
    build_parameter_specs: Callable[[Prior], tuple[ParameterSpec, ...]]
    get_transition_weights: Callable[[Draws], TransitionWeights]
    map_to_parameters: Callable[[np.ndarray, np.ndarray], NamedArrays] = (
        lambda initial, transitions: {}
    )

    @property
    def is_recurrent(self) -> bool:
        """Whether any state can follow any other, so that states are identified only by rate."""
        return self.latent_type == "markov"

    @property
    def has_changes(self) -> bool:
        """Whether the states are consecutive segments of time, which never recur."""
        return self.latent_type == "segments"

    @property
    def has_states(self) -> bool:
        """Whether the latent variable is discrete."""
        return self.latent_type in ("markov", "segments")


def _build_markov_specs(prior: Prior) -> tuple[ParameterSpec, ...]:
    axes = build_state_axes(prior.n_states, "from_state", "to_state")
    return (DirichletParameter("transition", prior.concentration, axes),)


def _build_mixture_specs(prior: Prior) -> tuple[ParameterSpec, ...]:
    return (
        DirichletParameter(
            "shares", np.ones(prior.n_states), build_state_axes(prior.n_states, "state")
        ),
    )


def _build_mixture_weights(draws: Draws) -> TransitionWeights:
    """Return weights under which each state is an independent draw from `draws.shares`."""
    return TransitionWeights(
        draws.shares, np.repeat(draws.shares[..., None, :], draws.n_states, axis=-2)
    )


def _build_segment_weights(draws: Draws) -> TransitionWeights:
    """Return weight 1 for staying and for advancing, a uniform prior on the change points.

    The weights are not probabilities. The permitted first and last states of a path depend on the
    times of the counts.
    """
    bidiagonal = np.eye(draws.n_states) + np.eye(draws.n_states, k=1)
    return TransitionWeights(np.ones(draws.rates.shape), np.tile(bidiagonal, (len(draws), 1, 1)))


def _format_changes_name(n_states: int) -> str:
    frequency = {2: "once", 3: "twice"}.get(n_states, f"{n_states - 1} times")
    return f"level that changes {frequency}"


def _reject_transition_weights(draws: Draws) -> TransitionWeights:
    raise TypeError('chain="drift" has no discrete states, and so no transition weights.')


CHAINS = {
    "markov": LatentChain(
        latent_type="markov",
        kind="regimes",
        format_name="{}-state HMM".format,
        build_parameter_specs=_build_markov_specs,
        get_transition_weights=lambda draws: TransitionWeights(draws.initial, draws.transition),
        map_to_parameters=lambda initial, transitions: {
            "transition": transitions,
            "initial": initial,
        },
    ),
    "independent": LatentChain(
        latent_type="markov",
        kind=None,
        format_name="independent mixture of {}".format,
        build_parameter_specs=_build_mixture_specs,
        get_transition_weights=_build_mixture_weights,
        map_to_parameters=lambda initial, transitions: {
            "shares": initial + transitions.sum(axis=-2)
        },
    ),
    "changes": LatentChain(
        latent_type="segments",
        kind="changes",
        format_name=_format_changes_name,
        build_parameter_specs=lambda prior: (),
        get_transition_weights=_build_segment_weights,
    ),
    "drift": LatentChain(
        latent_type="ar1",
        kind="drift",
        format_name=lambda n_states: "drifting level",
        build_parameter_specs=lambda prior: (
            GammaParameter("drift_sd"),
            BetaParameter("persistence", 4.0, 1.0),
        ),
        get_transition_weights=_reject_transition_weights,
    ),
    "structural": LatentChain(
        latent_type="structural",
        kind=None,  # read off the components that the model has
        format_name=lambda n_states: "structural model",
        build_parameter_specs=lambda prior: (),
        get_transition_weights=_reject_transition_weights,
    ),
}
