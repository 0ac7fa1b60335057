"""The marginalized sampler: its gradients, draws and evidence."""

import evidence_oracles as exact
import numpy as np
import oracles
import pytest
from examples import FAMILIES, LAMB, QUAKES, TINY_COUNTS, build_two_site_counts
from numpy.testing import assert_allclose
from oracles import assert_evidence_close

import phmm_helpers as ph
from poisson_hmm.inference.evidence import estimate_scaled_prior_evidence
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.marginalized.proposal import ImportanceSample, Proposal
from poisson_hmm.inference.marginalized.sampler import resample_systematically
from poisson_hmm.inference.spec_resolution import resolve_spec
from poisson_hmm.model.options import ModelOptions
from poisson_hmm.model.spec import ModelSpec, build_plain_spec

pytestmark = pytest.mark.filterwarnings("error")

QUADRATURE_TOLERANCE = 0.01  # the error of the quadrature oracle itself
COAL = ph.example("coal")
COUNTS_WITH_EXPOSURE = ph.Counts(
    [0, 7, None, 2, 15, 1, 0, 9, 22, 3, 12, 30], exposure=[1, 2, 1, 0.5, 3, 1, 1, 2, 2, 1, 1, 2.5]
)
ALL_TERMS = {"trend": True, "period": 6, "harmonics": 3, "series_levels": True}


@pytest.mark.parametrize("terms", [{}, ALL_TERMS], ids=["flat", "every term"])
@pytest.mark.parametrize("chain", ["markov", "independent", "changes", "drift"])
@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_finite_differences(family, chain, terms):
    counts = build_two_site_counts() if terms else build_two_site_counts().without_covariates()
    rng, step_size = np.random.default_rng(0), 1e-4
    mode_finder = ModeFinder(counts, ph.Prior.default, rng)
    spec = resolve_spec(
        mode_finder, None if chain == "drift" else 3, ModelOptions(family, chain, **terms)
    )
    posterior = mode_finder.build_posterior(spec)
    theta = rng.normal(0, 0.2, posterior.n_parameters)
    theta[: spec.n_states] += 1.5 + np.arange(spec.n_states)
    steps = step_size * np.eye(posterior.n_parameters)
    log_densities, gradients = posterior.compute_value_and_gradient(
        np.vstack([theta, theta + steps, theta - steps])
    )
    upper_values, lower_values = log_densities[1:].reshape(2, -1)
    # A drift's sites converge only to a tolerance, and cannot increase the latent variance as a
    # possibly structural zero does.
    tolerance = 1e-4 if chain != "drift" else 0.5 if family == "zero-inflated" else 0.05
    assert_allclose(
        gradients[0], (upper_values - lower_values) / (2 * step_size), atol=tolerance, rtol=1e-5
    )
    assert log_densities[0] == pytest.approx(
        posterior.compute_log_density(theta[None])[0], abs=tolerance
    )


@pytest.fixture
def marginalized_fitter(monkeypatch):
    """A function that fits the plain Poisson model with the marginalized sampler."""

    def fit_with_evidence(counts, n_states):
        with monkeypatch.context() as patch:
            patch.setattr(ModelSpec, "is_conjugate", False)
            fit = ph.fit(counts, n_states)
            assert fit.settings.sampler == "summed-out"
            return fit, ph.log_evidence(fit)

    return fit_with_evidence


@pytest.mark.parametrize(
    ("counts", "n_states"),
    [(TINY_COUNTS, 2), (LAMB, 2), (QUAKES, 2), pytest.param(QUAKES, 3, marks=pytest.mark.slow)],
    ids=["tiny", "lamb", "earthquakes", "earthquakes, K=3"],
)
def test_marginalized_and_gibbs_samplers_agree_on_plain_model(
    marginalized_fitter, counts, n_states
):
    (fit, evidence) = marginalized_fitter(counts, n_states)
    gibbs = ph.fit(counts, n_states, draws=4000)
    summary, gibbs_summary = fit.summary(), gibbs.summary()
    error = np.hypot(summary.mcse, gibbs_summary.mcse)
    assert np.all(abs(summary["mean"] - gibbs_summary["mean"]) < oracles.MAX_Z_SCORE * error)
    for probability in 0.05, 0.95:
        is_below = fit.rates < np.quantile(gibbs.rates, probability, axis=(0, 1))
        oracles.assert_mean(is_below, probability, tolerance=0.01)
    conjugate = ph.log_evidence(gibbs)
    print(f"{evidence} against {conjugate}")
    assert evidence.method == "bridge sampling" != conjugate.method
    assert_evidence_close(
        evidence, conjugate.value, tolerance=oracles.MAX_Z_SCORE * conjugate.error
    )


def compute_weighted_evidence(fit, weight):
    """Return the evidence of `fit` under a prior `weight` times as strong."""
    evidence = ph.log_evidence(fit)
    return (
        evidence if weight == 1 else estimate_scaled_prior_evidence(fit, evidence, weight, seed=0)
    )


@pytest.mark.parametrize("weight", [1, 3])
def test_evidence_matches_quadrature_and_enumeration(weight):
    fit = ph.fit(COUNTS_WITH_EXPOSURE, 1, family="negative-binomial")
    assert_evidence_close(
        compute_weighted_evidence(fit, weight),
        exact.integrate_regression_evidence(COUNTS_WITH_EXPOSURE, weight),
        QUADRATURE_TOLERANCE,
    )
    fit = ph.fit(COUNTS_WITH_EXPOSURE, 2, chain="independent")
    assert_evidence_close(
        compute_weighted_evidence(fit, weight),
        exact.enumerate_mixture_evidence(COUNTS_WITH_EXPOSURE, 2, weight),
    )


def test_trend_evidence_matches_quadrature():
    fit = ph.fit(COUNTS_WITH_EXPOSURE, 1, family="negative-binomial", trend=True)
    expected = exact.integrate_regression_evidence(COUNTS_WITH_EXPOSURE, 1, np.linspace(-1, 1, 12))
    assert_evidence_close(ph.log_evidence(fit), expected, QUADRATURE_TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [3, 1e4, 1e6])
def test_mixture_evidence_includes_empty_component_region(rate):
    counts = ph.Counts(np.random.default_rng(0).poisson(rate, 14))
    evidence = ph.log_evidence(ph.fit(counts, 2, chain="independent"))
    assert_evidence_close(evidence, exact.enumerate_mixture_evidence(counts, 2, 1))


def test_three_component_mixture_evidence_matches_enumeration():
    counts = ph.Counts([0, 50, 1, 400, 44, 0, 380, 57, 2])
    evidence = ph.log_evidence(ph.fit(counts, 3, chain="independent"))
    assert_evidence_close(evidence, exact.enumerate_mixture_evidence(counts, 3, 1))


@pytest.mark.parametrize(
    ("n_changes", "expected"), [(0, -206.4518), (1, -177.0862), (2, -176.2831)]
)
def test_coal_change_point_evidence_matches_enumeration(n_changes, expected):
    assert exact.enumerate_changepoint_evidence(COAL, n_changes)[0] == pytest.approx(
        expected, abs=1e-4
    )
    assert_evidence_close(
        ph.log_evidence(ph.fit(COAL, n_changes + 1, chain="changes")), expected, 1e-4
    )


def test_coal_change_point_date_matches_enumeration():
    fit, probabilities = (
        ph.fit(COAL, 2, chain="changes"),
        exact.enumerate_changepoint_evidence(COAL, 1)[1],
    )
    assert probabilities[1892 - 1851] == pytest.approx(0.238, abs=5e-4)
    assert_allclose(np.diff(fit.state_probabilities()[:, 1], prepend=0), probabilities, atol=0.005)
    (change,) = fit.change_points().itertuples()
    assert (change.earliest, change.time, change.latest) == (1887, 1892, 1897)


def test_earthquake_drift_maximum_likelihood_matches_known_values():
    best = ph.maximize_likelihood(QUAKES, chain="drift")
    assert best.log_likelihood == pytest.approx(-332.268, abs=0.002)
    estimates = [*best.model.rates, best.model.persistence, best.model.drift_sd]
    assert_allclose(estimates, [17.81, 0.887, 0.298], rtol=0.002)


@pytest.mark.parametrize(("n_proposals", "n_draws"), [(1, 1), (5, 1), (4, 4), (6, 3)])
def test_systematic_resampling_preserves_the_target(n_proposals, n_draws):
    rng, n_chains = np.random.default_rng(0), 20_000
    target, proposal = np.array([0.7, 0.25, 0.05]), np.array([0.1, 0.3, 0.6])
    points = rng.choice(3, (n_chains, 1 + n_proposals), p=proposal)
    points[:, 0] = rng.choice(3, n_chains, p=target)
    indices = resample_systematically(np.log(target / proposal)[points], n_draws, rng)
    frequencies = np.eye(3)[np.take_along_axis(points, indices, axis=1)].mean(axis=0)
    assert np.all(abs(frequencies - target) < 4.5 * np.sqrt(target * (1 - target) / n_chains))
    assert np.mean(indices[:, -1] > 0) > 0.2


def test_refit_keeps_an_efficient_proposal_in_high_dimensions():
    rng = np.random.default_rng(0)
    counts = ph.Counts(rng.poisson(rng.uniform(20, 80, 80), (100, 80)))
    spec = build_plain_spec(counts, 1)
    mode_finder = ModeFinder(counts, ph.Prior.default, rng)
    proposal, posterior = Proposal.from_modes(mode_finder, spec), mode_finder.build_posterior(spec)
    sample = ImportanceSample.from_proposal(posterior, proposal, 1000, rng)

    def measure_refit_efficiency(assumed_efficiency):
        refitted = proposal.refit_to_draws(sample.theta, sample.weights, rng, assumed_efficiency)
        return ImportanceSample.from_proposal(posterior, refitted, 1000, rng).efficiency

    assert measure_refit_efficiency(sample.efficiency) > 0.8 * sample.efficiency
    assert measure_refit_efficiency(0) < 0.6 * sample.efficiency
