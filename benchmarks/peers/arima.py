"""statsforecast's AutoARIMA on log(1 + count). It runs in the peer environment."""

import time
import warnings
from collections.abc import Sequence

import numpy as np
from statsforecast.models import MSTL, AutoARIMA
from threadpoolctl import threadpool_limits

MAX_ARIMA_PERIOD = 12  # longer seasons are removed by MSTL first, which is far faster
LEVELS = (50, 80, 95)
QUANTILE_NAMES = ("lo-95", "lo-80", "lo-50", "mean", "hi-50", "hi-80", "hi-95")


def _forecast_task(
    values: np.ndarray, horizon: int, periods: tuple[int, ...]
) -> tuple[np.ndarray, float]:
    start_time = time.process_time()
    if max(periods) <= MAX_ARIMA_PERIOD:
        model = AutoARIMA(season_length=periods[0], approximation=True)
    else:
        model = MSTL(list(periods), trend_forecaster=AutoARIMA(approximation=True))
    result = model.forecast(np.log1p(values), horizon, level=list(LEVELS))
    quantiles = np.expm1([result[name] for name in QUANTILE_NAMES])
    return quantiles, time.process_time() - start_time


def forecast_tasks(
    tasks: Sequence[tuple[np.ndarray, int, tuple[int, ...]]],
) -> list[tuple[np.ndarray, float]]:
    """Return the quantiles (quantile, horizon) and CPU seconds for each (values, horizon, periods).

    The first task is run once more beforehand, so that no time is spent on imports.
    """
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        return [_forecast_task(*task) for task in (tasks[0], *tasks)][1:]
