"""The factor shared by all state rates: trend, seasonality, covariates, steps, series intercepts.

    mean[t] = exposure[t] * rates[z_t] * exp(X[t] @ coefficients + series_levels[series of t])

A `Baseline` stores everything needed to rebuild the design matrix X at other times, so that each
coefficient keeps its meaning on new data.
"""

import calendar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from poisson_hmm.data.counts import Counts, get_exposure
from poisson_hmm.data.timeline import DAYS_PER_YEAR, MICROSECONDS_PER_DAY
from poisson_hmm.formatting import counted, listed
from poisson_hmm.limits import InputError
from poisson_hmm.model.calendars import SPECIAL_DAY_INDICATOR, CalendarFeatures, SpecialDays
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.events import (
    MEAN_STEP_COUNT,
    MIN_LASTING_PROBABILITY,
    Event,
    compute_ongoing_odds,
)
from poisson_hmm.model.parameter_specs import NormalParameter, ParameterSpec, SumToZeroParameter
from poisson_hmm.model.terms import Covariate, Cycle, FixedIntercepts, Intervention, PositiveInt

MAX_PROFILE_POINTS = 2000  # the number of times at which a cycle's profile is evaluated
#: In daily counts, a cycle of this period follows the calendar's months, whatever their lengths.
DAYS_PER_MONTH = DAYS_PER_YEAR / 12
WORKING_DAY_SCALE = 0.03  # the prior sd of the log effect of one more working day in a month


class Terms(NamedTuple):
    """A baseline evaluated at a set of times.

    `offset` is the log of the known factors of the mean: exposure, fixed series intercepts and
    month length. `matrix` is X, shape (n_columns, n_times). `series` is the series index at each
    time, if the intercepts are sampled parameters. `exposure` gives binomial counts their trials.
    """

    offset: np.ndarray
    matrix: np.ndarray
    series: np.ndarray | None = None
    exposure: np.ndarray | None = None

    def compute_log_multiplier(self, draws: Draws) -> np.ndarray:
        """Return the log multiplier of the rate, shape (n_draws, n_times).

        The shape is (1, n_times) if the multiplier does not depend on `draws`.
        """
        total = self.offset[None]
        if len(self.matrix):
            total = total + draws.coefficients @ self.matrix
        if self.series is not None:
            total = total + draws.series_levels[:, self.series]
        return total

    def select_rows(self, rows: Any) -> Terms:
        """Return the terms at `rows`: a slice, a mask or an index array."""
        return Terms._make(None if array is None else array[..., rows] for array in self)


@dataclass(frozen=True)
class Baseline:
    """The specification of the design matrix.

    Time indices count steps from the start of the fitted counts, which cover `span` steps. `clock`
    is their timeline's scale and stride, and the coordinate of that start. `series` holds the
    series labels, if each series has its own intercept. The intercepts are model parameters unless
    `held` fixes them; fixed intercepts are estimates, so equality ignores them. With
    `month_lengths`, the mean of a month is proportional to its number of days, and with
    `working_days` it also depends on how many of them fall from Monday to Friday. The `events` are
    the last columns.
    """

    clock: tuple[str, PositiveInt, int] = ("position", 1, 1)
    span: PositiveInt = 1
    trend: bool = False
    cycles: tuple[Cycle, ...] = ()
    covariates: tuple[Covariate, ...] = ()
    interventions: tuple[Intervention, ...] = ()
    series: tuple[str, ...] = ()
    dates: tuple[SpecialDays, ...] = ()
    month_lengths: bool = False
    held: FixedIntercepts | None = field(default=None, compare=False)
    working_days: bool = False
    events: tuple[Event, ...] = ()

    @classmethod
    def build_flat(cls, counts: Counts) -> Baseline:
        """Return a baseline with no terms, on the timeline of `counts`."""
        clock = counts.timeline.scale, counts.timeline.stride, counts.origin
        return cls(clock, int(counts.time_indices.max()) + 1)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The column names of X."""
        return (
            *(["trend"] if self.trend else []),
            *(name for c in self.cycles for h in c.harmonics for name in c.get_column_names(h)),
            *(dates.name for dates in self.dates),
            *(["working day"] if self.working_days else []),
            *(name for covariate in self.covariates for name in covariate.column_names),
            *(intervention.name for intervention in self.interventions),
            *(event.name for event in self.events),
        )

    @cached_property
    def steps(self) -> tuple[Event, ...]:
        """The events that are lasting changes, and so are part of the usual level."""
        return tuple(
            event
            for event in self.events
            if event.is_open
            and not event.is_growth
            and self.compute_persistence(event, np.inf) >= MIN_LASTING_PROBABILITY
        )

    def compute_persistence(self, event: Event, n_steps: ArrayLike) -> np.ndarray:
        """Return the probability that the open `event` holds `n_steps` after the last count.

        The counts cannot tell a step from an ongoing episode, so the prior decides, given how long
        the event has lasted and how many episodes there are.
        """
        scale, stride, _ = self.clock
        slow_unit = max({"day": 7, "clock": MICROSECONDS_PER_DAY}.get(scale, 1) / stride, 1)
        n_episodes = sum(not other.is_open for other in self.events)
        now, later = (
            MEAN_STEP_COUNT + compute_ongoing_odds(length, slow_unit, n_episodes)
            for length in (self.span - event.start, self.span - event.start + np.asarray(n_steps))
        )
        return later / now

    @cached_property
    def is_episode_column(self) -> np.ndarray:
        """The mask of the columns of X that are departures from the usual level."""
        n_other = len(self.column_names) - len(self.events)
        return np.array([False] * n_other + [x not in self.steps for x in self.events], dtype=bool)

    @property
    def is_daily(self) -> bool:
        return self.clock[:2] == ("day", 1)

    def to_weekdays(self, time_indices: np.ndarray) -> np.ndarray:
        """Return the weekday (0 is Monday) at `time_indices` of daily counts."""
        return (self.clock[2] + time_indices + calendar.THURSDAY) % 7  # 1970 began on a Thursday

    @property
    def has_effects(self) -> bool:
        """Whether any coefficient or series intercept is estimated from the counts."""
        return bool(self.column_names or self.series)

    @property
    def is_flat(self) -> bool:
        return not (self.has_effects or self.month_lengths)

    @property
    def parameter_specs(self) -> tuple[ParameterSpec, ...]:
        """The parameter specs of the coefficients and of any sampled series intercepts."""
        parameter_specs: list[ParameterSpec] = []
        if self.column_names:
            parameter_specs.append(NormalParameter("coefficients", (("term", self.column_names),)))
        if self.series and not self.held:
            parameter_specs.append(SumToZeroParameter("series_levels", (("series", self.series),)))
        return tuple(parameter_specs)

    @property
    def term_descriptions(self) -> list[str]:
        """A phrase for each term, for use in a model's name."""
        descriptions = ["a trend"] if self.trend else []
        if self.cycles:
            noun = "a cycle" if len(self.cycles) == 1 else "cycles"
            descriptions.append(f"{noun} of period {listed(cycle.label for cycle in self.cycles)}")
        if self.dates:
            descriptions.append("special days")
        if self.month_lengths:
            descriptions.append("month lengths")
        if self.working_days:
            descriptions.append("working days")
        descriptions += [covariate.name for covariate in self.covariates]
        descriptions += [f"a step at {intervention.name}" for intervention in self.interventions]
        if self.series:
            descriptions.append("series levels")
        n_episodes = len(self.events) - len(self.steps)
        for n_events, noun in (len(self.steps), "lasting change"), (n_episodes, "episode"):
            descriptions += [counted(n_events, noun)] if n_events else []
        return descriptions

    def build_design_matrix(
        self, counts: Counts, time_indices: np.ndarray, covariates: pd.DataFrame | None
    ) -> np.ndarray:
        """Return X without the events, shape (n_columns, n_times). Missing covariates are NaN."""
        columns = [2 * time_indices / max(self.span - 1, 1) - 1] if self.trend else []
        for cycle in self.cycles:
            columns += cycle.build_columns(self._to_phases(counts, time_indices, cycle)).values()
        if self.dates:
            step_days = np.ceil(counts.step.duration.days)
            days = CalendarFeatures.from_times(self.to_times(counts, time_indices), step_days)
            columns += [SPECIAL_DAY_INDICATOR * dates.match_days(days) for dates in self.dates]
        if self.working_days:
            months = counts.to_axis_values(self.to_times(counts, time_indices)).astype("M8[M]")
            first, stop = months.astype("M8[D]"), (months + np.timedelta64(1, "M")).astype("M8[D]")
            surplus = np.busday_count(first, stop) - 5 / 7 * (stop - first).astype(int)
            columns.append(WORKING_DAY_SCALE * surplus)
        for covariate in self.covariates:
            columns += covariate.build_columns(covariates).values()
        columns += [time_indices >= intervention.tick for intervention in self.interventions]
        return np.array(columns, dtype=float).reshape(len(columns), len(time_indices))

    def _to_phases(self, counts: Counts, time_indices: np.ndarray, cycle: Cycle) -> np.ndarray:
        """Return the times in steps at which `cycle` is evaluated."""
        if self.is_daily and cycle.period == DAYS_PER_MONTH:
            times = self.to_times(counts, time_indices)
            return np.asarray(DAYS_PER_MONTH * (times.day - 1) / times.days_in_month)
        return self.to_local_time_indices(counts, time_indices)

    def add_event_columns(
        self, terms: Terms, counts: Counts, time_indices: np.ndarray, lengths: np.ndarray | int
    ) -> Terms:
        """Return `terms` with a column for each event. `lengths` is the row count per series."""
        if not self.events:
            return terms
        series = np.repeat(np.arange(counts.n_series), lengths)
        columns = []
        for event in self.events:
            applies = (event.start <= time_indices) & (time_indices < (event.stop or np.inf))
            if event.series is not None:
                applies &= (np.array(counts.labels) == event.series)[series]
            if event.weekdays:
                applies &= np.isin(self.to_weekdays(time_indices), event.weekdays)
            progress = np.minimum((time_indices + 1 - event.start) / (self.span - event.start), 1)
            columns.append(event.scale * applies * (progress if event.is_growth else 1))
        return terms._replace(matrix=np.vstack([terms.matrix, *columns]))

    def find_spike_rows(self, counts: Counts) -> dict[Event, list[int]]:
        """Return the observed rows of each episode that lasts one step or holds only zeros."""
        empty = Terms(np.empty(0), np.empty((0, len(counts))))
        terms = self.add_event_columns(empty, counts, counts.time_indices, counts.series_lengths)
        spikes = {}
        for event, column in zip(self.events, terms.matrix, strict=True):
            rows = np.flatnonzero((column > 0) & ~np.isnan(counts.values))
            is_brief = (event.stop or self.span) - event.start == 1
            if event not in self.steps and (is_brief or not counts.values[rows].any()):
                spikes[event] = rows.tolist()
        return spikes

    def compute_cycle_profile(self, cycle: Cycle, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Return time indices over one period of `cycle`, and its multiplier of the mean at each.

        The multiplier has shape (n_draws, n_times).
        """
        time_indices = np.arange(
            0, np.ceil(cycle.period), 1 + cycle.period // MAX_PROFILE_POINTS
        ).astype(int)
        columns = cycle.build_columns(time_indices)
        coefficients = draws.coefficients[:, [self.column_names.index(name) for name in columns]]
        return time_indices, np.exp(coefficients @ np.array(list(columns.values())))

    def compute_time_indices(self, counts: Counts) -> np.ndarray:
        """Return each row's time index on the fitted timeline. `counts` may be new data."""
        scale, stride, origin = self.clock
        if (counts.timeline.scale, counts.timeline.stride) != (scale, stride):
            calendar_terms = self.cycles, self.dates, self.month_lengths, self.working_days
            if not any((self.trend, *calendar_terms, self.interventions, self.events)):
                return counts.time_indices
            raise InputError(
                "These counts are not timed like those of the fit, so its trend, cycles and steps "
                "cannot be placed. Give them times of the same kind, at the same step."
            )
        return counts.time_indices + round((counts.origin - origin) / stride)

    def to_local_time_indices(self, counts: Counts, time_indices: np.ndarray) -> np.ndarray:
        """Return `time_indices` in local time, which daily and weekly cycles follow across DST."""
        scale, stride, _ = self.clock
        if scale != "clock" or not counts.timeline.zone:
            return time_indices
        times = counts.to_axis_values(self.to_times(counts, np.append(0, time_indices)))
        return (times[1:] - times[0]) / np.timedelta64(stride, "us")

    def to_times(self, counts: Counts, time_indices: np.ndarray) -> pd.DatetimeIndex:
        """Return the timestamps at `time_indices`. `counts` must have dates."""
        _, stride, origin = self.clock
        return pd.DatetimeIndex(counts.timeline.to_times(origin + stride * time_indices))

    def _compute_offset(
        self, counts: Counts, time_indices: np.ndarray, exposure: np.ndarray
    ) -> np.ndarray:
        """Return log exposure, plus log month length relative to the mean if `month_lengths`."""
        with np.errstate(divide="ignore"):
            return np.log(exposure * self.compute_month_lengths(counts, time_indices))

    def compute_month_lengths(self, counts: Counts, time_indices: np.ndarray) -> np.ndarray | float:
        """Return each month's length over the mean length, or 1 without `month_lengths`."""
        if not self.month_lengths:
            return 1.0
        return self.to_times(counts, time_indices).days_in_month.to_numpy() / DAYS_PER_MONTH

    def get_series_indices(self, counts: Counts) -> np.ndarray:
        """Return the index in `series` of each series of `counts`."""
        series_indices = pd.Index(self.series).get_indexer(pd.Index(counts.labels))
        if (series_indices < 0).any():
            raise InputError(
                f'The fit has no level for the series "{counts.labels[series_indices.argmin()]}". '
                "Leave it out, or fit again with it."
            )
        return series_indices

    def _add_series_intercepts(
        self, terms: Terms, counts: Counts, lengths: np.ndarray | int
    ) -> Terms:
        """Return `terms` with series intercepts added. `lengths` is the row count per series."""
        if not self.series:
            return terms
        series_indices = np.repeat(self.get_series_indices(counts), lengths)
        if not self.held:
            return terms._replace(series=series_indices)
        return terms._replace(offset=terms.offset + np.array(self.held.values)[series_indices])

    def build_terms(self, counts: Counts) -> Terms:
        """Return the terms at each row of `counts`.

        A covariate may be missing where the count is; its columns are 0 there.
        """
        time_indices = self.compute_time_indices(counts)
        matrix = np.nan_to_num(
            self.build_design_matrix(counts, time_indices, counts.covariates), copy=False
        )
        exposure = get_exposure(counts)
        terms = Terms(self._compute_offset(counts, time_indices, exposure), matrix, None, exposure)
        terms = self.add_event_columns(terms, counts, time_indices, counts.series_lengths)
        return self._add_series_intercepts(terms, counts, counts.series_lengths)

    def build_future_terms(self, counts: Counts, exposure: np.ndarray) -> Terms:
        """Return the terms after the end of each series; `exposure` is (n_series, horizon)."""
        horizon = exposure.shape[1]
        time_indices = self.compute_time_indices(counts)[counts.bounds[1:] - 1, None] + np.arange(
            1, horizon + 1
        )
        frame = None
        if self.covariates:
            n_available = count_future_covariate_steps(counts)
            if n_available < horizon:
                raise InputError(
                    f"To forecast {horizon:,} steps ahead, the model needs "
                    f"{listed(covariate.name for covariate in self.covariates)} at each of them, "
                    f"and has {n_available:,}. Add rows after the last count that give the "
                    "covariates and leave the count empty."
                )
            frame = pd.concat([future[:horizon] for future in counts.future_covariates or ()])
        offset = self._compute_offset(counts, time_indices.ravel(), exposure.ravel())
        matrix = self.build_design_matrix(counts, time_indices.ravel(), frame)
        terms = Terms(offset, matrix, None, exposure.ravel())
        terms = self.add_event_columns(terms, counts, time_indices.ravel(), horizon)
        return self._add_series_intercepts(terms, counts, horizon)


def count_future_covariate_steps(counts: Counts) -> int:
    """Return the number of consecutive future steps with complete covariates in every series."""
    n_complete_rows = (
        frame.notna().all(axis=1).cumprod().sum() for frame in counts.future_covariates or ()
    )
    return int(min(n_complete_rows, default=0))
