"""Compare the times of counts with a time that a user wrote."""

import re
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts

_AMBIGUOUS_DATE = re.compile(r"\s*\d{1,2}[-/.]\d{1,2}[-/.]")  # the day or the month may be first


def compare_times(counts: Counts, times: pd.Index, time: Any) -> np.ndarray | None:
    """Return -1, 0 or 1 for each of the sorted `times`: before, within or after `time`.

    `time` is a label such as "2021-W07", a number or a date. Text such as "2021-03" spans its
    whole period. Return None if it cannot be read as a time of `counts`.
    """
    if len(matches := np.flatnonzero(counts.format_times(times) == str(time))):
        return np.sign(np.arange(len(times)) - matches[0])
    try:
        if not isinstance(times, pd.DatetimeIndex):
            first = last = float(time)
        elif _AMBIGUOUS_DATE.match(str(time)):
            return None
        elif (timestamp := pd.Timestamp(str(time))).tz:
            first = last = timestamp
        else:
            period, times = pd.Period(str(time)), times.tz_localize(None)
            first, last = period.start_time, period.end_time
        return np.asarray(times > last).astype(int) - np.asarray(times < first)
    except ValueError, TypeError, AttributeError:
        return None
