"""Write the CSV, JSON and NPZ output of `phmm fit` and `phmm report`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from poisson_hmm.analysis.status import build_status_table
from poisson_hmm.error_hints import format_for_shell
from poisson_hmm.inference.fit import Fit
from poisson_hmm.progress import show_progress
from poisson_hmm.report.spreadsheets import write_csv
from poisson_hmm.report.study import Study
from poisson_hmm.report.tables import format_time_columns
from poisson_hmm.text.answer import headline
from poisson_hmm.text.state_names import name_states

#: Each file's description, as the report prints it.
FIT_FILES = {
    "expected.csv": "the count, the usual level and its range, and the fitted mean at each time",
    "components.csv": "the factors whose product is the fitted mean at each time",
    "departures.csv": "every stretch away from the usual level",
    "change_points.csv": "every lasting change",
    "now.csv": "the state of each series at its last count",
    "effects.csv": "what each trend, cycle, covariate or series multiplies the level by",
    "transition_effects.csv": "what each covariate or cycle multiplies the odds of a move by",
    "channel_rates.csv": "the rate of each channel in each state",
    "state_ratios.csv": "each state's rate over the usual one",
    "episodes.csv": "every run of the likeliest state",
    "states.csv": "the probability of each state at each time",
    "summary.csv": "each parameter's posterior and diagnostics",
    "fit.npz": "the fitted model itself",
}
STUDY_FILES = FIT_FILES | {
    "forecast.csv": "the mean and quantiles of each future count",
    "comparison.csv": "the evidence for each model",
    "results.json": "the answer and its leading numbers, for a program to read",
}
#: results.json includes the first MAX_JSON_ROWS rows of each of these tables.
JSON_TABLES = "departures", "change_points", "now", "effects", "state_ratios"
MAX_JSON_ROWS = 10


def _build_states_table(fit: Fit) -> pd.DataFrame:
    """Return each row's count, likeliest state, and smoothed and filtered state probabilities.

    The segments of a structural model have no filtered probabilities.
    """
    counts, smoothed = fit.counts, fit.state_probabilities()
    columns = {
        "series": counts.series,
        "time": counts.index,
        "count": pd.array(fit.observed, "Int64"),
    }
    columns |= {"exposure": counts.exposure, "state": smoothed.argmax(axis=1) + 1}
    for kind in ["smoothed"] if fit.spec.structure else ["smoothed", "filtered"]:
        probability = fit.state_probabilities(kind)
        columns |= {f"{kind}_{k}": column for k, column in enumerate(probability.T, 1)}
    return pd.DataFrame({name: column for name, column in columns.items() if column is not None})


def _build_state_ratio_table(fit: Fit) -> pd.DataFrame:
    return fit.state_ratios().assign(name=name_states(fit)).reset_index()


def _get_table_builders(fit: Fit) -> dict[str, Callable[[Fit], pd.DataFrame]]:
    """Return a builder function by file name for each table of `fit`, except summary.csv."""
    builders = {
        "expected.csv": Fit.expected,
        "components.csv": Fit.decompose,
        "departures.csv": Fit.departures,
        "now.csv": build_status_table,
    }
    has_steps = bool(fit.spec.structure and fit.spec.baseline.steps)
    if has_steps or fit.spec.n_changes:
        builders["change_points.csv"] = Fit.change_points
    if fit.spec.has_regimes:
        builders["state_ratios.csv"] = _build_state_ratio_table
    if has_steps or fit.spec.latent_chain.has_states:
        builders |= {"states.csv": _build_states_table, "episodes.csv": Fit.episodes}
    if len(fit.effects()):
        builders["effects.csv"] = lambda fit: fit.effects().reset_index()
    if fit.spec.transition_terms:
        builders["transition_effects.csv"] = lambda fit: fit.transition_effects().reset_index()
    if fit.spec.channels:
        builders["channel_rates.csv"] = lambda fit: fit.channel_rates().reset_index()
    return builders


def _format_for_export(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with formatted times, and numbers rounded to five decimals.

    Effects and components keep ten, because a factor may be very close to 0 or to 1.
    """
    return format_time_columns(fit.counts, table).round(
        10 if {"effect", "transient"} & {*table} else 5
    )


def list_study_files(study: Study) -> dict[str, str]:
    """Return the entries of `STUDY_FILES` that `write_study` writes for `study`."""
    names = {
        *_get_table_builders(study.model),
        "summary.csv",
        "fit.npz",
        "comparison.csv",
        "results.json",
    }
    if study.forecast:
        names.add("forecast.csv")
    return {name: description for name, description in STUDY_FILES.items() if name in names}


@show_progress("Writing the tables")
def write_fit(fit: Fit, directory: Path) -> list[str]:
    """Write the `FIT_FILES` that apply to `fit` into `directory`, and return their names.

    States are numbered from 1. The tables of an unconverged fit have a `converged` column of False.
    """
    write_csv(fit.summary().reset_index(), directory / "summary.csv")
    for name, build_table in _get_table_builders(fit).items():
        table = _format_for_export(fit, build_table(fit))
        write_csv(table if fit.converged else table.assign(converged=False), directory / name)
    fit.save(directory / "fit.npz")
    return [name for name in FIT_FILES if (directory / name).exists()]


def _get_leading_records(fit: Fit, name: str) -> list[dict[str, Any]]:
    """Return the first rows of the table `name` as JSON records, or [] if `fit` lacks it."""
    build_table = _get_table_builders(fit).get(f"{name}.csv")
    if build_table is None:
        return []
    return json.loads(
        _format_for_export(fit, build_table(fit).head(MAX_JSON_ROWS)).to_json(orient="records")
    )


def _summarize_forecast_total(study: Study) -> dict[str, Any] | None:
    """Return the horizon, mean and interval of the forecast total, or None without a forecast."""
    if study.total is None:
        return None
    low, high = study.total.interval()
    return {"horizon": study.horizon, "mean": round(study.total.mean, 5), "low": low, "high": high}


def write_study(study: Study, directory: Path) -> None:
    """Write the `STUDY_FILES` that apply to the recommended model into `directory`."""
    selection, recommendation = study.selection, study.selection.recommendation
    write_fit(selection.best, directory)
    write_csv(selection.table.reset_index(), directory / "comparison.csv")
    if study.forecast:
        write_csv(
            format_time_columns(study.counts, study.forecast.table), directory / "forecast.csv"
        )
    results = {
        "headline": headline(selection.best),
        "kind": recommendation.kind,
        "close_kinds": recommendation.close_kinds,
        "recommended_model": recommendation.model,
        "recommended_states": recommendation.n_states,
        **{name: _get_leading_records(selection.best, name) for name in JSON_TABLES},
        "forecast_total": _summarize_forecast_total(study),
        "summary": [*map(format_for_shell, [*recommendation.sentences, *study.findings.values()])],
        "warnings": [*map(format_for_shell, study.cautions)],
        "data": format_for_shell(study.counts.describe()),
        **study.provenance,
    }
    text = json.dumps(results, indent=2, ensure_ascii=False)
    (directory / "results.json").write_text(text + "\n", encoding="utf-8")
