"""A cache of results that are computed once per build and shared by its notebooks.

A build sets the environment variable `CACHE_DIRECTORY_VARIABLE` to a new private directory, and
deletes it afterwards, so a result never outlives the code and data that produced it. Outside a
build there is no directory, and each notebook computes what it needs.
"""

import hashlib
import json
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from poisson_hmm.progress import show_progress

CACHE_DIRECTORY_VARIABLE = "PHMM_CACHE_DIRECTORY"


class ResultCache:
    """Results by name. `namespace` holds every other input that they depend on."""

    def __init__(self, namespace: Any, directory: Path | None = None) -> None:
        self.namespace = namespace
        self.directory = directory or os.environ.get(CACHE_DIRECTORY_VARIABLE)
        self.results: dict[str, Any] = {}

    def get_or_compute[Result](self, name: str, compute: Callable[[], Result]) -> Result:
        """Return the cached result `name`, calling `compute` on a miss."""
        if name not in self.results:
            with show_progress("Analysing the counts"):
                self.results[name] = (
                    self._load_or_compute(name, compute) if self.directory else compute()
                )
        return self.results[name]

    def _load_or_compute[Result](self, name: str, compute: Callable[[], Result]) -> Result:
        """Load the result `name` from the cache directory, or compute it and pickle it there."""
        key = json.dumps([self.namespace, name], sort_keys=True, default=str)
        path = Path(self.directory or "", hashlib.sha256(key.encode()).hexdigest())
        # The lock makes other notebooks wait for this result instead of recomputing it.
        with FileLock(path.with_suffix(".lock")):
            if path.exists():
                with path.open("rb") as file:
                    return pickle.load(file)
            result = compute()
            with path.with_suffix(".part").open("wb") as file:
                pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)
            path.with_suffix(".part").replace(path)
            return result
