"""The simulator panel generates each kind of series, and compares a fit with the true model."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.legend import Legend
from matplotlib.text import Text
from panels import get_text, run_displayed_code, set_controls

import phmm_helpers as ph
from poisson_hmm.analysis.checks import Checks


def test_simulator_recovers_separated_states_reproducibly():
    panel = set_controls(ph.widgets.simulator_panel(), true_states=3, n_states=3)
    set_controls(panel, rate1=30, stay1=0.8, n_steps=500)
    results = panel.results
    assert results["model"].rates.tolist() == [5, 12, 30]
    np.testing.assert_allclose(results["model"].transition.diagonal(), [0.9, 0.9, 0.8])
    assert "in order of rate" in get_text(panel.table)
    assert results["recovered"] > 0.9
    reproduced = run_displayed_code(panel)
    assert f"{reproduced['recovered']:.1%}" in get_text(panel.message)
    pd.testing.assert_frame_equal(reproduced["summary"], results["summary"])


@pytest.mark.parametrize("kind", ["steady", "trend", "changes", "drift", "regimes"])
@pytest.mark.slow
def test_automatic_selection_identifies_each_simulated_kind(kind):
    panel = set_controls(ph.widgets.simulator_panel(), kind=kind, choose=True)
    assert panel.results["chosen"].recommendation.kind == kind
    assert "instead" not in get_text(panel.message)


@pytest.mark.slow
def test_structural_fit_recovers_simulated_change():
    panel = set_controls(ph.widgets.simulator_panel(), kind="changes", chain="structural")
    results = run_displayed_code(panel)
    (change_time,) = results["fit"].change_points().time
    assert abs(change_time - results["counts"].index[results["path"].argmax()]) <= 3
    assert "this model has a lasting change too" in get_text(panel.message)


def test_first_view_passes_its_checks():
    assert ph.widgets.simulator_panel().results["checks"].failures == []


def test_mixed_series_is_decomposed_into_its_true_factors():
    panel = set_controls(ph.widgets.simulator_panel(), kind="mixed")
    assert 'Press "Choose for me"' in get_text(panel.message)
    results = set_controls(panel, choose=True).results
    table = results["fit"].decompose()
    assert results["factors"].keys() == {"season", "steps", "episodes"}
    for name, true_factor in results["factors"].items():
        assert np.corrcoef(table[name], true_factor)[0, 1] > 0.8


@pytest.mark.filterwarnings("ignore::phmm_helpers.ConvergenceWarning")
@pytest.mark.parametrize("n_states", [4, 8])
def test_legends_cover_no_title_axes_or_other_legend(n_states):
    uniform = np.full(n_states, 1 / n_states)
    model = ph.Model(4.0 * np.arange(1, n_states + 1), [uniform] * n_states, uniform)
    counts, path = ph.simulate(model, 60)
    fit = ph.fit(counts, n_states, draws=20, warmup=20)
    for figure in (
        ph.widgets.draw_fit(fit),
        ph.widgets.draw_recovery(fit, model, path),
        ph.widgets.draw_components(fit, model.rates[path], {}),
    ):
        figure.render_png()
        legends = set(figure.findobj(Legend))
        titles = [text for text in figure.findobj(Text) if text.get_weight() == "bold"]
        for legend in legends:
            others = [*legends - {legend}, *filter(Text.get_text, titles), *figure.axes]
            box = legend.get_window_extent().padded(-1)
            assert [x for x in others if box.overlaps(x.get_window_extent())] == []


def test_message_names_trend_that_accompanies_regimes():
    message = get_text(set_controls(ph.widgets.simulator_panel(), trend=True).message)
    assert "this model has recurring regimes and a gradual trend." in message


@pytest.mark.slow
def test_season_is_fitted_as_regimes_unless_period_is_set():
    panel = set_controls(ph.widgets.simulator_panel(), kind="steady", seasonal_ratio=5)
    true_mean = run_displayed_code(panel)["true_mean"]
    assert true_mean[0] / true_mean[26] == pytest.approx(5)
    assert "recurring regimes instead" in get_text(panel.message)
    assert "does NOT fit" in get_text(panel.message)
    set_controls(panel, n_states=1, period="52")
    np.testing.assert_allclose(panel.results["fit"].fitted, true_mean, rtol=0.1)


@pytest.mark.parametrize(
    ("family", "name"), [("negative-binomial", "extra_noise"), ("zero-inflated", "zero_share")]
)
@pytest.mark.slow
def test_simulator_recovers_emission_parameter(family, name):
    panel = set_controls(ph.widgets.simulator_panel(), kind="steady", n_states=1, noise=family)
    results = set_controls(panel, family=family, **{name: 0.5}).results
    assert abs(results["summary"]["mean"][name] - 0.5) < 4 * results["summary"].sd[name]
    np.testing.assert_allclose(results["fit"].fitted, results["true_mean"], rtol=0.2)


@pytest.mark.parametrize(
    ("simulation_options", "true_options", "misspecified_options"),
    [
        ({}, {}, {"n_states": 3}),
        ({"kind": "trend"}, {"n_states": 1, "trend": True}, {"trend": False}),
        (
            {"kind": "steady", "seasonal_ratio": 2},
            {"n_states": 1, "period": "52"},
            {"period": "12"},
        ),
    ],
)
@pytest.mark.slow
def test_failed_check_of_true_model_is_reported_as_false_alarm(
    simulation_options, true_options, misspecified_options, monkeypatch
):
    monkeypatch.setattr(Checks, "failures", ["The counts are odd."])
    panel = set_controls(ph.widgets.simulator_panel(), **simulation_options, **true_options)
    assert "A false alarm" in get_text(panel.message)
    assert "A false alarm" not in get_text(set_controls(panel, **misspecified_options).message)
