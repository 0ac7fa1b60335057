"""Checks that channels, transition terms, fixed values and binomial counts suit the model."""

from dataclasses import asdict

import numpy as np

from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import InputError
from poisson_hmm.model.chains import CHAINS
from poisson_hmm.model.fixed_values import FixedValues, parse_fixed_values


def validate_chain_features(
    chain: str, family: str | None, channels: object, transition_terms: object, fixed: object
) -> None:
    """Raise InputError unless `chain` supports `family`, and each other argument that is truthy."""
    is_markov, is_recurrent = chain == "markov", CHAINS[chain].is_recurrent
    for feature, is_used, is_supported in (
        ("Counts with several channels", channels, is_recurrent),
        ("Binomial counts", family == "binomial", is_recurrent),
        ("Covariates and cycles on the transitions", transition_terms, is_markov),
        ("Fixed parameters", fixed, is_markov),
    ):
        if is_used and not is_supported:
            raise InputError(
                f'{feature} need a hidden Markov model, and the chain is "{chain}". Give '
                f"{format_option('chain', 'markov')}."
            )


def validate_fixed_values(
    fixed: FixedValues,
    n_states: int,
    n_channels: int,
    is_binomial: bool,
    has_transition_terms: bool,
) -> None:
    """Raise InputError unless `fixed` suits a model with these properties."""
    if parse_fixed_values({name: x for name, x in asdict(fixed).items() if x}) != fixed:
        raise InputError("`fixed` has a value that its other values determine, or fixes nothing.")
    if fixed.n_states != n_states:
        raise InputError(
            f"`fixed` is for {fixed.n_states} states, and the model has {n_states}. Give "
            f"{format_option('n_states', fixed.n_states)}, or change `fixed`."
        )
    rates, transition = fixed.get_rates(n_channels), fixed.get_transition()
    if is_binomial and (rates > 1).any():
        raise InputError(
            f'fixed["rates"] has {np.nanmax(rates):g}. Binomial rates are probabilities: give a '
            "number from 0 to 1."
        )
    if not has_transition_terms:
        return
    is_free = np.isnan(transition)
    if not is_free.any():
        raise InputError(
            'fixed["transition"] fixes every move, so none can depend on a covariate or a cycle. '
            "Leave a move free, or leave out the transition terms."
        )
    is_constrained = (transition > 0).any(axis=1) | ~is_free.diagonal()
    for row in np.flatnonzero(is_free.any(axis=1) & is_constrained):
        raise InputError(
            f'Row {row + 1} of fixed["transition"] fixes a probability that would change with the '
            "transition terms. Fix the whole row, or only forbid moves to other states with 0."
        )
