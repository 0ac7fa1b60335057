"""The log posterior of any model, for a batch of coordinate vectors."""

from itertools import pairwise, starmap

import numpy as np

from poisson_hmm.inference.latent import RateModel, get_latent_model, get_rate_model
from poisson_hmm.inference.latent.results import Gradients
from poisson_hmm.inference.observations import Observations
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.events import compute_events_log_odds
from poisson_hmm.model.parameter_specs import ParameterSpec
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.spec import ModelSpec

Array = np.ndarray


def _replace_non_finite(values: Array) -> Array:
    """Replace non-finite log densities by -inf: overflow occurs only in tails with no mass."""
    return np.where(np.isfinite(values), values, -np.inf)


def _compute_log_constant(spec: ModelSpec, n_series: int) -> float:
    """Return the log density's constant: for the labellings, fixed intercepts and events."""
    baseline = spec.baseline
    log_labellings = spec.label_symmetry.log_size if spec.latent_chain.is_recurrent else 0.0
    log_odds = compute_events_log_odds(baseline.events, baseline.span, n_series)
    return (
        log_labellings + log_odds + (baseline.held.log_evidence_correction if baseline.held else 0)
    )


class Posterior:
    """The posterior over unconstrained coordinates `theta`, shape (n_draws, n_parameters).

    The columns of `theta` follow the order of `parameter_specs`. The prior is invariant to the K!
    labellings of recurrent states, or to those that keep the fixed values. The density is
    restricted to one of them, so it is multiplied by their number there and is zero elsewhere. That
    labelling is in order of rate, or nearest to the channel rates `reference` if those are set.
    """

    def __init__(self, observations: Observations, prior: Prior) -> None:
        self.observations, self.spec, self.prior = observations, observations.spec, prior
        self.reference: Array | None = None
        self.parameter_specs = self._list_parameter_specs()
        offsets = np.cumsum([0, *(parameter_spec.size for parameter_spec in self.parameter_specs)])
        self.parameter_slices = list(
            zip(self.parameter_specs, starmap(slice, pairwise(offsets)), strict=True)
        )
        self.n_parameters = int(offsets[-1])
        self._log_constant = _compute_log_constant(self.spec, observations.counts.n_series)
        self.likelihood_width = get_latent_model(self.spec).get_likelihood_width(self.spec)
        #: The cost of one likelihood evaluation, in array elements.
        self.evaluation_cost = len(observations) * self.likelihood_width

    def _list_parameter_specs(self) -> tuple[ParameterSpec, ...]:
        """Return the specs of the parameters that have coordinates."""
        return self.spec.build_parameter_specs(self.prior)

    @property
    def latent_model(self) -> RateModel:
        return get_rate_model(self.spec)

    def get_skew_structure(self) -> tuple[int, bool]:
        """Return the number of coordinates before the baseline's, and if they form a funnel."""
        n_baseline = sum(spec.size for spec in self.spec.baseline.parameter_specs)
        return self.n_parameters - n_baseline, not self.spec.latent_chain.has_states

    def to_draws(self, theta: Array) -> Draws:
        """Convert unconstrained coordinates to named parameters."""
        arrays = {
            parameter_spec.name: parameter_spec.to_constrained(theta[:, columns])
            for parameter_spec, columns in self.parameter_slices
        }
        return self.spec.build_draws(self.prior, arrays)

    def to_coordinates(self, draws: Draws) -> Array:
        """Convert named parameters to unconstrained coordinates, shape (n_draws, n_parameters)."""
        return np.hstack(
            [
                parameter_spec.to_unconstrained(vars(draws)[parameter_spec.name])
                for parameter_spec in self.parameter_specs
            ]
        )

    def order_states(self, draws: Draws) -> Draws:
        """Return `draws` in the labelling to which the density is restricted."""
        return self.spec.order_states(draws, self.reference)

    def is_ordered(self, theta: Array) -> Array:
        """Return whether each row has that labelling. Always true if states do not recur."""
        if not self.spec.latent_chain.is_recurrent:
            return np.ones(len(theta), dtype=bool)
        if self.spec.channels or self.spec.fixed:
            with np.errstate(all="ignore"):
                order = self.spec.find_state_order(self.to_draws(theta), self.reference)
            return np.all(order == np.arange(self.spec.n_states), axis=1)
        return np.all(np.diff(theta[:, : self.spec.n_states]) >= 0, axis=1)

    def compute_log_prior(self, theta: Array, weight: float = 1.0) -> Array:
        """Return the log density (n_draws,) at `theta` of a prior `weight` times as strong."""
        log_priors = [
            parameter_spec.scale_prior(weight).compute_log_prior(theta[:, columns])[0]
            for parameter_spec, columns in self.parameter_slices
        ]
        return np.sum(log_priors, axis=0) + self._log_constant

    def compute_log_likelihood(self, theta: Array) -> Array:
        """Return the log-likelihood at `theta` with the path marginalized, shape (n_draws,)."""
        chunks = self.observations.iter_chunks(self.to_draws(theta), self.likelihood_width)
        with np.errstate(all="ignore"):
            return _replace_non_finite(
                np.concatenate(
                    [
                        self.latent_model.compute_log_likelihood(self.observations, chunk)
                        for chunk in chunks
                    ]
                )
            )

    def compute_log_density(self, theta: Array) -> Array:
        """Return log p(y, theta). The likelihood is skipped where the prior density is zero."""
        with np.errstate(all="ignore"):
            values = _replace_non_finite(self.compute_log_prior(theta))
        values[~self.is_ordered(theta)] = -np.inf
        if (has_prior_mass := np.isfinite(values)).any():
            values[has_prior_mass] += self.compute_log_likelihood(theta[has_prior_mass])
        return values

    def compute_likelihood_gradient(self, draws: Draws, gradients: Gradients) -> Array:
        """Convert `gradients` to the log-likelihood's gradient in the unconstrained coordinates."""
        by_name, terms = dict(gradients.by_name), self.observations.row_terms
        by_name["coefficients"] = gradients.score @ terms.matrix.T
        if terms.series is not None:
            series_starts = self.observations.bounds[:-1]
            by_name["series_levels"] = intercept_gradients = np.zeros(draws.series_levels.shape)
            intercept_gradients[:, terms.series[series_starts]] = np.add.reduceat(
                gradients.score, series_starts, axis=1
            )
        return np.hstack(
            [
                parameter_spec.transform_gradient(
                    vars(draws)[parameter_spec.name], by_name[parameter_spec.name]
                )
                for parameter_spec in self.parameter_specs
            ]
        )

    def compute_value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        """Return the unnormalised log posterior (n_draws,) and its gradient (n_draws,
        n_parameters).

        The value equals `compute_log_density` without the ordering constraint, or for a drift
        approximates it closely. A row with a non-finite result gets -inf and a zero gradient.
        """
        values, gradients = [], []
        with np.errstate(all="ignore"):
            for chunk in self.observations.iter_chunks(self.to_draws(theta), self.likelihood_width):
                chunk_gradients = self.latent_model.compute_gradients(self.observations, chunk)
                values.append(chunk_gradients.log_likelihood)
                gradients.append(self.compute_likelihood_gradient(chunk, chunk_gradients))
            log_density = np.concatenate(values) + self._log_constant
            gradient = np.vstack(gradients)
            for parameter_spec, columns in self.parameter_slices:
                log_prior, prior_gradient = parameter_spec.compute_log_prior(theta[:, columns])
                log_density += log_prior
                gradient[:, columns] += prior_gradient
        is_finite = np.isfinite(log_density) & np.isfinite(gradient).all(axis=1)
        return np.where(is_finite, log_density, -np.inf), np.where(is_finite[:, None], gradient, 0)
