"""Geweke's (2004) joint-distribution test of the samplers, and simulation-based calibration.

Draw parameters, states and counts from the model. A correct sweep leaves that joint distribution
invariant, and so does redrawing the counts. Many short independent chains of those two steps
are compared with independent draws, so that the standard errors need no autocorrelation estimate.
"""

import math

import numpy as np
import oracles
import pytest
from examples import TINY_COUNTS, build_asymmetric_prior
from scipy import stats

import phmm_helpers as ph
from poisson_hmm.inference.conjugate.chains import select_distributions
from poisson_hmm.inference.kernel_inputs import pack_target
from poisson_hmm.kernels import gibbs, label_switching, records
from poisson_hmm.kernels.poisson import compute_log_joint
from poisson_hmm.kernels.records import PackedCounts

N_CHAINS, N_ROUNDS, N_REFERENCE = 3000, 6, 100_000
PRIORS = {
    "pinned": build_asymmetric_prior([1, 0, 0]),
    "free": build_asymmetric_prior([0.6, 0.1, 0.3]),
    "partly ruled out": build_asymmetric_prior([0.5, 0, 0.5]),
    "two states, pinned last": build_asymmetric_prior([0, 1]),
    "exchangeable": ph.Prior.default([2], 3),
    "five states": ph.Prior(np.arange(1, 6), np.ones(5), np.eye(5) + 0.5, np.arange(1, 6) / 15),
}


def run_blocked(target, rates, transition, rng, workspace, label_moves=False):
    state = rates[None], transition[None], rng, workspace
    gibbs.sweep_particles(target, label_moves, 2, *state)


def run_with_label_moves(*arguments):
    run_blocked(*arguments, label_moves=True)


def run_single_site(target, rates, transition, rng, workspace):
    output = gibbs.DrawBuffer(rates[None], transition[None], np.empty((0, 0), np.uint8))
    gibbs.run_single_site_chain(target, 2, rates, transition, rng, workspace, output)


def compute_features(y, rates, transition):
    """Return bounded test functions of the parameters, alone and multiplied by the counts `y`."""
    bounded_rates, y = rates / (1 + rates), np.nan_to_num(y / (1 + y))
    is_sorted = np.all(np.diff(rates) > 0, axis=1, keepdims=True)
    parameters = np.hstack(
        [bounded_rates, bounded_rates**2, is_sorted, transition.reshape(len(y), -1)]
    )
    cross_terms = (bounded_rates - bounded_rates.mean(axis=1, keepdims=True))[:, :, None] * (
        y[:, None] - 0.5
    )
    return np.hstack([parameters, cross_terms.reshape(len(y), -1)])


def compute_max_z_score(sweep, prior):
    """Return the largest z-score between feature means under `sweep` and under the model."""
    rng = np.random.default_rng(0)

    def draw_from_model(n):
        parameters = oracles.draw_parameters(prior, n, rng)
        return *parameters, oracles.draw_counts(TINY_COUNTS, prior.initial, *parameters, rng)

    *parameters, (y, _) = draw_from_model(N_REFERENCE)
    reference = compute_features(y, *parameters)
    rates, transition, _ = draw_from_model(N_CHAINS)
    exposure, row = (
        TINY_COUNTS.exposure * ~np.isnan(TINY_COUNTS.values),
        np.arange(len(TINY_COUNTS), dtype=np.uint32),
    )
    data = PackedCounts(
        np.zeros(len(row)), exposure, np.zeros(len(row)), row, TINY_COUNTS.bounds.copy()
    )
    workspace, target, chain_means = (
        records.allocate_workspace(data, prior.n_states),
        pack_target(data, prior),
        0,
    )
    for _ in range(N_ROUNDS):
        y, states = oracles.draw_counts(TINY_COUNTS, prior.initial, rates, transition, rng)
        for i, values in enumerate(np.nan_to_num(y)):
            data.y[:], workspace.path[:] = values, states[i]
            sweep(target, rates[i], transition[i], rng, workspace)
        chain_means += compute_features(y, rates, transition) / N_ROUNDS
    error = np.sqrt(chain_means.var(axis=0) / N_CHAINS + reference.var(axis=0) / N_REFERENCE)
    return abs((chain_means.mean(axis=0) - reference.mean(axis=0)) / error).max()


@pytest.mark.parametrize("sweep", [run_blocked, run_with_label_moves, run_single_site])
@pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)
def test_sweeps_preserve_the_joint_distribution(sweep, prior):
    assert compute_max_z_score(sweep, prior) < oracles.MAX_Z_SCORE


def replace_data(target, **changes):
    return target._replace(data=target.data._replace(**changes))


def join_series(target):
    return replace_data(target, bounds=target.data.bounds[[0, -1]])


def treat_missing_as_zero(target):
    return replace_data(target, exposure=TINY_COUNTS.exposure.copy())


def ignore_exposure(target):
    return replace_data(target, exposure=np.sign(target.data.exposure))


def ignore_initial(target):
    return target._replace(initial=np.full(len(target.initial), 1 / len(target.initial)))


def transpose_concentration(target):
    transposed = target.prior.concentration.T.copy()
    return target._replace(prior=target.prior._replace(concentration=transposed))


@pytest.mark.parametrize("sweep", [run_with_label_moves, run_single_site])
@pytest.mark.parametrize(
    "fault",
    [join_series, treat_missing_as_zero, ignore_exposure, ignore_initial, transpose_concentration],
)
def test_geweke_rejects_broken_sweep(sweep, fault):
    def run_broken_sweep(target, *arguments):
        sweep(fault(target), *arguments)

    assert compute_max_z_score(run_broken_sweep, PRIORS["pinned"]) > oracles.MAX_Z_SCORE


def make_label_sweep(accept):
    """Return a sweep that uses the library's label proposal, with the log acceptance ratio
    `accept(target, statistics, proposal)`.
    """

    def sweep(target, rates, transition, rng, workspace):
        gibbs.redraw_path(target.data, target.initial, rates, transition, rng, workspace)
        statistics, pinned, proposal = workspace.statistics, workspace.pinned, workspace.proposal
        label_switching._fill_pinned_statistics(target.data, target.initial, workspace.path, pinned)
        label_switching._propose_permutation(statistics, pinned, rng, proposal)
        chosen = (
            proposal
            if math.log(rng.random()) < accept(target, statistics, proposal)
            else statistics
        )
        gibbs.draw_posterior_batch(
            select_distributions(target.prior, None), chosen, rng, rates[None], transition[None]
        )

    return sweep


def accept_by_metropolis_ratio(target, statistics, proposal):
    prior_and_initial = target.prior, target.initial
    return compute_log_joint(*prior_and_initial, proposal) - compute_log_joint(
        *prior_and_initial, statistics
    )


def accept_always(target, statistics, proposal):
    return 0


def accept_only_increases(target, statistics, proposal):
    return 0 if accept_by_metropolis_ratio(target, statistics, proposal) > 0 else -np.inf


def accept_ignoring_initial(target, statistics, proposal):
    return accept_by_metropolis_ratio(ignore_initial(target), statistics, proposal)


@pytest.mark.parametrize(
    ("accept", "name"),
    [
        (accept_by_metropolis_ratio, "pinned"),
        (accept_always, "free"),
        (accept_only_increases, "pinned"),
        (accept_ignoring_initial, "free"),
    ],
)
def test_geweke_accepts_only_the_metropolis_label_move(accept, name):
    passed = compute_max_z_score(make_label_sweep(accept), PRIORS[name]) < oracles.MAX_Z_SCORE
    assert passed == (accept is accept_by_metropolis_ratio)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["blocked", "single-site"])
@pytest.mark.parametrize("name", ["pinned", "free"])
def test_simulation_based_calibration(sampler, name):
    """The truth has a uniform rank among the ordered draws of a whole fit (Talts et al. 2018)."""
    n_fits, n_ranks, thin = 1000, 20, 100
    prior, rng = PRIORS[name], np.random.default_rng(0)
    exposure, series = rng.uniform(0.5, 2, 40), np.repeat(["a", "b"], [25, 15])
    template = ph.Counts(np.where(np.arange(40) % 9 == 4, np.nan, 0), None, exposure, series)
    rates, transition = oracles.draw_parameters(prior, n_fits, rng)
    values, _ = oracles.draw_counts(template, prior.initial, rates, transition, rng)
    ranks = []
    for i, order in enumerate(np.argsort(rates)):
        counts = ph.Counts(values[i], None, exposure, series)
        fit = ph.fit(counts, 3, prior, sampler, chains=1, draws=(n_ranks - 1) * thin, seed=i)
        truth = np.append(rates[i, order], transition[i][np.ix_(order, order)])
        draws = np.hstack([fit.rates[0], fit.transition[0].reshape(-1, 9)])[::thin]
        ranks.append((draws < truth).sum(axis=0))
    p_values = [
        stats.chisquare(np.bincount(column, minlength=n_ranks)).pvalue
        for column in np.transpose(ranks)
    ]
    print(f"{sampler}, {name}: the smallest of {len(p_values)} p-values is {min(p_values):.3f}")
    assert min(p_values) > oracles.FALSE_POSITIVE_RATE
