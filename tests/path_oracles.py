"""Reference results for fixed parameters: sums over all paths, or over a fine grid of log rates.

Nothing here uses the library. A model is read through its attributes, and its family and chain are
inferred from which parameters it has. `scale` multiplies the mean at each time, as exposure does.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from oracles import list_all_paths, unpack_counts
from scipy import stats
from scipy.special import logsumexp, softmax


def compute_log_pmf(model, y, mean):
    """Return log P(count = y) at `mean` under the model's family, or 0 where `y` is missing."""
    filled = np.nan_to_num(y)
    if hasattr(model, "extra_noise"):
        size = model.extra_noise**-2.0
        log_probability = stats.nbinom.logpmf(filled, size, size / (size + mean))
    elif hasattr(model, "extra_variance"):
        extra_variance = model.extra_variance
        log_probability = stats.nbinom.logpmf(
            filled, mean / extra_variance, 1 / (1 + extra_variance)
        )
    else:
        log_probability = stats.poisson.logpmf(filled, mean)
    if hasattr(model, "zero_share"):
        log_structural_zero = np.where(filled == 0, np.log(model.zero_share), -np.inf)
        log_probability = np.logaddexp(
            log_structural_zero, log_probability + np.log1p(-model.zero_share)
        )
    return np.where(np.isnan(y), 0, log_probability)


def compute_segment_path_prior(times, paths, n_changes, span):
    """Return the fraction of all placements of the changes within `span` that give each path."""
    placed_paths = np.array(
        [
            np.searchsorted(change_times, times, "right")
            for change_times in combinations(span[1:], n_changes)
        ]
    )
    return (paths[:, None] == placed_paths).all(axis=2).mean(axis=1)


def compute_log_path_prior(model, is_series_start, paths, time_index=None):
    """Return log p(z) for each of `paths` (path, time). `time_index` aligns the series."""
    previous_states, n_changes = np.roll(paths, 1, axis=1), len(model.rates) - 1
    if hasattr(model, "transition"):
        probabilities = np.where(
            is_series_start, model.initial[paths], model.transition[previous_states, paths]
        )
    elif hasattr(model, "shares"):
        probabilities = model.shares[paths]
    else:
        by_series = []
        for rows in np.split(np.arange(len(is_series_start)), np.flatnonzero(is_series_start)[1:]):
            times = rows if time_index is None else time_index[rows]
            span = rows if time_index is None else np.arange(time_index.max() + 1)
            by_series.append(compute_segment_path_prior(times, paths[:, rows], n_changes, span))
        probabilities = np.transpose(by_series)
    with np.errstate(divide="ignore"):
        return np.log(probabilities).sum(axis=1)


class PathEnumeration(NamedTuple):
    paths: np.ndarray  # (path, time)
    probabilities: np.ndarray  # of each path, given the counts
    log_likelihood: float
    smoothed: np.ndarray  # (time, state)


def enumerate_paths(counts, model, scale=1.0, values=None):
    """Return the exact posterior over all paths. `values`, if given, replace those of `counts`."""
    y, exposure, is_series_start = unpack_counts(counts)
    paths = list_all_paths(len(y), len(model.rates))
    log_emissions = compute_log_pmf(
        model, y if values is None else values, model.rates[paths] * exposure * scale
    )
    time_index = None if counts.time is None else counts.time_indices
    log_joint = compute_log_path_prior(
        model, is_series_start, paths, time_index
    ) + log_emissions.sum(axis=1)
    is_in_state = paths[..., None] == np.arange(len(model.rates))
    probabilities = softmax(log_joint)
    return PathEnumeration(
        paths, probabilities, logsumexp(log_joint), np.tensordot(probabilities, is_in_state, 1)
    )


def compute_leave_one_out(counts, log_likelihood):
    """Return log p(y_t | the other counts) for each observed t, from `log_likelihood(values)`."""
    y = counts.values
    masked_values = (
        np.where(np.arange(len(y)) == t, np.nan, y) for t in np.flatnonzero(~np.isnan(y))
    )
    return log_likelihood(y) - np.array([log_likelihood(values) for values in masked_values])


class GridPosterior(NamedTuple):
    log_likelihood: float
    one_step: np.ndarray  # log p(y_t | the earlier counts)
    mean: np.ndarray  # of the log rate minus its long-run value, given all counts
    sd: np.ndarray  # of the same


def integrate_drift_on_grid(counts, model, scale=1.0, values=None, points_per_sd=2.5):
    """Run the forward and backward passes over a uniform grid of log rates.

    Summing a Gaussian over points half a standard deviation apart has an error of e^-79, so the
    spacing is a fraction of the smaller of the innovation's and the observation's standard
    deviations. Each time keeps only the points that its count supports; otherwise counts of a
    million would need 10^5 points.
    """
    y, exposure, is_series_start = unpack_counts(counts)
    y = y if values is None else values
    phi = float(model.persistence)
    sd = float(model.drift_sd)
    long_run_means = model.rates * exposure * scale
    innovation_sd = sd * np.sqrt(1 - phi**2)
    observation_sd = np.sqrt(1 / (np.nan_to_num(y) + 4) + getattr(model, "extra_noise", 0) ** 2)
    grids, emissions = [], []
    for count, mean, spacing in zip(
        y, long_run_means, np.minimum(innovation_sd, observation_sd) / points_per_sd, strict=True
    ):
        full_grid = np.arange(-8 * sd, 8 * sd, spacing)
        log_emissions = compute_log_pmf(model, count, mean * np.exp(full_grid))
        grids.append(full_grid[log_emissions > log_emissions.max() - 60])
        emissions.append(spacing * np.exp(log_emissions[log_emissions > log_emissions.max() - 60]))

    def compute_transition_density(t):
        if is_series_start[t]:
            return np.tile(stats.norm.pdf(grids[t], 0, sd), (len(grids[t - 1]), 1))
        innovations = (grids[t] - phi * grids[t - 1][:, None]) / innovation_sd
        return np.exp(-(innovations**2) / 2) / (innovation_sd * np.sqrt(2 * np.pi))

    filtered, predictive = [np.ones(len(grids[-1])) / len(grids[-1])], []
    for t in range(len(y)):
        joint = filtered[-1] @ compute_transition_density(t) * emissions[t]
        predictive.append(joint.sum())
        filtered.append(joint / joint.sum())
    backward, moments = np.ones(len(grids[-1])), []
    for t in reversed(range(len(y))):
        weights = filtered[t + 1] * backward
        moments.append([weights @ grids[t], weights @ grids[t] ** 2])
        backward = compute_transition_density(t) @ (emissions[t] * backward) / predictive[t]
    mean, second_moment = np.transpose(moments[::-1])
    return GridPosterior(
        np.log(predictive).sum(), np.log(predictive), mean, np.sqrt(second_moment - mean**2)
    )
