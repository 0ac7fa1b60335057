"""The result types shared by the latent models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from poisson_hmm.inference.channel_counts import ChannelCounts
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.mixture import CountMixture
from poisson_hmm.model.spec import ModelSpec

# A normal log rate is approximated by Gamma components at Gauss-Hermite nodes, each with this
# fraction of its standard deviation.
N_LOGNORMAL_COMPONENTS, COMPONENT_SD_FRACTION = 7, 0.5
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(N_LOGNORMAL_COMPONENTS)
_WEIGHTS /= _WEIGHTS.sum()


class Gradients(NamedTuple):
    """The log-likelihood of each draw and its gradients.

    `by_name` covers the parameters of the rates, the chain and the family, each in the
    representation that its `ParameterSpec` expects. `score` (draw, row) is the gradient with
    respect to the log mean.
    """

    log_likelihood: np.ndarray
    by_name: dict[str, np.ndarray]
    score: np.ndarray


class ChannelSum(NamedTuple):
    """The state of each component of a `RateMixture`, and the channels that its rate sums."""

    states: np.ndarray  # (draw or 1, component, time or 1)
    is_counted: np.ndarray  # (channel, time or 1)

    def sum_channels(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` (draw, state, channel), giving shape (draw, component, time or 1)."""
        return np.take_along_axis(values @ self.is_counted, self.states, axis=1)

    def compute_binomial_arguments(
        self, spec: ModelSpec, draws: Draws, log_scale: np.ndarray, exposure: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the trials of the sum. The link applies to each channel by itself."""
        total: Any = 0.0
        for channel, is_counted in enumerate(self.is_counted):
            rates = np.take_along_axis(draws.channel_rates[..., channel, None], self.states, axis=1)
            means, trials = spec.to_emission_arguments(rates, draws, log_scale, exposure)
            total = total + is_counted * means
        return total, trials * self.is_counted.sum(axis=0)


class RateMixture(NamedTuple):
    """The rate at each time as a mixture. Arrays broadcast to (draw, component, time).

    A component is a point mass or, if `rate_cv` is set, a Gamma distribution with that coefficient
    of variation. With channels the rate is the sum that `channel_sum` describes.
    """

    weights: np.ndarray
    rates: np.ndarray
    rate_cv: Any = None
    channel_sum: Any = None  # a `ChannelSum`, with channels

    @classmethod
    def from_states(
        cls, weights: np.ndarray, draws: Draws, data: ChannelCounts | None = None
    ) -> RateMixture:
        """Return the mixture of the states' rates. Only the channels observed in `data` count."""
        if "channel_rates" not in vars(draws):
            return cls(weights, draws.rates[..., None])
        is_counted = np.ones((draws.channel_rates.shape[-1], 1))
        if data and len(data.weights) > 1:  # at a time with no count, all channels do
            is_counted = data.weights + ~data.weights.any(axis=0)
        channel_sum = ChannelSum(np.arange(draws.n_states)[None, :, None], is_counted)
        return cls(weights, draws.channel_rates @ is_counted, None, channel_sum)

    def select_states(self, states: np.ndarray) -> RateMixture:
        """Return the components `states` (draw or 1, component, time) of `from_states`' result."""
        return self._replace(
            rates=np.take_along_axis(self.rates, states, axis=1),
            channel_sum=self.channel_sum._replace(states=states) if self.channel_sum else None,
        )

    def select_channel(self, draws: Draws, channel_index: int) -> RateMixture:
        """Return this mixture of the states with the rates of one channel."""
        return RateMixture(self.weights, draws.channel_rates[..., channel_index, None])

    @classmethod
    def from_lognormal(
        cls, log_mean: np.ndarray, log_variance: np.ndarray, max_component_sd: float = np.inf
    ) -> RateMixture:
        """Approximate the rate whose log has this mean and variance, each of shape (draw, time)."""
        variance = log_variance[:, None]
        component_sd = np.minimum(COMPONENT_SD_FRACTION * np.sqrt(variance), max_component_sd)
        offsets = np.sqrt(variance - component_sd**2) * _NODES[:, None] + component_sd**2 / 2
        rates = np.exp(log_mean[:, None] + offsets)
        return cls(_WEIGHTS[None, :, None], rates, np.sqrt(np.expm1(component_sd**2)))

    @classmethod
    def concatenate_draws(cls, mixtures: Sequence[RateMixture]) -> RateMixture:
        """Concatenate `mixtures` along the draw axis. They must have equal `channel_sum`s."""

        def stack_field(field: str) -> Any:
            arrays = [(getattr(mixture, field), len(mixture.rates)) for mixture in mixtures]
            if arrays[0][0] is None:
                return None
            return np.vstack(
                [np.broadcast_to(array, (n_draws, *array.shape[1:])) for array, n_draws in arrays]
            )

        weights, rates, rate_cv = map(stack_field, ("weights", "rates", "rate_cv"))
        return cls(weights, rates, rate_cv, mixtures[0].channel_sum)

    def to_count_mixture(
        self,
        spec: ModelSpec,
        draws: Draws,
        log_scale: np.ndarray,
        exposure: np.ndarray | None = None,
    ) -> CountMixture:
        """Return the distribution of the counts, with arrays of shape (draw, time, component).

        Binomial counts need the `exposure` (time,). A sum over channels is exact for the Poisson
        and quasi-Poisson families. Otherwise it is the negative binomial with the same mean and
        variance or, for binomial counts, the binomial with the same mean and all the trials.
        """
        family, channel_sum = spec.family, self.channel_sum
        if channel_sum is None or family in ("poisson", "quasi-poisson"):
            means, parameter = spec.to_emission_arguments(self.rates, draws, log_scale, exposure)
        elif spec.is_binomial:
            means, parameter = channel_sum.compute_binomial_arguments(
                spec, draws, log_scale, exposure
            )
        else:
            # The sum has the variance of `n_copies` independent counts with equal rates.
            squares = channel_sum.sum_channels(draws.channel_rates**2)
            n_copies = np.maximum(self.rates**2 / np.maximum(squares, 1e-300), 1)
            rates = self.rates / n_copies
            means, parameter = spec.to_emission_arguments(rates, draws, log_scale, exposure)
            mean, variance = spec.emission_family.compute_moments(means, parameter, None)
            means = n_copies * mean
            squared_cv = (variance - mean) / np.maximum(means * mean, 1e-300)
            family, parameter = "negative-binomial", np.sqrt(squared_cv.clip(0))
        parameter, rate_cv = (
            x if x is None else x.swapaxes(1, 2) for x in (parameter, self.rate_cv)
        )
        return CountMixture(
            self.weights.swapaxes(1, 2), means.swapaxes(1, 2), family, parameter, rate_cv
        )


class MovingLevel(NamedTuple):
    """A usual level that is a latent path, averaged over the posterior. Arrays are (time,)."""

    means: np.ndarray  # the usual counts
    fitted: np.ndarray  # the usual counts times the transient and the episodes
    distribution: CountMixture  # of each count at the usual level
    log_season_walk: np.ndarray  # the evolving part of the season


class UsualLevel(NamedTuple):
    """For each time, the usual state and the probabilities that the rate is above and below it.

    A probability is 0 where the difference is too uncertain to report. `common_states` lists the
    components of a mixture that are jointly usual, if there are several. The structural model has
    no usual state, and gives its `moving_level`. With channels, `channel_counts` tells which are
    observed at each time.
    """

    state: np.ndarray
    probability_above: np.ndarray
    probability_below: np.ndarray
    common_states: tuple[int, ...] = ()
    moving_level: MovingLevel | None = None
    channel_counts: ChannelCounts | None = None

    def to_rate_mixture(self, draws: Draws) -> RateMixture:
        """Return the distribution of the rate at each time in the absence of departures."""
        states, weights = self.state[None], np.ones((1, 1, 1))
        if self.common_states:
            states = np.repeat(np.array(self.common_states)[:, None], len(self.state), axis=1)
            weights = draws.shares[:, self.common_states, None]
        mixture = RateMixture.from_states(
            weights / weights.sum(axis=1, keepdims=True), draws, self.channel_counts
        )
        return mixture.select_states(states[None])

    @classmethod
    def from_state_probabilities(
        cls, state: np.ndarray, probability: np.ndarray, rates: np.ndarray
    ) -> UsualLevel:
        """Construct from the usual `state`, `probability` (time, state) and typical `rates`."""
        rate_differences = rates - rates[state][:, None]
        above, below = (
            (probability * mask).sum(axis=1)
            for mask in (rate_differences > 0, rate_differences < 0)
        )
        return cls(state, above, below)
