"""Gibbs sweeps, which update the rates and Q in place."""

from typing import NamedTuple

from numpy.random import Generator

from poisson_hmm.kernels.backward import draw_path
from poisson_hmm.kernels.compiler import helper, inlined, kernel
from poisson_hmm.kernels.forward import run_forward_pass
from poisson_hmm.kernels.label_switching import permute_labels
from poisson_hmm.kernels.poisson import (
    accumulate_path_statistics,
    draw_parameters,
    fill_emissions,
    reset_statistics,
)
from poisson_hmm.kernels.records import (
    Array,
    GammaDirichlet,
    GibbsTarget,
    PackedCounts,
    SufficientStatistics,
    Workspace,
)
from poisson_hmm.kernels.single_site import update_sites


class DrawBuffer(NamedTuple):
    """Output arrays for n draws. `paths` is empty if paths are not stored."""

    rates: Array  # (n, K)
    Q: Array  # (n, K, K)
    paths: Array  # (n, T)


@helper
def _store_draw(rates: Array, Q: Array, path: Array, output: DrawBuffer, draw: int) -> None:
    """Copy `rates`, `Q` and `path` into `output` at index `draw`."""
    for i in range(len(rates)):
        output.rates[draw, i] = rates[i]
        for j in range(len(rates)):
            output.Q[draw, i, j] = Q[i, j]
    for t in range(output.paths.shape[1]):
        output.paths[draw, t] = path[t]


@inlined
def _redraw_path(
    data: PackedCounts, initial: Array, rates: Array, Q: Array, rng: Generator, workspace: Workspace
) -> None:
    """The body of `redraw_path`, inlined into each sweep."""
    fill_emissions(len(rates), data, rates, workspace.emissions)
    reset_statistics(workspace.statistics)
    for series in range(len(data.bounds) - 1):
        time_slice = slice(data.bounds[series], data.bounds[series + 1])
        row, filtered, path = (
            data.row[time_slice],
            workspace.probability[time_slice],
            workspace.path[time_slice],
        )
        in_log_space = run_forward_pass(initial, Q, workspace.emissions, row, filtered)[1]
        draw_path(len(rates), in_log_space, Q, filtered, rng, path)
        accumulate_path_statistics(data, row, path, workspace.statistics)


@kernel
def redraw_path(
    data: PackedCounts, initial: Array, rates: Array, Q: Array, rng: Generator, workspace: Workspace
) -> None:
    """Draw `workspace.path` from p(z | y, parameters), and recompute `workspace.statistics`."""
    _redraw_path(data, initial, rates, Q, rng, workspace)


@inlined
def _run_blocked_sweep(
    target: GibbsTarget,
    with_label_moves: bool,
    rates: Array,
    Q: Array,
    rng: Generator,
    workspace: Workspace,
) -> None:
    """Run forward filtering, backward sampling, an optional label move and a parameter draw."""
    _redraw_path(target.data, target.initial, rates, Q, rng, workspace)
    if with_label_moves:
        permute_labels(target, rng, workspace)
    draw_parameters(target.prior, workspace.statistics, rng, rates, Q)


@kernel
def run_blocked_chain(
    target: GibbsTarget,
    with_label_moves: bool,
    thin: int,
    rates: Array,
    Q: Array,
    rng: Generator,
    workspace: Workspace,
    output: DrawBuffer,
) -> None:
    """Run blocked Gibbs sweeps, and fill `output` with the result of every `thin`th sweep."""
    for draw in range(len(output.rates)):
        for _ in range(thin):
            _run_blocked_sweep(target, with_label_moves, rates, Q, rng, workspace)
        _store_draw(rates, Q, workspace.path, output, draw)


@kernel
def sweep_particles(
    target: GibbsTarget,
    with_label_moves: bool,
    n_sweeps: int,
    rates: Array,
    Q: Array,
    rng: Generator,
    workspace: Workspace,
) -> None:
    """Apply `n_sweeps` blocked sweeps to each particle of `rates` (n, K) and `Q` (n, K, K)."""
    for particle in range(len(rates)):
        for _ in range(n_sweeps):
            _run_blocked_sweep(
                target, with_label_moves, rates[particle], Q[particle], rng, workspace
            )


@kernel
def run_single_site_chain(
    target: GibbsTarget,
    thin: int,
    rates: Array,
    Q: Array,
    rng: Generator,
    workspace: Workspace,
    output: DrawBuffer,
) -> None:
    """Run single-site Gibbs sweeps, and fill `output` with the result of every `thin`th sweep.

    `workspace.path` is part of the chain's state, and must hold a valid path on entry.
    """
    data = target.data
    for draw in range(len(output.rates)):
        for _ in range(thin):
            fill_emissions(len(rates), data, rates, workspace.emissions)
            reset_statistics(workspace.statistics)
            for series in range(len(data.bounds) - 1):
                time_slice = slice(data.bounds[series], data.bounds[series + 1])
                row, path = data.row[time_slice], workspace.path[time_slice]
                update_sites(len(rates), target.initial, Q, workspace.emissions, row, rng, path)
                accumulate_path_statistics(data, row, path, workspace.statistics)
            draw_parameters(target.prior, workspace.statistics, rng, rates, Q)
        _store_draw(rates, Q, workspace.path, output, draw)


@kernel
def draw_posterior_batch(
    priors: GammaDirichlet, statistics: SufficientStatistics, rng: Generator, rates: Array, Q: Array
) -> None:
    """Fill `rates` (n, K) and `Q` (n, K, K) from the n `priors` updated by `statistics`."""
    for draw in range(len(rates)):
        prior = GammaDirichlet(
            priors.gamma_shape[draw], priors.gamma_rate[draw], priors.concentration[draw]
        )
        draw_parameters(prior, statistics, rng, rates[draw], Q[draw])
