"""HTML summaries of a fit: its status banner, its tables, and the reasons for its selection."""

import numpy as np
import pandas as pd

from poisson_hmm.analysis.forecasting import forecast
from poisson_hmm.analysis.selection import Selection
from poisson_hmm.formatting import counted, format_percent
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import get_rate_unit
from poisson_hmm.text.answer import headline
from poisson_hmm.text.findings import build_findings
from poisson_hmm.widgets import markup
from poisson_hmm.widgets.panel import Namespace

MAX_EPISODES = 1000


def render_status_banner(
    results: Namespace, convergence_advice: str, is_true_model: bool = False
) -> str:
    """Return a banner: red if not converged, amber if a check fails, and green otherwise.

    `convergence_advice` is shown in the red one. If `is_true_model`, a failed check is reported as
    a false alarm.
    """
    fit, failures = results["fit"], results["checks"].failures
    convergence = fit.describe_convergence()
    if not fit.converged:
        return markup.render_notice(convergence, "error", [convergence_advice])
    if not failures:
        return markup.render_notice(
            "No check finds fault with this model.", "success", [convergence]
        )
    title = "The model does NOT fit these counts, although its chains converged."
    if is_true_model:
        title = "A false alarm: a check fails, although this is the model that made the counts."
        advice = "An unusual series can do that. Try other seeds to see how often."
    elif "chosen" in results:
        advice = "It is the best of the models tried, so treat its intervals with care."
    elif fit.spec.structure:
        advice = 'Try another season, trend or chain, or "Choose for me".'
    else:
        advice = 'Try more states, another family, chain or season, or "Choose for me".'
    return markup.render_notice(title, "warning", [*failures, advice, convergence])


def render_selection_reasons(selection: Selection) -> str:
    """Return the recommendation, its warnings, and the candidates by log posterior odds."""
    first_sentence, *other_sentences = selection.recommendation.sentences
    candidates = selection.table[selection.table.candidate & selection.table.reliable]
    scores = (candidates.log_evidence + candidates.log_prior).sort_values(ascending=False)
    ranked = candidates.loc[scores.index]
    columns = {
        "model": [
            f"{name} (chosen)" if name == selection.recommendation.model else name
            for name in ranked.index
        ],
        "kind": list(ranked.kind),
        "log evidence": [f"{value:z,.1f}" for value in ranked.log_evidence],
        "log prior odds": [f"{value:z,.1f}" for value in ranked.log_prior],
        "behind in all": [f"{deficit:,.1f}" for deficit in scores.max() - scores],
    }
    return markup.render_notice(
        first_sentence, details=[*other_sentences, *selection.recommendation.warnings]
    ) + markup.render_table(columns)


def render_findings(fit: Fit) -> str:
    """Return paragraphs with the fit's headline, its findings and a one-step forecast."""
    text_by_topic = {"According to this model": headline(fit)} | build_findings(
        fit, forecast(fit, 1)
    )
    return markup.render_paragraphs(text_by_topic)


def render_state_summary(results: Namespace) -> str:
    """Return a table of each state's rate, its diagnostics and its self-transition probability."""
    summary, (factor, unit) = results["summary"], get_rate_unit(results["counts"])
    rates, self_transitions = (
        markup.select_state_rows(summary, name) for name in ("rate", "transition")
    )
    return markup.render_state_table(
        {
            f"{unit} (95% interval)": markup.format_estimates(rates, factor),
            "R-hat": [f"{value:.3f}" for value in rates.r_hat],
            "ESS": [f"{value:,.0f}" for value in np.fmin(rates.ess_bulk, rates.ess_tail)],
            "chance of staying": markup.format_estimates(self_transitions),
        }
    )


def render_episodes(fit: Fit) -> str:
    """Return a table of the first `MAX_EPISODES` episodes of `fit`."""
    counts, episodes = fit.counts, fit.episodes()
    shown = episodes.head(MAX_EPISODES)
    title = counted(len(episodes), "episode")
    if len(shown) < len(episodes):
        title += f", of which these are the first {len(shown):,}"
    columns = [
        (counts.names.series, list(shown.get("series", []))),
        ("from", list(counts.format_times(pd.Index(shown.start)))),
        ("to", list(counts.format_times(pd.Index(shown.end)))),
        (f"length in {counts.step.unit}s", [f"{n:,}" for n in shown.length]),
        ("certainty of the state", list(map(format_percent, shown.certainty))),
    ]
    return markup.render_episode_table(title, shown.state, fit.n_states, columns)
