"""Reference evidence of small models under the default prior, scaled in strength by `weight`.

These functions share no code with the library.
"""

import itertools

import numpy as np
from oracles import list_all_paths, unpack_counts
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax


def extract_observed(counts):
    """Return the non-missing counts, their exposure, and the prior mean of a rate."""
    y, exposure, _ = unpack_counts(counts)
    y, exposure = y[~np.isnan(y)], exposure[~np.isnan(y)]
    return y, exposure, np.sum(y**2 / exposure) / y.sum()


def integrate_regression_evidence(counts, weight, column=None):
    """Return the log evidence of a negative binomial regression on at most one `column`.

    Integrates on a grid over the log rate, the log extra noise and the coefficient.
    """
    y, exposure, prior_mean = extract_observed(counts)
    axes = np.arange(-3, 6, 0.1), np.arange(-8, 3, 0.1), np.arange(-4, 4, 0.1)
    log_rate, log_noise, coefficient = np.meshgrid(
        *axes[:2], 0 if column is None else axes[2], sparse=True
    )
    log_density = stats.gamma.logpdf(np.exp(log_rate), weight, scale=prior_mean / weight) + log_rate
    log_density = (
        log_density + stats.gamma.logpdf(np.exp(log_noise), weight, scale=1 / weight) + log_noise
    )
    if column is not None:
        log_density = log_density + stats.norm.logpdf(coefficient, scale=weight**-0.5) + np.log(0.1)
    size = np.exp(-2 * log_noise)
    terms = np.zeros(len(y)) if column is None else column[~np.isnan(counts.values)]
    for count, step_exposure, term in zip(y, exposure, terms, strict=True):
        mean = step_exposure * np.exp(log_rate + coefficient * term)
        log_density = log_density + stats.nbinom.logpmf(count, size, size / (size + mean))
    return logsumexp(log_density) + 2 * np.log(0.1)


def enumerate_mixture_evidence(counts, n_components, weight):
    """Return the log evidence of a Poisson mixture, by a sum over every component assignment."""
    y, exposure, prior_mean = extract_observed(counts)
    membership = list_all_paths(len(y), n_components)[:, None] == np.arange(n_components)[:, None]
    shape, rate = weight + membership @ y, weight / prior_mean + membership @ exposure
    component_terms = gammaln(shape) - shape * np.log(rate) + weight * np.log(weight / prior_mean)
    component_terms += gammaln(weight + membership.sum(axis=2)) - 2 * gammaln(weight)
    constant = gammaln(n_components * weight) - gammaln(n_components * weight + len(y))
    constant += np.sum(y * np.log(exposure) - gammaln(y + 1))
    return logsumexp(component_terms.sum(axis=1)) + constant


def enumerate_changepoint_evidence(counts, n_changes):
    """Return the log evidence of one complete Poisson series, and P(change) at each time."""
    y, exposure, prior_mean = extract_observed(counts)
    cuts = np.array(list(itertools.combinations(range(1, len(y)), n_changes)), dtype=int)
    edges = np.c_[np.zeros(len(cuts), int), cuts, np.full(len(cuts), len(y))]
    events, segment_exposure = (np.diff(np.append(0, x.cumsum())[edges]) for x in (y, exposure))
    log_terms = (
        gammaln(1 + events)
        - (1 + events) * np.log(1 / prior_mean + segment_exposure)
        - np.log(prior_mean)
    )
    log_terms = log_terms.sum(axis=1) + np.sum(y * np.log(exposure) - gammaln(y + 1))
    probabilities = np.bincount(cuts.ravel(), softmax(log_terms).repeat(n_changes), len(y))
    return logsumexp(log_terms) - np.log(len(cuts)), probabilities
