"""Checks that counts suit a model: their channels, their trials, and its fixed values."""

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted, format_quoted_list
from poisson_hmm.limits import InputError
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.spec import ModelSpec, name_channels_by_position


def _describe_row(counts: Counts, row: int) -> str:
    """Return the 1-based number of `row`, with its time and series if the counts have them."""
    details = [] if counts.time is None else [str(counts.format_times(counts.index[[row]])[0])]
    details += [] if counts.series is None else [f'series "{counts.series[row]}"']
    return f"row {row + 1:,} of the counts" + (f" ({', '.join(details)})" if details else "")


def validate_channels(counts: Counts, spec: ModelSpec) -> None:
    """Raise InputError unless `counts` has the channels of `spec`. Unnamed ones match any name."""
    if counts.n_channels != spec.n_channels:
        raise InputError(
            f"The model is of {counted(spec.n_channels, 'channel')}, and the counts have "
            f"{counts.n_channels}. Give it counts with the same channels; counts.select_channel(0) "
            "gives the first alone."
        )
    unnamed = name_channels_by_position(spec.n_channels)
    if spec.channels and len({spec.channels, counts.channels} - {unnamed}) > 1:
        raise InputError(
            f"The model's channels are {format_quoted_list(spec.channels)}, and those of the "
            f"counts are {format_quoted_list(counts.channels)}. Give the same, in the same order."
        )


def validate_trials(counts: Counts) -> None:
    """Raise InputError unless the exposure is a whole number of trials that no count exceeds."""
    if (trials := counts.exposure) is None:
        raise InputError(
            f"Binomial counts need numbers of trials. Give them as {format_option('exposure')}."
        )
    for row in np.flatnonzero(trials != np.floor(trials)).tolist():
        raise InputError(
            f"The exposure is {trials[row]:g} in {_describe_row(counts, row)}. For binomial counts "
            "it is the number of trials: give a whole number."
        )
    for row, channel in np.argwhere(counts.channel_values > trials[:, None]):
        subject = f'count of "{counts.channels[channel]}"' if counts.n_channels > 1 else "count"
        raise InputError(
            f"The {subject} is {counts.channel_values[row, channel]:,.0f} in "
            f"{_describe_row(counts, row)}, above its {trials[row]:,.0f} trials. Correct the count "
            "or the exposure."
        )


def _find_impossible_row(
    counts: Counts, spec: ModelSpec, rates: np.ndarray, transition: np.ndarray, initial: np.ndarray
) -> int | None:
    """Return the first row that no reachable state can produce, or None.

    `rates` has shape (state, channel). Only zeros and binomial rates of 1 matter, so NaN is free.
    """
    values = counts.channel_values
    is_excluded = (values > 0) @ (rates == 0).T  # (time, state)
    if spec.is_binomial and counts.exposure is not None:
        is_excluded |= (values < counts.exposure[:, None]) @ (rates == 1).T
    if not is_excluded.any():
        return None
    # A set of states is a bit mask, so that a step of the recursion is one list lookup.
    bits = 1 << np.arange(spec.n_states)
    is_member = np.arange(2**spec.n_states)[:, None] & bits > 0
    successors = ((is_member @ (transition != 0)) @ bits).tolist()
    allowed, first_states = (~is_excluded @ bits).tolist(), int((initial > 0) @ bits)
    for start, stop in zip(counts.bounds[:-1], counts.bounds[1:], strict=True):
        reachable = first_states
        for row in range(start, stop):
            if not reachable & allowed[row]:
                return row
            reachable = successors[reachable & allowed[row]]
    return None


def validate_counts_possible(counts: Counts, spec: ModelSpec) -> None:
    """Raise InputError if no path that the fixed values of `spec` allow can produce `counts`."""
    if (fixed := spec.fixed) is None:
        return
    row = _find_impossible_row(
        counts, spec, fixed.get_rates(spec.n_channels), fixed.get_transition(), fixed.get_initial()
    )
    if row is not None:
        raise InputError(
            f"The fixed values make {_describe_row(counts, row)} impossible: each state that the "
            "chain can reach there has a fixed rate that rules out the count. Free a rate, a move "
            f"or the first state in {format_option('fixed')}."
        )


def build_zero_likelihood_error(counts: Counts, spec: ModelSpec, draws: Draws) -> InputError:
    """Return the error for `counts` that have a likelihood of 0 under the first of `draws`."""
    row = None
    if spec.latent_chain.is_recurrent:
        chain = spec.latent_chain.get_transition_weights(draws[:1])
        rates = vars(draws)[spec.rate_name][0].reshape(spec.n_states, -1)
        row = _find_impossible_row(counts, spec, rates, chain.transition[0], chain.initial[0])
    location = "some row" if row is None else _describe_row(counts, row)
    return InputError(
        f"This model cannot produce these counts: every state that it can reach at {location} has "
        f"a rate of {'0 or 1' if spec.is_binomial else '0'} that rules out the count. Change that "
        "rate, or allow a move to another state."
    )
