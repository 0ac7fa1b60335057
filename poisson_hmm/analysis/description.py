"""Descriptive statistics: dispersion and autocorrelation relative to one Poisson rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import pdtr

from poisson_hmm.analysis.residuals import compute_correlogram
from poisson_hmm.data.counts import Counts, coerce_to_counts, get_exposure
from poisson_hmm.messages.checks import describe_counts

MAX_BINS = 30


@dataclass(frozen=True, eq=False)
class Bins:
    """Histogram bins of equal `width`, with the lower edges `starts`."""

    starts: np.ndarray
    width: float

    @classmethod
    def from_values(cls, values: np.ndarray) -> Bins:
        """Return at most MAX_BINS bins of integer width that cover `values`."""
        width = np.ptp(values) // MAX_BINS + 1
        return cls(np.arange(values.min(), values.max() + 1, width), width)

    def count_frequencies(self, values: np.ndarray) -> np.ndarray:
        """Return the number of `values` in each bin. Values out of range go to the nearest bin."""
        index = np.clip((values - self.starts[0]) / self.width, 0, len(self.starts) - 1).astype(int)
        return np.bincount(index, minlength=len(self.starts))

    def to_frame(self, **columns: np.ndarray) -> pd.DataFrame:
        """Return a row for each bin, with its inclusive range and `columns`."""
        return pd.DataFrame({"from": self.starts, "to": self.starts + self.width - 1, **columns})


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """The result of `describe`.

    `dispersion` is the variance-to-mean ratio, and `autocorrelation` starts at lag 1.
    """

    n_observed: int
    total: int
    max_count: int
    dispersion: float
    autocorrelation: np.ndarray
    standard_error: np.ndarray  # of the autocorrelation, under independence
    frequencies: pd.DataFrame

    @property
    def sentences(self) -> list[str]:
        return describe_counts(
            self.n_observed,
            self.total,
            self.max_count,
            self.dispersion,
            self.autocorrelation[0],
            self.standard_error[0],
        )

    def __repr__(self) -> str:
        return " ".join(self.sentences)


def compute_pearson_residuals(counts: Counts, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the Pearson residuals (0 where missing) and the dispersion under one Poisson rate.

    `values` is aligned with the rows of `counts`, which supplies the exposure.
    """
    is_observed = ~np.isnan(values)
    filled_values, exposure = np.where(is_observed, values, 0), get_exposure(counts) * is_observed
    expected = exposure * (filled_values.sum() / exposure.sum())
    pearson = (filled_values - expected) / np.sqrt(expected + 1e-300)
    return pearson, float(pearson @ pearson / max(counts.n_observed - 1, 1))


def describe(counts: Any) -> Description:
    """Compare counts with a single Poisson rate, allowing for exposure."""
    counts = coerce_to_counts(counts)
    is_observed = ~np.isnan(counts.values)
    observed_values, exposure = counts.values[is_observed], get_exposure(counts)[is_observed]
    pearson, dispersion = compute_pearson_residuals(counts, counts.values)
    autocorrelation, standard_error = compute_correlogram(counts, pearson)
    bins = Bins.from_values(observed_values)
    means = (
        np.quantile(exposure, (np.arange(200) + 0.5) / 200) * observed_values.sum() / exposure.sum()
    )
    edges = np.append(bins.starts, bins.starts[-1] + bins.width)
    cdf_at_edges = np.nan_to_num(pdtr(edges[:, None] - 1, means).mean(axis=1))
    return Description(
        n_observed=len(observed_values),
        total=int(observed_values.sum()),
        max_count=int(observed_values.max()),
        dispersion=dispersion,
        autocorrelation=autocorrelation,
        standard_error=standard_error,
        frequencies=bins.to_frame(
            observed=bins.count_frequencies(observed_values),
            expected=len(observed_values) * np.diff(cdf_at_edges),
        ),
    )
