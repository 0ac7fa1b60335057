"""The elapsed time of each step of an analysis on stress inputs, and the latency of the explorer on
the lamb data, from a control's change to the rendered figure.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.pyplot as plt

import phmm_helpers as ph
from benchmarks import cases
from benchmarks.sections.scaling import save_svg
from benchmarks.tables import Row, format_duration
from benchmarks.timing import time_call
from poisson_hmm.analysis.leave_one_out import MAX_LOO_STEPS


def _time_analysis(case: cases.Case, directory: str) -> Row:
    """Time each step of an analysis of `case`, from reading its CSV file to saving the fit."""
    timings = []

    def time_step(name: str, call: Callable[..., Any], *arguments: Any) -> Any:
        elapsed, result = time_call(lambda: call(*arguments))
        timings.append(f"{name} {format_duration(elapsed)}")
        return result

    counts = time_step("read", ph.read_counts, cases.write_csv(case, directory))
    fit = time_step("fit", ph.fit, counts, case.model.n_states)
    time_step("evidence", ph.log_evidence, fit)
    if len(counts) <= MAX_LOO_STEPS:
        time_step("leave-one-out", ph.leave_one_out, fit)
    time_step("checks", ph.check_fit, fit)
    time_step("forecast", lambda: ph.forecast(fit, 12).table)
    time_step("plot", lambda: save_svg(ph.plot.states(fit)))
    time_step("save", fit.save, Path(directory, "fit.npz"))
    return Row(case.name, ", ".join(timings))


def _time_explorer() -> Iterator[Row]:
    """Yield the explorer's median redraw time, for two and three states."""
    controls = ph.widgets.fit_panel().controls

    def time_redraw(seed: int) -> float:
        return time_call(lambda: setattr(controls["seed"], "value", seed))[0]

    for n_states in 2, 3:
        controls["n_states"].value = n_states
        yield Row(
            f"The explorer, K={n_states}", format_duration(median(map(time_redraw, range(1, 6))))
        )


def generate_rows(is_trial: bool) -> Iterator[Row]:
    plt.switch_backend("agg")
    with TemporaryDirectory() as directory:
        _time_analysis(cases.simulate_case(100, 2), directory)  # imports and compilation
        for case in (
            *cases.simulate_stress_cases(200 if is_trial else MAX_LOO_STEPS),
            cases.simulate_short_series(1000),
        ):
            yield _time_analysis(case, directory)
    yield from _time_explorer()
