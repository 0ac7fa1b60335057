"""The plain Poisson model: sweeps, and effective draws (the minimum bulk ESS of the ordered
parameters), per CPU second on one core, as medians over seeds, excluding compilation. Every Gibbs
sampler keeps the same number of draws, and its warm-up counts as sweeps and as time. The time of
poisson-hmm also includes validation, initialization and ordering the states. The peers start from
the true model (for the lamb data, the posterior mean). dynamax runs 16 vectorized chains. NumPyro's
adaptation is not timed, and it is run only where it is competitive. The ratio is against the best
peer.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from arviz_stats.base import array_stats

import phmm_helpers as ph
from benchmarks import cases
from benchmarks.agreement import require_same_posterior, stack_parameters
from benchmarks.peer_environment import call_in_peer_environment
from benchmarks.peers import NamedArrays, Problem, models, nuts
from benchmarks.tables import Row, format_number, report_mismatch
from benchmarks.timing import time_seeded_runs

CHAINS, VMAPPED_CHAINS = 4, 16
# Vectorized chains are two to three times faster until they exceed the processor's cache, so on
# longer series a single chain is timed too.
SINGLE_CHAIN_MIN_STEPS = 50_000  # steps
TARGET_RATIO = 4


@dataclass(frozen=True)
class Throughput:
    """Sweeps and effective draws per CPU second. `parameters` has the chains of every seed."""

    sweeps: float
    effective_draws: float
    parameters: np.ndarray


def _compute_throughput(runs: list[tuple[float, NamedArrays]], n_warmup: int) -> Throughput:
    """Return the median throughput of `runs`, which are pairs of CPU seconds and draws."""
    sweeps, effective, parameter_draws = [], [], []
    for elapsed, draws in runs:
        parameter_draws.append(stack_parameters(draws))
        n_parameters, n_chains, n_draws = parameter_draws[-1].shape
        sweeps.append(n_chains * (n_warmup + n_draws) / elapsed)
        # The ESS estimate's bias depends on chain length, so chains are joined to equal lengths.
        joined = parameter_draws[-1].reshape(n_parameters, min(CHAINS, n_chains), -1)
        effective.append(array_stats.ess(joined, method="bulk").min() / elapsed)
    return Throughput(
        float(np.median(sweeps)), float(np.median(effective)), np.hstack(parameter_draws)
    )


def _measure_dynamax(problem: Problem, n_chains: int, n_draws: int, n_repeats: int) -> Throughput:
    """Measure the throughput of dynamax, in the peers' environment."""
    n_warmup = n_draws // 10
    runs = call_in_peer_environment(
        "benchmarks.peers.gibbs:time_sampler", problem, n_chains, n_draws, n_warmup, n_repeats
    )
    return _compute_throughput(runs, n_warmup)


def _build_row(label: str, our_throughput: float, peers: dict[str, float], target: float) -> Row:
    """Return a row that compares `our_throughput` with the best of `peers`."""
    ranked = sorted(peers, key=peers.__getitem__, reverse=True)
    reference = "; ".join(f"{format_number(peers[name])} ({name})" for name in ranked)
    return Row(
        label,
        format_number(our_throughput),
        reference,
        our_throughput / peers[ranked[0]],
        min_ratio=target,
    )


@report_mismatch
def run_benchmark(
    case: cases.Case,
    n_kept: int,
    n_repeats: int,
    nuts_draws: int = 0,
    ess_target: float = TARGET_RATIO,
) -> Iterator[Row]:
    """Compare the Gibbs samplers on `n_kept` draws in total, and NUTS on `nuts_draws`."""
    problem, n_draws = case.to_problem(), n_kept // CHAINS
    n_warmup = max(10, n_draws // 10)

    def run_sampler(seed: int, n_draws: int = n_draws, n_warmup: int = n_warmup) -> NamedArrays:
        counts, n_states = case.to_counts(), case.model.n_states
        fit = ph.fit(
            counts, n_states, case.prior, chains=CHAINS, draws=n_draws, warmup=n_warmup, seed=seed
        )
        return {"rates": fit.rates, "transition": fit.transition}

    run_sampler(0, n_draws=1, n_warmup=0)
    our_throughput = _compute_throughput(time_seeded_runs(run_sampler, n_repeats), n_warmup)
    vmapped = _measure_dynamax(problem, VMAPPED_CHAINS, n_kept // VMAPPED_CHAINS, n_repeats)
    require_same_posterior(
        f"{case.name}, against dynamax", our_throughput.parameters, vmapped.parameters
    )
    sweeps = {"dynamax": vmapped.sweeps}
    if len(case.values) > SINGLE_CHAIN_MIN_STEPS:
        sweeps["dynamax, one chain"] = _measure_dynamax(problem, 1, n_draws // 4, n_repeats).sweeps
    # Both settings run the same Markov chain, and the larger run estimates its efficiency better.
    effective = {
        name: rate * vmapped.effective_draws / vmapped.sweeps for name, rate in sweeps.items()
    }
    if nuts_draws:
        initial_values = {"rates": problem.rates, "transition": problem.transition}
        chain = nuts.run_chain(
            partial(models.define_poisson_model, problem), initial_values, nuts_draws
        )
        peer_draws = stack_parameters(chain.draws)
        require_same_posterior(
            f"{case.name}, against NumPyro", our_throughput.parameters, peer_draws
        )
        min_ess = array_stats.ess(peer_draws, method="bulk").min()
        effective["NumPyro"] = min_ess / nuts_draws / chain.seconds_per_draw
    yield _build_row(f"Sweeps: {case.name}", our_throughput.sweeps, sweeps, TARGET_RATIO)
    yield _build_row(
        f"Effective draws: {case.name}", our_throughput.effective_draws, effective, ess_target
    )


def generate_rows(is_trial: bool) -> Iterator[Row]:
    n_repeats, size_divisor = (1, 10) if is_trial else (3, 1)
    yield from run_benchmark(
        cases.load_lamb_case(2), 32_000 // size_divisor, n_repeats, nuts_draws=4000
    )
    yield from run_benchmark(cases.load_lamb_case(3), 160_000, n_repeats=1, ess_target=100)
    yield from run_benchmark(cases.simulate_case(10_000 // size_divisor, 3), 1600, n_repeats)
    yield from run_benchmark(cases.simulate_case(100_000 // size_divisor, 4), 640, n_repeats=1)
    for case in cases.simulate_stress_cases(5000 // size_divisor):
        yield from run_benchmark(case, 1600, n_repeats)
    yield from run_benchmark(
        cases.simulate_fast_switching_case(), 16_000 // size_divisor, n_repeats
    )
