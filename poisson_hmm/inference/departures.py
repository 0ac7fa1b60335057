"""Departures: episodes in which the counts are above or below their usual level."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from poisson_hmm.inference.latent.results import N_LOGNORMAL_COMPONENTS, RateMixture, UsualLevel
from poisson_hmm.inference.latent.structural import simulate_usual_means
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import choose_draw_count
from poisson_hmm.inference.usual_level import compute_loo_residuals, to_reference_draws
from poisson_hmm.kernels.poisson import MIN_RATE
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.emissions import FAMILIES

Array = np.ndarray

# Window widths of the scan for bursts that the model does not explain.
BURST_WIDTHS = (1, 2, 3, 5, 8)
# The probability of detecting any burst in counts that have none.
BURST_FALSE_POSITIVE_RATE = 0.01
MAX_DEPARTURE_REPLICATES = 1000
# Budgets, in draws times steps, for the residuals and for the intervals of the totals.
RESIDUAL_BUDGET, TOTALS_BUDGET = 4e4, 8e6


class Departure(NamedTuple):
    """The `rows` of one departure: above the usual level if `sign` is 1, and below it if -1."""

    rows: Array
    sign: int
    certainty: float


def _find_probable_runs(bounds: Array, probability: Array, sign: int) -> list[Departure]:
    """Return the runs of rows with `probability` > 0.5, split at the series `bounds`."""
    is_departing = probability > 0.5
    edges = np.union1d(bounds, np.flatnonzero(np.diff(is_departing)) + 1)
    mean_probabilities = np.add.reduceat(probability, edges[:-1]) / np.diff(edges)
    run_indices = np.flatnonzero(is_departing[edges[:-1]])
    return [
        Departure(np.arange(edges[i], edges[i + 1]), sign, mean_probabilities[i])
        for i in run_indices
    ]


def _find_bursts(series_of_row: Array, residuals: Array, is_assigned: Array) -> list[Departure]:
    """Return disjoint windows with significant sums of `residuals`, most extreme first.

    A window lies within one series, and contains no row for which `is_assigned` is set.
    """
    n_tests = 2 * len(residuals) * len(BURST_WIDTHS)
    threshold = -ndtri(BURST_FALSE_POSITIVE_RATE / n_tests)
    cumulative = np.append(0, np.cumsum(residuals))
    windows = []
    for width in BURST_WIDTHS:
        scores = (cumulative[width:] - cumulative[:-width]) / np.sqrt(width)
        start_rows = np.flatnonzero(abs(scores) > threshold)
        windows += [(abs(scores[t]), t, t + width, int(np.sign(scores[t]))) for t in start_rows]
    bursts, is_assigned = [], is_assigned.copy()
    for score, start, stop, sign in sorted(windows, reverse=True):
        if series_of_row[start] == series_of_row[stop - 1] and not is_assigned[start:stop].any():
            is_assigned[start:stop] = True
            bursts.append(Departure(np.arange(start, stop), sign, 1 - n_tests * ndtr(-score)))
    return bursts


def _find_departures(
    observations: Observations, draws: Draws, usual: UsualLevel, values: Array
) -> list[Departure]:
    """Return the departures of the latent path, unexplained bursts, and runs of excluded counts.

    A departure contains only rows with a count. Counts excluded from the fit, and the spikes of a
    model with states, form separate departures, so that a wrong cell cannot join an outbreak.
    """
    subsample = draws.select_draws(int(np.clip(RESIDUAL_BUDGET / len(observations), 1, 20)))
    residuals = compute_loo_residuals(observations, subsample, values)
    is_fitted = ~np.isnan(observations.counts.values)
    is_excluded = ~np.isnan(values) & ~is_fitted
    if not usual.moving_level:
        is_episode = observations.spec.baseline.is_episode_column
        is_spike = observations.terms.matrix[is_episode].any(axis=0) & is_fitted
        residuals[is_spike] = (usual.probability_above - usual.probability_below)[is_spike]
        is_excluded |= is_spike
    is_assigned = (np.maximum(usual.probability_above, usual.probability_below) > 0.5) | is_excluded
    candidates = _find_probable_runs(observations.bounds, usual.probability_above, 1)
    candidates += _find_probable_runs(observations.bounds, usual.probability_below, -1)
    candidates += _find_bursts(
        observations.counts.series_of_row, np.where(is_excluded, 0, residuals), is_assigned
    )
    is_modelled = is_fitted & ~is_excluded
    departures = [
        departure._replace(rows=departure.rows[is_modelled[departure.rows]])
        for departure in candidates
    ]
    for sign, has_sign in (1, residuals > 0), (-1, residuals <= 0):
        departures += _find_probable_runs(
            observations.bounds, (is_excluded & has_sign).astype(float), sign
        )
    return [departure for departure in departures if len(departure.rows)]


def _simulate_usual_counts(
    observations: Observations,
    draws: Draws,
    usual: UsualLevel,
    rows: Array,
    expected: Array,
    rng: np.random.Generator,
) -> Array:
    """Simulate counts at the usual level, centred on `expected`, shape (replicate, row)."""
    family = observations.spec.emission_family
    n_replicates = int(np.clip(TOTALS_BUDGET / max(len(rows), 1), 40, MAX_DEPARTURE_REPLICATES))
    draw_indices = np.arange(n_replicates) * len(draws) // n_replicates
    draws = to_reference_draws(observations, draws)[draw_indices]
    if usual.moving_level:
        draws = draws.select_draws(
            choose_draw_count(4 * N_LOGNORMAL_COMPONENTS * len(observations))
        )
        return family.sample_counts(simulate_usual_means(observations, draws, rows, rng), None, rng)
    terms = observations.usual_terms.select_rows(rows)
    rates = RateMixture.from_states(np.ones((1, 1, 1)), draws).select_states(
        usual.state[None, None, rows]
    )
    mixture = rates.to_count_mixture(
        observations.spec, draws, terms.compute_log_multiplier(draws), terms.exposure
    )
    # `expected` was computed from other draws. Rescale so that the interval is centred on it.
    factors = expected / np.exp(np.log(mixture.mean + MIN_RATE).mean(axis=0))
    means = mixture.means * factors[:, None]
    return FAMILIES[mixture.family].sample_counts(means, mixture.emission_parameter, rng)[..., 0]


def build_departure_table(
    observations: Observations,
    draws: Draws,
    usual: UsualLevel,
    usual_counts: Array,
    values: Array,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the table of `Fit.departures`. `values` includes counts excluded from the fit."""
    counts, departures = observations.counts, _find_departures(observations, draws, usual, values)
    rows = np.concatenate([np.empty(0, int), *(departure.rows for departure in departures)])
    edges = np.cumsum([0, *(len(departure.rows) for departure in departures)])
    first_rows, last_rows = rows[edges[:-1]], rows[edges[1:] - 1]

    def sum_by_departure(row_values: Array) -> Array:
        return np.add.reduceat(row_values, edges[:-1], axis=-1)

    observed, expected = sum_by_departure(values[rows]), sum_by_departure(usual_counts[rows])
    # The interval is for the observed total minus a total simulated at the usual level.
    replicates = _simulate_usual_counts(observations, draws, usual, rows, usual_counts[rows], rng)
    low, high = np.quantile(sum_by_departure(replicates), [0.025, 0.975], axis=0)
    excess = values - usual_counts
    peaks = [
        departure.rows[np.argmax(departure.sign * excess[departure.rows])]
        for departure in departures
    ]
    table = pd.DataFrame(
        {
            "start": counts.index[first_rows],
            "end": counts.index[last_rows],
            "observed": observed.astype(np.int64),
            "usual": expected,
            "excess": observed - expected,
            "excess_low": observed - high,
            "excess_high": observed - low,
            "ratio": observed / expected,
            "certainty": np.array([departure.certainty for departure in departures], dtype=float),
            "peak": counts.index[np.array(peaks, dtype=int)],
        }
    )
    if counts.series is not None:
        table.insert(0, "series", counts.series[first_rows])
    if usual.moving_level:  # the transient may be clearly off zero, yet its total be a usual one
        table = table[(table.excess_low > 0) | (table.excess_high < 0)]
    return table.sort_values("excess", key=abs, ascending=False, kind="stable", ignore_index=True)
