"""Likelihood, filter, smoother, Viterbi and simulation for a fixed model."""

import os
import subprocess
import sys

import numpy as np
import oracles
import pytest
from examples import LAMB, TINY_COUNTS, TWO_STATE_MODEL, build_sticky_model, simulate_counts
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

import phmm_helpers as ph
from poisson_hmm.inference.observations import compute_sizes
from poisson_hmm.kernels.exponential import EXP_UNDERFLOW, exponentiate_negated
from poisson_hmm.kernels.negative_binomial import add_log_kernels, fill_log_rising_factorials
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.emissions import negative_binomial
from poisson_hmm.model.parameter_specs import LOG_ZERO

pytestmark = pytest.mark.filterwarnings("error")

SIX_DECIMALS = 1e-6
ROUNDING_TOLERANCE = 1e-8  # in sums of log probabilities as large as 1e5
MAX_PATHS = 3000
UNREACHABLE = ph.Model([1, 1000], TWO_STATE_MODEL.transition, [1, 0])
IDENTITY_TRANSITION = ph.Model([1, 1000], np.eye(2), TWO_STATE_MODEL.initial)
ABSORBING = ph.Model([5, 1], [[0.8, 0.2], [0, 1]], [1, 0])
LARGE = ph.Model([1e5, 2e5], TWO_STATE_MODEL.transition, TWO_STATE_MODEL.initial)
WITH_MISSING = [0, 1, None, None, 6, 4]
WITH_EXPOSURE = ph.Counts([1, 10, 1, 10], exposure=[1, 10, 1, 10])
CASES = {
    "missing": (WITH_MISSING, TWO_STATE_MODEL, -8.145556),
    "series": (ph.Counts([0, 1, 0, 6, 4], series=list("aaabb")), TWO_STATE_MODEL, -8.451861),
    "joined": ([0, 1, 0, 6, 4], TWO_STATE_MODEL, -10.039953),
    "exposure": (WITH_EXPOSURE, TWO_STATE_MODEL, -7.143947),
    "large counts": ([100000, 100300, 150000, 200100], LARGE, -6878.740577),
    "zeros in Q": ([5, 4, 6, 1, 0, 1], ABSORBING, -10.382387),
    "likeliest state unreachable": ([1000, 1000], UNREACHABLE, -5919.803663),
    "state underflows, then is needed": ([0, 0, 2000, 2000], IDENTITY_TRANSITION, -2782.720732),
}


def assert_matches_enumeration(counts, model):
    """Assert that the likelihood, filter, smoother and Viterbi path match a sum over all paths."""
    exact = oracles.enumerate_paths(counts, model)
    assert_allclose(
        ph.log_likelihood(counts, model), exact.log_likelihood, atol=ROUNDING_TOLERANCE, rtol=0
    )
    if exact.log_likelihood == -np.inf:
        for function in ph.filter_states, ph.smooth_states, ph.viterbi:
            with pytest.raises(ph.InputError, match="cannot produce"):
                function(counts, model)
        return
    assert_allclose(ph.filter_states(counts, model), exact.filtered, atol=ROUNDING_TOLERANCE)
    assert_allclose(ph.smooth_states(counts, model), exact.smoothed, atol=ROUNDING_TOLERANCE)
    score = oracles.compute_cumulative_log_joint(counts, model, ph.viterbi(counts, model)[None])[
        0, -1
    ]
    assert score == pytest.approx(exact.max_log_joint, abs=ROUNDING_TOLERANCE)


@pytest.mark.parametrize(("counts", "model", "expected"), CASES.values(), ids=CASES)
def test_log_likelihood_matches_known_values(counts, model, expected):
    assert ph.log_likelihood(counts, model) == pytest.approx(expected, abs=SIX_DECIMALS)
    assert_matches_enumeration(ph.Counts(counts) if isinstance(counts, list) else counts, model)


def test_state_probabilities_match_known_values():
    assert_allclose(
        ph.smooth_states(WITH_MISSING, TWO_STATE_MODEL)[2:4, 1],
        [0.319123, 0.628673],
        atol=SIX_DECIMALS,
    )
    assert ph.smooth_states(WITH_EXPOSURE, TWO_STATE_MODEL)[:, 1].max() < 0.02
    actual = [
        ph.smooth_states([5, 4, 6, 1, 0, 1], ABSORBING)[3, 1],
        ph.filter_states([1, 1, 3, 7, 6], TWO_STATE_MODEL)[2, 1],
        ph.smooth_states([1, 1, 3, 7, 6], TWO_STATE_MODEL)[2, 1],
    ]
    assert_allclose(actual, [0.930779, 0.223867, 0.697492], atol=SIX_DECIMALS)


@st.composite
def draw_problem(draw):
    """Draw counts and a model, with transitions on both sides of `MIN_SCALED_TRANSITION`."""

    def draw_list(elements, n):
        return draw(st.lists(elements, min_size=n, max_size=n))

    def draw_probabilities():
        weights = np.array(draw_list(st.floats(0.01, 1) | st.sampled_from(small_weights), n_states))
        weights[draw(st.integers(0, n_states - 1))] = 1
        return weights / weights.sum()

    n_states = draw(st.sampled_from([1, 2, 3, 4, 5, 6, 12]))
    n_steps = draw(st.integers(1, int(np.log(MAX_PATHS) / np.log(max(n_states, 2)))))
    small_weights = draw(st.sampled_from([[1e-3], [1e-30, 1e-99], [0, 1e-101, 1e-300]]))
    rates = draw_list(st.floats(0.01, 20) | st.sampled_from([0, 1e-9, 150, 2000]), n_states)
    values = draw_list(st.integers(0, 12) | st.sampled_from([None, 140, 2100]), n_steps)
    values[draw(st.integers(0, n_steps - 1))] = draw(st.integers(0, 12))
    counts = ph.Counts(
        values,
        exposure=draw_list(st.floats(0.1, 10), n_steps) if draw(st.booleans()) else None,
        series=sorted(draw_list(st.sampled_from("abc"), n_steps)) if draw(st.booleans()) else None,
    )
    return counts, ph.Model(rates, [draw_probabilities() for _ in rates], draw_probabilities())


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(draw_problem())
def test_recursions_match_enumeration(problem):
    assert_matches_enumeration(*problem)


@pytest.mark.parametrize("n_states", [2, 3, 4, 7, 8, 9])
def test_scaled_and_log_passes_agree_on_a_long_series(n_states):
    rates = 3.0 * np.arange(1, n_states + 1)
    counts = simulate_counts(build_sticky_model(rates), 5000)
    results = []
    for min_transition in 1e-90, 0:  # scaled, then in log space
        transition = build_sticky_model(rates).transition.copy()
        transition[0, 0], transition[0, -1] = transition[0, 0] + transition[0, -1], min_transition
        model = ph.Model(rates, transition, np.ones(n_states) / n_states)
        filtered, smoothed = ph.filter_states(counts, model), ph.smooth_states(counts, model)
        assert_allclose(filtered[-1], smoothed[-1])
        results.append(np.append([filtered, smoothed], ph.log_likelihood(counts, model)))
    assert_allclose(*results, atol=ROUNDING_TOLERANCE, rtol=0)


def test_log_likelihood_with_equal_rates_matches_poisson_over_a_million_steps():
    y = np.random.default_rng(0).poisson(3, 10**6)
    expected = stats.poisson.logpmf(y, 3).sum()
    assert ph.log_likelihood(y, build_sticky_model([3, 3, 3])) == pytest.approx(expected, rel=1e-10)


def test_exponentiate_negated_matches_numpy():
    x = np.append(np.linspace(0, EXP_UNDERFLOW, 5000, endpoint=False), np.geomspace(1e-20, 1, 100))
    actual = np.append(x, [EXP_UNDERFLOW, 1e300, np.inf])
    exponentiate_negated.py_func(actual)
    assert_allclose(actual, np.append(np.exp(-x), [0, 0, 0]), rtol=2 * np.finfo(float).eps)


def test_counts_with_hash_collisions_keep_separate_rows():
    y = np.array([5, 5 + 2**20, np.nan, 2**20 - 1, 5, 5 + 2**20, np.nan])
    expected = np.nansum(stats.poisson.logpmf(y, 1000))
    assert ph.log_likelihood(y, build_sticky_model([1000, 1000])) == pytest.approx(
        expected, rel=1e-12
    )


def test_simulate_matches_model_marginals():
    model = ph.Model([1, 4, 9], [[0.7, 0.3, 0], [0.1, 0.5, 0.4], [0.2, 0.2, 0.6]], [0.2, 0, 0.8])
    n, exposure = 20_000, [1, 0.5, 3]
    counts, states = ph.simulate(
        model, 3 * n, exposure=np.tile(exposure, n), series=np.repeat(np.arange(n), 3)
    )
    marginals = np.array(
        [model.initial @ np.linalg.matrix_power(model.transition, t) for t in range(3)]
    )
    oracles.assert_mean(states.reshape(4, -1, 3, 1) == np.arange(3), marginals)
    oracles.assert_mean(counts.values.reshape(4, -1, 3), marginals @ model.rates * exposure)


def test_mean_dwell_and_stationary_match_known_values():
    assert_allclose(ph.mean_dwell(TWO_STATE_MODEL.transition), [10, 5])
    assert_allclose(ph.stationary([[1, 1e-40], [3e-40, 1]]), [0.75, 0.25])
    assert_allclose(ph.stationary(ABSORBING.transition), [0, 1], atol=ROUNDING_TOLERANCE)
    stack = np.random.default_rng(0).dirichlet(np.ones(5), (4, 5))
    assert_allclose(ph.stationary(stack), np.linalg.matrix_power(stack, 500)[:, 0])


@pytest.mark.parametrize(
    ("initial", "expected"),
    [([0, 1, 0], [0.25, 0, 0.75]), ([1, 0, 0], [1, 0, 0]), ([0.5, 0.4, 0.1], [0.6, 0, 0.4])],
)
def test_long_run_shares_follow_the_first_state_when_several_absorb(initial, expected):
    transition = [[1, 0, 0], [0.1, 0.6, 0.3], [0, 0, 1]]
    assert_allclose(ph.stationary(ph.Model([1, 5, 20], transition, initial)), expected, atol=1e-12)
    fixed = {"rates": [None, 5, 20], "transition": transition, "initial": initial}
    fit = ph.fit([1, 0, 2, 1], fixed=fixed, draws=1000)
    assert_allclose(fit.regimes().share, expected, atol=1e-12)


def exercise_every_kernel():
    """Return outputs of each kernel, for both unrolled and generic numbers of states."""
    outputs = [ph.log_likelihood(LAMB, ABSORBING), *ph.smooth_states(TINY_COUNTS, ABSORBING).flat]
    for n_states in 1, 3, 9:
        default = ph.Prior.default(TINY_COUNTS, n_states)
        pinned = ph.Prior(**vars(default) | {"initial": np.eye(n_states)[0]})
        for sampler in "blocked", "single-site":
            fit = ph.fit(TINY_COUNTS, n_states, pinned, sampler, chains=1, draws=5, warmup=0)
            outputs += [*fit.rates.flat]
        model = ph.Model(fit.rates[0, -1], fit.transition[0, -1], default.initial)
        outputs += [*ph.viterbi(TINY_COUNTS, model), *ph.filter_states(TINY_COUNTS, model).flat]
        outputs += [*simulate_counts(model, 9).values]
    noisy = ph.Model([1, 4], family="negative-binomial", chain="changes", extra_noise=0.5)
    outputs += [ph.log_likelihood(TINY_COUNTS, noisy)]
    return outputs


@pytest.mark.slow
def test_no_kernel_indexes_out_of_bounds(tmp_path):
    """Compiled kernels check no bounds, so this compiles them again with checks."""
    code = "from test_recursions import *; print(*exercise_every_kernel())"
    bounds_check_variables = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    environment = os.environ | bounds_check_variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert_allclose(np.array(output.split(), float), exercise_every_kernel())


@pytest.mark.parametrize("extra_noise", [1e-9, 1e-3, 0.2, 0.32, 3.0, 40.0])
def test_negative_binomial_kernels_match_the_family(extra_noise):
    y = np.array([0, 1, 2, 5, 9, 10, 11, 300, 1e4, 1e6])
    rates, log_scale = np.array([0, 1e-9, 0.3, 12, 1e7]), np.linspace(-9, 9, len(y))
    sizes, inputs = compute_sizes(Draws(extra_noise=np.array([extra_noise]))), y[None].copy()
    kernels, constants = np.zeros((1, len(rates), len(y))), np.empty((1, len(y)))
    arguments = rates.reshape(1, -1, 1), sizes, log_scale[None], np.empty(len(y)), kernels
    add_log_kernels(inputs, np.ones_like(inputs), *arguments)
    fill_log_rising_factorials(y, sizes, constants)
    means = rates[:, None] * np.exp(log_scale)
    expected = negative_binomial.compute_log_pmf(y, means, np.array(extra_noise), None)
    actual = (kernels + constants - gammaln(y + 1))[0]
    is_possible = np.isfinite(expected)
    assert np.all(actual[~is_possible] < LOG_ZERO / 2)
    # Terms of up to 1e7 cancel, which leaves a rounding error near 1e-8.
    assert_allclose(actual[is_possible], expected[is_possible], rtol=1e-12, atol=5e-8)
