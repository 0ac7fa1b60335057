"""The fitted mean as a product of components."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import get_exposure
from poisson_hmm.inference.latent.results import UsualLevel
from poisson_hmm.inference.observations import Observations
from poisson_hmm.model.draws import Draws

Array = np.ndarray

#: The factors of the usual count, and then those of the departures from it.
COMPONENTS = (
    "exposure",
    "level",
    "steps",
    "season",
    "holidays",
    "covariates",
    "transient",
    "episodes",
)


def build_component_table(
    observations: Observations, draws: Draws, usual: UsualLevel, usual_counts: Array, fitted: Array
) -> pd.DataFrame:
    """Return the table of `Fit.decompose`.

    Terms of the baseline are at their posterior means. `level` is the rest of the usual count, and
    `transient` is the rest of the `fitted` mean: for regimes, their rate over the usual one.
    """
    counts, baseline, matrix = (
        observations.counts,
        observations.spec.baseline,
        observations.terms.matrix,
    )

    def compute_factor(names: Iterable[str]) -> Array:
        columns = [baseline.column_names.index(name) for name in names]
        if not columns:
            return np.ones(len(counts))
        return np.exp(draws.coefficients[:, columns].mean(axis=0) @ matrix[columns])

    season = compute_factor(
        name for x in baseline.cycles for h in x.harmonics for name in x.get_column_names(h)
    )
    season *= compute_factor(["working day"] * baseline.working_days)
    season *= baseline.compute_month_lengths(counts, counts.time_indices)
    if usual.moving_level:
        season *= np.exp(usual.moving_level.log_season_walk)
    factors = {
        "exposure": get_exposure(counts),
        "steps": compute_factor(x.name for x in baseline.interventions)
        * compute_factor(x.name for x in baseline.steps),
        "season": season,
        "holidays": compute_factor(dates.name for dates in baseline.dates),
        "covariates": compute_factor(name for x in baseline.covariates for name in x.column_names),
    }
    factors["level"] = usual_counts / np.prod(list(factors.values()), axis=0)
    factors["episodes"] = np.ones(len(counts))
    if (is_episode := baseline.is_episode_column).any():
        rows = matrix[is_episode].any(axis=0)
        log_factors = draws.coefficients[:, is_episode] @ matrix[is_episode][:, rows]
        if usual.moving_level:  # its fitted mean is geometric
            log_factors = log_factors.mean(axis=0, keepdims=True)
        factors["episodes"][rows] = np.exp(log_factors).mean(axis=0)
        if observations.spec.structure and not observations.spec.structure.has_drift:
            factors["episodes"][rows] = (fitted / usual_counts)[rows]
    factors["transient"] = fitted / (usual_counts * factors["episodes"])
    keys = {"series": counts.series, "time": counts.index}
    keys = {name: column for name, column in keys.items() if column is not None}
    return pd.DataFrame(keys | {name: factors[name] for name in COMPONENTS})
