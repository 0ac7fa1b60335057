"""`select(thorough=False)` and a forecast, in CPU time on one core. The first row is a race with
AutoARIMA on weekly series with a season and a drift, and its ratio is our time over the peer's. The
other rows compare with a tenth of the input, by the larger growth in time or memory.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import phmm_helpers as ph
from benchmarks import forecast_study
from benchmarks.sections.scaling import compare_sizes
from benchmarks.tables import Row, format_duration

N_WEEKS, HORIZON, WEEKS_PER_YEAR = 156, 8, 52.1775


def simulate_weeks(n_series: int, n_weeks: int, seed: int = 0) -> np.ndarray:
    """Return counts (series, week) with a yearly cycle, a random walk and extra noise."""
    rng, shape = np.random.default_rng(seed), (n_series, n_weeks)
    phases = 2 * np.pi * (np.arange(n_weeks) / WEEKS_PER_YEAR + rng.random((n_series, 1)))
    walks = rng.normal(0, 0.03 * np.sqrt(N_WEEKS / max(n_weeks, N_WEEKS)), shape).cumsum(axis=1)
    levels = rng.uniform(2, 6, (n_series, 1))
    return rng.poisson(np.exp(levels + 0.4 * np.sin(phases) + walks + rng.normal(0, 0.08, shape)))


def _build_weeks(n_weeks: int) -> pd.DatetimeIndex:
    return pd.date_range("2020-01-06", periods=n_weeks, freq="W-MON")


def _race_weekly_series(n_series: int) -> Row:
    tasks = [
        forecast_study.Task(
            str(index), "week", N_WEEKS, ph.Counts(y[:N_WEEKS], _build_weeks(N_WEEKS)), y[N_WEEKS:]
        )
        for index, y in enumerate(simulate_weeks(n_series, N_WEEKS + HORIZON))
    ]
    own, peer = (
        scores.cpu_seconds.sum()
        for scores in (forecast_study.score_tasks(tasks, 1), forecast_study.score_peer(tasks))
    )
    label = f"{n_series} series of {N_WEEKS} weeks"
    return Row(label, format_duration(own), format_duration(peer), own / peer, max_ratio=1)


def _build_long_series(n_steps: int) -> ph.Counts:
    return ph.Counts(simulate_weeks(1, n_steps)[0])


def _build_many_series(n_series: int) -> ph.Counts:
    times, labels = np.tile(_build_weeks(N_WEEKS), n_series), np.arange(n_series).repeat(N_WEEKS)
    return ph.Counts(simulate_weeks(n_series, N_WEEKS).ravel(), times, series=labels.astype(str))


def _build_covariates(n_covariates: int) -> ph.Counts:
    values = np.random.default_rng(1).normal(size=(n_covariates, 4 * N_WEEKS))
    covariates = {f"x{index}": column for index, column in enumerate(values)}
    return ph.Counts(simulate_weeks(1, 4 * N_WEEKS)[0], covariates=covariates)


def generate_rows(is_trial: bool) -> Iterator[Row]:
    yield _race_weekly_series(2 if is_trial else 200)
    inputs = [
        ("{} covariates", 3, _build_covariates),
        ("{:,} counts", 1000, _build_long_series),
        ("{} series", 4, _build_many_series),
    ]
    for label, size, build_counts in inputs[: 1 if is_trial else None]:
        calls = (partial(ph.select, build_counts(n), thorough=False) for n in (size, 10 * size))
        yield compare_sizes(f"select: {label.format(10 * size)}", *calls)
