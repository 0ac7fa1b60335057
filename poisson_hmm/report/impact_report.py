"""Build the report of `phmm impact`, and write its data files."""

import json
import math
from pathlib import Path
from typing import Any

from poisson_hmm.analysis.impact import Impact
from poisson_hmm.error_hints import format_for_shell
from poisson_hmm.model.options import MODEL_OPTIONS, to_list
from poisson_hmm.progress import show_progress
from poisson_hmm.report import build
from poisson_hmm.report.output import get_default_output_directory, publish_output
from poisson_hmm.report.rendering import render_report
from poisson_hmm.report.spreadsheets import write_csv
from poisson_hmm.report.study import Study
from poisson_hmm.report.tables import format_time_columns
from poisson_hmm.text.answer import format_subject

DATA_FILES = ("impact.csv", "placebos.csv", "impact.json")
_TOTALS = (
    "observed",
    "expected",
    "excess",
    "excess_low",
    "excess_high",
    "ratio",
    "ratio_low",
    "ratio_high",
)


def _write_data_files(impact: Impact, provenance: dict[str, Any], directory: Path) -> None:
    """Write the `DATA_FILES`. In the JSON, a ratio without a finite value is null."""
    table, placebos = (
        format_time_columns(impact.counts, x).round(5) for x in (impact.table, impact.placebos)
    )
    write_csv(table, directory / "impact.csv")
    write_csv(placebos, directory / "placebos.csv")
    totals = {name: getattr(impact, name) for name in _TOTALS}
    results = {
        "headline": impact.headline,
        "start": table.time.iloc[0],
        "end": table.time.iloc[-1],
        "treated": impact.treated,
        "controls": impact.controls,
        **{name: round(x, 5) if math.isfinite(x) else None for name, x in totals.items()},
        "placebos": {"dates": len(placebos), "as_large": int(placebos.is_as_large.sum())},
        "model": impact.fit.name,
        "summary": list(impact.key_points.values()),
        "warnings": [*map(format_for_shell, impact.cautions)],
        **provenance,
    }
    text = json.dumps(results, indent=2, ensure_ascii=False)
    (directory / "impact.json").write_text(text + "\n", encoding="utf-8")


@show_progress("Building the report")
def build_impact_report(
    data: build.FilePath,
    out: build.FilePath | None = None,
    *,
    start: Any,
    end: Any = None,
    controls: Any = (),
    treated: Any = (),
    seed: int = 0,
    **options: Any,
) -> Path:
    """Estimate an impact in the file `data`, write it into `out`, and return the HTML's path.

    `options` are those of `read_counts` and the model options of `estimate_impact`. If they name
    the `count` column and no `series`, the `controls` are further columns of the file.
    """
    default_directory = get_default_output_directory(data)
    directory = Path(out or default_directory.with_name(f"{default_directory.name}-impact"))
    settings = {name: options.pop(name) for name in MODEL_OPTIONS if name in options}
    question = {
        "start": str(start),
        "end": None if end is None else str(end),
        "controls": [*map(str, to_list(controls))],
        "treated": [*map(str, to_list(treated))],
    }
    read_options = dict(options)
    if controls and options.get("count") and not options.get("series"):
        count_columns = options["count"]
        if isinstance(count_columns, str):
            count_columns = count_columns.split(",")
        read_options["count"] = list(dict.fromkeys([*to_list(count_columns), *to_list(controls)]))
    with build.prepare_build() as cache_directory:
        study = Study(data, read_options, settings, seed, cache_directory=cache_directory)
        with publish_output(
            directory,
            (*build.REPORT_FILES, *DATA_FILES),
            owner="impact",
            source=data,
            read_options=options,
            is_explicit_directory=out is not None,
        ) as staging_directory:
            build.print_progress(f"{study.counts.describe()}\nFitting the earlier counts")
            impact = study.estimate_impact(**question)
            build.print_progress(repr(impact))
            parameters = build.get_notebook_parameters(study, data) | question
            job = build.make_job("your-data/6_impact", **parameters)
            notebooks = build.run_jobs(study, [job], cache_directory, staging_directory)
            _write_data_files(impact, study.provenance, staging_directory)
            render_report(
                notebooks,
                staging_directory,
                title=f"What was the effect on {format_subject(impact.counts)}?",
                subtitle=study.counts.names.source,
            )
    return directory / "report.html"
