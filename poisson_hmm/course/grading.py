"""Grade an answer by comparing it with the solution and with known mistakes."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

CORRECT, INCORRECT, UNATTEMPTED = "Correct", "Not yet", "Not attempted yet"
Grade = tuple[str, str]  # one of those three verdicts, and advice
Function = Callable[..., Any]
Arguments = tuple[Any, ...]

MAX_CODE_LENGTH = 300  # characters, of a call or a result that a hint quotes
_UNATTEMPTED_GRADE = UNATTEMPTED, "Replace the `...` with your answer, and run the cell again."


@dataclass(frozen=True)
class FunctionExercise:
    """An exercise whose answer is a function, which must match `solution` on all `inputs`.

    `mistakes` pairs a function that makes a common mistake with its hint, which is given only to an
    answer that matches it on every input. `default_hint` is for any other incorrect answer.
    """

    inputs: Sequence[Arguments]
    solution: Function
    mistakes: Sequence[tuple[Function, str]]
    default_hint: str

    def grade_answer(self, answer: Any) -> Grade:
        """Return the verdict and advice for the function `answer`."""
        if not callable(answer):
            return INCORRECT, "Pass the function itself, by its name alone, without calling it."
        results = self._evaluate_on_inputs(answer)
        if all(result is ... for result in results):
            return _UNATTEMPTED_GRADE
        cases = zip(self.inputs, results, self._evaluate_on_inputs(self.solution), strict=True)
        failures = [
            (inputs, actual, expected)
            for inputs, actual, expected in cases
            if not _is_same_result(actual, expected)
        ]
        if not failures:
            return CORRECT, ""
        arguments, result, expected = failures[0]
        if result is None:
            return INCORRECT, "Your function returned nothing. End it with a `return`."
        hint = self._find_mistake_hint(results) or self._build_default_hint(
            result, expected, len(failures)
        )
        return INCORRECT, f"{hint}\n\n{_describe_call(answer, arguments, result)}"

    def _evaluate_on_inputs(self, function: Function) -> list[Any]:
        return [_call_safely(function, arguments) for arguments in self.inputs]

    def _find_mistake_hint(self, results: list[Any]) -> str:
        """Return the hint of the first mistake that matches all `results`, or "" if none does."""
        for mistake, hint in self.mistakes:
            if all(map(_is_same_result, results, self._evaluate_on_inputs(mistake), strict=True)):
                return hint
        return ""

    def _build_default_hint(self, result: Any, expected: Any, n_failed: int) -> str:
        """Return `default_hint`, prefixed by the pass count or the expected shape if relevant."""
        if n_failed < len(self.inputs):
            n_passed = len(self.inputs) - n_failed
            return (
                f"That is right for {n_passed} of the {len(self.inputs)} inputs tried. "
                f"{self.default_hint}"
            )
        array, shape = _to_float_array(result), np.shape(expected)
        if isinstance(result, Exception) or (array is not None and array.shape == shape):
            return self.default_hint
        expected_description = f"numbers in the shape {shape}" if shape else "a single number"
        return f"The result should be {expected_description}. {self.default_hint}"


@dataclass(frozen=True)
class ChoiceExercise:
    """A multiple-choice exercise. `mistakes` has a hint for each letter other than `solution`."""

    solution: str
    mistakes: dict[str, str]

    def grade_answer(self, answer: Any) -> Grade:
        """Return the verdict and advice for the letter `answer`, ignoring case and brackets."""
        if answer is ...:
            return _UNATTEMPTED_GRADE
        letter = str(answer).strip("(). ").lower()
        if letter == self.solution:
            return CORRECT, ""
        letters = ", ".join(f'`"{option}"`' for option in sorted([self.solution, *self.mistakes]))
        return INCORRECT, self.mistakes.get(letter, f"Give one of {letters}.")


def normalize_rows(weights: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to sum to one along the last axis."""
    return weights / weights.sum(axis=-1, keepdims=True)


def _to_float_array(result: Any) -> np.ndarray | None:
    """Return `result` as a float array, or None if it is not numeric."""
    if result is None:  # NumPy would convert None to NaN
        return None
    try:
        return np.asarray(result, dtype=float)
    except TypeError, ValueError, OverflowError:
        return None


def _call_safely(function: Function, arguments: Arguments) -> Any:
    """Call `function` on a copy of `arguments`, and return its result or the exception raised."""
    try:
        with np.errstate(all="ignore"):
            return deepcopy(function(*deepcopy(arguments)))
    except Exception as error:  # after any error, the rest of the notebook must still run
        return error


def _is_same_result(result: Any, expected: Any) -> bool:
    """Return whether two results are close arrays of one shape, or exceptions of one type."""
    if isinstance(result, Exception) or isinstance(expected, Exception):
        return type(result) is type(expected)
    array = _to_float_array(result)
    return (
        array is not None
        and array.shape == np.shape(expected)
        # Loose enough for any order of the same arithmetic.
        and np.allclose(array, expected, rtol=1e-7, atol=1e-9, equal_nan=True)
    )


def _describe_call(answer: Function, arguments: Arguments, result: Any) -> str:
    """Return a Markdown sentence that shows a call of `answer` and its result or exception."""
    name = getattr(answer, "__name__", "answer")
    call = _format_inline_code(f"{name}({', '.join(map(_format_value, arguments))})")
    if isinstance(result, Exception):
        return f"{call} raised {_format_inline_code(f'{type(result).__name__}: {result}')}."
    return f"{call} gave {_format_inline_code(_format_value(result))}."


def _format_value(value: Any) -> str:
    """Return the repr of `value`, with arrays as lists and floats rounded to 4 decimals."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_format_value, value))})"
    if isinstance(value, float | np.ndarray | np.generic):
        array = np.asarray(value)
        return repr((array.round(4) if array.dtype.kind == "f" else array).tolist())
    return repr(value)


def _format_inline_code(text: str) -> str:
    """Return `text` as one line of Markdown code, truncated to `MAX_CODE_LENGTH` characters."""
    line = " ".join(text.replace("`", "'").split())
    return f"`{line}`" if len(line) <= MAX_CODE_LENGTH else f"`{line[:MAX_CODE_LENGTH]}…`"
