"""Start Jupyter kernels that use this interpreter and never outlive their parent process."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
lazy import resource  # POSIX only

from joblib import cpu_count
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import ensure_event_loop, run_sync

# File descriptors that each kernel uses in this process on macOS, where ZeroMQ needs the most.
_DESCRIPTORS_PER_KERNEL = 41
_RESERVED_DESCRIPTORS = 50  # for everything else

_LAUNCH_ARGUMENTS = ("-m", "ipykernel_launcher", "-f", "{connection_file}")

# A kernel that is busy in compiled code notices neither an interrupt nor its parent's death.
# So a watchdog process waits for EOF on a pipe from the parent, and then kills the kernel.
_WATCHDOG_SCRIPT = (
    "import os, sys; sys.stdin.read(); getattr(os, 'killpg', os.kill)(int(sys.argv[1]), 9)"
)

# There is already one kernel per core, so more BLAS threads would only busy-wait.
_ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

# Two kernels can race for a TCP port, but not for a socket in a private directory.
_TRANSPORT_OPTIONS = {"transport_encryption": "auto"} if os.name == "nt" else {"transport": "ipc"}


class _ClosingKernelManager(AsyncKernelManager):
    """A manager that closes its clients on `cleanup`; papermill leaks their threads and sockets."""

    cleanup: ExitStack

    def client(self, **options: Any) -> Any:
        client = super().client(**options)
        self.cleanup.callback(client.stop_channels)
        return client


def get_max_kernels() -> int:
    """Return the core count, capped by the file descriptor limit, which is only 256 on macOS."""
    if sys.platform == "win32":
        return cpu_count()
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return cpu_count()
    return max(1, min(cpu_count(), (limit - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_PER_KERNEL))


@contextmanager
def start_kernel(
    cwd: Path, environment: dict[str, str]
) -> Iterator[tuple[AsyncKernelManager, Callable[[], None]]]:
    """Start a kernel, and yield its manager and a thread-safe function that kills it early."""
    with ExitStack() as stack:
        stack.callback(ensure_event_loop().close)  # Jupyter creates one per thread
        private_directory = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        manager = _ClosingKernelManager(
            # With no search path, another environment's `python3` kernel cannot be chosen.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=str(Path(private_directory, "k.json")),
            **_TRANSPORT_OPTIONS,
        )
        manager.cleanup = stack
        assert manager.kernel_spec
        manager.kernel_spec.argv = [sys.executable, "-P", *_LAUNCH_ARGUMENTS]
        run_sync(manager.start_kernel)(
            cwd=str(cwd),
            # An empty IPYTHONDIR keeps the user's start-up files and history out of the report.
            env={**_ONE_BLAS_THREAD, **os.environ, "IPYTHONDIR": private_directory, **environment},
            extra_arguments=["--HistoryManager.enabled=False"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        stack.callback(run_sync(manager.shutdown_kernel), now=True)
        watchdog = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, str(manager.provisioner.pid)],  # type: ignore[union-attr]
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        )
        assert watchdog.stdin
        yield manager, watchdog.stdin.close
