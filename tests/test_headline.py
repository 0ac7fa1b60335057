"""Reported estimates against known values, and the headlines and key points that quote them."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from scipy import stats

import phmm_helpers as ph
from poisson_hmm.analysis import status
from poisson_hmm.data.counts import Names
from poisson_hmm.messages import recommendation
from poisson_hmm.messages.words import format_time_phrase, get_rate_unit
from poisson_hmm.model.spec import MODEL_KINDS
from poisson_hmm.text import baseline, events, level
from poisson_hmm.text.answer import build_key_points
from poisson_hmm.text.cautions import build_critical_cautions, build_intervention_cautions
from poisson_hmm.text.findings import build_findings

pytestmark = pytest.mark.filterwarnings(
    "ignore::poisson_hmm.inference.diagnostics.ConvergenceWarning"
)
WEEKS = pd.date_range("2020-01-06", periods=200, freq="7D")
CASES = Names(count="cases")


def draw_poisson(means):
    return np.random.default_rng(0).poisson(means)


def make_weekly_counts(values):
    return ph.Counts(values, time=WEEKS[: len(values)], names=CASES)


def make_means(mean, factor, first, stop):
    """Return weekly means of `mean`, multiplied by `factor` in rows `first` to `stop` - 1."""
    means = np.full(len(WEEKS), float(mean))
    means[first:stop] *= factor
    return means


@pytest.fixture(scope="module")
def outbreak_fit():
    return ph.fit(make_weekly_counts(draw_poisson(make_means(10, 6, 95, 99))), 2)


def test_every_model_kind_has_display_name():
    assert set(MODEL_KINDS) == set(recommendation.KIND_DISPLAY_NAMES)


def test_usual_range_matches_exact_predictive_distribution():
    fit = ph.fit(make_weekly_counts(draw_poisson(np.full(200, 40))), 1)
    shape, rate = fit.prior.gamma_shape[0] + fit.counts.values.sum(), fit.prior.gamma_rate[0] + 200
    row = fit.expected().iloc[0]
    assert row.usual == pytest.approx(shape / rate, rel=0.002)
    assert [row.low, row.high] == [*stats.nbinom(shape, rate / (1 + rate)).ppf([0.025, 0.975])]
    assert fit.departures().empty
    assert ph.headline(fit) == f"Cases held steady at about {row.usual:.0f} a week."


def test_departures_report_outbreak_dates_and_excess(outbreak_fit):
    values, (row,) = outbreak_fit.counts.values, outbreak_fit.departures().itertuples()
    usual = 4 * np.delete(values, range(95, 99)).mean()
    assert (row.start, row.end, row.observed) == (WEEKS[95], WEEKS[98], values[95:99].sum())
    assert row.usual == pytest.approx(usual, rel=0.01)
    exact = row.observed - stats.poisson(usual).ppf([0.975, 0.025])
    assert [row.excess_low, row.excess_high] == pytest.approx(exact, abs=2)
    assert outbreak_fit.expected().fitted[96] == pytest.approx(row.observed / 4, rel=0.05)
    assert ph.headline(outbreak_fit) == (
        f"Cases ran at {row.ratio:.1f} times the usual level from 1 to 22 November 2021 "
        f"(about {round(row.excess, -1):.0f} more than expected)."
    )


def test_departures_include_unmodelled_burst():
    fit = ph.fit(make_weekly_counts(draw_poisson(make_means(10, 3, 50, 53))), 1)
    assert fit.departures()[["start", "end"]].to_numpy().tolist() == [[WEEKS[50], WEEKS[52]]]
    assert ph.headline(fit).startswith("Cases ran at")


def test_departure_ends_at_last_observed_count():
    values = draw_poisson(make_means(10, 6, 190, 200)).astype(float)
    values[197:] = np.nan
    fit = ph.fit(make_weekly_counts(values), 2)
    assert fit.departures().end.tolist() == [WEEKS[196]]
    assert status.build_status_table(fit).state.tolist() == ["raised"]


@pytest.mark.parametrize(
    ("last_count", "ending", "caveat"),
    [
        (400, "(about 300 more than expected).", "too soon to tell whether this will last."),
        (20, "may be incomplete.", "give `incomplete="),
    ],
)
def test_text_qualifies_extreme_last_count(last_count, ending, caveat):
    fit = fit_structural(np.append(draw_poisson(np.full(80, 100)), last_count))
    assert ph.headline(fit).endswith(ending)
    assert caveat in build_key_points(fit, None, None)["Now"]


def test_forecast_total_variance_includes_serial_covariance():
    rates, transition, horizon = np.array([2.0, 20.0]), np.array([[0.9, 0.1], [0.1, 0.9]]), 10
    forecast = ph.forecast(ph.Model(rates, transition, [0.5, 0.5]), horizon, counts=[20, 22])
    probabilities = [np.linalg.matrix_power(transition, h)[1] for h in range(1, horizon + 1)]
    mean = sum(probabilities) @ rates
    products = sum(
        (probabilities[min(i, j)] * rates) @ np.linalg.matrix_power(transition, abs(i - j)) @ rates
        for i in range(horizon)
        for j in range(horizon)
    )
    total = forecast.total()
    assert total.mean == pytest.approx(mean)
    assert total.draws.var() == pytest.approx(mean + products - mean**2, rel=0.05)
    assert total.draws.var() > 3 * forecast.distribution.variance.sum()


def test_shared_outbreak_is_one_event_and_raised_series_sorts_first():
    means = [make_means(5, 8, 95, 99)] * 4 + [make_means(5, 1, 0, 0), make_means(5, 8, 197, 200)]
    series = np.repeat(list("ABCDEF"), len(WEEKS))
    counts = ph.Counts(draw_poisson(np.ravel(means)), np.tile(WEEKS, 6), series=series, names=CASES)
    fit = ph.fit(counts, 2)
    assert len(fit.departures()) == 5
    assert re.match(r"Cases have run at \S+ times the usual level in F since", ph.headline(fit))
    others = build_key_points(fit, None, None)["Other departures"]
    assert "from 1 to 22 November 2021 in 4 of the 6 series" in others and " F " not in others
    assert (
        events.find_largest_events(fit, 1)[0].observed
        == counts.values.reshape(6, -1)[:4, 95:99].sum()
    )
    table = status.build_status_table(fit)
    assert (table.series[0], table.state[0], table.since[0]) == ("F", "raised", WEEKS[197])
    assert build_key_points(fit, None, None)["Now"].startswith("The level is raised in F (")
    past_fit = ph.fit(counts.truncate_before(190), 2)
    band = ph.plot.answer(past_fit).axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert [band.min(), band.max()] == pytest.approx(stats.poisson(20).ppf([0.025, 0.975]), abs=1)


def test_headline_formats_change_and_trend_as_percentages():
    coal = ph.fit(ph.example("coal"), 2, chain="changes")
    assert ph.headline(coal).endswith("fell by 70% around 1892.")
    growing = ph.fit(
        make_weekly_counts(draw_poisson(1e4 * 1.2 ** (np.arange(200) / 52.18))), 1, trend=True
    )
    assert ph.headline(growing) == "Cases rose gradually, by 20% each year."


def test_headline_reports_wave_peaks():
    bumps = sum(np.exp(-(((np.arange(200) - peak) / 8) ** 2)) for peak in (40, 140))
    fit = fit_short_run(make_weekly_counts(draw_poisson(300 * np.exp(3 * bumps))), chain="drift")
    assert "waves, which peaked highest in October 2020" in ph.headline(fit)
    assert "September 2022" in ph.headline(fit)
    waves = level.find_waves(fit, level.build_level_table(fit))
    assert waves.height.tolist() == pytest.approx([300 * np.exp(3)] * 2, rel=0.05)


def test_spike_is_a_departure_with_a_caution():
    values = draw_poisson(np.full(200, 10))
    values[70] = 9999
    selection = ph.select(make_weekly_counts(values), period=False, thorough=False)
    assert "in the week of 10 May 2021 (about 10,000 more" in ph.headline(selection.best)
    assert ph.tables.format_departures(selection.best).Observed.tolist() == ["9,999"]
    assert "9,999" in " ".join(build_critical_cautions(selection, None))
    assert ph.plot.answer(selection.best).axes[0].get_ylim()[1] < 50

    def format_cautions(missed_rows):
        table = pd.DataFrame({"covered": ~np.isin(range(100), missed_rows)})
        backtest = SimpleNamespace(
            table=table,
            counts=selection.best.counts,
            coverage=table.covered.mean(),
            gain=0,
            gain_error=1,
        )
        return " ".join(build_critical_cautions(selection, backtest))

    assert "held only" not in format_cautions(range(9))
    assert "1 week ahead, and the 95% ranges held only 80%. Expect" in format_cautions(
        range(0, 100, 5)
    )


def test_final_state_with_rate_fixed_at_zero_is_not_called_incomplete():
    values = draw_poisson(np.tile([20] * 17 + [0] * 3, 5))
    fit = ph.fit(make_weekly_counts(values), 2, fixed={"rates": [0, None]})
    assert status.build_status_table(fit).state.tolist() == ["low"]
    assert "incomplete" not in f"{ph.headline(fit)} {build_key_points(fit, None, None)}"


@pytest.mark.parametrize(
    ("step", "first", "last", "expected"),
    [
        ("D", 0, 0, "on 30 December 2021"),
        ("D", 0, 3, "from 30 December 2021 to 2 January 2022"),
        ("D", 2, 5, "from 1 to 4 January 2022"),
        ("D", 2, 33, "from 1 January to 1 February 2022"),
        ("7D", 0, 0, "in the week of 30 December 2021"),
        ("h", 2, 2, "at 02:00 on 30 December 2021"),
        ("h", 2, 5, "from 02:00 to 05:00 on 30 December 2021"),
        ("h", 22, 25, "from 22:00 on 30 December to 01:00 on 31 December 2021"),
        ("MS", 0, 2, "from January to March 2022"),
    ],
)
def test_time_phrase_uses_long_form_dates(step, first, last, expected):
    counts = ph.Counts(np.ones(40), pd.date_range("2021-12-30", periods=40, freq=step))
    assert format_time_phrase(counts, counts.index[first], counts.index[last]) == expected


@pytest.mark.parametrize(("name", "end"), [("population", " a week"), ("person-years", "")])
def test_rate_unit_includes_time_only_for_population_exposure(name, end):
    counts = ph.Counts([2, 4], WEEKS[:2], [1e5, 1e5], names=Names("cases", exposure=name))
    assert get_rate_unit(counts) == (1e5, f"cases per 100,000 {name}{end}")


def draw_noisy_weekly_counts(means, noise):
    rng = np.random.default_rng(0)
    return make_weekly_counts(rng.poisson(means * rng.gamma(noise**-2, noise**2, len(means))))


def fit_short_run(counts, *states, **options):
    return ph.fit(counts, *states, chains=2, draws=100, **options)


@pytest.mark.parametrize(
    ("means", "start"),
    [
        (np.linspace(10, 300, 200), "Cases rose gradually, by a factor of"),
        (100 * np.exp(-np.maximum(np.arange(200) - 110, 0) / 50), "Cases fell gradually, by 8"),
    ],
)
def test_trend_curvature_is_not_a_wave(means, start):
    fit = fit_short_run(draw_noisy_weekly_counts(means, 0.05), chain="drift", trend=True)
    assert ph.headline(fit).startswith(start)
    assert ", and " not in ph.headline(fit)


def test_headline_reports_trend_and_wave():
    steps = np.arange(200)
    means = 50 * np.exp(steps / 100 + 1.2 * np.exp(-(((steps - 80) / 6) ** 2)))
    text = ph.headline(
        fit_short_run(make_weekly_counts(draw_poisson(means)), chain="drift", trend=True)
    )
    assert "rose gradually" in text and "a wave that peaked in July 2021" in text


def test_headline_reports_trend_and_change_point():
    means = make_means(100, 0.7, 105, 200) * 1.5 ** (np.arange(200) / 52.18)
    text = ph.headline(
        fit_short_run(make_weekly_counts(draw_poisson(100 * means)), 2, chain="changes", trend=True)
    )
    assert text.startswith("Cases rose gradually, by 50% each year, and fell by 30%")


def test_mixture_headline_reports_largest_departure():
    values = draw_poisson(np.full(200, 5000))
    values[[30, 100, 170]] = 49_000, 50_000, 49_500
    text = ph.headline(fit_short_run(make_weekly_counts(values), 2, chain="independent"))
    assert "ran at 10 times the usual level in the week of 6 December 2021" in text


def test_headline_puts_ongoing_outbreak_before_larger_past_one():
    means = make_means(10, 6, 197, 200) * make_means(1, 6, 50, 60)
    text = ph.headline(fit_short_run(make_weekly_counts(draw_poisson(means)), 2))
    assert re.match(r"Cases have run at \S+ times the usual level since 16 October 2023", text)
    assert text.count(". ") == 0 and len(text.split()) <= 30


def test_small_raised_series_comes_first_in_text_plots_and_forecast_table():
    means = np.outer([2000, *[30] * 12, 8], np.ones(60))
    means[0, 10:18] *= 3
    means[-1, -3:] *= 5
    labels = np.repeat([f"site {i:02}" for i in range(14)], 60)
    counts = ph.Counts(draw_poisson(means.ravel()), np.tile(WEEKS[:60], 14), series=labels)
    fit = fit_short_run(counts, 2, series_levels=True)
    forecast = ph.forecast(fit, 2)
    assert "usual level in site 13 since" in ph.headline(fit)
    for figure in ph.plot.answer(fit), ph.plot.fitted(fit), ph.plot.forecast(forecast):
        assert figure.axes[0].get_title("left") == "site 13"
    assert ph.tables.forecast(forecast).Series.iloc[0] == "site 13"


def test_headline_reports_covariate_effects():
    promotion, rain, heat = np.random.default_rng(1).random((3, 200))
    covariates = {"promotion": 1 * (promotion > 0.5), "rain": 1 * (rain > 0.5), "heat": 30 * heat}
    means = 1e5 * 1.4 ** covariates["promotion"] * 0.6 ** covariates["rain"] * 1.1 ** (3 * heat)
    counts = ph.Counts(draw_poisson(means), WEEKS, covariates=covariates, names=CASES)
    assert ph.headline(fit_short_run(counts, 1)).startswith(
        "Cases were 40% lower with rain, 40% higher with promotion and 10% higher for each 10 more"
    )


def test_fast_trend_is_reported_as_doubling_time():
    days = pd.date_range(WEEKS[0], periods=45)
    counts = ph.Counts(draw_poisson(100 * 2 ** (np.arange(45) / 5)), days, names=CASES)
    fit = fit_short_run(counts, 1, trend=True)
    assert ph.headline(fit) == "Cases rose steadily, doubling about every 5 days."
    assert build_findings(fit, None)["Baseline"] == "The trend is doubling about every 5 days."


def test_usual_count_equals_reported_usual_rate():
    fit = ph.fit(ph.example("fetal_lamb"), 3)
    rate = fit.levels().rate.iloc[fit.usual.state[0]]
    assert fit.expected().usual[0] == pytest.approx(rate, rel=0.05)


def test_shared_intervention_points_to_controls():
    means = np.append(make_means(400, 0.5, 100, 200), make_means(400, 1, 0, 0))
    counts = ph.Counts(draw_poisson(means), np.tile(WEEKS, 2), series=np.repeat(["A", "B"], 200))
    fit = fit_short_run(counts, 1, interventions="2021-12-06")
    assert "`controls=`" in build_intervention_cautions(fit)[0]
    assert "taking both series together" in baseline.describe_interventions(fit)[0]


def test_text_reports_drop_to_zero():
    fit = fit_short_run(
        make_weekly_counts(draw_poisson(make_means(30, 0, 150, 200))), 2, chain="changes"
    )
    assert (
        ph.headline(fit) == "Cases fell to zero in the week of 21 November 2022, and stayed there."
    )
    assert build_key_points(fit, None, None)["Now"].endswith("as is usual.")
    assert build_findings(fit, None)["Changes"].startswith("The level fell to zero")
    assert ph.tables.episodes(fit).State.tolist() == ["1: first", "2: lower"]


def test_steady_headline_reports_cycle_amplitude_and_peak():
    means = 5000 * 3 ** np.cos(2 * np.pi * (np.arange(200) - 1) / 52.18)
    fit = fit_short_run(make_weekly_counts(draw_poisson(means)), 1, period=52.18)
    assert ph.headline(fit).endswith("that peaks in January at 9 times its low point.")


def test_ended_series_is_not_reported_as_raised():
    means = np.append(make_means(10, 6, 95, 100)[:100], make_means(10, 1, 0, 0))
    time, series = WEEKS[:100].append(WEEKS), ["A"] * 100 + ["B"] * 200
    fit = fit_short_run(ph.Counts(draw_poisson(means), time, series=series), 2)
    forecast = ph.forecast(fit, 4)
    paragraphs = build_key_points(fit, forecast, forecast.total())
    assert paragraphs["Now"] == "The level is as usual in B. The counts ended earlier in A."
    assert paragraphs["Next"].startswith("Over the 4 weeks after each series' last count")
    assert "raised" not in ph.headline(fit)


def test_trough_is_reported_without_adjacent_plateaus():
    means = 200 * (1 - 0.7 * np.exp(-0.5 * ((np.arange(200) - 101) / 15) ** 2))
    fit = fit_short_run(draw_noisy_weekly_counts(means, 0.05), chain="drift")
    text = ph.headline(fit)
    assert text.startswith("Cases had a dip that was lowest in")
    assert float(re.search(r"2021, at about (\d+)", text)[1]) == pytest.approx(60, abs=25)
    assert "wave" not in text and "raised" not in text
    lines = {line.get_label(): line for line in ph.plot.answer(fit).axes[0].lines}
    assert lines["dip"].get_xdata() == pytest.approx([date2num(WEEKS[101])], abs=5 * 7)
    assert "wave" not in lines


def test_intervention_appears_in_headline_and_plot():
    fit = fit_short_run(
        make_weekly_counts(draw_poisson(make_means(1e4, 0.5, 100, 200))),
        1,
        interventions=["2021-12-06"],
    )
    assert ph.headline(fit).startswith("Cases fell by 50% at the intervention of 2021-12-06")
    lines = {line.get_label(): line for line in ph.plot.answer(fit).axes[0].lines}
    assert lines["intervention"].get_xdata()[0] == date2num(WEEKS[100])


def test_headline_omits_ratio_for_zero_level():
    start = fit_short_run(
        make_weekly_counts(draw_poisson(make_means(40, 0, 0, 100))), 2, chain="changes"
    )
    assert ph.headline(start) == "Cases rose from zero in the week of 6 December 2021."
    outage = fit_short_run(make_weekly_counts(draw_poisson(make_means(40, 0, 95, 99))), 2)
    assert ph.headline(outage).startswith("Cases ran at zero from 1 to 22 November 2021")


def test_multi_series_drift_reports_wave_of_the_sum():
    means = np.tile(50 + 400 * np.exp(-(((np.arange(200) - 190) / 10) ** 2)), 2)
    counts = ph.Counts(draw_poisson(means), np.tile(WEEKS, 2), series=np.repeat(["A", "B"], 200))
    fit = fit_short_run(counts, chain="drift")
    assert "wave that peaked in August 2023" in ph.headline(fit)
    assert level.build_level_table(fit).full.max() == pytest.approx(900, rel=0.05)
    _, labels = ph.plot.answer(fit).axes[0].get_legend_handles_labels()
    assert "wave" in labels and "dip" not in labels


@pytest.mark.parametrize("before", [50, 100])
def test_change_in_last_counts_is_reported_as_provisional(before):
    means = np.repeat([before, 50, 150], [100, 98, 2])
    fit = fit_short_run(make_weekly_counts(draw_poisson(means)), len(set(means)), chain="changes")
    assert ph.headline(fit).startswith("Cases have run at")
    assert "too soon to tell" in build_key_points(fit, None, None)["Now"]


def fit_structural(values, frequency="7D"):
    times = pd.date_range(WEEKS[0], periods=len(values), freq=frequency)
    return fit_short_run(ph.Counts(values, times, names=CASES), chain="structural")


@pytest.mark.parametrize(
    ("outbreak_factor", "first", "second"),
    [(4, "ran at", "Changes"), (1.35, "fell by", "Departures")],
)
def test_headline_orders_change_and_departure_by_size(outbreak_factor, first, second):
    means = make_means(2000, 0.5, 120, 200) * make_means(1, outbreak_factor, 40, 44)
    fit = fit_structural(draw_poisson(means))
    assert ph.headline(fit).startswith(f"Cases {first}")
    text = ph.headline(fit) + build_key_points(fit, None, None)[second]
    assert "from 12 October to 2 November 2020" in text and "25 April 2022" in text


@pytest.mark.parametrize(
    ("n_zeros", "pattern"),
    [(40, "fell to zero .* stayed there"), (3, "have been zero since .* may be incomplete")],
)
def test_headline_reports_final_zeros(n_zeros, pattern):
    text = ph.headline(fit_structural(draw_poisson(make_means(100, 0, 200 - n_zeros, 200))))
    assert re.fullmatch(rf"Cases {pattern}\.", text)


def test_headline_names_weekdays_of_step():
    means = np.tile([60.0] * 5 + [40] * 2, (40, 1))
    means[24:, 5:] = 0
    fit = fit_structural(draw_poisson(means.ravel()), "D")
    assert ph.headline(fit).startswith("Cases fell to zero on Saturdays and Sundays from")
    assert ph.tables.format_changes(fit).Days.tolist() == ["Saturday and Sunday"]


def test_headline_reports_doubling_time_of_final_growth():
    means = np.append(np.full(100, 10), 10 * 1.4 ** np.arange(1, 9))
    text = ph.headline(fit_structural(draw_poisson(means)))
    match = re.match(r"Cases grew over the last \d+ weeks, doubling about every (\S+) weeks", text)
    assert float(match[1]) == pytest.approx(np.log(2) / np.log(1.4), rel=0.25)


@pytest.mark.parametrize(("mean", "final_factor"), [(2, 1), (50, 1), (50, 4)])
def test_noise_and_steps_are_seldom_reported_as_growth(mean, final_factor):
    means = mean * np.repeat([1, final_factor], [30, 3])
    series = np.random.default_rng(0).poisson(means, (100, len(means)))
    tables = (pd.DataFrame({"adjusted": values}) for values in series)
    assert sum(level.find_final_growth(table) is not None for table in tables) <= 2


def test_headline_reports_earthquake_waves():
    text = ph.headline(fit_short_run(ph.example("earthquakes"), chain="structural"))
    assert text.startswith("Earthquakes came in waves") and re.search(r"in 19(4\d|50)", text)


def test_default_headline_reports_fall_in_coal_disasters():
    text = ph.headline(ph.select(ph.example("coal"), thorough=False).best)
    assert re.match(r"The counts fell by \d+% around 189\d", text)


def test_findings_describe_structural_fit_of_several_series():
    means = np.append(make_means(400, 0.5, 120, 200), make_means(100, 1, 0, 0))
    counts = ph.Counts(draw_poisson(means), np.tile(WEEKS, 2), series=np.repeat(["A", "B"], 200))
    fit = fit_short_run(counts, chain="structural")
    assert re.fullmatch(r"The counts fell by \d+% .* 25 April 2022 in A\.", ph.headline(fit))
    assert "Each series has its own level" in build_findings(fit, None)["Baseline"]
    assert set(ph.tables.episodes(fit).State) == {"1: first", "2: lower"}


def test_headline_describes_drift_fitted_to_one_count():
    assert "drifted up and down" in ph.headline(fit_short_run([3], chain="drift"))
