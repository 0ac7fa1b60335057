"""The self-checks of lesson 2: the likelihood."""

from itertools import product

import numpy as np
from scipy.stats import poisson

from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise, normalize_rows

_PATHS = np.array(list(product([0, 1], repeat=3)))
_JOINT = np.array([0.002, 0.011, 0.037, 0.005, 0.023, 0.071, 0.013, 0.097])


def _compute_state_probability(paths: np.ndarray, joint: np.ndarray, t: int, k: int) -> float:
    """Return P(state `k` at time `t`), weighting `paths` by their `joint` probabilities."""
    return np.average(paths[:, t] == k, weights=joint)


def _compute_shifted_logsumexp(log_values: np.ndarray, shift: float) -> float:
    """Return log(sum(exp(`log_values`))), with exp(`shift`) factored out."""
    return shift + np.log(np.exp(log_values - shift).sum())


def _update_filter(predicted: np.ndarray, rates: np.ndarray, count: int) -> np.ndarray:
    """Return the `predicted` state probabilities conditioned on `count`."""
    return normalize_rows(predicted * poisson.pmf(count, rates))


EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    "2.1": FunctionExercise(
        inputs=[
            (_PATHS, _JOINT, 2, 1),
            (_PATHS, _JOINT, 1, 0),
            (_PATHS, _JOINT[::-1] ** 2, 0, 1),
        ],
        solution=_compute_state_probability,
        mistakes=[
            (
                lambda paths, joint, t, k: joint @ (paths[:, t] == k),
                "That is the joint probability of the state and the counts. Divide by p(y).",
            ),
            (
                lambda paths, joint, t, k: np.mean(paths[:, t] == k),
                "That is the share of the paths, but they are not equally probable. Use `joint`.",
            ),
            (
                lambda paths, joint, t, k: _compute_state_probability(paths, joint, t - 1, k),
                "That is the answer for another time. Here `t` counts from 0, like an index.",
            ),
            (
                lambda paths, joint, t, k: _compute_state_probability(paths, joint, t, 1 - k),
                "That is the answer for the other state. Here `k` counts from 0, like an index.",
            ),
            (
                lambda paths, joint, t, k: _compute_state_probability(paths, joint, k, t),
                "`t` and `k` are swapped. A column of `paths` is a time, and holds states.",
            ),
        ],
        default_hint="`paths[:, t] == k` picks out the paths that are in state `k` at time `t`.",
    ),
    "2.2": FunctionExercise(
        inputs=[
            (np.array([-2000.0, -1000.0, -1001.0]),),
            (np.array([-61000.0, -58000.0, -52001.5, -52000.2, -59000.0]),),
            (np.array([-1.2, -0.3, -2.5, -4.1]),),
        ],
        solution=lambda v: np.logaddexp.reduce(v),
        mistakes=[
            (
                lambda v: _compute_shifted_logsumexp(v, 0),
                "`np.exp` underflowed to zero. Take the largest value out as a factor first.",
            ),
            (
                lambda v: _compute_shifted_logsumexp(v, v.max()) - v.max(),
                "You took the largest value out. Now put it back.",
            ),
            (lambda v: v.max(), "That is the largest term alone. The others add something too."),
            (
                lambda v: v.sum(),
                "Adding logarithms multiplies the probabilities. Here they must be added.",
            ),
            (
                lambda v: _compute_shifted_logsumexp(v, v.min()),
                "`np.exp` overflowed. Only the largest value is safe to take out.",
            ),
            (
                lambda v: _compute_shifted_logsumexp(v, -1000),
                "A fixed shift suits only values near it. Take the shift from `v`.",
            ),
        ],
        default_hint=(
            "For any m, the sum of exp(v) is exp(m) times the sum of exp(v - m). "
            "Choose m from `v` itself."
        ),
    ),
    "2.3": FunctionExercise(
        inputs=[
            (np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.35, 0.65]]), np.array([0.5, 3.0]), 2),
            (
                np.array([0.82, 0.18]),
                np.array([[0.55, 0.45], [0.15, 0.85]]),
                np.array([1.3, 4.6]),
                5,
            ),
            (
                np.array([0.15, 0.6, 0.25]),
                np.array([[0.7, 0.22, 0.08], [0.04, 0.85, 0.11], [0.31, 0.13, 0.56]]),
                np.array([0.4, 1.9, 3.3]),
                0,
            ),
        ],
        solution=lambda phi, Q, rates, y: _update_filter(phi @ Q @ Q, rates, y),
        mistakes=[
            (
                lambda phi, Q, rates, y: _update_filter(phi @ Q, rates, y),
                "Time passes during the gap: the chain takes two steps, not one.",
            ),
            (
                lambda phi, Q, rates, y: _update_filter(
                    _update_filter(phi @ Q, rates, 0) @ Q, rates, y
                ),
                "You treated the missing count as a zero, which is evidence for the quiet state.",
            ),
            (
                lambda phi, Q, rates, y: phi @ Q @ Q * poisson.pmf(y, rates),
                "The probabilities do not sum to one. Divide by their sum.",
            ),
            (
                lambda phi, Q, rates, y: _update_filter(Q @ Q @ phi, rates, y),
                "Rows of `Q` are where the chain comes from, so a step is `phi @ Q`, not `Q @ "
                "phi`.",
            ),
            (
                lambda phi, Q, rates, y: _update_filter(phi @ Q**2, rates, y),
                "`Q**2` squares each entry. Two steps need the matrix product.",
            ),
            (
                lambda phi, Q, rates, y: phi @ Q @ Q,
                "That is the prediction before the new count. Now weigh it by that count.",
            ),
        ],
        default_hint="A step of the filter predicts and then weighs. Which of those needs a count?",
    ),
    "2.4": ChoiceExercise(
        solution="b",
        mistakes={
            "a": (
                "Smoothing uses later counts, which a live alarm would not have had. It "
                "flatters it."
            ),
            "c": (
                "The likeliest path is chosen with the whole series in view, the future included."
            ),
        },
    ),
}
