"""The commands that run no notebook, and every command's rejection of bad input."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import phmm_helpers as ph
from poisson_hmm.cli import run_command
from poisson_hmm.cli.arguments import ALARM_EXIT_STATUS
from poisson_hmm.inference.decomposition import COMPONENTS
from poisson_hmm.report.output import STAGING_NAME
from poisson_hmm.report.rendering import pandoc


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that holds only visits.csv."""
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{1990 + t},{count}\n" for t, count in enumerate([1, 0, 2, 1, 20, 25, 22] * 3))
    (tmp_path / "visits.csv").write_text("year,visits\n" + rows)


def test_fit_writes_files_and_prints_summary(capsys):
    assert run_command(["fit", "visits.csv", "--states", "2"]) == 0
    assert "rate[2]" in capsys.readouterr().out
    states = pd.read_csv("reports/visits/states.csv")
    assert states.time.tolist() == list(range(1990, 2011))
    assert states.state.tolist() == [1, 1, 1, 1, 2, 2, 2] * 3
    assert pd.read_csv("reports/visits/episodes.csv").start[1] == 1994
    saved = ph.load_fit("reports/visits/fit.npz")
    assert pd.read_csv("reports/visits/summary.csv")["mean"][1] == pytest.approx(
        saved.rates[..., 1].mean()
    )


def write_daily_sales(path):
    """Write 120 days for two shops, halved from 31 December and quartered on Christmas Day."""
    days = pd.date_range("2023-11-01", periods=120)
    means = np.where(days < "2023-12-31", 400, 200) / np.where(days == "2023-12-25", 4, 1)
    rng = np.random.default_rng(0)
    shops = [pd.DataFrame({"date": days, "shop": x, "sales": rng.poisson(means)}) for x in "ab"]
    pd.concat(shops).to_csv(path, index=False)
    Path("short.toml").write_text("[sampling]\nchains = 2\ndraws = 50\n")


STRUCTURAL_ARGUMENTS = ["--chain", "structural", "--country", "nl", "--settings", "short.toml"]


def test_structural_fit_writes_components_changes_and_segments():
    write_daily_sales("sales.csv")
    assert run_command(["fit", "sales.csv", "--series", "shop", *STRUCTURAL_ARGUMENTS]) == 0

    def read_table(name):
        return pd.read_csv(f"reports/sales/{name}.csv")

    assert read_table("change_points").time.tolist() == ["2023-12-31"] * 2
    assert read_table("episodes").start.tolist() == ["2023-11-01", "2023-12-31"] * 2
    assert read_table("states").state.tolist() == ([1] * 60 + [2] * 60) * 2
    assert read_table("effects").effect.str.contains("Christmas").any()
    product = read_table("components")[list(COMPONENTS)].prod(axis=1)
    np.testing.assert_allclose(product, read_table("expected").fitted, rtol=1e-5)


def test_fit_each_accepts_structural_chain_and_country():
    write_daily_sales("sales.csv")
    arguments = ["fit", "sales.csv", "--each", "shop", "--jobs", "1", *STRUCTURAL_ARGUMENTS]
    assert run_command(arguments) == 0
    table = pd.read_csv("reports/sales/each.csv")
    assert table.kind.tolist() == ["changes"] * 2
    assert table.model.str.contains("structural model .*special days").all()
    assert table.rate.tolist() == pytest.approx([300, 300], rel=0.03)


@pytest.mark.parametrize("command", ["fit", "report"])
def test_unknown_country_is_rejected(command, capsys):
    assert run_command([command, "visits.csv", "--country", "Atlantis"]) == 2
    assert "no calendar of holidays" in capsys.readouterr().err


def test_fit_applies_settings_and_flags_unconverged_run(tmp_path, capsys):
    (tmp_path / "s.toml").write_text(
        "[prior]\nstay = 9\n[prior.2]\ngamma_shape = [2, 3]\n[sampling]\nchains = 2\ndraws = 20\n"
    )
    assert (
        run_command(["fit", "visits.csv", "--states", "2", "--settings", "s.toml", "--seed", "4"])
        == 0
    )
    fit = ph.load_fit("reports/visits/fit.npz")
    assert (fit.rates.shape, fit.settings.seed) == ((2, 20, 2), 4)
    assert (fit.prior.gamma_shape.tolist(), fit.prior.concentration[0, 0]) == ([2, 3], 9)
    assert "NOT converged" in capsys.readouterr().out
    for name in "summary", "states", "episodes":
        assert not pd.read_csv(f"reports/visits/{name}.csv").converged.any()


def test_fit_each_reports_invalid_group_and_fits_the_rest(tmp_path, capsys):
    (tmp_path / "sites.csv").write_text("site,n\n" + "a,1\na,2\na,1\nb,3\nb,-9\nc,4\nc,5\n")
    assert run_command(["fit", "sites.csv", "--each", "site", "--states", "1"]) == 0
    printed = capsys.readouterr()
    assert "Fitted 2 of 3" in printed.out
    assert "-9" in printed.err
    assert pd.read_csv("reports/sites/each.csv").group.tolist() == ["a", "b", "c"]


def test_fit_each_preserves_saved_fit_and_previous_table(tmp_path, capsys):
    (tmp_path / "sites.csv").write_text("site,n\na,1\na,2\nb,3\nb,4\n")
    series_command, each_command = (
        ["fit", "sites.csv", "--states", "1", option, "site"] for option in ("--series", "--each")
    )
    assert (run_command(series_command), run_command(each_command)) == (0, 2)
    assert ph.load_fit("reports/sites/fit.npz").n_states == 1
    assert run_command([*each_command, "--out", "each"]) == 0
    (tmp_path / "sites.csv").write_text("site,n\na,1\na,-2\nb,3\nb,-4\n")
    assert run_command([*each_command, "--out", "each"]) == 2
    assert "No group could be fitted" in capsys.readouterr().err
    assert pd.read_csv("each/each.csv").problem.isna().all()


@pytest.mark.parametrize("options", [[], ["--each", "site"]])
def test_same_named_file_replaces_output_only_with_explicit_out(options, capsys):
    def run_fit(directory, last_count, *extra_options):
        Path(directory).mkdir(exist_ok=True)
        Path(directory, "visits.csv").write_text(f"site,n\na,1\na,2\na,{last_count}\n")
        status = run_command(
            ["fit", f"{directory}/visits.csv", "--states", "1", *options, *extra_options]
        )
        return status, [path.read_bytes() for path in sorted(Path("reports").rglob("*.csv"))]

    _, first = run_fit("north", 3)
    assert run_fit("south", 9) == (2, first)
    assert "another file of the same name" in capsys.readouterr().err
    status, newer = run_fit("north", 4)
    assert status == 0 and newer != first
    status, replaced = run_fit("south", 9, "--out", "reports/visits")
    assert status == 0 and replaced != newer
    assert run_fit("north", 4) == (2, replaced)


def write_two_sheet_workbook(path):
    """Write two sheets of daily rows, each with two count columns and two grouping columns."""
    days = pd.date_range("2021-01-04", periods=42)
    with pd.ExcelWriter(path) as workbook:
        for sheet, base_count in ("north", 1), ("south", 9):
            table = pd.DataFrame({"date": days, "a": base_count + days.day % 3, "b": days.day % 5})
            table.assign(site="x", ward="y").to_excel(workbook, sheet_name=sheet, index=False)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("fit", "fit --count b"),
        ("fit", "report --count b"),
        ("fit", "fit --sheet south"),
        ("fit", "fit --per week"),
        ("fit --each site", "fit --each site --count b"),
        ("fit --each site", "fit --each ward"),
    ],
)
def test_other_counts_of_same_file_replace_output_only_with_explicit_out(first, second, capsys):
    def run_analysis(command_line):
        command, *options = command_line.split()
        common_options = ["book.xlsx", "--sheet", "north", "--count", "a", "--states", "1"]
        status = run_command([command, *common_options, *options])
        return status, [path.read_bytes() for path in sorted(Path("reports").rglob("*.csv"))]

    write_two_sheet_workbook("book.xlsx")
    status, first_output = run_analysis(first)
    assert status == 0
    assert run_analysis(second) == (2, first_output)
    assert "other counts in this file (--count a --sheet north" in capsys.readouterr().err
    if second.startswith("fit"):
        assert run_analysis(f"{second} --out reports/book")[0] == 0
        assert run_analysis(first)[0] == 2


def test_refit_of_same_counts_replaces_output_for_any_column_spelling():
    for n_states, count_options in (1, []), (2, ["--count", "Visits"]), (1, ["--count", "2"]):
        assert run_command(["fit", "visits.csv", "--states", str(n_states), *count_options]) == 0
        assert ph.load_fit("reports/visits/fit.npz").n_states == n_states


def test_no_exposure_flag_ignores_exposure_column():
    Path("town.csv").write_text("site,year,cases,population\na,2001,4,-5\na,2002,1,?\na,2003,7,9\n")
    command = ["fit", "town.csv", "--states", "1"]
    assert run_command(command) == 2
    assert run_command([*command, "--no-exposure"]) == 0
    assert ph.load_fit("reports/town/fit.npz").counts.exposure is None
    assert run_command([*command, "--no-exposure", "--each", "site", "--out", "each"]) == 0


def fit_then_monitor(fit_options):
    """Fit 2021 with `fit_options`, and return the exit status of `phmm monitor` without options.

    The monitored file has a spike in column "b" in 2022.
    """
    days = pd.date_range("2021-01-01", "2022-01-31")
    table = pd.DataFrame({"sent": days, "seen": days + days.freq, "a": 3, "b": 5 + days.day % 3})
    table = table.assign(population=1000, staff=4).set_axis(days)
    table.loc["2022-01-31", "b"] = 900
    table.loc["2021"].to_csv("old.csv", index=False)
    table.to_csv("new.csv", index=False)
    columns = ["--count", "b", "--time", "sent"]
    assert run_command(["fit", "old.csv", "--states", "1", *columns, *fit_options.split()]) == 0
    return run_command(["monitor", "reports/old", "new.csv"])


@pytest.mark.parametrize("options", ["", "--no-exposure", "--exposure staff"])
def test_monitor_inherits_columns_from_fit(options):
    assert fit_then_monitor(options) == ALARM_EXIT_STATUS


@pytest.mark.parametrize("per", ["week", "2week", "month"])
def test_monitor_inherits_aggregation_step_from_fit(per, capsys):
    status = fit_then_monitor(f"--per {per}")
    implicit_output = capsys.readouterr().out
    assert run_command(["monitor", "reports/old", "new.csv", "--per", per]) == status != 2
    explicit_output = capsys.readouterr().out
    assert "2022-01" in explicit_output
    assert implicit_output.endswith(
        f"{explicit_output}The file was read as the fit's was, with --per {per}.\n"
    )


def test_report_preserves_fit_of_other_file_with_same_stem(capsys):
    assert run_command(["fit", "visits.csv", "--states", "1"]) == 0
    shutil.copy("visits.csv", "visits.txt")
    assert run_command(["report", "visits.txt"]) == 2
    assert "choose another directory with --out" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", ["paper", "report visits.csv"])
def test_build_checks_pandoc_first(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pandoc, "BUNDLED_DIRECTORY", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    pandoc.find_executable.cache_clear()
    assert run_command(arguments.split()) == 1
    assert capsys.readouterr().err.startswith("phmm: The report needs pandoc")
    assert not Path("reports").exists()


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ("report absent.csv", "", "absent.csv"),
        ("report bad.csv", "", "bad.csv, row 3: the count is 2.5"),
        ("report visits.csv --count cases", "", '"visits"'),
        ("report visits.csv --states 1-13", "", "from 1 to 12"),
        ("report visits.csv --states 4-2", "", "as in 3 or 1-4"),
        ("report visits.csv --horizon 0", "", "horizon"),
        ("report visits.csv --period 1", "", "period"),
        ("report visits.csv --seed -1", "", "seed"),
        ("report visits.csv --out visits.csv", "", "--out"),
        ("fit visits.csv --states 1-3", "", "one number"),
        ("fit visits.csv --states 2 --jobs 2", "", "--each"),
        ("paper --settings absent.toml", "", "absent.toml"),
        ("paper --settings s.toml", "draws = ", "s.toml"),
        ("paper --settings s.toml", "[sampling]\ndraw = 5", "'draw'"),
        ("paper --settings s.toml", "[sampling]\ndraws = 0", "draws is 0"),
        ("paper --settings s.toml", "[prior]\nstay = -1", "stay"),
        ("paper --settings s.toml", "[prior]\nstay = 'high'", "stay"),
        ("paper --settings s.toml", "[prior.2]\ngamma_rate = [1, 2, 3]", "gamma_rate"),
        ("paper --settings s.toml", "prior = 3", "table"),
    ],
)
def test_bad_input_exits_with_status_2_before_running_notebooks(
    arguments, settings, message, tmp_path, capsys
):
    (tmp_path / "bad.csv").write_text("n\n1\n2.5\n3\n")
    (tmp_path / "s.toml").write_text(settings)
    assert run_command(arguments.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert "notebooks" not in error
    assert not list(tmp_path.rglob("report.html"))


# Runs `main` with a command that blocks after staging one file, and receives a second signal
# during cleanup.
BLOCKING_SCRIPT = """
import pathlib, shutil, signal, sys, time
from poisson_hmm import cli
from poisson_hmm.inference.decomposition import COMPONENTS
from poisson_hmm.report.output import publish_output

def signal_then_rmtree(*arguments, rmtree=shutil.rmtree, **options):
    signal.raise_signal(signal.SIGTERM)
    rmtree(*arguments, **options)

def stage_and_block(arguments):
    with publish_output(pathlib.Path("out")) as staging:
        (staging / "half.csv").touch()
        shutil.rmtree = signal_then_rmtree
        print(signal.getsignal(signal.SIGHUP) == signal.SIG_IGN, flush=True)
        time.sleep(60)

cli.COMMANDS["paper"] = stage_and_block
sys.argv[1:] = ["paper"]
cli.main()
"""
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and terminals")


@posix_only
def test_terminal_hangup_removes_staging_directory():
    master_fd, slave_fd = os.openpty()
    attach_terminal = (
        "import fcntl, signal, termios; fcntl.ioctl(1, termios.TIOCSCTTY); "
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)"
    )
    command = [sys.executable, "-c", attach_terminal + BLOCKING_SCRIPT]
    popen_options = {"stdout": slave_fd, "stderr": slave_fd, "start_new_session": True}
    with subprocess.Popen(command, **popen_options) as process:
        os.close(slave_fd)
        with os.fdopen(master_fd, "rb") as terminal_output:
            assert terminal_output.readline().strip() == b"False"
            assert Path("out", STAGING_NAME).exists()
    assert process.returncode == 130
    assert not Path("out", STAGING_NAME).exists()


@posix_only
def test_nohup_ignores_sighup_and_sigterm_prints_note():
    command = ["nohup", sys.executable, "-c", BLOCKING_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        ignores_hangups = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert b"Stopped. Earlier output is unchanged." in process.stderr.read()
    assert ignores_hangups.strip() == b"True"


def test_fit_takes_channels_transition_covariates_and_fixed_values(tmp_path, capsys):
    rng = np.random.default_rng(0)
    is_active = np.repeat([0, 1] * 4, 10)
    table = {"a": rng.poisson(9 * is_active), "b": rng.poisson(4 * is_active)}
    pd.DataFrame(table | {"light": rng.normal(size=80)}).to_csv(tmp_path / "cells.csv", index=False)
    command = ["fit", str(tmp_path / "cells.csv"), "--count", "a,b", "--out", str(tmp_path / "out")]
    options = ["--transition-covariates", "light", "--fixed", '{"initial": [1, 0]}']
    assert run_command([*command, *options]) == 0
    assert "Odds ratios of each move" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "out/channel_rates.csv")) == 4
    assert len(pd.read_csv(tmp_path / "out/transition_effects.csv")) == 2
