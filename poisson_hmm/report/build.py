"""Build a report: run its notebooks, render them and write its data files."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from poisson_hmm.error_hints import format_for_shell
from poisson_hmm.formatting import counted
from poisson_hmm.inference.diagnostics import ConvergenceWarning
from poisson_hmm.limits import States, parse_state_counts
from poisson_hmm.model.options import MODEL_OPTIONS
from poisson_hmm.paper import PUBLISHED
from poisson_hmm.progress import print_message, show_progress
from poisson_hmm.report import data_files, interactive_timeline
from poisson_hmm.report.cache import CACHE_DIRECTORY_VARIABLE
from poisson_hmm.report.execute import Job, run_notebooks
from poisson_hmm.report.output import get_default_output_directory, publish_output
from poisson_hmm.report.rendering import pandoc, render_report
from poisson_hmm.report.settings import read_settings
from poisson_hmm.report.spreadsheets import write_csv
from poisson_hmm.report.study import Study
from poisson_hmm.resources import get_resource_directory
from poisson_hmm.text.answer import build_title

FilePath = str | PathLike[str]
SettingsSource = FilePath | Mapping[str, Any] | None

REPORT_FILES = ("report.html", "report.pdf")
# Each kernel holds the counts and the fit, and takes about 0.5 GB for a million.
MAX_COUNTS_ACROSS_KERNELS = 1_000_000
# The slowest notebooks start first, in this order. The comparison is slow too, but it mostly waits
# for the replication.
_STARTED_FIRST = ("07_replication", "06_predictive", "03_sampler", "05_comparison", "4_forecast")
# These notebooks depend on the results of the others.
_STARTED_LAST = ("08_summary", "1_answer")


def print_progress(message: str) -> None:
    print_message(format_for_shell(message))


@contextmanager
def prepare_build() -> Iterator[Path]:
    """Check for pandoc, suppress convergence warnings and yield a temporary cache directory."""
    pandoc.find_executable()  # fail now if pandoc is missing, not after the notebooks have run
    # The report states which fits have not converged, so the warnings would only repeat it.
    with (
        TemporaryDirectory(prefix="phmm-") as name,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        yield Path(name)


def make_job(notebook: str, **parameters: Any) -> Job:
    """Return the job that runs the packaged `notebook`, a path without its suffix."""
    template = get_resource_directory("notebooks") / f"{notebook}.ipynb"
    return Job(template, template.stem, parameters)


def _make_job_for_states(notebook: str, n_states: int, **parameters: Any) -> Job:
    """Return a job that runs `notebook` with `n_states`, named with the suffix `_K<n_states>`."""
    job = make_job(notebook, **parameters, n_states=n_states)
    return replace(job, name=f"{job.name}_K{n_states}")


def _list_paper_jobs(study: Study) -> list[Job]:
    """Return the jobs of the paper's report, in document order."""
    parameters = {"settings": study.settings, "seed": study.seed}
    return [
        make_job("08_summary", **parameters),
        make_job("01_data", seed=study.seed),
        make_job("02_model", settings=study.settings, n_states=2),
        *(_make_job_for_states("03_sampler", k, **parameters) for k in PUBLISHED),
        *(_make_job_for_states("04_states", k, **parameters) for k in PUBLISHED),
        make_job("05_comparison", **parameters),
        make_job("06_predictive", **parameters),
        make_job("07_replication", **parameters),
    ]


def _list_states_jobs(study: Study, parameters: dict[str, Any]) -> list[Job]:
    """Return the jobs of the states notebook.

    There is one for recommended regimes and, with `details`, one for each plain fit.
    """
    notebook, options = "your-data/3_states", study.options
    detailed_states = [k for k in options.states if k > 1] if options.details else []
    jobs = [_make_job_for_states(notebook, k, **parameters) for k in detailed_states]
    n_regimes = study.selection.recommendation.n_states
    is_already_listed = study.model.spec.is_conjugate and n_regimes in detailed_states
    if n_regimes > 1 and not is_already_listed:
        jobs.insert(0, make_job(notebook, **parameters))
    return jobs


def get_notebook_parameters(study: Study, file: FilePath) -> dict[str, Any]:
    """Return the parameters with which a notebook in your-data/ finds `study` in the cache."""
    return {
        "data": Path(file).name,
        "columns": study.columns,
        "settings": study.settings,
        "seed": study.seed,
    }


def _list_report_jobs(study: Study, file: FilePath) -> list[Job]:
    """Return the jobs of a report on `file`, in document order."""
    parameters = get_notebook_parameters(study, file)
    return [
        make_job("your-data/1_answer", **parameters),
        make_job("your-data/2_data", **parameters),
        *_list_states_jobs(study, parameters),
        make_job("your-data/4_forecast", **parameters),
        make_job("your-data/5_models", **parameters),
    ]


def _get_start_priority(job: Job) -> int:
    """Return the sort key that orders `job` for execution; lower starts earlier."""
    name = job.template.stem
    if name in _STARTED_FIRST:
        return _STARTED_FIRST.index(name)
    default_priority = len(_STARTED_FIRST)
    return default_priority + 1 if name in _STARTED_LAST else default_priority


def run_jobs(
    study: Study, jobs: list[Job], cache_directory: Path, staging_directory: Path
) -> list[Path]:
    """Run `jobs`, and return the paths of the executed notebooks in the same order."""
    print_progress(f"Running {counted(len(jobs), 'notebook')}")
    ordered_jobs = sorted(jobs, key=_get_start_priority)
    # A warning would leave the path of its source file in the executed notebook.
    environment = {CACHE_DIRECTORY_VARIABLE: str(cache_directory), "PYTHONWARNINGS": "ignore"}
    max_parallel = max(1, MAX_COUNTS_ACROSS_KERNELS // len(study.counts))
    paths = run_notebooks(ordered_jobs, staging_directory / "notebooks", environment, max_parallel)
    return [paths[ordered_jobs.index(job)] for job in jobs]


@show_progress("Building the report")
def build_paper(
    out: FilePath = "reports/paper", *, settings: SettingsSource = None, seed: int = 0
) -> Path:
    """Reproduce the paper in the directory `out`, and return the path of the HTML report."""
    with prepare_build() as cache_directory:
        study = Study(None, None, settings, seed, cache_directory=cache_directory)
        with publish_output(
            Path(out), (*REPORT_FILES, "table1.csv"), owner="paper"
        ) as staging_directory:
            notebooks = run_jobs(study, _list_paper_jobs(study), cache_directory, staging_directory)
            write_csv(study.replication.table, staging_directory / "table1.csv")
            print_progress("Setting the HTML and the PDF")
            render_report(
                notebooks,
                staging_directory,
                title="Hidden states of a fetal lamb",
                subtitle="The Poisson hidden Markov model of Holsclaw (2010), reproduced",
                prefix="S",
            )
    return Path(out, "report.html")


@show_progress("Building the report")
def build_report(
    data: FilePath,
    out: FilePath | None = None,
    *,
    states: States | None = None,
    horizon: int | None = None,
    details: bool | None = None,
    settings: SettingsSource = None,
    seed: int = 0,
    **options: Any,
) -> Path:
    """Analyse the file `data` into the directory `out`, and return the path of the HTML report.

    `options` are those of `read_counts`, and those of `select` that fix a part of the model.
    Arguments override the values in `settings`.
    """
    is_explicit_directory = out is not None
    out = get_default_output_directory(data) if out is None else Path(out)
    overrides = {
        "states": None if states is None else parse_state_counts(states),
        "horizon": horizon,
        "details": details,
    } | {name: options.pop(name, None) for name in MODEL_OPTIONS}
    settings = read_settings(settings) | {
        name: value for name, value in overrides.items() if value is not None
    }
    with prepare_build() as cache_directory:
        study = Study(data, options, settings, seed, cache_directory=cache_directory)
        names = study.counts.names
        expected_files = (*REPORT_FILES, *data_files.STUDY_FILES)
        with publish_output(
            out,
            expected_files,
            owner="report",
            replaces=["fit"],
            source=data,
            read_options=options | {"count": ",".join(study.counts.channels)},
            is_explicit_directory=is_explicit_directory,
        ) as staging_directory:
            print_progress(f"{study.counts.describe()}\nComparing models")
            print_progress(f"Recommended: {study.selection.recommendation.model}")
            notebooks = run_jobs(
                study, _list_report_jobs(study, data), cache_directory, staging_directory
            )
            print_progress("Writing the tables, the HTML and the PDF")
            data_files.write_study(study, staging_directory)
            render_report(
                notebooks,
                staging_directory,
                title=build_title(study.counts),
                subtitle=names.source,
                scripts=interactive_timeline.build_scripts(study.model, figure_name="fitted"),
            )
    return out / "report.html"
