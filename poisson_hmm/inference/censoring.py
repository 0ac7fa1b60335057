"""Incomplete counts as lower bounds.

A bound far below the prediction says nothing, so its count stays missing. A bound above the
predicted range pins the count close to itself, so it is fitted as the count.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

import numpy as np

from poisson_hmm.data.counts import Counts, replace_fields
from poisson_hmm.formatting import counted
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.predictive import choose_one_step_draw_count, compute_count_probabilities

BINDING_LEVEL = 0.975  # the upper end of the 95% predictive interval


def _fill_binding_bounds(fit: Fit) -> Counts | None:
    """Return the counts of `fit` with the bounds that exceed their predicted range as counts, or
    None if there is no such bound. Those rows keep their bounds, since they may still rise.
    """
    counts, observations = fit.counts, fit.observations
    if counts.lower_bounds is None or counts.n_channels > 1:
        return None
    cdf_below, _ = compute_count_probabilities(
        observations,
        fit.select_draws(choose_one_step_draw_count(observations)),
        get_latent_model(fit.spec).compute_cavity,
        counts.lower_bounds,
    )
    if not (is_binding := (cdf_below > BINDING_LEVEL) & np.isnan(counts.values)).any():
        return None
    values = np.where(is_binding, counts.lower_bounds, counts.values)
    note = (
        f"The exception is {counted(int(is_binding.sum()), 'count')} already above the predicted "
        "range, and fitted as reported."
    )
    return replace_fields(counts, values=values, notes=(*counts.notes, note))


def respect_lower_bounds[**Arguments, Result](
    fit_counts: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """Decorate `fit` or `select` to run again if a lower bound contradicts its result."""

    @wraps(fit_counts)
    def wrapper(counts: Any, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result = fit_counts(counts, *args, **kwargs)
        filled = _fill_binding_bounds(getattr(result, "best", result))  # type: ignore[arg-type]
        return result if filled is None else fit_counts(filled, *args, **kwargs)

    return wrapper
