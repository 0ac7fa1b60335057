"""The forward-backward recursion for any emissions, with the kernels' memory allocated."""

import numpy as np

from poisson_hmm.kernels import batches
from poisson_hmm.kernels.records import allocate_emissions
from poisson_hmm.kernels.transitions import Transitions, TransitionTable
from poisson_hmm.model.chains import TransitionWeights

Array = np.ndarray


def pack_transitions(chain: TransitionWeights) -> Transitions:
    """Return the transitions of `chain` as the kernels take them."""
    if chain.row is None:
        return np.array(chain.transition, order="C")
    matrices = np.ascontiguousarray(chain.transition)
    minimum = matrices.reshape(len(matrices), -1).min(axis=1, keepdims=True)
    return TransitionTable(matrices, np.concatenate([chain.row[1:], chain.row[:1]]), minimum)


def pack_batch(
    log_emissions: Array, chain: TransitionWeights, row: Array, bounds: Array
) -> batches.EmissionBatch:
    """Pack `log_emissions` (draw, state, row) and `chain` into the kernels' input record."""
    n_states, n_rows = log_emissions.shape[1:]
    buffers = allocate_emissions(n_rows, n_states)
    initial, transition = np.array(chain.initial, order="C"), pack_transitions(chain)
    return batches.EmissionBatch(initial, transition, log_emissions, row, bounds, buffers)


def run_forward_backward(
    batch: batches.EmissionBatch, with_weights: bool = False, smoothed: bool = False
) -> tuple[Array, Array, Array]:
    """Return the log-likelihoods, state weights (draw, state, time) and transition counts.

    The weights are empty unless `with_weights`. They are probabilities if `smoothed`, and otherwise
    filtered log weights. The expected transition counts have the shape of the transitions, and are
    empty unless `smoothed`.
    """
    n_draws, n_states = batch.initial.shape
    n_times = len(batch.row) if with_weights else 0  # the kernel skips empty outputs
    log_likelihoods, weights = np.zeros(n_draws), np.empty((n_draws, n_states, n_times))
    is_table = isinstance(batch.Q, TransitionTable)
    matrix_shape = (batch.Q.matrices if is_table else batch.Q).shape[1:]
    transition_counts = np.zeros((n_draws if smoothed else 0, *matrix_shape))
    batches.marginalize_paths(
        batch,
        np.empty((n_times, n_states)),
        log_likelihoods,
        weights,
        smoothed,
        batch.Q._replace(matrices=transition_counts) if is_table else transition_counts,
    )
    return log_likelihoods, weights, transition_counts


def draw_batch_paths(batch: batches.EmissionBatch, rng: np.random.Generator) -> Array:
    """Draw a state path for each draw, by forward filtering and backward sampling: (draw, time)."""
    n_draws, n_states = batch.initial.shape
    paths = np.empty((n_draws, len(batch.row)), np.uint8)
    batches.draw_paths(batch, np.empty((len(batch.row), n_states)), rng, paths)
    return paths
