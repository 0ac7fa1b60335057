"""Posterior modes, and Laplace approximations to the evidence."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.marginalized.empirical_bayes import update_intercepts
from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.optimize import maximize
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import get_axis_labels
from poisson_hmm.model.prior import PriorFactory
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.terms import FixedIntercepts

Array = np.ndarray

# Unconstrained values of the family's emission parameter that are tried before optimization.
_EMISSION_PARAMETER_GRID = np.array([[-5.5], [-3.0], [-1.7], [-0.4]])
# Two starts are duplicates if no log rate differs by more than this fraction of the range of the
# best start's log rates.
DUPLICATE_START_TOLERANCE = 0.1
# The empirical Bayes iteration stops when the log evidence changes by less than the tolerance.
MAX_INTERCEPT_ROUNDS, INTERCEPT_TOLERANCE = 8, 0.5


@dataclass(frozen=True, eq=False)
class Mode:
    """A posterior mode, as a single draw and as unconstrained coordinates `theta`.

    The Laplace covariance of `theta` is `covariance_root @ covariance_root.T`.
    """

    spec: ModelSpec
    draws: Draws
    theta: Array
    covariance_root: Array
    log_evidence: float  # by the Laplace approximation

    def compute_log_bayes_factor(self, names: list[str]) -> float:
        """Return the log Bayes factor for including the design matrix columns `names`.

        It is the Savage-Dickey ratio: the density at zero of the coefficients' standard normal
        prior, over that of their Laplace approximation.
        """
        baseline = self.spec.baseline
        offset = len(self.theta) - sum(
            parameter_spec.size for parameter_spec in baseline.parameter_specs
        )
        indices = [offset + baseline.column_names.index(name) for name in names]
        mean, covariance = (
            self.theta[indices],
            self.covariance_root[indices] @ self.covariance_root[indices].T,
        )
        squared_distance = mean @ np.linalg.solve(covariance, mean)
        return float(squared_distance + np.linalg.slogdet(covariance)[1]) / 2


def _find_local_mode(posterior: Posterior, start: Array) -> Mode:
    """Maximize the posterior from `start`. Return the mode, with states in order of rate."""
    maximum = maximize(posterior.compute_value_and_gradient, start)
    if not posterior.is_ordered(maximum.theta[None])[0]:
        ordered = posterior.to_coordinates(
            posterior.order_states(posterior.to_draws(maximum.theta[None]))
        )
        maximum = maximize(posterior.compute_value_and_gradient, ordered[0])
    theta, root = maximum.theta, maximum.covariance_root
    log_volume = np.linalg.slogdet(root)[1] + posterior.n_parameters / 2 * np.log(2 * np.pi)
    draws = posterior.to_draws(maximum.theta[None])
    log_density = posterior.compute_log_prior(theta[None]) + posterior.compute_log_likelihood(
        theta[None]
    )
    return Mode(posterior.spec, draws, theta, root, float(log_density[0] + log_volume))


def _copy_baseline_parameters(warm_start: Mode | None, spec: ModelSpec) -> dict[str, Array]:
    """Return the coefficients and series intercepts of `spec`, from `warm_start` or else 0."""
    source_values: dict[tuple[str, int | str], float] = {}
    if warm_start:
        for parameter_spec in warm_start.spec.baseline.parameter_specs:
            values = vars(warm_start.draws)[parameter_spec.name][0]
            for label, value in zip(get_axis_labels(parameter_spec), values, strict=True):
                source_values[parameter_spec.name, label] = value
    labels = {
        parameter.name: get_axis_labels(parameter) for parameter in spec.baseline.parameter_specs
    }
    return {
        name: np.array([[source_values.get((name, label), 0.0) for label in labels[name]]])
        for name in labels
    }


class ModeFinder:
    """Finds and caches the posterior modes of any number of models of the same counts."""

    def __init__(self, counts: Counts, prior: PriorFactory, rng: np.random.Generator) -> None:
        self.counts, self.rng = counts, rng
        self.get_prior = lru_cache(lambda n_states: prior(counts, n_states))
        # Baseline equality ignores the fixed intercepts, so they are added to the cache key.
        self._get_terms = lru_cache(maxsize=2)(
            lambda baseline, intercepts: baseline.build_terms(counts)
        )
        self.best_modes: dict[ModelSpec, Mode] = {}

    def build_posterior(self, spec: ModelSpec) -> Posterior:
        """Return the posterior of `spec`, with any fixed intercepts as estimated for that model."""
        spec = self.best_modes[spec].spec if spec in self.best_modes else spec
        observations = Observations(
            self.counts, spec, self._get_terms(spec.baseline, spec.baseline.held)
        )
        posterior = Posterior(observations, self.get_prior(spec.n_states))
        if spec.channels and spec in self.best_modes:
            posterior.reference = self.best_modes[spec].draws.channel_rates[0]
        return posterior

    def find_mode(self, spec: ModelSpec, warm_start: Mode | None = None) -> Mode:
        """Return the cached mode of `spec`, or optimize once from the best start.

        `warm_start` is the mode of a similar model, which supplies candidate starts.
        """
        if spec not in self.best_modes:
            self.find_modes(spec, warm_start, n_starts=1)
        return self.best_modes[spec]

    def find_modes(
        self, spec: ModelSpec, warm_start: Mode | None = None, n_starts: int = 4
    ) -> list[Mode]:
        """Return the distinct modes reached from the best `n_starts` starts, by decreasing
        evidence.
        """
        if spec.baseline.held and spec not in self.best_modes:
            warm_start = self._find_mode_with_intercepts(spec, spec.baseline.held, warm_start)
            spec = warm_start.spec
        posterior = self.build_posterior(spec)
        starts = self.generate_starts(posterior, warm_start or self.best_modes.get(spec))
        distinct_modes: list[Mode] = []
        for start in starts[:n_starts]:
            mode = _find_local_mode(posterior, start)
            whitened_offsets = (
                np.linalg.solve(other.covariance_root, mode.theta - other.theta)
                for other in distinct_modes
            )
            if all(offset @ offset > 1 for offset in whitened_offsets):
                distinct_modes.append(mode)
        distinct_modes.sort(key=lambda mode: -mode.log_evidence)
        if (
            spec not in self.best_modes
            or distinct_modes[0].log_evidence > self.best_modes[spec].log_evidence + 0.5
        ):
            self.best_modes[spec] = distinct_modes[0]
        if spec.channels:  # the best mode has become the reference for the labels
            posterior = self.build_posterior(spec)
            return [
                mode
                if posterior.is_ordered(mode.theta[None])[0]
                else _find_local_mode(posterior, mode.theta)
                for mode in distinct_modes
            ]
        return distinct_modes

    def _find_mode_with_intercepts(
        self, spec: ModelSpec, intercepts: FixedIntercepts, warm_start: Mode | None
    ) -> Mode:
        """Update the intercepts and the other parameters in turn until the evidence converges."""
        posterior = self.build_posterior(spec)
        mode = _find_local_mode(posterior, self.generate_starts(posterior, warm_start)[0])
        for _ in range(MAX_INTERCEPT_ROUNDS):
            intercepts = update_intercepts(posterior, mode.draws, intercepts)
            previous_log_evidence = mode.log_evidence
            posterior = self.build_posterior(spec.replace_baseline_fields(held=intercepts))
            mode = _find_local_mode(posterior, mode.theta)
            if abs(mode.log_evidence - previous_log_evidence) < INTERCEPT_TOLERANCE:
                break
        return mode

    def generate_starts(self, posterior: Posterior, warm_start: Mode | None) -> Array:
        """Return distinct starting points (start, parameter), by decreasing posterior density.

        The chain's parameters come from `warm_start` and from the latent model's guesses. Each set
        is combined with the baseline of `warm_start`, and with any fitted without a latent chain.
        """
        spec, sources, guesses = posterior.spec, [warm_start], []
        if not (spec.has_one_rate or spec.baseline.is_flat):
            noise_only_spec = spec.to_noise_only_spec()
            if not warm_start or (
                noise_only_spec in self.best_modes and warm_start.spec.baseline != spec.baseline
            ):
                sources = [self.find_mode(noise_only_spec), *filter(None, sources)]
        if warm_start and (warm_start.spec.chain, warm_start.spec.n_states) == (
            spec.chain,
            spec.n_states,
        ):
            guesses += [
                self._complete_starts(posterior, vars(warm_start.draws), source)
                for source in sources
            ]
        for source in sources:
            log_scale = posterior.observations.terms.compute_log_multiplier(
                Draws(**_copy_baseline_parameters(source, spec))
            )
            chain_parameters = posterior.latent_model.guess_initial_values(
                posterior.observations, np.exp(log_scale[0]), self.rng
            )
            guesses.append(self._complete_starts(posterior, chain_parameters, source))
        theta = np.vstack(guesses)
        if len(theta) > 1:
            theta = theta[np.argsort(-posterior.compute_log_density(theta), kind="stable")]
        log_rates = theta[:, : posterior.parameter_specs[0].size or None]
        is_duplicate = (
            abs(log_rates - log_rates[:, None]).max(axis=-1)
            <= DUPLICATE_START_TOLERANCE * np.ptp(log_rates[0]) + 1e-3
        )
        return theta[~np.tril(is_duplicate, -1).any(axis=1)]

    def _complete_starts(
        self, posterior: Posterior, chain_parameters: dict[str, Array], warm_start: Mode | None
    ) -> Array:
        """Return coordinates that combine `chain_parameters` with the baseline of `warm_start`.

        The emission parameter is chosen from a grid, because its best value depends on how much
        variance the chain explains.
        """
        spec, n_starts = posterior.spec, len(chain_parameters["rates"])
        baseline = {
            name: np.repeat(x, n_starts, axis=0)
            for name, x in _copy_baseline_parameters(warm_start, spec).items()
        }
        draws = posterior.order_states(Draws(**chain_parameters | baseline))
        emission_spec = spec.emission_family.PARAMETER_SPEC
        if emission_spec and emission_spec.name not in chain_parameters:
            values = emission_spec.to_constrained(_EMISSION_PARAMETER_GRID)
            candidates = draws.repeat_each(len(values)).replace_arrays(
                **{emission_spec.name: np.tile(values, n_starts)}
            )
            theta = posterior.to_coordinates(candidates)
            log_densities = posterior.compute_log_density(theta).reshape(n_starts, -1)
            draws = draws.replace_arrays(
                **{emission_spec.name: values[log_densities.argmax(axis=1)]}
            )
        return posterior.to_coordinates(draws)
