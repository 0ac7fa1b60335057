"""Maximum likelihood for any model, from the modes of its posterior."""

from dataclasses import dataclass

import numpy as np

from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.optimize import maximize
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.markov import compute_stationary_gradient, stationary

Array = np.ndarray

TOLERANCE = 1e-5
INITIAL_DISTRIBUTION_ROUNDS, INITIAL_DISTRIBUTION_EM_STEPS = 3, 30


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The likelihood over the coordinates of `posterior`.

    An initial distribution that the model does not learn is fixed at `initial`, or at the
    stationary distribution if `initial` is None.
    """

    posterior: Posterior
    initial: Array | None

    def to_draws(self, theta: Array) -> Draws:
        """Convert unconstrained coordinates to named parameters."""
        draws = self.posterior.to_draws(theta)
        if "initial" not in vars(draws) or self.posterior.spec.learns_start:
            return draws
        distribution = stationary(draws.transition) if self.initial is None else self.initial
        return draws.replace_arrays(initial=np.broadcast_to(distribution, draws.rates.shape))

    @np.errstate(all="ignore")
    def compute_value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        """Return the log-likelihood (n_draws,) and its gradient (n_draws, n_parameters)."""
        posterior, log_likelihoods, gradients = self.posterior, [], []
        for chunk in posterior.observations.iter_chunks(
            self.to_draws(theta), posterior.likelihood_width
        ):
            chunk_gradients = posterior.latent_model.compute_gradients(
                posterior.observations, chunk
            )
            if self.initial is None and "initial" in vars(chunk):
                stationary_terms = map(
                    compute_stationary_gradient,
                    chunk.transition,
                    chunk_gradients.by_name["initial"],
                    strict=True,
                )
                chunk_gradients.by_name["transition"] += np.array(list(stationary_terms))
            log_likelihoods.append(chunk_gradients.log_likelihood)
            gradients.append(posterior.compute_likelihood_gradient(chunk, chunk_gradients))
        values = np.nan_to_num(
            np.concatenate(log_likelihoods), nan=-np.inf, posinf=-np.inf, neginf=-np.inf
        )
        return values, np.nan_to_num(np.vstack(gradients), posinf=0, neginf=0)


def _maximize_from_start(
    posterior: Posterior, theta: Array, initial: Array | None
) -> tuple[Draws, float]:
    """Maximize the `Likelihood` from `theta`. Return the estimate and its log-likelihood."""
    likelihood = Likelihood(posterior, initial)
    with np.errstate(all="ignore"):
        maximum = maximize(likelihood.compute_value_and_gradient, theta, TOLERANCE)
        best = likelihood.to_draws(maximum.theta[None])
    return best, float(
        posterior.latent_model.compute_log_likelihood(posterior.observations, best)[0]
    )


def draw_random_starts(
    posterior: Posterior, theta: Array, n_starts: int, rng: np.random.Generator
) -> Array:
    """Return `n_starts` copies of `theta`, with rates set from the counts at random times."""
    spec, counts = posterior.spec, posterior.observations.counts
    draws = posterior.to_draws(theta[None]).repeat_each(n_starts)
    times = np.sort(rng.choice(np.flatnonzero(~np.isnan(counts.values)), draws.rates.shape))
    scale = np.exp(posterior.observations.terms.compute_log_multiplier(draws[:1])[0, times, None])
    values = counts.channel_values[times] + 0.1
    rates = np.minimum(values / scale, 0.95) if spec.is_binomial else values / scale
    modal_rates = vars(draws)[spec.rate_name]
    rates = rates.reshape(modal_rates.shape)
    rates = np.where(np.isnan(rates), modal_rates, rates)  # where a channel is missing
    return posterior.to_coordinates(draws.replace_arrays(**{spec.rate_name: rates}))


def maximize_from_starts(
    posterior: Posterior, starts: list[Array], initial: Array | None, free_start: bool = False
) -> tuple[Draws, float]:
    """Return the best estimate from `starts`, as a single draw, and its log-likelihood.

    If `free_start`, the initial distribution is estimated too, beginning at `initial`.
    """
    best, log_likelihood = max(
        (_maximize_from_start(posterior, start, initial) for start in starts),
        key=lambda result: result[1],
    )
    for _ in range(INITIAL_DISTRIBUTION_ROUNDS if free_start and "initial" in vars(best) else 0):
        for _ in range(INITIAL_DISTRIBUTION_EM_STEPS):  # EM on the initial distribution only
            initial_counts = posterior.latent_model.compute_gradients(
                posterior.observations, best
            ).by_name["initial"]
            best = best.replace_arrays(initial=initial_counts / initial_counts.sum())
        best, log_likelihood = _maximize_from_start(
            posterior, posterior.to_coordinates(best)[0], best.initial[0]
        )
    return best, log_likelihood
