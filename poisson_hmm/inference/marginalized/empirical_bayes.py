"""Empirical Bayes estimates of the series intercepts, for more series than can be sampled.

The intercepts are estimated within a model, then fixed. Given the other parameters, the likelihood
of a series depends only on its own intercept. So one pass over the counts gives every gradient, and
a second with all intercepts perturbed gives every curvature.
"""

import numpy as np

from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.predictive import iter_count_distributions
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.terms import FixedIntercepts

Array = np.ndarray

DIFFERENCE_STEP = 0.01  # of the finite difference, in log rate


def _sum_by_series(posterior: Posterior, by_time: Array) -> Array:
    """Sum `by_time` (draw, time) within each series. A series with no counts gets 0."""
    counts, baseline = posterior.observations.counts, posterior.spec.baseline
    sums = np.zeros((len(by_time), len(baseline.series)))
    sums[:, baseline.get_series_indices(counts)] = np.add.reduceat(
        by_time, counts.bounds[:-1], axis=1
    )
    return sums


def _shift_log_rates(draw: Draws, shifts: Array) -> Draws:
    """Return one copy of `draw` for each of `shifts`, which is added to every log rate."""
    return draw.repeat_each(len(shifts)).replace_arrays(rates=draw.rates * np.exp(shifts)[:, None])


def _choose_intercept_jumps(
    posterior: Posterior, draw: Draws, intercepts: FixedIntercepts
) -> Array:
    """Return each series' best shift among 0 and the log rate differences of adjacent states.

    An intercept that is wrong by such a difference makes one state substitute for its neighbour.
    That is a local optimum, which Newton steps cannot leave.
    """
    log_rate_differences = np.diff(np.log(draw.rates[0]))
    shifts = np.concatenate([[0], log_rate_differences, -log_rate_differences])
    observations = posterior.observations
    predictives = iter_count_distributions(
        observations, _shift_log_rates(draw, shifts), posterior.latent_model.predict_one_step
    )
    y = np.nan_to_num(observations.counts.values)
    by_time = np.vstack([predictive.log_pmf(y) for predictive in predictives])
    log_likelihood = _sum_by_series(
        posterior, np.where(np.isnan(observations.counts.values), 0, by_time)
    )
    log_prior = -(((intercepts.values + shifts[:, None]) / intercepts.spread) ** 2) / 2
    return shifts[(log_likelihood + log_prior).argmax(axis=0)]


def update_intercepts(
    posterior: Posterior, draw: Draws, intercepts: FixedIntercepts
) -> FixedIntercepts:
    """Update each intercept by a jump or a Newton step, with other parameters fixed at `draw`."""
    perturbed = _shift_log_rates(draw, np.array([0, DIFFERENCE_STEP]))
    scores = posterior.latent_model.compute_gradients(posterior.observations, perturbed).score
    likelihood_gradients, values = _sum_by_series(posterior, scores), np.array(intercepts.values)
    gradient = likelihood_gradients[0] - values / intercepts.spread**2
    precision = (
        np.maximum(likelihood_gradients[0] - likelihood_gradients[1], 0) / DIFFERENCE_STEP
        + 1 / intercepts.spread**2
    )
    step = (gradient / precision).clip(-1, 1)  # the quadratic approximation holds only locally
    if posterior.spec.has_regimes:
        jumps = _choose_intercept_jumps(posterior, draw, intercepts)
        step = np.where(jumps == 0, step, jumps)
    return FixedIntercepts.from_estimates(values + step, precision**-0.5)
