"""Calls into `.venv-peers`, the Python 3.14 environment that `make bench` creates.

It holds the peers that lack wheels for Python 3.15: hmmlearn, and dynamax through its dependency
dm-tree. As a script, this module is the worker that serves one call.
"""

import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).parent.parent
PEER_PYTHON = ROOT / ".venv-peers" / "bin" / "python"


def call_in_peer_environment(function_name: str, *arguments: Any) -> Any:
    """Call `function_name` ("module:function") in a new `PEER_PYTHON` process. Return its result.

    The process inherits the caller's CPU affinity and thread limits. A benchmark function times
    itself there, so process start-up, imports and pickling do not count against the peer.
    """
    with TemporaryDirectory() as directory:
        result_path = Path(directory, "result.pickle")
        command = PEER_PYTHON, "-m", "benchmarks.peer_environment", function_name, result_path
        completed = subprocess.run(
            command, input=pickle.dumps(arguments), cwd=ROOT, capture_output=True
        )
        if completed.returncode:
            raise RuntimeError(
                f"`{function_name}` exited with status {completed.returncode} in {PEER_PYTHON}:\n"
                f"{completed.stderr.decode(errors='replace')}"
            )
        return pickle.loads(result_path.read_bytes())


def _serve_call(function_name: str, result_path: str) -> None:
    """Call `function_name` on the arguments pickled on stdin, and pickle the result to a file."""
    result = pkgutil.resolve_name(function_name)(*pickle.load(sys.stdin.buffer))
    Path(result_path).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve_call(*sys.argv[1:])
