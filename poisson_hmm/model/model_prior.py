"""The prior odds of each model against one steady rate, under which models are compared."""

import math

from poisson_hmm.data.counts import Counts
from poisson_hmm.limits import EVIDENCE_MARGIN
from poisson_hmm.model.baseline import DAYS_PER_MONTH, Baseline
from poisson_hmm.model.calendars import PublicHoliday
from poisson_hmm.model.spec import ModelSpec

COMMON_FAMILIES = ("poisson", "negative-binomial")
#: The factor by which a trend raises the prior odds of a drift, and a drift those of a trend.
TREND_DRIFT_ODDS_RATIO = 5
#: The prior probability that the hidden chain of a drift may leave its calm state.
DISTURBED_SHARE = 0.2
#: The prior odds of a first learned rule of special days. There are about 1,700 rules.
SPECIAL_DAYS_ODDS = 1 / 2000


def compute_model_log_odds(spec: ModelSpec) -> float:
    """Return the log prior odds of the dynamics and family of `spec`.

    Each state after the first, a trend, a drift and an uncommon family has odds of 1 to 20, except
    that a trend and a drift tend to occur together. The common families share the prior of their
    chain, whereas the structural model covers both by its prior on the noise.

    These odds are for models without events, whose own odds are part of the evidence. Series with
    many events tend to drift, so without a drift each event halves the odds, down to about 1 to 20.
    """
    structure, baseline = spec.structure, spec.baseline
    has_drift = structure.has_drift if structure else spec.chain == "drift"
    n_claims = spec.n_states - 1 + has_drift + baseline.trend + (spec.family not in COMMON_FAMILIES)
    log_odds = math.log(TREND_DRIFT_ODDS_RATIO) * (has_drift and baseline.trend)
    if not structure:
        log_odds -= math.log(len(COMMON_FAMILIES))
    elif has_drift:
        log_odds += math.log(1 - DISTURBED_SHARE if structure.is_calm else DISTURBED_SHARE)
    else:
        eventful_share = math.exp(-EVIDENCE_MARGIN)
        log_odds += math.log(eventful_share + (1 - eventful_share) / 2 ** len(baseline.events))
    return log_odds - EVIDENCE_MARGIN * n_claims


def compute_calendar_log_odds(baseline: Baseline, counts: Counts) -> float:
    """Return the log prior odds of the calendar terms of `baseline`, if they were searched for.

    A public holiday and a period of the calendar have even odds. Month lengths, working days and a
    monthly cycle have odds of 1 to 20. Any other period has odds of 1 to the number of steps, and
    a quarter of that unless it is whole. The number of learned special days is geometric.
    """
    log_odds = -EVIDENCE_MARGIN * (baseline.month_lengths + baseline.working_days)
    for cycle in baseline.cycles:
        if cycle.period == DAYS_PER_MONTH:
            log_odds -= EVIDENCE_MARGIN
        elif cycle.period not in counts.step.cycles:
            log_odds -= math.log(baseline.span * (1 if cycle.period.is_integer() else 4))
    n_rules = sum(not isinstance(dates, PublicHoliday) for dates in baseline.dates)
    return log_odds + n_rules * math.log(SPECIAL_DAYS_ODDS) + math.lgamma(n_rules + 1)
