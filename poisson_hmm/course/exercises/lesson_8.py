"""The self-checks of lesson 8: a jump or a drift?"""

import numpy as np

from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise

Array = np.ndarray

_STARTS = np.array([1901, 1902, 1903, 1904])
_RATES = np.array([4.1, 3.6, 3.3, 2.7]), np.array([1.9, 1.4, 1.2, 0.5])
_INTERVAL_Z_SCORES = np.array([-2, 2])


def _compute_expected_rate(
    probabilities: Array, has_begun: Array, before: Array, after: Array
) -> float:
    """Return the mean rate over change dates: `after` where `has_begun`, and `before` elsewhere."""
    return (
        probabilities[has_begun] @ after[has_begun] + probabilities[~has_begun] @ before[~has_begun]
    )


def _compute_root_mean_square(values: Array) -> float:
    return np.sqrt(values @ values / len(values))


EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    "8.1": FunctionExercise(
        inputs=[
            (1902, _STARTS, np.array([0.1, 0.25, 0.45, 0.2]), *_RATES),
            (1903, _STARTS, np.array([0.15, 0.5, 0.05, 0.3]), *_RATES),
            (
                11,
                np.array([11, 12, 13]),
                np.array([0.6, 0.3, 0.1]),
                np.array([2.0, 2.6, 3.9]),
                np.array([7.5, 8.8, 9.4]),
            ),
        ],
        solution=lambda year, starts, p, old, new: _compute_expected_rate(
            p, starts <= year, old, new
        ),
        mistakes=[
            (
                lambda year, starts, p, old, new: _compute_expected_rate(
                    p, starts < year, old, new
                ),
                "A start is the first year at the new rate, so that year itself has `after`.",
            ),
            (
                lambda year, starts, p, old, new: _compute_expected_rate(
                    p, starts <= year, new, old
                ),
                "That is the wrong way round. If the start has come by `year`, `after` applies.",
            ),
            (
                lambda year, starts, p, old, new: np.where(starts <= year, new, old)[p.argmax()],
                "That takes the likeliest date for certain. Average over all the dates.",
            ),
            (
                lambda year, starts, p, old, new: np.mean(np.where(starts <= year, new, old)),
                "That treats the dates as equally likely. Weigh them by `chances`.",
            ),
            (
                lambda year, starts, p, old, new: _compute_expected_rate(
                    p, starts == year, old, new
                ),
                "The new rate lasts. It applies if the start was in `year` or in any earlier one.",
            ),
        ],
        default_hint=(
            "For each start, pick the rate that applies in `year`. Then weigh by the chances."
        ),
    ),
    "8.2": FunctionExercise(
        inputs=[(-0.8, 3, 0.6, 0.9), (1.3, 10, 0.25, 0.97), (0.45, 2, 1.4, 0.55)],
        solution=lambda x, h, sd, rho: (rho**h * x, sd * np.sqrt(1 - rho ** (2 * h))),
        mistakes=[
            (
                lambda x, h, sd, rho: (rho * x, sd * np.sqrt(1 - rho**2)),
                "That is one step ahead. Use `h`.",
            ),
            (
                lambda x, h, sd, rho: (rho**h * x, sd * np.sqrt(1 - rho**h)),
                "Shrinking a number by some factor shrinks its variance by the factor's square.",
            ),
            (
                lambda x, h, sd, rho: (rho**h * x, sd**2 * (1 - rho ** (2 * h))),
                "That is the variance. Return the standard deviation.",
            ),
            (
                lambda x, h, sd, rho: (rho**h * x, sd * np.sqrt(h * (1 - rho**2))),
                "That spread grows for ever, but the earlier steps fade too. It must level off.",
            ),
            (
                lambda x, h, sd, rho: (x, sd * np.sqrt(1 - rho ** (2 * h))),
                "The spread is right, but only a share of today's level survives.",
            ),
        ],
        default_hint=(
            "Put the share that survives `h` steps in place of the persistence, in both terms."
        ),
    ),
    "8.3": FunctionExercise(
        inputs=[
            (-0.25, np.array([0.04, -0.11, 0.02, -0.07, 0.01])),
            (0.4, np.array([0.3, 0.12, -0.05])),
            (-1.1, np.array([-0.2, -0.35, 0.15, -0.6])),
        ],
        solution=lambda x, placebos: np.exp(
            x + _INTERVAL_Z_SCORES * _compute_root_mean_square(placebos)
        ),
        mistakes=[
            (
                lambda x, placebos: x + _INTERVAL_Z_SCORES * _compute_root_mean_square(placebos),
                "Those are log ratios. Turn each end into a ratio.",
            ),
            (
                lambda x, placebos: np.exp(x + _INTERVAL_Z_SCORES * placebos.std()),
                "That measures the placebos from their own mean. Measure them from the truth, 0.",
            ),
            (
                lambda x, placebos: np.exp(
                    x + _INTERVAL_Z_SCORES * np.linalg.norm(placebos) / len(placebos)
                ),
                "That is the error of the placebos' average. The law is like a single placebo.",
            ),
            (
                lambda x, placebos: (
                    np.exp(x) + _INTERVAL_Z_SCORES * _compute_root_mean_square(placebos)
                ),
                "The error belongs to the logarithm. Add it first, and then take the exponential.",
            ),
            (
                lambda x, placebos: np.exp(x + _INTERVAL_Z_SCORES * np.mean(placebos**2)),
                "That uses the mean square. The standard error is its square root.",
            ),
        ],
        default_hint=(
            "Square, average and take the root. Then go twice that each way from `log_ratio`."
        ),
    ),
}
