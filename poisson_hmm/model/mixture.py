"""Finite mixtures of count distributions from one emission family."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from poisson_hmm.model.emissions import FAMILIES, EmissionFamily

SD_CLASS_WIDTH = 0.3  # in the log of the sd: components are merged only within one class


@dataclass(frozen=True, eq=False)
class CountMixture:
    """One count distribution per row, mixed over the last axis of `weights` and `means`.

    `emission_parameter` and `mean_cv` are as in `EmissionFamily`. Methods take one value per row.
    Axes before the rows, such as a draw axis, are preserved in the results.
    """

    weights: np.ndarray
    means: np.ndarray
    family: str = "poisson"
    emission_parameter: Any = None
    mean_cv: Any = None

    @property
    def _family(self) -> EmissionFamily:
        return FAMILIES[self.family]

    def _average_components(self, values: np.ndarray) -> np.ndarray:
        return (self.weights * values).sum(axis=-1)

    @property
    def mean(self) -> np.ndarray:
        return self._average_components(
            self._family.compute_moments(self.means, self.emission_parameter, self.mean_cv)[0]
        )

    @property
    def variance(self) -> np.ndarray:
        means, variances = self._family.compute_moments(
            self.means, self.emission_parameter, self.mean_cv
        )
        return self._average_components(variances + (means - self.mean[..., None]) ** 2)

    def log_pmf(self, values: ArrayLike) -> np.ndarray:
        """Return log P(count = value) for each row."""
        y = np.reshape(values, (-1, 1))
        with np.errstate(divide="ignore"):
            component_log_pmf = self._family.compute_log_pmf(
                y, self.means, self.emission_parameter, self.mean_cv
            )
            return np.logaddexp.reduce(component_log_pmf + np.log(self.weights), axis=-1)

    def cdf(self, values: ArrayLike) -> np.ndarray:
        """Return P(count <= value) for each row."""
        y = np.reshape(values, (-1, 1))
        component_cdf = self._family.compute_cdf(
            np.floor(np.maximum(y, 0)), self.means, self.emission_parameter, self.mean_cv
        )
        return np.where(y[:, 0] < 0, 0, self._average_components(component_cdf))

    def quantile(self, level: float) -> np.ndarray:
        """Return the smallest count with `cdf` >= `level`, bisecting within Cantelli's bounds."""
        mean, root_odds = self.mean, np.sqrt(level / (1 - level))
        sd = np.sqrt(self.variance)
        lower = np.floor(np.maximum(mean - sd / root_odds, 0)) - 1
        # Above 2^52, adjacent floats are at least 1 apart, and bisection would not terminate.
        upper = np.minimum(np.ceil(mean + sd * root_odds), 2.0**52)
        while np.any(upper - lower > 1):
            middle = np.ceil((lower + upper) / 2)
            is_upper_bound = self.cdf(middle) >= level
            lower, upper = (
                np.where(is_upper_bound, lower, middle),
                np.where(is_upper_bound, middle, upper),
            )
        return upper.astype(np.int64)

    def pool_draws(self) -> CountMixture:
        """Return the equal-weight mixture over the draws of arrays (draw, row, component)."""
        arrays = self.weights, self.means, self.emission_parameter, self.mean_cv
        shape = np.broadcast_shapes(*(np.shape(array) for array in arrays))

        def merge_draw_axis(array: Any) -> Any:
            if array is None:
                return None
            n_rows = array.shape[1]  # 1 if all rows share one value
            broadcast = np.broadcast_to(array, (shape[0], n_rows, shape[2]))
            return broadcast.swapaxes(0, 1).reshape(n_rows, shape[0] * shape[2])

        weights, means, emission_parameter, mean_cv = map(merge_draw_axis, arrays)
        return CountMixture(weights / shape[0], means, self.family, emission_parameter, mean_cv)

    def merge_components(self) -> CountMixture:
        """Return a Poisson mixture (row, component) with fewer Gamma means, and the same moments.

        Components merge if they have a like standard deviation, and lie within one of each other.
        """
        weights, means, mean_cv = np.broadcast_arrays(self.weights, self.means, self.mean_cv)
        sd_class = np.round(np.log(mean_cv**2 + 1 / (1 + means)) / 2 / SD_CLASS_WIDTH)
        keys = np.round(np.log(means + 1e-300) / np.exp(SD_CLASS_WIDTH * sd_class)) + sd_class * 1j
        order = keys.argsort(axis=1)
        keys, weights, means, mean_cv = (
            np.take_along_axis(x, order, axis=1) for x in (keys, weights, means, mean_cv)
        )
        groups = np.cumulative_sum(keys[:, 1:] != keys[:, :-1], axis=1, include_initial=True)
        shape = len(groups), groups.max() + 1
        groups += shape[1] * np.arange(len(groups))[:, None]

        def sum_groups(values: np.ndarray) -> np.ndarray:
            sums = np.bincount(groups.ravel(), (weights * values).ravel(), shape[0] * shape[1])
            return sums.reshape(shape) + 1e-300

        totals = sum_groups(np.ones(1))
        merged_means = sum_groups(means) / totals
        ratios = (means + 1e-300) / merged_means.ravel()[groups]
        squared_cv = sum_groups((ratios * mean_cv) ** 2 + (ratios - 1) ** 2) / totals
        return CountMixture(totals, merged_means, mean_cv=np.sqrt(squared_cv))
