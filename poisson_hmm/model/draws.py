"""Draws of a model's parameters, stored as named arrays."""

from typing import TYPE_CHECKING, Any

import numpy as np

# The axes of each array that are indexed by state.
_STATE_AXES = {
    "rates": (-1,),
    "initial": (-1,),
    "shares": (-1,),
    "channel_rates": (-2,),
    "transition": (-2, -1),
    "transition_coefficients": (-2, -1),
}


class Draws:
    """Parameter arrays, each exposed as an attribute.

    The leading axes are (chain, draw), or (draw,) in a *flat* sample. Every model has `rates`,
    which with channels are the sums of `channel_rates` (..., state, channel). A Markov chain has
    `transition` and `initial`. Other names come from the model's parameter specs.
    """

    rates: np.ndarray

    def __init__(self, **arrays: np.ndarray) -> None:
        vars(self).update(arrays)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> np.ndarray: ...

    def __len__(self) -> int:
        return len(self.rates)

    def __getitem__(self, index: Any) -> Draws:
        return Draws(**{name: array[index] for name, array in vars(self).items()})

    @property
    def n_states(self) -> int:
        return self.rates.shape[-1]

    def replace_arrays(self, **arrays: np.ndarray) -> Draws:
        """Return a copy in which `arrays` are added or replace those of the same name."""
        return Draws(**vars(self) | arrays)

    def repeat_each(self, copies: int) -> Draws:
        """Return a flat sample with each draw repeated `copies` times consecutively."""
        return self[np.arange(len(self)).repeat(copies)]

    def concatenate(self, other: Draws, axis: int = 0) -> Draws:
        """Return these draws followed by `other` along `axis`."""
        pairs = {name: (array, vars(other)[name]) for name, array in vars(self).items()}
        return Draws(**{name: np.concatenate(pair, axis=axis) for name, pair in pairs.items()})

    def permute_states(self, order: np.ndarray) -> Draws:
        """Return the draws with state `order[..., k]` of each relabelled as state k."""
        arrays = dict(vars(self))
        for name in arrays.keys() & _STATE_AXES:
            for axis in _STATE_AXES[name]:
                shape = [*order.shape[:-1], *[1] * (arrays[name].ndim - order.ndim + 1)]
                shape[axis] = self.n_states
                arrays[name] = np.take_along_axis(arrays[name], order.reshape(shape), axis)
        return Draws(**arrays)

    def sort_by_rate(self) -> Draws:
        """Return the draws with the states of each in ascending order of rate."""
        return self.permute_states(np.argsort(self.rates, axis=-1, kind="stable"))

    def select_draws(self, max_draws: int | None = None) -> Draws:
        """Return a flat copy of at most `max_draws` evenly spaced draws from all chains."""
        shape = self.rates.shape[:-1]
        n_draws = int(np.prod(shape))
        indices = (
            np.linspace(0, n_draws - 1, min(n_draws, max_draws or n_draws)).round().astype(int)
        )
        return self[np.unravel_index(indices, shape)]

    def mean(self) -> Draws:
        """Return the mean of a flat sample, as a sample of size 1."""
        return Draws(**{name: array.mean(axis=0)[None] for name, array in vars(self).items()})


def build_markov_draws(rates: np.ndarray, transition: np.ndarray, initial: np.ndarray) -> Draws:
    """Return the `Draws` of a plain Poisson hidden Markov model."""
    return Draws(rates=rates, transition=transition, initial=initial)
