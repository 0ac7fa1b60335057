"""Validation of user-supplied arrays for a model or a prior."""

from numbers import Real
from typing import Any

import numpy as np

from poisson_hmm.limits import InputError, validate_n_states

# Probabilities typed to three decimals, such as three times 0.333, are accepted and rescaled.
SUM_TOLERANCE = 2e-3


def validate_array(
    values: Any, name: str, shape: tuple[int, ...] | None, allow_zero: bool = True
) -> np.ndarray:
    """Return a read-only copy of `values`, which must be finite, non-negative and of `shape`.

    A `shape` of None means a vector with one entry per state. `name` appears in error messages.
    """
    try:
        array = np.array(values, dtype=float, ndmin=1, order="C")
    except TypeError, ValueError:
        raise InputError(f"{name} is {values!r}. Give numbers, in rows of equal length.") from None
    shape = shape or (validate_n_states(len(array)),)
    if array.shape != shape:
        raise InputError(
            f"{name} has shape {array.shape}. With {shape[0]} states, give it shape {shape}."
        )
    is_valid = np.isfinite(array) & (array >= 0 if allow_zero else array > 0)
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0]
        raise InputError(
            f"{name} has {array[tuple(index)]:g} at position {', '.join(map(str, index + 1))}. "
            f"Give a finite number {'of zero or more' if allow_zero else 'above zero'}."
        )
    array.flags.writeable = False
    return array


def validate_probabilities(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Validate as `validate_array` does, and require each row to sum to 1 within SUM_TOLERANCE."""
    array = validate_array(values, name, shape)
    sums = array.sum(axis=-1, keepdims=True)
    for row in np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE):
        subject = f"Row {row + 1} of {name}" if array.ndim == 2 else name
        raise InputError(f"{subject} sums to {sums.flat[row]:g}. Give probabilities that sum to 1.")
    return validate_array(array / sums if abs(sums - 1).max() > 1e-14 else array, name, shape)


def validate_level(level: Any) -> None:
    """Raise InputError unless `level`, of an interval or a quantile, is between 0 and 1."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"The level is {level!r}; expected a probability between 0 and 1.")
