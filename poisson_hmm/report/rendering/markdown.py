"""Export executed notebooks as one Markdown document, through nbconvert."""

from collections.abc import Sequence
from pathlib import Path

import nbformat
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import CoalesceStreamsPreprocessor, TagRemovePreprocessor

from poisson_hmm.report.rendering.pandoc import TEMPLATE_DIRECTORY

_EXCLUDED_TAGS = {"lab-only", "parameters", "injected-parameters"}


def export_markdown(notebooks: Sequence[Path], template: str = "notebook.md.j2") -> str:
    """Return Markdown with a fenced division for each cell, which names its notebook and part."""
    exporter = MarkdownExporter(
        raw_template=(TEMPLATE_DIRECTORY / template).read_text(encoding="utf-8"),
        default_preprocessors=[],
        preprocessors=[
            TagRemovePreprocessor(remove_cell_tags=_EXCLUDED_TAGS),
            CoalesceStreamsPreprocessor(),
        ],
        optimistic_validation=True,
    )
    return "\n".join(
        exporter.from_notebook_node(nbformat.read(path, as_version=4), {"index": index})[0]
        for index, path in enumerate(notebooks)
    )
