"""`read_counts` on file formats: equivalent files give equal counts, and errors name the cause."""

import numpy as np
import pandas as pd
import pytest
from files import build_workbook, format_index, read_content, read_with_times

from poisson_hmm.data.parsing import cells
from poisson_hmm.io import example, read_counts
from poisson_hmm.limits import InputError

NA = np.nan
VALUES = [3, 0, 12, 5]
DAYS = ["2021-01-30", "2021-01-31", "2021-02-01", "2021-02-02"]
TABLE = "date,décès\n" + "".join(f"{d},{v}\n" for d, v in zip(DAYS, VALUES, strict=True))


ROWS = [["date", "décès"], *zip(pd.to_datetime(DAYS).date, VALUES, strict=True)]
EQUIVALENT_FILES = {
    "comma": TABLE,
    "semicolon": TABLE.replace(",", ";"),
    "tab": TABLE.replace(",", "\t"),
    "spaces": TABLE.replace(",", "   "),
    "padded": TABLE.replace(",", " , "),
    "BOM": TABLE.encode("utf-8-sig"),
    "UTF-16": TABLE.encode("utf-16"),
    "CRLF": TABLE.replace("\n", "\r\n"),
    "title": "Deaths in 2021, by day\n\n" + TABLE,
    "export details": "Exported,2021-03-01\nRows,4\n" + TABLE,
    "units": TABLE.replace("\n", "\n-,(people)\n", 1),
    "units in words": TABLE.replace("\n", "\nday of death,persons\n", 1),
    "empty rows": "\n\n" + TABLE.replace("0\n", "0\n\n,\n") + "\n,\n",
    "newest first": "\n".join(TABLE.split()[:1] + TABLE.split()[:0:-1]),
    "workbook": build_workbook(About=[["By day"]], Data=[["Deaths"], [], *ROWS]),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_read_counts_agrees_across_file_formats(variant):
    counts = read_content(EQUIVALENT_FILES[variant])
    assert (list(counts.values), format_index(counts), counts.names.count) == (
        VALUES,
        DAYS,
        "décès",
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3\n0\n12\n", [3, 0, 12]),
        ("7", [7]),
        ("1\n2\n3\n4\n", [1, 2, 3, 4]),
        ("\n\ndaily visits\n3\n0\n12\n\n\n", [3, 0, 12]),
        ("Clinic report, 2021\n\nvisits\n3\n0\n", [3, 0]),
        ("NA\n3\nNaN\n4\n", [NA, 3, NA, 4]),
        ('visits\n3\n""\n4\n', [3, NA, 4]),
        ("visits\n3.0\n 3 \n1,234\n1 234\n", [3, 3, 1234, 1234]),
        ("visits\n1,234\n2,345\n", [1234, 2345]),
        ("1 234\n987\n1\u202f001\n", [1234, 987, 1001]),
        ("visits\n1.234.567\n1.234\n", [1234567, 1234]),
        ("visits\n1.202E+03\n4\n", [1202, 4]),
        ('day,visits\n1,"1,234"\n2,3.0\n', [1234, 3]),
        ("day;visits\n1;3,0\n2;1 234\n", [3, 1234]),
        ("3, 0, 12, 5\n", VALUES),
        ("4 0 1 0 2 0\n1 1 0 0 3 0\n5 2\n", [4, 0, 1, 0, 2, 0, 1, 1, 0, 0, 3, 0, 5, 2]),
        ("1990 3\n1991 0\n1993 5\n", [3, 0, NA, 5]),
        ("2021-01-01,3\n2021-01-02,\n2021-01-04,NA\n2021-01-05,0\n", [3, NA, NA, NA, 0]),
        ("time count\n2021-01-01 10:00 3\n2021-01-01 11:00 0\n", [3, 0]),
        ("date,hour,calls\n2021-01-01,23,3\n2021-01-02,0,0\n2021-01-02,2,5\n", [3, 0, NA, 5]),
        (",year,visits\n0,1990,3\n1,1991,0\n2,1992,12\n", [3, 0, 12]),
        ("when,visits\n1990,3\n1991,0\n1992,12\n", [3, 0, 12]),
        ("id,visits,rate\n7,3,0.5\n9,0,0.1\n15,12,1.5\n", [3, 0, 12]),
        ("week ending   cases\n3 Jan 2021    3\n10 Jan 2021   0\n", [3, 0]),
        ('Report\n""\nvisits\n""\n3\n', [NA, 3]),
        ("year,visits\n1990,1\n1991,2\n1992,3\n", [1, 2, 3]),
        ("month,visits\nJan,3\nFeb,0\n", [3, 0]),
        ("year,week,n\n2020,2020-W01,3\n2020,2020-W02,4\n", [3, 4]),
        ("day,ward,n\n1,a,3\n2,b,0\n3,a,12\n4,b,5\n", VALUES),
        ("site,n\na,3\nb,12\na,0\nb,5\n", VALUES),
        ("week,visits\nWeek 1,3\nWeek 2,0\nWeek 4,5\n", [3, 0, NA, 5]),
    ],
)
def test_read_counts_parses_values(text, expected):
    np.testing.assert_array_equal(read_content(text).values, expected)


@pytest.mark.parametrize(("name", "width"), [("fetal_lamb", 40), ("earthquakes", 30)])
def test_read_counts_flattens_wrapped_series(name, width):
    tokens = [f"{value:.0f}" for value in example(name).values]
    lines = ["    " + " ".join(tokens[i : i + width]) for i in range(0, len(tokens), width)]
    assert read_content("\n".join(lines)).checksum == example(name).checksum


def test_example_loads_bundled_data_and_rejects_unknown_name():
    lamb, quakes = example("fetal_lamb"), example("earthquakes")
    assert (len(lamb), lamb.values.sum(), lamb.step.unit) == (240, 86, "5-second interval")
    assert (quakes.values.sum(), quakes.time[-1], quakes.step.unit) == (2072, 2006, "year")
    with pytest.raises(InputError, match="earthquakes"):
        example("quakes")


@pytest.mark.parametrize(
    "date_format",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%y"),
        *("%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%d%b%Y", "%m/%d/%Y 12:00 AM"),
    ],
)
def test_read_counts_parses_date_formats(date_format):
    assert format_index(read_with_times(pd.to_datetime(DAYS).strftime(date_format))) == DAYS


@pytest.mark.parametrize(
    ("times", "unit", "last"),
    [
        (["1970-11", "1970-12", "1971-01"], "month", "1971-01"),
        (["Nov 1970", "Dec 1970", "Jan 1971"], "month", "1971-01"),
        (["Nov-60", "Dec-60", "Jan-61"], "month", "1961-01"),
        (["11/1970", "12/1970", "1/1971"], "month", "1971-01"),
        (["197011", "197012", "197101"], "month", "1971-01"),
        (["2020-01-31", "2020-02-29", "2020-03-31"], "month", "2020-03-31"),
        (["2020-W52", "2020-W53", "2021-W01"], "week", "2021-W01"),
        (["2020 Q3", "2020 Q4", "2021 Q1"], "quarter", "2021-Q1"),
        (["Q3 2020", "Q4 2020", "Q1 2021"], "quarter", "2021-Q1"),
        (["2010/11", "2011/12", "2012/13"], "year", "2012"),
        (["44226", "44227", "44228"], "day", "2021-02-01"),
        (["01.02.2021", "02.02.2021", "03.02.2021"], "day", "2021-02-03"),
        (pd.date_range("2019", periods=24, freq="MS").strftime("%d/%m/%Y"), "month", "2020-12"),
        (pd.bdate_range("2021-01-04", periods=15).astype(str), "working day", "2021-01-22"),
    ],
)
def test_read_counts_infers_step_unit(times, unit, last):
    counts = read_with_times(times)
    assert (len(counts), counts.step.unit, format_index(counts)[-1]) == (len(times), unit, last)


@pytest.mark.parametrize("date_format", ["%Y-%m-%dT%H:%M%z", "%Y-%m-%d %H:%M", "%m/%d/%Y %I:%M %p"])
@pytest.mark.parametrize("step", ["h", "15min"])
@pytest.mark.parametrize(
    ("start", "zone"),
    [
        ("2021-03-27 22:00", "Europe/Paris"),
        ("2021-10-30 22:00", "Europe/London"),
        ("2021-03-13 22:00", "America/Chicago"),
    ],
)
def test_read_counts_handles_dst_transitions(start, zone, step, date_format):
    times = pd.date_range(start, periods=30, freq=step, tz=zone)
    for order in (1, -1):
        counts = read_with_times(times[::order].strftime(date_format))
        assert format_index(counts) == list(times.strftime("%Y-%m-%d %H:%M"))
        assert list(counts.values) == [i % 3 for i in range(30)][::order]


@pytest.mark.parametrize("time", [None, "year,week"])
@pytest.mark.parametrize("year", [2020, 2014])  # 2014 has a week 53 in the MMWR calendar alone.
def test_read_counts_combines_year_and_week_columns(year, time):
    counts = read_content(
        f"year, week, cases\n{year},52,3\n{year},53,0\n{year + 1},1,5\n", time=time
    )
    assert format_index(counts) == [f"{year}-W52", f"{year}-W53", f"{year + 1}-W01"]
    assert counts.n_series == 1


@pytest.mark.parametrize("months", [("12", "1"), ("December", "Jan")])
def test_read_counts_combines_year_and_month_columns(months):
    counts = read_content("Year,Month,cases\n2020,{},3\n2021,{},0\n".format(*months))
    assert format_index(counts) == ["2020-12", "2021-01"]


def test_read_counts_infers_and_describes_column_roles():
    rows = "".join(f"{day},{site},{i},{i + 10},x\n" for i, day in enumerate(DAYS) for site in "BA")
    counts = read_content("date,team,cases,population,remark\n" + rows)
    assert counts.labels == ("B", "A")
    assert list(counts.exposure) == [10, 11, 12, 13] * 2
    for fragment in [
        '"team" as the series',
        '"population" as the exposure',
        '"remark" went unused',
    ]:
        assert fragment in counts.describe()


def test_column_options_accept_name_or_number():
    text = "Day,a,b\n1,3,7\n2,0,9\n"
    assert list(read_content(text, count="B", time="day").values) == [7, 9]
    assert list(read_content(text, count="2", exposure="b").exposure) == [7, 9]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [(-5, "is -5"), ("unknown", "is missing"), (0, "is 0"), ("=B2*100", "never calculated")],
)
def test_exposure_false_ignores_invalid_exposure_column(cell, problem):
    rows = [(2001, 4, 1000), (2002, 1, cell), (2003, 7, 1200), (2004, 2, 1250)]
    book = build_workbook(Town=[("year", "cases", "population"), *rows])
    with pytest.raises(InputError, match=f"row 3.*{problem}"):
        read_content(book)
    counts = read_content(book, exposure=False)
    assert (counts.exposure, list(counts.values)) == (None, [4, 1, 7, 2])


def test_exposure_false_allows_wrapped_series():
    counts = read_content("0 1 0 2 5\n3 0 0 1 0\n2 2 4\n", exposure=False)
    assert list(counts.values) == [0, 1, 0, 2, 5, 3, 0, 0, 1, 0, 2, 2, 4]


def test_sheet_option_selects_sheet_and_is_required_if_ambiguous():
    book = build_workbook(A=ROWS, B=[["n"], [1], [2], [9]])
    assert list(read_content(book, sheet="B").values) == [1, 2, 9]
    with pytest.raises(InputError, match=r'"A" and "B".*`sheet=`'):
        read_content(book)
    with pytest.raises(InputError, match='no sheet "C"'):
        read_content(book, sheet="C")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("visits\n3\n\n4\n", "row 3: the row is empty"),
        ("3 1 4\n1 5 9\n2 6 5\n3 5 8\n", "could be a table"),
        ("1,234\n2,345\n3,100\n", "one number or several"),
        ("visits\n12\n1.234\n", r'row 3: the count is "1\.234".*thousands'),
        ("day;n;exposure\n1;3;1,234\n", r'row 2: the exposure is "1,234".*thousands'),
        ("day,n\n1,3\n2,1,234\n3,4\n", 'row 3: "234" is beyond'),
        ("day n pop\n1 3 9\n2 9\n3 4 9\n", "row 3: a value is absent"),
        ("date,n\n01/02/2021,3\n02/02/2021,4\n", "row 2.*1 February 2021 or 2 January 2021"),
        ("date,n\n30/01/2021,3\n31/01/2021,4\n32/01/2021,4\n", 'row 4: "32/01/2021"'),
        ("date,n\nJan 21,3\nJan 22,4\n", 'row 2: "Jan 21"'),
        ("year,week,n\n2021,52,3\n2021,53,4\n", "row 3: 2021 has no week 53"),
        (TABLE + "2021-01-31,4\n", "rows 3 and 6: the time 2021-01-31 is repeated.*`series=`"),
        (TABLE + "2201-02-03,4\n", "row 6: the time 2201-02-03.*mistyped"),
        (TABLE + ",4\n", "row 6.*has no date"),
        ("year,cases,deaths\n1990,3,1\n1991,8,0\n", '"cases" and "deaths".*`count=`'),
        ("Title\n\n" + TABLE.replace(",12", ",2.5"), r"row 6: the count is 2\.5"),
        (TABLE.replace(",12", ",-999"), "row 4: the count is -999.*NA"),
        (TABLE.replace(",3\n", ",<5\n"), 'row 2: the count is "<5"'),
        ("<5\n7\n8\n", 'row 1: the count is "<5"'),
        ("visits\n#DIV/0!\n7\n8\n", 'row 2: the count is "#DIV/0!"'),
        ("team,visits\na,five\na,2\nb,3\nb,4\n", 'row 2: the count is "five"'),
        ("date,n\n2021-01-01,five\n2021-01-02,4\n2021-01-03,4\n", 'row 2: the count is "five"'),
        (TABLE.replace(DAYS[2], "-1"), 'row 4: "-1" is not a date'),
        (
            "t,n\n2021-01-01 10:00Z,3\n2021-01-01 11:00+01:00,4\n2021-01-01 12:00,1",
            "row 4.*no offset",
        ),
        ("day;n\n1;3,0\n2;4.0\n3;5,0\n", 'row 3: the count is "4.0".*other decimal mark'),
        ("visits\nabout 5\n7\n8\n", 'row 2: the count is "about 5"'),
        (TABLE + "Total,20\n", 'row 6: "Total"'),
        ("n\n" + "3\n" * 12 + "36\n", "row 14: 36 is the total"),
        ("day,n,exposure\n1,3,2\n2,4,0\n", "row 3: the exposure is 0 and the count is 4"),
        ("day,site,n\n1,North,3\n1,South,1\n2,north,4\n2,South,0\n", "row 4.*capitals"),
        ('day,n\n1,3\n2,"4\n3,5\n', "row 3: a quotation mark"),
        ("day,n\n" + "1,3\n" * 400 + "2,4,5,6\n", "row 402: there are too many values"),
        ("year\n1990\n1991\n1992\n", "looks like counts"),
        ("year,calls\n1990,\n1991,NA\n", 'no value under "calls"'),
        ("", "the file is empty"),
        ("date,cases\n", "no counts"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r", "not plain text"),
        (EQUIVALENT_FILES["workbook"][:200], "does not open"),
        (build_workbook(Data=[[], *ROWS, ["Total", 20]]), 'row 7: "Total"'),
    ],
    ids=lambda case: str(case)[:30],
)
def test_invalid_file_error_names_row_and_cause(content, message):
    with pytest.raises(InputError, match=rf"^visits\.csv.*{message}"):
        read_content(content)


def test_read_counts_rejects_unknown_column_and_missing_file(tmp_path):
    with pytest.raises(InputError, match=r'"cases".*`count=` one of "date" and "décès"'):
        read_content(TABLE, count="cases")
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read"):
        read_counts(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    ("limit", "fragment"), [("MAX_BYTES", "of 0 MB"), ("MAX_CELLS", "8 cells")]
)
def test_read_counts_rejects_oversized_file(monkeypatch, limit, fragment):
    monkeypatch.setattr(cells, limit, 8)
    with pytest.raises(InputError, match=f"limit.*{fragment}"):
        read_content(TABLE)


@pytest.mark.parametrize("name", ["<script>", "$x$", "#let", "=1+1", "{x}", "a_b*c"])
def test_read_counts_preserves_special_characters_in_names(name):
    assert read_content(f"{name}\n3\n0\n").names.count == name
    counts = read_content(f"day,site,{name}\n1,{name},3\n1,b,0\n2,{name},5\n2,b,1\n")
    assert (counts.names.count, counts.labels) == (name, (name, "b"))
