"""The default answer on series that combine components, stop, start, grow or follow a calendar."""

import numpy as np
import oracles
import pandas as pd
import pytest
import truths
from numpy.random import default_rng
from truths import (
    MixedTruth,
    SimulationDesign,
    draw_noisy_counts,
    find_change_rows,
    find_departure_rows,
    get_periods,
    make_dated_counts,
    score_events,
    select_best,
)

import phmm_helpers as ph

pytestmark = pytest.mark.filterwarnings("error")

N_WEEKS = 416
CHANGE_ROW = 250
OUTBREAKS = tuple(range(start, start + 6) for start in (40, 110, 185, 290, 365))


@pytest.fixture(params=[0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def rng(request):
    """The generator of the counts. The slow tests repeat each case with two more seeds."""
    return default_rng(request.param)


def draw_outbreak_truth(rng, means, change_rows=(), outbreaks=OUTBREAKS, noise=0):
    """Draw weekly counts around `means`, which are tripled in the rows of `outbreaks`."""
    means = means * np.where(np.isin(np.arange(len(means)), outbreaks), 3, 1)
    counts = make_dated_counts(draw_noisy_counts(rng, means, noise), "week")
    return MixedTruth(counts, change_rows, outbreaks)


def assert_events_recovered(fit, truth):
    scores = score_events(fit, truth)
    assert scores["correct"], (scores, find_change_rows(fit), find_departure_rows(fit))


def monitor_new_values(fit, new_values):
    """Return the table of `monitor` for `new_values` at the times after those of `fit`."""
    (times,) = fit.counts.get_future_times(len(new_values))
    return ph.monitor(fit, ph.Counts(new_values, times))


def assert_forecast_covers(forecast, means):
    """Assert that each 95% interval contains the true mean, and the forecast's own mean."""
    low, high = forecast.interval()
    assert np.all((low <= means) & (means <= high)), (low, high)
    assert np.all((low <= forecast.mean) & (forecast.mean <= high + 1)), forecast.mean


def test_change_and_outbreaks_are_separated(rng):
    means = np.where(np.arange(N_WEEKS) < CHANGE_ROW, 100, 60)
    truth = draw_outbreak_truth(rng, means, (CHANGE_ROW,))
    fit = select_best(truth.counts)
    assert_events_recovered(fit, truth)
    assert fit.change_points().ratio[0] == pytest.approx(0.6, rel=0.06)
    assert list(fit.departures().ratio[:5]) == pytest.approx([3] * 5, rel=0.12)
    assert monitor_new_values(fit, rng.poisson(120, 6)).alarm.all()
    assert not monitor_new_values(fit, [60] * 6).alarm.any()


def test_outbreaks_are_separated_from_drift(rng):
    means = 100 * np.exp(rng.normal(0, 0.025, N_WEEKS).cumsum())
    truth = draw_outbreak_truth(rng, means)
    fit = select_best(truth.counts)
    assert fit.spec.kind == "drift"
    assert_events_recovered(fit, truth)
    assert np.median(abs(fit.expected().usual / means - 1)) < 0.05


def test_outbreaks_are_separated_from_trend_change_and_season(rng):
    years = np.arange(N_WEEKS) / truths.PERIODS["week"]
    means = 100 * 1.05**years * truths.compute_seasonal_factor(SimulationDesign(N_WEEKS))
    means[CHANGE_ROW:] *= 0.6
    truth = draw_outbreak_truth(rng, means, (CHANGE_ROW,))
    fit = select_best(truth.counts)
    assert_events_recovered(fit, truth)
    assert fit.change_points().ratio[0] == pytest.approx(0.6, rel=0.08)
    assert fit.effects().ratio["trend"] == pytest.approx(1.05, abs=0.015)
    assert fit.effects().filter(like="cycle", axis=0).ratio.item() == pytest.approx(np.e, rel=0.1)


def test_outbreaks_are_separated_from_season_in_sparse_counts(rng):
    means = 5 * 2.5 ** (np.cos(2 * np.pi * np.arange(261) / truths.PERIODS["week"]) / 2)
    truth = draw_outbreak_truth(rng, means, outbreaks=(range(62, 70), range(190, 198)), noise=0.2)
    fit = select_best(truth.counts)
    assert get_periods(fit) == [truths.PERIODS["week"]]
    assert fit.effects().filter(like="cycle", axis=0).ratio.item() == pytest.approx(2.5, rel=0.3)
    assert_events_recovered(fit, truth)


@pytest.mark.parametrize(
    ("step", "n_before", "n_zeros"), [("month", 108, 12), ("day", 200, 14), ("day", 200, 15)]
)
def test_stopped_series_is_forecast_near_zero(rng, step, n_before, n_zeros):
    fit = select_best(
        make_dated_counts(rng.poisson(np.repeat([100, 0], [n_before, n_zeros])), step)
    )
    reported_starts = find_change_rows(fit) + [rows.start for rows in find_departure_rows(fit, -1)]
    assert reported_starts == [n_before]
    forecast = ph.forecast(fit, 3)
    assert not forecast.quantile(0.75).any()
    assert forecast.mean.max() < 15


@pytest.mark.parametrize(("row", "count"), [(103, 500), (50, 40)])
def test_count_among_zeros_is_departure_and_later_count_raises_alarm(row, count):
    values = np.zeros(104)
    values[row] = count
    fit = select_best(make_dated_counts(values, "week"))
    assert find_departure_rows(fit) == [range(row, row + 1)]
    assert fit.expected().usual.max() < 0.5
    assert list(monitor_new_values(fit, [0, 0, 25]).alarm) == [False, False, True]


@pytest.mark.parametrize(
    ("weekend_before", "weekend_after", "weekdays"),
    [((40, 40), (0, 0), "Saturday and Sunday"), ((40, 0), (40, 40), "Sunday")],
    ids=["weekends close", "Sundays open"],
)
def test_change_is_confined_to_weekdays(rng, weekend_before, weekend_after, weekdays):
    week_before, week_after = [*[60] * 5, *weekend_before], [*[60] * 5, *weekend_after]
    fit = select_best(make_dated_counts(rng.poisson(week_before * 88 + week_after * 16), "day"))
    (change,) = fit.change_points().itertuples()
    assert change.weekdays == weekdays
    assert abs(change.time - fit.counts.index[88 * 7 + 5]).days <= 6
    forecast = ph.forecast(fit, 7)
    assert forecast.mean == pytest.approx(week_after, rel=0.1, abs=1)
    assert_forecast_covers(forecast, np.array(week_after))


def test_hourly_profile_differs_at_weekends(rng):
    hours = np.arange(5 * 168)
    is_weekend = hours // 24 % 7 >= 5
    means = np.exp(3.3 + 1.2 * np.cos(2 * np.pi * (hours - 13 - 2 * is_weekend) / 24))
    means *= np.where(is_weekend, 0.5, 1)
    fit = select_best(make_dated_counts(rng.poisson(means[:-168]), "hour"))
    assert get_periods(fit) == [24, 168]
    assert fit.departures().empty and not find_change_rows(fit)
    forecast = ph.forecast(fit, 168)
    assert forecast.mean == pytest.approx(means[-168:], rel=0.3, abs=3)
    assert_forecast_covers(forecast, means[-168:])


def test_exponential_growth_is_forecast_to_continue(rng):
    means = 10 * 1.4 ** np.maximum(np.arange(112) - 99, 0)
    fit = select_best(rng.poisson(means[:108]))
    doubling_time = 4 / np.log2(fit.fitted[-1] / fit.fitted[-5])
    assert doubling_time == pytest.approx(1 / np.log2(1.4), rel=0.25)
    forecast = ph.forecast(fit, 4)
    assert np.all(np.diff([means[107], *forecast.quantile(0.5)]) > 0), forecast.quantile(0.5)
    # Growth is damped, so undamped growth may leave the interval after one step.
    assert_forecast_covers(ph.forecast(fit, 1), means[108:109])


def test_forecast_follows_fall_after_rise(rng):
    means = 100 * np.exp(np.repeat([0.02, -0.04], [80, 28]).cumsum())
    forecast = ph.forecast(select_best(rng.poisson(means[:100])), 8)
    medians = forecast.quantile(0.5)
    assert medians[-1] < 0.9 * medians[0]  # the true ratio is 0.76
    assert_forecast_covers(forecast, means[100:])


def test_forecast_follows_rise_of_winter_epidemic(rng):
    """The peaks vary in week and height. The counts end in mid-December, before an early one."""
    weeks = np.arange(263)
    peak_weeks, heights = np.array([5, 54, 113, 160, 216, 262]), [600, 1500, 400, 1100, 700, 1500]
    means = 20 + np.exp(-0.5 * ((weeks[:, None] - peak_weeks) / 4) ** 2) @ heights
    fit = select_best(make_dated_counts(draw_noisy_counts(rng, means[:258], 0.08), "week"))
    forecast = ph.forecast(fit, 3)
    assert np.all(np.diff([means[257], *forecast.quantile(0.5)]) > 0), forecast.quantile(0.5)
    assert_forecast_covers(forecast, means[258:261])


def test_decline_within_each_month_is_monthly_cycle(rng):
    days = pd.date_range("2021-01-01", "2024-02-29")
    means = 100 * 0.975 ** (days.day.to_numpy() - 1)
    fit = select_best(ph.Counts(rng.poisson(means[:-60]), days[:-60]))
    # A calendar cycle has even prior odds, so noise may show a faint one.
    assert fit.effects().query("ratio > 1.1").index.tolist() == ["cycle of 30.44"]
    assert fit.departures().empty and not find_change_rows(fit)
    assert ph.forecast(fit, 60).mean == pytest.approx(means[-60:], rel=0.15)


def test_lunar_new_year_is_forecast_from_country(rng):
    days = pd.date_range("2021-01-01", "2024-02-20")
    # China's Spring Festival has three days, and a substitute for each that falls on a weekend.
    lengths = {"2021-02-12": 5, "2022-02-01": 3, "2023-01-22": 4, "2024-02-10": 5}
    is_holiday = days.isin([x for day, n in lengths.items() for x in pd.date_range(day, periods=n)])
    means = np.where(is_holiday, 30, 120)
    fit = select_best(ph.Counts(rng.poisson(means[:-14]), days[:-14]), country="CN")
    assert fit.spec.kind == "steady"
    assert ph.forecast(fit, 14).mean == pytest.approx(means[-14:], rel=0.3)


@pytest.mark.slow
def test_placebo_intervention_has_nominal_false_positive_rate_under_ar1():
    n_series, n_false_positives, design = 100, 0, SimulationDesign(200, 100, "undated")
    for seed in range(n_series):
        rng = default_rng(seed)
        truth = truths.simulate_drift(rng, design, 0.95, sd=0.05 / np.sqrt(1 - 0.95**2))
        counts = truths.draw_observations(rng, truth, design).counts
        fit = select_best(counts, interventions=int(rng.integers(50, 150)))
        effect = fit.effects().loc[fit.spec.baseline.interventions[0].name]
        n_false_positives += not effect.low <= 1 <= effect.high
    print(f"{n_false_positives} false positives in {n_series} series")
    assert n_false_positives <= oracles.compute_max_successes(n_series, 0.05)


def test_fetal_lamb_answer_is_invariant_to_seed_and_last_row():
    lamb = ph.example("fetal_lamb")
    reference = select_best(lamb)
    for fit in select_best(lamb, seed=1), select_best(lamb.truncate_before(len(lamb) - 1), seed=2):
        assert (fit.spec.kind, fit.n_states) == (reference.spec.kind, reference.n_states)
        assert find_change_rows(fit) == find_change_rows(reference)
        assert list(fit.departures().peak) == list(reference.departures().peak)
        for column in "usual", "fitted":
            actual, expected = (x.expected()[column][: len(lamb) - 1] for x in (fit, reference))
            assert list(actual) == pytest.approx(list(expected), rel=0.2)


@pytest.mark.parametrize(
    ("step", "n_raised", "is_lasting"), [("day", 20, False), ("day", 45, True), ("month", 20, True)]
)
def test_rise_is_lasting_only_after_weeks(rng, step, n_raised, is_lasting):
    means = np.repeat([200, 400], [150, n_raised])
    fit = select_best(make_dated_counts(rng.poisson(means), step))
    assert find_change_rows(fit) == [150] * is_lasting
    assert (range(150, len(means)) in find_departure_rows(fit)) != is_lasting
