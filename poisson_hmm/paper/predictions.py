"""The paper's two predictive methods, as distributions. `criteria.CriterionTerms` defines them."""

import numpy as np
import pandas as pd

from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.model.markov import stationary
from poisson_hmm.model.mixture import CountMixture
from poisson_hmm.paper.criteria import N_PAPER_DRAWS, sample_draws_and_paths

N_DRAWS = 500  # with a path each, for method 2
N_SUMS_PER_DRAW = 20  # simulated by method 1, enough to resolve its thin tail


def _build_path_mixture(fit: Fit, seed: int) -> CountMixture:
    """Return method 2's predictive distribution at each time, a mixture over sampled paths."""
    draws, paths = sample_draws_and_paths(fit, N_DRAWS, seed)
    means = np.take_along_axis(draws.rates, paths, axis=1).T
    return CountMixture(np.full((1, len(draws)), 1 / len(draws)), means)


def predictive_bands(fit: Fit, seed: int = 0) -> pd.DataFrame:
    """Return method 2's mean and central 68% and 95% intervals at each time."""
    mixture = _build_path_mixture(fit, seed)
    probabilities = {"low95": 0.025, "low68": 0.16, "high68": 0.84, "high95": 0.975}
    bands = {name: mixture.quantile(probability) for name, probability in probabilities.items()}
    return pd.DataFrame(
        {"count": fit.counts.values, "mean": mixture.mean, **bands}, fit.counts.index
    )


def predictive_distribution(fit: Fit, seed: int = 0) -> pd.DataFrame:
    """Return each count's probability over all times: observed, by both methods, and as a mixture.

    Method 1's weighted sum is not an integer. It is simulated, and rounded to the nearest one.
    """
    values = np.arange(int(fit.counts.values.max()) + 1)
    draws, (rng,) = fit.ordered.select_draws(N_PAPER_DRAWS), spawn_generators(seed, 1)
    stationary_weights = stationary(draws.transition)
    simulated_counts = rng.poisson(draws.rates, (N_SUMS_PER_DRAW, *stationary_weights.shape))
    weighted_sums = (stationary_weights * simulated_counts).sum(axis=-1).ravel()
    mixture = CountMixture(
        stationary_weights.reshape(1, -1) / len(draws), draws.rates.reshape(1, -1)
    )
    path_mixture = _build_path_mixture(fit, seed)
    return pd.DataFrame(
        {
            "observed": [np.mean(fit.counts.values == v) for v in values],
            "stationary": [np.mean(np.rint(weighted_sums) == v) for v in values],
            "mixture": np.exp(mixture.log_pmf(values)),
            "path": [np.exp(path_mixture.log_pmf(v)).mean() for v in values],
        },
        pd.Index(values, name="count"),
    )
