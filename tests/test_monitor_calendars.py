"""`phmm monitor` follows the calendar of the fit: its schedule, clock and week numbering."""

import json

import numpy as np
import pandas as pd
import pytest
from files import build_csv, make_dates

from poisson_hmm.cli import run_command
from poisson_hmm.inference.sampling import fit_without_warning
from poisson_hmm.io import read_counts

HOURS = make_dates(24 * 14, "2024-03-21", "h", tz="Europe/Berlin")
MARKET_DAYS = make_dates(40, freq=pd.offsets.CustomBusinessDay(weekmask="Tue Thu Sat"))


def monitor_file(directory, capsys, times, means, n_fitted, first_new, **model):
    """Fit the first `n_fitted` rows, and return the table that monitors those from `first_new`."""
    table = pd.DataFrame(times).assign(cases=np.random.default_rng(0).poisson(means))
    (directory / "old.csv").write_text(build_csv(**table[:n_fitted]))
    (directory / "new.csv").write_text(build_csv(**table[first_new:]))
    fit = fit_without_warning(read_counts(directory / "old.csv"), 1, chains=1, draws=100, **model)
    fit.save(directory / "fit.npz")
    run_command(["monitor", str(directory), str(directory / "new.csv"), "--json"])
    return pd.DataFrame(json.loads(capsys.readouterr().out)["rows"])


@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M%z", "%Y-%m-%d %H:%M"])
def test_daily_cycle_follows_clock_change_after_fit(tmp_path, capsys, time_format):
    means = 200 * np.exp(np.sin(2 * np.pi * HOURS.hour / 24))
    times = {"time": HOURS.strftime(time_format)}
    table = monitor_file(tmp_path, capsys, times, means, 168, 0, period=24, harmonics=1).dropna()
    assert list(table.time) == list(HOURS[168:].strftime("%Y-%m-%d %H:%M"))
    np.testing.assert_allclose(table.usual, means[168:], rtol=0.06)  # An hour's error gives 30%.


def test_few_new_rows_follow_schedule_of_fit(tmp_path, capsys):
    means = np.where(MARKET_DAYS.day_of_week == 5, 400, 100)
    table = monitor_file(tmp_path, capsys, {"date": MARKET_DAYS}, means, 37, 37, period=3)
    assert list(table.time) == list(MARKET_DAYS[37:].astype(str))
    np.testing.assert_allclose(table.usual, means[37:], rtol=0.15)


def test_week_53_corrects_calendar_of_fit(tmp_path, capsys):
    times = {"year": [2025] * 53 + [2026] * 2, "week": [*range(1, 54), 1, 2]}
    table = monitor_file(tmp_path, capsys, times, np.full(55, 50), 50, 0, trend=True)
    assert list(table.time) == ["2025-W51", "2025-W52", "2025-W53", "2026-W01", "2026-W02"]


def test_monitor_reports_count_on_closed_day_and_tests_the_others(tmp_path, capsys):
    table = pd.DataFrame({"date": MARKET_DAYS.union([pd.Timestamp("2024-03-31")]), "cases": 50})
    fit = fit_without_warning(read_counts(table[:37]), 1, chains=1, draws=100)
    fit.save(tmp_path / "fit.npz")
    table.to_csv(tmp_path / "new.csv", index=False)
    run_command(["monitor", str(tmp_path), str(tmp_path / "new.csv"), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert [row["time"] for row in result["rows"]] == list(MARKET_DAYS[37:].astype(str))
    assert result["notes"][-1].endswith("left out: 1 row, the latest for 2024-03-31.")
