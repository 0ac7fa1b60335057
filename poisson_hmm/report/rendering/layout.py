"""Arrange notebook cells as a document: its parts, numbered exhibits and cross-references."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

from pandocfilters import stringify

from poisson_hmm.report.escaping import collapse_whitespace
from poisson_hmm.report.rendering.pandoc import Node, RenderError, make_node, rewrite_tree

# TeX that pandoc drops, misnames or spaces badly in Typst output, and equivalents that work.
_TEX_REPLACEMENTS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"\\tag\{([^{}]*)\}": r"\\qquad\\text{(\1)}",
    r"\\!|\\big[lrm]?(?![a-z])": " ",
    r"\\;": r"\\:",
    r"\d+(?:\{,\}\d+)+": lambda number: rf"\text{{{number[0].replace('{,}', ',')}}}",
    r"\\otimes": r"\\:\\text{⊗}\\:",
    r"\\odot": r"\\:\\text{⊙}\\:",
}
_FORMATS = ("html", "typst")
#: A word that must not break at its hyphens, such as "(2011-10-31" or "2021-W05,".
DATE_PATTERN = re.compile(r"\W?\d{4}-[WQ]?\d\d?(-\d\d)?\W*")


@dataclass(frozen=True)
class Exhibit:
    """A figure or a table, which a `Div` with the identifier `anchor` holds in the document."""

    kind: str
    name: str
    number: str
    notebook: str
    svg: str | None = None
    alt: str = ""
    narrow: str | None = None  # the SVG for narrow screens

    @property
    def label(self) -> str:
        return f"{self.kind}\N{NO-BREAK SPACE}{self.number}"

    @property
    def anchor(self) -> str:
        return f"{self.kind.lower()}-{self.number}"

    @property
    def file(self) -> str:
        return f"figures/{self.anchor}-{self.name}.svg"


def arrange_document(
    document: Node, title: str, subtitle: str, prefix: str
) -> tuple[Node, dict[str, Exhibit]]:
    """Return the exported cells of `document` in report order, and its exhibits by anchor.

    An exhibit's `Div` holds its caption and then its content. The abstract goes into the metadata.
    """
    parts: dict[str, list[tuple[str, list[Node]]]] = {"abstract": [], "body": [], "closing": []}
    for cell in document["blocks"]:
        if cell["t"] != "Div":
            raise RenderError(f"A cell leaves a block open, near: {stringify(cell)[:200]}")
        attributes, blocks = _unpack_div(cell)
        parts[attributes["part"]].append((attributes["notebook"], blocks))

    # Every exhibit gets its number before any reference is resolved, to allow forward references.
    numbering, sections = _ExhibitNumbering(prefix), []
    for part, cells in parts.items():
        for notebook, group in groupby(cells, key=lambda cell: cell[0]):
            blocks = [
                numbering.number_block(block, notebook)
                for _, cell_blocks in group
                for block in cell_blocks
            ]
            sections.append((part, notebook, blocks))
    heading_anchors = {
        anchor for *_, blocks in sections for anchor in _list_heading_anchors(blocks)
    }
    blocks_by_part: dict[str, list[Node]] = {part: [] for part in parts}
    for part, notebook, blocks in sections:
        linked = _resolve_references(
            blocks, notebook, list(numbering.exhibits.values()), heading_anchors
        )
        blocks_by_part[part] += rewrite_tree(_move_heading_first(linked), Math=_normalize_tex)

    meta = {
        key: make_node("MetaInlines", [make_node("Str", collapse_whitespace(value))])
        for key, value in {"title": title, "subtitle": subtitle}.items()
        if value
    }
    if blocks_by_part["abstract"]:
        meta["abstract"] = make_node("MetaBlocks", _unnumber_headings(blocks_by_part["abstract"]))
    arranged_document = document | {
        "meta": meta,
        "blocks": blocks_by_part["body"] + _unnumber_headings(blocks_by_part["closing"]),
    }
    meta["exhibits"] = _build_exhibit_list(arranged_document)
    return arranged_document, numbering.exhibits


class _ExhibitNumbering:
    """Collects `exhibits` by anchor, numbering those without an explicit number consecutively."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.exhibits: dict[str, Exhibit] = {}
        self._count_by_kind: Counter[str] = Counter()

    def number_block(self, block: Node, notebook: str) -> Node:
        """Register an exhibit `block` and add its anchor and label. Other blocks are unchanged."""
        if block["t"] != "Div":
            return block
        attributes, (caption, *content) = _unpack_div(block)
        kind, number = attributes["kind"], attributes["number"]
        if not number:
            self._count_by_kind[kind] += 1
            number = f"{self.prefix}{self._count_by_kind[kind]}"
        fields = {}
        if kind == "Figure":  # its parts are blocks of code, each with a field's name as its class
            fields = {_get_classes(part)[0]: part["c"][1] for part in content}
            content = []
        exhibit = Exhibit(kind, attributes["name"], number, notebook, **fields)
        if duplicate := self.exhibits.get(exhibit.anchor):
            raise RenderError(f"Both {duplicate.name} and {exhibit.name} are {kind} {number}.")
        self.exhibits[exhibit.anchor] = exhibit
        label = make_node("Strong", [make_node("Str", f"{exhibit.label}.")])
        caption = make_node("Plain", [label, *caption["c"][1:]])
        return make_node("Div", [exhibit.anchor, [], []], [caption, *content])


def _unpack_div(div: Node) -> tuple[dict[str, str], list[Node]]:
    """Return the key-value attributes and the child blocks of a `Div`."""
    (_, _, attributes), blocks = div["c"]
    return dict(attributes), blocks


def _get_classes(code_block: Node) -> list[str]:
    (_, classes, _), _ = code_block["c"]
    return classes


def _list_heading_anchors(blocks: list[Node]) -> list[str]:
    headings = (block["c"] for block in blocks if block["t"] == "Header")
    return [anchor for _, (anchor, *_), _ in headings]


def _build_exhibit_list(document: Node) -> Node:
    """Return the contents metadata of each exhibit: its anchor, label and short title.

    The title is the caption up to its first full stop or colon. Figures precede tables.
    """
    entries = []

    def add_entry(content: list) -> None:
        (anchor, *_), (caption, *_) = content
        (label, *inlines), title = rewrite_tree(caption["c"], Link=lambda link: link[1]), []
        for inline in inlines:
            if inline["t"] == "Str" and inline["c"].endswith((".", ":")):
                title.append(make_node("Str", inline["c"][:-1]))
                break
            title.append(inline)
        name = make_node("Str", stringify(label).removesuffix("."))
        fields = {
            "label": make_node("MetaInlines", [name]),
            "title": make_node("MetaInlines", title),
        }
        fields["anchor"] = make_node(
            "MetaInlines",
            [make_node("RawInline", output_format, anchor) for output_format in _FORMATS],
        )
        entries.append((anchor.startswith("table"), make_node("MetaMap", fields)))

    rewrite_tree(document, Div=add_entry)
    return make_node("MetaList", [entry for _, entry in sorted(entries, key=lambda pair: pair[0])])


def is_code_cell(block: Node) -> bool:
    """Return whether `block` is the source of a code cell."""
    return block["t"] == "CodeBlock" and "cell" in _get_classes(block)


def _move_heading_first(blocks: list[Node]) -> list[Node]:
    """Move the first block that is not code to the front.

    Code that precedes a computed heading then belongs to that heading's section.
    """
    start = next((i for i, block in enumerate(blocks) if not is_code_cell(block)), 0)
    return blocks[start : start + 1] + blocks[:start] + blocks[start + 1 :]


def _unnumber_headings(blocks: list[Node]) -> list[Node]:
    """Mark the headings as unnumbered, and shift their levels so that the highest is 1."""
    min_level = min((block["c"][0] for block in blocks if block["t"] == "Header"), default=1)

    def promote_heading(content: list) -> Node:
        level, (anchor, *_), inlines = content
        return make_node("Header", level - min_level + 1, [anchor, ["unnumbered"], []], inlines)

    return rewrite_tree(blocks, Header=promote_heading)


def _resolve_references(
    blocks: list[Node], notebook: str, exhibits: list[Exhibit], heading_anchors: set[str]
) -> list[Node]:
    """Resolve `[Figure](#name)` links, preferring the exhibits of the same `notebook` run.

    An anchor, such as `#figure-3`, serves as a name too.
    """

    def resolve_link(content: list) -> Node | None:
        attributes, inlines, (target, _) = content
        # A reference may carry the letter or the number that its exhibit has in the notebook.
        kind, name = re.sub(r" ([A-Z]+|\d+)$", "", stringify(inlines)), target[1:]
        is_exhibit = kind in ("Figure", "Table")
        if not target.startswith("#") or (name in heading_anchors and not is_exhibit):
            return None
        matches = [
            exhibit
            for exhibit in exhibits
            if name in (exhibit.name, exhibit.anchor) and (exhibit.kind == kind or not is_exhibit)
        ]
        matches = [exhibit for exhibit in matches if exhibit.notebook == notebook] or matches
        if len(matches) != 1:
            raise RenderError(
                f"[{kind}]({target}) must refer to one figure, table or heading of the report, "
                f"but {len(matches)} have that name."
            )
        inlines = [make_node("Str", matches[0].label)] if is_exhibit else inlines
        return make_node("Link", attributes, inlines, [f"#{matches[0].anchor}", ""])

    return rewrite_tree(blocks, Link=resolve_link)


def _normalize_tex(content: list) -> Node:
    """Apply `_TEX_REPLACEMENTS` to the content of a `Math` node."""
    style, tex = content
    for pattern, replacement in _TEX_REPLACEMENTS.items():
        tex = re.sub(rf"(?<!\\){pattern}", replacement, tex)
    return make_node("Math", style, tex)
