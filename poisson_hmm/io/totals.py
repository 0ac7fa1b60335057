"""Detect rows and series that are totals of the others, and so would be counted twice."""

import numpy as np
import pandas as pd
lazy from scipy.optimize import nnls

from poisson_hmm.data.columns import SourceLocation
from poisson_hmm.data.counts import Counts
from poisson_hmm.data.parsing.names import TOTAL_LABELS, is_total_label
from poisson_hmm.data.parsing.roles import Roles
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.formatting import format_quoted_list

# A series with any label is a total if, at this many times, it is the sum of two or more nonzero
# others.
MIN_MATCHING_SUMS = 5
# Partial sums are sought among this many of the largest series, from this many parts and latest
# times, so that the cost does not grow with the file.
MAX_SUM_CANDIDATES, MAX_PARTS, MAX_SUM_TIMES = 20, 300, 400


def drop_total_series(table: Table, roles: Roles, values: np.ndarray) -> tuple[Table, np.ndarray]:
    """Return `table` without any series that totals the others, and the kept row indices.

    Raise InputError for any other row that is labelled as a total.
    """
    kept_indices = np.arange(len(values))
    for column in roles.series if roles.count else []:
        codes, labels = pd.factorize(table.text[:, column])
        total_codes = [i for i, label in enumerate(labels) if is_total_label(label)]
        total_codes = total_codes or _find_total_series(table, roles, codes, values[kept_indices])
        if total_codes and len(labels) - len(total_codes) >= 2:
            rows = np.flatnonzero(~np.isin(codes, total_codes))
            names = format_quoted_list(list(labels[total_codes]))
            note = f"The series {names} is a total, and was left out."
            table, kept_indices = table.take_rows(rows).add_note(note), kept_indices[rows]
    _reject_total_rows(table, roles)
    return table, kept_indices


def _reject_total_rows(table: Table, roles: Roles) -> None:
    """Raise InputError for a cell in TOTAL_LABELS in place of a time.

    Without times, a total row may be marked in any column, unless the label recurs there.
    """
    for i in roles.time or range(len(table.header)):
        column = table.text[:, i]
        n_totals = sum(map(TOTAL_LABELS.__contains__, column))
        is_label = i in (roles.each, *roles.covariates) or n_totals > 1
        if n_totals and (roles.time or not is_label):
            row = next(row for row, cell in enumerate(column) if cell in TOTAL_LABELS)
            problem = f'"{column[row]}" marks a total, not a count. Delete the row.'
            raise table.location.build_error(problem, row)


def _find_total_series(
    table: Table, roles: Roles, codes: np.ndarray, values: np.ndarray
) -> list[int]:
    """Return [code] of the series that equals the sum of the others at every time, or []."""
    counts = np.nan_to_num(values)
    sums = np.bincount(codes, counts)
    largest = int(sums.argmax())
    if not roles.time or sums[largest] != sums.sum() / 2:
        return []
    is_largest = codes == largest
    rows = pd.DataFrame(
        {"excess": np.where(is_largest, counts, -counts), "n_parts": ~is_largest & (counts > 0)}
    )
    by_time = rows.groupby(list(table.text[:, roles.time].T)).sum()
    is_total = (by_time.excess == 0).all() and (by_time.n_parts >= 2).sum() >= MIN_MATCHING_SUMS
    return [largest] if is_total else []


def describe_sum_series(counts: Counts) -> tuple[str, ...]:
    """Return a note that names the series that are sums of others, as a continent is, if any."""
    if counts.n_series < 3:
        return ()
    values = np.nan_to_num(counts.values)
    largest = np.argsort(-np.bincount(counts.series_of_row, values))[:MAX_PARTS]
    ranks = pd.Index(largest).get_indexer(counts.series_of_row)
    ages = counts.time_indices.max() - counts.time_indices
    is_used = (ranks >= 0) & (ages < MAX_SUM_TIMES)
    matrix = np.zeros((min(ages.max() + 1, MAX_SUM_TIMES), len(largest)))
    matrix[ages[is_used], ranks[is_used]] = values[is_used]
    names = [
        counts.labels[i]
        for rank, i in enumerate(largest[:MAX_SUM_CANDIDATES])
        if counts.labels[i] == "World" or _is_subset_sum(matrix[:, rank], matrix[:, rank + 1 :])
    ]
    if not names:
        return ()
    subject = "is a sum" if len(names) == 1 else "are sums"
    return (
        f"The series {format_quoted_list(names)} {subject} of others, so some events are counted "
        "more than once.",
    )


def _is_subset_sum(total: np.ndarray, others: np.ndarray) -> bool:
    """Return whether `total` is the sum of some columns of `others` wherever it is positive."""
    total, others = total[total > 0], others[total > 0]
    others = others[:, (others <= total[:, None]).all(axis=0)]
    if len(total) < MIN_MATCHING_SUMS or (others.sum(axis=1) < total).any():
        return False
    parts = others[:, nnls(others, total, maxiter=100 * MAX_PARTS)[0] > 0.5]
    n_informative = np.count_nonzero((parts > 0).sum(axis=1) >= 2)
    is_conclusive = n_informative >= max(MIN_MATCHING_SUMS, parts.shape[1])
    return bool(is_conclusive and (parts.sum(axis=1) == total).all())


def reject_final_total(values: np.ndarray, location: SourceLocation) -> None:
    """Raise InputError if the last value is the sum of the others, in a table without times."""
    last, earlier = values[-1], values[:-1][values[:-1] > 0]
    # With few counts, or one dominant count, the equality could hold by chance.
    if len(earlier) >= 10 and last == earlier.sum() and last > 4 * earlier.max():
        raise location.build_error(
            f"{last:.0f} is the total of the counts above it. Delete the row, or add a time "
            "column if it is a count.",
            len(values) - 1,
        )
