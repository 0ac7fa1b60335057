"""Progress appears on a terminal and in an interactive kernel, and in no other output."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager, suppress

import numba
import pytest
from jupyter_client.manager import start_new_kernel
from waiting import PROCESS_TIMEOUT, wait_until

from poisson_hmm import progress
from poisson_hmm.inference.threads import run_tasks
from poisson_hmm.progress import redirect_progress, show_progress

PREAMBLE = """
import time
from poisson_hmm import progress
progress.DELAY_SECONDS, progress.REFRESH_SECONDS = 0, 0.01
"""
SLOW_CALL = """
with progress.show_progress("A label of several words"):
    time.sleep(0.5)
"""
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and terminals")


@pytest.fixture
def lines(monkeypatch):
    """The lines that are drawn, with no delay, during the test."""
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(progress, "REFRESH_SECONDS", 0.01)
    drawn = [""]
    with redirect_progress(drawn.append):
        yield drawn


@contextmanager
def run_on_terminal(script, n_columns=80):
    """Yield a process whose stderr is a terminal, and a function that reads until some text."""
    termios = pytest.importorskip("termios")
    master_fd, slave_fd = os.openpty()
    termios.tcsetwinsize(slave_fd, (24, n_columns))
    command, received = [sys.executable, "-c", PREAMBLE + script], bytearray()

    def read_until(text=None):
        with suppress(OSError):  # the process has closed the terminal
            while not (text and text.encode() in received) and (chunk := os.read(master_fd, 4096)):
                received.extend(chunk)
        return received.decode()

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=slave_fd) as process:
        os.close(slave_fd)
        try:
            yield process, read_until
        finally:
            process.kill()
            os.close(master_fd)


def render_screen(output):
    """Return the lines that a terminal shows after `output`, in which \\r overwrites."""
    screen = []
    for line in output.split("\n"):
        visible = ""
        for segment in line.split("\r"):
            visible = segment + visible[len(segment) :]
        screen.append(visible.rstrip())
    return screen


def test_quick_call_draws_nothing_and_leaves_no_thread():
    drawn, threads = [], set(threading.enumerate())
    with redirect_progress(drawn.append), show_progress("Quick", 1) as report_progress:
        report_progress(1)
    assert drawn == [] and set(threading.enumerate()) <= threads


def test_nested_calls_share_one_line(lines):
    with show_progress("Outer"), show_progress("Middle"):
        with show_progress("Counted", 4) as report_progress, show_progress("Inner", 2):
            report_progress(1)
            wait_until(lambda: lines[-1].endswith(" Outer > Counted 25% |██▌       | > Inner"))
        wait_until(lambda: lines[-1].endswith(" Outer > Middle"))


def test_compilation_in_worker_thread_is_reported(lines):
    def identity(x):
        return x

    identity.__module__ = "poisson_hmm.kernels"
    kernel = numba.njit(identity)
    run_tasks([map(kernel, [1]), map(kernel, [1.0])], "Sampling")
    assert any("Sampling > Compiling" in line for line in lines)


@posix_only
def test_terminal_line_fits_width_and_is_erased_around_messages():
    script = SLOW_CALL + "    progress.print_message('Done')\n    time.sleep(0.1)"
    with run_on_terminal(script, n_columns=20) as (process, read_until):
        output = read_until()
        assert process.stdout.read() == b""
    assert " A label" in output and max(map(len, output.split("\r"))) < 20
    assert render_screen(output) == ["Done", ""]


@posix_only
def test_interrupt_stops_call_and_erases_line():
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\ntry:"
    script += textwrap.indent(SLOW_CALL.replace("0.5", str(PROCESS_TIMEOUT)), "    ")
    with run_on_terminal(script + "except KeyboardInterrupt: exit(130)") as (process, read_until):
        read_until("A label")
        process.send_signal(signal.SIGINT)
        assert render_screen(read_until()) == [""]
        assert process.wait() == 130


@posix_only
def test_worker_process_draws_nothing():
    script = "from joblib.externals.loky import get_reusable_executor\n"
    script += f"get_reusable_executor(1).submit(exec, {PREAMBLE + SLOW_CALL!r}, {{}}).result()"
    with run_on_terminal(script) as (process, read_until):
        assert read_until() == "" and process.wait() == 0


def test_redirected_output_has_no_progress():
    command = [sys.executable, "-c", PREAMBLE + SLOW_CALL]
    result = subprocess.run(command, capture_output=True, check=True)
    assert result.stdout == result.stderr == b""


def test_kernel_shows_progress_only_to_interactive_client(tmp_path):
    def collect_outputs(allow_stdin):
        messages = []
        client.execute_interactive(
            PREAMBLE + SLOW_CALL, allow_stdin=allow_stdin, output_hook=messages.append
        )
        return [x["content"] for x in messages if x["msg_type"] not in ("status", "execute_input")]

    manager, client = start_new_kernel(env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    try:
        interactive, batch = collect_outputs(True), collect_outputs(False)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert batch == []
    assert "A label" in interactive[0]["data"]["text/plain"]
    assert len({output["transient"]["display_id"] for output in interactive}) == 1
    assert interactive[-1]["data"] == {"text/markdown": ""}


@posix_only
def test_command_shows_progress_outside_any_library_call():
    script = "from poisson_hmm import cli\ncli.COMMANDS['paper'] = lambda _: time.sleep(0.5)\n"
    with run_on_terminal(script + "cli.run_command(['paper'])") as (_, read_until):
        output = read_until()
    assert " phmm paper" in output and render_screen(output) == [""]
