"""Plots show the correct values, escape user text, and produce small files."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import phmm_helpers as ph
from poisson_hmm.data.counts import Names
from poisson_hmm.plots.style import apply_plot_style

pytestmark = pytest.mark.filterwarnings(
    "ignore::poisson_hmm.inference.diagnostics.ConvergenceWarning"
)
MODEL = ph.Model([1, 6], [[0.95, 0.05], [0.1, 0.9]], [0.5, 0.5])


@pytest.fixture(autouse=True)
def figure_cleanup():
    yield
    plt.close("all")


def render_svg(figure):
    buffer = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg")
    return buffer.getvalue()


@pytest.mark.parametrize(("n_steps", "n_series"), [(1, 1), (60, 3), (900, 30), (200_000, 1)])
def test_plots_render_small_svg_at_every_data_size(n_steps, n_series):
    series = np.repeat([f"$x_{i}^$" for i in range(n_series)], n_steps // n_series)
    values = ph.simulate(MODEL, n_steps)[0].values
    counts = ph.Counts(values, series=series, names=Names(count=r"$\bad$"))
    fit = ph.fit(counts, 2, draws=30, warmup=10)
    checks = ph.check_fit(fit)
    figures = [
        *(plot(counts) for plot in (ph.plot.counts, ph.plot.overview)),
        *(
            plot(fit)
            for plot in (
                ph.plot.answer,
                ph.plot.components,
                ph.plot.fitted,
                ph.plot.states,
                ph.plot.posterior,
            )
        ),
        *(plot(checks) for plot in (ph.plot.checks, ph.plot.residuals)),
        ph.plot.forecast(ph.forecast(fit, 5)),
    ]
    svg_texts = [render_svg(figure) for figure in figures]
    assert max(map(len, svg_texts)) < 400_000
    assert r"$\bad$" in svg_texts[0]
    assert all("has not converged" in text for text in svg_texts[2:])


def test_state_panels_draws_probabilities_on_given_axes():
    fit = ph.fit(ph.simulate(MODEL, 100)[0], 2)
    original_rc_params = dict(mpl.rcParams)
    figure, axes = plt.subplots(2)
    assert ph.plot.state_panels(fit, axes=axes) is figure
    np.testing.assert_allclose(axes[0].lines[0].get_ydata(), fit.state_probabilities()[:, 1])
    assert dict(mpl.rcParams) == original_rc_params


def test_plot_type_check_applies_only_to_annotated_argument():
    with pytest.raises(ph.InputError, match=r"plot\.answer was given a list\. Give it a Fit"):
        ph.plot.answer([1, 2])
    assert apply_plot_style(lambda anything: anything)([1, 2]) == [1, 2]


def test_binning_preserves_single_outlier():
    values = np.zeros(100_000)
    values[54_321] = 50
    assert ph.plot.counts(values).axes[0].get_ylim()[1] >= 50


def test_binning_preserves_probability_of_short_episode():
    values = np.random.default_rng(0).poisson(3, 20_000)
    values[12_345:12_353] = 30
    fit = ph.fit(values, 2, draws=50, warmup=50)
    assert ph.plot.state_panels(fit).axes[0].lines[0].get_ydata().max() > 0.99
    usual_layer = ph.plot.states(fit).axes[1].collections[0].get_paths()[0].vertices[:, 1]
    assert usual_layer[usual_layer > 0].min() < 0.01
    shading = ph.plot.answer(fit).axes[0].collections[-1].get_paths()[0].vertices[:, 0]
    assert (shading.min(), shading.max()) == (12_345.5, 12_353.5)


@pytest.mark.parametrize("pattern", ["{0}{1}", "{1}{0}", "{0}{1}{0}", "x{1}{0}{1}"])
def test_abbreviated_series_labels_are_distinct(pattern):
    names = [pattern.format("Royal Infirmary of the North, ward " * 2, i) for i in range(6)]
    counts = ph.Counts(np.ones(30), series=np.repeat(names, 5))
    labels = {label.get_text() for label in ph.plot.counts(counts).axes[0].get_yticklabels()}
    assert len(labels) == 6
    assert max(map(len, labels)) < 30


def test_prior_plot_draws_normalised_densities():
    rate_ax, stay_ax = ph.plot.prior(ph.Prior([2, 3], [2, 1], [[3, 2], [2, 5]], [1, 0])).axes
    means = [2 / 2, 3 / 1, 3 / 5, 5 / 7]
    for line, mean in zip([*rate_ax.lines, *stay_ax.lines], means, strict=True):
        x, density = line.get_data()
        # The axis of the rates stops at the 98th percentile.
        assert np.trapezoid(density, x) == pytest.approx(1, abs=0.03)
        assert np.trapezoid(x * density, x) == pytest.approx(mean, rel=0.07)


def test_fitted_plot_excludes_outlier_from_y_limits():
    values = np.random.default_rng(0).poisson(20, 100)
    values[40] = 9999
    figure = ph.plot.fitted(ph.select(values, thorough=False).best)
    assert figure.axes[0].get_ylim()[1] < 2 * np.delete(values, 40).max()


@pytest.fixture(scope="module")
def structural_fit():
    means = np.repeat([200.0, 100], 70) * np.tile([1, 1, 1, 1, 1, 0.5, 0.5], 20)
    days = pd.date_range("2024-01-01", periods=140)
    counts = ph.Counts(np.random.default_rng(0).poisson(means), days, names=Names(count=r"$\bad$"))
    return ph.fit(counts, chain="structural", chains=2, draws=100)


def test_components_plot_has_panel_for_each_varying_factor(structural_fit):
    axes = ph.plot.components(structural_fit).axes
    titles = [ax.get_title("left") for ax in axes]
    assert titles == ["(a) Level", "(b) Lasting changes", "(c) Cycles"]
    product = np.prod([ax.lines[0].get_ydata() for ax in axes], axis=0)
    np.testing.assert_allclose(product, structural_fit.fitted, rtol=0.02)


@pytest.mark.parametrize(
    "name",
    ["answer", "components", "cycles", "fitted", "posterior", "state_panels", "states", "trace"],
)
def test_plots_render_structural_fit(structural_fit, name):
    assert "</svg>" in render_svg(getattr(ph.plot, name)(structural_fit))


def test_states_plot_shows_segments_between_steps(structural_fit):
    legend = ph.plot.states(structural_fit).axes[1].get_legend()
    assert [text.get_text() for text in legend.texts] == ["state 1: first", "state 2: lower"]


@pytest.mark.parametrize("name", ["states", "state_panels"])
def test_state_plots_reject_structural_fit_without_steps(name):
    fit = ph.fit([5, 4, 6, 5, 3, 5] * 4, chain="structural", chains=2, draws=20)
    with pytest.raises(ph.InputError, match="no states and no lasting change"):
        getattr(ph.plot, name)(fit)
