"""Poisson emissions and sufficient statistics of several channels, as matrix products."""

from typing import NamedTuple, Self

import numpy as np

from poisson_hmm.model.parameter_specs import LOG_ZERO

Array = np.ndarray


def compute_log_rates(rates: Array) -> Array:
    """Return the log of `rates`, with LOG_ZERO for a rate of 0."""
    return np.log(rates, out=np.full(rates.shape, LOG_ZERO), where=rates > 0)


class ChannelCounts(NamedTuple):
    """Counts `y` (channel, time), with 0 where missing, and the `weights` of their means.

    A weight is 0 where the count is missing. `weights` has one row if all channels share it.
    Methods take `rates` (draw, state, channel) and their multiplier `scale` (draw or 1, time).
    """

    y: Array
    weights: Array

    @classmethod
    def from_values(cls, values: Array) -> Self:
        """Return the record of `values` (time, channel), which has NaN where missing."""
        is_missing = np.isnan(values)
        if not is_missing.any():
            return cls(values.T, np.ones((1, len(values))))
        is_shared = (is_missing == is_missing[:, :1]).all()
        return cls(np.fmax(values, 0).T, 1.0 - is_missing[:, : 1 if is_shared else None].T)

    def sum_rates(self, rates: Array) -> Array:
        """Return the weighted sum of `rates` over the channels, shape (draw, state, time)."""
        if len(self.weights) == 1:
            return rates.sum(axis=-1, keepdims=True) * self.weights
        return _multiply_stacked(rates, self.weights)

    def compute_log_emissions(self, rates: Array, scale: Array) -> Array:
        """Return the terms of the log pmf that depend on the state, shape (draw, state, time)."""
        log_emissions, means = (
            _multiply_stacked(compute_log_rates(rates), self.y),
            self.sum_rates(rates),
        )
        means *= scale[:, None]
        log_emissions -= means
        return log_emissions

    def compute_statistics(self, probability: Array, scale: Array) -> tuple[Array, Array]:
        """Return the events and exposure (draw, state, channel) under `probability` of each state.

        `probability` has shape (draw, state, time).
        """
        events = _multiply_stacked(probability, self.y.T)
        exposure = probability @ (self.weights * scale[:, None]).swapaxes(1, 2)
        return events, np.broadcast_to(exposure, events.shape)


def _multiply_stacked(stack: Array, matrix: Array) -> Array:
    """Return `stack @ matrix` as one product, which reads `matrix` once for all draws."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:-1], -1)
