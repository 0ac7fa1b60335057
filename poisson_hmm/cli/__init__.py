"""The `phmm` command's entry point, exit statuses and signal handling."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from poisson_hmm.cli.arguments import build_parser
from poisson_hmm.cli.commands import COMMANDS
from poisson_hmm.error_hints import format_for_shell
from poisson_hmm.limits import BuildError, InputError
from poisson_hmm.progress import show_progress

# Ctrl-C, `kill`, terminal hangup, and Windows' Ctrl-Break. No platform defines all four.
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def run_command(argv: Sequence[str] | None = None) -> int:
    """Parse `argv`, run the command and return its exit status.

    The status is 2 for bad input, and 1 for any other failure.
    """
    argv = sys.argv[1:] if argv is None else argv
    arguments = build_parser(argv).parse_args(argv)
    try:
        with show_progress(f"phmm {arguments.command}"):
            return COMMANDS[arguments.command](arguments) or 0
    except (InputError, BuildError, OSError, MemoryError) as error:
        print(
            f"phmm: {format_for_shell(str(error)) or 'There is not enough memory.'}",
            file=sys.stderr,
        )
        return 2 if isinstance(error, InputError) else 1


def _handle_stop_signal(*_: object) -> None:
    """Raise `KeyboardInterrupt`, unless one is already being handled."""
    # A closing terminal signals twice, and the second signal must not interrupt cleanup.
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise KeyboardInterrupt


def main() -> None:
    """Install the signal handlers, run the command in `sys.argv` and exit with its status."""
    gc.set_threshold(100_000)  # garbage collection otherwise takes 10% of import time
    for stop_signal in signal.Signals:
        # An ignored signal, such as SIGHUP under nohup, stays ignored.
        if stop_signal.name in _STOP_SIGNALS and signal.getsignal(stop_signal) != signal.SIG_IGN:
            signal.signal(stop_signal, _handle_stop_signal)
    # Column and series names may not be representable in the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = run_command()
        gc.freeze()  # skip the final garbage collection, for a faster exit
        sys.exit(status)
    except KeyboardInterrupt as interrupt:
        notes = getattr(interrupt, "__notes__", [])
        with suppress(OSError):  # the terminal is closed
            print("\nphmm: Stopped.", *notes, file=sys.stderr, flush=True)
        os._exit(130)  # a normal exit would wait for any thread that is still compiling
