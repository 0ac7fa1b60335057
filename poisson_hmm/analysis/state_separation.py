"""The test of whether a model's states have distinct rates."""

import numpy as np
from scipy import special

from poisson_hmm.model.draws import Draws
from poisson_hmm.model.spec import ModelSpec

MIN_RATE_Z_SCORE = 2.0  # for one channel; more channels are tested at the same significance level


def has_indistinct_states(spec: ModelSpec, draws: Draws) -> bool:
    """Return whether `draws` leave two states with the same rate in every channel.

    States that follow one another in time are compared only with their neighbours. Fixed values
    define the states, so those of such a model are always distinct.
    """
    if spec.fixed:
        return False
    log_rates = np.log(vars(draws)[spec.rate_name]).reshape(*draws.rates.shape, -1)
    first, second = np.triu_indices(spec.n_states, 1)
    is_compared = (second == first + 1) | spec.latent_chain.is_recurrent
    gaps = log_rates[:, second[is_compared]] - log_rates[:, first[is_compared]]
    chi_square = (gaps.mean(axis=0) ** 2 / gaps.var(axis=0)).sum(axis=-1)
    threshold = special.chdtri(spec.n_channels, 2 * special.ndtr(-MIN_RATE_Z_SCORE))
    return bool(np.any(chi_square <= threshold))
