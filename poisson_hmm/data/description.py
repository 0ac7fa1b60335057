"""The sentences of `Counts.describe`: the source, extent and covariates of the counts."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import Names
from poisson_hmm.data.timeline import Timeline
from poisson_hmm.formatting import counted, listed


def describe_extent(
    series_lengths: np.ndarray, n_missing: int, timeline: Timeline, time: pd.Index | None
) -> str:
    """Return text such as "2 series of 26 weeks, from 2021-W01 to 2021-W26, with none missing"."""
    text = counted(int(series_lengths.max()), timeline.step.unit)
    if len(series_lengths) > 1:
        bound = "up to " if np.ptp(series_lengths) else ""
        text = f"{len(series_lengths):,} series of {bound}{text}"
    if time is not None:
        start, end = timeline.format_times(time[[time.argmin(), time.argmax()]])
        text += f", from {start} to {end}"
    return f"{text}, with {n_missing:,} missing" if n_missing else f"{text}, with none missing"


def describe_source(names: Names, roles: Iterable[str]) -> str:
    """Return a sentence that names the source file and the column read for each of `roles`."""
    columns = [f'"{getattr(names, role)}" as the {role}' for role in roles]
    return f"Read {names.source}, with {listed(columns)}." if columns else f"Read {names.source}."


def describe_covariates(future_covariates: Sequence[pd.DataFrame]) -> list[str]:
    """Return sentences that name the covariates and give the number of future rows."""
    names = [f'"{name}"' for name in future_covariates[0].columns]
    subject = "The covariate is" if len(names) == 1 else "The covariates are"
    sentences = [f"{subject} {listed(names)}."]
    if n_future_rows := sum(map(len, future_covariates)):
        rows = counted(n_future_rows, "row")
        sentences.append(f"The {rows} after the last count will serve for forecasts.")
    return sentences
