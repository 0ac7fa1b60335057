"""Plots of results. Each function returns its Figure, and draws on `ax` or `axes` if given."""

from poisson_hmm.plots.analysis import checks, comparison, cycles, forecast, residuals, rootogram
from poisson_hmm.plots.answer_plot import answer
from poisson_hmm.plots.decomposition import components
from poisson_hmm.plots.impact_plot import impact
from poisson_hmm.plots.markov import channel_rates, channels, occupancy
from poisson_hmm.plots.paper import (
    label_modes,
    loss_weight,
    predictive_bands,
    predictive_distribution,
    replication,
)
from poisson_hmm.plots.parameters import posterior, prior, trace
from poisson_hmm.plots.series import counts, fitted, overview, state_panels, states
from poisson_hmm.plots.style import state_colours

__all__ = [
    "answer",
    "channel_rates",
    "channels",
    "checks",
    "comparison",
    "components",
    "counts",
    "cycles",
    "fitted",
    "forecast",
    "impact",
    "label_modes",
    "loss_weight",
    "occupancy",
    "overview",
    "posterior",
    "predictive_bands",
    "predictive_distribution",
    "prior",
    "replication",
    "residuals",
    "rootogram",
    "state_colours",
    "state_panels",
    "states",
    "trace",
]
