"""Run batch tasks in this process, in local worker processes or on a Dask cluster."""

import operator
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from time import monotonic
from typing import Any

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError
lazy import distributed

from poisson_hmm.batch.plan import Rows, make_error_rows
from poisson_hmm.limits import InputError

# Worker processes take seconds to start, so they are used only if more work than this remains.
MIN_PARALLEL_SECONDS = 6.0  # seconds
CONNECTION_TIMEOUT = 10.0  # seconds

Task = Callable[[], Rows]
#: Yields each task's index and rows, in order of completion.
Results = Generator[tuple[int, Rows]]
#: Yields the same, and returns the indices of the tasks lost when a worker died.
PartialResults = Generator[tuple[int, Rows], None, list[int]]

_WORKER_DIED_MESSAGE = (
    "The worker died while it fitted this group alone. It may have run out of memory."
)


def run_locally(tasks: list[Task], n_jobs: int) -> Results:
    """Run `tasks` serially, then in up to `n_jobs` processes if enough work remains.

    The switch occurs once the estimated remaining time exceeds `MIN_PARALLEL_SECONDS`.
    """
    start_time = monotonic()
    for i, task in enumerate(tasks):
        elapsed, n_remaining = monotonic() - start_time, len(tasks) - i
        n_workers = min(n_jobs, n_remaining)
        # Imports may dominate the first second and the first task.
        has_time_estimate = elapsed > 1 and i > 1
        if n_workers > 1 and has_time_estimate and elapsed / i * n_remaining > MIN_PARALLEL_SECONDS:
            yield from _run_with_retry(
                partial(_run_with_joblib, tasks, n_workers), range(i, len(tasks))
            )
            return
        yield i, task()


def run_on_cluster(tasks: list[Task], address: str) -> Results:
    """Run `tasks` on the Dask scheduler at `address`.

    Dask reschedules a lost worker's tasks, and closing the client cancels the pending ones.
    """
    try:
        import_module("distributed")
    except ImportError:
        raise InputError(
            "A scheduler needs Dask, which is not installed. Install the extra `cluster`, as in "
            "pip install -e '.[cluster]', or leave out the scheduler to use this machine."
        ) from None
    try:
        client = distributed.Client(address, timeout=CONNECTION_TIMEOUT, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    with closing(client):
        if not client.nthreads():
            warnings.warn(
                f"The scheduler at {address} has no workers. Waiting for one.", stacklevel=4
            )
        yield from _run_with_retry(partial(_run_with_dask, tasks, client), range(len(tasks)))


def _run_with_retry(
    run_tasks: Callable[[Sequence[int]], PartialResults], indices: Sequence[int]
) -> Results:
    """Call `run_tasks(indices)`, then retry each lost task in isolation.

    A worker's death also loses unrelated tasks, so only a task that is lost twice is an error.
    """
    lost_indices = yield from run_tasks(indices)
    for i in lost_indices:
        lost_again = yield from run_tasks([i])
        if lost_again:
            yield i, [{"problem": _WORKER_DIED_MESSAGE}]


def _run_indexed_task(index: int, task: Task) -> tuple[int, Rows]:
    return index, task()


def _run_with_joblib(tasks: list[Task], n_workers: int, indices: Sequence[int]) -> PartialResults:
    """Run the tasks at `indices` in joblib worker processes.

    One worker's death terminates the pool, so a new pool takes the tasks not yet dispatched.
    """
    pending, unfinished = deque(indices), set()

    def dispatch_tasks() -> Iterator[Any]:
        while pending:
            i = pending.popleft()
            unfinished.add(i)
            yield joblib.delayed(_run_indexed_task)(i, tasks[i])

    n_threads = max(1, joblib.cpu_count() // n_workers)
    while pending:
        with joblib.parallel_config("loky", inner_max_num_threads=n_threads):
            parallel = joblib.Parallel(n_workers, return_as="generator_unordered", max_nbytes=None)
        with suppress(TerminatedWorkerError), closing(parallel(dispatch_tasks())) as results:
            for i, rows in results:
                unfinished.remove(i)
                yield i, rows
    return sorted(unfinished)


def _run_with_dask(tasks: list[Task], client: Any, indices: Sequence[int]) -> PartialResults:
    """Run the tasks at `indices` through a Dask `client`.

    Dask abandons a task assigned to several workers that died, even if it never started.
    """
    futures = client.map(operator.call, [tasks[i] for i in indices], pure=False)
    index_by_future = dict(zip(futures, indices, strict=True))
    lost_indices = []
    for future in distributed.as_completed(futures, loop=client.loop):
        try:
            yield index_by_future[future], future.result()
        except distributed.KilledWorker:
            lost_indices.append(index_by_future[future])
        except Exception as error:  # the scheduler is unreachable
            yield index_by_future[future], make_error_rows(error)
        future.release()  # otherwise Dask recomputes it if its worker dies
    return lost_indices
