"""`select` detects cycles of known and unknown period, and no others."""

from dataclasses import replace

import numpy as np
import oracles
import pandas as pd
import pytest
import truths
from examples import WEEKLY_MEANS, build_sticky_model, simulate_counts
from numpy.random import default_rng
from truths import SimulationDesign, get_periods, make_dated_counts, select_best

import phmm_helpers as ph

pytestmark = pytest.mark.filterwarnings("error")


def detect_periods(values, step="undated"):
    return get_periods(select_best(make_dated_counts(values, step)))


def compute_sinusoidal_means(period, n_steps):
    return 20 * np.exp(np.sin(2 * np.pi * np.arange(n_steps) / period))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["undated", "day"])
def test_no_cycle_is_detected_in_noise_or_regimes(step):
    models = [build_sticky_model(rates) for rates in ([5, 5], [0.1, 0.1], [2, 10])]
    models.append(build_sticky_model([20, 100], 0.99))
    series = [simulate_counts(model, 400, seed).values for model in models for seed in range(10)]
    n_detections = sum(bool(detect_periods(values, step)) for values in series)
    assert n_detections <= oracles.compute_max_successes(len(series), 0.005)


CYCLES = {
    "large counts": (1e5 * np.tile(WEEKLY_MEANS, 30), "undated", [7]),
    "long period": (compute_sinusoidal_means(52, 312), "undated", [52]),
    "fractional period": (compute_sinusoidal_means(11.3, 300), "undated", [11.3]),
    "week and year": (
        np.resize(WEEKLY_MEANS, 800) * compute_sinusoidal_means(365.25, 800) / 10,
        "day",
        [7, 365.25],
    ),
    "under long episodes": (
        np.tile(WEEKLY_MEANS, 40) * np.where(np.arange(280) // 35 % 5 == 1, 3, 1),
        "undated",
        [7],
    ),
}


@pytest.mark.parametrize(("means", "step", "periods"), CYCLES.values(), ids=CYCLES)
def test_cycle_detection_excludes_multiples_of_period(means, step, periods):
    assert detect_periods(default_rng(0).poisson(means), step) == pytest.approx(periods, rel=0.005)


def test_fractional_period_is_detected_under_drift():
    rng, design = default_rng(0), SimulationDesign(114, 800, "undated")
    truth = truths.simulate_drift(rng, design, persistence=0.8, sd=0.8)
    cycle = np.exp(1.3 * np.cos(2 * np.pi * np.arange(114) / 9.6))
    truth = truths.draw_observations(rng, replace(truth, factor=truth.factor * cycle), design)
    best = select_best(truth.counts)
    assert best.spec.kind == "drift"
    assert get_periods(best) == pytest.approx([9.6], abs=0.1)


def test_cycle_detection_is_robust_to_gaps():
    rng = default_rng(0)
    weekly = rng.poisson(np.tile(WEEKLY_MEANS, 30))
    assert detect_periods(np.where(rng.random(210) < 0.3, np.nan, weekly)) == [7]
    assert detect_periods(np.where(np.arange(210) % 7 > 4, np.nan, rng.poisson(10, 210))) == []


def test_daily_cycle_follows_local_time_across_dst():
    hours = pd.date_range("2023-03-16", periods=504, freq="h", tz="Europe/Berlin")
    means = 100 * np.exp(np.sin(2 * np.pi * hours.hour.to_numpy() / 24))
    best = select_best(ph.Counts(truths.draw_noisy_counts(default_rng(0), means, 0.05), hours))
    assert (best.spec.kind, get_periods(best)) == ("steady", [24])
    assert best.departures().empty


def test_explicit_period_is_kept():
    weekly = default_rng(0).poisson(np.tile(WEEKLY_MEANS, 30))
    names = [rival.name for rival in ph.fit_rivals(weekly, np.int64(14), max_components=2)]
    assert "negative binomial with a cycle of period 14" in names
