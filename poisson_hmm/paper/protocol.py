"""The paper's sampling protocol: one chain of single-site Gibbs, with no relabelling."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.conjugate.chains import allocate_draws, create_chain, run_sweeps
from poisson_hmm.inference.kernel_inputs import pack_counts
from poisson_hmm.inference.threads import run_tasks, spawn_generators
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.prior import Prior
from poisson_hmm.paper.criteria import CriterionTerms, compute_criterion_terms
from poisson_hmm.paper.modes import classify_label_mode

SWEEPS, WARMUP = 11_000, 1_000


@dataclass(frozen=True)
class Rerun:
    """One run's posterior means, criterion terms, and fraction of draws in each label mode."""

    means: dict[str, float]
    terms: CriterionTerms
    modes: dict[str, float]


def compute_posterior_means(draws: Draws) -> dict[str, float]:
    """Return the means of flat `draws`, keyed by the paper's names ("lambda1", "q12")."""
    means = {f"lambda{k + 1}": value for k, value in enumerate(draws.rates.mean(axis=0))}
    transition = np.ndenumerate(draws.transition.mean(axis=0))
    return means | {f"q{i + 1}{j + 1}": value for (i, j), value in transition}


def _run_protocol(counts: Counts, prior: Prior, rng: np.random.Generator) -> Rerun:
    """Run one chain for `SWEEPS` sweeps, and summarise the draws after `WARMUP`."""
    # The paper gives no starting point. These runs start at the prior means.
    rates = prior.gamma_shape / prior.gamma_rate
    transition = prior.concentration / prior.concentration.sum(axis=1, keepdims=True)
    chain = create_chain(pack_counts(counts), prior, "single-site", rates, transition, rng)
    draws, paths = allocate_draws(prior, SWEEPS), np.empty((SWEEPS, len(counts)), np.uint8)
    run_tasks([run_sweeps(pack_counts(counts), prior, chain, draws, paths=paths)])
    retained_draws = draws[WARMUP:].select_draws()
    # A run stays in one mode for many sweeps, so thinning by 10 suffices.
    modes, mode_counts = np.unique(
        classify_label_mode(retained_draws.rates[::10]), return_counts=True
    )
    mode_fractions = dict(zip(modes.tolist(), mode_counts / mode_counts.sum(), strict=True))
    return Rerun(
        compute_posterior_means(retained_draws),
        compute_criterion_terms(counts, retained_draws, paths[WARMUP:]),
        mode_fractions,
    )


def rerun(counts: Counts, n_states: int, n_reruns: int = 100, seed: int = 0) -> list[Rerun]:
    """Run the paper's protocol `n_reruns` times, with independent random streams."""
    prior, results = Prior.paper(n_states), {}

    def run_task(i: int, rng: np.random.Generator) -> Iterator[int]:
        results[i] = _run_protocol(counts, prior, rng)
        yield 1

    rngs = spawn_generators(seed, n_states)[-1].spawn(n_reruns)
    run_tasks(
        list(map(run_task, range(n_reruns), rngs, strict=True)),
        f"Rerunning K = {n_states}",
        n_reruns,
    )
    return [results[i] for i in range(n_reruns)]
