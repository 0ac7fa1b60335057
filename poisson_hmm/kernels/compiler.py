"""The numba decorators and the stack allocator that the kernels use."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import lower_builtin, type_callable

from poisson_hmm.limits import MAX_STATES

_SOURCE_PATHS = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_CODE = b"".join(path.read_bytes() for path in _SOURCE_PATHS)
_SOURCE_DIGEST = hashlib.sha256(b"%d %b" % (MAX_STATES, _SOURCE_CODE)).hexdigest()[:8]


def _compile_function(function: Callable[..., Any], **options: Any) -> Any:
    """Return `function` wrapped by `numba.njit`, with the shared options and `options`."""
    # numba invalidates its cache only when a function's own file changes, although the machine code
    # includes its callees'. A digest of every kernel file in the name invalidates it for any edit.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    return numba.njit(  # type: ignore[call-overload]
        function,
        nogil=True,
        error_model="numpy",
        # This undocumented option disables reference counting, and so heap allocation. With
        # reference counting, single-site sweeps are up to 44% slower, and blocked ones 10%.
        _nrt=False,
        # Fused multiply-adds only, by default: infinities and NaN keep their meaning.
        **{"fastmath": {"contract"}} | options,
    )


#: Compiles an entry point for Python code. Its machine code is cached on disk.
kernel = partial(_compile_function, cache=True)
#: Compiles an entry point whose sums may be reordered, so that they can use vector registers.
vectorized_kernel = partial(kernel, fastmath={"contract", "reassoc"})
#: Compiles a function that kernels call. It is cached only as a part of them.
helper = partial(_compile_function)
#: Compiles a helper that numba inlines before LLVM runs, so that it sees a constant K as one.
#: It cannot be called with `*arguments`.
inlined = partial(helper, inline="always")
#: Compiles a helper that LLVM inlines. Python must not call it: two undocumented options omit its
#: wrappers, which take longer to compile than its body.
specialized = partial(helper, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def allocate_scratch() -> Any:
    """Return `MAX_STATES**2` uninitialized floats. In compiled code they are on the stack."""
    return np.empty(MAX_STATES**2)


@type_callable(allocate_scratch)
def _type_scratch(context: Any) -> Any:
    return lambda: numba.types.CPointer(numba.float64)


@lower_builtin(allocate_scratch)
def _lower_scratch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    # LLVM promotes a stack allocation to registers only if it is in the entry block.
    with builder.goto_entry_block():
        return builder.alloca(context.get_value_type(numba.float64), size=MAX_STATES**2)


def unrolled(body: Callable[..., Any]) -> Any:
    """Return a helper `f(K, ...)` that calls `body(states, ...)`, where `len(states)` is K.

    For K from 2 to 8, `states` is a tuple, whose length is part of its type. So `body` is compiled
    for each with a constant K: loops are unrolled and probabilities stay in registers. An integer
    would not do, because numba optimizes `body` for any K before it inlines it, which halves the
    speed of a blocked sweep. For any other K, `states` is a range.
    """
    inlined_body = specialized(body)

    def dispatch(K: int, *arguments: Any) -> Any:
        if K == 2:
            return inlined_body((0, 1), *arguments)
        if K == 3:
            return inlined_body((0, 1, 2), *arguments)
        if K == 4:
            return inlined_body((0, 1, 2, 3), *arguments)
        if K == 5:
            return inlined_body((0, 1, 2, 3, 4), *arguments)
        if K == 6:
            return inlined_body((0, 1, 2, 3, 4, 5), *arguments)
        if K == 7:
            return inlined_body((0, 1, 2, 3, 4, 5, 6), *arguments)
        if K == 8:
            return inlined_body((0, 1, 2, 3, 4, 5, 6, 7), *arguments)
        return inlined_body(range(K), *arguments)

    dispatch.__qualname__ = f"{body.__name__}_unrolled"
    return specialized(dispatch, forceinline=False)
