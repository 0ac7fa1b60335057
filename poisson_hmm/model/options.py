"""Validation of model options, and construction of the baseline that they specify."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts, get_exposure
from poisson_hmm.data.time_lookup import compare_times
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import listed
from poisson_hmm.limits import MAX_SAMPLED_LEVELS, MAX_TERMS, InputError, validate_integer
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.calendars import PublicHoliday, SpecialDays, get_country_holidays
from poisson_hmm.model.chains import CHAINS
from poisson_hmm.model.compatibility import validate_chain_features
from poisson_hmm.model.emissions import FAMILIES
from poisson_hmm.model.fixed_values import parse_fixed_values
from poisson_hmm.model.parameter_specs import get_axis_labels
from poisson_hmm.model.spec import validate_choice
from poisson_hmm.model.terms import Covariate, Cycle, FixedIntercepts, Intervention

# A column is collinear if other columns explain all but this fraction of its variance.
COLLINEARITY_TOLERANCE = 1e-8


def to_list(value: Any) -> list[Any]:
    """Return a scalar or an iterable as a list. None and False give an empty list."""
    if value is None or value is False:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _validate_country(country: Any) -> str:
    """Return the code `country` in upper case, if there is a calendar of its holidays."""
    code = str(country).strip().upper()
    try:
        get_country_holidays(code, 2000)
    except NotImplementedError:
        raise InputError(
            f"There is no calendar of holidays for the country {country!r}. Give an ISO 3166 code "
            'such as "NL" or "US", or one with a subdivision such as "DE-BY".'
        ) from None
    return code


@dataclass(frozen=True)
class ModelOptions:
    """The options of `fit` and `select` that specify the model.

    The settings file and the command line have the same names. None means unspecified: `select`
    and the structural model choose the value, and otherwise `fit` uses the plain model's. Values
    that are invalid for any counts raise InputError on construction.
    """

    family: str | None = None
    chain: str | None = None
    trend: bool | None = None
    period: Any = None
    harmonics: Any = None
    interventions: Any = ()
    series_levels: bool | None = None
    country: str | None = None
    transition_covariates: Any = ()
    transition_period: Any = None
    fixed: Any = None

    def __post_init__(self) -> None:
        if self.country is not None:
            vars(self)["country"] = _validate_country(self.country)
        if self.family is not None:
            validate_choice("family", self.family, FAMILIES)
        if self.chain is not None:
            validate_choice("chain", self.chain, CHAINS)
        for name, value in ("trend", self.trend), ("series_levels", self.series_levels):
            if not isinstance(value, bool | np.bool_ | None):
                raise InputError(f"{name} is {value!r}. Give True or False.")
        for period in to_list(self.period) + to_list(self.transition_period):
            if isinstance(period, bool) or not (isinstance(period, Real) and float(period) >= 2):
                raise InputError(f"The period is {period!r}. Give a number of steps, at least 2.")
        fixed = parse_fixed_values(self.fixed)
        validate_chain_features(
            self.chain or "markov", self.family, (), self.has_transition_terms, fixed
        )

    @property
    def has_transition_terms(self) -> bool:
        return bool(to_list(self.transition_covariates) or to_list(self.transition_period))


MODEL_OPTIONS = tuple(field.name for field in fields(ModelOptions))
#: The options that specify the plain Poisson model in `fit`, and restrict `select` to it.
PLAIN_OPTIONS = {
    "family": "poisson",
    "chain": "markov",
    "trend": False,
    "period": False,
    "series_levels": False,
}


def split_model_options(options: Mapping[str, Any]) -> tuple[ModelOptions, dict[str, Any]]:
    """Return the validated `ModelOptions` among `options`, and the other entries."""
    others = {name: value for name, value in options.items() if name not in MODEL_OPTIONS}
    return ModelOptions(**{name: options[name] for name in options.keys() - others}), others


def parse_model_options(options: Mapping[str, Any]) -> ModelOptions:
    """Return `options` as `ModelOptions`. Raise InputError if one is not a model option."""
    model_options, others = split_model_options(options)
    if others:
        raise InputError(
            f"There is no option {min(others)!r}. "
            f"Those of the model are {', '.join(MODEL_OPTIONS)}."
        )
    return model_options


def validate_periods(counts: Counts, model_options: ModelOptions) -> tuple[float, ...]:
    """Return the distinct periods, in steps. Each must fit at least twice into the counts' span."""
    span = int(counts.time_indices.max()) + 1
    for period in to_list(model_options.period):
        if period > span / 2:
            raise InputError(
                f"The period is {period!r}. Give a number of steps from 2 to {span / 2:g}, so that "
                f"it repeats within the {span:,} steps."
            )
    return tuple(dict.fromkeys(map(float, to_list(model_options.period))))


def build_cycles(
    periods: tuple[float, ...], harmonics: Any, given: bool = True
) -> tuple[Cycle, ...]:
    """Return a cycle per period with its first `harmonics` harmonics.

    Frequencies that a shorter period already has are omitted.
    """
    harmonic_counts = to_list(harmonics)
    if not periods or len(harmonic_counts) not in (1, len(periods)):
        raise InputError(
            f"The harmonics are {harmonics!r}. Give {format_option('period')} with them, and one "
            "number of harmonics, or one for each period."
        )
    cycles: list[Cycle] = []
    used_frequencies: set[float] = set()
    for period, n_harmonics in sorted(zip(periods, harmonic_counts * len(periods), strict=False)):
        n_harmonics = validate_integer(
            n_harmonics, f"The harmonics of period {period:g}", 1, int(period / 2)
        )
        harmonic_by_frequency = {round(h / period, 12): h for h in range(1, n_harmonics + 1)}
        new_harmonics = tuple(
            h for frequency, h in harmonic_by_frequency.items() if frequency not in used_frequencies
        )
        cycles.append(Cycle(period, new_harmonics, given=given))
        used_frequencies |= harmonic_by_frequency.keys()
    return tuple(cycle for cycle in cycles if cycle.harmonics)


def build_covariate(name: str, observed_values: pd.Series) -> Covariate:
    """Return the term for a covariate, from its values at the rows with an observed count."""
    if observed_values.nunique() < 2:
        raise InputError(
            f'The covariate "{name}" is {observed_values.iloc[0]} wherever there is a count, '
            "so its effect is confounded with the rate. Leave it out."
        )
    if isinstance(observed_values.dtype, pd.CategoricalDtype):
        return Covariate(
            name, categories=tuple(observed_values.cat.remove_unused_categories().cat.categories)
        )
    return Covariate(name, float(observed_values.mean()), float(observed_values.std(ddof=0)))


def _build_intervention(counts: Counts, time: Any) -> Intervention:
    """Return the intervention that starts at the first time of `counts` at or after `time`."""
    time_indices, first_rows = np.unique(counts.time_indices, return_index=True)
    times = counts.index[first_rows]
    time_labels, signs = counts.format_times(times), compare_times(counts, times, time)
    is_after = None if signs is None else signs >= 0
    observed_time_indices = counts.time_indices[~np.isnan(counts.values)]
    if is_after is None or not (
        is_after.any()
        and observed_time_indices.min() < time_indices[is_after][0] <= observed_time_indices.max()
    ):
        raise InputError(
            f"The intervention is at {time!r}. Give a time with counts before and after it, "
            f"written like those of the counts, which run from {time_labels[0]} to "
            f"{time_labels[-1]}."
        )
    return Intervention(
        time if isinstance(time, str) else time_labels[is_after][0], int(time_indices[is_after][0])
    )


def _build_public_holidays(counts: Counts, country: str | None) -> tuple[SpecialDays, ...]:
    """Return the holidays that `country` has in the years of `counts`."""
    if country is None:
        return ()
    if not isinstance(counts.time, pd.DatetimeIndex):
        raise InputError(
            f"The holidays of {country} need counts with dates. Give {format_option('time')}, or "
            f"leave out {format_option('country')}."
        )
    years = map(int, np.unique(counts.time.year))
    names = dict.fromkeys(name for year in years for name in get_country_holidays(country, year))
    return tuple(PublicHoliday(country, name) for name in names)


def reject_collinear_terms(baseline: Baseline, counts: Counts) -> None:
    """Raise InputError if a design column repeats a name or is collinear with earlier ones."""
    names, matrix = (
        baseline.column_names,
        baseline.build_terms(counts).matrix[:, ~np.isnan(counts.values)],
    )
    if len(names) < 2:
        return
    if len(set(names)) < len(names):
        duplicate_name = max(names, key=names.count)
        raise InputError(
            f'Two terms of the model are called "{duplicate_name}". Rename or drop one.'
        )
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.nan_to_num(np.corrcoef(matrix))
    for i in range(1, len(names)):
        coefficients = np.linalg.lstsq(correlation[:i, :i], correlation[:i, i])[0]
        if coefficients @ correlation[:i, i] > 1 - COLLINEARITY_TOLERANCE:
            collinear_names = listed(
                f'"{names[j]}"' for j in np.flatnonzero(abs(coefficients) > 1e-3)
            )
            raise InputError(
                f'"{names[i]}" says the same as {collinear_names}, so their effects are not '
                "identifiable. Leave one of them out."
            )


def _estimate_series_levels(counts: Counts) -> FixedIntercepts:
    """Estimate each series' log level as its events over those expected from its exposure.

    A pseudocount of 0.5 keeps the logarithm finite.
    """
    exposure = np.where(np.isnan(counts.values), 0, get_exposure(counts))
    events, total_exposure = (
        np.add.reduceat(column, counts.bounds[:-1])
        for column in (np.nan_to_num(counts.values), exposure)
    )
    expected = total_exposure * events.sum() / total_exposure.sum()
    return FixedIntercepts.from_estimates(
        np.log((events + 0.5) / (expected + 0.5)), (events + 0.5) ** -0.5
    )


def build_baseline(counts: Counts, model_options: ModelOptions) -> Baseline:
    """Return the baseline with the terms in `model_options` and every covariate of `counts`.

    A covariate of the transitions is left out. Cycles are included only if `harmonics` is set.
    Otherwise their harmonics are selected later.
    """
    periods = validate_periods(counts, model_options)
    cycles = (
        () if model_options.harmonics is None else build_cycles(periods, model_options.harmonics)
    )
    is_observed = ~np.isnan(counts.values)
    columns = {} if counts.covariates is None else counts.covariates
    transition_names = list(map(str, to_list(model_options.transition_covariates)))
    if model_options.series_levels and counts.n_series == 1:
        raise InputError(
            f"Series levels need at least 2 series, and the counts have 1. Identify them with "
            f"{format_option('series')}, or leave out {format_option('series_levels', True)}."
        )
    baseline = replace(
        Baseline.build_flat(counts),
        trend=bool(model_options.trend),
        covariates=tuple(
            build_covariate(name, column[is_observed])
            for name, column in columns.items()
            if name not in transition_names
        ),
        interventions=tuple(
            _build_intervention(counts, time) for time in to_list(model_options.interventions)
        ),
    )
    full_baseline = replace(
        baseline,
        cycles=cycles,
        dates=_build_public_holidays(counts, model_options.country),
        series=counts.labels if model_options.series_levels else (),
    )
    if len(full_baseline.series) > MAX_SAMPLED_LEVELS:
        full_baseline = replace(full_baseline, held=_estimate_series_levels(counts))
    if (
        n_terms := sum(
            len(get_axis_labels(parameter_spec)) for parameter_spec in full_baseline.parameter_specs
        )
    ) > MAX_TERMS:
        raise InputError(
            f"The baseline has {n_terms:,} terms, counting each harmonic twice and each category "
            f"and series level once. Give at most {MAX_TERMS:,}."
        )
    reject_collinear_terms(baseline, counts)
    return full_baseline
