"""Find uncalculated formulas in an .xlsx sheet, which calamine returns as empty cells or zeros."""

import io
import zipfile
from xml.etree import ElementTree

UNCALCULATED = "#FORMULA!"

CellIndices = list[tuple[int, int]]


def find_uncalculated_cells(archive: zipfile.ZipFile, sheet: str) -> CellIndices:
    """Return the (row, column) indices of the formulas that have no stored result."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    workbook_xml = archive.read("xl/workbook.xml")
    sheet_xml = archive.read(_find_sheet_path(archive, workbook_xml, sheet))
    if b"<f" not in sheet_xml:
        return []
    results = {}
    # A cell is written as <c r="B7" t="type"><f>formula</f><v>result</v></c>.
    for _, element in ElementTree.iterparse(io.BytesIO(sheet_xml)):
        if element.tag.endswith("}row"):
            for cell in element.iterfind("*[@r]/{*}f/.."):
                is_text = cell.get("t") == "str"  # Empty text is a result.
                results[cell.attrib["r"]] = cell.findtext("{*}v") or is_text
            element.clear()
    # Some programs store 0 for every formula, and request a recalculation on load.
    is_stale = b"fullCalcOnLoad" in workbook_xml and set(results.values()) == {"0"}
    return [_parse_cell_reference(cell) for cell in results if is_stale or not results[cell]]


def _find_sheet_path(archive: zipfile.ZipFile, workbook_xml: bytes, sheet: str) -> str:
    """Return the path, within `archive`, of the XML file for the sheet named `sheet`."""
    entries = ElementTree.fromstring(workbook_xml).iterfind(".//{*}sheet")
    entry = next(entry for entry in entries if entry.get("name") == sheet)
    relationship_id = next(value for name, value in entry.items() if name.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(
        relationship.attrib["Target"]
        for relationship in relationships
        if relationship.get("Id") == relationship_id
    )
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _parse_cell_reference(reference: str) -> tuple[int, int]:
    """Return the 0-based row and column of a cell reference such as B7."""
    letters, column = reference.rstrip("0123456789"), 0
    for letter in letters.encode():
        column = 26 * column + letter - ord("A") + 1
    return int(reference.removeprefix(letters)) - 1, column - 1
