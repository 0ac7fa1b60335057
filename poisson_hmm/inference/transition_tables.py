"""Summaries of transitions that depend on covariates and cycles: odds ratios and occupancy."""

from functools import reduce

import numpy as np
import pandas as pd

from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_option
from poisson_hmm.formatting import format_quoted_list
from poisson_hmm.inference.forward_backward import pack_batch, run_forward_backward
from poisson_hmm.inference.latent.transitions import build_chain, compute_transition_matrices
from poisson_hmm.inference.observations import Observations
from poisson_hmm.limits import InputError
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.markov import compute_long_run_shares
from poisson_hmm.model.markov_parameters import mask_variable_moves
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.model.terms import Covariate, Cycle

Array = np.ndarray

N_GRID_POINTS = 50  # the values of a numeric covariate at which occupancy is evaluated
MAX_OCCUPANCY_ELEMENTS = 4e6  # draws times phases times entries of the matrix


def get_transition_terms(spec: ModelSpec) -> Baseline:
    """Return the terms of the transitions. Raise InputError if `spec` has none."""
    if spec.transition_terms is None:
        raise InputError(
            f"The transitions of the {spec.name} depend on nothing. Fit with "
            f"{format_option('transition_covariates')} or {format_option('transition_period')}."
        )
    return spec.transition_terms


def get_terms_by_name(spec: ModelSpec) -> dict[str, Covariate | Cycle]:
    """Return each covariate and cycle of the transitions by its name in tables."""
    terms = get_transition_terms(spec)
    covariates: dict[str, Covariate | Cycle] = {x.name: x for x in terms.covariates}
    return covariates | {f"cycle of {cycle.label}": cycle for cycle in terms.cycles}


def compute_log_odds_ratios(spec: ModelSpec, draws: Draws) -> tuple[pd.MultiIndex, Array]:
    """Return the (effect, from_state, to_state) of each log odds ratio, and its draws (draw, row).

    A cycle compares the peak of the mean of `draws` with its trough.
    """
    terms, by_effect = get_transition_terms(spec), {}
    origins, destinations = np.nonzero(mask_variable_moves(spec.n_states, spec.fixed))
    coefficients = draws.transition_coefficients[..., origins, destinations]
    for name, term in get_terms_by_name(spec).items():
        if isinstance(term, Covariate):
            for column in term.column_names:
                by_effect[column] = coefficients[:, terms.column_names.index(column)] / term.scale
            continue
        pair = coefficients[:, [terms.column_names.index(x) for x in term.get_column_names(1)]]
        mean = pair.mean(axis=0)
        by_effect[name] = 2 * (pair * mean).sum(axis=1) / np.linalg.norm(mean, axis=0).clip(1e-300)
    moves = list(zip(origins + 1, destinations + 1, strict=True))
    index = pd.MultiIndex.from_tuples(
        [(name, *move) for name in by_effect for move in moves],
        names=["effect", "from_state", "to_state"],
    )
    return index, np.hstack(list(by_effect.values()))


def build_transition_effect_table(spec: ModelSpec, draws: Draws) -> pd.DataFrame:
    """Return the table of `Fit.transition_effects`, from a flat sample of `draws`."""
    index, log_ratios = compute_log_odds_ratios(spec, draws)
    with np.errstate(over="ignore"):
        quantiles = np.exp(np.quantile(log_ratios, [0.5, 0.025, 0.975], axis=0))
    return pd.DataFrame(quantiles.T, index, ["ratio", "low", "high"])


def compute_average_transition(observations: Observations, draws: Draws) -> Array:
    """Return the constant matrices (draw, from, to) with the same expected moves over the series.

    The expectation is under the chain alone, at the covariates and times of the counts.
    """
    averages = []
    for chunk in observations.iter_chunks(draws, draws.n_states):
        chain, rows = build_chain(observations, chunk), np.zeros(len(observations), np.uint32)
        batch = pack_batch(np.zeros((*chunk.rates.shape, 1)), chain, rows, observations.bounds)
        move_counts = run_forward_backward(batch, with_weights=True, smoothed=True)[2].sum(axis=-1)
        move_counts += 1e-12 * chunk.transition  # for a state that the chain never reaches
        averages.append(move_counts / move_counts.sum(axis=-1, keepdims=True))
    return np.concatenate(averages)


def _build_reference_design(terms: Baseline, counts: Counts, columns: dict[str, Array]) -> Array:
    """Return a design matrix (term, point) with `columns`, and every other term at its mean."""
    means = terms.build_terms(counts).matrix[:, ~np.isnan(counts.values)].mean(axis=1)
    rows = (columns.get(name, mean) for name, mean in zip(terms.column_names, means, strict=True))
    return np.array(np.broadcast_arrays(*rows), dtype=float)


def _compute_periodic_shares(matrices: Array, initial: Array) -> Array:
    """Return the long-run shares (phase, draw, state) under `matrices` (phase, draw, from, to).

    Each matrix is the move into its phase, and `initial` (draw, state) applies at phase 0.
    """
    product = reduce(np.matmul, np.roll(matrices, -1, axis=0))
    shares = [compute_long_run_shares(product, initial)[:, None]]
    for matrix in matrices[1:]:
        shares.append(shares[-1] @ matrix)
    return np.array(shares)[:, :, 0]


def build_occupancy_table(
    counts: Counts, spec: ModelSpec, draws: Draws, name: str | None
) -> pd.DataFrame:
    """Return the table of `Fit.occupancy`, for the covariate or cycle `name`."""
    terms, by_name = get_transition_terms(spec), get_terms_by_name(spec)
    name = next(iter(by_name)) if name is None else name
    if name not in by_name:
        raise InputError(
            f"The transitions have no term {name!r}. They have {format_quoted_list(list(by_name))}."
        )
    term = by_name[name]
    values: Array
    if isinstance(term, Cycle):
        values = np.arange(round(term.period))
        columns = term.build_columns(values * term.period / len(values))
    else:
        assert counts.covariates is not None
        column = counts.covariates[name].dropna()
        values = np.array(term.categories) if term.categories else np.unique(column)
        if not term.categories and len(values) > N_GRID_POINTS:
            values = np.linspace(values[0], values[-1], N_GRID_POINTS)
        columns = term.build_columns(pd.DataFrame({name: values}))
    draws = draws.select_draws(
        max(100, int(MAX_OCCUPANCY_ELEMENTS / len(values) / spec.n_states**2))
    )
    design = _build_reference_design(terms, counts, columns)
    matrices = np.moveaxis(compute_transition_matrices(draws, design), -1, 0)
    compute_shares = (
        _compute_periodic_shares if isinstance(term, Cycle) else compute_long_run_shares
    )
    shares = compute_shares(matrices, draws.initial)
    quantiles = np.quantile(shares, [0.5, 0.025, 0.975], axis=1).reshape(3, -1)
    index = pd.MultiIndex.from_product([values, range(1, spec.n_states + 1)], names=[name, "state"])
    return pd.DataFrame(quantiles.T, index, ["share", "low", "high"])
