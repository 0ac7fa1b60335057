"""The benchmarks of `sampling`, `recursions` and `models`, on random inputs.

Plain Poisson: 200 to 20,000 steps, 2 to 6 states, a lowest rate of 0.5 to 5,000, the others 2.5 to
5 standard deviations apart, and mean state durations of 2 to 50 steps. For sampling, a quarter have
exposure, and a quarter have 10% missing. Other models: two regimes, three regimes, one change, two
changes and drift in turn, over 200 to 1,500 steps at a base rate of 5 to 2,000. Rate ratios are 2
to 4 for regimes and 1.5 to 2.5 for changes, with noise of 5 to 25%. A drift has a standard
deviation of 0.2 to 0.8, and a persistence of 0.7 to 0.97. Lengths, rates and durations are
log-uniform.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks import cases, series
from benchmarks.sections import models, recursions, sampling
from benchmarks.tables import Row, summarize_rows

SEED = 0
WORST_SWEEP_RATIO = 2.5
MODEL_CYCLE = [("markov", 2), ("markov", 3), ("changes", 2), ("changes", 3), ("drift", 1)]


def _draw_dataset(index: int, rng: np.random.Generator) -> series.SimulatedDataset:
    """Simulate from entry `index` of `MODEL_CYCLE`, with random parameters."""
    n_steps = round(cases.draw_log_uniform(200, 1500, rng))
    base_rate = cases.draw_log_uniform(5, 2000, rng)
    noise, (chain, n_states) = rng.uniform(0.05, 0.25), MODEL_CYCLE[index % len(MODEL_CYCLE)]
    if chain == "markov":
        return series.simulate_regimes(
            n_steps, n_states, 1, base_rate, rng.uniform(2, 4), noise, seed=index
        )
    if chain == "changes":
        return series.simulate_changes(
            n_steps, n_states, base_rate, rng.uniform(1.5, 2.5), noise, seed=index
        )
    return series.simulate_drift(
        n_steps, base_rate, rng.uniform(0.2, 0.8), rng.uniform(0.7, 0.97), seed=index
    )


def _run_sampling_benchmark(case: cases.Case) -> Iterator[Row]:
    """Run the sampling benchmark on `case`. A short series gets a default fit's 4,000 draws."""
    return sampling.run_benchmark(case, 4000 if len(case.values) < 4000 else 1600, n_repeats=1)


def generate_rows(is_trial: bool) -> Iterator[Row]:
    sampling_rng, recursions_rng, models_rng = np.random.default_rng(SEED).spawn(3)
    n_plain, n_other = (2, 1) if is_trial else (12, 5)
    measured_rows = [
        row
        for _ in range(n_plain)
        for row in _run_sampling_benchmark(cases.draw_random_case(sampling_rng))
    ]
    yield from summarize_rows(
        "Sweeps",
        [row for row in measured_rows if row.label.startswith("Sweeps")],
        WORST_SWEEP_RATIO,
    )
    yield from summarize_rows(
        "Effective draws", [row for row in measured_rows if not row.label.startswith("Sweeps")]
    )
    measured_rows = [
        row
        for _ in range(n_plain)
        for row in recursions.run_benchmark(
            cases.draw_random_case(recursions_rng, counts_only=True)
        )
    ]
    yield from summarize_rows("Likelihood, smoother and Viterbi", measured_rows)
    measured_rows = [
        row
        for index in range(n_other)
        for row in models.run_benchmark(_draw_dataset(index, models_rng), 2, 2000)
    ]
    yield from summarize_rows("Other models' effective draws", measured_rows)
