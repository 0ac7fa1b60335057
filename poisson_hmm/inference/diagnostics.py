"""MCMC convergence diagnostics: R-hat, effective sample size (ESS) and Monte Carlo error."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
lazy from arviz_stats.base import array_stats

from poisson_hmm.limits import MAX_R_HAT, MIN_ESS
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import ParameterSpec


class ConvergenceWarning(UserWarning):
    """A result was computed from chains that have not converged."""


@dataclass(frozen=True)
class Diagnostics:
    """Rank-normalised split R-hat, and bulk and tail ESS (Vehtari et al. 2021), by parameter."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray

    @property
    def min_ess(self) -> float:
        return float(np.minimum(self.ess_bulk, self.ess_tail).min())

    @property
    def converged(self) -> bool:
        return bool(self.r_hat.max() <= MAX_R_HAT and self.min_ess >= MIN_ESS)


def flatten_parameters(
    parameter_specs: Iterable[ParameterSpec], draws: Draws
) -> tuple[list[str], np.ndarray]:
    """Return the names of the scalar parameters and their draws, shape (parameter, chain, draw)."""
    names, columns = [], []
    for parameter_spec in parameter_specs:
        if parameter_spec.size:
            label_tuples = product(*(labels for _, labels in parameter_spec.axes))
            singular_name = parameter_spec.name.removesuffix("s")
            names += [
                f"{singular_name}[{','.join(map(str, index))}]" if index else parameter_spec.name
                for index in label_tuples
            ]
            columns.append(vars(draws)[parameter_spec.name].reshape(*draws.rates.shape[:2], -1))
    return names, np.ascontiguousarray(np.moveaxis(np.concatenate(columns, axis=-1), -1, 0))


def _rescale_chains(chains: np.ndarray) -> np.ndarray:
    """Scale each parameter to a maximum magnitude of 1.

    arviz-stats treats draws with a range below 1e-15 as constant.
    """
    return chains / np.maximum(abs(chains).max(axis=(-2, -1), keepdims=True), 1e-300)


def compute_diagnostics(chains: np.ndarray) -> Diagnostics:
    """Return R-hat and ESS for `chains`, shape (parameter, chain, draw)."""
    chains = _rescale_chains(chains)
    half_length = chains.shape[2] // 2
    # R-hat needs two chains. A single chain is split into its two halves.
    r_hat_chains = (
        chains
        if chains.shape[1] > 1
        else chains[:, 0, : 2 * half_length].reshape(len(chains), 2, half_length)
    )
    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(r_hat_chains)
    if (
        half_length >= 4
    ):  # NaN then means a parameter constant to rounding, which counts as converged
        r_hat = np.nan_to_num(r_hat, nan=1.0, posinf=np.inf)
    return Diagnostics(
        r_hat, array_stats.ess(chains), array_stats.ess(chains, method="tail", prob=(0.05, 0.95))
    )


def compute_monte_carlo_error(chains: np.ndarray) -> np.ndarray:
    """Return the standard error of each mean of `chains`, shape (parameter, chain, draw)."""
    return array_stats.mcse(_rescale_chains(chains)) * abs(chains).max(axis=(-2, -1))


def compute_effective_sample_size(chains: np.ndarray) -> float:
    """Return the ESS for the mean of `chains`, shape (chain, draw)."""
    return float(array_stats.ess(_rescale_chains(chains - chains.mean()), method="mean"))
