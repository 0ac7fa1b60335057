"""Controls that specify the model to fit, and the button that selects one automatically."""

import re
from typing import Any, Literal

import ipywidgets as w
import numpy as np

from poisson_hmm.analysis.chain_search import MAX_SEGMENTS
from poisson_hmm.data.counts import Counts
from poisson_hmm.limits import InputError
from poisson_hmm.model.chains import CHAINS
from poisson_hmm.model.emissions import FAMILIES
from poisson_hmm.model.options import PLAIN_OPTIONS
from poisson_hmm.widgets import fit_summary
from poisson_hmm.widgets.controls import (
    make_combobox,
    make_dropdown,
    make_states_slider,
    set_visible,
)
from poisson_hmm.widgets.panel import Namespace

# The panels have no number of trials, which the binomial family needs.
FAMILY_OPTIONS = [(family.NAME, name) for name, family in FAMILIES.items() if name != "binomial"]
_CHAIN_OPTIONS = [
    ("regimes that recur", "markov"),
    ("mixture, no memory", "independent"),
    ("lasting changes", "changes"),
    ("drifting level", "drift"),
    ("structural", "structural"),
]
_BOOLEAN_OPTIONS = [("no", False), ("yes", True)]
# For any model but the plain one, sweeps × counts × states is capped at MAX_CHAIN_COST, a few
# seconds of work. The number of sweeps is then clipped to [MIN_SWEEPS, MAX_SWEEPS].
MAX_CHAIN_COST, MIN_SWEEPS, MAX_SWEEPS = 4_000_000, 400, 4400
_DIAGNOSTICS_CODE = "summary, checks = fit.summary(), ph.check_fit(fit)\n"


def _parse_period(text: str) -> float | list[float] | Literal[False]:
    """Parse `text` as one period, a list of periods, or False if it is empty.

    "9,6" raises `InputError`, since it could be a decimal or two periods.
    """
    try:
        periods = [float(token) for token in re.split(r",?\s+", text.strip()) if token]
    except ValueError:
        periods = [np.nan]
    if not np.isfinite(periods).all():
        raise InputError(
            f'The season is "{text}". Give its length in steps, as in 12 or 9.6, or several with '
            "spaces between them. Leave it empty for no season."
        )
    parsed = [int(period) if period.is_integer() else period for period in periods]
    if not parsed:
        return False
    return parsed[0] if len(parsed) == 1 else parsed


class ModelControls:
    """The model's options. While the "choose" button is pressed, they show `select`'s result.

    Changing any option releases the button.
    """

    def __init__(self) -> None:
        self._option_controls = {
            "family": make_dropdown(
                "family", "How a count scatters about its mean", FAMILY_OPTIONS
            ),
            "chain": make_dropdown("chain", "How the rate moves from step to step", _CHAIN_OPTIONS),
            "n_states": make_states_slider(1, MAX_SEGMENTS),
            "period": make_combobox("season", "The length of a cycle in steps, such as 12", "none"),
            "trend": make_dropdown("trend", "A steady rise or fall", _BOOLEAN_OPTIONS),
            "series_levels": make_dropdown(
                "series levels", "A level for each series", _BOOLEAN_OPTIONS
            ),
        }
        self._select_button = w.ToggleButton(
            description="Choose for me",
            tooltip="Compare many models, and say why one wins. This takes longer than one fit.",
            icon="magic",
            button_style="primary",
            layout={"width": "auto"},
        )
        self._selected_values: dict[str, Any] | None = None
        self._has_multiple_series = False
        self.controls = {**self._option_controls, "choose": self._select_button}

    def _get_values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self._option_controls.items()}

    def _get_nondefault_options(self) -> dict[str, Any]:
        """Return the options of `fit` that differ from their defaults.

        The structural model estimates its noise, so it takes no `family`. It selects any other
        option that is omitted, so False must be passed explicitly.
        """
        values = self._get_values()
        values["period"] = _parse_period(values["period"])
        if self._is_structural:
            names = ["chain", "trend", "period"] + ["series_levels"] * self._has_multiple_series
            return {name: values[name] for name in names}
        return {
            name: values[name] for name, default in PLAIN_OPTIONS.items() if values[name] != default
        }

    @property
    def is_automatic(self) -> bool:
        return self._select_button.value

    @property
    def is_plain(self) -> bool:
        return not self.is_automatic and not self._get_nondefault_options()

    @property
    def is_markov(self) -> bool:
        return self._option_controls["chain"].value == "markov"

    @property
    def _is_structural(self) -> bool:
        return self._option_controls["chain"].value == "structural"

    @property
    def _has_states(self) -> bool:
        return CHAINS[self._option_controls["chain"].value].has_states

    @property
    def n_states(self) -> int:
        return self._option_controls["n_states"].value if self._has_states else 1

    def get_max_sweeps(self, n_steps: int) -> int:
        """Return the sweep limit that lets a model other than the plain one finish in seconds."""
        return int(np.clip(MAX_CHAIN_COST // (n_steps * self.n_states), MIN_SWEEPS, MAX_SWEEPS))

    def _update_visibility(self) -> None:
        """Hide the controls that do not apply to the current chain and counts."""
        set_visible(self._option_controls["family"], not self._is_structural)
        set_visible(self._option_controls["n_states"], self._has_states)
        set_visible(self._option_controls["series_levels"], self._has_multiple_series)

    def update_for_counts(self, counts: Counts) -> None:
        """Show the options that apply to `counts`, and release the button if an option changed."""
        if self._selected_values not in (None, self._get_values()):
            self._select_button.value = False
        self._select_button.description = "Chosen for you" if self.is_automatic else "Choose for me"
        candidate_periods = [period for period in counts.step.cycles if 2 * period <= len(counts)]
        self._option_controls["period"].options = [f"{period:.10g}" for period in candidate_periods]
        self._has_multiple_series = counts.n_series > 1
        if not self._has_multiple_series:
            self._option_controls["series_levels"].value = False
        self._update_visibility()
        self._selected_values = self._get_values() if self.is_automatic else None

    def generate_fit_code(self, *extra_arguments: str) -> str:
        """Return code that defines `fit`, `summary` and `checks`. `extra_arguments` go to `fit`."""
        options = [
            f"{name}={value!r}".replace("'", '"')
            for name, value in self._get_nondefault_options().items()
        ]
        arguments = ", ".join(["counts", str(self.n_states), *extra_arguments, *options])
        return f"fit = ph.fit({arguments})\n{_DIAGNOSTICS_CODE}"

    @staticmethod
    def generate_selection_code(seed: int) -> str:
        """Return code that defines `chosen`, `fit`, `summary` and `checks`."""
        select_call = f"chosen = ph.select(counts, thorough=False, seed={seed})\n"
        return f"{select_call}fit = chosen.best\n{_DIAGNOSTICS_CODE}"

    def apply_selection(self, results: Namespace) -> str:
        """Set the controls to the selected model and return the reasons as HTML; "" if manual."""
        if not self.is_automatic:
            return ""
        spec = results["fit"].spec
        self._selected_values = {
            "family": spec.family,
            "chain": spec.chain,
            "n_states": spec.n_states,
            "period": " ".join(f"{cycle.period:.7g}" for cycle in spec.baseline.cycles),
            "trend": spec.baseline.trend,
            "series_levels": (
                spec.structure.has_series_levels if spec.structure else bool(spec.baseline.series)
            ),
        }
        for name, value in self._selected_values.items():
            self._option_controls[name].value = value
        self._update_visibility()
        return fit_summary.render_selection_reasons(results["chosen"])
