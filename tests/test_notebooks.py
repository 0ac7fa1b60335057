"""Each notebook runs to completion on a fresh kernel, with non-default parameters."""

import re
import shutil
from itertools import product

import nbformat
import numpy as np
import pandas as pd
import pytest

import phmm_helpers as ph
from poisson_hmm import resources
from poisson_hmm.course.editions import copy_notebooks
from poisson_hmm.report.execute import Job, run_notebooks

NOTEBOOK_DIRECTORY = resources.get_resource_directory("notebooks")
PAPER_NOTEBOOKS = sorted(NOTEBOOK_DIRECTORY.glob("0*.ipynb"))
USER_NOTEBOOKS = sorted(NOTEBOOK_DIRECTORY.glob("your-data/*.ipynb"))
SHORT_SETTINGS = {"reruns": 2, "states": "1-2", "sampling": {"draws": 1000}}
CUSTOM_PRIOR_SETTINGS = SHORT_SETTINGS | {"prior": {"shape": 2, "stay": 20}}


def parametrize_notebooks(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def read_cells(path, cell_type):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == cell_type]


def make_job(path, suffix="", **values):
    """Return a job with those `values` that the notebook's first code cell declares."""
    parameters_source = read_cells(path, "code")[0].source
    parameters = {
        key: value
        for key, value in values.items()
        if re.search(f"^{key} = ", parameters_source, re.M)
    }
    return Job(path, path.stem + suffix, parameters)


def read_markdown_output(path):
    """Return the Markdown output of an executed notebook, after checking its cross-references."""
    outputs = [
        output.get("data", {}) for cell in read_cells(path, "code") for output in cell.outputs
    ]
    text = " ".join(" ".join(data.get("text/markdown", "") for data in outputs).split())
    anchors = re.findall(r'<(?:img|span) id="([\w-]+)"', str(outputs))
    assert len(anchors) == len(set(anchors))
    for label, anchor in re.findall(r"\[([^\]]*)\]\(#([\w-]+)\)", text):
        assert anchor in anchors
        assert f"**{label}.**" in text
    assert not re.search(r"\*\*(Figure|Table)\.|\b(nan|inf)\b|\.csv has", text), path.stem
    return text


def run_jobs(jobs, directory):
    """Run `jobs`, and return each notebook's Markdown output by name."""
    return {path.stem: read_markdown_output(path) for path in run_notebooks(jobs, directory)}


def write_irregular_counts(path, rate):
    """Write weekly counts in two regimes, with an exposure, absent weeks and an empty cell."""
    rng = np.random.default_rng(0)
    population = rng.integers(1000, 3000, 80)
    rates = rate * np.tile(np.repeat([1, 3], 10), 4)
    table = {
        "week": pd.date_range("2021-01-04", periods=80, freq="7D"),
        "visits": pd.array(rng.poisson(rates * population), "Int64"),
        "population": population,
    }
    table["visits"][30] = pd.NA
    pd.DataFrame(table).drop([7, 8]).to_csv(path, index=False)
    return path


@parametrize_notebooks(
    sorted({*NOTEBOOK_DIRECTORY.rglob("*.ipynb")} - {*NOTEBOOK_DIRECTORY.glob("exercises/*")})
)
def test_notebook_has_no_stored_output(path):
    assert not any(cell.outputs for cell in read_cells(path, "code"))


@parametrize_notebooks([*PAPER_NOTEBOOKS, *USER_NOTEBOOKS])
def test_notebook_links_resolve_to_files(path):
    text = "".join(cell.source for cell in read_cells(path, "markdown"))
    targets = re.findall(r"\]\(([^)]*)\)", text)
    assert targets
    assert [target for target in targets if not (path.parent / target).is_file()] == []


def test_copy_notebooks_excludes_user_data_files(tmp_path, monkeypatch):
    root = shutil.copytree(NOTEBOOK_DIRECTORY, tmp_path / "checkout")
    write_irregular_counts(root / "your-data" / "visits.csv", rate=1)
    monkeypatch.setattr(resources, "get_resource_directory", lambda name: root)
    copy_notebooks(tmp_path / "course", student=True)
    copied = sorted(path.name for path in (tmp_path / "course" / "your-data").iterdir())
    assert copied == [path.name for path in USER_NOTEBOOKS]


@pytest.mark.slow
def test_paper_notebooks_use_custom_prior_seed_and_state_count(tmp_path):
    jobs = [
        make_job(path, settings=CUSTOM_PRIOR_SETTINGS, seed=3, n_states=1)
        for path in PAPER_NOTEBOOKS
    ]
    jobs += [
        make_job(path, "_K4", settings=SHORT_SETTINGS, n_states=4) for path in PAPER_NOTEBOOKS[2:4]
    ]
    text_by_notebook = run_jobs(jobs, tmp_path)
    assert "| Gamma(2, " in text_by_notebook["02_model"]
    assert "Dir(20, 1)" in text_by_notebook["02_model"]
    for name in "02_model", "03_sampler", "05_comparison", "07_replication", "08_summary":
        assert re.search("the priors? in the settings", text_by_notebook[name])
    rate = ph.Study(settings=CUSTOM_PRIOR_SETTINGS, seed=3).fit(1).rates.mean()
    assert f"the one rate is {rate:.2f}" in text_by_notebook["03_sampler"]
    assert "no fit with $K = 4$. Under the default prior" in text_by_notebook["03_sampler_K4"]
    assert "State 4 is the likeliest" in text_by_notebook["04_states_K4"]


@pytest.mark.slow
def test_user_notebooks_handle_gaps_exposure_and_large_counts(tmp_path):
    data = write_irregular_counts(tmp_path / "visits.csv", rate=1e6)
    text_by_notebook = run_jobs(
        [
            make_job(path, data=data, settings=SHORT_SETTINGS, start="2022-01-03")
            for path in USER_NOTEBOOKS
        ],
        tmp_path,
    )
    assert "3 missing" in text_by_notebook["2_data"]
    assert "# The states for K = 2" in text_by_notebook["3_states"]
    assert "not the recommended" not in text_by_notebook["3_states"]
    assert "`study.forecast.table` has all of it" in text_by_notebook["4_forecast"]
    assert not re.search(r"lamb\b|earthquake", " ".join(text_by_notebook.values()))


@pytest.mark.slow
def test_notebooks_run_for_every_state_count(tmp_path):
    data = write_irregular_counts(tmp_path / "visits.csv", rate=0.002)
    runs = list(product([*PAPER_NOTEBOOKS[1:4], USER_NOTEBOOKS[2]], range(1, 13)))
    jobs = [
        make_job(path, f"_K{k}", data=data, settings=SHORT_SETTINGS, n_states=k) for path, k in runs
    ]
    for (_, n_states), text in zip(runs, run_jobs(jobs, tmp_path).values(), strict=True):
        assert f"K = {n_states}" in text


@pytest.mark.slow
def test_user_notebooks_run_with_default_parameters(tmp_path):
    text_by_notebook = run_jobs([make_job(path) for path in USER_NOTEBOOKS], tmp_path)
    assert "earthquakes" in text_by_notebook["1_answer"]
