"""Slow studies of channels, transition terms, binomial counts, fixed values and standard errors."""

from typing import NamedTuple

import markov_oracles
import numpy as np
import oracles
import pytest
from scipy import special, stats

import phmm_helpers as ph
from poisson_hmm.inference.conjugate import channel_gibbs
from poisson_hmm.model import markov_parameters

pytestmark = pytest.mark.slow

N_STEPS, N_FITS, N_RANKS, THIN = 40, 200, 20, 10
TRIALS, SERIES = np.resize([4, 9, 2], N_STEPS), np.arange(N_STEPS) // 25
COVARIATE = stats.zscore(np.sin(np.arange(N_STEPS) ** 2.0))
TIME_INDICES = np.arange(N_STEPS) % 25
ANGLES, TREND = 2 * np.pi * TIME_INDICES / 8, TIME_INDICES / 12 - 1
NEIGHBOURS_ONLY = [[None, None, 0], [None] * 3, [0, None, None]]


class Case(NamedTuple):
    n_states: int
    n_channels: int
    options: dict


CASES = {
    "channels": Case(3, 3, {}),
    "negative binomial channels": Case(2, 2, {"family": "negative-binomial"}),
    "transition covariate": Case(2, 1, {"transition_covariates": "x"}),
    "channels with a transition cycle": Case(2, 2, {"transition_period": 8}),
    "binomial with a trend": Case(2, 1, {"family": "binomial", "trend": True}),
    "fixed values": Case(
        3, 1, {"fixed": {"rates": [0, None, None], "transition": NEIGHBOURS_ONLY}}
    ),
    "all together": Case(
        2,
        2,
        {
            "family": "binomial",
            "transition_covariates": "x",
            "fixed": {"rates": [[0.1, None], None]},
        },
    ),
}


def simulate_from_prior(case, prior, rng):
    """Return the documented priors' parameters by name, and two series with gaps and exposure."""
    options, is_binomial = case.options, case.options.get("family") == "binomial"
    design = np.empty((N_STEPS, 0))
    if "transition_covariates" in options:
        design = COVARIATE[:, None]
    if "transition_period" in options:
        design = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    fixed = dict(options.get("fixed", {}))
    if "rates" in fixed:
        fixed["rates"] = [np.broadcast_to(x, case.n_channels) for x in fixed["rates"]]
    draw = markov_oracles.draw_from_prior(
        prior, 1, case.n_channels, design.shape[1], rng, is_binomial, **fixed
    )
    matrices = markov_oracles.compute_step_matrices(
        draw.transition[0], draw.coefficients[0], design
    )
    path = np.zeros(N_STEPS, int)
    for t in range(N_STEPS):
        path[t] = rng.choice(case.n_states, p=matrices[t, path[t - 1]] if TIME_INDICES[t] else None)
    truth = {
        "rates": draw.rates,
        "transition": draw.transition,
        "transition_coefficients": draw.coefficients,
    }
    rates = draw.rates[0, path]
    if options.get("trend"):
        truth["coefficients"] = rng.normal(size=(1, 1))
        rates = special.expit(special.logit(rates) + truth["coefficients"] * TREND[:, None])
    if options.get("family") == "negative-binomial":
        truth["extra_noise"] = noise = rng.exponential(size=1)
        rates = rng.gamma(noise**-2, rates * noise**2)
    values = (
        rng.binomial(TRIALS[:, None], rates)
        if is_binomial
        else rng.poisson(rates * TRIALS[:, None])
    )
    values = values.astype(float)
    values[3::7, 1:] = np.nan
    if "transition_covariates" not in options:  # which are standardized over the observed rows
        values[4::11] = np.nan
    covariates = {"x": COVARIATE} if "transition_covariates" in options else None
    return truth, ph.Counts(values, None, TRIALS, SERIES, covariates)


def flatten_in_rate_order(arrays, is_exchangeable):
    """Return `arrays` as a matrix (draw, scalar), with exchangeable states sorted by total."""
    rows = []
    for index, rates in enumerate(arrays["rates"]):
        totals = rates.reshape(len(rates), -1).sum(axis=1)
        order = np.argsort(totals) if is_exchangeable else np.arange(len(rates))
        draw = {name: array[index] for name, array in arrays.items()}
        draw["rates"] = rates[order]
        for name in draw.keys() & {"transition", "transition_coefficients"}:
            draw[name] = draw[name][..., order[:, None], order]
        rows.append(np.concatenate([np.ravel(x) for x in draw.values()]))
    return np.array(rows)


def compute_min_calibration_p_value(case):
    """Return the smallest p-value of the tests of rank uniformity, times their number."""
    rng, ranks, is_exchangeable = np.random.default_rng(0), [], "fixed" not in case.options
    prior = ph.Prior.default(None, case.n_states, mean_rate=0.5)
    for seed in range(N_FITS):
        truth, counts = simulate_from_prior(case, prior, rng)
        truth = {name: array for name, array in truth.items() if array.size}
        fit = ph.fit(
            counts,
            case.n_states,
            prior,
            chains=1,
            draws=(N_RANKS - 1) * THIN,
            seed=seed,
            **case.options,
        )
        arrays = vars(fit.ordered[0, ::THIN]) | {"rates": fit.rates[0, ::THIN]}
        draws = flatten_in_rate_order({name: arrays[name] for name in truth}, is_exchangeable)
        is_free = np.ptp(draws, axis=0) > 0
        ranks.append(
            np.where(
                is_free, (draws < flatten_in_rate_order(truth, is_exchangeable)).sum(axis=0), np.nan
            )
        )
    ranks = np.array(ranks)
    p_values = oracles.compute_rank_p_values(
        np.nan_to_num(ranks[:, ~np.isnan(ranks).all(axis=0)]), N_RANKS
    )
    print(f"the smallest of {p_values.size} p-values is {p_values.min():.2g}")
    return p_values.min() * p_values.size


@pytest.mark.parametrize("name", CASES)
def test_posterior_passes_simulation_based_calibration(name):
    assert compute_min_calibration_p_value(CASES[name]) > 10 * oracles.FALSE_POSITIVE_RATE


def test_calibration_rejects_wrong_coefficient_prior(monkeypatch):
    monkeypatch.setattr(markov_parameters, "TRANSITION_COEFFICIENT_SD", 0.75)
    assert (
        compute_min_calibration_p_value(CASES["transition covariate"]) < oracles.FALSE_POSITIVE_RATE
    )


def test_calibration_rejects_missing_channel_counted_as_zero(monkeypatch):
    from_values = channel_gibbs.Observations.channel_counts.func

    def build_without_gaps(observations):
        data = from_values(observations)
        return data._replace(weights=np.ones((1, N_STEPS)))

    monkeypatch.setattr(channel_gibbs.Observations, "channel_counts", property(build_without_gaps))
    assert compute_min_calibration_p_value(CASES["channels"]) < oracles.FALSE_POSITIVE_RATE


def test_wald_intervals_have_nominal_coverage():
    n_fits, covariate = 200, stats.zscore(np.random.default_rng(0).normal(size=1500))
    rates, slopes = np.array([[1, 3], [4, 2.5]]), np.array([[0, 0.8], [-0.5, 0]])
    model = ph.Model(rates, [[0.9, 0.1], [0.2, 0.8]], [1, 0], transition_coefficients={"x": slopes})
    truth = np.array([*rates.ravel(), 0.9, 0.1, 0.2, 0.8, 0.8, -0.5])
    template, tables = ph.Counts(0 * covariate, covariates={"x": covariate}), []
    for seed in range(n_fits):
        counts = ph.simulate(model, template, seed)[0]
        table = ph.maximize_likelihood(counts, 2, restarts=1, transition_covariates="x").summary()
        tables.append(table[~table.index.str.startswith("initial")].to_numpy())
    estimates, errors, low, high = np.transpose(tables, (2, 0, 1))
    coverage, ratios = (
        ((low < truth) & (truth < high)).mean(axis=0),
        errors.mean(0) / estimates.std(0),
    )
    print(f"coverage {coverage.round(3)}; mean standard error over sd {ratios.round(2)}")
    assert np.all(abs(coverage - 0.95) < oracles.MAX_Z_SCORE * np.sqrt(0.95 * 0.05 / n_fits))
    assert np.all(abs(ratios - 1) < oracles.MAX_Z_SCORE / np.sqrt(2 * n_fits))
