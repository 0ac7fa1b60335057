"""State probabilities, episodes, forecasts, backtests and posterior predictive checks."""

import numpy as np
import oracles
import pandas as pd
import pytest
from examples import (
    LAMB,
    TINY_COUNTS,
    TWO_STATE_MODEL,
    WEEKLY_MEANS,
    build_asymmetric_prior,
    build_sticky_model,
    simulate_counts,
)
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import phmm_helpers as ph
from poisson_hmm.analysis.checks import SIGNIFICANCE_LEVEL

pytestmark = pytest.mark.filterwarnings("error", "ignore::phmm_helpers.ConvergenceWarning")

TRUE_MODEL = build_sticky_model([2, 9], 0.9)


@pytest.mark.parametrize("kind", ["filtered", "smoothed"])
def test_state_probabilities_average_over_ordered_draws(kind):
    fit = ph.fit(TINY_COUNTS, 2, build_asymmetric_prior([0.8, 0.2]), chains=1, draws=30)
    models = (ph.Model(**vars(fit.ordered[0, i])) for i in range(30))
    probabilities = [getattr(oracles.enumerate_paths(TINY_COUNTS, model), kind) for model in models]
    assert_allclose(fit.state_probabilities(kind), np.mean(probabilities, axis=0))


def test_episodes_restart_with_each_series():
    time = [*range(2000, 2007), *range(2003, 2008)]
    counts = ph.Counts([0, 1, 0, 0, 50, 55, 48, 52, 47, 1, 0, 0], time, None, list("aaaaaaabbbbb"))
    episodes = ph.fit(counts, 2).episodes()
    assert episodes.drop(columns=["missing", "certainty"]).to_numpy().tolist() == [
        ["a", 2000, 2003, 4, 1],
        ["a", 2004, 2006, 3, 2],
        ["b", 2003, 2004, 2, 2],
        ["b", 2005, 2007, 3, 1],
    ]
    assert episodes.certainty.min() > 0.99


def test_regimes_give_quantiles_of_dwell_times_and_shares():
    fit = ph.fit(LAMB, 2, draws=1000)
    exit_probability = fit.transition[..., [0, 1], [1, 0]].reshape(-1, 2)
    for name, draws in {
        "dwell": 1 / exit_probability,
        "share": exit_probability[:, ::-1] / exit_probability.sum(1)[:, None],
    }.items():
        bounds = fit.regimes()[[f"{name}_low", name, f"{name}_high"]].to_numpy().T
        empirical_cdf = (draws[:, None] <= bounds).mean(axis=0).T
        assert_allclose(empirical_cdf, [[0.025, 0.5, 0.975]] * 2, atol=2 / len(draws))


def test_forecast_matches_reference_values():
    forecast = ph.forecast(TWO_STATE_MODEL, 1, counts=[1, 1, 3])
    actual = [*forecast.state_probabilities[0], *forecast.mean, *forecast.pmf(0)]
    assert_allclose(actual, [0.743293, 0.256707, 2.026828, 0.275172], atol=1e-6, rtol=0)


def test_multi_series_forecast_matches_simulation():
    exposure, last_indices = (
        np.array([[1, 3, 0.5], [2, 2, 2], [0.2, 1, 4]]),
        TINY_COUNTS.bounds[1:] - 1,
    )
    forecast, n_replicates = (
        ph.forecast(TWO_STATE_MODEL, 3, counts=TINY_COUNTS, exposure=exposure),
        40_000,
    )
    models = (
        np.tile(TWO_STATE_MODEL.rates, (n_replicates, 1)),
        np.tile(TWO_STATE_MODEL.transition, (n_replicates, 1, 1)),
    )
    rng, filtered = (
        default_rng(0),
        oracles.enumerate_paths(TINY_COUNTS, TWO_STATE_MODEL).filtered[last_indices],
    )
    replicates = np.hstack(
        [
            oracles.draw_counts(ph.Counts([0] * 3, None, row), start, *models, rng)[0]
            for row, start in zip(exposure, filtered @ TWO_STATE_MODEL.transition, strict=True)
        ]
    ).reshape(4, -1, 9)
    oracles.assert_mean(replicates, forecast.mean)
    oracles.assert_mean(replicates <= 2, forecast.cdf(2))
    cumulative = forecast.pmf(np.arange(100)).cumsum(axis=1)
    for probability in 0.025, 0.5, 0.975:
        assert_array_equal(forecast.quantile(probability), (cumulative < probability).sum(axis=1))
    default_means = ph.forecast(TWO_STATE_MODEL, 3, counts=TINY_COUNTS).mean.reshape(3, 3)
    assert_allclose(
        default_means / TINY_COUNTS.exposure[last_indices, None],
        forecast.mean.reshape(3, 3) / exposure,
    )


def test_forecast_includes_parameter_uncertainty():
    """The exact predictive probability is a ratio of evidences."""
    past, prior = [0, 4, 6, 1, 5], build_asymmetric_prior([1, 0])
    past_log_evidence, *extended_log_evidences = (
        oracles.enumerate_posterior(ph.Counts([*past, None, y]), prior).log_evidence
        for y in (None, 0, 3, 10)
    )
    fits = (ph.fit(past, 2, prior, draws=500, seed=seed) for seed in range(20))
    actual = [ph.forecast(fit, 2).pmf([0, 3, 10])[1] for fit in fits]
    oracles.assert_mean(
        np.reshape(actual, (2, 10, 3)), np.exp(np.array(extended_log_evidences) - past_log_evidence)
    )


def fit_weekly_reference_model(values):
    """Return the reference model with a cycle of period 7, fitted to daily `values`."""
    time = pd.date_range("2024-01-01", periods=len(values))
    reference_fits = ph.fit_rivals(ph.Counts(values, time), max_components=2)
    return next(fit for fit in reference_fits if fit.name.endswith("with a cycle of period 7"))


def test_forecast_preserves_cycle_phase():
    forecast = ph.forecast(
        fit_weekly_reference_model(default_rng(0).poisson(WEEKLY_MEANS[np.arange(213) % 7])), 7
    )
    means = WEEKLY_MEANS[forecast.table.time.dt.day_of_week]
    assert np.all(abs(forecast.mean - means) < oracles.MAX_Z_SCORE * np.sqrt(means / 30))
    assert_allclose(forecast.pmf(np.arange(6)).sum(axis=1), forecast.cdf(5))
    assert_allclose(forecast.pmf(np.arange(6)).cumsum(axis=1), forecast.cdf(np.arange(6)))


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda y: ph.fit(y, 2, draws=10),
        lambda y: ph.fit(y, 2, ph.Prior.default(y, 2, stay=8), draws=10),
        lambda y: ph.fit_rivals(y, max_components=2)[0],
        lambda y: ph.fit(y, 1, draws=10, period=7, harmonics=3),
        fit_weekly_reference_model,
        lambda y: ph.fit(y, draws=10, chain="drift", trend=True),
        lambda y: ph.fit(y, 2, draws=10, chain="changes"),
    ],
    ids=[
        "HMM",
        "another prior",
        "mixture",
        "explicit harmonics",
        "selected harmonics",
        "drift",
        "changes",
    ],
)
def test_backtest_does_not_leak_future_counts(fit_model):
    values = default_rng(0).poisson(np.tile(WEEKLY_MEANS, 20))
    changed = np.where(np.arange(140) < 110, values, 3 * values)
    original, altered = (ph.backtest(fit_model(y), 2) for y in (values, changed))
    is_early = original.forecasts.origin <= original.table.time[40]
    columns = ["median", "low", "high", "naive"]
    assert original.forecasts[is_early][columns].equals(altered.forecasts[is_early][columns])
    original_table, changed_table = original.table, altered.table
    assert len(original_table) == 70
    # A drift updates all its site approximations until the last converges, hence the tolerance.
    pd.testing.assert_frame_equal(original_table[:40], changed_table[:40], rtol=1e-8)
    assert original_table.log_score[40:].sum() > changed_table.log_score[40:].sum() + 20


def test_backtest_refits_after_lasting_change():
    values = default_rng(0).poisson(np.repeat([400, 200], [70, 10]))
    fit = ph.fit(values, chain="structural", period=False, chains=2, draws=50)
    # The change falls on the first step of the last of the four folds.
    fixed_folds, default = ph.backtest(fit, 4, period=False), ph.backtest(fit, period=False)
    assert not fixed_folds.table.covered[-10:].any()
    assert (~default.table.covered[-8:]).sum() <= oracles.compute_max_successes(8, 0.05)
    pd.testing.assert_frame_equal(default.table[:10], fixed_folds.table[:10])


def test_backtest_learns_period_from_training_counts_only():
    rng, steps = default_rng(0), np.arange(120)
    values = rng.poisson(200 * np.exp(0.5 * np.cos(2 * np.pi * steps / 8) * (steps >= 60)))
    forecasts = ph.backtest(ph.fit(values, 1, period=8, draws=10), 1, horizon=8).forecasts
    assert np.ptp(forecasts["median"]) < 5


def test_backtest_forecasts_several_steps_beside_seasonal_naive():
    values = default_rng(0).poisson(np.tile(WEEKLY_MEANS, 20))
    days = pd.date_range("2024-01-01", periods=140)
    result = ph.backtest(ph.fit(pd.Series(values, days), 1, period=7, harmonics=3), 2, horizon=10)
    table = result.forecasts
    rows = days.get_indexer(table.time)
    assert list(rows) == list(days.get_indexer(table.origin) + table.ahead - 1)
    assert list(table.naive) == list(values[rows - np.where(table.ahead > 7, 14, 7)])
    assert list(result.by_horizon.index) == list(range(1, 11))
    assert result.by_horizon.error.mean() < result.by_horizon.naive_error.mean()
    assert result.by_horizon.coverage.mean() > 0.88
    assert "up to 10 days ahead" in result.forecast_sentence


def test_backtest_of_true_model_has_positive_gain_and_nominal_coverage():
    counts = simulate_counts(TRUE_MODEL, 1000, series=np.repeat(["a", "b"], 500))
    result = ph.backtest(ph.fit(counts, 2, draws=10), 1)
    assert result.gain > oracles.MAX_Z_SCORE * result.gain_error
    assert "beat" in result.sentence
    assert (~result.table.covered).sum() <= oracles.compute_max_successes(500, 0.05)
    series_values = counts.values.reshape(2, 500)
    true_log_score = sum(
        ph.log_likelihood(y, TRUE_MODEL) - ph.log_likelihood(y[:250], TRUE_MODEL)
        for y in series_values
    )
    # Learning four parameters from as many counts costs about half a chi-squared on four.
    assert (
        abs(true_log_score - result.table.log_score.sum())
        < stats.chi2.isf(oracles.FALSE_POSITIVE_RATE, 4) / 2
    )


@pytest.mark.parametrize("n_series", [25, pytest.param(400, marks=pytest.mark.slow)])
def test_check_fit_false_positive_rate_is_bounded(n_series):
    columns = {"exposure": np.tile([0.5, 1, 2], 80), "series": np.repeat(["a", "b"], [150, 90])}
    failures = 0
    for seed in range(n_series):
        values = np.where(
            np.arange(240) % 11, simulate_counts(TRUE_MODEL, 240, seed, **columns), np.nan
        )
        fit = ph.fit(ph.Counts(values, **columns), 2, draws=25, warmup=50, seed=seed)
        failures += ~ph.check_fit(fit, seed).table.passed
    print(f"Failures in {n_series} true models: {failures.to_dict()}")
    assert failures.max() <= oracles.compute_max_successes(n_series, 2 * SIGNIFICANCE_LEVEL)
    assert failures.sum() <= oracles.compute_max_successes(
        n_series * len(failures), SIGNIFICANCE_LEVEL
    )


MISSPECIFIED_CASES = {
    "dispersion": (default_rng(0).negative_binomial(2, 0.2, 300), 1),
    "zeros": (default_rng(0).poisson(4, 300) * (np.arange(300) % 5 > 0), 1),
    "maximum": (np.append(default_rng(0).poisson(4, 300), 25), 1),
    "longest run": (default_rng(0).poisson(np.repeat([2, 9, 2], 100)), 1),
    "autocorrelation": (simulate_counts(TRUE_MODEL, 300), 1),
    "frequencies": (2 * default_rng(0).poisson(2, 300), 2),
    "residual shape": (default_rng(0).binomial(12, 0.8, 300), 2),
    "residual memory": (default_rng(0).poisson(np.tile(WEEKLY_MEANS, 40)), 2),
}


@pytest.mark.parametrize("check", MISSPECIFIED_CASES)
def test_each_check_detects_its_misspecification(check):
    assert not ph.check_fit(ph.fit(*MISSPECIFIED_CASES[check], draws=50)).table.passed[check]


def test_check_fit_simulates_many_replicates_from_one_draw():
    checks = ph.check_fit(ph.fit(simulate_counts(TRUE_MODEL, 200), 2, chains=1, draws=1))
    assert checks.replicated.dispersion.nunique() > 500


def test_checks_restart_with_each_series():
    """Series of length 1 have no runs or autocorrelation, even if adjacent series are equal."""
    counts = ph.Counts(np.repeat([0, 20], 150), series=np.arange(300))
    checks = ph.check_fit(ph.fit(counts, 2, draws=50))
    assert checks.table.observed[["longest run", "autocorrelation"]].tolist() == [1, 0]
    assert not checks.residuals.autocorrelation.any()
    # Each count has equal state probabilities, independently of the preceding series.
    assert np.all(checks.residuals.values[:150] < 0.2)
    assert np.all(checks.residuals.values[150:] > -0.2)
