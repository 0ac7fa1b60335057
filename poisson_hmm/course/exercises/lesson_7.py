"""The self-checks of lesson 7: seasons and noise."""

import numpy as np

from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise


def _estimate_squared_noise(y: np.ndarray, mean: np.ndarray) -> float:
    """Return the moment estimate of c² in Var(y) = mean + c² mean². It may be negative."""
    return ((y - mean) @ (y - mean) - mean.sum()) / (mean @ mean)


EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    "7.1": FunctionExercise(
        inputs=[(0.5, 0.2), (-0.3, 0.7), (0.15, -1.1)],
        solution=lambda a, b: np.exp(2 * np.hypot(a, b)),
        mistakes=[
            (
                lambda a, b: np.exp(np.hypot(a, b)),
                "That compares the peak with the middle. The trough is as far again below it.",
            ),
            (
                lambda a, b: 2 * np.hypot(a, b),
                "That is the difference in the log mean. Turn it into a ratio of means.",
            ),
            (
                lambda a, b: 2 * np.exp(np.hypot(a, b)),
                "Double the height of the wave while it is still a logarithm.",
            ),
            (
                lambda a, b: np.exp(2 * (a + b)),
                "The cosine and the sine peak at different times, so their heights do not add.",
            ),
            (
                lambda a, b: np.exp(2 * (a**2 + b**2)),
                "The height of the wave is the square root of a² + b².",
            ),
        ],
        default_hint="Write down the log mean at the peak and at the trough, and subtract.",
    ),
    "7.2": FunctionExercise(
        inputs=[
            (np.array([[0.9, 0.1], [0.25, 0.75]]), 3),
            (np.array([[0.2, 0.8], [0.65, 0.35]]), 5),
            (np.array([[0.97, 0.03], [0.4, 0.6]]), 2),
        ],
        solution=lambda Q, lag: (np.trace(Q) - 1) ** lag,
        mistakes=[
            (lambda Q, lag: np.trace(Q) - 1, "That is the correlation after one step. Use `lag`."),
            (
                lambda Q, lag: (np.trace(Q) - 1) * lag,
                "Each step multiplies the correlation by the same number, so `lag` is a power.",
            ),
            (
                lambda Q, lag: np.trace(Q**lag) - 1,
                "That raises each chance of staying to the power. Raise the whole correlation.",
            ),
            (
                lambda Q, lag: (np.trace(Q) - 1) ** (lag + 1),
                "That is one step too many. At a lag of 1 the power is 1.",
            ),
            (
                lambda Q, lag: abs(np.trace(Q) - 1) ** lag,
                "Keep the sign. A chain that tends to alternate has a negative correlation.",
            ),
        ],
        default_hint="The chances of staying are `Q[0, 0]` and `Q[1, 1]`.",
    ),
    "7.3": FunctionExercise(
        inputs=[
            (np.array([12, 45, 25, 71, 13]), np.array([18.0, 31.5, 27.0, 52.0, 14.5])),
            (np.array([0, 9, 2, 15]), np.array([2.5, 4.0, 6.5, 8.0])),
            (np.array([11, 19, 32]), np.array([10.0, 21.0, 30.5])),
        ],
        solution=lambda y, mean: np.sqrt(max(_estimate_squared_noise(y, mean), 0)),
        mistakes=[
            (
                lambda y, mean: max(_estimate_squared_noise(y, mean), 0),
                "That is c². Take its square root.",
            ),
            (
                lambda y, mean: np.linalg.norm(y - mean) / np.linalg.norm(mean),
                "That counts all the scatter as extra. First take away a Poisson's own variance.",
            ),
            (
                lambda y, mean: np.sqrt(_estimate_squared_noise(y, mean)),
                "These counts vary less than a Poisson's, so the sum is negative. Return 0 then.",
            ),
            (
                lambda y, mean: np.sqrt(max(sum((y - mean) ** 2 - mean), 0)) / sum(mean),
                "Square each mean before you add them up.",
            ),
            (
                lambda y, mean: np.sqrt(((y - mean) ** 2 - mean).clip(0).sum() / (mean @ mean)),
                "A single week may well fall below zero. Add them all up, and only then stop at 0.",
            ),
        ],
        default_hint=(
            "Divide the sum of the left side by the sum of the squared means, which gives c²."
        ),
    ),
    "7.4": ChoiceExercise(
        solution="d",
        mistakes={
            "a": "One Poisson rate is easy to beat. At counts of 500, a little noise would do it.",
            "b": "That shows that the sampler worked. A wrong model can be estimated precisely.",
            "c": "A state that keeps to the calendar is a weekly cycle in disguise.",
        },
    ),
}
