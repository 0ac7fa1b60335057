"""The search for initial parameters, for both the samplers and maximum likelihood."""

from collections.abc import Iterator

import numpy as np
from scipy.special import kl_div, xlogy

from poisson_hmm.inference.kernel_inputs import estimate_pass_cost, pack_arrays
from poisson_hmm.inference.threads import MAX_WORK_PER_CALL, run_tasks, split_by_cost, split_evenly
from poisson_hmm.kernels import em, records
from poisson_hmm.kernels.records import PackedCounts, Workspace
from poisson_hmm.model.draws import Draws, build_markov_draws

BLOCK_LENGTH = 40
PILOT_BLOCKS = 60
# EM stops when a step gains less log-likelihood than this.
TOLERANCE = 1e-8
# A state is moved to the worst-fitted window of each width, if that gains MIN_RELOCATION_GAIN.
RESIDUAL_WINDOW_WIDTHS = (1, 4, 16, 64)
RELOCATION_STEPS = 8
MIN_RELOCATION_GAIN = 3.0


def _compute_window_rates(y: np.ndarray, exposure: np.ndarray, width: int) -> np.ndarray:
    """Return events / exposure in consecutive windows of `width`, or NaN where none is observed.

    A pseudocount of 0.25 keeps each rate positive.
    """
    starts = np.arange(0, len(y), width)
    events, window_exposure = np.add.reduceat(y, starts), np.add.reduceat(exposure, starts)
    return (events + 0.25) / np.where(window_exposure > 0, window_exposure, np.nan)


def select_pilot_data(data: PackedCounts) -> PackedCounts:
    """Return up to `PILOT_BLOCKS` blocks of `data` that cover its range of rates, however rare.

    Half are evenly spaced in time, and the rest evenly in their mean or maximum rate. Short `data`
    is returned unchanged.
    """
    if len(data.row) <= BLOCK_LENGTH * PILOT_BLOCKS:
        return data
    y, exposure = data.y[data.row], data.exposure[data.row]
    starts = np.arange(0, len(y), BLOCK_LENGTH)
    root_means = np.sqrt(_compute_window_rates(y, exposure, BLOCK_LENGTH))
    root_maxima = np.fmax.reduceat(_compute_window_rates(y, exposure, 1), starts) ** 0.5
    observed_blocks = np.flatnonzero(~np.isnan(root_means))
    if not len(observed_blocks):
        return data
    selected = [
        observed_blocks[np.linspace(0, len(observed_blocks) - 1, PILOT_BLOCKS // 2).astype(int)]
    ]
    for statistic, n_blocks in (
        (root_means[observed_blocks], PILOT_BLOCKS // 3),
        (root_maxima[observed_blocks], PILOT_BLOCKS // 6),
    ):
        targets = np.linspace(statistic.min(), statistic.max(), n_blocks)
        selected.append(observed_blocks[abs(statistic - targets[:, None]).argmin(axis=1)])
    blocks = np.unique(np.concatenate(selected))
    times = (starts[blocks, None] + np.arange(BLOCK_LENGTH)).ravel()
    times = times[times < len(y)]
    bounds = np.append(np.arange(0, len(times), BLOCK_LENGTH), len(times))
    return pack_arrays(y[times], exposure[times], bounds)


def draw_random_starts(
    data: PackedCounts, n_states: int, n_starts: int, rng: np.random.Generator
) -> Draws:
    """Return `n_starts` random models, with rates observed in `data` and varied persistence.

    Half the starts select each further rate by its squared distance from those already selected, as
    k-means++ does, which finds rare bursts. The other half favour the common rates.
    """
    y, exposure = data.y[data.row], data.exposure[data.row]
    window_rates = [_compute_window_rates(y, exposure, width) for width in (1, 4, 16)]
    window_rates = [
        np.sort(sample[~np.isnan(sample)]) if exposure.any() else np.ones(1)
        for sample in window_rates
    ]
    candidate_rates = np.concatenate(
        [sample[np.linspace(0, len(sample) - 1, 32).astype(int)] for sample in window_rates]
    )
    roots = np.sqrt(candidate_rates / candidate_rates.max())
    selected = np.empty((n_starts, n_states), int)
    distance = np.ones((n_starts, len(candidate_rates)))
    for k in range(n_states):
        weights = distance**2
        weights[1::2] = np.sqrt(np.sqrt(distance[1::2]))
        cumulative = np.cumsum(weights + 1e-30, axis=1)
        selected[:, k] = (cumulative < rng.random((n_starts, 1)) * cumulative[:, -1:]).sum(axis=1)
        distance = np.minimum(distance, abs(roots - roots[selected[:, k], None]))
    rates = jitter_rates(candidate_rates[selected], data, rng)
    self_transition = (1 - rng.random((n_starts, n_states, 1)) ** 2) * 0.98
    random_rows = rng.dirichlet(np.ones(n_states), rates.shape)
    transition = self_transition * np.eye(n_states) + (1 - self_transition) * random_rows
    return build_markov_draws(rates, transition, np.full(rates.shape, 1 / n_states))


def jitter_rates(rates: np.ndarray, data: PackedCounts, rng: np.random.Generator) -> np.ndarray:
    """Return `rates` perturbed by about half the standard deviation of one count, at most 40%."""
    expected_counts = rates * data.exposure.mean()
    return rates * np.exp(rng.standard_normal(rates.shape) / np.sqrt(6 + 4 * expected_counts))


def run_em(
    data: PackedCounts, starts: Draws, n_steps: int, free_start: bool
) -> tuple[Draws, np.ndarray]:
    """Run up to `n_steps` of EM from each of `starts`. Return the models and log-likelihoods.

    `free_start` says whether the initial distribution is estimated too.
    """
    models, log_likelihoods = starts.select_draws(), np.empty(len(starts))
    cost = 2 * estimate_pass_cost(data, starts.n_states)
    steps_per_call = min(n_steps, max(4, MAX_WORK_PER_CALL // cost))

    def run_em_task(subset: Draws, output: np.ndarray) -> Iterator[int]:
        workspace = records.allocate_workspace(data, starts.n_states)
        for chunk in split_by_cost(len(subset), cost * steps_per_call):
            for _ in range(0, n_steps, steps_per_call):
                previous = output[chunk].copy()
                parameters = subset.initial[chunk], subset.rates[chunk], subset.transition[chunk]
                em.maximize_likelihood(
                    data,
                    free_start,
                    steps_per_call,
                    TOLERANCE,
                    *parameters,
                    workspace,
                    output[chunk],
                )
                yield 1
                if not np.any(output[chunk] - previous > TOLERANCE * steps_per_call):
                    break

    log_likelihoods[:] = -np.inf
    parts = split_evenly(
        len(models), 2 if cost * n_steps * len(models) > MAX_WORK_PER_CALL // 10 else 1
    )
    run_tasks([run_em_task(models[part], log_likelihoods[part]) for part in parts])
    return models, np.nan_to_num(log_likelihoods, nan=-np.inf, neginf=-np.inf)


def run_e_step(data: PackedCounts, model: Draws, workspace: Workspace) -> float:
    """Fill `workspace` with the smoothed probabilities and expected statistics of one `model`.

    Returns the log-likelihood.
    """
    batch, log_likelihood = model[None], np.empty(1)
    parameters = batch.initial, batch.rates, batch.transition
    em.maximize_likelihood(data, False, 0, TOLERANCE, *parameters, workspace, log_likelihood)
    return float(log_likelihood[0])


def _find_worst_fit_rates(data: PackedCounts, fitted_rates: np.ndarray) -> list[float]:
    """Return, per width, the rate in the window of highest deviance from `fitted_rates`."""
    y, exposure = data.y[data.row], data.exposure[data.row]
    candidate_rates = []
    for width in RESIDUAL_WINDOW_WIDTHS:
        starts = np.arange(0, len(y), width)
        events, expected = (
            np.add.reduceat(column, starts) for column in (y, fitted_rates * exposure)
        )
        worst_index = np.where(expected > 0, kl_div(events, expected), -1).argmax()
        candidate_rates.append(_compute_window_rates(y, exposure, width)[worst_index])
    return candidate_rates


def _propose_relocations(data: PackedCounts, model: Draws) -> Draws:
    """Return `model`, then copies with the two most similar states merged and the freed state moved
    to a poorly fitted rate.
    """
    workspace = records.allocate_workspace(data, model.n_states)
    run_e_step(data, model, workspace)
    order, statistics = np.argsort(model.rates), workspace.statistics
    events, exposure = statistics.events[order], statistics.exposure[order] + 1e-100
    pair_events = events[:-1] + events[1:]
    pooled_rates = pair_events / (exposure[:-1] + exposure[1:])
    state_scores = xlogy(events, events / exposure + 1e-300)
    pair = np.argmin(
        state_scores[:-1] + state_scores[1:] - xlogy(pair_events, pooled_rates + 1e-300)
    )
    merged_state, freed_state = order[pair : pair + 2]

    transition_counts = statistics.transition_counts
    transition_counts[merged_state] += transition_counts[freed_state]
    transition_counts[:, merged_state] += transition_counts[:, freed_state]
    transition_counts[freed_state] = transition_counts[:, freed_state] = 1
    transition_counts[freed_state, freed_state] = 4 * model.n_states
    transition_counts += 0.1
    candidate_rates = _find_worst_fit_rates(data, workspace.probability @ model.rates)
    proposals = model[None][[0] * (1 + len(candidate_rates))]
    proposals.rates[1:, merged_state] = max(pooled_rates[pair], model.rates[merged_state])
    proposals.rates[1:, freed_state] = candidate_rates
    proposals.transition[1:] = transition_counts / transition_counts.sum(axis=1, keepdims=True)
    return proposals


def relocate_states(data: PackedCounts, model: Draws) -> tuple[Draws, float]:
    """Improve `model` by moving states to rates that it misses. Return it and its log-likelihood.

    Neither EM nor Gibbs sampling can move a redundant state to a rate that has no state, and random
    starts seldom cover a rare rate.
    """
    for _ in range(2 * model.n_states):
        proposals = _propose_relocations(data, model) if model.n_states > 1 else model[None]
        models, log_likelihoods = run_em(data, proposals, RELOCATION_STEPS, free_start=False)
        if not log_likelihoods.max() > log_likelihoods[0] + MIN_RELOCATION_GAIN:
            return models[0], float(log_likelihoods[0])
        model = models[log_likelihoods.argmax()]
    return model, float(log_likelihoods.max())
