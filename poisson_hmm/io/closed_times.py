"""Remove the rows at times when a weekly schedule is closed: empty rows, and rare openings."""

from dataclasses import replace

import numpy as np
import pandas as pd

from poisson_hmm.data.calendar_inference import find_rare_times, infer_schedule
from poisson_hmm.data.schedule import to_wall_microseconds
from poisson_hmm.data.timeline import Timeline
from poisson_hmm.formatting import counted
from poisson_hmm.io.rows import Rows

CLOSED_COUNTS_NOTE = "Counts at times that are otherwise closed were left out"


def apply_schedule(channels: list[Rows]) -> list[Rows]:
    """Return `channels` with their schedule as `like`, and without empty rows at closed times.

    Rare openings stay, marked `is_closed`, because running totals and longer steps include them.
    """
    rows = channels[0]
    if not isinstance(rows.times, pd.DatetimeIndex):
        return channels
    values = np.column_stack([channel.values for channel in channels])
    if rows.exposure is not None:
        values[(values == 0) & (rows.exposure == 0)[:, None]] = np.nan
    is_reported = ~np.isnan(values).all(axis=1)
    if not is_reported.any():
        return channels
    wall_times, codes = to_wall_microseconds(rows.times)[is_reported], rows.codes[is_reported]
    is_rare = is_reported.copy()
    is_rare[is_reported] = find_rare_times(wall_times)
    if is_reported.all() and not is_rare.any():
        return channels  # `Counts` infers the schedule of such rows.
    if rows.like:
        schedule = rows.like.schedule
    else:
        schedule = infer_schedule(wall_times, codes, is_rare[is_reported])
    if schedule is None:
        return channels
    is_closed = ~schedule.is_open(rows.times) & (is_rare | ~is_reported)
    if len(np.unique(rows.codes[~is_closed])) < rows.n_series:
        return channels
    like, is_kept = rows.like or Timeline(schedule.name), is_reported | ~is_closed
    return [
        replace(channel, like=like, is_closed=is_closed).select_rows(is_kept)
        for channel in channels
    ]


def drop_closed_rows(rows: Rows, is_dropped: np.ndarray) -> Rows:
    """Return `rows` without the rare openings in the mask `is_dropped`, and with a note on them."""
    if not is_dropped.any():
        return rows
    assert rows.times is not None
    times = rows.times[is_dropped].tz_localize(None)
    latest = str(times.max()).removesuffix(" 00:00:00")
    note = f"{CLOSED_COUNTS_NOTE}: {counted(len(times), 'row')}, the latest for {latest}."
    return rows.select_rows(~is_dropped).add_notes(note)
