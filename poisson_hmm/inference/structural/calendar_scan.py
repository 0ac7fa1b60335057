"""Candidate calendar terms for a structural model: recurring special days, and unknown periods."""

import math
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from poisson_hmm.data.counts import Counts
from poisson_hmm.data.timeline import DAYS_PER_YEAR, Step
from poisson_hmm.inference.structural.approximation import Approximation
from poisson_hmm.inference.structural.regression import compute_log_bayes_factor
from poisson_hmm.model.calendars import (
    SPECIAL_DAY_INDICATOR,
    CalendarFeatures,
    Dates,
    DaysOfMonth,
    EasterDays,
    SpecialDays,
    get_month_length,
)
from poisson_hmm.model.events import EVENT_SCALES, compute_closed_log_odds
from poisson_hmm.model.model_prior import SPECIAL_DAYS_ODDS

Array = np.ndarray

MIN_OCCURRENCES = 3  # of a rule with its effect: two may be a coincidence
EFFECT_VARIATION = 0.35  # the sd of one occurrence's log effect, as a share of the rule's
EASTER_OFFSETS = (-48, -47, -46, -3, -2, -1, 0, 1, 39, 49, 50, 60)  # Carnival to Corpus Christi
# Quadrature for a rule's log effect, under the prior of an event's size.
_EFFECTS = np.outer([-1, 1], np.geomspace(0.02, 6, 40)).ravel()
_SCALES = np.array(EVENT_SCALES)[:, None]
_EFFECT_WEIGHTS = softmax(
    logsumexp(np.log(abs(_EFFECTS) / _SCALES) - (_EFFECTS / _SCALES) ** 2 / 2, axis=0)
)

MIN_PERIOD_REPEATS = 4  # with fewer, a drift or a few regimes would pass for a cycle
SPECTRUM_PADDING, MAX_SPECTRUM_STEPS = 16, 50_000


_YEAR = pd.date_range("2001-01-01", "2001-12-31")


def _build_week(start: int, weekday: int | None = None) -> Dates:
    """Return the seven dates from the day of the year `start`, or one `weekday` among them."""
    first, last = (_YEAR[day % len(_YEAR)] for day in (start, start + 6))
    return Dates(100 * first.month + first.day, 100 * last.month + last.day, weekday)


@cache
def _list_daily_rules() -> list[SpecialDays]:
    """Return every date, day of the month, day near Easter, and nth weekday of a month with the
    days before and after it.
    """
    rules: list[SpecialDays] = [DaysOfMonth(day, day) for day in (*range(1, 29), -1)]
    rules += [EasterDays(offset, offset) for offset in EASTER_OFFSETS]
    rules += [Dates(date, date) for date in (100 * _YEAR.month + _YEAR.day).tolist()]
    is_week_start = _YEAR.day.isin([1, 8, 15, 22]) | (_YEAR.day == _YEAR.days_in_month - 6)
    starts = np.add.outer([0, 1, -1], np.flatnonzero(is_week_start)).ravel()
    rules += [_build_week(start, weekday) for start in starts for weekday in range(7)]
    return list(dict.fromkeys(rules))


@cache
def _list_weekly_rules() -> list[SpecialDays]:
    """Return every seven consecutive dates, and the weeks around Easter."""
    rules: list[SpecialDays] = [_build_week(start) for start in range(len(_YEAR))]
    return rules + [EasterDays(first, first + 6) for first in range(-13, 8)]


def _has_special_days(counts: Counts) -> bool:
    """Return whether `counts` have dates, and a step for which there are rules."""
    is_dated = isinstance(counts.time, pd.DatetimeIndex)
    return is_dated and counts.step.unit in ("day", "working day", "week")


def match_rules(counts: Counts) -> dict[SpecialDays, Array]:
    """Return the observed rows of each rule that has MIN_OCCURRENCES in `counts`."""
    if not _has_special_days(counts):
        return {}
    days = CalendarFeatures.from_times(pd.DatetimeIndex(counts.index))
    is_weekly = counts.step == Step("week")
    rules = _list_weekly_rules() if is_weekly else _list_daily_rules()
    is_observed = ~np.isnan(counts.values)
    by_rows: dict[tuple[int, ...], list[SpecialDays]] = {}
    for rule in rules:
        rows = np.flatnonzero(rule.match_days(days) & is_observed)
        if len(set(counts.time_indices[rows])) >= MIN_OCCURRENCES:
            by_rows.setdefault(tuple(rows), []).append(rule)
    # Of rules that the counts cannot tell apart, take the central week, or the most familiar day.
    return {x[len(x) // 2 if is_weekly else 0]: np.array(rows) for rows, x in by_rows.items()}


def propose_month_range(approximation: Approximation) -> list[SpecialDays]:
    """Return the run of whole months with the highest posterior odds, if they exceed 1.

    Such a season starts and ends too abruptly for harmonics.
    """
    counts, regression = approximation.counts, approximation.regression
    n_years = approximation.design.spec.baseline.span * counts.step.days / DAYS_PER_YEAR
    if not _has_special_days(counts) or round(n_years) < MIN_OCCURRENCES:
        return []
    last_months = {(first, (first + n - 1) % 12 + 1) for first in range(1, 13) for n in range(6)}
    rules: list[SpecialDays] = [
        Dates(100 * a + 1, 100 * b + get_month_length(b)) for a, b in sorted(last_months)
    ]
    days = CalendarFeatures.from_times(pd.DatetimeIndex(counts.index))
    columns = np.column_stack([rule.match_days(days) for rule in rules]).astype(float)
    score, information = regression.score_columns(columns)
    log_factors = compute_log_bayes_factor(score, information.diagonal(), SPECIAL_DAY_INDICATOR)
    return [rules[log_factors.argmax()]] if log_factors.max() > -math.log(SPECIAL_DAYS_ODDS) else []


def propose_special_days(
    approximation: Approximation, rule_rows: dict[SpecialDays, Array]
) -> list[SpecialDays]:
    """Return rules whose posterior odds exceed 1, against separate spikes on their days.

    The rules share no rows and touch none, because each day's evidence assumes that its
    neighbours are ordinary.
    """
    regression, counts = approximation.regression, approximation.counts
    baseline, is_taken = approximation.design.spec.baseline, approximation.design.is_holiday
    score, information = regression.row_score[:, None], regression.row_information[:, None]
    # The log likelihood ratio (row, effect), when each row's effect varies about the rule's.
    by_effect = _EFFECTS * score - _EFFECTS**2 * information / 2
    by_effect += compute_log_bayes_factor(
        score - _EFFECTS * information, information, EFFECT_VARIATION * _EFFECTS
    )
    spike_log_odds = compute_log_bayes_factor(score, information, _SCALES.T)
    spike_log_odds += compute_closed_log_odds(1, 1, baseline.span, counts.n_series, False)
    as_spikes = np.logaddexp(0, logsumexp(spike_log_odds, axis=1))
    log_prior = np.log(_EFFECT_WEIGHTS * SPECIAL_DAYS_ODDS * (1 + len(baseline.dates)))

    is_weekend = pd.DatetimeIndex(counts.index).day_of_week >= 5
    log_odds = {}
    for rule, rows in rule_rows.items():
        joint = by_effect[rows].sum(axis=0) - as_spikes[rows].sum() + log_prior
        is_supporting = by_effect[rows, joint.argmax()] > 0
        if not is_weekend[rows].all():  # a holiday need not change a day that is already free
            is_supporting |= is_weekend[rows] & is_supporting[~is_weekend[rows]].all()
        n_supporting_days = len(set(counts.time_indices[rows[is_supporting]]))
        if n_supporting_days >= MIN_OCCURRENCES and is_taken[rows].mean() < 0.5:
            log_odds[rule] = np.logaddexp.reduce(joint)
    chosen, is_near = [], np.zeros(len(counts) + 1, dtype=bool)
    for rule in sorted(log_odds, key=lambda rule: -log_odds[rule]):
        rows = rule_rows[rule]
        if log_odds[rule] > 0 and is_near[rows].mean() < 1 / MIN_OCCURRENCES:
            chosen.append(rule)
            is_near[np.concatenate([rows - 1, rows, rows + 1])] = True
    return chosen


def propose_periods(approximation: Approximation) -> list[float]:
    """Return the period of the highest peak in the spectrum of the one-step prediction errors, and
    the whole periods of which it is a harmonic. Return none if noise could give such a peak.
    """
    counts, errors = approximation.counts, approximation.regression.standardised_errors
    is_used = counts.time_indices < MAX_SPECTRUM_STEPS
    signal = np.bincount(counts.time_indices[is_used], errors[is_used])
    span, lowest = len(signal), MIN_PERIOD_REPEATS * SPECTRUM_PADDING
    power = abs(np.fft.rfft(signal, SPECTRUM_PADDING * span))[lowest:] ** 2
    if power.max(initial=0) <= math.log(span) * (signal @ signal):
        return []
    n_cycles = float(lowest + power.argmax()) / SPECTRUM_PADDING
    multiples = {k: round(k * span / n_cycles) for k in (1, 2, 3)}
    whole = [
        float(period)
        for k, period in multiples.items()
        if abs(k * span / period - n_cycles) < 0.5 and period * MIN_PERIOD_REPEATS <= span
    ]
    return list(dict.fromkeys([*whole, span / n_cycles]))
