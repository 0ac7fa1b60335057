"""Likelihood and selection of the zero-inflated family."""

import numpy as np
import pytest

import phmm_helpers as ph


def test_log_likelihood_matches_enumeration():
    model = ph.Model(
        [1, 5], [[0.9, 0.1], [0.2, 0.8]], [0.5, 0.5], family="zero-inflated", zero_share=0.25
    )
    assert ph.log_likelihood([2, 0, 9, 14, 3], model) == pytest.approx(-18.734397, abs=1e-6)


def test_select_distinguishes_structural_zeros_from_low_rate_regime():
    rng = np.random.default_rng(0)
    is_structural_zero = rng.random(400) < 0.25
    best = ph.select(rng.poisson(12, 400) * ~is_structural_zero, thorough=False).best
    assert (best.spec.kind, best.spec.family) == ("steady", "zero-inflated")
    summary = best.summary()
    assert summary.low["zero_share"] < is_structural_zero.mean() < summary.high["zero_share"]
    assert summary.low["rate[1]"] < 12 < summary.high["rate[1]"]
