"""Starting values for a chain of recurrent states, from EM on a Poisson approximation."""

from dataclasses import replace
from functools import reduce

import numpy as np

from poisson_hmm.inference.channel_counts import ChannelCounts
from poisson_hmm.inference.conjugate.channel_em import ChannelProblem, search_optima
from poisson_hmm.inference.conjugate.initialization import (
    draw_random_starts,
    relocate_states,
    run_em,
    select_pilot_data,
)
from poisson_hmm.inference.count_validation import validate_counts_possible
from poisson_hmm.inference.kernel_inputs import pack_arrays
from poisson_hmm.inference.observations import Observations
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.markov import stationary

Array = np.ndarray
Rng = np.random.Generator

STARTS_PER_STATE, EM_STEPS, N_KEPT_STARTS = 5, 6, 2
MAX_DISPERSION_COUNTS = 20_000
_CHI_SQUARE_MEDIAN = 0.455  # with one degree of freedom


def _estimate_dispersion(y: Array, unit_rate_means: Array) -> Array:
    """Return each count's variance-to-mean ratio under negative binomial noise.

    The noise is estimated from differences of consecutive counts, which usually share a state.
    """
    means = unit_rate_means * (np.nansum(y) + 0.5) / unit_rate_means[~np.isnan(y)].sum()
    indices = np.flatnonzero(~np.isnan(y))[:MAX_DISPERSION_COUNTS]
    y, unit_rate_means = y[indices], unit_rate_means[indices]
    pooled_rate = (y[1:] + y[:-1] + 0.5) / (unit_rate_means[1:] + unit_rate_means[:-1])
    poisson_variance = pooled_rate * (1 / unit_rate_means[1:] + 1 / unit_rate_means[:-1])
    excess_variance = np.diff(y / unit_rate_means) ** 2 / _CHI_SQUARE_MEDIAN - poisson_variance
    squared_noise = np.median(excess_variance / (2 * pooled_rate**2)) if len(excess_variance) else 0
    return 1 + max(squared_noise, 0) * means


def _run_poisson_em(observations: Observations, y: Array, exposure: Array, rng: Rng) -> Draws:
    """Run short Poisson EM from random starts. Return the best results and a relocated variant."""
    data, n_states = pack_arrays(y, exposure, observations.bounds), observations.spec.n_states
    pilot_data = select_pilot_data(data)
    candidates = draw_random_starts(pilot_data, n_states, STARTS_PER_STATE * n_states, rng)
    estimates, log_likelihoods = run_em(pilot_data, candidates, EM_STEPS, free_start=False)
    estimates = estimates[np.argsort(-log_likelihoods, kind="stable")[:N_KEPT_STARTS]]
    return relocate_states(data, estimates[0])[0][None].concatenate(estimates)


def _guess_one_channel(observations: Observations, unit_rate_means: Array, rng: Rng) -> Draws:
    """Return the results of Poisson EM on the counts divided by their dispersion."""
    y = observations.counts.values
    if observations.spec.n_states == 1:
        rate = (np.nansum(y) + 0.5) / unit_rate_means[~np.isnan(y)].sum()
        return Draws(rates=np.array([[rate]]), transition=np.ones((1, 1, 1)))
    # Frequent transitions are mistaken for overdispersion, so also try the unscaled counts.
    dispersion = _estimate_dispersion(y, unit_rate_means)
    estimates = _run_poisson_em(observations, y / dispersion, unit_rate_means / dispersion, rng)
    if dispersion.mean() > 2:
        estimates = estimates.concatenate(_run_poisson_em(observations, y, unit_rate_means, rng))
    return estimates


def _guess_channels(observations: Observations, unit_rate_means: Array, rng: Rng) -> Draws:
    """Return the results of EM for channels, which also allows for fixed values.

    Binomial failures are further channels, whose rates are the complementary probabilities.
    """
    spec, counts = observations.spec, observations.counts
    values, scale, fixed = counts.channel_values, unit_rate_means, spec.fixed
    if spec.is_binomial:
        assert counts.exposure is not None
        values, scale = np.hstack([values, counts.exposure[:, None] - values]), counts.exposure
        if fixed:
            rates = fixed.get_rates(spec.n_channels)
            fixed = replace(fixed, rates=tuple(map(tuple, np.hstack([rates, 1 - rates]))))
    datasets = [ChannelCounts.from_values(values)]
    if spec.emission_family.PARAMETER_SPEC:
        dispersion = np.array([_estimate_dispersion(y, scale) for y in values.T])
        if dispersion.mean() > 2:
            datasets.append(ChannelCounts(*(array / dispersion for array in datasets[0])))
    problems = (
        ChannelProblem(x, scale[None], observations.bounds, spec.n_states, fixed) for x in datasets
    )
    estimates = reduce(Draws.concatenate, (search_optima(x, None, rng)[0] for x in problems))
    rates = estimates.channel_rates[..., : spec.n_channels]
    return estimates.replace_arrays(**{spec.rate_name: rates if spec.channels else rates[..., 0]})


def guess_initial_values(
    observations: Observations, unit_rate_means: Array, rng: Rng
) -> dict[str, Array]:
    """Return candidate parameters, with no effect of any covariate on the transitions."""
    spec = observations.spec
    validate_counts_possible(observations.counts, spec)
    guess = (
        _guess_channels if spec.channels or spec.fixed or spec.is_binomial else _guess_one_channel
    )
    estimates, min_rate = guess(observations, unit_rate_means, rng), 0.1 / unit_rate_means.sum()
    max_rate = 1 - min(min_rate, 0.1) if spec.is_binomial else np.inf
    rates = vars(estimates)[spec.rate_name].clip(min_rate, max_rate)
    transition = estimates.transition + 1 / len(observations)
    transition /= transition.sum(axis=-1, keepdims=True)
    occupancy = stationary(transition)
    by_name = spec.latent_chain.map_to_parameters(occupancy, occupancy[..., None] * transition)
    values = {name: x / x.sum(axis=-1, keepdims=True) for name, x in by_name.items()}
    if spec.transition_terms:
        shape = len(rates), len(spec.transition_terms.column_names), *transition.shape[1:]
        values["transition_coefficients"] = np.zeros(shape)
    return values | {"rates": rates.sum(axis=-1), spec.rate_name: rates}
