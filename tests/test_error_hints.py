"""Formatting of the options that error messages recommend."""

import pytest

from poisson_hmm.error_hints import format_for_panel, format_for_shell, format_option


@pytest.mark.parametrize(
    ("arguments", "expected_python", "expected_shell", "expected_panel"),
    [
        (("series",), "`series=`", "--series", 'the "series" menu'),
        (("absent", "zero"), '`absent="zero"`', "--absent zero", '"zero" in the "absent" menu'),
        (("events", True), "`events=True`", "--events", '"yes" in the "events" menu'),
        (("events", False), "`events=False`", "--no-events", '"no" in the "events" menu'),
        (("n_states", 2), "`n_states=2`", "--states 2", '"2" in the "states" menu'),
    ],
)
def test_option_is_formatted_for_python_shell_and_panel(
    arguments, expected_python, expected_shell, expected_panel
):
    message = f"Give {format_option(*arguments)}."
    assert message == f"Give {expected_python}."
    assert format_for_shell(message) == f"Give {expected_shell}."
    assert format_for_panel(message) == f"Give {expected_panel}."
