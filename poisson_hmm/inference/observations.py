"""Counts bound to a model spec: the input to every likelihood computation."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import gammaln

from poisson_hmm.data.counts import Counts, get_exposure
from poisson_hmm.inference.channel_counts import ChannelCounts
from poisson_hmm.inference.count_validation import validate_channels, validate_trials
from poisson_hmm.inference.kernel_inputs import pack_counts
from poisson_hmm.kernels.negative_binomial import fill_log_rising_factorials
from poisson_hmm.model.baseline import Terms
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.emissions import negative_binomial
from poisson_hmm.model.spec import ModelSpec

# NumPy is fastest on arrays of about this many elements, which fit in the CPU cache.
CHUNK_SIZE = 40_000


def count_change_positions(counts: Counts) -> np.ndarray:
    """Return the steps before, between and after the rows of each series, shape (3, series).

    A series that starts late or ends early may have change points outside its rows. Series without
    times are assumed to have no steps before or after.
    """
    time_indices, between = counts.time_indices, counts.series_lengths - 1
    before = after = np.zeros_like(between)
    if counts.time is not None:
        before, after = (
            time_indices[counts.bounds[:-1]],
            time_indices.max() - time_indices[counts.bounds[1:] - 1],
        )
    return np.array([before, between, after])


def mask_missing(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return `values` with NaN wherever `reference` is NaN."""
    return np.where(np.isnan(reference), np.nan, values)


def compute_log_binomial(n: np.ndarray, k: np.ndarray | int) -> np.ndarray:
    """Return the log binomial coefficient of `n` and `k`, which is -inf where k > n."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(np.maximum(n - k + 1, 0))


def compute_sizes(draws: Draws) -> np.ndarray:
    """Return the negative binomial size of each of a flat sample of `draws`."""
    return negative_binomial.compute_size(draws.extra_noise)


class Observations:
    """Counts bound to a model spec, with one likelihood evaluation per *row*.

    Time t uses row `row[t]`. If the likelihood depends only on the count and exposure, times with
    equal values share a row. Otherwise each time is a row. `y` holds the count of each row that
    `is_observed`, and 0 at `missing_rows`. With channels, that count is their sum.
    """

    #: The terms (term, row) of the future transitions, if not those of `counts.future_covariates`.
    future_transition_design: np.ndarray | None = None

    def __init__(self, counts: Counts, spec: ModelSpec, terms: Terms | None = None) -> None:
        validate_channels(counts, spec)
        if spec.is_binomial:
            validate_trials(counts)
        self.counts, self.spec = counts, spec
        self.bounds = np.array(counts.bounds, dtype=np.int64)
        self.terms = spec.baseline.build_terms(counts) if terms is None else terms
        if spec.latent_chain.is_recurrent and spec.baseline.is_flat and not spec.channels:
            data = pack_counts(counts)
            self.y, self.is_observed, self.row = data.y, data.exposure > 0, data.row
            exposure = np.where(self.is_observed, data.exposure, 1)
            self.row_terms = Terms(np.log(exposure), np.empty((0, len(self.y))), None, exposure)
        else:
            self.y, self.is_observed = np.nan_to_num(counts.values), ~np.isnan(counts.values)
            self.row, self.row_terms = np.arange(len(counts), dtype=np.uint32), self.terms
        self.missing_rows = np.flatnonzero(~self.is_observed)

    def __reduce__(self) -> tuple[type, tuple[Counts, ModelSpec]]:
        """Pickle only the counts and the spec. The design matrix and caches are rebuilt."""
        return Observations, (self.counts, self.spec)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def last_indices(self) -> np.ndarray:
        """The index of the last time of each series."""
        return self.bounds[1:] - 1

    @cached_property
    def usual_terms(self) -> Terms:
        """The terms without the episodes, which are departures from the usual level."""
        is_episode = self.spec.baseline.is_episode_column[:, None]
        if not is_episode.any():
            return self.terms
        return self.terms._replace(matrix=np.where(is_episode, 0, self.terms.matrix))

    @cached_property
    def log_boundary_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Log weights (state, series) of the first and last state in a change-point model.

        They count the placements of the change points that fall outside the series.
        """
        n_before = np.arange(self.spec.n_states)[:, None]
        before, _, after = count_change_positions(self.counts)
        return compute_log_binomial(before, n_before), compute_log_binomial(after, n_before[::-1])

    @cached_property
    def channel_counts(self) -> ChannelCounts:
        """The counts of each channel at each time."""
        return ChannelCounts.from_values(self.counts.channel_values)

    @cached_property
    def channel_rows(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The `y` and the `missing_rows` of each channel."""
        y, weights = self.weighted_rows
        return list(zip(y, map(np.flatnonzero, weights == 0), strict=True))

    @cached_property
    def weighted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The counts and weights (channel, row). Both are 0 where missing, and other weights 1."""
        values = np.where(self.is_observed, self.y, np.nan)[None]
        if self.spec.channels:
            values = np.ascontiguousarray(self.counts.channel_values.T)
        return np.nan_to_num(values), 1.0 - np.isnan(values)

    @cached_property
    def transition_design(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct columns (term, row) of the transitions' terms, and the row of each time."""
        assert self.spec.transition_terms is not None
        matrix = self.spec.transition_terms.build_terms(self.counts).matrix
        # Rows are in order of first appearance, so that a pass reads a large table sequentially.
        table = pd.DataFrame(matrix.T)
        row = table.groupby(list(table), sort=False).ngroup().to_numpy(np.uint32)
        return matrix[:, np.unique(row, return_index=True)[1]], row

    @cached_property
    def _value_frequencies(self) -> tuple[np.ndarray, np.ndarray]:
        values = self.counts.channel_values
        values, frequencies = np.unique(values[~np.isnan(values)], return_counts=True)
        return values, frequencies.astype(float)

    @cached_property
    def _log_factorial_sum(self) -> float:
        values, frequencies = self._value_frequencies
        return float(gammaln(values + 1) @ frequencies)

    @cached_property
    def _log_binomial_constant(self) -> float:
        values, trials = self.counts.channel_values, get_exposure(self.counts)[:, None]
        return float(np.nansum(self.spec.emission_family.compute_log_constant(values, trials)))

    def compute_log_constant(self, draws: Draws) -> np.ndarray | float:
        """Return the log-likelihood terms that do not depend on the means, for each draw."""
        if self.spec.is_binomial:
            return self._log_binomial_constant
        values, frequencies = self._value_frequencies
        if self.spec.emission_family is negative_binomial:
            sizes = compute_sizes(draws)
            log_ratios = np.empty((len(sizes), len(values)))
            fill_log_rising_factorials(values, sizes, log_ratios)
            return log_ratios @ frequencies - self._log_factorial_sum
        return (
            self.spec.emission_family.compute_log_constant(
                values, self.spec.get_emission_parameter(draws, 2)
            )
            @ frequencies
        )

    def sum_by_row(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, shape (..., time), over the times of each row, giving shape (..., row)."""
        if len(self.y) == len(self):
            return values
        flat = values.reshape(-1, len(self))
        sums = [np.bincount(self.row, vector, len(self.y)) for vector in flat]
        return np.reshape(sums, (*values.shape[:-1], len(self.y)))

    def iter_chunks(self, draws: Draws, width: int) -> Iterator[Draws]:
        """Split `draws` into cache-sized chunks, given `width` elements per draw and time."""
        draws_per_chunk = max(1, CHUNK_SIZE // (len(self) * width))
        if draws_per_chunk >= len(draws):
            return iter([draws])
        return (
            draws[start : start + draws_per_chunk]
            for start in range(0, len(draws), draws_per_chunk)
        )

    def shift_forward(self, values: np.ndarray, initial: np.ndarray | float) -> np.ndarray:
        """Lag `values` by one step on the last axis, with `initial` at the start of each series."""
        shifted = np.roll(values, 1, axis=-1)
        shifted[..., self.bounds[:-1]] = initial
        return shifted
