"""The posterior of a structural model's variance parameters, with all else integrated out."""

from collections.abc import Iterator

import numpy as np

from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.structural.conditional import get_conditional
from poisson_hmm.inference.structural.event_scan import compute_event_log_volume
from poisson_hmm.inference.structural.regression import Regression
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import ParameterSpec
from poisson_hmm.model.prior import Prior

Array = np.ndarray

MAX_BATCH_CELLS = 250_000  # draws times rows times columns, so that a batch stays in the cache


class StructuralPosterior(Posterior):
    """A `Posterior` whose coordinates are the variance parameters alone.

    The sites stay as tuned at the spec's reference point. The evidence is stationary in them, so
    the error is of second order in the distance from that point.
    """

    def __init__(self, observations: Observations, prior: Prior) -> None:
        self.approximation = get_conditional(observations).approximation
        super().__init__(observations, prior)
        self._log_constant = self.approximation.log_correction
        self._log_constant += compute_event_log_volume(self.approximation)
        self.evaluation_cost = len(observations) * (len(observations.terms.matrix) + 8) // 2

    def _list_parameter_specs(self) -> tuple[ParameterSpec, ...]:
        return self.approximation.design.parameter_specs

    def get_skew_structure(self) -> tuple[int, bool]:
        """Return the number of coordinates, since all may be skewed, and False for no funnel."""
        return self.n_parameters, False

    def _iter_regressions(self, theta: Array) -> Iterator[Regression]:
        size = max(1, MAX_BATCH_CELLS // (2 * self.evaluation_cost))
        design, sites = self.approximation.design, self.approximation.sites
        for start in range(0, len(theta), size):
            yield Regression(design, sites, theta[start : start + size])

    def draw_coefficients(
        self, theta: Array, n_draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the log-likelihood at each of `theta`, and `n_draws` of the coefficients there."""
        regressions = self._iter_regressions(theta)
        parts = [(x.log_likelihood, x.draw_coefficients(n_draws, rng)) for x in regressions]
        return np.concatenate([x for x, _ in parts]), np.vstack([x for _, x in parts])

    def build_draws(self, theta: Array, coefficients: Array) -> Draws:
        """Return the named parameters. The first of the `coefficients` is the intercept."""
        design = self.approximation.design
        arrays = design.to_parameters(theta)
        arrays["rates"] = np.exp(design.structure.intercept_prior[0] + coefficients[:, :1])
        if coefficients.shape[1] > 1:
            arrays["coefficients"] = coefficients[:, 1:]
        return Draws(**arrays)

    def compute_log_likelihood(self, theta: Array) -> Array:
        """Return the log-likelihood of the sites at `theta`, shape (n_draws,)."""
        return np.concatenate([x.log_likelihood for x in self._iter_regressions(theta)])


def build_posterior(observations: Observations, prior: Prior) -> Posterior:
    """Return the posterior of the model of `observations`, with its path marginalized."""
    posterior_type = StructuralPosterior if observations.spec.structure else Posterior
    return posterior_type(observations, prior)
