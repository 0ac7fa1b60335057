"""Factories of uniformly styled controls. A slider updates its value only on release."""

from collections.abc import Iterable
from typing import Any

import ipywidgets as w

from poisson_hmm.widgets import markup


def make_control(widget_class: Any, label: str, tooltip: str, **options: Any) -> Any:
    """Return a `widget_class` instance with the shared layout, a `label` and a `tooltip`."""
    layout, style = {"width": "auto"}, {"description_width": "88px"}
    return widget_class(description=label, tooltip=tooltip, layout=layout, style=style, **options)


def make_slider(
    label: str, tooltip: str, values: Iterable[float], value: float
) -> w.SelectionSlider:
    """Return a slider over discrete `values`. Round values keep the generated code short."""
    options = [(f"{option:,g}", option) for option in values]
    return make_control(
        w.SelectionSlider, label, tooltip, options=options, value=value, continuous_update=False
    )


def make_dropdown(label: str, tooltip: str, options: Iterable[Any]) -> w.Dropdown:
    return make_control(w.Dropdown, label, tooltip, options=list(options))


def make_states_slider(min_states: int, max_states: int) -> w.SelectionSlider:
    return make_slider(
        "states K", "The number of hidden states", range(min_states, max_states + 1), 2
    )


def make_combobox(
    label: str, tooltip: str, placeholder: str, options: Iterable[str] = ()
) -> w.Combobox:
    """Return a text box that suggests `options`."""
    settings = {"placeholder": placeholder, "options": list(options), "continuous_update": False}
    return make_control(w.Combobox, label, tooltip, **settings)


def make_seed_slider(seed: int = 0) -> w.SelectionSlider:
    return make_slider("seed", "Another seed gives other random numbers", range(21), seed)


def make_heading(text: str) -> w.HTML:
    return w.HTML(markup.render_heading(text))


def set_visible(control: w.DOMWidget, visible: bool) -> None:
    control.layout.display = None if visible else "none"
