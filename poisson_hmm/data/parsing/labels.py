"""Parse text columns: series labels, and covariates that may be categorical."""

import re

import numpy as np
import pandas as pd

from poisson_hmm.data.parsing.names import normalize_name
from poisson_hmm.data.parsing.numbers import (
    MISSING_TOKENS,
    compute_non_numeric_fraction,
    find_flagged,
)
from poisson_hmm.data.parsing.table import Table

_BOOLEANS = {"true": 1.0, "false": 0.0}
# In a text column, "none" and "unknown" are ordinary categories.
_MISSING_CATEGORY_TOKENS = MISSING_TOKENS - {"none", "unknown"}
# Punctuation that a typo adds or changes. Signs are significant: "A+" differs from "A-", and "1.1"
# from "11".
_TYPO_PUNCTUATION = re.compile(r"[.,;:*'\"]+$|^[,;:*'\"]+|(?<=[^\W\d])[-_. ]+(?=[^\W\d])")


def parse_labels(table: Table, columns: list[int]) -> pd.Categorical:
    """Return each row's labels in `columns`, joined by commas, in order of first appearance."""
    if len(columns) == 1:
        return _parse_label_column(table, columns[0])
    codes, combinations = pd.MultiIndex.from_arrays(list(table.text[:, columns].T)).factorize()
    first_rows = np.unique(codes, return_index=True)[1]
    joined = np.array([[", ".join(filter(None, parts))] for parts in combinations], dtype=object)
    name = ", ".join(table.names[i] for i in columns)
    return _parse_label_column(Table([name], joined, table.location.select_rows(first_rows)), 0)[
        codes
    ]


def _parse_label_column(table: Table, column: int) -> pd.Categorical:
    """Return a column's normalized labels, with categories in order of first appearance.

    Raise InputError for an empty label, or for two that differ only in case or punctuation.
    """
    codes, texts = pd.factorize(table.text[:, column])
    labels = [normalize_name(text) for text in texts]
    label_by_key: dict[str, str] = {}
    for code, label in enumerate(labels):
        if not label:
            problem = f"the {table.names[column]} is empty. Name the series on every row."
            raise table.location.build_error(problem, (codes == code).argmax())
        first_variant = label_by_key.setdefault(_TYPO_PUNCTUATION.sub("", label.casefold()), label)
        if first_variant != label and re.search(
            r"\w\w", label
        ):  # "A" and "a" may be meant to differ.
            raise table.location.build_error(
                f'"{label}" and "{first_variant}" differ only in capitals or punctuation. '
                "Write them alike.",
                (codes == code).argmax(),
            )
    merged_codes, categories = pd.factorize(pd.Index(labels, dtype=object))
    return pd.Categorical.from_codes(merged_codes[codes], categories)


def get_series_codes(labels: pd.Categorical | None, n_rows: int) -> np.ndarray:
    """Return each row's series code, shape (n_rows,), or zeros if `labels` is None."""
    return np.zeros(n_rows, dtype=np.int64) if labels is None else labels.codes.astype(np.int64)


def parse_covariate(table: Table, column: int) -> np.ndarray | pd.Categorical:
    """Return a column as floats if it is Boolean or at least half numeric, or else categories."""
    codes, texts = pd.factorize(table.text[:, column])
    lowercase = pd.Series([text.lower() for text in texts])
    is_observed = ~lowercase.isin(MISSING_TOKENS).to_numpy()
    if lowercase[is_observed].isin(_BOOLEANS).all() and is_observed.any():
        return lowercase.map(_BOOLEANS).to_numpy()[codes]
    observed_codes = codes[is_observed[codes]]
    sample = texts[observed_codes[:: len(codes) // 1000 + 1]]
    # "5 b" and "5 e" are categories, unless most values are numbers without flags.
    if (
        compute_non_numeric_fraction(sample) + len(find_flagged(sample)) / max(len(sample), 1)
        <= 0.5
    ):
        return table.parse_numeric_column(column, f'covariate "{table.names[column]}"')
    rows = np.flatnonzero(~lowercase.isin(_MISSING_CATEGORY_TOKENS).to_numpy()[codes])
    labels = np.full(len(codes), None)
    labels[rows] = np.asarray(_parse_label_column(table.take_rows(rows), column))
    return pd.Categorical(labels)
