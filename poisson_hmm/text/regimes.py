"""Sentences on recurring regimes: how long they last, and when each held."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import counted, format_percent, listed, to_sentence_case
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_row_series,
    when,
)
from poisson_hmm.text import state_names

MAX_MISSING_FRACTION = 0.2  # of an episode, above which its missing counts are mentioned


def format_dwell_time(counts: Counts, row: pd.Series) -> str:
    """Format a state's mean dwell time, without any value that exceeds the longest series."""
    longest = counts.series_lengths.max()
    mean, low, high = map(counts.step.span, (row.dwell, row.dwell_low, row.dwell_high))
    if row.dwell > longest:
        return f"longer than the data can measure (at least {low})"
    if row.dwell_high > longest:
        return f"{mean} (at least {low})"
    amount, unit = low.split(" ", 1)
    return f"{mean} ({amount if unit in high else low} to {high})"


def describe_durations(fit: Fit, names: Sequence[str] = ()) -> str:
    """Return sentences on each state's mean dwell time. `names` replaces the states' numbers."""
    table = fit.regimes(mask_single_episodes=True)
    table.index = [f"the {name} state" for name in names] or table.index.map("state {}".format)
    each = [
        f"{format_dwell_time(fit.counts, row)} in {name}" for name, row in table.dropna().iterrows()
    ]
    sentences = [f"On average a spell lasts {listed(each)}."] if each else []
    sentences += [
        f"{to_sentence_case(name)} was not seen twice, so it has no typical duration."
        for name in table.index[table.dwell.isna()]
    ]
    return " ".join(sentences)


def _format_episode(counts: Counts, row: Any) -> str:
    text = when(counts, row.start, row.end) + format_row_series(counts, row)
    if row.missing > MAX_MISSING_FRACTION * row.length:
        text += f" (with {counted(row.missing, 'count')} missing)"
    return text


def _describe_episodes(fit: Fit) -> str:
    """Return a sentence on the episodes of each state but the usual one, the highest first."""
    counts, episodes, sentences = fit.counts, fit.episodes(), []
    for state, name in reversed(list(enumerate(state_names.name_states_by_rate(fit), 1))):
        if name == "usual":
            continue
        state_episodes = episodes[episodes.state == state]
        if state_episodes.empty:
            sentences.append(f"State {state} is never the likeliest.")
            continue
        if len(state_episodes) <= MAX_LISTED_ITEMS:
            link, shown = ":", state_episodes
        else:
            link, shown = ", the longest being", state_episodes.nlargest(1, "length")
        share = format_percent(state_episodes.length.sum() / len(counts))
        spans = listed(_format_episode(counts, row) for row in shown.itertuples())
        sentences.append(
            f"The level is {name} {share} of the time, in "
            f"{counted(len(state_episodes), 'episode')}{link} {spans}."
        )
    return " ".join(sentences)


def _describe_last_states(fit: Fit) -> str:
    counts = fit.counts
    at_ends = fit.state_probabilities()[counts.bounds[1:] - 1]
    states = at_ends.argmax(axis=1) + 1
    if counts.n_series == 1:
        text = (
            f"At the end, {when(counts, counts.index[-1])}, the likeliest state is state "
            f"{states[0]}, with a probability of {format_percent(at_ends.max())}."
        )
        if np.isnan(counts.values[-1]):
            latest = counts.index[~np.isnan(counts.values)][-1]
            text += f" The last count seen was for {when(counts, latest)}."
        return text
    groups = []
    for state in np.unique(states)[::-1]:
        names = np.array(counts.labels)[states == state]
        which = listed(names) if len(names) <= MAX_LISTED_ITEMS else f"{len(names):,} series"
        groups.append(f"state {state} for {which}")
    return f"At the end of each series, the likeliest state is {'; '.join(groups)}."


def build_regime_findings(fit: Fit) -> dict[str, str]:
    """Return paragraphs on the regimes by topic, or none if `fit` has no regimes."""
    if not fit.spec.has_regimes:
        return {}
    return {
        "Duration": describe_durations(fit),
        "When": _describe_episodes(fit),
        "Now": _describe_last_states(fit),
    }


def build_regime_cautions(fit: Fit) -> list[str]:
    """Return a caution if `fit` has regimes that seldom switch."""
    if not fit.spec.has_regimes:
        return []
    n_switches = len(fit.episodes()) - fit.counts.n_series
    if n_switches >= 2 * fit.n_states:  # enough for each state to have been left twice
        return []
    return [
        f"The state changes only {counted(n_switches, 'time')}, so how often it will change "
        "again, and forecasts far ahead, rest largely on the prior."
    ]
