"""The evidence of hidden Markov models, and the calibration of its standard error."""

import numpy as np
import oracles
import pytest
from examples import (
    LAMB,
    QUAKES,
    TINY_COUNTS,
    build_asymmetric_prior,
    build_sticky_model,
    simulate_counts,
)
from oracles import assert_evidence_close

import phmm_helpers as ph
from poisson_hmm.inference import importance_sampling
from poisson_hmm.inference.conjugate import smc
from poisson_hmm.inference.kernel_inputs import pack_counts

pytestmark = pytest.mark.filterwarnings("error")

TARGET_ERROR = 0.03
TINY_PRIORS = {
    "exchangeable": ph.Prior.default(TINY_COUNTS, 3),
    "four states": ph.Prior.default(TINY_COUNTS, 4),
    "pinned": build_asymmetric_prior([1, 0, 0]),
    "free": build_asymmetric_prior([0.6, 0.1, 0.3]),
    "tiny Dirichlet weights": ph.Prior.default(TINY_COUNTS, 3, stay=0.001, leave=0.001),
    "tiny Gamma shapes": ph.Prior.default(TINY_COUNTS, 4, shape=0.001),
}


def estimate_by_importance_sampling(counts, prior, tolerance):
    fit = ph.fit(counts, prior.n_states, prior, draws=2000)
    return importance_sampling.estimate_evidence(fit, prior, tolerance, np.random.default_rng(0))


def estimate_by_smc(counts, prior, tolerance):
    return smc.estimate_evidence(
        pack_counts(counts), prior, tolerance, -np.inf, np.random.default_rng(0)
    )


@pytest.mark.parametrize(
    ("n_states", "expected", "slack"),
    [(1, -203.40604, 1e-5), (2, -184.183145, 0), (3, -179.225, 0.01)],
)
def test_lamb_evidence_matches_known_values_under_paper_priors(n_states, expected, slack):
    evidence = ph.log_evidence(ph.fit(LAMB, n_states, ph.Prior.paper(n_states)))
    assert evidence.error <= TARGET_ERROR
    assert_evidence_close(evidence, expected, slack)


@pytest.mark.parametrize(
    ("n_states", "expected"), [(4, -177.06), pytest.param(8, -176.30, marks=pytest.mark.slow)]
)
def test_lamb_evidence_matches_known_values_with_surplus_states(n_states, expected):
    evidence = ph.log_evidence(ph.fit(LAMB, n_states, draws=500))
    assert evidence.error <= TARGET_ERROR
    assert_evidence_close(
        evidence, expected, tolerance=0.02
    )  # the targets are Monte Carlo estimates too


@pytest.mark.parametrize("method", [estimate_by_importance_sampling, estimate_by_smc])
@pytest.mark.parametrize("name", TINY_PRIORS)
def test_each_method_matches_enumeration(method, name):
    prior, tolerance = TINY_PRIORS[name], 0.1 if "tiny" in name else TARGET_ERROR
    evidence = method(TINY_COUNTS, prior, tolerance)
    assert evidence.error <= tolerance
    assert_evidence_close(evidence, oracles.enumerate_posterior(TINY_COUNTS, prior).log_evidence)


@pytest.mark.parametrize("method", [estimate_by_importance_sampling, estimate_by_smc])
def test_evidence_matches_enumeration_when_likelihood_dominates_prior(method):
    counts = ph.Counts([10**6, 10**6 + 900, 3, 0, 10**6 - 400, 2])
    prior = ph.Prior.default(counts, 2)
    exact = oracles.enumerate_posterior(counts, prior).log_evidence
    assert_evidence_close(method(counts, prior, tolerance=0.1), exact)


def test_evidence_matches_enumeration_under_a_different_prior():
    fit, prior = ph.fit(TINY_COUNTS, 3), TINY_PRIORS["pinned"]
    exact = oracles.enumerate_posterior(TINY_COUNTS, prior).log_evidence
    assert_evidence_close(ph.log_evidence(fit, prior=prior), exact)


@pytest.mark.parametrize(
    "settings",
    [
        {"draws": 1, "warmup": 0},
        {"draws": 40, "warmup": 0, "chains": 1},
        {"draws": 300, "sampler": "single-site"},
        {"draws": 2000, "label_moves": False},
    ],
    ids=str,
)
def test_evidence_is_accurate_from_a_poorly_mixed_fit(settings):
    fit = ph.fit(LAMB, 3, ph.Prior.paper(3), **settings)
    assert_evidence_close(ph.log_evidence(fit, tolerance=0.1), -179.225, tolerance=0.01)


def test_evidence_is_accurate_when_all_chains_share_a_minor_mode():
    """Two states for three rates can merge the upper pair or the lower, and Gibbs cannot cross."""
    counts = ph.Counts([100, 104, 97, 450, 440, 461, 1000, 1015, 990])
    prior = ph.Prior.default(counts, 2)
    fit = ph.fit(counts, 2, start=build_sticky_model([275, 1000]))
    assert fit.converged
    assert fit.rates[..., 0].min() > 200
    exact = oracles.enumerate_posterior(counts, prior).log_evidence
    assert_evidence_close(ph.log_evidence(fit, tolerance=0.1), exact)


STUDIES = {
    "lamb, K=2": (LAMB, 2),
    "lamb, K=3": (LAMB, 3),
    "lamb, K=6": (LAMB, 6),
    "earthquakes, K=3": (QUAKES, 3),
    "two states fitted with four, T=2,000": (simulate_counts(build_sticky_model([2, 8]), 2000), 4),
    "two states fitted with three, T=10,000": (
        simulate_counts(build_sticky_model([2, 8]), 10_000),
        3,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_evidence_error_matches_spread_over_seeds(name):
    estimates = [
        ph.log_evidence(ph.fit(*STUDIES[name], draws=1000, seed=seed), seed, tolerance=0.1)
        for seed in range(20)
    ]
    oracles.assert_calibrated_errors(name, estimates)


@pytest.mark.slow
def test_evidence_agrees_across_seeds_over_a_million_steps():
    fit = ph.fit(simulate_counts(build_sticky_model([1, 6, 20]), 10**6), 3)
    first, second = (ph.log_evidence(fit, seed) for seed in (0, 1))
    print(f"T=1,000,000: {first} and {second}")
    assert first.error < 0.5
    assert_evidence_close(first, second.value, tolerance=oracles.MAX_Z_SCORE * second.error)
