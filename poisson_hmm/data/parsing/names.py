"""Normalize, look up and classify the names of columns and series."""

import re
import unicodedata

_KEYWORDS_BY_TYPE = {
    "year": "year yr fy mmwryear yyyy jahr année annee año ano anno jaar",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month monat mois mes mese maand",
    "week": "week wk weekofyear mmwrweek epiweek isoweek yearweek "
    "woche kw semaine semana settimana",
    "day": "day dayofmonth dateofmonth datemonth daymonth tag jour día dia",
    "hour": "hour hr stunde heure hora",
    "minute": "minute",
    "time": "time date datetime timestamp datum fecha zeit t period interval step second yearmonth",
    "row": "id index row obs observation unnamed",
    "count": "count counts cases events n y",
    "exposure": "exposure population pop denominator personyears persontime atrisk",
    "series": "series site station region location group country county city district "
    "area ward hospital clinic store machine subject patient sensor",
}
_TYPE_BY_KEYWORD = {
    word: name_type for name_type, words in _KEYWORDS_BY_TYPE.items() for word in words.split()
}
# Words that do not affect a name's type, as in "fiscal year" and "number of cases".
_STOP_WORDS = re.compile(
    "iso|epi|mmwr|calendar|fiscal|financial|of|number|no|num|nr|start|end|ending|starting|utc|"
    "local|code|name"
)
TOTAL_LABELS = frozenset(
    case(word) + colon
    for word in ("total", "totals", "grand total", "sum", "subtotal", "gesamt", "summe")
    for case in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
CALENDAR_UNITS = ("year", "quarter", "month", "week", "day", "hour", "minute")
# As in 2021-W05, 2021Q1 and 2021M03.
UNIT_BY_LETTER = {"w": "week", "q": "quarter", "m": "month"}


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC form, with runs of whitespace collapsed to single spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def find_name_index(query: str | int, names: list[str]) -> int | None:
    """Return the index of `query` in `names`, or None.

    Try an exact match, then a case-insensitive match, then `query` as a 1-based position.
    """
    text = str(query).strip()
    for key, keys in [
        (text, names),
        (text.casefold(), [name.casefold() for name in names]),
        (text, [str(i + 1) for i in range(len(names))]),
    ]:
        if key in keys:
            return keys.index(key)
    return None


def classify_name(name: str) -> str:
    """Return the column type that `name` implies, such as "week" or "exposure", or "" if none."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)  # "weekOfYear" is three words.
    name = re.sub(r"\(.*\)|\[.*\]", "", name)  # Brackets hold units.
    words = re.findall(r"[^\W\d_]+", name.lower())
    words = [word for word in words if not _STOP_WORDS.fullmatch(word)]
    if "".join(words) in _TYPE_BY_KEYWORD:
        return _TYPE_BY_KEYWORD["".join(words)]
    if len(words) == 2:
        first, second = _TYPE_BY_KEYWORD.get(words[0]), _TYPE_BY_KEYWORD.get(words[1])
        if first and first != "count" and second in ("row", "year", "time"):
            return first  # "site id", "week of year"
    return "time" if words[-1:] == ["date"] else ""


def is_total_label(label: str) -> bool:
    """Return whether a series label denotes the total of all series, as "All regions" does."""
    first_word, _, rest = label.lower().partition(" ")
    singular = re.sub("ies$", "y", rest).removesuffix("s")
    is_group_noun = classify_name(singular) == "series" or rest == "ages"
    return label in TOTAL_LABELS or (
        first_word in ("all", "overall", "total") and (is_group_noun or not rest)
    )


def is_population_name(name: str) -> bool:
    """Return whether an exposure's name denotes a size, which does not accumulate over time."""
    return re.search(r"\bpop|at.?risk|area", name.lower().replace("_", " ")) is not None
