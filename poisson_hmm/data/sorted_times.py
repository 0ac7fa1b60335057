"""The input times in order of series and time, and the errors that cite their rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.limits import InputError

UNEVEN_STEP_HINT = "The model needs equal steps. Correct the time if it is mistyped."


class UnevenTimesError(InputError):
    """The times are repeated, or lie on no regular grid."""


@dataclass(frozen=True)
class SortedTimes:
    """The input times, sorted by series and then by time."""

    time: pd.Index
    numeric_times: np.ndarray  # The same times as numbers, or as microseconds.
    is_same_series: np.ndarray  # Whether each row and the next belong to the same series.
    order: np.ndarray  # The input position of each row.
    location: SourceLocation

    @property
    def starts(self) -> np.ndarray:
        """The first row of each series."""
        return np.flatnonzero(np.append(True, ~self.is_same_series))

    def diff_within_series(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the differences of `coordinates` between consecutive rows of the same series."""
        return np.diff(coordinates)[self.is_same_series]

    def format_time(self, i: int | np.integer) -> str:
        return str(self.time[i]).removesuffix(" 00:00:00")

    def build_error(self, i: int | np.integer, problem: str, n_rows: int = 1) -> UnevenTimesError:
        """Return an error about the time in sorted row `i`, citing `n_rows` rows from there."""
        error = self.location.build_error(
            f"the time {self.format_time(i)} {problem}", *self.order[i : i + n_rows]
        )
        return UnevenTimesError(str(error))
