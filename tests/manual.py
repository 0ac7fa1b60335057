"""Paths of the documentation pages, and parsers for their code blocks and tables."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README, CHANGELOG = ROOT / "README.md", ROOT / "CHANGELOG.md"
YOUR_DATA, REFERENCE = ROOT / "docs" / "your-data.md", ROOT / "docs" / "reference.md"
PAGES = [README, CHANGELOG, *sorted((ROOT / "docs").glob("*.md"))]
METHODS, PERFORMANCE = ROOT / "docs" / "methods.md", ROOT / "docs" / "performance.md"


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def read_page(page):
    return page.read_text("utf-8")


def extract_code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", read_page(page), flags=re.M | re.S)


def extract_code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def parse_table_rows(page, header):
    """Return the cells of each row, in the tables whose header starts with the regex `header`."""
    tables = re.findall(rf"^\| (?:{header}).*\n\|[-|:]+\n((?:\|.*\n)+)", read_page(page), re.M)
    assert tables, f"{page.name} has no table of {header}"
    return [line[2:-1].split(" |") for table in tables for line in table.splitlines()]


def list_table_entries(page, header):
    """Return the code spans in the first column of the tables that match `header`."""
    return [code for row in parse_table_rows(page, header) for code in extract_code_spans(row[0])]


def run_python_examples(page):
    """Execute the Python blocks of `page` in one namespace, and return it."""
    namespace = {}
    exec("\n".join(extract_code_blocks(read_page(page), "python")), namespace)
    return namespace
