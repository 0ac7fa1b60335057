"""The solutions and hints of the exercises' self-checks, in a module for each lesson.

Each exercise has several inputs, with no coincidence among their numbers that would let a wrong
formula pass. `tests/test_exercises.py` makes each mistake in the lesson's own solution, and
requires the corresponding hint.
"""

from poisson_hmm.course.exercises import (
    lesson_1,
    lesson_2,
    lesson_3,
    lesson_4,
    lesson_5,
    lesson_6,
    lesson_7,
    lesson_8,
    lesson_9,
)
from poisson_hmm.course.grading import ChoiceExercise, FunctionExercise

EXERCISES: dict[str, FunctionExercise | ChoiceExercise] = {
    **lesson_1.EXERCISES,
    **lesson_2.EXERCISES,
    **lesson_3.EXERCISES,
    **lesson_4.EXERCISES,
    **lesson_5.EXERCISES,
    **lesson_6.EXERCISES,
    **lesson_7.EXERCISES,
    **lesson_8.EXERCISES,
    **lesson_9.EXERCISES,
}
