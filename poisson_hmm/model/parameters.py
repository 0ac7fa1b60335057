"""A model with one fixed set of parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from poisson_hmm.limits import InputError
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import get_axes_shape
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.spec import ModelSpec, name_channels_by_position
from poisson_hmm.model.terms import Covariate
from poisson_hmm.model.validation import validate_array, validate_probabilities

_PROBABILITY_PARAMETERS = ("transition", "initial", "shares")


def _split_channel_names(rates: Any) -> tuple[Any, tuple[str, ...]]:
    """Return `rates`, as a vector if it has one column, and the names of any channels."""
    try:
        array = np.array(rates, dtype=float)
    except TypeError, ValueError:
        return rates, ()  # `validate_array` explains what is wrong
    if array.ndim != 2 or array.shape[1] < 2:
        return (array[:, 0] if array.shape[1:] == (1,) else rates), ()
    if isinstance(rates, pd.DataFrame):
        return array, tuple(map(str, rates.columns))
    return array, name_channels_by_position(array.shape[1])


def _validate_coefficients(by_covariate: Any, n_states: int) -> np.ndarray:
    """Return the argument `transition_coefficients` as a read-only array (term, from, to)."""
    try:
        array = np.array(list(by_covariate.values()), dtype=float)
    except AttributeError, TypeError, ValueError:
        array = np.empty(0)
    has_shape = array.shape[1:] == (n_states, n_states)
    if not (has_shape and np.isfinite(array).all() and not array.diagonal(0, 1, 2).any()):
        raise InputError(
            f"transition_coefficients is {by_covariate!r:.80}. Give a dictionary from each "
            f"covariate's name to a finite {n_states} by {n_states} matrix with a zero diagonal."
        )
    array.flags.writeable = False
    return array


class Model:
    """An immutable model with fixed parameter values, each exposed as an attribute.

    `rates` has shape (K,), `transition` (from, to), and `initial`, the distribution of the first
    state, (K,). Another `family` or `chain` takes its parameters by keyword: `extra_noise`,
    `extra_variance`, `zero_share`, `shares`, or `drift_sd` and `persistence`.

    For channels, `rates` has shape (K, channel), and a DataFrame names them by its columns.
    `transition_coefficients` maps a covariate's name to its log odds ratios B (from, to), with a
    zero diagonal: the move into time t has odds `transition * exp(covariate[t] * B)`.
    """

    _spec: ModelSpec
    rates: np.ndarray

    def __init__(
        self,
        rates: Any,
        transition: Any = None,
        initial: Any = None,
        *,
        family: str = "poisson",
        chain: str = "markov",
        transition_coefficients: Mapping[str, Any] | None = None,
        **other_parameters: Any,
    ) -> None:
        rates, channels = _split_channel_names(rates)
        n_states = len(rates) if channels else len(validate_array(rates, "rates", None))
        spec = ModelSpec(n_states, family, chain, channels=channels)
        parameter_specs = {
            parameter_spec.name.removeprefix("channel_"): parameter_spec
            for parameter_spec in spec.build_parameter_specs(Prior.default([1], spec.n_states))
        }
        shapes = {
            name: get_axes_shape(parameter_spec.axes)
            for name, parameter_spec in parameter_specs.items()
        }
        shapes |= {"initial": (n_states,)} if "transition" in shapes else {}
        values = {"rates": rates, "transition": transition, "initial": initial, **other_parameters}
        values = {name: value for name, value in values.items() if value is not None}
        if values.keys() != shapes.keys():
            raise InputError(
                f"The parameters given are {', '.join(values)}. "
                f"Give exactly those of this model: {', '.join(shapes)}."
            )
        for name, shape in shapes.items():
            validate = validate_probabilities if name in _PROBABILITY_PARAMETERS else validate_array
            value = validate(values[name], name, shape or (1,)).reshape(shape)
            if name == "rates" and spec.is_binomial:
                if value.max() > 1:
                    raise InputError(f"rates has {value.max():g}. Give probabilities from 0 to 1.")
            elif name in parameter_specs and not parameter_specs[name].is_in_support(value):
                raise InputError(f"{name} is {value}. Give a number from 0 to less than 1.")
            vars(self)[name] = value
        if transition_coefficients is not None:
            coefficients = _validate_coefficients(transition_coefficients, n_states)
            covariates = tuple(Covariate(str(name)) for name in transition_coefficients)
            spec = replace(spec, transition_terms=Baseline(covariates=covariates))
            vars(self)["transition_coefficients"] = coefficients
        vars(self)["_spec"] = spec

    @classmethod
    def from_draws(cls, spec: ModelSpec, draws: Draws) -> Model:
        """Return the model at the first of `draws`, without validation."""
        model = cls.__new__(cls)
        vars(model).update(vars(draws[0]), _spec=spec)
        vars(model)["rates"] = vars(model).pop(spec.rate_name)
        return model

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> np.ndarray: ...

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Cannot set {name}: a Model is immutable. Construct a new Model.")

    def __repr__(self) -> str:
        parts = (f"{name}={array.tolist()}" for name, array in self._get_arrays().items())
        return f"<{self.spec.name}: {', '.join(parts)}>"

    @property
    def spec(self) -> ModelSpec:
        return self._spec

    @property
    def n_states(self) -> int:
        return len(self.rates)

    @property
    def draws(self) -> Draws:
        """The parameters as a flat sample of size 1."""
        arrays = {name: array[None] for name, array in self._get_arrays().items()}
        if self.spec.channels:
            arrays |= {"channel_rates": arrays["rates"], "rates": arrays["rates"].sum(axis=-1)}
        return Draws(**arrays)

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.array(value) for name, value in vars(self).items() if name != "_spec"}

    def select_draws(self, max_draws: int) -> Draws:
        """Return `draws`. Implements `ParameterSource`."""
        return self.draws


@runtime_checkable
class ParameterSource(Protocol):
    """A source of parameter draws: a `Model` or a `Fit`."""

    @property
    def spec(self) -> ModelSpec: ...

    def select_draws(self, max_draws: int) -> Draws:
        """Return a flat sample of at most `max_draws` draws, with the states ordered."""


def validate_parameter_source(model: Any) -> ParameterSource:
    """Return `model` if it is a Model or a Fit. Otherwise raise InputError."""
    if not isinstance(model, Model | ParameterSource):
        raise InputError(
            f"The model is a {type(model).__name__}. Give a Model(rates, transition, initial), "
            "or a fit."
        )
    return model


def to_fixed_model(model: Any) -> Model:
    """Return a Model unchanged, or the Model at the posterior mean of a Fit."""
    if isinstance(model, Model):
        return model
    return Model.from_draws(validate_parameter_source(model).spec, model.select_draws(1000).mean())
