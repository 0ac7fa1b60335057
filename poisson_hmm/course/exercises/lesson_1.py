"""The self-checks of lesson 1: why one Poisson fails."""

import numpy as np
from scipy.stats import poisson

from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise

EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    "1.1": FunctionExercise(
        inputs=[
            (3, 0.5, 40),
            (6, 2.3, 17),
            (9, 1.7, 365),
        ],
        solution=lambda c, rate, n: 1 - poisson.cdf(c - 1, rate) ** n,
        mistakes=[
            (
                lambda c, rate, n: 1 - poisson.cdf(c, rate) ** n,
                "That leaves out `count` itself. P(y ≥ c) is 1 - P(y ≤ c - 1).",
            ),
            (
                lambda c, rate, n: poisson.sf(c - 1, rate),
                "That is the chance for one interval. There are `n` chances to see such a count.",
            ),
            (
                lambda c, rate, n: n * poisson.sf(c - 1, rate),
                "That is the expected number of such intervals, which can exceed 1. Multiply "
                "chances instead of adding them.",
            ),
            (
                lambda c, rate, n: 1 - (1 - poisson.pmf(c, rate)) ** n,
                "That counts only intervals with exactly `count`. Larger counts qualify too.",
            ),
            (
                lambda c, rate, n: poisson.cdf(c - 1, rate) ** n,
                "That is the chance that no interval reaches `count`. Take its complement.",
            ),
        ],
        default_hint=(
            "Start from the chance that every one of the `n` intervals stays below `count`."
        ),
    ),
    "1.2": FunctionExercise(
        inputs=[
            (np.array([0.7, 0.3]), np.array([1.5, 6.0])),
            (np.array([0.15, 0.85]), np.array([9.0, 0.4])),
            (np.array([0.2, 0.45, 0.35]), np.array([0.3, 11.0, 2.6])),
        ],
        solution=lambda w, rates: w @ (rates + rates**2) - (w @ rates) ** 2,
        mistakes=[
            (
                lambda w, rates: w @ rates,
                "That is only the Poisson noise within each state. Add the variance of the rate.",
            ),
            (
                lambda w, rates: w @ rates**2 - (w @ rates) ** 2,
                "That is only the variance of the rate. Add the Poisson noise within each state.",
            ),
            (
                lambda w, rates: w**2 @ rates,
                "That is the variance of a weighted sum of counts. A mixture picks one state.",
            ),
            (
                lambda w, rates: w @ (rates + rates**2),
                "That is the mean of y². Subtract the square of the mean.",
            ),
            (
                lambda w, rates: w @ rates + rates.var(),
                "`rates.var()` treats the states as equally common. Use the weights.",
            ),
        ],
        default_hint=(
            "Within a state, a count's mean and its variance both equal that state's rate."
        ),
    ),
    "1.3": FunctionExercise(
        inputs=[
            (np.array([[0.9, 0.1], [0.35, 0.65]]),),
            (np.array([[0.55, 0.45], [0.15, 0.85]]),),
            (np.array([[0.7, 0.22, 0.08], [0.04, 0.85, 0.11], [0.31, 0.13, 0.56]]),),
        ],
        solution=lambda Q: 1 / (1 - Q.diagonal()),
        mistakes=[
            (
                lambda Q: Q.diagonal() / (1 - Q.diagonal()),
                "You counted only the stays. A visit also includes its first step.",
            ),
            (
                lambda Q: 1 / Q.diagonal(),
                "A visit ends when the chain leaves, so it is the chance of leaving that matters.",
            ),
            (
                lambda Q: 1 - Q.diagonal(),
                "That is the chance that a visit ends at each step. How long is the wait for that?",
            ),
            (
                lambda Q: 1 / (1 - Q.diagonal()[::-1]),
                "Each state has the other's answer. Row k says where the chain goes from state k.",
            ),
        ],
        default_hint=(
            "If a coin shows heads with probability p, how many tosses does one head take on "
            "average?"
        ),
    ),
    "1.4": ChoiceExercise(
        solution="c",
        mistakes={
            "a": (
                "The variance depends only on how often each count occurs, and on that the "
                "models agree."
            ),
            "b": (
                "Shuffling leaves the zeros as they are. Look for something that shuffling changes."
            ),
            "d": (
                "The mean is the same in any order. Look for something that depends on the order."
            ),
        },
    ),
}
