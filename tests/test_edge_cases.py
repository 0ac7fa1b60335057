"""Degenerate and extreme counts, and invalid model options."""

import numpy as np
import pandas as pd
import pytest
from examples import FAMILIES, build_two_site_counts, build_two_site_table
from IPython.core.interactiveshell import InteractiveShell
from numpy.testing import assert_allclose
from scipy import stats

import phmm_helpers as ph
from poisson_hmm.model.emissions import negative_binomial

pytestmark = pytest.mark.filterwarnings("error", "ignore::phmm_helpers.ConvergenceWarning")

DEGENERATE_COUNTS = {
    "zeros": [0] * 20,
    "one count": [3],
    "constant": [7] * 20,
    "near the limit": np.random.default_rng(0).poisson(9e11, 20),
}
MODELS = [
    pytest.param(family, chain, marks=[] if (i + j) % 3 == 1 else pytest.mark.slow)
    for i, family in enumerate(FAMILIES)
    for j, chain in enumerate(["markov", "independent", "changes", "drift"])
]


@pytest.mark.parametrize("name", DEGENERATE_COUNTS)
@pytest.mark.parametrize(("family", "chain"), MODELS)
def test_degenerate_counts_give_bounded_likelihood_evidence_and_forecast(family, chain, name):
    y = np.array(DEGENERATE_COUNTS[name], dtype=float)
    model_options = {
        "n_states": 1 if chain == "drift" else min(2, len(y)),
        "family": family,
        "chain": chain,
    }
    fit = ph.fit(y, draws=50, **model_options)
    max_log_likelihood = ph.maximize_likelihood(y, **model_options).log_likelihood
    single_rate_log_likelihood = stats.poisson.logpmf(y, y.mean()).sum()
    assert (
        single_rate_log_likelihood - 0.2
        < max_log_likelihood
        < stats.poisson.logpmf(y, y).sum() + 0.2
    )
    evidence = ph.log_evidence(fit, tolerance=0.5)
    if np.isnan(evidence.value):  # 50 draws cannot cover rates known to 1e-7 and unidentified ones
        assert (name, evidence.reliable, fit.spec.latent_chain.is_recurrent) == (
            "near the limit",
            False,
            True,
        )
    else:
        assert single_rate_log_likelihood - 50 < evidence.value < max_log_likelihood
    forecast = ph.forecast(fit, 1)
    low, high = forecast.interval(0.8)
    assert low[0] <= y.mean() <= high[0] <= y.mean() + 5 * np.sqrt(y.mean() + 1)
    assert np.isfinite(fit.expected().fitted).all()


@pytest.mark.parametrize(("mean", "size"), [(2e5, 2e5), (1e7, 1.1e5), (2e5, 1e9), (1e7, 30)])
def test_negative_binomial_cdf_matches_scipy_for_large_counts(mean, size):
    exact = stats.nbinom(size, size / (size + mean))
    y = exact.ppf([1e-9, 0.01, 0.3, 0.5, 0.9, 0.9999])
    actual = negative_binomial.compute_cdf(y, np.array(mean), np.array(size**-0.5), None)
    assert_allclose(actual, exact.cdf(y), atol=1e-7, rtol=0)


def test_forecast_rejects_diverging_mean():
    fit = ph.fit(np.random.default_rng(0).poisson(np.exp(np.arange(48) / 4)), 1, trend=True)
    assert ph.forecast(fit, 4).mean[-1] == pytest.approx(np.exp(51 / 4), rel=0.02)
    with pytest.raises(ph.InputError, match=r"At step 6\d ahead.*lost its meaning"):
        ph.forecast(fit, 104)


TABLE = build_two_site_table(n_future=0)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (
            {"rain": TABLE.rain.where(TABLE.index != 3)},
            'Position 4: the covariate "rain" is missing',
        ),
        ({"rain": TABLE.rain, "wards": 4 + 0 * TABLE.rain}, '"wards" is 4.* wherever'),
        ({"sky": TABLE.sky.where(TABLE.cases.isna(), "fog")}, '"sky" is fog wherever'),
        ({"rain": TABLE.rain, "inches": TABLE.rain / 25.4}, '"inches" says the same as "rain"'),
        ({"sky": TABLE.sky, "foggy": TABLE.sky == "fog"}, '"foggy.*says the same as "sky=fog"'),
        ({"law": TABLE.month >= "2023"}, '"2023-01" says the same as "law'),
    ],
    ids=["missing", "constant", "one category", "collinear", "duplicate dummy", "duplicate step"],
)
def test_fit_rejects_missing_constant_or_collinear_covariate(covariates, message):
    with pytest.raises(ph.InputError, match=message):
        counts = ph.Counts(TABLE.cases, TABLE.month, None, TABLE.site, pd.DataFrame(covariates))
        ph.fit(counts, 1, interventions="2023-01")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "normal"}, "family is 'normal'"),
        ({"chain": "walk"}, "chain is 'walk'"),
        ({"chain": "drift"}, "has no states"),
        ({"n_states": None}, "needs a number of states"),
        ({"period": 40}, "period is 40"),
        ({"harmonics": 2}, "harmonics are 2"),
        ({"period": 12, "harmonics": 7}, "from 1 to 6"),
        ({"interventions": "2030-01"}, "intervention is at '2030-01'"),
        ({"interventions": "soon"}, "intervention is at 'soon'"),
        ({"interventions": ["2022-01", "2022-01"]}, 'Two terms of the model are called "2022-01"'),
        ({"trend": "yes"}, "True or False"),
        ({"sampler": "single-site"}, "plain Poisson"),
    ],
    ids=str,
)
@pytest.mark.parametrize("function", [ph.fit, ph.maximize_likelihood])
def test_invalid_model_option_is_named_in_error(function, options, message):
    if function is ph.maximize_likelihood and "sampler" in options:
        message = "no option 'sampler'"
    with pytest.raises(ph.InputError, match=message):
        function(build_two_site_counts(), **{"n_states": 2} | options)


def test_log_likelihood_rejects_counts_incompatible_with_fit():
    fit = ph.fit(build_two_site_counts(), 1, trend=True, series_levels=True, draws=5)
    for new_table, message in [
        (TABLE.replace({"sky": {"fog": "hail"}}), '"hail", which the fit never saw'),
        (TABLE.replace({"site": {"south": "east"}}), 'no level for the series "east"'),
        (TABLE.assign(month=TABLE.index), "not timed like those of the fit"),
    ]:
        with pytest.raises(ph.InputError, match=message):
            ph.log_likelihood(build_two_site_counts(new_table), fit)


@pytest.mark.parametrize("function", [ph.smooth_states, ph.viterbi, ph.log_likelihood])
def test_change_point_model_rejects_fewer_counts_than_segments(function):
    with pytest.raises(ph.InputError, match="cannot hold 3 stretches"):
        function([4, 2], ph.Model([1, 5, 2], chain="changes"))


def test_input_error_traceback_in_ipython_has_only_line_and_message(capsys, tmp_path):
    shell = InteractiveShell(ipython_dir=str(tmp_path), user_ns={"ph": ph})
    shell.run_cell("counts = [1, 2]\nph.fit(counts, 0)", store_history=True)
    line, message = capsys.readouterr().out.strip().splitlines()
    assert "ph.fit(counts, 0)" in line and "The number of states is 0" in message
