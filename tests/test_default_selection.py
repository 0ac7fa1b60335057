"""`select` with default options recovers the model of simulated and real series."""

import numpy as np
import pandas as pd
import pytest
import truths
from numpy.random import default_rng
from truths import (
    SimulationDesign,
    draw_observations,
    get_periods,
    is_correct_answer,
    make_dated_counts,
)

import phmm_helpers as ph
from poisson_hmm.resources import get_resource_directory

pytestmark = pytest.mark.filterwarnings("error")


def run_select(counts, **options):
    """Run a non-thorough `select`, and assert that the recommended fit converged."""
    selection = ph.select(counts, thorough=False, **options)
    assert selection.best.converged
    return selection


def simulate_and_select(scenario, design=None):
    """Simulate `scenario` with seed 0, and return its ground truth and the selection."""
    rng, design = default_rng(0), design or SimulationDesign()
    truth = draw_observations(rng, scenario(rng, design), design)
    return truth, run_select(truth.counts)


@pytest.mark.parametrize(
    ("scenario", "design", "cycles"),
    [
        (truths.simulate_overdispersion, SimulationDesign(), []),
        (truths.simulate_noisy_season, SimulationDesign(), [52.1775]),
        (truths.simulate_season_and_trend, SimulationDesign(), [52.1775]),
        (truths.simulate_three_regimes, SimulationDesign(), []),
        (truths.simulate_noisy_regimes, SimulationDesign(level=100), []),
        (truths.simulate_seasonal_outbreaks, SimulationDesign(), [52.1775]),
        (truths.simulate_weekday_bursts, SimulationDesign(), [7]),
        (truths.simulate_weekday_rise, SimulationDesign(), [7]),
        (truths.simulate_drift, SimulationDesign(), []),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_select_recovers_kind_cycle_and_path(scenario, design, cycles):
    truth, selection = simulate_and_select(scenario, design)
    assert get_periods(selection.best) == cycles
    assert is_correct_answer(selection.best, truth)
    assert not selection.best.spikes


def test_select_locates_and_forecasts_level_drop():
    _, selection = simulate_and_select(
        truths.simulate_level_drop, SimulationDesign(120, 900, "undated")
    )
    (change,) = selection.best.change_points().itertuples()
    assert change.earliest <= 91 <= change.latest <= change.earliest + 3
    assert change.low < 2 / 3 < change.high
    assert ph.forecast(selection.best, 12).mean == pytest.approx(600, rel=0.05)


@pytest.mark.slow
def test_select_finds_change_and_burst_under_two_cycles():
    hours = np.arange(1008)
    means = 6 * np.exp(-0.7 * np.cos(2 * np.pi * (hours - 3) / 24))
    means *= np.where(hours // 24 % 7 >= 5, 0.6, 1) * np.where(hours >= 600, 1.6, 1)
    burst = 24 * 15 + np.arange(1, 6)
    means[burst] *= 5
    counts = make_dated_counts(default_rng(0).poisson(means), "hour")
    selection = run_select(counts)
    assert (selection.recommendation.kind, get_periods(selection.best)) == ("changes", [24, 168])
    (change,) = selection.best.change_points().itertuples()
    assert change.earliest <= counts.index[600] <= change.latest
    first = selection.best.departures().iloc[0]
    assert first.start <= counts.index[burst[2]] <= first.end


def test_balanced_mixture_has_no_departures():
    rng = default_rng(0)
    values = rng.poisson(rng.choice([3, 20], 330, p=[0.6, 0.4]))
    selection = run_select(values[:300])
    assert selection.recommendation.kind == "steady"
    assert selection.best.departures().empty
    assert ph.monitor(selection.best, values).alarm.sum() <= 1


@pytest.mark.parametrize("options", [{"states": 2, "period": 52}, {"states": [1, 3]}])
def test_single_outbreak_is_detected_with_fixed_options(options):
    values = default_rng(0).poisson(np.repeat([10, 30, 10], [60, 8, 36]))
    first = run_select(values, **options).best.departures().iloc[0]
    assert (first.start, first.end) == (61, 68)


def test_seatbelts_has_change_point_at_law_and_annual_cycle():
    counts = ph.read_counts(get_resource_directory("data") / "seatbelts.csv", "front")
    selection = run_select(counts)
    assert (selection.recommendation.kind, get_periods(selection.best)) == ("changes", [12])
    law = selection.best.change_points().iloc[-1]
    assert law.earliest <= pd.Timestamp("1983-02-01") <= law.latest
    assert law.ratio == pytest.approx(0.71, abs=0.05)


def test_coal_rate_falls_to_a_third_around_1890():
    (change,) = run_select(ph.example("coal")).best.change_points().itertuples()
    assert change.earliest <= 1892 <= change.latest and abs(change.time - 1892) <= 5
    assert change.low < 0.3 < change.high


def test_earthquakes_selects_drift():
    recommendation = run_select(ph.example("earthquakes")).recommendation
    assert recommendation.kind == "drift"
    assert recommendation.leads["regimes"] > 0
