"""Poisson emissions, sufficient statistics and conjugate updates."""

import math
from collections.abc import Sized

import numpy as np
from numpy.random import Generator

from poisson_hmm.kernels.compiler import allocate_scratch, helper, inlined, kernel, unrolled
from poisson_hmm.kernels.exponential import exponentiate_negated
from poisson_hmm.kernels.random import draw_dirichlet
from poisson_hmm.kernels.records import (
    Array,
    Emissions,
    GammaDirichlet,
    PackedCounts,
    SufficientStatistics,
)

# A Gamma draw with a tiny shape can underflow to zero, which would rule out a positive count.
MIN_RATE = 1e-300
# From this y, Stirling's series equals log y! to rounding, and is several times faster than lgamma.
STIRLING_THRESHOLD = 256
LOG_FACTORIALS = np.array([math.lgamma(y + 1) for y in range(STIRLING_THRESHOLD)])


@kernel
def index_unique_counts(values: Array, hash_table: Array, row: Array, unique_counts: Array) -> int:
    """Fill `unique_counts` with `values` in order of first appearance, and return their number.

    `row` (T,) receives each time's index in `unique_counts`. A missing count is stored as -1.
    `hash_table` must be zeros, with a power-of-two length. It holds one row per bucket, so counts
    that collide may be listed more than once.
    """
    n_rows = 0
    for t in range(len(values)):
        y = -1.0 if math.isnan(values[t]) else values[t]
        bucket = int(y) & (len(hash_table) - 1)
        if hash_table[bucket] == 0 or unique_counts[hash_table[bucket] - 1] != y:
            unique_counts[n_rows] = y
            n_rows += 1
            hash_table[bucket] = n_rows
        row[t] = hash_table[bucket] - 1
    return n_rows


@inlined
def _compute_log_factorial(y: float) -> float:
    if y < STIRLING_THRESHOLD:  # a count that is scaled for initialization may be fractional
        return LOG_FACTORIALS[int(y)] if y == int(y) else math.lgamma(y + 1)
    series = (1 / 12 - 1 / (360 * y * y)) / y
    return (y + 0.5) * math.log(y) - y + math.log(2 * math.pi) / 2 + series


@kernel
def finalize_rows(y: Array, exposure: Array, log_constant: Array) -> None:
    """Set missing counts (-1) to zero events in zero exposure, and fill `log_constant`."""
    for r in range(len(y)):
        if y[r] < 0:
            y[r] = exposure[r] = 0.0
        exposure_term = y[r] * math.log(exposure[r]) if y[r] > 0 and exposure[r] != 1 else 0.0
        log_constant[r] = exposure_term - _compute_log_factorial(y[r])


@inlined
def _compute_log_pmf(data: PackedCounts, r: int, rate: float, log_rate: float) -> float:
    """Return the Poisson log probability of row `r` of `data` at `rate`."""
    rate_term = data.y[r] * log_rate if data.y[r] > 0 else 0.0
    return rate_term - rate * data.exposure[r] + data.log_constant[r]


@helper
def fill_log_emissions(data: PackedCounts, rates: Array, log_emission: Array) -> None:
    """Fill `log_emission` (rows, K) with log Poisson(y | rate * exposure)."""
    for k in range(len(rates)):
        log_rate = math.log(rates[k])
        for r in range(len(data.y)):
            log_emission[r, k] = _compute_log_pmf(data, r, rates[k], log_rate)


@unrolled
def fill_emissions(states: Sized, data: PackedCounts, rates: Array, emissions: Emissions) -> None:
    """Fill `emissions` for `rates` (K,), in log space and scaled by each row's maximum."""
    K = len(states)
    log_rates, log_pmf = allocate_scratch(), allocate_scratch()
    for k in range(K):
        log_rates[k] = math.log(rates[k])
    for r in range(len(data.y)):
        max_log = -math.inf
        for k in range(K):
            log_pmf[k] = _compute_log_pmf(data, r, rates[k], log_rates[k])
            max_log = max(max_log, log_pmf[k])
        emissions.max_log[r] = max_log
        for k in range(K):
            emissions.log[r, k] = log_pmf[k]
            emissions.scaled[r, k] = max_log - log_pmf[k]
    exponentiate_negated(emissions.scaled.reshape(-1))


@helper
def reset_statistics(statistics: SufficientStatistics) -> None:
    """Set every field of `statistics` to zero."""
    for k in range(len(statistics.events)):
        statistics.events[k] = statistics.exposure[k] = statistics.initial_counts[k] = 0.0
        for j in range(len(statistics.events)):
            statistics.transition_counts[k, j] = 0.0


@helper
def accumulate_path_statistics(
    data: PackedCounts, row: Array, path: Array, statistics: SufficientStatistics
) -> None:
    """Add the sufficient statistics of one series' `path`, one run of equal states at a time."""
    statistics.initial_counts[path[0]] += 1
    events = exposure = self_transitions = 0.0
    last_index = len(path) - 1
    for t in range(len(path)):
        z = path[t]
        events += data.y[row[t]]
        exposure += data.exposure[row[t]]
        if t < last_index and path[t + 1] == z:
            self_transitions += 1
            continue
        statistics.events[z] += events
        statistics.exposure[z] += exposure
        statistics.transition_counts[z, z] += self_transitions
        if t < last_index:
            statistics.transition_counts[z, path[t + 1]] += 1
        events = exposure = self_transitions = 0.0


@unrolled
def accumulate_expected_statistics(
    states: Sized, data: PackedCounts, row: Array, smoothed: Array, statistics: SufficientStatistics
) -> None:
    """Add one series' expected events, exposure and initial counts, given `smoothed` (T, K)."""
    K = len(states)
    events, exposure = allocate_scratch(), allocate_scratch()
    for k in range(K):
        events[k] = exposure[k] = 0.0
    for t in range(len(row)):
        for k in range(K):
            events[k] += smoothed[t, k] * data.y[row[t]]
            exposure[k] += smoothed[t, k] * data.exposure[row[t]]
    for k in range(K):
        statistics.events[k] += events[k]
        statistics.exposure[k] += exposure[k]
        statistics.initial_counts[k] += smoothed[0, k]


@helper
def draw_parameters(
    prior: GammaDirichlet, statistics: SufficientStatistics, rng: Generator, rates: Array, Q: Array
) -> None:
    """Draw `rates` and `Q` in place from their conjugate posteriors given `statistics`."""
    K = len(rates)
    for k in range(K):
        gamma = rng.standard_gamma(prior.gamma_shape[k] + statistics.events[k])
        rates[k] = max(gamma / (prior.gamma_rate[k] + statistics.exposure[k]), MIN_RATE)
        for j in range(K):
            Q[k, j] = prior.concentration[k, j] + statistics.transition_counts[k, j]
        draw_dirichlet(Q[k], rng)


@helper
def compute_log_joint(
    prior: GammaDirichlet, initial: Array, statistics: SufficientStatistics
) -> float:
    """Return log p(y, z) with the rates and Q marginalized, up to a term independent of z."""
    K = len(initial)
    log_probability = 0.0
    for k in range(K):
        shape = prior.gamma_shape[k] + statistics.events[k]
        log_probability += math.lgamma(shape) - shape * math.log(
            prior.gamma_rate[k] + statistics.exposure[k]
        )
        row_total = 0.0
        for j in range(K):
            concentration = prior.concentration[k, j] + statistics.transition_counts[k, j]
            log_probability += math.lgamma(concentration)
            row_total += concentration
        log_probability -= math.lgamma(row_total)
        if statistics.initial_counts[k] > 0:
            log_probability += statistics.initial_counts[k] * math.log(initial[k])
    return log_probability
