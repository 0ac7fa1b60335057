"""NumPyro: NUTS, with its adaptation and its sampling each in one compiled loop."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.infer import NUTS, init_to_value

from benchmarks.peers import NamedArrays
from benchmarks.timing import time_call

N_WARMUP = 300


class Chain(NamedTuple):
    """The draws of one chain, with the CPU seconds of its warm-up and of each draw."""

    draws: NamedArrays
    warmup_seconds: float
    seconds_per_draw: float


def run_chain(
    model: Callable[[], None], initial_values: NamedArrays, n_draws: int, dense_mass: bool = True
) -> Chain:
    """Adapt from `initial_values`, then take `n_draws` draws. Compilation is not timed."""
    kernel = NUTS(model, dense_mass=dense_mass, init_strategy=init_to_value(values=initial_values))
    initial_state = jax.jit(lambda key: kernel.init(key, N_WARMUP, None, (), {}))(
        jax.random.PRNGKey(0)
    )
    constrain = kernel.postprocess_fn((), {})

    def run_steps(state: Any, n_steps: int) -> tuple[Any, Any]:
        def run_step(i: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            state = kernel.sample(carry[0], (), {})
            return state, jax.tree.map(lambda buffer, z: buffer.at[i].set(z), carry[1], state.z)

        buffers = jax.tree.map(lambda z: np.empty((max(N_WARMUP, n_draws), *z.shape)), state.z)
        return jax.lax.fori_loop(0, n_steps, run_step, (state, buffers))

    initial_state = jax.device_get(initial_state)
    compiled = jax.jit(run_steps).lower(initial_state, N_WARMUP).compile()
    warmup_seconds, (state, _) = time_call(
        lambda: jax.device_get(compiled(initial_state, N_WARMUP)), time.process_time
    )
    elapsed, (_, points) = time_call(
        lambda: jax.device_get(compiled(state, n_draws)), time.process_time
    )
    constrained = jax.jit(jax.vmap(constrain))(points)
    return Chain(
        {name: np.array(x)[None, :n_draws] for name, x in constrained.items()},
        warmup_seconds,
        elapsed / n_draws,
    )
