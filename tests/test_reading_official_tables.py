"""Long tables, statistical offices' marks, encodings, workbooks and Parquet."""

import io
import sys
from datetime import timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from files import (
    build_csv,
    build_workbook,
    capture_error_message,
    format_index,
    make_dates,
    read_content,
)
from numpy.testing import assert_array_equal

from poisson_hmm.cli.new_counts import read_new_counts
from poisson_hmm.io import read_counts
from poisson_hmm.io.counts_format import from_arrays, to_arrays
from poisson_hmm.io.groups import split_groups
from poisson_hmm.limits import InputError

NA = np.nan
LABELS = {
    "country": ["NL", "BE"],
    "age": ["young", "old", "total"],
    "indicator": ["cases", "deaths"],
    "week": ["2023-W25", "2023-W26", "2023-W27"],
}
LONG = pd.MultiIndex.from_product(LABELS.values(), names=list(LABELS)).to_frame(index=False)
LONG["value"] = np.arange(len(LONG)) * 7 % 40
LONG_CSV = LONG.to_csv(index=False)


def test_unused_or_constant_label_is_not_a_total_row():
    text = "week,age,n\n2023-W25,total,7\n2023-W26,total,9\n"
    assert list(read_content(text).values) == [7, 9]
    assert list(read_content(text, series="age").values) == [7, 9]
    assert "marks a total" in capture_error_message("code,team,n\nx,a,3\ny,b,4\n,Total,7\n")


@pytest.mark.parametrize("options", [{}, {"series": "country"}, {"count": "value", "per": "week"}])
def test_long_table_asks_for_where_or_series(options):
    message = capture_error_message(LONG_CSV, **options)
    assert all(text in message for text in ("--where", "--series", '"age"', '"indicator"'))


@pytest.mark.parametrize(
    "where", [{"age": "total", "indicator": "deaths"}, ["Age=Total", "indicator=deaths"]]
)
def test_where_filters_rows(where):
    expected = LONG.query("age == 'total' and indicator == 'deaths'").value
    counts = read_content(LONG_CSV, where=where)
    assert (counts.labels, list(counts.values)) == (("NL", "BE"), list(expected))
    assert list(split_groups(LONG, "country", where=where)["BE"]().values) == list(expected[3:])


def test_several_series_columns_are_joined_and_reused_for_later_file(tmp_path):
    counts = read_content(LONG_CSV, series=["country", "age"], where="indicator=cases")
    assert counts.labels == ("NL, young", "NL, old", "BE, young", "BE, old")
    assert list(counts.values) == list(LONG.query("age != 'total' and indicator == 'cases'").value)
    (tmp_path / "new.csv").write_text(LONG_CSV)
    later = read_new_counts(from_arrays(to_arrays(counts)), str(tmp_path / "new.csv"), {})
    assert (later.labels, later.checksum) == (counts.labels, counts.checksum)


def test_invalid_where_names_the_choices():
    assert '"young", "old" and "total"' in capture_error_message(LONG_CSV, where="age=all")
    assert 'no column "sex"' in capture_error_message(LONG_CSV, where={"sex": "f"})
    assert "--where age=total" in capture_error_message(LONG_CSV, where="age")


def test_year_to_date_rows_are_not_added_to_weekly_rows_unasked():
    weekly = np.array([4, 9, 2, 7, 5, 3])
    text = build_csv(
        date=make_dates(6, freq="7D").repeat(2),
        is_cumulative=[0, 1] * 6,
        cases=np.column_stack([weekly, weekly.cumsum()]).ravel(),
    )
    message = capture_error_message(text, count="cases", per="week")
    assert "rows 2 and 3" in message and "--where is_cumulative=0" in message
    assert_array_equal(read_content(text, per="week", where={"is_cumulative": False}), weekly)
    summed = read_content(text, count="cases", per="week", events=False)
    assert_array_equal(summed, weekly + weekly.cumsum())


def test_series_that_are_sums_of_others_get_a_note():
    values = np.random.default_rng(0).poisson([5, 20, 40, 9, 70, 30], (30, 6))
    table = pd.DataFrame(values, make_dates(30), list("ABCDEF")).rename_axis(columns="location")
    assert "of others" not in read_counts(table.stack()).describe()
    table = table.assign(
        Europe=values[:, :2].sum(axis=1), Asia=values[:, 2:5].sum(axis=1), Earth=values.sum(axis=1)
    )
    assert '"Earth", "Asia" and "Europe" are sums' in read_counts(table.stack()).describe()


EUROSTAT_TSV = (
    "freq,sex,geo\\TIME_PERIOD\t2020-W52 \t2020-W53 \t2020-W99 \t2021-W01 \t2021-W02 \n"
    "W,T,NL\t140 \t: \t6 \t153 p\t149 ep\n"
    "W,F,NL\t70 \t: c\t2 \t80 p\t75 ep\n"
)
EUROSTAT_CSV = build_csv(
    **{"LAST UPDATE": "14/03/24 23:00:00"},
    sex="T",
    TIME_PERIOD=["2020-W52", "2020-W53", "2020-W99", "2021-W01", "2021-W02"],
    OBS_VALUE=["140", ":", "6", "153 p", "149 [e]"],
)
YEAR_AND_WEEK_CSV = build_csv(
    year=[2020] * 3 + [2021] * 2, week=[52, 53, 99, 1, 2], sex="T", n=[140, "..", 6, "153 p", 149]
)


@pytest.mark.parametrize(
    "content", [EUROSTAT_TSV, EUROSTAT_CSV, YEAR_AND_WEEK_CSV], ids=["wide", "long", "two columns"]
)
def test_offices_marks_are_read_with_notes(content):
    counts = read_content(content, where={"sex": "T"})
    assert_array_equal(counts.values, [140, NA, 153, 149])
    assert format_index(counts)[-1] == "2021-W02"
    assert "1 row, with 6 counted" in counts.describe()
    assert 'such as "153 p"' in counts.describe()


def test_multiplier_is_not_a_flag_and_class_names_stay_categories():
    assert '"153 k", which is not' in capture_error_message("day,n\n1,4\n2,153 k\n3,5\n")
    counts = read_content("day,n,class\n1,4,5 b\n2,1,5 e\n3,5,5 b\n", covariates="class")
    assert list(counts.covariates["class"]) == ["5 b", "5 e", "5 b"]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1252", "Besançon"), ("cp1251", "Москва"), ("cp1250", "Plzeň"), ("shift-jis", "東京")],
)
def test_names_are_right_or_error_asks_for_encoding(encoding, name):
    in_header = f"day,{name}\n1,3\n2,0\n".encode(encoding)
    in_labels = f"day,site,n\n1,{name},3\n1,b,0\n2,{name},1\n2,b,4\n".encode(encoding)
    for content in (in_header, in_labels):
        assert "--encoding" in capture_error_message(content)
    assert read_content(in_header, encoding=encoding).names.count == name
    assert read_content(in_labels, encoding=encoding).labels == (name, "b")
    assert list(read_content(f"day,n,remark\n1,3,{name}\n2,0,\n".encode(encoding)).values) == [3, 0]


def test_byte_order_mark_overrides_encoding():
    assert read_content("décès\n3\n".encode("utf-8-sig"), encoding="cp1252").names.count == "décès"


def test_unknown_encoding_is_rejected():
    assert "no encoding 'russian'" in capture_error_message("n\n3\n", encoding="russian")


def edit_workbook(content, edit):
    book, file = openpyxl.load_workbook(io.BytesIO(content)), io.BytesIO()
    edit(book)
    book.save(file)
    return file.getvalue()


def test_merged_labels_are_repeated_and_merged_counts_are_not():
    def merge_cells(book):
        for cells in ("A2:A3", "A4:A5", "C4:C5"):
            book["Data"].merge_cells(cells)

    rows = [["year", "month", "n"], [2020, 11, 3], [None, 12, 0], [2021, 1, 8], [None, 2, None]]
    counts = read_content(edit_workbook(build_workbook(Data=rows), merge_cells))
    assert format_index(counts) == ["2020-11", "2020-12", "2021-01", "2021-02"]
    assert_array_equal(counts.values, [3, 0, 8, NA])


def test_hidden_sheet_is_read_only_by_name():
    book = build_workbook(Lookup=[["code"], [7], [8], [2]], Data=[["n"], [3], [0], [5]])
    book = edit_workbook(book, lambda book: setattr(book["Lookup"], "sheet_state", "hidden"))
    assert list(read_content(book).values) == [3, 0, 5]
    assert list(read_content(book, sheet="Lookup").values) == [7, 8, 2]


def test_elapsed_times_may_pass_24_hours():
    rows = [["elapsed", "n"], *([timedelta(hours=12 * i), i % 3] for i in range(11))]
    counts = read_content(build_workbook(Data=rows))
    assert (list(counts.index), counts.n_observed) == (list(range(0, 7201, 720)), 11)
    rows = [["day", "n", "worked"], [1, 3, timedelta(hours=37.5)], [2, 1, timedelta(hours=8)]]
    assert list(read_content(build_workbook(Data=rows), exposure="worked").exposure) == [37.5, 8]


def test_parquet_keeps_zone_and_names_missing_extra(monkeypatch):
    times = make_dates(3, freq="h", tz="Europe/Berlin")
    content = pd.DataFrame({"n": pd.array([3, None, 5])}, times).to_parquet()
    counts = read_content(content)
    assert_array_equal(counts.values, [3, NA, 5])
    assert (counts.timeline.zone, counts.names.source) == ("Europe/Berlin", "visits.csv")
    assert "does not open as Parquet" in capture_error_message(content[:100])
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "poisson-hmm[parquet]" in capture_error_message(content)


@pytest.mark.parametrize("ages", [["0-14", "15-64", "65+"], ["<5", "5-17", "18+"]])
def test_age_bands_are_labels(ages):
    text = build_csv(age=ages * 2, week=["2023-W25"] * 3 + ["2023-W26"] * 3, value=[7, 1, 4] * 2)
    assert read_content(text).labels == tuple(ages)


def test_year_fixed_by_where_dates_the_months():
    text = build_csv(year=[2020, 2020, 2021, 2021], month=[1, 2] * 2, n=[3, 1, 4, 2])
    assert list(read_content(text, where="year=2021").index.astype(str)) == [
        "2021-01-01",
        "2021-02-01",
    ]


@pytest.mark.parametrize(
    ("top_rows", "options", "expected"),
    [
        ("Stichtag,Fälle\nTT.MM.JJJJ,Anzahl", {}, "Fälle"),
        ("when,visitors\nlocal,heads", {"count": "Visitors"}, "visitors"),
        ("when,visitors,door\nlocal,heads,name", {}, "visitors"),
        ("Museum,weekly\nwhen,visitors", {}, "visitors"),
        ("Museum,weekly,final\nwhen,visitors,door", {"count": "visitors"}, "visitors"),
    ],
)
def test_header_is_told_from_title_and_units(top_rows, options, expected):
    label = ",east" * (top_rows.count(",") > 2)
    text = f"{top_rows}\n2024-01-01,3{label}\n2024-01-02,1{label}\n"
    counts = read_content(text, **options)
    assert (counts.names.count, list(counts.values)) == (expected, [3, 1])


@pytest.mark.parametrize("row", ["soon,five", "Monday,five", "next week,a few"])
def test_worded_first_row_is_rejected_unless_it_gives_units(row):
    rows = "2024-01-01,3\n2024-01-02,1\n2024-01-03,4\n"
    with pytest.raises(InputError, match=f'row 2: the count is "{row.split(",")[1]}"'):
        read_content(f"date,cases\n{row}\n{rows}")
    assert list(read_content(f"date,cases\ndd/mm/yyyy,vehicles\n{rows}").values) == [3, 1, 4]


def test_text_stream_is_read_like_file():
    assert read_counts(io.StringIO("année,décès\n2020,3\n2021,1\n")).names.count == "décès"
