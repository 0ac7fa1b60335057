"""The versions that a benchmark run used."""

import platform
from collections.abc import Iterable
from importlib.metadata import version


def format_versions(packages: Iterable[str]) -> str:
    """Return the versions of this interpreter and of `packages`, separated by commas."""
    versions = (f"{name} {version(name)}" for name in packages)
    return ", ".join([f"Python {platform.python_version()}", *versions])
