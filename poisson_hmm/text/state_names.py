"""Names for the states of a fit."""

import numpy as np

from poisson_hmm.inference.fit import Fit
from poisson_hmm.inference.latent.markov import mask_distinct_totals

_NAMES_ABOVE_USUAL, _NAMES_BELOW_USUAL = ("raised", "high", "very high"), ("low", "very low")


def _make_state_names(names: tuple[str, ...], n_states: int) -> list[str]:
    """Return the first `n_states` names or, if there are too few, "raised 1", "raised 2", ..."""
    if n_states <= len(names):
        return list(names[:n_states])
    return [f"{names[0]} {i}" for i in range(1, n_states + 1)]


def name_states_by_rate(fit: Fit) -> list[str]:
    """Return a name for each state, by the rank of its rate. The most occupied is "usual"."""
    draws, usual_state = fit.select_draws(1000), int(fit.usual.state[0])
    rates, is_distinct = (
        draws.rates.mean(axis=0),
        mask_distinct_totals(fit.spec, draws, usual_state),
    )
    names = {usual_state: "usual"}
    for sign, side_names in (-1, _NAMES_BELOW_USUAL), (1, _NAMES_ABOVE_USUAL):
        distances = sign * (rates - rates[usual_state])
        states = [k for k in np.argsort(distances).tolist() if distances[k] > 0 and is_distinct[k]]
        names |= zip(states, _make_state_names(side_names, len(states)), strict=True)
    return [names.get(k, "about usual") for k in range(fit.n_states)]


def name_states(fit: Fit) -> list[str]:
    """Return a name for each state. A segment between changes is compared with the previous one."""
    if not (fit.spec.structure or fit.spec.n_changes):
        return name_states_by_rate(fit)
    rises = np.diff(fit.levels().rate) > 0
    if fit.spec.structure:  # a drift or a series' level may hide the direction of a step
        steps = fit.change_points()
        positions = steps.groupby(steps.get("series", np.zeros(len(steps)))).cumcount()
        rises = (np.log(steps.ratio).groupby(positions).mean() > 0).to_numpy()
    return ["first", *("higher" if rise else "lower" for rise in rises)]
