"""Escape text so that Markdown renders it literally."""

import re

from poisson_hmm.error_hints import format_for_shell

_WHITESPACE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_MARKUP = re.compile(
    r"""[\\$`*_{}\[\]<>\#|~&@"]
    | (?<!\w)' | '(?!\w)                # a quotation mark, but no apostrophe
    | (?<=-)- | -(?=-) | (?<=\.)\. | \.(?=\.)   # dashes and ellipses
    | :(?=\S) | (?<=www)\.              # URLs
    """,
    re.VERBOSE | re.IGNORECASE,
)
# The start of a line that Markdown would take for a list, a rule or a division: "1.", "- ", "::".
_BLOCK_START = re.compile(r"^( ?)(?:(\d+)(?=[.)](?: |$))|(?=[-+=:](?: |$)|==|::))")
_CODE_SPAN = re.compile(r"(`[^`|]+`)")  # a pipe would end a table cell


def collapse_whitespace(text: str) -> str:
    """Replace each run of whitespace and control characters in `text` with one space."""
    return _WHITESPACE.sub(" ", text)


def plain(user_text: object) -> str:
    """Return one line of Markdown that renders `user_text` literally.

    An option named in a message stays a code span, which the report converts to a command-line
    flag.
    """

    def escape_character(match: re.Match[str]) -> str:
        # MathJax scans the rendered page, which has no escapes, but it stops at an element.
        character = match[0]
        return f"<span>&#{ord(character)};</span>" if character in "$\\" else "\\" + character

    escaped = "".join(
        part
        if _CODE_SPAN.fullmatch(part) and format_for_shell(part) != part
        else _MARKUP.sub(escape_character, part)
        for part in _CODE_SPAN.split(collapse_whitespace(str(user_text)))
    )
    return _BLOCK_START.sub(r"\1\2\\", escaped)


def escape_markdown_cell(cell: str) -> str:
    """Collapse a Markdown table cell to one line and escape its pipes, in maths too."""
    cell = re.sub(
        r"(?<!\\)\$[^$]+\$",
        lambda maths: maths[0].replace(r"\|", r"\Vert{}").replace("|", r"\vert{}"),
        collapse_whitespace(cell),
    )
    return re.sub(r"(?<!\\)\|", r"\\|", cell)
