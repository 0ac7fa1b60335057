"""One run of `phmm paper`, and of `phmm report` on timestamped counts from three states, with
compiled code cached: the elapsed time, and the peak of the resident memory of all its processes
together, in which shared pages count for each.
"""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks import cases
from benchmarks.processes import measure_peak_memory, time_phmm
from benchmarks.sections.scaling import TARGET_RATIO
from benchmarks.tables import Row, format_duration, format_megabytes

MAX_MEMORY = 2e9  # bytes


def _measure_report(n_steps: int) -> tuple[float, int]:
    """Return the elapsed seconds and the peak resident bytes of a report on `n_steps` counts."""
    with TemporaryDirectory() as directory:
        csv_path = cases.write_csv(cases.simulate_case(n_steps, 3), directory)
        return measure_peak_memory(partial(time_phmm, "report", csv_path))


def measure_scaling(n_short: int, n_long: int) -> Iterator[Row]:
    """Compare the time and memory of reports on `n_short` and `n_long` counts."""
    short_costs, long_costs = _measure_report(n_short), _measure_report(n_long)
    for quantity, format_cost, short_cost, long_cost in zip(
        ("Time", "Memory"),
        (format_duration, format_megabytes),
        short_costs,
        long_costs,
        strict=True,
    ):
        label = f"{quantity} of a report at {n_long:,}"
        yield Row(
            label,
            format_cost(long_cost),
            f"{format_cost(short_cost)} at {n_short:,}",
            long_cost / short_cost,
            max_ratio=TARGET_RATIO,
        )
    memory, limit = long_costs[1], f"{format_megabytes(MAX_MEMORY)} (the limit)"
    yield Row(
        f"Memory at {n_long:,}", format_megabytes(memory), limit, memory / MAX_MEMORY, max_ratio=1
    )


def generate_rows(is_trial: bool) -> Iterator[Row]:
    elapsed, memory = measure_peak_memory(partial(time_phmm, "paper"))
    yield Row("The paper", f"{format_duration(elapsed)}, {format_megabytes(memory)}")
    yield from measure_scaling(52, 520) if is_trial else measure_scaling(520, 5200)
