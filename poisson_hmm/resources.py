"""Locate the data and notebooks bundled with the library."""

from pathlib import Path


def get_resource_directory(name: str) -> Path:
    """Return the directory `name`: inside the package in a wheel, next to it in a checkout."""
    package = Path(__file__).resolve().parent
    bundled = package / "bundled"
    return (bundled if bundled.is_dir() else package.parent) / name
