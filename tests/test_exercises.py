"""The self-checks accept correct answers, and give each known mistake its hint."""

import numpy as np
import pytest
from answer_edits import ALTERNATIVE_SOLUTION_EDITS, MISTAKE_EDITS, UNHINTED_MISTAKE_EDITS
from lesson_sources import SOLUTION_PATTERN, read_cells
from scipy.special import logsumexp
from scipy.stats import poisson

import phmm_helpers as ph
from poisson_hmm.course.editions import list_lessons
from poisson_hmm.course.exercises import EXERCISES
from poisson_hmm.course.grading import CORRECT, INCORRECT, ChoiceExercise
from poisson_hmm.limits import InputError


def load_solution(exercise, edits=()):
    """Return the lesson's solution to `exercise`, after the string replacements in `edits`."""
    call = f'check_answer("{exercise}"'
    (source,) = [c.source for path in list_lessons() for c in read_cells(path) if call in c.source]
    head, body, _ = SOLUTION_PATTERN.split(source)
    for old, new in dict(edits).items():
        assert old in body
        body = body.replace(old, new)
    namespace = {}
    exec(f"{head}\n{body}", {"np": np, "poisson": poisson, "logsumexp": logsumexp}, namespace)
    (answer,) = namespace.values()
    return answer


@pytest.mark.parametrize("name", EXERCISES)
def test_grading_returns_matching_hint_for_each_mistake(name):
    exercise = EXERCISES[name]
    assert exercise.grade_answer(load_solution(name)) == (CORRECT, "")
    if isinstance(exercise, ChoiceExercise):
        for letter, hint in exercise.mistakes.items():
            assert exercise.grade_answer(f"({letter.upper()})") == (INCORRECT, hint)
        assert exercise.grade_answer(7)[1].startswith('Give one of `"a"`, `"b"`')
        return
    for edits, (_, hint) in zip(MISTAKE_EDITS[name], exercise.mistakes, strict=True):
        verdict, advice = exercise.grade_answer(load_solution(name, edits))
        assert verdict == INCORRECT and advice.startswith(hint)


@pytest.mark.parametrize("name", MISTAKE_EDITS)
def test_grading_rejects_constant_function(name):
    exercise = EXERCISES[name]
    for arguments in exercise.inputs:
        constant = exercise.solution(*arguments)
        verdict, advice = exercise.grade_answer(lambda *_, constant=constant: constant)
        assert verdict == INCORRECT and advice.startswith("That is right for 1 of the")


@pytest.mark.parametrize(("name", "edits"), UNHINTED_MISTAKE_EDITS)
def test_grading_returns_default_hint_for_unknown_mistake(name, edits):
    verdict, advice = EXERCISES[name].grade_answer(load_solution(name, edits))
    assert verdict == INCORRECT and EXERCISES[name].default_hint in advice


@pytest.mark.parametrize(("name", "edits"), ALTERNATIVE_SOLUTION_EDITS)
def test_grading_accepts_alternative_solutions(name, edits):
    assert EXERCISES[name].grade_answer(load_solution(name, edits)) == (CORRECT, "")


@pytest.mark.parametrize(
    ("answer", "expected_advice"),
    [
        (np.array([10.0, 2.5]), "Pass the function itself"),
        (lambda Q: None, "returned nothing"),
        (lambda Q: Q[5], "raised `IndexError"),
        (lambda: 1, "raised `TypeError"),
        (lambda Q: 10.0, "shape (2,)"),
        (lambda Q: "ten", "shape (2,)"),
        (lambda Q: [[1], [1, 2]], "shape (2,)"),
        (lambda Q: [7, 7], "([[0.9, 0.1], [0.35, 0.65]])` gave `[7, 7]`"),
        (lambda Q: 10**400, "shape (2,)"),
    ],
)
def test_grading_returns_advice_for_malformed_answer(answer, expected_advice):
    verdict, advice = EXERCISES["1.3"].grade_answer(answer)
    assert verdict == INCORRECT and expected_advice in advice


def test_check_answer_isolates_inputs_from_mutation():
    assert not ph.check_answer("1.3", lambda Q: Q.fill(0))
    assert ph.check_answer("1.3", ph.mean_dwell)


def test_check_answer_rejects_unknown_exercise():
    with pytest.raises(InputError, match=r"no exercise '9\.9'"):
        ph.check_answer("9.9", "a")
