"""The log-likelihood of many draws of the plain model, on several threads."""

from collections.abc import Iterator

import numpy as np

from poisson_hmm.inference.kernel_inputs import estimate_pass_cost
from poisson_hmm.inference.threads import MAX_WORK_PER_CALL, run_tasks, split_by_cost, split_evenly
from poisson_hmm.kernels import passes
from poisson_hmm.kernels.records import PackedCounts, allocate_emissions
from poisson_hmm.model.draws import Draws


def compute_plain_log_likelihoods(data: PackedCounts, draws: Draws) -> np.ndarray:
    """Return the plain model's log-likelihood at each of a flat sample of `draws`."""
    values = np.empty(len(draws))
    cost = estimate_pass_cost(data, draws.n_states)

    def evaluate_chunk(chunk: Draws, out: np.ndarray) -> Iterator[int]:
        buffers = allocate_emissions(len(data.y), draws.n_states)
        for batch in split_by_cost(len(chunk), cost):
            passes.fill_log_likelihoods(
                data,
                chunk.initial[batch],
                chunk.rates[batch],
                chunk.transition[batch],
                buffers,
                out[batch],
            )
            yield batch.stop - batch.start

    is_small = len(draws) * cost < MAX_WORK_PER_CALL // 30  # too little work to parallelize
    run_tasks(
        [
            evaluate_chunk(draws[partition], values[partition])
            for partition in split_evenly(len(draws), 1 if is_small else 8)
        ]
    )
    return values
