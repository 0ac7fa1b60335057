"""One temporary line of progress for a long call, on a terminal or in an interactive notebook.

Nested calls share the line of the outermost. A timer thread draws it, so the elapsed time advances
even in code that reports no progress, and reporting costs only an addition.
"""

import os
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing import parent_process
from time import monotonic
from typing import Any, TextIO

lazy from IPython import get_ipython
lazy from IPython.display import display
lazy from tqdm import tqdm

DELAY_SECONDS, REFRESH_SECONDS = 2.0, 0.25
MAX_LABEL_LENGTH = 45

#: Replaces the displayed line with its argument. An empty string erases the line.
type LineWriter = Callable[[str], object]


@dataclass(eq=False)
class _Task:
    """The work of one `show_progress` block. `total` is 0 if the amount is unknown."""

    label: str
    total: float
    completed: float = 0

    def advance(self, amount: float) -> None:
        self.completed += amount


class _ProgressLine:
    """The active `tasks`, outermost first, and the timer thread that draws them."""

    def __init__(self, write: LineWriter) -> None:
        self.tasks: list[_Task] = []
        self.write, self.lock = write, threading.Lock()
        self._start_time, self._stop_event = monotonic(), threading.Event()
        self._thread = threading.Thread(target=self._redraw_until_stopped, daemon=True)

    def __enter__(self) -> _ProgressLine:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def _format_tasks(self) -> str:
        """Return the outermost and innermost labels, and the first known total as a bar."""
        tasks = self.tasks.copy()
        measured = [task for task in tasks if task.total][:1]
        parts = []
        for task in dict.fromkeys(tasks[:1] + measured + tasks[-1:]):
            part = textwrap.shorten(task.label, MAX_LABEL_LENGTH, placeholder="...")
            if task in measured:
                part += tqdm.format_meter(
                    min(task.completed, task.total),
                    task.total,
                    0,
                    bar_format=" {percentage:.0f}% |{bar:10}|",
                )
            parts.append(part)
        elapsed = tqdm.format_interval(monotonic() - self._start_time)
        return f"{elapsed} {' > '.join(parts)}" if parts else ""

    def _redraw_until_stopped(self) -> None:
        if self._stop_event.wait(DELAY_SECONDS):
            return
        with suppress(OSError):  # the terminal is closed
            while not self._stop_event.is_set():
                with self.lock:
                    self.write(self._format_tasks())
                self._stop_event.wait(REFRESH_SECONDS)
            self.write("")


_active_line: ContextVar[_ProgressLine | None] = ContextVar("active_line", default=None)


def _make_terminal_writer() -> LineWriter:
    """Return a writer to stderr that truncates the line, since a wrapped line cannot be erased."""
    stream, previous_length = sys.stderr, 0

    def write_line(line: str) -> None:
        nonlocal previous_length
        line = line[: (os.get_terminal_size(stream.fileno()).columns or 80) - 1]
        print(f"\r{line:{previous_length}}", end="" if line else "\r", file=stream, flush=True)
        previous_length = len(line)

    return write_line


def _make_notebook_writer() -> LineWriter:
    """Return a writer that updates one output of the cell. A kernel's stderr cannot be erased."""
    handle: Any = None

    def write_line(line: str) -> None:
        nonlocal handle
        mime_bundle = {"text/plain": line} if line else {"text/markdown": ""}  # renders as empty
        if handle:
            handle.update(mime_bundle, raw=True)
        elif line:
            handle = display(mime_bundle, raw=True, display_id=True)

    return write_line


def _make_default_writer() -> LineWriter | None:
    """Return the writer for this thread, or None if its output is not interactive."""
    if threading.current_thread() is not threading.main_thread() or parent_process():
        return None  # a worker would overwrite its parent's line
    if type(sys.stderr).__module__.startswith("ipykernel"):
        # papermill and nbconvert, which save every output, do not allow input.
        request = get_ipython().kernel.get_parent()
        return _make_notebook_writer() if request.get("content", {}).get("allow_stdin") else None
    return _make_terminal_writer() if sys.stderr and sys.stderr.isatty() else None


@contextmanager
def redirect_progress(write: LineWriter) -> Iterator[None]:
    """Send the progress of every call in the block to `write`, as one line."""
    with _ProgressLine(write) as line, _active_line.set(line):
        yield


@contextmanager
def show_progress(label: str, total: float = 0) -> Iterator[Callable[[float], None]]:
    """Show `label` once the outermost block has lasted `DELAY_SECONDS`. Also a decorator.

    Yields a callback that takes an amount of completed work, which is drawn as a share of `total`.
    An empty `label` shows nothing.
    """
    task = _Task(label, total)
    with ExitStack() as stack:
        if label and not _active_line.get() and (write := _make_default_writer()):
            stack.enter_context(redirect_progress(write))
        if label and (line := _active_line.get()):
            line.tasks.append(task)
            stack.callback(line.tasks.remove, task)
        yield task.advance


def print_message(message: str, file: TextIO | None = None) -> None:
    """Print `message` to `file`, by default stderr, above the progress line if there is one."""
    with ExitStack() as stack:
        if line := _active_line.get():
            stack.enter_context(line.lock)
            line.write("")
        print(message, file=file or sys.stderr, flush=True)
