"""Recursions for latent rates without a transition matrix: AR(1) and jump processes."""

from poisson_hmm.kernels.compiler import kernel
from poisson_hmm.kernels.records import Array


@kernel
def predict_ar1_states(
    precision: Array,
    precision_mean: Array,
    persistence: Array,
    sd: Array,
    bounds: Array,
    backwards: bool,
    mean: Array,
    variance: Array,
) -> None:
    """Run the Kalman filter for a zero-mean stationary AR(1) process x, for n draws.

    Time t multiplies the density by exp(precision_mean x - precision x² / 2). Fills the `mean` and
    `variance` of x_t given the earlier times or, if `backwards`, the later ones, since the process
    is reversible. `persistence` and `sd` are (n,); the other float arrays are (n, T).
    """
    for draw in range(len(sd)):
        phi = persistence[draw]
        innovation_variance = sd[draw] ** 2 * (1 - phi) * (1 + phi)
        for series in range(len(bounds) - 1):
            state_mean, state_variance = 0.0, sd[draw] ** 2
            for step in range(bounds[series + 1] - bounds[series]):
                t = bounds[series + 1] - 1 - step if backwards else bounds[series] + step
                mean[draw, t], variance[draw, t] = state_mean, state_variance
                shrinkage = phi / (1 + precision[draw, t] * state_variance)
                state_mean = shrinkage * (state_mean + state_variance * precision_mean[draw, t])
                state_variance = shrinkage * phi * state_variance + innovation_variance


@kernel
def apply_backward_recurrence(values: Array, gain: Array) -> None:
    """Apply values[t] += gain[t] * values[t + 1] from the last t to the first. Both are (n, T)."""
    for draw in range(len(values)):
        for t in range(values.shape[1] - 2, -1, -1):
            values[draw, t] += gain[draw, t] * values[draw, t + 1]


@kernel
def filter_jumps(jump_distribution: Array, hazard: float, bounds: Array, weights: Array) -> None:
    """Overwrite the likelihoods `weights` (n, rates, T) with P(rate at t | y_1..t).

    Each series starts at rate index 0. At each step, with probability `hazard`, it jumps to an
    index drawn from `jump_distribution` (rates,).
    """
    for draw in range(len(weights)):
        for series in range(len(bounds) - 1):
            for t in range(bounds[series], bounds[series + 1]):
                total = 0.0
                for k in range(len(jump_distribution)):
                    previous = weights[draw, k, t - 1] if t > bounds[series] else 1.0 * (k == 0)
                    weights[draw, k, t] *= (1 - hazard) * previous + hazard * jump_distribution[k]
                    total += weights[draw, k, t]
                for k in range(len(jump_distribution)):
                    weights[draw, k, t] /= total
