"""`fit_rivals`: reference models without latent dynamics, to compare with regime models."""

from dataclasses import replace
from typing import Any

from poisson_hmm.data.counts import coerce_to_counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.sampling import reduce_sweep_budget, run_chains
from poisson_hmm.inference.spec_resolution import select_cycles
from poisson_hmm.inference.threads import limit_blas_threads, spawn_generators
from poisson_hmm.limits import validate_n_states
from poisson_hmm.model.options import ModelOptions, build_baseline
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.model.spec_builder import build_spec
from poisson_hmm.progress import show_progress


@limit_blas_threads()
@show_progress("Fitting the rivals")
def fit_rivals(
    counts: Any, period: Any = None, max_components: int = 4, seed: int = 0
) -> list[Fit]:
    """Fit the reference models, in which the counts are independent given the baseline.

    These are Poisson mixtures, with components added up to `max_components` while the evidence
    improves, and negative binomial models with a constant mean, a trend, cycles, or both. A cycle
    has `period` steps, or a period detected in the counts. If there is neither, cycles are omitted.
    """
    counts, max_components = coerce_to_counts(counts), validate_n_states(max_components)
    base_terms = build_baseline(counts, ModelOptions())
    mode_finder = ModeFinder(counts, Prior.default, *spawn_generators(seed, 1))
    mixtures = [
        mode_finder.find_mode(build_spec(counts, 2, ModelOptions(chain="independent"), base_terms))
    ]
    for n_components in range(3, max_components + 1):
        larger = mode_finder.find_mode(replace(mixtures[-1].spec, n_states=n_components))
        if not larger.log_evidence > mixtures[-1].log_evidence + 1:
            break
        mixtures.append(larger)
    negative_binomial = mixtures[0].spec.to_noise_only_spec()
    cycles = select_cycles(mode_finder, ModelOptions(period=period))
    # Mixtures get short runs: one with a redundant component converges slowly and cannot win.
    options_by_spec = {
        mode.spec: reduce_sweep_budget(SamplerOptions(), mode.spec, len(counts))
        for mode in mixtures
    } | {
        negative_binomial.replace_baseline_fields(trend=trend, cycles=cycle_terms): SamplerOptions()
        for cycle_terms in dict.fromkeys([(), cycles])
        for trend in (False, True)
    }
    return [
        run_chains(
            counts,
            spec,
            mode_finder.get_prior(spec.n_states),
            sampler_options,
            seed,
            mode_finder=mode_finder,
        )
        for spec, sampler_options in options_by_spec.items()
    ]
