"""Publishing preserves previous output and users' files, and CSV text is escaped."""

import codecs
import csv
import errno
import itertools
import json
import os
import re
import subprocess
import sys
from ntpath import relpath as ntpath_relpath
from pathlib import Path

import pandas as pd
import pytest

from poisson_hmm.limits import BuildError, InputError
from poisson_hmm.report.output import LOCK_NAME, MANIFEST_NAME, STAGING_NAME, publish_output
from poisson_hmm.report.spreadsheets import write_csv

FIRST_FILES = {"report.html": "one", "figures/old.svg": "old"}
SECOND_FILES = {"report.html": "two", "tables/new.csv": "new"}
N_RENAMES = len(FIRST_FILES | SECOND_FILES) + 1  # the last is the manifest's
FILE_IN_USE_ERROR = PermissionError(errno.EACCES, "The file is being used by another process")


def publish_files(output_directory, files, **options):
    with publish_output(output_directory, **options) as staging_directory:
        for name, text in files.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_text(text)


def read_files(output_directory):
    """Return the text of each file by relative path, without the lock and the manifest."""
    files = (path for path in output_directory.rglob("*") if path.is_file())
    return {
        path.relative_to(output_directory).as_posix(): path.read_text()
        for path in files
        if path.name not in (LOCK_NAME, MANIFEST_NAME)
    }


@pytest.fixture
def output_directory(tmp_path):
    publish_files(tmp_path / "out", FIRST_FILES)
    return tmp_path / "out"


def test_rerun_removes_stale_output_and_keeps_user_files(output_directory):
    (output_directory / "notes.txt").write_text("mine")
    publish_files(output_directory, {"report.html": "two"})
    assert read_files(output_directory) == {"report.html": "two", "notes.txt": "mine"}
    assert not (output_directory / "figures").exists()
    assert not (output_directory / STAGING_NAME).exists()


@pytest.mark.parametrize("failure", [OSError("The disk failed"), KeyboardInterrupt()])
def test_failure_preserves_previous_output(output_directory, failure):
    with pytest.raises(type(failure)), publish_output(output_directory) as staging_directory:
        (staging_directory / "report.html").write_text("half")
        raise failure
    assert read_files(output_directory) == FIRST_FILES


def test_killed_run_preserves_previous_output_and_rerun_cleans_up(output_directory):
    script = (
        "import os, pathlib, sys\n"
        "from poisson_hmm.report.output import publish_output\n"
        "with publish_output(pathlib.Path(sys.argv[1])) as staging:\n"
        "    (staging / 'half.csv').write_text('half')\n"
        "    os._exit(9)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, output_directory], check=False).returncode
        == 9
    )
    assert read_files(output_directory).items() > FIRST_FILES.items()
    publish_files(output_directory, {"report.html": "two"})
    assert read_files(output_directory) == {"report.html": "two"}


def inject_rename_failure(monkeypatch, indices, failure, *, after=False):
    """Raise `failure` instead of the renames at `indices`, or just `after` them."""
    replace, counter = Path.replace, itertools.count()

    def replace_or_fail(path, target):
        should_fail = next(counter) in indices
        if after or not should_fail:
            replace(path, target)
        if should_fail:
            raise failure

    monkeypatch.setattr(Path, "replace", replace_or_fail)


@pytest.mark.parametrize("rename_index", range(N_RENAMES))
def test_file_in_use_rolls_back_commit(output_directory, monkeypatch, rename_index):
    before = {path: path.is_file() and path.read_bytes() for path in output_directory.rglob("*")}
    inject_rename_failure(monkeypatch, [rename_index], FILE_IN_USE_ERROR)
    name = [*sorted(SECOND_FILES), "figures/old.svg", MANIFEST_NAME][rename_index]
    with pytest.raises(BuildError, match=f"{Path(name).name} cannot be replaced.*Close"):
        publish_files(output_directory, SECOND_FILES)
    assert {
        path: path.is_file() and path.read_bytes() for path in output_directory.rglob("*")
    } == before
    publish_files(output_directory, SECOND_FILES)
    assert read_files(output_directory) == SECOND_FILES


@pytest.mark.parametrize("rename_index", range(N_RENAMES))
def test_interrupt_during_commit_notes_which_output_remains(
    output_directory, monkeypatch, rename_index
):
    inject_rename_failure(monkeypatch, [rename_index], KeyboardInterrupt(), after=True)
    with pytest.raises(KeyboardInterrupt) as exception_info:
        publish_files(output_directory, SECOND_FILES)
    files, expected_note = (
        (SECOND_FILES, "new output")
        if rename_index == N_RENAMES - 1
        else (FIRST_FILES, "unchanged")
    )
    assert read_files(output_directory) == files
    assert expected_note in exception_info.value.__notes__[0]


@pytest.mark.parametrize("rename_index", range(1, N_RENAMES))
def test_next_run_completes_failed_rollback(output_directory, monkeypatch, rename_index):
    with monkeypatch.context() as patch:
        inject_rename_failure(patch, range(rename_index, 100), FILE_IN_USE_ERROR)
        with pytest.raises(BuildError, match="partially replaced"):
            publish_files(output_directory, SECOND_FILES)
    with pytest.raises(ZeroDivisionError), publish_output(output_directory):
        raise ZeroDivisionError
    assert read_files(output_directory) == FIRST_FILES


def test_rollback_preserves_file_edited_by_user(output_directory, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(BuildError):
        inject_rename_failure(patch, range(N_RENAMES - 1, 100), FILE_IN_USE_ERROR)
        publish_files(output_directory, SECOND_FILES)
    (output_directory / "report.html").write_text("mine")
    with pytest.raises(InputError, match="has been changed"):
        publish_files(output_directory, SECOND_FILES)
    assert read_files(output_directory) == FIRST_FILES | {"report.html": "mine"}


@pytest.mark.parametrize("rename_index", range(N_RENAMES))
def test_file_is_old_or_new_around_every_rename(output_directory, monkeypatch, rename_index):
    """A process can be killed between any two renames, of the commit or of its rollback."""
    inject_rename_failure(monkeypatch, [rename_index], FILE_IN_USE_ERROR)
    replace, report, observed = Path.replace, output_directory / "report.html", []

    def replace_and_read(path, target):
        replace(path, target)
        observed.append(report.read_text() if report.exists() else None)

    monkeypatch.setattr(Path, "replace", replace_and_read)
    with pytest.raises(BuildError):
        publish_files(output_directory, SECOND_FILES)
    publish_files(output_directory, SECOND_FILES)
    assert set(observed) <= {"one", "two"}
    assert observed[-1] == "two"


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_disk_full_error_names_output_directory(output_directory, monkeypatch, code):
    disk_full_error = OSError(code, os.strerror(code))
    message = f"no disk space for the output in {re.escape(str(output_directory))}"
    with pytest.raises(BuildError, match=message), publish_output(output_directory):
        raise disk_full_error
    inject_rename_failure(monkeypatch, [3], disk_full_error)
    with pytest.raises(BuildError, match=message):
        publish_files(output_directory, SECOND_FILES)
    assert read_files(output_directory) == FIRST_FILES


def test_source_hash_survives_project_move_and_hides_path(tmp_path):
    publish_files(tmp_path / "a/out", FIRST_FILES, source=tmp_path / "a/north/visits.csv")
    project = (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(InputError, match="another file of the same name"):
        publish_files(project / "out", SECOND_FILES, source=project / "south/visits.csv")
    publish_files(project / "out", SECOND_FILES, source=project / "north/visits.csv")
    assert "north" not in (project / "out" / MANIFEST_NAME).read_text()


def test_source_hash_distinguishes_inputs_on_another_drive(output_directory, monkeypatch):
    monkeypatch.setattr(os.path, "relpath", lambda *_: ntpath_relpath("D:/data", "C:/reports"))
    publish_files(output_directory, FIRST_FILES, source="north/visits.csv")
    publish_files(output_directory, SECOND_FILES, source="north/visits.csv")
    with pytest.raises(InputError, match="another file"):
        publish_files(output_directory, FIRST_FILES, source="south/visits.csv")


def test_manifest_without_source_accepts_any_input(output_directory):
    manifest = json.loads((output_directory / MANIFEST_NAME).read_bytes())
    del manifest["source"]
    (output_directory / MANIFEST_NAME).write_text(json.dumps(manifest))
    publish_files(output_directory, SECOND_FILES, source="visits.csv")
    assert read_files(output_directory) == SECOND_FILES


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("report.pdf", "was not written by phmm"),
        ("report.html", "has been changed"),
        ("figures/old.svg", "has been changed"),
        ("notebooks", "is a file, where a directory is needed"),
    ],
)
def test_expected_file_conflict_is_rejected_before_block(output_directory, name, message):
    (output_directory / name).write_text("mine")
    with (
        pytest.raises(InputError, match=f"{Path(name).name} {message}.*`out=`"),
        publish_output(output_directory, expected_files=["report.pdf", "notebooks/a.ipynb"]),
    ):
        pytest.fail("The block ran despite the conflict.")
    assert read_files(output_directory) == FIRST_FILES | {name: "mine"}


def test_unexpected_file_conflict_is_rejected_after_block(output_directory):
    (output_directory / "z.csv").write_text("mine")
    with pytest.raises(InputError, match=r"z\.csv was not written"):
        publish_files(output_directory, {"report.html": "two", "z.csv": "two"})
    assert read_files(output_directory) == FIRST_FILES | {"z.csv": "mine"}


def test_other_command_output_is_replaced_only_if_listed_in_replaces(output_directory):
    with pytest.raises(InputError, match="`phmm report`"):
        publish_files(output_directory, {"summary.csv": "fit"}, owner="fit")
    assert read_files(output_directory) == FIRST_FILES
    publish_files(output_directory, {"summary.csv": "fit"}, owner="fit", replaces=["report"])
    assert read_files(output_directory) == {"summary.csv": "fit"}


def test_concurrent_run_in_locked_directory_is_rejected(output_directory):
    with publish_output(output_directory) as staging_directory:
        (staging_directory / "report.html").write_text("two")
        with pytest.raises(InputError, match="Another run"):
            publish_files(output_directory, {"report.html": "three"})
    assert read_files(output_directory) == {"report.html": "two"}


def test_file_as_directory_or_corrupt_manifest_raises_input_error(output_directory):
    with pytest.raises(InputError, match="cannot be used as a directory"):
        publish_files(output_directory / "report.html", {})
    (output_directory / MANIFEST_NAME).write_text("[")
    with pytest.raises(InputError, match="corrupt"):
        publish_files(output_directory, {})


def test_write_csv_escapes_formulas_and_preserves_numbers(tmp_path):
    frame = pd.DataFrame(
        {
            "=name": ["=1+1", "@x", "-2+3", "é, \n漢"],
            "number": [-1.5, 2.0, None, -3e-9],
            "mixed": [-1, "-2.5", "+x", None],
            "category": pd.Categorical(["=a", "b", "=a", None]),
        }
    )
    original = frame.copy()
    write_csv(frame, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'=name", "number", "mixed", "category"],
            ["'=1+1", "-1.5", "-1", "'=a"],
            ["'@x", "2.0", "-2.5", "b"],
            ["'-2+3", "", "'+x", "'=a"],
            ["é, \n漢", "-3e-09", "", ""],
        ]
    assert frame.equals(original)


@pytest.mark.parametrize(
    ("column", "value", "expected_prefix"),
    [
        ("site", "Zürich", codecs.BOM_UTF8 + b"site"),
        ("année", 2020, codecs.BOM_UTF8 + b"ann"),
        ("site", "Bern", b"site"),
    ],
)
def test_write_csv_adds_byte_order_mark_only_for_non_ascii(
    tmp_path, column, value, expected_prefix
):
    frame = pd.DataFrame({column: [value]})
    write_csv(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes().startswith(expected_prefix)
    assert pd.read_csv(tmp_path / "a.csv").equals(frame)
