"""Format the option that an error message recommends, for Python, the CLI or the explorer.

A message is written once with `format_option`, in Python syntax. The CLI and the explorer rewrite
it with `format_for_shell` and `format_for_panel`.
"""

import re

_OPTION_PATTERN = re.compile(r'`([a-z_]+)=(?:"([^"`]*)"|([^`]*))`')
# CLI flags whose names differ from the Python argument's.
_FLAG_NAMES = {"interventions": "intervention", "n_states": "states"}


def format_option(name: str, value: object = "") -> str:
    """Return a keyword argument for a message, with optional value: `series=`, `absent="zero"`."""
    value_text = f'"{value}"' if isinstance(value, str) and value else value
    return f"`{name}={value_text}`"


def _parse_option(match: re.Match[str]) -> tuple[str, str]:
    """Return the flag name and the value text ("" if none) of a matched option."""
    name, quoted_value, bare_value = match.groups()
    return _FLAG_NAMES.get(name, name), quoted_value or bare_value or ""


def format_for_shell(message: str) -> str:
    """Return `message` with options as flags: --series, --absent zero, --events, --no-events."""

    def format_flag(match: re.Match[str]) -> str:
        name, value = _parse_option(match)
        name = name.replace("_", "-")
        switches = {"": f"--{name}", "True": f"--{name}", "False": f"--no-{name}"}
        return switches.get(value, f"--{name} {value}")

    return _OPTION_PATTERN.sub(format_flag, message)


def format_for_panel(message: str) -> str:
    """Return `message` with each option as a reference to the explorer's menu of the same name."""

    def format_menu(match: re.Match[str]) -> str:
        name, value = _parse_option(match)
        menu = f'the "{name.replace("_", " ")}" menu'
        choice = {"True": "yes", "False": "no"}.get(value, value)
        return f'"{choice}" in {menu}' if choice else menu

    return _OPTION_PATTERN.sub(format_menu, message)
