"""Render the report as one HTML file that is readable without network access or scripts."""

import html
import re
from itertools import groupby
from pathlib import Path

from pandocfilters import stringify

from poisson_hmm.report.display import encode_svg_uri
from poisson_hmm.report.rendering import pandoc
from poisson_hmm.report.rendering.layout import DATE_PATTERN, Exhibit, is_code_cell
from poisson_hmm.report.rendering.pandoc import TEMPLATE_DIRECTORY, Node, make_node, rewrite_tree
from poisson_hmm.report.rendering.pdf import compile_typst, to_typst

# A table column wraps only if a cell has more characters than this.
_MAX_UNWRAPPED_LENGTH = 26
# As in the PDF, a figure 6.5 inches wide fills the column.
_COLUMN_POINTS, _COLUMN_REMS = 6.5 * 72, 45
# A browser would break the line between a formula's SVG and the bracket or comma beside it.
_MATHS_WITH_PUNCTUATION = re.compile(r'[(“]?<span class="maths" .*?</svg></span>[^\s<]*', re.DOTALL)


def write_html(
    report: Node, exhibits: dict[str, Exhibit], directory: Path, scripts: str = ""
) -> None:
    """Write report.html into `directory`, with `scripts` at the end of its body."""
    page = to_html(report, exhibits).replace("</body>", f"{scripts}</body>")
    (directory / "report.html").write_text(page, encoding="utf-8")


def to_html(report: Node, exhibits: dict[str, Exhibit], handout: bool = False) -> str:
    """Return `report` as an HTML page. `handout` adds styles for code and its output."""

    def convert_exhibit(content: list) -> list[Node]:
        (anchor, *_), (caption, *table) = content
        blocks = [
            _make_raw_block("<figcaption>"),
            caption,
            _make_raw_block("</figcaption>"),
            *table,
        ]
        if not table:
            blocks.insert(0, _make_raw_block(_format_figure_image(exhibits[anchor])))
        opening_tag = f'<figure id="{anchor}" data-name="{exhibits[anchor].name}">'
        return [_make_raw_block(opening_tag), *blocks, _make_raw_block("</figure>")]

    document = rewrite_tree(
        {**report, "blocks": _collapse_code_cells(report["blocks"])},
        Table=_convert_table,
        Div=convert_exhibit,
        CodeBlock=_unwrap_markup,
        Str=_prevent_date_wrapping,
    )
    page = pandoc.write_document(
        _render_maths(document),
        "html5",
        f"--template={TEMPLATE_DIRECTORY / 'report.html'}",
        "--toc",
        "--toc-depth=2",
        "--variable=handout" if handout else "--number-sections",
    )
    return _MATHS_WITH_PUNCTUATION.sub(r'<span class="unbroken">\g<0></span>', page)


def _format_figure_image(figure: Exhibit) -> str:
    """Return the HTML image of `figure`.

    To stay legible on a narrow screen, it uses its narrow variant or else scrolls horizontally.
    """
    svg = figure.svg or ""
    width_points = float(re.findall(r'width="([\d.]+)pt"', svg)[0])
    style = f"--width:{width_points / _COLUMN_POINTS * _COLUMN_REMS:.1f}rem"
    image = f'<img src="{encode_svg_uri(svg)}" alt="{html.escape(figure.alt)}">'
    if not figure.narrow:
        scroller = f'<div class="scroll picture" tabindex="0">{image}</div>'
        return f'<div class="wide" style="{style}">{scroller}</div>'
    source = f'<source media="(max-width: 34rem)" srcset="{encode_svg_uri(figure.narrow)}">'
    return f'<picture class="picture" style="{style}">{source}{image}</picture>'


def _unwrap_markup(content: list) -> Node | None:
    """Convert a code block of class `markup`, in which templates pass HTML, to raw HTML."""
    (_, classes, _), text = content
    return _make_raw_block(text) if "markup" in classes else None


def _prevent_date_wrapping(word: str) -> Node | None:
    """Wrap `word` in a non-breaking span if it is a date."""
    is_date = DATE_PATTERN.fullmatch(word)
    return make_node("Span", ["", ["unbroken"], []], [make_node("Str", word)]) if is_date else None


def _collapse_code_cells(blocks: list[Node]) -> list[Node]:
    """Wrap each run of code cells in one `<details>` element."""
    start, end = (
        _make_raw_block('<details class="code"><summary>code</summary>'),
        _make_raw_block("</details>"),
    )
    runs = ((is_source, list(run)) for is_source, run in groupby(blocks, key=is_code_cell))
    return [
        block for is_source, run in runs for block in ([start, *run, end] if is_source else run)
    ]


def _convert_table(content: list) -> list[Node]:
    """Make a table scrollable, size its columns by content, and let the long ones wrap."""
    attributes, caption, columns, head, bodies, foot = content
    for column in zip(*(cells for _, cells in pandoc.get_body_rows(bodies)), strict=True):
        if max(len(stringify(blocks)) for *_, blocks in column) > _MAX_UNWRAPPED_LENGTH:
            for (_, classes, _), *_ in column:
                classes.append("long")
    columns = [[alignment, {"t": "ColWidthDefault"}] for alignment, _ in columns]
    table = make_node("Table", attributes, caption, columns, head, bodies, foot)
    return [_make_raw_block('<div class="scroll" tabindex="0">'), table, _make_raw_block("</div>")]


def _render_maths(document: Node) -> Node:
    """Replace each formula with an SVG compiled by Typst, labelled with the formula's TeX."""
    formulas: dict[tuple[str, str], None] = {}
    rewrite_tree(document, Math=lambda content: formulas.setdefault((content[0]["t"], content[1])))
    blocks = [make_node("Para", [make_node("Math", {"t": style}, tex)]) for style, tex in formulas]
    source = to_typst({**document, "meta": {}, "blocks": blocks}, "maths.typ")
    page = compile_typst(source, format="html", ignore_system_fonts=True).decode()

    # Every SVG defines its own glyphs. One shared set makes the file several times smaller.
    glyphs = dict.fromkeys(re.findall(r"<symbol\b.*?</symbol>", page, re.DOTALL))
    page = re.sub(r"<defs\b.*?</defs>", "", page, flags=re.DOTALL)
    frames = re.findall(r'<span data-depth="([^"]*)">(.*?</svg>)', page, re.DOTALL)
    svg_by_formula = dict(zip(formulas, frames, strict=True))

    def render_formula(content: list) -> Node:
        style, tex = content[0]["t"], content[1]
        depth, svg = svg_by_formula[style, tex]
        attributes = (
            'class="maths display"'
            if style == "DisplayMath"
            else f'class="maths" style="vertical-align:{-float(depth):.3f}em"'
        )
        label = html.escape(" ".join(tex.split()))
        element = f'<span {attributes} role="img" aria-label="{label}">{svg}</span>'
        return make_node("RawInline", "html", element)

    rendered = rewrite_tree(document, Math=render_formula)
    glyph_definitions = (
        f'<svg class="glyphs" aria-hidden="true"><defs>{"".join(glyphs)}</defs></svg>'
    )
    return {**rendered, "blocks": [*rendered["blocks"], _make_raw_block(glyph_definitions)]}


def _make_raw_block(source: str) -> Node:
    return make_node("RawBlock", "html", source)
