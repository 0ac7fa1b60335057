"""Blocked Gibbs sampling of Poisson channels that share a state."""

import numpy as np

from poisson_hmm.inference.conjugate.channel_em import ChannelProblem, search_optima
from poisson_hmm.inference.forward_backward import draw_batch_paths
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.kernels.poisson import MIN_RATE
from poisson_hmm.kernels.records import GammaDirichlet
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.prior import Prior
from poisson_hmm.progress import show_progress

Rng = np.random.Generator


def build_channel_problem(observations: Observations, learns_start: bool = False) -> ChannelProblem:
    """Return the problem of the conjugate model of `observations`."""
    scale = np.exp(observations.terms.offset)[None]
    return ChannelProblem(
        observations.channel_counts,
        scale,
        observations.bounds,
        observations.spec.n_states,
        None,
        learns_start,
    )


def draw_path_posteriors(
    problem: ChannelProblem, prior: Prior, draws: Draws, rng: Rng
) -> GammaDirichlet:
    """Draw a path for each of `draws`, and return the posterior of the parameters given each path.

    The Gamma arrays have shape (draw, state, channel).
    """
    n_draws, n_states = draws.rates.shape
    paths = draw_batch_paths(problem.pack_batch(draws), rng)
    indicators = (paths[:, None] == np.arange(n_states, dtype=np.uint8)[:, None]).astype(float)
    events, exposure = problem.data.compute_statistics(indicators, problem.scale)
    moves = paths[:, :-1] * n_states + paths[:, 1:]
    moves[:, problem.bounds[1:-1] - 1] = n_states**2  # no move joins two series
    move_counts = np.array(
        [np.bincount(row, minlength=n_states**2)[: n_states**2] for row in moves]
    )
    return GammaDirichlet(
        prior.gamma_shape[0] + events,
        prior.gamma_rate[0] / prior.get_channel_scales(events.shape[-1]) + exposure,
        prior.concentration + move_counts.reshape(n_draws, n_states, n_states),
    )


def draw_channel_parameters(distributions: GammaDirichlet, rng: Rng) -> dict[str, np.ndarray]:
    """Return one draw of `channel_rates` and `transition` from each of `distributions`."""
    rates = rng.standard_gamma(distributions.gamma_shape) / distributions.gamma_rate
    weights = rng.standard_gamma(distributions.concentration) + MIN_RATE
    return {
        "channel_rates": np.maximum(rates, MIN_RATE),
        "transition": weights / weights.sum(axis=-1, keepdims=True),
    }


class ChannelGibbsSampler:
    """Advances all chains together, so that each matrix product reads the counts once."""

    def __init__(self, observations: Observations, prior: Prior, n_chains: int, seed: int) -> None:
        self.spec, self.prior, (self.rng,) = observations.spec, prior, spawn_generators(seed, 1)
        self.problem = build_channel_problem(observations)
        optima, scores = search_optima(self.problem, None, self.rng)
        # Chains start in every optimum that could hold posterior mass, so R-hat compares them.
        is_plausible = scores >= scores[0] - 10 - 2 * self.spec.n_states
        self.current = optima[np.resize(np.flatnonzero(is_plausible), n_chains)]

    def advance(self, n_draws: int, thin: int) -> Draws:
        """Return the next `n_draws` of every chain, keeping every `thin`th sweep."""
        output = {
            name: np.empty((len(self.current), n_draws, *vars(self.current)[name].shape[1:]))
            for name in ("channel_rates", "transition")
        }
        with show_progress(f"Sampling the {self.spec.name}", n_draws) as report_progress:
            for draw in range(n_draws):
                for _ in range(thin):
                    posteriors = draw_path_posteriors(
                        self.problem, self.prior, self.current, self.rng
                    )
                    arrays = draw_channel_parameters(posteriors, self.rng)
                    self.current = self.spec.build_draws(self.prior, arrays)
                for name, array in output.items():
                    array[:, draw] = arrays[name]
                report_progress(1)
        return self.spec.build_draws(self.prior, output)

    def retune(self, draws: Draws) -> bool:
        """Return False: Gibbs sampling has no tuning parameters."""
        return False
