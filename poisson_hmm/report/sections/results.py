"""Report sections on a user's counts: the summary and the detailed findings."""

from poisson_hmm import plots
from poisson_hmm.formatting import listed
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.recommendation import describe_confidence
from poisson_hmm.messages.words import the
from poisson_hmm.plots.decomposition import list_varying_components
from poisson_hmm.plots.timeline import MAX_UNBINNED_POINTS
from poisson_hmm.report import display as show
from poisson_hmm.report import tables
from poisson_hmm.report.sections.excerpts import format_panel_limit_note, show_table_excerpt
from poisson_hmm.report.sections.markov_terms import show_markov_terms
from poisson_hmm.report.study import Study
from poisson_hmm.text.answer import headline
from poisson_hmm.text.baseline import has_series_levels
from poisson_hmm.text.cautions import build_critical_cautions
from poisson_hmm.text.changes import get_changes

_SUMMARY_TOPICS = ("Changes", "Departures", "Now", "Forecast")


def _show_summary_figure(fit: Fit, headline_text: str) -> None:
    narrow = plots.answer(fit, narrow=True)
    alt = f"Chart of the counts over time. {headline_text}"
    caption = "The counts and their usual level. The band should hold 95% of usual counts."
    show.figure(plots.answer(fit), "answer", caption, alt=alt, narrow=narrow)


def _describe_confidence(study: Study) -> str:
    """Return a paragraph on the confidence in the model's kind, and on its predictive checks."""
    recommendation, n_failed = study.selection.recommendation, len(study.checks.failures)
    kind_text = " ".join([recommendation.sentences[0], *describe_confidence(recommendation)])
    fit = study.model
    if fit.spec.structure and recommendation.kind != "steady" and len(fit.departures()):
        kind_text = f"Apart from the departures, t{kind_text[1:]}"
    checks_text = f"fails {n_failed} of its checks" if n_failed else "passes every check"
    return f"**How sure.** {show.plain(kind_text)} The model {checks_text}."


def _format_cross_references(fit: Fit) -> str:
    """Return a sentence that links to the detailed figure and tables of `fit`."""
    links = ["[Figure](#fitted) has the detail"]
    if len(get_changes(fit)):
        links.append("[Table](#changes) the changes")
    if len(fit.departures()):
        links.append("[Table](#departures) the departures")
    if fit.counts.n_series > 1:
        links.append("[Table](#series) each series")
    return f"{listed(links)}."


def answer(study: Study) -> None:
    """Display the summary: the headline, a figure, the key points and the decisive cautions.

    It cites the figure and the tables that `found` displays.
    """
    fit = study.model
    headline_text = headline(fit)
    show.text(f"**{show.plain(headline_text)}**")
    _show_summary_figure(fit, headline_text)
    paragraphs = [show.format_paragraphs(study.key_points), _describe_confidence(study)]
    if cautions := build_critical_cautions(study.selection, study.backtest):
        paragraphs.append(f"**Before you rely on this:**\n\n{show.format_bullets(cautions)}")
    show.text("\n\n".join([*paragraphs, _format_cross_references(fit)]))


def show_fitted_model(study: Study) -> None:
    """Display the fitted rate of the recommended model, its components and any cycles."""
    counts, model = study.counts, study.model
    name = show.plain(the(study.selection.recommendation.model))
    caption = f"The counts and the fitted rate. The model is {name}."
    if model.spec.has_regimes:
        caption += " A strip gives the probability of each state."
    caption += format_panel_limit_note(counts)
    if len(counts) > MAX_UNBINNED_POINTS * counts.n_series:
        caption += " So long a series is drawn by the range of each short stretch."
    show.figure(plots.fitted(model), "fitted", caption)
    if len(list_varying_components(model.decompose())) > 1:
        caption = (
            "The parts of the fitted rate. Multiply the level by each factor below it to get the "
            "rate. A part that never changes is left out."
        )
        show.figure(
            plots.components(model), "components", caption + format_panel_limit_note(counts)
        )
    if model.spec.baseline.cycles:
        caption = "The shape of the fitted cycle, with its 95% interval."
        show.figure(plots.cycles(model), "cycle", caption)


def found(study: Study) -> None:
    """Display the detailed findings, with tables of changes, departures, series and effects."""
    fit, major_cautions = study.model, build_critical_cautions(study.selection, study.backtest)
    findings = {key: text for key, text in study.findings.items() if key not in _SUMMARY_TOPICS}
    if minor_cautions := [caution for caution in study.cautions if caution not in major_cautions]:
        findings["Note"] = " ".join(minor_cautions)
    show.text(show.format_paragraphs(findings))
    show_fitted_model(study)
    show_markov_terms(fit)
    if len(get_changes(fit)):
        caption = "The lasting changes. Each began between its earliest and latest times (95%)."
        show_table_excerpt(tables.format_changes(fit), "changes", caption)
    if len(fit.departures()):
        caption = (
            "Departures from the usual level. The largest come first. The excess is the observed "
            "total less the usual one, and the certainty is the chance that the level was not "
            "usual."
        )
        show_table_excerpt(tables.format_departures(fit), "departures", caption)
    if fit.counts.n_series > 1:
        caption = "Each series at its last count, with the most raised first."
        show_table_excerpt(tables.format_series_status(fit), "series", caption)
    if fit.spec.baseline.covariates or has_series_levels(fit):
        caption = (
            "What each term multiplies the level by. A number is for one unit more, a category is "
            "against the first, a series against the typical one, and a cycle is peak over trough."
        )
        show_table_excerpt(tables.format_effects(fit), "effects", caption)
