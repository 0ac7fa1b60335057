"""The drift model, whose path is marginalized approximately, against integration on a grid."""

import numpy as np
import oracles
import path_oracles as exact
import pytest
from examples import FAMILIES
from numpy.testing import assert_allclose

import phmm_helpers as ph
from poisson_hmm.inference.arviz_export import compute_pointwise_log_likelihood
from poisson_hmm.inference.latent import ar1
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import compute_one_step_probabilities

pytestmark = pytest.mark.filterwarnings("error", "ignore::phmm_helpers.ConvergenceWarning")

RATES = [0.3, 20, 2000, 1e6]
parametrize_families = pytest.mark.parametrize("family", FAMILIES)


def build_drift_model(rate, family="poisson", sd=0.5, persistence=0.9):
    drift = {"chain": "drift", "drift_sd": sd, "persistence": persistence}
    return ph.Model([rate], family=family, **drift, **FAMILIES[family])


def simulate_counts(model, n_steps, seed=0):
    """Simulate two series from `model`, with exposure and a few missing counts."""
    layout = {"exposure": np.resize([1, 0.5, 2], n_steps), "series": np.arange(n_steps) >= 12}
    values = ph.simulate(model, n_steps, seed, **layout)[0].values
    return ph.Counts(np.where(np.arange(n_steps) % 37 == 5, np.nan, values), **layout)


def compute_likelihood_error(model, n_steps):
    """Return the library's log-likelihood minus the grid's, on `n_steps` simulated counts."""
    counts = simulate_counts(model, n_steps)
    return (
        ph.log_likelihood(counts, model)
        - exact.integrate_drift_on_grid(counts, model).log_likelihood
    )


def test_grid_oracle_is_stable_under_refinement():
    counts = simulate_counts(model := build_drift_model(20), 30)
    coarse, fine = (exact.integrate_drift_on_grid(counts, model, points_per_sd=n) for n in (2.5, 6))
    assert coarse.log_likelihood == pytest.approx(fine.log_likelihood, abs=1e-8)


@parametrize_families
@pytest.mark.parametrize("rate", RATES)
def test_log_likelihood_matches_grid_at_any_rate(family, rate):
    assert abs(compute_likelihood_error(build_drift_model(rate, family, sd=0.3), 40)) < 0.05


@pytest.mark.slow
@parametrize_families
@pytest.mark.parametrize("rate", RATES)
def test_log_likelihood_matches_grid_on_long_series(family, rate):
    drift_parameters = [(0.5, 0.95), (0.1, 0.8), (1.0, 0.5), (1.5, 0.98)]
    errors = [
        compute_likelihood_error(build_drift_model(rate, family, *sd_and_persistence), 400)
        for sd_and_persistence in drift_parameters
    ]
    print(f"{family} at {rate:g}: errors of {np.round(errors, 4)}")
    assert np.abs(errors).max() < 0.5


@parametrize_families
@pytest.mark.parametrize("rate", RATES[:2])
def test_paths_one_step_and_leave_one_out_match_grid(family, rate):
    counts = simulate_counts(model := build_drift_model(rate, family), 20)
    reference = exact.integrate_drift_on_grid(counts, model)
    observations = Observations(counts, model.spec)
    paths = ar1.draw_paths(observations, model.draws.repeat_each(2000), np.random.default_rng(0))
    scores = ((np.log(paths / rate) - reference.mean) / reference.sd).reshape(4, 500, -1)
    oracles.assert_mean(scores, 0, tolerance=0.02)
    oracles.assert_mean(scores**2, 1, tolerance=0.02)
    assert_allclose(
        compute_one_step_probabilities(observations, model.draws)[1],
        reference.one_step + 0 * counts.values,
        atol=0.1,
    )
    expected = exact.compute_leave_one_out(
        counts, lambda y: exact.integrate_drift_on_grid(counts, model, values=y).log_likelihood
    )
    assert_allclose(
        compute_pointwise_log_likelihood(observations, model.draws)[0], expected, atol=0.1
    )


@parametrize_families
@pytest.mark.parametrize("rate", RATES[:3])
def test_forecast_matches_grid(family, rate):
    model = build_drift_model(rate, family)
    past = ph.simulate(model, 15)[0].values
    forecast = ph.forecast(model, 3, counts=past)
    for value in (
        forecast.quantile(0.1)[-1],
        forecast.quantile(0.5)[-1],
        forecast.quantile(0.975)[-1],
    ):
        reference = exact.integrate_drift_on_grid(ph.Counts([*past, None, None, value]), model)
        assert np.log(forecast.pmf(value)[-1]) == pytest.approx(reference.one_step[-1], abs=0.1)
    total = forecast.total()
    oracles.assert_mean(total.draws.reshape(4, -1), total.mean)


@pytest.mark.parametrize("counts", [[0] * 30, [0, 1, 0, 0, 2, 0, 0, 0, 1, 3, 0, 0]])
def test_forecast_mean_is_robust_to_extreme_draws(counts):
    forecast = ph.forecast(ph.fit(counts, chain="drift", draws=300), 26)
    assert np.all(forecast.mean < forecast.quantile(0.975))


@pytest.mark.parametrize("sd", [1e-6, 1e-13, 0])
def test_negligible_drift_matches_constant_rate_likelihood(sd):
    counts = [20, 25, 18, 22] * 5
    expected = exact.compute_log_pmf(None, counts, 20).sum()
    assert ph.log_likelihood(
        counts, build_drift_model(20, sd=sd, persistence=0.1)
    ) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::phmm_helpers.ConvergenceWarning")
def test_fitted_mean_is_near_zero_for_all_zero_counts():
    assert ph.fit([0] * 30, chain="drift", chains=2, draws=150).fitted.max() < 0.5
