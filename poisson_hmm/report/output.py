"""Replace a command's output in a directory transactionally, preserving the user's files.

New files are written to a staging directory. Each then replaces its predecessor by one rename, so
it is either the old file or the new one at every moment. The last rename commits the new manifest.
Until then the staging directory holds copies of the old files, so the next run can roll back even a
killed one.
"""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from filelock import FileLock, Timeout

from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import BuildError, InputError

MANIFEST_NAME = ".phmm-manifest.json"
LOCK_NAME = ".phmm-lock"
STAGING_NAME = ".phmm-staging"
_STAGED_FILES = f"{STAGING_NAME}/files"
_BACKUP_FILES = f"{STAGING_NAME}/earlier"
_STAGED_MANIFEST = f"{STAGING_NAME}/{MANIFEST_NAME}"

# The accepted checksums of each file that phmm wrote, by relative path.
Checksums = dict[str, list[str]]

_OTHER_DIRECTORY_HINT = f"choose another directory with {format_option('out')}"
_UNCHANGED_MESSAGE = "Earlier output is unchanged."
# The read options that select which counts of a file are used. The others, such as `exposure`,
# only change how the same counts are analysed.
_SELECTOR_OPTIONS = ("count", "sheet", "per", "each", "where")


@dataclass(frozen=True)
class _Manifest:
    """The command (`owner`) that wrote a directory's output, and the checksums of its files.

    If the command read a file, `source` is a hash of that file's path, and `subject` holds the
    options that selected the counts from it. The field names are the keys of the manifest file.
    """

    owner: str
    files: Checksums
    source: str | None
    subject: str | None


@contextmanager
def publish_output(
    directory: Path,
    expected_files: Iterable[str] = (),
    *,
    owner: str = "report",
    replaces: Collection[str] = (),
    source: str | PathLike[str] | None = None,
    read_options: Mapping[str, Any] | None = None,
    is_explicit_directory: bool = False,
) -> Iterator[Path]:
    """Yield an empty staging directory, whose files replace the previous output on success.

    `owner` is the command, `source` its input file, and `read_options` the options with which it
    reads that file. A `KeyboardInterrupt` gets a note that says which output `directory` holds.

    Raises `InputError` if `directory` is locked by another run; if it holds the output of another
    command that is not in `replaces`; if it holds the output for another input file or for other
    counts in it, unless `is_explicit_directory`; or if a file that the user wrote or changed would
    be overwritten. `expected_files` are checked before the block runs, and all files after it.
    """
    directory = directory.absolute()
    with _translate_disk_full_error(directory), _lock_directory(directory):
        _clean_up_staging(directory)
        source_hash = None if source is None else _hash_source_path(Path(source), directory)
        subject = None if read_options is None else _format_selector_options(read_options)
        previous = {}
        if manifest := _read_previous_manifest(directory):
            _validate_owner(directory, manifest, {owner, *replaces})
            if not is_explicit_directory:
                _validate_same_input(directory, manifest, source_hash, subject)
            previous = manifest.files
        _validate_no_conflicts(directory, [*previous, *expected_files], previous)
        try:
            (directory / STAGING_NAME).mkdir()
            (directory / _STAGED_FILES).mkdir()
            yield directory / _STAGED_FILES
            staged = {
                name: [_compute_checksum(directory / _STAGED_FILES / name)]
                for name in _list_files(directory / _STAGED_FILES)
            }
            _validate_no_conflicts(directory, [*previous, *staged], previous)
            text = json.dumps(asdict(_Manifest(owner, staged, source_hash, subject)), indent=1)
            (directory / _STAGED_MANIFEST).write_text(text, encoding="utf-8")
            _commit_staged_files(directory, previous, staged)
        except KeyboardInterrupt as interrupt:
            has_backup = (directory / _BACKUP_FILES).exists()
            is_committed = has_backup and not (directory / _STAGED_MANIFEST).exists()
            interrupt.add_note(
                f"The new output in {directory} is complete."
                if is_committed
                else _UNCHANGED_MESSAGE
            )
            raise
        finally:
            _clean_up_staging(directory)


def get_default_output_directory(data: str | PathLike[str]) -> Path:
    """Return `reports/<stem of data>`. Dots are stripped, since `..` would escape `reports`."""
    return Path("reports", Path(data).stem.strip(".") or "data")


@contextmanager
def _translate_disk_full_error(directory: Path) -> Iterator[None]:
    """Convert a disk-full or quota `OSError` to `BuildError`.

    The error names no file, so the message names both `directory` and the temporary directory.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise BuildError(
            f"There is no disk space for the output in {directory}, "
            f"or for temporary files in {gettempdir()} ({error.strerror}). "
            f"{_UNCHANGED_MESSAGE} Free some space, or {_OTHER_DIRECTORY_HINT}."
        ) from error


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock, raising `InputError` if either fails."""
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(directory / LOCK_NAME, blocking=False))
        except Timeout:
            raise InputError(
                f"Another run is writing into {directory}. Wait for it, or {_OTHER_DIRECTORY_HINT}."
            ) from None
        except OSError as error:
            raise InputError(
                f"{directory} cannot be used as a directory ({error.strerror}). "
                f"Fix that, or {_OTHER_DIRECTORY_HINT}."
            ) from None
        yield


def _hash_source_path(source: Path, directory: Path) -> str:
    """Return a short hash that identifies the input file without disclosing its path.

    The path is relative to `directory`, so that a project can move with its data and reports.
    """
    path = source.parent.resolve() / source.name
    with suppress(ValueError):  # on Windows, the paths are on different drives
        path = Path(os.path.relpath(path, directory.resolve()))
    return hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()[:8]


def _format_selector_options(read_options: Mapping[str, Any]) -> str:
    """Format the options that select counts from a file, as error messages name them."""
    return " ".join(
        format_option(name, read_options[name])
        for name in _SELECTOR_OPTIONS
        if read_options.get(name)
    )


def _list_files(directory: Path) -> list[str]:
    """Return the sorted relative POSIX paths of all files under `directory`."""
    paths = sorted(directory.rglob("*"))
    return [path.relative_to(directory).as_posix() for path in paths if path.is_file()]


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_manifest(path: Path) -> _Manifest:
    try:
        fields = json.loads(path.read_bytes())
        owner, files = str(fields["owner"]), dict(fields["files"])
        return _Manifest(owner, files, fields.get("source"), fields.get("subject"))
    except ValueError, KeyError, TypeError:
        raise InputError(
            f"{path} is corrupt. Delete it with the earlier output, or {_OTHER_DIRECTORY_HINT}."
        ) from None


def _read_previous_manifest(directory: Path) -> _Manifest | None:
    """Return the manifest restricted to files that still exist, or None if none does."""
    if not (directory / MANIFEST_NAME).exists():
        return None
    manifest = _read_manifest(directory / MANIFEST_NAME)
    existing_files = {
        name: checksums for name, checksums in manifest.files.items() if (directory / name).exists()
    }
    return replace(manifest, files=existing_files) if existing_files else None


def _validate_owner(directory: Path, manifest: _Manifest, allowed_owners: set[str]) -> None:
    if manifest.owner not in allowed_owners:
        raise InputError(
            f"{directory} holds the output of `phmm {manifest.owner}`, "
            "which this command would overwrite. Choose another directory with "
            f"{format_option('out')}."
        )


def _validate_same_input(
    directory: Path, manifest: _Manifest, source: str | None, subject: str | None
) -> None:
    """Raise `InputError` if `manifest` records another `source` or `subject`; None matches any."""
    remedy = f"To keep them, {_OTHER_DIRECTORY_HINT}. To replace them, name this directory with it."
    if manifest.source not in (None, source):
        raise InputError(
            f"{directory} holds the results for another file of the same name. {remedy}"
        )
    if manifest.subject not in (None, subject):
        raise InputError(
            f"{directory} holds the results for other counts in this file "
            f"({manifest.subject}). {remedy}"
        )


def _validate_no_conflicts(directory: Path, names: list[str], previous: Checksums) -> None:
    """Raise `InputError` if writing any of `names` would overwrite a user's file."""
    for name in dict.fromkeys(names):
        if conflict := _find_conflict(directory, name, previous):
            raise InputError(f"{conflict}. Move or delete it, or {_OTHER_DIRECTORY_HINT}.")


def _find_conflict(directory: Path, name: str, checksums: Checksums) -> str | None:
    """Return why `name` cannot be written, or None if it is absent or matches `checksums`."""
    path = directory / name
    if path.resolve() != directory.resolve() / name:
        return f"{path} resolves through a symbolic link"
    if file_parent := next((parent for parent in path.parents if parent.is_file()), None):
        return f"{file_parent} is a file, where a directory is needed"
    if not path.exists():
        return None
    if name not in checksums or not path.is_file():
        return f"{path} was not written by phmm"
    if _compute_checksum(path) not in checksums[name]:
        return f"{path} has been changed since phmm wrote it"
    return None


def _commit_staged_files(directory: Path, previous: Checksums, staged: Checksums) -> None:
    """Back up the `previous` files, rename the `staged` files over them, then the manifest."""
    backup_directory = directory / _BACKUP_FILES
    backup_directory.mkdir()
    existing = [name for name in previous if (directory / name).exists()]
    for name in existing:
        if name in staged:
            (backup_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(directory / name, backup_directory / name)
    moves = [(name, directory / _STAGED_FILES, directory) for name in staged]
    moves += [(name, directory, backup_directory) for name in existing if name not in staged]
    moves += [(MANIFEST_NAME, directory / STAGING_NAME, directory)]
    for name, origin, destination in moves:
        try:
            _move_file(name, origin, destination)
        except PermissionError as error:
            raise BuildError(
                f"{directory / name} cannot be replaced ({error.strerror}). {_UNCHANGED_MESSAGE} "
                "Close the file if it is open in another program, such as Excel, and run again."
            ) from error
    _remove_empty_directories(directory, previous)


def _clean_up_staging(directory: Path) -> None:
    """Roll back an incomplete commit, and remove the staging directory."""
    if (directory / _BACKUP_FILES).exists() and (directory / _STAGED_MANIFEST).exists():
        try:
            _roll_back_commit(directory)
        except OSError as error:
            raise BuildError(
                f"The output in {directory} is partially replaced, "
                f"and the rollback failed ({error}). "
                "Close any of its files that are open. The next run then restores it."
            ) from error
    shutil.rmtree(directory / STAGING_NAME, ignore_errors=True)


def _roll_back_commit(directory: Path) -> None:
    """Restore the files that an incomplete commit replaced, unless the user has modified them."""
    staged = _read_manifest(directory / _STAGED_MANIFEST).files
    has_manifest = (directory / MANIFEST_NAME).exists()
    previous = _read_manifest(directory / MANIFEST_NAME).files if has_manifest else {}
    for name in previous | staged:
        path, backup = directory / name, directory / _BACKUP_FILES / name
        is_previous = path.exists() and not _find_conflict(directory, name, previous)
        if is_previous or _find_conflict(directory, name, staged):
            continue
        if backup.exists() and not _find_conflict(directory / _BACKUP_FILES, name, previous):
            _move_file(name, directory / _BACKUP_FILES, directory)
        elif not (directory / _STAGED_FILES / name).exists():
            path.unlink(missing_ok=True)
    _remove_empty_directories(directory, staged)
    (directory / _STAGED_MANIFEST).unlink()


def _move_file(name: str, origin: Path, destination: Path) -> None:
    (destination / name).parent.mkdir(parents=True, exist_ok=True)
    (origin / name).replace(destination / name)


def _remove_empty_directories(directory: Path, names: Iterable[str]) -> None:
    """Remove the parent directories of `names` that are empty, deepest first."""
    parents = {parent for name in names for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):  # the directory is not empty
            (directory / parent).rmdir()
