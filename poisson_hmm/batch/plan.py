"""Fit one group of a batch, and build its rows of the result table."""

from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings

import numpy as np
import pandas as pd

from poisson_hmm.analysis.selection import select
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.diagnostics import ConvergenceWarning
from poisson_hmm.inference.evidence import log_evidence
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.predictive import choose_draw_count, sample_mean_rates
from poisson_hmm.inference.sampling import fit_without_warning
from poisson_hmm.inference.state_tables import build_regime_table
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.io.groups import GroupReader
from poisson_hmm.limits import InputError
from poisson_hmm.messages.recommendation import describe_close_kinds
from poisson_hmm.model.options import MODEL_OPTIONS, split_model_options
from poisson_hmm.model.prior import PriorFactory, validate_prior_factory
from poisson_hmm.model.sampler_options import parse_sampler_options
from poisson_hmm.text.answer import headline
from poisson_hmm.text.cautions import build_outlier_cautions

COLUMN_DTYPES = {
    "model": "string",
    "kind": "string",
    "headline": "string",
    "n_states": "Int64",
    "state": "Int64",
    **{
        x + suffix: "float64"
        for x in ("rate", "dwell", "share")
        for suffix in ("", "_low", "_high")
    },
    "converged": "boolean",
    "log_evidence": "float64",
    "log_evidence_error": "float64",
    "n_observed": "Int64",
    "seed": "Int64",
    "warnings": "string",
    "problem": "string",
}

# A mean rate needs a latent path per draw, budgeted as a forward pass with this many states.
PATH_COST_IN_STATES = 10
MAX_DRAWS = 500

Row = dict[str, Any]
Rows = list[Row]


@dataclass(frozen=True)
class BatchPlan:
    """The numbers of states, prior rule and options shared by every group."""

    states: tuple[int, ...]
    prior: PriorFactory
    options: dict[str, Any]  # model and sampler options

    @property
    def selects_model(self) -> bool:
        return len(self.states) > 1

    def validate_and_compile(self) -> None:
        """Validate the prior and options, and compile the kernels by fitting a tiny series.

        Workers then load the kernels from numba's cache.
        """
        validate_prior_factory(self.prior)
        split_model_options(self.options)
        sampler_options = {
            name: value for name, value in self.options.items() if name not in MODEL_OPTIONS
        }
        parse_sampler_options(sampler_options)
        counts = Counts([0, 1, 0, 9, 12, 8, 1, 0])
        options: dict[str, Any] = {"max_sweeps": 300} | sampler_options
        for n_states in self.states:
            fit_without_warning(counts, n_states, **options)
        if self.selects_model:
            select(counts, (1, 2), thorough=False, **options)
            # Eight draws trigger the fallback evidence estimator, which has a separate kernel.
            log_evidence(fit_without_warning(counts, 2, chains=2, draws=8), tolerance=1)

    def fit_group(self, counts: Counts, seed: int) -> Rows:
        """Fit one group and return a row for each state."""
        with catch_warnings(action="ignore", category=ConvergenceWarning):  # reported in the rows
            fit, summary = (
                self._select_model(counts, seed)
                if self.selects_model
                else self._fit_fixed_model(counts, seed)
            )
            regimes = _summarize_regimes(fit, self.selects_model, seed)
        summary |= {
            "model": fit.name,
            "kind": fit.spec.kind,
            "n_states": len(regimes),
            "converged": fit.converged,
            "n_observed": counts.n_observed,
            "seed": seed,
        }
        return [summary | {"state": k} | row for k, row in regimes.to_dict("index").items()]

    def _select_model(self, counts: Counts, seed: int) -> tuple[Fit, Row]:
        """Return the selected fit, and its headline, evidence and warnings columns."""
        options: dict[str, Any] = {"prior": self.prior, "thorough": False, **self.options}
        selection = select(counts, self.states, seed=seed, **options)
        recommendation, best = selection.recommendation, selection.best
        evidence = selection.table.loc[recommendation.model]
        warnings = [
            *build_outlier_cautions(best),
            *describe_close_kinds(recommendation),
            *recommendation.warnings,
        ]
        return best, {
            "headline": headline(best),
            "log_evidence": evidence.log_evidence,
            "log_evidence_error": evidence.error,
            "warnings": " ".join(warnings) or None,
        }

    def _fit_fixed_model(self, counts: Counts, seed: int) -> tuple[Fit, Row]:
        """Return the fit of the one requested model, and its warnings column."""
        (n_states,) = self.states
        fit = fit_without_warning(
            counts, n_states, self.prior(counts, n_states), seed=seed, **self.options
        )
        return fit, {"warnings": None if fit.converged else fit.describe_convergence()}


def _summarize_regimes(fit: Fit, was_selected: bool, seed: int) -> pd.DataFrame:
    """Return each regime's rate, dwell time and share.

    A model without regimes is reported as one state, at its mean rate over time.
    """
    if fit.spec.has_regimes or fit.spec.is_plain:
        return fit.regimes(mask_single_episodes=was_selected)
    draws = fit.select_draws(
        choose_draw_count(PATH_COST_IN_STATES * len(fit.counts), max_draws=MAX_DRAWS)
    )
    means = sample_mean_rates(fit.observations, draws, *spawn_generators(seed, 1))
    identity_transition = np.ones((len(means), 1, 1))
    return build_regime_table(means[:, None], identity_transition)


def try_fit_group(plan: BatchPlan, reader: GroupReader, seed: int) -> Rows:
    """Read and fit one group, converting any exception to an error row."""
    try:
        return plan.fit_group(reader(), seed)
    except Exception as error:
        return make_error_rows(error)


def make_error_rows(error: BaseException) -> Rows:
    """Return a single row whose `problem` column describes `error`."""
    if isinstance(error, InputError):
        return [{"problem": str(error)}]
    return [{"problem": f"The fit failed. {type(error).__name__}: {error}"}]
