"""The sampler options requested for a fit, and the settings that were used."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

from annotated_types import Ge

from poisson_hmm.limits import MIN_ESS, InputError, validate_integer
from poisson_hmm.model.parameters import Model

SAMPLERS = ("blocked", "single-site")
MARGINALIZED_SAMPLER = "summed-out"  # the sampler of any other model with a chain
IMPORTANCE_SAMPLER = "importance"  # the sampler of the structural model
MAX_CHAINS = 256
MAX_STORED_VALUES = 250_000_000  # float64 values, so 2 GB


@dataclass(frozen=True)
class SamplerOptions:
    """The validated options of `fit` that control the MCMC chains."""

    sampler: str = "blocked"
    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    max_sweeps: int | None = None
    label_moves: bool = True
    start: Model | None = None

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise InputError(f'The sampler is {self.sampler!r}. Give "blocked" or "single-site".')
        vars(self)["chains"] = validate_integer(self.chains, "chains", 1, MAX_CHAINS)
        for name, minimum in ("draws", 1), ("warmup", 0), ("max_sweeps", 1):
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = validate_integer(value, name, minimum)
        self.validate_storage_size(2)

    @property
    def needs_plain_model(self) -> bool:
        return self.sampler != "blocked" or self.start is not None

    def validate_storage_size(self, values_per_draw: int) -> None:
        """Raise `InputError` if `draws` or `warmup` would store over MAX_STORED_VALUES values."""
        max_draws = MAX_STORED_VALUES // (self.chains * values_per_draw)
        validate_integer(self.draws or 1, "draws", 1, max_draws)
        validate_integer(self.warmup or 0, "warmup", 0, max_draws)


def parse_sampler_options(options: Mapping[str, Any]) -> SamplerOptions:
    """Return `SamplerOptions` for `options`. Raise `InputError` for an unknown name."""
    option_names = [field.name for field in fields(SamplerOptions)]
    if unknown_names := options.keys() - option_names:
        raise InputError(
            f"There is no option {min(unknown_names)!r}. "
            f"Those for sampling are {', '.join(option_names)}."
        )
    return SamplerOptions(**options)


@dataclass(frozen=True)
class SamplerSettings:
    """The settings of a completed run, stored in a saved fit.

    Each chain discarded `warmup` sweeps, then kept one sweep in every `thin`. Draws that were
    resampled from importance weights have instead an `effective_size`, and a `target_size` for it.
    """

    sampler: str
    label_moves: bool
    warmup: Annotated[int, Ge(0)]
    thin: Annotated[int, Ge(1)]
    seed: Annotated[int, Ge(0)]
    effective_size: Annotated[float, Ge(0)] | None = None
    target_size: Annotated[int, Ge(0)] = MIN_ESS
