"""The explorer's panel that fits a model to an example or an upload."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib import pyplot as plt
from panels import get_banner_class, get_text, run_displayed_code, set_controls

import phmm_helpers as ph
from poisson_hmm.widgets import fit_summary, fitting
from poisson_hmm.widgets.panel import execute_code
from poisson_hmm.widgets.upload import MAX_UPLOAD_BYTES, Upload

TWO_COLUMN_CSV = "a,b\n" + "".join(f"{i % 7},{i * i % 5}\n" for i in range(40))


def upload_text(panel, name, text):
    return set_controls(panel, upload=Upload(name, len(text), text.encode()))


def get_episode_rows(panel):
    rows = BeautifulSoup(panel.table.value, "html.parser").select(".phmm-episodes tr")
    return [[cell.text for cell in row] for row in rows]


@pytest.fixture
def panel():
    return set_controls(ph.widgets.fit_panel(), draws=100)


def test_default_panel_shows_converged_lamb_fit():
    open_figures = plt.get_fignums()
    panel = ph.widgets.fit_panel()
    assert "K = 2 converged" in get_text(panel.message)
    assert ph.words.format_number(np.median(panel.results["fit"].rates[..., 1])) in get_text(
        panel.table
    )
    assert f"movements per {panel.results['counts'].step.unit}" in get_text(panel.table)
    assert plt.get_fignums() == open_figures


@pytest.mark.parametrize(
    "values", [{"n_states": 2}, {"n_states": 3}, {"n_states": 2, "sampler": "single-site"}]
)
def test_paper_prior_converges_with_default_settings(values):
    assert (
        get_banner_class(set_controls(ph.widgets.fit_panel(), prior="paper", **values))
        == "phmm-success"
    )


def test_banner_warns_when_converged_fit_fails_checks():
    panel = set_controls(ph.widgets.fit_panel(), n_states=1)
    assert panel.results["fit"].converged
    assert get_banner_class(panel) == "phmm-warning"
    assert "does NOT fit" in get_text(panel.message) and "vary more" in get_text(panel.message)
    assert not get_episode_rows(panel)


def test_episode_table_lists_dates_and_truncates(panel, monkeypatch):
    months = pd.period_range("2001-01", periods=36, freq="M")
    cases = [1] * 12 + [40] * 5 + [2] * 19
    upload_text(panel, "m.csv", pd.DataFrame({"month": months, "cases": cases}).to_csv(index=False))
    assert [row[:4] for row in get_episode_rows(panel)] == [
        ["state", "from", "to", "length in months"],
        ["■ 1", "2001-01", "2001-12", "12"],
        ["■ 2", "2002-01", "2002-05", "5"],
        ["■ 1", "2002-06", "2003-12", "19"],
    ]
    monkeypatch.setattr(fit_summary, "MAX_EPISODES", 2)
    assert "3 episodes, of which these are the first 2" in get_text(
        set_controls(panel, seed=1).table
    )
    assert len(get_episode_rows(panel)) == 3


def test_exposure_menu_disables_exposure(panel):
    rows = "".join(f"{1990 + i},{i % 7},{1000 + i}\n" for i in range(30))
    upload_text(panel, "town.csv", f"year,cases,population\n{rows}")
    assert "cases per 1,000 population" in get_text(panel.table)
    upload_text(panel, "town.csv", f"year,cases,population\n{rows}2020,3,-5\n")
    assert get_banner_class(panel) == "phmm-error" and not panel.results
    set_controls(panel, exposure=False)
    assert "cases per year" in get_text(panel.table)
    assert run_displayed_code(panel)["fit"].counts.exposure is None


INCREASING_CSV = "cases\n" + "".join(f"{i * i}\n" for i in range(1, 11))
SPARSE_CSV = "year,cases\n2001,1\n2002,2\n2004,1\n2007,3\n2008,1\n"
EVENT_LOG_CSV = "when\n2020-03-01 09:10\n2020-03-01 17:45\n2020-03-03 08:00\n2020-03-04 12:30\n"


@pytest.mark.parametrize(
    ("text", "remedy", "choices", "expected_counts"),
    [
        (INCREASING_CSV, '"yes" in the "cumulative" menu', {"cumulative": True}, range(1, 20, 2)),
        (
            INCREASING_CSV,
            '"no" in the "cumulative" menu',
            {"cumulative": False},
            np.arange(1, 11) ** 2,
        ),
        (SPARSE_CSV, '"zero" in the "absent" menu', {"absent": "zero"}, [1, 2, 0, 1, 0, 0, 3, 1]),
        (EVENT_LOG_CSV, '"yes" in the "events" menu', {"events": True, "per": "day"}, [2, 0, 1, 1]),
    ],
    ids=["totals", "counts", "absent", "log"],
)
@pytest.mark.slow
def test_menu_named_in_message_resolves_ambiguous_input(
    panel, text, remedy, choices, expected_counts
):
    assert remedy in get_text(upload_text(panel, "file.csv", text).message)
    assert run_displayed_code(set_controls(panel, **choices))["counts"].values.tolist() == list(
        expected_counts
    )


def test_repeated_upload_is_reread_and_preserves_earlier_copy(panel):
    first_code = upload_text(panel, "a.csv", "cases\n1\n0\n4\n").code
    upload_text(set_controls(panel, data="earthquakes"), "a.csv", "cases\n1\n0\n4\n")
    assert panel.results["counts"].values.tolist() == [1, 0, 4]
    assert upload_text(panel, "a.csv", "cases\n2\n5\n").results["counts"].values.tolist() == [2, 5]
    assert execute_code(first_code.split("prior =")[0], {})["counts"].values.tolist() == [1, 0, 4]


def test_banner_shows_error_until_fit_converges(panel):
    assert "NOT converged" in get_text(panel.message)
    assert get_banner_class(panel) == "phmm-error"
    assert get_banner_class(set_controls(panel, draws=fitting.UNTIL_CONVERGED)) == "phmm-success"
    run_displayed_code(panel)


@pytest.mark.parametrize(
    "values",
    [
        {"n_states": 1},
        {"n_states": 3, "prior": "paper", "sampler": "single-site"},
        {"data": "seatbelts", "n_states": 6, "shape": 0.1, "leave": 0.1, "seed": 3},
    ],
)
@pytest.mark.slow
def test_displayed_code_reproduces_fit(panel, values):
    set_controls(panel, **values)
    pd.testing.assert_frame_equal(run_displayed_code(panel)["summary"], panel.results["summary"])


def test_prior_and_sampler_controls_are_passed_to_fit(panel):
    default_mean = 1 / panel.results["prior"].gamma_rate[0]
    set_controls(panel, shape=4, mean_rate=2, stay=16, leave=0.5, sampler="single-site", seed=7)
    fit = panel.results["fit"]
    assert fit.prior.gamma_shape.tolist() == [4, 4]
    assert 4 / fit.prior.gamma_rate[0] == pytest.approx(2 * default_mean, rel=1e-3)
    assert fit.prior.concentration.tolist() == [[16, 0.5], [0.5, 16]]
    assert (fit.settings.sampler, fit.settings.seed, fit.n_draws) == ("single-site", 7, 100)


@pytest.mark.parametrize(
    ("set_invalid_input", "message"),
    [
        (lambda panel: set_controls(panel, prior="paper", n_states=4), "no prior for 4 states"),
        (lambda panel: set_controls(panel, data="upload"), "no file yet"),
        (lambda panel: set_controls(panel, period="9,6"), 'The season is "9,6"'),
        (lambda panel: set_controls(panel, period="inf"), 'The season is "inf"'),
        (lambda panel: set_controls(panel, period="500"), "from 2 to 120"),
        (lambda panel: upload_text(panel, "bad.csv", "cases\n1\n-2\n3\n"), "bad.csv, row 3"),
        (lambda panel: upload_text(panel, "empty.csv", ""), "empty.csv"),
        (lambda panel: upload_text(panel, "two.csv", TWO_COLUMN_CSV), 'with the "count" menu'),
        (
            lambda panel: set_controls(panel, upload=Upload("big.csv", MAX_UPLOAD_BYTES + 1, None)),
            "10.1 MB",
        ),
        (lambda panel: set_controls(panel, upload=Upload("open.csv", 5, None)), "could not read"),
    ],
)
@pytest.mark.slow
def test_invalid_input_hides_results_until_corrected(panel, set_invalid_input, message):
    set_invalid_input(panel)
    assert message in get_text(panel.message)
    assert panel.image.layout.display == panel.table.layout.display == "none"
    assert (panel.code, panel.results) == ("", {})
    set_controls(panel, data="earthquakes", prior="default", period="")
    assert panel.image.layout.display is None
    assert "earthquakes" in panel.code


def test_panel_reads_long_table_with_where_and_several_series_columns(panel):
    rows = (
        f"{t},{a},{b},{c},{t % 2}\n" for t in (1, 2, 3) for a in "NS" for b in "fm" for c in "xy"
    )
    upload_text(panel, "long.csv", "day,region,sex,kind,n\n" + "".join(rows))
    set_controls(panel, series="region,sex", where="kind=x; region=N")
    assert panel.results["counts"].labels == ("N, f", "N, m")


def test_new_upload_resets_column_selection(panel):
    set_controls(upload_text(panel, "two.csv", TWO_COLUMN_CSV), count="b")
    assert panel.results["counts"].names.count == "b"
    upload_text(panel, "one.csv", "cases\n1\n0\n4\n2\n")
    assert panel.results["counts"].values.tolist() == [1, 0, 4, 2]


@pytest.mark.parametrize(
    "text", ["n\n0\n0\n0\n0\n", "n\n3\n", "n\n1\nNA\n7\n", "n\n900000000000\n900000000001\n"]
)
def test_panel_fits_degenerate_series(panel, text):
    assert "ph.fit(" in upload_text(panel, "odd.csv", text).code


@pytest.mark.parametrize("n_series", [1, 2])
def test_panel_escapes_user_text(panel, n_series):
    name, column = "it's $x$ & {0}.csv", r"<script>$\bad$')"
    labels = ["<b>", r"$\worse$"][:n_series]
    text = f"site,{column},other\n"
    text += "".join(f"{label},{i % 7},{i % 3}\n" for label in labels for i in range(30))
    upload_text(panel, name, text)
    assert column in get_text(panel.message)
    html = panel.message.value
    set_controls(panel, count=column, series="site")
    assert name in get_text(panel.table)
    html += panel.message.value + panel.table.value + panel.code_listing.value
    assert not BeautifulSoup(html, "html.parser").find(["script", "b"])
    pd.testing.assert_frame_equal(run_displayed_code(panel)["summary"], panel.results["summary"])


def test_long_series_is_capped_in_sweeps_or_rejected(panel, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_CHAIN_COST", 100_000)
    for draws in 4000, fitting.UNTIL_CONVERGED:
        assert set_controls(panel, draws=draws).results["fit"].n_sweeps < 200
        assert "was cut short" in get_text(panel.message)
    monkeypatch.setattr(fitting, "MAX_STEPS_GENERAL", 100)
    assert "takes up to 100 for any model but" in get_text(set_controls(panel, choose=True).message)
    assert set_controls(panel, choose=False).results
    monkeypatch.setattr(fitting, "MAX_STEPS_PLAIN", 200)
    assert "takes up to 200" in get_text(set_controls(panel, seed=1).message)


@pytest.mark.slow
def test_model_controls_are_passed_to_fit_and_override_paper_prior(panel):
    set_controls(panel, prior="paper", sampler="single-site", family="negative-binomial")
    set_controls(panel, data="seatbelts", chain="changes", period="12", trend=True)
    spec = run_displayed_code(panel)["fit"].spec
    assert (spec.family, spec.chain, spec.n_states) == ("negative-binomial", "changes", 2)
    assert spec.baseline.trend and [cycle.period for cycle in spec.baseline.cycles] == [12]
    assert "A cycle of 12 months" in get_text(panel.table)


def upload_step_series(panel):
    rates = np.repeat([40, 15], [60, 40])
    table = pd.DataFrame({"year": range(1901, 2001), "n": np.random.default_rng(0).poisson(rates)})
    return upload_text(panel, "step.csv", table.to_csv(index=False))


@pytest.mark.slow
def test_automatic_selection_explains_result_and_stops_on_manual_change(panel):
    set_controls(upload_step_series(panel), choose=True)
    spec = run_displayed_code(panel)["fit"].spec
    assert panel.controls["chain"].value == spec.chain == "structural"
    assert spec.kind == "changes" and "1961" in get_text(panel.table)
    assert panel.results["chosen"].recommendation.sentences[0] in get_text(panel.message)
    assert panel.controls["family"].layout.display == "none"
    assert panel.controls["n_states"].layout.display == "none"
    set_controls(panel, data="earthquakes")
    assert panel.controls["choose"].value and panel.results["fit"].spec.kind == "drift"
    set_controls(panel, chain="drift", trend=False)
    assert not panel.controls["choose"].value and "(chosen)" not in get_text(panel.message)
    assert panel.controls["family"].layout.display is None
    assert panel.results["fit"].name == "drifting level"


def test_selection_table_ranks_candidates_by_log_posterior(panel):
    table = set_controls(panel, data="coal", choose=True).results["chosen"].table
    _, *rows = BeautifulSoup(panel.message.value, "html.parser").select("tr")
    names, _, *columns = zip(*([cell.text for cell in row] for row in rows), strict=True)
    log_evidence, log_prior, deficits = np.array(columns, dtype=float)
    assert names[0] == f"{table.recommended.idxmax()} (chosen)"
    assert len(names) == table.candidate.sum() and log_prior.min() < 0
    assert list(deficits) == sorted(deficits)
    scores = log_evidence + log_prior
    np.testing.assert_allclose(deficits, scores[0] - scores, atol=0.25)  # five rounded values


@pytest.mark.slow
def test_structural_chain_ignores_family_and_obeys_visible_controls(panel):
    set_controls(panel, family="zero-inflated", data="seatbelts", chain="structural")
    spec = panel.results["fit"].spec
    assert spec.structure and not spec.baseline.cycles and not spec.baseline.trend
    spec = run_displayed_code(set_controls(panel, period="12", trend=True))["fit"].spec
    assert spec.baseline.trend and [cycle.period for cycle in spec.baseline.cycles] == [12]


@pytest.mark.slow
def test_series_levels_resets_for_single_series(panel):
    rows = [f"{site},{rate + i % 3}\n" for site, rate in [("a", 3), ("b", 60)] for i in range(40)]
    set_controls(upload_text(panel, "sites.csv", "site,cases\n" + "".join(rows)), choose=True)
    assert panel.controls["series_levels"].value
    set_controls(panel, choose=False, chain="structural")
    assert panel.results["fit"].spec.structure.has_series_levels
    assert (
        set_controls(panel, data="coal", chain="markov", family="poisson")
        .results["fit"]
        .spec.is_plain
    )
