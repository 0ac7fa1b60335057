"""Localize timestamps across daylight saving time (DST) transitions, with or without offsets."""

from datetime import timezone, tzinfo
from itertools import chain
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation

# One zone for each common set of DST rules. Without offsets, only the transition dates matter.
_REGION_BY_ZONE = {
    "Europe/Berlin": "central Europe",
    "Europe/London": "Britain, Ireland and Portugal",
    "Europe/Athens": "eastern Europe",
    "America/New_York": "North America",
    "Australia/Sydney": "Australia",
    "Pacific/Auckland": "New Zealand",
}
_OTHER_ZONES = ("America/Chicago", "America/Denver", "America/Los_Angeles")


def localize_with_offsets(
    wall_times: pd.DatetimeIndex, offsets: pd.TimedeltaIndex
) -> pd.DatetimeIndex:
    """Return the instants in a time zone whose UTC offsets match `offsets`, or else in UTC."""
    instants = (wall_times - offsets).tz_localize("UTC")
    transitions = np.flatnonzero(offsets[1:] != offsets[:-1])[:20]
    if not len(transitions):
        return instants.tz_convert(timezone(offsets[0].to_pytimedelta()))
    # Test each of hundreds of zones on the rows next to a few transitions, and only the zones that
    # match there on all rows.
    probes = [(instants[i].to_pydatetime(), offsets[i]) for i in (*transitions, *(transitions + 1))]
    for zone in chain(_REGION_BY_ZONE, _OTHER_ZONES, sorted(available_timezones())):
        if all(time.astimezone(ZoneInfo(zone)).utcoffset() == offset for time, offset in probes):
            local = instants.tz_convert(zone)
            if (local.tz_localize(None) == wall_times).all():
                return local
    return instants


def localize_wall_times(
    wall_times: pd.DatetimeIndex, zone: str | tzinfo, series_codes: np.ndarray
) -> pd.DatetimeIndex:
    """Return `wall_times` in `zone`, with NaT for those that its clock skips."""
    # The earlier occurrence of a repeated hour is in DST.
    keep = "last" if wall_times[0] > wall_times[-1] else "first"
    is_repeat = pd.DataFrame({"series": series_codes, "time": wall_times}).duplicated(keep=keep)
    return wall_times.tz_localize(zone, ambiguous=~is_repeat.to_numpy(), nonexistent="NaT")


def convert_to_zone(
    times: pd.DatetimeIndex, zone: str, series_codes: np.ndarray, location: SourceLocation
) -> pd.DatetimeIndex:
    """Return `times` in `zone`. Naive times are on its clock, and plain dates are unchanged."""
    if times.tz:
        return times.tz_convert(zone)
    if times.is_normalized:
        return times
    local = localize_wall_times(times, zone, series_codes)
    if local.hasnans:
        i = local.isna().argmax()
        raise location.build_error(
            f"the clocks of {zone} skip the time {times[i]}. If the times are in UTC, end each "
            "with Z, or put UTC in their column's name. Otherwise correct the time.",
            i,
        )
    return local


def infer_dst_zone(
    wall_times: pd.Index, series_codes: np.ndarray
) -> tuple[pd.Index, tuple[str, ...]]:
    """Localize naive times to a zone whose DST transitions explain skipped or repeated hours.

    Return the times and a note, or `wall_times` unchanged if no zone makes the steps more regular.
    """
    if not isinstance(wall_times, pd.DatetimeIndex) or wall_times.tz or wall_times.is_normalized:
        return wall_times, ()
    deviations = _compute_step_deviations(wall_times, series_codes)
    min_irregular = np.count_nonzero(deviations)
    # Localizing is slow, and can mend only a step that is short, or long by an hour.
    if not ((deviations < np.timedelta64(0, "h")) | (deviations == np.timedelta64(1, "h"))).any():
        return wall_times, ()
    best_times, best_region = wall_times, None
    for zone, region in _REGION_BY_ZONE.items():
        local = localize_wall_times(wall_times, zone, series_codes)
        if local.hasnans:
            continue
        n_irregular = np.count_nonzero(_compute_step_deviations(local, series_codes))
        if n_irregular < min_irregular:
            min_irregular, best_times, best_region = n_irregular, local, region
    if best_region is None:
        return wall_times, ()
    return best_times, (
        f"The times skip or repeat an hour just when the clocks change in {best_region}, "
        "so they were read as local times.",
    )


def _compute_step_deviations(times: pd.DatetimeIndex, series_codes: np.ndarray) -> np.ndarray:
    """Return the length of each within-series step minus the median length, as timedelta64."""
    order = np.lexsort((times.asi8, series_codes))
    diffs = np.diff(times.as_unit("us").asi8[order]).astype("m8[us]")[
        np.diff(series_codes[order]) == 0
    ]
    return diffs - np.median(diffs) if len(diffs) else diffs
