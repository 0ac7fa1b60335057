"""Controls that select the counts: an example, or an uploaded file and its reading options."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

import ipywidgets as w

from poisson_hmm.data.counts import Counts
from poisson_hmm.io.files import read_table
from poisson_hmm.limits import InputError
from poisson_hmm.widgets.controls import make_combobox, make_dropdown, set_visible
from poisson_hmm.widgets.panel import execute_code
from poisson_hmm.widgets.upload import Upload, UploadButton

EXAMPLES = {
    "fetal lamb": "fetal_lamb",
    "earthquakes": "earthquakes",
    "coal-mine disasters": "coal",
    "road casualties": "seatbelts",
}
UPLOAD = "upload"
_AUTOMATIC = ("automatic", "")
_BOOLEAN_OPTIONS = [_AUTOMATIC, ("yes", True), ("no", False)]
_STEP_NAMES = ["hour", "day", "week", "month", "quarter", "year"]
_ENCODINGS = ["cp1252", "cp1250", "cp1251", "shift-jis", "gbk"]
_FILE_MENUS = ("sheet", "encoding")  # They determine the columns that the other menus offer.


def generate_example_code(name: str) -> str:
    return f'counts = ph.example("{name}")\n'


@lru_cache(maxsize=2)
def load_counts(code: str) -> Counts:
    """Execute `code` and return its `counts`. Cached, as most controls change only the model."""
    return execute_code(code, {})["counts"]


def _read_column_names(path: Path, sheet: str, encoding: str) -> list[str]:
    """Return the distinct column names in `path`, or [] if it cannot be read."""
    with suppress(InputError):  # reading the counts will report it
        table = read_table(path, sheet or None, encoding or None, allow_block=False)
        return list(dict.fromkeys(table.names))
    return []


def _make_reading_controls() -> dict[str, Any]:
    """Return a control for each option of `read_counts`, keyed by the option's name."""
    return {
        "count": make_combobox("count", "A column, or several as in a,b,c", "automatic"),
        "time": make_combobox("time", "A column, or several as in year,week", "automatic"),
        "exposure": make_dropdown("exposure", "The column that multiplies the rate", [_AUTOMATIC]),
        "series": make_combobox(
            "series", "A column of labels, or several as in region,sex", "automatic"
        ),
        "where": make_combobox("where", "The rows to keep, as in age=total; sex=f", "every row"),
        "sheet": make_combobox("sheet", "The name or number of a workbook's sheet", "automatic"),
        "encoding": make_combobox("encoding", "That of a text file", "UTF-8", _ENCODINGS),
        "timezone": make_combobox(
            "timezone", "The local clock", "automatic", sorted(available_timezones())
        ),
        "incomplete": make_dropdown(
            "incomplete",
            "How many of the last counts are still being reported",
            [("none", ""), *((str(n), n) for n in range(1, 31))],
        ),
        "per": make_combobox(
            "per", "Add up over steps, such as week or 15min", "automatic", _STEP_NAMES
        ),
        "events": make_dropdown("events", "Is each row one event?", _BOOLEAN_OPTIONS),
        "cumulative": make_dropdown(
            "cumulative", "Are the numbers running totals?", _BOOLEAN_OPTIONS
        ),
        "absent": make_dropdown(
            "absent",
            "The count at a time with no row",
            [_AUTOMATIC, ("zero", "zero"), ("missing", "missing")],
        ),
    }


class DataControls:
    """A dropdown of examples, an upload button, and reading options that appear with a file."""

    def __init__(self) -> None:
        choices = [*EXAMPLES.items(), ("my file", UPLOAD)]
        self._data_menu, self._upload_button = (
            make_dropdown("data", "An example, or your file", choices),
            UploadButton(),
        )
        self._menus = _make_reading_controls()
        self.menu_box = w.VBox(list(self._menus.values()))
        self._upload: Upload | None = None
        self._path: Path | None = None
        self._file_options: list[str] | None = None
        self.controls = {"data": self._data_menu, "upload": self._upload_button, **self._menus}
        self.source_controls = [self._data_menu, self._upload_button]

    def generate_code(self) -> str:
        """Return the code that defines `counts`, after saving any upload and updating menus."""
        if self._upload_button.value is not self._upload:
            self._upload, self._path, self._data_menu.value = (
                self._upload_button.value,
                None,
                UPLOAD,
            )
        set_visible(self.menu_box, False)
        if self._data_menu.value != UPLOAD:
            return generate_example_code(self._data_menu.value)
        if self._upload is None:
            raise InputError("There is no file yet. Upload a CSV or text file, or a workbook.")
        if self._path is None:
            self._path, self._file_options = self._upload.write_file(), None
            for name in _FILE_MENUS:
                self._menus[name].value = ""
        if (
            file_options := [self._menus[name].value for name in _FILE_MENUS]
        ) != self._file_options:
            self._file_options = file_options
            self._reset_column_menus(_read_column_names(self._path, *file_options))
        set_visible(self.menu_box, True)
        return self._generate_reading_code()

    def _reset_column_menus(self, columns: list[str]) -> None:
        """Offer `columns` in the menus, and clear every selection except `_FILE_MENUS`."""
        for name, control in self._menus.items():
            if name not in _FILE_MENUS:
                control.value = ""
        column_options = [(column, column) for column in columns]
        for name in ("count", "time", "series"):
            self._menus[name].options = columns
        self._menus["exposure"].options = [_AUTOMATIC, ("no exposure", False), *column_options]

    def _generate_reading_code(self) -> str:
        """Return the code that reads the saved upload with the selected options."""
        selected = {
            name: control.value for name, control in self._menus.items() if control.value != ""
        }
        if "where" in selected:
            selected["where"] = [condition.strip() for condition in selected["where"].split(";")]
        options = "".join(f", {name}={value!r}" for name, value in selected.items())
        return (
            "# A copy that lasts until the explorer's kernel stops. Later, give your own path.\n"
            f"path = {str(self._path)!r}\n"
            f"counts = ph.read_counts(path{options})\n"
        )
