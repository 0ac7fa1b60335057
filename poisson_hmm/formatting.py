"""Format numbers and lists for use in sentences."""

import math
from collections.abc import Iterable, Sequence


def listed(items: Iterable[object], conjunction: str = "and") -> str:
    """Return `items` joined as in "a, b and c"."""
    *leading, last = map(str, items)
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_quoted_list(names: Sequence[str], max_names: int = 12) -> str:
    """Return up to `max_names` of `names` as a quoted list, each truncated to 60 characters."""
    items = [f'"{name:.60}"' for name in names[:max_names]]
    if len(names) > max_names:
        items.append(f"{len(names) - max_names} more")
    return listed(items)


def to_sentence_case(text: str) -> str:
    """Return `text` with its first letter in upper case and the rest unchanged."""
    return text[0].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized: "1 episode", "1,200 episodes"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float, digits: int = 3) -> str:
    """Return `value` to `digits` significant digits, without rounding its integer part."""
    if not math.isfinite(value) or abs(value) < 1e-7 or abs(value) >= 1e15:
        return f"{value:.2g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return format_fixed(value, decimals)


def count_distinguishing_digits(low: float, high: float) -> int:
    """Return the fewest significant digits, from 3 to 8, that distinguish `low` from `high`.

    Return 3 if none does.
    """
    return next((n for n in range(3, 9) if format_number(low, n) != format_number(high, n)), 3)


def format_number_range(low: float, high: float) -> str:
    """Return a range such as "1.98 to 2.01", with enough digits to distinguish its ends."""
    digits = count_distinguishing_digits(low, high)
    return f"{format_number(low, digits)} to {format_number(high, digits)}"


def format_with_interval(estimate: float, low: float, high: float) -> str:
    """Return `estimate` followed by its interval, as in "1.99 (1.98 to 2.01)"."""
    return (
        f"{format_number(estimate, count_distinguishing_digits(low, high))} "
        f"({format_number_range(low, high)})"
    )


def format_fixed(value: float, decimals: int) -> str:
    """Return `value` with `decimals` decimal places and a Unicode minus sign."""
    return f"{value:z,.{decimals}f}".replace("-", "−")


def format_percent(probability: float) -> str:
    """Return `probability` as a percentage, never rounded to 0% or 100%."""
    if probability >= 0.995:
        return "over 99%"
    if probability < 0.005:
        return "under 1%"
    return f"{probability:.0%}"
