"""The command handlers. Slow imports are lazy, so each command loads only what it needs."""

import argparse
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from poisson_hmm.cli.arguments import (
    ALARM_EXIT_STATUS,
    COLUMN_ARGUMENTS,
    ROW_ARGUMENTS,
)
from poisson_hmm.error_hints import format_for_shell, format_option
from poisson_hmm.formatting import listed
from poisson_hmm.limits import InputError, validate_integer
from poisson_hmm.progress import print_message
lazy from poisson_hmm.analysis.monitoring import monitor
lazy from poisson_hmm.batch.each import fit_each
lazy from poisson_hmm.cli.new_counts import read_new_counts
lazy from poisson_hmm.course.editions import copy_notebooks
lazy from poisson_hmm.course.handouts import build_handouts
lazy from poisson_hmm.inference.diagnostics import ConvergenceWarning
lazy from poisson_hmm.inference.fit import load_fit
lazy from poisson_hmm.inference.sampling import fit_without_warning
lazy from poisson_hmm.inference.spec_resolution import resolve_state_count
lazy from poisson_hmm.io.closed_times import CLOSED_COUNTS_NOTE
lazy from poisson_hmm.io.files import add_transition_covariates, read_counts
lazy from poisson_hmm.model.options import MODEL_OPTIONS
lazy from poisson_hmm.report.build import build_paper, build_report
lazy from poisson_hmm.report.data_files import FIT_FILES, write_fit
lazy from poisson_hmm.report.impact_report import build_impact_report
lazy from poisson_hmm.report.output import get_default_output_directory, publish_output
lazy from poisson_hmm.report.settings import StudyOptions, parse_options, read_settings
lazy from poisson_hmm.report.spreadsheets import write_csv
lazy from poisson_hmm.text.cautions import build_intervention_cautions, build_outlier_cautions

MAX_PRINTED_FAILURES = 10  # each.csv lists every failed group


def _get_specified_options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the options in `names` that were set on the command line."""
    values = {name: getattr(arguments, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _get_read_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `read_counts` that were set on the command line."""
    return _get_specified_options(arguments, *COLUMN_ARGUMENTS, *ROW_ARGUMENTS)


def _print_result(text: str) -> None:
    print_message(text, sys.stdout)


def _print_report_paths(html_path: Path) -> None:
    _print_result(f"Wrote {html_path} and {html_path.with_suffix('.pdf')}")


def _run_paper(arguments: argparse.Namespace) -> None:
    output_directory = arguments.out or "reports/paper"
    _print_report_paths(
        build_paper(output_directory, settings=arguments.settings, seed=arguments.seed)
    )


def _run_report(arguments: argparse.Namespace) -> None:
    options = _get_specified_options(
        arguments, "states", "horizon", "details", "settings", "seed", *MODEL_OPTIONS
    )
    _print_report_paths(
        build_report(arguments.file, arguments.out, **options, **_get_read_options(arguments))
    )


def _run_impact(arguments: argparse.Namespace) -> None:
    options = _get_specified_options(
        arguments, "start", "end", "controls", "treated", "seed", *MODEL_OPTIONS
    )
    _print_report_paths(
        build_impact_report(
            arguments.file, arguments.out, **options, **_get_read_options(arguments)
        )
    )


def _run_fit(arguments: argparse.Namespace) -> None:
    """Run `phmm fit`, merging the settings file with the command-line options."""
    warnings.simplefilter("ignore", ConvergenceWarning)  # the printed summary reports convergence
    options = parse_options(
        read_settings(arguments.settings)
        | _get_specified_options(arguments, "states", *MODEL_OPTIONS)
    )
    output_directory = Path(arguments.out or get_default_output_directory(arguments.file))
    if arguments.each:
        _fit_groups(arguments, options, output_directory)
    else:
        _fit_single_model(arguments, options, output_directory)


def _fit_single_model(
    arguments: argparse.Namespace, options: StudyOptions, output_directory: Path
) -> None:
    """Fit one model to the file, write its data files and print its summary."""
    if len(options.states) > 1 and arguments.states:
        raise InputError(
            f"--states is {arguments.states}. Give one number, or compare them with `phmm report`."
        )
    for name in _get_specified_options(arguments, "scheduler", "jobs"):
        raise InputError(f"--{name} requires --each. Add --each, or leave --{name} out.")
    requested_states = options.states[0] if len(options.states) == 1 else None
    n_states = resolve_state_count(
        requested_states, options.model.get("chain", "markov"), options.model.get("fixed")
    )
    read_options = _get_read_options(arguments)
    counts = read_counts(arguments.file, **add_transition_covariates(read_options, options.model))
    with publish_output(
        output_directory,
        FIT_FILES,
        owner="fit",
        source=arguments.file,
        read_options=read_options | {"count": ",".join(counts.channels)},
        is_explicit_directory=bool(arguments.out),
    ) as staging_directory:
        _print_result(counts.describe())
        prior, fit_options = options.build_prior(counts, n_states), options.model | options.sampling
        fit = fit_without_warning(counts, n_states, prior, seed=arguments.seed, **fit_options)
        file_names = write_fit(fit, staging_directory)
    _print_result(repr(fit))
    format_options: dict[str, Any] = {"float_format": "{:.3f}".format}
    if "effects.csv" in file_names:
        _print_result("\nEffects on the mean, with 95% intervals:")
        _print_result(fit.effects().to_string(**format_options))
    if "transition_effects.csv" in file_names:
        _print_result("\nOdds ratios of each move against staying, with 95% intervals:")
        _print_result(fit.transition_effects().to_string(**format_options))
    if "change_points.csv" in file_names:
        _print_result(
            f"\nLasting changes:\n{fit.change_points().to_string(index=False, **format_options)}"
        )
    for note in build_outlier_cautions(fit) + build_intervention_cautions(fit):
        _print_result(format_for_shell(note))
    _print_result(f"Wrote {', '.join(file_names)} in {output_directory}")


def _fit_groups(
    arguments: argparse.Namespace, options: StudyOptions, output_directory: Path
) -> None:
    """Fit each group of the file, write each.csv and print the groups that failed."""
    read_options = _get_read_options(arguments) | {"each": arguments.each}
    with publish_output(
        output_directory,
        ["each.csv"],
        owner="fit --each",
        source=arguments.file,
        read_options=read_options,
        is_explicit_directory=bool(arguments.out),
    ) as staging_directory:
        table = fit_each(
            arguments.file,
            options.states,
            prior=options.build_prior,
            **options.model,
            seed=arguments.seed,
            jobs=arguments.jobs,
            scheduler=arguments.scheduler,
            **read_options,
            **options.sampling,
        )
        if table.model.isna().all():
            raise InputError(f"No group could be fitted. In {table.group[0]}: {table.problem[0]}")
        write_csv(table, staging_directory / "each.csv")
    groups = table.drop_duplicates("group")
    failed_groups = groups[groups.model.isna()]
    _print_result(groups.model.value_counts().rename_axis(None).to_string())
    for row in failed_groups.head(MAX_PRINTED_FAILURES).itertuples():
        print_message(f"Not fitted: {row.group}. {row.problem}")
    _print_result(
        f"Fitted {len(groups) - len(failed_groups):,} of {len(groups):,} groups. "
        f"Wrote {output_directory / 'each.csv'}"
    )


def _run_monitor(arguments: argparse.Namespace) -> int:
    """Print the monitoring table, and return `ALARM_EXIT_STATUS` if it has an alarm, else 0."""
    path = Path(arguments.fit)
    fit = load_fit(path / "fit.npz" if path.is_dir() else path)
    read_options = _get_read_options(arguments)
    counts = read_new_counts(fit.counts, arguments.file, read_options)
    with warnings.catch_warnings(action="ignore"):  # they are printed below as notes
        table = monitor(fit, counts, arguments.rate)
    # A count at a closed time is not tested, so it is reported unless the fit left it out too.
    new_notes = [note for note in counts.notes if note not in fit.counts.notes]
    notes = table.attrs["notes"] + [n for n in new_notes if n.startswith(CLOSED_COUNTS_NOTE)]
    if arguments.last is not None:
        by_series = table.groupby("series") if "series" in table else table
        table = by_series.tail(validate_integer(arguments.last, "--last", 1))
    table = table.assign(time=fit.counts.format_times(table.time))
    has_alarm = bool(table.alarm.any())
    if arguments.json:
        rows = json.loads(table.to_json(orient="records", double_precision=15))
        _print_result(json.dumps({"alarm": has_alarm, "notes": notes, "rows": rows}, indent=2))
    else:
        if not table.empty:
            _print_result(table.to_string(index=False, float_format="{:.4g}".format))
        for note in notes:
            _print_result(note)
        if inherited_options := [
            format_option(name, value)
            for name, values in counts.reading
            for value in (values if isinstance(values, tuple) else [values])
            if name not in read_options
        ]:
            _print_result(
                format_for_shell(
                    f"The file was read as the fit's was, with {listed(inherited_options)}."
                )
            )
    return ALARM_EXIT_STATUS if has_alarm else 0


def _run_notebooks(arguments: argparse.Namespace) -> None:
    written_paths, existing_paths = copy_notebooks(Path(arguments.directory), arguments.student)
    suffix = f", and kept {len(existing_paths)} already there" if existing_paths else ""
    _print_result(f"Wrote {len(written_paths)} notebooks in {arguments.directory}{suffix}")


def _run_handouts(arguments: argparse.Namespace) -> None:
    output_directory = Path(arguments.out or "reports/lessons")
    _print_result(f"Wrote {len(build_handouts(output_directory))} handouts in {output_directory}")


#: Handlers by command name. Each returns its exit status, or None for 0.
COMMANDS: dict[str, Callable[[argparse.Namespace], int | None]] = {
    "paper": _run_paper,
    "report": _run_report,
    "fit": _run_fit,
    "impact": _run_impact,
    "monitor": _run_monitor,
    "notebooks": _run_notebooks,
    "handouts": _run_handouts,
}
