"""Bayesian Poisson hidden Markov models: every public name, in one import.

    import phmm_helpers as ph

    fit = ph.fit(ph.example("earthquakes"), n_states=3)
    fit.summary()

`docs/reference.md` describes each name. The code is in the package `poisson_hmm`.
"""

from poisson_hmm.analysis.backtesting import backtest
from poisson_hmm.analysis.checks import check_fit
from poisson_hmm.analysis.comparison import compare
from poisson_hmm.analysis.description import describe
from poisson_hmm.analysis.forecasting import forecast
from poisson_hmm.analysis.impact import estimate_impact
from poisson_hmm.analysis.leave_one_out import leave_one_out
from poisson_hmm.analysis.monitoring import monitor
from poisson_hmm.analysis.recommendation import recommend
from poisson_hmm.analysis.reference_models import fit_rivals
from poisson_hmm.analysis.selection import select
from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.diagnostics import ConvergenceWarning
from poisson_hmm.inference.evidence import log_evidence
from poisson_hmm.inference.fit import Fit, load_fit
from poisson_hmm.inference.maximum_likelihood import maximize_likelihood
from poisson_hmm.inference.recursions import filter_states, log_likelihood, smooth_states, viterbi
from poisson_hmm.inference.sampling import fit
from poisson_hmm.inference.simulation import simulate
from poisson_hmm.inference.sweep_trace import gibbs_sweeps
from poisson_hmm.io import example, read_counts
from poisson_hmm.limits import InputError
from poisson_hmm.model.markov import mean_dwell, stationary
from poisson_hmm.model.parameters import Model
from poisson_hmm.model.prior import Prior
from poisson_hmm.text.answer import headline

# isort: split
# These are slow to import or rarely used. They are omitted from `__all__`, because
# `from phmm_helpers import *` would load them.
lazy from poisson_hmm import paper, widgets  # noqa: F401
lazy from poisson_hmm import plots as plot  # noqa: F401
lazy from poisson_hmm.batch.each import fit_each  # noqa: F401
lazy from poisson_hmm.course.self_check import check_answer  # noqa: F401
lazy from poisson_hmm.messages import words  # noqa: F401
lazy from poisson_hmm.report import display as show  # noqa: F401
lazy from poisson_hmm.report import sections, tables  # noqa: F401
lazy from poisson_hmm.report.build import build_paper, build_report  # noqa: F401
lazy from poisson_hmm.report.impact_report import build_impact_report  # noqa: F401
lazy from poisson_hmm.report.study import Study  # noqa: F401


def __dir__() -> list[str]:
    """Return the public names, without loading the lazy ones."""
    return [name for name in globals() if not name.startswith("_")]


__all__ = [
    "ConvergenceWarning",
    "Counts",
    "Fit",
    "InputError",
    "Model",
    "Prior",
    "backtest",
    "check_fit",
    "compare",
    "describe",
    "estimate_impact",
    "example",
    "filter_states",
    "fit",
    "fit_rivals",
    "forecast",
    "gibbs_sweeps",
    "headline",
    "leave_one_out",
    "load_fit",
    "log_evidence",
    "log_likelihood",
    "maximize_likelihood",
    "mean_dwell",
    "monitor",
    "read_counts",
    "recommend",
    "select",
    "simulate",
    "smooth_states",
    "stationary",
    "viterbi",
]
