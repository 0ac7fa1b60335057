"""Sentences on the comparison of the paper's kind of model with the others that `select` tries.

Every number is quoted as `report.tables.format_comparison` prints it.
"""

import pandas as pd

from poisson_hmm.analysis.recommendation import Recommendation, choose_row
from poisson_hmm.formatting import format_fixed, listed
from poisson_hmm.limits import EVIDENCE_MARGIN
from poisson_hmm.messages.words import the
from poisson_hmm.paper.published import PUBLISHED


def _select_plain_models(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the plain Poisson models that the settings allow."""
    return table[table.hidden_markov & table.reliable & (table.candidate | table.surplus)]


def _format_evidence(table: pd.DataFrame, model: str) -> str:
    return format_fixed(table.log_evidence[model], 2)


def describe_fourth_state(table: pd.DataFrame) -> str:
    """Return a sentence on the evidence for K = 4 against K = 3, or "" if `table` lacks either."""
    plain = _select_plain_models(table)
    names = dict(zip(plain.n_states, plain.index, strict=True))
    if not {3, 4} <= names.keys():
        return ""
    gain = table.log_evidence[names[4]] - table.log_evidence[names[3]]
    verdict = "a clear gain" if gain >= EVIDENCE_MARGIN else "which does not establish it"
    return (
        f"A fourth state {'raises' if gain > 0 else 'lowers'} the log evidence from "
        f"{_format_evidence(table, names[3])} to {_format_evidence(table, names[4])}, {verdict}."
    )


def describe_wider_field(recommendation: Recommendation, with_evidence: bool = True) -> str:
    """Return sentences on the recommended model, against the most probable plain Poisson model."""
    table, model = recommendation.table, recommendation.model
    plain = _select_plain_models(table)
    if missing := [k for k in PUBLISHED if k not in set(plain.n_states)]:
        return (
            f"The settings leave the plain Poisson model with $K$ = {listed(missing)} out of the "
            "wider comparison, which therefore gives no verdict on the number of states. Of the "
            f"models that they allow, the most probable is {the(model)}."
        )
    opening = f"In a wider field, under stated prior odds, the most probable is {the(model)}"
    if table.hidden_markov[model] or not plain.candidate.any():
        return f"{opening}."
    best_plain = choose_row(plain)
    sentences = [
        f"{opening}{'' if table.regimes[model] else ', which has no recurring states'}.",
        f"The most probable plain Poisson model there is {the(best_plain)}.",
    ]
    if with_evidence:
        sentences.append(
            f"Their log evidence is {_format_evidence(table, model)} and "
            f"{_format_evidence(table, best_plain)}."
        )
    lead = table.log_evidence[model] - table.log_evidence[best_plain]
    if lead < 0:
        sentences.append("The prior odds make this choice, and the counts alone do not.")
    elif lead < EVIDENCE_MARGIN:
        sentences.append("The counts alone do not settle which of the two is right.")
    return " ".join(sentences)
