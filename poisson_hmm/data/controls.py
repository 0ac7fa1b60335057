"""Split counts into one treated series and its controls, which become its covariates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts, get_exposure, replace_fields
from poisson_hmm.data.covariates import Covariates
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.limits import InputError

PSEUDO_COUNT = 0.5  # keeps the log of a control finite


class Treatment(NamedTuple):
    """The sum of the series or channels named `treated`, as `counts` of one series.

    `log_controls` has the log rate of each control at the rows of `counts`, and NaN where missing.
    """

    counts: Counts
    treated: tuple[str, ...]
    log_controls: pd.DataFrame


def _split_members(counts: Counts) -> dict[str, Counts]:
    """Return each series or each channel of `counts` by name."""
    if counts.n_channels == 1:
        return {label: counts.select_series(i) for i, label in enumerate(counts.labels)}
    if counts.n_series > 1:
        raise InputError(
            f"The counts have {counts.n_series:,} series and {counts.n_channels} count columns. "
            f"Give one column as {format_option('count')}, or keep one series."
        )
    return {name: counts.select_channel(i) for i, name in enumerate(counts.channels)}


def _match_names(names: Sequence[str], available: list[str], option: str) -> list[str]:
    """Return the distinct entries of `available` that `names` match, ignoring case if need be."""
    by_name = {name.casefold(): name for name in available} | {name: name for name in available}
    matches = [by_name.get(name, by_name.get(name.casefold())) for name in names]
    if None in matches:
        choices = f"They have {format_quoted_list(available)}."
        if len(available) == 1:
            choices = (
                f"They have one series. Read the others too, with {format_option('series')} or as "
                f"further columns in {format_option('count')}."
            )
        raise InputError(
            f'{format_option(option)} names "{names[matches.index(None)]}", which is not a series '
            f"of the counts. {choices}"
        )
    return list(dict.fromkeys(map(str, matches)))


def _resolve_roles(
    available: list[str], treated: Sequence[str], controls: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the names of the treated series, by default all but the controls, and the controls."""
    treated = _match_names(treated, available, "treated")
    controls = _match_names(controls, available, "controls")
    if len(available) > 1 and not (treated or controls):
        raise InputError(
            f"The counts have the series {format_quoted_list(available)}. Name those that the "
            f"intervention left alone as {format_option('controls')}, or those to add up and "
            f"measure as {format_option('treated')}."
        )
    if overlap := set(treated) & set(controls):
        raise InputError(f'"{min(overlap)}" is both treated and a control. Give it one role.')
    treated = treated or [name for name in available if name not in controls]
    if not treated:
        raise InputError(
            f"{format_option('controls')} names every series. Leave out the one that was treated."
        )
    return treated, controls


def _align_column(member: Counts, column: np.ndarray, index: pd.Index) -> np.ndarray:
    """Return `column`, which has the rows of `member`, at the times in `index`."""
    return pd.Series(column, member.index).reindex(index).to_numpy()


def _sum_members(members: dict[str, Counts], is_exposure_shared: bool) -> Counts:
    """Return the sum of `members` at the times of the first, missing where any is missing."""
    (first_name, first), *others = members.items()
    values, exposure = first.values, first.exposure
    for name, member in others:
        values = values + _align_column(member, member.values, first.index)
        if exposure is not None and not is_exposure_shared:
            exposure = exposure + np.nan_to_num(
                _align_column(member, get_exposure(member), first.index)
            )
        if (own := member.covariates) is not None and not own.equals(first.covariates):
            raise InputError(
                f'The covariates of "{name}" differ from those of "{first_name}", so the two '
                f"cannot be added up. Give one as {format_option('treated')}."
            )
    return replace_fields(first, values=values, exposure=exposure, lower_bounds=None, _labels=None)


def split_treatment(counts: Counts, treated: Sequence[str], controls: Sequence[str]) -> Treatment:
    """Return the sum of the `treated` series or channels of `counts`, beside the `controls`."""
    members = _split_members(counts)
    treated, controls = _resolve_roles(list(members), treated, controls)
    total = _sum_members({name: members[name] for name in treated}, counts.n_channels > 1)
    if counts.n_channels > 1 and len(treated) > 1:
        total = replace_fields(total, names=replace(total.names, count="count"))
    log_controls = pd.DataFrame(index=pd.RangeIndex(len(total)))
    for name in controls:
        control = members[name]
        log_rate = np.log((control.values + PSEUDO_COUNT) / get_exposure(control))
        log_controls[name] = _align_column(control, log_rate, total.index)
    return Treatment(total, tuple(treated) if counts.n_series > 1 else (), log_controls)


def add_covariates(counts: Counts, table: pd.DataFrame) -> Counts:
    """Return one series of `counts` with the further covariates in `table`.

    A count becomes missing where any of them is.
    """
    if table.columns.empty:
        return counts
    values = np.where(table.isna().any(axis=1), np.nan, counts.values)
    covariates = Covariates(
        pd.concat([counts.covariates, table], axis=1), counts.exposure, counts.bounds
    )
    return replace_fields(counts, values=values, _covariates=covariates)
