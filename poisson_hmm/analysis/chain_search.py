"""The best model of a chain with states, on the calendar terms that the structural model found."""

from collections.abc import Iterator
from dataclasses import replace

from poisson_hmm.analysis.model_pool import ModelPool
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.marginalized.modes import ModeFinder
from poisson_hmm.inference.observations import count_change_positions
from poisson_hmm.inference.spec_resolution import select_cycles
from poisson_hmm.inference.structural.candidate import Candidate
from poisson_hmm.inference.structural.search import to_static_cycles
from poisson_hmm.limits import DECISIVE_EVIDENCE_MARGIN, MAX_SAMPLED_LEVELS
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.chains import CHAINS
from poisson_hmm.model.emissions import FAMILIES
from poisson_hmm.model.events import compute_events_log_odds
from poisson_hmm.model.options import ModelOptions, build_baseline
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.spec_builder import build_spec

MAX_SEGMENTS, MAX_MIXTURE_COMPONENTS = 8, 4
# With this many series, the distribution of the first regime is learned. Where most start in the
# same one, even probabilities would be wrong by enough to win a second copy of that regime.
MIN_SERIES_TO_LEARN_START = 20
# A chain is abandoned once it trails by more than these could gain: further states, as a multiple
# of the last one's gain, and another family or baseline, in log evidence for each count.
MAX_GAIN_MULTIPLE, MAX_GAIN_PER_COUNT = 4, 0.003


def list_state_counts(counts: Counts, chain: str, states: tuple[int, ...]) -> tuple[int, ...]:
    """Return the numbers of states to try. One number fixes it; a range limits regimes alone."""
    if len(states) == 1:
        return states
    if not CHAINS[chain].has_states:
        return (1,)
    if chain == "changes":
        shortest = int(count_change_positions(counts).sum(axis=0).min()) + 1
        return tuple(range(min(2, shortest), min(MAX_SEGMENTS, shortest) + 1))
    is_mixture = chain == "independent"
    return tuple(range(2, MAX_MIXTURE_COMPONENTS + 1) if is_mixture else sorted({1, *states}))


def build_rival_baseline(structural: Candidate, options: ModelOptions) -> Baseline:
    """Return the baseline of `options`, with the calendar terms and spikes of `structural`.

    With `period=False` and a given chain nothing is learned, so that the plain model stays plain.
    """
    counts, learned = structural.counts, structural.baseline
    has_levels = counts.n_series > 1 and options.series_levels is not False
    spikes = () if options.chain and options.period is False else learned.find_spike_rows(counts)
    return replace(
        build_baseline(counts, replace(options, series_levels=has_levels)),
        cycles=to_static_cycles(structural, is_required=bool(options.period)),
        dates=learned.dates,
        month_lengths=learned.month_lengths,
        working_days=learned.working_days,
        events=tuple(replace(x, stop=x.stop or learned.span) for x in spikes if not x.weekdays),
    )


def build_markov_baseline(mode_finder: ModeFinder, options: ModelOptions) -> Baseline:
    """Return the baseline of `options` for a Markov model that has no structural rival.

    Cycles are selected if `options` give periods, or else if the calendar has some and the
    transitions have none.
    """
    counts = mode_finder.counts
    has_levels = 1 < counts.n_series <= MAX_SAMPLED_LEVELS
    if options.series_levels is not None:
        has_levels = options.series_levels
    baseline = build_baseline(counts, replace(options, series_levels=has_levels))
    has_calendar = options.period is None and counts.step.cycles and not options.transition_period
    if baseline.cycles or not (options.period or has_calendar):
        return baseline
    return replace(baseline, cycles=select_cycles(mode_finder, options))


def _prune_baseline(pool: ModelPool, spec: ModelSpec, options: ModelOptions) -> ModelSpec:
    """Return `spec` without the spikes, and the unrequested cycles, that its states explain."""
    mode, baseline = pool.mode_finder.find_mode(spec), spec.baseline
    location = baseline.span, pool.mode_finder.counts.n_series
    events = tuple(
        event
        for event in baseline.events
        if mode.compute_log_bayes_factor([event.name])
        > -compute_events_log_odds([event], *location)
    )
    cycles = tuple(
        cycle
        for cycle in baseline.cycles
        if options.period
        or mode.compute_log_bayes_factor(
            [x for h in cycle.harmonics for x in cycle.get_column_names(h)]
        )
        > 0
    )
    return spec.replace_baseline_fields(events=events, cycles=cycles)


def _vary_family(pool: ModelPool, spec: ModelSpec, options: ModelOptions) -> list[ModelSpec]:
    """Return `spec` with each family that suits the counts, unless `options` fix the family."""
    values = pool.mode_finder.counts.values
    names = [name for name, family in FAMILIES.items() if family.is_applicable(values[values >= 0])]
    return [] if options.family else [replace(spec, family=name) for name in names]


def _iter_neighbours(
    pool: ModelPool, spec: ModelSpec, options: ModelOptions
) -> Iterator[ModelSpec]:
    """Yield the models that differ from `spec` in one choice that `options` leave open."""
    yield _prune_baseline(pool, spec, options)
    if events := spec.baseline.events:
        yield spec.replace_baseline_fields(events=())
        # The Bayes factor overrates a spike that a change of state could explain instead.
        mode = pool.mode_finder.find_mode(spec)
        weakest = min(events, key=lambda event: mode.compute_log_bayes_factor([event.name]))
        yield spec.replace_baseline_fields(events=tuple(x for x in events if x != weakest))
    yield from _vary_family(pool, spec, options)
    if options.trend is None:
        yield spec.replace_baseline_fields(trend=not spec.baseline.trend)
    if options.series_levels is None:
        yield spec.replace_baseline_fields(series=(), held=None)


def _choose_best(pool: ModelPool, start: ModelSpec, specs: list[ModelSpec]) -> ModelSpec:
    """Return the most probable of `start` and `specs`, which are fitted from its mode."""
    for spec in specs:
        pool.mode_finder.find_mode(spec, warm_start=pool.mode_finder.find_mode(start))
    return max([start, *specs], key=pool.compute_score)


def _search_state_counts(
    pool: ModelPool,
    spec: ModelSpec,
    sizes: list[int],
    min_score: float,
    transition_terms: Baseline | None,
) -> list[ModelSpec]:
    """Fit `spec` with each larger number of states in `sizes`, and return all the specs tried.

    Stop when the log posterior odds stop rising, or rise too slowly to reach `min_score`. Each spec
    gets `transition_terms`, which a model with one state has dropped.
    """
    specs = [spec]
    # A brief episode takes two further changes, so one that gains nothing does not end the search.
    lag = 2 if spec.latent_chain.has_changes else 1
    for n_states in (size for size in sizes if size > spec.n_states):
        specs.append(replace(spec, n_states=n_states, transition_terms=transition_terms))
        _choose_best(pool, specs[-2], specs[-1:])
        scores = list(map(pool.compute_score, specs))
        gain = max(scores) - max(scores[:-lag], default=-float("inf"))
        if gain <= 0 or max(scores) + MAX_GAIN_MULTIPLE * gain < min_score:
            break
    return specs


def search_chain(
    pool: ModelPool, chain: str, states: tuple[int, ...], baseline: Baseline, options: ModelOptions
) -> None:
    """Add to `pool` the best model of `chain`, and those with its other numbers of states."""
    counts = pool.mode_finder.counts
    sizes = list(list_state_counts(counts, chain, states))
    slack = DECISIVE_EVIDENCE_MARGIN + MAX_GAIN_PER_COUNT * counts.n_observed
    min_score = pool.get_best_score() - slack
    learns_start = options.chain is None and counts.n_series >= MIN_SERIES_TO_LEARN_START
    # Poisson channels are far cheaper than negative binomial ones, which are tried as neighbours.
    family = options.family or ("poisson" if counts.n_channels > 1 else "negative-binomial")
    largest = build_spec(counts, sizes[-1], replace(options, family=family, chain=chain), baseline)
    best = replace(largest, n_states=sizes[0], learns_start=learns_start)
    # Regimes that are fitted without a trend would imitate it, and spikes may be brief regimes.
    starts = [best.replace_baseline_fields(trend=True)] * (options.trend is None)
    best = _choose_best(pool, best, [*starts, best.replace_baseline_fields(events=())])
    # The smallest model may need another family, where more states would imitate that family.
    smallest = _choose_best(pool, best, _vary_family(pool, best, options))
    visited = set()
    while best not in visited:
        visited.add(best)
        specs = _search_state_counts(
            pool,
            replace(best, n_states=sizes[0], learns_start=learns_start),
            sizes,
            min_score,
            largest.transition_terms,
        )
        best = max([specs[0], *(x for x in specs if pool.is_eligible(x))], key=pool.compute_score)
        if pool.compute_score(best) < min_score:
            break
        neighbour = _choose_best(pool, best, list(_iter_neighbours(pool, best, options)))
        if neighbour == best or not (pool.is_eligible(neighbour) or len(sizes) == 1):
            break
        best = neighbour
    specs[0] = max(specs[0], smallest, key=pool.compute_score)
    for spec in specs:
        pool.add(spec, is_required=spec is specs[0])
    if best.has_regimes and options.chain is None and len(sizes) > 1 and not best.transition_terms:
        pool.add(
            _choose_best(pool, best, [replace(best, chain="independent")])
        )  # states without memory
