"""Sentences on channels, on what drives the transitions, and on fixed parameters."""

import numpy as np

from poisson_hmm.formatting import format_number, format_with_interval, listed
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.transition_tables import get_terms_by_name
from poisson_hmm.messages.words import MAX_LISTED_ITEMS
from poisson_hmm.model.terms import Cycle


def describe_channels(fit: Fit) -> str:
    """Return a paragraph on the channel that best marks each state, or "" without channels."""
    if not fit.spec.channels:
        return ""
    sentences = [
        f"The {fit.spec.n_channels:,} channels share one state. Unless a channel is named, counts "
        "and rates are the sum over those observed."
    ]
    if fit.n_states > 1:
        rates = fit.channel_rates().rate.to_numpy().reshape(fit.n_states, -1)
        overall = fit.state_probabilities().mean(axis=0) @ rates
        # Differences of square roots are on the scale of Poisson noise.
        channel_indices = abs(np.sqrt(rates) - np.sqrt(overall)).argmax(axis=1)
        phrases = (
            f"{fit.spec.channels[c]} in state {k + 1} "
            f"({format_number(rates[k, c] / overall[c], 2)} times its mean)"
            for k, c in enumerate(channel_indices)
        )
        sentences.append(f"The channel that stands out most is {listed(phrases)}.")
    return " ".join(sentences)


def describe_transition_effects(fit: Fit) -> str:
    """Return sentences on the clearest effects on the transitions, or "" if they have no terms."""
    if not fit.spec.transition_terms:
        return ""
    table, terms = fit.transition_effects(), get_terms_by_name(fit.spec)
    log_low, log_high = np.log(table.low), np.log(table.high)
    clarity = abs(log_low + log_high) / (log_high - log_low)  # above 1 if the interval excludes 1
    sentences = []
    for name, origin, destination in clarity[clarity > 1].nlargest(MAX_LISTED_ITEMS).index:
        subject = f"One unit more of {name}" if name in terms else f"Having {name}"
        if isinstance(term := terms.get(name), Cycle):
            subject = f"From trough to peak, the cycle of {fit.counts.step.span(term.period)}"
        ratio = format_with_interval(*table.loc[name, origin, destination])
        sentences.append(
            f"{subject} multiplies the odds of a move from state {origin} to state {destination} "
            f"by {ratio}."
        )
    return (
        " ".join(sentences) or f"No move between states clearly depends on {listed(terms, 'or')}."
    )


def describe_fixed_values(fit: Fit) -> str:
    """Return a sentence on which parameters were given, or "" if none was."""
    if not (fixed := fit.spec.fixed):
        return ""
    parts = [
        f"{'a rate' if fit.spec.channels else 'the rate'} of state {k}"
        for k, row in enumerate(fixed.rates, 1)
        if set(row) != {None}
    ]
    parts += ["some transition probabilities"] * bool(fixed.transition)
    parts += ["the first state"] * bool(fixed.initial)
    return f"The options fix {listed(parts)}, and the states are numbered as they are there."
