"""Copying the notebooks leaks no solution, and never overwrites a student's work."""

import re
import shutil

import nbformat
import pytest
from lesson_sources import SOLUTION_PATTERN, install_stub_lesson, list_exercises, read_cells
from nbformat.v4 import new_code_cell

from poisson_hmm import cli, resources
from poisson_hmm.course.editions import build_student_edition, copy_notebooks, list_lessons
from poisson_hmm.limits import BuildError, InputError


@pytest.mark.parametrize("lesson", list_lessons(), ids=lambda path: path.stem)
def test_student_edition_contains_no_solution(lesson):
    notebook = nbformat.reads(build_student_edition(lesson), as_version=4)
    nbformat.validate(notebook)
    student_text = "\n".join(cell.source for cell in notebook.cells)
    assert "SOLUTION" not in student_text and "**Solution" not in student_text
    assert len(list_exercises(lesson)) >= 3
    for cell in read_cells(lesson):
        assert not cell.get("outputs")
        for code in SOLUTION_PATTERN.findall(cell.source):
            solution_lines = {line.strip() for line in code.splitlines()}
            assert solution_lines.isdisjoint(line.strip() for line in student_text.splitlines())


@pytest.mark.parametrize("student", [True, False])
def test_copy_notebooks_preserves_existing_files(tmp_path, student):
    written, existing = copy_notebooks(tmp_path, student=True)
    assert not existing and {"01_data.ipynb", list_lessons()[0].name} <= {
        path.name for path in written
    }
    edited, emptied, deleted = [path for path in written if path.parent.name == "lessons"][-3:]
    edited.write_text("my work")
    emptied.write_text("")
    deleted.unlink()
    rewritten, existing = copy_notebooks(tmp_path, student)
    assert [path for path in rewritten if path.parent.name != "exercises"] == [deleted]
    assert existing == [path for path in written if path != deleted]
    assert edited.read_text() == "my work" and emptied.read_text() == ""


@pytest.mark.parametrize(
    "relative_path", ["1_a.ipynb", "old.ipynb", ".ipynb_checkpoints/1_a.ipynb"]
)
def test_student_copy_rejects_directory_with_solutions(tmp_path, monkeypatch, relative_path):
    lesson = install_stub_lesson(
        tmp_path, monkeypatch, new_code_cell("# BEGIN SOLUTION\nx = 1\n# END SOLUTION")
    )
    solved_path = tmp_path / "copy" / "lessons" / relative_path
    solved_path.parent.mkdir(parents=True)
    shutil.copy(lesson, solved_path)
    with pytest.raises(InputError, match="holds solutions"):
        copy_notebooks(tmp_path / "copy", student=True)
    assert [path for path in (tmp_path / "copy").rglob("*") if path.is_file()] == [solved_path]


def test_copy_notebooks_skips_hidden_files(tmp_path, monkeypatch):
    root = install_stub_lesson(tmp_path, monkeypatch).parents[1]
    for name in "start.md", "more/deep/a.ipynb", "more/.ipynb_checkpoints/a.ipynb":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    written, _ = copy_notebooks(tmp_path / "copy", student=True)
    names = [path.relative_to(tmp_path / "copy").as_posix() for path in written]
    assert names == ["lessons/1_a.ipynb", "more/deep/a.ipynb", "start.md"]


def test_copy_of_read_only_package_is_writable_and_identical(tmp_path, monkeypatch):
    root = shutil.copytree(resources.get_resource_directory("notebooks"), tmp_path / "package")
    for path in root.rglob("*.ipynb"):
        path.chmod(0o444)
    monkeypatch.setattr(resources, "get_resource_directory", lambda name: root)
    for path in copy_notebooks(tmp_path / "copy", student=False)[0]:
        assert path.stat().st_mode & 0o200
        if path.parent.name != "exercises":
            assert path.read_bytes() == (root / path.relative_to(tmp_path / "copy")).read_bytes()


@pytest.mark.parametrize("student", [True, False])
def test_start_page_links_to_every_notebook_and_leads_to_student_edition(tmp_path, student):
    written, _ = copy_notebooks(tmp_path, student)
    links = [
        [tmp_path / target for target in re.findall(r"\]\(([^)]*)\)", cell.source)]
        for cell in read_cells(tmp_path / "start.ipynb")
    ]
    assert {tmp_path / "start.ipynb"}.union(*links) == set(written)
    assert not any("SOLUTION" in path.read_text("utf-8") for path in links[0])


def test_copy_in_place_adds_student_edition_whose_answers_are_not_copied(tmp_path, monkeypatch):
    root = install_stub_lesson(tmp_path, monkeypatch).parents[1]
    (exercise,), _ = copy_notebooks(root, student=False)
    exercise.write_text("my work")
    assert copy_notebooks(root, student=False)[0] == []
    for student in True, False:
        written, _ = copy_notebooks(tmp_path / str(student), student)
        assert not any("my work" in path.read_text("utf-8") for path in written)


@pytest.mark.parametrize("name", ["file", "file/below", "."])
def test_notebooks_command_rejects_unusable_directory_without_writing(tmp_path, capsys, name):
    for existing_name in "file", "lessons":
        (tmp_path / existing_name).write_text("mine")
    assert cli.run_command(["notebooks", str(tmp_path / name), "--student"]) == 2
    assert "Choose another folder" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]


def test_student_edition_strips_saved_outputs(tmp_path, monkeypatch):
    output = nbformat.v4.new_output("stream", text="the secret")
    lesson = install_stub_lesson(
        tmp_path,
        monkeypatch,
        new_code_cell("# BEGIN SOLUTION\nx = 1\n# END SOLUTION", outputs=[output]),
    )
    text = build_student_edition(lesson)
    assert "secret" not in text and "x = ...  # your answer here" in text


@pytest.mark.parametrize("end", ["", "# end solution"])
def test_student_copy_rejects_unclosed_solution_block(tmp_path, monkeypatch, end):
    install_stub_lesson(tmp_path, monkeypatch, new_code_cell(f"# BEGIN SOLUTION\nx = 1\n{end}"))
    with pytest.raises(BuildError, match=r"Cell 2 of 1_a\.ipynb"):
        copy_notebooks(tmp_path / "copy", student=True)
    assert not (tmp_path / "copy").exists()
