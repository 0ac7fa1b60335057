"""The structural engine against dense covariance algebra, quadrature and enumeration."""

from dataclasses import replace

import numpy as np
import oracles
import pandas as pd
import pytest
import structural_oracles as dense
from numpy.testing import assert_allclose
from scipy import special, stats

import phmm_helpers as ph
from poisson_hmm.inference.latent import structural
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.structural.approximation import (
    Approximation,
    compute_tilted_moments,
    tune_sites,
)
from poisson_hmm.inference.structural.conditional import get_conditional
from poisson_hmm.inference.structural.design import Design, Sites
from poisson_hmm.inference.structural.event_scan import EventScan
from poisson_hmm.inference.structural.newton import Derivatives
from poisson_hmm.inference.structural.regression import Regression
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.calendars import Dates
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.events import EVENT_SCALES, Event, compute_events_log_odds
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.structure import Structure
from poisson_hmm.model.terms import Cycle

# The engine gives a missing row a large finite variance, where the oracle omits the row.
GAUSSIAN_TOLERANCE = 1e-4
# In log likelihood. The measured error is 0.03 on zeros, 0.002 on counts near 12, and 0 near 1e9.
MAX_PROPAGATION_ERROR = 0.05


def build_daily_counts():
    """Return two daily series with different spans, missing counts, exposure and four events."""
    rng = np.random.default_rng(0)
    times = np.concatenate([np.arange(56), np.arange(5, 52)])
    is_north, days = np.arange(len(times)) < 56, pd.date_range("2023-12-04", periods=56)[times]
    log_rate = 4 + 0.2 * np.sin(2 * np.pi * times / 7) + 1.2 * (times >= 30)
    log_rate += 1.5 * (is_north & (times >= 10) & (times < 14)) - 1.5 * np.isin(times, [43, 44])
    log_rate -= 1.5 * (~is_north & (times >= 19) & (days.day_of_week >= 5))
    exposure = rng.uniform(0.5, 2, len(times))
    values = rng.poisson(exposure * np.exp(rng.normal(log_rate, 0.05))).astype(float)
    values[[0, 7, 8, 37, 70, 90]] = np.nan
    return ph.Counts(values, days, exposure, np.where(is_north, "north", "south"))


def build_spec(counts, structure, **baseline_fields):
    baseline = replace(Baseline.build_flat(counts), **baseline_fields)
    return ModelSpec(chain="structural", baseline=baseline, structure=structure)


def build_design(counts, spec):
    return Design(spec, spec.baseline.build_terms(counts), counts.bounds)


def build_theta(spec, **values):
    """Return the prior mean of theta, with the unconstrained `values` replaced by name."""
    specs = spec.structure.build_parameter_specs(spec.baseline)
    return np.array([values.get(x.name, x.mean) for x in specs for _ in range(x.size)], float)


COUNTS = build_daily_counts()
IS_OBSERVED = ~np.isnan(COUNTS.values)
BASELINE_FIELDS = {
    "trend": True,
    "cycles": (Cycle(7.0, (1, 2, 3)), Cycle(10.0, (1, 2, 5))),
    "dates": (Dates(1225, 1226),),
    "events": (Event(11, 14, "north", (), 2.0), Event(29)),
}
SPECS = {
    name: build_spec(COUNTS, Structure((4.0, 1.3), **fields), **BASELINE_FIELDS)
    for name, fields in {
        "drift": {"has_series_levels": True},
        "count noise": {"has_count_noise": True},
        "static": {"has_drift": False, "has_series_levels": True},
    }.items()
}
SITES = Sites.from_counts(COUNTS)._replace(
    shock_multiplier=np.resize([1, 1, 25, 7, 1.0], len(COUNTS))
)


def assert_standard_normal(draws):
    """Assert that `draws` (draw, coordinate) have mean 0 and the identity as their covariance."""
    n_draws, size = draws.shape
    errors = (draws.T @ draws / n_draws - np.eye(size)) / np.sqrt(1 + np.eye(size))
    z_scores = np.sqrt(n_draws) * np.append(errors[np.triu_indices(size)], draws.mean(axis=0))
    assert abs(z_scores).max() < stats.norm.isf(oracles.FALSE_POSITIVE_RATE / len(z_scores) / 2)
    assert stats.chi2.sf(z_scores @ z_scores, len(z_scores)) > oracles.FALSE_POSITIVE_RATE


def draw_theta(spec, n_draws):
    mean, sd = dense.get_theta_prior(spec)
    return np.random.default_rng(1).normal(mean, sd * 0.7, (n_draws, len(mean)))


@pytest.mark.parametrize("name", SPECS)
def test_gaussian_likelihood_matches_dense_covariance(name):
    spec, theta = SPECS[name], draw_theta(SPECS[name], 4)
    expected = [dense.compute_gaussian_log_likelihood(COUNTS, spec, x, SITES) for x in theta]
    actual = Regression(build_design(COUNTS, spec), SITES, theta).log_likelihood
    assert_allclose(actual, expected, atol=GAUSSIAN_TOLERANCE, rtol=1e-6)


@pytest.mark.parametrize("name", SPECS)
def test_coefficient_posterior_matches_dense_covariance(name):
    spec, theta = SPECS[name], draw_theta(SPECS[name], 1)
    model = dense.DenseModel(COUNTS, spec, theta[0], SITES.shock_multiplier)
    covariance = model.compute_covariance(SITES.inverse_mean) + np.diag(SITES.variance)
    cross = (model.columns * model.column_sd**2)[IS_OBSERVED]
    weights = np.linalg.solve(covariance[IS_OBSERVED][:, IS_OBSERVED], cross).T
    mean = weights @ (SITES.value - model.mean)[IS_OBSERVED]
    regression = Regression(build_design(COUNTS, spec), SITES, theta)
    assert_allclose(regression.coefficients[0], mean, atol=GAUSSIAN_TOLERANCE)
    rng = np.random.default_rng(0)
    draws = regression.draw_coefficients(2000, rng)[0]
    root = np.linalg.cholesky(np.diag(model.column_sd**2) - weights @ cross)
    assert_standard_normal(np.linalg.solve(root, (draws - mean).T).T)


@pytest.mark.parametrize("name", SPECS)
def test_gradient_matches_finite_differences_of_dense_likelihood(name):
    spec, theta, step = SPECS[name], draw_theta(SPECS[name], 1), 1e-4
    mean, sd = dense.get_theta_prior(spec)

    def compute_log_density(point):
        log_prior = -(((point - mean) / sd) ** 2).sum() / 2
        return log_prior + dense.compute_gaussian_log_likelihood(COUNTS, spec, point, SITES)

    expected = [
        (compute_log_density(theta[0] + shift) - compute_log_density(theta[0] - shift)) / (2 * step)
        for shift in step * np.eye(len(mean))
    ]
    gradient = Derivatives(Regression(build_design(COUNTS, spec), SITES, theta)).gradient
    assert_allclose(gradient, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("name", SPECS)
def test_curvature_matches_dense_average_information(name):
    spec, step = SPECS[name], 1e-4
    mean, sd = dense.get_theta_prior(spec)
    theta = mean + 0.3 * sd  # above the prior mean, the curvature has no other term

    def compute_covariance(point):
        model = dense.DenseModel(COUNTS, spec, point, SITES.shock_multiplier)
        covariance = model.compute_covariance(SITES.inverse_mean) + np.diag(SITES.variance)
        return covariance[IS_OBSERVED][:, IS_OBSERVED]

    precision = np.linalg.inv(compute_covariance(theta))
    model = dense.DenseModel(COUNTS, spec, theta, SITES.shock_multiplier)
    score = precision @ (SITES.value - model.mean)[IS_OBSERVED]
    columns = np.array(
        [
            (compute_covariance(theta + x) - compute_covariance(theta - x)) @ score / (2 * step)
            for x in step * np.eye(len(theta))
        ]
    )
    actual = Derivatives(Regression(build_design(COUNTS, spec), SITES, theta[None])).curvature
    expected = columns @ precision @ columns.T / 2 + np.diag(sd**-2)
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("variance", "tolerance"), [(1e-6, 1e-4), (0.01, 1e-4), (1, 2e-3), (9, 0.05)]
)
def test_tilted_moments_match_quadrature(variance, tolerance):
    for y, mean in (0, -4), (0, 0), (0, 3), (1, -3), (3, 1), (40, 2), (1e9, 20.72):
        log_evidence, tilted_mean, tilted_variance = np.ravel(
            compute_tilted_moments(*np.array([[y], [mean], [variance]], float))
        )
        expected = dense.integrate_tilted_moments(y, mean, variance)
        assert log_evidence == pytest.approx(expected[0], abs=tolerance)
        assert tilted_mean == pytest.approx(expected[1], abs=tolerance * np.sqrt(expected[2]))
        assert tilted_variance == pytest.approx(expected[2], rel=3 * tolerance)


TINY_SERIES = {
    "zeros": [0, 0, 0, 0, 0, 0],
    "sparse": [0, 1, 0, np.nan, 0, 3, 0],
    "moderate": [12, 9, 17, 14, np.nan, 8, 11],
    "large": 1e9 * np.array([1, 1.125, 0.875, 1.25, 1, 1.0625]),
}


def tune_tiny_series(values, is_disturbable, **parameters):
    """Return the counts, spec and theta, and the engine's log likelihood and P(disturbed)."""
    counts = ph.Counts(values)
    spec = build_spec(
        counts,
        Structure((np.log(np.nanmean(values) + 0.5), 1.28), is_calm=not is_disturbable),
        trend=True,
    )
    theta, sites = build_theta(spec, **parameters), Sites.from_counts(counts)
    result = tune_sites(counts, Regression(build_design(counts, spec), sites, theta[None]))
    log_likelihood = result.regression.log_likelihood[0] + result.log_correction
    return counts, spec, theta, log_likelihood, result.disturbed_probability


@pytest.mark.parametrize("log_sd", [-2.5, -0.5])
@pytest.mark.parametrize("name", TINY_SERIES)
def test_calm_likelihood_matches_quadrature(name, log_sd):
    counts, spec, theta, actual, _ = tune_tiny_series(
        TINY_SERIES[name], False, noise_sd=log_sd, transient_sd=log_sd
    )
    model = dense.DenseModel(counts, spec, theta)
    expected = dense.integrate_poisson_likelihood(
        counts.values, model.mean, model.compute_covariance()
    )
    assert actual == pytest.approx(expected, abs=MAX_PROPAGATION_ERROR)


@pytest.mark.parametrize(
    ("values", "log_tolerance", "probability_tolerance"),
    [
        pytest.param([200, 210, 190, 205, 195, 215, 200], 0.1, 0.05, id="calm"),
        pytest.param([0, 1, 0, 0, 4, 0, 1], 0.1, 0.05, id="sparse"),
        pytest.param([200, 210, 190, 205, 330, 300, 250], 1.2, 0.35, id="ambiguous"),
        pytest.param([200, 210, 190, 600, 900, 300, 220], 0.1, 0.05, id="outbreak"),
    ],
)
def test_disturbance_chain_matches_enumeration(values, log_tolerance, probability_tolerance):
    """The measured error is at most 0.03, but 0.96 where either state explains a jump."""
    counts, spec, theta, actual, probability = tune_tiny_series(values, True, noise_sd=-4)
    expected, expected_probability = dense.enumerate_disturbance(counts, spec, theta)
    assert actual == pytest.approx(expected, abs=log_tolerance)
    assert_allclose(probability, expected_probability, atol=probability_tolerance)


@pytest.fixture(scope="module", params=["drift", "static"])
def scanned(request):
    """An `EventScan`, and a function that gives the dense log posterior of a list of events."""
    spec = SPECS[request.param]
    theta = build_theta(spec, transient_sd=-4)
    regression = Regression(build_design(COUNTS, spec), SITES, theta[None])

    def compute_log_joint(events):
        edited = spec.replace_baseline_fields(events=tuple(events))
        log_odds = compute_events_log_odds(events, spec.baseline.span, COUNTS.n_series)
        return log_odds + dense.compute_gaussian_log_likelihood(COUNTS, edited, theta, SITES)

    approximation = Approximation(COUNTS, regression, 0, 0, np.zeros(len(COUNTS)))
    return EventScan(approximation), compute_log_joint


def assert_gains_match_refits(edits, scan, compute_log_joint):
    before = compute_log_joint(scan.events)
    for edit in edits:
        events = [*(event for event in scan.events if event not in edit.removed), *edit.added]
        assert edit.gain - edit.log_volume == pytest.approx(
            compute_log_joint(events) - before, abs=1e-3
        ), edit


def test_scan_additions_match_refits(scanned):
    edits = scanned[0].propose_additions()
    event_types = {(x.is_open, x.series is None, bool(x.weekdays)) for e in edits for x in e.added}
    assert len(event_types) == 6  # episodes, steps and weekday steps, each shared and not
    assert_gains_match_refits(edits, *scanned)


def test_scan_removals_and_replacements_match_refits(scanned):
    edits = list(scanned[0].propose_revisions(scanned[0].events))
    moves = {(e.removed[0].start, x.start, x.stop, x.series) for e in edits for x in e.added}
    assert {(11, 10, 14, "north"), (29, 30, None, None)} <= moves
    assert_gains_match_refits(edits, *scanned)


def test_step_start_probabilities_match_refits(scanned):
    scan, compute_log_joint = scanned
    episode, step = scan.events
    starts = np.arange(27, 34)
    log_joints = np.array(
        [
            [compute_log_joint([episode, Event(start, scale=scale)]) for scale in EVENT_SCALES]
            for start in starts
        ]
    )
    expected = np.logaddexp.reduce(log_joints, axis=1)
    actual = np.log(scan.compute_start_probabilities(step)[starts])
    assert_allclose(actual - actual.max(), expected - expected.max(), atol=1e-3)


def build_point_draws(counts, spec, n_draws):
    """Return `spec` with a reference point, and `n_draws` copies of that point."""
    theta = build_theta(spec, level_sd=-3, slope_sd=-4, season_walk_sd=-3.5)
    coefficients = np.random.default_rng(2).normal(0, 0.1, 1 + len(spec.baseline.column_names))
    point = {"theta": tuple(theta), "coefficients": tuple(coefficients)}
    arrays = dense.to_parameters(spec, theta) | {
        "rates": np.exp(spec.structure.intercept_prior[0] + coefficients[:1]),
        "coefficients": coefficients[1:],
    }
    draws = Draws(**{name: np.repeat([x], n_draws, axis=0) for name, x in arrays.items()})
    return Observations(counts, replace(spec, structure=replace(spec.structure, **point))), draws


def test_simulation_smoother_matches_dense_moments():
    observations, draws = build_point_draws(COUNTS, SPECS["drift"], 2000)
    spec, sites = observations.spec, get_conditional(observations).approximation.sites
    model = dense.DenseModel(COUNTS, spec, spec.structure.theta, sites.shock_multiplier)
    covariance = model.latent + np.diag(model.compute_noise_variance() + sites.variance)
    weights = np.linalg.solve(covariance[IS_OBSERVED][:, IS_OBSERVED], model.latent[IS_OBSERVED]).T
    residuals = sites.value - model.mean - model.columns @ spec.structure.coefficients
    root = np.linalg.cholesky(model.latent - weights @ model.latent[IS_OBSERVED])
    paths = structural.draw_paths(observations, draws, np.random.default_rng(0))
    errors = np.log(paths / draws.rates) - weights @ residuals[IS_OBSERVED]
    assert_standard_normal(np.linalg.solve(root, errors.T).T)


@pytest.mark.parametrize("name", SPECS)
def test_one_step_prediction_uses_no_later_count(name):
    def predict_rates(counts):
        mixture = structural.predict_one_step(*build_point_draws(counts, SPECS[name], 1))
        return np.vstack([mixture.weights[0], mixture.rates[0], mixture.rate_cv[0]])

    is_later = COUNTS.time_indices >= 24
    original = predict_rates(COUNTS)
    changed = predict_rates(COUNTS.with_values(np.where(is_later, 3, COUNTS.values)))
    is_unaffected = COUNTS.time_indices <= 24
    assert_allclose(changed[:, is_unaffected], original[:, is_unaffected], rtol=1e-9)
    assert not np.allclose(changed[:, ~is_unaffected], original[:, ~is_unaffected], rtol=0.01)


@pytest.mark.parametrize(("rate", "n_steps"), [(0.5, 100), (2, 2000), (20, 2000)])
def test_tuned_sites_recover_a_steady_poisson_rate(rate, n_steps):
    """Small errors in all sites add up in the intercept, whose exact posterior is nearly Gamma."""
    counts = ph.Counts(np.random.default_rng(0).poisson(rate, n_steps))
    spec = build_spec(counts, Structure((0.0, 10.0), has_drift=False))
    theta, sites = build_theta(spec, noise_sd=-6), Sites.from_counts(counts)
    regression = tune_sites(
        counts, Regression(build_design(counts, spec), sites, theta[None])
    ).regression
    total = counts.values.sum()
    expected = special.digamma(total) - np.log(n_steps)
    assert regression.coefficients[0, 0] == pytest.approx(expected, abs=0.1 / np.sqrt(total))
