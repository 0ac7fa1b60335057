"""Interruptible multithreaded execution, with a progress bar."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core import event
from threadpoolctl import ThreadpoolController

from poisson_hmm.limits import validate_integer
from poisson_hmm.progress import show_progress

# Compiled code cannot be interrupted, so each call is limited to about 0.1 s of work.
MAX_WORK_PER_CALL = 30_000_000


def spawn_generators(seed: Any, n_generators: int) -> list[np.random.Generator]:
    """Return independent random generators.

    Each task owns one, so results do not depend on the number of threads.
    """
    return np.random.default_rng(validate_integer(seed, "The seed", 0)).spawn(n_generators)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread.

    Its rounding of long sums depends on the thread count, and optimisers and MCMC chains amplify
    the difference.
    """
    with _get_threadpool_controller().limit(limits=1):
        yield


def split_by_cost(n_items: int, cost: int) -> Iterator[slice]:
    """Split `n_items`, each of `cost` work units, into slices of about MAX_WORK_PER_CALL."""
    items_per_call = max(1, MAX_WORK_PER_CALL // cost)
    return (
        slice(start, min(start + items_per_call, n_items))
        for start in range(0, n_items, items_per_call)
    )


def split_evenly(n_items: int, n_slices: int = 8) -> list[slice]:
    """Split `n_items` into at most `n_slices` nearly equal slices, independently of the machine."""
    edges = np.linspace(0, n_items, min(n_items, n_slices) + 1).astype(int)
    return list(map(slice, edges[:-1], edges[1:], strict=True))


class _CompilationListener(event.Listener):
    """Shows progress while Numba compiles this package's kernels.

    The events nest, since Numba compiles under one global lock.
    """

    def __init__(self) -> None:
        self._stacks: list[ExitStack] = []

    def on_start(self, compile_event: Any) -> None:
        self._stacks.append(ExitStack())
        if compile_event.data["dispatcher"].py_func.__module__.startswith("poisson_hmm."):
            self._stacks[-1].enter_context(show_progress("Compiling, on the first run only"))

    def on_end(self, compile_event: Any) -> None:
        self._stacks.pop().close()


event.register("numba:compile", _CompilationListener())


def run_tasks(tasks: Sequence[Iterable[float]], label: str = "", total: float = 0) -> None:
    """Run generators on a thread pool. Each yields its completed work, and can stop at a yield."""
    stop_event = threading.Event()
    n_threads = min(len(tasks), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    with show_progress(label, total) as report_progress:

        def exhaust_task(task: Iterable[float]) -> None:
            for amount in task:
                report_progress(amount)
                if stop_event.is_set():
                    return

        if n_threads <= 1:
            for task in tasks:
                exhaust_task(task)
            return
        pool = ThreadPoolExecutor(n_threads)
        try:
            # The context carries the progress line, on which a thread reports compilation.
            for future in [pool.submit(copy_context().run, exhaust_task, task) for task in tasks]:
                future.result()
        finally:  # do not wait: a thread that is compiling could block for many seconds
            stop_event.set()
            pool.shutdown(wait=False, cancel_futures=True)
