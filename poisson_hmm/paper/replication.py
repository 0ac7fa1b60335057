"""Compare each published result with reruns of the protocol and with converged chains."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.maximum_likelihood import (
    compute_information_criteria,
    maximize_likelihood,
)
from poisson_hmm.model.prior import Prior
from poisson_hmm.paper.criteria import CRITERIA, CriterionTerms, compute_criteria, terms_of
from poisson_hmm.paper.protocol import Rerun, compute_posterior_means, rerun
from poisson_hmm.paper.published import PUBLISHED

NEAR_RELATIVE_TOLERANCE = 0.02  # around the reruns' interval, for the verdict "near"
UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class Bounds:
    """Bounds on the statistics that any run of one model can attain."""

    highest_log_likelihood: float
    lowest_mixture_deviance: float
    highest_mean_deviance: float  # over the reruns
    possible: dict[str, tuple[float, float]]  # the range that follows for AIC, BIC and DIC


@dataclass(frozen=True, eq=False)
class Replication:
    """`table` has the 34 results, and `reruns` each quantity of each rerun. The rest are by K."""

    table: pd.DataFrame
    reruns: pd.DataFrame
    bounds: dict[int, Bounds]
    converged: dict[int, CriterionTerms]
    modes: dict[int, pd.DataFrame]  # each rerun's fraction of draws in each label mode

    def criteria(self, column: str) -> pd.DataFrame:
        """Return one `column` of `table`, with a row for each criterion and a column for each K."""
        return self.table.pivot(index="quantity", columns="n_states", values=column).loc[
            list(CRITERIA)
        ]


def _compute_bounds(counts: Counts, n_states: int, runs: list[Rerun], seed: int) -> Bounds:
    """Return the bounds implied by the maximum likelihoods and the mean deviances of `runs`."""
    initial = Prior.paper(n_states).initial
    max_log_likelihood = maximize_likelihood(counts, n_states, initial, seed).log_likelihood
    aic, bic = compute_information_criteria(max_log_likelihood, n_states**2, len(counts))
    min_mixture_deviance = (
        -2 * maximize_likelihood(counts, n_states, chain="independent").log_likelihood
    )
    max_mean_deviance = max(run.terms.mean_deviance for run in runs)
    feasible_ranges = {
        "AIC": (aic, np.inf),
        "BIC": (bic, np.inf),
        "DIC": (-np.inf, 2 * max_mean_deviance - min_mixture_deviance),
    }
    return Bounds(max_log_likelihood, min_mixture_deviance, max_mean_deviance, feasible_ranges)


def get_rounding_tolerance(quantity: str, published: str) -> float:
    """Return one unit of the last digit of `published`.

    A criterion gets two units, because it was computed from rounded values.
    """
    last_digit = 10.0 ** int(Decimal(published).as_tuple().exponent)
    return 2 * last_digit if quantity in CRITERIA else last_digit


def classify_published_value(
    quantity: str,
    published: str,
    low: float,
    high: float,
    feasible_range: tuple[float, float] = UNBOUNDED,
) -> str:
    """Return "agrees", "near", "differs" or "unreachable" for the `published` value.

    `low` and `high` bound the reruns' central 95%, and `feasible_range` bounds any run.
    """
    value, tolerance = float(published), get_rounding_tolerance(quantity, published)
    if low - tolerance <= value <= high + tolerance:
        return "agrees"
    if not feasible_range[0] - tolerance <= value <= feasible_range[1] + tolerance:
        return "unreachable"
    return (
        "near"
        if low * (1 - NEAR_RELATIVE_TOLERANCE) <= value <= high * (1 + NEAR_RELATIVE_TOLERANCE)
        else "differs"
    )


def replicate(fits: Mapping[int, Fit], n_reruns: int = 100, seed: int = 0) -> Replication:
    """Rerun the protocol for K = 2 and 3. `fits` maps K to a converged fit to the lamb data."""
    counts = fits[2].counts
    runs = {k: rerun(counts, k, n_reruns, seed) for k in PUBLISHED}
    bounds = {k: _compute_bounds(counts, k, runs[k], seed) for k in PUBLISHED}
    # Post compares the two models, so each rerun of one is paired with a rerun of the other.
    paired_criteria = [
        compute_criteria([run.terms for run in pair]) for pair in zip(*runs.values(), strict=True)
    ]
    reruns = pd.concat(
        {
            k: pd.DataFrame(
                [
                    run.means | run_criteria[k]
                    for run, run_criteria in zip(runs[k], paired_criteria, strict=True)
                ]
            )
            for k in runs
        },
        axis=1,
    )
    terms = {k: terms_of(fits[k], seed) for k in PUBLISHED}
    converged = compute_criteria(list(terms.values()))
    rows = []
    for k, published_values in PUBLISHED.items():
        converged[k] |= compute_posterior_means(fits[k].ordered.select_draws())
        for quantity, published in published_values.items():
            median, low, high = reruns[k, quantity].quantile([0.5, 0.025, 0.975])
            feasible_range = bounds[k].possible.get(quantity, UNBOUNDED)
            rows.append(
                {
                    "n_states": k,
                    "quantity": quantity,
                    "published": float(published),
                    "rerun_median": median,
                    "rerun_low": low,
                    "rerun_high": high,
                    "converged": converged[k][quantity],
                    "verdict": classify_published_value(
                        quantity, published, low, high, feasible_range
                    ),
                }
            )
    modes = {k: pd.DataFrame([run.modes for run in runs[k]]).fillna(0) for k in runs}
    return Replication(pd.DataFrame(rows), reruns, bounds, terms, modes)
