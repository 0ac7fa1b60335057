"""The self-checks of lesson 6: checking and forecasting."""

import numpy as np
from scipy.stats import poisson

from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise


def _compute_tail_probabilities(
    observed: float, replicated: np.ndarray
) -> tuple[np.floating, np.floating]:
    """Return the fractions of `replicated` at or below, and at or above, `observed`."""
    return np.mean(replicated <= observed), np.mean(replicated >= observed)


EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    "6.1": FunctionExercise(
        inputs=[
            (4, np.array([5, 4, 9, 3, 5, 7, 4, 8, 5, 6])),
            (12, np.array([9, 12, 7, 15, 10, 12, 8, 11, 6, 12, 9, 5, 14])),
            (0.31, np.array([0.12, 0.44, -0.05, 0.27, 0.2, 0.08, 0.19])),
            (0, np.array([0, 0, 0, 0, 0])),
        ],
        solution=lambda observed, replicated: min(
            _compute_tail_probabilities(observed, replicated)
        ),
        mistakes=[
            (
                lambda observed, replicated: (
                    1 - max(_compute_tail_probabilities(observed, replicated))
                ),
                "Ties count as at least as extreme. With whole numbers there are many, so use ≤ "
                "and ≥.",
            ),
            (
                lambda observed, replicated: _compute_tail_probabilities(observed, replicated)[1],
                "That is only the upper tail. A statistic can also be too small.",
            ),
            (
                lambda observed, replicated: (
                    2 * min(_compute_tail_probabilities(observed, replicated))
                ),
                "That doubles the tail. Return the smaller tail as it is.",
            ),
            (
                lambda observed, replicated: np.mean(replicated > observed),
                "That is the share strictly above. Find both tails, with ties, and take the "
                "smaller.",
            ),
            (
                lambda observed, replicated: _compute_tail_probabilities(observed, replicated)[0],
                "That is only the lower tail. A statistic can also be too large.",
            ),
        ],
        default_hint="Find the share at or above the observed value, and the share at or below it.",
    ),
    "6.2": FunctionExercise(
        inputs=[
            (25, np.array([0.7, 0.2, 0.1]), np.array([13.0, 20.0, 30.0])),
            (4, np.array([0.35, 0.65]), np.array([0.8, 5.5])),
            (11, np.array([0.15, 0.6, 0.25]), np.array([2.4, 7.0, 16.5])),
        ],
        solution=lambda c, probabilities, rates: probabilities @ poisson.sf(c - 1, rates),
        mistakes=[
            (
                lambda c, probabilities, rates: poisson.sf(c - 1, probabilities @ rates),
                "That is one Poisson at the mean rate, whose tail is too thin. Average the "
                "chances.",
            ),
            (
                lambda c, probabilities, rates: probabilities @ poisson.sf(c, rates),
                "That leaves out `count` itself. P(y ≥ c) is 1 - P(y ≤ c - 1).",
            ),
            (
                lambda c, probabilities, rates: poisson.sf(c - 1, rates[probabilities.argmax()]),
                "That assumes the likeliest state, but the risk comes mostly from the others.",
            ),
            (
                lambda c, probabilities, rates: probabilities @ poisson.pmf(c, rates),
                "That is the chance of exactly `count`. Larger counts qualify too.",
            ),
        ],
        default_hint="Find the chance in each state, and weigh it by that state's probability.",
    ),
    "6.3": ChoiceExercise(
        solution="c",
        mistakes={
            "a": "The filter looks only backwards, but those parameters have already seen 1980.",
            "b": (
                "The later years tell the model which state 1980 was in. A forecaster lacks them."
            ),
            "d": (
                "The default prior takes its scale from the counts, so 1980 gets in through the "
                "prior."
            ),
        },
    ),
}
