"""Every public function on every family and chain, with missing counts, exposure and a baseline."""

import io
import pickle
import warnings

import matplotlib.pyplot as plt
import numpy as np
import oracles
import pandas as pd
import pytest
from examples import FAMILIES, build_two_site_counts, build_two_site_table
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import phmm_helpers as ph
from poisson_hmm.cli import run_command
from poisson_hmm.resources import get_resource_directory

pytestmark = pytest.mark.filterwarnings("error", "ignore:obj.round")

COUNTS = build_two_site_counts()
IS_MISSING = np.isnan(COUNTS.values)
BASELINE_OPTIONS = {"interventions": "2023-01", "series_levels": True}
N_STATES_BY_CHAIN = {"markov": 2, "independent": 2, "changes": 2, "drift": None}
# The other pairs are marked slow.
FAST_PAIRS = {
    ("zero-inflated", "markov"),
    ("negative-binomial", "changes"),
    ("poisson", "drift"),
}
MODELS = [
    pytest.param(pair, id=" ".join(pair), marks=[] if pair in FAST_PAIRS else pytest.mark.slow)
    for pair in ((family, chain) for family in FAMILIES for chain in N_STATES_BY_CHAIN)
]


@pytest.fixture(scope="module", params=MODELS)
def options(request):
    family, chain = request.param
    return {
        "n_states": N_STATES_BY_CHAIN[chain],
        "family": family,
        "chain": chain,
        **BASELINE_OPTIONS,
    }


@pytest.fixture(scope="module")
def fit(options):
    return ph.fit(COUNTS, **options)


def test_fit_converges_and_recovers_effects(fit):
    assert fit.converged and np.isfinite(fit.summary().drop(columns="converged")).all(axis=None)
    effects = fit.effects()
    terms = ["rain", "sky=cloud", "sky=fog", "2023-01", "level of north", "level of south"]
    assert list(effects.index) == terms
    assert (effects.low < effects.ratio).all() and (effects.ratio < effects.high).all()
    assert effects.ratio["rain"] == pytest.approx(np.exp(0.1), abs=0.08)


def test_state_methods_agree_or_raise_for_drift(fit):
    if fit.spec.chain == "drift":
        calls = fit.state_probabilities, fit.decode, fit.episodes, lambda: ph.viterbi(COUNTS, fit)
        for call in (*calls, fit.state_ratios, lambda: ph.smooth_states(COUNTS, fit)):
            with pytest.raises(ph.InputError, match="has no states"):
                call()
        return
    for kind, infer_states in ("smoothed", ph.smooth_states), ("filtered", ph.filter_states):
        assert_allclose(fit.state_probabilities(kind).sum(axis=1), 1)
        assert_allclose(infer_states(COUNTS, fit), fit.state_probabilities(kind), atol=0.03)
    assert fit.episodes().length.sum() == len(COUNTS)
    assert np.mean(ph.viterbi(COUNTS, fit) == fit.decode()) >= 0.8
    assert_allclose(fit.sample_paths(2000).mean(axis=0), fit.state_probabilities()[:, 1], atol=0.06)
    assert len(fit.levels()) == len(fit.state_ratios()) == 2


def test_chain_specific_methods_raise_for_other_chains(fit):
    if fit.spec.chain == "changes":
        changes = fit.change_points()
        assert list(changes.series) == ["north", "south"]
        assert changes.time.between("2022-02", "2022-04").all() and (changes.low > 3).all()
    else:
        with pytest.raises(ph.InputError, match="no change points"):
            fit.change_points()
    if fit.spec.chain in ("markov", "independent"):
        assert fit.regimes().share.sum() == pytest.approx(1, abs=0.01)
        assert ph.stationary(fit).shape == ph.mean_dwell(fit).shape == fit.rates.shape
    else:
        for call in fit.regimes, lambda: ph.stationary(fit):
            with pytest.raises(ph.InputError, match="no regimes"):
                call()


def test_fitted_means_sum_to_observed_total(fit):
    expected = fit.expected()
    assert_array_equal(expected["count"].isna(), IS_MISSING)
    assert expected.fitted[~IS_MISSING].sum() == pytest.approx(np.nansum(COUNTS.values), rel=0.15)
    assert (expected.low <= expected.high).all()
    assert np.isfinite(fit.departures().excess).all()
    assert fit.sample_paths(3).shape == (3, len(COUNTS))


def test_max_log_likelihood_exceeds_every_draw(fit, options):
    estimate = ph.maximize_likelihood(COUNTS, **options)
    assert ph.log_likelihood(COUNTS, estimate.model) == pytest.approx(estimate.log_likelihood)
    draws = fit.select_draws(50)
    log_likelihoods = [
        ph.log_likelihood(COUNTS, ph.Model.from_draws(fit.spec, draws[[i]])) for i in range(50)
    ]
    assert (
        max(log_likelihoods) < estimate.log_likelihood < max(log_likelihoods) + 2 * fit.n_parameters
    )
    assert min(log_likelihoods) < ph.log_likelihood(COUNTS, fit) < estimate.log_likelihood


def test_compare_uses_dictionary_keys_as_row_names(fit):
    plain = ph.fit(COUNTS.without_covariates(), 1)
    table = ph.compare({"mine": fit, "flat": plain}, rivals=False)
    assert list(table.index) == ["mine", "flat"] and table.recommended["mine"]
    assert np.isfinite(table.loc["mine", ["log_evidence", "aic", "bic", "loo"]].astype(float)).all()
    oracles.assert_evidence_close(
        ph.log_evidence(fit, seed=1), table.log_evidence["mine"], tolerance=0.3
    )


def test_leave_one_out_agrees_with_arviz(fit):
    score = ph.leave_one_out(fit)
    assert_array_equal(np.isnan(score.pointwise), IS_MISSING)
    assert np.nansum(score.pointwise) == pytest.approx(score.value)
    with warnings.catch_warnings(action="ignore"):  # ArviZ warns of high Pareto shapes
        arviz_loo = pytest.importorskip("arviz").loo(fit.to_arviz(), pointwise=True)
    pointwise = arviz_loo.elpd_i
    is_reliable = score.pareto_k[~IS_MISSING] < 0.5
    assert_allclose(
        pointwise.values[is_reliable], score.pointwise[~IS_MISSING][is_reliable], atol=0.3
    )


def test_forecast_uses_future_covariates_and_exposure(fit):
    forecast, table = ph.forecast(fit, 4), build_two_site_table()
    assert list(forecast.table.time) == list(table.month[table.month >= "2024"])
    total = forecast.total("south")
    oracles.assert_mean(total.draws.reshape(1, -1), total.mean, tolerance=0.02 * total.mean)
    is_future = table.month >= "2024"
    modified_table = table.assign(
        rain=table.rain + 5 * is_future, beds=table.beds * (1 + is_future)
    )
    ratios = ph.forecast(fit, 4, counts=build_two_site_counts(modified_table)).mean / forecast.mean
    assert_allclose(ratios, 2 * fit.effects().ratio["rain"] ** 5, rtol=0.1)
    with pytest.raises(ph.InputError, match="needs rain and sky at each of them, and has 4"):
        ph.forecast(fit, 5)


def test_forecast_continues_from_new_counts(fit):
    table = build_two_site_table().query("site == 'south' and month >= '2022-06'")
    original_means = ph.forecast(fit, 4).mean[-4:]
    new_counts = build_two_site_counts(
        table.assign(cases=table.cases.fillna({table.index[-4]: original_means[0] // 1}))
    )
    forecast = ph.forecast(fit, 3, counts=new_counts)
    assert list(forecast.table.time) == list(table.month[-3:])
    assert_allclose(forecast.mean, original_means[1:], rtol=0.25)
    assert np.isfinite(ph.log_likelihood(new_counts, fit))
    with pytest.raises(ph.InputError, match='covariate "rain"'):
        ph.log_likelihood(new_counts.without_covariates(), fit)


def test_simulate_preserves_shape_and_missing_rows(fit):
    counts, path = ph.simulate(fit, COUNTS)
    assert_array_equal(np.isnan(counts.values), IS_MISSING)
    assert path.shape == IS_MISSING.shape and np.isfinite(ph.log_likelihood(counts, fit))


def test_backtest_scores_second_half(fit):
    result = ph.backtest(fit, 2)
    assert list(result.table.time) == list(COUNTS.index[~IS_MISSING & (COUNTS.index >= "2022-03")])
    assert np.isfinite(result.gain) and result.table.log_score.max() < 0 and result.sentence


def test_check_fit_is_valid_and_plots_render(fit):
    checks = ph.check_fit(fit)
    assert_array_equal(np.isnan(checks.residuals.values), IS_MISSING)
    assert checks.table.p_value.between(0, 1).all()
    figures = [ph.plot.fitted(fit), ph.plot.posterior(fit), ph.plot.forecast(ph.forecast(fit, 4))]
    figures += [ph.plot.states(fit)] if fit.spec.chain != "drift" else []
    for figure in figures:
        figure.savefig(io.BytesIO(), dpi=20)
        plt.close(figure)


def test_fit_round_trips_through_save_and_pickle(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    for copy in ph.load_fit(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert (copy.spec, copy.settings) == (fit.spec, fit.settings)
        np.testing.assert_equal(vars(copy.as_sampled), vars(fit.as_sampled))
        assert_array_equal(ph.forecast(copy, 4).mean, ph.forecast(fit, 4).mean)


def test_cli_and_fit_each_match_fit(fit, options, tmp_path, capsys):
    build_two_site_table().to_csv(file := tmp_path / "sites.csv", index=False)
    columns = {"count": "cases", "exposure": "beds", "series": "site", "covariates": "rain,sky"}
    arguments = columns | {name: options[name] for name in ("family", "chain")}
    arguments |= {"states": options["n_states"], "intervention": "2023-01", "out": tmp_path / "out"}
    flags = [f"--{name}={value}" for name, value in arguments.items() if value]
    assert run_command(["fit", str(file), "--series-levels", *flags]) == 0
    assert "sky=fog" in capsys.readouterr().out
    saved = ph.load_fit(tmp_path / "out" / "fit.npz")
    assert_frame_equal(saved.effects(), fit.effects(), rtol=0.1)
    assert len(pd.read_csv(tmp_path / "out" / "expected.csv")) == len(COUNTS)

    model_options = {name: value for name, value in options.items() if name != "n_states"}
    table = ph.fit_each(
        {"both": COUNTS}, options["n_states"] or 1, jobs=1, draws=50, **model_options
    )
    assert table.problem.isna().all() and set(table.model) == {fit.name}
    assert (table.rate_low < table.rate_high).all()


@pytest.mark.parametrize(
    "settings", ["sampling.draws = 150", pytest.param("", marks=pytest.mark.slow, id="default")]
)
def test_cli_reproduces_published_seat_belt_effect(settings, tmp_path):
    """Harvey and Durbin (1986) found a step of about -0.23 in the log, with standard error 0.05."""
    (tmp_path / "run.toml").write_text(settings)
    command = [
        "fit",
        str(get_resource_directory("data") / "seatbelts.csv"),
        f"--settings={tmp_path / 'run.toml'}",
    ]
    command += ["--count=drivers", "--covariates=log_petrol_price", "--family=negative-binomial"]
    command += ["--period=12", "--intervention=1983-02", f"--out={tmp_path / 'out'}"]
    estimates = []
    for chain in "--chain=drift", "--states=1":
        assert run_command([*command, chain]) == 0
        effects = pd.read_csv(tmp_path / "out" / "effects.csv", index_col="effect")
        log_ratio, low, high = np.log(effects[["ratio", "low", "high"]].loc["1983-02"])
        estimates.append((log_ratio, (high - low) / 3.92))
    (log_effect, error), (_, independence_error) = estimates
    assert log_effect == pytest.approx(-0.23, abs=0.025) and error == pytest.approx(0.05, abs=0.012)
    assert independence_error == pytest.approx(0.02, abs=0.007)
