"""The self-checks of lesson 5: how many states."""

import numpy as np
from scipy.special import softmax

from poisson_hmm.course.grading import Function, FunctionExercise, normalize_rows


def _make_bic_function(count_parameters: Function) -> Function:
    """Return a BIC function that penalises `count_parameters(K)` parameters."""
    return lambda log_likelihood, K, T: count_parameters(K) * np.log(T) - 2 * log_likelihood


EXERCISES: dict[str, FunctionExercise] = {
    "5.1": FunctionExercise(
        inputs=[
            (-150.0, 4, 120),
            (-83.5, 2, 57),
            (-912.25, 7, 1500),
        ],
        solution=_make_bic_function(lambda K: K**2 + K - 1),
        mistakes=[
            (
                _make_bic_function(lambda K: K**2),
                "That charges for K² parameters, as many as with a fixed start. Count the rates, "
                "the free entries of `Q`, and those of the start.",
            ),
            (
                _make_bic_function(lambda K: K**2 + 2 * K - 1),
                "That charges for K parameters too many. Each row of `Q` sums to one, so its "
                "last entry is not free.",
            ),
            (
                _make_bic_function(lambda K: K**2 + K),
                "That charges for one parameter too many. The start and each row of `Q` sum to "
                "one, so the last entry of each is not free.",
            ),
            (
                _make_bic_function(lambda K: K**2 + 2 * K),
                "Probabilities that sum to one have one free entry fewer than their number.",
            ),
            (
                lambda ll, K, T: 2 * (K**2 + K - 1) - 2 * ll,
                "That is AIC. BIC charges log T for each parameter, not 2.",
            ),
            (
                lambda ll, K, T: (K**2 + K - 1) * np.log(T) + 2 * ll,
                "The log-likelihood enters with a minus sign, so that lower is better.",
            ),
            (
                _make_bic_function(lambda K: K**2 - 1),
                "That charges for K parameters too few. Each rate is one.",
            ),
        ],
        default_hint="Count the rates, the free entries of `Q`, and the free entries of the start.",
    ),
    "5.2": FunctionExercise(
        inputs=[
            (np.array([-1003.0, -1001.0, -1000.0]), np.array([0.6, 0.3, 0.1])),
            (np.array([-43000.0, -40000.4, -40002.1, -41900.0]), np.array([0.4, 0.05, 0.35, 0.2])),
            (np.array([-7.2, -9.9]), np.array([0.15, 0.85])),
        ],
        solution=lambda log_p, prior: softmax(log_p + np.log(prior)),
        mistakes=[
            (
                lambda log_p, prior: softmax(log_p),
                "That treats the models as equally probable beforehand. Use `prior_chances`.",
            ),
            (
                lambda log_p, prior: normalize_rows(prior * np.exp(log_p)),
                "`np.exp` underflowed, leaving 0 / 0. Subtract the largest log evidence first.",
            ),
            (
                lambda log_p, prior: normalize_rows(prior * log_p),
                "Bayes' rule multiplies by the evidence, not by its logarithm.",
            ),
            (
                lambda log_p, prior: softmax(log_p + prior),
                "You added chances to logarithms. Take the logarithm of the chances first.",
            ),
            (
                lambda log_p, prior: normalize_rows(prior * np.exp(log_p + 1000)),
                "A fixed shift suits only values near it. Subtract the largest log evidence.",
            ),
        ],
        default_hint=(
            "The posterior is proportional to the prior times the evidence. Any shift of the "
            "logarithms must be chosen from `log_evidence` itself."
        ),
    ),
    "5.3": FunctionExercise(
        inputs=[
            (
                np.array([-200.0, -201.0, -203.0]),
                np.array([2, 6, 20]),
                np.array([9, 21, 30]),
                2.5,
                0.4,
            ),
            (
                np.array([-151.7, -150.2, -153.1, -150.9]),
                np.array([5, 0, 11, 3]),
                np.array([17, 0, 26, 14]),
                0.8,
                3.0,
            ),
            (np.array([-12.3, -11.6]), np.array([7, 4]), np.array([13, 19]), 4.0, 1.6),
        ],
        solution=lambda log_w, n, s, a, b: softmax(log_w) @ ((a + s) / (b + n)),
        mistakes=[
            (
                lambda log_w, n, s, a, b: np.mean((a + s) / (b + n)),
                "The groups are not equally probable. Weigh them by `exp(log_weights)`.",
            ),
            (
                lambda log_w, n, s, a, b: (a + softmax(log_w) @ s) / (b + softmax(log_w) @ n),
                "Find each group's mean first, and then average. You averaged the tallies.",
            ),
            (
                lambda log_w, n, s, a, b: softmax(log_w) @ (s / n),
                "The prior is missing from each group's mean: use `a` and `b`.",
            ),
            (
                lambda log_w, n, s, a, b: normalize_rows(log_w) @ ((a + s) / (b + n)),
                "Those are logarithms of weights. Exponentiate them before averaging.",
            ),
            (
                lambda log_w, n, s, a, b: np.exp(log_w) @ ((a + s) / (b + n)),
                "The weights must sum to one. Divide by their total, which is the evidence.",
            ),
            (
                lambda log_w, n, s, a, b: softmax(log_w) @ ((a + s) / (1 / b + n)),
                "`b` is already a rate, and not a scale. Use it as it is.",
            ),
        ],
        default_hint=(
            "Given its tallies, the rate has a Gamma posterior, whose mean is shape / rate."
        ),
    ),
}
