"""The information x'Gx of every candidate indicator column x, from one run of the smoother.

G is the inverse covariance of the data under the first draw of a state-space model. For t < s,
G[t, s] is minus the gain at t times the smoother's cross-covariance at s, propagated back to t.
"""

from poisson_hmm.kernels.compiler import inlined, vectorized_kernel
from poisson_hmm.kernels.records import Array
from poisson_hmm.kernels.state_space import Smoothed, StateSpace, apply_transposed_transition


@inlined
def _propagate_covariance(Z: Array, gain: Array, decay: Array, cross: Array) -> float:
    """Move `cross` (m, 1) back by one row, in place, and return that row's entry of G."""
    apply_transposed_transition(cross, decay)
    entry = 0.0
    for i in range(len(Z)):
        entry -= gain[i] * cross[i, 0]
    for i in range(len(Z)):
        cross[i, 0] += Z[i] * entry
    return entry


@vectorized_kernel
def compute_interval_information(
    model: StateSpace, gain: Array, smoothed: Smoothed, cross: Array, out: Array
) -> None:
    """Fill `out[t, k]` for the indicator of rows t to t + k. `cross` (m, 1) is memory."""
    for s in range(len(model.bounds) - 1):
        for last in range(model.bounds[s], model.bounds[s + 1]):
            for i in range(len(cross)):
                cross[i, 0] = smoothed.cross_covariance[0, last, i]
            increment = out[last, 0] = smoothed.precision[0, last]
            for k in range(1, min(out.shape[1], last - model.bounds[s] + 1)):
                t = last - k
                Z = model.loadings[t]
                increment += 2 * _propagate_covariance(Z, gain[0, t], model.decay[0], cross)
                out[t, k] = out[t, k - 1] + increment


@vectorized_kernel
def compute_tail_information(
    model: StateSpace, gain: Array, smoothed: Smoothed, pattern: Array, cross: Array, out: Array
) -> None:
    """Fill `out` so that its sum from row t to the end of a series is the information of the
    column that equals `pattern` over those rows. `cross` (m, 1) is memory.
    """
    for s in range(len(model.bounds) - 1):
        cross[:] = 0
        for t in range(model.bounds[s + 1] - 1, model.bounds[s] - 1, -1):
            entry = _propagate_covariance(model.loadings[t], gain[0, t], model.decay[0], cross)
            out[t] = pattern[t] * (pattern[t] * smoothed.precision[0, t] + 2 * entry)
            for i in range(len(cross)):
                cross[i, 0] += pattern[t] * smoothed.cross_covariance[0, t, i]


@vectorized_kernel
def subtract_explained_information(cumulative: Array, out: Array) -> None:
    """Subtract from `out[t, k]` the squared sums over rows t to t + k of all but the last column.

    `cumulative` (T + 1, c) holds the running sums of the columns.
    """
    for t in range(len(out)):
        for k in range(min(out.shape[1], len(out) - t)):
            explained = 0.0
            for j in range(cumulative.shape[1] - 1):
                difference = cumulative[t + k + 1, j] - cumulative[t, j]
                explained += difference * difference
            out[t, k] -= explained
