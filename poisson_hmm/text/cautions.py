"""Cautions about a recommendation from the data, the backtest and the model checks."""

import numpy as np
from scipy.special import bdtrc

from poisson_hmm.analysis.backtesting import Backtest
from poisson_hmm.analysis.checks import Checks
from poisson_hmm.analysis.selection import Selection
from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted, format_percent, listed
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_row_series,
    format_truncated_list,
    when,
)
from poisson_hmm.text.regimes import build_regime_cautions

MIN_COUNTS = 50  # with fewer, a weak pattern could go unnoticed
MIN_EVENTS = 10  # with fewer, the prior weighs heavily
MAX_MISSING_FRACTION = 0.2  # above this, the missing counts may really be zeros
# 95% intervals fail if their coverage is below this minimum and a binomial test is significant.
MIN_COVERAGE, COVERAGE_SIGNIFICANCE_LEVEL = 0.92, 0.01
MAX_LOG_SCORE_LOSS = 0.05  # in mean log score; a smaller loss would change no decision
# A one-step departure with this certainty and this ratio may be a data error.
MIN_OUTLIER_CERTAINTY, MIN_OUTLIER_RATIO = 0.999, 3


def _build_data_cautions(counts: Counts) -> list[str]:
    """Return cautions on too few events, too few counts or too many missing counts."""
    n_events, missing_fraction = int(np.nansum(counts.values)), 1 - counts.n_observed / len(counts)
    messages = []
    if n_events == 0:
        messages.append(
            "Every count is zero, so the data only bound the rate from above, and the prior sets "
            "its estimate."
        )
    elif n_events < MIN_EVENTS:
        messages.append(
            f"With {counted(n_events, 'event')} in all, the prior weighs heavily on the answer."
        )
    elif counts.n_observed < MIN_COUNTS:
        messages.append(
            f"With only {counted(counts.n_observed, 'count')}, a weak pattern could go unnoticed."
        )
    if missing_fraction > MAX_MISSING_FRACTION:
        messages.append(
            f"{format_percent(missing_fraction).capitalize()} of the counts are missing. They are "
            "treated as unknown. If they mean that nothing happened, write them as 0."
        )
    return messages


def build_outlier_cautions(fit: Fit) -> list[str]:
    """Return a caution on single counts that are high enough to be data errors."""
    table = fit.departures()
    is_extreme = (table.certainty > MIN_OUTLIER_CERTAINTY) & (table.ratio > MIN_OUTLIER_RATIO)
    outliers = [
        f"{row.observed:,} for {when(fit.counts, row.start)}{format_row_series(fit.counts, row)}"
        for row in table[is_extreme & (table.start == table.end)].itertuples()
    ]
    if not outliers:
        return []
    listing = format_truncated_list(outliers, MAX_LISTED_ITEMS)
    subject = f"count of {listing} is" if len(outliers) == 1 else f"counts of {listing} are"
    return [f"The {subject} far above the usual level. If that is an error, write NA in its place."]


def build_intervention_cautions(fit: Fit) -> list[str]:
    """Return a caution if several series share an intervention, as a control must not."""
    if fit.counts.n_series == 1 or not fit.spec.baseline.interventions:
        return []
    start = format_option("start", fit.spec.baseline.interventions[0].name)
    return [
        "The intervention is one step that all the series share. If it left some alone, that "
        "understates it. To use those as controls, estimate the impact instead (phmm impact, or "
        "estimate_impact in Python), with "
        f"{start} and {format_option('controls')}."
    ]


def _describe_low_coverage(backtest: Backtest) -> str:
    """Return a caution on the one-step coverage, told apart from that of the track record."""
    return (
        f"In a separate trial, each of the last {len(backtest.table):,} counts was forecast just "
        f"{backtest.counts.step.span(1)} ahead, and the 95% ranges held only "
        f"{backtest.coverage:.0%}. Expect the future to fall outside the ranges more often than "
        "they say."
    )


def _build_backtest_cautions(backtest: Backtest) -> list[str]:
    """Return cautions on low interval coverage, or a log score below the baseline model's."""
    n_counts, messages = len(backtest.table), []
    n_missed = n_counts - int(backtest.table.covered.sum())
    p_value = bdtrc(n_missed - 1, n_counts, 0.05)  # the upper tail of the binomial
    if backtest.coverage < MIN_COVERAGE and p_value < COVERAGE_SIGNIFICANCE_LEVEL:
        messages.append(_describe_low_coverage(backtest))
    if backtest.gain < -max(2 * backtest.gain_error, MAX_LOG_SCORE_LOSS):
        messages.append(
            "In a backtest, the model forecast worse than a negative binomial with no memory."
        )
    return messages


def build_critical_cautions(selection: Selection, backtest: Backtest | None) -> list[str]:
    """Return the cautions that could change a decision based on the conclusion or the forecast."""
    best = selection.best
    messages = [
        *_build_data_cautions(best.counts),
        *build_outlier_cautions(best),
        *build_intervention_cautions(best),
        *selection.recommendation.warnings,
    ]
    return messages + (_build_backtest_cautions(backtest) if backtest else [])


def build_cautions(selection: Selection, checks: Checks, backtest: Backtest | None) -> list[str]:
    """Return the critical cautions, then those for regimes and for failed checks."""
    messages = build_critical_cautions(selection, backtest)
    messages += build_regime_cautions(selection.best)
    if checks.failures:
        failed = checks.table.index[~checks.table.passed]
        messages.append(
            f"The model fails {len(failed)} of {len(checks.table)} checks: {listed(failed)}. "
            f"{checks.failures[0]}"
        )
    return messages
