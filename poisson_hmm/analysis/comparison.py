"""`compare`: a table of the log evidence and other criteria of several fits."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from poisson_hmm.analysis.leave_one_out import leave_one_out
from poisson_hmm.analysis.recommendation import choose_row
from poisson_hmm.analysis.reference_models import fit_rivals
from poisson_hmm.analysis.residuals import compute_quantile_residuals
from poisson_hmm.inference.evidence import estimate_scaled_prior_evidence, log_evidence
from poisson_hmm.inference.evidence_estimate import Evidence
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.maximum_likelihood import (
    compute_information_criteria,
    compute_max_log_likelihood,
)
from poisson_hmm.inference.sampling import run_chains
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.limits import DECISIVE_EVIDENCE_MARGIN, InputError
from poisson_hmm.model.model_prior import compute_model_log_odds
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import SamplerOptions
from poisson_hmm.model.spec import ModelSpec, build_plain_spec
from poisson_hmm.progress import show_progress

TOLERANCE = 0.1  # the error of a log evidence that is small beside the prior odds
PRIOR_WEIGHTS = {"wider": 1 / 3, "narrower": 3.0}

Row = dict[str, Any]


def build_evidence_row(spec: ModelSpec, evidence: Evidence, converged: bool) -> Row:
    """Return the columns of a model's row that determine the recommendation."""
    return {
        "kind": spec.kind,
        "regimes": spec.has_regimes,
        "trend": spec.baseline.trend,
        "n_states": spec.n_states,
        "hidden_markov": spec.is_conjugate,
        "n_parameters": spec.n_parameters,
        "log_prior": compute_model_log_odds(spec),
        "log_evidence": evidence.value,
        "error": evidence.error,
        "reliable": evidence.reliable,
        "converged": converged,
        "screened": False,
        "candidate": True,
        "surplus": False,
    }


def compute_extra_criteria(fit: Fit, evidence: Evidence, seed: int) -> Row:
    """Return the log evidence under the other priors, AIC, BIC and the leave-one-out columns."""
    columns = dict.fromkeys(PRIOR_WEIGHTS, np.nan)
    for name, weight in PRIOR_WEIGHTS.items() if evidence.reliable else ():
        reweighted = estimate_scaled_prior_evidence(fit, evidence, weight, seed)
        columns[name] = reweighted.value if reweighted.reliable else np.nan
    columns["aic"], columns["bic"] = compute_information_criteria(
        compute_max_log_likelihood(fit, seed), fit.n_parameters, fit.counts.n_observed
    )
    columns |= dict.fromkeys(("loo", "loo_error", "pareto_k", "n_high_k"), np.nan)
    with suppress(InputError):  # too long a series, or too few draws
        score = leave_one_out(fit)
        columns |= {"loo": score.value, "loo_error": score.error}
        columns |= {"pareto_k": score.largest_pareto_k, "n_high_k": score.n_unreliable}
    return columns


def build_comparison_row(
    fit: Fit, seed: int, tolerance: float = TOLERANCE, thorough: bool = True
) -> Row:
    """Estimate the evidence of `fit` and return its row, with the extra criteria if `thorough`."""
    evidence = log_evidence(fit, seed, tolerance=tolerance)
    row = build_evidence_row(fit.spec, evidence, fit.converged)
    return row | compute_extra_criteria(fit, evidence, seed) if thorough else row


def _compute_model_probabilities(log_odds: pd.Series, is_included: pd.Series) -> pd.Series:
    """Return the probabilities of the included models, from their `log_odds`."""
    values = log_odds[is_included]
    return pd.Series(softmax(values.to_numpy()) if len(values) else [], values.index, dtype=float)


def build_comparison_table(rows: Mapping[str, Row]) -> pd.DataFrame:
    """Return `rows` as a table, adding `probability`, `p_states` and `recommended`."""
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="model"))
    # An unreliable estimate is biased low, so it is accepted if its lower bound still leads.
    lower_bound = table.log_evidence - DECISIVE_EVIDENCE_MARGIN - 3 * table.error
    if lower_bound.max() > table.log_evidence[table.reliable].max():
        table.loc[lower_bound.idxmax(), "reliable"] = True
    table["probability"] = _compute_model_probabilities(
        table.log_evidence + table.log_prior, table.reliable & table.candidate
    )
    table["p_states"] = _compute_model_probabilities(
        table.log_evidence, table.reliable & table.hidden_markov
    )
    table["recommended"] = table.index == choose_row(table)
    return table


def add_spells_column(table: pd.DataFrame, best: Fit | None, seed: int) -> pd.DataFrame:
    """Add `spells`: True for a recommended model without latent dynamics whose residuals are
    positively autocorrelated. It is False throughout if `best` is None.
    """
    is_autocorrelated = False
    if best and not best.spec.has_memory:
        is_autocorrelated = compute_quantile_residuals(
            best, *spawn_generators(seed, 1)
        ).has_positive_autocorrelation
    return table.assign(spells=table.recommended & is_autocorrelated)


def deduplicate_names[T](models: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Return the models by name, with a suffix such as " (2)" on each repeated name."""
    by_name: dict[str, T] = {}
    names: list[str] = []
    for name, model in models:
        names.append(name)
        by_name[f"{name} ({names.count(name)})" if name in by_name else name] = model
    return by_name


@show_progress("Comparing models")
def compare(
    fits: Iterable[Fit] | Mapping[Any, Fit],
    *,
    rivals: bool = True,
    period: Any = None,
    tolerance: float = TOLERANCE,
    seed: int = 0,
) -> pd.DataFrame:
    """Compare fits of any models to the same counts, and return a table with a row for each.

    String keys of a mapping name the rows. If `rivals` is true, one Poisson rate and the models of
    `fit_rivals` are added. `probability` is over all the rows under the prior odds in `log_prior`,
    and `p_states` is P(K | y) among the plain Poisson models at equal odds. `wider` and `narrower`
    are the log evidence under priors a third and three times as strong.
    """
    if not isinstance(fits, Mapping):
        fits = dict(enumerate(fits if isinstance(fits, Iterable) else [fits]))
    input_fits = list(fits.values())
    if not input_fits or not all(isinstance(fit, Fit) for fit in input_fits):
        raise InputError("compare needs a list of fits, such as [fit(counts, k) for k in (2, 3)].")
    counts = input_fits[0].counts
    for fit_number, fit in enumerate(input_fits, 1):
        if fit.counts.checksum != counts.checksum:
            raise InputError(
                f"Fit {fit_number} is to different data from fit 1, so their evidence cannot be "
                "compared. Fit every model to the same counts, exposure and series."
            )
    entries = [(key if isinstance(key, str) else fit.name, fit) for key, fit in fits.items()]
    if rivals:
        input_specs, one_rate_spec = {fit.spec for fit in input_fits}, build_plain_spec(counts, 1)
        if one_rate_spec not in input_specs:
            one_rate_fit = run_chains(
                counts, one_rate_spec, Prior.default(counts, 1), SamplerOptions(), seed
            )
            entries.insert(0, (one_rate_fit.name, one_rate_fit))
        reference_fits = fit_rivals(counts, period, max(fit.n_states for fit in input_fits), seed)
        entries += [(fit.name, fit) for fit in reference_fits if fit.spec not in input_specs]
    models = deduplicate_names(entries)
    table = build_comparison_table(
        {name: build_comparison_row(fit, seed, tolerance) for name, fit in models.items()}
    )
    return add_spells_column(table, models[choose_row(table)], seed)
