"""Gibbs sampling with dynamax's path sampler and conjugate updates, in one compiled scan.

As a script, this runs one chain on a pickled `Problem`, for the section `startup`.
"""

import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model.inference import hmm_posterior_sample

from benchmarks.peers import NamedArrays, Problem, Sampler
from benchmarks.peers.emissions import compute_log_emissions
from benchmarks.timing import time_seeded_runs

Parameters = tuple[jax.Array, jax.Array]


def compile_sampler(problem: Problem, n_chains: int, n_draws: int, n_warmup: int) -> Sampler:
    """Compile a sampler for `problem`. Multiple chains are vectorized with `vmap`."""
    n_states = len(problem.rates)
    observed = np.column_stack([problem.values, problem.exposure])

    def run_sweep(parameters: Parameters, key: jax.Array) -> tuple[Parameters, Parameters]:
        rates, transition = parameters
        path_key, gamma_key = jax.random.split(key)
        emissions = compute_log_emissions(problem, rates)
        _, path = hmm_posterior_sample(path_key, jnp.array(problem.initial), transition, emissions)
        totals, exposure = jnp.zeros((n_states, 2)).at[path].add(observed).T
        transition_counts = jnp.zeros(n_states**2).at[path[:-1] * n_states + path[1:]].add(1)
        shapes = jnp.append(
            problem.gamma_shape + totals, problem.concentration.ravel() + transition_counts
        )
        gammas = jax.random.gamma(gamma_key, shapes)
        row_gammas = gammas[n_states:].reshape(n_states, n_states)
        rates = gammas[:n_states] / (problem.gamma_rate + exposure)
        sampled = rates, row_gammas / row_gammas.sum(axis=1, keepdims=True)
        return sampled, sampled

    def run_chain(key: jax.Array) -> Parameters:
        start = jnp.array(problem.rates), jnp.array(problem.transition)
        _, sampled = jax.lax.scan(run_sweep, start, jax.random.split(key, n_warmup + n_draws))
        return sampled[0][n_warmup:], sampled[1][n_warmup:]

    def run_chains(seed: int) -> dict[str, jax.Array]:
        keys = jax.random.split(jax.random.key(seed), n_chains)
        rates, transition = (
            jax.vmap(run_chain)(keys) if n_chains > 1 else jax.lax.map(run_chain, keys)
        )
        return {"rates": rates, "transition": transition}

    compiled = jax.jit(run_chains).lower(0).compile()
    return lambda seed: jax.device_get(compiled(seed))


def time_sampler(
    problem: Problem, n_chains: int, n_draws: int, n_warmup: int, n_seeds: int
) -> list[tuple[float, NamedArrays]]:
    """Return the CPU seconds and the draws for each seed. Compilation is not timed."""
    return time_seeded_runs(compile_sampler(problem, n_chains, n_draws, n_warmup), n_seeds)


if __name__ == "__main__":
    compile_sampler(pickle.loads(Path(sys.argv[1]).read_bytes()), 1, 1000, 0)(0)
