"""The answer notebook takes a DataFrame or a file with reading options, and its recipes run."""

import re

import nbformat
import numpy as np
import pandas as pd
import pytest

from poisson_hmm.resources import get_resource_directory

CELLS = nbformat.read(get_resource_directory("notebooks") / "your-data/1_answer.ipynb", 4).cells


def build_long_table():
    """Return 60 local days, stamped in UTC, for two regions, two sexes and two age groups."""
    days = pd.date_range("2024-03-01", periods=60, tz="Europe/Berlin").tz_convert("UTC")
    index = pd.MultiIndex.from_product(
        [["Köln", "Zürich"], ["f", "m"], ["total", "0-14"], days],
        names=["region", "sex", "age", "time"],
    )
    return pd.DataFrame({"cases": np.random.default_rng(0).poisson(20, len(index))}, index)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_file", [True, False])
def test_answer_notebook_reads_data_and_runs_its_recipes(is_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = build_long_table().reset_index()
    columns = {"series": ["region", "sex"], "where": {"age": "total"}}
    columns |= {"timezone": "Europe/Berlin", "incomplete": 2}
    if is_file:
        data.to_csv("visits.csv", index=False, encoding="utf-16-le")
        data, columns["encoding"] = "visits.csv", "utf-16-le"
    namespace = {"data": data, "columns": columns, "settings": {"states": "1-2"}, "seed": 0}
    for cell in CELLS:
        if cell.cell_type == "code" and "parameters" not in cell.metadata.get("tags", []):
            exec(cell.source, namespace)
    table = namespace["table"]
    assert set(table.series) == {"Köln, f", "Köln, m", "Zürich, f", "Zürich, m"}
    assert len(table) == 240 and table["count"].isna().sum() == 8
    assert (table.time.dt.hour == 0).all()
    (recipes,) = (cell.source for cell in CELLS if "| To get |" in cell.source)
    for expression in re.findall(r"`(\w+\.[^`]+)`", recipes):
        eval(expression, namespace)
    assert {path.name for path in tmp_path.iterdir()} >= {"expected.csv", "fit.npz"}
