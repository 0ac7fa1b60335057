"""`maximize_likelihood`: maximum likelihood estimation for any model."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.inference.conjugate import maximum_likelihood as conjugate_mle
from poisson_hmm.inference.conjugate.channel_em import run_channel_em, search_optima
from poisson_hmm.inference.conjugate.channel_gibbs import build_channel_problem
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.latent import markov
from poisson_hmm.inference.marginalized import maximum_likelihood as marginalized_mle
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.spec_resolution import resolve_spec
from poisson_hmm.inference.standard_errors import ObservedInformation
from poisson_hmm.inference.threads import limit_blas_threads, spawn_generators
from poisson_hmm.limits import InputError, validate_integer
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.fixed_values import FixedValues
from poisson_hmm.model.label_symmetry import LabelSymmetry
from poisson_hmm.model.options import parse_model_options
from poisson_hmm.model.parameters import Model
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.validation import validate_probabilities
from poisson_hmm.progress import show_progress

RESTART_BUDGET = 40_000  # steps times states, summed over the random starts
MAX_EM_STEPS = 200


@dataclass(frozen=True)
class MaximumLikelihood:
    """A maximum likelihood estimate, with its log-likelihood and information criteria.

    `initial_rule` says how a Markov chain's initial distribution was set: "free", "stationary" or
    "fixed".
    """

    model: Model
    log_likelihood: float
    n_parameters: int
    n_observed: int
    counts: Counts = field(repr=False, compare=False)
    initial_rule: str = field(repr=False)

    @cached_property
    @show_progress("Estimating standard errors")
    @limit_blas_threads()
    def _information(self) -> ObservedInformation:
        spec = replace(self.model.spec, learns_start=self.initial_rule == "free")
        posterior = Posterior(Observations(self.counts, spec), Prior.default([1], spec.n_states))
        initial = (
            None if self.initial_rule == "stationary" else getattr(self.model, "initial", None)
        )
        return ObservedInformation.from_estimate(
            marginalized_mle.Likelihood(posterior, initial), self.model.draws
        )

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return each free parameter's `estimate`, `standard_error` and interval `low` to `high`.

        They come from the observed information. Intervals are symmetric in the log of a rate and
        the logit of a probability. A parameter on a boundary, or not identified, has NaN.
        """
        return self._information.build_parameter_table(level)

    def transition_effects(self, level: float = 0.95) -> pd.DataFrame:
        """Return the odds ratios of `Fit.transition_effects`, with Wald intervals."""
        return self._information.build_transition_effect_table(level)

    @property
    def aic(self) -> float:
        return compute_information_criteria(
            self.log_likelihood, self.n_parameters, self.n_observed
        )[0]

    @property
    def bic(self) -> float:
        return compute_information_criteria(
            self.log_likelihood, self.n_parameters, self.n_observed
        )[1]


def compute_information_criteria(
    log_likelihood: float, n_parameters: int, n_observed: int
) -> tuple[float, float]:
    """Return (AIC, BIC). Lower is better."""
    deviance = -2 * log_likelihood
    return deviance + 2 * n_parameters, deviance + n_parameters * float(np.log(n_observed))


def _validate_initial(initial: Any, n_states: int) -> np.ndarray | None:
    """Return `initial` as a probability vector, or None if it is "free" or "stationary"."""
    if not isinstance(initial, str):
        return validate_probabilities(initial, "initial", (n_states,))
    if initial not in ("free", "stationary"):
        raise InputError(f'initial is {initial!r}. Give "free", "stationary" or a vector.')
    return None


@limit_blas_threads()
@show_progress("Maximising the likelihood")
def maximize_likelihood(
    counts: Any,
    n_states: int | None = None,
    initial: Any = "free",
    seed: int = 0,
    restarts: int | None = None,
    **options: Any,
) -> MaximumLikelihood:
    """Return the maximum likelihood estimate with `n_states` states.

    `options` are the model options of `fit`. `initial` is a Markov chain's initial distribution:
    "free" (estimated), "stationary" (that of the transition matrix) or a vector. States are ordered
    by rate, as far as a fixed vector and the option `fixed` allow.

    `restarts` is the number of random initializations. Its default is larger for shorter series:
    12 K to 40 K² for the plain Poisson model, 3 K to 12 K for its channels, and otherwise up to
    12 K in addition to the posterior modes.
    """
    counts, (rng,) = coerce_to_counts(counts), spawn_generators(seed, 1)
    model_options = parse_model_options(options)
    if model_options.chain == "structural":
        raise InputError(
            "The structural model has no maximum likelihood estimate, since its priors are part of "
            "it. Use fit(), or give another chain."
        )
    mode_finder = ModeFinder(counts, Prior.default, rng)
    spec = resolve_spec(mode_finder, n_states, model_options)
    fixed_initial = _validate_initial(initial, spec.n_states)
    if spec.fixed and spec.fixed.initial:
        if not (isinstance(initial, str) and initial == "free"):
            raise InputError('Both `initial` and fixed["initial"] are given. Leave one out.')
        fixed_initial = spec.fixed.get_initial()
    is_free = fixed_initial is None and initial == "free"
    restarts = None if restarts is None else validate_integer(restarts, "restarts", 1)
    if spec.is_plain:
        estimate, log_likelihood = conjugate_mle.find_mle(
            counts, spec.n_states, fixed_initial, is_free, restarts, rng
        )
    elif spec.is_conjugate and is_free:
        estimate, log_likelihood = _maximize_channels(
            mode_finder.build_posterior(spec), restarts, rng
        )
    else:
        posterior = mode_finder.build_posterior(spec)
        starts = [mode.theta for mode in mode_finder.find_modes(spec)]
        if spec.n_states > 1:
            default_restarts = int(
                np.clip(RESTART_BUDGET / posterior.evaluation_cost, 1, 12 * spec.n_states)
            )
            starts += list(
                marginalized_mle.draw_random_starts(
                    posterior, starts[0], restarts or default_restarts, rng
                )
            )
        initial_distribution = posterior.prior.initial if is_free else fixed_initial
        estimate, log_likelihood = marginalized_mle.maximize_from_starts(
            posterior, starts, initial_distribution, is_free
        )
        estimate = _order_estimate(spec, estimate, fixed_initial)
    n_initial_parameters = spec.n_states - 1 if is_free and "initial" in vars(estimate) else 0
    model = Model.from_draws(spec, estimate)
    n_parameters = spec.n_parameters + n_initial_parameters
    initial_rule = initial if fixed_initial is None else "fixed"
    return MaximumLikelihood(
        model, log_likelihood, n_parameters, counts.n_observed, counts, initial_rule
    )


def _order_estimate(spec: ModelSpec, estimate: Draws, fixed_initial: np.ndarray | None) -> Draws:
    """Return `estimate` in order of rate, as far as `spec.fixed` and `fixed_initial` allow."""
    if fixed_initial is None or spec.chain != "markov":
        return spec.order_states(estimate)
    fixed = replace(spec.fixed or FixedValues(), initial=tuple(fixed_initial))
    symmetry = LabelSymmetry.from_fixed_values(spec.n_states, fixed, spec.n_channels)
    return estimate.permute_states(symmetry.find_ascending_order(estimate.rates))


def _maximize_channels(
    posterior: Posterior, n_starts: int | None, rng: np.random.Generator
) -> tuple[Draws, float]:
    """Return the estimate for Poisson channels with a free initial distribution, and its value."""
    observations = posterior.observations
    problem = build_channel_problem(observations, learns_start=True)
    optima, scores, has_converged = run_channel_em(
        problem, search_optima(problem, n_starts, rng)[0][:2], MAX_EM_STEPS
    )
    best = optima[[scores.argmax()]]
    if not has_converged[scores.argmax()]:  # EM is slow along a ridge
        starts = list(posterior.to_coordinates(best))
        best, _ = marginalized_mle.maximize_from_starts(posterior, starts, best.initial[0], True)
    return best.sort_by_rate(), float(markov.compute_log_likelihood(observations, best)[0])


def compute_max_log_likelihood(fit: Fit, seed: int) -> float:
    """Return the maximum log-likelihood of a fit's model, with `initial` fixed by its prior."""
    if fit.spec.structure:  # its priors are part of the model, so there is no maximum to report
        return np.nan
    if fit.spec.is_plain:
        plain_counts = fit.counts.without_covariates()
        return maximize_likelihood(
            plain_counts, fit.n_states, fit.prior.initial, seed
        ).log_likelihood
    posterior = Posterior(Observations(fit.counts, fit.spec), fit.prior)
    theta = posterior.to_coordinates(fit.select_draws(16))
    start = theta[posterior.compute_log_likelihood(theta).argmax()]
    initial = fit.spec.get_initial_distribution(fit.prior)
    return marginalized_mle.maximize_from_starts(posterior, [start], initial)[1]
