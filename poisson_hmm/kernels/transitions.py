"""Access to a transition matrix that is constant or varies in time.

A recursion's `Q` is an array (K, K) or a `TransitionTable`. Each function here is resolved from
that type at compile time. So there is one source for each recursion, a constant matrix costs
nothing extra, and the time-varying version is compiled only if a model needs it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from numba.extending import overload

from poisson_hmm.kernels.compiler import specialized, unrolled
from poisson_hmm.kernels.records import Array


class TransitionTable(NamedTuple):
    """The distinct transition matrices, or expected transition counts, and the one used at a time.

    For a batch of draws, `matrices` and `minimum` have a leading draw axis.
    """

    matrices: Array  # (K, K, rows)
    row: Array  # (T,) the row of the move from time t to t + 1
    minimum: Array  # (1,) the smallest entry of `matrices`


Transitions = Any  # an Array or a TransitionTable
Function = Callable[..., Any]


def _contains_table(numba_types: Any) -> bool:
    return any(getattr(x, "instance_class", None) is TransitionTable for x in numba_types)


def _dispatch_on_type(
    for_array: Function, for_table: Function, inline: Any = "never", **options: Any
) -> Function:
    """Return a helper that is `for_table` if an argument is a table, and otherwise `for_array`."""

    def dispatch(*arguments: Any) -> Any:
        has_table = any(isinstance(argument, TransitionTable) for argument in arguments)
        return (for_table if has_table else for_array)(*arguments)

    @wraps(for_array)  # numba reads the signature
    def choose_implementation(*argument_types: Any) -> Function:
        return for_table if _contains_table(argument_types) else for_array

    jit_options: Any = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}} | options
    overload(dispatch, jit_options, strict=False, inline=inline)(choose_implementation)
    return dispatch


def unrolled_if_constant(body: Function) -> Function:
    """Return `unrolled(body)`, which for a table is unrolled only for two and three states.

    With more, building the table takes most of the time, so unrolling would add only compile time.
    """
    inlined_body = specialized(body)

    def run_with_table(K: int, *arguments: Any) -> Any:
        if K == 2:
            return inlined_body((0, 1), *arguments)
        if K == 3:
            return inlined_body((0, 1, 2), *arguments)
        return inlined_body(range(K), *arguments)

    run_with_table.__qualname__ = f"{body.__qualname__}_table"
    return _dispatch_on_type(unrolled(body).py_func, run_with_table)


def _get_array_entry(Q: Array, t: int, i: int, j: int) -> float:
    return Q[i, j]


def _get_table_entry(Q: TransitionTable, t: int, i: int, j: int) -> float:
    return Q.matrices[i, j, Q.row[t]]


def _add_to_array(counts: Array, t: int, i: int, j: int, value: float) -> None:
    counts[i, j] += value


def _add_to_table(counts: TransitionTable, t: int, i: int, j: int, value: float) -> None:
    counts.matrices[i, j, counts.row[t]] += value


def _compute_array_minimum(Q: Array) -> float:
    minimum = 1.0
    for i in range(len(Q)):
        for j in range(len(Q)):
            minimum = min(minimum, Q[i, j])
    return minimum


def _get_table_minimum(Q: TransitionTable) -> float:
    return Q.minimum[0]


def _select_array(Q: Array, draw: int, start: int, stop: int) -> Array:
    return Q[draw]


def _select_table(Q: TransitionTable, draw: int, start: int, stop: int) -> TransitionTable:
    return TransitionTable(Q.matrices[draw], Q.row[start:stop], Q.minimum[draw])


#: Returns whether `Q` is a table, as a compile-time constant.
is_time_varying = _dispatch_on_type(lambda Q: False, lambda Q: True, forceinline=True)
#: Returns the probability of a move from state `i` at time `t` to state `j` at `t + 1`.
get_entry = _dispatch_on_type(_get_array_entry, _get_table_entry, forceinline=True)
#: Adds `value` to the count of that move.
add_to_entry = _dispatch_on_type(_add_to_array, _add_to_table, forceinline=True)
#: Returns the smallest transition probability at any time.
get_minimum = _dispatch_on_type(_compute_array_minimum, _get_table_minimum, forceinline=True)
#: Returns the transitions of one `draw` of a batch, at the times from `start` up to `stop`. Only a
#: function with reference counting may return a view, so its source is inlined into the caller.
select_transitions = _dispatch_on_type(_select_array, _select_table, "always", _nrt=True)
