"""The argument parser and help text of each command."""

import argparse
import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from poisson_hmm.error_hints import format_for_shell, format_option
lazy from poisson_hmm.model.options import MODEL_OPTIONS

_EXAMPLES = """examples:
  phmm paper                                   reproduce Holsclaw (2010)
  phmm report visits.csv                       the same analysis of your own counts
  phmm report cases.xlsx --count cases --time year,week --horizon 26
  phmm report sites.csv --series site --exposure population --states 1-3
  phmm report tickets.csv --events --per day   a log, with a row for each event
  phmm report sales.csv --country NL           allow for public holidays
  phmm fit visits.csv --chain structural       the default model, with no comparison
  phmm fit visits.csv --states 2               one fit, with no notebook
  phmm fit road.csv --chain drift --family negative-binomial --period 12 --intervention 1983-02
  phmm fit sites.csv --each site --states 1-3  every site by itself, in one table
  phmm monitor reports/visits visits.csv       is this week unusual?
  phmm impact deaths.csv --start 2020-03-02    how many more than expected?
  phmm impact seats.csv --count front --controls rear --start 1983-02
  phmm notebooks course --student              the lessons, with the solutions blanked
"""
ALARM_EXIT_STATUS = 3  # returned by `phmm monitor` when a count raises an alarm
COLUMN_ARGUMENTS = {
    "count": "the column of counts, or several that share one hidden state, as in a,b,c",
    "time": "the column of times, or several, as in year,week",
    "exposure": "a column that multiplies the rate, such as a population",
    "series": "columns that label independent series, which share one model, as in region,sex",
    "covariates": "columns that may explain the counts, as in rain,holiday",
    "sheet": "the sheet of a workbook",
    "encoding": "that of a text file which is not UTF-8, such as cp1252 or shift-jis",
}
ROW_ARGUMENTS: dict[str, dict[str, Any]] = {
    "where": {
        "action": "append",
        "metavar": "COLUMN=VALUE",
        "help": "keep only these rows, as in age=total; may be repeated",
    },
    "timezone": {"metavar": "ZONE", "help": "the local clock, such as Europe/Berlin"},
    "per": {
        "metavar": "STEP",
        "help": "add up over each hour, day, week, month or year, or a length such as 15min",
    },
    "events": {"action": argparse.BooleanOptionalAction, "help": "each row is one event"},
    "cumulative": {
        "action": argparse.BooleanOptionalAction,
        "help": "the numbers are running totals",
    },
    "absent": {"choices": ["zero", "missing"], "help": "what a time with no row means"},
    "incomplete": {
        "type": int,
        "metavar": "N",
        "help": "the last N counts of each series are lower bounds, still being reported",
    },
}


def _parse_number_list(text: str) -> list[float] | bool:
    """Parse "24,168" as a list of floats, and "none" as False, which disables cycles in `fit`."""
    return False if text == "none" else [float(part) for part in text.split(",")]


def _split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not JSON ({error})") from None


# The parsing and help of the fields of `ModelOptions`, which validates them. A field without an
# entry is a string.
MODEL_ARGUMENTS: dict[str, dict[str, Any]] = {
    "family": {
        "metavar": "NAME",
        "help": "poisson, negative-binomial, quasi-poisson, zero-inflated or binomial",
    },
    "chain": {
        "metavar": "NAME",
        "help": "structural, markov (regimes), independent, changes or drift",
    },
    "trend": {"action": argparse.BooleanOptionalAction, "help": "a log-linear trend"},
    "period": {
        "type": _parse_number_list,
        "metavar": "STEPS",
        "help": "the length of a cycle; several, as in 24,168; or none",
    },
    "harmonics": {
        "type": _parse_number_list,
        "metavar": "N",
        "help": "the number of harmonics in each cycle (default: chosen from the data)",
    },
    "interventions": {
        "action": "append",
        "metavar": "TIME",
        "help": "a known time from which the level may differ, such as 1983-02; may be repeated",
    },
    "series_levels": {"action": argparse.BooleanOptionalAction, "help": "a level for each series"},
    "country": {"metavar": "CODE", "help": "allow for its public holidays, as in NL or DE-BY"},
    "transition_covariates": {
        "type": _split_names,
        "metavar": "NAMES",
        "help": "columns that drive the moves between regimes, as in rain,light",
    },
    "transition_period": {
        "type": _parse_number_list,
        "metavar": "STEPS",
        "help": "the length of a cycle in the moves between regimes; several, as in 24,168",
    },
    "fixed": {
        "type": _parse_json,
        "metavar": "JSON",
        "help": 'known rates, transition or initial, with null where free: {"rates": [0, null]}',
    },
}


def _add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the FILE argument and the options of `read_counts`."""
    parser.add_argument("file", metavar="FILE", help="CSV, TSV, plain text, .xlsx or Parquet")
    column_group = parser.add_argument_group(
        "columns, by name or number (found by themselves where there is no doubt)"
    )
    for name, help_text in COLUMN_ARGUMENTS.items():
        column_group.add_argument(f"--{name}", metavar="NAME", help=help_text)
    column_group.add_argument(
        "--no-exposure",
        dest="exposure",
        action="store_const",
        const=False,
        help="use no exposure, although a column looks like one",
    )
    row_group = parser.add_argument_group("what the rows are (asked for where there is doubt)")
    for name, keywords in ROW_ARGUMENTS.items():
        row_group.add_argument(f"--{name}", **keywords)


def _add_model_arguments(parser: argparse.ArgumentParser, default_description: str) -> None:
    """Add the model options. `default_description` says what happens to an omitted one."""
    model_group = parser.add_argument_group(
        f"the model (a part that is not given {default_description})"
    )
    for name in MODEL_OPTIONS:
        keywords = MODEL_ARGUMENTS.get(name, {})
        model_group.add_argument(format_for_shell(format_option(name)), dest=name, **keywords)


def _add_output_argument(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--out", metavar="DIR", help=f"where to write (default: {default})")


def _add_seed_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, help="fixes every result (default: 0)")


def _add_seed_and_settings_arguments(parser: argparse.ArgumentParser) -> None:
    _add_seed_argument(parser)
    parser.add_argument(
        "--settings", "--config", metavar="TOML", help="a file of priors and run lengths"
    )


def _add_paper_arguments(parser: argparse.ArgumentParser) -> None:
    _add_output_argument(parser, "reports/paper")
    _add_seed_and_settings_arguments(parser)


def _add_report_arguments(parser: argparse.ArgumentParser) -> None:
    _add_output_argument(parser, "reports/<file's stem>")
    _add_file_arguments(parser)
    _add_model_arguments(parser, "is chosen")
    parser.add_argument(
        "--states",
        metavar="RANGE",
        help="the numbers of regimes to try (default: 1-4); one number fixes the answer",
    )
    parser.add_argument("--horizon", type=int, metavar="STEPS", help="how far to forecast")
    parser.add_argument(
        "--details",
        action="store_true",
        default=None,
        help="show every number of states, not only the recommended",
    )
    _add_seed_and_settings_arguments(parser)


def _add_fit_arguments(parser: argparse.ArgumentParser) -> None:
    _add_output_argument(parser, "reports/<file's stem>")
    _add_file_arguments(parser)
    _add_model_arguments(parser, "is left out, unless --each has a range of states")
    parser.add_argument(
        "--states",
        metavar="K",
        help="the number of states; with --each, also a range to choose from (default there: 1-4)",
    )
    parser.add_argument("--each", metavar="COLUMN", help="fit each group by itself, into each.csv")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="processes for --each (default: every core)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run --each on this Dask cluster")
    _add_seed_and_settings_arguments(parser)


def _add_question_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the window of `phmm impact`, the controls and the treated series."""
    group = parser.add_argument_group("the question")
    group.add_argument(
        "--start", required=True, metavar="TIME", help="the first time that may be affected"
    )
    group.add_argument("--end", metavar="TIME", help="the last time to count (default: the last)")
    for name, help_text in (
        ("controls", "unaffected series or, with --count and no --series, unaffected columns"),
        ("treated", "the series to add up and measure (default: all but the controls)"),
    ):
        group.add_argument(
            f"--{name}",
            type=_split_names,
            action="extend",
            default=[],
            metavar="NAMES",
            help=help_text,
        )


def _add_impact_arguments(parser: argparse.ArgumentParser) -> None:
    _add_output_argument(parser, "reports/<file's stem>-impact")
    _add_question_arguments(parser)
    _add_file_arguments(parser)
    _add_model_arguments(parser, "is chosen")
    _add_seed_argument(parser)


def _add_monitor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a fit.npz, or the directory that holds it")
    _add_file_arguments(parser)
    parser.add_argument(
        "--rate",
        type=float,
        default=0.01,
        help="the probability of a false alarm at each step (default: 0.01)",
    )
    parser.add_argument(
        "--last", type=int, metavar="N", help="judge only each series' last N steps"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.epilog = (
        f"{parser.epilog}\n\n"
        "FILE is read as the fit's own file was. Give an option only where the two differ.\n"
        f"The status is {ALARM_EXIT_STATUS} if there is an alarm, and else 0."
    )


def _add_notebooks_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="files already there are kept")
    parser.add_argument("--student", action="store_true", help="blank the lessons' solutions")


def build_parser(argv: Sequence[str] = ("report", "fit")) -> argparse.ArgumentParser:
    """Return the `phmm` parser, with a subparser for each command.

    The model options are slow to import, so the commands that take them get their arguments only
    if one occurs in `argv`.
    """
    formatter_options: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser(
        "phmm",
        description="Find regimes, lasting changes, drift and seasons in counts.",
        epilog=_EXAMPLES,
        **formatter_options,
    )
    parser.add_argument("--version", action="version", version=version("poisson-hmm"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str) -> argparse.ArgumentParser:
        examples = [line for line in _EXAMPLES.splitlines() if line.startswith(f"  phmm {name} ")]
        epilog = "\n".join(["examples:", *examples]) if examples else None
        return subparsers.add_parser(
            name, help=description, description=description, epilog=epilog, **formatter_options
        )

    _add_paper_arguments(add_command("paper", "reproduce the paper, as HTML and PDF"))
    report_parser = add_command("report", "analyse a file of counts, as HTML and PDF")
    fit_parser = add_command("fit", "fit one model to a file, or one to each group in it")
    impact_parser = add_command("impact", "estimate the events added or averted from a given time")
    if {"report", "fit", "impact"} & {*argv}:
        _add_impact_arguments(impact_parser)
        _add_report_arguments(report_parser)
        _add_fit_arguments(fit_parser)
    _add_monitor_arguments(add_command("monitor", "judge the counts that came after a saved fit"))
    _add_notebooks_arguments(
        add_command("notebooks", "write a working copy of the notebooks and lessons")
    )
    _add_output_argument(
        add_command("handouts", "write the solved lessons as HTML"), "reports/lessons"
    )
    return parser
