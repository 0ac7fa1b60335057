"""The public calls on channels, transition terms, binomial counts and fixed values."""

import re

import markov_oracles
import numpy as np
import oracles
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import phmm_helpers as ph

N_STEPS, N_FUTURE = 240, 4
STICKY = [[0.9, 0.1], [0.1, 0.9]]
# The two states have the same total rate, so sorting each draw by it would mix them.
RATES = pd.DataFrame([[6, 1, 2], [1, 6, 2]], columns=["a", "b", "c"])
STIMULUS = np.arange(N_STEPS + N_FUTURE) // 4 % 2 * 10.0
LOG_ODDS_RATIO = 0.25  # per unit of the stimulus


@pytest.fixture(scope="module")
def simulated_channels():
    counts, path = ph.simulate(ph.Model(RATES, STICKY, [1, 0]), N_STEPS)
    values = counts.channel_values.copy()
    values[100:160, 0] = values[7] = np.nan
    return counts.with_values(values), path


@pytest.fixture(scope="module")
def channel_fit(simulated_channels):
    return ph.fit(simulated_channels[0], 2, draws=300)


@pytest.fixture(scope="module")
def stimulus_fit():
    """Binomial counts, whose upward move grows likelier with a stimulus that has future values."""
    coefficients = {"stimulus": [[0, LOG_ODDS_RATIO], [0, 0]]}
    model = ph.Model(
        [0.1, 0.8],
        [[0.95, 0.05], [0.4, 0.6]],
        [1, 0],
        family="binomial",
        transition_coefficients=coefficients,
    )
    values = np.append(np.zeros(N_STEPS), [np.nan] * N_FUTURE)
    template = ph.Counts(
        values, exposure=np.full(len(values), 8), covariates={"stimulus": STIMULUS}
    )
    counts = ph.simulate(model, template)[0]
    return ph.fit(counts, 2, family="binomial", transition_covariates="stimulus", draws=400)


@pytest.fixture(scope="module")
def fixed_fit():
    values = np.random.default_rng(0).poisson(np.repeat([9, 0, 3], [20, 40, 20]))
    transition = [[None, None, 0], [0, None, None], [0, 0, 1]]
    fixed = {"rates": [None, 0, None], "transition": transition, "initial": [1, 0, 0]}
    return ph.fit(values, fixed=fixed, draws=400)


@pytest.fixture(params=["channel_fit", "stimulus_fit", "fixed_fit"])
def any_fit(request):
    return request.getfixturevalue(request.param)


def test_states_with_equal_totals_keep_their_labels(channel_fit, simulated_channels):
    assert channel_fit.rates.shape == (4, 300, 2, 3)
    assert channel_fit.settings.sampler == "blocked" and channel_fit.converged
    assert np.all(np.diff(channel_fit.rates.sum(axis=-1).mean(axis=(0, 1))) >= 0)
    mean, sd = channel_fit.rates.mean(axis=(0, 1)), channel_fit.rates.std(axis=(0, 1))
    order = np.argsort(-mean[:, 0])
    assert np.all(abs(mean[order] - RATES.to_numpy()) < oracles.MAX_Z_SCORE * sd[order])
    assert sd.max() < 0.5  # mixed labels would give 2.5
    assert np.mean(np.argsort(order)[channel_fit.decode()] == simulated_channels[1]) > 0.95


def test_missing_channel_lowers_usual_count_and_is_no_departure(channel_fit):
    table = channel_fit.expected()
    assert table.fitted[100:160].mean() == pytest.approx(table["count"][100:160].mean(), rel=0.15)
    assert table.usual[100:160].max() < table.usual[:100].min()


def test_select_finds_states_with_equal_totals(simulated_channels):
    selection = ph.select(simulated_channels[0], "1-3", thorough=False, trend=False, draws=300)
    assert (selection.best.name, selection.best.spec.channels) == ("2-state HMM", ("a", "b", "c"))
    assert set(selection.table.kind) == {"steady", "regimes"}


def test_checks_detect_channels_that_move_together(channel_fit):
    rng = np.random.default_rng(0)
    shared_noise = rng.poisson(rng.gamma(2, 2, (N_STEPS, 1)), (N_STEPS, 3))
    checks = ph.check_fit(ph.fit(shared_noise, 1, family="negative-binomial", draws=100))
    assert not checks.table.passed["channel correlation"]
    assert ph.check_fit(channel_fit).table.passed["channel correlation"]


@pytest.mark.parametrize("family", ["poisson", "negative-binomial"])
def test_channel_forecasts_match_filtered_mixture(family, simulated_channels):
    counts, rates = simulated_channels[0], RATES.to_numpy() * [[1], [2]]
    noise = {} if family == "poisson" else {"extra_noise": 0.5}
    model = ph.Model(rates, STICKY, [1, 0], family=family, **noise)
    weights = ph.filter_states(counts, model)[-1] @ STICKY
    forecast = ph.forecast(model, 1, counts=counts)
    assert_allclose(forecast.table[["mean_a", "mean_b", "mean_c"]].iloc[0], weights @ rates)
    channel, b = forecast.select_channel("b"), rates[:, 1]
    pmf = stats.nbinom.pmf(3, 4, 4 / (4 + b)) if noise else stats.poisson.pmf(3, b)
    assert channel.pmf(3)[0] == pytest.approx(weights @ pmf)
    for prediction in forecast, channel:
        draws = prediction.total().draws
        oracles.assert_mean(draws[None], prediction.mean[0])
        oracles.assert_mean(
            (draws[None] - prediction.mean) ** 2, prediction.distribution.variance[0]
        )


def test_transition_effects_are_per_unit_of_covariate(stimulus_fit):
    assert not stimulus_fit.spec.baseline.covariates
    estimate = ph.maximize_likelihood(
        stimulus_fit.counts, 2, family="binomial", transition_covariates="stimulus"
    )
    for table in stimulus_fit.transition_effects(), estimate.transition_effects():
        assert list(table.index) == [("stimulus", 1, 2), ("stimulus", 2, 1)]
        errors = np.log(table.high / table.low) / 4
        assert np.all(abs(np.log(table.ratio) - [LOG_ODDS_RATIO, 0]) < oracles.MAX_Z_SCORE * errors)
        assert errors.max() < LOG_ODDS_RATIO / 3


def compute_fitted_matrices(fit, stimulus):
    """Return each draw's matrices (draw, time, from, to) at the raw `stimulus` values."""
    draws, past = fit.select_draws(), STIMULUS[:N_STEPS]
    design = (np.array(stimulus)[:, None] - past.mean()) / past.std()
    return markov_oracles.compute_step_matrices(
        draws.transition, draws.transition_coefficients, design
    )


def test_occupancy_is_stationary_share_at_each_value(stimulus_fit):
    matrices = compute_fitted_matrices(stimulus_fit, [0, 10])
    shares = matrices[..., 0, 1] / (matrices[..., 0, 1] + matrices[..., 1, 0])
    table = stimulus_fit.occupancy().xs(2, level="state")
    assert_allclose(table, np.quantile(shares, [0.5, 0.025, 0.975], axis=0).T)
    assert stimulus_fit.regimes().share[2] == pytest.approx(stimulus_fit.decode().mean(), abs=0.04)


def test_occupancy_over_cycle_is_periodic_distribution():
    values = np.random.default_rng(0).poisson(np.where(np.arange(120) % 6 < 2, 9, 1))
    fit = ph.fit(values, 2, transition_period=6, draws=400)
    shares = fit.occupancy("cycle of 6").share.xs(2, level="state")
    assert_allclose(shares, np.arange(6) < 2, atol=0.35)
    assert fit.transition_effects().low.min() > 1


def test_forecast_uses_future_covariates_and_trials():
    coefficients = {"x": [[0, 1.5], [-0.5, 0]]}
    model = ph.Model(
        [0.1, 0.6], STICKY, [0.5, 0.5], family="binomial", transition_coefficients=coefficients
    )
    x, trials = [0, -1, 2, 0.5, -2], [10, 5, 20, 20, 12]
    counts = ph.Counts([2, 0, 9, None, None], exposure=trials, covariates={"x": x})
    padded = ph.Counts([2, 0, 9, 0, 0], exposure=trials, covariates={"x": x})
    values = np.array([[2], [0], [9], [np.nan], [np.nan]])
    weights = markov_oracles.enumerate_paths(padded, model, True, values).smoothed[3:]
    forecast = ph.forecast(model, 2, counts=counts)
    assert_allclose(forecast.state_probabilities, weights)
    assert_allclose(
        forecast.pmf(7), (weights * stats.binom.pmf(7, [[20], [12]], model.rates)).sum(1)
    )
    assert_allclose(
        forecast.cdf(7), (weights * stats.binom.cdf(7, [[20], [12]], model.rates)).sum(1)
    )
    oracles.assert_mean(forecast.total().draws[None], forecast.mean.sum())
    with pytest.raises(ph.InputError, match="needs x at each of them, and has 2"):
        ph.forecast(model, 3, counts=counts)


def test_fixed_values_hold_and_labels_stay_in_given_order(fixed_fit):
    assert_array_equal(fixed_fit.decode()[[5, 40, 75]], [0, 1, 2])
    assert np.all(fixed_fit.rates[..., 1] == 0) and np.all(fixed_fit.transition[..., 2, 2] == 1)
    assert fixed_fit.n_parameters == 4 and "rate[2]" not in fixed_fit.summary().index
    assert np.all(np.diff(fixed_fit.sample_paths(20)) >= 0)
    assert np.isfinite(fixed_fit.state_ratios()).all(axis=None)
    assert np.isfinite(fixed_fit.departures().ratio).all()


def test_long_left_to_right_chain_reaches_likelihood_of_true_model():
    rng = np.random.default_rng(0)
    rates, lengths = rng.permutation(2.0 ** np.arange(1, 11)), rng.integers(8, 60, 10)
    transition = np.diag([*(1 - 1 / lengths[:-1]), 1]) + np.diag(1 / lengths[:-1], k=1)
    truth, values = ph.Model(rates, transition, np.eye(10)[0]), rng.poisson(rates.repeat(lengths))
    fixed = {"transition": np.where(transition > 0, None, 0), "initial": truth.initial}
    estimate = ph.maximize_likelihood(values, restarts=1, fixed=fixed)
    assert estimate.log_likelihood > ph.log_likelihood(values, truth)


@pytest.mark.parametrize("options", [{"fixed": {"initial": [1, 0, 0]}}, {"initial": [1, 0, 0]}])
def test_estimate_orders_states_that_fixed_initial_leaves_interchangeable(options):
    values = np.random.default_rng(0).poisson(np.repeat([30, 90, 3, 90, 3], 5))
    for seed in range(3):
        estimate = ph.maximize_likelihood(values, 3, seed=seed, restarts=6, trend=True, **options)
        assert list(estimate.model.rates.argsort()) == [1, 0, 2]


def test_sum_of_binomial_channels_has_exact_mean_and_observed_trials():
    x = np.arange(31) % 2
    probabilities = special.expit([-3, 1] + 2 * x[:, None])
    values = np.random.default_rng(0).binomial(50, probabilities).astype(float)
    values[1, 0] = values[30] = np.nan
    counts = ph.Counts(values, exposure=[50] * 31, covariates={"x": x})
    fit = ph.fit(counts, 1, family="binomial", draws=400)
    table = ph.forecast(fit, 1).table
    assert_allclose(table["mean"], table.mean_1 + table.mean_2)
    assert fit.expected().high[1] <= 50


def test_saved_fit_gives_same_results(any_fit, tmp_path):
    any_fit.save(tmp_path / "fit.npz")
    loaded = ph.load_fit(tmp_path / "fit.npz")
    assert loaded.spec == any_fit.spec
    assert_array_equal(loaded.rates, any_fit.rates)
    assert_array_equal(loaded.prior.channel_scales, any_fit.prior.channel_scales)
    assert ph.forecast(loaded, 2).table.equals(ph.forecast(any_fit, 2).table)


def test_summaries_and_plots_accept_fit(any_fit):
    assert ph.headline(any_fit).endswith(".")
    assert np.isfinite(ph.backtest(any_fit, 1, horizon=3).gain)
    assert ph.simulate(any_fit, any_fit.counts)[0].channels == any_fit.counts.channels
    plots = [ph.plot.channel_rates]
    plots += [ph.plot.channels] * bool(any_fit.spec.channels)
    plots += [ph.plot.occupancy] * bool(any_fit.spec.transition_terms)
    for plot in plots:
        figure = plot(any_fit)
        assert figure.axes[0].has_data()
        plt.close(figure)


def test_standard_errors_match_closed_forms():
    y, n = np.array([[3, 7], [0, 9], [4, 2], [1, 5]]), 12
    poisson = ph.maximize_likelihood(y, 1).summary()
    assert_allclose(poisson.standard_error, np.sqrt(y.mean(axis=0) / 4), rtol=1e-5)
    assert_allclose(
        poisson.high, y.mean(axis=0) * np.exp(1.959964 / np.sqrt(y.sum(axis=0))), rtol=1e-5
    )
    binomial, p = (
        ph.maximize_likelihood(ph.Counts(y[:, 0], exposure=[n] * 4), 1, family="binomial"),
        8 / 48,
    )
    assert binomial.summary().standard_error.item() == pytest.approx(
        np.sqrt(p * (1 - p) / 48), rel=1e-2
    )


def test_standard_errors_match_hessian_of_enumerated_likelihood():
    counts = ph.Counts([0, 1, 0, 7, 9, 1, 2, 0, 6, 8, 7, 1])
    estimate = ph.maximize_likelihood(counts, 2)
    table = estimate.summary()
    free = table.loc[["rate[1]", "rate[2]", "transition[1,2]", "transition[2,1]"]]

    def compute_log_likelihood(x):
        model = ph.Model(x[:2], [[1 - x[2], x[2]], [x[3], 1 - x[3]]], estimate.model.initial)
        return markov_oracles.enumerate_paths(counts, model, False).log_likelihood

    x, steps = free.estimate.to_numpy(), 1e-3 * np.eye(4)
    hessian = [
        [
            sum(s * t * compute_log_likelihood(x + s * a + t * b) for s in (1, -1) for t in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    assert_allclose(
        free.standard_error, np.sqrt(np.linalg.inv(np.divide(hessian, -4e-6)).diagonal()), rtol=1e-3
    )
    assert table.loc[["initial[1]", "initial[2]"]].standard_error.isna().all()  # on the boundary


def test_rate_estimated_at_zero_has_no_standard_error():
    table = ph.maximize_likelihood(np.c_[[3, 1, 4, 2], [0] * 4], 1).summary()
    assert table.standard_error.isna().tolist() == [False, True]


Y = [2, 0, 9, 14, 3, 1]
WITH_COVARIATE = ph.Counts(Y, covariates={"x": [1, 2, 0, 1, 3, 2]})
ERRORS = {
    "is 14 in row 4 of the counts (2004), above its 10 trials": lambda: ph.fit(
        ph.Counts(Y, range(2001, 2007), [10] * 6), 2, family="binomial"
    ),
    "need numbers of trials": lambda: ph.fit(Y, 2, family="binomial"),
    "exposure is 20.5 in row 1": lambda: ph.fit(
        ph.Counts(Y, exposure=[20.5] * 6), 2, family="binomial"
    ),
    "make row 1 of the counts impossible": lambda: ph.fit(
        Y, fixed={"rates": [0, None], "initial": [1, 0]}
    ),
    "make row 3 of the counts impossible": lambda: ph.fit(
        Y, fixed={"rates": [None, 0], "transition": [[0, 1], [0, 1]], "initial": [1, 0]}
    ),
    "`fixed` is for 2 states, and the model has 3": lambda: ph.fit(
        Y, 3, fixed={"rates": [0, None]}
    ),
    "`fixed` is for 2 states, and the model has 4": lambda: ph.select(
        Y, "3-4", fixed={"rates": [0, None]}
    ),
    'Row 1 of fixed["transition"] sums to 1.2': lambda: ph.fit(
        Y, fixed={"transition": [[1.2, None], [None, None]]}
    ),
    "whose keys are among": lambda: ph.fit(Y, 2, fixed={"rate": [0, None]}),
    "no parameter to estimate": lambda: ph.fit(Y, fixed={"rates": [1, 5], "transition": STICKY}),
    "would change with the transition terms": lambda: ph.fit(
        WITH_COVARIATE,
        fixed={"transition": [[None, 0.1, None], [None] * 3, [None] * 3]},
        transition_covariates="x",
    ),
    "Both `initial` and": lambda: ph.maximize_likelihood(
        Y, 2, "stationary", fixed={"initial": [1, 0]}
    ),
    'no covariate "z"': lambda: ph.fit(WITH_COVARIATE, 2, transition_covariates="z"),
    "One state has no transitions": lambda: ph.fit(WITH_COVARIATE, 1, transition_covariates="x"),
    'transitions need a hidden Markov model, and the chain is "changes"': lambda: ph.select(
        Y, chain="changes", transition_period=2
    ),
    'channels need a hidden Markov model, and the chain is "structural"': lambda: ph.fit(
        np.c_[Y, Y], chain="structural"
    ),
    "Fixed parameters need a hidden Markov model": lambda: ph.estimate_impact(
        10 * Y, 50, fixed={"rates": [0, None]}
    ),
    "model is of 1 channel, and the counts have 2": lambda: ph.smooth_states(
        np.c_[Y, Y], ph.Model([1, 5], STICKY, [1, 0])
    ),
    "in the same order": lambda: ph.viterbi(
        RATES[["b", "a", "c"]], ph.Model(RATES, STICKY, [1, 0])
    ),
    "cannot produce these counts": lambda: ph.smooth_states(
        np.c_[Y, Y], ph.Model([[0, 1], [1, 0]], STICKY, [1, 0])
    ),
    "reach at row 3 of the counts has a rate of 0 or 1": lambda: ph.forecast(
        ph.Model([1, 0.5], np.eye(2), [1, 0], family="binomial"),
        1,
        counts=ph.Counts([3, 3, 2], exposure=[3] * 3),
    ),
    "has its own exposure": lambda: ph.simulate(
        ph.Model([1, 5], STICKY, [1, 0]), ph.Counts(Y), exposure=[2] * 6
    ),
    "plain Poisson model of one channel": lambda: ph.fit(np.c_[Y, Y], 2, sampler="single-site"),
}


@pytest.mark.parametrize("message", ERRORS)
def test_invalid_input_names_cause(message):
    with pytest.raises(ph.InputError, match=re.escape(message)):
        ERRORS[message]()


def test_backtest_does_not_score_partial_sums_of_channels():
    values = np.random.default_rng(0).poisson([20, 200], (60, 2)).astype(float)
    values[30::2, 1] = np.nan
    forecasts = ph.backtest(ph.fit(values, 1), 1, horizon=2).forecasts
    assert len(forecasts)
    assert forecasts[["count", "naive"]].min(axis=None) > 100
