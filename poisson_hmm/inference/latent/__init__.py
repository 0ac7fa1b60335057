"""Inference on the latent path given the parameters, with one module for each latent model."""

from typing import Protocol

import numpy as np

from poisson_hmm.inference.latent import ar1, markov, segments, structural
from poisson_hmm.inference.latent.results import Gradients, RateMixture, UsualLevel
from poisson_hmm.inference.observations import Observations
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray
Rng = np.random.Generator


class LatentModel(Protocol):
    """The interface of each module. `draws` is flat, and results have a leading draw axis."""

    def get_likelihood_width(self, spec: ModelSpec) -> int:
        """Return the array elements per draw and time step that the likelihood needs."""

    def get_filter_width(self, spec: ModelSpec) -> int:
        """Return the same as `get_likelihood_width`, for filtering and forecasting."""

    def compute_log_likelihood(self, observations: Observations, draws: Draws) -> Array:
        """Return the log-likelihood with the path marginalized, shape (draw,)."""

    def compute_cavity(self, observations: Observations, draws: Draws) -> RateMixture:
        """Return the distribution of the rate at each time given the counts at all other times."""

    def predict_one_step(self, observations: Observations, draws: Draws) -> RateMixture:
        """Return the distribution of the rate at each time given the earlier counts."""

    def forecast_latent(
        self, observations: Observations, draws: Draws, horizon: int
    ) -> RateMixture:
        """Return the rate's distribution at the next `horizon` steps, concatenated over series."""

    def draw_paths(self, observations: Observations, draws: Draws, rng: Rng) -> Array:
        """Draw posterior paths (draw, time): state indices from 0, or rates for a drift."""

    def simulate_paths(
        self, observations: Observations, draws: Draws, rng: Rng
    ) -> tuple[Array, Array]:
        """Draw paths from the prior. Return them and their rates, each (draw, time).

        With channels, the rates here and in `simulate_future_rates` are (draw, channel, time).
        """

    def simulate_future_rates(
        self, observations: Observations, draws: Draws, horizon: int, n_copies: int, rng: Rng
    ) -> Array:
        """Draw joint paths of the rate over the steps of `forecast_latent`.

        Each draw has `n_copies` consecutive rows.
        """

    def compute_usual_level(
        self, observations: Observations, draws: Draws, probability: Array
    ) -> UsualLevel:
        """Return the usual state at each time, and the probabilities of departing from it.

        `probability` (time, component) is the mean over draws of the weights of `smooth_latent`.
        """


class RateModel(LatentModel, Protocol):
    """A latent model whose parameters are all sampled, the baseline's coefficients included."""

    def guess_initial_values(
        self, observations: Observations, unit_rate_means: Array, rng: Rng
    ) -> dict[str, Array]:
        """Return candidate values of the rates and the chain's parameters, by name.

        `unit_rate_means`, shape (time,), is the mean of each count at a rate of 1.
        """

    def compute_gradients(self, observations: Observations, draws: Draws) -> Gradients:
        """Return the log-likelihood of each draw and its gradients."""

    def smooth_latent(self, observations: Observations, draws: Draws) -> RateMixture:
        """Return the distribution of the rate at each time given all counts."""

    def filter_latent(self, observations: Observations, draws: Draws) -> RateMixture:
        """Return the distribution of the rate at each time t given the counts up to and at t.

        The leading components are the discrete states, if any, in order.
        """


_RATE_MODELS: dict[str, RateModel] = {"markov": markov, "segments": segments, "ar1": ar1}


def get_rate_model(spec: ModelSpec) -> RateModel:
    """Return the module that implements the latent model of `spec`, which is not structural."""
    return _RATE_MODELS[spec.latent_chain.latent_type]


def get_latent_model(spec: ModelSpec) -> LatentModel:
    """Return the module that implements the latent model of `spec`."""
    return structural if spec.structure else get_rate_model(spec)
