"""The self-checks of lesson 4: when chains mislead."""

import numpy as np

from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise


def _permute_states(Q: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return `Q` with its rows and columns permuted by `order`."""
    return Q[np.ix_(order, order)]


EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    "4.1": FunctionExercise(
        inputs=[
            (0.7, 30.0, 0.02),
            (2.3, 6.5, 0.11),
            (0.15, 140.0, 0.004),
        ],
        solution=lambda sd, tau, error: tau * sd**2 / error**2,
        mistakes=[
            (
                lambda sd, tau, error: sd**2 / error**2,
                "That would do for independent draws. Each of ours is worth only 1 / `tau` of one.",
            ),
            (
                lambda sd, tau, error: tau * sd / error,
                "The error falls with the square root of the draws, so the square is missing.",
            ),
            (
                lambda sd, tau, error: sd**2 / error**2 / tau,
                "Correlation makes the run longer, not shorter.",
            ),
            (
                lambda sd, tau, error: (tau * sd / error) ** 2,
                "`tau` multiplies the variance of the mean, so it should not be squared.",
            ),
            (lambda sd, tau, error: tau * sd**2 / error, "`error` must be squared too."),
            (lambda sd, tau, error: tau * sd / error**2, "`sd` must be squared too."),
        ],
        default_hint="Put ESS = N / tau into error = sd / sqrt(ESS), and solve for N.",
    ),
    "4.2": FunctionExercise(
        inputs=[
            (0.9,),
            (0.65,),
            (0.3,),
        ],
        solution=lambda stay: 1 / (1 + (stay / (1 - stay)) ** 2),
        mistakes=[
            (
                lambda stay: 1 - stay,
                "That is the chance of one switch. This state must disagree with both its "
                "neighbours.",
            ),
            (
                lambda stay: (1 - stay) ** 2,
                "That is the weight of switching. Divide by the total weight of both choices.",
            ),
            (
                lambda stay: 1 / (1 + ((1 - stay) / stay) ** 2),
                "That is the chance of agreeing with the neighbours. Take its complement.",
            ),
        ],
        default_hint="Each choice has a weight: the step into it times the step out of it.",
    ),
    "4.3": FunctionExercise(
        inputs=[
            (
                np.array([3.0, 0.1, 0.5]),
                np.array([[0.7, 0.22, 0.08], [0.04, 0.85, 0.11], [0.31, 0.13, 0.56]]),
            ),
            (
                np.array([1.2, 6.0, 0.4]),
                np.array([[0.6, 0.3, 0.1], [0.02, 0.9, 0.08], [0.05, 0.15, 0.8]]),
            ),
            (np.array([0.8, 2.5]), np.array([[0.9, 0.1], [0.35, 0.65]])),
        ],
        solution=lambda rates, Q: _permute_states(Q, rates.argsort()),
        mistakes=[
            (
                lambda rates, Q: Q[rates.argsort()],
                "You moved the rows but not the columns. A label is both an origin and a "
                "destination.",
            ),
            (
                lambda rates, Q: Q[:, rates.argsort()],
                "You moved the columns but not the rows. A label is both an origin and a "
                "destination.",
            ),
            (
                lambda rates, Q: Q.diagonal()[rates.argsort()],
                "`Q[order, order]` picks out only the diagonal. Index the rows and then the "
                "columns.",
            ),
            (
                lambda rates, Q: _permute_states(Q, rates.argsort().argsort()),
                "That is the inverse permutation. `np.argsort` gives the old label of each new "
                "state.",
            ),
            (
                lambda rates, Q: _permute_states(Q, rates.argsort()[::-1]),
                "That puts the highest rate first. Start with the lowest.",
            ),
        ],
        default_hint="`np.argsort(rates)` lists the old labels in their new order.",
    ),
    "4.4": ChoiceExercise(
        solution="d",
        mistakes={
            "a": (
                "R-hat compares the chains with each other. What if they all miss the same region?"
            ),
            "b": (
                "Chains can converge perfectly to the posterior of a poor model. Lesson 6 "
                "checks models."
            ),
            "c": "Correlated chains can agree well. It is the ESS that measures correlation.",
        },
    ),
}
