"""The default fit on numerically difficult counts, and the validation of arguments."""

from itertools import combinations

import numpy as np
import oracles
import pandas as pd
import pytest
from examples import LAMB, TWO_STATE_MODEL, build_sticky_model, simulate_counts

import phmm_helpers as ph
from poisson_hmm.inference.conjugate.clustering import compute_cluster_rates
from poisson_hmm.inference.kernel_inputs import pack_counts

pytestmark = pytest.mark.filterwarnings("error", "ignore::phmm_helpers.ConvergenceWarning")


def compute_log_likelihood_deficit(fit, truth):
    """Return how far the worst chain's last log-likelihood is below `truth`'s, minus a tolerance.

    A draw is below the maximum by half a chi-squared on K² parameters. A rare state may also gain
    less than its penalty in log evidence, which is about 10.
    """
    final_models = (ph.Model(**vars(fit.as_sampled[chain, -1])) for chain in range(len(fit.rates)))
    worst = min(ph.log_likelihood(fit.counts, model) for model in final_models)
    tolerance = 10 + fit.n_states**2 / 2 + oracles.MAX_Z_SCORE * fit.n_states / np.sqrt(2)
    return ph.log_likelihood(fit.counts, truth) - worst - tolerance


def assert_finite_outputs(fit):
    """Assert that the summary, state probabilities, episodes and forecast of `fit` are valid."""
    assert np.isfinite(fit.summary()[["mean", "sd", "low", "high"]]).all(axis=None)
    assert np.allclose(fit.state_probabilities().sum(axis=1), 1)
    assert not fit.regimes().isna().any(axis=None)
    assert fit.episodes().length.sum() == len(fit.counts)
    assert np.isfinite(ph.forecast(fit, 1).mean).all()


BURSTS = ph.Model([1, 30], [[0.99995, 0.00005], [0.4, 0.6]], [1, 0])
PROBLEMS = {
    "tiny rates": (build_sticky_model([0.01, 0.3], 0.99), 3000, {}),
    "huge rates": (build_sticky_model([1e6, 1.01e6, 2e6]), 500, {}),
    "rates from 0.01 to 1e6": (build_sticky_model([0.01, 10, 1e3, 1e6]), 500, {}),
    "rare bursts": (BURSTS, 100_000, {}),
    "nearly coinciding": (build_sticky_model([100, 106], 0.99), 2000, {}),
    "twelve states": (build_sticky_model((3 * np.arange(1, 13)) ** 2), 1500, {}),
    "a thousand series": (
        build_sticky_model([2, 9]),
        3000,
        {"series": np.repeat(np.arange(1000), 3)},
    ),
    "uneven exposure": (
        build_sticky_model([2, 9]),
        500,
        {"exposure": np.geomspace(1e-3, 1e4, 500)},
    ),
    "a million steps": pytest.param(build_sticky_model([1, 6]), 10**6, {}, marks=pytest.mark.slow),
}


@pytest.mark.parametrize(("truth", "n_steps", "layout"), PROBLEMS.values(), ids=PROBLEMS)
def test_default_fit_recovers_true_parameters(truth, n_steps, layout):
    fit = ph.fit(simulate_counts(truth, n_steps, **layout), truth.n_states)
    assert fit.converged
    assert compute_log_likelihood_deficit(fit, truth) < 0
    summary = fit.summary()[: truth.n_states]
    assert np.all(abs(summary["mean"] - truth.rates) < oracles.MAX_Z_SCORE * summary["sd"])
    assert_finite_outputs(fit)


def make_random_problem(seed):
    """Return counts and their model: up to 8 states, some rare, with rates from 1e-2 to 1e6."""
    rng = np.random.default_rng(seed)
    n_states, n_steps = int(rng.integers(2, 9)), int(10 ** rng.uniform(2, 4.3))
    wide_rates = np.sort(10 ** rng.uniform(-2, 6, n_states))
    rates = wide_rates if seed % 2 else np.cumsum(rng.uniform(0.5, 3, n_states)) ** 2
    exit_probability = 10 ** rng.uniform(-3, -0.3, (n_states, 1))
    transition = np.eye(n_states) * (1 - exit_probability) + exit_probability * rng.dirichlet(
        np.ones(n_states), n_states
    )
    truth = ph.Model(rates, transition, np.ones(n_states) / n_states)
    exposure = None if seed % 4 > 1 else 10 ** rng.uniform(-1, 1, n_steps)
    return simulate_counts(truth, n_steps, seed, exposure=exposure), truth


@pytest.mark.parametrize("n_problems", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_initialization_avoids_minor_modes(n_problems):
    failures = {}
    for seed in range(n_problems):
        counts, truth = make_random_problem(seed)
        if (
            deficit := compute_log_likelihood_deficit(
                ph.fit(counts, truth.n_states, draws=1, warmup=60), truth
            )
        ) > 0:
            failures[seed] = round(deficit)
    print(f"Of {n_problems} problems, these have a chain in a poor mode: {failures}")
    assert len(failures) <= n_problems // 100


@pytest.mark.parametrize(
    ("mean_rate", "n_steps", "n_states"), [(50_000, 200, 4), (50_000, 1000, 4), (1e7, 1000, 6)]
)
def test_seeds_agree_on_overdispersed_counts(mean_rate, n_steps, n_states):
    rng = np.random.default_rng(5)
    counts = rng.poisson(mean_rate * rng.gamma(10, 0.1, n_steps))
    fits = [ph.fit(counts, n_states, seed=seed, max_sweeps=1500) for seed in range(4)]
    assert all(fit.converged for fit in fits)
    means = [fit.rates.mean(axis=(0, 1)) for fit in fits]
    assert np.all(np.ptp(means, axis=0) < fits[0].rates.std(axis=(0, 1)))


def test_cluster_rates_match_exhaustive_search():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.5, 2, 130)
    y = rng.poisson(1000 * exposure * rng.gamma(10, 0.1, 130))
    order = np.argsort(y / exposure)

    def sum_groups(cuts):
        return (np.add.reduceat(x[order], [0, *cuts]) for x in (y, exposure))

    def score_cuts(cuts):
        events, group_exposure = sum_groups(cuts)
        return events @ np.log(events / group_exposure)

    best = np.divide(*sum_groups(max(combinations(range(1, 130), 2), key=score_cuts)))
    assert compute_cluster_rates(pack_counts(ph.Counts(y, exposure=exposure)), 3) == pytest.approx(
        best, rel=1e-4
    )


def test_fit_handles_surplus_states_and_mostly_missing_counts():
    truth, rng = build_sticky_model([2, 9]), np.random.default_rng(0)
    values = simulate_counts(truth, 1000).values
    for counts, n_states in (values, 5), (np.where(rng.random(1000) < 0.95, np.nan, values), 2):
        fit = ph.fit(counts, n_states, max_sweeps=3000)
        assert compute_log_likelihood_deficit(fit, truth) < 0
        assert_finite_outputs(fit)


@pytest.mark.parametrize("sampler", ["blocked", "single-site"])
@pytest.mark.parametrize(
    ("counts", "n_states", "options"),
    [
        ([3], 2, {}),
        ([0, 5], 12, {}),
        ([10**12, 0, 10**12], 2, {}),
        ([0] * 20, 3, {"prior": ph.Prior.default([0], 3, stay=0.001, leave=0.001)}),
        (LAMB, 3, {"prior": ph.Prior.default(LAMB, 3, shape=0.001)}),
        (LAMB, 2, {"chains": 1}),
        (LAMB, 2, {"draws": 1}),
        (LAMB, 1, {"draws": 1, "chains": 1, "warmup": 0}),
    ],
)
def test_edge_cases_give_finite_results(counts, n_states, options, sampler):
    fit = ph.fit(counts, n_states, sampler=sampler, **{"draws": 100} | options)
    assert_finite_outputs(fit)
    assert np.isfinite(ph.maximize_likelihood(counts, n_states, restarts=6).log_likelihood)


INVALID_CALLS = {
    "number of states is 0": lambda: ph.fit(LAMB, 0),
    "number of states is 13": lambda: ph.fit(LAMB, 13),
    "number of states is 2.5": lambda: ph.maximize_likelihood(LAMB, 2.5),
    "chains is 0": lambda: ph.fit(LAMB, 2, chains=0),
    "draws is 10000000000": lambda: ph.fit(LAMB, 2, draws=10**10),
    "warmup is -1": lambda: ph.fit(LAMB, 2, warmup=-1),
    "seed is None": lambda: ph.fit(LAMB, 2, seed=None),
    "sampler is 'nuts'": lambda: ph.fit(LAMB, 2, sampler="nuts"),
    "Prior with 2 states": lambda: ph.fit(LAMB, 2, ph.Prior.paper(3)),
    "Prior with 1 states": lambda: ph.log_evidence(ph.fit(LAMB, 1), prior="wide"),
    "no prior for 4 states": lambda: ph.Prior.paper(4),
    "gamma_rate has 0 at position 2": lambda: ph.Prior([1, 1], [1, 0], np.ones((2, 2)), [1, 0]),
    "rates has -1 at position 1": lambda: ph.Model(
        [-1, 5], TWO_STATE_MODEL.transition, TWO_STATE_MODEL.initial
    ),
    "Row 2 of transition sums to 1.1": lambda: ph.Model(
        TWO_STATE_MODEL.rates, [[1, 0], [0.5, 0.6]], TWO_STATE_MODEL.initial
    ),
    "initial has shape": lambda: ph.Model(TWO_STATE_MODEL.rates, TWO_STATE_MODEL.transition, [1]),
    "initial is 'first'": lambda: ph.maximize_likelihood(LAMB, 2, "first"),
    "model is a list": lambda: ph.simulate([1, 5], 10),
    "model is a tuple": lambda: ph.log_likelihood(LAMB, (1, 5)),
    "model is a list. Give a Model.*, or a fit": lambda: ph.forecast([1, 5], 3),
    "Model is not a fitted model": lambda: ph.backtest(TWO_STATE_MODEL),
    "Counts is not a fitted model": lambda: ph.check_fit(LAMB),
    "horizon is 0": lambda: ph.forecast(TWO_STATE_MODEL, 0, counts=[1]),
    "exposure has shape": lambda: ph.forecast(TWO_STATE_MODEL, 3, counts=[1], exposure=[1, 2]),
    "level is -0.5": lambda: ph.forecast(TWO_STATE_MODEL, 1, counts=[1]).interval(-0.5),
    "not a transition matrix": lambda: ph.stationary(TWO_STATE_MODEL.transition.T),
    "table that compare": lambda: ph.recommend([1]),
    "was given a Counts. Give it a Fit": lambda: ph.plot.states(LAMB),
    "stay is -1": lambda: ph.Prior.default(LAMB, 2, stay=-1),
    "different indexes": lambda: ph.Counts(pd.Series([1, 2]), exposure=pd.Series([1, 2], [1, 0])),
    "needs a list of fits": lambda: ph.compare(3),
    "each number of states needs its own": lambda: ph.select(LAMB, prior=ph.Prior.paper(2)),
    "period is 1": lambda: ph.fit_rivals(LAMB, period=1),
    "needs counts at 20 times": lambda: ph.backtest(ph.fit([1, 2, 3], 1)),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_input_errors_name_the_invalid_argument(message):
    with pytest.raises(ph.InputError, match=message):
        INVALID_CALLS[message]()
