"""Slow reference implementations that share no code with the library.

Models, priors and counts are read through their attributes alone.
"""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax, xlogy

# A Monte Carlo estimate may miss by this many standard errors. With estimated errors and some
# hundreds of comparisons, a correct suite then fails for about one choice of seeds in a hundred.
MAX_Z_SCORE = 4.5
# The probability that a correct method fails one test of a distribution.
FALSE_POSITIVE_RATE = 1e-4


def unpack_counts(counts):
    """Return the values, the exposure, and whether each step is the first of its series."""
    y = np.asarray(counts.values)
    exposure = np.ones(len(y)) if counts.exposure is None else counts.exposure
    return y, exposure, np.isin(np.arange(len(y)), counts.bounds)


def list_all_paths(n_steps, n_states):
    """Return every state sequence, shape (n_states ** n_steps, n_steps)."""
    return np.array(list(itertools.product(range(n_states), repeat=n_steps)))


def compute_cumulative_log_joint(counts, model, paths):
    """Return log p(y_1..t, z_1..t) for each of `paths`, shape (path, t)."""
    y, exposure, is_series_start = unpack_counts(counts)
    transition_probability = np.where(
        is_series_start, model.initial[paths], model.transition[np.roll(paths, 1, axis=1), paths]
    )
    log_emission = stats.poisson.logpmf(np.nan_to_num(y), model.rates[paths] * exposure)
    with np.errstate(divide="ignore"):
        return np.cumsum(
            np.log(transition_probability) + np.where(np.isnan(y), 0, log_emission), axis=1
        )


class EnumerationResult(NamedTuple):
    log_likelihood: float
    filtered: np.ndarray
    smoothed: np.ndarray
    max_log_joint: float  # the highest log p(y, z)


def enumerate_paths(counts, model):
    """Return the results of the recursions, computed by a sum over every path."""
    paths = list_all_paths(len(counts), len(model.rates))
    log_joint = compute_cumulative_log_joint(counts, model, paths)
    indicators = paths[..., None] == np.arange(len(model.rates))
    with np.errstate(invalid="ignore"):  # impossible counts have no state probabilities
        weights = softmax(log_joint, axis=0)
    return EnumerationResult(
        logsumexp(log_joint[:, -1]),
        np.einsum("pt,ptk->tk", weights, indicators),
        np.einsum("p,ptk->tk", weights[:, -1], indicators),
        log_joint[:, -1].max(),
    )


class ExactPosterior(NamedTuple):
    log_evidence: float
    rates: np.ndarray  # posterior means, in the prior's labels
    transition: np.ndarray


def _sum_over_classes(counts, prior, log_weight, events, state_exposure, transition_counts):
    """Return the posterior by a sum over classes of paths with equal sufficient statistics."""
    y, exposure, _ = unpack_counts(counts)
    a, b, c = prior.gamma_shape, prior.gamma_rate, prior.concentration
    shape, rate, concentration = a + events, b + state_exposure, c + transition_counts
    state_terms = xlogy(a, b) - gammaln(a) + gammaln(shape) - xlogy(shape, rate)
    state_terms += (
        (gammaln(concentration) - gammaln(c)).sum(-1)
        - gammaln(concentration.sum(-1))
        + gammaln(c.sum(-1))
    )
    log_weight = log_weight + state_terms.sum(-1) + np.nansum(y * np.log(exposure) - gammaln(y + 1))
    weights = softmax(log_weight)
    return ExactPosterior(
        logsumexp(log_weight),
        weights @ (shape / rate),
        np.tensordot(weights, concentration / concentration.sum(-1, keepdims=True), 1),
    )


def enumerate_posterior(counts, prior):
    """Return the exact posterior of a tiny series: conjugate integrals, summed over every path."""
    y, exposure, is_series_start = unpack_counts(counts)
    paths = list_all_paths(len(y), len(prior.initial))
    indicators = (paths[..., None] == np.arange(len(prior.initial))).astype(float)
    with np.errstate(divide="ignore"):
        log_initial = np.log(prior.initial[paths[:, is_series_start]]).sum(axis=1)
    events = np.einsum("ptk,t->pk", indicators, np.nan_to_num(y))
    state_exposure = np.einsum("ptk,t->pk", indicators, exposure * ~np.isnan(y))
    transition_counts = np.einsum(
        "pti,ptj,t->pij", indicators[:, :-1], indicators[:, 1:], ~is_series_start[1:]
    )
    return _sum_over_classes(counts, prior, log_initial, events, state_exposure, transition_counts)


def compute_two_state_posterior(counts, prior):
    """Return the exact two-state posterior of one complete series that starts in state 0.

    Dynamic programming counts the paths with each number of switches, steps in state 1 and events
    in state 1. The parity of the switches gives the current state.
    """
    y = counts.values.astype(int)
    n_steps, total_events = len(y), y.sum()
    path_counts = defaultdict(
        lambda: np.zeros((n_steps, total_events + 1))
    )  # by switches: (time, events)
    path_counts[0][0, 0] = 1
    for t, count in enumerate(y[1:], 1):
        for switches in range(t, -1, -1):
            current = path_counts[switches]
            if switches:
                current[:t] += path_counts[switches - 1][:t]
            if switches % 2:
                current[1 : t + 1, count:] = current[:t, : total_events + 1 - count].copy()
                current[0] = current[: t + 1, :count] = 0
    table = np.array([path_counts[switches] for switches in range(n_steps)])
    switches, n_second_state, events = np.nonzero(table)
    n_up, n_down = (switches + 1) // 2, switches // 2
    transition_counts = np.stack(
        [n_steps - n_second_state - 1 - n_down, n_up, n_down, n_second_state - n_up], axis=1
    ).reshape(-1, 2, 2)
    return _sum_over_classes(
        counts,
        prior,
        np.log(table[switches, n_second_state, events]),
        np.stack([total_events - events, events], axis=1),
        np.stack([n_steps - n_second_state, n_second_state], axis=1),
        transition_counts,
    )


def draw_parameters(prior, n, rng):
    """Draw rates (n, K) and transition matrices (n, K, K) from `prior`."""
    rates = rng.gamma(prior.gamma_shape, 1 / prior.gamma_rate, (n, len(prior.initial)))
    return rates, np.stack([rng.dirichlet(row, n) for row in prior.concentration], axis=1)


def draw_counts(counts, initial, rates, transition, rng):
    """Draw values and states (n, time) from n models, with the gaps, exposure and series of
    `counts`.
    """
    y, exposure, is_series_start = unpack_counts(counts)
    model_index, states = np.arange(len(rates)), np.zeros((len(rates), len(y)), int)
    for t in range(len(y)):
        probabilities = initial if is_series_start[t] else transition[model_index, states[:, t - 1]]
        states[:, t] = (probabilities.cumsum(-1)[..., :-1] < rng.random((len(rates), 1))).sum(
            axis=1
        )
    return rng.poisson(rates[model_index[:, None], states] * exposure) + 0 * y, states


def compute_mean_and_error(chains, n_batches=10):
    """Return the mean of `chains` (chain, draw, ...), and its standard error by batch means."""
    batches = np.concatenate([part.mean(axis=1) for part in np.array_split(chains, n_batches, 1)])
    return chains.mean(axis=(0, 1)), batches.std(axis=0, ddof=1) / np.sqrt(len(batches))


def compute_rank_p_values(ranks, n_ranks):
    """Return p-values for the uniformity of `ranks` (fit, parameter) on 0 to `n_ranks` - 1."""
    # Bias shifts the mean rank, and a wrong posterior variance changes the variance of the ranks.
    centred, uniform = ranks - (n_ranks - 1) / 2, np.arange(n_ranks) - (n_ranks - 1) / 2
    scores = [
        ((centred**power).mean(axis=0) - (uniform**power).mean()) / (uniform**power).std()
        for power in (1, 2)
    ]
    return 2 * stats.norm.sf(np.abs(scores) * np.sqrt(len(ranks)))


def assert_mean(chains, expected, tolerance=0.0):
    """Assert that `chains` (chain, draw, ...) has mean `expected`, within Monte Carlo error plus
    the absolute `tolerance`.
    """
    mean, error = compute_mean_and_error(chains)
    assert np.all(abs(mean - expected) <= MAX_Z_SCORE * error + tolerance), (mean, expected, error)


def assert_evidence_close(evidence, expected, tolerance=1e-5):
    """Assert that `evidence` is reliable and equals `expected` to its error plus `tolerance`."""
    assert evidence.reliable
    assert abs(evidence.value - expected) <= MAX_Z_SCORE * evidence.error + tolerance, (
        evidence,
        expected,
    )


def compute_max_successes(n_trials, probability):
    """Return the binomial upper quantile at tail probability `FALSE_POSITIVE_RATE`."""
    return stats.binom.isf(FALSE_POSITIVE_RATE, n_trials, probability)


def assert_calibrated_errors(name, estimates):
    """Assert that the spread of `estimates` over seeds matches their reported errors."""
    values, errors = np.transpose([(estimate.value, estimate.error) for estimate in estimates])
    spread, error = values.std(ddof=1), np.sqrt(np.mean(errors**2))
    methods = sorted({estimate.method for estimate in estimates})
    print(f"{name}: {values.mean():.2f}, spread {spread:.3f}, error {error:.3f}, {methods}")
    assert all(estimate.reliable for estimate in estimates)
    low, high = stats.chi2.interval(1 - FALSE_POSITIVE_RATE, len(estimates) - 1)
    assert low < (len(estimates) - 1) * (spread / error) ** 2 < high
