"""The evidence of Poisson channels, by a bridge to a mixture of conjugate posteriors.

A proposal that is fitted to the draws needs more of them than there are, once there are hundreds of
rates. The posterior given a path needs no fitting, and many channels nearly determine the path.
"""

from dataclasses import dataclass

import numpy as np

from poisson_hmm.inference.conjugate.chains import select_distributions
from poisson_hmm.inference.conjugate.channel_gibbs import (
    build_channel_problem,
    draw_channel_parameters,
    draw_path_posteriors,
)
from poisson_hmm.inference.evidence_estimate import Evidence
from poisson_hmm.inference.importance_sampling import compute_log_mixture_density
from poisson_hmm.inference.marginalized import bridge_sampling
from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.kernels.records import GammaDirichlet
from poisson_hmm.model.draws import Draws

Array = np.ndarray

N_COMPONENTS = 200


@dataclass(frozen=True, eq=False)
class ConjugateMixture:
    """An equal mixture of `components`, as a distribution over the coordinates of `posterior`."""

    posterior: Posterior
    components: GammaDirichlet

    def draw_samples(self, n_draws: int, rng: np.random.Generator) -> Array:
        """Draw coordinates (n_draws, n_parameters)."""
        indices = rng.integers(len(self.components.concentration), size=n_draws)
        arrays = draw_channel_parameters(select_distributions(self.components, indices), rng)
        return self.posterior.to_coordinates(Draws(**arrays))

    def compute_log_density(self, theta: Array) -> Array:
        """Return the log density at `theta`, shape (n_draws,)."""
        draws, (shape, rate, concentration) = self.posterior.to_draws(theta), self.components
        rates = draws.channel_rates.reshape(len(theta), -1)
        log_density = compute_log_mixture_density(
            GammaDirichlet(
                shape.reshape(len(shape), -1), rate.reshape(len(rate), -1), concentration
            ),
            Draws(rates=rates, transition=draws.transition),
        )
        return log_density + np.log(rates).sum(axis=1) + np.log(draws.transition).sum(axis=(1, 2))


def estimate_channel_evidence(
    posterior: Posterior, chains: Array, tolerance: float, rng: np.random.Generator
) -> Evidence:
    """Estimate the log evidence from `chains` (chain, draw, parameter).

    The first half of each chain gives the paths of the mixture, and the second enters the bridge.
    """
    half, observations = chains.shape[1] // 2, posterior.observations
    if half < bridge_sampling.MIN_HELD_OUT_DRAWS:
        return bridge_sampling.NO_ESTIMATE
    sources = posterior.to_draws(chains[:, :half].reshape(-1, posterior.n_parameters))
    problem = build_channel_problem(observations)
    batches = [
        draw_path_posteriors(problem, posterior.prior, chunk, rng)
        for chunk in observations.iter_chunks(
            sources.select_draws(N_COMPONENTS), posterior.likelihood_width
        )
    ]
    mixture = ConjugateMixture(
        posterior, GammaDirichlet(*map(np.concatenate, zip(*batches, strict=True)))
    )
    return bridge_sampling.bridge_to_proposal(
        posterior, chains[:, half:], mixture, np.empty(0), tolerance, rng
    )
