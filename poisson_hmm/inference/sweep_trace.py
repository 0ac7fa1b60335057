"""A trace of one Gibbs chain that stores the path of every sweep, for teaching."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.inference.conjugate.chains import ChainState, allocate_draws, run_sweeps
from poisson_hmm.inference.kernel_inputs import pack_counts
from poisson_hmm.inference.recursions import log_likelihood
from poisson_hmm.inference.threads import run_tasks, spawn_generators
from poisson_hmm.kernels import gibbs, records
from poisson_hmm.limits import InputError, validate_integer
from poisson_hmm.model.parameters import Model, to_fixed_model
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import MAX_STORED_VALUES, SamplerOptions


@dataclass(frozen=True, eq=False)
class SweepTrace:
    """`rates` (sweep, state), `transition` (sweep, from, to) and `paths` (sweep, time).

    Row 0 is the start. The states of each row are in order of rate, and `labels` (sweep, state) has
    the sampler's own label for each.
    """

    counts: Counts
    sampler: str
    rates: np.ndarray
    transition: np.ndarray
    paths: np.ndarray
    labels: np.ndarray

    @property
    def as_sampled(self) -> SweepTrace:
        """The trace under the sampler's labels, where a path changes only if the sampler changed
        it.

        In order of rate, a path's state indices also change whenever two rates cross.
        """
        return self._sort_states_by(self.labels)

    def _sort_states_by(self, keys: np.ndarray) -> SweepTrace:
        """Return the trace with each sweep's states sorted by `keys` (sweep, state)."""
        order = np.argsort(keys, axis=1, kind="stable")
        sweep_index, new_index = np.arange(len(order))[:, None], np.argsort(order).astype(np.uint8)
        return replace(
            self,
            rates=self.rates[sweep_index, order],
            transition=self.transition[sweep_index[..., None], order[..., None], order[:, None]],
            paths=new_index[sweep_index, self.paths],
            labels=self.labels[sweep_index, order],
        )


def gibbs_sweeps(
    counts: Any, start: Model, n_sweeps: int, sampler: str = "blocked", seed: int = 0
) -> SweepTrace:
    """Run one chain from `start`, under the default prior and without label moves.

    The first path is drawn given `start`, and is the same for both samplers. A longer run with the
    same `seed` continues a shorter one.
    """
    counts, start = coerce_to_counts(counts), to_fixed_model(start)
    n_states = start.n_states
    SamplerOptions(sampler)  # validates `sampler`
    if not start.spec.is_plain:
        raise InputError(
            f"`start` is a {start.spec.name}, which has no Gibbs sampler. "
            "Give a plain Poisson model."
        )
    max_sweeps = MAX_STORED_VALUES // (len(counts) + n_states * (n_states + 1))
    n_sweeps = validate_integer(n_sweeps, "The number of sweeps", 0, max_sweeps)
    if log_likelihood(counts, start) == -np.inf:
        raise InputError(
            "`start` cannot produce these counts: their likelihood is 0. Give it positive rates."
        )

    prior, data = Prior.default(counts, n_states), pack_counts(counts)
    (rng,) = spawn_generators(seed, 1)
    workspace = records.allocate_workspace(data, n_states)
    rates, transition = start.rates.copy(), start.transition.copy()
    gibbs.redraw_path(data, start.initial.copy(), rates, transition, rng, workspace)
    draws, paths = (
        allocate_draws(prior, n_sweeps + 1),
        np.empty((n_sweeps + 1, len(counts)), np.uint8),
    )
    draws.rates[0], draws.transition[0], paths[0] = rates, transition, workspace.path
    chain = ChainState(rates, transition, rng, workspace.path if sampler == "single-site" else None)
    run_tasks([run_sweeps(data, prior, chain, draws[1:], label_moves=False, paths=paths[1:])])

    labels = np.tile(np.arange(n_states), (n_sweeps + 1, 1))
    trace = SweepTrace(counts, sampler, draws.rates, draws.transition, paths, labels)
    return trace._sort_states_by(trace.rates)
