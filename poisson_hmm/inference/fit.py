"""`Fit`: posterior draws and the summaries computed from them."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from itertools import compress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.inference import (
    arviz_export,
    state_tables,
    transition_tables,
)
from poisson_hmm.inference.diagnostics import (
    ConvergenceWarning,
    Diagnostics,
    compute_diagnostics,
    compute_monte_carlo_error,
    flatten_parameters,
)
from poisson_hmm.inference.latent.results import UsualLevel
from poisson_hmm.inference.observations import Observations
from poisson_hmm.inference.path_summaries import PROGRESS_LABEL, PathSummaries
from poisson_hmm.inference.threads import spawn_generators
from poisson_hmm.io import fit_format
from poisson_hmm.limits import InputError, validate_integer
from poisson_hmm.messages.convergence import (
    format_convergence,
    format_convergence_warning,
    format_effective_size,
)
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.partly_fixed import mask_free_entries
from poisson_hmm.model.prior import Prior
from poisson_hmm.model.sampler_options import MAX_STORED_VALUES, SamplerSettings
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.progress import show_progress


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Posterior draws, with the data, model, prior and sampler settings that produced them.

    `as_sampled` keeps the prior's state labels. All other results order each draw's states by rate,
    as far as any fixed values allow, or by time in a change-point model. With channels, the order
    is that of the mean total rate, and results with one value per time are for their sum.

    `spikes` maps row to value for each one-step episode and outage. In a fit that was saved in
    format 2, those rows are missing in `counts`.
    """

    counts: Counts
    spec: ModelSpec
    prior: Prior
    settings: SamplerSettings
    as_sampled: Draws
    spikes: dict[int, float] = field(default_factory=dict)

    @cached_property
    def ordered(self) -> Draws:
        """The draws with their states ordered. The leading axes are (chain, draw)."""
        return self.spec.align_states(self.as_sampled)

    @cached_property
    def observations(self) -> Observations:
        return Observations(self.counts, self.spec)

    @property
    def observed(self) -> np.ndarray:
        """The counts, with the excluded values in `spikes` restored."""
        values = self.counts.values.copy()
        values[list(self.spikes)] = list(self.spikes.values())
        return values

    @property
    def rates(self) -> np.ndarray:
        """Draws of the rates, shape (chain, draw, state), or (chain, draw, state, channel)."""
        return vars(self.ordered)[self.spec.rate_name]

    @property
    def transition(self) -> np.ndarray:
        """Draws of the transition matrix, shape (chain, draw, from, to).

        With transition terms, it applies at each numeric covariate's mean, at each first category,
        and without the cycles.
        """
        if not self.spec.latent_chain.is_recurrent:
            raise InputError(
                f"A {self.spec.latent_chain.format_name(self.n_states)} has no regimes that recur."
            )
        return self.spec.latent_chain.get_transition_weights(self.ordered).transition

    @property
    def n_states(self) -> int:
        return self.spec.n_states

    @property
    def n_parameters(self) -> int:
        return self.spec.n_parameters

    @property
    def n_draws(self) -> int:
        """The number of draws retained per chain."""
        return self.as_sampled.rates.shape[1]

    @property
    def n_sweeps(self) -> int:
        """The number of sweeps per chain, including warm-up."""
        return self.settings.warmup + self.n_draws * self.settings.thin

    @property
    def name(self) -> str:
        return self.spec.name

    def select_draws(self, max_draws: int | None = None) -> Draws:
        """Return a flat sample of at most `max_draws` evenly spaced draws from all chains."""
        return self.ordered.select_draws(max_draws)

    @cached_property
    def _paths(self) -> PathSummaries:
        return PathSummaries(self.observations, self.ordered, self.observed, self.settings.seed)

    def _flatten_parameters(self, draws: Draws) -> tuple[list[str], np.ndarray]:
        """Return the names and draws (parameter, chain, draw) of the scalars that are not fixed."""
        specs = [spec for spec in self.spec.build_parameter_specs(self.prior) if spec.size]
        names, chains = flatten_parameters(specs, draws)
        is_free = np.concatenate([mask_free_entries(spec) for spec in specs])
        return list(compress(names, is_free)), chains[is_free]

    @cached_property
    @show_progress(PROGRESS_LABEL)
    def diagnostics(self) -> Diagnostics:
        return compute_diagnostics(self._flatten_parameters(self.ordered)[1])

    @property
    def converged(self) -> bool:
        """Whether every parameter has R-hat at most 1.01, and bulk and tail ESS of at least 400.

        For importance sampling, whether the effective sample size reached its target.
        """
        size = self.settings.effective_size
        return self.diagnostics.converged if size is None else size >= self.settings.target_size

    def describe_convergence(self) -> str:
        """Return one sentence with the convergence status, largest R-hat and smallest ESS."""
        if (size := self.settings.effective_size) is not None:
            return format_effective_size(self.name, size, self.settings.target_size)
        return format_convergence(
            model_name=self.name,
            plain_n_states=self.n_states if self.spec.is_plain else None,
            converged=self.converged,
            n_sweeps=self.n_sweeps,
            max_r_hat=float(self.diagnostics.r_hat.max()),
            min_ess=self.diagnostics.min_ess,
        )

    def warn_unless_converged(self, stacklevel: int = 3) -> None:
        """Issue a ConvergenceWarning if the chains have not converged."""
        if not self.converged:
            is_structural = self.spec.structure is not None
            message = format_convergence_warning(self.describe_convergence(), is_structural)
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)

    @show_progress(PROGRESS_LABEL)
    def summary(self, as_sampled: bool = False) -> pd.DataFrame:
        """Return each parameter's mean, standard deviation, 95% interval and diagnostics."""
        names, chains = self._flatten_parameters(self.as_sampled if as_sampled else self.ordered)
        diagnostics = compute_diagnostics(chains) if as_sampled else self.diagnostics
        converged = diagnostics.converged if as_sampled else self.converged
        low, median, high = np.quantile(chains, [0.025, 0.5, 0.975], axis=(1, 2))
        columns: dict[str, Any] = {"mean": chains.mean(axis=(1, 2)), "sd": chains.std(axis=(1, 2))}
        columns |= {
            "low": low,
            "median": median,
            "high": high,
            "mcse": compute_monte_carlo_error(chains),
        }
        columns |= vars(diagnostics) | {"converged": converged}
        return pd.DataFrame(columns, index=pd.Index(names, name="parameter"))

    def levels(self) -> pd.DataFrame:
        """Return the median and 95% interval of the rate of each state, of each segment between
        steps, or of a drift in the long run.
        """
        return state_tables.build_interval_table({"rate": self._paths.sample_state_rates()})

    def channel_rates(self) -> pd.DataFrame:
        """Return the median and 95% interval of the rate for each state and channel."""
        self.warn_unless_converged()
        rates = vars(self.select_draws(4000))[self.spec.rate_name]
        return state_tables.build_channel_table(rates, self.counts.channels)

    def regimes(self, mask_single_episodes: bool = False) -> pd.DataFrame:
        """Return medians and 95% intervals of each state's rate, dwell time and long-run share.

        `mask_single_episodes` sets the dwell time to NaN for states with fewer than two episodes.
        Transitions that vary in time are averaged over the times of the counts.
        """
        self.warn_unless_converged()
        table = self._paths.build_regime_table(self.transition)
        if mask_single_episodes and self.n_states > 1:
            n_episodes = self.episodes().state.value_counts().reindex(table.index, fill_value=0)
            table.loc[n_episodes < 2, ["dwell", "dwell_low", "dwell_high"]] = np.nan
        return table

    def state_ratios(self) -> pd.DataFrame:
        """Return each state's rate over that of the most occupied state: `ratio`, `low`, `high`."""
        self.warn_unless_converged()
        return self._paths.build_state_ratio_table()

    def effects(self) -> pd.DataFrame:
        """Return each baseline term's multiplicative effect on the mean: `ratio`, `low`, `high`.

        A trend is per year or, without a calendar, per step. A numeric covariate is per unit, and a
        category is relative to the first. An intervention compares after with before, special days
        with the other days, a cycle its peak with its trough, and a series with the typical series.
        """
        self.warn_unless_converged()
        return self._paths.effect_table.copy()

    def transition_effects(self) -> pd.DataFrame:
        """Return each term's odds ratio for each move against staying: `ratio`, `low`, `high`.

        A numeric covariate is per unit, a category is relative to the first, and a cycle compares
        its peak with its trough.
        """
        self.warn_unless_converged()
        return transition_tables.build_transition_effect_table(self.spec, self.select_draws(4000))

    def occupancy(self, term: str | None = None) -> pd.DataFrame:
        """Return each state's long-run `share` of the time against a term of the transitions.

        `term` is a covariate or a name such as "cycle of 24", by default the first. A covariate is
        held at each value in turn, and a cycle is followed in steps from the first time of the
        counts. Other terms are at their means. `low` to `high` is the 95% interval.
        """
        self.warn_unless_converged()
        return transition_tables.build_occupancy_table(
            self.counts, self.spec, self.select_draws(2000), term
        )

    def decompose(self) -> pd.DataFrame:
        """Return a column for each component, as factors whose product is the `fitted` mean.

        The product of `exposure`, `level`, `steps`, `season`, `holidays` and `covariates` is the
        usual count. `transient` and `episodes` are the departures from it.
        """
        self.warn_unless_converged()
        return self._paths.build_component_table()

    def change_points(self) -> pd.DataFrame:
        """Return a table of the lasting changes.

        `time` is the most probable first time at the new rate, with the 95% interval `earliest` to
        `latest`. `ratio`, `low` and `high` are the new rate over the old. A short segment after
        which the rate reverts is reported by `departures` instead.
        """
        if not (self.spec.structure or self.spec.latent_chain.has_changes):
            raise InputError(
                f"The {self.name} has no change points: fit with "
                f"{format_option('chain', 'changes')}."
            )
        self.warn_unless_converged()
        return self._paths.build_change_table()

    def state_probabilities(self, kind: str = "smoothed") -> np.ndarray:
        """Return state probabilities averaged over the posterior, shape (time, state).

        "smoothed" conditions each time on all the counts, and "filtered" on those up to that time.
        Both use parameters learned from all the counts. The states of a structural model are the
        segments between its steps.
        """
        if kind not in ("smoothed", "filtered"):
            raise InputError(f'kind is {kind!r}. Give "smoothed" or "filtered".')
        self.warn_unless_converged()
        return self._paths.compute_state_probabilities(smoothed=kind == "smoothed")

    def decode(self) -> np.ndarray:
        """Return the most probable state at each time, numbered from 0."""
        return self.state_probabilities().argmax(axis=1)

    def episodes(self) -> pd.DataFrame:
        """Return the decoded path's runs: start, end, length, missing counts, state, certainty."""
        return state_tables.build_episode_table(self.counts, self.state_probabilities())

    def sample_paths(self, n: int, seed: int = 0) -> np.ndarray:
        """Sample posterior paths, shape (n, time): states numbered from 0, or else the rate.

        A structural model's rate includes its steps and episodes, but not its noise.
        """
        n = validate_integer(n, "The number of paths", 1, MAX_STORED_VALUES // len(self.counts))
        return self._paths.sample_paths(n, *spawn_generators(seed, 1))

    @property
    def usual(self) -> UsualLevel:
        """The usual state at each time, and the probabilities of being above and below it."""
        return self._paths.usual

    @property
    def fitted(self) -> np.ndarray:
        """The posterior mean of the expected count at each time, given all the counts.

        For a structural model the mean is geometric, so that its components multiply.
        """
        return self._paths.fitted

    def expected(self) -> pd.DataFrame:
        """Return the `count`, the `usual` count and the `fitted` mean at each time.

        `low` to `high` is the 95% predictive interval at the usual level. That level is the
        baseline without its episodes, times the level of a structural model, the rate of the most
        occupied regime, a drift's long-run rate, or the segment's rate.
        """
        self.warn_unless_converged()
        return self._paths.expected_table.copy()

    def departures(self) -> pd.DataFrame:
        """Return the episodes away from the usual level, largest first.

        They include spikes, outages and bursts that the model does not explain. Each has its
        `start`, `end` and `peak`, the `observed` and `usual` totals, the `excess` with a 95%
        interval, their `ratio`, and `certainty`, the probability that it is a departure.
        """
        self.warn_unless_converged()
        return self._paths.departure_table.copy()

    def to_arviz(self) -> Any:
        """Return a DataTree for ArviZ 1.x, which must be installed.

        It holds the ordered draws, the counts, and each count's log-likelihood given the others.
        """
        return arviz_export.to_arviz(
            self.observations, self.spec.build_parameter_specs(self.prior), self.ordered
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `load_fit` opens. It replaces an earlier fit, but no other file."""
        parts = fit_format.FitFields(
            self.counts, self.spec, self.prior, self.settings, self.as_sampled, self.spikes
        )
        fit_format.write_fit_archive(path, parts)

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.4g}".format)
        return f"{self.describe_convergence()}\n{table}"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.4g}".format, border=0)
        return f"<p>{escape(self.describe_convergence())}</p>{table}"


def validate_fit(fit: object) -> Fit:
    """Return `fit` if it is a Fit. Otherwise raise InputError."""
    if not isinstance(fit, Fit):
        raise InputError(f"A {type(fit).__name__} is not a fitted model. Give the result of fit().")
    return fit


def load_fit(path: str | PathLike[str]) -> Fit:
    """Open a file written by `Fit.save`."""
    return Fit(*fit_format.read_fit_archive(path))
