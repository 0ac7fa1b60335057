"""The samplers against exact posteriors, and the reproducibility and convergence of `fit`."""

import itertools

import numba
import numpy as np
import oracles
import pytest
from examples import LAMB, QUAKES, TINY_COUNTS, build_asymmetric_prior
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import phmm_helpers as ph

pytestmark = pytest.mark.filterwarnings("error")
both_samplers = pytest.mark.parametrize("sampler", ["blocked", "single-site"])

# The posterior mass of each order of the lamb's three rates, on which three independent methods
# agree to about this much.
MODE_WEIGHTS, MODE_TOLERANCE = {(0, 1, 2): 0.827, (0, 2, 1): 0.118, (1, 0, 2): 0.055}, 0.003


@pytest.fixture(scope="module")
def exact_lamb():
    return oracles.compute_two_state_posterior(LAMB, ph.Prior.paper(2))


def test_two_state_oracle_matches_enumeration():
    counts, prior = ph.Counts([0, 3, 1, 0, 0, 5, 2, 0, 1]), ph.Prior.paper(2)
    dynamic_programming = oracles.compute_two_state_posterior(counts, prior)
    for actual, expected in zip(
        dynamic_programming, oracles.enumerate_posterior(counts, prior), strict=True
    ):
        assert_allclose(actual, expected)


def test_exact_lamb_posterior_matches_known_values(exact_lamb):
    actual = [exact_lamb.log_evidence, *exact_lamb.rates, *exact_lamb.transition.diagonal()]
    assert_allclose(
        actual, [-184.183145, 0.224664, 2.307221, 0.968631, 0.675344], atol=1e-6, rtol=0
    )


@both_samplers
def test_two_states_match_the_exact_posterior(sampler, exact_lamb):
    fit = ph.fit(LAMB, 2, ph.Prior.paper(2), sampler, draws=50_000)
    oracles.assert_mean(fit.as_sampled.rates, exact_lamb.rates)
    oracles.assert_mean(fit.as_sampled.transition, exact_lamb.transition)


@both_samplers
@pytest.mark.parametrize("initial", [[1, 0, 0], [0.6, 0.1, 0.3]])
def test_gaps_exposure_and_series_match_enumeration(sampler, initial):
    prior = build_asymmetric_prior(initial)
    exact, fit = (
        oracles.enumerate_posterior(TINY_COUNTS, prior),
        ph.fit(TINY_COUNTS, 3, prior, sampler, 4, 30_000),
    )
    oracles.assert_mean(fit.as_sampled.rates, exact.rates)
    oracles.assert_mean(fit.as_sampled.transition, exact.transition)


@both_samplers
def test_tiny_prior_weights_match_enumeration(sampler):
    """Transitions underflow to zero here, so the sweeps run in log space much of the time."""
    counts = ph.Counts([1, 0, 2, 1])
    prior = ph.Prior([1, 2], [1, 1], [[0.002, 0.001], [0.001, 0.002]], [0.5, 0.5])
    fit = ph.fit(counts, 2, prior, sampler, draws=150_000)
    assert (fit.transition == 0).any()
    oracles.assert_mean(fit.as_sampled.rates, oracles.enumerate_posterior(counts, prior).rates)


def test_one_state_fit_matches_conjugate_gamma():
    draws = ph.fit(LAMB, 1, ph.Prior.paper(1), draws=5000).rates.ravel()
    assert (
        stats.kstest(draws, stats.gamma(1 + 86, scale=1 / 242).cdf).pvalue
        > oracles.FALSE_POSITIVE_RATE
    )


def test_three_states_visit_each_label_mode_in_proportion():
    fit = ph.fit(LAMB, 3, ph.Prior.paper(3), draws=50_000)
    orders = fit.as_sampled.rates.argsort(axis=-1)[:, :, None]
    visits = np.all(orders == np.array(list(MODE_WEIGHTS)), axis=-1)
    oracles.assert_mean(visits, list(MODE_WEIGHTS.values()), MODE_TOLERANCE)
    assert oracles.compute_mean_and_error(visits)[1].max() < 0.006  # the chains cross often
    oracles.assert_mean(fit.rates, [0.0727, 0.542, 3.212], tolerance=0.003)


def test_seeded_results_are_independent_of_thread_count(monkeypatch):
    def compute_results(seed):
        fit = ph.fit(QUAKES, 3, seed=seed)
        short_fit = ph.fit(QUAKES, 4, draws=3, seed=seed)
        evidence = [
            ph.log_evidence(result, seed, tolerance=0.3).value for result in (fit, short_fit)
        ]
        maximum = ph.maximize_likelihood(QUAKES, 3, seed=seed).model.rates
        return np.concatenate([fit.rates.flat, fit.state_probabilities().flat, evidence, maximum])

    actual = []
    for n_threads in 1, 3:
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", n_threads)
        actual.append(compute_results(7))
    assert_array_equal(*actual)
    assert ph.fit(QUAKES, 3, seed=8).rates.flat[0] != actual[0][0]


def test_state_order_is_consistent_across_rates_transitions_and_paths():
    fits = [ph.fit(QUAKES, 3, seed=seed) for seed in range(3)]
    for fit in fits:
        assert np.all(np.diff(fit.rates) > 0)
        assert np.all(np.diff([QUAKES.values[fit.decode() == k].mean() for k in range(3)]) > 0)
        for index in itertools.product(range(4), (0, -1)):
            ordered, sampled = (
                ph.log_likelihood(QUAKES, ph.Model(**vars(draws[index])))
                for draws in (fit.ordered, fit.as_sampled)
            )
            assert ordered == pytest.approx(sampled)
    for one, other in itertools.combinations((fit.summary() for fit in fits), 2):
        error = np.hypot(one["mcse"], other["mcse"])
        assert np.all(abs(one["mean"] - other["mean"]) < oracles.MAX_Z_SCORE * error)


def test_default_fit_extends_until_converged():
    fit = ph.fit(LAMB, 3)
    summary = fit.summary()
    assert fit.n_draws > 1000
    assert summary.r_hat.max() <= 1.01
    assert summary[["ess_bulk", "ess_tail"]].min(axis=None) >= 400


def test_unconverged_fit_is_flagged_in_every_output():
    with pytest.warns(ph.ConvergenceWarning, match="NOT converged"):
        fit = ph.fit(LAMB, 3, sampler="single-site", max_sweeps=3000)
    assert fit.n_sweeps == 3000
    assert "NOT converged" in repr(fit)
    assert "NOT converged" in fit._repr_html_()
    assert not fit.summary().converged.any()
    assert "The fit has not converged." in ph.check_fit(fit).sentences
    for result in fit.regimes, fit.episodes, fit.state_probabilities, lambda: ph.forecast(fit, 1):
        with pytest.warns(ph.ConvergenceWarning):
            result()


def test_default_prior_mean_is_the_event_weighted_rate():
    prior = ph.Prior.default(ph.Counts([0, 2, None, 6], exposure=[1, 4, 1, 2]), 3)
    assert_allclose(prior.gamma_shape / prior.gamma_rate, (2**2 / 4 + 6**2 / 2) / 8)
    assert_allclose(prior.concentration, 0.5 + 3.5 * np.eye(3))
    assert prior.exchangeable
    assert not ph.Prior.paper(3).exchangeable
