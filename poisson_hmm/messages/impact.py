"""The sentences of an `Impact`. A `table` is `Impact.table`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import counted, format_number, format_with_interval, to_sentence_case
from poisson_hmm.messages.words import (
    MAX_LISTED_ITEMS,
    format_approximate,
    format_time_phrase,
    format_truncated_list,
    get_event_noun,
    the,
)

MIN_CYCLE_REPEATS = 2  # in the earlier counts, below which a cycle is poorly known


def _format_excess_range(low: float, high: float) -> str:
    """Format an interval as in "200 to 900", "200 to 900 fewer" or "200 fewer to 900 more"."""
    if low <= 0 <= high:
        return f"{format_approximate(-low)} fewer to {format_approximate(high)} more"
    smaller, larger = sorted([abs(low), abs(high)])
    if format_approximate(smaller) == format_approximate(larger):
        return f"{smaller:,.0f} to {larger:,.0f}"
    return f"{format_approximate(smaller)} to {format_approximate(larger)}"


def _format_excess(table: pd.DataFrame, noun: str) -> str:
    """Format the total excess, as in "about 50 more cases than expected (95% range 20 to 80)"."""
    excess, low, high = table.filter(like="cumulative_excess").iloc[-1]
    size = f"about {format_approximate(abs(excess))} {'more' if excess > 0 else 'fewer'}{noun}"
    return f"{size} than expected (95% range {_format_excess_range(low, high)})"


def _format_ratio(table: pd.DataFrame) -> str:
    """Format the ratio of the totals with its interval, which may have no upper end."""
    ratio, low, high = table.filter(like="cumulative_ratio").iloc[-1]
    if not high:
        return "0"
    if np.isfinite(high):
        return format_with_interval(ratio, low, high)
    return f"{format_number(ratio)} ({format_number(low)} or more)"


def format_headline(counts: Counts, treated: Sequence[str], table: pd.DataFrame) -> str:
    """Return one sentence on the total excess in the series `treated`, with its interval."""
    total, noun = table.iloc[-1], get_event_noun(counts)
    period = to_sentence_case(format_time_phrase(counts, table.time.iloc[0], table.time.iloc[-1]))
    noun = f" {noun}" if noun.lower().endswith("s") else f' events in "{noun}"'
    if treated:
        noun += f" in {format_truncated_list(treated, MAX_LISTED_ITEMS)}"
    is_clear = total.cumulative_excess_low > 0 or total.cumulative_excess_high < 0
    verdict = "were" if is_clear else "was no clear effect:"
    return f"{period}, there {verdict} {_format_excess(table, noun)}."


def describe_totals(table: pd.DataFrame) -> str:
    """Return a sentence on the observed and the expected total, and on their ratio."""
    observed = int(table["count"].sum())
    expected = format_number(observed - table.cumulative_excess.iloc[-1])
    return (
        f"The total was {observed:,}, against an expected {expected}: a ratio of "
        f"{_format_ratio(table)}."
    )


def describe_static_estimate(table: pd.DataFrame) -> str:
    """Return sentences on `Impact.table_without_drift`."""
    return (
        "The range above allows for a drift in the level that is too slow to show in the earlier "
        "counts. If you can rule that out, as a classical interrupted time series analysis does, "
        f"the ratio is {_format_ratio(table)}: {_format_excess(table, '')}."
    )


def describe_prediction(history: Counts, model_name: str, controls: Sequence[str]) -> str:
    """Return sentences on the counts and the model that the prediction comes from."""
    period = format_time_phrase(history, history.index[0], history.index[-1])
    text = f"It rests on the {counted(history.n_observed, 'count')} {period}"
    if controls:
        names = format_truncated_list(controls, MAX_LISTED_ITEMS)
        text += f", and on what the control{'s' * (len(controls) > 1)} ({names}) did afterwards"
    return f"{text}. The model is {the(model_name)}."


def describe_placebos(counts: Counts, placebos: pd.DataFrame, n_steps: int) -> str:
    """Return sentences on `Impact.placebos`, for a real window of `n_steps`."""
    if placebos.empty:
        return "There are too few earlier counts to try the method where nothing was done."
    length = placebos.length.iloc[0]
    span = counts.step.span(length).removeprefix("1 ")
    real = "the real one" + (f" had after its first {span}" if length < n_steps else "")
    n_large, n_clear = (placebos[name].sum() or "none" for name in ("is_as_large", "is_clear"))
    return (
        f"The same analysis was run from {counted(len(placebos), 'earlier date')}, each for "
        f"{counts.step.span(length)}. Of those, {n_large} showed as large an effect as {real}, and "
        f"{n_clear} had a range that excluded no effect. Their ratios ran from "
        f"{format_number(placebos.ratio.min())} to {format_number(placebos.ratio.max())}."
    )


def list_incomplete_cautions(counts: Counts, table: pd.DataFrame, max_steps: int) -> list[str]:
    """Return a caution if the last of `counts`, up to `max_steps`, fall below their predicted range
    and below every earlier ratio in `table`, as late reports would make them.
    """
    observed = table.dropna(subset="count")
    is_low = (observed["count"] < observed.low).to_numpy(dtype=bool)
    n_low = int(is_low[::-1].cumprod().sum())
    is_at_end = table.time.iloc[-1] == counts.index[-1]
    if not (is_at_end and 0 < n_low <= max_steps):
        return []
    if observed.ratio.iloc[-1] > observed.ratio.iloc[:-n_low].min():
        return []
    subject = "count is" if n_low == 1 else f"{n_low} counts are"
    return [
        f"The last {subject} below the predicted range, and may be incomplete. If reports are "
        f"still coming in, give {format_option('incomplete', n_low)}."
    ]


def list_cautions(
    history: Counts,
    table: pd.DataFrame,
    controls: Sequence[str],
    converged: bool,
) -> list[str]:
    """Return the assumptions and the weaknesses of a prediction of `table` from `history`."""
    cautions = ["Anything else that began at the same time is counted as part of the effect."]
    if controls:
        cautions.append("A control that the intervention also affected would bias the estimate.")
    period = max(history.step.cycles, default=0)
    if len(history) < MIN_CYCLE_REPEATS * period and len(table) > period / 12:
        cautions.append(
            f"The earlier counts cover a cycle of {history.step.span(period)} less than twice, so "
            "a seasonal swing could pass for an effect."
        )
    if n_missing := int(table["count"].isna().sum()):
        cautions.append(f"The totals leave out {counted(n_missing, 'missing count')}.")
    if not converged:
        cautions.append("The sampler has not converged, so the ranges are rough.")
    return cautions
