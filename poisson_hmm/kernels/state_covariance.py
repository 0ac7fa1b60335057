"""Products with V, the prior covariance over rows of the signal of a state-space model."""

from poisson_hmm.kernels.compiler import vectorized_kernel
from poisson_hmm.kernels.records import Array
from poisson_hmm.kernels.state_space import (
    CARRY,
    SHOCK,
    StateSpace,
    apply_transition,
    apply_transposed_transition,
)


@vectorized_kernel
def multiply_covariance(
    model: StateSpace, column: Array, state: Array, innovations: Array, out: Array
) -> None:
    """Fill `out` (n, T) with V @ `column`. `state` (m, 1) and `innovations` (T, m) are memory."""
    Z, m = model.loadings, len(state)
    for n in range(len(out)):
        decay = model.decay[n]
        for s in range(len(model.bounds) - 1):
            state[:] = 0
            for t in range(model.bounds[s + 1] - 1, model.bounds[s] - 1, -1):
                for i in range(m):
                    state[i, 0] += Z[t, i] * column[t]
                    innovations[t, i] = model.innovation_variance[n, i] * state[i, 0]
                innovations[t, SHOCK] *= model.shock_multiplier[n, t]
                apply_transposed_transition(state, decay)
            for i in range(m):
                state[i, 0] *= model.initial_variance[n, i]
            for t in range(model.bounds[s], model.bounds[s + 1]):
                apply_transition(state, decay)
                signal = 0.0
                for i in range(m):
                    state[i, 0] += innovations[t, i]
                    signal += Z[t, i] * state[i, 0]
                out[n, t] = signal


@vectorized_kernel
def sum_transient_forms(model: StateSpace, columns: Array, state: Array, out: Array) -> None:
    """Fill `out` (n,) with the sum of x'Vx over the `columns` x (T, c), for the transient's V.

    `state` (N_CORE_STATES, c) is memory.
    """
    for n in range(len(out)):
        total = 0.0
        for s in range(len(model.bounds) - 1):
            state[:] = 0
            for t in range(model.bounds[s + 1] - 1, model.bounds[s] - 1, -1):
                squares = 0.0
                for j in range(columns.shape[1]):
                    state[CARRY, j] += columns[t, j]
                    state[SHOCK, j] += columns[t, j]
                    squares += state[SHOCK, j] ** 2
                total += (
                    squares * model.innovation_variance[n, SHOCK] * model.shock_multiplier[n, t]
                )
                apply_transposed_transition(state, model.decay[n])
            for i in range(CARRY, SHOCK + 1):
                for j in range(columns.shape[1]):
                    total += model.initial_variance[n, i] * state[i, j] ** 2
        out[n] = total
