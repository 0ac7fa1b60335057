"""Numeric or categorical predictors of the counts, for past and future time steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import (
    SourceLocation,
    build_column_error,
    compute_series_bounds,
    validate_alignment,
    validate_length,
)
from poisson_hmm.limits import InputError


@dataclass(frozen=True, eq=False)
class Covariates:
    """A table of covariates, with one row per count and one per supplied future step.

    Series i has rows `bounds[i]:bounds[i + 1]`: those of its counts, then its future rows.
    `exposure` has the same rows, with NaN where it is missing.
    """

    table: pd.DataFrame
    exposure: np.ndarray | None
    bounds: np.ndarray

    def mask_past_rows(self, series_lengths: np.ndarray) -> np.ndarray:
        """Return a mask of the first `series_lengths[i]` rows of each series i."""
        ends = np.repeat(self.bounds[:-1] + series_lengths, np.diff(self.bounds))
        return np.arange(len(self.table)) < ends

    def get_past_table(self, series_lengths: np.ndarray) -> pd.DataFrame:
        """Return the rows of `table` that have a count, or a missing one."""
        return self.table[self.mask_past_rows(series_lengths)].reset_index(drop=True)

    def _get_future_slices(self, series_lengths: np.ndarray) -> list[slice]:
        return list(map(slice, self.bounds[:-1] + series_lengths, self.bounds[1:], strict=True))

    def get_future_tables(self, series_lengths: np.ndarray) -> tuple[pd.DataFrame, ...]:
        """Return, for each series i, the rows of `table` after its first `series_lengths[i]`."""
        future_slices = self._get_future_slices(series_lengths)
        return tuple(self.table.iloc[rows].reset_index(drop=True) for rows in future_slices)

    def get_future_exposure(self, series_lengths: np.ndarray) -> tuple[np.ndarray, ...] | None:
        """Return the read-only exposure in the rows of `get_future_tables`, if there is any."""
        if self.exposure is None:
            return None
        exposure = self.exposure.view()
        exposure.setflags(write=False)
        return tuple(exposure[rows] for rows in self._get_future_slices(series_lengths))

    def select_series(self, series_indices: np.ndarray) -> Covariates:
        """Return the covariates of the series at `series_indices`."""
        rows = np.concatenate([np.arange(*self.bounds[i : i + 2]) for i in series_indices])
        return Covariates(
            self.table.iloc[rows].reset_index(drop=True),
            None if self.exposure is None else self.exposure[rows],
            compute_series_bounds(self.bounds[series_indices + 1] - self.bounds[series_indices]),
        )


def compute_observed_lengths(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return each series' length up to its last observed count, or its full length if none."""
    ends = np.where(np.isnan(values), 0, np.arange(1, len(values) + 1))
    last_ends = np.maximum.reduceat(ends, bounds[:-1])
    return np.where(last_ends > 0, last_ends, bounds[1:]) - bounds[:-1]


def build_covariate_table(
    covariates: Any, values: Any, length: int, location: SourceLocation
) -> pd.DataFrame | None:
    """Return a DataFrame, named Series or mapping as a table of float and categorical columns.

    Each column must have `length` rows and be aligned with `values`. Return None for no columns.
    """
    if isinstance(covariates, pd.Series) and covariates.name is not None:
        covariates = {covariates.name: covariates}
    if not isinstance(covariates, pd.DataFrame | Mapping):
        raise InputError(
            f"The covariates are {covariates!r:.60}. Give a DataFrame, a Series with a name, or a "
            "dictionary from names to columns."
        )
    columns: dict[str, Any] = {}
    for name, column in covariates.items():
        label = f'covariate "{name}"'
        if str(name) in columns:
            raise InputError(f'Two covariates are named "{name}". Give each its own name.')
        if not pd.api.types.is_list_like(column, allow_sets=False) or np.ndim(column) != 1:
            raise build_column_error(column, label)
        validate_length(column, label, length)
        validate_alignment(values, **{label: column})
        columns[str(name)] = _convert_column(
            pd.Series(column).reset_index(drop=True), label, location
        )
    return pd.DataFrame(columns) if columns else None


def validate_covariates_present(
    table: pd.DataFrame, counts: np.ndarray, location: SourceLocation
) -> None:
    """Raise `InputError` if a covariate is missing in a row with an observed count."""
    for name, column in table.items():
        if (is_missing := column.isna().to_numpy() & ~np.isnan(counts)).any():
            raise location.build_error(
                f'the covariate "{name}" is missing. Fill it in, or make the count missing too.',
                is_missing.argmax(),
            )


def _convert_column(
    column: pd.Series, label: str, location: SourceLocation
) -> np.ndarray | pd.Categorical:
    """Return `column` as categorical if most entries are non-numeric, else as finite floats."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _to_categorical(column, column.cat.remove_unused_categories().cat.categories)
    if column.dtype.kind in "mMc" or isinstance(column.dtype, pd.PeriodDtype):
        raise location.build_error(
            f"the {label} is of type {column.dtype}. Give numbers or categories."
        )
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    is_text = np.isnan(numbers) & column.notna().to_numpy()
    if is_text.sum() > column.count() / 2:
        return _to_categorical(column, pd.Index(sorted(column.dropna().unique(), key=str)))
    if (is_invalid := is_text | np.isinf(numbers)).any():
        i = is_invalid.argmax()
        raise location.build_error(f'the {label} is "{column[i]!s:.60}". Give a finite number.', i)
    return numbers


def _to_categorical(column: pd.Series, order: pd.Index) -> pd.Categorical:
    """Return `column` as a categorical of strings, with its categories in `order`."""
    text = column.astype(object).map(str, na_action="ignore")
    return pd.Categorical(text, categories=list(dict.fromkeys(map(str, order))))
