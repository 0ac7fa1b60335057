"""Simulation-based calibration (Talts et al. 2018) of the structural sampler, given the spec."""

from dataclasses import replace

import numpy as np
import oracles
import pandas as pd
import pytest
import structural_oracles as dense
from scipy import stats

import phmm_helpers as ph
from poisson_hmm.inference.sampling import run_chains
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.events import Event
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.structure import Structure
from poisson_hmm.model.terms import Cycle

pytestmark = pytest.mark.slow

N_STEPS, N_RANKS, THIN = 36, 20, 5
MAX_LOG_MEAN = 20  # rejecting a replicate by its counts alone leaves the ranks uniform
TEMPLATE = ph.Counts(
    np.where(np.arange(N_STEPS) % 11 == 4, np.nan, 0), exposure=np.resize([1, 0.5, 2], N_STEPS)
)
BASELINE = replace(
    Baseline.build_flat(TEMPLATE), trend=True, cycles=(Cycle(4.0, (1, 2)),), events=(Event(20, 24),)
)


def simulate_replicates(spec, n_replicates):
    """Return pairs of true parameters and counts, drawn from the prior of `spec`."""
    rng, replicates = np.random.default_rng(0), []
    while len(replicates) < n_replicates:
        parameters, log_means = dense.simulate_from_prior(TEMPLATE, spec, rng)
        values = rng.poisson(np.exp(np.minimum(log_means, MAX_LOG_MEAN + 1))) + TEMPLATE.values
        if np.nanmax(values) < np.exp(MAX_LOG_MEAN):
            replicates.append((parameters, TEMPLATE.with_values(values)))
    return replicates


def build_spec_and_prior(mean_rate, has_drift, is_calm=False):
    prior = ph.Prior.default(None, 1, mean_rate=mean_rate)
    structure = Structure((np.log(mean_rate), 1.3), has_drift=has_drift, is_calm=is_calm)
    return ModelSpec(chain="structural", baseline=BASELINE, structure=structure), prior


def compute_p_values(spec, prior, replicates):
    """Return the smallest p-value of the mean and the variance of the ranks, by parameter."""
    ranks, options = [], SamplerOptions(chains=1, draws=(N_RANKS - 1) * THIN)
    for seed, (parameters, counts) in enumerate(replicates):
        mode = Candidate.from_spec(counts, spec).maximize_parameters(4)
        draws = vars(run_chains(counts, mode.to_spec(), prior, options, seed).ordered[0, ::THIN])
        ranks.append(np.hstack([(draws[name] < x).sum(axis=0) for name, x in parameters.items()]))
    centred, uniform = (x - (N_RANKS - 1) / 2 for x in (np.array(ranks), np.arange(N_RANKS)))
    scores = [
        ((centred**power).mean(axis=0) - (uniform**power).mean()) / (uniform**power).std()
        for power in (1, 2)
    ]
    z_scores = np.array(scores) * np.sqrt(len(ranks))
    names = [name for name, x in parameters.items() for _ in range(np.size(x))]
    p_values = pd.Series(2 * stats.norm.sf(abs(z_scores).max(axis=0))).groupby(names).min()
    print(p_values.to_string(float_format="{:.2g}".format))
    return p_values


@pytest.mark.parametrize("mean_rate", [2, 200])
def test_static_posterior_passes_calibration(mean_rate):
    spec, prior = build_spec_and_prior(mean_rate, has_drift=False)
    p_values = compute_p_values(spec, prior, simulate_replicates(spec, 200))
    assert p_values.min() > oracles.FALSE_POSITIVE_RATE


TRANSIENT_BIAS = pytest.mark.xfail(
    strict=True, reason="the mean rank of `transient_sd` is about 0.45 of the range; expected 0.5"
)


@pytest.mark.parametrize("mean_rate", [2, pytest.param(200, marks=TRANSIENT_BIAS)])
def test_calm_drift_posterior_passes_calibration(mean_rate):
    spec, prior = build_spec_and_prior(mean_rate, has_drift=True, is_calm=True)
    p_values = compute_p_values(spec, prior, simulate_replicates(spec, 200))
    assert p_values.min() > oracles.FALSE_POSITIVE_RATE


@pytest.fixture(scope="module", params=[2, 200])
def drift_p_values(request):
    spec, prior = build_spec_and_prior(request.param, has_drift=True)
    return compute_p_values(spec, prior, simulate_replicates(spec, 200))


def test_drift_posterior_passes_calibration(drift_p_values):
    assert drift_p_values.drop("transient_sd").min() > oracles.FALSE_POSITIVE_RATE


@pytest.mark.xfail(
    strict=True, reason="the shock multipliers are fixed at the mode, so the interval is too narrow"
)
def test_transient_sd_passes_calibration(drift_p_values):
    assert drift_p_values["transient_sd"] > oracles.FALSE_POSITIVE_RATE


def test_calibration_rejects_sampler_with_wrong_prior_variance(monkeypatch):
    spec, prior = build_spec_and_prior(200, has_drift=False)
    replicates, build_specs = simulate_replicates(spec, 200), Structure.build_parameter_specs
    monkeypatch.setattr(
        Structure,
        "build_parameter_specs",
        lambda *arguments: tuple(replace(x, sd=x.sd / 2) for x in build_specs(*arguments)),
    )
    assert compute_p_values(spec, prior, replicates).min() < oracles.FALSE_POSITIVE_RATE
