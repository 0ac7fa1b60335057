"""`Counts`: input validation, time grid inference and serialization."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from poisson_hmm.data.counts import Counts, Names, coerce_to_counts
from poisson_hmm.data.timeline import Step
from poisson_hmm.io.counts_format import from_arrays, to_arrays
from poisson_hmm.limits import MAX_OBSERVATIONS, InputError

NA = np.nan


@pytest.mark.parametrize(
    "values",
    [
        [3, None, 0],
        (3.0, NA, 0.0),
        [3, pd.NA, 0],
        np.ma.array([3, -999, 0], mask=[0, 1, 0]),
        pd.Series([3, None, 0], dtype="Int64"),
    ],
)
def test_counts_accepts_containers_with_missing_values(values):
    counts = Counts(values)
    assert_array_equal(counts.values, [3, NA, 0])
    assert (counts.n_observed, counts.time, list(counts.index)) == (2, None, [1, 2, 3])
    assert counts.checksum == Counts([3, None, 0]).checksum != Counts([3, 0, 0]).checksum


def test_counts_copies_values_and_is_immutable():
    values = np.array([1.0, 2.0])
    counts = Counts(values)
    values[0] = 9
    assert counts.values[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(counts)).values[0] = 9
    with pytest.raises(AttributeError):
        counts.values = values


WEEKS = pd.date_range("2021-01-04", periods=8, freq="7D").astype(str).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [1, 2.5]}, r"Position 2: the count is 2\.5"),
        ({"values": np.array([1, -999])}, "Position 2: the count is -999"),
        ({"values": [np.inf]}, "Position 1: the count is inf"),
        ({"values": [1, "<5"]}, "Position 2: the count is '<5'"),
        ({"values": []}, "0 counts"),
        ({"values": [None]}, "Every count is missing"),
        ({"values": np.ones((2, 2, 2))}, "flat list"),
        ({"values": "visits.csv"}, "read_counts"),
        ({"values": np.zeros(MAX_OBSERVATIONS + 1, np.int8)}, "10,000,001 counts"),
        ({"exposure": [1]}, "exposure has length 1"),
        ({"exposure": [1, 0]}, "Position 2: the exposure is 0 and the count is 2"),
        ({"exposure": [1, None]}, "Position 2: the exposure is missing"),
        ({"exposure": [-1, 1]}, "Position 1: the exposure is -1"),
        ({"values": [0, 0], "exposure": [0, 0]}, "No count has any exposure"),
        ({"values": pd.Series([1, 2]), "exposure": pd.Series([3, 4], [1, 0])}, "different indexes"),
        ({"series": ["a", None]}, "Position 2: the series is missing"),
        ({"time": [5, 5]}, "Positions 1 and 2: the time 5 is repeated"),
        ({"time": ["2021-01-01", "soon"]}, "Position 2: the time is 'soon'"),
        ({"values": [1] * 4, "time": [1990, 1991, 19920, 1993]}, "Position 3: the time 19920"),
        ({"values": [1] * 8, "time": [*WEEKS[:3], "2021-01-26", *WEEKS[4:]]}, "Position 4.*1 week"),
        ({"values": [1] * 8, "time": ["2021-01-03", *WEEKS[1:]]}, "Position 1.*out of step"),
    ],
)
def test_counts_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        Counts(**{"values": [1, 2]} | arguments)


def test_counts_groups_sorts_and_fills_rows():
    counts = Counts([1, 2, 3, 0, 5], [4, 3, 1, 4, 2], [10, 20, 30, 0, 50], list("babab"))
    assert_array_equal(counts.values, [3, 5, NA, 1, 2, NA])
    assert_array_equal(counts.exposure, [30, 50, 50, 10, 20, 20])
    assert (counts.labels, list(counts.bounds)) == (("b", "a"), [0, 4, 6])
    assert list(counts.time_indices) == [0, 1, 2, 3, 2, 3]
    exposure_note, order_note, gap_note = counts.notes
    assert (
        "zero exposure (1)" in exposure_note
        and "sorted" in order_note
        and "no row for 3." in gap_note
    )
    assert "2 missing" in counts.describe()
    assert counts.to_frame().iloc[4].tolist() == ["a", 3, 2, 20]
    assert (counts.truncate_before(2).labels, list(counts.truncate_before(2).values)) == (
        ("b",),
        [3, 5],
    )
    assert list(counts.truncate_before(3).bounds) == [0, 3, 4]


def test_counts_takes_times_and_names_from_pandas_series():
    series = pd.Series([1, 2], pd.Index([1991, 1990], name="year"), name="fires")
    counts = Counts(series)
    assert (counts.names, list(counts.values)) == (Names("fires", "year"), [2, 1])
    assert coerce_to_counts(counts) is counts
    assert coerce_to_counts(pd.Series([1, 2], [7, 3])).time is None
    with pytest.raises(InputError, match="sort_index"):
        coerce_to_counts(series)


def make_dates(frequency, zone=None):
    return pd.date_range("2021-03-26", periods=40, freq=frequency, tz=zone)


GRIDS = [
    (pd.Index(range(1900, 1940)), "year", "1900"),
    (pd.Index(np.arange(40) / 4), "step", "0.0"),
    (make_dates("YS"), "year", "2022"),
    (make_dates("QS"), "quarter", "2021-Q2"),
    (make_dates("MS"), "month", "2021-04"),
    (make_dates("ME"), "month", "2021-03-31"),
    (make_dates("W"), "week", "2021-03-28"),
    (make_dates("B"), "working day", "2021-03-26"),
    (make_dates("D", "Europe/Berlin"), "day", "2021-03-26"),
    (make_dates("2h", "Europe/Berlin"), "2-hour interval", "2021-03-26 00:00"),
    (make_dates("15min", "UTC+05:30"), "15-minute interval", "2021-03-26 00:00"),
    (pd.period_range("2020-12-28", periods=40, freq="W"), "week", "2020-W53"),
]


@pytest.mark.parametrize(("times", "unit", "first_label"), GRIDS)
@settings(max_examples=5, derandomize=True, deadline=None)
@given(order=st.permutations(range(1, 29)))
def test_grid_inferred_from_shuffled_rows_survives_serialization(times, unit, first_label, order):
    kept_rows = [*order[:22], 29, 0]
    counts = Counts(
        kept_rows, times[kept_rows], np.add(kept_rows, 1), ["x"] * 24, names=Names(source="a.csv")
    )
    buffer = io.BytesIO()
    np.savez(buffer, **to_arrays(counts))
    buffer.seek(0)
    loaded = from_arrays(np.load(buffer, allow_pickle=False))

    expected = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    assert_array_equal(loaded.values, [i if i in kept_rows else NA for i in range(30)])
    assert [*loaded.time, *loaded.get_future_times(10)[0]] == list(expected)
    assert (loaded.step.unit, loaded.format_times(loaded.index)[0]) == (unit, first_label)
    assert (loaded.describe(), loaded.checksum) == (counts.describe(), counts.checksum)
    assert loaded.timeline == counts.timeline


def test_step_formats_durations_and_lists_calendar_periods():
    assert [Step("week").span(n) for n in (1, 3.5)] == ["1 week", "3.5 weeks"]
    assert [Step("minute", 15).span(n) for n in (3, 10)] == ["45 minutes", "2.5 hours"]
    assert [Step(noun).cycles for noun in ("day", "hour", "year")] == [(7, 365.25), (24, 168), ()]


def test_series_of_row_includes_inserted_rows():
    counts = Counts([4, 5, 6, 7, 8], time=[1, 1, 2, 2, 4], series=["b", "a", "b", "a", "a"])
    assert counts.labels == ("b", "a")
    assert list(counts.series_lengths) == [2, 4]
    assert list(counts.series_of_row) == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("aaabbb", "2 series of 3 steps"), ("aaaabb", "2 series of up to 4 steps")],
)
def test_description_gives_length_of_each_series(labels, expected):
    assert expected in Counts([1] * 6, series=list(labels)).describe()
