"""`estimate_impact` and `phmm impact`."""

import json

import numpy as np
import pandas as pd
import pytest
from reports import extract_pdf_text, parse_html
from scipy.signal import lfilter

import phmm_helpers as ph
from poisson_hmm import cli
from poisson_hmm.analysis import impact as impact_module
from poisson_hmm.data.controls import split_treatment
from poisson_hmm.data.time_lookup import compare_times

pytestmark = pytest.mark.filterwarnings(
    "ignore::poisson_hmm.inference.diagnostics.ConvergenceWarning"
)
WEEKS = pd.date_range("2021-01-04", periods=60, freq="7D", name="week")
START_ROW, TRUE_RATIO = 48, 0.7
START = WEEKS[START_ROW]


def simulate_pair():
    """Return two columns of counts that share a random walk, and a fall of 25% after START."""
    rng, is_after = np.random.default_rng(0), np.arange(len(WEEKS)) >= START_ROW
    means = 2000 * np.exp(np.cumsum(rng.normal(0, 0.08, len(WEEKS)))) * 0.75**is_after
    columns = {"front": means * TRUE_RATIO**is_after, "rear": 3 * means}
    return pd.DataFrame({name: rng.poisson(x) for name, x in columns.items()}, WEEKS)


PAIR = simulate_pair()


@pytest.fixture(scope="module")
def controlled():
    return ph.estimate_impact(PAIR, START, controls="rear", period=False)


@pytest.fixture(scope="module")
def uncontrolled():
    return ph.estimate_impact(PAIR.front, START, period=False)


def test_control_removes_shared_shock_and_narrows_interval(controlled, uncontrolled):
    assert controlled.ratio == pytest.approx(TRUE_RATIO, rel=0.06)
    assert controlled.ratio_low < TRUE_RATIO < controlled.ratio_high < 1
    width, wider = (np.log(x.ratio_high / x.ratio_low) for x in (controlled, uncontrolled))
    assert width < wider / 3
    assert "fewer" in controlled.headline and "no clear" not in controlled.headline


def test_totals_agree_with_table(controlled):
    table = controlled.table
    assert list(table.time) == list(WEEKS[START_ROW:])
    assert controlled.observed == PAIR.front[START:].sum()
    assert controlled.excess == pytest.approx(controlled.observed - table.expected.sum())
    assert controlled.ratio == pytest.approx(controlled.observed / table.expected.sum())
    assert controlled.excess_low < controlled.excess < controlled.excess_high
    assert controlled.excess_high == table.cumulative_excess_high.iloc[-1]


def test_cumulative_interval_includes_serial_covariance(uncontrolled):
    table = uncontrolled.table
    independent_width = np.sqrt(((table.high - table.low) ** 2).sum())
    assert uncontrolled.excess_high - uncontrolled.excess_low > 2 * independent_width


def test_prediction_ignores_counts_after_start(uncontrolled):
    altered = PAIR.front.astype(float).where(WEEKS < START, 5)
    altered.iloc[START_ROW + 1] = np.nan
    impact = ph.estimate_impact(altered, START, period=False)
    assert list(impact.table.high) == list(uncontrolled.table.high)
    assert impact.expected == pytest.approx(impact.table.expected.drop(1).sum())
    assert "leave out 1 missing count" in " ".join(impact.cautions)


def test_brief_final_fall_is_flagged_as_possibly_incomplete(controlled):
    values = np.random.default_rng(0).poisson(200 * np.append(np.ones(37), [0.6, 0.4, 0.2]))
    undeclared, declared = (
        ph.estimate_impact(ph.Counts(values, incomplete=n), 31) for n in (None, 3)
    )
    assert "`incomplete=3`" in undeclared.cautions[0] and "`incomplete=3`" in repr(undeclared)
    assert len(declared.table) == 7 and "no clear effect" in declared.headline
    assert "incomplete" not in " ".join(declared.cautions + controlled.cautions)


def test_prediction_follows_exposure_and_covariate():
    rng, exposure = np.random.default_rng(0), np.where(WEEKS < START, 1000, 3000)
    promotion = 1 * (rng.random(len(WEEKS)) < np.where(WEEKS < START, 0.3, 0.9))
    values = rng.poisson(exposure * 2.0**promotion)
    counts = ph.Counts(values, WEEKS, exposure, covariates={"promotion": promotion})
    impact = ph.estimate_impact(counts, START, WEEKS[-3], period=False)
    assert len(impact.table) == 10
    assert impact.ratio == pytest.approx(1, abs=0.05)
    assert "no clear effect" in impact.headline


def test_placebos_precede_start_and_rank_real_effect(controlled, monkeypatch):
    monkeypatch.setattr(impact_module, "PLACEBO_COUNT_RANGE", (3, 3))
    table = controlled.placebos
    assert len(table) == 3 and (table.end < START).all()
    assert table.ratio.to_numpy() == pytest.approx(1, abs=0.1)
    assert "none showed as large an effect" in controlled.key_points["Placebo dates"]


def test_sparse_undated_counts_give_finite_text(monkeypatch):
    monkeypatch.setattr(impact_module, "PLACEBO_COUNT_RANGE", (2, 2))
    impact = ph.estimate_impact([0] * 20 + [3] * 5, 21)
    assert impact.headline.startswith("In steps 21 to 25, there were about 15 more events")
    assert not impact.placebos.is_as_large.any()
    assert "inf" not in " ".join(impact.key_points.values())


def test_plot_ends_running_total_at_excess(controlled):
    *_, total_ax = axes = ph.plot.impact(controlled).axes
    assert len(axes) == 3
    assert total_ax.lines[0].get_ydata()[[0, -1]] == pytest.approx([0, controlled.excess])


def test_long_and_wide_layouts_give_same_treatment():
    table = PAIR.assign(side=PAIR.rear // 2)
    long = table.reset_index().melt("week").drop(125)  # the sixth count of "side" is absent
    wide_split, long_split = (
        split_treatment(counts, [], ["Rear"])
        for counts in (ph.Counts(table), ph.Counts(long.value, long.week, series=long.variable))
    )
    assert list(wide_split.counts.values) == list(table.front + table.side)
    assert np.flatnonzero(wide_split.counts.values != long_split.counts.values).tolist() == [5]
    pd.testing.assert_frame_equal(wide_split.log_controls, long_split.log_controls)


@pytest.mark.parametrize(
    ("time", "n_before", "n_within"),
    [("2021-02", 4, 4), ("2021-02-03", 5, 0), ("2021", 0, 52), (WEEKS[2], 2, 1)],
)
def test_time_text_spans_its_period(time, n_before, n_within):
    order = compare_times(ph.Counts(PAIR.front), WEEKS, time)
    assert [(order < 0).sum(), (order == 0).sum()] == [n_before, n_within]


@pytest.mark.parametrize(
    ("counts", "arguments", "message"),
    [
        (PAIR.front, {"start": WEEKS[5]}, "2021-02-08, with 5 usable counts before it.*2021-03-29"),
        (PAIR.front, {"start": "2030-01"}, "no count from `start="),
        (PAIR.front, {"start": "01/11/2021"}, "cannot be read as a time"),
        (PAIR.front, {"end": WEEKS[20]}, "no count from .* to `end="),
        (PAIR.front, {"controls": "rear"}, '"rear", which is not a series'),
        (PAIR.front, {"interventions": "2021-12-06"}, "2021-12-06 is not before `start=`"),
        (PAIR.front, {"chain": "markov"}, "structural model"),
        (PAIR, {}, '"front" and "rear". Name those .* `controls=`'),
        (PAIR, {"controls": ["front", "rear"]}, "names every series"),
        (PAIR, {"controls": "rear", "treated": "rear"}, "both treated and a control"),
        (PAIR.assign(rear=PAIR.rear[:-2]), {"controls": "rear"}, '"rear" has no count for 2022-02'),
        (PAIR.assign(rear=PAIR.rear[40:]), {"controls": "rear"}, '"rear" has 8 counts'),
    ],
)
def test_invalid_question_is_named(counts, arguments, message):
    with pytest.raises(ph.InputError, match=message):
        ph.estimate_impact(counts, **{"start": START} | arguments)


def test_command_writes_report_and_data_files(controlled, tmp_path, monkeypatch):
    monkeypatch.setattr(impact_module, "PLACEBO_COUNT_RANGE", (2, 2))
    monkeypatch.chdir(tmp_path)
    PAIR.rename(columns={"rear": "*rear*"}).to_csv("seats.csv")
    options = "--count front --controls *rear* --start 2021-12-06 --period none"
    assert cli.run_command(["impact", "seats.csv", *options.split()]) == 0
    directory = tmp_path / "reports" / "seats-impact"
    results = json.loads((directory / "impact.json").read_text(encoding="utf-8"))
    assert results["excess"] == pytest.approx(controlled.excess)
    assert len(pd.read_csv(directory / "impact.csv")) == 12
    assert len(pd.read_csv(directory / "placebos.csv")) == results["placebos"]["dates"] == 2
    assert "control (*rear*)" in " ".join(parse_html(directory).get_text().split())
    assert f"The total was {controlled.observed:,}" in extract_pdf_text(directory)


@pytest.mark.slow
def test_false_effect_rate_on_drifting_series():
    n_false = {}
    for persistence, sd in (0.95, 0.05), (1.0, 0.02):
        n_false[persistence] = 0
        for seed in range(100):
            rng = np.random.default_rng([2027, seed, int(100 * sd)])
            log_level = lfilter([1], [1, -persistence], rng.normal(0, sd, 230))[100:]
            impact = ph.estimate_impact(rng.poisson(100 * np.exp(log_level)), 105)
            n_false[persistence] += impact.excess_low > 0 or impact.excess_high < 0
    print(f"False effects in 100 placebos, by persistence: {n_false}")
    assert 0.03 <= sum(n_false.values()) / 200 <= 0.08
