"""Simulation of counts from a model."""

from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.observations import Observations, mask_missing
from poisson_hmm.inference.predictive import sample_counts
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.limits import MAX_OBSERVATIONS, InputError, validate_integer
from poisson_hmm.model.parameters import to_fixed_model


def simulate(
    model: Any, n_steps: int | Counts, seed: int = 0, *, exposure: Any = None, series: Any = None
) -> tuple[Counts, np.ndarray]:
    """Simulate `n_steps` counts from a Model, or from a Fit at its posterior mean.

    Returns the counts and the latent path, shape (time,): the states, or a drift's rate. `exposure`
    and `series`, if given, have one entry per step, as in `Counts`. If `n_steps` is a `Counts`, its
    times, missing rows, exposure, series and covariates are reused, as a model with covariates or
    binomial trials needs. A fit with steps or episodes is simulated from its own first time, so
    that they keep their dates.
    """
    fixed_model, (rng,) = to_fixed_model(model), spawn_generators(seed, 1)
    if isinstance(n_steps, Counts):
        if exposure is not None or series is not None:
            raise InputError(
                "`n_steps` is a Counts, which has its own exposure and series. Leave out "
                "`exposure` and `series`, or give them to that Counts."
            )
        template = n_steps
    else:
        n_steps = validate_integer(n_steps, "The number of steps", 1, MAX_OBSERVATIONS)
        times = None
        is_timed = isinstance(model, Fit) and model.counts.time is not None
        if is_timed and model.spec.baseline.events and series is None:
            timeline = model.counts.timeline
            times = timeline.to_times(model.counts.origin + timeline.stride * np.arange(n_steps))
        template = Counts(np.zeros(n_steps), times, exposure, series)
    spec, draws = fixed_model.spec, fixed_model.draws
    if spec.channels and template.n_channels == 1:
        template = template.with_values(pd.DataFrame(dict.fromkeys(spec.channels, template.values)))
    template = template.with_values(0 * np.asarray(template))  # which any trials allow
    observations = Observations(template, spec)
    paths, rates = get_latent_model(spec).simulate_paths(observations, draws, rng)
    values = sample_counts(spec, rates, draws, observations.terms, rng)[0].T
    return template.with_values(mask_missing(values, np.asarray(template))), paths[0]
