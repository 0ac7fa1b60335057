"""One structural model during the search, and the moves from it to its neighbours."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.structural.approximation import Approximation, tune_sites
from poisson_hmm.inference.structural.design import Design, Sites
from poisson_hmm.inference.structural.event_scan import compute_event_log_volume
from poisson_hmm.inference.structural.newton import Derivatives, maximize_variances
from poisson_hmm.inference.structural.regression import Regression
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.model_prior import compute_calendar_log_odds, compute_model_log_odds
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.structure import compute_values_checksum

Array = np.ndarray

SETTLED_GAIN = 1.5  # in log density: below this, another round of tuning and maximizing is skipped
MAX_CACHED_CELLS = 1e7  # rows times regression columns and states, over the cached approximations


class _Workspace:
    """The `counts` of one search, and caches of its terms and of its latest approximations."""

    def __init__(self, counts: Counts) -> None:
        self.counts = counts
        self._build_terms = lru_cache(maxsize=2)(lambda baseline: baseline.build_terms(counts))
        self._approximations: WeakKeyDictionary[Candidate, Approximation] = WeakKeyDictionary()

    def build_design(self, spec: ModelSpec) -> Design:
        counts, terms = self.counts, self._build_terms(replace(spec.baseline, events=()))
        terms = spec.baseline.add_event_columns(
            terms, counts, counts.time_indices, counts.series_lengths
        )
        return Design(spec, terms, counts.bounds)

    def _tune_sites(self, regression: Regression) -> Approximation:
        """Return the approximation from `regression`, after making room for it in the cache."""
        n_cells = regression.design.columns.size + 2 * regression.design.loadings.size
        for oldest in list(self._approximations)[: -int(MAX_CACHED_CELLS / n_cells) or None]:
            del self._approximations[oldest]
        return tune_sites(self.counts, regression)

    def add_candidate(self, regression: Regression) -> Candidate:
        """Tune the sites of `regression`, and return its model."""
        tuned = self._tune_sites(regression)
        spec, labels = tuned.design.spec, tuned.design.labels
        candidate = Candidate(self, spec, tuned.sites, tuned.theta, labels, tuned.log_joint)
        self._approximations[candidate] = tuned
        return candidate

    def get_approximation(self, candidate: Candidate) -> Approximation:
        if candidate not in self._approximations:
            design = self.build_design(candidate.spec)
            regression = Regression(design, candidate.sites, candidate.theta[None])
            self._approximations[candidate] = self._tune_sites(regression)
        return self._approximations[candidate]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model with tuned `sites`, at the parameters `theta`, whose `labels` are as in `Design`.

    A search keeps many, so each holds only what is needed to recompute its large `approximation`.
    """

    workspace: _Workspace
    spec: ModelSpec
    sites: Sites
    theta: Array
    labels: list[tuple[str, int | str | None]]
    log_joint: float

    @classmethod
    def from_spec(cls, counts: Counts, spec: ModelSpec) -> Candidate:
        """Return `spec` at its prior mean."""
        workspace = _Workspace(counts)
        design, sites = workspace.build_design(spec), Sites.from_counts(counts)
        return workspace.add_candidate(Regression(design, sites, design.prior[0][None]))

    @property
    def approximation(self) -> Approximation:
        return self.workspace.get_approximation(self)

    @property
    def counts(self) -> Counts:
        return self.workspace.counts

    @property
    def baseline(self) -> Baseline:
        return self.spec.baseline

    @cached_property
    def log_evidence(self) -> float:
        """log p(counts | events) plus their log prior odds, by Laplace's approximation in theta."""
        curvature = Derivatives(self.approximation.regression).curvature
        log_volume = compute_event_log_volume(self.approximation)
        return self.log_joint + log_volume - np.linalg.slogdet(curvature / (2 * np.pi))[1] / 2

    @cached_property
    def log_posterior(self) -> float:
        """The model's log prior odds plus its log evidence."""
        log_odds = compute_calendar_log_odds(self.baseline, self.counts)
        return self.log_evidence + log_odds + compute_model_log_odds(self.spec)

    def to_spec(self) -> ModelSpec:
        """Return the spec with the current parameters as its reference point."""
        structure = replace(
            self.spec.get_structure(),
            theta=tuple(self.theta.tolist()),
            coefficients=tuple(self.approximation.regression.coefficients[0].tolist()),
            values_checksum=compute_values_checksum(self.counts),
        )
        return replace(self.spec, structure=structure)

    def _move_to(self, spec: ModelSpec, values: Mapping[str, float]) -> Candidate:
        design = self.workspace.build_design(spec)
        known = dict(zip(self.labels, self.theta, strict=True))
        theta = [
            values.get(label[0], known.get(label, prior_mean))
            for label, prior_mean in zip(design.labels, design.prior[0], strict=True)
        ]
        return self.workspace.add_candidate(Regression(design, self.sites, np.array([theta])))

    def replace_components(self, **fields: Any) -> Candidate:
        """Return the model with other `fields` of its structure or its baseline.

        New parameters start at their prior means.
        """
        structure = self.spec.get_structure()
        latent_fields = {name: fields.pop(name) for name in fields.keys() & vars(structure)}
        spec = self.spec.replace_baseline_fields(**fields)
        return self._move_to(replace(spec, structure=replace(structure, **latent_fields)), {})

    def replace_parameters(self, values: Mapping[str, float]) -> Candidate:
        """Return the model with the unconstrained parameters named in `values` set to them."""
        return self._move_to(self.spec, values)

    def maximize_parameters(self, n_rounds: int = 1, fixed: Mapping[str, float] = {}) -> Candidate:
        """Alternate between maximizing theta and tuning the sites. Names in `fixed` do not move."""
        is_free, result = np.array([name not in fixed for name, _ in self.labels]), self
        for _ in range(n_rounds):
            previous = result
            regression = maximize_variances(previous.approximation.regression, is_free)
            if regression is previous.approximation.regression:
                break
            result = self.workspace.add_candidate(regression)
            if abs(result.log_joint - previous.log_joint) < SETTLED_GAIN:
                break
        return result
