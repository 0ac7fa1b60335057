"""Report sections on one fit with states: its priors, posterior and episodes."""

from collections.abc import Iterable, Sequence

import pandas as pd

from poisson_hmm import plots
from poisson_hmm.formatting import format_percent, listed
from poisson_hmm.inference.fit import Fit
from poisson_hmm.limits import MAX_R_HAT, MIN_ESS
from poisson_hmm.model.prior import Prior
from poisson_hmm.plots.parameters import list_posterior_panels
from poisson_hmm.report import display as show
from poisson_hmm.report import tables
from poisson_hmm.report.sections.excerpts import show_table_excerpt
from poisson_hmm.text.regimes import describe_durations


def priors(model_priors: Iterable[Prior]) -> None:
    """Display the table `priors`, with a row for each state of each prior."""
    rows = [
        {
            "$K$": prior.n_states,
            "State": k + 1,
            "Rate": f"Gamma({prior.gamma_shape[k]:.3g}, {prior.gamma_rate[k]:.3g})",
            "Row of $Q$": f"Dir({', '.join(f'{weight:.3g}' for weight in row)})",
            "Chance of starting here": f"{prior.initial[k]:.2g}",
        }
        for prior in model_priors
        for k, row in enumerate(prior.concentration)
    ]
    show.table(pd.DataFrame(rows), "priors", "The priors that are used.", markdown=True)


def posterior(fit: Fit, number: int | None = None, remark: str = "") -> None:
    """Display the figure `posterior`, whose caption ends with `remark`, and the diagnostics."""
    panels = [f"({letter}) {content}" for letter, content in list_posterior_panels(fit).items()]
    if (effective_size := fit.settings.effective_size) is None:
        remark = f"Chains that have converged look alike. {remark}"
        sample = (
            f"{len(fit.rates)} chains of {fit.n_draws:,} draws, each kept from {fit.n_sweeps:,} "
            f"sweeps. R-hat compares the chains, and should be at most {MAX_R_HAT}. Effective "
            f"draws are the smaller of the bulk and tail sizes, and should be at least {MIN_ESS}."
        )
    else:
        sample = (
            f"an importance sample with an effective size of {int(effective_size):,}, which "
            f"should be at least {fit.settings.target_size}."
        )
    caption = f"The posterior for $K = {fit.n_states}$: {listed(panels)}. {remark}"
    show.figure(plots.posterior(fit), "posterior", caption, number)
    show.text(f"{show.plain(fit.describe_convergence())} [Table](#parameters) has the details.")
    caption = f"The parameters for $K = {fit.n_states}$: {sample}"
    show.table(tables.format_parameters(fit), "parameters", caption)


def _show_regime_table(fit: Fit, table: pd.DataFrame) -> None:
    """Display the table `regimes`: each state's rate, mean dwell time and stationary share."""
    caption = (
        f"The states for $K = {fit.n_states}$: posterior medians, with 95% intervals. The long-run "
        "share is the fraction of time that the chain would spend there if it ran for ever."
    )
    if table["Mean spell"].eq("–").any():
        caption += " A state that was not seen twice has a dash for its mean spell."
    show.table(table, "regimes", caption)


def regimes(fit: Fit, names: Sequence[str] = ()) -> None:
    """Display the states' dwell times, and their table. `names` replaces the states' numbers."""
    show.text(f"[Table](#regimes) describes the states. {describe_durations(fit, names)}")
    table = tables.format_regimes(fit)
    if names:
        table["State"] = [f"{k}: {name}" for k, name in enumerate(names, 1)]
    _show_regime_table(fit, table)


def states(fit: Fit) -> None:
    """Display the state probabilities over time, the regimes and the episodes."""
    if fit.n_states == 1:
        show.text("This model does not switch between states, so there are no episodes to list.")
        return
    states_recur = fit.spec.latent_chain.is_recurrent
    references = "[Table](#episodes) lists the episodes."
    if states_recur:
        references = f"[Table](#regimes) describes the states. {references}"
    max_probability = fit.state_probabilities().max(axis=1)
    show.text(
        "[Figure](#probabilities) shows how sure the model is of the state at each time. The "
        "likeliest state has a probability above 0.9 for "
        f"{format_percent((max_probability > 0.9).mean())} of the time. "
        f"{'' if fit.converged else fit.describe_convergence()}\n\n{references}"
    )
    caption = "The probability of each state over time, given all the counts."
    if fit.counts.n_series > 1:
        caption += " Each row is a series, and mixed colours show doubt."
    show.figure(plots.states(fit), "probabilities", caption)
    if states_recur:  # only recurrent states have a mean dwell time and a stationary share
        _show_regime_table(fit, tables.format_regimes(fit, by_name=True))
    episodes = tables.episodes(fit)
    caption = (
        f"The episodes. Lengths are in {fit.counts.step.unit}s. An episode is a run of the "
        "likeliest state, and its certainty is that state's mean probability."
    )
    show_table_excerpt(episodes, "episodes", caption, tables.longest(episodes), "the longest")
