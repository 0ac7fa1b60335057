"""The paper's criteria and the verdicts, against direct simulation and the printed values."""

import numpy as np
import pytest
from scipy import stats

import phmm_helpers as ph
from poisson_hmm.model.draws import Draws
from poisson_hmm.paper.criteria import compute_criterion_terms
from poisson_hmm.paper.replication import classify_published_value

LAMB = ph.example("fetal_lamb")


def test_closed_form_criteria_match_simulated_replicates():
    rng = np.random.default_rng(0)
    y, n_repeats = np.array([0, 3, 1, 0]), 200_000
    rates, paths = np.array([[0.2, 2.0], [0.5, 4.0]]), np.array([[0, 1, 1, 0], [0, 1, 0, 0]])
    transition = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.4], [0.4, 0.6]]])
    stationary_weights = np.array([[0.75, 0.25], [0.5, 0.5]])
    draws = Draws(rates=rates, transition=transition, initial=np.array([[1.0, 0], [1, 0]]))
    table = ph.paper.criteria([compute_criterion_terms(ph.Counts(y), draws, paths)])[2]

    weighted_sums = (
        (stationary_weights * rng.poisson(rates, (n_repeats, 2, 2))).sum(axis=-1).reshape(-1, 1)
    )
    path_replicates = rng.poisson(np.take_along_axis(rates, paths, 1), (n_repeats, 2, 4)).reshape(
        -1, 4
    )
    for method, replicates in (1, np.tile(weighted_sums, 4)), (2, path_replicates):
        errors = replicates.mean(axis=0) - y
        quadratic = 10 / 11 * (errors**2).sum() + replicates.var(axis=0).sum()
        # Four standard errors of a variance from 400,000 replicates are about 1%.
        assert table[f"PPQL{method}"] == pytest.approx(quadratic, rel=0.015)
        assert table[f"PPLL{method}"] == pytest.approx(20 / 11 * abs(errors).sum(), rel=0.015)

    log_likelihoods = [
        ph.log_likelihood(y, ph.Model(rates[i], transition[i], [1, 0])) for i in (0, 1)
    ]
    best = np.argmax(log_likelihoods)
    mixture = np.log(stats.poisson.pmf(y[:, None], rates[best]) @ stationary_weights[best]).sum()
    assert table["DIC"] == pytest.approx(-4 * np.mean(log_likelihoods) + 2 * mixture)
    assert table["BIC"] == pytest.approx(-2 * max(log_likelihoods) + 4 * np.log(4))


@pytest.mark.parametrize(
    ("quantity", "published", "feasible_range", "expected"),
    [
        ("lambda1", "2.41", (-np.inf, np.inf), "agrees"),
        ("lambda1", "2.42", (-np.inf, np.inf), "near"),
        ("AIC", "2.42", (-np.inf, np.inf), "agrees"),
        ("AIC", "2.44", (-np.inf, np.inf), "near"),
        ("AIC", "2.44", (-np.inf, 2.41), "unreachable"),
        ("AIC", "1.98", (2.1, np.inf), "unreachable"),
        ("AIC", "2.50", (-np.inf, np.inf), "differs"),
    ],
)
def test_classify_published_value_returns_expected_verdict(
    quantity, published, feasible_range, expected
):
    assert classify_published_value(quantity, published, 2.2, 2.401, feasible_range) == expected


def test_reruns_are_distinct_and_reproducible_by_seed():
    first, second = (ph.paper.rerun(LAMB, 2, 3, seed=5) for _ in range(2))
    assert first == second
    assert len({run.means["lambda2"] for run in first}) == 3


def test_as_mixture_changes_ppql1_winner():
    terms = [ph.paper.terms_of(ph.fit(LAMB, k, ph.Prior.paper(k), draws=5000)) for k in (2, 3)]
    assert ph.paper.winners(ph.paper.criteria(terms))["PPQL1"] == 3
    assert ph.paper.winners(ph.paper.criteria(terms, as_mixture=True))["PPQL1"] == 2


def test_criteria_reject_missing_counts():
    with pytest.raises(ValueError, match="missing counts"):
        ph.paper.criteria([ph.fit([1, None, 3], 2, draws=10)])
