"""Check a notebook's prose against its tables, and its captions against its figures."""

import re
from decimal import Decimal
from itertools import chain

import nbformat

_NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?")
_STATE_COUNTS = re.compile(r"K\$? = \d+(?: and \d+)?")  # these name models, and are no results
_TABLE_REFERENCE = re.compile(r"\[Table ?\w*\]\(#([\w-]+)\)")
_PANEL = re.compile(r"(?<![^\s>])\(([a-z])\) ")


def read_outputs(path):
    """Return the display outputs of the executed notebook at `path`."""
    cells = nbformat.read(path, 4).cells
    return [output for cell in cells for output in cell.get("outputs", []) if "data" in output]


def _parse_numbers(text):
    return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]


def _is_rounding_of(quoted, printed):
    """Return whether `quoted` is `printed`, perhaps to fewer digits. Small integers must match."""
    exponent = quoted.as_tuple().exponent
    if exponent == 0 and quoted < 100:
        return str(quoted) == str(printed)
    return abs(quoted - printed) <= Decimal(1).scaleb(exponent) / 2


def _parse_tables(outputs):
    """Return the numbers in each table of `outputs`, by its name and any explicit number."""
    return {
        name: _parse_numbers(f"{exhibit['caption']} {output['data']['text/markdown']}")
        for output in outputs
        if (exhibit := output.get("metadata", {}).get("exhibit", {})).get("kind") == "Table"
        for name in (exhibit["name"], f"table-{exhibit['number']}")
    }


def find_inconsistencies(*notebooks):
    """Return a message for each cited table that none of `notebooks` has, each number that a
    paragraph has but the tables that it cites lack, and each panel that a caption names but its
    figure lacks. A notebook is a list of outputs, and its own table of a name takes precedence.
    """
    pooled_tables = _parse_tables(chain(*notebooks))
    return [
        message
        for outputs in notebooks
        for message in _check_notebook(outputs, pooled_tables | _parse_tables(outputs))
    ]


def _check_notebook(outputs, numbers_by_table):
    messages, paragraphs = [], []
    for output in outputs:
        exhibit = output.get("metadata", {}).get("exhibit", {})
        if not exhibit:
            paragraphs += output.get("data", {}).get("text/markdown", "").split("\n\n")
        elif exhibit["kind"] == "Figure":
            drawn = _PANEL.findall(output["data"]["image/svg+xml"])
            messages += [
                f"Figure {exhibit['name']} has no panel ({letter})."
                for letter in _PANEL.findall(exhibit["caption"])
                if letter not in drawn
            ]
    for paragraph in paragraphs:
        cited_names = set(_TABLE_REFERENCE.findall(paragraph))
        names = cited_names & numbers_by_table.keys()
        messages += [f"There is no table {name}: {paragraph}" for name in cited_names - names]
        printed = [number for name in names for number in numbers_by_table[name]]
        prose = _STATE_COUNTS.sub("", re.sub(r"\[[^]]*\]\(#[\w-]+\)", "", paragraph))
        messages += [
            f"{quoted} is not in the tables {sorted(names)}: {paragraph}"
            for quoted in _parse_numbers(prose)
            if names and not any(_is_rounding_of(quoted, number) for number in printed)
        ]
    return messages
