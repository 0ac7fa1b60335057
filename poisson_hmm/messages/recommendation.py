"""Sentences on the recommended model, the strength of its evidence and what could change it."""

import re
from typing import Protocol

import pandas as pd

from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_fixed, listed, to_sentence_case
from poisson_hmm.limits import DECISIVE_EVIDENCE_MARGIN, EVIDENCE_MARGIN
from poisson_hmm.messages.words import the

TIE_TOLERANCE = 0.05  # in log evidence; a smaller difference would print as 0.0
#: The display name of each kind of model.
KIND_DISPLAY_NAMES = {
    "steady": "a steady level",
    "trend": "a gradual trend",
    "drift": "a drifting level",
    "changes": "a lasting change",
    "regimes": "recurring regimes",
}


class RecommendationData(Protocol):
    """The values that this module reads. `analysis.recommendation.Recommendation` defines each."""

    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def model(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def n_states(self) -> int: ...
    @property
    def leads(self) -> pd.Series: ...
    @property
    def close_kinds(self) -> list[str]: ...
    @property
    def under_other_priors(self) -> dict[str, str | None]: ...


def _format_lead(lead: float) -> str:
    """Format another model's position, given the recommended model's `lead` on a log scale."""
    if abs(lead) < TIE_TOLERANCE:
        return "level with it"
    gap = format_fixed(abs(lead), 1 if abs(lead) < 100 else 0)
    return f"behind by {gap}" if lead > 0 else f"ahead by {gap}"


def _format_change_count(n_states: int) -> str:
    """Format the number of change points between `n_states` segments.

    They are called sudden, since a comparison table does not show whether they last.
    """
    if n_states == 2:
        return "a sudden change of level"
    return f"{n_states - 1} sudden changes of level"


def _format_conclusion(table: pd.DataFrame, model: str) -> str:
    """Format the conclusion that `model` implies, as in "3 regimes" or "a drifting level"."""
    kind, n_states = table.kind[model], int(table.n_states[model])
    if kind == "regimes":
        return f"{n_states} regimes"
    if kind == "changes" and n_states > 1:
        return _format_change_count(n_states)
    # Only the name of a structural model gives its number of steps.
    several_steps = re.search(r"\d+ lasting changes", model)
    return several_steps[0] if several_steps else KIND_DISPLAY_NAMES[kind]


def _has_pattern(recommendation: RecommendationData) -> bool:
    """Return False for a steady level, which means only that no other kind was supported."""
    return recommendation.kind != "steady"


def _has_one_rate(recommendation: RecommendationData) -> bool:
    has_episodes = re.search(r"\d episode", recommendation.model)
    return recommendation.table.n_states[recommendation.model] == 1 and not has_episodes


def _describe_conclusion(recommendation: RecommendationData) -> str:
    """Return the sentence that states the recommended kind of model."""
    if _has_pattern(recommendation) or recommendation.leads.empty:
        conclusion = _format_conclusion(recommendation.table, recommendation.model)
        return f"The counts are best described by {conclusion}."
    rejected_kinds = listed(
        (KIND_DISPLAY_NAMES[kind] for kind in KIND_DISPLAY_NAMES if kind in recommendation.leads),
        "or",
    )
    steady = "steady" if _has_one_rate(recommendation) else "steady apart from passing departures"
    return f"The counts are best described as {steady}, with no clear sign of {rejected_kinds}."


def describe_confidence(recommendation: RecommendationData) -> list[str]:
    """Return non-technical sentences on the strength of the evidence for the recommended kind."""
    if recommendation.leads.empty:
        return ["No other kind of model competed."]
    if _build_restriction_warnings(recommendation):
        return [
            "That holds only among the models that the options allow.",
            *describe_close_kinds(recommendation),
        ]
    lead = recommendation.leads.iloc[0]
    if not recommendation.close_kinds:
        return [f"That is {'clear' if lead > DECISIVE_EVIDENCE_MARGIN else 'fairly clear'}."]
    if _has_pattern(recommendation):
        return ["That is not certain.", *describe_close_kinds(recommendation)]
    return describe_close_kinds(recommendation)


def describe_close_kinds(recommendation: RecommendationData) -> list[str]:
    """Return a sentence on the other kinds within MARGIN in log evidence, if there are any."""
    if not recommendation.close_kinds:
        return []
    kind_names = to_sentence_case(
        listed((KIND_DISPLAY_NAMES[kind] for kind in recommendation.close_kinds), "or")
    )
    if _has_pattern(recommendation) or not _has_one_rate(recommendation):
        return [f"{kind_names} would fit about as well."]
    return [f"{kind_names} would fit about as well, if too slight to stand out in these counts."]


def explain_recommendation(recommendation: RecommendationData) -> list[str]:
    """Return the conclusion, its confidence, and why this model was preferred to its rivals."""
    table, name = recommendation.table, recommendation.model
    sentences = [_describe_conclusion(recommendation), *describe_confidence(recommendation)]
    if not recommendation.leads.empty:
        nearest = KIND_DISPLAY_NAMES[recommendation.leads.index[0]]
        lead_phrase = _format_lead(recommendation.leads.iloc[0])
        sentences.append(
            f"The best model of another kind, {nearest}, is {lead_phrase} in log odds."
        )
    sentences.append(f"The recommended model is {the(name)}.")
    same_kind_evidence = table.log_evidence[
        table.candidate & table.reliable & (table.kind == recommendation.kind)
    ]
    if (lead := same_kind_evidence[name] - same_kind_evidence.max()) <= -TIE_TOLERANCE:
        sentences.append(
            f"{to_sentence_case(the(same_kind_evidence.idxmax()))} is {_format_lead(lead)}, but "
            "the prior odds favour the simpler model by more."
        )
    return sentences


def _build_prior_warnings(recommendation: RecommendationData) -> list[str]:
    """Return warnings if another prior changes the conclusion, and not merely the model."""
    table, warnings = recommendation.table, []
    conclusion = _format_conclusion(table, recommendation.model)
    for prior, other_model in recommendation.under_other_priors.items():
        if other_model is None:
            warnings.append(f"The answer could not be checked under a {prior} prior.")
        elif (favoured := _format_conclusion(table, other_model)) != conclusion:
            warnings.append(f"The prior decides the answer: a {prior} one would favour {favoured}.")
    return warnings


def _build_state_range_warnings(recommendation: RecommendationData) -> list[str]:
    """Return warnings if an untried number of regimes could change the conclusion."""
    if recommendation.n_states == 1 or recommendation.leads.empty:
        return []  # no regimes, or the options left no choice
    table, warnings = recommendation.table, []
    tried = set(table.n_states[table.regimes & (table.candidate | table.surplus)])
    if recommendation.n_states == max(tried):
        wider_option = format_option("states", f"1-{recommendation.n_states + 2}")
        warnings.append(
            f"No more than {recommendation.n_states} states were tried. "
            f"For more, give {wider_option}."
        )
    if untried := [k for k in range(2, recommendation.n_states) if k not in tried]:
        warnings.append(f"K = {listed(untried)} went untried, and fewer states might fit as well.")
    return warnings


def _compute_leads(recommendation: RecommendationData) -> pd.Series:
    """Return the log Bayes factor of the recommended model over each model in the table."""
    log_evidence = recommendation.table.log_evidence
    return log_evidence[recommendation.model] - log_evidence


def _find_unconverged_rivals(recommendation: RecommendationData) -> pd.Series:
    """Return a mask of the models that might have won if their fits had converged."""
    table = recommendation.table
    is_disqualified = ~table.candidate & ~table.surplus & ~table.converged & ~table.hidden_markov
    return is_disqualified & (_compute_leads(recommendation) < EVIDENCE_MARGIN)


def _build_restriction_warnings(recommendation: RecommendationData) -> list[str]:
    """Return a warning if the options exclude a model that leads by more than FAR_AHEAD."""
    table = recommendation.table
    leads = _compute_leads(recommendation)[
        ~table.candidate
        & table.reliable
        & ~_find_unconverged_rivals(recommendation)
        & ~table.surplus
    ]
    if leads.empty or leads.min() >= -DECISIVE_EVIDENCE_MARGIN:
        return []
    return [
        f"The options rule out a far better model: {the(leads.idxmin())} is "
        f"{_format_lead(leads.min())} in log evidence."
    ]


def _build_exclusion_warnings(recommendation: RecommendationData) -> list[str]:
    """Return warnings on models that might have won but were unconverged, had a surplus state, were
    excluded by the options or had unreliable evidence.
    """
    table = recommendation.table
    leads = _compute_leads(recommendation)
    is_unconverged = _find_unconverged_rivals(recommendation)
    warnings = []
    if is_unconverged.any():
        warnings.append(
            f"{to_sentence_case(the(is_unconverged.idxmax()))} is "
            f"{_format_lead(leads[is_unconverged.idxmax()])} in log evidence, but was passed "
            "over because its fit did not converge."
        )
    surplus_leads = leads[table.surplus & table.reliable]
    if len(surplus_leads) and surplus_leads.min() < -DECISIVE_EVIDENCE_MARGIN:
        warnings.append(
            f"{to_sentence_case(the(surplus_leads.idxmin()))} is "
            f"{_format_lead(surplus_leads.min())} in log evidence, "
            "but was passed over because two of its states have the same rate. Regimes may last "
            "more regularly, or less, than the recommended model assumes."
        )
    warnings += _build_restriction_warnings(recommendation)
    # A model that trails by far more than its estimation error cannot change the recommendation.
    unreliable_models = table.index[
        ~table.reliable & ~(leads > DECISIVE_EVIDENCE_MARGIN * (1 + table.error))
    ]
    if len(unreliable_models):
        warnings.append(
            f"The evidence for {listed(map(the, unreliable_models))} could not be estimated "
            "reliably, and was left out of the recommendation."
        )
    return warnings


def build_warnings(recommendation: RecommendationData) -> list[str]:
    """Return every warning that the comparison table implies for the recommendation."""
    row = recommendation.table.loc[recommendation.model]
    messages = _build_prior_warnings(recommendation)
    if row.get("spells") and "drift" not in recommendation.leads:
        messages.append(
            "The counts run above or below the fitted rate for long stretches, which this model "
            "does not allow. With no options, select() also tries regimes, changes and a drift."
        )
    messages += _build_state_range_warnings(recommendation)
    if not row.converged:
        messages.append(
            f"The fit of {the(recommendation.model)} has not converged, so its numbers are rough."
        )
    return messages + _build_exclusion_warnings(recommendation)
