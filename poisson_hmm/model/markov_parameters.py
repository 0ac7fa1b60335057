"""Parameter specs of the rates and transitions, for channels, covariates and fixed values."""

import numpy as np

from poisson_hmm.model.fixed_values import FixedValues
from poisson_hmm.model.parameter_specs import (
    BetaParameter,
    GammaParameter,
    NormalParameter,
    ParameterSpec,
    build_state_axes,
)
from poisson_hmm.model.partly_fixed import FreeBlock, PartlyFixedParameter, build_entry_axes
from poisson_hmm.model.prior import Prior

#: The prior sd of a move's log odds ratio, for one sd of a covariate, a category or a harmonic.
TRANSITION_COEFFICIENT_SD = 1.5


def build_rate_spec(
    prior: Prior, channels: tuple[str, ...], fixed: FixedValues | None, is_probability: bool
) -> ParameterSpec:
    """Return the spec of `rates` (state,), or of `channel_rates` (state, channel).

    A probability has the Beta prior with the two hyperparameters of the Gamma prior, which it
    approaches for rare events.
    """
    spec_type = BetaParameter if is_probability else GammaParameter
    name, axes = "rates", build_state_axes(prior.n_states, "state")
    shape, rate = prior.gamma_shape[0], prior.gamma_rate[0]
    if channels:
        name, axes = "channel_rates", (*axes, ("channel", channels))
        rate = np.tile(rate / prior.get_channel_scales(len(channels)), prior.n_states)
    if not (fixed and fixed.rates):
        return spec_type(name, shape, rate, axes)
    values = fixed.get_rates(len(channels)) if channels else fixed.get_rates(1)[:, 0]
    is_free = np.isnan(values)
    free_rate = np.broadcast_to(rate, is_free.size)[is_free.ravel()]
    block = FreeBlock(is_free, spec_type(name, shape, free_rate, build_entry_axes(is_free)))
    return PartlyFixedParameter(name, axes, values, (block,) if is_free.any() else ())


def mask_variable_moves(n_states: int, fixed: FixedValues | None) -> np.ndarray:
    """Return the mask (from, to) of the moves to another state whose probability is not fixed."""
    is_move = ~np.eye(n_states, dtype=bool)
    return is_move & np.isnan(fixed.get_transition()) if fixed else is_move


def build_transition_coefficient_spec(
    column_names: tuple[str, ...], is_variable_move: np.ndarray
) -> ParameterSpec:
    """Return the spec of the log odds ratios (term, from, to), which are 0 except for moves."""
    name, state_axes = (
        "transition_coefficients",
        build_state_axes(len(is_variable_move), "from_state", "to_state"),
    )
    is_free = np.tile(is_variable_move, (len(column_names), 1, 1))
    free_spec = NormalParameter(name, build_entry_axes(is_free), TRANSITION_COEFFICIENT_SD**-2)
    return PartlyFixedParameter(
        name,
        (("transition_term", column_names), *state_axes),
        np.where(is_free, np.nan, 0),
        (FreeBlock(is_free, free_spec),),
    )
