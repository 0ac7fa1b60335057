"""Event logs, cumulative totals, omitted zeros and aggregation: ambiguity errors and options."""

import numpy as np
import pandas as pd
import pytest
from files import build_csv, capture_error_message, format_index, make_dates, read_content
from numpy.testing import assert_array_equal

from poisson_hmm.cli import run_command
from poisson_hmm.io import read_counts
from poisson_hmm.io.groups import split_groups

NA = np.nan


TOTALS = [2, 5, 5, 11, 18, 20, 19, 25, 31, 32, 40, 44]
CUMULATIVE_CSV = build_csv(date=make_dates(12), deaths=TOTALS)
TICKET_TIMES = ["01 09:13", "01 09:50", "01 17:02", "03 11:41", "04 08:05", "04 23:59"]
TICKET_LOG = build_csv(opened=[f"2024-01-{x}" for x in TICKET_TIMES], severity=[3, 1, 2, 1, 3, 2])
SPARSE_CSV = build_csv(date=make_dates(12)[[0, 1, 3, 4, 7, 8, 11]], n=[1, 2, 1, 3, 1, 1, 2])
SUNDAY_TOTALS_CSV = build_csv(
    date=make_dates(56), n=np.kron([70, 64, 81, 75, 66, 150, 141, 139], [0] * 6 + [1])
)
EVENT_TIMES = "0.4\n1.5\n1.7\n2.2\n4.1\n4.3\n4.9\n5.5\n"
SHOP_HOURS = [time for time in make_dates(96, freq="h") if 9 <= time.hour < 17]


@pytest.mark.parametrize(
    ("content", "options", "fragments"),
    [
        (CUMULATIVE_CSV, {}, ["--cumulative.", "--events", "--no-cumulative"]),
        (CUMULATIVE_CSV, {"per": "week"}, ["--cumulative."]),
        (build_csv(date=make_dates(12)[::-1], n=TOTALS[::-1]), {}, ["--cumulative."]),
        (build_csv(n=[0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4]), {}, ["never fall", "--cumulative."]),
        (EVENT_TIMES, {}, ["--cumulative", "--events and --per"]),
        (TICKET_LOG, {}, ["--events and --per"]),
        (TICKET_LOG, {"per": "day"}, ["--events", "--no-events"]),
        (TICKET_LOG, {"per": "day", "events": False}, ["--absent zero"]),
        (TICKET_LOG, {"events": True}, ["--per day"]),
        (TICKET_LOG, {"events": True, "per": 7}, ["needs a unit"]),
        (TICKET_LOG, {"events": True, "per": "fortnight"}, ["--per is 'fortnight'"]),
        (TICKET_LOG, {"events": True, "per": "month"}, ["no step is wholly covered"]),
        (TICKET_LOG, {"events": True, "per": "day", "count": "severity"}, ["no --count"]),
        (TICKET_LOG + "1924-01-01 10:00,1\n", {"events": True, "per": "s"}, ["the limit"]),
        (
            TICKET_LOG + "2024-01-02,1\n" * 4 + "2042-01-02,1",
            {"events": True, "per": "d"},
            ["row 12"],
        ),
        (TICKET_LOG.replace("severity", "mag").replace(",3", ",3.5"), {}, ["--events and --per"]),
        ("opened,severity\n2024-01-01,3\n2024-01-01,1\n2024-01-02,2\n", {}, ["--events and --per"]),
        ("time,depth,mag\n2024-01-01 09:13,9.5,4.1\n2024-01-02 04:07,3.1,5.5\n", {}, ["--events"]),
        ("opened\n2024-01-01\n2024-01-01\n2024-01-05\n", {}, ["--events and --per"]),
        (SPARSE_CSV, {"events": True, "per": "hour"}, ["no times of day"]),
        (SPARSE_CSV, {}, ["--absent zero", "--absent missing", "--events"]),
        (SPARSE_CSV + "2024-01-02,1\n", {"absent": "zero"}, ["rows 3 and 9", "repeated"]),
        (SPARSE_CSV, {"absent": 0}, ['"zero" or "missing"']),
        (SUNDAY_TOTALS_CSV, {}, ["--per week", "--per day"]),
        (
            build_csv(date=make_dates(90), n=[4, 2] * 10 + [9, 0, 0, 0, 0, 0, 0] * 10),
            {},
            ["--per week"],
        ),
        (build_csv(time=SHOP_HOURS, n=5), {"per": "day"}, ["--absent zero"]),
        (build_csv(date=make_dates(20, freq="7D"), n=5), {"per": "month"}, ["1 week apart"]),
        (build_csv(date=make_dates(20), n=5), {"per": "hour"}, ["1 day apart"]),
        ("n\n3\n1\n", {"per": "week"}, ["--per a number"]),
        ("n\n30\n60\n90\n4\n", {"cumulative": True}, ["row 5", "from 90 to 4"]),
        (build_csv(date=make_dates(3), n=[5, -1, 4]), {}, ["row 3", "revision"]),
        (
            build_csv(time=make_dates(40, "2021-04-03", "h").insert(26, "2021-04-04 01:00"), n=1),
            {},
            ["clocks"],
        ),
    ],
    ids=lambda case: str(case)[-25:],
)
def test_ambiguous_rows_error_names_resolving_option(content, options, fragments):
    error_message = capture_error_message(content, **options)
    assert all(fragment in error_message for fragment in fragments), error_message


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (CUMULATIVE_CSV, {"cumulative": True}, [2, 3, 0, 6, 7, NA, NA, 6, 6, 1, 8, 4]),
        ("n\n100\n300\n900\n500\n600\n", {"cumulative": True}, [100, 200, NA, NA, 100]),
        (CUMULATIVE_CSV, {"cumulative": False}, TOTALS),
        (CUMULATIVE_CSV, {"cumulative": True, "per": "week"}, [19, NA]),
        ("n\n100\n103\nNA\n110\n111\n", {"cumulative": True}, [NA, 3, NA, NA, 1]),
        ("day,n\n1,1\n2,4\n4,9\n5,9\n", {"cumulative": True}, [1, 3, NA, NA, 0]),
        ("day,n\n1,1\n2,4\n4,9\n5,9\n", {"cumulative": True, "absent": "zero"}, [1, 3, 0, 5, 0]),
        ("day,site,n\n2,a,4\n2,b,52\n1,a,1\n1,b,50\n", {"cumulative": True}, [1, 3, NA, 2]),
        (TICKET_LOG, {"events": True, "per": "day"}, [3, 0, 1, 2]),
        (TICKET_LOG, {"events": True, "per": "day", "absent": "missing"}, [3, NA, 1, 2]),
        (TICKET_LOG, {"events": True, "per": "12h"}, [2, 1, 0, 0, 1, 0, 1, 1]),
        (TICKET_LOG, {"events": True, "per": "3 days"}, [4, NA]),
        (TICKET_LOG, {"events": True, "per": "2d", "series": "severity"}, [1, 1, 1, 1, 1, 1]),
        (TICKET_LOG, {"events": False, "per": "day", "absent": "zero"}, [6, 0, 1, 5]),
        ("date,at\n2024-01-01,13:00\n2024-01-02,9:00", {"events": True, "per": "12h"}, [1, 1]),
        (EVENT_TIMES, {"events": True, "per": 1}, [1, 2, 1, 0, 3, 1]),
        (EVENT_TIMES, {"events": True, "per": "4"}, [4, NA]),
        ("when\n1851.2\n1851.6\n1853.9\n", {"events": True, "per": "year"}, [2, 0, 1]),
        ("month\n2020-01\n2020-01\n2020-03\n", {"events": True, "per": "month"}, [2, 0, 1]),
        (SPARSE_CSV, {"absent": "zero"}, [1, 2, 0, 1, 3, 0, 0, 1, 1, 0, 0, 2]),
        (SPARSE_CSV, {"absent": "missing"}, [1, 2, NA, 1, 3, NA, NA, 1, 1, NA, NA, 2]),
        (SPARSE_CSV, {"absent": "zero", "per": "week"}, [7, NA]),
        ("day,site,n\n1,a,1\n2,a,NA\n2,b,4\n3,b,2\n", {"absent": "zero"}, [1, NA, 0, 0, 4, 2]),
        (SUNDAY_TOTALS_CSV, {"per": "week"}, [70, 64, 81, 75, 66, 150, 141, 139]),
        (build_csv(date=make_dates(20, "2024-01-03"), n=1), {"per": "week"}, [NA, 7, 7, NA]),
        (build_csv(date=make_dates(14), n=[1] * 9 + [None] + [1] * 4), {"per": "week"}, [7, NA]),
        (build_csv(date=make_dates(15, freq="B"), n=1), {"per": "week"}, [5, 5, 5]),
        (build_csv(date=make_dates(61), n=1), {"per": "month"}, [31, 29, NA]),
        (build_csv(date=make_dates(7, freq="ME"), n=1), {"per": "quarter"}, [3, 3, NA]),
        (
            build_csv(time=make_dates(47, "2021-03-27", "h", tz="Europe/Rome"), n=1),
            {"per": "day"},
            [24, 23],
        ),
        (build_csv(time=SHOP_HOURS, n=5), {"per": "day", "absent": "zero"}, [NA, 40, 40, NA]),
        (build_csv(day=range(1, 16), n=1), {"per": "week"}, [7, 7, NA]),
        ("3\n1\n4\n1\n5\n", {"per": 2}, [4, 5, NA]),
    ],
    ids=lambda case: str(case)[-25:],
)
def test_row_options_give_expected_counts(content, options, expected):
    assert_array_equal(read_content(content, **options).values, expected)


@pytest.mark.parametrize(
    "values",
    [[2, 5, 5, 11, 18], [1, 2, 4, 8, 16, 32], [0] * 40 + [1, 3, 8, 20], [2] * 20 + [9] * 20],
    ids=["five years", "doubling", "the start of an outbreak", "one step up"],
)
def test_cumulative_check_accepts_plausibly_increasing_counts(values):
    assert list(read_content(build_csv(n=values)).values) == values


@pytest.mark.parametrize(
    ("rows", "error", "per", "expected"),
    [
        (13, 500, "week", [700, NA, NA, 700]),
        (13, -500, "week", [700, NA, NA, 700]),
        (14, 500, "week", [700] * 4),
        (14, -500, "week", [700] * 4),
        (slice(10, None), -400, "week", [700, NA, 700, 700]),
        (13, 500, None, [100] * 13 + [NA] * 2 + [100] * 13),
        (13, -500, None, [100] * 12 + [NA] * 3 + [100] * 13),
    ],
)
def test_false_running_total_leaves_no_false_count(rows, error, per, expected):
    totals = 100 * np.arange(1, 29)
    totals[rows] += error
    counts = read_content(build_csv(date=make_dates(28), n=totals), cumulative=True, per=per)
    assert_array_equal(counts.values, expected)


def test_few_increasing_numbers_get_note_on_running_totals():
    text = build_csv(n=[3, 8, 14, 19, 25, 31])
    assert "not as running totals" in read_content(text).describe()
    assert "running totals" not in read_content(text, cumulative=False).describe()


def test_row_options_set_notes_step_and_times():
    assert "fall 1 time" in read_content(CUMULATIVE_CSV, cumulative=True).describe()
    weekly, daily = (
        read_content(SUNDAY_TOTALS_CSV, per="week"),
        read_content(SUNDAY_TOTALS_CSV, per="day"),
    )
    assert (weekly.step.unit, format_index(weekly)[1], len(daily)) == ("week", "2024-01-08", 56)
    weeks = read_content("week,n\n2020-W52,1\n2021-W01,2\n2021-W02,2\n", absent="zero")
    assert (format_index(weeks)[1], weeks.values[1]) == ("2020-W53", 0)


def test_per_aggregates_exposure_and_covariates():
    text = build_csv(
        date=make_dates(14), n=1, hours=2, population=50, rain=range(14), term=sorted("ab" * 7)
    )
    counts = read_content(text, count="n", exposure="hours", covariates="rain,term", per="week")
    assert (list(counts.exposure), list(counts.covariates.rain)) == ([14, 14], [3, 10])
    assert list(counts.covariates.term) == ["a", "b"]
    assert list(read_content(text, count="n", per="week").exposure) == [50, 50]
    assert "changes within" in capture_error_message(
        text, count="n", covariates="term", per="2 weeks"
    )


def test_event_log_counts_match_pandas_resample():
    seconds = np.random.default_rng(0).integers(0, 40 * 86_400, 500)
    log = pd.DataFrame({"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s")})
    for per, rule in ("hour", "h"), ("15min", "15min"), ("day", "D"):
        counts, expected = (
            read_counts(log, events=True, per=per),
            log.resample(rule, on="at").size(),
        )
        assert (list(counts.index), list(counts.values)) == (list(expected.index), list(expected))


@pytest.mark.parametrize("options", [{"events": True, "per": "day"}, {"absent": "zero"}])
def test_split_groups_fills_zeros_over_file_time_span(options):
    frame = pd.DataFrame({"date": make_dates(4), "site": list("abaa"), "n": 1})
    assert list(split_groups(frame, "site", **options)["b"]().values) == [0, 1, 0, 0]


def test_cli_accepts_row_options(tmp_path, capsys):
    (tmp_path / "deaths.csv").write_text(CUMULATIVE_CSV)
    command = ["fit", str(tmp_path / "deaths.csv"), "--states", "1", "--out", str(tmp_path / "out")]
    assert run_command(command) == 2
    assert (
        run_command([*command, "--no-cumulative", "--no-events", "--per", "2d", "--absent", "zero"])
        == 0
    )
    assert "6 2-day intervals" in capsys.readouterr().out


def test_absent_zero_fills_exposure_within_series():
    rows = {"site": list("aaabb"), "day": [1, 2, 4, 3, 4], "cases": 5}
    table = pd.DataFrame(rows | {"population": [10, 11, 12, 70, 80]})
    counts = read_counts(table, absent="zero")
    assert list(counts.values) == [5, 5, 0, 5, 0, 0, 5, 5]
    assert list(counts.exposure) == [10, 11, 11, 12, 70, 70, 70, 80]
