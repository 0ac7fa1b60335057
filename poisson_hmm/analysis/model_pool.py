"""The models that `select` compares, with their evidence refined only where it decides."""

from dataclasses import replace

import numpy as np
import pandas as pd

from poisson_hmm.analysis import comparison
from poisson_hmm.analysis.state_separation import has_indistinct_states
from poisson_hmm.inference.evidence import log_evidence
from poisson_hmm.inference.evidence_estimate import Evidence, estimate_evidence_from_weights
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.marginalized.posterior import Posterior
from poisson_hmm.inference.marginalized.proposal import ImportanceSample
from poisson_hmm.inference.marginalized.structural_posterior import StructuralPosterior
from poisson_hmm.inference.marginalized.structural_sampler import StructuralSample
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.predictive import compute_state_probabilities
from poisson_hmm.inference.sampling import (
    build_importance_sample,
    reduce_sweep_budget,
    resample_structural_fit,
    run_chains,
)
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.limits import MIN_ESS
from poisson_hmm.model.model_prior import compute_calendar_log_odds, compute_model_log_odds
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.model.spec import ModelSpec

#: Modes and evidences use this seed, so that a user's seed changes the draws but not the answer.
SEARCH_SEED = 0
LAPLACE = "Laplace's approximation"
LAPLACE_ERROR = 1.5  # the most by which it usually misses the log evidence
MAX_PLAIN_REFINEMENT_ROWS = 5000  # on longer series, a plain model is sampled only if it decides
MIN_STRUCTURAL_ESS = 40  # effective draws of the variances: enough for the evidence and a forecast
N_RATE_DRAWS = 200  # that decide whether two states' rates are distinct


class ModelPool:
    """Models of the same counts. `evidence` has them all, and `candidates` those that may win."""

    def __init__(
        self,
        mode_finder: ModeFinder,
        sampler_options: SamplerOptions,
        seed: int,
        has_open_calendar: bool,
        thorough: bool,
    ) -> None:
        self.mode_finder, self.sampler_options, self.seed = mode_finder, sampler_options, seed
        self.has_open_calendar, self.thorough = has_open_calendar, thorough
        self.evidence: dict[ModelSpec, Evidence] = {}
        self.candidates: list[ModelSpec] = []
        self.fits: dict[ModelSpec, Fit] = {}
        self._surplus: dict[ModelSpec, bool] = {}
        self._samples: dict[ModelSpec, ImportanceSample] = {}
        self._structural_samples: dict[ModelSpec, StructuralSample] = {}

    def compute_log_prior(self, spec: ModelSpec) -> float:
        """Return the log prior odds of `spec`, with those of any calendar terms searched for."""
        calendar = compute_calendar_log_odds(spec.baseline, self.mode_finder.counts)
        return compute_model_log_odds(spec) + calendar * self.has_open_calendar

    def compute_score(self, spec: ModelSpec) -> float:
        """Return the log posterior odds of `spec`, by the best known estimate of its evidence."""
        known = self.evidence.get(spec)
        value = known.value if known else self.mode_finder.find_mode(spec).log_evidence
        return value + self.compute_log_prior(spec)

    def get_best_score(self) -> float:
        return max(map(self.compute_score, self.candidates), default=-np.inf)

    def has_surplus_state(self, spec: ModelSpec) -> bool:
        """Return whether `spec` has two adjacent states that share a rate.

        Such a state describes only how long a regime lasts, or nothing.
        """
        if spec.n_states > 1 and spec not in self._surplus:
            posterior, mode = (
                self.mode_finder.build_posterior(spec),
                self.mode_finder.find_mode(spec),
            )
            deviates = self.mode_finder.rng.standard_normal((N_RATE_DRAWS, len(mode.theta)))
            draws = posterior.to_draws(mode.theta + deviates @ mode.covariance_root.T)
            self._surplus[spec] = has_indistinct_states(spec, draws)
        return self._surplus.get(spec, False)

    def has_recurring_states(self, spec: ModelSpec) -> bool:
        """Return whether the states of `spec` do more than imitate a step, a spike or an outage.

        The most probable path must never leave all its earlier states for good. A state that it
        enters only once must hold several steps, and not zeros alone.
        """
        observations = self.mode_finder.build_posterior(spec).observations
        draws = self.mode_finder.find_mode(spec).draws
        path = compute_state_probabilities(observations, draws, smoothed=True).argmax(axis=1)
        visits = pd.Series(observations.counts.time_indices).groupby(path).agg(["min", "max"])
        first, last = visits.sort_values("min").to_numpy().T
        entered = path[path != observations.shift_forward(path, -1)]
        n_entries = np.bincount(entered, minlength=spec.n_states)
        n_nonzero = np.bincount(path, observations.counts.values > 0, spec.n_states)
        is_regime = (n_entries >= 2) | (n_nonzero >= 2)
        return bool(is_regime.all() and np.all(first[1:] <= np.maximum.accumulate(last)[:-1]))

    def is_eligible(self, spec: ModelSpec) -> bool:
        """Return whether `spec` has no surplus state and, beside a structural model, recurs."""
        must_recur = spec.has_regimes and any(other.structure for other in self.candidates)
        return not self.has_surplus_state(spec) and (
            not must_recur or self.has_recurring_states(spec)
        )

    def add(self, spec: ModelSpec, is_allowed: bool = True, is_required: bool = False) -> None:
        """Add `spec`. It may win if it `is_required`, or if it `is_allowed` and is eligible."""
        if spec in self.evidence:
            return
        mode = self.mode_finder.find_mode(spec)
        self.evidence[mode.spec] = Evidence(mode.log_evidence, LAPLACE_ERROR, True, LAPLACE)
        if is_required or (is_allowed and self.is_eligible(spec)):
            self.candidates.append(mode.spec)
        elif is_allowed:
            self._surplus[spec] = True

    def add_structural(self, candidate: Candidate, is_allowed: bool = True) -> None:
        """Add a model from the structural search. It may win if it `is_allowed`."""
        spec = candidate.to_spec()
        self.evidence[spec] = Evidence(candidate.log_evidence, LAPLACE_ERROR, True, LAPLACE)
        self.candidates += [spec] * is_allowed

    def _build_structural_posterior(self, spec: ModelSpec) -> StructuralPosterior:
        observations = Observations(self.mode_finder.counts, spec)
        return StructuralPosterior(observations, self.mode_finder.get_prior(1))

    def _get_structural_sample(self, spec: ModelSpec) -> StructuralSample:
        if spec not in self._structural_samples:
            posterior = self._build_structural_posterior(spec)
            sample = StructuralSample(posterior, spawn_generators(SEARCH_SEED, 3)[2])
            self._structural_samples[spec] = sample.extend(MIN_STRUCTURAL_ESS)
        return self._structural_samples[spec]

    def _get_importance_sample(self, spec: ModelSpec) -> ImportanceSample:
        if spec not in self._samples:
            rng = spawn_generators(SEARCH_SEED, 3)[2]
            self._samples[spec] = build_importance_sample(self.mode_finder, spec, rng, n_starts=3)
        return self._samples[spec]

    def _fit_model(self, spec: ModelSpec, is_winner: bool = False) -> Fit:
        """Return the fit of `spec`. Only the winner gets the full budget of sweeps."""
        counts, options = self.mode_finder.counts, self.sampler_options
        if spec.structure:
            sample = self._get_structural_sample(spec)
            target_size = MIN_ESS if self.thorough else MIN_STRUCTURAL_ESS
            self.fits[spec] = resample_structural_fit(sample, options, self.seed, target_size)
        elif spec not in self.fits or (is_winner and not self.fits[spec].converged):
            self.fits[spec] = run_chains(
                counts,
                spec,
                self.mode_finder.get_prior(spec.n_states),
                options if is_winner else reduce_sweep_budget(options, spec, len(counts)),
                self.seed,
                mode_finder=self.mode_finder,
                importance_sample=None if spec.is_conjugate else self._get_importance_sample(spec),
            )
        return self.fits[spec]

    def refine_evidence(self, spec: ModelSpec, is_decisive: bool = False) -> None:
        """Replace Laplace's approximation by importance sampling or, failing that, from a fit.

        The slow estimates are made only if the evidence `is_decisive`.
        """
        is_slow = spec.is_conjugate and len(self.mode_finder.counts) > MAX_PLAIN_REFINEMENT_ROWS
        if self.evidence[spec].method != LAPLACE or (is_slow and not is_decisive):
            return
        evidence = None
        if spec.structure:
            evidence = self._get_structural_sample(spec).evidence
        elif not spec.is_conjugate:
            evidence = estimate_evidence_from_weights(self._get_importance_sample(spec).log_weights)
        if evidence and not (evidence.reliable or is_decisive):
            return
        if not (evidence and evidence.reliable):
            evidence = log_evidence(
                self._fit_model(spec), self.seed, tolerance=comparison.TOLERANCE
            )
        if not evidence.reliable:  # the approximation is still the best that is known
            evidence = replace(self.evidence[spec], method=f"{LAPLACE}, unconfirmed")
        self.evidence[spec] = evidence

    def fit_winner(self) -> Fit:
        """Refine the leader and the candidates that might overtake it, and fit the best."""
        while True:
            ranked = sorted(self.candidates, key=self.compute_score, reverse=True)
            threshold = self.compute_score(ranked[0]) - LAPLACE_ERROR
            close = [spec for spec in ranked if self.compute_score(spec) >= threshold]
            before = [self.evidence[spec] for spec in close]
            for spec in close:
                self.refine_evidence(spec, is_decisive=len(close) > 1)
            if before == [self.evidence[spec] for spec in close]:
                return self._fit_model(ranked[0], is_winner=True)

    def _get_posterior_mode(self, spec: ModelSpec) -> tuple[Posterior, np.ndarray]:
        """Return the posterior of `spec`, and its mode with shape (1, coordinate)."""
        if spec.structure:
            return self._build_structural_posterior(spec), np.array([spec.structure.theta])
        return self.mode_finder.build_posterior(spec), self.mode_finder.find_mode(spec).theta[None]

    def _build_row(self, spec: ModelSpec) -> comparison.Row:
        evidence, fit = self.evidence[spec], self.fits.get(spec)
        row = comparison.build_evidence_row(spec, evidence, fit is None or fit.converged) | {
            "log_prior": self.compute_log_prior(spec),
            "candidate": spec in self.candidates,
            "screened": evidence.method.startswith(LAPLACE),
            "surplus": spec not in self.candidates and self._surplus.get(spec, False),
        }
        if not self.thorough:
            return row
        if fit:
            row |= comparison.compute_extra_criteria(fit, evidence, self.seed)
        # Draws of many variances may not cover a wider prior, and then the mode must serve.
        if not fit or (spec.structure and any(np.isnan(row[x]) for x in comparison.PRIOR_WEIGHTS)):
            posterior, theta = self._get_posterior_mode(spec)
            log_prior = posterior.compute_log_prior(theta)[0]
            for name, weight in comparison.PRIOR_WEIGHTS.items():
                shift = posterior.compute_log_prior(theta, weight)[0] - log_prior
                row[name] = evidence.value + float(shift)
        return row

    def build_rows(self) -> tuple[dict[str, comparison.Row], dict[str, Fit]]:
        """Return the rows of the comparison table and the fits, by name, the simplest first."""
        specs = sorted(self.evidence, key=lambda x: (not x.is_conjugate, x.n_parameters, x.name))
        by_name = comparison.deduplicate_names((spec.name, spec) for spec in specs)
        rows = {name: self._build_row(spec) for name, spec in by_name.items()}
        return rows, {name: self.fits[spec] for name, spec in by_name.items() if spec in self.fits}
