"""`fit_each`: fit each group independently and collect the results in one table."""

import hashlib
from collections.abc import Hashable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import joblib
import pandas as pd

from poisson_hmm.batch.plan import COLUMN_DTYPES, BatchPlan, try_fit_group
from poisson_hmm.batch.workers import Task, run_locally, run_on_cluster
from poisson_hmm.data.counts import Counts
from poisson_hmm.io.files import READ_OPTIONS, add_transition_covariates
from poisson_hmm.io.groups import split_groups
from poisson_hmm.limits import InputError, States, parse_state_counts, validate_integer
from poisson_hmm.model.prior import Prior, PriorFactory
from poisson_hmm.progress import show_progress


@show_progress("Fitting each group")
def fit_each(
    data: Any,
    states: States,
    each: str | None = None,
    *,
    prior: PriorFactory = Prior.default,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit each group independently, and return a table with a row for each group and state.

    `data` is a file or DataFrame whose column `each` names the groups, Counts whose series are the
    groups, or a mapping from names to counts. `options` may include those of `read_counts`.
    `states` is one number, or several from which `select` chooses. If a model without regimes is
    selected, the group has one row, with its mean rate. `prior(counts, n_states)` builds each
    prior, and the model and sampler `options` are passed to `select` or `fit`.

    Rates, dwell times and shares are medians with 95% intervals. A group that cannot be fitted has
    one row, with the reason in `problem`, which is otherwise missing. A group's result depends only
    on its data, its name and `seed`, and `fit` or `select` reproduces it from its row's seed.

    The fits run in `jobs` processes, by default one per core, or on the Dask scheduler at the
    address `scheduler`. Start its workers with `--nthreads 1` and NUMBA_NUM_THREADS=1.
    """
    read_options = {name: options.pop(name) for name in READ_OPTIONS if name in options}
    plan = BatchPlan(parse_state_counts(states), prior, options)
    seed = validate_integer(seed, "The seed", 0)
    if jobs is not None and scheduler is not None:
        raise InputError(
            f"Both `jobs` ({jobs}) and `scheduler` ({scheduler!r}) were given. "
            "A cluster sets its own worker count: give one."
        )
    n_jobs = joblib.cpu_count() if jobs is None else validate_integer(jobs, "jobs", 1)
    if not isinstance(data, Counts | Mapping):
        read_options = add_transition_covariates(read_options, options)
    groups = split_groups(data, each, **read_options)
    plan.validate_and_compile()

    tasks: list[Task] = [
        partial(try_fit_group, plan, reader, _derive_group_seed(seed, name))
        for name, reader in groups.items()
    ]
    results = run_locally(tasks, n_jobs) if scheduler is None else run_on_cluster(tasks, scheduler)
    rows_by_index = {}
    with (
        closing(results),
        show_progress(f"{len(tasks):,} groups", len(tasks)) as update_progress,
    ):
        for i, rows in results:
            rows_by_index[i] = rows
            update_progress(1)
    records = [{"group": name, **row} for i, name in enumerate(groups) for row in rows_by_index[i]]
    return pd.DataFrame(records, columns=["group", *COLUMN_DTYPES]).astype(COLUMN_DTYPES)


def _derive_group_seed(seed: int, name: Hashable) -> int:
    """Return a seed that depends only on the batch `seed` and the group's `name`."""
    # A 48-bit integer is exactly representable in a spreadsheet's floats.
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:6])
