"""Derive new fields of `Counts` from its existing ones: fewer rows, or other values.

Each function takes the fields by name, and returns them with its changes.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from poisson_hmm.data.channels import parse_values
from poisson_hmm.data.columns import POSITIONAL_LOCATION, compute_series_bounds, validate_length
from poisson_hmm.data.covariates import compute_observed_lengths, validate_covariates_present
from poisson_hmm.error_hints import format_option
from poisson_hmm.limits import InputError, validate_integer

Fields = dict[str, Any]
# The fields whose first axis runs over the rows.
_ROW_FIELDS = ("values", "exposure", "lower_bounds", "_channel_values")


def select_rows(fields: Fields, rows: np.ndarray | slice, lengths: np.ndarray) -> Fields:
    """Keep only `rows`, which make series of these `lengths`."""
    arrays = {name: fields[name][rows] for name in _ROW_FIELDS if fields.get(name) is not None}
    return fields | arrays | {"bounds": compute_series_bounds(lengths)}


def select_series(
    fields: Fields, series_indices: np.ndarray, rows: np.ndarray | slice, lengths: np.ndarray
) -> Fields:
    """Keep `rows`, which must be the first `lengths[i]` rows of each `series_indices[i]`."""
    labels, covariates = fields["_labels"], fields["_covariates"]
    return select_rows(fields, rows, lengths) | {
        "notes": (),
        "_labels": None if labels is None else tuple(labels[i] for i in series_indices),
        "_start_coordinates": fields["_start_coordinates"][series_indices],
        "_covariates": None if covariates is None else covariates.select_series(series_indices),
    }


def select_channel(fields: Fields, name: str, values: np.ndarray) -> Fields:
    """Keep one channel as ordinary counts. Lower bounds on a sum of channels do not apply to it."""
    return fields | {
        "values": values.copy(),
        "lower_bounds": None if fields["_channels"] else fields["lower_bounds"],
        "names": replace(fields["names"], count=name),
        "_channels": None,
        "_channel_values": None,
    }


def replace_values(fields: Fields, values: Any) -> Fields:
    """Validate `values` and put them in place of the counts, under the same channel names."""
    changes: Fields = {"_channels": None, "_channel_values": None}
    changes |= parse_values(values, POSITIONAL_LOCATION)
    counts = changes["values"]
    validate_length(counts, "values", len(fields["values"]))
    if (covariates := fields["_covariates"]) is not None:
        table = covariates.get_past_table(np.diff(fields["bounds"]))
        validate_covariates_present(table, counts, POSITIONAL_LOCATION)
    if fields["lower_bounds"] is not None:
        changes["lower_bounds"] = np.where(np.isnan(counts), fields["lower_bounds"], np.nan)
    if len(changes["_channels"] or ()) == len(fields["_channels"] or ()):
        changes["_channels"] = fields["_channels"]
    return fields | changes


def mask_incomplete_rows(fields: Fields, incomplete: Any, is_continuation: bool) -> Fields:
    """Move the last `incomplete` steps of each series to `lower_bounds`.

    The steps are counted back from the series' last reported count. Unless the rows continue
    earlier counts (`is_continuation`), raise InputError if none is complete.
    """
    if not (n_steps := validate_integer(incomplete, "incomplete", 0)):
        return fields
    values, bounds = fields["values"], fields["bounds"]
    starts = bounds[:-1] + compute_observed_lengths(values, bounds) - min(n_steps, len(values))
    is_incomplete = np.arange(len(values)) >= np.repeat(starts, np.diff(bounds))
    if not is_continuation and np.isnan(values[~is_incomplete]).all():
        raise InputError(
            f"{format_option('incomplete', n_steps)} leaves no complete count. Give a smaller one."
        )
    subject = "The last count is" if n_steps == 1 else f"The last {n_steps:,} counts are"
    scope = " in each series" if len(bounds) > 2 else ""
    changes = {
        "values": np.where(is_incomplete, np.nan, values),
        "lower_bounds": np.where(is_incomplete, values, np.nan),
        "notes": (*fields["notes"], f"{subject} incomplete{scope}, and fitted as missing."),
    }
    if (channel_values := fields.get("_channel_values")) is not None:
        changes["_channel_values"] = np.where(is_incomplete[:, None], np.nan, channel_values)
    return fields | changes
