"""`phmm report`, end to end, on several series with gaps, exposure and special characters."""

import json
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest
from prose_checks import find_inconsistencies, read_outputs
from reports import extract_pdf_text, parse_html

import phmm_helpers as ph
from poisson_hmm import resources
from poisson_hmm.cli import run_command
from poisson_hmm.report import build

pytestmark = pytest.mark.xdist_group("own report")  # so that one worker builds it, once
SERIES_NAMES = ["<script>", "$x$", "#let", "=1+1"]
MODEL = ph.Model([0.002, 0.01], [[0.93, 0.07], [0.07, 0.93]], [0.5, 0.5])


@pytest.fixture(scope="module")
def data_file(tmp_path_factory):
    sites = []
    for i, name in enumerate(SERIES_NAMES):
        n_steps, population = 50 + 5 * i, 1000 * (i + 1)
        counts = ph.simulate(MODEL, n_steps, seed=i, exposure=np.full(n_steps, population))[0]
        months = pd.period_range(end="2020-12", periods=n_steps, freq="M")
        site = {
            "month": months,
            "site": name,
            "a_b*c": counts.values.astype(int),
            "population": population,
        }
        sites.append(pd.DataFrame(site).drop([7, 8]))
    path = tmp_path_factory.mktemp("données") / "{x} y.csv"
    pd.concat(sites).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def report_directory(data_file):
    output_directory = data_file.parent / "out"
    assert (
        run_command(
            [
                "report",
                str(data_file),
                "--states",
                "1-2",
                "--horizon",
                "6",
                "--out",
                str(output_directory),
            ]
        )
        == 0
    )
    return output_directory


def read_files(directory):
    return {
        path: path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and "lock" not in path.name
    }


def test_report_opens_with_headline_using_column_names(report_directory):
    results = json.loads((report_directory / "results.json").read_text("utf-8"))
    assert (results["recommended_model"], results["recommended_states"]) == ("2-state HMM", 2)
    assert "No more than 2 states were tried" in results["warnings"][0]
    text = extract_pdf_text(report_directory)
    assert results["headline"].startswith('The counts of "a_b*c" have run ')
    assert results["headline"] in text[:300]
    assert results["headline"] in parse_html(report_directory).select_one(".abstract img")["alt"]
    assert "best described by 2 regimes" in text
    assert "a_b*c per 1,000 population a month" in text
    assert "with 8 missing" in text
    assert pd.read_csv(report_directory / "forecast.csv").time.iloc[[0, -1]].tolist() == [
        "2021-01",
        "2021-06",
    ]
    assert pd.read_csv(report_directory / "comparison.csv").recommended.sum() == 1
    assert ph.load_fit(report_directory / "fit.npz").counts.labels == tuple(SERIES_NAMES)


def test_report_does_not_mention_lamb_data(report_directory):
    for path in report_directory.rglob("*.ipynb"):
        sources = (
            " ".join(cell["source"]) for cell in json.loads(path.read_text("utf-8"))["cells"]
        )
        assert "lamb" not in " ".join(sources).lower().replace("lambda", "")
    assert "lamb" not in parse_html(report_directory).text.lower().replace("lambda", "")


def test_output_does_not_contain_input_path(report_directory, data_file):
    # The directory's name is not ASCII and has several encodings, so search for its parent's.
    parent_name = data_file.parent.parent.name.encode()
    assert [
        path for path, content in read_files(report_directory).items() if parent_name in content
    ] == []
    assert data_file.name in (report_directory / "notebooks" / "1_answer.ipynb").read_text("utf-8")


def test_report_cites_forecast_file(report_directory):
    assert "The file forecast.csv has all of it." in extract_pdf_text(report_directory)


def test_report_lists_exactly_the_written_data_files(report_directory):
    listing = parse_html(report_directory).find(id="the-files-beside-this-report").find_next("ul")
    written = {path.name for path in report_directory.glob("[!.]*.*")} - {
        "report.html",
        "report.pdf",
    }
    assert {name.text for name in listing.find_all("code")} == written


def test_html_and_results_json_match_csv_files(report_directory):
    episodes = pd.read_csv(report_directory / "episodes.csv")
    collapsed_table = parse_html(report_directory).select_one(
        "figure[data-name=episodes] + details"
    )
    assert [row.find_all("td")[1].text for row in collapsed_table.select("tbody tr")] == [
        *episodes.start
    ]
    results = json.loads((report_directory / "results.json").read_text("utf-8"))
    departures = pd.read_csv(report_directory / "departures.csv")
    assert [row["excess"] for row in results["departures"]] == [*departures.excess[:10]]
    assert {row["series"] for row in results["now"]} == set(SERIES_NAMES)
    total = pd.read_csv(report_directory / "forecast.csv")["mean"].sum()
    assert results["forecast_total"]["mean"] == pytest.approx(total, abs=1e-3)


def test_prose_agrees_with_exhibits(report_directory):
    paths = (report_directory / "notebooks").glob("*.ipynb")
    assert find_inconsistencies(*map(read_outputs, paths)) == []


def test_user_text_is_escaped_in_every_output(report_directory):
    page, text = parse_html(report_directory), extract_pdf_text(report_directory)
    data_script, *code_scripts = page.find_all("script")
    assert json.loads(data_script.string)["labels"] == SERIES_NAMES
    assert len(code_scripts) == 3
    for name in [*SERIES_NAMES, "{x} y.csv", "a_b*c"]:
        assert name in page.text
        assert name in text
    figure = next((report_directory / "figures").glob("*fitted.svg")).read_text("utf-8")
    assert all(f">{name}<" in figure for name in ["&lt;script&gt;", *SERIES_NAMES[1:]])
    for name in "states", "episodes", "forecast":
        assert set(pd.read_csv(report_directory / f"{name}.csv").series) == {
            *SERIES_NAMES[:3],
            "'=1+1",
        }


def test_notebook_failure_is_named_and_preserves_output(
    report_directory, data_file, tmp_path, monkeypatch, capsys
):
    shutil.copytree(resources.get_resource_directory("notebooks"), tmp_path / "notebooks")
    broken = tmp_path / "notebooks" / "your-data" / "4_forecast.ipynb"
    broken.write_text(
        broken.read_text("utf-8").replace("import phmm_helpers as ph", "1 / 0"), "utf-8"
    )
    monkeypatch.setattr(build, "get_resource_directory", lambda name: tmp_path / name)
    before = read_files(report_directory)
    assert (
        run_command(["report", str(data_file), "--states", "1", "--out", str(report_directory)])
        == 1
    )
    assert "4_forecast failed in cell 4 (`1 / 0`): ZeroDivisionError" in capsys.readouterr().err
    assert read_files(report_directory) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.slow
def test_sigint_preserves_previous_report_and_kills_kernels(report_directory, data_file):
    before = read_files(report_directory)
    command = [
        sys.executable,
        "-m",
        "poisson_hmm",
        "report",
        data_file,
        "--states",
        "1",
        "--out",
        report_directory,
    ]
    # A background job starts with Ctrl-C ignored, and the command respects that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        next(line for line in process.stderr if line.endswith(" s)\n"))  # one notebook has ended
        kernels = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()
    assert kernels
    assert not psutil.wait_procs(kernels, timeout=30)[1]
    assert read_files(report_directory) == before


@pytest.mark.slow
def test_rerun_removes_stale_output_and_keeps_user_files(report_directory, tmp_path):
    output_directory = shutil.copytree(report_directory, tmp_path / "out")
    (output_directory / "figures" / "mine.txt").write_text("mine")
    days = pd.date_range("2024-01-01", periods=140)
    calls = np.random.default_rng(0).poisson(np.tile([10, 10, 10, 10, 10, 2, 2], 20))
    pd.DataFrame({"date": days, "calls": calls}).to_csv(tmp_path / "calls.csv", index=False)
    ph.build_report(tmp_path / "calls.csv", output_directory)
    results = json.loads((output_directory / "results.json").read_text("utf-8"))
    assert results["recommended_states"] == 1
    assert "cycle of period 7" in results["recommended_model"]
    assert results["headline"].startswith("Calls held steady")
    assert not (output_directory / "state_ratios.csv").exists()
    assert not list(output_directory.rglob("3_states*.ipynb"))
    assert not list(output_directory.rglob("*posterior.svg"))
    assert (output_directory / "figures" / "mine.txt").read_text() == "mine"
