"""Maximum likelihood against published fits and a general-purpose optimiser."""

import numpy as np
import oracles
import pytest
from examples import LAMB, QUAKES, TINY_COUNTS, build_sticky_model, simulate_counts
from numpy.testing import assert_allclose
from scipy import optimize, special

import phmm_helpers as ph
from poisson_hmm.inference.conjugate.initialization import draw_random_starts, run_em
from poisson_hmm.inference.kernel_inputs import pack_counts

pytestmark = pytest.mark.filterwarnings("error")

FOUR_DECIMALS = 1e-4
# Zucchini and MacDonald (2009). Their free-start fit with four states, -326.6749, is a local
# optimum, and is replaced by the best of 300 independent restarts.
EARTHQUAKES = {
    "stationary": [-391.9189, -342.3183, -329.4603, -327.8316],
    "free": [-391.9189, -341.8787, -328.5275, -326.2850],
}


@pytest.mark.parametrize("n_states", [1, 2, 3, 4])
@pytest.mark.parametrize("initial", EARTHQUAKES)
def test_earthquake_mle_matches_published_likelihoods(initial, n_states):
    best = ph.maximize_likelihood(QUAKES, n_states, initial)
    assert best.log_likelihood == pytest.approx(
        EARTHQUAKES[initial][n_states - 1], abs=FOUR_DECIMALS
    )
    assert best.log_likelihood == pytest.approx(ph.log_likelihood(QUAKES, best.model))
    n_parameters = n_states**2 + (initial == "free") * (n_states - 1)
    assert best.aic == pytest.approx(-2 * best.log_likelihood + 2 * n_parameters)
    assert best.bic == pytest.approx(-2 * best.log_likelihood + np.log(107) * n_parameters)


def test_earthquake_mle_matches_published_rates_and_state_forecasts():
    model = ph.maximize_likelihood(QUAKES, 3, "stationary").model
    assert_allclose(model.rates, [13.146, 19.721, 29.714], atol=1e-3)
    forecast = ph.forecast(model, 30, counts=QUAKES).state_probabilities[[0, 1, 9, 29]]
    published = [[951, 28, 21], [909, 53, 38], [674, 220, 107], [482, 373, 145]]
    assert_allclose(1000 * forecast, published, atol=1)


def test_lamb_mle_matches_bacri_et_al():
    model = ph.maximize_likelihood(LAMB, 2, "stationary").model
    actual = [*model.rates, model.transition[0, 1], model.transition[1, 0]]
    assert_allclose(actual, [0.256365, 3.114754, 0.011279, 0.310339], atol=FOUR_DECIMALS)


@pytest.mark.parametrize("seed", range(8))
def test_lamb_mle_reaches_global_optimum_for_every_seed(seed):
    for initial, expected in ([1, 0], -177.4833), ([1, 0, 0], -166.2794), ("free", -166.2794):
        best = ph.maximize_likelihood(LAMB, min(len(initial), 3), initial, seed)
        assert best.log_likelihood == pytest.approx(expected, abs=FOUR_DECIMALS)


@pytest.mark.parametrize("seed", range(8))
def test_stationary_mle_handles_a_series_that_ends_in_a_new_state(seed):
    rng = np.random.default_rng(8)
    segments = [rng.poisson(rate, length) for rate, length in [(1.5, 40), (0.4, 50), (1.5, 30)]]
    best = ph.maximize_likelihood(np.concatenate([*segments, np.zeros(30)]), 3, "stationary", seed)
    assert best.log_likelihood == pytest.approx(-161.805, abs=1e-3)


@pytest.mark.parametrize("initial", ["free", "stationary", [0.3, 0.7]])
def test_mle_with_gaps_exposure_and_series_matches_scipy(initial):
    def compute_loss(x):
        up, down, first = special.expit(x[2:])
        first = {"free": first, "stationary": down / (up + down)}.get(str(initial), 0.3)
        model = ph.Model(np.exp(x[:2]), [[1 - up, up], [down, 1 - down]], [first, 1 - first])
        return -ph.log_likelihood(TINY_COUNTS, model)

    starts = np.random.default_rng(0).normal(size=(8, 5))
    reference = -min(optimize.minimize(compute_loss, x, bounds=[(-15, 15)] * 5).fun for x in starts)
    model = ph.maximize_likelihood(TINY_COUNTS, 2, initial).model
    assert oracles.enumerate_paths(TINY_COUNTS, model).log_likelihood == pytest.approx(
        reference, abs=1e-3
    )


@pytest.mark.parametrize("free_start", [False, True])
@pytest.mark.parametrize("counts", [LAMB, TINY_COUNTS], ids=["lamb", "tiny"])
def test_em_log_likelihood_is_nondecreasing(counts, free_start):
    data = pack_counts(counts)
    models, history = draw_random_starts(data, 3, 20, np.random.default_rng(0)), []
    for _ in range(30):
        models, log_likelihoods = run_em(data, models, 1, free_start)
        history.append(log_likelihoods)
    assert np.diff(history, axis=0).min() > -1e-10
    assert np.median(history[-1] - history[0]) > 0.1


@pytest.mark.parametrize("initial", ["free", "stationary", [0, 0, 1]])
def test_long_series_mle_attains_the_true_models_likelihood(initial):
    truth = ph.Model([0.5, 2, 6], build_sticky_model([0.5, 2, 6], 0.98).transition, [0, 0, 1])
    counts = simulate_counts(truth, 20_000)
    best = ph.maximize_likelihood(counts, 3, initial)
    assert best.log_likelihood > ph.log_likelihood(counts, truth) + np.log(1 / 3)
    assert_allclose(best.model.rates, truth.rates, rtol=oracles.MAX_Z_SCORE / np.sqrt(0.5 * 6000))
