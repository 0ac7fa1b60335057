"""`estimate_impact`: compare the counts after a given time with a prediction from those before."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.analysis.forecasting import simulate_future_means
from poisson_hmm.analysis.impact_window import (
    MIN_HISTORY_COUNTS,
    find_window,
    validate_controls,
    validate_interventions,
    validate_window,
)
from poisson_hmm.analysis.refitting import REFIT_SAMPLER_OPTIONS, restrict_periods
from poisson_hmm.analysis.status import MAX_INCOMPLETE_STEPS
from poisson_hmm.data.controls import add_covariates, split_treatment
from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.sampling import run_chains
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.structural.search import build_initial_spec, search_structure
from poisson_hmm.inference.threads import limit_blas_threads, spawn_generators
from poisson_hmm.limits import InputError, validate_integer
from poisson_hmm.messages import impact as messages
from poisson_hmm.model.options import ModelOptions, parse_model_options, to_list
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.model.terms import Covariate
from poisson_hmm.progress import show_progress

INTERVAL_LEVELS = (0.025, 0.975)
PATH_BUDGET, PATH_COUNT_RANGE, MAX_PATH_DRAWS = 4e6, (400, 10_000), 1000  # paths times steps
# Each placebo repeats the whole fit, so a long series gets fewer.
PLACEBO_ROW_BUDGET, PLACEBO_COUNT_RANGE = 4000, (3, 10)


@dataclass(frozen=True)
class _Problem:
    """One treated series, and how to predict it. The last covariates are the logs of `controls`."""

    counts: Counts
    controls: tuple[str, ...]
    options: ModelOptions
    seed: int

    def search_before(self, start: int) -> Candidate:
        """Return the most probable structural model of the rows before `start`."""
        counts = self.counts.truncate_before(start)
        prior, table = Prior.default(counts, 1), counts.covariates
        own_counts, control_terms = counts, []
        if table is not None and self.controls:
            names = table.columns[-len(self.controls) :]
            own_counts = add_covariates(counts.without_covariates(), table.drop(columns=names))
            # The sum of the controls' elasticities has a standard normal prior.
            control_terms = [Covariate(x, table[x].mean(), len(names) ** 0.5) for x in names]
        spec = build_initial_spec(own_counts, self.options, prior)
        spec = spec.replace_baseline_fields(covariates=(*spec.baseline.covariates, *control_terms))
        return search_structure(counts, spec, self.options)[0]

    def sample_model(self, candidate: Candidate, sampler_options: SamplerOptions) -> Fit:
        """Sample the posterior of `candidate`."""
        counts, spec = candidate.approximation.counts, candidate.to_spec()
        return run_chains(counts, spec, Prior.default(counts, 1), sampler_options, self.seed)

    def compare_with_prediction(self, fit: Fit, stop: int) -> pd.DataFrame:
        """Return `Impact.table` for the rows from the end of `fit` to before `stop`."""
        rows, (rng,) = slice(len(fit.counts), stop), spawn_generators(self.seed, 1)
        values = self.counts.values[rows]
        terms = fit.spec.baseline.build_terms(self.counts).select_rows(rows)
        n_paths = int(np.clip(PATH_BUDGET / len(values), *PATH_COUNT_RANGE))
        draws = fit.select_draws(min(n_paths, MAX_PATH_DRAWS))
        chunks = simulate_future_means(
            Observations(fit.counts, fit.spec), draws, terms, n_paths, rng
        )
        means, paths = map(np.vstack, zip(*chunks, strict=True))
        table = _build_comparison_table(values, means, paths)
        table.insert(0, "time", self.counts.index[rows])
        return table


def _measure_effect(table: pd.DataFrame) -> float:
    """Return the absolute log ratio of the totals in `table`, with 0.5 added to keep it finite."""
    observed = table["count"].sum()
    expected = observed - table.cumulative_excess.iloc[-1]
    return abs(float(np.log((observed + 0.5) / (expected + 0.5))))


def _add_drift(candidate: Candidate) -> Candidate:
    """Return `candidate` with a drift, even if the evidence would drop it.

    A drift too small to detect still adds up over the prediction, and would pass for an effect.
    """
    if candidate.spec.get_structure().has_drift:
        return candidate
    return candidate.replace_components(has_drift=True).maximize_parameters(2)


def _build_comparison_table(
    values: np.ndarray, means: np.ndarray, paths: np.ndarray
) -> pd.DataFrame:
    """Compare `values` (step,) with joint `paths` of counts and their `means`, each (path, step).

    `expected` averages the paths whose total is within its 95% interval. Unlike the plain mean it
    resists the heavy tail of a drift, and unlike the median it adds up over time.
    """
    is_observed = ~np.isnan(values)
    totals = means @ is_observed
    low, high = np.quantile(totals, INTERVAL_LEVELS)
    expected = means[(low <= totals) & (totals <= high)].mean(axis=0)

    def accumulate_observed(array: np.ndarray) -> np.ndarray:
        return np.where(is_observed, array, 0).cumsum(axis=-1)

    def compare_columns(prefix: str, y: Any, mean: Any, low: Any, high: Any) -> dict[str, Any]:
        bounds = {"": mean, "_low": high, "_high": low}
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = {f"{prefix}ratio{x}": y / bound for x, bound in bounds.items()}
        ratios[f"{prefix}ratio_high"][(low == 0) & (y == 0)] = np.inf
        return {f"{prefix}excess{x}": y - bound for x, bound in bounds.items()} | ratios

    low, high = np.quantile(paths, INTERVAL_LEVELS, axis=0, method="inverted_cdf")
    cumulative_bounds = np.quantile(
        accumulate_observed(paths), INTERVAL_LEVELS, axis=0, method="inverted_cdf"
    )
    return pd.DataFrame(
        {"count": pd.array(values, "Int64"), "expected": expected, "low": low, "high": high}
        | compare_columns("", values, expected, low, high)
        | compare_columns(
            "cumulative_", *map(accumulate_observed, (values, expected)), *cumulative_bounds
        )
    )


@dataclass(frozen=True, eq=False, repr=False)
class Impact:
    """The result of `estimate_impact`.

    `table` has a row for each time from the start to the end, and `fit` is the model of the counts
    before. The `excess` is the observed total less the expected one, and the `ratio` is the one
    over the other. Their 95% intervals come from joint paths. If the earlier counts show no
    drift, `table_without_drift` is the same table under the assumption that there is none.
    """

    table: pd.DataFrame
    fit: Fit
    table_without_drift: pd.DataFrame | None
    treated: tuple[str, ...]  # the series that were summed, if the counts had several
    _problem: _Problem
    excess: float
    excess_low: float
    excess_high: float
    ratio: float
    ratio_low: float
    ratio_high: float

    @property
    def counts(self) -> Counts:
        """The treated series, before and after the start."""
        return self._problem.counts

    @property
    def controls(self) -> tuple[str, ...]:
        return self._problem.controls

    @property
    def observed(self) -> int:
        return int(self.table["count"].sum())

    @property
    def expected(self) -> float:
        return self.observed - self.excess

    @property
    def converged(self) -> bool:
        return self.fit.converged

    @cached_property
    @show_progress("Testing placebo dates")
    @limit_blas_threads()
    def placebos(self) -> pd.DataFrame:
        """The same analysis from earlier dates, when there was no intervention.

        Each has its `start`, `end` and `ratio` with its interval. It `is_as_large` if its ratio is
        as far from 1 as the real one after as many steps, and `is_clear` if its interval excludes
        1. The windows lie in the later half of the earlier counts, and may overlap.
        """
        n_before, problem, baseline = len(self.fit.counts), self._problem, self.fit.spec.baseline
        earliest = max(n_before // 2, MIN_HISTORY_COUNTS)
        length = min(len(self.table), (n_before - earliest) * 2 // 3)
        n_dates = int(np.clip(PLACEBO_ROW_BUDGET / n_before, *PLACEBO_COUNT_RANGE)) * (length > 0)
        records = []
        for start in np.unique(np.linspace(earliest, n_before - length, n_dates).astype(int)):
            # A date is skipped if the model cannot be fitted, as with a covariate constant so far.
            with suppress(InputError):
                validate_window(self.counts, start, start + length)
                interventions = [x.name for x in baseline.interventions if x.tick < start]
                options = restrict_periods(problem.options, self.counts.truncate_before(start))
                placebo = replace(problem, options=replace(options, interventions=interventions))
                best = _add_drift(placebo.search_before(start))
                fit = placebo.sample_model(best, REFIT_SAMPLER_OPTIONS)
                table = problem.compare_with_prediction(fit, start + length)
                ratios = table.filter(like="cumulative_ratio").iloc[-1]
                is_as_large = _measure_effect(table) >= _measure_effect(self.table[:length])
                records.append(
                    (table.time.iloc[0], table.time.iloc[-1], length, *ratios, is_as_large)
                )
        columns = ["start", "end", "length", "ratio", "ratio_low", "ratio_high", "is_as_large"]
        table = pd.DataFrame(records, columns=columns)
        return table.assign(is_clear=(table.ratio_low > 1) | (table.ratio_high < 1))

    @property
    def headline(self) -> str:
        """One sentence with the excess and its interval."""
        return messages.format_headline(self.counts, self.treated, self.table)

    @property
    def key_points(self) -> dict[str, str]:
        """The paragraphs that follow the `headline`, by topic. They run the `placebos`."""
        points = {"Size": messages.describe_totals(self.table)}
        if self.table_without_drift is not None:
            points["Without drift"] = messages.describe_static_estimate(self.table_without_drift)
        return points | {
            "Prediction": messages.describe_prediction(
                self.fit.counts, self.fit.name, self.controls
            ),
            "Placebo dates": messages.describe_placebos(
                self.counts, self.placebos, len(self.table)
            ),
        }

    @property
    def cautions(self) -> list[str]:
        """What the estimate assumes, and what weakens it."""
        return [
            *messages.list_incomplete_cautions(self.counts, self.table, MAX_INCOMPLETE_STEPS),
            *messages.list_cautions(self.fit.counts, self.table, self.controls, self.converged),
        ]

    def __repr__(self) -> str:
        cautions = messages.list_incomplete_cautions(self.counts, self.table, MAX_INCOMPLETE_STEPS)
        return " ".join([self.headline, messages.describe_totals(self.table), *cautions])


@show_progress("Estimating the impact")
@limit_blas_threads()
def estimate_impact(
    counts: Any,
    start: Any,
    end: Any = None,
    controls: Any = (),
    *,
    treated: Any = (),
    seed: int = 0,
    **options: Any,
) -> Impact:
    """Estimate how many events were added or averted from `start` to `end`, both inclusive.

    The structural model is fitted to the counts before `start`, and predicts what would have
    followed. `controls` names series, or columns of counts, that the intervention did not affect.
    They and any covariates sharpen the prediction. `treated` names those to add up and measure, by
    default all the others. `options` are the model options of `fit`.
    """
    model_options = parse_model_options(options)
    if model_options.chain not in (None, "structural"):
        raise InputError(
            f"{format_option('chain', model_options.chain)} is not available here: an impact is "
            "estimated with the structural model. Leave it out."
        )
    treated_counts, treated_names, log_controls = split_treatment(
        coerce_to_counts(counts), *([*map(str, to_list(names))] for names in (treated, controls))
    )
    start_row, stop_row = find_window(treated_counts, start, end)
    validate_window(treated_counts, start_row, stop_row)
    validate_controls(treated_counts, log_controls, start_row, stop_row)
    validate_interventions(treated_counts, to_list(model_options.interventions), start_row)
    problem = _Problem(
        add_covariates(treated_counts, log_controls.add_prefix("log ")),
        tuple(log_controls),
        replace(model_options, chain="structural", trend=model_options.trend is not False),
        validate_integer(seed, "The seed", 0),
    )
    validate_window(problem.counts, start_row, stop_row)
    best = problem.search_before(start_row)
    fit, table_without_drift = problem.sample_model(_add_drift(best), SamplerOptions()), None
    if not best.spec.get_structure().has_drift:
        static_fit = problem.sample_model(best, SamplerOptions())
        table_without_drift = problem.compare_with_prediction(static_fit, stop_row)
    fit.warn_unless_converged(stacklevel=5)  # past the decorators
    table = problem.compare_with_prediction(fit, stop_row)
    totals = table.filter(like="cumulative_").iloc[-1]
    return Impact(table, fit, table_without_drift, treated_names, problem, *map(float, totals))
