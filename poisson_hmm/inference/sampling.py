"""`fit`: sample a posterior for a fixed length or until it converges."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Protocol
from warnings import catch_warnings

import numpy as np

from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.inference.censoring import respect_lower_bounds
from poisson_hmm.inference.conjugate.chains import GibbsSampler
from poisson_hmm.inference.conjugate.channel_gibbs import ChannelGibbsSampler
from poisson_hmm.inference.diagnostics import ConvergenceWarning
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.latent.emissions import estimate_emission_cost
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.marginalized.proposal import ImportanceSample, Proposal, adapt_proposal
from poisson_hmm.inference.marginalized.sampler import MarginalizedSampler
from poisson_hmm.inference.marginalized.structural_posterior import StructuralPosterior
from poisson_hmm.inference.marginalized.structural_sampler import StructuralSample
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.spec_resolution import resolve_spec, resolve_state_count
from poisson_hmm.inference.threads import limit_blas_threads, spawn_generators
from poisson_hmm.limits import MIN_ESS, InputError
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.options import parse_model_options
from poisson_hmm.model.parameters import Model
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import (
    IMPORTANCE_SAMPLER,
    MARGINALIZED_SAMPLER,
    SamplerOptions,
    SamplerSettings,
)
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.progress import show_progress

# Runs with more draws per chain are thinned, to bound memory and the cost of diagnostics.
MAX_RETAINED_DRAWS = 4000
DRAWS_PER_EFFECTIVE_DRAW, MIN_RESAMPLED_DRAWS = 5, 400  # in a resample of importance weights


class ChainSampler(Protocol):
    """A set of MCMC chains that can be advanced incrementally."""

    def advance(self, n_draws: int, thin: int) -> Draws:
        """Return the next `n_draws` draws, one per `thin` sweeps, with axes (chain, draw)."""

    def retune(self, draws: Draws) -> bool:
        """Adapt to unconverged `draws`. Return True if the transition kernel changed."""


class RunLengths(NamedTuple):
    """Run lengths per chain.

    `initial_draws` precede the first convergence check, and the warm-up is `warmup_fraction` times
    as long. `max_sweeps` limits the whole run.
    """

    initial_draws: int
    warmup_fraction: float
    max_sweeps: int


def choose_run_lengths(spec: ModelSpec, n_steps: int) -> RunLengths:
    """Return the default run lengths for `spec` on `n_steps` counts.

    Marginalized sweeps cost more than Gibbs sweeps, but are better initialized and mix faster.
    """
    sweep_cost = spec.n_states * n_steps
    if spec.is_plain:
        initial_draws = int(np.clip(4e6 / n_steps, 250, 1000))
        return RunLengths(initial_draws, 0.5, int(np.clip(2e9 / sweep_cost, 2_000, 500_000)))
    if spec.is_conjugate:
        max_sweeps = 1e9 / (sweep_cost * estimate_emission_cost(spec))
        return RunLengths(
            int(np.clip(4e6 / n_steps, 400, 1000)), 0.2, int(np.clip(max_sweeps, 3_200, 64_000))
        )
    initial_draws = int(np.clip(4e6 / n_steps, 200, 1000))
    return RunLengths(initial_draws, 0.03, int(np.clip(1e8 / sweep_cost, 3_200, 32_000)))


def reduce_sweep_budget(
    sampler_options: SamplerOptions, spec: ModelSpec, n_steps: int
) -> SamplerOptions:
    """Return `sampler_options` with the smaller `max_sweeps` used for a candidate model."""
    defaults = choose_run_lengths(spec, n_steps)
    budget = sampler_options.max_sweeps or defaults.max_sweeps
    return replace(
        sampler_options, max_sweeps=min(budget, max(budget // 16, 2 * defaults.initial_draws))
    )


@respect_lower_bounds
def fit(
    counts: Any,
    n_states: int | None = None,
    prior: Prior | None = None,
    sampler: str = "blocked",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    seed: int = 0,
    *,
    max_sweeps: int | None = None,
    label_moves: bool = True,
    start: Model | None = None,
    **options: Any,
) -> Fit:
    """Sample the posterior of a model. With no options it is the Poisson hidden Markov model.

    `options` are those of `ModelOptions`. `family` is "poisson", "negative-binomial",
    "quasi-poisson", "zero-inflated" or "binomial" (out of the exposure's trials).
    `chain` is "markov" (`n_states` recurrent regimes),
    "independent" (a mixture), "changes" (`n_states` segments in time order), "drift" (no states) or
    "structural" (a level, a season, steps and episodes, each kept if the counts show it). The
    baseline multiplies every rate. It has the covariates of the counts, an optional `trend`, a
    cycle for each `period` (in steps, with `harmonics` selected unless given), the holidays of
    `country`, a lasting step at each time in `interventions`, and optional `series_levels`.

    Counts with several channels share one state, and have a rate for each state and channel. A
    Markov chain's moves depend on the covariates named in `transition_covariates`, which then leave
    the baseline, and on a sinusoid for each `transition_period`. `fixed` gives known "rates",
    "transition" or "initial" as lists, with None for each entry to estimate.

    `draws` and `warmup` are per chain. Without `draws`, the run doubles in length until it
    converges, or stops with a warning if a chain would exceed `max_sweeps`. The same `seed` gives
    the same result on any number of threads. For the plain Poisson model, `sampler` is "blocked"
    (the whole path jointly, then a label-switching move unless `label_moves` is False) or
    "single-site" (the paper's), and `start` initializes every chain at one Model instead of at
    dispersed points. The structural model is importance sampled, with no warm-up: there a sweep is
    one proposal, and the run grows until it is worth 400 independent draws.
    """
    model_options = parse_model_options(options)
    counts, n_states = (
        coerce_to_counts(counts),
        resolve_state_count(n_states, model_options.chain, model_options.fixed),
    )
    sampler_options = SamplerOptions(sampler, chains, draws, warmup, max_sweeps, label_moves, start)
    resolved_prior = Prior.default(counts, n_states) if prior is None else prior
    validate_state_count("prior", resolved_prior, Prior, n_states)
    with show_progress("Fitting"), limit_blas_threads():
        mode_finder = build_mode_finder(counts, resolved_prior, seed)
        spec = resolve_spec(mode_finder, n_states, model_options)
        result = run_chains(
            counts, spec, resolved_prior, sampler_options, seed, mode_finder=mode_finder
        )
    if draws is None:
        result.warn_unless_converged(stacklevel=4)  # past the decorator
    return result


def fit_without_warning(*arguments: Any, **options: Any) -> Fit:
    """Call `fit` with ConvergenceWarning suppressed, for callers that report convergence."""
    with catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(*arguments, **options)


def build_mode_finder(counts: Counts, prior: Prior, seed: int) -> ModeFinder:
    """Return a `ModeFinder` that uses the rate prior of `prior` for every number of states."""

    def build_prior(counts: Counts, n_states: int) -> Prior:
        return prior if n_states == prior.n_states else prior.replace_state_count(n_states)

    return ModeFinder(counts, build_prior, *spawn_generators(seed, 1))


def validate_state_count(
    name: str, value: Any, expected_type: type[Prior | Model], n_states: int
) -> None:
    """Raise InputError unless the argument `name` is an `expected_type` with `n_states` states."""
    remedy = f"Give a {expected_type.__name__} with {n_states} states."
    if not isinstance(value, expected_type):
        raise InputError(f"`{name}` has type {type(value).__name__}. {remedy}")
    if value.n_states != n_states:
        raise InputError(f"`{name}.n_states` is {value.n_states}; expected {n_states}. {remedy}")


def build_importance_sample(
    mode_finder: ModeFinder, spec: ModelSpec, rng: np.random.Generator, n_starts: int = 4
) -> ImportanceSample:
    """Return weighted draws from a proposal adapted to the posterior of a non-plain model."""
    proposal = Proposal.from_modes(mode_finder, spec, n_starts)
    return adapt_proposal(mode_finder.build_posterior(spec), proposal, rng)


def _refuse_plain_model_options(
    spec: ModelSpec, prior: Prior, sampler_options: SamplerOptions
) -> None:
    if sampler_options.needs_plain_model or not prior.exchangeable:
        raise InputError(
            "`sampler`, `start` and a `prior` that differs between states need the plain Poisson "
            f"model of one channel, and this is the {spec.name}. Leave them out, or fit that model."
        )


def _build_general_sampler(
    mode_finder: ModeFinder,
    spec: ModelSpec,
    sampler_options: SamplerOptions,
    seed: int,
    importance_sample: ImportanceSample | None,
) -> ChainSampler:
    """Return the sampler for a non-plain model, adapting a proposal if none is supplied."""
    rng, prior = spawn_generators(seed, 2)[1], mode_finder.get_prior(spec.n_states)
    _refuse_plain_model_options(spec, prior, sampler_options)
    if spec.is_conjugate:
        observations = Observations(mode_finder.counts, spec)
        return ChannelGibbsSampler(observations, prior, sampler_options.chains, seed)
    importance_sample = importance_sample or build_importance_sample(mode_finder, spec, rng)
    posterior = mode_finder.build_posterior(spec)
    return MarginalizedSampler(posterior, importance_sample, sampler_options.chains, rng)


def _find_spikes(counts: Counts, spec: ModelSpec) -> dict[int, float]:
    """Return the row and value of each count in an episode of one step or of zeros alone."""
    rows = spec.baseline.find_spike_rows(counts).values()
    return {int(row): float(counts.values[row]) for row in sorted(set().union(*rows))}


def resample_structural_fit(
    sample: StructuralSample, sampler_options: SamplerOptions, seed: int, target_size: int = MIN_ESS
) -> Fit:
    """Extend `sample` to `target_size` effective draws, or as `draws` needs, and resample it."""
    posterior, n_chains, n_draws = sample.posterior, sampler_options.chains, sampler_options.draws
    counts, spec = posterior.observations.counts, posterior.spec
    _refuse_plain_model_options(spec, posterior.prior, sampler_options)
    n_total = max(DRAWS_PER_EFFECTIVE_DRAW * target_size, MIN_RESAMPLED_DRAWS)
    effective_size: float = target_size
    if n_draws:
        n_total = n_chains * n_draws
        effective_size = max(min(target_size, n_total / 2), n_total / DRAWS_PER_EFFECTIVE_DRAW)
    sample.extend(effective_size, n_chains * (sampler_options.max_sweeps or math.inf))
    draws = sample.resample(n_chains, math.ceil(n_total / n_chains), *spawn_generators(seed, 1))
    size = min(sample.effective_size, draws.rates.size)
    settings = SamplerSettings(IMPORTANCE_SAMPLER, False, 0, 1, int(seed), size, target_size)
    result = Fit(counts, spec, posterior.prior, settings, draws, _find_spikes(counts, spec))
    vars(result)["observations"] = posterior.observations  # its sites are already tuned
    return result


def run_chains(
    counts: Counts,
    spec: ModelSpec,
    prior: Prior,
    sampler_options: SamplerOptions,
    seed: int = 0,
    *,
    mode_finder: ModeFinder | None = None,
    importance_sample: ImportanceSample | None = None,
) -> Fit:
    """Sample the posterior of `spec`, as `fit` does but without a convergence warning.

    `mode_finder` and `importance_sample` supply earlier results for this posterior.
    """
    sampler_options.validate_storage_size(spec.n_parameters + spec.n_states)
    if spec.structure:
        with limit_blas_threads():
            posterior = StructuralPosterior(Observations(counts, spec), prior)
            sample = StructuralSample(posterior, spawn_generators(seed, 2)[1])
            return resample_structural_fit(sample, sampler_options, seed)
    defaults = choose_run_lengths(spec, len(counts))
    budget = sampler_options.max_sweeps or defaults.max_sweeps
    initial_draws = min(defaults.initial_draws, max(1, budget * 2 // 3))
    n_warmup = (
        int(initial_draws * defaults.warmup_fraction)
        if sampler_options.warmup is None
        else sampler_options.warmup
    )
    chain_sampler: ChainSampler
    with limit_blas_threads():
        if spec.is_plain:
            if sampler_options.start is not None:
                validate_state_count("start", sampler_options.start, Model, spec.n_states)
            chain_sampler = GibbsSampler(counts, prior, sampler_options, seed)
            settings = SamplerSettings(
                sampler_options.sampler, chain_sampler.label_moves, n_warmup, 1, int(seed)
            )
        else:
            chain_sampler = _build_general_sampler(
                mode_finder or build_mode_finder(counts, prior, seed),
                spec,
                sampler_options,
                seed,
                importance_sample,
            )
            sampler_name = sampler_options.sampler if spec.is_conjugate else MARGINALIZED_SAMPLER
            settings = SamplerSettings(sampler_name, False, n_warmup, 1, int(seed))
        n_draws = sampler_options.draws or initial_draws
        retained = chain_sampler.advance(n_warmup + n_draws, 1)[:, n_warmup:]
        result = Fit(counts, spec, prior, settings, retained, _find_spikes(counts, spec))
        while sampler_options.draws is None and not result.converged:
            if result.n_sweeps + 1.5 * (result.n_sweeps - result.settings.warmup) > budget:
                break
            result = _extend_run(result, chain_sampler)
    return result


def _extend_run(result: Fit, chain_sampler: ChainSampler) -> Fit:
    """Return a fit with twice the run length. The first half of the old draws becomes warm-up.

    If the sampler was retuned, all old draws become warm-up, since the chains may have been stuck.
    A retuned sampler gets one attempt at the old length.
    """
    settings, n_draws = result.settings, result.n_draws
    is_retuned = chain_sampler.retune(result.as_sampled)
    growth = 1 if is_retuned and settings.warmup < n_draws else 2
    thinning_factor = 2 if n_draws * growth > MAX_RETAINED_DRAWS else 1
    n_discarded = n_draws if is_retuned else n_draws // 2
    old_draws = result.as_sampled[:, n_discarded + thinning_factor - 1 :: thinning_factor]
    settings = replace(
        settings,
        warmup=settings.warmup + n_discarded * settings.thin,
        thin=settings.thin * thinning_factor,
    )
    new_draws = chain_sampler.advance(
        growth * n_draws // thinning_factor - old_draws.rates.shape[1], settings.thin
    )
    return replace(result, settings=settings, as_sampled=old_draws.concatenate(new_draws, axis=1))
