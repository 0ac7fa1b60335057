"""`monitor` and `phmm monitor`: new counts tested against a saved fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import truths
from numpy.random import default_rng
from scipy import stats
from truths import SimulationDesign, draw_observations

import phmm_helpers as ph
from poisson_hmm import cli

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore::poisson_hmm.inference.diagnostics.ConvergenceWarning"
)

WEEKS = pd.date_range("2020-01-06", periods=204, freq="W-MON", name="week")
STEADY = pd.Series(default_rng(0).poisson(20, 204), WEEKS, name="cases")


@pytest.fixture(scope="module")
def steady_fit():
    return ph.fit(STEADY[:200], 1)


def test_monitor_tail_and_limit_match_exact_predictive(steady_fit):
    new = STEADY.copy()
    new.iloc[200:] = [20, 31, 33, 60]
    table = ph.monitor(steady_fit, new)
    rate = steady_fit.prior.gamma_rate[0] + 200
    exact = stats.nbinom(1 + STEADY[:200].sum(), rate / (rate + 1))
    assert list(table.time) == list(WEEKS[200:])
    assert list(table["tail"][:3]) == pytest.approx(exact.sf([19, 30, 32]), rel=0.05)
    assert list(table.limit) == [exact.ppf(0.99)] * 4
    assert list(table.alarm) == list(table["tail"] <= 0.01) == [False, False, True, True]
    assert list(ph.monitor(steady_fit, new, rate=1e-4).alarm) == [False, False, False, True]


@pytest.mark.parametrize(
    ("scenario", "model"),
    [
        (truths.simulate_seasonal_outbreaks, {"n_states": 2, "period": 52.1775, "harmonics": 1}),
        (truths.simulate_level_drop, {"n_states": 2, "chain": "changes"}),
        (truths.simulate_drift, {"chain": "drift"}),
    ],
)
def test_monitor_uses_only_earlier_rows(scenario, model):
    rng, design = default_rng(0), SimulationDesign(300, has_exposure=True)
    counts = draw_observations(rng, scenario(rng, design), design).counts
    fit = ph.fit(counts.truncate_before(290), family="negative-binomial", draws=50, **model)
    full_table, partial_table = (
        ph.monitor(fit, counts),
        ph.monitor(fit, counts.truncate_before(293)),
    )
    pd.testing.assert_frame_equal(full_table[:3], partial_table, rtol=0.01)
    frame = counts.to_frame()[290:]
    only_new = ph.Counts(frame["count"], frame.time, frame.exposure)
    pd.testing.assert_frame_equal(ph.monitor(fit, only_new), full_table)


def test_monitor_keeps_usual_level_during_long_outbreak():
    values = default_rng(0).poisson(np.repeat([10, 40, 10, 40, 10, 40], [80, 8, 80, 8, 60, 10]))
    table = ph.monitor(ph.fit(values[:232], 2), values)
    assert list(table.alarm) == list(table.p_state_2 > 0.5) == [False] * 4 + [True] * 10
    assert table.usual.to_numpy() == pytest.approx(10, rel=0.1)


def test_monitor_ignores_outlier_under_ar1():
    rng, design = default_rng(0), SimulationDesign(200, 70, "undated")
    values = draw_observations(
        rng, truths.simulate_drift(rng, design, sd=0.2), design
    ).counts.values
    extended = np.append(values, [9999, values[-1], 3 * values[-1]])
    table = ph.monitor(ph.fit(values, chain="drift", draws=50), extended)
    assert list(table.alarm) == [True, False, True]


def test_monitor_ignores_outage_under_ar1():
    rng, design = default_rng(0), SimulationDesign(200, 70, "undated")
    values = draw_observations(
        rng, truths.simulate_drift(rng, design, sd=0.2), design
    ).counts.values
    extended = np.append(values, [0] * 7 + [values[-1]] * 3)
    table = ph.monitor(ph.fit(values, chain="drift", draws=50), extended)
    assert not table.alarm.any() and table.usual.min() > values[-1] / 2


def test_undeclared_incomplete_counts_do_not_lower_limit_under_ar1():
    values = default_rng(0).poisson(200 * np.append(np.ones(97), [0.8, 0.5, 0.2]))
    fit = ph.fit(ph.Counts(values, WEEKS[:100]), chain="drift", chains=2, draws=50)
    table = ph.monitor(fit, ph.Counts([200, 200, 600], WEEKS[100:103]))
    assert list(table.alarm) == [False, False, True]
    assert table.usual.to_numpy() == pytest.approx(200, rel=0.15)


@pytest.mark.parametrize("chain", ["drift", "structural"])
def test_alarms_stay_on_through_gradual_epidemic(chain):
    rng = default_rng(0)
    means = 5000 * np.exp(np.cumsum(rng.normal(0, 0.005, 140)))
    factors = np.append(np.ones(100), np.minimum(1.02 ** np.arange(40), 1.5))
    values = rng.poisson(means * factors)
    with pytest.warns(UserWarning):
        table = ph.monitor(ph.fit(values[:100], chain=chain, chains=2, draws=50), values)
    assert table.alarm[factors[100:] > 1.3].all()
    assert table.usual.to_numpy() == pytest.approx(means[99], rel=0.15)
    assert "settled at a new level" in table.attrs["notes"][0]


def test_monitor_warns_of_unconverged_fit():
    with pytest.warns(ph.ConvergenceWarning):
        ph.monitor(ph.fit(STEADY[:200], 1, draws=10), STEADY)


def test_new_or_silent_series_does_not_block_alarm():
    fit = ph.fit(ph.Counts([20] * 60, np.tile(WEEKS[:30], 2), series=np.repeat(["a", "b"], 30)), 1)
    new = ph.Counts([20, 90, 5], WEEKS[[30, 31, 31]], series=["a", "a", "c"])
    with pytest.warns(UserWarning) as caught:
        table = ph.monitor(fit, new)
    assert table[["series", "alarm"]].to_numpy().tolist() == [["a", False], ["a", True]]
    unknown, silent = (str(warning.message) for warning in caught)
    assert 'no series "c"' in unknown and '"b" since 2020-07-27' in silent


def test_monitor_judges_incomplete_counts_as_lower_bounds():
    fit = ph.fit(ph.Counts([20] * 30 + [9, 3], WEEKS[:32], incomplete=2), 1)
    table = ph.monitor(fit, ph.Counts([21, 60, 4, 70], WEEKS[30:34], incomplete=2))
    assert list(table.time) == list(WEEKS[30:34])
    assert list(table.alarm) == [False, True, False, True]
    assert list(table.incomplete) == [False, False, True, True]


def test_monitor_tests_incomplete_counts_again_after_binding_bound():
    fit = ph.fit(ph.Counts([20] * 30 + [15, 60, 3], WEEKS[:33], incomplete=3), 1)
    table = ph.monitor(fit, ph.Counts([55, 70, 20], WEEKS[30:33]))
    assert list(table.time) == list(WEEKS[30:33])
    assert list(table.alarm) == [True, True, False]


def test_command_accepts_file_of_only_incomplete_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STEADY[:200].to_csv("old.csv")
    (3 * STEADY[200:201]).to_csv("new.csv")
    command = ["fit", "old.csv", "--states", "1", "--incomplete"]
    assert cli.run_command([*command, "200"]) == 2
    assert cli.run_command([*command, "3"]) == 0
    assert cli.run_command(["monitor", "reports/old", "new.csv"]) == 3


def test_monitor_converts_time_zone():
    hours = pd.date_range("2023-03-06", periods=50, freq="h", tz="Europe/Berlin")
    fit = ph.fit(ph.Counts([5] * 48, hours[:48]), 1)
    assert list(ph.monitor(fit, ph.Counts([5] * 50, hours.tz_convert("UTC"))).time) == list(
        hours[48:]
    )


def test_monitor_uses_last_segment_as_usual_level():
    values = default_rng(0).poisson(np.repeat([100, 50, 100], [60, 62, 1]))
    table = ph.monitor(ph.fit(values[:120], 2, chain="changes"), values)
    assert table.usual.to_numpy() == pytest.approx(50, rel=0.1)
    assert list(table.alarm) == [False, False, True]


def test_monitor_applies_series_levels_and_covariates():
    rng, rain = default_rng(0), np.tile([0, 0, 1], 40)
    values = rng.poisson(np.repeat([5, 200], 60) * 2.0**rain)
    values[59] = 40
    counts = ph.Counts(
        values, np.tile(WEEKS[:60], 2), None, np.repeat(["a", "b"], 60), {"rain": rain}
    )
    table = ph.monitor(ph.fit(counts.truncate_before(58), 1, series_levels=True), counts)
    dry = (values / 2.0**rain).reshape(2, 60)[:, :58].mean(axis=1)
    assert list(table.usual) == pytest.approx(np.outer(dry, [1, 2]).ravel(), rel=0.05)
    assert list(table.series[table.alarm]) == ["a"]


def test_monitor_warns_of_revisions_and_stale_fit(steady_fit):
    revised = STEADY.copy()
    revised.iloc[[5, 199]] += 1
    with pytest.warns(
        UserWarning, match=f"2 have been revised: 2020-02-10 from {STEADY.iloc[5]} to"
    ):
        ph.monitor(steady_fit, revised)
    with pytest.warns(UserWarning, match="stale: 104 weeks have come"):
        ph.monitor(ph.fit(STEADY[:100], 1), STEADY)
    halved = pd.concat([STEADY[:180], STEADY[180:] // 2])
    with pytest.warns(UserWarning, match=r"0\.[45]\d? times it since 2023-06-19\. If .* fit again"):
        ph.monitor(ph.fit(STEADY[:180], 1), halved)
    with pytest.warns(UserWarning, match="no count after the fit's last, for 2023-10-30"):
        assert ph.monitor(steady_fit, STEADY[:200]).empty


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (STEADY.to_numpy(), "not timed like"),
        (ph.Counts(STEADY, exposure=np.ones(204)), "has an exposure"),
        (ph.Counts(STEADY, series=["x"] * 204), 'series "x"'),
        (pd.Series(3, pd.date_range("2023-11-01", periods=200)), "for each week"),
    ],
)
def test_monitor_rejects_incompatible_counts(steady_fit, counts, message):
    with pytest.raises(ph.InputError, match=message):
        ph.monitor(steady_fit, counts)


def test_monitor_rejects_daily_counts_for_monthly_fit():
    days = pd.Series(5, pd.date_range("2020-01-01", "2022-01-20"))
    fit = ph.fit(days[:"2021-12"].resample("MS").sum(), 1)
    with pytest.raises(ph.InputError, match=r'each month.*per="month"'):
        ph.monitor(fit, days)


def test_monitor_command_returns_json_and_exit_status(steady_fit, tmp_path, capsys):
    steady_fit.save(tmp_path / "fit.npz")
    file = tmp_path / "new.csv"
    file.write_text("week,cases\n2023-11-06,70\n2023-11-13,19\n")
    assert cli.run_command(["monitor", str(tmp_path), str(file), "--json"]) == 3
    output = json.loads(capsys.readouterr().out)
    assert [(row["time"], row["alarm"]) for row in output["rows"]] == [
        ("2023-11-06", True),
        ("2023-11-13", False),
    ]
    assert cli.run_command(["monitor", str(tmp_path / "fit.npz"), str(file), "--last", "1"]) == 0
    assert "2023-11-13" in capsys.readouterr().out
    file.write_text("week,cases\n2023-11-06,70\n")
    assert cli.run_command(["monitor", str(tmp_path), str(file)]) == 3


DAYS = pd.date_range("2023-01-01", periods=70, name="date")
SPARSE = pd.Series([3, 0, 4, 5, 0, 0, 6] * 8 + [3, 4, 5, 6, 4, 0, 5] * 2, DAYS, name="cases")


def run_monitor_command(directory, capsys, read_options, old, new, *options):
    """Fit `old` with `read_options` and run `phmm monitor` on `new`.

    Return the exit status, and the monitored counts or, if there is no output, stderr.
    """
    ph.fit(ph.read_counts(old, **read_options), 1, draws=200).save(directory / "fit.npz")
    if not isinstance(new, Path):
        new.to_csv(directory / "new.csv")
        new = directory / "new.csv"
    status = cli.run_command(["monitor", str(directory), str(new), "--json", *options])
    out, err = capsys.readouterr()
    return status, [row["count"] for row in json.loads(out)["rows"]] if out else err


@pytest.mark.parametrize(
    ("read_options", "rows"),
    [
        ({"absent": "zero"}, SPARSE[SPARSE > 0]),
        ({"cumulative": True}, SPARSE.cumsum()),
        ({"events": True, "per": "day"}, pd.Series("x", DAYS.repeat(SPARSE), name="what")),
    ],
)
def test_monitor_command_reuses_read_options(read_options, rows, tmp_path, capsys):
    result = run_monitor_command(tmp_path, capsys, read_options, rows[: DAYS[65]], rows[DAYS[65] :])
    assert result == (0, [6, 4, 0, 5])


def test_monitor_command_fills_absent_days_when_step_is_ambiguous(tmp_path, capsys):
    new = pd.Series([4, 5], DAYS[[65, 68]], name="cases")
    result = run_monitor_command(tmp_path, capsys, {"absent": "zero"}, SPARSE[:64], new)
    assert result == (0, [None, 4, 0, 0, 5])  # The day before the file's first is unknown.
    result = run_monitor_command(
        tmp_path, capsys, {"absent": "zero"}, SPARSE[:64], new, "--absent", "missing"
    )
    assert result == (0, [None, 4, None, None, 5])


@pytest.mark.parametrize("read_options", [{"absent": "zero"}, {"cumulative": True}])
def test_monitor_rejects_omitted_read_option(read_options):
    rows = SPARSE.cumsum() if "cumulative" in read_options else SPARSE[SPARSE > 0]
    fit = ph.fit(ph.read_counts(rows[: DAYS[66]], **read_options), 1, draws=200)
    with pytest.raises(ph.InputError, match=f"were read with `{next(iter(read_options))}="):
        ph.monitor(fit, ph.read_counts(rows[DAYS[66] :]))
    assert list(ph.monitor(fit, ph.read_counts(rows, **read_options))["count"]) == [4, 0, 5]


def test_monitor_command_matches_columns_case_insensitively(tmp_path, capsys):
    new = pd.DataFrame({"CASES": SPARSE[68:], "DEATHS": 1}).rename_axis("DATE")
    assert run_monitor_command(tmp_path, capsys, {}, SPARSE[:68], new) == (0, [0, 5])


def test_monitor_command_rejects_single_cumulative_row(tmp_path, capsys):
    totals = SPARSE.cumsum()
    status, message = run_monitor_command(
        tmp_path, capsys, {"cumulative": True}, totals[:69], totals[69:]
    )
    assert status == 2 and "Add the total of the step before" in message


def test_monitor_command_rejects_counts_when_fit_used_event_log(tmp_path, capsys):
    log = pd.Series("x", DAYS[:66].repeat(SPARSE[:66]), name="what")
    files = {"events": True, "per": "day"}, log, SPARSE[66:].rename("events")
    status, message = run_monitor_command(tmp_path, capsys, *files)
    assert status == 2 and "--no-events" in message
    assert run_monitor_command(tmp_path, capsys, *files, "--no-events") == (0, [6, 4, 0, 5])


def test_monitor_command_reuses_sheet_for_workbook(tmp_path, capsys):
    for name, rows in {"old.xlsx": SPARSE[:69], "new.xlsx": SPARSE[69:]}.items():
        with pd.ExcelWriter(tmp_path / name) as book:
            (100 * rows).to_excel(book, sheet_name="north")
            rows.to_excel(book, sheet_name="south")
    for new in tmp_path / "new.xlsx", SPARSE[69:]:
        assert run_monitor_command(
            tmp_path, capsys, {"sheet": "south"}, tmp_path / "old.xlsx", new
        ) == (0, [5])


def test_fit_command_reports_retained_outlier(tmp_path, capsys):
    STEADY.mask(STEADY.index == WEEKS[9], 9999).to_csv(tmp_path / "typo.csv")
    options = ["--states", "1", "--family", "negative-binomial", "--out", str(tmp_path / "out")]
    assert cli.run_command(["fit", str(tmp_path / "typo.csv"), *options]) == 0
    assert "The count of 9,999 for 2020-03-09 is far above" in capsys.readouterr().out


# Noufaily et al. (2013): intercept, trend, the season's cosine and sine, and variance over mean.
SCENARIOS = [
    (0.1, 0.0025, 0.6, 0.6, 1.5),
    (-2, 0.005, 0.1, 0.3, 2),
    (1.5, 0.003, 0.2, -0.4, 1),
    (0.5, 0.002, 0.5, 0.5, 5),
    (2.5, 0.001, 1, 0.1, 3),
    (3.75, 0.001, 0.1, -0.1, 1.1),
    (5, 0.0001, 0.05, 0.01, 1.2),
]
N_WEEKS, N_MONITORED = 624, 49


def simulate_surveillance_series(rng, scenario, n_harmonics, has_trend):
    """Return the counts, and a mask of the monitored weeks that the final outbreak spans."""
    (intercept, trend, cosine, sine, dispersion), t = scenario, np.arange(1, N_WEEKS + 1)
    angles = 2 * np.pi * np.outer(np.arange(1, n_harmonics + 1), t) / 52
    mean = np.exp(
        intercept
        + trend * t * has_trend
        + (cosine * np.cos(angles) + sine * np.sin(angles)).sum(axis=0)
    )
    values = rng.poisson(
        rng.gamma(mean / (dispersion - 1), dispersion - 1) if dispersion > 1 else mean
    )
    n_past = N_WEEKS - N_MONITORED
    starts = [*rng.integers(n_past // 2, n_past, 4), rng.integers(n_past, N_WEEKS)]
    for start, size in zip(starts, [2, 3, 5, 10, rng.integers(1, 11)], strict=True):
        n_cases = rng.poisson(size * np.sqrt(dispersion * mean[start]))
        weeks = start + np.rint(rng.lognormal(0, 0.5, n_cases)).astype(int)
        weeks = weeks[weeks < N_WEEKS]
        values += np.bincount(weeks, minlength=N_WEEKS)
    is_outbreak = (weeks.min(initial=N_WEEKS) <= t - 1) & (t - 1 <= weeks.max(initial=-1))
    return values, is_outbreak[n_past:]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_monitor_detection_rate_on_noufaily_scenarios():
    rng, outbreak_min_tails, background_tails = default_rng(2027), [], []
    for scenario in SCENARIOS:
        for n_harmonics, has_trend, _ in np.ndindex(3, 2, 15):
            values, is_outbreak = simulate_surveillance_series(
                rng, scenario, n_harmonics, has_trend
            )
            counts = truths.make_dated_counts(values, "week")
            fit = ph.select(counts.truncate_before(N_WEEKS - N_MONITORED), thorough=False).best
            tails = ph.monitor(fit, counts)["tail"].to_numpy()
            outbreak_min_tails += [tails[is_outbreak].min()] if is_outbreak.any() else []
            background_tails += list(tails[~is_outbreak])
    outbreak_p_values = np.array(outbreak_min_tails)
    background_p_values = np.array(background_tails)
    detection_rate = np.mean(outbreak_p_values <= np.quantile(background_p_values, 0.01))
    print(
        f"At 1% false alarms, {detection_rate:.1%} of {len(outbreak_p_values)} outbreaks are found."
    )
    for rate, tolerance_factor in (0.05, 1.25), (0.01, 1.25), (0.001, 2.5):
        false_alarm_rate = np.mean(background_p_values <= rate)
        hit_rate = np.mean(outbreak_p_values <= rate)
        print(
            f"At a rate of {rate}: {false_alarm_rate:.2%} false alarms, and {hit_rate:.1%} found."
        )
        assert false_alarm_rate <= tolerance_factor * rate
    assert detection_rate >= 0.57  # near the 58% of the improved Farrington method


@pytest.fixture(scope="module")
def channel_table():
    return pd.DataFrame(default_rng(0).poisson([5, 40], (204, 2)), WEEKS, ["left", "right"], float)


def test_monitor_tests_sum_of_observed_channels(channel_table):
    fit, new = ph.fit(channel_table[:200], 1), channel_table[199:].copy()
    new[:] = [[7, 999], [5, 40], [20, np.nan], [20, 40], [60, 40]]
    with pytest.warns(UserWarning, match="1 has been revised.* to 1,006"):
        table = ph.monitor(fit, ph.Counts(new, incomplete=1))
    left, right = channel_table[:200].mean()
    expected_means = np.array([left + right, left, left + right, left + right])
    assert list(table["count"]) == [45, 20, 60, 100]
    np.testing.assert_allclose(table.usual, expected_means, rtol=0.02)
    np.testing.assert_allclose(table.limit, stats.poisson.ppf(0.99, expected_means), atol=1)
    assert list(table.alarm) == [False, True, False, True]
    with pytest.raises(ph.InputError, match="in the same order"):
        ph.monitor(fit, new[["right", "left"]])


def test_monitor_command_filters_states_from_channels(channel_table, tmp_path, capsys):
    table = channel_table.astype(int)
    table.loc[WEEKS[[*range(50, 60), *range(120, 130), 202, 203]], "left"] += 50
    table[:200].to_csv(tmp_path / "old.csv")
    table.to_csv(tmp_path / "new.csv")
    ph.fit(ph.read_counts(tmp_path / "old.csv", "left,right"), 2).save(tmp_path / "fit.npz")
    assert cli.run_command(["monitor", str(tmp_path), str(tmp_path / "new.csv"), "--json"]) == 3
    rows = pd.DataFrame(json.loads(capsys.readouterr().out)["rows"])
    assert list(rows.alarm) == list(rows.p_state_2 > 0.5) == [False, False, True, True]
