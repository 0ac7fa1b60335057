"""Channels: several counts at each step, which share one hidden state."""

from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation, validate_count_column
from poisson_hmm.data.parsing.names import classify_name
from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import InputError


def parse_values(values: Any, location: SourceLocation) -> dict[str, Any]:
    """Return the fields of `Counts` that hold `values`, which are validated."""
    channels = _split_channels(values) or {"": values}
    if len(channels) == 1:
        return {"values": validate_count_column(channels.popitem()[1], location)}
    channel_values = _stack_channels(channels, location)
    return {
        "values": sum_channels(channel_values),
        "_channels": tuple(channels),
        "_channel_values": channel_values,
    }


def _split_channels(values: Any) -> dict[str, Any] | None:
    """Return the columns of a DataFrame or 2-D array by name, or None if `values` is not 2-D.

    The columns of an array are named "1", "2", and so on.
    """
    if isinstance(values, pd.DataFrame):
        names = [str(name) for name in values.columns]
        _validate_channel_names(names)
        return {name: values.iloc[:, i] for i, name in enumerate(names)} or None
    if isinstance(values, list | tuple) and values and pd.api.types.is_list_like(values[0]):
        values = np.array(values, dtype=object)
    if getattr(values, "ndim", 1) != 2:
        return None
    return {str(i + 1): column for i, column in enumerate(np.asanyarray(values).T)} or None


def _validate_channel_names(names: list[str]) -> None:
    """Raise `InputError` for a duplicate name, or one that denotes a column other than counts."""
    for name in names:
        if names.count(name) > 1:
            raise InputError(f'Two channels are named "{name}". Give each its own name.')
        if classify_name(name) not in ("", "count", "series"):
            raise InputError(
                f'Each column of a DataFrame is a channel of counts, but "{name}" does not look '
                "like one. Read the table with read_counts, and name its columns of counts with "
                f"{format_option('count')}."
            )


def _stack_channels(channels: dict[str, Any], location: SourceLocation) -> np.ndarray:
    """Return the validated counts of each channel, shape (n_rows, n_channels)."""
    columns = []
    for name, column in channels.items():
        try:
            columns.append(validate_count_column(column, location))
        except InputError as error:
            raise InputError(f'{error} It is in the channel "{name}".') from None
    return np.column_stack(columns)


def sum_channels(channel_values: np.ndarray) -> np.ndarray:
    """Return each row's sum over its observed channels, or NaN if it has none; shape (n_rows,)."""
    is_missing = np.isnan(channel_values).all(axis=1)
    return np.where(is_missing, np.nan, np.nansum(channel_values, axis=1))
