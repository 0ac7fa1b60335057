"""Accuracy and interval coverage of `select` over random scenarios, lengths, levels and steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng
from truths import (
    MIXED_SCENARIOS,
    SCENARIOS,
    SimulationDesign,
    draw_observations,
    evaluate_mixed_truth,
    is_correct_answer,
)

import phmm_helpers as ph

pytestmark = pytest.mark.slow

# Seeds from this one on are held out: the model and its priors are tuned on lower ones.
FIRST_SEED = 1_000_000


def evaluate_series(seed, **ranges):
    """Run `select` on one series without its last count. Return the result and coverage."""
    rng, scenario = default_rng(seed), SCENARIOS[seed % len(SCENARIOS)]
    design = SimulationDesign.from_rng(rng, **ranges)
    full_series = draw_observations(rng, scenario(rng, design), design)
    truth = full_series.drop_last_step()
    selection = ph.select(truth.counts, thorough=False)
    recommendation, fit = selection.recommendation, selection.best
    row = {"scenario": scenario.__name__, "truth": truth.kind, "answer": recommendation.kind}
    row["correct"] = is_correct_answer(fit, truth)
    row["true_kind_listed"] = row["correct"] or truth.kind in [
        recommendation.kind,
        *recommendation.close_kinds,
    ]
    row["converged"] = fit.converged

    exposure = None if full_series.counts.exposure is None else full_series.counts.exposure[-1]
    (low,), (high,) = ph.forecast(fit, 1, exposure=exposure).interval()
    row["forecast"] = low <= full_series.counts.values[-1] <= high
    row["is_large"] = low > 20
    if recommendation.kind == truth.kind == "changes" and len(changes := fit.change_points()) == 1:
        (change,) = changes.itertuples()
        row["date"] = change.earliest <= fit.counts.index[truth.path.argmax()] <= change.latest
        row["ratio"] = change.low <= truth.ratio <= change.high
    elif recommendation.kind == truth.kind and truth.ratio and recommendation.n_states == 2:
        low, high = np.quantile(fit.rates[..., 1] / fit.rates[..., 0], [0.025, 0.975])
        row["ratio"] = low <= truth.ratio <= high
    return row


def run_study(n_series, first_seed, **ranges):
    """Evaluate `n_series` series, print a summary, and return the rows and the mean coverages."""
    rows = pd.DataFrame([evaluate_series(first_seed + i, **ranges) for i in range(n_series)])
    print(pd.crosstab(rows.truth, rows.answer), end="\n\n")
    print(
        rows.groupby("truth")[["correct", "true_kind_listed", "converged"]].mean().round(3),
        end="\n\n",
    )
    coverage = {name: rows[name].dropna().astype(float) for name in ("date", "ratio", "forecast")}
    coverage["forecast above 20"] = coverage["forecast"][rows.is_large]
    print(
        {
            name: f"{is_covered.mean():.3f} of {len(is_covered)}"
            for name, is_covered in coverage.items()
        }
    )
    return rows, {name: is_covered.mean() for name, is_covered in coverage.items()}


def test_select_is_accurate_on_long_high_count_series():
    rows, coverage = run_study(660, FIRST_SEED, lengths=(351, 5000), levels=(20, 1e6))
    assert rows.correct.mean() >= 0.97
    assert np.mean(rows.answer[rows.truth == "steady"] != "steady") <= 0.02
    assert rows.converged.all()
    assert min(coverage.values()) >= 0.92
    assert max(coverage["ratio"], coverage["forecast above 20"]) <= 0.98


@pytest.mark.parametrize(
    "ranges", [{"lengths": (60, 350)}, {"levels": (0.2, 20)}], ids=["short", "sparse"]
)
def test_select_is_conservative_on_short_or_sparse_series(ranges):
    rows, coverage = run_study(220, 2 * FIRST_SEED, **ranges)
    assert np.mean(rows.answer[rows.truth == "steady"] != "steady") <= 0.05
    assert rows.true_kind_listed.mean() >= 0.9
    assert coverage["forecast"] >= 0.92


def test_select_recovers_changes_and_outbreaks_in_mixed_truths():
    seeds = range(FIRST_SEED, FIRST_SEED + 20 * len(MIXED_SCENARIOS))
    rows = pd.DataFrame(map(evaluate_mixed_truth, seeds)).set_index("seed")
    print(rows.groupby("scenario").mean(numeric_only=True).round(2).to_string(), end="\n\n")
    print(rows[~rows.correct].to_string())
    assert rows.correct.mean() >= 0.95
