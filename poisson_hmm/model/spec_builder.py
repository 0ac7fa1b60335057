"""Construction of a `ModelSpec` from the options, including the terms of its transitions."""

from dataclasses import replace

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.limits import MAX_SAMPLED_LEVELS, InputError
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.compatibility import validate_chain_features
from poisson_hmm.model.fixed_values import parse_fixed_values
from poisson_hmm.model.options import (
    ModelOptions,
    build_covariate,
    build_cycles,
    reject_collinear_terms,
    to_list,
    validate_periods,
)
from poisson_hmm.model.spec import ModelSpec, get_channel_names


def needs_markov_model(counts: Counts, options: ModelOptions) -> bool:
    """Return whether `counts` or `options` rule out a structural model, a drift and changes."""
    has_markov_option = options.has_transition_terms or parse_fixed_values(options.fixed)
    return bool(has_markov_option or options.family == "binomial" or counts.n_channels > 1)


def validate_chain_options(counts: Counts, options: ModelOptions) -> None:
    """Raise InputError if the chain in `options` cannot have the channels of `counts`."""
    validate_chain_features(options.chain or "markov", None, get_channel_names(counts), None, None)


def build_transition_terms(counts: Counts, options: ModelOptions) -> Baseline | None:
    """Return the covariates and cycles of the transitions, or None if `options` name none."""
    if not options.has_transition_terms:
        return None
    columns = {} if counts.covariates is None else dict(counts.covariates.items())
    names = dict.fromkeys(map(str, to_list(options.transition_covariates)))
    for name in (name for name in names if name not in columns):
        remedy = (
            f"Give one of {format_quoted_list(list(map(str, columns)))}."
            if columns
            else "Give it to Counts or read_counts, in `covariates`."
        )
        raise InputError(f'The counts have no covariate "{name}" for the transitions. {remedy}')
    periods = validate_periods(counts, ModelOptions(period=options.transition_period))
    is_observed = ~np.isnan(counts.values)
    terms = replace(
        Baseline.build_flat(counts),
        cycles=build_cycles(periods, 1) if periods else (),
        covariates=tuple(build_covariate(name, columns[name][is_observed]) for name in names),
    )
    reject_collinear_terms(terms, counts)
    return terms


def build_spec(
    counts: Counts, n_states: int, options: ModelOptions, baseline: Baseline
) -> ModelSpec:
    """Return the model of `counts` that has `baseline`. By default it is a Poisson Markov chain."""
    if options.has_transition_terms and n_states == 1:
        raise InputError(
            "One state has no transitions for a covariate or a cycle to drive. Give "
            f"{format_option('n_states', 2)} or more."
        )
    spec = ModelSpec(
        n_states,
        options.family or "poisson",
        options.chain or "markov",
        baseline,
        channels=get_channel_names(counts),
        transition_terms=build_transition_terms(counts, options),
        fixed=parse_fixed_values(options.fixed),
    )
    if baseline.held and (spec.channels or spec.fixed or spec.is_binomial):
        raise InputError(
            f"With channels, fixed parameters or binomial counts, at most {MAX_SAMPLED_LEVELS} "
            f"series can have levels, and the counts have {counts.n_series:,}. Give "
            f"{format_option('series_levels', False)}."
        )
    if not spec.n_parameters:
        raise InputError(
            "`fixed` leaves no parameter to estimate. Free one with None, or give the values to "
            "Model, which log_likelihood, smooth_states and forecast accept."
        )
    return spec
