"""`select`: compare the structural model with Markov regimes, and sample the more probable."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from poisson_hmm.analysis import comparison
from poisson_hmm.analysis.chain_search import (
    build_markov_baseline,
    build_rival_baseline,
    list_state_counts,
    search_chain,
)
from poisson_hmm.analysis.model_pool import SEARCH_SEED, ModelPool
from poisson_hmm.analysis.recommendation import Recommendation, recommend
from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.inference.censoring import respect_lower_bounds
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.sampling import reduce_sweep_budget, run_chains
from poisson_hmm.inference.spec_resolution import search_any_family
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.structural.search import build_initial_spec
from poisson_hmm.inference.threads import limit_blas_threads, spawn_generators
from poisson_hmm.limits import DECISIVE_EVIDENCE_MARGIN, InputError, States, parse_state_counts
from poisson_hmm.model.fixed_values import parse_fixed_values
from poisson_hmm.model.options import (
    ModelOptions,
    build_baseline,
    split_model_options,
)
from poisson_hmm.model.prior import Prior, PriorFactory, validate_prior_factory
from poisson_hmm.model.sampler_options import SamplerOptions, parse_sampler_options
from poisson_hmm.model.spec import ModelSpec, build_plain_spec
from poisson_hmm.model.spec_builder import needs_markov_model, validate_chain_options
from poisson_hmm.model.structure import STRUCTURAL_FAMILIES
from poisson_hmm.progress import show_progress

DEFAULT_STATES = (1, 2, 3, 4)
MAX_REFINED_DEFICIT = (
    1  # in log evidence for each count: a plain model further behind is not sampled
)
MAX_GAIN_PER_EVENT = 10  # in log evidence: what the rest of a search may add, for each event found


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The result of `select`: the fitted `models` by name, and a `table` as from `compare`.

    The table also has models with only a Laplace approximation. `plain_priors` has the prior of the
    plain Poisson model for each number of states.
    """

    models: dict[str, Fit]
    table: pd.DataFrame
    plain_priors: dict[int, Prior]
    sampler_options: SamplerOptions

    @cached_property
    def recommendation(self) -> Recommendation:
        return recommend(self.table)

    @property
    def best(self) -> Fit:
        """The recommended model."""
        return self.models[self.recommendation.model]

    @cached_property
    @show_progress("Fitting the plain models")
    def fits(self) -> dict[int, Fit]:
        """The plain Poisson models by number of states. Any not yet fitted are fitted now."""
        counts, seed = self.best.counts, self.best.settings.seed
        fits = {fit.n_states: fit for fit in self.models.values() if fit.spec.is_conjugate}
        for n_states in self.plain_priors.keys() - fits:
            spec, prior = build_plain_spec(counts, n_states), self.plain_priors[n_states]
            sampler_options = reduce_sweep_budget(self.sampler_options, spec, len(counts))
            fits[n_states] = run_chains(counts, spec, prior, sampler_options, seed)
        return dict(sorted(fits.items()))

    def __repr__(self) -> str:
        return repr(self.recommendation)


@show_progress("Comparing models")
@respect_lower_bounds
@limit_blas_threads()
def select(
    counts: Any,
    states: States = DEFAULT_STATES,
    *,
    prior: PriorFactory = Prior.default,
    thorough: bool = True,
    seed: int = 0,
    **options: Any,
) -> Selection:
    """Compare the structural model with Markov regimes, and fit the more probable.

    `options` are those of `fit`. Each model option that is given fixes that part of the model, and
    the rest is selected. `period=False` means no cycle. A range of `states` limits the number of
    regimes, and a single number fixes it. With channels, transition terms, fixed parameters or
    binomial counts, only Markov models compete.

    `prior(counts, n_states)` builds each prior. A `sampler` option or a non-exchangeable prior
    restricts the comparison to the plain Poisson model. If `thorough` is false, only what
    determines the choice is computed, and a structural model gets 40 effective draws, not 400.
    """
    counts, states = coerce_to_counts(counts), parse_state_counts(states)
    model_options, other_options = split_model_options(options)
    sampler_options = parse_sampler_options(other_options)
    validate_chain_options(counts, model_options)
    if fixed := parse_fixed_values(model_options.fixed):
        states = (
            (fixed.n_states,)
            if fixed.n_states in states or states == DEFAULT_STATES
            else states[-1:]
        )
    mode_finder = ModeFinder(
        counts, validate_prior_factory(prior), *spawn_generators(SEARCH_SEED, 1)
    )
    priors = {k: mode_finder.get_prior(k) for k in sorted({1, *states})}
    allowed_plain = _list_allowed_plain_specs(counts, states, model_options)
    if sampler_options.needs_plain_model or not all(x.exchangeable for x in priors.values()):
        return _select_among_plain_models(
            counts, allowed_plain, priors, sampler_options, thorough, seed
        )

    pool = ModelPool(mode_finder, sampler_options, seed, model_options.period is None, thorough)
    if needs_markov_model(counts, model_options):
        baseline = build_markov_baseline(mode_finder, model_options)
        search_chain(pool, model_options.chain or "markov", states, baseline, model_options)
    else:
        _add_candidates(pool, states, model_options)
    for spec in (build_plain_spec(counts, k) for k in priors):
        pool.add(spec, is_allowed=spec in allowed_plain)
        deficit = pool.get_best_score() - pool.compute_score(spec)
        if thorough and deficit < MAX_REFINED_DEFICIT * counts.n_observed:
            pool.refine_evidence(spec)
    best = pool.fit_winner()
    rows, models = pool.build_rows()
    table = comparison.build_comparison_table(rows)
    table = comparison.add_spells_column(table, best if thorough else None, seed)
    return Selection(models, table, priors, sampler_options)


def _list_allowed_plain_specs(
    counts: Counts, states: tuple[int, ...], options: ModelOptions
) -> list[ModelSpec]:
    """Return the plain Poisson models that `states` and `options` allow."""
    is_allowed = (
        options.family in (None, "poisson")
        and options.chain in (None, "markov")
        and not (
            options.period or options.has_transition_terms or parse_fixed_values(options.fixed)
        )
        and build_baseline(counts, options).is_flat
    )
    return [
        build_plain_spec(counts, k)
        for k in list_state_counts(counts, "markov", states)
        if is_allowed
    ]


def _list_chains(states: tuple[int, ...], options: ModelOptions) -> list[str]:
    """Return the chains that compete. Two replace the structural if the family rules it out."""
    if options.chain is not None:
        return [options.chain]
    if len(states) == 1:
        return ["markov"]
    is_structural = options.family in STRUCTURAL_FAMILIES
    return ["structural", "markov"] if is_structural else ["drift", "changes", "markov"]


def _do_regimes_dominate(
    pool: ModelPool, states: tuple[int, ...], options: ModelOptions, candidate: Candidate
) -> bool:
    """Return whether regimes lead `candidate` by more than further events could plausibly gain."""
    trial = ModelPool(
        pool.mode_finder, pool.sampler_options, pool.seed, pool.has_open_calendar, False
    )
    trial.add_structural(candidate)
    score = trial.get_best_score()
    search_chain(trial, "markov", states, build_rival_baseline(candidate, options), options)
    return trial.get_best_score() > score + MAX_GAIN_PER_EVENT * len(candidate.baseline.events)


def _add_candidates(pool: ModelPool, states: tuple[int, ...], options: ModelOptions) -> None:
    """Add the best structural model of each kind to `pool`, and then its rivals."""
    counts, chains = pool.mode_finder.counts, _list_chains(states, options)
    if options.chain == "structural":  # refuse a family or a number of states that it cannot have
        spec = build_initial_spec(counts, options, pool.mode_finder.get_prior(1))
        replace(spec, n_states=list_state_counts(counts, spec.chain, states)[0])
    should_stop = (
        partial(_do_regimes_dominate, pool, states, options) if "markov" in chains else None
    )
    structural = search_any_family(pool.mode_finder, options, should_stop)
    if "structural" in chains:
        for candidate in structural:
            pool.add_structural(candidate)
    baseline = build_rival_baseline(structural[0], options)
    for chain in chains:
        if chain != "structural":
            search_chain(pool, chain, states, baseline, options)
    # A model that the options rule out is shown if it is far better than any that they allow.
    score = structural[0].log_evidence + pool.compute_log_prior(structural[0].spec)
    if "structural" not in chains and score > pool.get_best_score() + DECISIVE_EVIDENCE_MARGIN:
        pool.add_structural(structural[0], is_allowed=False)


def _select_among_plain_models(
    counts: Counts,
    allowed_specs: list[ModelSpec],
    priors: dict[int, Prior],
    sampler_options: SamplerOptions,
    thorough: bool,
    seed: int,
) -> Selection:
    """Fit the plain Poisson model under each of `priors` and select among those fits.

    Each gets a short run. The recommended model is refitted in full if it has not converged.
    """
    specs = {k: build_plain_spec(counts, k) for k in priors}
    if not allowed_specs:
        raise InputError(
            "`sampler`, and a `prior` that differs between states, need the plain Poisson model. "
            "Omit them, or omit what that model lacks: covariates, a period, a trend, "
            "interventions, fixed parameters, and any other family or chain."
        )
    fits = {
        k: run_chains(
            counts, spec, priors[k], reduce_sweep_budget(sampler_options, spec, len(counts)), seed
        )
        for k, spec in specs.items()
    }
    rows = {
        fit.name: comparison.build_comparison_row(fit, seed, thorough=thorough)
        for fit in fits.values()
    }
    for fit in fits.values():
        rows[fit.name]["candidate"] = fit.spec in allowed_specs
    table = comparison.build_comparison_table(rows)
    k = int(table.n_states[table.recommended].iloc[0])
    if not fits[k].converged:
        fits[k] = run_chains(counts, specs[k], priors[k], sampler_options, seed)
        table.loc[fits[k].name, "converged"] = fits[k].converged
    table = comparison.add_spells_column(table, fits[k], seed)
    return Selection({fit.name: fit for fit in fits.values()}, table, priors, sampler_options)
