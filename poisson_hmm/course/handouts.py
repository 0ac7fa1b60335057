"""The solved lessons as HTML handouts, each one file that needs no script and no network."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pandocfilters import stringify

from poisson_hmm.course.editions import list_lessons
from poisson_hmm.course.grading import CORRECT
from poisson_hmm.course.self_check import extract_verdicts
from poisson_hmm.limits import BuildError
from poisson_hmm.report.execute import Job, run_notebooks
from poisson_hmm.report.output import publish_output
from poisson_hmm.report.rendering import pandoc
from poisson_hmm.report.rendering.layout import arrange_document
from poisson_hmm.report.rendering.markdown import export_markdown
from poisson_hmm.report.rendering.pandoc import Node, make_node, rewrite_tree
from poisson_hmm.report.rendering.webpage import to_html

COURSE_TITLE = "Counts with hidden states"
INDEX_FILENAME = "index.html"
_INTRODUCTION = (
    "A short course on Poisson hidden Markov models, for readers who know Bayes' rule and NumPy. "
    "These handouts include the solutions. To try the exercises first, run "
    "`phmm notebooks course --student` and open the folder `course/lessons` in JupyterLab."
)


def build_handouts(output_directory: Path) -> list[Path]:
    """Run the lessons, write their handouts and an index, and return the handouts' paths.

    A lesson that fails, or fails one of its own self-checks, raises `BuildError`.
    """
    pandoc.find_executable()  # fail early if pandoc is missing
    sources = list_lessons()
    filenames = [f"{source.stem}.html" for source in sources]
    with (
        publish_output(
            output_directory, [INDEX_FILENAME, *filenames], owner="handouts"
        ) as staging_directory,
        TemporaryDirectory() as work_directory,
    ):
        executed_paths = run_notebooks(
            [Job(source, source.stem) for source in sources], Path(work_directory)
        )
        write_handouts(executed_paths, staging_directory)
    return [output_directory / name for name in filenames]


def write_handouts(executed_paths: Sequence[Path], output_directory: Path) -> None:
    """Write a handout for each executed lesson, and their index, to `output_directory`."""
    index_blocks = [_INTRODUCTION]
    notebooks = [json.loads(path.read_bytes()) for path in executed_paths]
    titles_and_questions = [_parse_title_and_question(notebook) for notebook in notebooks]
    links = [
        f"[{title}]({path.stem}.html)"
        for path, (title, _) in zip(executed_paths, titles_and_questions, strict=True)
    ]
    for i, (path, notebook) in enumerate(zip(executed_paths, notebooks, strict=True)):
        if failed := [name for name, verdict in extract_verdicts(notebook) if verdict != CORRECT]:
            raise BuildError(f"In {path.stem}, the solution to {failed[0]} fails its self-check.")
        title, question = titles_and_questions[i]
        index_blocks.append(f"### {links[i]}\n\n{question}")
        navigation = _render_navigation(links, i)
        markdown = navigation + export_markdown([path], "handout.md.j2") + navigation
        (output_directory / f"{path.stem}.html").write_text(
            _render_page(markdown, title, COURSE_TITLE), encoding="utf-8"
        )
    (output_directory / INDEX_FILENAME).write_text(
        _render_page(_wrap_as_cell("\n\n".join(index_blocks)), COURSE_TITLE, ""), encoding="utf-8"
    )


def _parse_title_and_question(notebook: dict[str, Any]) -> tuple[str, str]:
    """Return a lesson's title and question: the first two paragraphs of its first cell."""
    heading, question, *_ = "".join(notebook["cells"][0]["source"]).split("\n\n")
    return heading.removeprefix("# "), question


def _render_navigation(links: Sequence[str], lesson_index: int) -> str:
    """Return Markdown links to the previous lesson, the index page and the next lesson."""
    previous_link = f"Previous: {links[lesson_index - 1]}" if lesson_index > 0 else "&nbsp;"
    next_link = f"Next: {links[lesson_index + 1]}" if lesson_index + 1 < len(links) else "&nbsp;"
    opening_tag, closing_tag = (
        f"~~~ {{.markup}}\n{tag}\n~~~" for tag in ('<div class="pager">', "</div>")
    )
    return _wrap_as_cell(
        "\n\n".join(
            [opening_tag, previous_link, f"[All lessons]({INDEX_FILENAME})", next_link, closing_tag]
        )
    )


def _wrap_as_cell(markdown: str) -> str:
    """Wrap `markdown` in the fenced div that marks an exported notebook cell."""
    return f'\n\n:::: {{notebook="0" part="body"}}\n\n{markdown}\n\n::::\n'


def _render_page(markdown: str, title: str, subtitle: str) -> str:
    """Convert `markdown` to a self-contained HTML handout."""
    document, exhibits = arrange_document(pandoc.parse_markdown(markdown), title, subtitle, "")
    page = rewrite_tree(
        document, Header=_promote_heading, CodeBlock=_strip_table_styles, Link=_rewrite_lesson_link
    )
    return to_html(page, exhibits, handout=True)


def _promote_heading(content: list) -> list[Node]:
    """Raise a pandoc Header by one level. Drop the title, which the page's header shows."""
    level, (anchor, *_), inlines = content
    classes = ["unnumbered"]
    if stringify(inlines).startswith("Exercise"):
        classes.append("exercise")
    return [make_node("Header", level - 1, [anchor, classes, []], inlines)] if level > 1 else []


def _rewrite_lesson_link(content: list) -> Node:
    """Redirect a pandoc Link from a lesson's notebook to its handout."""
    attributes, inlines, (url, title) = content
    return make_node("Link", attributes, inlines, [re.sub(r"\.ipynb$", ".html", url), title])


def _strip_table_styles(content: list) -> Node | None:
    """Remove pandas' table styles and border from an HTML output; None for other code blocks."""
    attributes, text = content
    _, classes, _ = attributes
    if "markup" not in classes:
        return None
    stripped = re.sub(r'<style\b.*?</style>|(?<=<table) border="\d"', "", text, flags=re.DOTALL)
    return make_node("CodeBlock", attributes, stripped)
