"""Features of the fitted level: its net change, its waves, and growth at the end of the counts."""

from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.signal import find_peaks

from poisson_hmm.inference.fit import Fit

MIN_CHANGE_RATIO = 1.25  # a smaller factor is not reported as a net change or a wave
MIN_NET_FRACTION = 0.8  # of the level's range that a net change must span
ENDPOINT_FRACTION = 0.02  # of the times, averaged to estimate the level at each end
MIN_DRIFT_SD = 0.15  # of the detrended log level, from which waves are reported
MIN_WAVE_STEPS = 2  # at half its prominence; a narrower peak is a spike
MIN_RELATIVE_SIZE = 0.15  # of a wave, as a fraction of the largest
MAX_SHORT_CYCLE_DAYS = 31  # the peaks of a longer cycle are waves
GROWTH_WINDOWS = range(5, 27)  # numbers of final steps that are tested for exponential growth
MIN_GROWTH_R_SQUARED = 0.9  # of the log counts on time; a step reaches 0.75
MIN_GROWTH_Z_SCORE = 4  # of the growth over a window, against Poisson noise


class Growth(NamedTuple):
    """Exponential growth over the last `n_steps` of the counts, with `doubling_time` in steps."""

    n_steps: int
    doubling_time: float


def has_drift(fit: Fit) -> bool:
    """Return whether the level of `fit` follows a continuous latent path."""
    return fit.spec.structure.has_drift if fit.spec.structure else fit.spec.chain == "drift"


def build_level_table(fit: Fit) -> pd.DataFrame:
    """Return curves in counts per step, summed over the series and indexed by time index.

    `calm` is the level with its trend and drift. `full` also has the steps, the disturbed spells
    and any long cycle. `adjusted` is the counts without the effects of the calendar, the covariates
    and the exposure, and `count` is their plain total. In the curves, a series that is absent at a
    time is imputed in proportion to the others.
    """
    counts, parts = fit.counts, fit.decompose()
    calm = parts.level * parts.transient if has_drift(fit) else parts.level
    if fit.spec.structure:
        is_departure = np.maximum(fit.usual.probability_above, fit.usual.probability_below) > 0.5
        calm = calm.mask(is_departure, parts.level)
    full = parts.level * parts.steps * parts.transient
    adjusted = fit.observed * full * parts.episodes / fit.fitted
    cycles = fit.spec.baseline.cycles
    if all(cycle.period * counts.step.days > MAX_SHORT_CYCLE_DAYS for cycle in cycles):
        full = full * parts.season
    series, times = counts.series_of_row, counts.time_indices
    curves = pd.DataFrame({"calm": calm, "full": full, "adjusted": adjusted})
    curves = curves.mul(parts.exposure.groupby(series).transform("mean"), axis=0)
    weights = curves.calm.groupby(series).mean().to_numpy()
    shares = curves.notna().mul(weights[series] / weights.sum(), axis=0)
    table = curves.groupby(times).sum() / shares.groupby(times).sum()
    totals = pd.Series(fit.observed).groupby(times).sum(skipna=False)
    return table.assign(count=totals, time=pd.Series(counts.index).groupby(times).first())


def compute_end_levels(table: pd.DataFrame) -> tuple[float, float]:
    """Return the calm level at the start and at the end of a `build_level_table`."""
    n_steps = int(np.ceil(ENDPOINT_FRACTION * len(table)))
    return table.calm.head(n_steps).mean(), table.calm.tail(n_steps).mean()


def has_net_change(table: pd.DataFrame) -> bool:
    """Return whether the calm level ends far from its start, relative to its range."""
    low, high = sorted(compute_end_levels(table))
    return high > MIN_CHANGE_RATIO * low and high - low > MIN_NET_FRACTION * np.ptp(table.calm)


def _fit_log_trend(levels: pd.Series) -> pd.Series:
    """Return the log-linear trend of `levels`, shifted so that half of them lie above it."""
    log_levels = np.log(levels)
    line = np.polyval(np.polyfit(levels.index, log_levels, 1), levels.index)
    return pd.Series(np.exp(line + np.median(log_levels - line)), levels.index)


def _find_extrema(table: pd.DataFrame, column: str, sign: int) -> pd.DataFrame:
    """Return the prominent maxima (`sign` 1) or minima (-1) of `column` that are off its trend."""
    levels, threshold = table[column], np.log(MIN_CHANGE_RATIO)
    indices, properties = find_peaks(
        sign * np.log(levels), prominence=threshold, width=MIN_WAVE_STEPS
    )
    heights, trend = levels.iloc[indices], _fit_log_trend(levels).iloc[indices]
    extrema = pd.DataFrame(
        {"time": table.time.iloc[indices], "height": heights, "excess": heights - trend}
    ).assign(width=properties["widths"], count=table["count"].iloc[indices].fillna(heights))
    return extrema[sign * np.log(heights / trend) > threshold]


def find_waves(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """Return the waves of a large drift, the highest first, or else its one deeper dip.

    Each has the `time`, `height` and `count` at its extremum, its `excess` over the trend, and its
    `width` in steps at half its prominence. `table` is the `build_level_table` of `fit`.
    """
    can_peak = has_drift(fit) and len(table) > 2
    if not can_peak or np.log(table.calm / _fit_log_trend(table.calm)).std() < MIN_DRIFT_SD:
        return pd.DataFrame(columns=["time", "height", "excess", "width"])
    waves = _find_extrema(table, "full", 1)
    dip = _find_extrema(table, "calm", -1).nsmallest(1, "excess")
    max_excess = waves.excess.to_numpy().max(initial=0)
    if (-dip.excess > max_excess).any():
        return dip
    waves = waves[waves.excess >= MIN_RELATIVE_SIZE * max_excess]
    return waves.sort_values("height", ascending=False)


def find_final_growth(table: pd.DataFrame) -> Growth | None:
    """Return the most significant exponential growth that doubles the last counts, if any."""
    candidates: dict[float, Growth] = {}
    for n_steps in GROWTH_WINDOWS:
        log_counts = np.log(table.adjusted.tail(n_steps).dropna() + 0.5)
        if len(log_counts) < GROWTH_WINDOWS.start or n_steps > len(table):
            continue
        times = log_counts.index - log_counts.index[0]
        slope, intercept = np.polyfit(times, log_counts, 1)
        first, last = np.exp(intercept + slope * times[[0, -1]])
        if last > 2 * first and last - first > MIN_GROWTH_Z_SCORE * np.sqrt(last + first):
            r_squared = np.corrcoef(times, log_counts)[0, 1] ** 2
            if r_squared > MIN_GROWTH_R_SQUARED:
                inverse_f_statistic = (1 - r_squared) / r_squared / (len(times) - 2)
                candidates[inverse_f_statistic] = Growth(n_steps, np.log(2) / slope)
    return candidates[min(candidates)] if candidates else None


def is_long_run_growth(table: pd.DataFrame, growth: Growth) -> bool:
    """Return whether the calm level has grown at least half as fast as `growth` all along."""
    first, last = compute_end_levels(table)
    return bool(np.log2(last / first) > (len(table) - 1) / growth.doubling_time / 2)
