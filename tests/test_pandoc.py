"""Locating pandoc when the bundled one cannot run, as on Apple Silicon without Rosetta."""

import os
from pathlib import Path

import pytest

from poisson_hmm.limits import BuildError
from poisson_hmm.report.rendering import pandoc

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stubs are POSIX programs")
INTEL_MAC_EXECUTABLE = bytes.fromhex("cffaedfe07000001")  # only the header, which no system runs


def install_stub(directory, content):
    directory.mkdir()
    (directory / "pandoc").write_bytes(content)
    (directory / "pandoc").chmod(0o755)


@pytest.fixture
def working_pandoc(tmp_path, monkeypatch):
    """The path of a working pandoc, with the bundled one broken and only `bin` on the PATH."""
    executable = pandoc.find_executable()
    install_stub(tmp_path / "bundled", INTEL_MAC_EXECUTABLE)
    monkeypatch.setattr(pandoc, "BUNDLED_DIRECTORY", tmp_path / "bundled")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    pandoc.find_executable.cache_clear()
    yield Path(executable)
    pandoc.find_executable.cache_clear()


def test_pandoc_on_path_is_the_fallback(working_pandoc, monkeypatch):
    monkeypatch.setenv("PATH", str(working_pandoc.parent))
    assert pandoc.write_document(pandoc.parse_markdown("*a*"), "html5") == "<p><em>a</em></p>\n"


def test_bundled_pandoc_takes_precedence_over_newer_one(working_pandoc, tmp_path, monkeypatch):
    monkeypatch.setattr(pandoc, "BUNDLED_DIRECTORY", working_pandoc.parent)
    install_stub(tmp_path / "bin", b"#!/bin/sh\necho pandoc 9.0")
    assert Path(pandoc.find_executable()) == working_pandoc


@pytest.mark.parametrize(
    ("script", "problem"),
    [(b"echo pandoc 2.17.1", "is version 2.17"), (b"exit 1", "does not report its version")],
)
def test_missing_pandoc_error_names_each_problem_and_remedy(
    working_pandoc, tmp_path, script, problem
):
    install_stub(tmp_path / "bin", b"#!/bin/sh\n" + script)
    with pytest.raises(BuildError, match=f"cannot run here.*{problem}.*brew install pandoc"):
        pandoc.find_executable()
