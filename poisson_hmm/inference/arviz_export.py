"""Export of posterior draws to ArviZ."""

from itertools import batched
from typing import Any

import numpy as np
lazy import arviz

from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import iter_channel_distributions, iter_count_distributions
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import ParameterSpec

# The pointwise log-likelihood is omitted if it would have more elements than this.
MAX_POINTWISE_SIZE = 50_000_000


def compute_pointwise_log_likelihood(observations: Observations, draws: Draws) -> np.ndarray:
    """Return log p(y_t | all other counts, draw), shape (draw, observed time).

    With channels, y_t is all the counts at time t.
    """
    values, spec = observations.counts.values, observations.spec
    compute_cavity = get_latent_model(spec).compute_cavity
    if spec.channels:
        terms = (x for _, _, x in iter_channel_distributions(observations, draws, compute_cavity))
        log_pmf = np.vstack([sum(chunk) for chunk in batched(terms, spec.n_channels, strict=True)])
    else:
        mixtures = iter_count_distributions(observations, draws, compute_cavity)
        log_pmf = np.vstack([mixture.log_pmf(np.nan_to_num(values)) for mixture in mixtures])
    return log_pmf[:, ~np.isnan(values)]


def to_arviz(
    observations: Observations, parameter_specs: tuple[ParameterSpec, ...], draws: Draws
) -> Any:
    """Return an ArviZ DataTree of `draws`, whose leading axes are (chain, draw)."""
    groups: dict[str, Any] = {
        "posterior": {
            parameter_spec.name: vars(draws)[parameter_spec.name]
            for parameter_spec in parameter_specs
        },
        "observed_data": {"counts": np.asarray(observations.counts)},
    }
    dims = {
        parameter_spec.name: [name for name, _ in parameter_spec.axes]
        for parameter_spec in parameter_specs
    }
    coords = {
        name: list(labels)
        for parameter_spec in parameter_specs
        for name, labels in parameter_spec.axes
    }
    shape = draws.rates.shape[:2]
    if np.prod(shape) * len(observations) <= MAX_POINTWISE_SIZE:
        log_likelihood = compute_pointwise_log_likelihood(observations, draws.select_draws())
        groups["log_likelihood"] = {"count": log_likelihood.reshape(*shape, -1)}
    dims |= {
        "counts": ["time", "channel"] if observations.spec.channels else ["time"],
        "count": ["observed"],
    }
    return arviz.from_dict(groups, coords=coords, dims=dims)
