"""Read a user's file as Counts, and save and load fits.

`files.read_counts` runs five stages. Modules marked * are in `poisson_hmm.data.parsing`.

1. Bytes to `Cells` of text: `delimited` for a text file, and `workbooks` for a spreadsheet.
2. Cells to a `Table`: `header`* and `table`*. `frames`* builds one from a DataFrame or Parquet.
   `row_filters` applies `where`, and `wide` reshapes a table with one column per time.
3. The `Roles` of its columns: `column_types`* infers their types, and `roles`* assigns the roles.
4. Text to `Rows` of values: `rows`, which calls `totals`, `numbers`*, `labels`* and `times`*.
5. Rows to one count per step: `row_conversion`, which calls `closed_times`, `ambiguity_checks`,
   `absent`, `cumulative` and `aggregation` (with `bins`).

Every assumption is recorded as a note on the counts. Ambiguous input raises InputError, which names
the option that resolves it. `groups` runs stages 4 and 5 separately for each group.

`fit_format` defines the file format of a saved fit, and `counts_format` that of its counts.
"""

# Lazy, so that opening a saved fit does not load the file reader.
lazy from poisson_hmm.io.files import example, read_counts

__all__ = ["example", "read_counts"]
