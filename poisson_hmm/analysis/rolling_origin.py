"""Forecasts several steps ahead from rolling origins, beside the seasonal naive forecast."""

import numpy as np
import pandas as pd

from poisson_hmm.analysis.forecasting import Scenario, predict_counts
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.predictive import choose_draw_count

# Each origin takes a pass over the counts, so long counts get fewer.
ORIGIN_ROW_BUDGET, ORIGIN_COUNT_RANGE = 20_000, (2, 12)
MAX_DRAWS = 40
MAX_NAIVE_PERIOD = 200  # steps: daily counts repeat their week, and hourly ones theirs


def list_origins(counts: Counts, test_indices: np.ndarray, horizon: int) -> np.ndarray:
    """Return evenly spaced `test_indices` at which forecasts start, leaving room for `horizon`."""
    n_origins = int(np.clip(ORIGIN_ROW_BUDGET / len(counts), *ORIGIN_COUNT_RANGE))
    last = max(len(test_indices) - horizon, 0)
    return np.unique(test_indices[np.linspace(0, last, n_origins).round().astype(int)])


def choose_naive_period(counts: Counts, n_training_steps: int) -> int:
    """Return the longest short calendar period that fits in `n_training_steps`, or else 1."""
    periods = (round(period) for period in counts.step.cycles)
    return max((x for x in periods if x <= min(n_training_steps, MAX_NAIVE_PERIOD)), default=1)


def _predict_naive(counts: Counts, origin: int, period: int) -> np.ndarray:
    """Return for each row the latest count before `origin` at the same phase of `period`."""
    totals = counts.channel_values.sum(axis=1)
    past = pd.Series(np.where(counts.time_indices < origin, totals, np.nan))
    same_phase = past.groupby([counts.series_of_row, counts.time_indices % period]).ffill()
    return same_phase.fillna(past.groupby(counts.series_of_row).ffill()).to_numpy()


def forecast_from_origins(
    refit: Fit, counts: Counts, origins: np.ndarray, horizon: int, naive_period: int
) -> list[pd.DataFrame]:
    """Return the rows of `Backtest.forecasts` for each time index of `origins`.

    `refit` has seen no count from the first origin on. The exposure and covariates count as known.
    Forecasts are of the sum of all the channels, so a row that lacks one is not scored.
    """
    spec, tables = refit.spec, []
    terms, width = spec.baseline.build_terms(counts), get_latent_model(spec).get_filter_width(spec)
    draws = refit.select_draws(choose_draw_count(4 * len(counts) * width, MAX_DRAWS))
    first_indices = counts.time_indices[counts.bounds[:-1]]
    design = spec.transition_terms.build_terms(counts).matrix if spec.transition_terms else None
    for origin in origins:
        # Each series that has begun is continued. Rows past its end are padding, and are dropped.
        series = np.flatnonzero(first_indices < origin)
        rows = (counts.bounds[series] + origin - first_indices[series])[:, None] + np.arange(
            horizon
        )
        last_rows = counts.bounds[series + 1, None] - 1
        is_within, rows = (rows <= last_rows).ravel(), np.minimum(rows, last_rows).ravel()
        scenario = Scenario(counts.truncate_before(origin), draws)
        distribution = predict_counts(
            spec, (scenario,), terms.select_rows(rows), None if design is None else design[:, rows]
        )[1]
        columns = {} if counts.series is None else {"series": counts.series[rows]}
        table = pd.DataFrame(columns, pd.RangeIndex(len(rows))).assign(
            origin=counts.index[counts.time_indices == origin][0],
            ahead=np.tile(np.arange(1, horizon + 1), len(series)),
            time=counts.index[rows],
            count=counts.channel_values[rows].sum(axis=1),
            median=distribution.quantile(0.5),
            low=distribution.quantile(0.025),
            high=distribution.quantile(0.975),
            naive=_predict_naive(counts, origin, naive_period)[rows],
        )
        tables.append(table[is_within].dropna(subset=["count", "naive"]))
    return tables
