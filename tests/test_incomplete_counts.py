"""Last counts that are still being reported, declared with `incomplete` or not."""

import numpy as np
import pandas as pd
import pytest

import phmm_helpers as ph
from poisson_hmm.text.answer import build_key_points

pytestmark = pytest.mark.filterwarnings(
    "ignore::poisson_hmm.inference.diagnostics.ConvergenceWarning"
)


def fit_with_final_fractions(mean, fractions, frequency="7D", incomplete=None):
    """Fit counts around `mean`, whose last ones are multiplied by `fractions`."""
    values = np.random.default_rng(0).poisson(mean * np.append(np.ones(70), fractions))
    times = pd.date_range("2024-01-01", periods=len(values), freq=frequency)
    counts = ph.Counts(values, times, incomplete=incomplete)
    return ph.fit(counts, chain="structural", chains=2, draws=100)


@pytest.mark.parametrize(
    ("mean", "fractions", "frequency"),
    [(200, [0.8, 0.5, 0.2], "7D"), (150, [0.9, 0.75, 0.55, 0.35, 0.15], "D")],
)
def test_forecast_after_brief_fall_holds_both_readings(mean, fractions, frequency):
    fit = fit_with_final_fractions(mean, fractions, frequency)
    forecast = ph.forecast(fit, 1)
    assert ph.headline(fit).endswith("may be incomplete.")
    assert forecast.quantile(0.2) < 0.5 * mean
    assert forecast.quantile(0.75) == pytest.approx(mean, rel=0.1)
    assert forecast.total().cdf(0.7 * mean) == pytest.approx(forecast.cdf(0.7 * mean)[0], abs=0.05)


def test_long_fall_is_not_put_down_to_late_reports():
    fit = fit_with_final_fractions(200, [0.2] * 14)
    assert "incomplete" not in ph.headline(fit)
    assert ph.forecast(fit, 1).quantile(0.75) < 60


def test_declared_incomplete_counts_do_not_lower_forecast():
    fit = fit_with_final_fractions(200, [0.8, 0.5, 0.2], incomplete=3)
    assert ph.forecast(fit, 1).mean == pytest.approx(200, rel=0.05)
    assert fit.departures().empty
    assert "last complete count" in build_key_points(fit, None, None)["Now"]


def test_lower_bound_above_predicted_range_is_fitted_as_count():
    fit = fit_with_final_fractions(200, [3, 0.2], incomplete=2)
    assert np.isnan(fit.counts.values[-2:]).tolist() == [False, True]
    assert "have run at" in ph.headline(fit)
    assert "An incomplete count was already" in build_key_points(fit, None, None)["Now"]
