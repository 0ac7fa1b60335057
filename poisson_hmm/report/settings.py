"""The settings of an analysis, from a TOML file or a notebook's parameters."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import PlainValidator, SkipValidation, StrictBool

from poisson_hmm.analysis.selection import DEFAULT_STATES
from poisson_hmm.data.counts import Counts
from poisson_hmm.io.schema_validation import validate_python
from poisson_hmm.limits import InputError, parse_state_counts, validate_integer, validate_n_states
from poisson_hmm.model.options import MODEL_OPTIONS, PLAIN_OPTIONS, split_model_options
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import SamplerOptions

_SETTING_NAMES = ("states", "horizon", *MODEL_OPTIONS, "details", "reruns", "prior", "sampling")
_Settings = dict[Literal[_SETTING_NAMES], Any]  # type: ignore[valid-type]
_SharedPrior = dict[Literal["shape", "mean_rate", "stay", "leave"], Any]
_FullPrior = dict[Literal["gamma_shape", "gamma_rate", "concentration", "initial"], Any]
_Sampling = dict[Literal["sampler", "chains", "draws", "warmup", "max_sweeps"], Any]
_StateCountKey = Annotated[int, PlainValidator(lambda key: validate_n_states(int(key)))]
_Reruns = Annotated[int, PlainValidator(lambda value: validate_integer(value, "reruns", 2, 10_000))]


@dataclass(frozen=True)
class StudyOptions:
    """Validated settings. `docs/your-data.md` describes each."""

    states: Annotated[tuple[int, ...], PlainValidator(parse_state_counts)] = DEFAULT_STATES
    horizon: SkipValidation[int | None] = None  # its limit depends on the counts
    model: dict[str, Any] = field(default_factory=dict)  # the MODEL_OPTIONS that are set
    details: StrictBool = False
    reruns: _Reruns = 100
    shared_prior: dict[str, Any] = field(default_factory=dict)  # the table [prior]
    full_priors: dict[int, dict[str, Any]] = field(default_factory=dict)  # [prior.2], and so on
    sampling: dict[str, Any] = field(default_factory=dict)

    def build_prior(self, counts: Counts, n_states: int, base: Prior | None = None) -> Prior:
        """Return the prior for `n_states`: `base` or the default, with the settings' overrides."""
        if base is None or self.shared_prior:
            base = Prior.default(counts, n_states, **self.shared_prior)
        overrides = self.full_priors.get(n_states, {})
        follows_data = base.follows_data and not overrides.keys() & {"gamma_shape", "gamma_rate"}
        prior = Prior(**base.arrays | overrides, follows_data=follows_data)
        if prior.n_states != n_states:
            raise InputError(f"[prior.{n_states}] has {prior.n_states} states. Give it {n_states}.")
        return prior


def parse_options(settings: Mapping[str, Any]) -> StudyOptions:
    """Return `settings` with every key validated, and every value that is independent of data."""
    values = validate_python(settings, _Settings, "settings")
    prior = validate_python(values.pop("prior", {}), dict[Any, Any], "prior")
    numbered = {key: prior.pop(key) for key in list(prior) if str(key).isdigit()}
    model = {name: values.pop(name) for name in MODEL_OPTIONS if name in values}
    split_model_options(model)
    values |= {
        # A table such as [prior.2] applies only to the plain model.
        "model": PLAIN_OPTIONS | model if numbered else model,
        "shared_prior": validate_python(prior, _SharedPrior, "prior"),
        "full_priors": validate_python(numbered, dict[_StateCountKey, _FullPrior], "prior"),
        "sampling": validate_python(values.get("sampling", {}), _Sampling, "sampling"),
    }
    options: StudyOptions = validate_python(values, StudyOptions, "settings")
    # The constructors validate the remaining values, before any counts are read.
    for n_states in (1, *options.full_priors):
        options.build_prior(Counts([1]), n_states)
    SamplerOptions(**options.sampling)
    return options


def read_settings(source: str | PathLike[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the validated settings in the TOML file `source`, or a copy of a mapping."""
    if source is None or isinstance(source, Mapping):
        return dict(source or {})
    try:
        settings = tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
        parse_options(settings)
    except OSError as error:
        raise InputError(f"{source} cannot be read ({error.strerror}). Check the path.") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    return settings
