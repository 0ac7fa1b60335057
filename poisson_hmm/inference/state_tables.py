"""Tables that summarize the hidden states: episodes, regimes and change points."""

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.effects import build_ratio_table
from poisson_hmm.inference.latent.segments import find_persistent_changes
from poisson_hmm.model.markov import compute_long_run_shares, mean_dwell, stationary

# After a transient departure, a change is reported only if its log ratio exceeds this z-score.
MIN_CHANGE_Z_SCORE = 3.5


def build_episode_table(counts: Counts, probability: np.ndarray) -> pd.DataFrame:
    """Return the runs of the most probable state, with its mean probability over each run.

    `probability` has shape (time, state).
    """
    path = probability.argmax(axis=1)
    start_rows = np.union1d(counts.bounds[:-1], np.flatnonzero(np.diff(path)) + 1)
    lengths = np.diff(start_rows, append=len(path))
    table = pd.DataFrame(
        {
            "start": counts.index[start_rows],
            "end": counts.index[start_rows + lengths - 1],
            "length": lengths,
            "missing": np.add.reduceat(np.isnan(counts.values), start_rows, dtype=int),
            "state": path[start_rows] + 1,
            "certainty": np.add.reduceat(probability.max(axis=1), start_rows) / lengths,
        }
    )
    if counts.series is not None:
        table.insert(0, "series", np.asarray(counts.series)[start_rows])
    return table


def build_interval_table(quantities: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return the median and 95% interval per state of `quantities`, each (draw, state)."""
    columns = {
        name + suffix: np.quantile(values, probability, axis=0, method="inverted_cdf")
        for name, values in quantities.items()
        for suffix, probability in (("", 0.5), ("_low", 0.025), ("_high", 0.975))
    }
    table = pd.DataFrame(columns)
    return table.set_index(pd.RangeIndex(1, len(table) + 1, name="state"))


def build_channel_table(rates: np.ndarray, channels: tuple[str, ...]) -> pd.DataFrame:
    """Return the table of `Fit.channel_rates`, from `rates` (draw, state, channel)."""
    table = build_interval_table({"rate": rates.reshape(len(rates), -1)})
    states = range(1, rates.shape[1] + 1)
    return table.set_index(
        pd.MultiIndex.from_product([states, channels], names=["state", "channel"])
    )


def build_regime_table(
    rates: np.ndarray, transition: np.ndarray, initial: np.ndarray | None = None
) -> pd.DataFrame:
    """Return each state's rate, mean dwell time and long-run share, from a flat sample.

    The table holds quantiles, because the posterior mean of a dwell time can be infinite.
    """
    shares = (
        stationary(transition) if initial is None else compute_long_run_shares(transition, initial)
    )
    return build_interval_table({"rate": rates, "dwell": mean_dwell(transition), "share": shares})


def build_change_table(counts: Counts, rates: np.ndarray, probability: np.ndarray) -> pd.DataFrame:
    """Return the table of `Fit.change_points`.

    `rates` has shape (draw, segment), and `probability` is P(segment | y), shape (time, segment).
    """
    rows: list[np.ndarray] = []
    ratios, median_rates = {}, np.median(rates, axis=0)
    for start, stop in zip(counts.bounds[:-1], counts.bounds[1:], strict=True):
        n_counts = ~np.isnan(counts.values[start:stop]) @ probability[start:stop]
        for before, after in find_persistent_changes(n_counts, median_rates):
            if after == len(median_rates):  # the series ends before the change is known to last
                break
            ratio = rates[:, after] / rates[:, before]
            is_significant = abs(np.log(ratio).mean()) > MIN_CHANGE_Z_SCORE * np.log(ratio).std()
            if after == before + 1 or is_significant:
                change_cdf = probability[start:stop, after:].sum(axis=1)
                mode = np.diff(change_cdf, prepend=0).argmax()
                earliest, latest = np.argmax(change_cdf > [[0.025], [0.975]], axis=1)
                ratios[str(len(rows))] = ratio
                rows.append(start + np.array([mode, earliest, latest]))
    row_indices = np.array(rows, dtype=int).reshape(-1, 3).T
    times = dict(
        zip(
            ("time", "earliest", "latest"),
            (counts.index[indices] for indices in row_indices),
            strict=True,
        )
    )
    table = pd.DataFrame(times).join(build_ratio_table(ratios).reset_index(drop=True))
    if counts.series is not None:
        table.insert(0, "series", counts.series[row_indices[0]])
    return table
