"""The self-checks of lesson 9: many neurons, one state."""

import numpy as np
from scipy.stats import poisson

from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise


def _to_probability(odds: float) -> float:
    return odds / (1 + odds)


EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    "9.1": FunctionExercise(
        inputs=[
            (np.array([2, np.nan, 0]), np.array([[0.4, 1.3, 0.7], [2.1, 0.2, 1.6]])),
            (np.array([1.0, 3.0]), np.array([[0.5, 2.2], [1.7, 0.9], [3.1, 4.0]])),
            (
                np.array([np.nan, 4, np.nan, 1]),
                np.array([[1.1, 2.5, 0.3, 0.8], [0.6, 5.2, 1.9, 0.1]]),
            ),
        ],
        solution=lambda y, rates: poisson.logpmf(y[y >= 0], rates[:, y >= 0]).sum(axis=1),
        mistakes=[
            (
                lambda y, rates: poisson.logpmf(np.nan_to_num(y), rates).sum(axis=1),
                "That treats a lost neuron as a silent one. Leave its term out.",
            ),
            (
                lambda y, rates: poisson.logpmf(y, rates).sum(axis=1),
                "One NaN makes the whole sum NaN. Add up only the neurons that were seen.",
            ),
            (
                lambda y, rates: np.nansum(poisson.logpmf(y, rates), axis=0),
                "That adds over the states. Add over the neurons, which are the columns.",
            ),
            (
                lambda y, rates: np.nansum(poisson.pmf(y, rates), axis=1),
                "Independent probabilities multiply, so it is their logarithms that add.",
            ),
        ],
        default_hint="Add `poisson.logpmf(y, rates)` over the neurons whose count is not NaN.",
    ),
    "9.2": FunctionExercise(
        inputs=[
            (np.array([0.7, 0.3]), np.array([0.2, 1.5]), np.array([0.9, 2.4])),
            (np.array([0.15, 0.85]), np.array([3.0, 0.4]), np.array([0.5, 1.7])),
            (np.array([0.5, 0.2, 0.3]), np.array([1.0, 4.0, 2.5]), np.array([0.3, 0.8, 6.0])),
        ],
        solution=lambda shares, a, b: np.cov(a, b, aweights=shares, bias=True)[0, 1],
        mistakes=[
            (
                lambda shares, a, b: shares @ (a * b),
                "That is the mean of the product. Take away the product of the means.",
            ),
            (
                lambda shares, a, b: shares @ (a * b) - a.mean() * b.mean(),
                "A neuron's mean weights each state by its share of the time.",
            ),
            (
                lambda shares, a, b: np.cov(a, b, bias=True)[0, 1],
                "That gives every state the same share of the time. Use `shares`.",
            ),
        ],
        default_hint="In state k, the mean of the product of the two counts is `a[k] * b[k]`.",
    ),
    "9.3": FunctionExercise(
        inputs=[(0.2, 3.0, 2.0), (0.05, 0.4, 1.5), (0.6, 5.0, -0.5)],
        solution=lambda chance, odds_ratio, x: 1 / (1 + (1 / chance - 1) / odds_ratio**x),
        mistakes=[
            (
                lambda chance, odds_ratio, x: chance / (1 - chance) * odds_ratio**x,
                "Those are the odds. Turn them back into a chance.",
            ),
            (
                lambda chance, odds_ratio, x: _to_probability(chance * odds_ratio**x),
                "Turn the chance into odds before you multiply.",
            ),
            (
                lambda chance, odds_ratio, x: chance * odds_ratio**x,
                "That multiplies the chance, which could then pass 1. Multiply the odds.",
            ),
            (
                lambda chance, odds_ratio, x: _to_probability(
                    chance / (1 - chance) * odds_ratio * x
                ),
                "Each unit multiplies the odds again, so `x` is a power.",
            ),
        ],
        default_hint="A chance p has odds p / (1 - p), and odds r are a chance of r / (1 + r).",
    ),
    "9.4": ChoiceExercise(
        solution="b",
        mistakes={
            "a": "In our model the neuron has only two rates, and the light changes neither.",
            "c": "The light makes a switch likelier, not certain. And noise does not delay a mean.",
            "d": "The light changes how often the neuron is in its faster state, and so its mean.",
        },
    ),
}
