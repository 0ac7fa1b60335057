"""Working copies of the notebooks, with the lessons solved or blanked.

A lesson's source is its solved edition, which marks what a student must not see in three ways:

- code between the lines `# BEGIN SOLUTION` and `# END SOLUTION`, which becomes `...`;
- a cell tagged `written-answer`, which becomes a place to write;
- a cell tagged `solution`, which is left out.

The start page links to the student edition, which is generated in `STUDENT_DIRECTORY`.
"""

import ast
import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from poisson_hmm import resources
from poisson_hmm.limits import BuildError, InputError

STUDENT_DIRECTORY = "exercises"

_SOLUTION_PATTERN = re.compile(
    r"^( *)# BEGIN SOLUTION\n(.*?)^ *# END SOLUTION$", re.MULTILINE | re.DOTALL
)
_MARKER_PATTERN = re.compile(r"#\s*(BEGIN|END)\s*SOLUTION", re.IGNORECASE)


def list_lessons() -> list[Path]:
    """Return the paths of the lessons' source notebooks, in order."""
    return sorted((resources.get_resource_directory("notebooks") / "lessons").glob("[0-9]*.ipynb"))


def copy_notebooks(output_directory: Path, student: bool) -> tuple[list[Path], list[Path]]:
    """Copy the notebook tree to `output_directory`, and return (written, already existing) paths.

    No existing file is changed. The student edition is written beside the solved lessons or, with
    `student`, in their place. A directory whose lessons contain solutions then raises `InputError`.
    """
    # Everything is read first, so that an invalid source leaves no partial copy.
    contents = {output_directory / path: data for path, data in _build_contents(student).items()}
    try:
        if student:
            _validate_no_solutions(output_directory)
        for parent in sorted({path.parent for path in contents}):
            parent.mkdir(parents=True, exist_ok=True)
        written = [path for path, content in contents.items() if _write_if_absent(path, content)]
    except OSError as error:
        raise InputError(
            f"{error.filename or output_directory} cannot hold the notebooks ({error.strerror}). "
            "Choose another folder."
        ) from None
    return written, [path for path in contents if path not in written]


def _build_contents(student: bool) -> dict[Path, bytes]:
    """Return the content of each file of a working copy, by relative path."""
    root = resources.get_resource_directory("notebooks")
    contents = {
        source.relative_to(root): source.read_bytes()
        for source in _iter_visible_files(root)
        # Users keep their own counts and answers beside the notebooks.
        if source.suffix in (".ipynb", ".md") and source.parent != root / STUDENT_DIRECTORY
    }
    directory = "lessons" if student else STUDENT_DIRECTORY
    for source in list_lessons():
        contents[Path(directory, source.name)] = build_student_edition(source).encode()
    if student and (start_page := Path("start.ipynb")) in contents:
        text = build_student_edition(root / start_page)
        contents[start_page] = text.replace(f"]({STUDENT_DIRECTORY}/", "](lessons/").encode()
    return contents


def _iter_visible_files(directory: Path) -> Iterator[Path]:
    """Yield every file under `directory`, except checkpoints, caches and other hidden files."""
    for path in sorted(directory.iterdir()):
        if not path.name.startswith((".", "__pycache__")):
            yield from _iter_visible_files(path) if path.is_dir() else [path]


def _validate_no_solutions(directory: Path) -> None:
    """Raise `InputError` if a notebook under `directory`/lessons contains a solution marker."""
    # JupyterLab's hidden checkpoints are searched too: they are distributed with the directory.
    for path in sorted((directory / "lessons").rglob("*.ipynb")):
        if _MARKER_PATTERN.search(path.read_text(encoding="utf-8", errors="replace")):
            raise InputError(
                f"{path} holds solutions, which students would see. Choose another folder."
            )


def build_student_edition(source: Path) -> str:
    """Return the JSON text of the lesson `source`, without solutions or saved outputs."""
    notebook = json.loads(source.read_bytes())
    notebook["cells"] = [
        _strip_solutions(cell, f"Cell {number} of {source.name}")
        for number, cell in enumerate(notebook["cells"], start=1)
        if "solution" not in cell["metadata"].get("tags", [])
    ]
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _strip_solutions(cell: dict[str, Any], location: str) -> dict[str, Any]:
    """Return a copy of `cell` without its solutions or outputs. `location` names it in errors."""
    text = "".join(cell["source"])
    if "written-answer" in cell["metadata"].get("tags", []):
        text = "*Double-click here, and write your answer.*"
    elif cell["cell_type"] == "code":
        cell = cell | {"outputs": [], "execution_count": None}
        text = _SOLUTION_PATTERN.sub(_make_solution_stub, text)
    if _MARKER_PATTERN.search(text):
        raise BuildError(f"{location} needs both `# BEGIN SOLUTION` and `# END SOLUTION`, exactly.")
    return cell | {"source": text.splitlines(keepends=True)}


def _make_solution_stub(solution: re.Match[str]) -> str:
    """Return a line that assigns or returns `...`, matching the solution's last statement."""
    indent, code = solution.groups()
    last_statement = ast.parse(textwrap.dedent(code)).body[-1]
    prefix = (
        f"{ast.unparse(last_statement.targets[0])} ="
        if isinstance(last_statement, ast.Assign)
        else "return"
    )
    return f"{indent}{prefix} ...  # your answer here"


def _write_if_absent(path: Path, content: bytes) -> bool:
    """Create `path` with the user's default permissions. Return False if it already exists."""
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # otherwise the next run would keep the partial file as a student's work
        raise
    return True
