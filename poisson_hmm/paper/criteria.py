"""The paper's eight model selection criteria, defined to reproduce its published values.

The predictive means and variances have closed forms given a draw, so nothing is simulated.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp, softmax

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.conjugate.chains import iterate_paths
from poisson_hmm.inference.conjugate.likelihood import compute_plain_log_likelihoods
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.kernel_inputs import pack_counts
from poisson_hmm.inference.maximum_likelihood import compute_information_criteria
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.limits import InputError
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.markov import stationary
from poisson_hmm.model.mixture import CountMixture

CRITERIA = ("AIC", "BIC", "DIC", "Post", "PPQL1", "PPQL2", "PPLL1", "PPLL2")
LOSS_WEIGHT = 10.0
N_PAPER_DRAWS = 10_000  # retained from the paper's single chain
MAX_PATH_STEPS = 50_000_000  # summed over all the paths in memory
_BLOCK_SIZE = 250  # draws per block, to fit in the CPU cache


@dataclass(frozen=True)
class CriterionTerms:
    """Statistics of one model's draws for the criteria. Pairs are (method 1, method 2).

    Method 1 predicts every count by sum_k pi_k Y_k, with pi the stationary distribution and each
    Y_k Poisson. Method 2 predicts count t by a Poisson with the rate of that draw's state at t.
    """

    n_states: int
    n_observed: int
    best_log_likelihood: float
    mean_deviance: float
    mixture_deviance: float  # of an independent mixture with weights pi, at the best draw
    log_mean_likelihood: float
    squared_error: tuple[float, float]
    absolute_error: tuple[float, float]
    variance: tuple[float, float]
    mixture_variance: float  # method 1's, had it drawn one Y_k with probability pi_k


def _compute_path_rate_moments(rates: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Return the mean over draws of the rate at each time and of its square, shape (2, n_times).

    `rates` is (n_draws, n_states) and `paths` is (n_draws, n_times). Each total starts at the rate
    of state 0, and each draw in state k adds the difference. As a matrix product, that is much
    faster than indexing each draw's rate.
    """
    powers = np.array([rates, rates**2])
    totals = np.repeat(powers[..., 0].sum(axis=1, keepdims=True), paths.shape[1], axis=1)
    for start in range(0, len(rates), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        for k in range(1, rates.shape[1]):
            difference = powers[:, block, k] - powers[:, block, 0]
            totals += difference @ (paths[block] == k).astype(float)
    return totals / len(rates)


def compute_criterion_terms(counts: Counts, draws: Draws, paths: np.ndarray) -> CriterionTerms:
    """Return the criterion terms of flat `draws` and their `paths`, shape (n_draws, n_times)."""
    y, rates = counts.values, draws.rates
    draw_log_likelihoods, stationary_weights = (
        compute_plain_log_likelihoods(pack_counts(counts), draws),
        stationary(draws.transition),
    )
    best_index = draw_log_likelihoods.argmax()
    mixture = CountMixture(stationary_weights[None, best_index], rates[None, best_index])

    stationary_mean = (stationary_weights * rates).sum(axis=1)
    variance_1 = (stationary_weights**2 * rates).sum(axis=1).mean() + stationary_mean.var()
    mixture_variance = (
        stationary_mean.mean()
        + (stationary_weights * rates**2).sum(axis=1).mean()
        - stationary_mean.mean() ** 2
    )

    mean_2, mean_square_2 = _compute_path_rate_moments(rates, paths)
    errors = stationary_mean.mean() - y, mean_2 - y
    return CriterionTerms(
        n_states=draws.n_states,
        n_observed=len(y),
        best_log_likelihood=draw_log_likelihoods[best_index],
        mean_deviance=-2 * draw_log_likelihoods.mean(),
        mixture_deviance=-2 * mixture.log_pmf(y).sum(),
        log_mean_likelihood=logsumexp(draw_log_likelihoods) - np.log(len(draw_log_likelihoods)),
        squared_error=((errors[0] ** 2).sum(), (errors[1] ** 2).sum()),
        absolute_error=(abs(errors[0]).sum(), abs(errors[1]).sum()),
        variance=(len(y) * variance_1, (mean_2 + mean_square_2 - mean_2**2).sum()),
        mixture_variance=len(y) * mixture_variance,
    )


def sample_draws_and_paths(fit: Fit, max_draws: int, seed: int) -> tuple[Draws, np.ndarray]:
    """Return up to `max_draws` draws of `fit`, and a state path sampled conditional on each."""
    counts = fit.counts
    if counts.exposure is not None or counts.n_observed < len(counts):
        raise InputError(
            "`fit.counts` has an exposure or missing counts, which the paper's methods do not "
            "support. Use compare()."
        )
    draws = fit.ordered.select_draws(min(max_draws, MAX_PATH_STEPS // len(counts)))
    workspaces = iterate_paths(pack_counts(counts), draws, spawn_generators(seed, 1)[0])
    return draws, np.array([workspace.path.copy() for workspace in workspaces])


def terms_of(fit: Fit, seed: int = 0) -> CriterionTerms:
    """Return the criterion terms of `fit`, from as many draws as the paper retained."""
    return compute_criterion_terms(fit.counts, *sample_draws_and_paths(fit, N_PAPER_DRAWS, seed))


def _to_criterion_terms(models: Iterable[Fit | CriterionTerms]) -> list[CriterionTerms]:
    return [terms_of(model) if isinstance(model, Fit) else model for model in models]


def compute_criteria(
    models: list[CriterionTerms], weight: float = LOSS_WEIGHT, as_mixture: bool = False
) -> dict[int, dict[str, float]]:
    """Return {n_states: {criterion: value}}. See `criteria` for `weight` and `as_mixture`."""
    loss_factor = 1 - 1 / (weight + 1)  # k / (k + 1), in a form that allows an infinite k
    criteria_by_n_states = {}
    model_probabilities = softmax([terms.log_mean_likelihood for terms in models])
    for terms, model_probability in zip(models, model_probabilities, strict=True):
        aic, bic = compute_information_criteria(
            terms.best_log_likelihood, terms.n_states**2, terms.n_observed
        )
        dic = 2 * terms.mean_deviance - terms.mixture_deviance
        variance = (terms.mixture_variance, terms.variance[1]) if as_mixture else terms.variance
        quadratic = loss_factor * np.array(terms.squared_error) + variance
        linear = loss_factor * 2 * np.array(terms.absolute_error)
        criteria_by_n_states[terms.n_states] = dict(
            zip(CRITERIA, (aic, bic, dic, model_probability, *quadratic, *linear), strict=True)
        )
    return criteria_by_n_states


def criteria(
    models: Iterable[Fit | CriterionTerms], weight: float = LOSS_WEIGHT, as_mixture: bool = False
) -> pd.DataFrame:
    """Return a table with a row for each criterion and a column for each number of states.

    `weight` is the k of the predictive losses. `as_mixture` treats method 1 as a mixture, as its
    formula is written, instead of as a weighted sum.
    """
    return pd.DataFrame(compute_criteria(_to_criterion_terms(models), weight, as_mixture))


def deviance_constant(counts: Counts) -> float:
    """Return 2 sum(log y!), the constant term of the deviance that some authors omit."""
    return float(2 * gammaln(counts.values + 1).sum())


def winners(table: pd.DataFrame) -> pd.Series:
    """Return the number of states that each criterion prefers: highest Post, lowest otherwise."""
    return table.mul(np.where(table.index == "Post", -1, 1), axis=0).idxmin(axis=1)


def winners_by_weight(
    models: Iterable[Fit | CriterionTerms], weights: Iterable[float]
) -> pd.DataFrame:
    """Return the preferred number of states by predictive loss (rows) and weight k (columns)."""
    terms = _to_criterion_terms(models)
    return pd.DataFrame({k: winners(criteria(terms, k)) for k in weights}).filter(like="PP", axis=0)
