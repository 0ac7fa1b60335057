"""Weekly schedules, time zones, week numbering and business months."""

import json

import numpy as np
import pandas as pd
import pytest
from files import (
    build_csv,
    capture_error_message,
    format_index,
    make_dates,
    read_content,
    read_with_times,
)

from poisson_hmm.data.calendar_matching import match_calendars
from poisson_hmm.data.counts import Counts
from poisson_hmm.io import read_counts
from poisson_hmm.io.counts_format import from_arrays, to_arrays

BERLIN = "Europe/Berlin"
DAYS, HOURS = make_dates(70), make_dates(24 * 28, "2024-03-18", "h", tz=BERLIN)
OFFICE_HOURS = HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour < 17)]
SHOP_HOURS = HOURS[np.isin(HOURS.hour, range(9, 17)) & (HOURS.day_of_week * 24 + HOURS.hour < 133)]
MARKET_DAYS = DAYS[np.isin(DAYS.day_of_week, [1, 3, 5])]


@pytest.mark.parametrize(
    ("times", "cycles"),
    [
        (DAYS[DAYS.day_of_week < 5], (5, 260.8875)),
        (DAYS[DAYS.day_of_week < 6], (6, 313.065)),
        (DAYS[DAYS.day_of_week < 6] + pd.Timedelta(hours=18), (6, 313.065)),
        (MARKET_DAYS, (3, 156.5325)),
        (OFFICE_HOURS, (8, 40)),
        (SHOP_HOURS, (44,)),
    ],
    ids=["five days", "six days", "evenings", "three days", "office", "half Saturday"],
)
def test_schedule_skips_closed_times_in_counts_and_future(times, cycles):
    past = times[:-7].delete(4)
    counts = from_arrays(to_arrays(read_counts(pd.Series(5, past))))
    assert list(counts.index) == list(times[:-7])
    assert (counts.n_observed, counts.step.cycles) == (len(past), cycles)
    assert list(counts.get_future_times(7)[0]) == list(times[-7:])
    assert len(set(format_index(counts))) == len(counts)
    assert "There are rows only on" in counts.describe()


def test_rows_absent_at_random_seldom_make_a_schedule():
    rng = np.random.default_rng(0)
    samples = [
        np.sort(rng.choice(n_times, n_rows, replace=False))
        for n_times, n_rows in [(14, 11), (21, 12), (70, 25)] * 100
    ]
    counts = [Counts(np.ones(len(rows)), DAYS[rows]) for rows in samples]
    # A Bayes factor of 50 bounds the rate of false schedules by 2% for each number of open days.
    assert np.mean([bool(sample.timeline.schedule) for sample in counts]) <= 0.02


def test_quiet_hours_with_omitted_zeros_are_not_closed():
    rate = np.where(HOURS.hour < 6, 0.3, 20)
    values = pd.Series(np.random.default_rng(0).poisson(rate), HOURS)[7:-1]
    assert list(read_counts(values[values > 0], absent="zero").values) == list(values)


def test_absent_zero_closes_only_weekends():
    assert len(read_counts(pd.Series(5, DAYS[DAYS.day_of_week != 4]), absent="zero")) == 70
    assert len(read_counts(pd.Series(5, DAYS[DAYS.day_of_week < 5]), absent="zero")) == 50


def test_weekly_counts_that_change_day_are_not_a_schedule():
    times = DAYS[:35:7].append(DAYS[36::7])
    assert "out of step" in capture_error_message(build_csv(date=times, n=5))


def test_opening_hours_add_up_to_open_days():
    counts = read_counts(pd.Series(1, OFFICE_HOURS), per="day")
    assert (list(counts.values), counts.step.unit) == ([8] * 20, "working day")


def test_like_supplies_schedule_that_few_rows_do_not_show():
    earlier = Counts(np.ones(20), MARKET_DAYS[:20])
    later = read_content(build_csv(date=MARKET_DAYS[22:25], n=[3, 1, 2]), like=earlier)
    assert (later.timeline, list(later.values)) == (earlier.timeline, [3, 1, 2])
    message = capture_error_message(build_csv(date=DAYS[-2:], n=1), like=earlier)
    assert "row 3: the time 2024-03-10 is outside the schedule" in message


def test_working_days_saved_without_schedule_fields_keep_their_calendar():
    counts = Counts(np.ones(20), make_dates(20, freq="B"))
    arrays = to_arrays(counts)
    about = json.loads(str(arrays["about"]))
    about["timeline"] |= {"scale": "working day", "step": {"noun": "working day", "size": 1}}
    arrays["about"] = np.array(json.dumps(about))
    arrays["firsts"] = np.busday_count("1970-01-01", ["2024-01-01"])
    loaded = from_arrays(arrays)
    assert (loaded.timeline, list(loaded.index)) == (counts.timeline, list(counts.index))


@pytest.mark.parametrize("reader", [Counts, read_counts])
def test_pandas_zone_is_kept_before_clock_change(reader):
    counts = reader(pd.Series(5, HOURS[:100]))
    assert counts.timeline.zone == BERLIN
    assert list(counts.get_future_times(400)[0].hour) == list(HOURS[100:500].hour)


@pytest.mark.parametrize("step", ["h", "D"])
@pytest.mark.parametrize(
    ("header", "format_times"),
    [
        ("time", lambda times: times.tz_convert("UTC").strftime("%Y-%m-%dT%H:%MZ")),
        ("time_utc", lambda times: times.tz_convert(None)),
        ("timestamp", lambda times: times.as_unit("s").asi8),
        ("time", lambda times: times.tz_localize(None)),
    ],
    ids=["Z", "header", "Unix", "local"],
)
def test_timezone_gives_local_clock(header, format_times, step):
    times = make_dates(60, "2024-10-26", step, tz=BERLIN)
    counts = read_content(build_csv(**{header: format_times(times)}, n=5), timezone=BERLIN)
    assert list(counts.to_axis_values(counts.index)) == list(times.tz_localize(None).to_numpy())
    assert counts.n_observed == len(counts)


def test_events_in_utc_are_counted_by_local_day():
    log = "time\n2024-06-01T21:59Z\n2024-06-01T22:00Z\n2024-06-02T10:00Z\n"
    assert list(read_content(log, events=True, per="day", timezone=BERLIN).values) == [1, 2]


@pytest.mark.parametrize("zone", [BERLIN, "Europe/London"])
@pytest.mark.parametrize("per", [None, "day"])
def test_local_days_in_utc_ask_for_timezone(zone, per):
    text = build_csv(time=make_dates(30, "2024-03-20", tz=zone).tz_convert("UTC"), n=5)
    assert "--timezone" in capture_error_message(text, per=per)


def test_invalid_timezone_or_skipped_local_time_is_rejected():
    text = build_csv(time=make_dates(5, "2024-03-31", "h"), n=5)
    assert "IANA" in capture_error_message(text, timezone="Berlin")
    assert "row 4: the clocks of Europe/Berlin skip" in capture_error_message(text, timezone=BERLIN)


def read_weeks(weeks, names=("year", "week")):
    years, numbers = zip(*weeks, strict=True)
    return read_content(build_csv(**dict(zip(names, (years, numbers), strict=True)), n=5))


@pytest.mark.parametrize(
    ("names", "new_weeks"),
    [
        (("year", "week"), [(2025, 51), (2025, 52), (2025, 53), (2026, 1)]),
        (("MMWR year", "MMWR week"), [(2025, 51), (2025, 52)]),
    ],
    ids=["fit is corrected", "fit is followed"],
)
def test_match_calendars_numbers_weeks_alike(names, new_weeks):
    fitted = read_weeks([(2025, week) for week in range(40, 51)], names=names)
    fitted_times, new_times = match_calendars(fitted, read_weeks(new_weeks))
    expected = make_dates(11 + len(new_weeks), "2025-09-28", "7D")  # the Sunday of MMWR 2025-W40
    assert list(fitted_times.append(new_times)) == list(expected)


@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M%z", "%Y-%m-%d %H:%M"])
def test_match_calendars_follows_later_clock_change(time_format):
    texts = HOURS.strftime(time_format)
    fitted_times, new_times = match_calendars(*map(read_with_times, (texts[:99], texts[99:])))
    assert list(fitted_times.append(new_times).strftime(time_format)) == list(texts)


@pytest.mark.parametrize("frequency", ["BME", "BMS", "BQE"])
def test_business_months_are_read_and_continued(frequency):
    times = make_dates(30, freq=frequency)
    counts = read_with_times(times[:20].date)
    assert list(counts.index.append(counts.get_future_times(10))) == list(times)


def test_business_month_end_may_precede_holiday():
    dates = make_dates(24, freq="BME").astype(str).str.replace("2024-03-29", "2024-03-28")
    assert read_with_times(dates).step.unit == "month"


@pytest.mark.parametrize(
    ("times", "unit", "last"),
    [
        (["2024010100", "2024010200", "2024010300"], "day", "2024-01-03"),
        (["2024010122", "2024010123", "2024010200"], "hour", "2024-01-02 00:00"),
        (["202401012330", "202401020000"], "30-minute interval", "2024-01-02 00:00"),
        (["1704067200", "1704153600"], "day", "2024-01-02"),
        (["2021-W52-1", "2022-W01-1", "2022-W02-1"], "week", "2022-01-10"),
        (["1/13/2024 11:00\u202fAM", "1/13/2024 12:00\u202fPM"], "hour", "2024-01-13 12:00"),
    ],
)
def test_compact_and_week_dates_are_parsed(times, unit, last):
    counts = read_with_times(times, "timestamp")
    assert (len(counts), counts.step.unit, format_index(counts)[-1]) == (len(times), unit, last)


def test_unrecognised_time_columns_are_year_month_and_day():
    counts = read_content("yr,mo,dom,n\n2024,1,31,3\n2024,2,1,0\n", time="yr,mo,dom")
    assert format_index(counts) == ["2024-01-31", "2024-02-01"]


SIX_DAYS = DAYS[DAYS.day_of_week < 6]
WITH_ONE_SUNDAY = SIX_DAYS.union(DAYS[[20]])
IS_SUNDAY = DAYS.day_of_week == 6


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"date": DAYS, "n": np.where(IS_SUNDAY, np.nan, 5)}, {}),
        ({"date": DAYS, "n": 5 * ~IS_SUNDAY, "exposure": 8 * ~IS_SUNDAY}, {}),
        ({"date": WITH_ONE_SUNDAY, "n": 5}, {}),
        ({"date": WITH_ONE_SUNDAY[::-1], "n": 5, "rain": 1}, {"covariates": "rain"}),
        ({"date": WITH_ONE_SUNDAY, "n": 5 * np.arange(1, 62)}, {"cumulative": True}),
    ],
    ids=["empty", "zero exposure", "opened once", "covariate", "running totals"],
)
def test_empty_rows_and_rare_openings_leave_day_closed(columns, options):
    counts = read_content(build_csv(**columns), **options)
    assert (list(counts.index), list(counts.values)) == (list(SIX_DAYS), [5] * 60)
    has_note = "left out: 1 row, the latest for 2024-01-21." in counts.describe()
    assert has_note == (len(columns["date"]) == 61)
    assert list(read_content(build_csv(**columns), like=counts, **options).index) == list(SIX_DAYS)


def test_day_is_open_if_any_channel_is_reported():
    a, b = np.where(DAYS.day_of_week > 4, np.nan, 5), np.where(IS_SUNDAY, np.nan, 5)
    assert list(read_content(build_csv(date=DAYS, a=a, b=b), count="a,b").index) == list(SIX_DAYS)


def test_rare_opening_is_added_to_longer_step_that_has_open_times():
    weekly = read_counts(pd.Series(1, WITH_ONE_SUNDAY), per="week")
    assert list(weekly.values) == [6, 6, 7] + [6] * 7
    late_tuesday_and_saturday = HOURS[[24 + 17, 5 * 24 + 10]]
    daily = read_counts(pd.Series(1, OFFICE_HOURS.union(late_tuesday_and_saturday)), per="day")
    assert list(daily.values) == [8, 9] + [8] * 18
    assert "the latest for 2024-03-23 10:00" in daily.describe()


@pytest.mark.parametrize(
    "times",
    [
        WITH_ONE_SUNDAY.union(DAYS[[6]]),
        make_dates(210, freq=pd.offsets.CustomBusinessDay(weekmask="1111110")).union(
            pd.to_datetime(["2024-08-25", "2024-09-01"])
        ),
        DAYS.union(make_dates(110, freq="7D")),
    ],
    ids=["a fifth of Sundays", "the latest Sundays", "daily and then weekly"],
)
def test_recurring_openings_are_kept(times):
    assert read_counts(pd.Series(5, times), per="day").n_observed == len(times)


def test_mistyped_time_is_not_a_rare_opening():
    times = OFFICE_HOURS.union(HOURS[[10]] + pd.Timedelta(minutes=30))
    assert "10:30:00+01:00 is out of step" in capture_error_message(build_csv(time=times, n=5))


def test_shifts_follow_local_clock_through_clock_change():
    times = HOURS[HOURS.hour % 8 == 6]
    counts = read_counts(pd.Series(5, times[:-4]))
    assert list(counts.index.append(counts.get_future_times(4))) == list(times)
    assert counts.step.cycles == (3, 21)
