"""A paragraph's numbers are in the tables that it cites, and a caption's panels are drawn."""

from dataclasses import replace
from itertools import product

import pandas as pd
import pytest
from matplotlib.figure import Figure
from prose_checks import find_inconsistencies, read_outputs
from reports import capture_cell

import phmm_helpers as ph
from poisson_hmm.report.build import make_job, run_jobs

pytestmark = pytest.mark.filterwarnings(
    "ignore::poisson_hmm.inference.diagnostics.ConvergenceWarning"
)
SHORT_SETTINGS = {"reruns": 2, "sampling": {"draws": 1000}}


def test_check_finds_absent_number_and_absent_panel():
    def show_faults():
        ph.show.text("It is 0.22, and lasts 21 seconds ([Table](#rates)).\n\nUncited, 99.")
        ph.show.table(pd.DataFrame({"Rate": ["0.223"], "Spell": ["21.3"]}), "rates", "Rates.")
        figure = Figure()
        figure.subplots().set_title("(a) Rates")
        ph.show.figure(figure, "panels", "Here are (a) the rates and (b) the rest.")

    panel_message, number_message = find_inconsistencies(capture_cell(show_faults).outputs)
    assert panel_message == "Figure panels has no panel (b)."
    assert number_message.startswith("21 is not in")


def test_check_finds_unknown_table_and_reads_other_notebooks():
    table = capture_cell(ph.show.table, pd.DataFrame({"Rate": ["0.2"]}), "pooled", "Rates.")
    text = capture_cell(ph.show.text, "It is 0.7 ([Table](#pooled)).\n\nSee [Table](#typo).")
    number_message, table_message = find_inconsistencies(text.outputs, table.outputs)
    assert number_message.startswith("0.7 is not in")
    assert table_message.startswith("There is no table typo")


@pytest.mark.parametrize(("chain", "has_chains"), [("markov", True), ("structural", False)])
def test_one_state_posterior_agrees_with_caption_and_table(chain, has_chains):
    fit = ph.fit([3, 5, 4, 2, 6] * 8, 1, chain=chain)
    outputs = capture_cell(ph.sections.posterior, fit).outputs
    assert find_inconsistencies(outputs) == []
    assert ("R-hat" in str(outputs)) == ("chain 1" in str(outputs)) == has_chains


def test_state_seen_once_has_no_dwell_time_in_prose_or_table():
    fit = ph.fit([1, 2, 1] * 8 + [19, 22, 20] + [1, 2, 1] * 8, 2, draws=200)
    outputs = capture_cell(ph.sections.regimes, fit, ["calm", "busy"]).outputs
    assert find_inconsistencies(outputs) == []
    assert "The busy state was not seen twice" in outputs[0].data["text/markdown"]
    assert outputs[2].data["text/markdown"].count("| – |") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "state_counts", "verdict"),
    [
        ({}, (1, 3, 4), "which has no recurring states"),
        ({"prior": {"stay": 200}}, (3,), "In a wider field"),
        ({"prior": {"stay": 20}}, (4,), "In a wider field"),
        ({"states": 1}, (), "gives no verdict on the number of states"),
        ({"states": 3}, (), "gives no verdict on the number of states"),
    ],
    ids=["default", "stay-200", "stay-20", "states-1", "states-3"],
)
def test_paper_notebooks_agree_with_their_exhibits(tmp_path, settings, state_counts, verdict):
    settings = SHORT_SETTINGS | settings
    jobs = [make_job(name, settings=settings) for name in ("05_comparison", "08_summary")]
    for name, k in product(("02_model", "03_sampler", "04_states"), state_counts):
        jobs.append(replace(make_job(name, settings=settings, n_states=k), name=f"{name}_K{k}"))
    paths = run_jobs(ph.Study(settings=settings), jobs, tmp_path, tmp_path)
    outputs = [read_outputs(path) for path in paths]
    assert find_inconsistencies(*outputs) == []
    assert verdict in str(outputs[0]) and verdict in str(outputs[1])
