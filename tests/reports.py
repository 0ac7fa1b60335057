"""Render small reports, and read the HTML and PDF of a report."""

from unittest.mock import patch

import nbformat
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from pypdf import PdfReader

from poisson_hmm.report.rendering import render_report


def make_markdown_cell(source, *tags):
    return new_markdown_cell(source, metadata={"tags": list(tags)})


def capture_cell(function, *arguments, tags=(), **options):
    """Return a code cell with the outputs that `function` displays."""
    with patch("IPython.display.display") as display:
        function(*arguments, **options)
    outputs = [
        new_output("display_data", call.args[0], metadata=call.kwargs["metadata"] or {})
        for call in display.call_args_list
    ]
    outputs.append(new_output("stream", name="stderr", text="/home/someone/warning"))
    return new_code_cell("folded_source()", outputs=outputs, metadata={"tags": list(tags)})


def render_notebooks(directory, *notebooks, title="A title", scripts=""):
    """Render `notebooks`, each a list of cells, into `directory` and return it."""
    paths = [directory / f"{index}.ipynb" for index in range(len(notebooks))]
    for path, cells in zip(paths, notebooks, strict=True):
        nbformat.write(new_notebook(cells=cells), path)
    render_report(paths, directory, title=title, subtitle="A subtitle", prefix="S", scripts=scripts)
    return directory


def parse_html(directory):
    return BeautifulSoup((directory / "report.html").read_text(encoding="utf-8"), "html.parser")


def extract_pdf_text(directory):
    """Return the text of report.pdf, with whitespace collapsed."""
    return " ".join(
        " ".join(page.extract_text() for page in PdfReader(directory / "report.pdf").pages).split()
    )
