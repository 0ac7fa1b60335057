"""Checks that poisson-hmm and a peer give the same results, before their times are compared."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

from benchmarks.peers import NamedArrays

# Allows for up to a hundred parameters per case, and for standard errors that are estimates.
MAX_STANDARD_ERRORS = 5


class ResultMismatchError(Exception):
    """poisson-hmm and a peer gave different results."""


def stack_parameters(draws: NamedArrays) -> np.ndarray:
    """Stack `draws` as (parameter, chain, draw), with recurrent states sorted by rate."""
    rates, draws = draws["rates"], dict(draws)
    if "transition" in draws:
        order = rates.argsort(axis=-1)
        chain, draw = np.indices(rates.shape[:2])[..., None, None]
        transition = draws["transition"][chain, draw, order[..., :, None], order[..., None, :]]
        draws |= {"rates": np.sort(rates), "transition": transition}
    columns = [draws[name].reshape(*rates.shape[:2], -1) for name in sorted(draws)]
    return np.moveaxis(np.concatenate(columns, axis=-1), -1, 0)


def compute_ess_inflation(runs: np.ndarray) -> float:
    """Return the ratio of the reported bulk ESS to the ESS implied by variance between seeds.

    `runs` has shape (seed, parameter, chain, draw). The mean of n independent normal scores has
    variance 1 / n. The ratio is averaged over parameters.
    """
    pooled = np.moveaxis(runs, 0, 1).reshape(runs.shape[1], -1)
    scores = stats.norm.ppf(stats.rankdata(pooled, axis=1) / (pooled.shape[1] + 1))
    variance = scores.reshape(len(pooled), len(runs), -1).mean(axis=2).var(axis=1, ddof=1)
    return float(np.mean(variance / np.mean(1 / array_stats.ess(runs, method="bulk"), axis=0)))


def require_same_posterior(label: str, our_result: np.ndarray, peer_result: np.ndarray) -> None:
    """Raise `ResultMismatchError` if a posterior mean differs beyond the Monte Carlo errors.

    Both results have shape (parameter, chain, draw).
    """
    error = np.hypot(array_stats.mcse(our_result), array_stats.mcse(peer_result))
    means = our_result.mean(axis=(1, 2)), peer_result.mean(axis=(1, 2))
    distance = abs(means[0] - means[1]) / error
    if not distance.max() <= MAX_STANDARD_ERRORS:
        worst_index = distance.argmax()
        raise ResultMismatchError(
            f"{label}: the means of parameter {worst_index + 1} are "
            f"{means[0][worst_index]:.6g} and {means[1][worst_index]:.6g}, "
            f"which is {distance[worst_index]:.1f} standard errors apart."
        )


def require_close(
    label: str, our_result: np.ndarray | float, peer_result: np.ndarray | float
) -> None:
    """Raise `ResultMismatchError` if the results differ by more than rounding error."""
    if not np.allclose(our_result, peer_result, rtol=1e-8, atol=1e-7):
        raise ResultMismatchError(
            f"{label}: the results differ by up to {np.abs(our_result - peer_result).max():.3g}."
        )
