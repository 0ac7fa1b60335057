"""Subprocesses: restricted to a number of cores, or measured from start to exit."""

import multiprocessing
import os
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.timing import time_call

ROOT = Path(__file__).parent.parent
PHMM = Path(sysconfig.get_path("scripts"), "phmm")
_THREAD_LIMIT_VARIABLES = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@contextmanager
def _limit_cores(n_cores: int | None) -> Iterator[None]:
    """Restrict processes started in this context to `n_cores`, unless it is None.

    This sets the CPU affinity too, because XLA sizes its thread pool from it.
    """
    process = psutil.Process()
    affinity = process.cpu_affinity() if n_cores and hasattr(process, "cpu_affinity") else []
    with patch.dict(
        os.environ, dict.fromkeys(_THREAD_LIMIT_VARIABLES if n_cores else (), str(n_cores))
    ):
        try:
            if affinity:
                process.cpu_affinity(affinity[:n_cores])
            yield
        finally:
            if affinity:
                process.cpu_affinity(affinity)


def call_in_fresh_process[Result](
    function: Callable[..., Result], *arguments: Any, n_cores: int | None = None
) -> Result:
    """Call `function` in a new interpreter that is restricted to `n_cores`."""
    with (
        _limit_cores(n_cores),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function, *arguments).result()


def time_command(*command: str | Path, **environment: str) -> float:
    """Return the elapsed seconds of `command`. Raise `RuntimeError` if it fails."""
    elapsed, completed = time_call(
        lambda: subprocess.run(
            command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
        )
    )
    if completed.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{completed.stderr}")
    return elapsed


def time_phmm(*arguments: str | Path, **environment: str) -> float:
    """Return the elapsed seconds of `phmm`, with an empty output directory so no fit is reused."""
    with tempfile.TemporaryDirectory() as directory:
        return time_command(PHMM, *arguments, "--out", Path(directory, "out"), **environment)


def measure_peak_memory[Result](call: Callable[[], Result]) -> tuple[Result, int]:
    """Return the result of `call`, and the peak total resident bytes of descendant processes."""
    totals, stop_event = [0], threading.Event()

    def poll_memory() -> None:
        while not stop_event.is_set():
            total = 0
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    total += child.memory_info().rss
            totals.append(total)
            time.sleep(0.05)

    poller = threading.Thread(target=poll_memory)
    poller.start()
    try:
        result = call()
    finally:
        stop_event.set()
        poller.join()
    return result, max(totals)
