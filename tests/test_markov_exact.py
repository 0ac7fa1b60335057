"""Channels, transition covariates, binomial counts and fixed values, against exact results."""

from itertools import permutations

import markov_oracles
import numpy as np
import oracles
import pytest
from examples import FAMILIES
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import phmm_helpers as ph
from poisson_hmm.inference import predictive
from poisson_hmm.inference.arviz_export import compute_pointwise_log_likelihood
from poisson_hmm.inference.latent import markov
from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.observations import Observations
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.fixed_values import parse_fixed_values
from poisson_hmm.model.label_symmetry import LabelSymmetry
from poisson_hmm.model.options import ModelOptions, build_baseline
from poisson_hmm.model.spec_builder import build_spec

Y, Q, START = [2, 0, 9, 14, 3], [[0.9, 0.1], [0.2, 0.8]], [0.5, 0.5]
VALUES = np.array([[2, 4], [0, 6], [9, None], [None, None], [3, 1], [0, 0], [7, 2]], float)
TRIALS = [10, 8, 12, 9, 5, 20, 11]
COVARIATES = {"x": [0, -1, 2, 0.5, -2, 2, 0], "z": [1, 0, 0, 1, 1, 0, 1]}
NEIGHBOURS_ONLY = [[None, None, 0], [None] * 3, [0, None, None]]
LEFT_TO_RIGHT = [[None, None, 0], [0, None, None], [0, 0, 1]]


def build_counts(n_channels, values=VALUES):
    return ph.Counts(values[:, :n_channels], None, TRIALS, list("aaaaabb"), COVARIATES)


def build_model(family, n_channels, has_covariates, has_zeros=False):
    rng = np.random.default_rng(0)
    rates = np.array([[0.1, 0.5], [0.4, 0.1], [0.8, 0.3]])[:, :n_channels]
    transition = rng.dirichlet(np.ones(3), 3)
    if has_zeros:
        rates[0, 0], transition[0] = 0, [0.7, 0.3, 0]
    coefficients = {name: rng.normal(size=(3, 3)) * (1 - np.eye(3)) for name in COVARIATES}
    return ph.Model(
        rates,
        transition,
        [0.2, 0.3, 0.5],
        family=family,
        transition_coefficients=coefficients if has_covariates else None,
        **FAMILIES.get(family, {}),
    )


@pytest.mark.parametrize(
    ("counts", "model", "expected"),
    [
        (np.c_[Y, [4, 6, 0, np.nan, 1]], ph.Model([[1, 4], [5, 0.5]], Q, START), -24.740595),
        (
            ph.Counts(Y, covariates={"x": [0, -1, 2, 0.5, -2]}),
            ph.Model([1, 5], Q, START, transition_coefficients={"x": [[0, 1.5], [-0.5, 0]]}),
            -17.021001,
        ),
        (
            ph.Counts(Y, exposure=[10, 5, 20, 20, 12]),
            ph.Model([0.1, 0.6], Q, START, family="binomial"),
            -13.798612,
        ),
        (np.c_[Y, Y], ph.Model([[0, 1], [5, 0]], Q, START), -np.inf),
    ],
    ids=["channels", "transition covariate", "binomial", "impossible"],
)
def test_log_likelihood_has_known_value(counts, model, expected):
    assert ph.log_likelihood(counts, model) == pytest.approx(expected, abs=1e-6)


MODEL_CASES = [
    *((family, 2, True, False) for family in [*FAMILIES, "binomial"]),
    ("poisson", 2, False, True),
    ("poisson", 1, True, True),
    ("binomial", 1, False, True),
]


@pytest.mark.parametrize(("family", "n_channels", "has_covariates", "has_zeros"), MODEL_CASES)
def test_recursions_match_enumeration(family, n_channels, has_covariates, has_zeros):
    counts, model = (
        build_counts(n_channels),
        build_model(family, n_channels, has_covariates, has_zeros),
    )
    y, observations = counts.channel_values, Observations(counts, model.spec)

    def enumerate_without(is_hidden):
        values = np.where(is_hidden, np.nan, y)
        return markov_oracles.enumerate_paths(counts, model, family == "binomial", values)

    exact, times = enumerate_without(False), np.arange(len(y))[:, None]
    assert ph.log_likelihood(counts, model) == pytest.approx(exact.log_likelihood)
    assert_allclose(ph.smooth_states(counts, model), exact.smoothed, atol=1e-12)
    prefixes = [enumerate_without(times > t) for t in range(len(y))]
    filtered = [prefix.smoothed[t] for t, prefix in enumerate(prefixes)]
    assert_allclose(ph.filter_states(counts, model), filtered, atol=1e-12)
    _, one_step = predictive.compute_one_step_probabilities(observations, model.draws)
    if n_channels > 1:
        one_step = np.nansum(
            predictive.compute_channel_probabilities(observations, model.draws)[1], 1
        )
    prefix_values = [prefix.log_likelihood for prefix in prefixes]
    assert_allclose(np.nan_to_num(one_step), np.diff(prefix_values, prepend=0), atol=1e-10)
    held_out = [enumerate_without(times == t) for t in np.flatnonzero(~np.isnan(counts.values))]
    assert_allclose(
        compute_pointwise_log_likelihood(observations, model.draws)[0],
        [exact.log_likelihood - others.log_likelihood for others in held_out],
    )


@pytest.mark.slow  # it compiles two more kernels
@pytest.mark.parametrize("has_zeros", [False, True], ids=["scaled", "log space"])
def test_paths_with_transition_covariates_match_enumeration(has_zeros):
    counts, model = build_counts(2), build_model("poisson", 2, True, has_zeros)
    exact = markov_oracles.enumerate_paths(counts, model, False)
    assert_array_equal(ph.viterbi(counts, model), exact.paths[exact.log_joint.argmax()])
    unconditional = markov_oracles.enumerate_paths(counts, model, False, np.nan * VALUES)
    arguments = (
        Observations(counts, model.spec),
        model.draws.repeat_each(8000),
        np.random.default_rng(0),
    )
    for paths, enumeration in (
        (markov.draw_paths(*arguments), exact),
        (markov.simulate_paths(*arguments)[0], unconditional),
    ):
        pairs, all_pairs = (np.eye(9)[3 * x[:, :-1] + x[:, 1:]] for x in (paths, enumeration.paths))
        expected = np.tensordot(softmax(enumeration.log_joint), all_pairs, 1)
        error = np.sqrt((expected + 1 / len(paths)) / len(paths))
        assert np.all(abs(pairs.mean(axis=0) - expected) <= oracles.MAX_Z_SCORE * error)


@pytest.mark.parametrize("family", [*FAMILIES, "binomial"])
@pytest.mark.parametrize("n_channels", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"transition_covariates": "x", "transition_period": 2.5, "series_levels": True},
        {
            "transition_covariates": ["x", "z"],
            "fixed": {"rates": [0, None, None], "transition": NEIGHBOURS_ONLY},
        },
        {"fixed": {"transition": [[None, 0.2, None], [None] * 3, [0.5, 0, None]]}},
    ],
    ids=["terms", "terms and fixed values", "fixed probabilities"],
)
def test_gradients_match_finite_differences(family, n_channels, options):
    counts, options = build_counts(n_channels), ModelOptions(family, **options)
    spec = build_spec(counts, 3, options, build_baseline(counts, options))
    posterior = Posterior(Observations(counts, spec), ph.Prior.default(counts, 3))
    theta = np.random.default_rng(0).normal(-0.5, 0.5, posterior.n_parameters)
    assert_allclose(posterior.to_coordinates(posterior.to_draws(theta[None]))[0], theta)
    steps = 1e-5 * np.eye(len(theta))
    values, gradients = posterior.compute_value_and_gradient(
        np.vstack([theta, theta + steps, theta - steps])
    )
    assert np.isfinite(values).all()
    assert_allclose(gradients[0], np.subtract(*values[1:].reshape(2, -1)) / 2e-5, atol=1e-5)


EVIDENCE_CASES = {
    "channels": (2, 2, None, {}),
    "channels, three states": (2, 3, None, {}),
    "binomial": (1, 2, "binomial", {}),
    "binomial channels with a known rate": (2, 2, "binomial", {"rates": [[0.1, None], [None] * 2]}),
    "a zero rate, and two states that can swap": (1, 3, None, {"rates": [0, None, None]}),
    "a chain that can be reflected": (1, 3, None, {"transition": NEIGHBOURS_ONLY}),
    "left to right": (1, 3, None, {"transition": LEFT_TO_RIGHT, "initial": [1, 0, 0]}),
    "a known first state": (1, 2, None, {"initial": [0, 1]}),
    "a known probability": (2, 2, None, {"transition": [[0.9, None], [None, None]]}),
}


@pytest.mark.parametrize("name", EVIDENCE_CASES)
def test_evidence_matches_enumeration(name):
    n_channels, n_states, family, fixed = EVIDENCE_CASES[name]
    counts = build_counts(n_channels).without_covariates()
    fit = ph.fit(counts, n_states, family=family, fixed=fixed, draws=400)
    expected = markov_oracles.compute_exact_evidence(
        counts, fit.prior, family == "binomial", **fixed
    )
    evidence = ph.log_evidence(fit, tolerance=0.05)
    assert evidence.reliable and evidence.error < 0.1  # a wrong count of labellings costs log 2
    assert evidence.value == pytest.approx(expected, abs=oracles.MAX_Z_SCORE * evidence.error)


def test_evidence_and_posterior_with_transition_covariate_match_prior_sampling():
    y, x = np.array([0, 1, 6, 5, 0, 1, 7, 0]), np.array([-1, -1, 1, 1, -1, -1, 1, 1.0])
    prior = ph.Prior.default(None, 2, mean_rate=3)
    fit = ph.fit(ph.Counts(y, covariates={"x": x}), 2, prior, transition_covariates="x", draws=1000)
    draws = markov_oracles.draw_from_prior(prior, 200_000, 1, 1, np.random.default_rng(0))
    likelihoods = np.exp(
        markov_oracles.compute_log_likelihoods(y, x[:, None], prior.initial, draws)
    )
    evidence, error = ph.log_evidence(fit), likelihoods.std() / likelihoods.mean() / 200_000**0.5
    tolerance = oracles.MAX_Z_SCORE * np.hypot(error, evidence.error)
    assert evidence.value == pytest.approx(np.log(likelihoods.mean()), abs=tolerance)
    is_ordered = draws.rates[:, 0, 0] < draws.rates[:, 1, 0]
    upward = np.where(is_ordered, draws.coefficients[:, 0, 0, 1], draws.coefficients[:, 0, 1, 0])
    oracles.assert_mean(
        fit.ordered.transition_coefficients[..., 0, 0, 1],
        np.average(upward, weights=likelihoods),
        3 * error,
    )


@pytest.mark.parametrize(
    "fixed",
    [
        {"rates": [0, None, None, None]},
        {"transition": np.where(abs(np.subtract.outer(range(4), range(4))) > 1, 0, None)},
        {"transition": np.where(np.eye(4) + np.roll(np.eye(4), 1, axis=1), None, 0)},
        {"transition": np.where(np.kron(np.eye(2), np.ones((2, 2))), None, 0)},
        {"initial": [0.5, 0.5, 0, 0]},
    ],
    ids=["known rate", "path", "cycle", "two blocks", "initial"],
)
def test_symmetric_labellings_have_one_canonical_order(fixed):
    fixed = parse_fixed_values(fixed)
    arrays = {
        "rates": fixed.get_rates(1).T,
        "transition": fixed.get_transition()[None],
        "initial": fixed.get_initial()[None],
    }
    orders = np.array(list(permutations(range(4))))
    permuted = Draws(**arrays).repeat_each(len(orders)).permute_states(orders)
    group = orders[
        [
            all(
                np.array_equal(vars(permuted)[name][i], x[0], equal_nan=True)
                for name, x in arrays.items()
            )
            for i in range(len(orders))
        ]
    ]
    symmetry = LabelSymmetry.from_fixed_values(4, fixed, 1)
    assert symmetry.log_size == pytest.approx(np.log(len(group)))
    rng = np.random.default_rng(0)
    for rates, reference in rng.random((20, 2, 4, 3)):
        copies = rates[group]
        for order in (
            symmetry.find_ascending_order(copies.sum(axis=-1)),
            symmetry.find_nearest_order(copies, reference),
        ):
            canonical = np.take_along_axis(group, order, axis=1)
            assert len(np.unique(canonical, axis=0)) == 1
            assert canonical[0].tolist() in group.tolist()
