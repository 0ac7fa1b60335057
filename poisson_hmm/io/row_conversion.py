"""Convert rows to one count per step, as the options specify. Raise InputError if ambiguous."""

from dataclasses import replace
from functools import partial

import pandas as pd

from poisson_hmm.data.columns import validate_count_column
from poisson_hmm.data.counts import Counts, replace_fields
from poisson_hmm.data.parsing.options import EVENTS_HINT, RowOptions
from poisson_hmm.data.parsing.roles import Roles
from poisson_hmm.data.parsing.table import Table
from poisson_hmm.data.sorted_times import UnevenTimesError
from poisson_hmm.error_hints import format_option
from poisson_hmm.io import ambiguity_checks
from poisson_hmm.io.absent import fill_absent_times
from poisson_hmm.io.aggregation import aggregate_irregular_rows, aggregate_regular_rows
from poisson_hmm.io.closed_times import apply_schedule, drop_closed_rows
from poisson_hmm.io.cumulative import convert_running_totals
from poisson_hmm.io.rows import Rows, build_counts, parse_rows
from poisson_hmm.io.totals import describe_sum_series
from poisson_hmm.limits import InputError


def convert_table_to_counts(
    table: Table,
    roles: Roles,
    options: RowOptions,
    times: pd.Index | None = None,
    file_times: pd.Index | None = None,
) -> Counts:
    """Return the Counts in `table`.

    If the table is one group of a file, `times` may hold its rows' parsed times, and `file_times`
    the times that every group must span.
    """
    channels = parse_rows(table, roles, options, times)
    if not options.events and options.absent != "zero":  # Otherwise closed times are zeros.
        channels = apply_schedule(channels)
    channels = [_convert_rows(rows, roles, options, file_times) for rows in channels]
    counts = build_counts(channels, options)
    if options.per is None:
        ambiguity_checks.reject_possible_weekly_totals(counts)
    return replace_fields(counts, notes=counts.notes + describe_sum_series(counts))


def _convert_rows(
    rows: Rows, roles: Roles, options: RowOptions, file_times: pd.Index | None
) -> Rows:
    """Return one channel's `rows` as one count per step."""
    if options.events:
        rows = replace(rows, names=replace(rows.names, count="events"))
        return aggregate_irregular_rows(
            rows.add_notes("Each row is one event."), options, file_times
        )
    ambiguity_checks.reject_possible_label_typo(rows)
    if options.cumulative is None:
        rows = ambiguity_checks.check_possible_cumulative(rows, options)
    try:
        rows = _convert_regular_rows(rows, options, file_times)
    except UnevenTimesError as error:
        if options.per is None or options.events is None or options.cumulative:
            ambiguity_checks.reject_unused_labels(rows, options)
        if options.cumulative:
            raise
        # Irregular rows are summed only if they are known to hold counts, and not, say, a severity.
        holds_counts = options.events is False or roles.count_is_named
        if options.per is None or not holds_counts:
            raise InputError(f"{error} {_format_irregular_times_hint(rows, options)}") from None
        validate_count_column(rows.values, rows.location)
        rows = aggregate_irregular_rows(rows, options, file_times)
    return rows


def _format_irregular_times_hint(rows: Rows, options: RowOptions) -> str:
    """Return a hint naming the options that convert irregularly spaced rows to counts."""
    required_option = (
        format_option("per") if options.per is None else format_option("events", False)
    )
    aggregation_hint = f'To add up "{rows.names.count}" over equal steps, give {required_option}.'
    return aggregation_hint if options.events is False else f"{EVENTS_HINT} {aggregation_hint}"


def _convert_regular_rows(rows: Rows, options: RowOptions, file_times: pd.Index | None) -> Rows:
    """Return one count per step. Raise UnevenTimesError if the times are not on a regular grid."""
    if options.absent == "zero":
        rows = fill_absent_times(rows, file_times, bool(options.cumulative))
    # Validate the times before the counts, as an event log fails both checks.
    n_absent = rows.n_absent
    validate_count_column(rows.values, rows.location)
    if options.cumulative:
        return convert_running_totals(rows, partial(_convert_to_steps, options=options))
    if options.absent is None:
        ambiguity_checks.reject_possible_omitted_zeros(rows, options, n_absent)
    return _convert_to_steps(rows, options)


def _convert_to_steps(rows: Rows, options: RowOptions) -> Rows:
    """Return regular counts as one row for each open step, summed over `options.per` if given."""
    if options.per is not None:
        rows = aggregate_regular_rows(rows, options)
    return rows if rows.is_closed is None else drop_closed_rows(rows, rows.is_closed)
