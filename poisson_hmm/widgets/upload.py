"""An upload button that checks a file's size in the browser, and saves the file for the kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import traitlets
from anywidget import AnyWidget

from poisson_hmm.limits import InputError

# Jupyter's server silently drops a message of over 10 MiB, and closes the connection.
MAX_UPLOAD_BYTES = 10_000_000


@cache
def _get_upload_directory() -> TemporaryDirectory[str]:
    """Return a private temporary directory that is deleted when the kernel stops."""
    return TemporaryDirectory(prefix="phmm-uploads-")


@dataclass(eq=False)
class Upload:
    """One uploaded file. `content` is None if the browser did not send it."""

    name: str
    size: int
    content: bytes | None

    def write_file(self) -> Path:
        """Write the content under the file's name in a new directory, and return the path."""
        if self.size > MAX_UPLOAD_BYTES:
            raise InputError(
                f"{self.name} is {math.ceil(self.size / 1e5) / 10:,g} MB, and an upload can be up "
                f"to {MAX_UPLOAD_BYTES / 1e6:g} MB. Upload only the rows and columns that you "
                "need, or read the whole file in a cell with ph.read_counts."
            )
        if self.content is None:
            raise InputError(f"The browser could not read {self.name}. Close it, and try again.")
        try:
            path = Path(mkdtemp(dir=_get_upload_directory().name), Path(self.name).name)
            path.write_bytes(self.content)
        except OSError as error:
            raise InputError(f"A copy of {self.name} cannot be saved ({error.strerror}).") from None
        return path


class UploadButton(AnyWidget):
    """`value` is the latest Upload. Choosing the same file again makes a new one."""

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    limit = traitlets.Int(MAX_UPLOAD_BYTES).tag(sync=True)
    value = traitlets.Instance(Upload, allow_none=True)

    def __init__(self) -> None:
        super().__init__()
        self.on_msg(self._handle_message)

    def _handle_message(
        self, _: Any, metadata: dict[str, Any], buffers: Sequence[memoryview]
    ) -> None:
        self.value = Upload(
            metadata["name"], metadata["size"], bytes(buffers[0]) if buffers else None
        )
