"""Build small input files in memory, and read them with `read_counts`."""

import io

import openpyxl
import pandas as pd
import pytest

from poisson_hmm.error_hints import format_for_shell
from poisson_hmm.io import read_counts
from poisson_hmm.limits import InputError


def read_content(content, **options):
    """Return the Counts in `content`, text or bytes, read as a file named visits.csv."""
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    file.name = "directory/visits.csv"
    return read_counts(file, **options)


def read_with_times(times, header="date"):
    """Return the Counts of a CSV file with these `times` and the counts 0, 1, 2, 0, ..."""
    return read_content(
        f"{header},cases\n" + "".join(f'"{time}",{i % 3}\n' for i, time in enumerate(times))
    )


def format_index(counts):
    return list(counts.format_times(counts.index))


def build_workbook(**sheets):
    """Return the bytes of an .xlsx file. Each keyword maps a sheet name to its rows."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def build_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def make_dates(n_periods, start="2024-01-01", freq="D", **options):
    """Return `n_periods` timestamps. The default `start` is a Monday."""
    return pd.date_range(start, periods=n_periods, freq=freq, **options)


def capture_error_message(content, **options):
    """Return the InputError message from reading `content`, with options as command-line flags."""
    with pytest.raises(InputError) as caught:
        read_content(content, **options)
    return format_for_shell(str(caught.value))
