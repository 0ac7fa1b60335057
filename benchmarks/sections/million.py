"""The sections `scaling` and `report`, from 100,000 to 1,000,000 counts."""

from collections.abc import Iterator

from benchmarks.sections import report, scaling
from benchmarks.tables import Row


def generate_rows(is_trial: bool) -> Iterator[Row]:
    n_steps = 100 if is_trial else 100_000
    yield from scaling.measure_scaling(n_steps)
    yield from report.measure_scaling(n_steps, 10 * n_steps)
