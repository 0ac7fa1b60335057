"""Poisson regimes whose moves depend on a covariate that differs at every step. Effective draws per
CPU second on one core, against NumPyro, measured as in the section `models`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import phmm_helpers as ph
from benchmarks.peers import NamedArrays, Problem, models, nuts
from benchmarks.sections.models import MIN_SEEDS, TARGET_RATIO, compare_samplers
from benchmarks.tables import Row, report_mismatch

RATES, STAY_PROBABILITY = np.array([1.0, 5.0, 12.0]), 0.95


@report_mismatch
def run_benchmark(n_steps: int, n_states: int, n_seeds: int) -> Iterator[Row]:
    """Compare `ph.fit` with NumPyro on counts whose upward moves grow likelier with a covariate."""
    states, is_move = np.arange(n_states), ~np.eye(n_states, dtype=bool)
    covariate = np.random.default_rng(0).standard_normal(n_steps)
    covariate = (covariate - covariate.mean()) / covariate.std()
    transition = np.where(is_move, (1 - STAY_PROBABILITY) / (n_states - 1), STAY_PROBABILITY)
    slopes = np.sign(states - states[:, None]).astype(float)
    initial = np.full(n_states, 1 / n_states)
    model = ph.Model(RATES[states], transition, initial, transition_coefficients={"x": slopes})
    counts = ph.simulate(model, ph.Counts(np.zeros(n_steps), covariates={"x": covariate}))[0]
    prior = ph.Prior.default(counts, n_states)
    problem = Problem(
        counts.values, np.ones(n_steps), **prior.arrays, rates=model.rates, transition=transition
    )
    true_parameters = {"rates": model.rates, "transition": transition, "slopes": slopes[is_move]}

    def sample_posterior(**options: int) -> NamedArrays:
        draws = ph.fit(counts, n_states, transition_covariates="x", **options).ordered
        slope_draws = draws.transition_coefficients[:, :, 0, is_move]
        return {"rates": draws.rates, "transition": draws.transition, "slopes": slope_draws}

    peer_model = partial(models.define_transition_covariate_model, problem, covariate)
    yield from compare_samplers(
        f"{n_states} states, T={n_steps:,}",
        sample_posterior,
        nuts.run_chain(peer_model, true_parameters, 2000),
        n_seeds,
        TARGET_RATIO,
    )


def generate_rows(is_trial: bool) -> Iterator[Row]:
    for n_states in 2, 3:
        yield from run_benchmark(500 if is_trial else 2000, n_states, MIN_SEEDS if is_trial else 8)
