"""Report sections. Each function displays text and the figures and tables that it cites."""

from poisson_hmm.report.sections.closing import files, reproducibility
from poisson_hmm.report.sections.hidden_states import posterior, priors, regimes, states
from poisson_hmm.report.sections.impact_estimate import impact, impact_over_time, placebos
from poisson_hmm.report.sections.model_selection import comparison, evidence, models
from poisson_hmm.report.sections.prediction import checks, forecast, one_rate
from poisson_hmm.report.sections.results import answer, found, show_fitted_model

__all__ = [
    "answer",
    "checks",
    "comparison",
    "evidence",
    "files",
    "forecast",
    "found",
    "impact",
    "impact_over_time",
    "models",
    "one_rate",
    "placebos",
    "posterior",
    "priors",
    "regimes",
    "reproducibility",
    "show_fitted_model",
    "states",
]
