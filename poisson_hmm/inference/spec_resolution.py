"""Resolution of the options of `fit` to a `ModelSpec`."""

from dataclasses import replace
from typing import Any

from poisson_hmm.error_hints import format_option
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.structural.search import (
    StoppingRule,
    build_initial_spec,
    search_structure,
    to_static_cycles,
)
from poisson_hmm.limits import InputError, validate_n_states
from poisson_hmm.model.chains import CHAINS
from poisson_hmm.model.fixed_values import parse_fixed_values
from poisson_hmm.model.options import ModelOptions, build_baseline, validate_periods
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.spec_builder import build_spec, validate_chain_options
from poisson_hmm.model.structure import STRUCTURAL_FAMILIES
from poisson_hmm.model.terms import Cycle


def resolve_state_count(n_states: Any, chain: str | None, fixed: Any = None) -> int:
    """Return the validated `n_states`. None gives that of the fixed values, or 1 without states."""
    if n_states is not None:
        return validate_n_states(n_states)
    if fixed_values := parse_fixed_values(fixed):
        return fixed_values.n_states
    if CHAINS[chain or "markov"].has_states:
        raise InputError(
            f"The model needs a number of states. Give {format_option('n_states', 2)}, say."
        )
    return 1


def resolve_spec(
    mode_finder: ModeFinder, n_states: int | None, model_options: ModelOptions
) -> ModelSpec:
    """Return the spec for `model_options`, with what they leave open chosen from the counts."""
    counts, n_states = (
        mode_finder.counts,
        resolve_state_count(n_states, model_options.chain, model_options.fixed),
    )
    validate_chain_options(counts, model_options)
    if model_options.chain == "structural":
        initial = replace(
            build_initial_spec(counts, model_options, mode_finder.get_prior(1)), n_states=n_states
        )
        return search_structure(counts, initial, model_options)[0].to_spec()
    spec = build_spec(counts, n_states, model_options, build_baseline(counts, model_options))
    if validate_periods(counts, model_options) and not spec.baseline.cycles:
        spec = spec.replace_baseline_fields(cycles=select_cycles(mode_finder, model_options))
    return estimate_fixed_levels(mode_finder, spec)


def estimate_fixed_levels(mode_finder: ModeFinder, spec: ModelSpec) -> ModelSpec:
    """Return `spec` with any fixed series levels estimated from `mode_finder.counts`."""
    return mode_finder.find_mode(spec).spec if spec.baseline.held else spec


def search_any_family(
    mode_finder: ModeFinder, model_options: ModelOptions, should_stop: StoppingRule | None = None
) -> list[Candidate]:
    """Return the structural models of each kind, ignoring a family that they cannot have.

    With channels, they are models of the sum.
    """
    counts = mode_finder.counts
    counts = counts.with_values(counts.values) if counts.n_channels > 1 else counts
    if model_options.family not in STRUCTURAL_FAMILIES:
        model_options = replace(model_options, family=None)
    spec = build_initial_spec(counts, model_options, mode_finder.get_prior(1))
    return search_structure(counts, spec, model_options, should_stop)


def select_cycles(mode_finder: ModeFinder, model_options: ModelOptions) -> tuple[Cycle, ...]:
    """Return the cycles and harmonics that the structural model finds, for another model to use.

    That model allows for outbreaks, changes and drift, any of which would hide or imitate a season.
    """
    best = search_any_family(mode_finder, replace(model_options, trend=None))[0]
    return to_static_cycles(best, is_required=model_options.period is not None)
