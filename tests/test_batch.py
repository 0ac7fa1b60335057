"""`fit_each` returns one table, and isolates errors to their group."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_limits

import phmm_helpers as ph

SHORT_RUN = {"draws": 60, "warmup": 30, "chains": 2}
MODEL = ph.Model([1, 12], [[0.9, 0.1], [0.1, 0.9]], [0.5, 0.5])


def simulate_sites(n_sites, length=60):
    return {
        f"s{i}": ph.simulate(MODEL, length, seed=i)[0].values.astype(int) for i in range(n_sites)
    }


def to_long_format(groups):
    parts = [
        pd.DataFrame({"site": name, "week": np.arange(1, len(y) + 1), "cases": y})
        for name, y in groups.items()
    ]
    return pd.concat(parts, ignore_index=True)


def get_problems(table):
    """Return the error message of each failed group, by group name."""
    return table.dropna(subset="problem").set_index("group").problem.to_dict()


def test_fit_each_row_matches_fit_with_same_seed():
    groups = simulate_sites(2, 200)
    table = ph.fit_each(groups, 2)
    assert table[["group", "state"]].values.tolist() == [["s0", 1], ["s0", 2], ["s1", 1], ["s1", 2]]
    assert table.converged.all() and table.problem.isna().all() and table.log_evidence.isna().all()
    rows = table[table.group == "s1"]
    expected = ph.fit(groups["s1"], 2, seed=rows.seed.iloc[0]).regimes()
    np.testing.assert_array_equal(rows[expected.columns], expected)


def test_fit_each_gives_same_table_for_every_input_type(tmp_path):
    groups = simulate_sites(3)
    frame = to_long_format(groups)
    frame.to_csv(tmp_path / "sites.csv", index=False)
    frame.to_excel(tmp_path / "sites.xlsx", index=False)
    frame.sort_values(["week", "site"]).drop(columns="week").to_csv(
        tmp_path / "mixed.csv", index=False
    )
    weeks = pd.period_range("2021-01-04", periods=60, freq="W")[frame.week - 1]
    expected = ph.fit_each(groups, 2, **SHORT_RUN)
    for data, each in [
        *((tmp_path / name, "site") for name in ("sites.csv", "sites.xlsx", "mixed.csv")),
        (frame, "site"),
        (frame.set_index(["site", "week"]), "site"),
        (frame.assign(week=weeks), "site"),
        (frame.drop(columns="week").set_index(weeks.start_time.tz_localize("UTC")), "site"),
        (ph.Counts(frame.cases, frame.week, series=frame.site), None),
    ]:
        assert_frame_equal(ph.fit_each(data, 2, each, **SHORT_RUN), expected, check_exact=True)


def test_group_result_is_independent_of_other_groups_and_order():
    groups = simulate_sites(3)
    batch_table = ph.fit_each(dict(reversed(groups.items())), 2, **SHORT_RUN)
    single_table = ph.fit_each({"s0": groups["s0"]}, 2, **SHORT_RUN)
    assert_frame_equal(batch_table.tail(2).reset_index(drop=True), single_table, check_exact=True)
    assert ph.fit_each({"s0": groups["s0"]}, 2, seed=1, **SHORT_RUN).rate[0] != single_table.rate[0]
    assert ph.fit_each({"twin": groups["s0"]}, 2, **SHORT_RUN).rate[0] != single_table.rate[0]


def test_fit_each_supports_exposure_and_series_within_groups():
    frame = to_long_format(simulate_sites(4)).assign(ward=np.repeat([7, 3], 120), beds=10.0)
    table = ph.fit_each(frame, 2, "ward", exposure="beds", series="site", **SHORT_RUN)
    assert table.group.tolist() == [7, 7, 3, 3] and (table.n_observed == 120).all()
    np.testing.assert_allclose(table.rate, [0.1, 1.2] * 2, rtol=0.4)
    untimed = ph.fit_each(frame.drop(columns="week"), 2, "ward", exposure="beds", **SHORT_RUN)
    assert_frame_equal(untimed, table)


@pytest.mark.slow
def test_fit_each_selects_model_per_group_for_state_range():
    rng = np.random.default_rng(0)
    groups = {
        "regimes": simulate_sites(1, 200)["s0"],
        "flat": rng.poisson(4, 200),
        "trend": rng.poisson(np.geomspace(2, 40, 200)),
    }
    table = ph.fit_each(groups, range(1, 3), jobs=1).set_index("group")
    assert table.n_states.tolist() == [2, 2, 1, 1] and table.log_evidence.notna().all()
    for name, model_name in [
        ("flat", "one Poisson rate"),
        ("trend", "trend"),
    ]:
        row = table.loc[name]
        assert model_name in row.model and row.rate_low < groups[name].mean() < row.rate_high


def test_fit_each_reports_mean_rate_of_mixture():
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.choice([1, 20], 200))
    (row,) = ph.fit_each({"a": values}, 2, chain="independent", jobs=1).itertuples()
    assert "mixture" in row.model and row.rate_low < values.mean() < row.rate_high


def test_fit_each_flags_unconverged_group():
    table = ph.fit_each(simulate_sites(1), 2, **SHORT_RUN)
    assert not table.converged.any() and "NOT converged" in table.warnings[0]


def test_fit_each_reports_invalid_groups_and_fits_the_rest(tmp_path):
    groups = simulate_sites(6, 400)
    frame = to_long_format(groups).rename(columns={"cases": "falls"}).astype({"falls": object})
    frame.loc[frame.site == "s0", "falls"] = "NA"
    frame.loc[410, "falls"] = -3
    frame.loc[810, "week"] = 10
    frame.loc[1210, "falls"] = "few"
    frame.to_csv(tmp_path / "sites.csv", index=False)
    table = ph.fit_each(tmp_path / "sites.csv", 2, "site", **SHORT_RUN)
    problem_by_group = get_problems(table)
    assert list(problem_by_group) == ["s0", "s1", "s2", "s3"]
    assert "sites.csv: every count is missing" in problem_by_group["s0"]
    assert (
        "sites.csv, row 412: the count is -3. Counts cannot be negative" in problem_by_group["s1"]
    )
    assert "sites.csv, rows 811 and 812" in problem_by_group["s2"]
    assert 'sites.csv, row 1212: the count is "few"' in problem_by_group["s3"]
    valid_table = ph.fit_each({name: groups[name] for name in ("s4", "s5")}, 2, **SHORT_RUN)
    assert_frame_equal(table.tail(4).reset_index(drop=True), valid_table, check_exact=True)
    assert "DataFrame, row 411" in get_problems(ph.fit_each(frame, 2, "site", **SHORT_RUN))["s1"]


def test_empty_row_is_an_error_only_inside_a_group(tmp_path):
    (tmp_path / "a.csv").write_text("site,cases\na,1\na,2\n\nb,3\n\nb,4\n")
    problem_by_group = get_problems(ph.fit_each(tmp_path / "a.csv", 1, "site", **SHORT_RUN))
    assert list(problem_by_group) == ["b"] and "row 6: the row is empty" in problem_by_group["b"]


def test_fit_each_reports_unexpected_exception():
    def prior(counts, n_states):
        return ph.Prior.default(counts, n_states, mean_rate=1 / (len(counts) - 3))

    table = ph.fit_each({"a": [1, 2, 3], "b": [1, 2, 3, 4]}, 1, prior=prior, **SHORT_RUN)
    assert get_problems(table) == {"a": "The fit failed. ZeroDivisionError: division by zero"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"each": None}, 'one of "site"'),
        ({"each": "town"}, 'no column "town"'),
        ({"count": "site"}, "two roles"),
        ({"sheet": 2}, "sheet=2` does not apply"),
        ({"states": 0}, "number of states is 0"),
        ({"states": []}, "No number of states"),
        ({"seed": -1}, "seed is -1"),
        ({"jobs": 0}, "jobs is 0"),
        ({"jobs": 2, "scheduler": ""}, "give one"),
        ({"draws": 0}, "draws is 0"),
        ({"drawz": 10}, "no option 'drawz'"),
        ({"sampler": "slice"}, "sampler is 'slice'"),
        ({"prior": ph.Prior.paper(2)}, "not a function"),
        ({"states": [1, 2], "period": 1}, "period is 1"),
        ({"data": [1, 2]}, "of type list"),
        ({"data": {}, "each": None}, "mapping is empty"),
        ({"data": {"a": [1]}}, 'each="site"` does not apply'),
        ({"data": pd.DataFrame()}, "DataFrame is empty"),
        ({"data": pd.DataFrame({"site": ["a", None], "n": [1, 2]})}, "row 2: the site is empty"),
        ({"data": "no-such-file.csv"}, "cannot be read"),
    ],
)
def test_fit_each_rejects_invalid_argument_before_fitting(options, message, monkeypatch):
    monkeypatch.setattr("poisson_hmm.batch.each.try_fit_group", None)
    with pytest.raises(ph.InputError, match=message):
        ph.fit_each(
            **{"data": to_long_format(simulate_sites(2)), "states": 2, "each": "site"} | options
        )


@pytest.mark.slow
def test_fit_each_is_independent_of_blas_thread_count():
    groups = {"trend": np.random.default_rng(0).poisson(np.geomspace(2, 9, 12_000))}
    tables = []
    for n_threads in 1, 2:
        with threadpool_limits(n_threads):
            tables.append(ph.fit_each(groups, [1, 2], **SHORT_RUN))
    assert_frame_equal(*tables, check_exact=True)
