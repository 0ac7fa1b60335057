"""Selection, forecasting and edge cases of the quasi-Poisson family."""

import numpy as np
import pytest
from truths import draw_noisy_counts

import phmm_helpers as ph

MEANS = np.geomspace(2, 200, 400)


def test_select_recovers_and_forecasts_variance_proportional_to_mean():
    rng = np.random.default_rng(0)
    best = ph.select(rng.poisson(rng.gamma(MEANS / 4, 4)), thorough=False).best
    assert best.spec.kind == "trend" and best.spec.structure.has_count_noise
    # The variance of the noise is about 4 times the mean, and that of its log 4 / mean.
    assert best.summary()["median"]["count_noise_sd"] == pytest.approx(2, rel=0.15)
    assert ph.forecast(best, 1).distribution.variance == pytest.approx(5 * 200, rel=0.2)


@pytest.mark.parametrize("means", [MEANS, np.full(400, 30)], ids=["rising", "flat"])
def test_select_forecasts_the_variance_of_negative_binomial_counts(means):
    best = ph.select(draw_noisy_counts(np.random.default_rng(0), means, 0.4), thorough=False).best
    variance = means[-1] + (0.4 * means[-1]) ** 2
    assert ph.forecast(best, 1).distribution.variance == pytest.approx(variance, rel=0.3)


@pytest.mark.filterwarnings("ignore::phmm_helpers.ConvergenceWarning")
@pytest.mark.slow
def test_drift_on_all_zero_counts_stays_within_prior_range():
    fit = ph.fit(np.zeros(100), family="quasi-poisson", chain="drift", draws=50)
    assert fit.ordered.drift_sd.max() < 10 and fit.fitted.max() < 0.5
