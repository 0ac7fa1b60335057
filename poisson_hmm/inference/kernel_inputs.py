"""Conversion of counts and priors to the records that the kernels take."""

from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from poisson_hmm.data.counts import Counts
from poisson_hmm.kernels.poisson import finalize_rows, index_unique_counts
from poisson_hmm.kernels.records import GammaDirichlet, GibbsTarget, PackedCounts
from poisson_hmm.model.prior import Prior

MAX_HASH_BUCKETS = 2**20

_packed_cache: WeakKeyDictionary[Counts, PackedCounts] = WeakKeyDictionary()


def pack_counts(counts: Counts) -> PackedCounts:
    """Return `counts` deduplicated for the kernels. The result is cached per `Counts` object."""
    data = _packed_cache.get(counts)
    if data is None:
        data = _packed_cache[counts] = pack_arrays(counts.values, counts.exposure, counts.bounds)
    return data


def pack_arrays(values: np.ndarray, exposure: np.ndarray | None, bounds: ArrayLike) -> PackedCounts:
    """Deduplicate validated `values` and `exposure` (T,), as `pack_counts` does, uncached."""
    if exposure is None:
        hash_table = np.zeros(min(2 << len(values).bit_length(), MAX_HASH_BUCKETS), np.uint32)
        y, row = np.empty(len(values)), np.empty(len(values), np.uint32)
        if values.flags.writeable:  # one array type, and so one compilation
            values = values.view()
            values.setflags(write=False)
        y = y[: index_unique_counts(values, hash_table, row, y)].copy()
        exposure = np.empty(len(y))
        exposure.fill(1)  # a third of the time of `np.ones`
    else:
        # A complex number makes one hashable key of a count and its exposure.
        codes, unique_pairs = pd.factorize(np.where(np.isnan(values), -1, values + 1j * exposure))
        y, exposure, row = (
            unique_pairs.real.copy(),
            unique_pairs.imag.copy(),
            codes.astype(np.uint32),
        )
    log_constant = np.empty(len(y))
    finalize_rows(y, exposure, log_constant)
    return PackedCounts(y, exposure, log_constant, row, np.array(bounds, np.int64))


def pack_prior(prior: Prior) -> GammaDirichlet:
    """Return copies of the Gamma and Dirichlet hyperparameters of `prior`."""
    return GammaDirichlet(
        prior.gamma_shape.copy(), prior.gamma_rate.copy(), prior.concentration.copy()
    )


def pack_target(data: PackedCounts, prior: Prior) -> GibbsTarget:
    """Return the kernels' representation of the posterior of `data` under `prior`."""
    return GibbsTarget(data, pack_prior(prior), prior.initial.copy(), prior.exchangeable)


def estimate_pass_cost(data: PackedCounts, n_states: int) -> int:
    """Return the cost of one sweep over `data`, in units of a few nanoseconds.

    Budgets use these units instead of elapsed time, so that a seed determines every result.
    """
    return (len(data.row) + 3 * len(data.y) + 30 * n_states) * n_states
