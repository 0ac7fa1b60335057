"""The permutations of the states that leave a model unchanged, and one labelling among them.

Without fixed values these are all K! permutations. The posterior has one copy of each mode for
each of them, so it is sampled in one labelling, and the evidence is multiplied by their number.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
lazy from scipy.optimize import linear_sum_assignment

from poisson_hmm.model.fixed_values import FixedValues

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class LabelSymmetry:
    """A permutation group: any order within each class, after any of `class_permutations`.

    Two states have the same `state_class` if they can be swapped. Each row of `class_permutations`
    exchanges whole classes, as the reflection of a chain with moves only between neighbours does.
    """

    state_class: Array  # (K,)
    class_permutations: Array  # (n, K), with the identity first

    @classmethod
    @cache
    def from_fixed_values(cls, n_states: int, fixed: FixedValues | None, n_channels: int) -> Self:
        """Return the permutations under which `fixed` is unchanged."""
        states = np.arange(n_states)
        if fixed is None:
            return cls(np.zeros(n_states, int), states[None])
        rates = fixed.get_rates(n_channels)
        # A state with no free rate keeps its label, since its rate could not order it.
        identities = np.where(np.isnan(rates).any(axis=1), -1, states)
        attributes = np.column_stack([rates, fixed.get_initial(), identities])
        attributes, moves = (np.nan_to_num(x, nan=-1) for x in (attributes, fixed.get_transition()))

        def is_invariant(order: Array) -> bool:
            """Return whether the states `order` have the fixed values of the first states."""
            size = len(order)
            return np.array_equal(attributes[order], attributes[:size]) and np.array_equal(
                moves[np.ix_(order, order)], moves[:size, :size]
            )

        def is_swappable(i: np.integer, j: np.integer) -> bool:
            return is_invariant(np.select([states == i, states == j], [j, i], states))

        state_class = np.array([next(i for i in states if is_swappable(i, j)) for j in states])
        # Extend partial permutations a state at a time, keeping the order within each class.
        is_same_class = state_class == state_class[:, None]
        ranks, sizes = np.tril(is_same_class, -1).sum(axis=1), is_same_class.sum(axis=1)
        orders = [states[:0]]
        for state in states:
            images = np.flatnonzero((ranks == ranks[state]) & (sizes == sizes[state]))
            extended = (np.append(x, image) for x in orders for image in images if image not in x)
            orders = [
                order
                for order in extended
                if is_same_class[order[state_class[state]], order[state]] and is_invariant(order)
            ]
        return cls(state_class, np.array(orders))

    @property
    def log_size(self) -> float:
        """The log of the number of permutations."""
        log_factorials = (math.lgamma(size + 1) for size in np.bincount(self.state_class))
        return math.log(len(self.class_permutations)) + sum(log_factorials)

    def _choose_class_permutation(self, order: Array, scores: Array) -> Array:
        """Return the best of the orders (n, ..., K) by its score (n, ...)."""
        return np.take_along_axis(order, scores.argmax(axis=0)[None, ..., None], axis=0)[0]

    def find_ascending_order(self, rates: Array) -> Array:
        """Return the permutation (..., K) that comes nearest to sorting `rates` (..., K)."""
        if not self.state_class.any():
            return np.argsort(rates, axis=-1, kind="stable")
        order = np.empty(rates.shape, int)
        order[..., np.argsort(self.state_class, kind="stable")] = np.lexsort(
            (rates, np.broadcast_to(self.state_class, rates.shape))
        )
        orders = np.moveaxis(order[..., self.class_permutations], -2, 0)
        scores = np.take_along_axis(rates[None], orders, axis=-1) @ np.arange(rates.shape[-1])
        return self._choose_class_permutation(orders, scores)

    def find_nearest_order(self, channel_rates: Array, reference: Array) -> Array:
        """Return the permutation (..., K) that best matches `channel_rates` to `reference`.

        They have shapes (..., K, channel) and (K, channel). The distance is Euclidean in the square
        roots, where Poisson noise is constant.
        """
        n_states = len(reference)
        roots = np.sqrt(channel_rates).reshape(-1, *reference.shape)
        distances = (roots**2).sum(axis=-1)[:, None] - 2 * np.sqrt(reference) @ roots.swapaxes(1, 2)
        orders, scores = [], []
        for permutation in self.class_permutations:
            is_allowed = self.state_class[permutation][:, None] == self.state_class
            costs = np.where(is_allowed, np.nan_to_num(distances), np.inf)  # (draw, label, state)
            order = costs.argmin(axis=-1)
            for draw in np.flatnonzero((np.sort(order) != np.arange(n_states)).any(axis=1)):
                order[draw] = linear_sum_assignment(costs[draw])[1]
            orders.append(order)
            scores.append(-np.take_along_axis(costs, order[..., None], axis=-1).sum(axis=(1, 2)))
        best = self._choose_class_permutation(np.array(orders), np.array(scores))
        return best.reshape(channel_rates.shape[:-1])
