"""The structural posterior and evidence, given the spec, against quadrature over the prior."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
import structural_oracles as dense
from scipy import special, stats

import phmm_helpers as ph
from poisson_hmm.analysis import selection
from poisson_hmm.inference.sampling import run_chains
from poisson_hmm.inference.structural import candidate
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.structural.regression import Regression
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.mixture import CountMixture
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.structure import Structure, compute_intercept_prior


def fit_given_spec(counts, has_drift):
    """Return the fit of a model with a trend and no events, and the approximation at its mode."""
    prior, baseline = ph.Prior.default(counts, 1), replace(Baseline.build_flat(counts), trend=True)
    structure = Structure(compute_intercept_prior(counts, prior), has_drift=has_drift)
    spec = ModelSpec(chain="structural", baseline=baseline, structure=structure)
    mode = Candidate.from_spec(counts, spec).maximize_parameters(4)
    return run_chains(counts, mode.to_spec(), prior, SamplerOptions(draws=1000)), mode.approximation


@pytest.mark.parametrize(
    ("values", "tolerance"),
    [
        pytest.param([0, 1, 0, np.nan, 0, 3, 0, 1], 0.1, id="sparse"),
        pytest.param([12, 5, 27, 14, np.nan, 8, 19, 6], 0.05, id="moderate"),
        pytest.param(1e9 * np.array([1, 1.125, 0.875, 1.25, 1, 1.0625]), 0.01, id="large"),
    ],
)
def test_static_evidence_and_noise_match_poisson_quadrature(values, tolerance):
    counts = ph.Counts(values)
    fit = fit_given_spec(counts, has_drift=False)[0]
    (mean,), (sd,) = dense.get_theta_prior(fit.spec)
    grid, spacing = np.linspace(mean - 4 * sd, mean + 2.5 * sd, 60, retstep=True)
    # Below a log sd of -7 the likelihood is flat or negligible, and the covariance near singular.
    models = (dense.DenseModel(counts, fit.spec, [x]) for x in grid.clip(-7))
    log_joints = stats.norm.logpdf(grid, mean, sd) + [
        dense.integrate_poisson_likelihood(counts.values, x.mean, x.compute_covariance(), 2**9)
        for x in models
    ]
    expected = special.logsumexp(log_joints) + np.log(spacing)
    oracles.assert_evidence_close(ph.log_evidence(fit), expected, tolerance)
    expected_mean = special.softmax(log_joints) @ grid
    oracles.assert_mean(np.log(fit.ordered.noise_sd), expected_mean, 2 * tolerance)


def test_drift_posterior_matches_importance_sampling_from_the_prior():
    """Both use the same sites, so this isolates the sampler from expectation propagation."""
    rng = np.random.default_rng(0)
    counts = ph.Counts(rng.poisson(200 * np.exp(rng.normal(0, 0.08, 30).cumsum())))
    fit, approximation = fit_given_spec(counts, has_drift=True)
    mean, sd = dense.get_theta_prior(fit.spec)
    z_scores = stats.norm.ppf(stats.qmc.Sobol(len(mean), rng=0).random(2**15))
    regression = Regression(approximation.design, approximation.sites, mean + sd * z_scores)
    weights = special.softmax(regression.log_likelihood)
    error = np.sqrt(weights @ weights)  # of a standardised mean

    expected = special.logsumexp(regression.log_likelihood) - np.log(len(weights))
    expected += approximation.log_correction
    oracles.assert_evidence_close(ph.log_evidence(fit), expected, oracles.MAX_Z_SCORE * error)
    for name, values in regression.parameters.items():
        if name != "rates":
            log_values, log_draws = np.log(values), np.log(vars(fit.ordered)[name])
            centre = weights @ log_values
            standardised = (log_draws - centre) / np.sqrt(weights @ (log_values - centre) ** 2)
            oracles.assert_mean(standardised, 0, 2 * error)
            oracles.assert_mean(standardised**2, 1, 4 * error)


@pytest.fixture(scope="module")
def drifting_counts():
    rng = np.random.default_rng(0)
    means = 200 * np.exp(rng.normal(0, 0.05, 120).cumsum())
    means[70:] *= 3
    return ph.Counts(rng.poisson(means))


@pytest.mark.parametrize(("thorough", "target_size"), [(False, 40), (True, 400)])
def test_select_samples_to_the_target_effective_size(
    drifting_counts, thorough, target_size, tmp_path
):
    fit = ph.select(drifting_counts, chain="structural", thorough=thorough).best
    assert fit.converged
    assert target_size <= fit.settings.effective_size < 3 * target_size
    # Adjacent copies make the usual estimate of the effective sample size agree with the weights'.
    ess = fit.summary().ess_bulk["level_sd"]
    assert 1 / 4 < ess / fit.settings.effective_size < 4
    fit.save(tmp_path / "fit.npz")
    loaded = ph.load_fit(tmp_path / "fit.npz")
    assert (loaded.settings, loaded.spec) == (fit.settings, fit.spec)


def test_fit_warns_if_max_sweeps_stops_the_importance_sample(drifting_counts):
    with pytest.warns(ph.ConvergenceWarning, match="effective size of .* at least 400"):
        fit = ph.fit(drifting_counts, chain="structural", max_sweeps=6)
    assert fit.settings.effective_size <= 4 * 6
    assert not ph.log_evidence(fit).reliable


def test_calm_fit_allows_a_disturbance_in_other_counts(drifting_counts):
    """A trailing gap changes nothing, so both sets of counts must give the same forecast."""
    fit = ph.fit(drifting_counts, chain="structural", draws=10)
    assert fit.spec.structure.is_calm
    values = drifting_counts.values * np.repeat([1, 5], [117, 3])
    plain, padded = (ph.Counts(np.append(values, gap)) for gap in ([], [np.nan]))
    expected = ph.forecast(fit, 1, counts=padded).mean[0]
    assert ph.forecast(fit, 2, counts=plain).mean[1] == pytest.approx(expected, rel=0.15)


def test_search_stops_early_only_if_that_keeps_the_answer(monkeypatch):
    rng = np.random.default_rng(0)
    counts = ph.Counts(rng.poisson(np.array([1000, 2000])[(rng.random(500) < 0.08).cumsum() % 2]))
    early = ph.select(counts, thorough=False)
    monkeypatch.setattr(selection, "MAX_GAIN_PER_EVENT", np.inf)
    complete = ph.select(counts, thorough=False)
    assert early.best.name == complete.best.name == "2-state HMM"
    assert len(early.table) < len(complete.table)


def test_search_finds_the_same_model_without_its_cache(drifting_counts, monkeypatch):
    expected = ph.fit(drifting_counts, chain="structural", draws=10).spec
    monkeypatch.setattr(candidate, "MAX_CACHED_CELLS", 1)
    spec = ph.fit(drifting_counts, chain="structural", draws=10).spec
    assert spec == expected
    assert spec.structure.theta == pytest.approx(expected.structure.theta, abs=0.1)


@pytest.mark.parametrize("level", [0.01, 3, 1e3, 1e9])
def test_merged_mixture_keeps_its_distribution(level):
    """The mixture has two distant modes, and a few components that are five times as wide."""
    rng, shape = np.random.default_rng(0), (3, 2000)
    means = level * np.exp(rng.normal(0, 0.2, shape) - 6 * (rng.random(shape) < 0.2))
    mean_cv = rng.uniform(0.08, 0.12, shape) * np.where(rng.random(shape) < 0.03, 5, 1)
    mixture = CountMixture(rng.dirichlet(np.ones(shape[1]), 3), means, mean_cv=mean_cv)
    merged = mixture.merge_components()
    assert merged.means.shape[1] < shape[1] / 10
    assert merged.mean == pytest.approx(mixture.mean)
    assert merged.variance == pytest.approx(mixture.variance)
    for probability in 0.001, 0.025, 0.5, 0.975, 0.999:
        values, tail = mixture.quantile(probability), min(probability, 1 - probability)
        assert merged.cdf(values) == pytest.approx(mixture.cdf(values), abs=2e-4 + 0.01 * tail)
