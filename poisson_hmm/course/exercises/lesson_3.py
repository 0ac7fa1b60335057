"""The self-checks of lesson 3: Gibbs sampling."""

import numpy as np

from poisson_hmm.course.grading import FunctionExercise, normalize_rows


def _count_transitions(z: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return the matrix of transition counts in the path `z`, with the shape of `alpha`."""
    one_hot = np.eye(len(alpha))[z]
    return one_hot[:-1].T @ one_hot[1:]


EXERCISES: dict[str, FunctionExercise] = {
    "3.1": FunctionExercise(
        inputs=[
            (2.5, 0.4, np.array([3, 0, 4]), np.array([2.0, 0.5, 3.25])),
            (0.7, 3.0, np.array([1, 12, 6, 2]), np.array([0.3, 4.1, 1.6, 2.2])),
            (6.0, 1.75, np.array([9, 5]), np.array([7.5, 0.8])),
        ],
        solution=lambda a, b, y, e: (a + y.sum(), b + e.sum()),
        mistakes=[
            (
                lambda a, b, y, e: (a + y.sum(), b + len(y)),
                "You added the number of counts. With exposures, what multiplies λ in the "
                "exponent?",
            ),
            (
                lambda a, b, y, e: (a + y.sum(), 1 / (b + e.sum())),
                "That is the scale, which NumPy wants. Return the rate, which is its reciprocal.",
            ),
            (
                lambda a, b, y, e: (y.sum(), e.sum()),
                "The prior is missing: `a` and `b` belong in the answer.",
            ),
            (
                lambda a, b, y, e: (a - 1 + y.sum(), b + e.sum()),
                "The exponent of λ is the shape less one, so add that one back.",
            ),
            (
                lambda a, b, y, e: (b + e.sum(), a + y.sum()),
                "The two are swapped. Return the shape first.",
            ),
            (
                lambda a, b, y, e: (a + (y / e).sum(), b + len(y)),
                "Do not divide the counts by the exposures: a longer watch must count for more.",
            ),
            (
                lambda a, b, y, e: (a + y.sum(), 1 / b + e.sum()),
                "`b` is already a rate, and not a scale. Use it as it is.",
            ),
        ],
        default_hint=(
            "Multiply the prior by the Poisson probabilities. Collect the powers of λ and of "
            "exp(-λ)."
        ),
    ),
    "3.2": FunctionExercise(
        inputs=[
            (np.array([0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 1]), np.array([[3.0, 1.2], [0.4, 0.7]])),
            (np.array([1, 1, 0, 1, 1, 1, 0, 0, 1, 0]), np.array([[0.5, 2.0], [1.5, 6.0]])),
            (
                np.array([0, 1, 2, 2, 2, 0, 1, 1, 2, 0, 0, 1, 0, 2]),
                np.array([[4.0, 0.3, 0.9], [1.1, 2.5, 0.6], [0.2, 1.7, 5.0]]),
            ),
        ],
        solution=lambda z, alpha: normalize_rows(alpha + _count_transitions(z, alpha)),
        mistakes=[
            (
                lambda z, alpha: normalize_rows(alpha + _count_transitions(z, alpha).T),
                "Your tallies are transposed. The row is the earlier state, and the column the "
                "later.",
            ),
            (
                lambda z, alpha: normalize_rows(_count_transitions(z, alpha)),
                "Those are the observed shares. Add the prior's `alpha` to the tallies.",
            ),
            (
                lambda z, alpha: (n := alpha + _count_transitions(z, alpha)) / n.sum(axis=1),
                "Each row must sum to one. Divide by `sum(axis=1, keepdims=True)`.",
            ),
            (
                lambda z, alpha: normalize_rows((alpha + _count_transitions(z, alpha)).T).T,
                "You made the columns sum to one. It is each row that is a distribution.",
            ),
            (
                lambda z, alpha: normalize_rows(alpha + (_count_transitions(z, alpha) > 0)),
                "`n[rows, columns] += 1` counts a repeated pair only once. Use `np.add.at` or a "
                "loop.",
            ),
            (
                lambda z, alpha: alpha + _count_transitions(z, alpha),
                "Those are the Dirichlet's parameters. Its mean is each one's share of its row.",
            ),
        ],
        default_hint=(
            "Tally the steps from i to j, and recall the mean of a Dirichlet distribution."
        ),
    ),
    "3.3": FunctionExercise(
        inputs=[
            (np.array([0.7, 0.3]), np.array([[0.9, 0.1], [0.35, 0.65]]), np.array([0.2, 0.5]), 1),
            (
                np.array([0.25, 0.75]),
                np.array([[0.55, 0.45], [0.15, 0.85]]),
                np.array([0.31, 0.06]),
                0,
            ),
            (
                np.array([0.5, 0.1, 0.4]),
                np.array([[0.7, 0.22, 0.08], [0.04, 0.85, 0.11], [0.31, 0.13, 0.56]]),
                np.array([0.03, 0.27, 0.14]),
                2,
            ),
        ],
        solution=lambda initial, Q, f, j: normalize_rows(initial * f * Q[:, j]),
        mistakes=[
            (
                lambda initial, Q, f, j: normalize_rows(initial * f * Q[j]),
                "You used a row of `Q`. The step goes from each candidate into `second`: a column.",
            ),
            (
                lambda initial, Q, f, j: normalize_rows(initial * f),
                "The step out of the first state is missing. The second state is evidence too.",
            ),
            (
                lambda initial, Q, f, j: normalize_rows(f * Q[:, j]),
                "No step leads into the first state, but `initial` takes that factor's place.",
            ),
            (
                lambda initial, Q, f, j: normalize_rows(initial * Q[:, j]),
                "The first count is missing: multiply by `f`.",
            ),
            (
                lambda initial, Q, f, j: initial * f * Q[:, j],
                "The probabilities do not sum to one. Divide by their sum.",
            ),
        ],
        default_hint="Three factors of the joint density contain the first state. Multiply them.",
    ),
    "3.4": FunctionExercise(
        inputs=[
            (np.array([[0.2, 3.1], [0.5, 2.2], [0.1, 2.6]]),),
            (np.array([[0.3, 1.7], [0.13, 2.9], [0.4, 3.8], [0.07, 2.3], [0.22, 1.6]]),),
            (np.array([[0.9, 4.0], [0.6, 9.5], [1.4, 3.0], [0.35, 2.5]]),),
        ],
        solution=lambda draws: np.median(draws[:, 1] / draws[:, 0]),
        mistakes=[
            (
                lambda draws: np.median(draws[:, 1]) / np.median(draws[:, 0]),
                "That is the ratio of the medians. Take the ratio within each draw first.",
            ),
            (
                lambda draws: np.mean(draws[:, 1] / draws[:, 0]),
                "That is the mean of the ratios. Return their median.",
            ),
            (
                lambda draws: np.median(draws[:, 0] / draws[:, 1]),
                "That is upside down. Divide the second state's rate by the first's.",
            ),
            (
                lambda draws: np.median(draws[1] / draws[0]),
                "Each row is a draw, so a state's rates are a column, such as `draws[:, 0]`.",
            ),
            (
                lambda draws: (draws[:, 1] / draws[:, 0])[len(draws) // 2],
                "That is the middle draw. The median is the middle of the ratios once sorted.",
            ),
        ],
        default_hint="A function of the parameters has one value for each draw.",
    ),
}
