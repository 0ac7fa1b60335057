"""Every public call on structural fits, including degenerate counts."""

import pickle
import warnings

import numpy as np
import oracles
import pandas as pd
import pytest
from examples import build_two_site_counts
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import phmm_helpers as ph

pytestmark = pytest.mark.filterwarnings("error", "ignore:obj.round")

N_NEW_STEPS, MAX_SHORT_LENGTH = 4, 10


def simulate_mixed_counts(n_steps):
    """Return daily counts with a weekly cycle, a step at 60, an episode at 25 and gaps."""
    rng, times = np.random.default_rng(0), np.arange(n_steps)
    log_means = 4 + 0.3 * np.sin(2 * np.pi * times / 7) + 0.8 * (times >= 60)
    log_means += 1.2 * ((times >= 25) & (times < 29))
    values = np.where(times % 17 == 3, np.nan, rng.poisson(np.exp(log_means)))
    return ph.Counts(values, pd.date_range("2024-01-01", periods=n_steps))


def simulate_drifting_counts(n_steps, mean, sd):
    """Return undated counts whose log mean is a random walk with steps of this `sd`."""
    rng = np.random.default_rng(0)
    return ph.Counts(rng.poisson(mean * np.exp(rng.normal(0, sd, n_steps).cumsum())))


# Each case is its counts with N_NEW_STEPS more steps than are fitted, and the options of the fit.
CASES = {
    "mixed": (simulate_mixed_counts(124), {}),
    "two sites": (build_two_site_counts(), {"interventions": "2023-01"}),
    "drift": (simulate_drifting_counts(84, 500, 0.08), {}),
    "billions": (simulate_drifting_counts(44, 1e9, 0.01), {}),
    "mostly zeros": (ph.Counts(np.random.default_rng(0).poisson(0.1, 64)), {}),
    "all zeros": (ph.Counts(np.zeros(34)), {}),
    "two counts": (ph.Counts([3, 5, 4, 2, 6, 3]), {}),
    "five counts": (ph.Counts([3, 0, np.nan, 40, 2, 1, 3, 4, 2]), {}),
    "ten counts": (ph.Counts([3, 5, 4, 2, 60, 71, 5, 3, 4, 6, 3, 5, 2, 4]), {}),
}
SLOW_CASES = ("billions", "mostly zeros", "five counts", "ten counts")


def fit_structural(counts, **options):
    return ph.fit(counts, chain="structural", **options)


@pytest.fixture(
    scope="module",
    params=[pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW_CASES)) for x in CASES],
)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def fit(case):
    counts, options = CASES[case]
    return fit_structural(
        counts.truncate_before(counts.time_indices.max() + 1 - N_NEW_STEPS), **options
    )


def assert_finite(table):
    assert np.isfinite(table.select_dtypes("number").to_numpy(float)).all(), table


def test_parameter_tables_are_finite_and_ordered(fit):
    assert fit.converged
    assert_finite(fit.summary())
    for table in fit.effects(), fit.change_points(), fit.state_ratios():
        assert_finite(table)
        assert ((table.low <= table.ratio) & (table.ratio <= table.high)).all()
    assert_finite(fit.levels())


def test_expected_counts_match_observed_counts(fit):
    table, is_observed = fit.expected(), ~np.isnan(fit.counts.values)
    assert_finite(table.drop(columns="count"))
    assert_array_equal(table["count"].notna(), is_observed)
    total = np.nansum(fit.counts.values)
    # `fitted` is a geometric mean, which is below the mean where the noise is very uncertain.
    share = 0.5 if len(fit.counts) <= MAX_SHORT_LENGTH else 0
    assert table.fitted[is_observed].sum() == pytest.approx(
        total, rel=share, abs=3 * np.sqrt(total + 1)
    )
    assert ((table.low <= np.ceil(table.usual)) & (np.floor(table.usual) <= table.high)).all()
    assert_finite(fit.departures())


def test_decomposition_multiplies_to_fitted_mean(fit):
    factors = fit.decompose().drop(columns=["series", "time"], errors="ignore")
    assert_allclose(factors.prod(axis=1), fit.fitted)
    assert_allclose(factors.loc[:, :"covariates"].prod(axis=1), fit.expected().usual)
    if not fit.spec.structure.has_drift:
        assert_allclose(factors.transient, 1, atol=0.25)


def test_segments_follow_change_points(fit):
    assert_allclose(fit.state_probabilities().sum(axis=1), 1)
    segments, episodes = fit.decode(), fit.episodes()
    assert episodes.length.sum() == len(fit.counts)
    assert len(episodes) == fit.counts.n_series + len(fit.change_points())
    assert segments.max() + 1 == len(fit.levels())


def test_sample_paths_follow_the_level_of_each_segment(fit):
    paths = fit.sample_paths(200)
    assert paths.shape == (200, len(fit.counts)) and (paths > 0).all() and np.isfinite(paths).all()
    rates, levels = pd.Series(np.median(paths, axis=0)).groupby(fit.decode()).median(), fit.levels()
    assert rates.iloc[-1] / rates.iloc[0] == pytest.approx(
        levels.rate.iloc[-1] / levels.rate.iloc[0], rel=0.2
    )


def test_forecast_matches_joint_paths_of_total(fit):
    forecast = ph.forecast(fit, 1)
    assert_finite(forecast.table)
    label = fit.counts.labels[-1] if fit.counts.n_series > 1 else None
    total = forecast.total(label)
    for level in 0.05, 0.5, 0.95:
        quantile = forecast.quantile(level)[-1]
        assert total.cdf(quantile) == pytest.approx(forecast.cdf(quantile)[-1], abs=0.025)
    if len(fit.counts) <= MAX_SHORT_LENGTH:
        return  # the tail is so heavy that the mean depends on how it is truncated
    total = ph.forecast(fit, N_NEW_STEPS).total()
    truncated_mean = np.minimum(total.draws, total.quantile(0.999)).mean()
    assert truncated_mean == pytest.approx(total.mean, rel=0.05, abs=0.05)


def test_monitor_alarms_only_on_inflated_counts(fit, case):
    counts = CASES[case][0]
    table = ph.monitor(fit, counts, rate=0.001)
    assert len(table) == N_NEW_STEPS * counts.n_series and not table.alarm.any()
    is_last = counts.time_indices == counts.time_indices.max()
    inflated = counts.with_values(np.where(is_last, 100 * counts.values + 1e6, counts.values))
    inflated_table = ph.monitor(fit, inflated, rate=0.001)
    assert inflated_table.alarm.sum() == counts.n_series
    assert_array_equal(inflated_table.limit, table.limit)


def test_check_fit_and_leave_one_out_cover_observed_rows(fit):
    is_missing, score = np.isnan(fit.counts.values), ph.leave_one_out(fit)
    assert_array_equal(np.isnan(score.pointwise), is_missing)
    assert np.nanmax(score.pointwise) <= 0 and np.isfinite(score.value)
    checks = ph.check_fit(fit)
    assert_array_equal(np.isnan(checks.residuals.values), is_missing)
    assert checks.table.p_value.dropna().between(0, 1).all()


def test_backtest_scores_second_half_or_rejects_short_series(fit):
    if len(fit.counts) < 20:
        with pytest.raises(ph.InputError, match="A backtest needs counts at 20 times"):
            ph.backtest(fit)
        return
    result = ph.backtest(fit, 1)
    assert np.isfinite(result.gain) and result.table.log_score.max() <= 0 and result.sentence


def test_compare_matches_log_evidence(fit):
    with warnings.catch_warnings(action="ignore", category=ph.ConvergenceWarning):
        flat = ph.fit(fit.counts.without_covariates(), 1, draws=100)
        table = ph.compare({"structural": fit, "flat": flat}, rivals=False)
    assert_finite(table.loc[["structural"], ["log_evidence", "loo"]].astype(float))
    evidence = ph.log_evidence(fit, seed=1)
    oracles.assert_evidence_close(evidence, table.log_evidence["structural"], tolerance=0.3)


def test_simulate_preserves_missing_rows(fit):
    counts, path = ph.simulate(fit, fit.counts)
    assert_array_equal(np.isnan(counts.values), np.isnan(fit.counts.values))
    assert path.shape == counts.values.shape
    assert -np.inf < ph.log_likelihood(counts, fit) <= 0
    assert -np.inf < ph.log_likelihood(fit.counts, fit) <= 0


def test_to_arviz_exports_pointwise_log_likelihood(fit):
    pytest.importorskip("arviz")
    data = fit.to_arviz()
    assert_array_equal(data.posterior["rates"], fit.rates)
    (pointwise,) = data.log_likelihood.data_vars.values()
    assert pointwise.shape[-1] == fit.counts.n_observed and np.isfinite(pointwise).all()


def test_save_and_pickle_preserve_results(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    for copy in ph.load_fit(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert (copy.spec, copy.spikes) == (fit.spec, fit.spikes)
        assert_frame_equal(copy.expected(), fit.expected())
        assert_array_equal(ph.forecast(copy, 2).mean, ph.forecast(fit, 2).mean)


def test_regime_calls_raise_input_error(fit):
    for call in (
        fit.regimes,
        lambda: fit.transition,
        lambda: fit.state_probabilities("filtered"),
        lambda: ph.stationary(fit),
        lambda: ph.mean_dwell(fit),
        lambda: ph.viterbi(fit.counts, fit),
        lambda: ph.smooth_states(fit.counts, fit),
        lambda: ph.filter_states(fit.counts, fit),
    ):
        with pytest.raises(ph.InputError):
            call()


def test_forecast_from_recent_counts_keeps_the_level():
    rng, times = np.random.default_rng(0), pd.date_range("1950", periods=200, freq="QS")
    values = rng.poisson(5000 * np.exp(rng.normal(0, 0.02, 200).cumsum().cumsum() / 20))
    fit = fit_structural(ph.Counts(values, times), period=False, trend=False)
    recent = ph.forecast(fit, 12, counts=ph.Counts(values[-8:], times[-8:]))
    assert_allclose(recent.quantile(0.5), ph.forecast(fit, 12).quantile(0.5), rtol=0.05)


def test_select_estimates_the_mean_of_sparse_overdispersed_counts():
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.gamma(0.08, 25, 200))
    best = ph.select(values, thorough=False).best
    assert best.spec.kind == "steady"
    assert ph.forecast(best, 1).mean == pytest.approx(values.mean(), rel=0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: fit_structural(y, n_states=2), "no states"),
        (lambda y: fit_structural(y, family="zero-inflated"), "no zero-inflated family"),
        (lambda y: fit_structural(y, sampler="single-site"), "plain Poisson"),
        (lambda y: fit_structural(y, country="NL"), "need counts with dates"),
        (lambda y: fit_structural(y, country="Atlantis"), "no calendar of holidays"),
        (lambda y: fit_structural(y, country="DE-XX"), "no calendar of holidays"),
        (lambda y: fit_structural(y, country=""), "no calendar of holidays"),
        (lambda y: fit_structural(y, country="utils"), "no calendar of holidays"),
        (lambda y: ph.maximize_likelihood(y, chain="structural"), "structural"),
    ],
)
def test_invalid_structural_option_raises_input_error(call, message):
    with pytest.raises(ph.InputError, match=message):
        call([3, 5, 4, 2, 6, 3])


@pytest.mark.parametrize(("frequency", "n_steps"), [("D", 400), ("W-MON", 160), ("MS", 96)])
def test_country_estimates_the_effect_of_easter(frequency, n_steps):
    times = pd.date_range("2015-03-02", periods=n_steps + 1, freq=frequency)
    easter_mondays = pd.date_range("2015", "2024", freq=pd.offsets.Easter()) + pd.Timedelta(days=1)
    has_easter = np.diff(easter_mondays.searchsorted(times)) > 0
    values = np.random.default_rng(0).poisson(np.where(has_easter, 200, 400))
    fit = fit_structural(ph.Counts(values, times[:-1]), country="nl")
    assert_allclose(fit.expected().usual, np.where(has_easter, 200, 400), rtol=0.2)
    assert fit.decompose().holidays[has_easter].max() < 0.7 and fit.departures().empty


def test_simulate_keeps_the_dates_of_a_dated_fit_with_a_step():
    fit = ph.fit(ph.example("coal"), chain="structural", draws=50)
    counts, _ = ph.simulate(fit, 112)
    assert counts.index[0] == 1851
    assert counts.values[:35].mean() > 2 * counts.values[50:].mean()
