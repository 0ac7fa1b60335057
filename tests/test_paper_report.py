"""`phmm paper`, end to end."""

import json
import re

import pandas as pd
import pytest
from prose_checks import find_inconsistencies, read_outputs
from pypdf import PdfReader
from reports import extract_pdf_text, parse_html

import phmm_helpers as ph

pytestmark = pytest.mark.xdist_group("paper")  # so that one worker builds it, once


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    return ph.build_paper(tmp_path_factory.mktemp("paper")).parent


@pytest.fixture(scope="module")
def table(report_directory):
    return pd.read_csv(report_directory / "table1.csv").set_index(["n_states", "quantity"])


def test_table1_has_every_result_and_verdict(table):
    assert list(table) == [
        "published",
        "rerun_median",
        "rerun_low",
        "rerun_high",
        "converged",
        "verdict",
    ]
    assert len(table) == 34
    assert set(table.index[table.verdict == "unreachable"]) == {(3, "AIC"), (3, "BIC"), (3, "DIC")}
    assert (table.verdict == "agrees").sum() >= 24
    assert "differs" not in set(table.verdict)
    assert table.published[2, "lambda2"] == 2.40 and table.published[3, "DIC"] == 386.36
    assert (table.rerun_low < table.rerun_high).all()  # the reruns are not identical


@pytest.mark.parametrize(
    ("n_states", "quantity", "expected", "tolerance"),
    [  # Independent long runs. Each tolerance is four or five Monte Carlo errors.
        (2, "lambda2", 2.309, 0.05),
        (2, "PPQL1", 198.4, 1.5),
        (2, "PPLL2", 167.7, 0.8),
        (3, "lambda2", 0.542, 0.02),
        (3, "q33", 0.738, 0.007),
        (3, "PPQL2", 169.6, 1.0),
        (3, "PPLL1", 251.6, 1.0),
    ],
)
def test_converged_values_match_reference_runs(table, n_states, quantity, expected, tolerance):
    assert table.converged[n_states, quantity] == pytest.approx(expected, abs=tolerance)


def test_table1_shows_best_values_in_bold(report_directory):
    rows = parse_html(report_directory).find(id="table-1").find_all("tr")
    dic_rows = [row for row in rows if "DIC" in row.text]
    assert [cell.text for cell in dic_rows[0].find_all("strong")] == ["341.81"]
    assert len(dic_rows[1].find_all("strong")) == 2  # recomputed, DIC prefers three states


def test_figures_keep_paper_numbers_panels_and_colours(report_directory):
    figures = {
        path.name.split("-")[1]: path.read_text("utf-8")
        for path in (report_directory / "figures").iterdir()
    }
    panels = {number: len(re.findall(r">\([abc]\) ", figures[number])) for number in "234567"}
    assert panels == {"2": 3, "3": 3, "4": 2, "5": 3, "6": 2, "7": 2}
    assert "Transition state" in figures["5"]
    assert all(colour in figures["6"] for colour in ("#add8e6", "#ff0000"))
    assert "#ff0000" in figures["7"]
    assert all(name == "1" or name in panels or name.startswith("S") for name in figures)


def test_pdf_contains_computed_results(report_directory, table):
    text = extract_pdf_text(report_directory)
    assert all(f"Figure {number}." in text for number in range(1, 8))
    assert f"{(table.verdict == 'agrees').sum()} agree" in text
    assert f"{table.converged[3, 'PPQL2']:.2f}" in text
    assert re.search(r"probability of 0\.99[23]\d ± 0\.000\d", text)
    assert "A fourth state raises the log evidence" in text
    assert "166.2794" in text
    assert "371.58" in text
    assert ph.example("fetal_lamb").checksum in text.replace(" ", "")
    assert not re.search(r"\bnan\b|[{}$]", text)
    assert not any(page.images for page in PdfReader(report_directory / "report.pdf").pages)


def test_prose_agrees_with_exhibits(report_directory):
    paths = (report_directory / "notebooks").glob("*.ipynb")
    assert find_inconsistencies(*map(read_outputs, paths)) == []


def test_abstract_and_conclusion_name_recommended_model(report_directory):
    page = parse_html(report_directory)
    recommended = " ".join(page.select_one("#table-S6 td strong").text.split())
    assert recommended.startswith("structural model")
    for element in page.select_one(".abstract"), page.find(id="conclusion").find_next("p"):
        text = " ".join(element.text.split())
        assert f"the most probable is the {recommended}" in text
        assert "plain Poisson model there is the 3-state HMM" in text


def test_table1_has_row_names_in_first_column(report_directory):
    cells = parse_html(report_directory).select("#table-1 td:first-child")
    assert [cell.text for cell in cells].count("DIC") == 2


def test_html_is_self_contained(report_directory):
    page = parse_html(report_directory)
    assert page.find("nav")
    links = [link["href"] for link in page.select(".abstract a")]
    assert links == ["#table-1", *(f"#figure-{i}" for i in range(1, 8))]
    assert page.find("details")
    assert not page.find("script")
    assert all(tag["src"].startswith("data:") for tag in page.find_all(src=True))
    assert str(report_directory) not in str(page)


def test_notebooks_run_for_each_state_count(report_directory):
    assert len(list((report_directory / "notebooks").glob("*.ipynb"))) == 10
    cells = json.loads((report_directory / "notebooks" / "03_sampler_K3.ipynb").read_text("utf-8"))[
        "cells"
    ]
    (injected,) = (cell for cell in cells if "injected-parameters" in cell["metadata"]["tags"])
    assert "n_states = 3" in "".join(injected["source"])
