"""Maximum likelihood for the plain model: EM from many starts, and then L-BFGS."""

import numpy as np
from scipy.special import softmax
lazy from scipy.optimize import minimize

from poisson_hmm.data.counts import Counts
from poisson_hmm.inference.conjugate.clustering import refine_model
from poisson_hmm.inference.conjugate.initialization import (
    draw_random_starts,
    run_e_step,
    run_em,
    select_pilot_data,
)
from poisson_hmm.inference.kernel_inputs import estimate_pass_cost, pack_counts
from poisson_hmm.kernels import records
from poisson_hmm.kernels.records import PackedCounts
from poisson_hmm.model.draws import Draws, build_markov_draws
from poisson_hmm.model.markov import compute_stationary_gradient, stationary

# EM steps in each round on the pilot data. The best third of the starts advance to the next round.
PILOT_ROUNDS = (12, 30, 60)
# The budget for the final candidates on the full data, in the units of `estimate_pass_cost`.
FINAL_COST_BUDGET = 3e8
# L-BFGS can reorder close candidates, so several are refined if the budget allows.
# EM ignores a stationary initial distribution, which reorders them most on a short series.
MAX_CANDIDATES, MAX_STATIONARY_CANDIDATES = 3, 6
PASSES_PER_CANDIDATE = 150


def _select_best_distinct(candidates: Draws, log_likelihoods: np.ndarray, n_best: int) -> Draws:
    """Return the `n_best` best `candidates`, skipping those at the same optimum as a better one."""
    order = np.argsort(-log_likelihoods, kind="stable")
    with np.errstate(invalid="ignore"):
        is_distinct = np.append(True, np.diff(log_likelihoods[order]) < -1e-4)
    return candidates[order[is_distinct][:n_best]]


def _refine_with_lbfgs(
    data: PackedCounts, start: Draws, is_stationary: bool, n_steps: int
) -> tuple[Draws, float]:
    """Run L-BFGS from `start`, on log rates and logits. Return the model and its log-likelihood.

    It converges quickly along ridges where EM is slow. By Fisher's identity the gradient is that of
    the expected complete-data log-likelihood.
    """
    n_states = start.n_states
    workspace = records.allocate_workspace(data, n_states)
    statistics = workspace.statistics
    start_log_likelihood = run_e_step(data, start, workspace)
    # Scaling each coordinate by its standard error makes the problem well conditioned.
    scale = np.sqrt(1 + np.append(statistics.events, statistics.transition_counts))

    def unpack_model(x: np.ndarray) -> Draws:
        x = np.clip(x / scale, -200, 200)
        transition = softmax(x[n_states:].reshape(n_states, n_states), axis=1)
        initial = stationary(transition) if is_stationary else start.initial
        return build_markov_draws(np.exp(x[:n_states]), transition, initial)

    def compute_loss_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        model = unpack_model(x)
        log_likelihood = run_e_step(data, model, workspace)
        transition_counts = statistics.transition_counts
        if is_stationary:
            transition_counts = transition_counts + compute_stationary_gradient(
                model.transition, statistics.initial_counts
            )
        rate_gradient = statistics.events - model.rates * statistics.exposure
        row_totals = transition_counts.sum(axis=1, keepdims=True)
        logit_gradient = transition_counts - model.transition * row_totals
        return -log_likelihood, -np.append(rate_gradient, logit_gradient) / scale

    # EM may make the last state absorbing. The stationary distribution is then concentrated on it,
    # and the gradient vanishes at such extreme logits. So each transition probability has a floor.
    min_transition = 0.1 / len(data.row) if is_stationary else 1e-30
    x = np.log(np.append(start.rates, np.maximum(start.transition, min_transition))) * scale
    # A gradient g predicts a gain of g² / 2, and a relative gain below 1e-13 is lost in rounding.
    gradient_tolerance = max(1e-5, np.sqrt(2e-13 * abs(start_log_likelihood)))
    options = {"maxfun": n_steps, "ftol": 1e-14, "gtol": gradient_tolerance, "maxcor": 30}
    result = minimize(compute_loss_and_gradient, x, jac=True, method="L-BFGS-B", options=options)
    return unpack_model(result.x), -float(result.fun)


def find_mle(
    counts: Counts,
    n_states: int,
    fixed_initial: np.ndarray | None,
    is_free: bool,
    restarts: int | None,
    rng: np.random.Generator,
) -> tuple[Draws, float]:
    """Return the maximum-likelihood parameters as a sample of one draw, and their log-likelihood.

    The initial distribution is `fixed_initial` if that is not None, estimated if `is_free`, and
    otherwise stationary.
    """
    is_stationary = fixed_initial is None and not is_free
    data = pack_counts(counts)
    pilot_data = select_pilot_data(data)
    if restarts is None:
        restarts = n_states * int(np.clip(1e4 * n_states / len(pilot_data.row), 12, 40 * n_states))
    candidates = draw_random_starts(pilot_data, n_states, restarts, rng)
    if fixed_initial is not None and pilot_data is data:
        candidates.initial[:] = fixed_initial
    for n_steps in PILOT_ROUNDS:
        candidates, log_likelihoods = run_em(
            pilot_data, candidates, n_steps, is_free and pilot_data is data
        )
        candidates = _select_best_distinct(
            candidates, log_likelihoods, max(6, len(candidates) // 3)
        )
    if fixed_initial is not None and pilot_data is not data:  # the pilot ignored `fixed_initial`
        copies = candidates[np.repeat(np.arange(min(len(candidates), 3)), n_states**2)]
        candidates = copies.permute_states(rng.random(copies.rates.shape).argsort(axis=1))
        candidates.initial[:] = fixed_initial

    n_passes = int(FINAL_COST_BUDGET / estimate_pass_cost(data, n_states))
    candidates, log_likelihoods = run_em(
        data, candidates, int(np.clip(n_passes // 1000, 3, 60)), is_free
    )
    best_index = log_likelihoods.argmax()
    refined, log_likelihood = refine_model(data, candidates[best_index])
    candidates.rates[best_index] = refined.rates
    candidates.transition[best_index] = refined.transition
    log_likelihoods[best_index] = log_likelihood
    max_candidates = (
        MAX_STATIONARY_CANDIDATES if is_stationary and pilot_data is data else MAX_CANDIDATES
    )
    candidates = _select_best_distinct(
        candidates, log_likelihoods, np.clip(n_passes // PASSES_PER_CANDIDATE, 1, max_candidates)
    )
    n_steps = np.clip(n_passes // MAX_CANDIDATES, PASSES_PER_CANDIDATE, 1000)
    results = [
        _refine_with_lbfgs(data, candidates[i], is_stationary, n_steps)
        for i in range(len(candidates))
    ]
    best, log_likelihood = max(results, key=lambda pair: pair[1])
    if is_free:  # L-BFGS held the initial distribution fixed
        candidates, log_likelihoods = run_em(data, best[None], 200, free_start=True)
        best, log_likelihood = candidates[0], float(log_likelihoods[0])

    order = np.argsort(best.rates, kind="stable")
    if fixed_initial is not None:  # permute only states with equal initial probability
        order[np.argsort(fixed_initial, kind="stable")] = np.lexsort((best.rates, fixed_initial))
    return best.permute_states(order)[None], log_likelihood
