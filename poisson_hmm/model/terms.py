"""Baseline terms: frozen records that build their own columns of the design matrix.

Special days are in `calendars.py`. The annotated constraints are checked when a fit is loaded.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Gt

from poisson_hmm.formatting import listed
from poisson_hmm.limits import InputError

PositiveInt = Annotated[int, Gt(0)]
PositiveFloat = Annotated[float, Gt(0)]


@dataclass(frozen=True)
class Cycle:
    """A Fourier seasonal term: harmonic h completes h cycles in `period` steps.

    `given` is True if the user specified the harmonics, and False if they were selected from data.
    """

    period: PositiveFloat
    harmonics: tuple[PositiveInt, ...]
    given: bool = field(default=False, compare=False)

    @property
    def label(self) -> str:
        return f"{round(self.period, 2):g}"

    def get_column_names(self, harmonic: int) -> list[str]:
        """Return the column names for `harmonic`. At the Nyquist frequency there is no sine."""
        functions = ("cos",) if 2 * harmonic == self.period else ("cos", "sin")
        return [f"{function} {harmonic}/{self.period:g}" for function in functions]

    def build_columns(self, time_indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return the cosine and sine columns at `time_indices` by name, each shape (n_times,)."""
        angle = 2 * np.pi * (time_indices % self.period) / self.period
        return {
            name: function(harmonic * angle)
            for harmonic in self.harmonics
            for name, function in zip(
                self.get_column_names(harmonic), (np.cos, np.sin), strict=False
            )
        }


@dataclass(frozen=True)
class Covariate:
    """A numeric covariate standardized by `centre` and `scale`, or a categorical one.

    `categories` are dummy-coded, with the first as the reference.
    """

    name: str
    centre: float = 0.0
    scale: PositiveFloat = 1.0
    categories: tuple[str, ...] = ()

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories[1:]] or [self.name]

    def build_columns(self, frame: pd.DataFrame | None) -> dict[str, np.ndarray]:
        """Return the design columns for `frame` by name, with NaN where values are missing."""
        if frame is None or self.name not in frame:
            raise InputError(
                f'The model uses the covariate "{self.name}", and these counts lack it. Give it.'
            )
        column = frame[self.name]
        if not self.categories:
            return {self.name: (column.to_numpy(float) - self.centre) / self.scale}
        if unseen := set(column.dropna().unique()) - set(self.categories):
            raise InputError(
                f'The covariate "{self.name}" has the value "{min(unseen)}", which the fit never '
                f"saw with a count. It knows {listed(self.categories)}."
            )
        return {
            name: np.where(column.isna(), np.nan, column == category)
            for name, category in zip(self.column_names, self.categories[1:], strict=True)
        }


@dataclass(frozen=True)
class Intervention:
    """A step from 0 to 1 at the time index `tick`. `name` is that time as text."""

    name: str
    tick: int


@dataclass(frozen=True, eq=False)
class FixedIntercepts:
    """Per-series log intercepts, estimated once and then fixed when there are too many to sample.

    `values` have standard `errors`, and a zero-mean normal prior with standard deviation `spread`.
    """

    values: tuple[float, ...]
    errors: tuple[PositiveFloat, ...]
    spread: PositiveFloat

    @classmethod
    def from_estimates(cls, values: np.ndarray, errors: np.ndarray) -> FixedIntercepts:
        """Return `values` centred on their mean, with `spread` estimated from them and `errors`."""
        centred = values - values.mean()
        spread = float(np.sqrt(np.mean(centred**2 + errors**2)))
        return cls(tuple(centred.tolist()), tuple(errors.tolist()), spread)

    @cached_property
    def log_evidence_correction(self) -> float:
        """The Laplace term to add to the log evidence at `values` to marginalize the intercepts."""
        values, errors = np.array(self.values), np.array(self.errors)
        return float(np.sum(np.log(errors / self.spread) - (values / self.spread) ** 2 / 2))
