"""Score the default forecast against seasonal naive, on a directory of `time,count` CSV files.

Each series gives three forecast origins, evenly spaced from 70% of its length to one horizon before
its end. The loss is the mean quantile loss divided by seasonal naive's, and its summary is the
geometric mean over the tasks. Lower is better. With `--peer`, AutoARIMA runs on the same tasks.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import phmm_helpers as ph
from benchmarks.peer_environment import PEER_PYTHON, call_in_peer_environment

QUANTILE_LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])
N_ORIGINS = 3
FIRST_ORIGIN_PERCENT = 70


class StepProtocol(NamedTuple):
    """The forecast horizon, the maximum history length and the peers' periods, in steps."""

    horizon: int
    max_history: int
    periods: tuple[int, ...]


PROTOCOLS = {
    "hour": StepProtocol(48, 1008, (24, 168)),
    "day": StepProtocol(14, 1100, (7,)),
    "week": StepProtocol(8, 420, (52,)),
    "month": StepProtocol(12, 240, (12,)),
}


@dataclass(frozen=True)
class Task:
    """One forecast of `actual` from `history`. `origin` is the row index of `actual[0]`."""

    series: str
    step: str
    origin: int
    history: ph.Counts
    actual: np.ndarray


def generate_tasks(path: Path) -> Iterator[Task]:
    """Yield the tasks of the file at `path`. Raise `ValueError` if `PROTOCOLS` cannot apply."""
    counts = ph.read_counts(path, time="time", count="count")
    step = counts.step.unit
    if counts.step.size != 1 or step not in PROTOCOLS:
        raise ValueError(f"the time step must be one {' or '.join(PROTOCOLS)}.")
    horizon, max_history, (*_, period) = PROTOCOLS[step]
    first_origin, last_origin = len(counts) * FIRST_ORIGIN_PERCENT // 100, len(counts) - horizon
    if min(first_origin, last_origin) <= period:
        raise ValueError(f"{len(counts)} rows give no history longer than the period, {period}.")
    for origin in np.linspace(first_origin, last_origin, N_ORIGINS).astype(int):
        rows = slice(max(origin - max_history, 0), origin)
        history = ph.Counts(counts.values[rows], counts.index[rows])
        yield Task(path.stem, step, int(origin), history, counts.values[origin : origin + horizon])


def interpolate_gaps(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).interpolate(limit_direction="both").to_numpy()


def forecast_seasonal_naive(history: np.ndarray, horizon: int, period: int) -> np.ndarray:
    """Return the quantiles of statsforecast's `SeasonalNaive`, shape (quantile, horizon).

    The errors are normal. Their variance is the mean squared seasonal difference, times the number
    of periods ahead. Missing values in `history` are interpolated linearly.
    """
    values = interpolate_gaps(history)
    sigma = np.sqrt(np.mean((values[period:] - values[:-period]) ** 2))
    n_periods, phases = np.divmod(np.arange(horizon), period)
    return values[-period:][phases] + np.outer(
        ndtri(QUANTILE_LEVELS), sigma * np.sqrt(n_periods + 1)
    )


def compute_quantile_loss(quantiles: np.ndarray, actual: np.ndarray) -> float:
    """Return the mean pinball loss of `quantiles`, rounded and floored at 0, ignoring NaN."""
    errors, levels = actual - quantiles.round().clip(min=0), QUANTILE_LEVELS[:, None]
    return float(np.nanmean(np.maximum(levels * errors, (levels - 1) * errors)))


def score_quantiles(task: Task, quantiles: np.ndarray, cpu_seconds: float) -> dict[str, Any]:
    """Return the relative loss and the 95% coverage of `quantiles` (quantile, horizon)."""
    horizon, _, periods = PROTOCOLS[task.step]
    naive_quantiles = forecast_seasonal_naive(task.history.values, horizon, periods[-1])
    low, *_, high = quantiles.round()
    is_covered = (low <= task.actual) & (task.actual <= high)
    return {
        "step": task.step,
        "series": task.series,
        "origin": task.origin,
        "loss": compute_quantile_loss(quantiles, task.actual)
        / compute_quantile_loss(naive_quantiles, task.actual),
        "coverage": is_covered[~np.isnan(task.actual)].mean(),
        "cpu_seconds": cpu_seconds,
    }


def score_task(task: Task) -> dict[str, Any]:
    """Return the scores, the kind of model and the CPU seconds of the default forecast."""
    with threadpool_limits(1):
        start_time = time.process_time()
        fit = ph.select(task.history, thorough=False).best
        forecast = ph.forecast(fit, len(task.actual))
        quantiles = np.array([forecast.quantile(level) for level in QUANTILE_LEVELS])
        cpu_seconds = time.process_time() - start_time
    return score_quantiles(task, quantiles, cpu_seconds) | {"kind": fit.spec.kind}


def score_peer(tasks: Sequence[Task]) -> pd.DataFrame:
    """Return the scores of AutoARIMA on `tasks`."""
    problems = [
        (interpolate_gaps(task.history.values), len(task.actual), PROTOCOLS[task.step].periods)
        for task in tasks
    ]
    results = call_in_peer_environment("benchmarks.peers.arima:forecast_tasks", problems)
    return pd.DataFrame(
        score_quantiles(task, *result) for task, result in zip(tasks, results, strict=True)
    )


def score_tasks(tasks: Sequence[Task], n_jobs: int) -> pd.DataFrame:
    """Score `tasks` in `n_jobs` processes, and log each result to stderr as it arrives."""
    score_task(tasks[0])  # imports and compilation
    rows = []
    for row in joblib.Parallel(n_jobs, return_as="generator")(
        map(joblib.delayed(score_task), tasks)
    ):
        rows.append(row)
        message = "{series} at row {origin}: {kind}, loss {loss:.2f}, {cpu_seconds:.1f} CPU s"
        print(f"[{len(rows)}/{len(tasks)}]", message.format_map(row), file=sys.stderr)
    return pd.DataFrame(rows)


def summarize_scores(scores: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return the geometric mean loss, mean coverage and CPU seconds for each of `keys`."""
    return scores.groupby(keys, sort=False).agg(
        tasks=("loss", "size"),
        loss=("loss", gmean),
        coverage=("coverage", "mean"),
        median_cpu_seconds=("cpu_seconds", "median"),
        max_cpu_seconds=("cpu_seconds", "max"),
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the study on the command line `arguments`, and print its tables."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.forecast_study", description=__doc__
    )
    parser.add_argument("directory", type=Path, help="the directory of CSV files")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes (default 1)")
    parser.add_argument(
        "--step", action="append", choices=PROTOCOLS, help="only this time step; may be repeated"
    )
    parser.add_argument("--by-series", action="store_true", help="also print a row for each series")
    parser.add_argument("--peer", action="store_true", help="also run AutoARIMA")
    options = parser.parse_args(arguments)
    if options.peer and not PEER_PYTHON.exists():
        parser.error(f"{PEER_PYTHON} does not exist. Run `make bench`, which creates it.")
    if options.jobs < 1:
        parser.error(f"--jobs is {options.jobs}; expected at least 1.")
    tasks: list[Task] = []
    for path in sorted(options.directory.glob("*.csv")):
        try:
            tasks += generate_tasks(path)
        except ValueError as error:
            parser.error(f"{path}: {error}")
    tasks = [
        task
        for step in PROTOCOLS
        if step in (options.step or PROTOCOLS)
        for task in tasks
        if task.step == step and not np.isnan(task.actual).all()
    ]
    if not tasks:
        parser.error(f"{options.directory} has no CSV file with the requested time step.")

    scores = score_tasks(tasks, options.jobs).assign(forecaster="poisson-hmm")
    if options.peer:
        scores = pd.concat([scores, score_peer(tasks).assign(forecaster="AutoARIMA")])
    with_total = pd.concat([scores, scores.assign(step="all")])
    tables = [summarize_scores(with_total, ["forecaster", "step"])]
    if options.by_series:
        tables.insert(0, summarize_scores(scores, ["forecaster", "step", "series"]))
    print(*(table.to_string(float_format="{:.3f}".format) for table in tables), sep="\n\n")


if __name__ == "__main__":
    main()
