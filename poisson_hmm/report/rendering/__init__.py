"""Render executed notebooks as a report: nbconvert, then pandoc, then HTML and a Typst PDF."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from poisson_hmm.error_hints import format_for_shell
from poisson_hmm.report.rendering import pandoc
from poisson_hmm.report.rendering.layout import arrange_document
from poisson_hmm.report.rendering.markdown import export_markdown
from poisson_hmm.report.rendering.pdf import write_pdf
from poisson_hmm.report.rendering.webpage import write_html


def render_report(
    notebooks: Sequence[Path],
    directory: Path,
    *,
    title: str,
    subtitle: str = "",
    prefix: str = "",
    scripts: str = "",
) -> None:
    """Write report.html, report.pdf and figures/ into `directory`.

    `title` and `subtitle` are literal text. `prefix` precedes the automatic numbers of figures and
    tables. `scripts` is HTML appended to the page. A dangling reference or invalid maths raises
    `RenderError`.
    """
    document = pandoc.rewrite_tree(
        pandoc.parse_markdown(export_markdown(notebooks)), Code=_convert_option_to_flag
    )
    arranged, exhibits = arrange_document(document, title, subtitle, prefix)
    (directory / "figures").mkdir(parents=True, exist_ok=True)
    for exhibit in exhibits.values():
        if exhibit.svg:
            (directory / exhibit.file).write_text(exhibit.svg, encoding="utf-8")
    with ThreadPoolExecutor() as pool:
        pdf_future = pool.submit(write_pdf, arranged, exhibits, directory)
        write_html(arranged, exhibits, directory, scripts)
        pdf_future.result()


def _convert_option_to_flag(content: list) -> pandoc.Node:
    """Rewrite a Python option in a `Code` node as the equivalent command-line flag."""
    attributes, code = content
    return pandoc.make_node("Code", attributes, format_for_shell(f"`{code}`").strip("`"))
