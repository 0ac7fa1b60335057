"""Call pandoc, and build the nodes of its JSON syntax tree."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import pypandoc

from poisson_hmm.limits import BuildError

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
BUNDLED_DIRECTORY = Path(pypandoc.__file__).with_name("files")
MIN_VERSION = (3, 8)  # the first with --syntax-highlighting

Node = dict[str, Any]

# Close to JupyterLab's Markdown. Raw HTML is off, so that `a<b and c>d` stays text.
_MARKDOWN_FORMAT = (
    "markdown_strict-raw_html-spaced_reference_links+all_symbols_escapable+auto_identifiers"
    "+autolink_bare_uris+backtick_code_blocks+escaped_line_breaks+fenced_code_attributes"
    "+fenced_code_blocks+fenced_divs+gfm_auto_identifiers+intraword_underscores"
    "+lists_without_preceding_blankline+native_spans+pipe_tables+smart+space_in_atx_header"
    "+startnum+strikeout+tex_math_dollars"
)


class RenderError(BuildError):
    """The notebooks ran, but their output cannot be rendered as a report."""


@cache
def find_executable() -> str:
    """Return the path of a working pandoc: the bundled one, or else the one on the PATH.

    For Apple Silicon, pypandoc-binary ships an Intel program, which runs only under Rosetta.
    """
    problems = []
    for path in filter(
        None, [shutil.which("pandoc", path=BUNDLED_DIRECTORY), shutil.which("pandoc")]
    ):
        if (problem := _diagnose_executable(path)) is None:
            return path
        problems.append(f"{path} {problem}. ")
    raise BuildError(
        f"The report needs pandoc {MIN_VERSION[0]}.{MIN_VERSION[1]} or later. {''.join(problems)}"
        "Install it from https://pandoc.org/installing.html, so that it is on the PATH. "
        "On a Mac, `brew install pandoc` does that."
    )


def parse_markdown(markdown: str) -> Node:
    """Parse Markdown into a document."""
    return json.loads(_run_pandoc(markdown, f"--from={_MARKDOWN_FORMAT}", "--to=json"))


def write_document(document: Node, output_format: str, *options: str) -> str:
    """Return `document` converted to `output_format`, with further pandoc `options`."""
    return _run_pandoc(
        json.dumps(document), "--from=json", f"--to={output_format}", "--wrap=none", *options
    )


def make_node(kind: str, *content: Any) -> Node:
    """Return the syntax tree node of type `kind` with `content`."""
    return {"t": kind, "c": content[0] if len(content) == 1 else list(content)}


def get_body_rows(bodies: list) -> list:
    """Return the rows of a `Table`'s bodies.

    A row is (attributes, cells), and the last item of a cell is its blocks.
    """
    return [row for *_, rows in bodies for row in rows]


def rewrite_tree(tree: Any, **rules: Callable[[Any], Node | list[Node] | None]) -> Any:
    """Return a copy of `tree`, transformed bottom-up by `rules`, which are keyed by node type.

    A rule receives a node's content, and returns one or several replacement nodes, or None to keep
    it.
    """
    if isinstance(tree, list):
        items = []
        for item in tree:
            replacement = rewrite_tree(item, **rules)
            items += (
                replacement
                if isinstance(item, dict) and isinstance(replacement, list)
                else [replacement]
            )
        return items
    if not isinstance(tree, dict):
        return tree
    copy = {key: rewrite_tree(value, **rules) for key, value in tree.items()}
    replacement = rules[copy["t"]](copy["c"]) if copy.get("t") in rules else None
    return copy if replacement is None else replacement


def _run_process(*command: str, source: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=source, capture_output=True, encoding="utf-8", errors="replace", check=False
    )


def _diagnose_executable(path: str) -> str | None:
    """Return why the pandoc at `path` is unusable, or None if it is usable."""
    try:
        version = re.match(r"\S+ (\d+)\.(\d+)", _run_process(path, "--version").stdout)
    except OSError as error:
        return f"cannot run here ({error.strerror})"
    if version is None:
        return "does not report its version"
    major, minor = map(int, version.groups())
    return f"is version {major}.{minor}" if (major, minor) < MIN_VERSION else None


def _run_pandoc(source: str, *options: str) -> str:
    """Run pandoc on `source` and return its output. Any warning raises `RenderError`."""
    result = _run_process(find_executable(), "--fail-if-warnings", *options, source=source)
    if result.returncode:
        raise RenderError(f"pandoc could not convert the report: {result.stderr.strip()}")
    return result.stdout
