"""Outliers and outages are reported as departures, and do not distort the rest of the answer."""

import numpy as np
import pytest
import truths
from numpy.random import default_rng
from truths import (
    SimulationDesign,
    draw_noisy_counts,
    draw_observations,
    find_change_rows,
    find_departure_rows,
    is_correct_answer,
    make_dated_counts,
    select_best,
)

import phmm_helpers as ph

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("n_steps", "outliers"), [(260, {0: 999, 100: 9999, 200: 700}), (18, {7: 9999})]
)
def test_outliers_are_listed_and_do_not_affect_forecast(n_steps, outliers):
    values = draw_noisy_counts(default_rng(0), np.full(n_steps, 50), 0.1)
    values[list(outliers)] = list(outliers.values())
    best = select_best(values)
    assert best.spec.kind == "steady" and best.spikes.items() >= outliers.items()
    departures = find_departure_rows(best)
    assert {range(row, row + 1) for row in outliers} <= set(departures)
    assert len(departures) <= len(outliers) + 1  # one false departure, as in the mixed truths
    assert list(best.counts.values) == list(values)
    assert ph.forecast(best, 4).mean == pytest.approx(
        np.delete(values, list(outliers)).mean(), rel=0.05
    )


def assert_spikes_listed(fit, expected):
    """One further spike is allowed: a regime that lasts one step looks the same as a spike."""
    assert expected.items() <= fit.spikes.items()
    assert len(fit.spikes) <= len(expected) + 1


def test_outlier_and_incomplete_last_count_add_no_regime():
    rng = default_rng(0)
    path = truths.draw_markov_path(rng, 400, 2)
    values = draw_noisy_counts(rng, 100 * 2**path, 0.05)
    values[[150, -1]] = 9999, 30
    best = select_best(make_dated_counts(values, "week"))
    assert (best.spec.kind, best.n_states) == ("regimes", 2)
    assert_spikes_listed(best, {150: 9999, 399: 30})
    assert ph.forecast(best, 1).quantile(0.5)[0] == pytest.approx(100 * 2 ** path[-2], rel=0.1)


def test_outlier_within_outbreak_does_not_inflate_its_excess():
    values = default_rng(0).poisson(np.repeat([20, 60] * 4, [60, 15, 35, 15, 80, 15, 65, 15]))
    values[66] = 9999
    spike, *outbreaks = select_best(values).departures().itertuples()
    assert (spike.start, spike.end, spike.observed) == (67, 67, 9999)
    assert [outbreak.ratio for outbreak in outbreaks] == pytest.approx(
        [3] * len(outbreaks), rel=0.2
    )
    assert sum(outbreak.excess for outbreak in outbreaks) == pytest.approx(59 * 40, rel=0.1)


def test_recurring_spikes_and_ongoing_outbreak_do_not_mask_change():
    means, spike_rows = np.repeat([50, 80], 200), [17, 60, 111, 236, 305, 371]
    means[[*spike_rows, 397, 398, 399]] *= 4
    best = select_best(default_rng(0).poisson(means))
    assert find_change_rows(best) == pytest.approx([200], abs=3)
    assert find_departure_rows(best) == [*(range(x, x + 1) for x in spike_rows), range(397, 400)]
    assert ph.forecast(best, 1).interval()[1][0] > 320


@pytest.mark.parametrize("n_high", [1, 2])
def test_high_final_counts_are_departure_not_change_point(n_high):
    means = np.repeat([50, 150], [160 - n_high, n_high])
    best = select_best(draw_noisy_counts(default_rng(0), means, 0.15))
    assert best.spec.kind == "steady"
    assert find_departure_rows(best) == [range(160 - n_high, 160)]
    assert best.expected().usual.iloc[-1] == pytest.approx(50, rel=0.1)


@pytest.mark.parametrize(
    ("scenario", "design", "outages"),
    [
        (truths.simulate_season_and_trend, SimulationDesign(level=60), [(50, 64), (330, 344)]),
        (truths.simulate_noisy_regimes, SimulationDesign(level=60), [(100, 101), (150, 164)]),
        (
            truths.simulate_level_drop,
            SimulationDesign(level=60),
            [(20, 21), (130, 131), (333, 334)],
        ),
        (truths.simulate_drift, SimulationDesign(level=60), [(100, 101), (395, 400)]),
        (truths.simulate_noisy_season, SimulationDesign(level=8, step="day"), [(100, 110)]),
    ],
    ids=["trend", "regimes", "change", "drift", "low counts"],
)
def test_outages_are_listed_without_changing_model_kind(scenario, design, outages):
    rng, outages = default_rng(0), [range(*bounds) for bounds in outages]
    truth, rows = draw_observations(rng, scenario(rng, design), design), np.concatenate(outages)
    values = truth.counts.values.copy()
    values[rows] = 0
    best = select_best(truth.counts.with_values(values))
    assert is_correct_answer(best, truth, ignored_rows=rows)
    assert_spikes_listed(best, dict.fromkeys(rows, 0))
    assert set(outages) <= set(find_departure_rows(best, -1))


def test_outage_is_distinguished_from_weekly_closure():
    values = default_rng(0).poisson(np.resize([50] * 6 + [0], 200))
    values[100:114] = 0
    best = select_best(make_dated_counts(values, "day"))
    assert find_departure_rows(best) == [range(100, 114)]
    assert best.departures().excess[0] == pytest.approx(-12 * 50, rel=0.06)


def test_forecast_after_five_zeros_covers_both_stop_and_recovery():
    best = select_best(np.append(default_rng(0).poisson(50, 200), [0] * 5))
    assert find_departure_rows(best) == [range(200, 205)] and not find_change_rows(best)
    low, high = ph.forecast(best, 4).interval()
    assert low[-1] == 0 and high[-1] >= 50


def test_leading_zeros_do_not_lower_forecast():
    best = select_best(default_rng(0).poisson(np.repeat([0, 50], [30, 170])))
    assert ph.forecast(best, 4).mean == pytest.approx(50, rel=0.05)


def test_frequent_runs_of_zeros_are_a_regime():
    is_active = truths.draw_markov_path(default_rng(0), 400, 4, 10) > 0
    best = select_best(default_rng(0).poisson(50 * is_active))
    assert (best.spec.kind, best.spikes) == ("regimes", {})
    assert list(best.decode()) == list(is_active)
