"""Each public call on ten times the input, by default at K=3: elapsed time, and the peak of the
memory that Python and NumPy allocate during the call. The ratio is the larger growth factor.
Calls that take a fit are given a converged one.
"""

import io
import tracemalloc
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import phmm_helpers as ph
from benchmarks import cases, series
from benchmarks.tables import Row, format_duration, format_megabytes
from benchmarks.timing import measure_best_time

TARGET_RATIO = 12
Call = Callable[[], Any]


def save_svg(figure: Any) -> None:
    figure.savefig(io.BytesIO(), format="svg")
    plt.close(figure)


def _build_calls(n_steps: int, directory: str) -> dict[str, Call]:
    """Return each public call by name, bound to inputs of `n_steps` counts."""
    case = cases.simulate_case(n_steps, 3)
    values, model, csv_path = case.values, case.model, cases.write_csv(case, directory)
    fit, fit_path = ph.fit(values, 3), Path(directory, f"fit_{n_steps}.npz")
    fit.save(fit_path)
    # A copy shares the fit's cached diagnostics, but recomputes its state probabilities.
    return {
        "read_counts": lambda: ph.read_counts(csv_path),
        "simulate": lambda: ph.simulate(model, n_steps),
        "log_likelihood": lambda: ph.log_likelihood(values, model),
        "filter_states": lambda: ph.filter_states(values, model),
        "smooth_states": lambda: ph.smooth_states(values, model),
        "viterbi": lambda: ph.viterbi(values, model),
        "maximize_likelihood": lambda: ph.maximize_likelihood(values, 3),
        "fit, 200 sweeps": lambda: ph.fit(values, 3, draws=40, warmup=10).rates,
        "Fit.episodes": lambda: copy(fit).episodes(),
        "log_evidence": lambda: ph.log_evidence(fit),
        "check_fit": lambda: ph.check_fit(fit),
        "forecast": lambda: ph.forecast(fit, 20),
        "plot.counts, to SVG": lambda: save_svg(ph.plot.counts(values)),
        "plot.states, to SVG": lambda: save_svg(ph.plot.states(copy(fit))),
        "Fit.save": lambda: fit.save(fit_path),
        "load_fit": lambda: ph.load_fit(fit_path),
    }


def _build_leave_one_out_call(n_steps: int) -> Call:
    fit = ph.fit(cases.simulate_case(n_steps, 3).values, 3)
    return lambda: ph.leave_one_out(fit)


def _build_covariate_fit_call(n_covariates: int) -> Call:
    rng = np.random.default_rng(0)
    covariates = {f"x{i}": rng.normal(size=520) for i in range(n_covariates)}
    counts = ph.Counts(series.simulate_regimes(520).values[0], covariates=covariates)
    return partial(ph.fit, counts, 2, family="negative-binomial")


def _build_channel_fit_call(n_channels: int) -> Call:
    rng, states = np.random.default_rng(0), np.arange(3000) // 20 % 3
    means = rng.lognormal(1.5, 0.7, (3, n_channels))[states]
    values = rng.poisson(means * rng.gamma(25, 1 / 25, means.shape))
    return partial(ph.fit, values, 3, family="negative-binomial")


def _trace_peak_memory(call: Call) -> int:
    """Return the peak bytes that Python and NumPy allocate during `call`."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def compare_sizes(label: str, small_call: Call, large_call: Call) -> Row:
    """Return a row with the growth in time and memory from `small_call` to `large_call`."""
    small_call()  # imports and compilation
    (small_time, small_memory), (large_time, large_memory) = (
        (measure_best_time(call, budget=0.1), _trace_peak_memory(call))
        for call in (small_call, large_call)
    )
    measured = f"{format_duration(large_time)}, {format_megabytes(large_memory)}"
    reference = f"{format_duration(small_time)}, {format_megabytes(small_memory)}"
    return Row(
        label,
        measured,
        reference,
        max(large_time / small_time, large_memory / small_memory),
        max_ratio=TARGET_RATIO,
    )


def measure_scaling(n_steps: int) -> Iterator[Row]:
    """Compare each public call on `n_steps` counts and on ten times as many."""
    plt.switch_backend("agg")
    with TemporaryDirectory() as directory:
        small_calls = _build_calls(n_steps, directory)
        large_calls = _build_calls(10 * n_steps, directory)
        for name in small_calls:
            yield compare_sizes(
                f"{name}: {10 * n_steps:,} counts", small_calls[name], large_calls[name]
            )


def generate_rows(is_trial: bool) -> Iterator[Row]:
    yield from measure_scaling(2000 if is_trial else 10_000)
    call_builders: list[tuple[str, int, Callable[[int], Call]]] = [
        ("leave_one_out: {:,} counts", 200, _build_leave_one_out_call),
        (
            "fit of regimes over a season: {:,} counts",
            500,
            lambda n: series.simulate_regimes(n).fit_model,
        ),
        ("fit of changes: {:,} counts", 300, lambda n: series.simulate_changes(n).fit_model),
        ("fit of a drift: {:,} counts", 150, lambda n: series.simulate_drift(n).fit_model),
        (
            "fit with levels: {} series",
            4,
            lambda n: series.simulate_regimes(104, n_series=n).fit_model,
        ),
        ("fit: {} covariates", 3, _build_covariate_fit_call),
        ("fit: {} negative binomial channels", 3, _build_channel_fit_call),
    ]
    for label, size, build_call in call_builders[: 1 if is_trial else None]:
        yield compare_sizes(label.format(10 * size), build_call(size), build_call(10 * size))
