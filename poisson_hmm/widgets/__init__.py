"""Interactive panels for JupyterLab, and the functions that draw their figures."""

from poisson_hmm.widgets.figures import (
    draw_against_truth,
    draw_components,
    draw_fit,
    draw_recovery,
    draw_sweeps,
)
from poisson_hmm.widgets.fitting import fit_panel
from poisson_hmm.widgets.simulator import simulator_panel
from poisson_hmm.widgets.stepper import sweeps_panel

__all__ = [
    "draw_against_truth",
    "draw_components",
    "draw_fit",
    "draw_recovery",
    "draw_sweeps",
    "fit_panel",
    "simulator_panel",
    "sweeps_panel",
]
