"""The Kalman filter and disturbance smoother of the structural model (Durbin and Koopman 2012).

The state has m entries: LEVEL, SLOPE, CARRY, SHOCK, and then the random walks of the seasonal
coefficients. The transient is CARRY + SHOCK, an AR(2). The recursions process c columns of data
at once, which share their gains, so that regression coefficients can be integrated out.
"""

from typing import NamedTuple

from poisson_hmm.kernels.compiler import inlined, vectorized_kernel
from poisson_hmm.kernels.records import Array

LEVEL, SLOPE, CARRY, SHOCK, N_CORE_STATES = range(5)


class StateSpace(NamedTuple):
    """The system matrices of n draws, over T rows. Series s is rows `bounds[s]:bounds[s + 1]`."""

    loadings: Array  # (T, m)
    bounds: Array
    decay: Array  # (n, 3): the autoregressive coefficients of SLOPE, CARRY and SHOCK
    innovation_variance: Array  # (n, m)
    initial_variance: Array  # (n, m), one step before each series' first row
    shock_multiplier: Array  # (n, T), of the innovation variance of SHOCK
    observation_variance: Array  # (n, T)


class Filtered(NamedTuple):
    """The filter's output. On input, `residuals` holds the data, and the last two the start."""

    residuals: Array  # (n, T, c): the one-step prediction errors
    gain: Array  # (n, T, m)
    signal_variance: Array  # (n, T): of the one-step prediction, without observation noise
    state_mean: Array  # (n, series, m, c), after each series' last row
    state_covariance: Array  # (n, series, m, m)


class Smoothed(NamedTuple):
    """The smoother's output, where G is the inverse covariance of the data.

    `state_score` and `state_information` have a row for each innovation and then one for each
    series' initial state. The score is that of the last column. The information is reduced by the
    squared scores of the other columns.
    """

    scores: Array  # (n, T, c): G times the data. On input, the weighted prediction errors.
    precision: Array  # (n, T): the diagonal of G. On input, that of each prediction error.
    cross_covariance: Array  # (n, T, m): between the scores of the state and of the observation
    state_score: Array  # (n, T + series, m)
    state_information: Array  # (n, T + series, m)


@inlined
def apply_transition(matrix: Array, decay: Array) -> None:
    """Multiply `matrix` (m, columns) by the transition matrix from the left, in place."""
    for j in range(matrix.shape[1]):
        matrix[LEVEL, j] += matrix[SLOPE, j]
        matrix[SLOPE, j] *= decay[0]
        matrix[CARRY, j] = decay[1] * (matrix[CARRY, j] + matrix[SHOCK, j])
        matrix[SHOCK, j] *= decay[2]


@inlined
def apply_transposed_transition(matrix: Array, decay: Array) -> None:
    """Multiply `matrix` (m, columns) by the transposed transition matrix, in place."""
    for j in range(matrix.shape[1]):
        matrix[SLOPE, j] = matrix[LEVEL, j] + decay[0] * matrix[SLOPE, j]
        matrix[CARRY, j] *= decay[1]
        matrix[SHOCK, j] = matrix[CARRY, j] + decay[2] * matrix[SHOCK, j]


@inlined
def _update_state(Z: Array, noise: float, a: Array, P: Array, v: Array, gain: Array) -> float:
    """Condition the state's mean `a` and covariance `P` on the row of data `v`, in place.

    Replaces `v` by its prediction errors, fills `gain`, and returns the predicted signal variance.
    """
    m, c = a.shape
    signal_variance = 0.0
    for i in range(m):
        z, covariance = Z[i], 0.0
        for j in range(m):
            covariance += P[i, j] * Z[j]
        gain[i] = covariance
        signal_variance += z * covariance
        for j in range(c):
            v[j] -= z * a[i, j]
    precision = 1 / (signal_variance + noise)
    for i in range(m):
        weight = gain[i] * precision
        for j in range(m):
            P[i, j] -= weight * gain[j]
        for j in range(c):
            a[i, j] += weight * v[j]
    for i in range(m):
        gain[i] *= precision
    return signal_variance


@vectorized_kernel
def run_filter(model: StateSpace, out: Filtered) -> None:
    """Run the Kalman filter for every draw and series, in place in `out`."""
    for n in range(len(model.decay)):
        decay = model.decay[n]
        for s in range(len(model.bounds) - 1):
            a, P = out.state_mean[n, s], out.state_covariance[n, s]
            for t in range(model.bounds[s], model.bounds[s + 1]):
                apply_transition(a, decay)
                apply_transition(P, decay)
                apply_transition(P.T, decay)
                for i in range(len(P)):
                    multiplier = model.shock_multiplier[n, t] if i == SHOCK else 1.0
                    P[i, i] += multiplier * model.innovation_variance[n, i]
                noise, v = model.observation_variance[n, t], out.residuals[n, t]
                out.signal_variance[n, t] = _update_state(
                    model.loadings[t], noise, a, P, v, out.gain[n, t]
                )


@inlined
def _update_scores(
    Z: Array, gain: Array, precision: float, r: Array, N: Array, u: Array, cross: Array
) -> float:
    """Add one row to the state's score `r` (m, c) and information `N` (m, m), in place.

    Replaces the weighted prediction errors `u` by the row's scores, fills `cross`, and returns
    the row's diagonal entry of G.
    """
    m, c = r.shape
    for i in range(m):
        weight, total = gain[i], 0.0
        for j in range(m):
            total += N[i, j] * gain[j]
        cross[i] = total
        precision += weight * total
        for j in range(c):
            u[j] -= weight * r[i, j]
    for i in range(m):
        z = Z[i]
        covariance = z * precision - cross[i]
        for j in range(m):
            N[i, j] += covariance * Z[j] - z * cross[j]
        for j in range(c):
            r[i, j] += z * u[j]
    for i in range(m):
        cross[i] = Z[i] * precision - cross[i]
    return precision


@vectorized_kernel
def run_smoother(model: StateSpace, gain: Array, out: Smoothed, r: Array, N: Array) -> None:
    """Run the disturbance smoother in place in `out`, with `r` (m, c) and `N` (m, m) as memory."""
    m, c = r.shape
    for n in range(len(model.decay)):
        decay = model.decay[n]
        for s in range(len(model.bounds) - 1):
            r[:], N[:] = 0, 0
            for t in range(model.bounds[s + 1] - 1, model.bounds[s] - 2, -1):
                row = t if t >= model.bounds[s] else len(model.loadings) + s
                if row == t:
                    u, cross = out.scores[n, t], out.cross_covariance[n, t]
                    out.precision[n, t] = _update_scores(
                        model.loadings[t], gain[n, t], out.precision[n, t], r, N, u, cross
                    )
                for i in range(m):
                    explained = 0.0
                    for j in range(c - 1):
                        explained += r[i, j] * r[i, j]
                    out.state_score[n, row, i] = r[i, c - 1]
                    out.state_information[n, row, i] = N[i, i] - explained
                apply_transposed_transition(r, decay)
                apply_transposed_transition(N, decay)
                apply_transposed_transition(N.T, decay)


@vectorized_kernel
def accumulate_states(decay: Array, bounds: Array, initial: Array, states: Array) -> None:
    """Replace the innovations in `states` (n, T, m) by the states that they lead to.

    `initial` (n, series, m, 1) holds the state before each series' first row, and is overwritten.
    """
    for n in range(len(decay)):
        for s in range(len(bounds) - 1):
            a = initial[n, s]
            for t in range(bounds[s], bounds[s + 1]):
                apply_transition(a, decay[n])
                for i in range(len(a)):
                    a[i, 0] += states[n, t, i]
                    states[n, t, i] = a[i, 0]
