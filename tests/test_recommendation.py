"""The selection rule, and the sentences of recommendations, findings and cautions."""

import numpy as np
import pandas as pd
import pytest

import phmm_helpers as ph
from poisson_hmm.analysis.comparison import build_comparison_table
from poisson_hmm.text.cautions import build_cautions
from poisson_hmm.text.findings import build_findings

MODELS = {
    "one": ("one Poisson rate", "steady", 1, 1, -500.0),
    "two": ("2-state HMM", "regimes", 2, 4, -400.0),
    "noise": ("negative binomial", "steady", 1, 2, -450.0),
    "trend": ("negative binomial with a trend", "trend", 1, 3, -450.0),
    "drift": ("drifting level", "drift", 1, 3, -450.0),
    "change": ("level that changes once", "changes", 2, 3, -450.0),
    "both": ("2-state HMM with a trend", "regimes", 2, 5, -450.0),
    "three": ("3-state HMM", "regimes", 3, 9, -400.0),
}


def make_table(**overrides):
    """Return a comparison table of MODELS.

    An override named after a key of MODELS sets that model's log evidence. Any other sets a column
    of the 3-state HMM.
    """
    rows = {}
    for key, (name, kind, n_states, n_parameters, value) in MODELS.items():
        evidence = overrides.pop(key, value)
        rows[name] = {
            "kind": kind,
            "regimes": kind == "regimes",
            "trend": "trend" in name,
            "hidden_markov": key in ("one", "two", "three"),
            "n_states": n_states,
            "n_parameters": n_parameters,
            "log_prior": -3.0
            * ((n_states - 1) * (kind == "regimes") + (kind == "drift") + ("trend" in name)),
            "log_evidence": evidence,
            "wider": evidence,
            "narrower": evidence,
            "error": 0.1,
            "reliable": True,
            "converged": True,
            "candidate": True,
            "surplus": False,
        }
    rows["3-state HMM"] |= overrides
    return build_comparison_table(rows)


@pytest.mark.parametrize(
    ("evidence", "model", "close"),
    [
        ({"three": -397.1}, "two", []),
        ({"three": -396.9}, "three", []),
        ({"noise": -402.9}, "noise", ["regimes"]),
        ({"noise": -403.1}, "two", ["steady"]),
        ({"noise": -406.1}, "two", []),
        ({"noise": -400, "one": -402}, "noise", ["regimes"]),
        ({"drift": -400.1}, "two", ["drift"]),
        ({"drift": -399.9}, "drift", ["regimes"]),
        ({"drift": -396.9}, "drift", []),
        ({"drift": -396.9, "noise": -399}, "noise", ["drift", "regimes"]),
        ({"change": -399.9, "trend": -401}, "change", ["regimes", "trend"]),
        ({"trend": -390, "both": -387.1}, "trend", ["regimes"]),
        ({"trend": -390, "both": -386.9}, "both", ["trend"]),
        ({"three": -300, "candidate": False}, "two", []),
    ],
)
def test_recommend_applies_selection_rule(evidence, model, close):
    recommendation, (name, kind, n_states, *_) = ph.recommend(make_table(**evidence)), MODELS[model]
    assert (recommendation.model, recommendation.kind, recommendation.close_kinds) == (
        name,
        kind,
        close,
    )
    assert recommendation.n_states == (n_states if kind == "regimes" else 1)
    assert ("about as well" in repr(recommendation)) == bool(close)


@pytest.mark.parametrize(
    ("evidence", "model", "warning"),
    [
        ({}, "two", None),
        ({"three": -396.9}, "three", "No more than 3 states"),
        ({"narrower": -390}, "two", "a narrower one would favour 3 regimes"),
        ({"three": -395, "reliable": False, "error": 2}, "two", "left out"),
        ({"three": np.nan, "reliable": False, "error": np.inf}, "two", "left out"),
        ({"three": -900, "reliable": False, "error": 2}, "two", None),
        ({"three": -200, "reliable": False, "error": 5}, "three", "No more than 3"),
        ({"wider": -400, "three": -396, "narrower": np.nan}, "three", "could not be checked"),
        ({"three": -300, "converged": False}, "three", "has not converged"),
        ({"three": -300, "candidate": False}, "two", "the 3-state HMM is ahead by 100"),
        ({"three": -300, "candidate": False, "surplus": True}, "two", "have the same rate"),
        ({"three": -399, "candidate": False, "surplus": True}, "two", None),
    ],
)
def test_recommendation_warnings(evidence, model, warning):
    recommendation = ph.recommend(make_table(**evidence))
    assert recommendation.model == MODELS[model][0]
    if warning:
        assert warning in " ".join(recommendation.warnings)
    else:
        assert not recommendation.warnings


def test_sentences_report_sign_and_size_of_bayes_factors():
    text = " ".join(ph.recommend(make_table(three=-398.5, drift=-420)).sentences)
    assert (
        "That is clear. The best model of another kind, a drifting level, is behind by 20.0" in text
    )
    assert "The 3-state HMM is ahead by 1.5" in text
    assert "not certain" in repr(ph.recommend(make_table(drift=-402)))


def test_confidence_is_qualified_when_options_exclude_better_model():
    text = repr(ph.recommend(make_table(three=-300, candidate=False)))
    assert "only among the models that the options allow" in text and "clear" not in text


def test_mixture_jumps_are_not_described_as_slight():
    assert "too slight" in repr(ph.recommend(make_table(noise=-400)))
    mixture = make_table(noise=-400)
    mixture.loc["negative binomial", "n_states"] = 2
    text = repr(ph.recommend(mixture))
    assert "apart from passing departures" in text and "too slight" not in text


def test_recommendation_lists_untried_state_counts():
    without_two = build_comparison_table(
        make_table(three=-300).drop(["2-state HMM", "2-state HMM with a trend"]).to_dict("index")
    )
    assert "K = 2 went untried" in repr(ph.recommend(without_two))
    assert "No other kind of model competed" in repr(ph.select([1, 2, 30, 31], 1, trend=False))


def test_comparison_table_shows_dashes_for_skipped_criteria():
    quick = ph.select([3, 5, 4, 6, 2, 4], 1, thorough=False).table
    assert set(ph.tables.format_comparison(quick).AIC) == {"–"}
    assert "A dash stands for" in ph.tables.format_comparison_notes(quick)


def test_describe_corrects_autocorrelation_for_gaps():
    rng = np.random.default_rng(0)
    complete = rng.poisson(np.repeat([2.0, 12.0] * 20, 50)).astype(float)
    with_gaps = np.where(rng.random(2000) < 0.6, np.nan, complete)
    expected = ph.describe(complete).autocorrelation[0]
    assert ph.describe(with_gaps).autocorrelation[0] == pytest.approx(expected, abs=0.1)
    complete[::2] = np.nan
    assert "No two neighbouring counts" in repr(ph.describe(complete))


def build_paragraphs(counts):
    """Run `select`, and return its findings, conclusion and cautions by topic."""
    selection = ph.select(counts, range(1, 4), thorough=False)
    paragraphs = build_findings(selection.best, ph.forecast(selection.best, 3))
    paragraphs["Answer"] = selection.recommendation.sentences[0]
    paragraphs["Cautions"] = " ".join(build_cautions(selection, ph.check_fit(selection.best), None))
    return paragraphs


def make_weekly_cycle_series(factor, weekday_means=(10, 10, 14, 10, 10, 2, 1)):
    means = np.tile(weekday_means, 30) * factor
    dates = pd.date_range("2024-01-01", periods=210)  # from a Monday
    return pd.Series(np.random.default_rng(1).poisson(means), dates, name="orders")


def test_findings_name_weekdays_of_weekly_cycle():
    paragraphs = build_paragraphs(make_weekly_cycle_series(3))
    assert "7 days is highest on Wednesday and lowest on Sunday" in paragraphs["Baseline"]
    assert "steady" in paragraphs["Answer"]
    assert "2024-07-29" in paragraphs["Forecast"]


def test_findings_omit_duration_of_single_episode():
    values = np.random.default_rng(0).poisson(np.repeat([5, 30, 5], [100, 8, 100]))
    paragraphs = build_findings(ph.fit(values, 2), None)
    assert "no typical duration" in paragraphs["Duration"]


def test_findings_do_not_sum_forecasts_for_different_times():
    counts = ph.Counts([3] * 30, time=[*range(20), *range(10)], series=["a"] * 20 + ["b"] * 10)
    fit = ph.fit(counts, 1)
    assert "after each series ends" in build_findings(fit, ph.forecast(fit, 1))["Forecast"]


def test_findings_explain_missing_forecast_only_for_covariates():
    assert "Forecast" not in build_findings(ph.fit([3, 5, 4, 6], 1), None)
    rain = pd.DataFrame({"rain": [1.0, 4, 2, 3]})
    fit = ph.fit(ph.Counts([3, 5, 4, 6], covariates=rain), 1)
    assert "needs future values of rain" in build_findings(fit, None)["Forecast"]


def test_findings_report_missing_counts_in_episode():
    values = np.append(
        np.random.default_rng(0).poisson(np.repeat([2, 30], [60, 20])), [np.nan] * 12
    )
    fit = ph.fit(values, 2)
    paragraphs = build_findings(fit, ph.forecast(fit, 1))
    assert "61 to 92 (with 12 counts missing)" in paragraphs["When"]
    assert "last count seen was for step 80" in paragraphs["Now"]


def test_cautions_report_all_zero_counts():
    assert "Every count is zero" in build_paragraphs([0] * 30)["Cautions"]
