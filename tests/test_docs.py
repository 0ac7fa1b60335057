"""The documentation's examples run and give the stated results, and its tables match the code."""

import argparse
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from examples import build_sticky_model, simulate_counts
from manual import (
    METHODS,
    PAGES,
    PERFORMANCE,
    README,
    REFERENCE,
    ROOT,
    YOUR_DATA,
    extract_code_blocks,
    extract_code_spans,
    list_table_entries,
    parametrize_pages,
    parse_table_rows,
    read_page,
    read_prose,
    run_python_examples,
)

from poisson_hmm import limits
from poisson_hmm.analysis import chain_search, forecasting
from poisson_hmm.cli import run_command
from poisson_hmm.cli.arguments import ALARM_EXIT_STATUS, MODEL_ARGUMENTS, build_parser
from poisson_hmm.error_hints import format_for_shell, format_option
from poisson_hmm.inference.structural.event_search import MAX_EVENTS
from poisson_hmm.report import build, data_files
from poisson_hmm.report.settings import read_settings

WEEKS = pd.date_range("2021-01-04", periods=104, freq="7D")
OUTBREAK = slice(60, 68)

pytestmark = pytest.mark.xdist_group("docs")  # the tests share the examples' output


def extract_commands(text):
    """Return the arguments of each `phmm` command in the shell blocks of `text`."""
    lines = re.findall(r"\bphmm (.*)", "".join(extract_code_blocks(text, "sh")))
    return [shlex.split(line, comments=True) for line in lines]


# Examples


def write_example_files():
    """Write the input files that the documentation's examples name."""
    rng = np.random.default_rng(0)
    rates = np.full(len(WEEKS), 10)
    rates[OUTBREAK] = 30
    pd.DataFrame({"date": WEEKS, "visits": rng.poisson(rates)}).to_csv("visits.csv", index=False)
    cases = simulate_counts(build_sticky_model([2, 12]), len(WEEKS)).values.astype(int)
    WEEKS.isocalendar()[["year", "week"]].assign(cases=cases).to_excel("cases.xlsx", index=False)
    sites = {"date": [*WEEKS[:52]] * 2, "site": np.repeat(["North", "South"], 52), "cases": cases}
    pd.DataFrame(sites).assign(population=1000).to_csv("sites.csv", index=False)
    minutes = np.sort(rng.integers(0, 30 * 24 * 60, 300))
    opened = WEEKS[0] + pd.to_timedelta(minutes, "min")
    pd.DataFrame({"opened": opened, "topic": "printer"}).to_csv("tickets.csv", index=False)
    shutil.copytree(ROOT / "data", "data")


@pytest.fixture(scope="module", autouse=True)
def example_directory(tmp_path_factory):
    """Change to a directory of example files, and stub out notebooks and rendering.

    A report then writes only its data files. Other tests cover the rest.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("docs"))
        patch.setattr(build, "run_jobs", lambda *_: [])
        patch.setattr(build, "render_report", lambda *_, **__: None)
        write_example_files()
        yield


QUESTIONS = {
    "outbreak": "Was there an outbreak?",
    "change": "Did the level change, and when?",
    "effect": "What was the effect of something known?",
    "log": "What is in this log of events?",
    "week": "Is this week unusual?",
}


def read_question_section(question):
    return read_page(YOUR_DATA).split(f"### {QUESTIONS[question]}\n")[1].split("\n#")[0]


def run_question_command(question):
    """Run the one command in a question's section of "Your data", and return its exit status."""
    (command,) = extract_commands(read_question_section(question))
    return run_command(command)


def extract_numbers(pattern, text):
    """Return the numbers in `text` where `pattern` has N, ignoring line wrapping."""
    match = re.search(pattern.replace("N", r"(\d+(?:\.\d+)?)"), " ".join(text.split()))
    assert match, pattern
    return [float(number) for number in match.groups()]


def test_your_data_opens_with_tested_questions():
    opening = read_page(YOUR_DATA).split("\n## ")[1]
    assert re.findall(r"^### (.*)", opening, re.M) == list(QUESTIONS.values())


def read_results(stem):
    return json.loads(Path("reports", stem, "results.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def outbreak_results():
    assert run_question_command("outbreak") == 0
    return read_results("visits")


def test_outbreak_example_dates_the_outbreak(outbreak_results):
    largest = outbreak_results["departures"][0]
    assert [largest["start"], largest["end"]] == list(WEEKS[OUTBREAK][[0, -1]].astype(str))
    assert outbreak_results["now"][0]["state"] == "usual"


def test_change_example_gives_documented_date_and_ratio():
    assert run_question_command("change") == 0
    change = read_results("coal")["change_points"][0]
    percent_decrease, year = extract_numbers(
        "fell by about N% around N", read_question_section("change")
    )
    assert int(change["earliest"]) <= year <= int(change["latest"])
    assert change["ratio"] == pytest.approx(1 - percent_decrease / 100, abs=0.05)


def test_effect_example_gives_documented_ratio():
    assert run_question_command("effect") == 0
    effects = pd.read_csv("reports/seatbelts/effects.csv", index_col="effect")
    (ratio,) = extract_numbers("casualties by about N", read_question_section("effect"))
    assert effects.ratio["1983-02"] == pytest.approx(ratio, abs=0.02)
    assert "log_petrol_price" in effects.index


def test_event_log_example_counts_by_day():
    assert run_question_command("log") == 0
    counts = pd.read_csv("reports/tickets/expected.csv")["count"]
    assert (len(counts), counts.sum(), read_results("tickets")["kind"]) == (30, 300, "steady")


@pytest.mark.parametrize(("count", "status"), [(11, 0), (30, ALARM_EXIT_STATUS)])
def test_monitor_example_alarms_on_high_count(outbreak_results, count, status):
    file = Path("visits.csv")
    before = file.read_text()
    file.write_text(f"{before}{WEEKS[-1] + WEEKS.freq:%Y-%m-%d},{count}\n")
    try:
        assert run_question_command("week") == status
    finally:
        file.write_text(before)


@pytest.mark.slow
def test_remaining_documented_commands_run_in_sequence(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_example_files()
    question_commands = extract_commands("".join(map(read_question_section, QUESTIONS)))
    other_commands = [
        command
        for command in extract_commands("".join(map(read_page, PAGES)))
        if command not in question_commands
    ]
    assert {"report", "fit"} <= {command[0] for command in other_commands}
    for command in other_commands:
        assert run_command(command) == 0, command


@parametrize_pages(
    [page for page in PAGES if page != REFERENCE and extract_code_blocks(read_page(page), "python")]
)
def test_python_examples_run(page):
    run_python_examples(page)


def test_settings_example_is_valid():
    (block,) = extract_code_blocks(read_page(YOUR_DATA), "toml")
    Path("settings.toml").write_text(block, "utf-8")
    assert read_settings("settings.toml")["sampling"]["draws"] == 2000


# Commands, files and limits


def get_flags_by_command():
    parser = build_parser()
    (subparsers,) = (
        action for action in parser._actions if isinstance(action, argparse._SubParsersAction)
    )
    return {
        name: {flag for action in subparser._actions for flag in action.option_strings}
        - {"-h", "--help"}
        for name, subparser in subparsers.choices.items()
    }


def test_every_command_and_flag_is_documented():
    flags = get_flags_by_command()
    usage = [entry.split() for entry in list_table_entries(REFERENCE, "Command")]
    assert [words[1] for words in usage] == list(flags)
    documented = {
        entry.split()[0] for entry in list_table_entries(YOUR_DATA, "Option|Part of the model")
    }
    documented |= {word for words in usage for word in words if word.startswith("--")}
    assert documented == set().union(*flags.values())


def test_model_options_table_pairs_flags_with_python_names():
    table = parse_table_rows(YOUR_DATA, "Part of the model")
    pairs = {extract_code_spans(row[1])[0]: extract_code_spans(row[0])[0] for row in table}
    assert pairs == {name: format_for_shell(format_option(name)) for name in MODEL_ARGUMENTS}


@parametrize_pages(PAGES)
def test_flags_in_prose_exist(page):
    flags = get_flags_by_command()
    all_flags = set().union(*flags.values(), ["--help"])
    for code in extract_code_spans(read_prose(page)):
        if code.startswith(("--", "phmm ")):
            command = code.split()[1] if code.startswith("phmm ") else "COMMAND"
            valid_flags = all_flags if command == "COMMAND" else flags[command] | {"--help"}
            assert set(re.findall(r"--[\w-]+", code)) <= valid_flags, code


@parametrize_pages(PAGES)
def test_documented_make_targets_exist(page):
    names = re.findall(r"^make (\w+)", "".join(extract_code_blocks(read_page(page), "sh")), re.M)
    names += re.findall(r"`make (\w+)", read_prose(page))
    assert set(names) <= set(re.findall(r"^(\w+):", read_page(ROOT / "Makefile"), re.M))


def test_every_output_file_is_documented(outbreak_results):
    table = parse_table_rows(YOUR_DATA, "File")
    from_fit = {
        name: row[2].strip() == "yes" for row in table for name in extract_code_spans(row[0])
    }
    written = {*build.REPORT_FILES, *data_files.STUDY_FILES, "figures/", "notebooks/"}
    assert from_fit == {name: name in data_files.FIT_FILES for name in written}
    (keys,) = (extract_code_spans(row[1]) for row in table if row[0] == "`results.json`")
    assert sorted(keys) == sorted(outbreak_results)


@pytest.mark.parametrize(
    ("quantity", "limit"),
    [
        ("Observations", limits.MAX_OBSERVATIONS),
        ("States", limits.MAX_STATES),
        ("Baseline terms", limits.MAX_TERMS),
        ("Events", MAX_EVENTS),
        ("Lasting changes", chain_search.MAX_SEGMENTS - 1),
        ("Series", limits.MAX_SAMPLED_LEVELS),
        ("Steps of a forecast", forecasting.MAX_ROWS),
    ],
)
def test_documented_limits_match_code(quantity, limit):
    documented = [
        row[1].strip() for row in parse_table_rows(YOUR_DATA, "What") if row[0].startswith(quantity)
    ]
    assert documented == [f"{limit:,}"]


def test_readme_speedup_matches_performance_table():
    table = parse_table_rows(PERFORMANCE, "Work")
    (row_index,) = (i for i, row in enumerate(table) if row[0].startswith("Sweeps: the median"))
    median_and_worst = [round(float(row[3]), 1) for row in table[row_index : row_index + 2]]
    assert extract_numbers("N times as fast.*? N at worst", read_prose(README)) == median_and_worst


# Links


def list_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages(PAGES)
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`]*`", "", read_prose(page))
    for link in re.findall(r'(?:\]\(|src=")([^)"]+)', text):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in list_anchors(target), link


def test_paths_in_methods_page_exist():
    names = [
        code for code in extract_code_spans(read_prose(METHODS)) if code.endswith(("/", ".py"))
    ]
    assert names
    for name in names:
        assert (ROOT / name).exists() or (ROOT / "poisson_hmm" / name).exists(), name


def test_readme_links_to_every_page():
    documented = re.findall(
        r"\]\((.*?)\)", "".join(row[0] for row in parse_table_rows(README, "Page"))
    )
    assert {ROOT / name for name in documented} == set(PAGES) - {README}
