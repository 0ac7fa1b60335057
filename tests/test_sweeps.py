"""Gibbs sampling a sweep at a time, and the explorer's panel that shows it."""

import numpy as np
import pytest
from panels import get_text, run_displayed_code, set_controls

import phmm_helpers as ph

INITIAL_MODEL = ph.Model([0.3, 0.4], [[0.95, 0.05], [0.05, 0.95]], [0.5, 0.5])


def test_displayed_code_reproduces_sweeps():
    panel = set_controls(ph.widgets.sweeps_panel(), sweep=40, data="road casualties", n_states=3)
    reproduced = run_displayed_code(set_controls(panel, sweep=12))
    for name in "single_site", "blocked":
        assert len(reproduced[name].paths) == 13
        np.testing.assert_array_equal(reproduced[name].paths, panel.results[name].paths)
        np.testing.assert_array_equal(reproduced[name].rates, panel.results[name].rates)


def test_sweeps_panel_does_not_count_label_switch_as_state_change():
    panel = set_controls(ph.widgets.sweeps_panel(), data="fetal lamb", sweep=1)
    sweeps = panel.results["single_site"]
    assert sweeps.labels.tolist() == [[0, 1], [1, 0]]
    n_changed = np.count_nonzero(sweeps.paths[1] == sweeps.paths[0])
    assert n_changed < 24
    assert f"single-site changed {n_changed} of the 240" in get_text(panel.message)


def test_relabelling_preserves_rates_and_transition_probabilities():
    start = ph.Model([0.4, 0.3, 0.35], np.full((3, 3), 1 / 3), [1 / 3] * 3)
    ordered = ph.gibbs_sweeps(ph.example("fetal_lamb"), start, 30)
    sampled, sweep = ordered.as_sampled, np.arange(31)[:, None]
    assert (np.diff(ordered.rates) > 0).all()
    assert sampled.rates[0].tolist() == [0.4, 0.3, 0.35]
    rates, probabilities = zip(
        *(
            (s.rates[sweep, s.paths], s.transition[sweep, s.paths[:, :-1], s.paths[:, 1:]])
            for s in (ordered, sampled)
        ),
        strict=True,
    )
    np.testing.assert_array_equal(*rates)
    np.testing.assert_array_equal(*probabilities)


def test_samplers_share_initial_path_and_longer_run_extends_shorter():
    lamb, first_paths = ph.example("fetal_lamb"), []
    for sampler in "single-site", "blocked":
        short, long = (ph.gibbs_sweeps(lamb, INITIAL_MODEL, n, sampler, seed=2) for n in (5, 20))
        np.testing.assert_array_equal(short.rates[0], INITIAL_MODEL.rates)
        np.testing.assert_array_equal(short.paths, long.paths[:6])
        first_paths.append(short.paths[0])
    np.testing.assert_array_equal(*first_paths)


@pytest.mark.parametrize("sampler", ["single-site", "blocked"])
def test_gibbs_sweeps_recovers_states_ordered_by_rate(sampler):
    counts, states = ph.simulate(
        ph.Model([1, 40], INITIAL_MODEL.transition, INITIAL_MODEL.initial), 200
    )
    reversed_start = ph.Model([30, 2], INITIAL_MODEL.transition, INITIAL_MODEL.initial)
    sweeps = ph.gibbs_sweeps(counts, reversed_start, 20, sampler)
    np.testing.assert_array_equal(sweeps.paths[-1], states)
    assert sweeps.rates[-1, 0] < 2 < 30 < sweeps.rates[-1, 1]


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"sampler": "other"}, "sampler is 'other'"),
        ({"n_sweeps": -1}, "is -1"),
        ({"start": [1, 2]}, "list"),
        ({"start": ph.Model([0, 0], INITIAL_MODEL.transition, INITIAL_MODEL.initial)}, "start"),
    ],
)
def test_gibbs_sweeps_rejects_invalid_arguments(invalid_arguments, message):
    with pytest.raises(ph.InputError, match=message):
        ph.gibbs_sweeps([1, 2], **{"start": INITIAL_MODEL, "n_sweeps": 1} | invalid_arguments)
