"""Render the report as a PDF with Typst."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import typst
from pandocfilters import stringify

from poisson_hmm.report.rendering import pandoc
from poisson_hmm.report.rendering.layout import DATE_PATTERN, Exhibit
from poisson_hmm.report.rendering.pandoc import (
    TEMPLATE_DIRECTORY,
    Node,
    RenderError,
    make_node,
    rewrite_tree,
)


def write_pdf(report: Node, exhibits: dict[str, Exhibit], directory: Path) -> None:
    """Write report.pdf into `directory`, which must already hold the figure files."""

    def convert_exhibit(content: list) -> list[Node]:
        (anchor, *_), (caption, *table) = content
        if table:
            call = [
                _make_raw_block("#report-table("),
                *_wrap_content_argument([caption]),
                *_build_table_arguments(table[0]),
            ]
        else:
            call = [_make_raw_block("#report-figure("), *_wrap_content_argument([caption])]
            call.append(_make_raw_block(f"{_quote_string(exhibits[anchor].file)},"))
        return [*call, _make_raw_block(f"anchor: <{anchor}>)")]

    def drop_html_only_block(content: list) -> list[Node] | None:
        (_, classes, _), _ = content
        return [] if "cell" in classes or "markup" in classes else None

    document = rewrite_tree(report, Div=convert_exhibit, CodeBlock=drop_html_only_block)
    blocks = []
    for block in document["blocks"]:
        if block["t"] == "Table":  # written in a Markdown cell, and so without a caption
            blocks += [
                _make_raw_block("#report-table(none,"),
                *_build_table_arguments(block),
                _make_raw_block(")"),
            ]
        else:
            blocks.append(block)
    document["blocks"] = blocks
    source = to_typst(
        rewrite_tree(document, Str=_escape_text, Quoted=_add_curly_quotes), "report.typ"
    )
    # Figures name matplotlib's fonts. System fonts cover the writing systems that those lack.
    matplotlib_directory = Path(find_spec("matplotlib").origin).parent  # type: ignore[union-attr,arg-type]
    font_paths = [str(matplotlib_directory / "mpl-data" / "fonts" / "ttf")]
    (directory / "report.pdf").write_bytes(
        compile_typst(source, root=str(directory), font_paths=font_paths)
    )


def to_typst(document: Node, template: str) -> str:
    """Return `document` as Typst source, using the template file named `template`."""
    return pandoc.write_document(
        document,
        "typst-smart",
        f"--template={TEMPLATE_DIRECTORY / template}",
        "--syntax-highlighting=none",
    )


def compile_typst(source: str, **options: Any) -> bytes:
    """Compile Typst `source`, converting a compiler error to `RenderError`."""
    try:
        return typst.compile(source.encode(), **options)
    except typst.TypstError as error:
        raise RenderError(f"Typst could not compile the report: {error.diagnostic}") from error


def _build_table_arguments(table: Node) -> list[Node]:
    """Return the arguments of the Typst function `report-table`, which sizes the columns."""
    _, _, columns, (_, head), bodies, _ = table["c"]
    rows = [[blocks for *_, blocks in cells] for _, cells in head + pandoc.get_body_rows(bodies)]
    alignments = {"AlignRight": "right", "AlignCenter": "center"}
    align = "".join(f"{alignments.get(alignment['t'], 'left')}," for alignment, _ in columns)
    longest_words = (max(stringify(cell).split(), key=len, default="") for cell in rows[0])
    leading_arguments = (
        f"({align}), ({''.join(f'{_quote_string(word)},' for word in longest_words)}),"
    )
    return [
        _make_raw_block(leading_arguments),
        *(block for row in rows for cell in row for block in _wrap_content_argument(cell)),
    ]


def _wrap_content_argument(blocks: list[Node]) -> list[Node]:
    """Return one line of text as a content argument of a Typst function."""
    inlines = [inline for block in blocks for inline in block["c"]]
    delimiters = [make_node("RawInline", "typst", delimiter) for delimiter in ("[", "],")]
    return [make_node("Plain", [delimiters[0], *inlines, delimiters[1]])]


def _escape_text(text: str) -> Node | None:
    """Emit punctuated `text` as a Typst string: pandoc does not escape all Typst markup."""
    if DATE_PATTERN.fullmatch(text):
        return make_node("RawInline", "typst", f"#box({_quote_string(text)});")
    return (
        make_node("RawInline", "typst", f"#{_quote_string(text)};")
        if re.search(r"\W", text)
        else None
    )


def _add_curly_quotes(content: list) -> list[Node]:
    """Expand a `Quoted` node. Typst's smart quotes are off, to preserve users' straight quotes."""
    kind, inlines = content
    start, end = "“”" if kind["t"] == "DoubleQuote" else "\u2018\u2019"
    return [make_node("Str", start), *inlines, make_node("Str", end)]


def _quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _make_raw_block(source: str) -> Node:
    return make_node("RawBlock", "typst", source)
