"""Steps and episodes: indicator columns at unknown times, and the prior on which ones exist.

The number of steps is Poisson. That of episodes is geometric, which is the limit of a beta-binomial
over many candidates, so each makes another more probable. Events start at uniform times. Episodes
tend to resemble each other: the shares of each scale and class of length have Dirichlet priors.
"""

import calendar
import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
from annotated_types import Gt, Interval
from numpy.typing import ArrayLike

#: The log size of an event is normal around 0, with one of these standard deviations.
EVENT_SCALES = (0.25, 1.0, 4.0)
#: The mean number of steps, and the ratio of the geometric prior that expects 4 episodes.
MEAN_STEP_COUNT, EPISODE_RATIO = 1.0, 4 / 5
#: The shortest length in each class of episodes.
LENGTH_CLASSES = (1, 2, 4, 8, 16)
CONCENTRATION = 2.0  # of the Dirichlet priors, as a number of episodes
#: The weekdays to which a step in daily counts may be confined, and the prior odds of each set.
WEEKDAY_SETS = ((5, 6), *((weekday,) for weekday in range(7)))
WEEKDAY_ODDS = 0.1 / len(WEEKDAY_SETS)
#: An event that reaches the last count is reported as lasting from this probability.
MIN_LASTING_PROBABILITY = 0.95
#: The share of ongoing episodes whose length is in weeks, not days, or in days, not hours.
SLOW_SHARE = 0.25
#: After the last count, growth keeps a share of its rate at each step, uniform in this range.
GROWTH_DAMPING_RANGE = (0.8, 0.999)


@dataclass(frozen=True)
class Event:
    """A factor on the mean at the time indices from `start` to before `stop`.

    Without a `stop` the event is open: a step, or an episode that has not ended yet. It applies to
    the series labelled `series`, or to all, and on `weekdays` (0 is Monday), or on all. Its column
    is `scale` where it applies, so that its coefficient has a standard normal prior.

    An open event that `is_growth` is an episode that grows exponentially: its column rises in equal
    steps, to reach `scale` at the last count.
    """

    start: int
    stop: int | None = None
    series: str | None = None
    weekdays: tuple[Annotated[int, Interval(ge=0, le=6)], ...] = ()
    scale: Annotated[float, Gt(0)] = EVENT_SCALES[1]
    is_growth: bool = False

    @property
    def is_open(self) -> bool:
        return self.stop is None

    @property
    def weekday_names(self) -> str:
        """The `weekdays` in words, as in "Saturday and Sunday"."""
        return " and ".join(calendar.day_name[weekday] for weekday in self.weekdays)

    @property
    def name(self) -> str:
        """The name of the column, with positions counted from 1."""
        extent = f"from {self.start + 1}" if self.is_open else f"{self.start + 1} to {self.stop}"
        weekdays = f" on {self.weekday_names}" if self.weekdays else ""
        series = "" if self.series is None else f" in {self.series}"
        return f"{'growth' if self.is_growth else 'event'} {extent}{weekdays}{series}"


def compute_episode_survival(length: ArrayLike) -> np.ndarray:
    """Return the prior probability that an episode lasts `length` steps or more (a Lomax tail)."""
    return (3 / (np.asarray(length) + 2.0)) ** 2


def _compute_location_log_prior(span: int, n_series: int, is_shared: bool) -> float:
    """Return the log prior of one start, scale and series. Half of all events are shared."""
    n_choices = 1 if n_series == 1 else 2 if is_shared else 2 * n_series
    return -math.log(span * n_choices * len(EVENT_SCALES))


def compute_open_log_odds(
    start: ArrayLike, span: int, n_series: int, is_shared: bool, has_weekdays: bool
) -> np.ndarray:
    """Return the log prior odds of an open event at `start`: a step or an ongoing episode."""
    ratio = MEAN_STEP_COUNT + EPISODE_RATIO * compute_episode_survival(span - np.asarray(start))
    weekday_odds = WEEKDAY_ODDS if has_weekdays else 1.0
    return np.log(ratio * weekday_odds) + _compute_location_log_prior(span, n_series, is_shared)


def compute_closed_log_odds(
    start: ArrayLike, length: ArrayLike, span: int, n_series: int, is_shared: bool
) -> np.ndarray:
    """Return the log prior odds of a first episode. One that starts at 0 may have begun before."""
    longer = compute_episode_survival(np.asarray(length) + 1) * (np.asarray(start) > 0)
    ratio = EPISODE_RATIO * (compute_episode_survival(length) - longer)
    return np.log(ratio) + _compute_location_log_prior(span, n_series, is_shared)


#: The prior mean of the shares of the scales, and of the classes of length.
_SHARES = (
    np.full(len(EVENT_SCALES), 1 / len(EVENT_SCALES)),
    -np.diff(compute_episode_survival(LENGTH_CLASSES), append=0),
)


def _tally_episodes(events: Sequence[Event]) -> list[list[int]]:
    """Return the number of closed `events` with each scale, and in each class of length."""
    by_scale, by_length = [0] * len(EVENT_SCALES), [0] * len(LENGTH_CLASSES)
    for event in events:
        if event.stop is not None:
            by_scale[bisect(EVENT_SCALES[1:], event.scale)] += 1
            by_length[bisect(LENGTH_CLASSES[1:], event.stop - event.start)] += 1
    return [by_scale, by_length]


def compute_further_log_odds(events: Sequence[Event], length: np.ndarray) -> np.ndarray:
    """Return the log prior odds of one more episode beside `events`, over those of a first one.

    The result has shape (scale, length).
    """
    tallies = _tally_episodes(events)
    n_episodes = sum(tallies[0])
    by_scale, by_length = (
        np.log((CONCENTRATION + tally / shares) / (CONCENTRATION + n_episodes))
        for tally, shares in zip(tallies, _SHARES, strict=True)
    )
    length_class = np.digitize(length, LENGTH_CLASSES[1:])
    return math.log(n_episodes + 1) + np.add.outer(by_scale, by_length[length_class])


@lru_cache(maxsize=1024)
def _compute_event_log_odds(event: Event, span: int, n_series: int) -> float:
    """Return the log prior odds of `event` alone against no event."""
    location = span, n_series, event.series is None
    if event.stop is None:
        return float(compute_open_log_odds(event.start, *location, bool(event.weekdays)))
    return float(compute_closed_log_odds(event.start, event.stop - event.start, *location))


def compute_events_log_odds(events: Sequence[Event], span: int, n_series: int) -> float:
    """Return the log prior odds of exactly these events against none, over `span` steps."""
    log_orderings = math.lgamma(sum(not event.is_open for event in events) + 1)
    log_resemblance = 0.0  # the Dirichlet-multinomial probability, over that with fixed shares
    for tally, shares in zip(_tally_episodes(events), _SHARES, strict=True):
        log_resemblance += math.lgamma(CONCENTRATION) - math.lgamma(CONCENTRATION + sum(tally))
        for n, share in zip(tally, shares.tolist(), strict=True):
            weight = CONCENTRATION * share
            log_resemblance += math.lgamma(weight + n) - math.lgamma(weight) - n * math.log(share)
    return (
        log_orderings
        + log_resemblance
        + sum(_compute_event_log_odds(x, span, n_series) for x in events)
    )


def compute_ongoing_odds(length: ArrayLike, slow_unit: float, n_episodes: int) -> np.ndarray:
    """Return the prior odds of an episode that lasts `length` steps or more, beside `n_episodes`.

    Some run their course in units of `slow_unit` steps, and are not made more probable by others.
    """
    slow = compute_episode_survival(np.maximum(np.asarray(length) / slow_unit, 1))
    fast = (1 + n_episodes) * compute_episode_survival(length)
    return EPISODE_RATIO * ((1 - SLOW_SHARE) * fast + SLOW_SHARE * slow)
