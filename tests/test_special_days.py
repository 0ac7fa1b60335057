"""`select` learns holidays and month lengths, forecasts them, and does not invent them."""

import numpy as np
import pandas as pd
import pytest
import truths
from numpy.random import default_rng
from truths import (
    SimulationDesign,
    draw_noisy_counts,
    find_change_rows,
    find_departure_rows,
    is_correct_answer,
    make_dated_counts,
    select_best,
)

import phmm_helpers as ph

pytestmark = pytest.mark.filterwarnings("error")

# England's movable bank holidays by their standard rules, without one-off changes.
MOVABLE_HOLIDAYS = {
    2018: "03-30 04-02 05-07 05-28 08-27",
    2019: "04-19 04-22 05-06 05-27 08-26",
    2020: "04-10 04-13 05-04 05-25 08-31",
    2021: "04-02 04-05 05-03 05-31 08-30",
    2022: "04-15 04-18 05-02 05-30 08-29",
}


def is_bank_holiday(days):
    movable = [f"{year}-{day}" for year, text in MOVABLE_HOLIDAYS.items() for day in text.split()]
    is_fixed = days.strftime("%m-%d").isin(["01-01", "12-25", "12-26"])
    return is_fixed | days.isin(pd.to_datetime(movable))


def select_on_history(means, times, horizon, noise=0, **options):
    """Draw counts around all but the last `horizon` of `means`, and return the recommended fit."""
    values = draw_noisy_counts(default_rng(0), means[:-horizon], noise)
    return select_best(ph.Counts(values, times[:-horizon]), **options)


def save_and_load(fit, directory):
    fit.save(directory / "fit.npz")
    return ph.load_fit(directory / "fit.npz")


def test_holidays_by_date_weekday_and_easter_are_saved_forecast_and_monitored(tmp_path):
    # The history includes 2021, when the last Monday of May is not the fourth.
    days = pd.date_range("2019-01-01", "2022-12-31")
    means = np.where(is_bank_holiday(days), 500, 200) * np.where(np.arange(len(days)) < 600, 1, 1.3)
    best = save_and_load(select_on_history(means, days, 365, 0.08), tmp_path)
    assert find_change_rows(best) == pytest.approx([600], abs=3)
    assert best.departures().empty
    assert ph.forecast(best, 365).mean == pytest.approx(means[-365:], rel=0.25)
    with pytest.warns(UserWarning, match="stale"):
        table = ph.monitor(best, ph.Counts(means[-365:].round(), days[-365:]))
    assert not table.alarm.any()


@pytest.mark.slow
def test_holidays_are_learned_among_regimes():
    rng, days = default_rng(0), pd.date_range("2015-06-01", "2018-01-10")
    path = truths.draw_markov_path(rng, len(days), 2)
    means = 100 * 2**path * np.where(days.strftime("%m-%d").isin(["07-04", "12-25"]), 0.2, 1)
    best = select_best(ph.Counts(draw_noisy_counts(rng, means, 0.1), days))
    assert best.n_states == 2 and np.mean(best.decode() == path) > 0.95
    assert list(best.effects().ratio[["4 July", "25 December"]]) == pytest.approx(
        [0.2] * 2, rel=0.3
    )


def test_weekday_holiday_is_forecast_on_unobserved_dates():
    days = pd.date_range("2018-11-01", "2022-12-01")
    black_fridays = ["2018-11-23", "2019-11-29", "2020-11-27", "2021-11-26", "2022-11-25"]
    means = np.where(days.isin(pd.to_datetime(black_fridays)), 600, 200)
    best = select_on_history(means, days, 700, 0.1)
    assert ph.forecast(best, 700).mean == pytest.approx(means[-700:], rel=0.2)


def test_closures_in_low_count_business_days_are_forecast():
    days = pd.bdate_range("2018-01-01", "2021-04-30")
    means = 20 * ~is_bank_holiday(days)
    best = select_on_history(means, days, 30)
    # 26 December is a working day only twice, which could be a coincidence.
    assert set(best.departures().start.dt.strftime("%m-%d")) <= {"12-26"}
    assert ph.forecast(best, 30).mean == pytest.approx(means[-30:], abs=2)


def test_two_unequal_dips_on_one_date_are_not_a_holiday():
    days = pd.date_range("2011-09-01", "2013-11-05")
    means = np.full(len(days), 4000.0)
    dip_rows = days.get_indexer(pd.to_datetime(["2011-10-29", "2012-10-29", "2012-10-30"]))
    means[dip_rows] *= [0.2, 0.005, 0.2]
    best = select_on_history(means, days, 14, 0.15)
    assert [row for rows in find_departure_rows(best) for row in rows] == list(dip_rows)
    assert ph.forecast(best, 14).mean == pytest.approx(4000, rel=0.1)


def test_holiday_without_effect_on_a_sunday_is_learned_from_three_years():
    days = pd.date_range("2011-12-01", "2014-12-31")  # 25 December 2011 was a Sunday
    is_free = (days.day_of_week >= 5) | (days.strftime("%m-%d") == "12-25")
    means = np.where(is_free, 7000, 12_000)
    best = select_on_history(means, days, 14, 0.02)
    assert "25 December" in best.effects().index
    low, high = ph.forecast(best, 14).interval()
    assert np.all((low <= means[-14:]) & (means[-14:] <= high))


def test_explicit_period_disables_search_for_special_days():
    days = pd.date_range("2023-01-01", periods=250)
    best = select_on_history(np.where(days.is_month_end, 200, 100), days, 10, period=7)
    assert list(best.effects().index) == ["cycle of 7"]


@pytest.mark.parametrize(
    "is_special",
    [lambda days: days.is_month_end, lambda days: days.day <= 3],
    ids=["last day", "first three days"],
)
def test_days_of_month_are_saved_and_forecast_with_change_point(is_special, tmp_path):
    days = pd.date_range("2023-01-01", periods=360)
    means = np.where(is_special(days), 200, 100) * np.where(np.arange(360) < 160, 1, 1.4)
    best = save_and_load(select_on_history(means, days, 60, 0.05), tmp_path)
    assert find_change_rows(best) == pytest.approx([160], abs=3)
    assert ph.forecast(best, 60).mean == pytest.approx(means[-60:], rel=0.15)


@pytest.mark.parametrize(
    ("scenario", "ratio"), [(truths.simulate_weekday_rise, 3), (truths.simulate_drift, 0.05)]
)
def test_one_year_of_holidays_does_not_mask_change_or_drift(scenario, ratio):
    rng, days = default_rng(0), pd.date_range("2018-03-01", periods=400)
    truth, is_holiday = scenario(rng, SimulationDesign(step="day")), is_bank_holiday(days)
    means = 400 * truth.factor * np.where(is_holiday, ratio, 1)
    best = select_best(ph.Counts(draw_noisy_counts(rng, means, truth.noise), days))
    assert is_correct_answer(best, truth, ignored_rows=is_holiday)


def test_forecast_after_final_holiday_allows_for_recovery():
    days = pd.date_range("2021-11-01", "2022-12-27")
    means = np.where(is_bank_holiday(days), 20, 200) * np.where(days > "2022-06-10", 1.4, 1)
    best = select_on_history(means, days, 1, 0.08)
    assert find_change_rows(best) == pytest.approx([222], abs=3)
    assert ph.forecast(best, 1).quantile(0.9)[0] == pytest.approx(280, rel=0.15)


def test_abrupt_winter_season_in_weekly_counts_has_no_departures():
    weeks = pd.date_range("2015-01-05", periods=260, freq="W-MON")
    means = 5000 * 2 ** weeks.month.isin([12, 1])
    best = select_best(make_dated_counts(draw_noisy_counts(default_rng(0), means, 0.03), "week"))
    assert best.spec.kind == "steady" and best.departures().empty
    assert np.median(abs(best.expected().usual / means - 1)) < 0.02


def test_christmas_week_is_forecast_from_three_years():
    weeks = pd.date_range("2013-01-07", periods=52 * 5, freq="W-MON")
    means = np.where((weeks + pd.Timedelta(days=6)).strftime("%m-%d") >= "12-25", 400, 200)
    best = select_on_history(means, weeks, 100, 0.05)
    assert ph.forecast(best, 100).mean == pytest.approx(means[-100:], rel=0.15)


def test_irregular_winter_outbreaks_are_departures():
    rng, means = default_rng(0), np.full(364, 40)
    outbreaks = [range(row, row + 6) for row in 52 * np.arange(7) + rng.integers(0, 14, 7)]
    means[np.concatenate(outbreaks)] *= 3
    counts = make_dated_counts(draw_noisy_counts(rng, means, 0.1), "week")
    truth = truths.MixedTruth(counts, (), tuple(outbreaks))
    assert truths.score_events(select_best(counts), truth)["correct"]


def test_december_peak_is_forecast_in_monthly_counts():
    months = pd.date_range("2015-01", periods=109, freq="MS")
    best = select_on_history(300 * 2 ** (months.month == 12), months, 2, 0.05)
    assert ph.forecast(best, 2).mean == pytest.approx([600, 300], rel=0.07)


@pytest.mark.parametrize(("n_months", "daily_rate"), [(36, 300), (180, 1e4)])
def test_month_lengths_are_saved_and_forecast(n_months, daily_rate, tmp_path):
    months = pd.date_range("2005-01-01", periods=n_months + 48, freq="MS")
    means = daily_rate * months.days_in_month.to_numpy()
    best = save_and_load(select_on_history(means, months, 48), tmp_path)
    assert best.spec.kind == "steady" and best.departures().empty
    assert ph.forecast(best, 48).mean == pytest.approx(means[-48:], rel=0.005)


@pytest.mark.parametrize("has_day_exposure", [False, True], ids=["equal months", "exposure"])
def test_month_lengths_are_omitted_when_redundant(has_day_exposure):
    months = pd.date_range("2005-01-01", periods=84, freq="MS")
    exposure = months.days_in_month.to_numpy() if has_day_exposure else np.full(84, 30)
    best = select_best(ph.Counts(default_rng(0).poisson(300 * exposure), months, exposure))
    assert best.spec.kind == "steady" and (best.decompose().season == 1).all()
