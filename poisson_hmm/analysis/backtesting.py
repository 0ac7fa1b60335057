"""Backtesting: out-of-sample forecasts over an expanding training window."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.analysis.forecasting import choose_horizon, validate_horizon
from poisson_hmm.analysis.refitting import REFIT_SAMPLER_OPTIONS, restrict_periods
from poisson_hmm.analysis.rolling_origin import (
    choose_naive_period,
    forecast_from_origins,
    list_origins,
)
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit, validate_fit
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import (
    choose_one_step_draw_count,
    compute_one_step_probabilities,
)
from poisson_hmm.inference.sampling import build_mode_finder, run_chains
from poisson_hmm.inference.spec_resolution import estimate_fixed_levels
from poisson_hmm.inference.structural.search import (
    build_initial_spec,
    search_structure,
    to_static_cycles,
)
from poisson_hmm.inference.threads import limit_blas_threads, spawn_generators
from poisson_hmm.limits import InputError, validate_integer
from poisson_hmm.messages.checks import describe_backtest, describe_rolling_forecasts
from poisson_hmm.model.calendars import PublicHoliday
from poisson_hmm.model.options import ModelOptions, parse_model_options
from poisson_hmm.model.prior import Prior, PriorFactory
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.model.spec import ModelSpec, build_plain_spec
from poisson_hmm.progress import show_progress

MIN_BACKTEST_STEPS = 20  # distinct times with an observed count
# Above these row counts the default is one fold. A structural refit repeats the whole search.
MAX_MULTI_FOLD_ROWS, MAX_STRUCTURAL_MULTI_FOLD_ROWS = 20_000, 1000
MAX_DRAWS = 100
# The share of counts outside their 95% intervals, under a sound fit and under an outdated one.
NOMINAL_MISS_RATE, OUTDATED_MISS_RATE = 0.05, 0.5
LEARNED_TERMS = ("cycles", "dates", "month_lengths", "working_days", "events")  # of a `Baseline`


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """The result of `backtest`.

    `table` has a row for each count of the later half: its one-step log score, that of the baseline
    model (an independent negative binomial), and whether the 95% interval covered it.

    `forecasts` has a row for each `origin` and each number of steps `ahead`, up to the horizon: the
    `count`, the forecast's `median`, its interval from `low` to `high`, and the `naive` forecast.
    That repeats the latest count at the same point of a cycle of `naive_period` steps.
    """

    table: pd.DataFrame
    forecasts: pd.DataFrame
    naive_period: int
    counts: Counts

    @property
    def by_horizon(self) -> pd.DataFrame:
        """For each number of steps ahead, the mean absolute `error`, that of the naive forecast,
        and the `coverage` of the 95% intervals.
        """
        return self._scores.groupby(self.forecasts.ahead).mean()

    @property
    def _scores(self) -> pd.DataFrame:
        table, y = self.forecasts, self.forecasts["count"]
        return pd.DataFrame(
            {
                "error": abs(table["median"] - y),
                "naive_error": abs(table.naive - y),
                "coverage": y.between(table.low, table.high),
            }
        )

    @property
    def forecast_sentence(self) -> str:
        """How the forecasts up to the horizon would have done, beside the naive ones."""
        return describe_rolling_forecasts(
            self.counts, self.forecasts, self.naive_period, *self._scores.mean()
        )

    @property
    def gain(self) -> float:
        """The mean log score minus that of the baseline model."""
        return float((self.table.log_score - self.table.baseline_log_score).mean())

    @property
    def gain_error(self) -> float:
        """The standard error of `gain`, from ten batch means, as scores are autocorrelated."""
        gains = (self.table.log_score - self.table.baseline_log_score).to_numpy()
        batch_means = [batch.mean() for batch in np.array_split(gains, min(10, len(gains)))]
        return float(np.std(batch_means, ddof=1) / np.sqrt(len(batch_means)))

    @property
    def coverage(self) -> float:
        """The fraction of the counts within their 95% one-step predictive intervals."""
        return float(self.table.covered.mean())

    @property
    def sentence(self) -> str:
        return describe_backtest(len(self.table), self.gain, self.gain_error, self.coverage)

    def __repr__(self) -> str:
        return f"{self.sentence} {self.forecast_sentence}"


def _infer_options(fit: Fit, options: dict[str, Any]) -> ModelOptions:
    """Return the options of the structural search in a refit: what was known in advance."""
    spec, given = fit.spec, parse_model_options(options)
    countries = (x.country for x in spec.baseline.dates if isinstance(x, PublicHoliday))
    period, harmonics = given.period, given.harmonics
    if (cycles := spec.baseline.cycles) and all(cycle.given for cycle in cycles):
        period, harmonics = [x.period for x in cycles], [max(x.harmonics) for x in cycles]
    return ModelOptions(
        family=given.family if spec.structure else None,
        trend=given.trend,
        period=period,
        harmonics=harmonics,
        series_levels=False if spec.structure and not spec.structure.has_series_levels else None,
        country=given.country or next(countries, None),
    )


def _relearn_spec(
    spec: ModelSpec, options: ModelOptions, counts: Counts, prior: Prior
) -> ModelSpec:
    """Return `spec` with its calendar terms and events learned from the training `counts`."""
    baseline = spec.baseline
    names = [x for x in LEARNED_TERMS if getattr(baseline, x)]
    if all(cycle.given for cycle in baseline.cycles):
        names = [name for name in names if name != "cycles"]
    if not (spec.structure or names):
        return spec
    options = restrict_periods(options, counts)
    counts = counts.with_values(counts.values) if spec.channels else counts  # their sum
    initial = build_initial_spec(counts.without_covariates(), options, prior)
    # A term that has been constant so far keeps its prior, so that later counts can be scored.
    initial = initial.replace_baseline_fields(
        covariates=baseline.covariates, interventions=baseline.interventions
    )
    best = search_structure(counts, initial, options)[0]
    if spec.structure:
        return best.to_spec()
    spikes = best.baseline.find_spike_rows(counts)
    learned = replace(
        best.baseline,
        cycles=to_static_cycles(best, is_required=bool(options.period)),
        events=tuple(
            replace(x, stop=x.stop or best.baseline.span) for x in spikes if not x.weekdays
        ),
    )
    return spec.replace_baseline_fields(**{name: getattr(learned, name) for name in names})


def _refit_model(
    spec: ModelSpec,
    options: ModelOptions,
    training_counts: Counts,
    prior: Prior,
    rng: np.random.Generator,
) -> Fit:
    """Fit a model like `spec` to `training_counts` with a short sampler run.

    The calendar terms, events, number of change points and any empirical Bayes series intercepts
    are re-estimated from the training counts.
    """
    seed, n_draws = int(rng.integers(2**32)), int(np.clip(2e6 / len(training_counts), 20, 500))
    mode_finder = build_mode_finder(training_counts, prior, seed)
    spec = _relearn_spec(spec, options, training_counts, prior)
    if spec.n_changes:
        max_states = min(spec.n_states, int(training_counts.series_lengths.min()))
        modes = [mode_finder.find_mode(replace(spec, n_states=k)) for k in range(1, max_states + 1)]
        spec = max(modes, key=lambda mode: mode.log_evidence).spec
    spec = estimate_fixed_levels(mode_finder, spec)
    sampler_options = (
        SamplerOptions(chains=2, draws=n_draws, warmup=n_draws)
        if spec.is_conjugate
        else REFIT_SAMPLER_OPTIONS
    )
    return run_chains(
        training_counts,
        spec,
        mode_finder.get_prior(spec.n_states),
        sampler_options,
        seed,
        mode_finder=mode_finder,
    )


def _score_one_step(fit: Fit, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """Return P(Y < y) and log P(Y = y) of each count's one-step forecast, each shape (n_rows,)."""
    observations = Observations(counts, fit.spec)
    return compute_one_step_probabilities(
        observations, fit.select_draws(min(choose_one_step_draw_count(observations), MAX_DRAWS))
    )


def _is_covered(cdf_below: np.ndarray, log_score: np.ndarray) -> np.ndarray:
    """Return whether each count is within its central 95% predictive interval."""
    return (cdf_below < 0.975) & (cdf_below + np.exp(log_score) >= 0.025)


def _count_valid_steps(time_indices: np.ndarray, is_covered: np.ndarray, threshold: float) -> int:
    """Return how many of the distinct `time_indices` pass before a fit is seen to be outdated.

    That is when the CUSUM of the log-likelihood ratio of the two miss rates exceeds `threshold`.
    """
    log_ratios = np.where(
        is_covered,
        np.log((1 - OUTDATED_MISS_RATE) / (1 - NOMINAL_MISS_RATE)),
        np.log(OUTDATED_MISS_RATE / NOMINAL_MISS_RATE),
    )
    totals = pd.Series(log_ratios).groupby(time_indices).sum().cumsum().to_numpy()
    is_outdated = totals - np.minimum.accumulate(totals.clip(max=0)) > threshold
    return int(is_outdated.argmax()) + 1 if is_outdated.any() else len(totals)


def get_observed_time_indices(counts: Counts) -> np.ndarray:
    """Return the sorted distinct time indices that have an observed count."""
    return np.unique(counts.time_indices[~np.isnan(counts.values)])


@show_progress("Backtesting")
@limit_blas_threads()
def backtest(
    fit: Fit,
    n_refits: int | None = None,
    seed: int = 0,
    *,
    horizon: int | None = None,
    prior: PriorFactory | None = None,
    **options: Any,
) -> Backtest:
    """Forecast each count of the later half of the data, one step ahead, and from rolling origins
    up to `horizon` steps ahead.

    That half is split into `n_refits` folds, and the parameters for each fold are estimated from
    the counts before it. By default there are 4 folds, or 1 for a long series, and a few further
    refits where the one-step intervals keep missing, as they do after a lasting change.
    `prior(training_counts, n_states)` builds the prior for each refit, for a prior that depends on
    the data. The periods, special days and events are searched for again, except as the model
    `options` fix them.
    """
    counts = validate_fit(fit).counts
    time_indices = get_observed_time_indices(counts)
    if len(time_indices) < MIN_BACKTEST_STEPS:
        raise InputError(
            f"A backtest needs counts at {MIN_BACKTEST_STEPS} times; `fit.counts` has "
            f"{len(time_indices)}."
        )
    test_indices = time_indices[len(time_indices) // 2 :]
    n_spare_refits = 0
    if n_refits is None:
        max_rows = MAX_STRUCTURAL_MULTI_FOLD_ROWS if fit.spec.structure else MAX_MULTI_FOLD_ROWS
        n_refits, n_spare_refits = (4, 4) if len(counts) <= max_rows else (1, 2)
    n_refits = validate_integer(n_refits, "n_refits", 1, len(test_indices))
    folds = deque(np.array_split(test_indices, n_refits))
    is_observed = ~np.isnan(counts.values)
    # At this threshold, a sound fit expects less than one needless refit in the whole backtest.
    threshold = np.log(np.count_nonzero(is_observed & (counts.time_indices >= test_indices[0])))
    horizon = validate_horizon(choose_horizon(counts) if horizon is None else horizon, counts)
    origins = list_origins(counts, test_indices, horizon)
    model_options = _infer_options(fit, options)
    forecasts, naive_period = [], choose_naive_period(counts, int(test_indices[0]))
    table = pd.DataFrame({"time": counts.index, "count": counts.values})
    if counts.series is not None:
        table.insert(0, "series", counts.series)
    columns = np.full((3, len(counts)), np.nan)
    baseline_spec = build_plain_spec(counts, 1).to_noise_only_spec()
    generators = iter(spawn_generators(seed, n_refits + n_spare_refits))
    while folds:
        fold, rng = folds.popleft(), next(generators)
        training_counts = counts.truncate_before(fold[0])
        refit_prior = (
            prior(training_counts, fit.n_states)
            if prior
            else fit.prior.rescale_to_counts(training_counts)
        )
        refit = _refit_model(fit.spec, model_options, training_counts, refit_prior, rng)
        cdf_below, log_score = _score_one_step(refit, counts)
        rows = is_observed & np.isin(counts.time_indices, fold)
        is_covered = _is_covered(cdf_below[rows], log_score[rows])
        n_valid_steps = _count_valid_steps(counts.time_indices[rows], is_covered, threshold)
        if n_spare_refits and n_valid_steps < len(fold):
            folds.appendleft(fold[n_valid_steps:])
            fold, n_spare_refits = fold[:n_valid_steps], n_spare_refits - 1
        fold_origins = origins[np.isin(origins, fold)]
        forecasts += forecast_from_origins(refit, counts, fold_origins, horizon, naive_period)
        baseline_fit = _refit_model(
            baseline_spec, ModelOptions(), training_counts, Prior.default(training_counts, 1), rng
        )
        baseline_log_score = _score_one_step(baseline_fit, counts)[1]
        # If the fold was split, the next refit overwrites the rest of these rows.
        columns[:, rows] = cdf_below[rows], log_score[rows], baseline_log_score[rows]
    cdf_below, table["log_score"], table["baseline_log_score"] = columns
    table["covered"] = _is_covered(cdf_below, columns[1])
    table = table.dropna(subset="log_score").reset_index(drop=True)
    return Backtest(table, pd.concat(forecasts, ignore_index=True), naive_period, counts)
