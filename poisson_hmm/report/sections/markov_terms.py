"""Report sections on channels that share a state, and on what drives the transitions."""

import numpy as np
import pandas as pd

from poisson_hmm import plots
from poisson_hmm.formatting import format_with_interval
from poisson_hmm.inference.fit import Fit
from poisson_hmm.report import display as show
from poisson_hmm.report.sections.excerpts import show_table_excerpt


def _format_transition_effects(fit: Fit) -> pd.DataFrame:
    """Return the display table of each term's odds ratio for each move."""
    rows = [
        (name, f"{origin} to {destination}", format_with_interval(*ratios))
        for (name, origin, destination), *ratios in fit.transition_effects().itertuples()
    ]
    return pd.DataFrame(rows, columns=["Term", "Move between states", "Odds ratio (95%)"])


def show_markov_terms(fit: Fit) -> None:
    """Display the channels and the terms of the transitions, if `fit` has any."""
    if fit.spec.channels:
        scope = " in the first series" if fit.counts.n_series > 1 else ""
        caption = (
            f"Each channel's counts{scope}, above the probability of the state that they share."
        )
        caption += " Blue marks missing counts." * bool(np.isnan(fit.counts.channel_values).any())
        show.figure(plots.channels(fit), "channels", caption)
        caption = "Each channel's rate in each state, with its 95% interval."
        show.figure(plots.channel_rates(fit), "channel-rates", caption)
    if fit.spec.transition_terms:
        caption = (
            "Each state's share of the time in the long run, with its 95% interval. A covariate is "
            "held at each value in turn, with any other terms at their means."
        )
        show.figure(plots.occupancy(fit), "occupancy", caption)
        caption = (
            "What each term multiplies the odds of a move by, against staying. A number is for one "
            "unit more, a category is against the first, and a cycle is peak over trough."
        )
        show_table_excerpt(_format_transition_effects(fit), "transition-effects", caption)
