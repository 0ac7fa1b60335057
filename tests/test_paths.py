"""Every family and discrete-state chain, against enumeration of all paths."""

from types import SimpleNamespace

import numpy as np
import oracles
import path_oracles as exact
import pytest
from examples import FAMILIES, TWO_STATE_MODEL
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import phmm_helpers as ph
from poisson_hmm.inference.arviz_export import compute_pointwise_log_likelihood
from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import compute_one_step_probabilities
from poisson_hmm.inference.spec_resolution import resolve_spec
from poisson_hmm.model.options import ModelOptions
from poisson_hmm.model.sampler_options import MARGINALIZED_SAMPLER, SamplerSettings

pytestmark = pytest.mark.filterwarnings("error", "ignore::phmm_helpers.ConvergenceWarning")

CHAINS = {
    "markov": {
        "transition": [[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0, 0.5, 0.5]],
        "initial": [0.5, 0.2, 0.3],
    },
    "independent": {"shares": [0.5, 0.2, 0.3]},
    "changes": {},
}
VALUES, SERIES = [0, 4, np.nan, 6, 2, 0, 0, 7], list("aaaabbbb")
EXPOSURE = np.array([1, 0.5, 1, 2, 1.5, 3, 3, 0.7])
COUNTS = ph.Counts(VALUES, exposure=EXPOSURE, series=SERIES)

parametrize_families = pytest.mark.parametrize("family", FAMILIES)
parametrize_chains = pytest.mark.parametrize("chain", CHAINS)
parametrize_recurrent_chains = pytest.mark.parametrize("chain", ["markov", "independent"])


def build_model(family, chain):
    return ph.Model([0.5, 2, 6], family=family, chain=chain, **FAMILIES[family], **CHAINS[chain])


NEGATIVE_BINOMIAL_PARAMETERS = {
    "family": "negative-binomial",
    "extra_noise": 0.5,
    **vars(TWO_STATE_MODEL.draws[0]),
}


@pytest.mark.parametrize(
    ("model", "exposure", "expected"),
    [
        (ph.Model(**NEGATIVE_BINOMIAL_PARAMETERS), None, -15.677377),
        (ph.Model(**NEGATIVE_BINOMIAL_PARAMETERS), [1, 0.5, 2, 2, 1], -12.608821),
        (ph.Model([1, 5], chain="changes"), None, -17.000687),
    ],
)
def test_log_likelihood_matches_known_values(model, exposure, expected):
    counts = ph.Counts([2, 0, 9, 14, 3], exposure=exposure)
    assert ph.log_likelihood(counts, model) == pytest.approx(expected, abs=1e-6)
    assert exact.enumerate_paths(counts, model).log_likelihood == pytest.approx(expected, abs=1e-6)


@parametrize_families
@parametrize_chains
def test_likelihood_smoother_and_viterbi_match_enumeration(family, chain):
    model = build_model(family, chain)
    reference = exact.enumerate_paths(COUNTS, model)
    assert ph.log_likelihood(COUNTS, model) == pytest.approx(reference.log_likelihood)
    assert_allclose(ph.smooth_states(COUNTS, model), reference.smoothed, atol=1e-12)
    assert_array_equal(ph.viterbi(COUNTS, model), reference.paths[reference.probabilities.argmax()])


@parametrize_families
@parametrize_chains
def test_pointwise_log_likelihood_matches_leave_one_out_enumeration(family, chain):
    model = build_model(family, chain)
    expected = exact.compute_leave_one_out(
        COUNTS, lambda y: exact.enumerate_paths(COUNTS, model, values=y).log_likelihood
    )
    assert_allclose(
        compute_pointwise_log_likelihood(Observations(COUNTS, model.spec), model.draws)[0], expected
    )


def assert_path_frequencies(paths, all_paths, probabilities):
    """Assert by a chi-square test that `paths` follow `probabilities`. Rare paths are pooled."""
    base_3_weights = 3 ** np.arange(paths.shape[1])[::-1]
    assert_array_equal(all_paths @ base_3_weights, np.arange(len(all_paths)))
    observed = np.bincount(paths @ base_3_weights, minlength=len(probabilities))
    expected = probabilities * len(paths)
    assert not observed[probabilities == 0].any()
    bins = np.minimum(expected.cumsum() // 30, len(paths) // 30 - 2).astype(int)
    observed, expected = np.bincount(bins, observed), np.bincount(bins, expected)
    assert (
        stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue
        > oracles.FALSE_POSITIVE_RATE
    )


@parametrize_families
@parametrize_chains
def test_sampled_paths_match_posterior_and_prior_probabilities(family, chain):
    model, rng = build_model(family, chain), np.random.default_rng(0)
    observations, draws = Observations(COUNTS, model.spec), model.draws.repeat_each(3000)
    reference = exact.enumerate_paths(COUNTS, model)
    assert_path_frequencies(
        get_latent_model(model.spec).draw_paths(observations, draws, rng), *reference[:2]
    )
    prior_reference = exact.enumerate_paths(COUNTS, model, values=np.full(8, np.nan))
    assert_path_frequencies(
        get_latent_model(model.spec).simulate_paths(observations, draws, rng)[0],
        *prior_reference[:2],
    )


@parametrize_families
@parametrize_recurrent_chains
def test_filter_and_one_step_predictive_match_enumeration(family, chain):
    model = build_model(family, chain)
    prefix_enumerations = [
        exact.enumerate_paths(COUNTS, model, values=np.where(np.arange(8) < t, VALUES, np.nan))
        for t in range(9)
    ]
    filtered = [enumeration.smoothed[t] for t, enumeration in enumerate(prefix_enumerations[1:])]
    assert_allclose(ph.filter_states(COUNTS, model), filtered, atol=1e-12)
    log_predictive = (
        np.diff([enumeration.log_likelihood for enumeration in prefix_enumerations])
        + 0 * COUNTS.values
    )
    assert_allclose(
        compute_one_step_probabilities(Observations(COUNTS, model.spec), model.draws)[1],
        log_predictive,
    )


@parametrize_families
@parametrize_recurrent_chains
def test_forecast_and_total_match_enumeration(family, chain):
    model, past, support = build_model(family, chain), [0, 4, 6], np.arange(400)
    forecast = ph.forecast(model, 2, counts=past, exposure=[2, 0.5])
    reference = exact.enumerate_paths(ph.Counts([*past, None, None]), model)
    means = model.rates[reference.paths[:, 3:]] * [2, 0.5]
    pmf_by_path = np.exp(exact.compute_log_pmf(model, support, means[..., None]))
    pmf = np.tensordot(reference.probabilities, pmf_by_path, 1)
    assert_allclose(forecast.pmf(support[:20]), pmf[:, :20])
    assert_allclose(forecast.cdf(support[:20]), pmf.cumsum(axis=1)[:, :20])
    assert_allclose(forecast.mean, pmf @ support)
    assert_array_equal(forecast.quantile(0.9), (pmf.cumsum(axis=1) < 0.9).sum(axis=1))
    total_cdf = reference.probabilities @ [
        np.convolve(*steps)[:20].cumsum() for steps in pmf_by_path
    ]
    draws = forecast.total().draws.reshape(4, -1, 1)
    oracles.assert_mean(draws <= [0, 3, 10, 19], total_cdf[[0, 3, 10, 19]])


@parametrize_families
def test_change_point_forecast_allows_for_new_change(family):
    model = ph.Model([900, 300], family=family, chain="changes", **FAMILIES[family])
    constant_model = ph.Model([300], [[1]], [1], family=family, **FAMILIES[family])
    counts = np.concatenate(
        [ph.simulate(constant_model, 30)[0].values * 3, ph.simulate(constant_model, 30)[0].values]
    )
    change_forecast, constant_forecast = (
        ph.forecast(candidate, 30, counts=counts) for candidate in (model, constant_model)
    )
    assert_allclose(change_forecast.mean, constant_forecast.mean, rtol=0.1)
    assert change_forecast.quantile(0.99)[-1] > 1.2 * constant_forecast.quantile(0.99)[-1]
    total = change_forecast.total()
    oracles.assert_mean(total.draws.reshape(4, -1), total.mean)


def build_single_draw_fit(counts, **options):
    """Return a two-state `Fit` whose posterior sample is one random draw."""
    mode_finder = ModeFinder(counts, ph.Prior.default, rng := np.random.default_rng(0))
    posterior = mode_finder.build_posterior(resolve_spec(mode_finder, 2, ModelOptions(**options)))
    draws = posterior.to_draws(rng.normal(0, 0.5, (1, posterior.n_parameters)))
    settings = SamplerSettings(MARGINALIZED_SAMPLER, False, 0, 1, 0)
    return ph.Fit(counts, posterior.spec, posterior.prior, settings, draws[None])


@parametrize_families
@parametrize_chains
def test_baseline_terms_multiply_mean_as_documented(family, chain):
    rain, sky = np.array([3, 1, 4, 1, 5, 9, 2, 6.0]), np.array(list("xyxxyyxy"))
    counts = ph.Counts(
        VALUES, [1, 2, 3, 4, 3, 4, 5, 6], EXPOSURE, SERIES, {"rain": rain, "sky": sky}
    )
    terms = {"trend": True, "period": 3, "harmonics": 1, "interventions": 5, "series_levels": True}
    fit = build_single_draw_fit(counts, family=family, chain=chain, **terms)
    draw = SimpleNamespace(**vars(fit.select_draws(1)[0]))
    time_index, is_observed = np.array([0, 1, 2, 3, 2, 3, 4, 5]), ~np.isnan(VALUES)
    angle = 2 * np.pi * time_index / 3
    scaled = (rain - rain[is_observed].mean()) / rain[is_observed].std()
    columns = [
        time_index / 2.5 - 1,
        np.cos(angle),
        np.sin(angle),
        scaled,
        sky == "y",
        time_index >= 4,
    ]
    scale = np.exp(draw.coefficients @ columns + draw.series_levels.repeat(4))
    reference = exact.enumerate_paths(counts, draw, scale)
    assert ph.log_likelihood(counts, fit) == pytest.approx(reference.log_likelihood)
    assert_allclose(fit.state_probabilities(), reference.smoothed, atol=1e-12)
    assert draw.series_levels.sum() == pytest.approx(0, abs=1e-12)
    trend, _, _, rain_coefficient, sky_coefficient, step = draw.coefficients
    expected_log_ratios = {
        "trend": trend / 2.5,
        "rain": rain_coefficient / rain[is_observed].std(),
        "sky=y": sky_coefficient,
        "5": step,
    }
    assert_allclose(
        np.log(fit.effects().ratio[list(expected_log_ratios)]), list(expected_log_ratios.values())
    )
