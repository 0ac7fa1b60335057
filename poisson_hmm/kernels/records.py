"""Named tuples of arrays that the kernels take as arguments."""

from typing import NamedTuple

import numpy as np

Array = np.ndarray


class PackedCounts(NamedTuple):
    """Deduplicated counts: equal observations share a row, so their emissions are computed once.

    Time t has `y[row[t]]` events in `exposure[row[t]]`. A missing count is zero events in zero
    exposure, which has likelihood 1 in every state. Rows are in order of first appearance.
    """

    y: Array  # (rows,)
    exposure: Array  # (rows,)
    log_constant: Array  # (rows,) the parameter-free term of the log probability
    row: Array  # (T,) unsigned
    bounds: Array  # (series + 1,) series s is the times bounds[s] <= t < bounds[s + 1]


class Emissions(NamedTuple):
    """p(observation | state), for each row of the data."""

    log: Array  # (rows, K)
    max_log: Array  # (rows,) the largest entry in each row of `log`
    scaled: Array  # (rows, K) exp(log - max_log)


class SufficientStatistics(NamedTuple):
    """The sufficient statistics of a path, or their expectations."""

    events: Array  # (K,) total count in each state
    exposure: Array  # (K,) total exposure in each state
    initial_counts: Array  # (K,) number of series that start in each state
    transition_counts: Array  # (K, K) indexed by (from, to)


class GammaDirichlet(NamedTuple):
    """Gamma rates and Dirichlet rows of Q: a prior, or the posterior given a path.

    Leading axes, if there are any, index a batch of distributions.
    """

    gamma_shape: Array  # (K,)
    gamma_rate: Array  # (K,)
    concentration: Array  # (K, K)


class GibbsTarget(NamedTuple):
    """The posterior distribution that the Gibbs sweeps sample."""

    data: PackedCounts
    prior: GammaDirichlet
    initial: Array  # (K,) the distribution of each series' first state, which is not learned
    exchangeable: bool  # whether `prior` and `initial` are invariant to label permutations


class Workspace(NamedTuple):
    """Preallocated buffers for one thread's passes over the data."""

    emissions: Emissions
    probability: Array  # (T, K) filtered or smoothed
    path: Array  # (T,) unsigned
    statistics: SufficientStatistics
    pinned: SufficientStatistics  # `pinned` and `proposal` are buffers for `permute_labels`
    proposal: SufficientStatistics


def allocate_statistics(K: int) -> SufficientStatistics:
    """Return zeroed sufficient statistics for `K` states."""
    return SufficientStatistics(np.zeros(K), np.zeros(K), np.zeros(K), np.zeros((K, K)))


def allocate_emissions(n_rows: int, K: int) -> Emissions:
    """Return uninitialized emissions of `K` states at `n_rows` rows."""
    return Emissions(np.empty((n_rows, K)), np.empty(n_rows), np.empty((n_rows, K)))


def allocate_workspace(data: PackedCounts, K: int) -> Workspace:
    """Return a `Workspace` for `data` and `K` states."""
    T, emissions = len(data.row), allocate_emissions(len(data.y), K)
    statistics = allocate_statistics(K), allocate_statistics(K), allocate_statistics(K)
    return Workspace(emissions, np.empty((T, K)), np.zeros(T, np.uint8), *statistics)
