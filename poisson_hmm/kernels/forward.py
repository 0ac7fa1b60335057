"""The forward recursion: the likelihood, and P(z_t | y_1..t) up to a factor at each time."""

import math
from collections.abc import Sized

from poisson_hmm.kernels.compiler import allocate_scratch, helper, inlined
from poisson_hmm.kernels.exponential import EXP_UNDERFLOW
from poisson_hmm.kernels.records import Array, Emissions
from poisson_hmm.kernels.transitions import (
    Transitions,
    get_entry,
    get_minimum,
    is_time_varying,
    unrolled_if_constant,
)

# The scaled pass keeps the total weight above RESCALE_THRESHOLD. If no entry of Q is below
# MIN_SCALED_TRANSITION, one step leaves it above MIN_SAFE_WEIGHT, and any term that underflows
# (below 1e-307) is under 1e-57 of each state's weight. Otherwise the pass runs in log space.
RESCALE_THRESHOLD = 1e-50
MIN_SCALED_TRANSITION = 1e-100
MIN_SAFE_WEIGHT = RESCALE_THRESHOLD * MIN_SCALED_TRANSITION
# For x above this, 1 + exp(-x) rounds to 1.
NEGLIGIBLE_LOG_RATIO = 37.0


@inlined
def exponentiate_weights(K: int, weights: Array) -> tuple[float, float]:
    """Replace log `weights` by exp(weights - max). Return the max and the sum of the results."""
    max_log, total = -math.inf, 0.0
    for k in range(K):
        max_log = max(max_log, weights[k])
    for k in range(K):
        log_ratio = max_log - weights[k]
        weights[k] = (
            1.0 if log_ratio == 0 else math.exp(-log_ratio) if log_ratio < EXP_UNDERFLOW else 0.0
        )
        total += weights[k]
    return max_log, total


@unrolled_if_constant
def _run_scaled_pass(
    states: Sized, initial: Array, Q: Transitions, emissions: Emissions, row: Array, filtered: Array
) -> float:
    """Return one series' log-likelihood by the scaled recursion, or NaN if that would underflow."""
    K = len(states)
    predicted, current = allocate_scratch(), allocate_scratch()
    for k in range(K):
        predicted[k] = initial[k]
    log_scale, total = 0.0, 1.0
    for t in range(len(row)):
        total = 0.0
        for k in range(K):
            current[k] = predicted[k] * emissions.scaled[row[t], k]
            total += current[k]
        log_scale += emissions.max_log[row[t]]
        if total < RESCALE_THRESHOLD:
            if total < MIN_SAFE_WEIGHT:  # `initial` excludes every state that fits the first count
                return math.nan
            for k in range(K):
                current[k] /= total
            log_scale += math.log(total)
            total = 1.0
        for j in range(K):
            # Two partial sums shorten the chain of dependent operations. LLVM drops the -0.0.
            even = odd = -0.0
            for i in range(K):
                if i % 2:
                    odd += current[i] * get_entry(Q, t, i, j)
                else:
                    even += current[i] * get_entry(Q, t, i, j)
            predicted[j] = even + odd
        if len(filtered):
            for k in range(K):
                filtered[t, k] = current[k]
    return log_scale + math.log(total)


@inlined
def _add_logs(a: float, b: float) -> float:
    """Return log(exp(a) + exp(b)), skipping the exponential if one term is below rounding error."""
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - NEGLIGIBLE_LOG_RATIO else high


@helper
def _run_log_pass(
    initial: Array, Q: Transitions, emissions: Emissions, row: Array, filtered: Array
) -> float:
    """Return one series' log-likelihood by the log-space recursion. Zeros in Q are cheap."""
    K = len(initial)
    predicted, current, log_Q = allocate_scratch(), allocate_scratch(), allocate_scratch()
    for i in range(K):
        predicted[i] = math.log(initial[i])
    log_scale = 0.0
    for t in range(len(row)):
        if t == 0 or is_time_varying(Q):
            for i in range(K):
                for j in range(K):
                    log_Q[i * K + j] = math.log(get_entry(Q, t, i, j))
        max_log = -math.inf
        for k in range(K):
            current[k] = predicted[k] + emissions.log[row[t], k]
            max_log = max(max_log, current[k])
        if max_log == -math.inf:
            return -math.inf
        log_scale += max_log
        for j in range(K):
            weight = -math.inf
            for i in range(K):
                weight = _add_logs(weight, current[i] + log_Q[i * K + j])
            predicted[j] = weight - max_log
        for k in range(K):
            current[k] -= max_log
            if len(filtered):
                filtered[t, k] = current[k]
    return log_scale + math.log(exponentiate_weights(K, current)[1])


@helper
def run_forward_pass(
    initial: Array, Q: Transitions, emissions: Emissions, row: Array, filtered: Array
) -> tuple[float, bool]:
    """Fill `filtered` (T, K) with one series' unnormalized filtered weights, unless it is empty.

    Returns the log-likelihood, and whether `filtered` is in log space.
    """
    K = len(initial)
    if get_minimum(Q) >= MIN_SCALED_TRANSITION:
        log_likelihood = _run_scaled_pass(K, initial, Q, emissions, row, filtered)
        if not math.isnan(log_likelihood):
            return log_likelihood, False
    return _run_log_pass(initial, Q, emissions, row, filtered), True


@inlined
def load_filtered_weights(
    K: int, filtered: Array, t: int, in_log_space: bool, weights: Array
) -> float:
    """Fill `weights` in proportion to P(z_t | y_1..t), and return their sum."""
    total = 0.0
    for k in range(K):
        weights[k] = math.exp(filtered[t, k]) if in_log_space else filtered[t, k]
        total += weights[k]
    return total


@helper
def normalize_filtered(filtered: Array, in_log_space: bool) -> None:
    """Convert `filtered` (T, K) from `run_forward_pass` to P(z_t | y_1..t) in place."""
    T, K = filtered.shape
    weights = allocate_scratch()
    for t in range(T):
        total = load_filtered_weights(K, filtered, t, in_log_space, weights)
        for k in range(K):
            filtered[t, k] = weights[k] / total
