"""Effective draws (the minimum bulk ESS of the ordered parameters) per CPU second on one core, for
4,000 draws, excluding compilation. The time of `ph.fit` includes its initialization, and its figure
is the median over seeds. NumPyro starts from the true parameters, its time includes 300 adaptation
draws of one chain, and its mass matrix is dense except for drift. Its throughput is measured on a
subset of the draws. Counts are negative binomial except for drift. Every second row divides the
reported ESS by the ESS implied by the variance between seeds, which should give 1.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import series
from benchmarks.agreement import compute_ess_inflation, require_same_posterior, stack_parameters
from benchmarks.peers import NamedArrays, models, nuts
from benchmarks.tables import Row, format_duration, format_number, report_mismatch
from benchmarks.timing import time_call

CHAINS, DRAWS = 4, 1000
TARGET_RATIO, REGIMES_TARGET_RATIO = 4, 10
# With few seeds, the measured ratio of an unbiased ESS has a sampling error of about a third.
MIN_SEEDS, MAX_ESS_INFLATION = 4, 2


def compare_samplers(
    name: str,
    sample_posterior: Callable[..., NamedArrays],
    peer_chain: nuts.Chain,
    n_seeds: int,
    target: float,
) -> Iterator[Row]:
    """Compare effective draws per CPU second. `sample_posterior` takes the options of `ph.fit`."""
    parameter_names = list(sample_posterior(draws=1))  # this also imports and compiles
    times, runs = [], []
    for seed in range(n_seeds):
        elapsed, draws = time_call(
            partial(sample_posterior, chains=CHAINS, draws=DRAWS, seed=seed), time.process_time
        )
        times.append(elapsed)
        runs.append(stack_parameters(draws))
    min_ess = array_stats.ess(np.array(runs), method="bulk").min(axis=1)
    our_throughput = float(np.median(min_ess / times))
    peer_draws = stack_parameters({key: peer_chain.draws[key] for key in parameter_names})
    seconds_per_draw = peer_chain.seconds_per_draw + peer_chain.warmup_seconds / (CHAINS * DRAWS)
    peer_ess_per_draw = array_stats.ess(peer_draws, method="bulk").min() / peer_draws.shape[-1]
    peer_throughput = peer_ess_per_draw / seconds_per_draw
    require_same_posterior(f"{name}, against NumPyro", np.hstack(runs), peer_draws)
    measured = (
        f"{format_number(our_throughput)} "
        f"({format_number(np.median(min_ess))} in {format_duration(np.median(times))})"
    )
    yield Row(
        name,
        measured,
        format_number(peer_throughput),
        our_throughput / peer_throughput,
        min_ratio=target,
    )
    if n_seeds >= MIN_SEEDS:
        ratio = compute_ess_inflation(np.array(runs))
        yield Row("Its ESS as reported", "", f"{n_seeds} seeds", ratio, max_ratio=MAX_ESS_INFLATION)


@report_mismatch
def run_benchmark(dataset: series.SimulatedDataset, n_seeds: int, nuts_draws: int) -> Iterator[Row]:
    """Compare the effective draws per CPU second of `ph.fit` and NumPyro on `dataset`."""
    problem, is_drift = dataset.to_problem(), dataset.chain == "drift"
    model = partial(
        models.define_drift_model if is_drift else models.define_negative_binomial_model, problem
    )
    peer_chain = nuts.run_chain(
        model, models.get_initial_values(problem), nuts_draws, dense_mass=not is_drift
    )

    def sample_posterior(**options: int) -> NamedArrays:
        draws = dataset.fit_model(**options).ordered
        return {name: vars(draws)[name] for name in dataset.true_parameters}

    has_regimes = dataset.chain == "markov" and len(dataset.values) == 1
    target = REGIMES_TARGET_RATIO if has_regimes else TARGET_RATIO
    yield from compare_samplers(dataset.name, sample_posterior, peer_chain, n_seeds, target)


def generate_rows(is_trial: bool) -> Iterator[Row]:
    n_seeds, n_long_steps = (MIN_SEEDS, 1000) if is_trial else (8, 10_000)
    for n_states in 2, 3:
        yield from run_benchmark(series.simulate_regimes(520, n_states), n_seeds, 2000)
    yield from run_benchmark(series.simulate_changes(520), n_seeds, 2000)
    yield from run_benchmark(series.simulate_drift(520), n_seeds, 4000)
    yield from run_benchmark(series.simulate_regimes(104, n_series=16), n_seeds, 1000)
    for n_states in 2, 3:
        yield from run_benchmark(series.simulate_regimes(n_long_steps, n_states), MIN_SEEDS, 400)
