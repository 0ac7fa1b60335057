"""Interpret a table of text: its header, column roles, numbers, labels and times.

`cells` defines the raw text of a file, and `formulas` finds a workbook's uncalculated cells.
`header`, `wide_header` and `table` extract a `Table` from those cells, and `frames` builds one from
a pandas object. `names`, `column_types`, `series_columns` and `roles` assign a role to each column,
and `options` validates the options that describe the rows.

`numbers`, `labels` and `times` parse the columns. `times` delegates to `dates`, `periods`, `years`
and `utc_offsets`.

This package imports neither `Counts` nor `poisson_hmm.io`, because `Counts` uses it to parse a
pandas index.
"""
