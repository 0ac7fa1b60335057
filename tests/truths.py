"""Simulation scenarios with a known model kind and latent path, independent of `ph.simulate`."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

import phmm_helpers as ph

FREQUENCIES = {"day": "D", "week": "W-MON", "month": "MS", "hour": "h", "undated": None}
# The seasonal period for each time step. That of an undated series must be detected.
PERIODS = {"day": 7, "week": 52.1775, "month": 12, "undated": 24}
WEEKDAY_FACTORS = np.array([1.3, 1.15, 1.1, 1.1, 1.2, 0.6, 0.5])


@dataclass(frozen=True)
class SimulationDesign:
    """The length, mean count, time step, missing fraction and exposure of a simulated series."""

    n_steps: int = 400
    level: float = 30
    step: str = "week"
    missing: float = 0
    has_exposure: bool = False

    @classmethod
    def from_rng(cls, rng, lengths=(60, 5000), levels=(0.2, 1e6)):
        """Draw a design whose length and level are log-uniform within `lengths` and `levels`."""
        n_steps, level = (np.exp(rng.uniform(*np.log(bounds))) for bounds in (lengths, levels))
        step = rng.choice(list(PERIODS))
        return cls(int(n_steps), level, step, 0.08 * (rng.random() < 0.4), rng.random() < 0.4)


@dataclass(frozen=True)
class GroundTruth:
    """The generating process of a series.

    `factor` multiplies the design's level, and `noise` is the coefficient of variation of gamma
    noise. `path` has the states or, for a drift, the log level.
    """

    kind: str
    factor: np.ndarray
    noise: float = 0
    path: np.ndarray | None = None
    step: str | None = None  # overrides the design's time step
    ratio: float | None = None  # of a change, or of the upper regime to the lower
    counts: ph.Counts = field(default=None, compare=False)
    has_outbreaks: bool = False  # whether the upper regime consists of short, isolated runs

    @property
    def n_states(self):
        return int(self.path.max()) + 1 if self.kind == "regimes" else 1

    def drop_last_step(self):
        path = None if self.path is None else self.path[:-1]
        return replace(self, path=path, counts=self.counts.truncate_before(len(self.counts) - 1))


def draw_noisy_counts(rng, means, noise):
    """Draw Poisson counts whose `means` have gamma noise with coefficient of variation `noise`."""
    return rng.poisson(means * rng.gamma(noise**-2, noise**2, len(means)) if noise else means)


def make_dated_counts(values, step, **columns):
    """Return `values` as Counts that start on 2015-01-05, with the time step `step`."""
    frequency = FREQUENCIES[step]
    time = frequency and pd.date_range("2015-01-05", periods=len(values), freq=frequency)
    return ph.Counts(values, time, **columns)


def compute_seasonal_factor(design):
    """Return the seasonal multiplier for the design's time step, shape (n_steps,)."""
    if design.step == "day":
        return np.resize(WEEKDAY_FACTORS, design.n_steps)
    return np.exp(0.5 * np.cos(2 * np.pi * np.arange(design.n_steps) / PERIODS[design.step]))


def draw_markov_path(rng, n_steps, n_states, mean_dwell=20):
    """Draw a state path with mean dwell time `mean_dwell` and uniform transitions."""
    jumps = (rng.random(n_steps) < 1 / mean_dwell) * rng.integers(1, n_states, n_steps)
    return jumps.cumsum() % n_states


def draw_outbreak_path(rng, n_steps, length, block_length):
    """Draw a 0/1 path with one outbreak of `length` steps in each block of `block_length` steps."""
    path = np.zeros(n_steps, dtype=int)
    for block_start in range(0, max(n_steps - block_length, 0) + 1, block_length):
        start = block_start + rng.integers(3, min(block_length, n_steps) - length - 3)
        path[start : start + length] = 1
    return path


def simulate_one_rate(rng, design):
    return GroundTruth("steady", np.ones(design.n_steps))


def simulate_overdispersion(rng, design):
    return GroundTruth("steady", np.ones(design.n_steps), 0.4)


def simulate_noisy_season(rng, design):
    return GroundTruth("steady", compute_seasonal_factor(design), 0.2)


def simulate_season_and_trend(rng, design):
    return GroundTruth(
        "trend", compute_seasonal_factor(design) * np.geomspace(0.7, 1.4, design.n_steps), 0.1
    )


def simulate_three_regimes(rng, design):
    path = draw_markov_path(rng, design.n_steps, 3)
    return GroundTruth("regimes", np.array([0.5, 1.25, 2.75])[path], 0, path)


def simulate_noisy_regimes(rng, design):
    path = draw_markov_path(rng, design.n_steps, 2)
    return GroundTruth("regimes", 2.0**path, 0.15, path, ratio=2)


def simulate_seasonal_outbreaks(rng, design):
    path = draw_outbreak_path(rng, design.n_steps, 6, 65)
    return GroundTruth(
        "regimes",
        compute_seasonal_factor(design) * 2.5**path,
        0.2,
        path,
        ratio=2.5,
        has_outbreaks=True,
    )


def simulate_weekday_bursts(rng, design):
    path = draw_outbreak_path(rng, design.n_steps, 4, 50)
    return GroundTruth(
        "regimes",
        np.resize(WEEKDAY_FACTORS, len(path)) * 3.0**path,
        0.1,
        path,
        "day",
        3,
        has_outbreaks=True,
    )


def simulate_level_drop(rng, design):
    path = (np.arange(design.n_steps) >= 0.75 * design.n_steps).astype(int)
    return GroundTruth("changes", (2 / 3) ** path, 0.1, path, ratio=2 / 3)


def simulate_weekday_rise(rng, design, steps_before_end=None):
    """Simulate a 40% rise under a weekly cycle, at a random time or `steps_before_end`."""
    n_steps = design.n_steps
    latest_start = max(n_steps - 60, n_steps // 2)
    start = (
        n_steps - steps_before_end
        if steps_before_end
        else rng.integers(n_steps // 4, latest_start + 1)
    )
    path = (np.arange(n_steps) >= start).astype(int)
    return GroundTruth(
        "changes", np.resize(WEEKDAY_FACTORS, n_steps) * 1.4**path, 0.05, path, "day", 1.4
    )


def simulate_drift(rng, design, persistence=0.95, sd=0.5):
    """Simulate a stationary AR(1) log level with standard deviation `sd`."""
    path = np.empty(design.n_steps)
    path[0] = rng.normal(0, sd)
    for t in range(1, len(path)):
        path[t] = rng.normal(persistence * path[t - 1], sd * np.sqrt(1 - persistence**2))
    return GroundTruth("drift", np.exp(path), 0, path)


SCENARIOS = (
    simulate_one_rate,
    simulate_overdispersion,
    simulate_noisy_season,
    simulate_season_and_trend,
    simulate_three_regimes,
    simulate_noisy_regimes,
    simulate_seasonal_outbreaks,
    simulate_weekday_bursts,
    simulate_level_drop,
    simulate_weekday_rise,
    simulate_drift,
)


def draw_observations(rng, truth, design):
    """Return `truth` with `counts` drawn from it under `design`."""
    exposure = np.exp(rng.normal(0, 0.25, design.n_steps)) if design.has_exposure else None
    means = design.level * truth.factor * (1 if exposure is None else exposure)
    values = draw_noisy_counts(rng, means, truth.noise).astype(float)
    values[1:-1][rng.random(design.n_steps - 2) < design.missing] = np.nan
    return replace(
        truth, counts=make_dated_counts(values, truth.step or design.step, exposure=exposure)
    )


def matches_true_path(fit, truth, ignored_rows=()):
    """Return whether `fit`, which must be of the true kind, recovers the true latent path.

    A drift is not compared at `ignored_rows`, an index array or a mask.
    """
    if truth.kind == "regimes":
        return fit.n_states == truth.n_states and np.mean(fit.decode() == truth.path) >= 0.9
    if truth.kind == "changes":
        rows = fit.counts.index.get_indexer(fit.change_points().time)
        return len(rows) == 1 and abs(rows[0] - truth.path.argmax()) <= 7
    if truth.kind == "drift":
        exposure = 1 if fit.counts.exposure is None else fit.counts.exposure
        paths = np.delete([np.log(fit.fitted / exposure), truth.path], ignored_rows, axis=1)
        return np.corrcoef(paths)[0, 1] >= 0.9
    return True


def is_correct_answer(fit, truth, ignored_rows=()):
    """Return whether `fit` has the kind and the path of `truth`.

    Outbreaks are a regime or, equivalently, departures from a steady level in the same rows.
    """
    if truth.has_outbreaks and fit.spec.kind == "steady":
        is_reported = np.zeros(len(truth.path), dtype=bool)
        for rows in find_departure_rows(fit):
            is_reported[rows] = True
        is_outbreak = (truth.path == 1) & ~np.isnan(truth.counts.values)
        return is_reported[is_outbreak].mean() >= 0.9 and is_reported[truth.path == 0].mean() < 0.02
    return fit.spec.kind == truth.kind and matches_true_path(fit, truth, ignored_rows)


@dataclass(frozen=True)
class MixedScenario:
    """The components that a mixed truth has in addition to its outbreaks and its extra noise."""

    name: str
    step: str = "week"
    has_change: bool = True
    has_season: bool = False
    has_trend: bool = False
    has_drift: bool = False
    levels: tuple[float, float] = (60, 400)


MIXED_SCENARIOS = (
    MixedScenario("change"),
    MixedScenario("drift", has_change=False, has_drift=True),
    MixedScenario("trend, season, change", has_season=True, has_trend=True),
    MixedScenario("weekdays, change", step="day", has_season=True),
    MixedScenario("drift, season, change", has_season=True, has_drift=True),
    MixedScenario("drift, change", has_drift=True),
    MixedScenario("sparse, season, change", has_season=True, levels=(7, 7)),
)
MIXED_LENGTH = 416
# The minimum number of steps between two events, or between an event and an end of the series.
MIN_EVENT_GAP = 12
CHANGE_TOLERANCE = 3  # steps


@dataclass(frozen=True)
class MixedTruth:
    """A series with the first row of each lasting change, and the rows of each outbreak."""

    counts: ph.Counts
    change_rows: tuple[int, ...]
    outbreaks: tuple[range, ...]


def draw_outbreaks(rng, n_steps, change_rows, n_outbreaks=5):
    """Draw ranges of 4 to 9 rows, `MIN_EVENT_GAP` apart from each other and from `change_rows`."""
    occupied_rows, outbreaks = [0, n_steps, *change_rows], []
    while len(outbreaks) < n_outbreaks:
        start = int(rng.integers(n_steps))
        rows = range(start, start + int(rng.integers(4, 10)))
        if abs(np.subtract.outer(occupied_rows, rows)).min() > MIN_EVENT_GAP:
            occupied_rows += rows
            outbreaks.append(rows)
    return tuple(sorted(outbreaks, key=min))


def simulate_mixed_truth(rng, scenario):
    """Draw a series with five outbreaks and the other components of `scenario`."""
    n_steps, change_rows = MIXED_LENGTH, ()
    means = np.full(n_steps, np.exp(rng.uniform(*np.log(scenario.levels))))
    if scenario.has_season:
        factor = compute_seasonal_factor(SimulationDesign(2 * n_steps, step=scenario.step))
        means *= factor[0 if scenario.step == "day" else rng.integers(52) :][:n_steps]
    if scenario.has_trend:
        means *= np.geomspace(1, 1.5, n_steps)
    if scenario.has_drift:
        means *= np.exp(rng.normal(0, 0.025, n_steps).cumsum())
    if scenario.has_change:
        change_rows = (int(rng.integers(n_steps // 4, 3 * n_steps // 4)),)
        means[change_rows[0] :] *= rng.uniform(*rng.choice([(0.5, 0.62), (1.6, 2)]))
    outbreaks = draw_outbreaks(rng, n_steps, change_rows)
    for rows in outbreaks:
        means[rows] *= rng.uniform(2.2, 4)
    values = draw_noisy_counts(rng, means, rng.uniform(0.06, 0.12))
    return MixedTruth(make_dated_counts(values, scenario.step), change_rows, outbreaks)


def select_best(counts, **options):
    """Return the fit that a non-thorough `select` recommends."""
    return ph.select(counts, thorough=False, **options).best


def get_periods(fit):
    return [cycle.period for cycle in fit.spec.baseline.cycles]


def find_change_rows(fit):
    """Return the first row of each lasting change in a fit of one series."""
    if fit.spec.kind != "changes":
        return []
    return fit.counts.index.get_indexer(fit.change_points().time).tolist()


def find_departure_rows(fit, sign=None):
    """Return the row range of each departure in time order, or of those whose excess has `sign`."""
    table = fit.departures().sort_values("start")
    if sign is not None:
        table = table[np.sign(table.excess) == sign]
    starts, ends = (fit.counts.index.get_indexer(table[name]) for name in ("start", "end"))
    return [range(start, end + 1) for start, end in zip(starts, ends, strict=True)]


def count_unmatched(ranges, other_ranges):
    """Return the number of `ranges` that overlap none of `other_ranges`."""
    return sum(set(rows).isdisjoint(set().union(*other_ranges)) for rows in ranges)


def score_events(fit, truth):
    """Count the events of `truth` that `fit` misses, and those that it reports falsely.

    Only a departure with a positive excess matches an outbreak. The fit is `correct` if its only
    error is at most one false departure.
    """
    change_rows, excesses = find_change_rows(fit), find_departure_rows(fit, 1)
    n_matched = sum(
        any(abs(row - true_row) <= CHANGE_TOLERANCE for row in change_rows)
        for true_row in truth.change_rows
    )
    errors = {
        "missed_changes": len(truth.change_rows) - n_matched,
        "false_changes": len(change_rows) - n_matched,
        "missed_outbreaks": count_unmatched(truth.outbreaks, excesses),
    }
    n_false = count_unmatched(excesses, truth.outbreaks) + len(find_departure_rows(fit, -1))
    is_correct = not any(errors.values()) and n_false <= 1
    return {"correct": is_correct, **errors, "false_departures": n_false}


def evaluate_mixed_truth(seed):
    """Run `select` on the mixed truth of `seed`. Return its scores, and the rows of its events."""
    scenario = MIXED_SCENARIOS[seed % len(MIXED_SCENARIOS)]
    truth = simulate_mixed_truth(np.random.default_rng(seed), scenario)
    fit = select_best(truth.counts)
    return {
        "seed": seed,
        "scenario": scenario.name,
        "answer": fit.spec.kind,
        **score_events(fit, truth),
        "true_changes": list(truth.change_rows),
        "changes": find_change_rows(fit),
        "true_outbreaks": list(truth.outbreaks),
        "departures": find_departure_rows(fit),
    }
