"""Panels: the levels of many series, and events that belong to one series or to all."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from scipy import stats
from scipy.special import logsumexp
from truths import (
    SimulationDesign,
    compute_seasonal_factor,
    draw_markov_path,
    draw_noisy_counts,
    select_best,
)

import phmm_helpers as ph
from poisson_hmm.limits import MAX_SAMPLED_LEVELS

pytestmark = pytest.mark.filterwarnings("error")

N_SERIES = MAX_SAMPLED_LEVELS + 10
LEVELS = np.exp(default_rng(0).normal(3, 1, N_SERIES))


def make_panel(means, noise=0):
    """Draw weekly counts from `means`, shape (n_series, n_weeks)."""
    n_series, n_weeks = means.shape
    weeks = np.tile(pd.date_range("2022-01-03", periods=n_weeks, freq="W-MON"), n_series)
    values = draw_noisy_counts(default_rng(1), means.ravel(), noise)
    return ph.Counts(values, weeks, series=np.repeat(np.arange(n_series), n_weeks))


@pytest.fixture(scope="module")
def steady_fit():
    return select_best(make_panel(np.outer(LEVELS, np.ones(20))))


@pytest.fixture(scope="module")
def empirical_bayes_fit(steady_fit):
    return ph.fit(steady_fit.counts, 1, series_levels=True)


def test_series_levels_cover_true_values(steady_fit):
    assert steady_fit.spec.kind == "steady" and steady_fit.departures().empty
    effects, truth = steady_fit.effects(), LEVELS / stats.gmean(LEVELS)
    assert np.mean((effects.low < truth) & (truth < effects.high)) == pytest.approx(0.95, abs=0.04)
    assert np.median(abs(ph.forecast(steady_fit, 1).mean / LEVELS - 1)) < 0.05


def test_evidence_marginalizes_empirical_bayes_levels(empirical_bayes_fit):
    """Compare with quadrature over each level, under the fit's estimated normal prior."""
    y = empirical_bayes_fit.counts.values.reshape(N_SERIES, -1)
    prior_sd = empirical_bayes_fit.spec.baseline.held.spread
    log_levels, step = np.linspace(-1, 7, 4001, retstep=True)
    likelihood = np.outer(y.sum(axis=1), log_levels) - y.shape[1] * np.exp(log_levels)
    prior = stats.norm.logpdf(
        log_levels, np.log(empirical_bayes_fit.rates.mean()), prior_sd
    ) + np.log(step)
    constant = stats.poisson.logpmf(y, 1).sum() + y.size
    conditional_evidence = logsumexp(likelihood + prior, axis=1).sum() + constant
    # Marginalizing the rate lowers the log evidence by a few units, and the levels by about 600.
    assert (
        conditional_evidence - 10
        < ph.log_evidence(empirical_bayes_fit).value
        < conditional_evidence
    )


def test_series_levels_round_trip_and_apply_to_one_series(steady_fit, tmp_path):
    steady_fit.save(tmp_path / "fit.npz")
    loaded = ph.load_fit(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(loaded.effects(), steady_fit.effects())
    single_forecast = ph.forecast(loaded, 1, counts=steady_fit.counts.select_series(7))
    assert single_forecast.mean[0] == pytest.approx(ph.forecast(steady_fit, 1).mean[7], rel=0.01)


def test_backtest_estimates_levels_from_training_counts_only():
    means = np.outer(LEVELS, np.ones(20))
    means[0, 10:] *= 5
    fit = ph.fit(make_panel(means), 1, series_levels=True, draws=100)
    table = ph.backtest(fit, 1).table
    assert not table.covered[table.series == "0"].any() and table.covered.mean() > 0.92


def test_identically_distributed_series_share_one_level():
    best = select_best(make_panel(np.full((N_SERIES, 10), 20)))
    assert best.spec.kind == "steady"
    assert ph.forecast(best, 1).mean == pytest.approx(20, rel=0.03)  # a series' own mean has sd 7%


def test_shared_change_point_is_found_in_every_series():
    means = np.outer(LEVELS[:8], np.repeat([1, 2 / 3], [60, 40]))
    changes = select_best(make_panel(means, 0.1)).change_points()
    assert len(changes) == 8 and changes.ratio.to_numpy() == pytest.approx(2 / 3, abs=0.04)


def test_outbreak_in_smallest_series_is_the_only_departure():
    means = np.outer([8, 30, 400], compute_seasonal_factor(SimulationDesign(130)))
    means[0, -6:] *= 3
    best = select_best(make_panel(means, 0.1))
    (departure,) = best.departures().itertuples()
    assert (best.spec.kind, departure.series, departure.end) == (
        "steady",
        "0",
        best.counts.index[-1],
    )
    assert departure.ratio == pytest.approx(3, rel=0.25)


@pytest.mark.slow
def test_shared_outbreak_in_sparse_series_is_a_departure():
    rng, means = default_rng(0), np.full((8, 80), 0.5)
    means[:, 50:57] *= np.outer(rng.uniform(0.3, 1.5, 8), [3, 6, 15, 25, 12, 5, 3])
    best = select_best(make_panel(means))
    departures, weeks = best.departures(), best.counts.index
    assert departures.peak[:8].between(weeks[50], weeks[56]).all()
    assert departures.excess.sum() == pytest.approx((means - 0.5).sum(), rel=0.25)


def test_series_that_start_after_shared_change_have_no_change_point():
    weeks = pd.date_range("2018-01-01", periods=150, freq="W-MON")
    doubling = np.repeat([1, 2], [90, 60])
    means = np.concatenate([100 * doubling, 30 * doubling, np.full(30, 300), [10]])
    series = np.repeat(["A", "B", "C", "D"], [150, 150, 30, 1])
    times = weeks.append([weeks, weeks[-30:], weeks[-1:]])
    best = select_best(
        ph.Counts(draw_noisy_counts(default_rng(0), means, 0.1), times, series=series)
    )
    changes = best.change_points()
    assert (list(changes.series), best.spikes) == (["A", "B"], {})
    assert (changes.earliest <= weeks[90]).all() and (weeks[90] <= changes.latest).all()


@pytest.mark.slow
def test_common_initial_state_adds_no_regime(tmp_path):
    rng = default_rng(0)
    paths = np.array([draw_markov_path(rng, 40, 2) for _ in range(150)])
    paths = paths ^ paths[:, :1]
    best = select_best(make_panel(20.0 * 2**paths, 0.15))
    assert (best.n_states, best.spec.learns_start, best.converged) == (2, True, True)
    assert best.summary().low["initial[1]"] > 0.95
    best.save(tmp_path / "fit.npz")
    simulated = ph.simulate(ph.load_fit(tmp_path / "fit.npz"), best.counts)[1]
    assert simulated[best.counts.bounds[:-1]].mean() < 0.05


@pytest.mark.slow
def test_empirical_bayes_levels_are_not_confounded_with_regimes():
    rng = default_rng(1)
    paths = np.array([draw_markov_path(rng, 60, 2) for _ in range(N_SERIES)])
    best = select_best(make_panel(LEVELS[:, None] * 2**paths, 0.15))
    assert best.n_states == 2 and np.mean(best.decode() == paths.ravel()) > 0.93
