"""Format results as display tables, with rounded values and plain-language headers."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from poisson_hmm.analysis.forecasting import Forecast
from poisson_hmm.analysis.status import build_status_table
from poisson_hmm.data.counts import Counts
from poisson_hmm.formatting import (
    count_distinguishing_digits,
    format_fixed,
    format_number,
    format_number_range,
    format_percent,
    format_with_interval,
)
from poisson_hmm.inference.fit import Fit
from poisson_hmm.messages.words import format_approximate, get_rate_unit
from poisson_hmm.report.display import plain
from poisson_hmm.text.regimes import format_dwell_time
from poisson_hmm.text.state_names import name_states

MAX_PRINTED_ROWS = 12  # of a printed table
_TRANSITION_NAME = re.compile(r"^transition\[(\d+),(\d+)\]$")
_TIME_COLUMNS = ("time", "start", "end", "peak", "earliest", "latest", "since")


def format_parameters(fit: Fit) -> pd.DataFrame:
    """Return the posterior summary and diagnostics of the main parameters.

    These are the rates, the self-transition probabilities, up to `MAX_PRINTED_ROWS` others, and
    those whose diagnostics `Fit.describe_convergence` quotes.
    """
    summary, states = fit.summary(), range(1, fit.n_states + 1)
    labels = {f"rate[{k}]": f"rate in state {k}" for k in states if f"rate[{k}]" in summary.index}
    if fit.spec.structure:
        labels = {"rate[1]": "rate before any change"}
    else:  # other tables give these intervals from a thinned sample, and all should agree
        intervals = fit.levels().rename(index="rate[{}]".format)[["rate_low", "rate_high"]]
        summary.loc[list(labels), ["low", "high"]] = intervals.loc[list(labels)].to_numpy()
    is_rate = summary.index.str.startswith(("rate[", "channel_rate["))
    summary.loc[is_rate, ["mean", "low", "high", "mcse"]] *= get_rate_unit(fit.counts)[0]
    stay_labels = {f"transition[{k},{k}]": f"chance of staying in state {k}" for k in states}
    labels |= {name: label for name, label in stay_labels.items() if name in summary.index}
    other_names = summary.index[~summary.index.str.startswith(("rate[", "transition["))]
    labels |= {name: name.replace("_", " ", 1) for name in other_names[:MAX_PRINTED_ROWS]}
    summary["ess"] = summary[["ess_bulk", "ess_tail"]].min(axis=1)
    for name in summary.r_hat.idxmax(), summary.ess.idxmin():
        labels.setdefault(name, _TRANSITION_NAME.sub(r"chance of moving from state \1 to \2", name))
    rows = summary.loc[list(labels)]
    digits = map(count_distinguishing_digits, rows.low, rows.high, strict=True)
    columns = {
        "Parameter": list(labels.values()),
        "Mean": list(map(format_number, rows["mean"], digits, strict=True)),
        "95% interval": list(map(format_number_range, rows.low, rows.high, strict=True)),
        "Monte Carlo error": rows.mcse.map(lambda error: format_number(error, 1)),
    }
    if fit.settings.effective_size is None:  # an importance resample has no chains to diagnose
        columns["R-hat"] = rows.r_hat.map("{:.3f}".format)
        columns["Effective draws"] = rows.ess.map("{:,.0f}".format)
    return pd.DataFrame(columns)


def format_intervals(
    table: pd.DataFrame, name: str, formatter: Callable[..., str] = format_with_interval
) -> list[str]:
    """Format the column `name` with `<name>_low` and `<name>_high`, or a dash where missing."""
    rows = table[[name, f"{name}_low", f"{name}_high"]].to_numpy()
    return [
        "–" if pd.isna(estimate) else formatter(estimate, low, high) for estimate, low, high in rows
    ]


def _get_state_labels(fit: Fit) -> dict[int, str]:
    """Return a label such as "1: usual" for each state number, counted from 1."""
    return {k: f"{k}: {name}" for k, name in enumerate(name_states(fit), 1)}


def format_regimes(fit: Fit, by_name: bool = False) -> pd.DataFrame:
    """Return each state's rate, mean dwell time and stationary share: medians and 95% intervals.

    `by_name` adds each state's name and its rate ratio to the usual state.
    """
    table, (factor, unit) = fit.regimes(mask_single_episodes=True), get_rate_unit(fit.counts)
    columns = {
        "State": table.index,
        f"Rate ({unit})": format_intervals(factor * table, "rate"),
        "Mean spell": [
            "–" if pd.isna(row.dwell) else format_dwell_time(fit.counts, row)
            for _, row in table.iterrows()
        ],
        "Long-run share": format_intervals(table, "share", "{:.0%} ({:.0%} to {:.0%})".format),
    }
    if by_name:
        columns["State"] = list(_get_state_labels(fit).values())
        ratios = zip(_format_ratios(fit.state_ratios()), name_states(fit), strict=True)
        columns["Times the usual"] = ["1" if name == "usual" else ratio for ratio, name in ratios]
    return pd.DataFrame(columns)


def format_time_columns(counts: Counts, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its time columns formatted like those of `counts`; NA stays NA."""

    def format_column(times: pd.Series) -> pd.Series:
        valid_times = times.dropna()
        return pd.Series(
            counts.format_times(pd.Index(valid_times.infer_objects())), valid_times.index, object
        )

    return table.assign(
        **{name: format_column(table[name]) for name in table if name in _TIME_COLUMNS}
    )


def episodes(fit: Fit) -> pd.DataFrame:
    """Return the display table of episodes, in time order."""
    table = format_time_columns(fit.counts, fit.episodes())
    if not table.missing.any():
        table = table.drop(columns="missing")
    labels = _get_state_labels(fit)
    table = table.assign(
        state=table.state.map(labels), certainty=table.certainty.map(format_percent)
    )
    return table.rename(columns=str.capitalize)


def longest(episode_table: pd.DataFrame) -> pd.DataFrame:
    """Return the longest episodes of each state, `MAX_PRINTED_ROWS` in all, in time order."""
    by_length = episode_table.sort_values("Length", ascending=False, kind="stable")
    rank = by_length.groupby("State").cumcount()
    return episode_table.loc[rank.nsmallest(MAX_PRINTED_ROWS).index].sort_index()


def _build_table_with_series(
    counts: Counts, table: pd.DataFrame, columns: dict[str, Any]
) -> pd.DataFrame:
    """Return `columns` as a DataFrame, preceded by `table.series` if there are several series."""
    if counts.n_series > 1:
        columns = {"Series": table.series} | columns
    return pd.DataFrame(columns)


def _format_ratios(table: pd.DataFrame) -> list[str]:
    return list(map(format_with_interval, table.ratio, table.low, table.high, strict=True))


def format_ranges(lows: pd.Series, highs: pd.Series) -> list[str]:
    return [f"{low:,} to {high:,}" for low, high in zip(lows, highs, strict=True)]


def format_excess(excess: float, low: float, high: float) -> str:
    """Format an excess and its interval in whole events."""
    return f"{format_fixed(excess, 0)} ({format_fixed(low, 0)} to {format_fixed(high, 0)})"


def format_departures(fit: Fit) -> pd.DataFrame:
    """Return the display table of departures, the largest first."""
    table = format_time_columns(fit.counts, fit.departures())
    columns = {
        "From": table.start,
        "To": table.end,
        "Observed": table.observed.map("{:,}".format),
        "Usual": table.usual.map(format_number),
        "Excess (95%)": format_intervals(table, "excess", format_excess),
        "Ratio": table.ratio.map(format_approximate),
        "Certainty": table.certainty.map(format_percent),
    }
    return _build_table_with_series(fit.counts, table, columns)


def format_changes(fit: Fit) -> pd.DataFrame:
    """Return the display table of change points."""
    table = format_time_columns(fit.counts, fit.change_points())
    columns = {"New level from": table.time, "Earliest": table.earliest, "Latest": table.latest}
    if "weekdays" in table:
        columns["Days"] = table.weekdays.replace("", "all")
    return _build_table_with_series(
        fit.counts, table, columns | {"New over old (95%)": _format_ratios(table)}
    )


def format_effects(fit: Fit) -> pd.DataFrame:
    """Return the display table of each baseline term's rate ratio."""
    table = fit.effects().rename({"trend": f"trend, each {fit.counts.trend_unit[0]}"})
    return pd.DataFrame({"Term": table.index, "Factor (95%)": _format_ratios(table)})


def format_series_status(fit: Fit) -> pd.DataFrame:
    """Return each series' status at its last count, the most elevated first."""
    table = format_time_columns(fit.counts, build_status_table(fit))
    columns = {
        "Now": table.state,
        "Since": table.since,
        "Last time": table.time,
        "Count": table["count"].map("{:,}".format),
        "Usual range": format_ranges(table.low, table.high),
        "Level over usual": table.ratio.map("{:.2f}".format),
    }
    return _build_table_with_series(fit.counts, table, columns)


def _add_optional_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the comparison `table` with NaN in the columns that `thorough=False` omits."""
    optional = ["wider", "narrower", "aic", "bic", "loo", "n_high_k"]
    return table.reindex(columns=table.columns.union(optional, sort=False))


def format_comparison(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table from `compare` as Markdown cells, with the recommended model in bold."""
    table = _add_optional_columns(table)

    def format_column(values: pd.Series, decimals: int = 1) -> pd.Series:
        return values.map(lambda value: "–" if pd.isna(value) else format_fixed(value, decimals))

    def format_gap(values: pd.Series) -> pd.Series:
        return format_column(values - values[table.recommended].iloc[0])

    def format_marker(mask: pd.Series, symbol: str) -> pd.Series:
        return mask.map({True: symbol, False: ""})

    names = [
        f"**{plain(name)}**" if is_recommended else plain(name)
        for name, is_recommended in table.recommended.items()
    ]
    error = table.error.where(table.log_evidence.notna())
    columns = {
        "Model": names
        + format_marker(~table.reliable, " †")
        + format_marker(table.screened, " §")
        + format_marker(~table.candidate, " ¶")
        + format_marker(~table.converged, " ‡"),
        "Kind": table.kind,
        "Log evidence": format_column(table.log_evidence, 2) + " ± " + format_column(error, 2),
        "Probability": format_column(table.probability, 2),
        "Log odds": format_gap(table.log_evidence + table.log_prior),
        "Gap": format_gap(table.log_evidence),
        "Gap, wider": format_gap(table.wider),
        "Gap, narrower": format_gap(table.narrower),
        "AIC": format_column(table.aic, 0),
        "BIC": format_column(table.bic, 0),
    }
    if table.loo.notna().any():
        columns["LOO"] = format_column(table.loo, 0) + format_marker(table.n_high_k > 0, r"\*")
    return pd.DataFrame(columns)


def format_comparison_notes(table: pd.DataFrame) -> str:
    """Return the caption text that explains the columns and markers of `format_comparison`."""
    table = _add_optional_columns(table)
    notes = [
        "The probability, and the log odds against that model, include the prior odds. The gap is "
        "the log evidence less that model's, under the stated priors and under ones a third as "
        "strong (wider) and three times as strong (narrower). AIC and BIC, lower is better, are at "
        "the maximum of the likelihood."
    ]
    if table.loo.notna().any():
        notes.append("LOO is the leave-one-out log score, higher is better.")
    if (table.n_high_k > 0).any():
        notes.append(r"\* Some count has a Pareto shape above 0.7, so LOO is rough.")
    if table[["wider", "narrower", "aic"]].isna().any(axis=None):
        notes.append("A dash stands for a value that was not computed, or was not reliable.")
    if not table.reliable.all():
        notes.append("† Not reliable, and left out of the recommendation.")
    if table.screened.any():
        notes.append("§ From the posterior's peak alone, which is enough to place this model.")
    if not table.candidate.all():
        notes.append("¶ Shown for comparison, but not open to be recommended.")
    if not table.converged.all():
        notes.append("‡ The fit has not converged, but the evidence does not rest on it.")
    return " ".join(notes)


def forecast(forecast: Forecast) -> pd.DataFrame:
    """Return a display table of selected forecast steps.

    With several series, it has the next step of `MAX_PRINTED_ROWS` of them, the unusual first.
    """
    counts, table = forecast.counts, forecast.table
    steps = {1} if counts.n_series > 1 else {1, 2, 3, (forecast.horizon + 1) // 2, forecast.horizon}
    table = table[table.ahead.isin(steps)]
    if counts.n_series > 1:
        table = table.iloc[forecast.series_order[:MAX_PRINTED_ROWS]]
    table = format_time_columns(counts, table)
    columns = {
        "Time": table.time,
        "Expected count": table["mean"].map(format_number),
        "80% interval": format_ranges(table.q10, table.q90),
        "95% interval": format_ranges(table["q2.5"], table["q97.5"]),
    }
    states = table.filter(like="p_state_")
    if states.shape[1] > 1:
        for k, name in enumerate(states, 1):
            columns[f"P(state {k})"] = states[name].map("{:.2f}".format)
    return _build_table_with_series(counts, table, columns)
