"""Model selection, the comparison table and leave-one-out scores."""

import numpy as np
import oracles
import pytest
from examples import (
    LAMB,
    QUAKES,
    TINY_COUNTS,
    WEEKLY_MEANS,
    build_asymmetric_prior,
    build_sticky_model,
    simulate_counts,
)
from numpy.random import default_rng
from scipy.special import softmax
from truths import get_periods

import phmm_helpers as ph

pytestmark = pytest.mark.filterwarnings("error")


def run_select(counts, states=range(1, 4)):
    return ph.select(counts, states, thorough=False)


@pytest.mark.parametrize(
    "counts",
    [[0] * 20, [3] * 20, [3], default_rng(0).poisson(0.01, 1000)],
    ids=["zeros", "threes", "one count", "rare events"],
)
def test_select_recommends_steady_rate_when_second_state_is_empty(counts):
    selection = run_select(counts, "1-2")
    assert np.isfinite(selection.table.log_evidence).all()
    assert np.isfinite(selection.fits[2].summary().select_dtypes(float)).all(axis=None)
    assert selection.recommendation.kind == "steady"
    assert not selection.best.spikes and selection.best.departures().empty


def test_select_prefers_extra_noise_to_regimes_for_overdispersion():
    counts = default_rng(1).negative_binomial(2, 2 / 12, 300)
    selection = ph.select(counts, "1-3")
    evidence = selection.table.log_evidence
    assert selection.recommendation.kind == "steady"
    assert evidence[selection.recommendation.model] > evidence["3-state HMM"] + 20
    assert np.argmin([ph.maximize_likelihood(counts, k).bic for k in (1, 2, 3, 4)]) + 1 == 3
    (low,), (high,) = ph.forecast(selection.best, 1).interval(0.95)
    future = default_rng(2).negative_binomial(2, 2 / 12, 100_000)
    # A discrete interval over-covers slightly, and 300 counts determine coverage to about 0.01.
    assert np.mean((low <= future) & (future <= high)) == pytest.approx(0.96, abs=0.03)


def test_compare_prefers_mixture_for_excess_zeros():
    rng = default_rng(1)
    table = ph.compare([ph.fit(rng.poisson(4, 300) * (rng.random(300) > 0.4), 2)])
    recommendation = ph.recommend(table)
    assert (recommendation.model, recommendation.n_states) == ("independent mixture of 2", 1)
    assert table.log_evidence["independent mixture of 2"] == pytest.approx(-589.0, abs=0.1)
    assert table.log_evidence["2-state HMM"] == pytest.approx(-592.4, abs=0.1)
    assert table.log_evidence["negative binomial"] == pytest.approx(-630, abs=1.5)


def draw_regimes_with_weekly_cycle():
    """Draw 210 counts with a cycle of period 7, which switch between two regimes every 5 to 15."""
    rng = default_rng(1)
    path = np.repeat(np.arange(42) % 2, rng.integers(5, 16, 42))[:210]
    return rng.poisson(3 * np.tile(WEEKLY_MEANS, 30) * 3**path)


@pytest.mark.parametrize(
    ("options", "expected", "is_overruled"),
    [
        ({}, ("markov", 2, False, [7]), False),
        ({"trend": True}, ("markov", 2, True, [7]), False),
        ({"states": 2, "period": False, "family": "poisson"}, ("markov", 2, False, []), True),
        (
            {"period": 7, "harmonics": 1, "states": 1, "family": "poisson", "trend": False},
            ("markov", 1, False, [7]),
            True,
        ),
    ],
    ids=["none", "trend", "no cycle", "all"],
)
def test_select_fixes_given_options_and_selects_the_rest(options, expected, is_overruled):
    selection = ph.select(draw_regimes_with_weekly_cycle(), thorough=False, **options)
    best, table = selection.best, selection.table
    assert (best.spec.chain, best.n_states, best.spec.baseline.trend, get_periods(best)) == expected
    assert best.name == selection.recommendation.model
    assert (not table.candidate[(table.log_evidence + table.log_prior).idxmax()]) == is_overruled


def test_select_searches_for_cycle_under_given_chain():
    best = ph.select(draw_regimes_with_weekly_cycle(), thorough=False, chain="drift").best
    assert (best.spec.chain, get_periods(best)) == ("drift", [7])


def test_select_estimates_intervention_without_duplicate_change_point():
    values = default_rng(0).poisson(np.repeat([50, 35], [100, 60]))
    best = ph.select(values, thorough=False, interventions=101).best
    (effect,) = best.effects().itertuples()
    assert effect.low < 0.7 < effect.high < 0.8
    assert best.spec.kind == "steady"


def test_select_uses_covariates():
    rng = default_rng(0)
    busy = np.repeat(rng.random(30) < 0.4, 10)
    values = rng.poisson(10 * 2.0**busy)
    assert run_select(values).recommendation.kind == "regimes"
    selection = run_select(ph.Counts(values, covariates={"busy": busy}))
    assert selection.recommendation.kind == "steady"
    assert selection.best.effects().low["busy"] < 2 < selection.best.effects().high["busy"]


@pytest.mark.parametrize(
    "options", [{"sampler": "single-site"}, {"prior": lambda counts, k: ph.Prior.paper(k)}]
)
def test_sampler_or_non_exchangeable_prior_restricts_select_to_plain_model(options):
    table = ph.select(LAMB, "1-2", thorough=False, **options).table
    assert list(table.index) == ["one Poisson rate", "2-state HMM"]
    assert table.p_states.sum() == pytest.approx(1)


def test_thorough_select_lists_plain_fits_and_keeps_recommendation():
    thorough = ph.select(QUAKES, "1-3")
    assert thorough.recommendation.model == run_select(QUAKES).recommendation.model
    assert [fit.name for fit in thorough.fits.values()] == list(
        thorough.table.p_states.dropna().index
    )
    assert set(thorough.table.kind) == {"steady", "trend", "drift", "changes", "regimes"}
    assert ph.recommend(thorough.table).model == thorough.best.name
    # The table's start is uniform, not estimated: one parameter fewer, and half the likelihood.
    expected_aic = ph.maximize_likelihood(QUAKES, 2).aic - 2 + 2 * np.log(2)
    assert thorough.table.aic["2-state HMM"] == pytest.approx(expected_aic, abs=0.02)


@pytest.mark.slow
def test_select_samples_only_best_model_on_long_series():
    selection = ph.select(simulate_counts(build_sticky_model([2, 12]), 5001), range(1, 6))
    assert (selection.recommendation.model, list(selection.models)) == (
        "2-state HMM",
        ["2-state HMM"],
    )
    assert selection.best.converged


def test_compare_matches_reference_values_for_fetal_lamb():
    table = ph.compare([ph.fit(LAMB, k, ph.Prior.paper(k)) for k in (2, 3)], rivals=False)
    expected = softmax([-184.183145, -179.225])
    assert list(table.p_states) == pytest.approx(expected, abs=0.001)
    assert list(table.aic) == pytest.approx([2 * 177.4833 + 8, 2 * 166.2794 + 18], abs=1e-3)
    assert list(table.loo) == pytest.approx([-179.5, -166.0], abs=0.7)
    assert list(table.recommended) == [False, True]


@pytest.mark.parametrize(
    "other",
    [
        ph.Counts([1, 2, 4, 0]),
        ph.Counts([1, 2, 3, None]),
        ph.Counts([1, 2, 3, 0], exposure=[1, 1, 1, 2]),
        ph.Counts([1, 2, 3, 0], series=list("aabb")),
    ],
)
def test_compare_rejects_fits_to_different_data(other):
    with pytest.raises(ph.InputError, match="Fit 2 is to different data"):
        ph.compare([ph.fit([1, 2, 3, 0], 1), ph.fit(other, 1)])


@pytest.mark.parametrize("initial", [[1, 0], [0.6, 0.1, 0.3]])
def test_leave_one_out_matches_brute_force(initial):
    """p(y_t | the rest) is the evidence of all the counts over that of the rest."""
    counts = ph.Counts([0, 2, None, 4, 2, 1, 0, 3], None, TINY_COUNTS.exposure, TINY_COUNTS.series)
    prior, exact = build_asymmetric_prior(initial), 0
    for t in np.flatnonzero(~np.isnan(counts.values)):
        other_values = np.where(np.arange(len(counts)) == t, np.nan, counts.values)
        exact += oracles.enumerate_posterior(counts, prior).log_evidence
        reduced_counts = ph.Counts(other_values, None, counts.exposure, counts.series)
        exact -= oracles.enumerate_posterior(reduced_counts, prior).log_evidence
    fits = (ph.fit(counts, len(initial), prior, draws=1000, seed=seed) for seed in range(10))
    scores = np.array([[ph.leave_one_out(fit).value for fit in fits]])
    oracles.assert_mean(scores, exact, tolerance=0.05)  # Pareto smoothing trims the largest weights
