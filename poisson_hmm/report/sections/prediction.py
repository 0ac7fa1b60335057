"""Report sections on predictive checks and forecasts."""

from poisson_hmm import plots
from poisson_hmm.analysis.checks import Checks
from poisson_hmm.analysis.description import describe
from poisson_hmm.data.counts import Counts
from poisson_hmm.messages.words import the
from poisson_hmm.report import display as show
from poisson_hmm.report.sections.excerpts import format_panel_limit_note
from poisson_hmm.report.study import Study


def one_rate(counts: Counts) -> None:
    """Display the counts' dispersion and autocorrelation against a single Poisson rate."""
    show.text(
        "The simplest model for counts is a Poisson distribution with one rate. "
        f"[Figure](#overview) holds these counts against it. {' '.join(describe(counts).sentences)}"
    )
    show.figure(
        plots.overview(counts),
        "overview",
        "The counts against a single Poisson rate. (a) How often each count occurs, and how often "
        "one rate would produce it, on a square-root scale. (b) The correlation between counts a "
        "given distance apart. Independent counts would stay in the grey band 95% of the time.",
    )


def checks(result: Checks, model_name: str) -> None:
    """Display the posterior predictive checks and residuals in `result`."""
    n_passed, n_checks = result.table.passed.sum(), len(result.table)
    passed_phrase = "all" if n_passed == n_checks else f"{n_passed} of the"
    show.text(
        f"From {show.plain(the(model_name))} we simulated {len(result.replicated):,} new sets of "
        "counts, which know nothing of the real ones but the fitted parameters "
        "([Figure](#replicates)). We also "
        "placed each real count within its one-step forecast, on a scale where a correct model "
        "gives independent standard normal residuals ([Figure](#residuals)). The model passes "
        f"{passed_phrase} {n_checks} checks.\n\n" + show.format_bullets(result.sentences)
    )
    show.figure(
        plots.checks(result),
        "replicates",
        "Statistics of the simulated counts (grey) and of the real ones (line). A check "
        "fails, in red, if under 1% of the simulations are as extreme.",
    )
    show.figure(
        plots.residuals(result),
        "residuals",
        "The residuals. (a) Observed frequencies hung from the expected ones: in a good fit the "
        "bars end near zero. (b) Randomized quantile residuals, which should follow the line. "
        "(c) Their autocorrelation, which should mostly stay in the band.",
    )


def forecast(study: Study) -> None:
    """Display the forecast of the study's model, and its backtest result."""
    counts, prediction, backtest = study.counts, study.forecast, study.backtest
    too_short_text = "The series is too short to test forecasts on its own past."
    backtest_text = show.plain(repr(backtest)) if backtest else too_short_text
    forecast_text = show.plain(study.findings["Forecast"])
    if prediction is None:
        show.text(f"{forecast_text}\n\n{backtest_text}")
        return
    show.text(
        f"[Figure](#forecast) looks {counts.step.span(prediction.horizon)} ahead. "
        "It allows for doubt about the parameters, but assumes that the model goes on holding. "
        f"{forecast_text}\n\n{backtest_text}"
    )
    caption = "The forecast: its mean and central intervals, after the latest counts."
    show.figure(plots.forecast(prediction), "forecast", caption + format_panel_limit_note(counts))
