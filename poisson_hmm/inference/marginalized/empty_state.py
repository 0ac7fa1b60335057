"""The region of a posterior in which one state is empty, and so follows its prior.

That region has no mode for an optimizer to find, but if a state is redundant it can hold most of
the mass.
"""

from dataclasses import replace

import numpy as np

from poisson_hmm.inference.marginalized.modes import Mode, ModeFinder
from poisson_hmm.model.markov import stationary
from poisson_hmm.model.markov_parameters import TRANSITION_COEFFICIENT_SD
from poisson_hmm.model.parameter_specs import DirichletParameter

Array = np.ndarray

# No state is redundant if all log rates are at least this many standard errors apart.
MIN_RATE_SEPARATION = 6.0
# If a state adds more than this to the log evidence, the region where it is empty is negligible.
MAX_LOG_EVIDENCE_GAIN = 12.0
DRAWS_PER_PARAMETER = 60


def _may_have_redundant_state(mode: Mode) -> bool:
    """Return whether two adjacent log rates are within `MIN_RATE_SEPARATION` standard errors."""
    n_states = mode.spec.n_states
    differences = np.diff(mode.theta[:n_states])
    difference_roots = np.diff(mode.covariance_root[:n_states], axis=0)
    return bool(
        np.any(differences < MIN_RATE_SEPARATION * np.linalg.norm(difference_roots, axis=1))
    )


def draw_empty_state_samples(mode_finder: ModeFinder, mode: Mode) -> list[Array]:
    """Return samples (draw, parameter) near that region, one per rank of the empty state's rate.

    The list is empty if the region is negligible, and omits ranks with too few draws.
    """
    spec, rng = mode.spec, mode_finder.rng
    has_one_rate_per_state = spec.latent_chain.is_recurrent and not (spec.channels or spec.fixed)
    if not (has_one_rate_per_state and _may_have_redundant_state(mode)):
        return []
    reduced_mode = mode_finder.find_mode(replace(spec, n_states=spec.n_states - 1), warm_start=mode)
    if mode.log_evidence > reduced_mode.log_evidence + MAX_LOG_EVIDENCE_GAIN:
        return []
    posterior = mode_finder.build_posterior(spec)
    noise = rng.standard_normal(
        (DRAWS_PER_PARAMETER * posterior.n_parameters, len(reduced_mode.theta))
    )
    draws = mode_finder.build_posterior(reduced_mode.spec).to_draws(
        reduced_mode.theta + noise @ reduced_mode.covariance_root.T
    )
    prior, n_draws = posterior.prior, len(draws)
    shape, rate = prior.gamma_shape[0], prior.gamma_rate[0]
    if spec.is_binomial:
        empty_rate = rng.beta(shape, rate, (n_draws, 1))
    else:
        empty_rate = rng.gamma(shape, 1 / rate, (n_draws, 1))
    arrays = vars(draws) | {"rates": np.hstack([draws.rates, empty_rate + 1e-300])}
    if spec.transition_terms:  # the moves of the empty state follow their prior
        size = n_draws, len(spec.transition_terms.column_names), spec.n_states, spec.n_states
        arrays["transition_coefficients"] = coefficients = rng.normal(
            0, TRANSITION_COEFFICIENT_SD, size
        )
        coefficients[..., :-1, :-1] = vars(draws).get("transition_coefficients", 0)

    # The chain's probabilities are Dirichlet, given transitions that avoid the empty state.
    transition = spec.latent_chain.get_transition_weights(reduced_mode.draws).transition
    transition_counts = np.pad(
        len(mode_finder.counts) * stationary(transition)[..., None] * transition,
        [(0, 0), (0, 1), (0, 1)],
    )
    pseudo_counts = spec.latent_chain.map_to_parameters(
        np.zeros(transition_counts.shape[:2]), transition_counts
    )
    for parameter_spec in posterior.parameter_specs:
        if isinstance(parameter_spec, DirichletParameter):
            concentration = parameter_spec.concentration + pseudo_counts[parameter_spec.name]
            gammas = rng.standard_gamma(concentration.repeat(n_draws, axis=0)) + 1e-300
            arrays[parameter_spec.name] = gammas / gammas.sum(axis=-1, keepdims=True)
    theta = posterior.to_coordinates(spec.build_draws(prior, arrays).sort_by_rate())
    rank = (draws.rates < empty_rate).sum(axis=1)
    samples = [theta[rank == k] for k in range(spec.n_states)]
    return [sample for sample in samples if len(sample) > 3 * posterior.n_parameters]
