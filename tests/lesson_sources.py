"""Helpers that read the lessons' cells and stub the notebook directory."""

import re

import nbformat
from nbformat.v4 import new_markdown_cell, new_notebook

from poisson_hmm import resources
from poisson_hmm.course.exercises import EXERCISES

SOLUTION_PATTERN = re.compile(r"# BEGIN SOLUTION\n(.*?) *# END SOLUTION", re.DOTALL)


def read_cells(path):
    return nbformat.read(path, as_version=4).cells


def list_exercises(lesson):
    return [name for name in EXERCISES if name.startswith(f"{lesson.name[0]}.")]


def install_stub_lesson(tmp_path, monkeypatch, *cells):
    """Replace the package's notebooks with one lesson that has `cells`, and return its path."""
    root = tmp_path / "package"
    (root / "lessons").mkdir(parents=True)
    monkeypatch.setattr(resources, "get_resource_directory", lambda name: root)

    title_cell = new_markdown_cell("# Lesson 1. A <b> & c\n\nWhat is $x^2$?")
    nbformat.write(new_notebook(cells=[title_cell, *cells]), root / "lessons" / "1_a.ipynb")
    return root / "lessons" / "1_a.ipynb"
