"""Model specification: an emission family, a latent chain, a number of states and a baseline."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import listed
from poisson_hmm.limits import InputError, validate_n_states
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.chains import CHAINS, LatentChain
from poisson_hmm.model.compatibility import validate_chain_features, validate_fixed_values
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.emissions import FAMILIES, EmissionFamily, binomial
from poisson_hmm.model.fixed_values import FixedValues
from poisson_hmm.model.label_symmetry import LabelSymmetry
from poisson_hmm.model.markov_parameters import (
    build_rate_spec,
    build_transition_coefficient_spec,
    mask_variable_moves,
)
from poisson_hmm.model.parameter_specs import (
    DirichletParameter,
    ParameterSpec,
    build_state_axes,
)
from poisson_hmm.model.partly_fixed import PartlyFixedParameter
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.structure import Structure, compute_intercept_prior
from poisson_hmm.model.terms import Covariate

MODEL_KINDS = ("steady", "trend", "drift", "changes", "regimes")
MAX_ALIGNMENT_ROUNDS = 5


def validate_choice(name: str, value: Any, choices: dict[str, Any]) -> str:
    """Return `value` if it is a key of `choices`. Otherwise raise InputError naming `name`."""
    if not isinstance(value, str) or value not in choices:
        quoted = ", ".join(f'"{choice}"' for choice in choices)
        raise InputError(f"The {name} is {value!r}. Give one of {quoted}.")
    return value


@dataclass(frozen=True)
class ModelSpec:
    """A model's structure, without parameter values. Equal specs denote the same model.

    With `learns_start`, a Markov chain's initial distribution is a parameter instead of being fixed
    by the prior. Only the structural chain has a `structure`. `channels` names the counts that
    share the state, if there are several. `transition_terms` has the covariates and cycles on which
    the transition probabilities depend.
    """

    n_states: int = 1
    family: str = "poisson"
    chain: str = "markov"
    baseline: Baseline = field(default_factory=Baseline)
    learns_start: bool = False
    structure: Structure | None = None
    channels: tuple[str, ...] = ()
    transition_terms: Baseline | None = None
    fixed: FixedValues | None = None

    def __post_init__(self) -> None:
        validate_choice("family", self.family, FAMILIES)
        validate_choice("chain", self.chain, CHAINS)
        if validate_n_states(self.n_states) > 1 and not self.latent_chain.has_states:
            raise InputError(
                f"A {self.latent_chain.format_name(1)} has no states. "
                f"Leave out the number of states, which is {self.n_states}."
            )
        if (self.chain == "structural") != (self.structure is not None):
            raise InputError(
                f"The parameters of a structural model cannot be given: use "
                f"fit(counts, {format_option('chain', 'structural')})."
            )
        # Normalize, so that equivalent specs are equal after `chain` or `n_states` is replaced.
        is_start_free = self.has_regimes and not (self.fixed and self.fixed.initial)
        vars(self)["learns_start"] = bool(self.learns_start) and is_start_free
        if self.n_states == 1:
            vars(self)["transition_terms"] = None
        validate_chain_features(
            self.chain, self.family, self.channels, self.transition_terms, self.fixed
        )
        if self.fixed:
            validate_fixed_values(
                self.fixed,
                self.n_states,
                self.n_channels,
                self.is_binomial,
                bool(self.transition_terms),
            )

    @property
    def emission_family(self) -> EmissionFamily:
        """The implementation of `family`."""
        return FAMILIES[self.family]

    @property
    def latent_chain(self) -> LatentChain:
        """The definition of `chain`."""
        return CHAINS[self.chain]

    @property
    def is_conjugate(self) -> bool:
        """Whether this is the Poisson hidden Markov model, with any number of channels."""
        is_poisson_markov = self.family == "poisson" and self.chain == "markov"
        has_other_terms = self.learns_start or self.transition_terms or self.fixed
        return is_poisson_markov and self.baseline.is_flat and not has_other_terms

    @cached_property
    def is_plain(self) -> bool:
        """Whether this is the conjugate model of one channel, which has kernels of its own."""
        return self.is_conjugate and not self.channels

    @property
    def is_binomial(self) -> bool:
        return self.family == "binomial"

    @property
    def n_channels(self) -> int:
        return len(self.channels) or 1

    @property
    def rate_name(self) -> str:
        """The name in `Draws` of the rates that are parameters."""
        return "channel_rates" if self.channels else "rates"

    @property
    def covariates(self) -> tuple[Covariate, ...]:
        """The covariates of the baseline, and then those of the transitions."""
        terms = self.transition_terms
        return self.baseline.covariates + (terms.covariates if terms else ())

    @property
    def label_symmetry(self) -> LabelSymmetry:
        """The permutations of recurrent states that leave the model unchanged."""
        return LabelSymmetry.from_fixed_values(self.n_states, self.fixed, self.n_channels)

    @property
    def has_one_rate(self) -> bool:
        return self.n_states == 1 and self.latent_chain.has_states

    @property
    def has_memory(self) -> bool:
        """Whether the latent rates at consecutive times are dependent."""
        if self.structure:
            return self.structure.has_drift or bool(self.baseline.steps)
        return self.latent_chain.kind is not None and not self.has_one_rate

    @property
    def has_regimes(self) -> bool:
        """Whether the states are persistent and recurrent."""
        return self.has_memory and self.latent_chain.is_recurrent

    @property
    def n_changes(self) -> int:
        """The number of change points."""
        return self.n_states - 1 if self.latent_chain.has_changes else 0

    @property
    def kind(self) -> str:
        """One of MODEL_KINDS."""
        if self.structure and self.has_memory:
            return "changes" if self.baseline.steps else "drift"
        if self.latent_chain.kind and self.has_memory:
            return self.latent_chain.kind
        return "trend" if self.baseline.trend else "steady"

    @property
    def name(self) -> str:
        """The model's name in words, as shown in tables and reports."""
        parts = self.baseline.term_descriptions
        if self.has_one_rate:
            name = "one Poisson rate" if self.family == "poisson" else self.emission_family.NAME
        else:
            name = self.latent_chain.format_name(self.n_states)
            if self.structure and self.structure.has_drift:
                parts = ["a drift", *parts]
            if self.learns_start:
                parts = [*parts, "a learned start"]
            if self.family != "poisson":
                parts = [f"{self.emission_family.NAME} counts", *parts]
        if self.fixed:
            parts = [*parts, "fixed parameters"]
        if self.transition_terms:
            parts = [
                *parts,
                f"switching driven by {listed(self.transition_terms.term_descriptions)}",
            ]
        return f"{name} with {listed(parts)}" if parts else name

    @cached_property
    def n_parameters(self) -> int:
        """The number of free parameters, counting the time of each change or event as one."""
        placeholder_prior = Prior.default([1], self.n_states)
        n_sampled = sum(
            parameter_spec.size for parameter_spec in self.build_parameter_specs(placeholder_prior)
        )
        n_fixed_levels = len(self.baseline.series) - 1 if self.baseline.held else 0
        return n_sampled + n_fixed_levels + self.n_changes + len(self.baseline.events)

    def get_structure(self) -> Structure:
        """Return the latent components of a structural model."""
        assert self.structure is not None
        return self.structure

    def require_states(self) -> None:
        """Raise InputError unless the latent chain has discrete states."""
        if not self.latent_chain.has_states:
            raise InputError(
                f"A {self.latent_chain.format_name(1)} has no states: see its expected() and "
                "departures()."
            )

    def build_parameter_specs(self, prior: Prior) -> tuple[ParameterSpec, ...]:
        """Return the spec of each parameter array in this model's draws, under `prior`."""
        state_axes = build_state_axes(self.n_states, "state")
        initial_spec = DirichletParameter("initial", np.ones(self.n_states), state_axes)
        return (
            build_rate_spec(prior, self.channels, self.fixed, self.is_binomial),
            *self._build_chain_specs(prior),
            *([initial_spec] if self.learns_start else []),
            *filter(None, [self.emission_family.PARAMETER_SPEC]),
            *(self.structure.build_parameter_specs(self.baseline) if self.structure else ()),
            *self.baseline.parameter_specs,
        )

    def _build_chain_specs(self, prior: Prior) -> list[ParameterSpec]:
        """Return the specs of the chain's parameters, with any fixed values and coefficients."""
        specs: list[Any] = list(self.latent_chain.build_parameter_specs(prior))
        if self.fixed and self.fixed.transition:
            specs = [PartlyFixedParameter.from_dirichlet(specs[0], self.fixed.get_transition())]
        if self.transition_terms:
            moves = mask_variable_moves(self.n_states, self.fixed)
            specs.append(
                build_transition_coefficient_spec(self.transition_terms.column_names, moves)
            )
        return specs

    def get_initial_distribution(self, prior: Prior) -> np.ndarray:
        """Return the distribution of a Markov chain's first state, unless it is learned."""
        return self.fixed.get_initial() if self.fixed and self.fixed.initial else prior.initial

    def build_draws(self, prior: Prior, arrays: dict[str, np.ndarray]) -> Draws:
        """Return `arrays` as `Draws`, adding the channels' total rates and a fixed `initial`."""
        if self.channels:
            arrays = arrays | {"rates": arrays["channel_rates"].sum(axis=-1)}
        if "transition" in arrays and not self.learns_start:
            initial = self.get_initial_distribution(prior)
            arrays = arrays | {"initial": np.broadcast_to(initial, arrays["rates"].shape)}
        return Draws(**arrays)

    def to_emission_arguments(
        self, rates: np.ndarray, draws: Draws, log_scale: np.ndarray, exposure: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        """Return the `mean` and the `emission_parameter` of the family's functions.

        `rates` has shape (draw, time) or (draw, component, time). `log_scale` (draw, time) is the
        baseline's log multiplier, which includes the `exposure` (time,).
        """
        log_scale = log_scale[:, None] if rates.ndim == 3 else log_scale
        if not self.is_binomial:
            return rates * np.exp(log_scale), self.get_emission_parameter(draws, rates.ndim)
        assert exposure is not None
        trials = exposure.reshape(*[1] * (rates.ndim - 1), -1)
        return binomial.compute_means(rates, log_scale, trials), trials

    def get_emission_parameter(self, draws: Draws, n_axes: int = 1) -> np.ndarray | None:
        """Return the emission parameter of a flat sample, or None if the family has none.

        The result has `n_axes` axes and shape (draw, 1, ...), for broadcasting.
        """
        parameter_spec = self.emission_family.PARAMETER_SPEC
        return (
            vars(draws)[parameter_spec.name].reshape(-1, *[1] * (n_axes - 1))
            if parameter_spec
            else None
        )

    def find_state_order(self, draws: Draws, reference: np.ndarray | None = None) -> np.ndarray:
        """Return the order of each draw's states: by rate, as far as the fixed values allow.

        If `reference` (state, channel) is given, the states are matched to its rows instead.
        """
        if reference is None:
            return self.label_symmetry.find_ascending_order(draws.rates)
        return self.label_symmetry.find_nearest_order(draws.channel_rates, reference)

    def order_states(self, draws: Draws, reference: np.ndarray | None = None) -> Draws:
        """Return `draws` in the order of `find_state_order`. Segments stay in time order."""
        if not self.latent_chain.is_recurrent:
            return draws
        return draws.permute_states(self.find_state_order(draws, reference))

    def align_states(self, sample: Draws) -> Draws:
        """Return the posterior `sample` with labels that mean the same state in every draw.

        States with different channel rates may have the same total, so sorting each draw would mix
        them. They are matched to the mean instead, whose states are in order of total rate.
        """
        if not self.channels:
            return self.order_states(sample)
        subsample = sample.select_draws(1000)
        centre = subsample[-1:]
        for _ in range(MAX_ALIGNMENT_ROUNDS):
            centre = self.order_states(subsample, centre.channel_rates[0]).mean()
        return self.order_states(sample, self.order_states(centre).channel_rates[0])

    def replace_rate_prior(self, counts: Counts, prior: Prior) -> ModelSpec:
        """Return a copy whose structure, if any, takes its intercept's prior from `prior`."""
        if self.structure is None:
            return self
        intercept_prior = compute_intercept_prior(counts, prior)
        return replace(self, structure=replace(self.structure, intercept_prior=intercept_prior))

    def to_noise_only_spec(self) -> ModelSpec:
        """Return the one-state negative binomial model with the same baseline.

        Overdispersion absorbs the variance that a latent chain would explain. This is a safe
        initial model, because it cannot mistake noise for harmonics or states. Binomial counts keep
        their family.
        """
        family = "binomial" if self.is_binomial else "negative-binomial"
        return ModelSpec(1, family, "markov", self.baseline, channels=self.channels)

    def replace_baseline_fields(self, **changes: Any) -> ModelSpec:
        """Return a copy whose baseline has the fields in `changes` replaced."""
        return replace(self, baseline=replace(self.baseline, **changes))


def name_channels_by_position(n_channels: int) -> tuple[str, ...]:
    """Return the names of the channels of an array: "1", "2" and so on."""
    return tuple(str(number) for number in range(1, n_channels + 1))


def get_channel_names(counts: Counts) -> tuple[str, ...]:
    """Return the `channels` of a spec for `counts`, which is empty for ordinary counts."""
    return counts.channels if counts.n_channels > 1 else ()


def build_plain_spec(counts: Counts, n_states: int) -> ModelSpec:
    """Return the spec of the conjugate Poisson hidden Markov model for `counts`."""
    return ModelSpec(
        n_states, baseline=Baseline.build_flat(counts), channels=get_channel_names(counts)
    )
