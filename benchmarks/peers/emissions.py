"""Poisson emissions in JAX."""

import jax
import jax.numpy as jnp

from benchmarks.peers import Problem


def compute_log_emissions(problem: Problem, rates: jax.Array) -> jax.Array:
    """Return the log emissions (time, state), without the terms that are constant in `rates`."""
    means = rates if (problem.exposure == 1).all() else problem.exposure[:, None] * rates
    return problem.values[:, None] * jnp.log(rates) - means
