"""The panel that steps through the sweeps of both Gibbs samplers."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w
import numpy as np

from poisson_hmm.formatting import format_number
from poisson_hmm.messages.words import get_rate_unit
from poisson_hmm.widgets import markup
from poisson_hmm.widgets.controls import (
    make_control,
    make_dropdown,
    make_heading,
    make_seed_slider,
    make_states_slider,
)
from poisson_hmm.widgets.data_controls import EXAMPLES, generate_example_code, load_counts
from poisson_hmm.widgets.figures import draw_sweeps
from poisson_hmm.widgets.panel import Namespace, Panel, PlotCall, Script, build_panel
from poisson_hmm.widgets.simulation_controls import generate_model_code

MAX_SWEEPS = 150
PLAY_INTERVAL = 500  # milliseconds
SETUP_CODE_BY_DATASET = {
    "long spells (simulated)": (
        f"truth = {generate_model_code([2, 5], [0.97, 0.97])}\n"
        "counts, _ = ph.simulate(truth, 200, seed=1)\n"
    ),
    **{label: generate_example_code(name) for label, name in EXAMPLES.items()},
}
# The lowest and highest rate as multiples of the mean count, and the self-transition probability.
INITIAL_VALUES = {
    "rates alike, sticky": (0.9, 1.1, 0.98),
    "rates alike, restless": (0.9, 1.1, 0.5),
    "rates apart": (0.5, 2.0, 0.9),
}


def _render_results(results: Namespace) -> tuple[str, str]:
    """Return HTML for the number of states changed in the last sweep, and for the parameters."""
    chains = results["single_site"].as_sampled, results["blocked"].as_sampled
    text = "Both samplers start from these rates and this path. Press Next sweep, or Play."
    if (last_sweep := len(chains[0].paths) - 1) > 0:
        n_changed_single_site, n_changed_blocked = (
            np.count_nonzero(chain.paths[-1] != chain.paths[-2]) for chain in chains
        )
        text = (
            f"In sweep {last_sweep}, single-site changed {n_changed_single_site} of the "
            f"{len(results['counts'])} hidden states, and blocked changed {n_changed_blocked}."
        )
    table = {}
    for chain in chains:
        table[f"{chain.sampler}: rate"] = list(map(format_number, chain.rates[-1]))
        table[f"{chain.sampler}: staying"] = list(
            map(format_number, chain.transition[-1].diagonal())
        )
    unit_notice = markup.render_notice(f"Rates are in {get_rate_unit(results['counts'])[1]}.")
    return markup.render_notice(text), markup.render_state_table(table) + unit_notice


def _make_step_controls() -> tuple[w.IntSlider, list[w.Widget]]:
    """Return the sweep slider, and the rows of buttons that change its value."""
    sweep = make_control(
        w.IntSlider, "sweep", "Sweeps made so far", max=MAX_SWEEPS, continuous_update=False
    )
    layout = {"width": "auto", "flex": "1 1 auto"}
    # The timer runs in the browser, so the kernel stays free to handle the other controls.
    timer = w.Play(repeat=True, interval=PLAY_INTERVAL, layout={"display": "none"})
    play = w.ToggleButton(description="Play", icon="play", layout=layout)
    w.jslink((play, "value"), (timer, "playing"))

    def advance_sweep(_: Any) -> None:
        if play.value:  # an in-flight timer event must not override a button click
            sweep.value += 1
            play.value = sweep.value < MAX_SWEEPS

    def update_play_label(change: Any) -> None:
        play.description, play.icon = ("Pause", "pause") if change.new else ("Play", "play")

    def make_button(
        label: str, get_target_sweep: Callable[[int], int], style: str = ""
    ) -> w.Button:
        def handle_click(_: w.Button) -> None:
            play.value, sweep.value = False, get_target_sweep(sweep.value)

        button = w.Button(description=label, button_style=style, layout=layout)
        button.on_click(handle_click)
        return button

    timer.observe(advance_sweep, "value")
    play.observe(update_play_label, "value")
    step_buttons = [
        make_button("Back", lambda n: n - 1),
        make_button("Next sweep", lambda n: n + 1, "primary"),
        make_button("+10", lambda n: n + 10),
    ]
    return sweep, [w.HBox(step_buttons), w.HBox([play, make_button("Reset", lambda n: 0), timer])]


def sweeps_panel() -> Panel:
    """Return a panel that steps the single-site and blocked samplers from the same start."""
    controls = {
        "data": make_dropdown("data", "The series to sample for", SETUP_CODE_BY_DATASET),
        "n_states": make_states_slider(2, 4),
        "start": make_dropdown("start", "The rates and persistence at sweep 0", INITIAL_VALUES),
        "seed": make_seed_slider(),
    }
    sweep, buttons = _make_step_controls()

    def build_script() -> Script:
        setup_code, n_states = (
            SETUP_CODE_BY_DATASET[controls["data"].value],
            controls["n_states"].value,
        )
        counts, (low, high, stay) = load_counts(setup_code), INITIAL_VALUES[controls["start"].value]
        rates = (counts.values.mean() * np.linspace(low, high, n_states)).round(2).tolist()
        call = f"ph.gibbs_sweeps(counts, start, {sweep.value}"
        analysis_code = (
            f"start = {generate_model_code(rates, [stay] * n_states)}\n"
            f'single_site = {call}, "single-site", seed={controls["seed"].value})\n'
            f'blocked = {call}, "blocked", seed={controls["seed"].value})\n'
        )
        plot_call = PlotCall(draw_sweeps, ("single_site", "blocked"))
        return Script(analysis_code, plot_call, setup_code, {"counts": counts})

    sidebar = [make_heading("Step"), *buttons, sweep, make_heading("Setting"), *controls.values()]
    return build_panel(controls | {"sweep": sweep}, sidebar, build_script, _render_results)
