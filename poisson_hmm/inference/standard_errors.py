"""Standard errors and Wald intervals of a maximum likelihood estimate, by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from poisson_hmm.inference.diagnostics import flatten_parameters
from poisson_hmm.inference.marginalized.maximum_likelihood import Likelihood
from poisson_hmm.inference.transition_tables import compute_log_odds_ratios
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.partly_fixed import mask_free_entries
from poisson_hmm.model.validation import validate_level

Array = np.ndarray

DIFFERENCE_STEP = 1e-4  # in the unconstrained coordinates
# The information about a log rate or a log probability is about its expected number of events.
# A direction with less than this is flat: the estimate is on a boundary, or is not identified.
MIN_INFORMATION = 0.01
# A quantity has no standard error if its slope along the flat directions exceeds this.
MAX_FLAT_SLOPE = 0.05
_UNBOUNDED_PARAMETERS = ("coefficients", "transition_coefficients", "series_levels")
_PROBABILITY_PARAMETERS = ("transition", "initial", "shares", "zero_share", "persistence")


def _get_critical_value(level: float) -> float:
    validate_level(level)
    return float(special.ndtri((1 + level) / 2))


@dataclass(frozen=True, eq=False)
class ObservedInformation:
    """The negative Hessian of `likelihood` at `theta`, by its eigenvalues and eigenvectors."""

    likelihood: Likelihood
    theta: Array
    eigenvalues: Array
    eigenvectors: Array

    @classmethod
    def from_estimate(cls, likelihood: Likelihood, estimate: Draws) -> Self:
        """Return the information at `estimate`, from central differences of the gradient."""
        with np.errstate(divide="ignore"):  # an estimate may be exactly 0 or 1
            theta = likelihood.posterior.to_coordinates(estimate)[0].clip(-700, 700)
        steps = DIFFERENCE_STEP * np.eye(len(theta))
        below, above = (
            likelihood.compute_value_and_gradient(theta + x)[1] for x in (-steps, steps)
        )
        hessian = (below - above) / (2 * DIFFERENCE_STEP)
        return cls(likelihood, theta, *np.linalg.eigh((hessian + hessian.T) / 2))

    def compute_errors(self, function: Callable[[Draws], Array]) -> tuple[Array, Array]:
        """Return the value of `function` (draw, quantity) at the estimate, and its standard errors.

        A quantity that changes along a flat direction has the error NaN.
        """
        steps = DIFFERENCE_STEP * self.eigenvectors.T
        points = self.theta + np.vstack([np.zeros(len(steps)), steps, -steps])
        with np.errstate(all="ignore"):
            values = function(self.likelihood.to_draws(points))
            slopes = np.subtract(*np.split(values[1:], 2)) / (2 * DIFFERENCE_STEP)
        is_flat = self.eigenvalues < MIN_INFORMATION
        errors = np.sqrt((1 / self.eigenvalues[~is_flat]) @ slopes[~is_flat] ** 2)
        is_identified = np.linalg.norm(slopes[is_flat], axis=0) <= MAX_FLAT_SLOPE
        return values[0], np.where(is_identified, errors, np.nan)

    def build_parameter_table(self, level: float) -> pd.DataFrame:
        """Return the table of `MaximumLikelihood.summary`."""
        posterior, critical_value = self.likelihood.posterior, _get_critical_value(level)
        specs = [spec for spec in posterior.parameter_specs if spec.size]
        is_free = np.concatenate([mask_free_entries(spec) for spec in specs])
        owners = np.concatenate([[x.name] * len(mask_free_entries(x)) for x in specs])[is_free]
        rate_names = [posterior.spec.rate_name] * posterior.spec.is_binomial
        is_probability = np.isin(owners, [*_PROBABILITY_PARAMETERS, *rate_names])
        is_positive = ~is_probability & ~np.isin(owners, _UNBOUNDED_PARAMETERS)

        def get_free_values(draws: Draws) -> Array:
            return flatten_parameters(specs, draws[None])[1][is_free, 0].T

        def apply_link(values: Array, on_probability: np.ufunc, on_positive: np.ufunc) -> Array:
            with np.errstate(all="ignore"):
                linked = np.where(is_positive, on_positive(values), values)
                return np.where(is_probability, on_probability(values), linked)

        linked, linked_errors = self.compute_errors(
            lambda draws: apply_link(get_free_values(draws), special.logit, np.log)
        )
        estimate, errors = self.compute_errors(get_free_values)
        # On a boundary a clipped coordinate has no effect at all, and so gives an error of 0.
        linked_errors[~(linked_errors > 1e-9)] = np.nan
        low, high = (
            apply_link(linked + sign * critical_value * linked_errors, special.expit, np.exp)
            for sign in (-1, 1)
        )
        names = flatten_parameters(specs, self.likelihood.to_draws(self.theta[None])[None])[0]
        errors = np.where(np.isnan(linked_errors), np.nan, errors)
        return pd.DataFrame(
            {"estimate": estimate, "standard_error": errors, "low": low, "high": high},
            pd.Index(names, name="parameter")[is_free],
        )

    def build_transition_effect_table(self, level: float) -> pd.DataFrame:
        """Return the table of `MaximumLikelihood.transition_effects`."""
        spec, critical_value = self.likelihood.posterior.spec, _get_critical_value(level)
        index, _ = compute_log_odds_ratios(spec, self.likelihood.to_draws(self.theta[None]))
        log_ratios, errors = self.compute_errors(lambda x: compute_log_odds_ratios(spec, x)[1])
        with np.errstate(over="ignore"):
            ratios = np.exp(log_ratios[:, None] + np.outer(critical_value * errors, [0, -1, 1]))
            ratios[:, 0] = np.exp(log_ratios)
        return pd.DataFrame(ratios, index, ["ratio", "low", "high"])
