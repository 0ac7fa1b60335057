"""Convert lists, arrays and Series to validated arrays, with errors that locate the bad value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import listed, to_sentence_case
from poisson_hmm.limits import MAX_COUNT, MAX_OBSERVATIONS, InputError

_MAX_COUNT_BITS = np.float64(MAX_COUNT).view(np.uint64)
# float64 represents every integer up to this magnitude exactly.
MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class Names:
    """The user's names for the columns, and the name of the `source` file."""

    count: str = "count"
    time: str = "time"
    exposure: str = "exposure"
    series: str = "series"
    source: str = ""


@dataclass(frozen=True)
class SourceLocation:
    """The origin of values, for error messages: `rows` of a file, or else 1-based positions."""

    source: str = ""
    rows: np.ndarray | None = None

    def build_error(self, problem: str, *positions: Any) -> InputError:
        """Return an `InputError` for `problem` that locates the values at 0-based `positions`."""
        if self.rows is None:
            return self._format_error(problem, "position", [i + 1 for i in positions])
        return self._format_error(problem, "row", [self.rows[i] for i in positions])

    def build_row_error(self, problem: str, row: int) -> InputError:
        """Return an `InputError` for the 1-based file `row`, which produced no value."""
        return self._format_error(problem, "row", [row])

    def _format_error(self, problem: str, noun: str, numbers: list[int]) -> InputError:
        """Return an `InputError` prefixed by the source and, for example, "rows 3 and 4"."""
        if not numbers:
            return InputError(
                f"{self.source}: {problem}" if self.source else to_sentence_case(problem)
            )
        label = f"{noun} {numbers[0]}" if len(numbers) == 1 else f"{noun}s {listed(numbers)}"
        prefix = f"{self.source}, {label}" if self.source else to_sentence_case(label)
        return InputError(f"{prefix}: {problem}")

    def select_rows(self, positions: np.ndarray) -> SourceLocation:
        """Return the location of the subset of values at 0-based `positions`."""
        return SourceLocation(self.source, None if self.rows is None else self.rows[positions])


POSITIONAL_LOCATION = SourceLocation()


def compute_series_bounds(series_lengths: np.ndarray) -> np.ndarray:
    """Return the start row of each series, then the total row count; shape (n_series + 1,)."""
    return np.append(0, np.cumsum(series_lengths))


def expand_series_bounds(bounds: np.ndarray) -> np.ndarray:
    """Return the 0-based series index of each row, shape (n_rows,)."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def validate_count_column(values: Any, location: SourceLocation) -> np.ndarray:
    """Return a float copy of `values`, validated as non-negative integers, with NaN if missing."""
    # Validation costs as much as a short series' likelihood, so valid counts return early.
    if type(values) is np.ndarray and values.dtype.kind in "iu" and values.ndim == 1:
        counts = values.astype(np.float64)
        if 0 < len(counts) <= MAX_OBSERVATIONS and _is_in_range(counts):
            return counts
    counts = _to_floats(values, "count", location)
    if not 0 < len(counts) <= MAX_OBSERVATIONS:
        raise location.build_error(
            f"there are {len(counts):,} counts. Give from 1 to {MAX_OBSERVATIONS:,}, "
            "adding them up over longer steps if there are more."
        )
    if _is_in_range(counts) and (np.floor(counts) == counts).all():
        return counts
    is_missing = np.isnan(counts)
    if is_missing.all():
        raise location.build_error("every count is missing. Give at least one.")
    for is_invalid, remedy in [
        (
            counts < 0,
            "Counts cannot be negative. If this is a revision, take it off the earlier count that "
            "it corrects. If it stands for a missing count, write NA.",
        ),
        (counts > MAX_COUNT, f"Counts must be at most {MAX_COUNT:,}. Correct it."),
        (
            (np.floor(counts) != counts) & ~is_missing,
            "Counts are whole numbers. For a rate, give the count and its exposure separately.",
        ),
    ]:
        if is_invalid.any():
            i = is_invalid.argmax()
            raise location.build_error(f"the count is {counts[i]:.15g}. {remedy}", i)
    return counts + 0.0  # Converts -0.0 to 0.0.


def validate_exposure_column(
    exposure: Any, counts: np.ndarray, location: SourceLocation
) -> np.ndarray:
    """Return a validated float copy of `exposure`.

    It may be zero only where the count is zero or missing, and NaN only where the count is missing.
    """
    values = _to_floats(exposure, "exposure", location)
    validate_length(values, "exposure", len(counts))
    for is_invalid, remedy in [
        ((values < 0) | np.isinf(values), "Give a positive, finite exposure."),
        (
            (values == 0) & (counts > 0),
            "No event can happen without exposure. Correct one of them.",
        ),
        (np.isnan(values) & ~np.isnan(counts), "Give the exposure, or make the count missing too."),
    ]:
        if is_invalid.any():
            i = is_invalid.argmax()
            exposure_text, count_text = _format_value(values[i]), _format_value(counts[i])
            raise location.build_error(
                f"the exposure is {exposure_text} and the count is {count_text}. {remedy}", i
            )
    return values


def _format_value(number: float) -> str:
    return "missing" if np.isnan(number) else f"{number:.15g}"


def encode_series_column(
    series: Any, length: int, location: SourceLocation
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's series index, in order of first appearance, and the series labels."""
    codes, labels = pd.factorize(_to_index(series, "series", length, location))
    # Labels are stored as text, so 1 and "1" are the same series.
    merged_codes, text_labels = pd.factorize(
        np.array([str(label) for label in labels], dtype=object)
    )
    return merged_codes[codes], tuple(text_labels)


def validate_time_column(time: Any, length: int, location: SourceLocation) -> pd.Index:
    """Return `time` as an index of numbers, timestamps or periods. Text must be ISO 8601."""
    index = _to_index(time, "time", length, location)
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.to_numpy())
    index = index.infer_objects()
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return index
    if isinstance(index, pd.TimedeltaIndex):
        index = index.total_seconds().rename("second")
    if index.dtype.kind in "iuf":
        numbers = index.to_numpy(dtype=np.float64)
        if (is_too_large := np.abs(numbers) > MAX_EXACT_INTEGER).any():
            i = is_too_large.argmax()
            raise location.build_error(
                f"the time is {index[i]}. Give dates, or smaller numbers.", i
            )
        is_integral = (np.floor(numbers) == numbers).all()
        return pd.Index(numbers.astype(np.int64) if is_integral else numbers, name=index.name)
    try:
        dates = pd.to_datetime(index, format="ISO8601", errors="coerce")
    except ValueError:  # The offsets from UTC differ.
        dates = pd.to_datetime(index, format="ISO8601", errors="coerce", utc=True)
    if dates.hasnans:
        i = dates.isna().argmax()
        raise location.build_error(
            f"the time is {index[i]!r}. Give numbers, dates, or text such as 2021-03-04. "
            "read_counts reads other spellings from a file.",
            i,
        )
    return dates


def validate_alignment(values: Any, **other_columns: Any) -> None:
    """Raise `InputError` if a Series in `other_columns` is indexed in another order than `values`.

    Columns are paired by position, whereas a pandas user may expect pairing by label.
    """
    if not isinstance(values, pd.Series):
        return
    for name, other in other_columns.items():
        if not isinstance(other, pd.Series) or len(other) != len(values):
            continue
        if not other.index.equals(values.index) and other.index.isin(values.index).any():
            raise InputError(
                f"The {name} and the counts are Series with different indexes. Align them with "
                ".reindex(), or pass .to_numpy() to pair them by position."
            )


def validate_length(column: Any, name: str, length: int) -> None:
    """Raise `InputError` unless `column` has `length` entries, one per count."""
    if len(column) != length:
        raise InputError(
            f"There are {length:,} counts, but {name} has length {len(column):,}. "
            "Give one entry for each count."
        )


def _is_in_range(counts: np.ndarray) -> bool:
    """Return whether every count is in [0, MAX_COUNT] and none is NaN, in one pass."""
    # Read as unsigned integers, the bits of positive floats keep their order, and those of
    # negative floats and of NaN are larger than all of them.
    bits = counts.view(np.uint64)
    return bool(bits[bits.argmax()] <= _MAX_COUNT_BITS)


def build_column_error(values: Any, name: str) -> InputError:
    """Return the `InputError` for an argument `name` that is not one-dimensional."""
    shape = getattr(values, "shape", ())
    description = f"has shape {shape}" if shape else f"is {values!r:.60}"
    return InputError(
        f"The {name} argument {description}. Give a flat list, array or Series, with an entry "
        f"for each step. Use {format_option('series')} to label several series, and read_counts to "
        "read a table."
    )


def _to_index(values: Any, name: str, length: int, location: SourceLocation) -> pd.Index:
    """Return `values` as an index with `length` entries, none of them missing."""
    if not pd.api.types.is_list_like(values, allow_sets=False) or getattr(values, "ndim", 1) != 1:
        raise build_column_error(values, name)
    index = pd.Index(values, tupleize_cols=False)
    validate_length(index, name, length)
    if index.hasnans:
        raise location.build_error(f"the {name} is missing. Fill it in.", index.isna().argmax())
    return index


def _to_floats(values: Any, name: str, location: SourceLocation) -> np.ndarray:
    """Return a 1-D float copy of `values`, with NaN for missing or masked entries."""
    try:
        array = np.asarray(values)
    except ValueError:  # Nested lists of unequal length.
        raise build_column_error(values, name) from None
    if array.ndim != 1:
        raise build_column_error(values, name)
    if array.dtype.kind in "biuf":
        floats = array.astype(np.float64)
    else:
        cells = pd.Series(values).astype(object)
        floats = np.full(len(cells), np.nan)
        for i, cell in zip(np.flatnonzero(cells.notna()), cells.dropna(), strict=True):
            try:
                floats[i] = float(cell)
            except TypeError, ValueError, OverflowError:
                problem = f"the {name} is {cell!r:.60}. Give a number, or None if it is missing."
                raise location.build_error(problem, i) from None
    if isinstance(values, np.ma.MaskedArray):
        floats[np.ma.getmaskarray(values)] = np.nan
    return floats
