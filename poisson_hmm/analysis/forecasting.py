"""Predictive distributions of future counts and states."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poisson_hmm.analysis.status import MAX_INCOMPLETE_STEPS, find_suspect_rows, rank_series
from poisson_hmm.data.counts import Counts, coerce_to_counts, get_exposure
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.inference.count_validation import build_zero_likelihood_error
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.latent.results import RateMixture
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import choose_draw_count
from poisson_hmm.inference.structural.conditional import get_conditional
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.limits import MAX_COUNT, MAX_SIMULATED_MEAN, InputError, validate_integer
from poisson_hmm.model.baseline import Terms, count_future_covariate_steps
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.mixture import CountMixture
from poisson_hmm.model.parameters import validate_parameter_source
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.validation import validate_array, validate_level
from poisson_hmm.progress import show_progress

MAX_ROWS = 200_000  # the horizon times the number of series
DEFAULT_HORIZON = 12  # steps
MAX_SHORT_PERIOD = 24  # steps at most: a day of hours is short, and a year of weeks is not
MAX_DEFAULT_ROWS = 20_000  # over all the series, so that many series stay quick
QUANTILE_LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
SIMULATION_BUDGET = 4e6  # counts simulated for one `Total`
MEAN_TRUNCATION_TAIL = 0.001  # a tail probability that no table or plot shows


def _evaluate_at_values(function: Callable[[float], np.ndarray], values: np.ndarray) -> np.ndarray:
    """Apply `function`, which returns shape (n_rows,), to each value: (n_rows, *values.shape)."""
    return np.transpose([function(value) for value in values.flat]).reshape(-1, *values.shape)


def simulate_future_means(
    observations: Observations, draws: Draws, terms: Terms, n_paths: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield chunks of at least `n_paths` joint paths: their means and counts, each (path, row).

    With channels, both are (path, channel, row). `terms` is the baseline at the steps after each
    series' end.
    """
    spec, latent_model = observations.spec, get_latent_model(observations.spec)
    horizon, n_copies = (
        len(terms.offset) // observations.counts.n_series,
        math.ceil(n_paths / len(draws)),
    )
    for chunk in observations.iter_chunks(draws, latent_model.get_filter_width(spec)):
        rates = latent_model.simulate_future_rates(observations, chunk, horizon, n_copies, rng)
        repeated = chunk.repeat_each(n_copies)
        log_scale = terms.compute_log_multiplier(repeated)
        means, emission_parameter = spec.to_emission_arguments(
            rates, repeated, log_scale, terms.exposure
        )
        yield means, spec.emission_family.sample_counts(means, emission_parameter, rng)


class Scenario(NamedTuple):
    """One reading of the `counts`, with its share of the `draws`."""

    counts: Counts
    draws: Draws


@dataclass(frozen=True, eq=False, repr=False)
class Total:
    """The distribution of a sum of future counts, represented by `draws` along joint paths."""

    draws: np.ndarray
    mean: float

    def cdf(self, values: Any) -> np.ndarray:
        """Return P(total <= value) for each of `values`."""
        return np.searchsorted(np.sort(self.draws), values, side="right") / len(self.draws)

    def quantile(self, level: float) -> int:
        """Return the smallest total whose cumulative probability is at least `level`."""
        validate_level(level)
        return int(np.quantile(self.draws, level, method="inverted_cdf"))

    def interval(self, level: float = 0.95) -> tuple[int, int]:
        """Return the inclusive central interval with probability at least `level`."""
        validate_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def __repr__(self) -> str:
        return "<Total: mean {:,.1f}, 95% interval {:,} to {:,}>".format(
            self.mean, *self.interval()
        )


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The result of `forecast`. Arrays have n_series * horizon rows, ordered by series.

    With channels it is the forecast of their sum, and `select_channel` gives that of each.
    """

    counts: Counts
    horizon: int
    distribution: CountMixture
    state_probabilities: np.ndarray | None  # (row, state); None unless the states recur
    converged: bool
    spec: ModelSpec
    scenarios: tuple[Scenario, ...]  # two of equal weight, if the last counts may be incomplete
    terms: Terms  # the baseline at each future step
    fit: Fit | None  # None unless the forecast continues a fit's own counts
    rates: RateMixture  # the latent rate at each future step
    channel_index: int | None = None  # of the one channel that is forecast

    def select_channel(self, name: str) -> Forecast:
        """Return the forecast of the channel `name`, given the counts of all the channels."""
        if str(name) not in self.counts.channels:
            raise InputError(
                f"There is no channel {name!r}. Give one of "
                f"{format_quoted_list(self.counts.channels)}."
            )
        if self.counts.n_channels == 1:
            return self
        index, draws = self.counts.channels.index(str(name)), self.scenarios[0].draws
        rates = self.rates.select_channel(draws, index)
        return replace(
            self,
            counts=self.counts.select_channel(index),
            distribution=_pool_future_counts(self.spec, rates, draws, self.terms),
            channel_index=index,
        )

    @cached_property
    def series_order(self) -> list[int]:
        """The series indices for display, with those that are raised or low now first."""
        return rank_series(self.fit) if self.fit else list(range(self.counts.n_series))

    @cached_property
    def mean(self) -> np.ndarray:
        """The predictive mean, shape (n_rows,).

        A drift with uncertain variance has no finite mean, and a few extreme draws would dominate
        the estimate. Its component means are therefore capped at the 99.9% quantile of the count.
        """
        if self.spec.latent_chain.has_states:
            return self.distribution.mean
        upper_bound = self.quantile(1 - MEAN_TRUNCATION_TAIL)[:, None] + 1
        return replace(
            self.distribution, means=np.minimum(self.distribution.means, upper_bound)
        ).mean

    def pmf(self, values: Any) -> np.ndarray:
        """Return P(count = value): shape (n_rows,) for a scalar, else (n_rows, n_values)."""
        y = np.asarray(values, dtype=float)
        is_in_support = (y >= 0) & (y == np.floor(y))
        return (
            np.exp(_evaluate_at_values(self.distribution.log_pmf, np.where(is_in_support, y, 0)))
            * is_in_support
        )

    def cdf(self, values: Any) -> np.ndarray:
        """Return P(count <= value), with the same shape as `pmf`."""
        return _evaluate_at_values(self.distribution.cdf, np.asarray(values, dtype=float))

    def quantile(self, level: float) -> np.ndarray:
        """Return the predictive quantile at probability `level`, shape (n_rows,)."""
        validate_level(level)
        return self.distribution.quantile(level)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the inclusive central interval with probability at least `level`."""
        validate_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @show_progress("Forecasting")
    def total(self, series: str | None = None, seed: int = 0) -> Total:
        """Return the distribution of the sum over the horizon, in one `series` or in all.

        It is simulated along joint paths: the steps are correlated, so their intervals do not add.
        """
        if series is not None and series not in self.counts.labels:
            raise InputError(f"`series` is {series!r}; expected one of `counts.labels`.")
        is_selected = np.repeat(
            [series in (None, label) for label in self.counts.labels], self.horizon
        )
        n_paths = int(
            np.clip(SIMULATION_BUDGET / len(is_selected) / self.spec.n_channels, 200, 20_000)
        )
        n_paths, (rng,) = n_paths // len(self.scenarios), spawn_generators(seed, 1)
        channels = slice(None) if self.channel_index is None else [self.channel_index]
        sums = [
            paths.reshape(len(paths), -1, len(is_selected))[:, channels][..., is_selected].sum(
                axis=(1, 2)
            )
            for counts, draws in self.scenarios
            for _, paths in simulate_future_means(
                Observations(counts, self.spec), draws, self.terms, n_paths, rng
            )
        ]
        return Total(np.concatenate(sums), float(self.mean[is_selected].sum()))

    @cached_property
    @show_progress("Forecasting")
    def table(self) -> pd.DataFrame:
        """The time, mean, quantiles and state probabilities of each future step."""
        first_times, *other_times = self.counts.get_future_times(self.horizon)
        columns: dict[str, Any] = {}
        if self.counts.series is not None:
            columns["series"] = np.repeat(self.counts.labels, self.horizon)
        steps_ahead = np.tile(np.arange(1, self.horizon + 1), self.counts.n_series)
        columns |= {
            "time": first_times.append(other_times),
            "ahead": steps_ahead,
            "mean": self.mean,
        }
        columns |= {f"q{100 * level:g}": self.quantile(level) for level in QUANTILE_LEVELS}
        if self.counts.n_channels > 1:
            columns |= {f"mean_{x}": self.select_channel(x).mean for x in self.counts.channels}
        if self.state_probabilities is not None:
            columns |= {f"p_state_{k}": p for k, p in enumerate(self.state_probabilities.T, 1)}
        return pd.DataFrame(columns | ({} if self.converged else {"converged": False}))

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.3g}".format, border=0, max_rows=30, index=False)


def choose_horizon(counts: Counts) -> int:
    """Return 12 steps or two short cycles, capped at a quarter of the longest series.

    With covariates, return the number of future steps for which they are given.
    """
    if n_future_steps := count_future_covariate_steps(counts):
        return n_future_steps
    short_periods = [int(period) for period in counts.step.cycles if period <= MAX_SHORT_PERIOD]
    horizon = max(DEFAULT_HORIZON, 2 * max(short_periods, default=0))
    max_length = int(counts.series_lengths.max())
    return max(1, min(horizon, max_length // 4, MAX_DEFAULT_ROWS // counts.n_series))


def validate_horizon(horizon: Any, counts: Counts) -> int:
    """Return `horizon` as an int, or raise InputError if it is below 1 or exceeds MAX_ROWS rows."""
    return validate_integer(horizon, "The horizon", 1, max(MAX_ROWS // counts.n_series, 1))


def _resolve_future_exposure(counts: Counts, horizon: int, exposure: Any) -> np.ndarray:
    """Return the validated future exposure, shape (n_series, horizon).

    If `exposure` is None, use `counts.future_exposure` and forward-fill the last known value.
    """
    shape = (counts.n_series, horizon)
    if exposure is None:
        exposure = np.full((counts.n_series, 1 + horizon), np.nan)
        exposure[:, 0] = get_exposure(counts)[counts.bounds[1:] - 1]
        for row, future_values in zip(exposure, counts.future_exposure or (), strict=False):
            row[1 : 1 + len(future_values)] = future_values[:horizon]
        exposure = pd.DataFrame(exposure.T).ffill().to_numpy().T[:, 1:]
    if np.shape(exposure) not in {(), (horizon,), shape, (counts.n_series, 1)}:
        raise InputError(
            f"The exposure has shape {np.shape(exposure)}. Give one number, or shape {shape}."
        )
    return validate_array(np.broadcast_to(exposure, shape), "exposure", shape)


def _pool_future_counts(
    spec: ModelSpec, rates: RateMixture, draws: Draws, terms: Terms
) -> CountMixture:
    """Return the distribution of the counts at the future `terms`, mixed over `draws`."""
    with np.errstate(over="ignore"):
        log_scale = terms.compute_log_multiplier(draws)
        mixture = rates.to_count_mixture(spec, draws, log_scale, terms.exposure).pool_draws()
    mixture = replace(mixture, means=np.fmin(mixture.means, MAX_SIMULATED_MEAN))
    return mixture.merge_components() if spec.structure else mixture


def predict_counts(
    spec: ModelSpec,
    scenarios: tuple[Scenario, ...],
    terms: Terms,
    transition_design: np.ndarray | None = None,
) -> tuple[RateMixture, CountMixture]:
    """Return the distributions of the latent rate and of the counts at the future `terms`.

    `transition_design` (term, row) replaces the future covariates and cycles of the transitions.
    """
    horizon = len(terms.offset) // scenarios[0].counts.n_series
    latent_model, mixtures = get_latent_model(spec), []
    for counts, draws in scenarios:
        observations = Observations(counts, spec)
        observations.future_transition_design = transition_design
        for chunk in observations.iter_chunks(draws, latent_model.get_filter_width(spec)):
            mixtures.append(latent_model.forecast_latent(observations, chunk, horizon))
    rates = RateMixture.concatenate_draws(mixtures)
    draws = reduce(Draws.concatenate, (scenario.draws for scenario in scenarios))
    return rates, _pool_future_counts(spec, rates, draws, terms)


def _list_scenarios(fit: Fit, draws: Draws) -> tuple[Scenario, ...]:
    """Return the counts as reported and, if their last fall may be late reports, without it.

    Nothing in the counts tells the two apart, so each gets half of `draws`. The second has neither
    those counts nor the events that were fitted to them.
    """
    counts, baseline = fit.counts, fit.spec.baseline
    may_fall = get_conditional(fit.observations).may_end_in_fall(MAX_INCOMPLETE_STEPS)
    if not (may_fall and (suspect_rows := find_suspect_rows(fit))):
        return (Scenario(counts, draws),)
    values, is_kept = counts.values.copy(), np.ones(len(baseline.column_names))
    for series_index, rows in suspect_rows.items():
        values[rows] = np.nan
        for column, event in enumerate(baseline.events, -len(baseline.events)):
            is_in_series = event.series in (None, counts.labels[series_index])
            if is_in_series and event.start >= counts.time_indices[rows.start]:
                is_kept[column] = 0
    draws = corrected = draws.select_draws(max(len(draws) // 2, 1))
    if baseline.events:
        corrected = draws.replace_arrays(coefficients=draws.coefficients * is_kept)
    return Scenario(counts, draws), Scenario(counts.with_values(values), corrected)


def _validate_forecast_mean(distribution: CountMixture, horizon: int) -> None:
    """Raise InputError if the predictive mean exceeds MAX_COUNT at any step."""
    is_too_large = (distribution.mean.reshape(-1, horizon) > MAX_COUNT).any(axis=0)
    if is_too_large.any():
        raise InputError(
            f"At step {is_too_large.argmax() + 1:,} ahead the expected count passes {MAX_COUNT:,}, "
            "where the forecast has lost its meaning. Reduce `horizon`."
        )


@show_progress("Forecasting")
def forecast(fit: Any, horizon: int, *, counts: Any = None, exposure: Any = None) -> Forecast:
    """Return the posterior predictive distribution of each of the next `horizon` counts.

    `fit` is a Fit or a Model. The forecast continues `counts`, which for a Fit defaults to
    `fit.counts`. `exposure` is a scalar or has shape (horizon,) or (n_series, horizon). By default
    each series keeps its last exposure. Future covariates come from the rows after the last count.

    If a structural fit ends in a fall of a few steps, the forecast gives equal weight to a real
    fall and to counts that are still incomplete.
    """
    spec, is_fit = validate_parameter_source(fit).spec, isinstance(fit, Fit)
    if counts is None and not is_fit:
        raise InputError("`counts` is None. Give either a Fit, or a Model with `counts=`.")
    own_fit = fit if counts is None else None
    counts = fit.counts if counts is None else coerce_to_counts(counts)
    horizon = validate_horizon(horizon, counts)
    exposure = _resolve_future_exposure(counts, horizon, exposure)
    if spec.is_binomial and (exposure % 1).any():
        raise InputError("For binomial counts `exposure` is the trials. Give whole numbers.")
    terms = spec.baseline.build_future_terms(counts, exposure)
    latent_model = get_latent_model(spec)
    # Quantiles need a CDF evaluation for each row, draw and mixture component.
    n_terms = counts.n_series * horizon * max(1, latent_model.get_likelihood_width(spec) / 3)
    max_draws = int(np.clip(40_000 / n_terms, 16, 200 if spec.structure else 1000))
    draws = fit.select_draws(
        choose_draw_count(len(counts) * latent_model.get_filter_width(spec), max_draws)
    )
    scenarios = (
        _list_scenarios(own_fit, draws)
        if own_fit and spec.structure
        else (Scenario(counts, draws),)
    )
    latent_distribution, distribution = predict_counts(spec, scenarios, terms)
    if np.isnan(latent_distribution.weights).all():
        raise build_zero_likelihood_error(counts, spec, draws)
    _validate_forecast_mean(distribution, horizon)
    state_probabilities = (
        latent_distribution.weights.mean(axis=0).T if spec.latent_chain.is_recurrent else None
    )
    if is_fit:
        fit.warn_unless_converged(stacklevel=4)  # past the decorator
    converged = not is_fit or fit.converged
    return Forecast(
        counts,
        horizon,
        distribution,
        state_probabilities,
        converged,
        spec,
        scenarios,
        terms,
        own_fit,
        latent_distribution,
    )
