"""The file format of a saved fit: a NumPy archive of plain arrays, with no pickle.

Every released format must remain readable. To change the format, increment FORMAT_VERSION, add a
migration, and add a fixture to `tests/fixtures/`.
"""

import json
import tempfile
import zipfile
import zlib
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from annotated_types import Interval, Predicate

from poisson_hmm.data.counts import Counts
from poisson_hmm.io.counts_format import from_arrays, to_arrays
from poisson_hmm.io.schema_validation import validate_json
from poisson_hmm.limits import MAX_COUNT, MAX_TERMS, InputError, validate_integer
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import get_axes_shape
from poisson_hmm.model.prior import Prior, compute_event_weighted_rate
from poisson_hmm.model.sampler_options import SamplerSettings
from poisson_hmm.model.spec import ModelSpec, build_plain_spec, get_channel_names

FORMAT_VERSION = 3
_VERSION_KEY = "poisson_hmm_format"
_OPTIONAL_SETTINGS = ("effective_size", "target_size")  # only the structural model uses them
# Fields of the model spec that a file of format 2 may omit. Those from `working_days` on
# came with format 3.
_OPTIONAL_SPEC_FIELDS = (
    "learns_start",
    "dates",
    "weekday",
    "month_lengths",
    "held",
    "working_days",
    "events",
    "structure",
    "is_calm",
    "values_checksum",
    "channels",
    "transition_terms",
    "fixed",
)
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    OSError,
    RuntimeError,
    OverflowError,
)

Arrays = dict[str, np.ndarray]
_Count = Annotated[float, Interval(ge=0, le=MAX_COUNT), Predicate(float.is_integer)]


class FitFields(NamedTuple):
    """The fields of a `Fit`, under the same names and in the same order."""

    counts: Counts
    spec: ModelSpec
    prior: Prior
    settings: SamplerSettings
    as_sampled: Draws
    spikes: dict[int, float]


def _is_fit_archive(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return f"{_VERSION_KEY}.npy" in archive.namelist()


def _encode_json(value: Any) -> np.ndarray:
    return np.array(json.dumps(value))


def write_fit_archive(path: str | PathLike[str], fit: FitFields) -> None:
    """Write `fit` to `path` atomically. Only a saved fit or an empty file is overwritten."""
    path = Path(path).resolve()
    if path.exists() and path.stat().st_size and not _is_fit_archive(path):
        raise InputError(
            f"{path} exists and is not a saved fit. Choose another name, or remove it."
        )
    arrays = {
        _VERSION_KEY: np.array(FORMAT_VERSION),
        "settings": _encode_json(asdict(fit.settings)),
        "form": _encode_json(asdict(fit.spec)),
        "spikes": _encode_json(list(fit.spikes.items())),
    }
    arrays |= {f"counts/{name}": array for name, array in to_arrays(fit.counts).items()}
    arrays |= {f"prior/{name}": np.asarray(array) for name, array in vars(fit.prior).items()}
    for parameter_spec in fit.spec.build_parameter_specs(fit.prior):
        arrays[f"draws/{parameter_spec.name}"] = vars(fit.as_sampled)[parameter_spec.name]
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as directory:
        np.savez(Path(directory, "fit.npz"), allow_pickle=False, **arrays)
        Path(directory, "fit.npz").replace(path)


def _select_group(arrays: Arrays, prefix: str) -> dict[str, Any]:
    """Return the arrays whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _parse_counts_and_prior(arrays: Arrays) -> tuple[Counts, Prior]:
    return from_arrays(_select_group(arrays, "counts/")), Prior(**_select_group(arrays, "prior/"))


def _migrate_format_1(arrays: Arrays) -> Arrays:
    """Return `arrays` in format 2. Format 1 has only the plain model, and no `follows_data`."""
    counts, prior = _parse_counts_and_prior(arrays)
    means = prior.gamma_shape / prior.gamma_rate
    return arrays | {
        "form": _encode_json(asdict(build_plain_spec(counts, prior.n_states))),
        "spikes": _encode_json([]),
        "prior/follows_data": np.array(
            np.allclose(means, compute_event_weighted_rate(counts), rtol=1e-9, atol=0)
        ),
        "draws/rates": arrays["rates"],
        "draws/transition": arrays["transition"],
    }


def _parse_spec(text: str, counts: Counts, prior: Prior) -> ModelSpec:
    """Return the model spec in the JSON `text`, checked against `counts` and `prior`."""
    spec: ModelSpec = validate_json(text, ModelSpec, "form", _OPTIONAL_SPEC_FIELDS)
    baseline, held = spec.baseline, spec.baseline.held
    if spec.n_states != prior.n_states:
        raise ValueError(f"`prior.n_states` is {prior.n_states}; expected {spec.n_states}")
    if len(baseline.column_names) > MAX_TERMS:
        raise ValueError(
            f"the baseline has {len(baseline.column_names)} terms; the limit is {MAX_TERMS}"
        )
    if held and not len(held.values) == len(held.errors) == len(baseline.series):
        raise ValueError(f"`form.baseline.held` does not match the {len(baseline.series)} series")
    for event in baseline.events:
        is_in_span = (
            0
            <= event.start
            < (baseline.span if event.stop is None else event.stop)
            <= baseline.span
        )
        if not is_in_span or event.series not in (None, *counts.labels):
            raise ValueError(f"`form.baseline.events` has the {event.name}, outside the counts")
    if structure := spec.structure:
        if baseline.span != counts.time_indices.max() + 1 or not structure.intercept_prior[1] > 0:
            raise ValueError("`form` has a span that the counts lack, or an intercept sd of 0")
        sizes = (
            sum(x.size for x in structure.build_parameter_specs(baseline)),
            len(baseline.column_names) + 1,
        )
        if (len(structure.theta), len(structure.coefficients)) != sizes:
            raise ValueError(f"`form.structure` does not have {sizes[0]} and {sizes[1]} parameters")
    if spec.channels != get_channel_names(counts):
        raise ValueError("`form.channels` does not match the channels of the counts")
    for terms in filter(None, (baseline, spec.transition_terms)):
        terms.build_terms(counts)  # raises if `counts` lacks the clock, a covariate or a series
    return spec


def _parse_draws(saved: Arrays, spec: ModelSpec, prior: Prior) -> Draws:
    """Return the draws, with shapes and supports validated: the kernels do not check bounds."""
    sample_shape, arrays = saved[spec.rate_name].shape[:2], {}
    for parameter_spec in spec.build_parameter_specs(prior):
        name, shape = parameter_spec.name, (*sample_shape, *get_axes_shape(parameter_spec.axes))
        array = arrays[name] = np.ascontiguousarray(saved[name], float)
        if len(sample_shape) < 2 or 0 in sample_shape or array.shape != shape:
            raise ValueError(f"`draws/{name}` has the wrong shape, {array.shape}")
        if not (np.isfinite(array).all() and parameter_spec.is_in_support(array)):
            raise ValueError(f"`draws/{name}` has values outside its support")
    return spec.build_draws(prior, arrays)


def _parse_fit(arrays: Arrays) -> FitFields:
    """Return the validated fields of a fit from `arrays` in the current format."""
    counts, prior = _parse_counts_and_prior(arrays)
    spec = _parse_spec(str(arrays["form"]), counts, prior)
    settings = validate_json(
        str(arrays["settings"]), SamplerSettings, "settings", _OPTIONAL_SETTINGS
    )
    spikes = dict(validate_json(str(arrays["spikes"]), list[tuple[int, _Count]], "spikes"))
    for row in spikes:
        validate_integer(row, "a row in `spikes`", 0, len(counts) - 1)
    draws = _parse_draws(_select_group(arrays, "draws/"), spec, prior)
    return FitFields(counts, spec, prior, settings, draws, spikes)


def read_fit_archive(path: str | PathLike[str]) -> FitFields:
    """Return the fields of the fit saved at `path`. Raise `InputError` if the file is invalid."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved fit.")
    try:
        if not _is_fit_archive(Path(path)):
            raise ValueError(f"it is not a complete ZIP archive with the entry `{_VERSION_KEY}`")
        with np.load(path, allow_pickle=False) as archive:
            version = int(archive[_VERSION_KEY])
            if version <= FORMAT_VERSION:
                arrays = dict(archive)
                return _parse_fit(_migrate_format_1(arrays) if version == 1 else arrays)
    except _CORRUPTION_ERRORS as error:
        reason = str(error).removesuffix(".")
        raise InputError(
            f"{path} is damaged, or is not a saved fit: {reason}. Restore it, or fit again."
        ) from error
    raise InputError(
        f"{path} has format {version}, and this release reads up to format {FORMAT_VERSION}. "
        "Upgrade poisson-hmm to open it."
    )
