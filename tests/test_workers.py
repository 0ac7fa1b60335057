"""Worker processes and clusters give identical results, and recover from worker deaths."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from pandas.testing import assert_frame_equal
from test_batch import SHORT_RUN, get_problems, simulate_sites
from waiting import PROCESS_TIMEOUT, wait_until

import phmm_helpers as ph
from poisson_hmm.batch.workers import run_locally, run_on_cluster
from poisson_hmm.cli import run_command


@pytest.fixture
def eager_workers(monkeypatch):
    """Mock the clock so that every batch is slow enough to start worker processes."""
    monkeypatch.setattr("poisson_hmm.batch.workers.monotonic", iter(range(0, 10**6, 100)).__next__)


def test_small_batch_starts_no_workers(monkeypatch):
    monkeypatch.setattr("poisson_hmm.batch.workers.monotonic", lambda: 0)
    monkeypatch.setattr(joblib, "Parallel", None)
    assert not get_problems(ph.fit_each(simulate_sites(5), 2, jobs=2, **SHORT_RUN))


@pytest.mark.slow
def test_workers_share_threads_and_match_serial_result(eager_workers, tmp_path):
    def prior(counts, n_states):
        (tmp_path / str(os.getpid())).write_text(os.environ.get("NUMBA_NUM_THREADS", ""))
        return ph.Prior.default(counts, n_states)

    groups = simulate_sites(5) | {"bad": [-1]}
    table = ph.fit_each(groups, [1, 2], prior=prior, jobs=2, **SHORT_RUN)
    threads = {path.read_text() for path in tmp_path.iterdir() if path.name != str(os.getpid())}
    assert threads == {str(max(1, joblib.cpu_count() // 2))}
    assert_frame_equal(table, ph.fit_each(groups, [1, 2], jobs=1, **SHORT_RUN), check_exact=True)


def make_crashing_tasks(directory):
    """Return 40 tasks. Task 5 crashes any worker, and the first worker to start crashes once."""
    parent_pid = os.getpid()

    def run_task(i):
        if os.getpid() != parent_pid and not (directory / "died").exists():
            (directory / "died").touch()
            os._exit(1)
        if i == 5:
            os._exit(1)
        return [{"state": i}]

    return [partial(run_task, i) for i in range(40)]


def assert_only_crashing_task_fails(results):
    results = sorted(results, key=lambda result: result[0])
    index, (row,) = results.pop(5)
    assert index == 5 and "The worker died" in row["problem"]
    assert results == [(i, [{"state": i}]) for i in range(40) if i != 5]


def test_local_worker_crash_fails_only_the_crashing_task(eager_workers, tmp_path):
    assert_only_crashing_task_fails(run_locally(make_crashing_tasks(tmp_path), 2))


LONG_BATCH_SCRIPT = """
import os, pathlib, sys
import phmm_helpers as ph

def prior(counts, n_states):
    pathlib.Path(sys.argv[1], str(os.getpid())).touch()
    return ph.Prior.default(counts, n_states)

import signal  # a background job starts with Ctrl-C ignored
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    ph.fit_each(dict.fromkeys(range(10**5), [0, 1, 7, 9] * 50), 2, prior=prior, jobs=2)
except KeyboardInterrupt:
    print("stopped", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.slow
def test_interrupt_terminates_all_workers(tmp_path):
    command = [sys.executable, "-c", LONG_BATCH_SCRIPT, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            wait_until(lambda: len(list(tmp_path.iterdir())) == 3)
            workers = {int(path.name) for path in tmp_path.iterdir()} - {process.pid}
            process.send_signal(signal.SIGINT)
            wait_until(lambda: not any(map(psutil.pid_exists, workers)))
            assert process.communicate(timeout=PROCESS_TIMEOUT)[0].strip() == b"stopped"
        finally:
            process.kill()


def start_local_cluster(**options):
    return pytest.importorskip("distributed").LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        processes=True,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        **options,
    )


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and its two worker processes by pid."""
    with start_local_cluster(n_workers=0) as dask_cluster:
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            dask_cluster.scheduler_address,
        ]
        command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path / 'dask'}"]
        environment = os.environ | {"NUMBA_NUM_THREADS": "1"}
        workers = [subprocess.Popen(command, env=environment) for _ in range(2)]
        try:
            dask_cluster.wait_for_workers(2, timeout=PROCESS_TIMEOUT)
            yield dask_cluster.scheduler_address, {worker.pid: worker for worker in workers}
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_cluster_matches_serial_result_after_worker_is_killed(cluster, tmp_path):
    address, workers = cluster
    target_pid = min(workers)
    started_marker, blocked_marker = str(tmp_path / "started"), str(tmp_path / "stuck")

    def prior(counts, n_states):
        if os.getpid() == target_pid:
            if Path(started_marker).exists():  # block in the second group, until killed
                Path(blocked_marker).touch()
                time.sleep(PROCESS_TIMEOUT)
            Path(started_marker).touch()
        while os.getpid() != target_pid and not Path(blocked_marker).exists():
            time.sleep(0.02)
        return ph.Prior.default(counts, n_states)

    groups = simulate_sites(16) | {"bad": [-1]}
    expected = ph.fit_each(groups, 2, jobs=1, **SHORT_RUN)
    pool = ThreadPoolExecutor(1)
    future = pool.submit(ph.fit_each, groups, 2, prior=prior, scheduler=address, **SHORT_RUN)
    pool.shutdown(wait=False)
    wait_until(lambda: Path(blocked_marker).exists() or future.done())
    assert not future.done(), future.result()
    workers[target_pid].kill()
    assert_frame_equal(future.result(PROCESS_TIMEOUT), expected, check_exact=True)
    selected_table = ph.fit_each(simulate_sites(2), [1, 2], scheduler=address, **SHORT_RUN)
    assert_frame_equal(
        selected_table,
        ph.fit_each(simulate_sites(2), [1, 2], jobs=1, **SHORT_RUN),
        check_exact=True,
    )


@pytest.mark.slow
def test_each_command_gives_identical_structural_fits_on_cluster(cluster, tmp_path):
    rng, week = np.random.default_rng(0), np.arange(156)
    season = 80 * np.exp(0.4 * np.cos(2 * np.pi * week / 52.18))
    factors = {
        "steady": 1,
        "change": np.where(week < 90, 1, 0.5),
        "outbreak": np.where(week // 5 == 14, 3, 1),
        "drift": np.exp(rng.normal(0, 0.05, 156).cumsum()),
    }
    table = pd.DataFrame(
        {name: rng.poisson(season * factor) for name, factor in factors.items()},
        pd.date_range("2021-01-04", periods=156, freq="7D", name="week"),
    )
    table.melt(var_name="site", value_name="cases", ignore_index=False).to_csv(tmp_path / "a.csv")
    command = ["fit", str(tmp_path / "a.csv"), "--each", "site", "--states", "1-3", "--out"]
    assert run_command([*command, str(tmp_path / "serial"), "--jobs", "1"]) == 0
    assert run_command([*command, str(tmp_path / "cluster"), "--scheduler", cluster[0]]) == 0
    serial, parallel = (tmp_path / name / "each.csv" for name in ("serial", "cluster"))
    models = pd.read_csv(serial, index_col="group").model
    assert models[["change", "drift"]].str.contains("structural").all()
    assert parallel.read_bytes() == serial.read_bytes()


def test_tasks_abandoned_by_dask_are_retried_in_isolation(tmp_path):
    # Importing this adds its section to Dask's settings. Were `config.set` to add the section
    # first, it would remove all of it on leaving, and no later test could make a client.
    pytest.importorskip("distributed")
    dask = pytest.importorskip("dask")
    # The one worker holds every task, and its first death is enough for Dask to abandon them.
    settings = {"allowed-failures": 0, "worker-saturation": "inf"}
    with (
        dask.config.set(
            {f"distributed.scheduler.{name}": value for name, value in settings.items()}
        ),
        start_local_cluster(n_workers=1, threads_per_worker=1) as dask_cluster,
    ):
        assert_only_crashing_task_fails(
            run_on_cluster(make_crashing_tasks(tmp_path), dask_cluster.scheduler_address)
        )


def test_unreachable_scheduler_raises_input_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("poisson_hmm.batch.workers.CONNECTION_TIMEOUT", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(ph.InputError, match=f"No Dask scheduler answers at '{address}'"):
            ph.fit_each(simulate_sites(1), 2, scheduler=address, **SHORT_RUN)


def test_scheduler_without_dask_raises_input_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ph.InputError, match="Install the extra `cluster`"):
        ph.fit_each(simulate_sites(1), 2, scheduler="unused", **SHORT_RUN)
