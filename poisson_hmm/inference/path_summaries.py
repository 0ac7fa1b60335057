"""The summaries of a fit that need its latent path. Each is computed once."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.inference import (
    decomposition,
    departures,
    effects,
    predictive,
    state_tables,
    step_tables,
    transition_tables,
)
from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.latent.markov import find_reference_state
from poisson_hmm.inference.latent.results import UsualLevel
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.inference.usual_level import (
    compute_fitted_means,
    compute_usual_interval,
    compute_usual_means,
    mark_episodes,
)
from poisson_hmm.model.draws import Draws
from poisson_hmm.progress import show_progress

MAX_SUMMARY_DRAWS = 20_000  # for any credible interval
MAX_PATH_DRAWS = 300
PROGRESS_LABEL = "Summarising the fit"


class PathSummaries:
    """Results for the ordered `draws` (chain, draw). `Fit` documents them.

    `observed` has the counts with any excluded values restored.
    """

    def __init__(
        self, observations: Observations, draws: Draws, observed: np.ndarray, seed: int
    ) -> None:
        self.observations, self.draws, self.observed, self.seed = (
            observations,
            draws,
            observed,
            seed,
        )
        self.counts, self.spec = observations.counts, observations.spec
        self._state_probabilities: dict[bool, np.ndarray] = {}

    def _select_budgeted_draws(self, width: int) -> Draws:
        """Return as many draws as the budget allows, at `width` elements per draw and time."""
        return self.draws.select_draws(predictive.choose_draw_count(len(self.counts) * width))

    @cached_property
    def _likelihood_width(self) -> int:
        return get_latent_model(self.spec).get_likelihood_width(self.spec)

    @cached_property
    def _budgeted_draws(self) -> Draws:
        return self._select_budgeted_draws(self._likelihood_width)

    @cached_property
    def _path_draws(self) -> Draws:
        return self._budgeted_draws.select_draws(MAX_PATH_DRAWS)

    @cached_property
    def _start_probabilities(self) -> list[np.ndarray]:
        return step_tables.compute_start_probabilities(self.observations)

    @show_progress(PROGRESS_LABEL)
    def compute_state_probabilities(self, smoothed: bool = True) -> np.ndarray:
        """Return the smoothed or filtered probabilities (time, state), as a new array."""
        if self.spec.structure and smoothed:
            return step_tables.compute_segment_probabilities(
                self.observations, self._start_probabilities
            )
        if smoothed not in self._state_probabilities:
            filter_width = get_latent_model(self.spec).get_filter_width(self.spec)
            draws = self._select_budgeted_draws(
                self._likelihood_width if smoothed else filter_width
            )
            self._state_probabilities[smoothed] = predictive.compute_state_probabilities(
                self.observations, draws, smoothed
            )
        return self._state_probabilities[smoothed].copy()

    def sample_state_rates(self) -> np.ndarray:
        """Return the rate of each state, or of each segment between steps, shape (draw, state)."""
        if self.spec.structure:
            return step_tables.sample_segment_rates(self.observations, self._path_draws)
        return self.draws.select_draws(MAX_SUMMARY_DRAWS).rates

    def build_state_ratio_table(self) -> pd.DataFrame:
        rates, occupancy = self.sample_state_rates(), self.compute_state_probabilities().sum(axis=0)
        ratios = rates / rates[:, [find_reference_state(Draws(rates=rates), occupancy)]]
        table = effects.build_ratio_table({str(k): column for k, column in enumerate(ratios.T)})
        return table.set_index(pd.RangeIndex(1, len(table) + 1, name="state"))

    def build_regime_table(self, transition: np.ndarray) -> pd.DataFrame:
        """Return the table of `Fit.regimes`, given `transition` (chain, draw, from, to)."""
        draws = self.draws.replace_arrays(transition=transition).select_draws(MAX_SUMMARY_DRAWS)
        transition = draws.transition
        if self.spec.transition_terms:
            draws = self._budgeted_draws
            transition = transition_tables.compute_average_transition(self.observations, draws)
        return state_tables.build_regime_table(draws.rates, transition, vars(draws).get("initial"))

    @show_progress(PROGRESS_LABEL)
    def build_change_table(self) -> pd.DataFrame:
        draws = self.draws.select_draws(MAX_SUMMARY_DRAWS)
        if self.spec.structure:
            return step_tables.build_step_table(self.observations, draws, self._start_probabilities)
        return state_tables.build_change_table(
            self.counts, draws.rates, self.compute_state_probabilities()
        )

    @show_progress(PROGRESS_LABEL)
    def build_component_table(self) -> pd.DataFrame:
        return decomposition.build_component_table(
            self.observations, self._path_draws, self.usual, self._usual_counts, self.fitted
        )

    @show_progress(PROGRESS_LABEL)
    def sample_paths(self, n_paths: int, rng: np.random.Generator) -> np.ndarray:
        draws, latent = self.draws.select_draws(n_paths), get_latent_model(self.spec)
        draws = draws[np.arange(n_paths) % len(draws)]
        chunks = self.observations.iter_chunks(draws, self._likelihood_width)
        paths = np.vstack([latent.draw_paths(self.observations, chunk, rng) for chunk in chunks])
        if self.spec.structure and (n_events := len(self.spec.baseline.events)):
            columns = self.observations.terms.matrix[-n_events:]
            paths *= np.exp(draws.coefficients[:, -n_events:] @ columns)
        return paths

    @cached_property
    def effect_table(self) -> pd.DataFrame:
        table = effects.build_effect_table(
            self.counts, self.spec.baseline, self.draws.select_draws(4000)
        )
        if self.spec.structure and self.spec.structure.has_series_levels:
            ratios = step_tables.sample_series_ratios(self.observations, self._path_draws)
            return pd.concat([table, effects.build_ratio_table(ratios)])
        return table

    @cached_property
    @show_progress(PROGRESS_LABEL)
    def usual(self) -> UsualLevel:
        has_states = self.spec.latent_chain.has_states
        probability = self.compute_state_probabilities() if has_states else np.empty(0)
        usual = get_latent_model(self.spec).compute_usual_level(
            self.observations, self._path_draws, probability
        )
        return mark_episodes(self.observations, self._path_draws, usual)

    @cached_property
    def _usual_counts(self) -> np.ndarray:
        return compute_usual_means(self.observations, self._budgeted_draws, self.usual)

    @cached_property
    @show_progress(PROGRESS_LABEL)
    def fitted(self) -> np.ndarray:
        if self.spec.structure and (level := self.usual.moving_level):
            return level.fitted
        return compute_fitted_means(self.observations, self._path_draws)

    @cached_property
    @show_progress(PROGRESS_LABEL)
    def expected_table(self) -> pd.DataFrame:
        columns: dict[str, Any] = {"series": self.counts.series, "time": self.counts.index}
        columns |= {"count": pd.array(self.observed, "Int64")}
        columns |= {"usual": self._usual_counts, "fitted": self.fitted}
        columns["low"], columns["high"] = compute_usual_interval(
            self.observations, self._budgeted_draws, self.usual
        )
        return pd.DataFrame(
            {name: column for name, column in columns.items() if column is not None}
        )

    @cached_property
    @show_progress(PROGRESS_LABEL)
    def departure_table(self) -> pd.DataFrame:
        draws = self.draws.select_draws(departures.MAX_DEPARTURE_REPLICATES)
        (rng,) = spawn_generators(self.seed, 1)
        return departures.build_departure_table(
            self.observations, draws, self.usual, self._usual_counts, self.observed, rng
        )
