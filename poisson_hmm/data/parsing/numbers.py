"""Parse formatted numbers, with a decimal point or comma and optional thousands separators."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from poisson_hmm.data.columns import SourceLocation

MISSING_TOKENS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "missing", "unknown"]
) | {":", ": c", ": u", ": z", ": m", "..", "...", "…", "[c]", "[x]", "[z]"}  # Offices' marks.
# An office's flags after a number, as in "153 p" and "153 [r]": a break in the series, a different
# definition, estimated, provisional, revised, or unreliable.
_FLAGS = r"(?<=\d)(?:\s[bdeprsu]{1,3}|\s?[(\[][bdeprsu]{1,3}[)\]])$"
# One number, with commas or spaces as thousands separators.
GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([, ]\d{3})+(\.\d+)?")
MONTH_NAMES = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[ub]ary|ruary|ch|il|e|y|ust|t|"
    r"tember|ober|ember)?"
)
WEEKDAY_NAMES = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
_VALUE = re.compile(
    rf"""
    (?!=) (?=.*\d)                          # Not a formula, with a digit, and made only of:
    (?: (?<=\d{{4}}) \W{{0,2}} (?:week|[wq])    # the W of 2021-W05,
      | {_FLAGS}                            # an office's flags,
      | [\W\d]                              # digits and punctuation,
      | {MONTH_NAMES} | {WEEKDAY_NAMES}
      | [ap]m | utc | gmt
      | (?<=\d) (?:st|nd|rd|th|[tzem])      # the letters of 1st, 04T13:00Z, 1e3 and 2021M03,
      | q (?=\d\W\d{{4}})                     # of Q1 2021,
      | ^[fc]y                              # and of FY2021.
    )++
    | [-–—.?*]{{1,2}} | suppressed            # Or a placeholder for a number,
    | -?inf(?:inity)? | \#[\w/]+[!?]        # or an error, such as #DIV/0!
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A longer cell is treated as free text.
_MAX_VALUE_LENGTH = 59


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Return the regex for a number with these `decimal` and `thousands` separators."""
    return re.compile(
        rf"""
        (?=\D*\d)                           # It has a digit,
        (?!.*[{thousands}]\d+[eE])          # and no thousands before an exponent.
        (?P<whole> [-+]?
            (?: \d*
              | [1-9]\d{{0,2}} (?:[{thousands} '’]\d{{3}})+       # 1,234,567
              | [1-9]\d? (?:[{thousands}]\d\d)+ ,\d{{3}}        # 12,34,567, as in India
            )
        )
        (?: [{decimal}] (?P<fraction>\d*) )?
        (?P<exponent> [eE][-+]?\d\d? )?
        (?i:{_FLAGS})?
        """,
        re.VERBOSE,
    )


_DECIMAL_POINT = _compile_number_pattern(decimal=".", thousands=",")
_DECIMAL_COMMA = _compile_number_pattern(decimal=",", thousands=".")


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_TOKENS


def find_flagged(texts: Iterable[str]) -> list[str]:
    """Return the `texts` that end with an office's flags."""
    return list(filter(re.compile(_FLAGS, re.IGNORECASE).search, texts))


def has_digit(text: str) -> bool:
    return re.search(r"\d", text) is not None


def is_value(cell: str) -> bool:
    """Return whether a cell is a number or a time, even a malformed one, rather than a name."""
    return len(cell) <= _MAX_VALUE_LENGTH and _VALUE.fullmatch(cell) is not None


def to_number(cell: str) -> float:
    """Return a cell's value under either decimal separator, or NaN. For type inference only."""
    number = _parse_number(cell, _DECIMAL_POINT)
    return _parse_number(cell, _DECIMAL_COMMA) if np.isnan(number) else number


def to_numbers(cells: Iterable[str]) -> np.ndarray:
    return np.array([to_number(cell) for cell in cells])


def compute_non_numeric_fraction(cells: Iterable[str]) -> float:
    """Return the fraction of `cells` that are not numbers, or 0 if there are no cells."""
    is_non_numeric = np.isnan(to_numbers(cells))
    return float(is_non_numeric.mean()) if len(is_non_numeric) else 0.0


def is_strictly_monotonic(numbers: np.ndarray) -> bool:
    """Return whether `numbers` is strictly increasing or strictly decreasing."""
    diffs = np.diff(numbers)
    return bool((diffs > 0).all() or (diffs < 0).all())


def _parse_number(cell: str, pattern: re.Pattern[str]) -> float:
    """Return the value of `cell` if it matches `pattern`, or else NaN."""
    if match := pattern.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-")):
        integer_part = re.sub(r"[^-\d]", "", match["whole"])
        with suppress(ValueError):
            return float(f"{integer_part}.{match['fraction'] or ''}{match['exponent'] or ''}")
    return np.nan


def parse_numbers(
    cells: np.ndarray, role: str, location: SourceLocation, is_semicolon_separated: bool
) -> np.ndarray:
    """Return a column's numbers, with NaN where missing. One format must match the whole column.

    `role` names the column in error messages, and "count" implies integers.
    `is_semicolon_separated` indicates a file from a locale that uses a decimal comma.
    """
    codes, texts = pd.factorize(cells)
    is_count = role == "count"
    point_may_group_digits = is_semicolon_separated or is_count
    if not (point_may_group_digits and "." in "".join(texts)):
        with suppress(ValueError):
            numbers = pd.to_numeric(texts).astype(np.float64)
            if not np.isinf(numbers).any():
                return numbers[codes]

    def reject_invalid(is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            i = is_invalid[codes].argmax()
            raise location.build_error(f'the {role} is "{cells[i]:.60}"{problem}', i)

    # Parse each distinct text with a decimal point and with a decimal comma.
    is_observed = np.array([not is_missing(text) for text in texts])
    by_point = np.array([_parse_number(text, _DECIMAL_POINT) for text in texts])
    by_comma = np.array([_parse_number(text, _DECIMAL_COMMA) for text in texts])
    needs_comma, needs_point = is_observed & np.isnan(by_point), is_observed & np.isnan(by_comma)
    reject_invalid(
        needs_comma & needs_point,
        ", which is not a number. Write the number, or NA if it is unknown.",
    )
    if needs_comma.any() and needs_point.any():
        minority_format = min(needs_comma, needs_point, key=lambda needs: needs[codes].sum())
        reject_invalid(
            minority_format, ", but other rows use the other decimal mark. Use one throughout."
        )
    if needs_point.any():
        return by_point[codes]

    is_ambiguous = is_observed & (by_point != by_comma)
    # A single "2,5" must not turn every "1,234" into a fraction.
    is_comma_dominant = needs_comma.sum() >= is_ambiguous.sum() / 2
    if needs_comma.any() and (point_may_group_digits or is_comma_dominant):
        if is_count:
            reject_invalid(
                needs_comma & (by_comma % 1 > 0), ". Counts are whole numbers. Correct it."
            )
        return by_comma[codes]

    ambiguity = ", where the mark could stand for thousands or for decimals. Write it without a "
    if is_count:
        # As a fraction, 1,234 is not a valid count. But 1.234 may be a rate given by mistake.
        are_grouped_integers = is_semicolon_separated and not (by_comma[is_observed] % 1).any()
        is_ambiguous_count = is_ambiguous if are_grouped_integers else by_point < by_comma
        reject_invalid(is_ambiguous_count, ambiguity + "thousands mark, as a whole number.")
    else:
        reject_invalid(
            is_ambiguous if is_semicolon_separated else needs_comma, ambiguity + "thousands mark."
        )
    return by_point[codes]
