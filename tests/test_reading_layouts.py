"""Table layouts: times without years, wide tables, and pandas objects."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from files import (
    build_csv,
    build_workbook,
    capture_error_message,
    format_index,
    make_dates,
    read_content,
    read_with_times,
)
from numpy.testing import assert_array_equal

from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.io import read_counts
from poisson_hmm.io.groups import split_groups
from poisson_hmm.limits import InputError

NA = np.nan
SEASON_WEEKS = [*range(40, 53), *range(1, 21)]
FISCAL_MONTHS = [*range(4, 13), 1, 2, 3]
MONDAYS, SUNDAYS = make_dates(320, "2015-06-01", "7D"), make_dates(320, "2015-06-07", "7D")
MMWR = [(year, week + 1) for year in range(2015, 2025) for week in range(52 + (year == 2020))]
MMWR_YEARS, MMWR_WEEKS = zip(*MMWR, strict=True)
NEW_YEAR_DATES = make_dates(5, "2020-12-30")


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("times", "first"),
    [
        ({"week": SEASON_WEEKS}, "40"),
        ({"week": [51, 52, 53, 1, 2]}, "51"),
        ({"week": [f"Week {week}" for week in SEASON_WEEKS]}, "40"),
        ({"period": SEASON_WEEKS}, "40"),
        ({"month": FISCAL_MONTHS}, "4"),
        ({"month": FISCAL_MONTHS * 3}, "4"),
        ({"hour": [*range(12, 24), *range(12)]}, "12"),
        ({"hour": [12, *range(1, 12)]}, "12"),
        ({"day": [29, 30, 31, 1, 2]}, "29"),
        ({"time": make_dates(120, "2024-01-01 20:00", "5min").strftime("%H:%M")}, "1200"),
        ({"year": np.repeat([2019, 2020], 12), "month": FISCAL_MONTHS * 2}, "2019-04"),
        ({"year": 2020, "month": [10, 11, 12, *range(1, 10)]}, "2019-10"),
        ({"season": "2018/19", "week": SEASON_WEEKS}, "2018-W40"),
        ({"year": MONDAYS.year, "week": MONDAYS.strftime("%V")}, "2015-W23"),
        ({"year": SUNDAYS.year, "week": SUNDAYS.strftime("%V")}, "2015-W23"),
        ({"week": MONDAYS.strftime("%Y-W%V")}, "2015-W23"),
        ({"MMWR Year": MMWR_YEARS, "MMWR Week": MMWR_WEEKS}, "2015-W01"),
        ({"MMWR Year": MMWR_YEARS[:150], "MMWR Week": MMWR_WEEKS[:150]}, "2015-W01"),
        ({"year": MMWR_YEARS, "week": MMWR_WEEKS}, "2015-W01"),
        ({"year": [2020, 2020, 2021], "weekofyear": [52, 53, 1]}, "2020-W52"),
        (
            {
                "year": NEW_YEAR_DATES.year,
                "month": NEW_YEAR_DATES.month,
                "date_of_month": NEW_YEAR_DATES.day,
            },
            "2020-12-30",
        ),
        ({"date": make_dates(9, "2021-01-04").strftime("%y%m%d")}, "2021-01-04"),
        ({"date": make_dates(60, "1999-12-04").strftime("%y%m%d")}, "1999-12-04"),
        ({"date": make_dates(120, "1945", "MS").strftime("%b-%y")}, "1945-01"),
        ({"date": make_dates(36, "1999", "MS").strftime("%b-%y")}, "1999-01"),
        ({"period": [f"FY{year}" for year in range(1981, 2021)]}, "1981"),
        ({"": ["FY98", "FY99", "FY00", "FY01"]}, "1998"),
    ],
    ids=lambda case: ",".join(case) if isinstance(case, dict) else case,
)
def test_read_counts_orders_cyclic_and_fiscal_times_chronologically(times, first, direction):
    frame = pd.DataFrame(times)
    frame["cases"] = np.arange(len(frame)) * 5 % 7
    for time in None, ",".join(times) or "1":
        counts = read_content(frame[::direction].to_csv(index=False), time=time)
        assert list(counts.values) == list(frame.cases)
        assert format_index(counts)[0] == first


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"month": sorted(range(1, 13), key=str)}),
        pd.DataFrame({"month": [3, 11, 1, 7, 12, 2, 9, 5, 10, 4, 8, 6]}),
        pd.DataFrame({"year": np.repeat([2021, 2020], 12), "month": [*range(1, 13)] * 2}),
        pd.DataFrame({"year": [2020, 2021] * 12, "month": np.repeat(range(1, 13), 2)}),
        pd.DataFrame({"year": 2020, "month": sorted(range(1, 13), key=str)}),
    ],
)
def test_read_counts_sorts_unordered_rows(frame):
    frame = frame.assign(cases=np.arange(len(frame)) * 5 % 7)
    assert list(read_counts(frame).values) == list(frame.sort_values(list(frame)).cases)


def test_read_counts_does_not_unwrap_weeks_across_series():
    text = build_csv(week=[*range(1, 53)] * 2, fips=np.repeat([36, 48], 52), n=[0, 3] * 52)
    assert "is repeated" in capture_error_message(text, count="n")
    assert read_content(text, count="n", series="fips").n_series == 2
    assert "is repeated" in capture_error_message(
        build_csv(year=2020, month=[*range(1, 13)] * 2, n=0)
    )
    assert format_index(read_with_times(["202101", "202102", "202103"]))[0] == "2021-01"


WIDE_ROWS = "East,1,4,0,2\nWest,0,3,5,1\n"


@pytest.mark.parametrize(
    ("header", "first"),
    [
        ("region,3/13/24,3/14/24,3/15/24,3/16/24", "2024-03-13"),
        ("Sales by region\nregion,2019,2020,2021,2022", "2019"),
        ("year,2019,2020,2021,2022", "2019"),
        (",X2019,X2020,X2021,X2022", "2019"),
        ("region,2020-W52,2020-W53,2021-W01,2021-W02", "2020-W52"),
        ("region,Week 51,Week 52,Week 1,Week 2", "51"),
        ("region,wk1,wk2,wk3,wk4", "1"),
        ("region,1,2,3,4", "1"),
        ("region,45292,45299,45306,45313", "2024-01-01"),
        ("region,Nov,Dec,Jan,Feb", "11"),
        ("region,202011,202012,202101,202102", "2020-11"),
    ],
)
def test_read_counts_parses_wide_header_formats(header, first):
    counts = read_content(f"{header}\n{WIDE_ROWS}")
    assert (counts.labels, format_index(counts)[0]) == (("East", "West"), first)
    assert list(counts.values) == [1, 4, 0, 2, 0, 3, 5, 1]


@pytest.mark.parametrize(
    ("content", "labels", "expected"),
    [
        ("region,3/13/24,3/14/24\nEast,1,4\nWest,0,3\n", ("East", "West"), [1, 4, 0, 3]),
        ("2019,2020,2021\n3,0,5\n", ("",), [3, 0, 5]),
        ("2019,2020,2022,2023\n3,0,5,1\n", ("",), [3, 0, NA, 5, 1]),
        ("1 2 3 4 5 6 7 8 9 10\n" + "3 0 " * 5, ("",), [3, 0] * 5),
        ("year,2019,2020,2021\nfires,3,,5\n", ("",), [3, NA, 5]),
        ("year,2019,2020\ncases,3,5\npopulation,70,80\n", ("",), [3, 5]),
        ("year,Q1,Q2,Q3,Q4,Total\n2019,1,0,3,4,8\n2020,5,2,,,7\n", ("",), [1, 0, 3, 4, 5, 2]),
        ("quarter,2019,2020\n1,1,5\n2,0,2\n3,3,\n4,4,\n", ("",), [1, 0, 3, 4, 5, 2]),
        (
            "a,b,Lat,2019,2020\n,X,1.5,1,2\nn,Y,2,0,4\ns,Y,2,3,1\n",
            ("X", "n, Y", "s, Y"),
            [1, 2, 0, 4, 3, 1],
        ),
        (
            f"region,2019,2020,2021,2022\n{WIDE_ROWS}Total,1,7,5,3\n",
            ("East", "West"),
            [1, 4, 0, 2, 0, 3, 5, 1],
        ),
        (
            build_workbook(A=[["", *make_dates(2)], ["East", 1, 4], ["West", 0, 3]]),
            ("East", "West"),
            [1, 4, 0, 3],
        ),
        ("# Shop\n# 20240313-20240315\n\nDay,Visits\n2024-03-13,4\n2024-03-14,0\n", ("",), [4, 0]),
        ("# day visits\n1 4\n# closed early\n2 0\n# 2 rows\n", ("",), [4, 0]),
        ("# 2021\n4\n# a remark\n0\n", ("",), [4, 0]),
        ('"visits"\n"1" 120\n"2" 340\n"3" 110\n', ("",), [120, 340, 110]),
        ('"site","n"\n"1","a",3\n"2","a",0\n', ("a",), [3, 0]),
        ("0\n3\n1\n", ("",), [0, 3, 1]),
        ("2021\n1987\n2310\n", ("",), [2021, 1987, 2310]),
        (build_workbook(A=[["n"], ["#N/A"], [3], [0], ["#N/A"]]), ("",), [NA, 3, 0, NA]),
        (
            build_workbook(A=[["year", "n"], [2019, "#N/A"], [2020, 3], [2021, "#N/A"]]),
            ("",),
            [NA, 3, NA],
        ),
    ],
    ids=lambda case: str(case)[:25],
)
def test_read_counts_parses_labels_and_values_across_layouts(content, labels, expected):
    counts = read_content(content)
    assert counts.labels == labels
    assert_array_equal(counts.values, expected)


def test_options_apply_to_wide_tables_and_r_row_names():
    text = f"region,2019,2020,2021,2022\n{WIDE_ROWS}"
    assert list(read_content("site,from,to\na,2019,2020\na,2020,2021\n", count="to").values) == [
        2020,
        2021,
    ]
    assert "Leave out --count" in capture_error_message(text, count="2")
    assert list(split_groups(io.BytesIO(text.encode()), "region")["West"]().values) == [0, 3, 5, 1]
    assert (
        read_counts(pd.read_csv(io.StringIO(text), index_col=0)).checksum
        == read_content(text).checksum
    )
    assert list(read_content("region,2019,2020\na,1,\nb,,2\n", absent="zero").values) == [
        1,
        0,
        0,
        2,
    ]
    assert list(read_content('"north" "south"\n"1" 0 2\n"2" 5 1\n', count="south").values) == [2, 1]


NORTH, SOUTH = np.array([3, 1, 4, 1, 5, 9]), np.array([2, 7, 1, 8, 2, 8])


def build_regions_csv(third_region, values):
    """Return a long-format CSV of North, South and `third_region`, whose counts are `values`."""
    table = pd.DataFrame(
        {"date": make_dates(6), "North": NORTH, "South": SOUTH, third_region: values}
    )
    return table.melt("date", var_name="region", value_name="cases").to_csv(index=False)


def test_read_counts_drops_total_series():
    for text in (
        build_regions_csv("All", NORTH + SOUTH + 1),
        build_regions_csv("England", NORTH + SOUTH),
    ):
        assert read_content(text).labels == ("North", "South")
        assert "is a total, and was left out" in read_content(text).describe()
    assert read_content(build_regions_csv("All Saints", NORTH + SOUTH + 1)).n_series == 3


def set_formula_results_to_zero(book):
    """Return the workbook bytes `book` with 0 stored as the result of every formula."""
    source, file = zipfile.ZipFile(io.BytesIO(book)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", source.read(name)))
    return file.getvalue()


FORMULA_WORKBOOK = build_workbook(A=[["day", "n", "population"], [1, 3, "=2*50"], [2, 0, "=2*60"]])


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        ("2021\n3\n0\n5\n", 'row 1: "2021" could be the header'),
        (
            build_regions_csv("West", SOUTH).replace("03,North", "03,North."),
            'row 4: "North." and "North"',
        ),
        (
            build_regions_csv("West", SOUTH).replace("03,North", "03,Nroth"),
            'row 4: "Nroth" has only',
        ),
        ("birds,area\n3,2\n0,5\n7,2\n1,10\n", "--series area or --exposure area"),
        (FORMULA_WORKBOOK, 'row 2: "population" holds a formula that was never calculated'),
        (set_formula_results_to_zero(FORMULA_WORKBOOK), "never calculated"),
        (build_workbook(A=[["a", "b"], [3, "=A2+1"], [0, "=A3+1"]]), "never calculated"),
        (build_workbook(A=[["n"], ["=1+1"], ["=2+2"]]), "never calculated"),
    ],
    ids=lambda case: str(case)[:25],
)
def test_ambiguous_layout_error_names_cause(content, fragment):
    assert fragment in capture_error_message(content)


INDEXES = [
    pd.Index(["2021-01-04", "2021-01-02", "2021-01-01"]),
    pd.Index(["15/01/2021", "13/01/2021", "12/01/2021"], name="when"),
    pd.Index([1993, 1991, 1990]),
    pd.to_timedelta([3, 1, 0], unit="h"),
    pd.MultiIndex.from_arrays([[2021, 2020, 2020], [1, 11, 10]], names=["year", "month"]),
]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("reader", [Counts, read_counts])
def test_pandas_index_is_parsed_as_times(index, reader):
    series = pd.Series([5, 0, 3], index)
    assert_array_equal(reader(series).values, [3, 0, NA, 5])
    assert_array_equal(coerce_to_counts(series[::-1]).values, [3, 0, NA, 5])
    with pytest.raises(InputError, match="sort_index"):
        coerce_to_counts(series)


@pytest.mark.parametrize("names", [None, ["date", "site"]])
def test_multiindex_level_is_parsed_as_series_labels(names):
    index = pd.MultiIndex.from_product([make_dates(3), ["a", "b"]], names=names)
    series = pd.Series([1, 7, 0, 9, 2, 8], index)
    for counts in (
        Counts(series),
        read_counts(series),
        coerce_to_counts(series.swaplevel().sort_index()),
    ):
        assert (counts.labels, list(counts.values)) == (("a", "b"), [1, 0, 2, 7, 9, 8])
    assert Counts(pd.Series([1, 2], ["x", "y"])).time is None
    assert Counts(pd.Series(pd.cut([1, 5, 6], 3)).value_counts(sort=False)).time is None


def test_read_counts_parses_seventeenth_century_dates():
    assert format_index(read_with_times(["30/08/1665", "31/08/1665"])) == [
        "1665-08-30",
        "1665-08-31",
    ]
