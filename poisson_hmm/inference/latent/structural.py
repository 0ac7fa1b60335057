"""The latent rate of the structural model: its level, seasonal walks, transient and noise."""

import zlib
from collections import defaultdict
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from poisson_hmm.inference.latent.results import (
    N_LOGNORMAL_COMPONENTS,
    MovingLevel,
    RateMixture,
    UsualLevel,
)
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.structural.approximation import DISTURBANCE_START, update_sites
from poisson_hmm.inference.structural.conditional import (
    compute_noise_variance,
    get_conditional,
    simulate_disturbance,
)
from poisson_hmm.inference.structural.design import (
    Sites,
    accumulate_states,
    compute_calm_variance,
    get_state_variances,
    run_filter,
)
from poisson_hmm.kernels.state_space import CARRY, LEVEL, N_CORE_STATES, SHOCK
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray
Rng = np.random.Generator

MIN_SIGN_PROBABILITY = 0.9  # that the transient is on one side, throughout a departure
# A transient may build up from shocks that each look calm. It then counts as disturbed once it is
# further out than a calm one would come, with this probability, anywhere in the counts.
CALM_EXCEEDANCE_PROBABILITY = 0.05
MIN_EXPLAINED_SHARE = 0.25  # of the transient's variance: a smaller share is too noisy to divide by
# A Gamma component is close to a lognormal one only up to this sd of its log.
_from_lognormal = partial(RateMixture.from_lognormal, max_component_sd=0.6)


def get_likelihood_width(spec: ModelSpec) -> int:
    """Return the number of components of a lognormal rate."""
    return N_LOGNORMAL_COMPONENTS


def get_filter_width(spec: ModelSpec) -> int:
    """Return the number of components for a calm and a disturbed step together."""
    return 2 * N_LOGNORMAL_COMPONENTS


def _build_rng(draws: Draws) -> Rng:
    """Return a generator that depends on `draws` alone, so that results are reproducible."""
    return np.random.default_rng(zlib.crc32(draws.rates.tobytes()))


def _to_rate_mixture(
    observations: Observations, draws: Draws, log_mean: Array, variance: Array
) -> RateMixture:
    """Return the distribution of the rate, from that of the log mean (draw, row)."""
    log_rate = log_mean - observations.terms.compute_log_multiplier(draws)
    return _from_lognormal(log_rate, variance)


def compute_log_likelihood(observations: Observations, draws: Draws) -> Array:
    """Return the log-likelihood of each draw, by expectation propagation."""
    conditional = get_conditional(observations)
    sites, (mean, variance, noise) = (
        conditional.approximation.sites,
        conditional.compute_cavity(draws),
    )
    model, filtered = conditional.run_filter(draws, sites)
    total_variance = filtered.signal_variance + model.observation_variance
    terms = filtered.residuals[..., 0] ** 2 / total_variance + np.log(2 * np.pi * total_variance)
    cavities = zip(mean, variance + noise, strict=True)
    corrections = [update_sites(observations.counts, sites, *cavity)[1] for cavity in cavities]
    log_normaliser = conditional.approximation.chain_log_normaliser
    return np.array(corrections) + log_normaliser - terms @ observations.is_observed / 2


def compute_cavity(observations: Observations, draws: Draws) -> RateMixture:
    """Return the distribution of the rate at each time given the counts at all other times."""
    mean, variance, noise = get_conditional(observations).compute_cavity(draws)
    return _to_rate_mixture(observations, draws, mean, variance + noise)


def predict_one_step(observations: Observations, draws: Draws) -> RateMixture:
    """Return the distribution of the rate given the earlier counts, calm or disturbed."""
    conditional = get_conditional(observations)
    sites, probability = conditional.causal_approximation
    mean, variances = conditional.predict_log_mean(draws, sites)
    calm, disturbed = (_to_rate_mixture(observations, draws, mean, variances[:, k]) for k in (0, 1))
    return RateMixture(
        np.hstack([calm.weights * (1 - probability), disturbed.weights * probability]),
        np.hstack([calm.rates, disturbed.rates]),
        np.hstack([np.broadcast_to(x.rate_cv, x.rates.shape) for x in (calm, disturbed)]),
    )


def forecast_latent(observations: Observations, draws: Draws, horizon: int) -> RateMixture:
    """Return the rate's distribution at the next `horizon` steps, concatenated over series."""
    conditional = get_conditional(observations)
    future = conditional.simulate_future(draws, horizon, _build_rng(draws))
    end = conditional.run_filter(draws, conditional.approximation.sites)[1]
    predicted = run_filter(future.model, np.zeros((*future.log_shift.shape, 1)), start=end)
    log_rate = np.log(draws.rates) + future.log_shift - predicted.residuals[..., 0]
    log_mean = log_rate + future.design.terms.compute_log_multiplier(draws)
    noise = compute_noise_variance(future.design, draws, log_mean)
    return _from_lognormal(log_rate, predicted.signal_variance + noise)


def simulate_future_rates(
    observations: Observations, draws: Draws, horizon: int, n_copies: int, rng: Rng
) -> Array:
    """Draw `n_copies` joint paths of the future rate for each draw, shape (path, row)."""
    conditional = get_conditional(observations)
    end = conditional.run_filter(draws, conditional.approximation.sites)[1]
    eigenvalues, eigenvectors = np.linalg.eigh(end.state_covariance)
    roots = eigenvectors * np.sqrt(eigenvalues.clip(0))[..., None, :]
    deviates = rng.standard_normal((len(draws), n_copies, *eigenvalues.shape[1:]))
    initial = end.state_mean[:, None, ..., 0] + np.matvec(roots[:, None], deviates)

    draws = draws.repeat_each(n_copies)
    design, model, log_shift = conditional.simulate_future(draws, horizon, rng)
    innovations = rng.normal(0, np.sqrt(get_state_variances(model)))
    innovations[:, len(design) :] = initial.reshape(len(draws), *initial.shape[2:])
    log_rate = np.vecdot(accumulate_states(model, innovations), design.loadings)
    log_rate += np.log(draws.rates) + log_shift
    noise = compute_noise_variance(
        design, draws, log_rate + design.terms.compute_log_multiplier(draws)
    )
    return np.exp(rng.normal(log_rate, np.sqrt(noise)))


def draw_paths(observations: Observations, draws: Draws, rng: Rng) -> Array:
    """Draw posterior paths of the rate, without the independent noise, shape (draw, time)."""
    conditional = get_conditional(observations)
    states = conditional.sample_states(draws, rng)[1]
    return draws.rates * np.exp(np.vecdot(states, conditional.design.loadings))


def simulate_paths(observations: Observations, draws: Draws, rng: Rng) -> tuple[Array, Array]:
    """Draw paths of the rate from the prior. Return them without and with the independent noise."""
    conditional, counts = get_conditional(observations), observations.counts
    design, zeros = conditional.design, np.zeros(len(counts))
    previous = np.full(counts.n_series, DISTURBANCE_START[1])
    multiplier = simulate_disturbance(draws, previous, counts.series_lengths.max(), rng)
    positions = np.arange(len(counts)) - counts.bounds[counts.series_of_row]
    sites = Sites(zeros, zeros, zeros, multiplier[:, counts.series_of_row, positions])
    states = conditional.simulate_states(design.build_model(vars(draws), sites), rng)
    signal = np.vecdot(states, design.loadings)
    noise = compute_noise_variance(design, draws, signal + conditional.compute_log_baseline(draws))
    return draws.rates * np.exp(signal), draws.rates * np.exp(rng.normal(signal, np.sqrt(noise)))


def sample_log_levels(observations: Observations, draws: Draws) -> Array:
    """Draw posterior paths of the log of the intercept times the level, shape (draw, time)."""
    conditional, rng = get_conditional(observations), _build_rng(draws)
    chunks = observations.iter_chunks(draws, N_LOGNORMAL_COMPONENTS)
    levels = [conditional.sample_states(chunk, rng)[1][..., LEVEL] for chunk in chunks]
    return np.log(draws.rates) + np.vstack(levels)


def _sum_usual_components(observations: Observations, draws: Draws, states: Array) -> Array:
    """Return the log of the usual mean without the noise, shape (draw, row)."""
    loadings = get_conditional(observations).design.loadings
    latent = np.vecdot(states, loadings) - states[..., CARRY] - states[..., SHOCK]
    return latent + np.log(draws.rates) + observations.usual_terms.compute_log_multiplier(draws)


def simulate_usual_means(observations: Observations, draws: Draws, rows: Array, rng: Rng) -> Array:
    """Draw the means at `rows` if nothing unusual had happened, shape (draw, row).

    Each joins a posterior path of the usual level to a new calm transient and new noise.
    """
    conditional, log_means = get_conditional(observations), []
    calm_sites = conditional.approximation.sites._replace(shock_multiplier=np.ones(1))
    for chunk in observations.iter_chunks(draws, N_LOGNORMAL_COMPONENTS):
        usual = _sum_usual_components(observations, chunk, conditional.sample_states(chunk, rng)[1])
        calm = conditional.simulate_states(
            conditional.design.build_model(vars(chunk), calm_sites), rng
        )
        noise = rng.normal(0, np.sqrt(compute_noise_variance(conditional.design, chunk, usual)))
        log_means.append((usual + calm[..., CARRY] + calm[..., SHOCK] + noise)[:, rows])
    return np.exp(np.vstack(log_means))


def _keep_disturbed_runs(
    observations: Observations, probability: Array, is_disturbed: Array
) -> Array:
    """Return `probability` (row,) in its runs above MIN_SIGN_PROBABILITY that contain a row that
    `is_disturbed`, and 0 elsewhere.
    """
    is_clear = probability > MIN_SIGN_PROBABILITY
    run = np.cumsum(is_clear & ~observations.shift_forward(is_clear, False))
    return probability * (is_clear & np.isin(run, run[is_clear & is_disturbed]))


def compute_usual_level(observations: Observations, draws: Draws, probability: Array) -> UsualLevel:
    """Return the usual level, with the one-signed disturbed spells as the departures from it.

    The usual range includes the noise, the calm transient and the uncertainty of the level.
    """
    conditional, rng = get_conditional(observations), _build_rng(draws)
    design, sites = conditional.design, conditional.approximation.sites
    means: dict[str, Array] = defaultdict(lambda: np.zeros(len(observations)))
    for chunk in observations.iter_chunks(draws, N_LOGNORMAL_COMPONENTS):
        smoothed, sampled = conditional.sample_states(chunk, rng)
        usual = _sum_usual_components(observations, chunk, smoothed)
        transient = smoothed[..., CARRY] + smoothed[..., SHOCK]
        walks = np.vecdot(smoothed[..., N_CORE_STATES:], design.loadings[:, N_CORE_STATES:])
        usual_error = _sum_usual_components(observations, chunk, sampled) - usual
        transient_error = sampled[..., CARRY] + sampled[..., SHOCK] - transient
        model = design.build_model(vars(chunk), sites)
        calm_variance = compute_calm_variance(model.decay, model.innovation_variance)
        terms = {
            "transient_z": transient / np.sqrt(calm_variance[:, None] + 1e-300),
            "unexplained_share": transient_error**2 / (calm_variance[:, None] + 1e-300),
            "usual": usual,
            "usual_square": usual**2 + usual_error**2,
            "transient": transient,
            "transient_square": transient**2 + transient_error**2,
            "season_walk": walks,
            "fitted": conditional.compute_log_baseline(chunk)
            + np.vecdot(smoothed, design.loadings),
        }
        for name, values in terms.items():
            means[name] += values.sum(axis=0) / len(draws)
    few_draws = draws.select_draws(16)
    model = design.build_model(vars(few_draws), sites)
    calm_variance = np.median(compute_calm_variance(model.decay, model.innovation_variance))
    multiplier = np.median(sites.shock_multiplier)  # allows for doubt that a row is calm
    # Medians, because a variance whose log is normal has a mean that a few wild draws would set.
    noise, fitted_noise = (
        np.median(compute_noise_variance(design, few_draws, means[name]), axis=0)
        for name in ("usual", "fitted")
    )
    level_variance = np.maximum(means["usual_square"] - means["usual"] ** 2, 0)
    variance = level_variance + multiplier * calm_variance + noise
    rate = _from_lognormal(means["usual"][None], variance[None])
    distribution = rate.to_count_mixture(observations.spec, draws, np.zeros((1, 1))).pool_draws()
    usual_counts = np.exp(means["usual"] + noise / 2)

    fitted = np.exp(means["fitted"] + fitted_noise / 2)

    transient_sd = np.sqrt(np.maximum(means["transient_square"] - means["transient"] ** 2, 1e-300))
    above = ndtr(means["transient"] / transient_sd)
    is_disturbed = conditional.approximation.disturbed_probability > 0.5
    # The smoothed transient varies less than the transient itself, by its posterior variance.
    explained = max(multiplier - np.median(means["unexplained_share"]), MIN_EXPLAINED_SHARE)
    max_calm_z = -ndtri(CALM_EXCEEDANCE_PROBABILITY / 2 / len(observations)) * np.sqrt(explained)
    is_disturbed |= abs(means["transient_z"]) > max_calm_z
    return UsualLevel(
        np.zeros(len(observations), np.int64),
        _keep_disturbed_runs(observations, above, is_disturbed),
        _keep_disturbed_runs(observations, 1 - above, is_disturbed),
        moving_level=MovingLevel(usual_counts, fitted, distribution, means["season_walk"]),
    )
