"""Options and sampler settings for fitting a model again to the earlier part of its counts."""

from dataclasses import replace

from poisson_hmm.data.counts import Counts
from poisson_hmm.model.options import ModelOptions, to_list
from poisson_hmm.model.sampler_options import SamplerOptions

# The warm-up is short because the chains start from the posterior.
REFIT_SAMPLER_OPTIONS = SamplerOptions(chains=4, draws=25, warmup=5)


def restrict_periods(options: ModelOptions, training_counts: Counts) -> ModelOptions:
    """Return `options` without the periods that `training_counts` are too short for."""
    span = int(training_counts.time_indices.max()) + 1
    periods, harmonics = to_list(options.period), to_list(options.harmonics)
    kept = [i for i, period in enumerate(periods) if period <= span / 2]
    if len(kept) == len(periods):
        return options
    return replace(
        options,
        period=[periods[i] for i in kept] or False,
        harmonics=[harmonics[i % len(harmonics)] for i in kept if harmonics] or None,
    )
