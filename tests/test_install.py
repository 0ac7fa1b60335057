"""The wheel, installed outside the checkout and run from a path with spaces and accents."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest
from reports import extract_pdf_text, parse_html

from poisson_hmm.course.editions import copy_notebooks
from poisson_hmm.kernels.random import draw_chain

pytestmark = pytest.mark.xdist_group("install")  # so that one worker installs it, once
CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Installation:
    """A virtual environment under `root`, with an empty working directory and a numba cache."""

    root: Path

    @property
    def working_directory(self):
        return self.root / "mes données"

    def get_path(self, name):
        """Return the environment's `sysconfig` path `name`."""
        prefix = self.root / "env"
        return Path(sysconfig.get_path(name, "venv", {"base": prefix, "platbase": prefix}))

    def run_program(self, program, *arguments):
        """Run `program` from the environment, assert that it succeeds and return its stdout."""
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PYTHON")
        } | {
            "JUPYTER_PATH": str(Path(sys.prefix, "share", "jupyter")),  # nbconvert's templates
            "NUMBA_CACHE_DIR": str(self.root / "numba"),
            "PYTHONUTF8": "1",
        }
        result = subprocess.run(
            [self.get_path("scripts") / program, *arguments],
            cwd=self.working_directory,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def evaluate_expression(self, module, expression):
        """Return the printed value of `module.expression` in the environment's Python."""
        return self.run_program("python", "-c", f"import {module}; print({module}.{expression})")


def read_files(directory, pattern="*"):
    files = (path for path in directory.rglob(pattern) if path.is_file())
    return {
        path.relative_to(directory): path.read_bytes()
        for path in files
        if ".ipynb_checkpoints" not in path.parts
    }


def list_source_files(directory):
    return {path for path in read_files(directory) if "__pycache__" not in path.parts}


def copy_numba_cache(installation):
    """Copy the kernels that other tests compiled. numba validates them against the source."""
    cache = installation.evaluate_expression(
        "poisson_hmm.kernels.random", "draw_chain.stats.cache_path"
    )
    for path in Path(draw_chain.stats.cache_path).glob("*.nb[ic]"):
        shutil.copy(path, cache)


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("wheel") / "déjà installé")
    installation.working_directory.mkdir(parents=True)
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", installation.root]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    venv.create(installation.root / "env", symlinks=os.name != "nt", with_pip=True)
    (wheel,) = installation.root.glob("*.whl")
    installation.run_program("python", "-m", "pip", "install", "--no-index", "--no-deps", wheel)
    # Python ignores the .pth files in a directory added this way, and so the editable checkout.
    (installation.get_path("purelib") / "dependencies.pth").write_text(
        "\n".join(site.getsitepackages())
    )
    return installation


@pytest.fixture(autouse=True)
def unmodified_installation(installation):
    """Assert that the test writes nothing into site-packages."""
    before = read_files(installation.get_path("purelib"))
    yield
    after = read_files(installation.get_path("purelib"))
    assert [path for path in before | after if before.get(path) != after.get(path)] == []


def test_modules_are_imported_from_wheel(installation):
    for module in "poisson_hmm", "phmm_helpers":
        origin = Path(installation.evaluate_expression(module, "__file__"))
        assert origin.is_relative_to(installation.get_path("purelib"))
    assert repr(str(CHECKOUT)) not in installation.evaluate_expression("sys", "path")


def test_wheel_contains_code_templates_notebooks_and_data(installation):
    expected = list_source_files(CHECKOUT / "poisson_hmm")
    for name in "notebooks", "data":
        expected |= {"bundled" / (name / path) for path in list_source_files(CHECKOUT / name)}
    # `make lab` writes these, and git ignores them.
    expected -= {path for path in expected if path.match("bundled/notebooks/exercises/*")}
    assert {".py", ".typ", ".ipynb", ".csv"} <= {path.suffix for path in expected}
    assert list_source_files(installation.get_path("purelib") / "poisson_hmm") == expected


def test_installed_example_loads(installation):
    assert (
        installation.evaluate_expression("phmm_helpers", "example('fetal_lamb').values.size")
        == "240"
    )


def test_installed_notebooks_command_copies_notebooks(installation, tmp_path):
    installation.run_program("phmm", "notebooks", "cahiers d'été")
    copied = read_files(installation.working_directory / "cahiers d'été", "*.ipynb")
    copy_notebooks(tmp_path, student=False)
    assert copied == read_files(tmp_path, "*.ipynb")


def test_installed_fit_and_report_commands_run(installation):
    copy_numba_cache(installation)
    shutil.copy(
        CHECKOUT / "data" / "earthquakes.csv", installation.working_directory / "les séismes.csv"
    )
    assert "rate[2]" in installation.run_program("phmm", "fit", "les séismes.csv", "--states", "2")
    installation.run_program(
        "phmm", "report", "les séismes.csv", "--states", "2", "--out", "résumé 1"
    )
    directory = installation.working_directory / "résumé 1"
    assert json.loads((directory / "results.json").read_bytes())["recommended_states"] == 2
    assert "les séismes.csv" in parse_html(directory).text
    assert "les séismes.csv" in extract_pdf_text(directory)
