"""References for channels, transition covariates, binomial counts and fixed values.

Everything is a sum over all paths, or a simulation from the documented priors. Nothing here uses
the library: counts and models are read through their attributes.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from oracles import list_all_paths, unpack_counts
from path_oracles import compute_log_pmf
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, softmax, xlogy

TRANSITION_COEFFICIENT_SD = 1.5


def compute_step_matrices(transition, coefficients, design):
    """Return the matrices (..., time, from, to) of `coefficients` (..., term, from, to)."""
    odds = transition[..., None, :, :] * np.exp(
        np.einsum("tc,...cij->...tij", design, coefficients)
    )
    return odds / odds.sum(axis=-1, keepdims=True)


class Enumeration(NamedTuple):
    paths: np.ndarray  # (path, time)
    log_joint: np.ndarray  # (path,)

    @property
    def log_likelihood(self):
        return logsumexp(self.log_joint)

    @property
    def smoothed(self):
        indicators = self.paths[..., None] == np.arange(self.paths.max() + 1)
        return np.tensordot(softmax(self.log_joint), indicators, 1)


def enumerate_paths(counts, model, is_binomial, values=None):
    """Return log p(y, z) for every path. `values` (time, channel) replace those of `counts`."""
    _, exposure, is_start = unpack_counts(counts)
    y, n_times = counts.channel_values if values is None else values, len(exposure)
    paths = list_all_paths(n_times, len(model.rates))
    rates = model.rates.reshape(len(model.rates), -1)[paths]
    if is_binomial:
        log_pmf = np.where(np.isnan(y), 0, stats.binom.logpmf(y, exposure[:, None], rates))
    else:
        log_pmf = compute_log_pmf(model, y, rates * exposure[:, None])
    matrices = np.broadcast_to(model.transition, (n_times, *model.transition.shape))
    if hasattr(model, "transition_coefficients"):
        design = counts.covariates.to_numpy()
        matrices = compute_step_matrices(model.transition, model.transition_coefficients, design)
    moves = matrices[np.arange(n_times), np.roll(paths, 1, axis=1), paths]
    with np.errstate(divide="ignore"):
        log_prior = np.log(np.where(is_start, model.initial[paths], moves)).sum(axis=1)
    return Enumeration(paths, log_prior + log_pmf.sum(axis=(1, 2)))


def compute_exact_evidence(
    counts, prior, is_binomial=False, rates=None, transition=None, initial=None
):
    """Return the log evidence by conjugate integrals over every path, and so every labelling.

    `rates`, `transition` and `initial` are the fixed values, with None where free.
    """
    _, exposure, is_start = unpack_counts(counts)
    y, is_observed = np.nan_to_num(counts.channel_values), ~np.isnan(counts.channel_values)
    n_states, exposure = len(prior.initial), exposure[:, None] * is_observed
    paths = list_all_paths(len(y), n_states)
    indicators = (paths[..., None] == np.arange(n_states)).astype(float)
    events, totals = (np.einsum("ptk,tc->pkc", indicators, x) for x in (y, exposure))
    a = prior.gamma_shape[0]
    b = prior.gamma_rate[0] / (prior.channel_scales if len(prior.channel_scales) else 1)
    known = np.array(rates or [None] * n_states, float).reshape(n_states, -1)
    if is_binomial:
        free_terms = betaln(a + events, b + totals - events) - betaln(a, b)
        known_terms = xlogy(events, known) + xlogy(totals - events, 1 - known)
        constant = gammaln(exposure + 1) - gammaln(y + 1) - gammaln(exposure - y + 1)
    else:
        free_terms = xlogy(a, b) - gammaln(a) + gammaln(a + events) - xlogy(a + events, b + totals)
        known_terms = xlogy(events, known) - known * totals
        constant = xlogy(y, exposure) - gammaln(y + 1)
    log_joint = np.where(np.isnan(known), free_terms, known_terms).sum(axis=(1, 2))
    moves = np.einsum("pti,ptj,t->pij", indicators[:, :-1], indicators[:, 1:], ~is_start[1:])
    for i, row in enumerate(np.array(transition or [[None] * n_states] * n_states, float)):
        is_free = np.isnan(row)
        log_joint += xlogy(moves[:, i, ~is_free], row[~is_free]).sum(axis=1)
        if is_free.any():
            alpha, n = prior.concentration[i, is_free], moves[:, i, is_free]
            log_joint += xlogy(n.sum(axis=1), 1 - np.nansum(row))
            log_joint += (gammaln(alpha + n) - gammaln(alpha)).sum(axis=1)
            log_joint += gammaln(alpha.sum()) - gammaln(alpha.sum() + n.sum(axis=1))
    first = np.array(initial or prior.initial, float)[paths[:, is_start]]
    return logsumexp(log_joint + xlogy(1, first).sum(axis=1)) + constant.sum()


def draw_from_prior(
    prior, n_draws, n_channels, n_terms, rng, is_binomial=False, rates=None, transition=None
):
    """Draw `rates` (n, state, channel), `transition` and `coefficients`, given the fixed values."""
    n_states, a, b = len(prior.initial), prior.gamma_shape[0], prior.gamma_rate[0]
    shape = n_draws, n_states, n_channels
    known_rates = np.array(rates or [None] * n_states, float).reshape(n_states, -1)
    free_rates = rng.beta(a, b, shape) if is_binomial else rng.gamma(a, 1 / b, shape)
    is_allowed = np.isnan(np.array(transition or [[None] * n_states] * n_states, float))
    is_allowed |= np.eye(n_states, dtype=bool)  # only zeros are fixed here
    weights = rng.gamma(prior.concentration, size=(n_draws, n_states, n_states)) * is_allowed
    coefficients = rng.normal(0, TRANSITION_COEFFICIENT_SD, (n_draws, n_terms, n_states, n_states))
    return SimpleNamespace(
        rates=np.where(np.isnan(known_rates), free_rates, known_rates),
        transition=weights / weights.sum(axis=-1, keepdims=True),
        coefficients=coefficients * (is_allowed & ~np.eye(n_states, dtype=bool)),
    )


def compute_log_likelihoods(y, design, initial, draws):
    """Return the Poisson log-likelihood of one series `y` for each of `draws`, by filtering."""
    matrices = compute_step_matrices(draws.transition, draws.coefficients, design)
    weights = initial * stats.poisson.pmf(y[0], draws.rates[..., 0])
    for t in range(1, len(y)):
        predicted = np.einsum("ni,nij->nj", weights, matrices[:, t])
        weights = predicted * stats.poisson.pmf(y[t], draws.rates[..., 0])
    return xlogy(1, weights.sum(axis=1))
