"""The option `fixed`: known rates, transition probabilities and initial distribution."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.limits import InputError, validate_n_states
from poisson_hmm.model.validation import SUM_TOLERANCE

Row = tuple[float | None, ...]

_EXAMPLE = '{"rates": [0, None]}'


@dataclass(frozen=True)
class FixedValues:
    """Fixed parameter values. None marks a free entry, and an empty field a wholly free array.

    `rates` has a row per state, with one entry for all channels or one for each. A row of
    `transition` has no free entry, or at least two.
    """

    rates: tuple[Row, ...] = ()
    transition: tuple[Row, ...] = ()
    initial: tuple[float, ...] = ()

    @property
    def n_states(self) -> int:
        return len(self.rates or self.transition or self.initial)

    def get_rates(self, n_channels: int) -> np.ndarray:
        """Return the rates, shape (state, channel), with NaN where free."""
        rates = np.full((self.n_states, n_channels), np.nan)
        for state, row in enumerate(self.rates):
            if len(row) not in (1, n_channels):
                raise InputError(
                    f'fixed["rates"] has {len(row)} values for state {state + 1}. Give one value, '
                    f"or one for each channel: the counts have {n_channels}."
                )
            rates[state] = np.array(row, float)
        return rates

    def get_transition(self) -> np.ndarray:
        """Return the transition matrix, shape (from, to), with NaN where free."""
        return np.array(self.transition or np.full((self.n_states,) * 2, np.nan), float)

    def get_initial(self) -> np.ndarray:
        """Return the initial distribution, which is uniform unless it is fixed."""
        return np.array(self.initial or np.full(self.n_states, 1 / self.n_states))

    def constrain_transition(self, weights: np.ndarray) -> np.ndarray:
        """Return matrices (..., from, to) with the free entries proportional to `weights` > 0."""
        values = self.get_transition()
        free_weights = weights * np.isnan(values)
        shares = free_weights / np.maximum(free_weights.sum(axis=-1, keepdims=True), 1e-300)
        remainder = 1 - np.nansum(values, axis=1, keepdims=True)
        return np.where(np.isnan(values), remainder * shares, values)


def _parse_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, Mapping) or not pd.api.types.is_list_like(values, allow_sets=False):
        raise InputError(f"{name} is {values!r}. Give a list with an entry for each state.")
    return list(values)


def _parse_row(values: Any, name: str) -> Row:
    """Return a list of non-negative numbers as floats, with None for each None or NaN."""
    row = []
    for value in _parse_list(values, name):
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if value is not None and not (is_number and not (value < 0 or value == np.inf)):
            raise InputError(
                f"{name} has {value!r}. Give a finite number of zero or more, or None for a "
                "value to estimate."
            )
        row.append(None if pd.isna(value) else float(value))
    return tuple(row)


def _parse_probabilities(values: Any, name: str, max_shared_entries: int) -> Row:
    """Return a probability vector, with the free entries filled in if the others determine them.

    Up to `max_shared_entries` free entries get equal shares of the remaining probability.
    """
    row = _parse_row(values, name)
    total, n_free = sum(filter(None, row)), row.count(None)
    if total > 1 + SUM_TOLERANCE or (not n_free and total < 1 - SUM_TOLERANCE):
        raise InputError(f"{name} sums to {total:g}. Give probabilities that sum to 1.")
    if not n_free or total > 1 - 1e-12:
        divisor = total if abs(total - 1) > 1e-14 else 1
        return tuple((value or 0.0) / divisor for value in row)
    if n_free <= max_shared_entries:
        return tuple((1 - total) / n_free if value is None else value for value in row)
    return row


def parse_fixed_values(fixed: Any) -> FixedValues | None:
    """Return the option `fixed` validated, or None if it fixes nothing."""
    if fixed is None:
        return None
    names = [field.name for field in fields(FixedValues)]
    if not isinstance(fixed, Mapping) or fixed.keys() - names:
        raise InputError(
            f"`fixed` is {fixed!r:.80}. Give a dictionary such as {_EXAMPLE}, whose keys are "
            f"among {', '.join(names)}."
        )
    lists = {
        name: _parse_list(values, f'fixed["{name}"]')
        for name, values in fixed.items()
        if values is not None
    }
    rates = tuple(
        _parse_row(row if pd.api.types.is_list_like(row) else [row], 'fixed["rates"]')
        for row in lists.get("rates", ())
    )
    transition = tuple(
        _parse_probabilities(row, f'Row {i} of fixed["transition"]', 1)
        for i, row in enumerate(lists.get("transition", ()), 1)
    )
    lengths = {len(values) for values in (*lists.values(), *transition)}
    if len(lengths) > 1:
        raise InputError(
            f"`fixed` has lists of {min(lengths)} and of {max(lengths)} entries. Give each list, "
            "and each row of the transition matrix, an entry for each state."
        )
    n_states = validate_n_states(min(lengths, default=1))
    initial: Any = ()
    if any(value is not None for value in _parse_row(lists.get("initial", ()), 'fixed["initial"]')):
        initial = _parse_probabilities(lists["initial"], 'fixed["initial"]', n_states)
    rates, transition = (
        rows if any(value is not None for row in rows for value in row) else ()
        for rows in (rates, transition)
    )
    return FixedValues(rates, transition, initial) if rates or transition or initial else None
