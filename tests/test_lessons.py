"""Both editions of the lessons run, and the solved one becomes the handouts."""

import json
import re
from itertools import groupby

import nbformat
import numpy as np
import pytest
from bs4 import BeautifulSoup
from lesson_sources import install_stub_lesson, list_exercises, read_cells
from nbformat.v4 import new_code_cell, new_notebook

import phmm_helpers as ph
from poisson_hmm.course.editions import copy_notebooks, list_lessons
from poisson_hmm.course.grading import CORRECT, UNATTEMPTED
from poisson_hmm.course.handouts import build_handouts
from poisson_hmm.course.self_check import extract_verdicts
from poisson_hmm.limits import BuildError
from poisson_hmm.report.execute import Job, run_notebooks

# A decorator that preserves a solution's result, but overwrites its array arguments.
MUTATING_DECORATOR_CODE = """
def overwrite_arguments(function):
    def wrapper(*arguments, **options):
        result = np.copy(function(*arguments, **options))[()]
        for array in (*arguments, *options.values()):
            if isinstance(array, np.ndarray):
                array[...] = -7
        return result
    return wrapper
"""


@pytest.mark.slow
def test_solved_lessons_pass_checks_and_build_offline_handouts(tmp_path):
    handouts = build_handouts(tmp_path)
    index = BeautifulSoup((tmp_path / "index.html").read_bytes(), "html.parser")
    assert [link["href"] for link in index.select("main a")] == [path.name for path in handouts]
    assert len(handouts) == 9
    for lesson, handout in zip(list_lessons(), handouts, strict=True):
        page = BeautifulSoup(handout.read_bytes(), "html.parser")
        code = [cell.source for cell in read_cells(lesson) if cell.cell_type == "code"]
        assert [block.text for block in page.select("pre.python")] == code
        assert re.findall(r"Exercise (\S+): correct", page.text) == list_exercises(lesson)
        assert len(page.select("figure img")) == "".join(code).count("ph.show.figure(")
        assert page.select(".maths svg") and page.select(".output") and page.select("table")
        assert not page.select("script, main details")
        names, position = [path.name for path in handouts], handouts.index(handout)
        expected_links = [*names[:position][-1:], "index.html", *names[position + 1 :][:1]]
        assert [link["href"] for link in page.select(".pager a")] == 2 * expected_links
        assert {link["href"] for link in page.select("main p a")} == set(expected_links)
        assert all(tag["src"].startswith("data:") for tag in page.select("[src]"))
        assert not re.search(r"Warning|[$]|:::|~~~", page.main.text)


@pytest.mark.slow
def test_student_edition_runs_with_all_exercises_unattempted(tmp_path):
    copy_notebooks(tmp_path, student=True)
    jobs = [Job(tmp_path / "lessons" / path.name, path.stem) for path in list_lessons()]
    for path in run_notebooks(jobs, tmp_path / "run"):
        text = path.read_text(encoding="utf-8")
        assert extract_verdicts(json.loads(text)) == [
            (name, UNATTEMPTED) for name in list_exercises(path)
        ]
        assert "Ellipsis" not in text and '"stderr"' not in text


def collect_outputs(cell):
    """Return an executed cell's text and rich outputs, joining text that arrived in chunks."""
    collected = []
    for is_text, outputs in groupby(cell.outputs, lambda output: "text" in output):
        parts = [output.get("text") or output.get("data") for output in outputs]
        collected += ["".join(parts)] if is_text else parts
    return collected


@pytest.mark.parametrize(
    "lesson",
    [
        pytest.param(path, id=path.stem, marks=[] if path.name[0] in "12" else pytest.mark.slow)
        for path in list_lessons()
    ],
)
def test_cell_outputs_are_unchanged_by_rerun_and_mutating_answers(lesson, tmp_path):
    code = [cell.source for cell in read_cells(lesson) if cell.cell_type == "code"]
    mutating_answers = [
        re.sub("^def ", "@overwrite_arguments\ndef ", text)
        for text in code
        if "check_answer" in text
    ]
    sources = [*code, MUTATING_DECORATOR_CODE, *mutating_answers, *reversed(code)]
    nbformat.write(new_notebook(cells=list(map(new_code_cell, sources))), tmp_path / lesson.name)
    (path,) = run_notebooks([Job(tmp_path / lesson.name, lesson.stem)], tmp_path / "run")
    assert {verdict for _, verdict in extract_verdicts(json.loads(path.read_bytes()))} == {CORRECT}
    outputs = [collect_outputs(cell) for cell in read_cells(path) if cell.source in code]
    assert outputs[: len(code)] == outputs[::-1][: len(code)]


def test_lesson_6_practice_counts_match_written_solution():
    namespace = {}
    for cell in read_cells(list_lessons()[5]):
        if re.search(r"my_file = None|def practice_counts|selection = ph\.select", cell.source):
            exec(cell.source, namespace)
    spec = namespace["selection"].best.spec
    assert spec.kind == "steady"
    assert [round(cycle.period) for cycle in spec.baseline.cycles] == [52]


@pytest.mark.slow
def test_lesson_6_finds_regimes_in_user_file_on_fresh_kernel(tmp_path):
    model = ph.Model([2, 25], [[0.9, 0.1], [0.15, 0.85]], [1, 0])
    counts, states = ph.simulate(model, 120)
    file, years = tmp_path / "mine.csv", np.arange(1901, 2021)
    file.write_text(
        "year,cases\n" + "".join(map("{},{:.0f}\n".format, years, counts.values, strict=True))
    )
    lesson = read_cells(list_lessons()[5])
    (start_index,) = [i for i, cell in enumerate(lesson) if "my_file = None" in cell.source]
    lesson[start_index].source = lesson[start_index].source.replace("= None", f"= {str(file)!r}")
    nbformat.write(new_notebook(cells=lesson[start_index:]), tmp_path / "own.ipynb")
    (path,) = run_notebooks([Job(tmp_path / "own.ipynb", "own")], tmp_path / "run")
    assert f"| {years[states.argmax()]}" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("answer", ['"a"', "..."])
def test_build_handouts_rejects_failing_solution(tmp_path, monkeypatch, answer):
    source = f'from poisson_hmm.course.self_check import *; check_answer("1.4", {answer})'
    install_stub_lesson(tmp_path, monkeypatch, new_code_cell(source))
    with pytest.raises(BuildError, match=r"1_a, the solution to 1\.4 fails"):
        build_handouts(tmp_path / "out")
    assert not list((tmp_path / "out").glob("*.html"))


def test_handout_renders_every_output_type(tmp_path, monkeypatch):
    outputs = """print("a <b>", end="", flush=True); print(" $c$")
display({"image/png": "AAAA"}, {"text/html": "<table><tr><td>5</td></tr></table>"}, raw=True)
6 * 7"""
    install_stub_lesson(tmp_path, monkeypatch, new_code_cell(outputs))
    (handout,) = build_handouts(tmp_path / "out")
    page = BeautifulSoup(handout.read_bytes(), "html.parser")
    assert [title.text for title in page.select("h1")] == ["Lesson 1. A <b> & c"]
    assert [block.text for block in page.select("pre.output")] == ["a <b> $c$", "42"]
    assert page.img["src"].endswith("AAAA") and page.td.text == "5"
