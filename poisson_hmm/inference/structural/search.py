"""The search for the components of a structural model: its calendar, events and dynamics."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.data.timeline import Step
from poisson_hmm.inference.structural import calendar_scan
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.structural.event_scan import EventScan
from poisson_hmm.inference.structural.event_search import (
    apply_edits,
    propose_growth,
    search_events,
    search_masked_spikes,
)
from poisson_hmm.inference.structural.regression import compute_log_bayes_factor
from poisson_hmm.limits import DECISIVE_EVIDENCE_MARGIN, MAX_TERMS, InputError
from poisson_hmm.model.baseline import DAYS_PER_MONTH
from poisson_hmm.model.options import ModelOptions, build_baseline, build_cycles, validate_periods
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.structure import STRUCTURAL_FAMILIES, Structure, compute_intercept_prior
from poisson_hmm.model.terms import Cycle
from poisson_hmm.progress import show_progress

#: Tells whether another model is too far ahead of a candidate for a further search to matter.
type StoppingRule = Callable[[Candidate], bool]

MIN_CALENDAR_REPEATS = 1.5  # of a period of the calendar, for its cycle to be tried
# Harmonics are truncated here. A period that is a multiple of a shorter one gets more, since it
# modulates that one's shape, as the week does the day's.
MAX_HARMONICS, MAX_MULTIPLE_HARMONICS, MAX_HARMONIC_CELLS = 26, 84, 6e6
MAX_CALENDAR_SCANS = 6
MAX_FIRST_SCANS, MANY_EVENTS = 4, 10  # before a rival is consulted, and for that to be worthwhile
MAX_STATIC_SCANS = 6  # on a drifting level, a model without drift would add events without end
CERTAIN_LOG_FACTOR = 50  # a cycle whose first harmonics have this support is kept without a refit
#: The log sds at which the level and the season barely move.
STIFF_PARAMETERS = {"level_sd": -7.0, "slope_sd": -10.0, "season_walk_sd": -9.0}


def build_full_cycles(counts: Counts, periods: Iterable[float]) -> tuple[Cycle, ...]:
    """Return a cycle of each period with all the harmonics that are affordable."""
    periods = tuple(sorted(periods))
    if not periods:
        return ()
    affordable = min(MAX_HARMONIC_CELLS / len(counts), MAX_TERMS / 4) / len(periods) ** 0.25
    limits = [
        MAX_MULTIPLE_HARMONICS
        if period > periods[0] and period % periods[0] == 0
        else MAX_HARMONICS
        for period in periods
    ]
    n_harmonics = np.minimum(np.minimum(limits, max(affordable, 3)), np.array(periods) / 2)
    return build_cycles(periods, n_harmonics.astype(int).tolist(), given=False)


def build_initial_spec(counts: Counts, options: ModelOptions, prior: Prior) -> ModelSpec:
    """Return the structural model with a drift, no events and every cycle that `options` allow."""
    if options.family not in STRUCTURAL_FAMILIES:
        raise InputError(
            f"The structural model has no {options.family} family: it estimates its extra noise, "
            "and its runs of zeros are episodes. Leave out the family, or give another chain."
        )
    baseline = build_baseline(counts, replace(options, trend=options.trend is not False))
    periods = validate_periods(counts, options)
    if options.period is None:
        periods = tuple(x for x in counts.step.cycles if x * MIN_CALENDAR_REPEATS <= baseline.span)
    cycles = baseline.cycles or build_full_cycles(counts, map(float, periods))
    structure = Structure(
        compute_intercept_prior(counts, prior),
        has_count_noise=options.family == "quasi-poisson",
        is_calm=True,
        has_series_levels=counts.n_series > 1 and options.series_levels is not False,
    )
    baseline = replace(baseline, cycles=cycles, series=(), held=None)
    return ModelSpec(chain="structural", baseline=baseline, structure=structure)


def _choose_best(*candidates: Candidate) -> Candidate:
    """Return the candidate of highest posterior. Those far behind at their modes are skipped."""
    threshold = max(x.log_joint for x in candidates) - 3 * DECISIVE_EVIDENCE_MARGIN
    close = [x for x in candidates if x.log_joint >= threshold]
    return close[0] if len(close) == 1 else max(close, key=lambda x: x.log_posterior)


def _try_components(candidate: Candidate, **fields: object) -> Candidate:
    """Return the better of `candidate` and the model with these fields of its spec."""
    other = candidate.replace_components(**fields).maximize_parameters(2)
    return _choose_best(candidate, other)


def _add_cycle(candidate: Candidate, periods: Iterable[float]) -> Candidate:
    """Return the best of `candidate` and the models with one more cycle, of any of `periods`."""
    counts, known = candidate.counts, [x.period for x in candidate.baseline.cycles]
    extended = (build_full_cycles(counts, [*known, x]) for x in periods if x not in known)
    others = [candidate.replace_components(cycles=x).maximize_parameters(2) for x in extended]
    return _choose_best(candidate, *others)


def _add_special_days(candidate: Candidate) -> Candidate:
    """Add the recurring days whose posterior odds exceed 1, in place of any spikes on them."""
    counts, events = candidate.counts, candidate.baseline.events
    if not (rule_rows := calendar_scan.match_rules(counts)):
        return candidate
    others = tuple(event for event in events if event.stop != event.start + 1)
    extended = candidate if others == events else candidate.replace_components(events=others)
    for _ in range(MAX_CALENDAR_SCANS):
        if not (rules := calendar_scan.propose_special_days(extended.approximation, rule_rows)):
            break
        dates = (*extended.baseline.dates, *rules)
        extended = extended.replace_components(dates=dates).maximize_parameters()
    if extended.baseline.dates == candidate.baseline.dates:
        return candidate
    return extended if others == events else _choose_best(candidate, search_events(extended))


def _search_calendar(candidate: Candidate) -> Candidate:
    """Add the month lengths, working days, cycles and special days that raise the posterior."""
    counts, baseline = candidate.counts, candidate.baseline
    if counts.step == Step("month") and isinstance(counts.time, pd.DatetimeIndex):
        candidate = _try_components(candidate, month_lengths=True)
        candidate = _try_components(candidate, working_days=True)
    if baseline.is_daily and baseline.span >= calendar_scan.MIN_PERIOD_REPEATS * DAYS_PER_MONTH:
        candidate = _add_cycle(candidate, [DAYS_PER_MONTH])
    if rules := calendar_scan.propose_month_range(candidate.approximation):
        candidate = _try_components(candidate, dates=(*baseline.dates, *rules))
    return _add_special_days(candidate)


def _search_periods(candidate: Candidate) -> Candidate:
    """Add cycles of unknown period while they raise the posterior."""
    for _ in range(MAX_CALENDAR_SCANS):
        extended = _add_cycle(candidate, calendar_scan.propose_periods(candidate.approximation))
        if extended is candidate:
            break
        candidate = extended
    return candidate


def compute_column_log_factors(candidate: Candidate) -> dict[str, float]:
    """Return the log Bayes factor of each baseline column, under a standard normal prior."""
    score, information = candidate.approximation.regression.compute_column_statistics()
    log_factors = compute_log_bayes_factor(score[1:], information[1:], 1.0)
    return dict(zip(candidate.baseline.column_names, log_factors, strict=True))


def _prune_calendar(candidate: Candidate, keeps_cycles: bool) -> Candidate:
    """Remove the special days and, unless `keeps_cycles`, the cycles that lower the posterior."""
    log_factors = compute_column_log_factors(candidate)
    dates = tuple(x for x in candidate.baseline.dates if log_factors[x.name] > 0)
    if dates != candidate.baseline.dates:
        candidate = _try_components(candidate, dates=dates)
    for cycle in () if keeps_cycles else reversed(candidate.baseline.cycles):
        names = [name for h in cycle.harmonics[:2] for name in cycle.get_column_names(h)]
        if sum(max(log_factors[name], 0) for name in names) > CERTAIN_LOG_FACTOR:
            continue
        periods = (x.period for x in candidate.baseline.cycles if x.period != cycle.period)
        cycles = build_full_cycles(candidate.counts, periods)
        reduced = candidate.replace_components(cycles=cycles).maximize_parameters(2)
        # High harmonics can imitate a few spikes that are a period apart.
        candidate = _choose_best(candidate, search_events(reduced, max_scans=1))
    return candidate


def _enable_disturbance(candidate: Candidate) -> Candidate:
    """Let the hidden chain leave its calm state, and search for events again."""
    return search_events(candidate.replace_components(is_calm=False).maximize_parameters(2))


def _iter_local_optima(flexible: Candidate, calm: Candidate) -> Iterator[Candidate]:
    """Yield the best models with a drift from each of three starts: components mask each other.

    The first lets everything move, and has led to `calm`. The second holds the level stiff while
    the disturbed spells are found, so that it cannot absorb an epidemic. The third finds events
    before anything drifts.
    """
    yield from (calm, _enable_disturbance(calm))
    stiff = flexible.replace_parameters(STIFF_PARAMETERS).replace_components(is_calm=False)
    yield _enable_disturbance(stiff.maximize_parameters(4, STIFF_PARAMETERS))
    static = flexible.replace_components(has_drift=False).maximize_parameters(2)
    static = search_events(static, MAX_STATIC_SCANS)
    drifting = search_events(static.replace_components(has_drift=True).maximize_parameters())
    if drifting.baseline.events != calm.baseline.events:
        yield from (drifting, _enable_disturbance(drifting))


def _toggle_steps(candidate: Candidate) -> Candidate:
    """Return the model without its steps or, if it has none, with the most probable one."""
    baseline = candidate.baseline
    if baseline.steps:
        episodes = tuple(event for event in baseline.events if event not in baseline.steps)
        return candidate.replace_components(events=episodes).maximize_parameters(2)
    is_calm = candidate.spec.get_structure().is_calm
    calm = candidate.replace_components(is_calm=True)  # a disturbed spell could hide the step
    scan = EventScan(calm.approximation)
    edits = [*scan.propose_additions(), *scan.propose_revisions(baseline.events)]
    steps = sorted((x for x in edits if x.added and x.added[0].is_open), key=lambda x: -x.gain)
    calm = apply_edits(calm, steps[:1]).maximize_parameters(2)
    return calm if is_calm else _try_components(calm, is_calm=False)


def _list_submodels(drifting: Candidate, options: ModelOptions) -> list[Candidate]:
    """Return the models with a drift, a trend alone or neither, each with and without steps."""
    if options.trend is None:
        drifting = _try_components(drifting, trend=False)
    drifting_pair = drifting, _toggle_steps(drifting)
    source, static_models = _choose_best(*drifting_pair), []
    for trend in [True, False] if options.trend is None else [options.trend]:
        source = source.replace_components(
            has_drift=False, is_calm=True, trend=trend
        ).maximize_parameters(2)
        source = search_events(source, max_scans=1)
        # Where the drift matters more than this, a few more events cannot replace it.
        if source.log_joint > drifting.log_joint - 10 * DECISIVE_EVIDENCE_MARGIN:
            source = search_events(source, MAX_STATIC_SCANS)
        static_models.append(source)
    threshold = max(x.log_joint for x in (drifting, *static_models)) - 3 * DECISIVE_EVIDENCE_MARGIN
    close = [model for model in static_models if model.log_joint > threshold]
    others = [x for model in (drifting, *close) for x in propose_growth(model)]
    # Steps that the drift hid may stay once they have been found without it.
    with_steps = [x.replace_components(has_drift=True) for x in close[-1:] if x.baseline.steps]
    others += (search_events(x.maximize_parameters(2)) for x in with_steps)
    return [*drifting_pair, *static_models, *map(_toggle_steps, close), *others]


def search_structure(
    counts: Counts, spec: ModelSpec, options: ModelOptions, should_stop: StoppingRule | None = None
) -> list[Candidate]:
    """Return the most probable structural model of each kind, the best first, starting from `spec`.

    Calendar terms are searched for only if `options.period` is None. If the first local optimum
    has many events, as an imitation of regimes does, `should_stop` may end the search there.
    """
    has_open_calendar = options.period is None
    with show_progress("Fitting the structural model", 5) as report_progress:
        flexible = Candidate.from_spec(counts, spec).maximize_parameters(3)
        if options.family is None:
            flexible = _try_components(flexible, has_count_noise=True)
        if has_open_calendar:
            flexible = _search_periods(_search_calendar(flexible))
        report_progress(1)
        flexible = search_masked_spikes(flexible)
        calm = search_events(flexible, MAX_FIRST_SCANS)
        if should_stop and len(calm.baseline.events) >= MANY_EVENTS:
            best = _try_components(calm, is_calm=False)
            if should_stop(best):
                return [best]
        best = _choose_best(*_iter_local_optima(flexible, search_events(calm)))
        report_progress(3)
        if has_open_calendar and (extended := _search_periods(best)) is not best:
            best = search_events(extended)  # the events hid that cycle
        if options.family is None:
            has_count_noise = best.spec.get_structure().has_count_noise
            best = _try_components(best, has_count_noise=not has_count_noise)
        best = _prune_calendar(best, keeps_cycles=not has_open_calendar)
        models = _list_submodels(best, options)
        # The calendar was chosen beside a drift and before the events, and they mask each other.
        if has_open_calendar:
            best = _choose_best(*models)
            if not best.spec.get_structure().has_drift:
                best = _prune_calendar(best, keeps_cycles=False)
            models.append(_add_special_days(best) if best.baseline.events else best)
    ranked = sorted(models, key=lambda candidate: candidate.log_posterior)
    by_kind = {(x.spec.kind, x.spec.get_structure().has_drift): x for x in ranked}
    return sorted(by_kind.values(), key=lambda candidate: -candidate.log_posterior)


def to_static_cycles(candidate: Candidate, is_required: bool) -> tuple[Cycle, ...]:
    """Return the candidate's cycles for a model that does not shrink its harmonics.

    They keep the harmonics whose Bayes factor exceeds 1 and, if `is_required`, at least the best.
    """
    log_factors, cycles = compute_column_log_factors(candidate), []
    for cycle in candidate.baseline.cycles:
        totals = {
            h: sum(map(log_factors.__getitem__, cycle.get_column_names(h))) for h in cycle.harmonics
        }
        harmonics = tuple(h for h in totals if totals[h] > 0)
        if is_required and not harmonics:
            harmonics = (max(totals, key=totals.__getitem__),)
        if harmonics:
            cycles.append(cycle if cycle.given else replace(cycle, harmonics=harmonics))
    return tuple(cycles)
