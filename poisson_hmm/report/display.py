"""Display text, figures and tables in a notebook, for both JupyterLab and the report.

A figure or table is an *exhibit*. Its output has metadata under `EXHIBIT_KEY`, from which the
report numbers and captions it. A notebook cannot know those numbers, so it labels an exhibit with a
letter, unless the exhibit has an explicit number.
"""

import base64
import html
import io
import re
import warnings
from collections.abc import Iterable
from string import ascii_uppercase
from typing import Any

import pandas as pd
lazy import IPython.display
lazy import matplotlib.pyplot as plt
lazy from matplotlib.figure import Figure

from poisson_hmm.report.cells import format_collapsible_table, format_columns
from poisson_hmm.report.escaping import escape_markdown_cell, plain

EXHIBIT_KEY = "exhibit"

_EXHIBIT_REFERENCE = re.compile(r"\[(Figure|Table) ?\]\(#([\w-]+)\)")

# Exhibit names in order of first mention in this kernel, so that a rerun cell keeps its letters.
_exhibit_names: dict[str, list[str]] = {"Figure": [], "Table": []}


def text(markdown: str) -> None:
    """Display Markdown, with maths between dollar signs.

    `[Figure](#name)` and `[Table](#name)` refer to exhibits. For one that has an explicit number,
    include it, as in `[Figure 3](#name)`.
    """

    def label_reference(reference: re.Match[str]) -> str:
        kind, name = reference.groups()
        return f"[{kind} {_assign_letter(kind, name)}](#{name})"

    _publish_output({"text/markdown": _EXHIBIT_REFERENCE.sub(label_reference, markdown)})


def format_bullets(sentences: Iterable[str]) -> str:
    """Return a Markdown list of `sentences`, each as literal text."""
    return "\n".join(f"- {plain(sentence)}" for sentence in sentences)


def format_paragraphs(text_by_topic: dict[str, str]) -> str:
    """Return Markdown paragraphs of literal text, each led by its topic in bold."""
    return "\n\n".join(f"**{topic}.** {plain(text)}" for topic, text in text_by_topic.items())


def figure(
    fig: Figure,
    name: str,
    caption: str,
    number: int | None = None,
    *,
    alt: str = "",
    narrow: Figure | None = None,
) -> None:
    """Display `fig` above its Markdown `caption`, and close it.

    Without a `number`, the report assigns the next one. `alt` is the alternative text, by default a
    description of each panel. On a narrow screen, the HTML report shows `narrow` instead.
    """
    exhibit, alt = (
        _make_exhibit_metadata("Figure", name, caption, number),
        alt or _describe_panels(fig),
    )
    svg = _render_svg(fig, name)
    # In a notebook that it did not run itself, JupyterLab hides an SVG but shows an <img>.
    image = f'<img id="{name}" src="{encode_svg_uri(svg)}" alt="{html.escape(alt)}">'
    exhibit["alt"] = " ".join(alt.split())
    if narrow:
        exhibit["narrow"] = _render_svg(narrow, name)
    _publish_output({"image/svg+xml": svg, "text/html": image}, exhibit)
    _publish_caption(exhibit)


def _describe_panels(fig: Figure) -> str:
    """Return alternative text built from each panel's title and axis labels."""
    panels = []
    for ax in fig.axes:
        labels = ax.get_ylabel() or fig.get_supylabel(), ax.get_xlabel()
        parts = ax.get_title("left") or ax.get_title(), " against ".join(filter(None, labels))
        panels.append(": ".join(filter(None, parts)).replace(r"\$", "$"))
    return f"Chart. {'; '.join(filter(None, panels))}"


def _render_svg(fig: Figure, name: str) -> str:
    """Return `fig` as reproducible SVG, with element ids salted by `name`, and close it."""
    buffer = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}), warnings.catch_warnings():
        # Text is not converted to paths, so the viewer's fonts supply any missing glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        fig.savefig(
            buffer,
            format="svg",
            dpi=200,
            bbox_inches="tight",
            pad_inches=0.03,
            metadata={"Date": None, "Creator": None, "Format": None, "Type": None},
        )
    plt.close(fig)
    # A control character in a label would make the XML invalid.
    return re.sub(r"[\x00-\x08\x0b-\x1f]", " ", buffer.getvalue())


def table(
    frame: pd.DataFrame,
    name: str,
    caption: str,
    number: int | None = None,
    markdown: bool = False,
    *,
    full_table: pd.DataFrame | None = None,
) -> None:
    """Display `frame`, without its index, below its Markdown `caption`.

    Cells and headers are literal text unless `markdown` is true. If `frame` is an excerpt of
    `full_table`, that follows in a collapsible element, everywhere but in the PDF.
    """
    exhibit = _make_exhibit_metadata("Table", name, caption, number)
    escape = escape_markdown_cell if markdown else plain
    columns = [
        [escape(header), "--:" if is_numeric else ":--", *map(escape, cells)]
        for header, is_numeric, cells in format_columns(frame)
    ]
    rows = (f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    _publish_caption(exhibit, f'<span id="{name}"></span>')
    _publish_output({"text/markdown": "\n".join(rows)}, exhibit)
    if full_table is not None and len(full_table) > len(frame):
        _publish_output({"text/html": format_collapsible_table(full_table)}, {"kind": "Folded"})


def encode_svg_uri(svg: str) -> str:
    """Return `svg` as a base64 data URI."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _make_exhibit_metadata(
    kind: str, name: str, caption: str, number: int | None
) -> dict[str, Any]:
    """Validate `name`, and return the output metadata of a figure or table."""
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise ValueError(f"{kind} name {name!r} must contain only letters, digits, - and _.")
    return {
        "kind": kind,
        "name": name,
        "caption": " ".join(caption.split()),
        "number": "" if number is None else str(number),
    }


def _assign_letter(kind: str, name: str) -> str:
    """Return the exhibit's letter, assigned on first mention: A to Z, then AA, BB and so on."""
    names = _exhibit_names[kind]
    if name not in names:
        names.append(name)
    n_wraps, letter_index = divmod(names.index(name), len(ascii_uppercase))
    return ascii_uppercase[letter_index] * (n_wraps + 1)


def _publish_caption(exhibit: dict[str, Any], anchor: str = "") -> None:
    """Display the caption in JupyterLab. The report renders its own, and skips this output."""
    label = exhibit["number"] or _assign_letter(exhibit["kind"], exhibit["name"])
    caption = f"{anchor}**{exhibit['kind']} {label}.** {exhibit['caption']}"
    _publish_output({"text/markdown": caption}, {"kind": "Caption"})


def _publish_output(data: dict[str, str], exhibit: dict[str, Any] | None = None) -> None:
    """Display the MIME bundle `data`, with `exhibit` as its metadata."""
    IPython.display.display(data, raw=True, metadata={EXHIBIT_KEY: exhibit} if exhibit else None)
