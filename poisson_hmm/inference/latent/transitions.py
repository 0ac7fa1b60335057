"""Transition matrices that depend on covariates, by a multinomial logit against staying.

The move from i to j into time t has odds proportional to Q[i, j] exp(x[t] @ B[:, i, j]), where Q is
`draws.transition`, B is `draws.transition_coefficients`, and B[:, i, i] is 0.
"""

import numpy as np

from poisson_hmm.inference.observations import Observations
from poisson_hmm.kernels.transition_logit import fill_transition_matrices
from poisson_hmm.model.chains import TransitionWeights
from poisson_hmm.model.draws import Draws

Array = np.ndarray


def compute_transition_matrices(draws: Draws, design: Array) -> Array:
    """Return the matrix at each column of `design` (term, row), shape (draw, from, to, row)."""
    n_rows = design.shape[1]
    matrices = np.empty((*draws.transition.shape, n_rows))
    inputs = (
        np.array(x, order="C") for x in (draws.transition, draws.transition_coefficients, design)
    )
    fill_transition_matrices(*inputs, np.empty(n_rows), matrices)
    return matrices


def build_chain(observations: Observations, draws: Draws) -> TransitionWeights:
    """Return the weights of the first state and of the transitions at the times of the counts."""
    chain = observations.spec.latent_chain.get_transition_weights(draws)
    if observations.spec.transition_terms is None:
        return chain
    design, row = observations.transition_design
    return TransitionWeights(chain.initial, compute_transition_matrices(draws, design), row)


def build_future_matrices(observations: Observations, draws: Draws, horizon: int) -> Array:
    """Return the matrices of the moves into future steps, (draw, from, to, series, horizon)."""
    spec, counts = observations.spec, observations.counts
    shape = (counts.n_series, horizon)
    if spec.transition_terms is None:
        transition = spec.latent_chain.get_transition_weights(draws).transition
        return np.broadcast_to(transition[..., None, None], transition.shape + shape)
    if (design := observations.future_transition_design) is None:
        design = spec.transition_terms.build_future_terms(counts, np.ones(shape)).matrix
    return compute_transition_matrices(draws, design).reshape(draws.transition.shape + shape)


def compute_chain_gradients(
    observations: Observations,
    chain: TransitionWeights,
    initial_counts: Array,
    transition_counts: Array,
) -> dict[str, Array]:
    """Return the gradients of the chain's parameters, from the expected counts of its moves.

    `transition_counts` has the shape of `chain.transition`.
    """
    if chain.row is None:
        return observations.spec.latent_chain.map_to_parameters(initial_counts, transition_counts)
    residuals = transition_counts - chain.transition * transition_counts.sum(axis=2, keepdims=True)
    return {
        "initial": initial_counts,
        "transition": residuals.sum(axis=-1),
        "transition_coefficients": np.moveaxis(
            residuals @ observations.transition_design[0].T, -1, 1
        ),
    }
