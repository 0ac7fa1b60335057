"""Measurements as Markdown tables, with each ratio compared with its target."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from importlib import import_module
from statistics import median

from benchmarks.agreement import ResultMismatchError

MISMATCH_LABEL = "**The answers differ**"


@dataclass(frozen=True)
class Row:
    """A table row. The target for `ratio` is `min_ratio` or `max_ratio`, if either is set."""

    label: str
    measured: str
    reference: str = ""
    ratio: float | None = None
    min_ratio: float | None = None
    max_ratio: float | None = None

    def __str__(self) -> str:
        target, is_met = "", None
        if self.ratio is not None and self.min_ratio is not None:
            target, is_met = f"≥ {self.min_ratio:g}", self.ratio >= self.min_ratio
        elif self.ratio is not None and self.max_ratio is not None:
            target, is_met = f"≤ {self.max_ratio:g}", self.ratio <= self.max_ratio
        ratio = "" if self.ratio is None else format_number(self.ratio)
        verdict = "met" if is_met else "**missed**"
        if is_met is None:
            verdict = ""
        return (
            f"| {' | '.join([self.label, self.measured, self.reference, ratio, target, verdict])} |"
        )


def report_mismatch[**Arguments](
    benchmark: Callable[Arguments, Iterator[Row]],
) -> Callable[Arguments, Iterator[Row]]:
    """Decorate `benchmark` to yield a row for a `ResultMismatchError`, so later benchmarks run."""

    @wraps(benchmark)
    def run_checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Iterator[Row]:
        try:
            yield from benchmark(*arguments, **options)
        except ResultMismatchError as error:
            yield Row(MISMATCH_LABEL, str(error))

    return run_checked


def summarize_rows(
    label: str, rows: Sequence[Row], worst_target: float | None = None
) -> Iterator[Row]:
    """Yield the rows with no ratio (mismatches), then the median ratio and the lowest one.

    `worst_target` replaces the target of the lowest.
    """
    yield from (row for row in rows if row.ratio is None)
    rows_by_ratio = {row.ratio: row for row in rows if row.ratio is not None}
    if rows_by_ratio:
        worst = rows_by_ratio[min(rows_by_ratio)]
        yield Row(
            f"{label}: the median of {len(rows_by_ratio)}",
            "",
            "",
            median(rows_by_ratio),
            worst.min_ratio,
        )
        yield replace(
            worst, label=f"The worst: {worst.label}", min_ratio=worst_target or worst.min_ratio
        )


def format_number(value: float) -> str:
    """Format `value` as an integer from 100 upwards, and otherwise to three significant digits."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_duration(duration: float) -> str:
    """Format `duration`, given in seconds, in s, ms or µs."""
    if duration >= 1:
        return f"{format_number(duration)} s"
    if duration >= 1e-3:
        return f"{format_number(duration * 1e3)} ms"
    return f"{format_number(duration * 1e6)} µs"


def format_megabytes(n_bytes: float) -> str:
    return f"{format_number(n_bytes / 1e6)} MB"


def print_section(name: str, is_trial: bool) -> None:
    """Run a section, and print each row as soon as it is measured."""
    section = import_module(f"benchmarks.sections.{name}")
    print(f"\n### {name.capitalize()}\n\n{str(section.__doc__).strip()}\n")
    print("| Work | poisson-hmm | Against | Ratio | Target | Result |")
    print("|---|--:|--:|--:|--:|---|", flush=True)
    has_mismatch = False
    for row in section.generate_rows(is_trial):
        print(row, flush=True)
        has_mismatch |= row.label == MISMATCH_LABEL
    if has_mismatch:
        raise ResultMismatchError(f"poisson-hmm and a peer differ in the section `{name}`.")
