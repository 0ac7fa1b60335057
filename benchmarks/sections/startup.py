"""The elapsed time from a fresh process to a converged `phmm fit` of the lamb with three states,
against dynamax's time to one chain of 1,000 sweeps under the same prior. Each is the best of three
runs, except the first run, which starts with an empty compilation cache.
"""

import pickle
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import phmm_helpers as ph
from benchmarks import cases
from benchmarks.peer_environment import PEER_PYTHON
from benchmarks.processes import PHMM, time_command, time_phmm
from benchmarks.tables import Row, format_duration

TARGET_RATIO, MONITOR_TARGET_RATIO = 0.5, 1.5


def _time_monitor(directory: Path, repetitions: range) -> tuple[float, float]:
    """Return the best elapsed seconds of `phmm monitor` on one new row, and of the import alone."""
    fit_path, csv_path = directory / "fit.npz", directory / "new.csv"
    ph.fit(ph.example("earthquakes"), 2, family="negative-binomial").save(fit_path)
    csv_path.write_text("year,earthquakes\n2007,14\n")
    commands = (PHMM, "monitor", fit_path, csv_path), (sys.executable, "-c", "import phmm_helpers")
    monitor_time, import_time = (
        min(time_command(*command) for _ in repetitions) for command in commands
    )
    return monitor_time, import_time


def generate_rows(is_trial: bool) -> Iterator[Row]:
    repetitions, case = range(1 if is_trial else 3), cases.load_lamb_case(3)
    case = replace(case, prior=ph.Prior.default(case.values, 3))
    with TemporaryDirectory() as directory:
        problem_path = Path(directory, "problem.pickle")
        problem_path.write_bytes(pickle.dumps(case.to_problem()))
        time_fit = partial(
            time_phmm,
            "fit",
            "data/fetal_lamb.csv",
            "--states",
            "3",
            NUMBA_CACHE_DIR=f"{directory}/numba",
        )
        time_peer = partial(time_command, PEER_PYTHON, "-m", "benchmarks.peers.gibbs", problem_path)
        time_cached_peer = partial(
            time_peer,
            JAX_COMPILATION_CACHE_DIR=f"{directory}/jax",
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        )
        cold_time = time_fit()
        time_cached_peer()
        our_time, peer_time, cached_peer_time = (
            min(time_run() for _ in repetitions)
            for time_run in (time_fit, time_peer, time_cached_peer)
        )
        monitor_time, import_time = _time_monitor(Path(directory), repetitions)
    yield Row(
        "Compiled code cached",
        format_duration(our_time),
        format_duration(peer_time),
        our_time / peer_time,
        max_ratio=TARGET_RATIO,
    )
    yield Row(
        "The same, with JAX's optional disk cache",
        format_duration(our_time),
        format_duration(cached_peer_time),
        our_time / cached_peer_time,
    )
    label = f"The first run, of which compiling takes {format_duration(cold_time - our_time)}"
    yield Row(label, format_duration(cold_time), format_duration(peer_time), cold_time / peer_time)
    label = "`phmm monitor` on one new row, against `import phmm_helpers` as the peer"
    times = format_duration(monitor_time), format_duration(import_time)
    yield Row(label, *times, monitor_time / import_time, max_ratio=MONITOR_TARGET_RATIO)
