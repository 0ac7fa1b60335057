"""The self-check that ends each exercise, and the verdicts that it leaves in a notebook."""

from dataclasses import dataclass
from typing import Any

lazy from IPython.display import display

from poisson_hmm.course.exercises import EXERCISES
from poisson_hmm.course.grading import CORRECT
from poisson_hmm.limits import InputError

_METADATA_KEY = "self_check"


@dataclass(frozen=True)
class CheckResult:
    """The result of a self-check. It is truthy if the answer is correct, so a cell can branch."""

    correct: bool

    def __bool__(self) -> bool:
        return self.correct

    def _ipython_display_(self) -> None:
        """Display nothing, since `check_answer` has already displayed the verdict."""


def check_answer(exercise: str, answer: Any) -> CheckResult:
    """Display whether `answer` solves `exercise`, such as "2.1", with a hint if it does not.

    A wrong or missing answer raises nothing, so a notebook runs to its end in any state.
    """
    if str(exercise) not in EXERCISES:
        raise InputError(f"There is no exercise {exercise!r}. Give one of {', '.join(EXERCISES)}.")
    verdict, advice = EXERCISES[str(exercise)].grade_answer(answer)
    heading = f"Exercise {exercise}: {verdict.lower()}."
    display(
        {"text/markdown": f"**{heading}** {advice}", "text/plain": f"{heading} {advice}"},
        raw=True,
        metadata={_METADATA_KEY: {"exercise": str(exercise), "verdict": verdict}},
    )
    return CheckResult(verdict == CORRECT)


def extract_verdicts(notebook: dict[str, Any]) -> list[tuple[str, str]]:
    """Return (exercise, verdict) for each self-check in an executed `notebook`."""
    outputs = (output for cell in notebook["cells"] for output in cell.get("outputs", []))
    records = (output.get("metadata", {}).get(_METADATA_KEY) for output in outputs)
    return [(record["exercise"], record["verdict"]) for record in records if record]
