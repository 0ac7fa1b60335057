"""`Study`: the data and settings of one analysis, with lazily computed, cached results."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from poisson_hmm import paper
from poisson_hmm.analysis import backtesting
from poisson_hmm.analysis.checks import Checks, check_fit
from poisson_hmm.analysis.forecasting import (
    Forecast,
    Total,
    choose_horizon,
    forecast,
    validate_horizon,
)
from poisson_hmm.analysis.impact import Impact, estimate_impact
from poisson_hmm.analysis.selection import Selection, select
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.evidence import log_evidence
from poisson_hmm.inference.evidence_estimate import Evidence
from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.sampling import fit_without_warning
from poisson_hmm.io import example, read_counts
from poisson_hmm.io.files import add_transition_covariates
from poisson_hmm.limits import InputError, validate_integer, validate_n_states
from poisson_hmm.messages.words import get_rate_unit
from poisson_hmm.model.baseline import count_future_covariate_steps
from poisson_hmm.model.prior import Prior
from poisson_hmm.report.cache import ResultCache
from poisson_hmm.report.settings import parse_options, read_settings
from poisson_hmm.text.answer import build_key_points
from poisson_hmm.text.cautions import build_cautions
from poisson_hmm.text.findings import build_findings

# Enough to estimate the weight of the rarest label mode at K = 3 to within half a percent.
PAPER_DRAWS = 20_000
_PROVENANCE_PACKAGES = (
    "poisson-hmm",
    "numpy",
    "scipy",
    "pandas",
    "numba",
    "arviz-stats",
    "matplotlib",
    "seaborn",
    "papermill",
    "nbconvert",
    "typst",
)


class Study:
    """The analysis of `data`: a file, a DataFrame, `Counts`, or None for the paper's study.

    `columns` holds options of `read_counts`. `settings` is a TOML file or an equivalent mapping.
    `cache_directory` shares results between the processes of a build.
    """

    def __init__(
        self,
        data: str | PathLike[str] | Counts | pd.DataFrame | pd.Series | None = None,
        columns: Mapping[str, Any] | None = None,
        settings: str | PathLike[str] | Mapping[str, Any] | None = None,
        seed: int = 0,
        *,
        cache_directory: Path | None = None,
    ) -> None:
        self.columns, self.settings = dict(columns or {}), read_settings(settings)
        self.options, self.seed = (
            parse_options(self.settings),
            validate_integer(seed, "The seed", 0),
        )
        self.is_paper = data is None
        data = example("fetal_lamb") if data is None else data

        def read_data() -> Counts:
            return read_counts(data, **add_transition_covariates(self.columns, self.options.model))

        if isinstance(data, pd.DataFrame | pd.Series):
            data = read_data()
        # A build reads its file once. Its notebooks get the counts by the file's bare name, so
        # that they hold no path of the user's machine.
        source = data.checksum if isinstance(data, Counts) else Path(data).name
        cache = ResultCache(
            [self.is_paper, source, self.columns, self.settings, self.seed], cache_directory
        )
        self._get_or_compute = cache.get_or_compute
        #: Whether a report is being built, with its data files beside it.
        self.in_report = bool(cache.directory)
        self.counts: Counts = (
            data if isinstance(data, Counts) else self._get_or_compute("counts", read_data)
        )
        self.horizon = validate_horizon(
            choose_horizon(self.counts) if self.options.horizon is None else self.options.horizon,
            self.counts,
        )

    def changes_prior(self, *states: int) -> bool:
        """Return whether the settings change the prior for any number of states in `states`."""
        options = self.options
        return bool(options.shared_prior) or any(options.full_priors.get(k) for k in states)

    def prior_source(self, *states: int) -> str:
        """Return a phrase that names the origin of the prior for `states`: "the default prior"."""
        noun = "prior" if len(states) == 1 else "priors"
        if self.changes_prior(*states):
            return f"the {noun} in the settings"
        if self.is_paper and states == (1,):
            return "the paper's prior for its first state"
        is_published = self.is_paper and max(states) <= max(paper.PUBLISHED)
        return f"the paper's {noun}" if is_published else f"the default {noun}"

    def describe_priors(self) -> str:
        """Return sentences that describe the priors under which `selection` compares models."""
        options, unit = self.options, get_rate_unit(self.counts)
        sentences = [Prior.default(self.counts, 2, **options.shared_prior).describe(*unit)]
        if "mean_rate" not in options.shared_prior:
            sentences.append(
                "The rates' mean comes from the data: it is the rate at which the average "
                "event fell."
            )
        for k in sorted(options.full_priors.keys() & set(options.states)):
            description = options.build_prior(self.counts, k).describe(*unit)
            sentences += [f"The settings change this for K = {k}.", description]
        return " ".join(sentences)

    def prior(self, n_states: int) -> Prior:
        """Return the prior for `n_states`, with the settings applied."""
        return self._build_prior(self.counts, n_states)

    def _build_prior(self, counts: Counts, n_states: int) -> Prior:
        """Return the paper's prior if it applies, else the default, with the settings applied."""
        has_paper_prior = self.is_paper and n_states <= max(paper.PUBLISHED)
        base = Prior.paper(n_states) if has_paper_prior else None
        return self.options.build_prior(counts, n_states, base)

    @property
    def sampling(self) -> dict[str, Any]:
        """The sampler options that are passed to `fit`."""
        return ({"draws": PAPER_DRAWS} if self.is_paper else {}) | self.options.sampling

    def fit(self, n_states: int) -> Fit:
        """Return the plain Poisson fit, run to convergence unless the settings fix its length."""
        n_states = validate_n_states(n_states)

        def compute_fit() -> Fit:
            """Return the selection's plain fit with `n_states` if it has one, or else a new fit."""
            if selected_fit := self._find_selected_plain_fit(n_states):
                return selected_fit
            counts, prior = self.counts.without_covariates(), self.prior(n_states)
            fit = fit_without_warning(counts, n_states, prior, seed=self.seed, **self.sampling)
            _ = fit.diagnostics  # evaluate now, so that they are cached with the fit
            return fit

        return self._get_or_compute(f"fit {n_states}", compute_fit)

    def _find_selected_plain_fit(self, n_states: int) -> Fit | None:
        """Return the plain fit with `n_states` from `selection`, if it converged or is the best."""
        if self.is_paper:  # the paper's priors differ from those of the selection
            return None
        for fit in self.selection.models.values():
            is_match = fit.spec.is_conjugate and fit.n_states == n_states
            if is_match and (fit.converged or fit is self.selection.best):
                return fit
        return None

    def evidence(self, n_states: int) -> Evidence:
        """Return the log evidence estimate of the plain fit with `n_states`."""
        return self._get_or_compute(
            f"evidence {n_states}", lambda: log_evidence(self.fit(n_states), self.seed)
        )

    @property
    def selection(self) -> Selection:
        """The model selection, under the default prior as modified by the settings."""
        options = self.options

        def compute_selection() -> Selection:
            select_options = options.model | options.sampling
            selection = select(
                self.counts,
                options.states,
                prior=options.build_prior,
                seed=self.seed,
                **select_options,
            )
            if self.in_report and not self.is_paper:
                # Evaluate these now, so that they are cached with the selection.
                _ = selection.best.expected(), selection.best.departures()
            return selection

        return self._get_or_compute("selection", compute_selection)

    @property
    def model(self) -> Fit:
        """The model to check and forecast from. For the paper, the better of the paper's two."""
        if self.is_paper:
            return self.fit(max(paper.PUBLISHED, key=lambda k: self.evidence(k).value))
        return self.selection.best

    @property
    def checks(self) -> Checks:
        return self._get_or_compute("checks", lambda: check_fit(self.model, self.seed))

    @property
    def forecast(self) -> Forecast | None:
        """The forecast of `model`, or None if it needs future covariates that the data lack."""
        if self.model.spec.covariates and not count_future_covariate_steps(self.counts):
            return None

        def compute_forecast() -> Forecast:
            result = forecast(self.model, self.horizon)
            _ = result.table  # evaluate now, so that it is cached with the forecast
            return result

        return self._get_or_compute("forecast", compute_forecast)

    @property
    def total(self) -> Total | None:
        """The sum of the `forecast` over its steps and series."""
        if (prediction := self.forecast) is None:
            return None
        return self._get_or_compute("total", lambda: prediction.total(seed=self.seed))

    @property
    def backtest(self) -> backtesting.Backtest | None:
        """The backtest of `model`, or None if the series is too short."""
        if len(backtesting.get_observed_time_indices(self.counts)) < backtesting.MIN_BACKTEST_STEPS:
            return None
        return self._get_or_compute(
            "backtest",
            lambda: backtesting.backtest(
                self.model,
                seed=self.seed,
                horizon=self.horizon,
                prior=self._build_prior,
                **self.options.model,
            ),
        )

    def estimate_impact(self, **question: Any) -> Impact:
        """Return `estimate_impact` of the counts for `question`: its start, end and series."""

        def compute_impact() -> Impact:
            impact = estimate_impact(self.counts, seed=self.seed, **question, **self.options.model)
            _ = impact.placebos  # evaluate now, so that they are cached with the estimate
            return impact

        return self._get_or_compute(f"impact {sorted(question.items())}", compute_impact)

    @property
    def key_points(self) -> dict[str, str]:
        """The summary sentences that follow the headline, by topic."""
        return self._get_or_compute(
            "key points",
            lambda: build_key_points(self.model, self.forecast, self.total, self.backtest),
        )

    @property
    def findings(self) -> dict[str, str]:
        """Sentences that describe the fitted model, by topic."""
        return self._get_or_compute("findings", lambda: build_findings(self.model, self.forecast))

    @property
    def cautions(self) -> list[str]:
        """Warnings about the reliability of the recommendation."""
        return self._get_or_compute(
            "cautions", lambda: build_cautions(self.selection, self.checks, self.backtest)
        )

    @property
    def replication(self) -> paper.Replication:
        """The paper's published results, compared with reruns."""
        if not self.is_paper:
            raise InputError("Only the paper has published results. Make the Study without data.")
        return self._get_or_compute(
            "replication",
            lambda: paper.replicate(
                {k: self.fit(k) for k in paper.PUBLISHED}, self.options.reruns, self.seed
            ),
        )

    @property
    def provenance(self) -> dict[str, Any]:
        """The seed, data checksum, settings and package versions that reproduce the results."""
        versions = {"Python": platform.python_version()} | {
            name: version(name) for name in _PROVENANCE_PACKAGES
        }
        return {
            "seed": self.seed,
            "checksum": self.counts.checksum,
            "settings": self.settings,
            "versions": versions,
        }
