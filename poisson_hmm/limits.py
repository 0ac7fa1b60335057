"""Input limits, shared thresholds, scalar validators and exception types."""

import math
import operator
import re
import traceback
from collections.abc import Iterable
from numbers import Real
from typing import Any

MAX_OBSERVATIONS = 10_000_000
MAX_STATES = 12
# Above this, rounding in y log(rate) - log(y!) reaches the third decimal of a log-likelihood.
MAX_COUNT = 10**12
MAX_SIMULATED_MEAN = 1000.0 * MAX_COUNT  # the largest mean used in simulation
MAX_TERMS = 400  # per baseline: the cost of the Hessian is quadratic in the number of terms
MAX_SAMPLED_LEVELS = 200  # with more series, their intercepts are estimated once and then fixed
# Convergence thresholds (Vehtari et al. 2021).
MAX_R_HAT, MIN_ESS = 1.01, 400
# Differences in log evidence: models within EVIDENCE_MARGIN fit about equally well, and a
# difference of DECISIVE_EVIDENCE_MARGIN is conclusive.
EVIDENCE_MARGIN, DECISIVE_EVIDENCE_MARGIN = 3.0, 10.0

States = str | int | Iterable[int]
_STATE_RANGE_PATTERN = re.compile(r"\s*(\d+)\s*(?:[-–]\s*(\d+)\s*)?")


class InputError(ValueError):
    """Invalid input. The message names the value, its location and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """Return IPython's traceback: the cell's line and the message. `%debug` has every frame."""
        frames = traceback.extract_tb(self.__traceback__)
        lines = [f"----> {frame.line}" for frame in frames if frame.name == "<module>"]
        return [*lines[:1], f"\x1b[31mInputError\x1b[0m: {self}"]


class BuildError(RuntimeError):
    """A report build failed for a reason other than invalid input. The message says where."""


def validate_integer(value: Any, name: str, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int in [`minimum`, `maximum`], or raise `InputError` citing `name`."""
    allowed_range = (
        f"from {minimum:,} to {maximum:,}" if maximum is not None else f"of at least {minimum:,}"
    )
    error = InputError(f"{name} is {value!r}. Give a whole number {allowed_range}.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise error
    number = operator.index(value)
    if number < minimum or (maximum is not None and number > maximum):
        raise error
    return number


def validate_positive_number(value: Any, name: str) -> float:
    """Return `value` as a finite positive float, or raise `InputError` citing `name`."""
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} is {value!r}. Give one finite number above zero.")
    return float(value)


def validate_n_states(n_states: Any) -> int:
    """Return `n_states` as an int in [1, MAX_STATES], or raise `InputError`."""
    return validate_integer(n_states, "The number of states", 1, MAX_STATES)


def parse_state_counts(states: States) -> tuple[int, ...]:
    """Return sorted, distinct, validated state counts from 3, "1-4", "2,4" or an iterable."""
    if isinstance(states, str):
        matches = [_STATE_RANGE_PATTERN.fullmatch(part) for part in states.split(",")]
        ranges = [
            (validate_n_states(int(match[1])), validate_n_states(int(match[2] or match[1])))
            for match in matches
            if match
        ]
        if len(ranges) < len(matches) or any(low > high for low, high in ranges):
            raise InputError(
                f"The states are {states!r}. Give a number or a range, as in 3 or 1-4."
            )
        states = [k for low, high in ranges for k in range(low, high + 1)]
    distinct_counts = {
        validate_n_states(k) for k in (states if isinstance(states, Iterable) else [states])
    }
    if not distinct_counts:
        raise InputError("No number of states was given. Give some, such as range(1, 5).")
    return tuple(sorted(distinct_counts))
