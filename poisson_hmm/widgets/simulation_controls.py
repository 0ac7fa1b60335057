"""Controls that specify the series to simulate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import ipywidgets as w

from poisson_hmm.messages.recommendation import KIND_DISPLAY_NAMES
from poisson_hmm.model.emissions import FAMILIES
from poisson_hmm.model.parameters import Model
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.widgets.controls import make_dropdown, make_seed_slider, make_slider, set_visible
from poisson_hmm.widgets.model_controls import FAMILY_OPTIONS

RATES = (0.1, 0.2, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 50, 100)
STAY_PROBABILITIES = (0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
LENGTHS = (25, 50, 100, 200, 300, 500, 1000, 1500)
FRACTIONS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)
FACTORS = (1, 1.25, 1.5, 2, 3, 5, 10)
CHANGE_RATIOS = (0.2, 0.5, 0.8, 1, 1.25, 2, 5)
PERIODS = (4, 7, 12, 24, 52)
DEFAULT_RATES = (1, 5, 12, 30)
MIXED = "mixed"
KIND_NAMES = KIND_DISPLAY_NAMES | {MIXED: "several things at once"}
OUTBREAK_LENGTH, CHANGE_POSITION = 6, 0.6  # in steps, and as a fraction of the series
# A mixed series has its own copies of these controls, whose defaults let every component show.
MIXED_DEFAULTS = {"level": 100, "drift_sd": 0.2, "seasonal_ratio": 2}

ValueGetter = Callable[[str], float]  # returns a control's value, given its name


def _format_model_call(*arguments: str) -> str:
    """Return a call of `ph.Model` as code, with one argument on each line."""
    lines = "".join(f"    {argument},\n" for argument in arguments)
    return f"ph.Model(\n{lines})"


def _generate_markov_arguments(
    rates: Sequence[float], stay_probabilities: Sequence[float]
) -> list[str]:
    """Return `ph.Model` arguments with a uniform start and equal off-diagonals in each row."""
    n_states = len(rates)
    rows = [
        [stay if i == j else round((1 - stay) / (n_states - 1), 6) for j in range(n_states)]
        for i, stay in enumerate(stay_probabilities)
    ]
    return [f"rates={list(rates)}", f"transition={rows}", f"initial=[1 / {n_states}] * {n_states}"]


def generate_model_code(rates: Sequence[float], stay_probabilities: Sequence[float]) -> str:
    """Return code for a Markov model with these rates and self-transition probabilities."""
    return _format_model_call(*_generate_markov_arguments(rates, stay_probabilities))


def _get_state_values(get_value: ValueGetter, name: str) -> list[float]:
    """Return the values of the controls `name`1, `name`2, ..., one for each true state."""
    return [get_value(f"{name}{k + 1}") for k in range(int(get_value("true_states")))]


def _generate_regime_arguments(get_value: ValueGetter) -> list[str]:
    """Return `ph.Model` arguments for recurring regimes, with the states sorted by rate."""
    pairs = zip(
        _get_state_values(get_value, "rate"), _get_state_values(get_value, "stay"), strict=True
    )
    rates, stay_probabilities = zip(*sorted(pairs, key=lambda pair: pair[0]), strict=True)
    return _generate_markov_arguments(rates, stay_probabilities)


def _generate_constant_arguments(get_value: ValueGetter) -> list[str]:
    return _generate_markov_arguments([get_value("level")], [1])


def _generate_change_point_arguments(get_value: ValueGetter) -> list[str]:
    return [f"rates={_get_state_values(get_value, 'rate')}", 'chain="changes"']


def _generate_drift_arguments(get_value: ValueGetter) -> list[str]:
    drift_arguments = [f"{name}={get_value(name)}" for name in ("drift_sd", "persistence")]
    return [f"rates=[{get_value('level')}]", 'chain="drift"', *drift_arguments]


class SimulationSpec(NamedTuple):
    """The code fragments that simulate one kind of series."""

    #: Returns the arguments of `ph.Model` as code, from the controls' values.
    generate_arguments: Callable[[ValueGetter], list[str]]
    #: Code for the rate at each step, from the `model` and the simulated `path`.
    rate_code: str = "model.rates[path]"
    has_trend: bool = False


SIMULATION_SPECS = {
    "regimes": SimulationSpec(_generate_regime_arguments),
    "steady": SimulationSpec(_generate_constant_arguments),
    "trend": SimulationSpec(_generate_constant_arguments, has_trend=True),
    "changes": SimulationSpec(_generate_change_point_arguments),
    "drift": SimulationSpec(_generate_drift_arguments, rate_code="path"),
    MIXED: SimulationSpec(_generate_drift_arguments, rate_code="path"),
}


def _make_controls() -> dict[str, w.Widget]:
    """Return every simulation control, keyed by name."""
    kinds = [(KIND_NAMES[kind], kind) for kind in SIMULATION_SPECS]
    state_counts, growth_factors = (
        range(2, len(DEFAULT_RATES) + 1),
        (0.1, 0.2, 0.5, 0.8, *FACTORS[1:]),
    )
    controls = {
        "kind": make_dropdown("kind", "What the level does", kinds),
        "true_states": make_slider(
            "states", "The number of regimes, or of stretches", state_counts, 2
        ),
    }
    for k, default_rate in enumerate(DEFAULT_RATES, 1):
        controls[f"rate{k}"] = make_slider(
            f"rate {k}", "The mean count in this state", RATES, default_rate
        )
        controls[f"stay{k}"] = make_slider(
            f"staying {k}", "The chance of one more step", STAY_PROBABILITIES, 0.9
        )
    controls |= {
        "level": make_slider("level", "The typical count", RATES, 20),
        "growth": make_slider("growth ×", "The last mean over the first", growth_factors, 2),
        "drift_sd": make_slider(
            "drift size", "The standard deviation of the log level", FRACTIONS, 0.5
        ),
        "persistence": make_slider(
            "persistence", "The share of a drift that lasts a step", STAY_PROBABILITIES, 0.95
        ),
        "change_ratio": make_slider(
            "change ×", "The level after a lasting change. 1 is none.", CHANGE_RATIOS, 0.5
        ),
        "n_outbreaks": make_slider("outbreaks", f"Each of {OUTBREAK_LENGTH} steps", range(6), 3),
        "outbreak_ratio": make_slider("outbreak ×", "Its mean over the usual", FACTORS[1:], 3),
        "noise": make_dropdown("noise", "How a count scatters about its mean", FAMILY_OPTIONS),
        "extra_noise": make_slider("extra noise", "As a share of the mean", FRACTIONS, 0.3),
        "extra_variance": make_slider("extra variance", "As a multiple of the mean", FACTORS, 2),
        "zero_share": make_slider(
            "extra zeros", "The share of counts forced to zero", FRACTIONS, 0.3
        ),
        "seasonal_ratio": make_slider(
            "season ×", "A season's peak over its trough. 1 is none.", FACTORS, 1
        ),
        "true_period": make_slider("its length", "The steps from peak to peak", PERIODS, 52),
        "n_steps": make_slider("steps", "The length of the series", LENGTHS, 300),
        # The series of seed 0 is the one in 21 that fails a check of its true model by chance.
        "seed": make_seed_slider(1),
    }
    all_controls = {}
    for name, control in controls.items():
        all_controls[name] = control
        if name in MIXED_DEFAULTS:
            values = [value for _, value in control.options]
            all_controls[f"{MIXED}_{name}"] = make_slider(
                control.description, control.tooltip, values, MIXED_DEFAULTS[name]
            )
    return all_controls


class SimulationControls:
    """The true model's kind, noise and season. Only the controls that it uses are visible."""

    def __init__(self) -> None:
        self.controls = _make_controls()
        self._used_names: set[str] = set()

    def _read_control(self, name: str) -> float:
        """Return the value of the control `name`, and mark it as used so that it stays visible."""
        if self.is_mixed and name in MIXED_DEFAULTS:
            name = f"{MIXED}_{name}"
        self._used_names.add(name)
        return self.controls[name].value

    @property
    def is_mixed(self) -> bool:
        return self.controls["kind"].value == MIXED

    @property
    def _simulation_spec(self) -> SimulationSpec:
        return SIMULATION_SPECS[self.controls["kind"].value]

    @property
    def has_sorted_rates(self) -> bool:
        rates = _get_state_values(self._read_control, "rate")
        return rates == sorted(rates)

    def is_plain(self, model: Model) -> bool:
        """Return whether the simulated `model` is the Poisson HMM with no season."""
        has_season = self.controls["seasonal_ratio"].value != 1
        return model.spec.is_plain and model.spec.has_regimes and not has_season

    def is_true_spec(self, spec: ModelSpec, model: Model) -> bool:
        """Return whether `spec` matches the simulated `model`, including its trend and season."""
        seasonal_ratio, period = (
            self.controls[name].value for name in ("seasonal_ratio", "true_period")
        )
        true_periods = [] if seasonal_ratio == 1 else [period]
        return (
            not self.is_mixed
            and replace(spec, baseline=model.spec.baseline) == model.spec
            and not spec.baseline.events
            and spec.baseline.trend == self._simulation_spec.has_trend
            and [cycle.period for cycle in spec.baseline.cycles] == true_periods
        )

    def _generate_model_code(self) -> str:
        """Return the `ph.Model` call for the selected kind and emission family."""
        family, emission_arguments = self.controls["noise"].value, []
        if emission_parameter := FAMILIES[family].PARAMETER_SPEC:
            emission_arguments = [
                f'family="{family}"',
                f"{emission_parameter.name}={self._read_control(emission_parameter.name)}",
            ]
        return _format_model_call(
            *self._simulation_spec.generate_arguments(self._read_control), *emission_arguments
        )

    def _generate_factor_code(self, n_steps: float, seed: float) -> list[str]:
        """Return lines that define `factors`, the multipliers of the rate, or [] if there are none.

        Their names are those of `Fit.decompose`.
        """
        lines, factors = [f"t = np.arange({n_steps})"], {}
        if self._simulation_spec.has_trend:
            factors["level"] = f"{self._read_control('growth')} ** (t / {n_steps - 1} - 0.5)"
        if (seasonal_ratio := self._read_control("seasonal_ratio")) != 1:
            angle = f"2 * np.pi * t / {self._read_control('true_period')}"
            factors["season"] = f"{seasonal_ratio} ** (np.cos({angle}) / 2)"
        if self.is_mixed:
            change_index = round(CHANGE_POSITION * n_steps)
            lines += [
                f"starts = np.random.default_rng({seed}).choice("
                f"{n_steps - OUTBREAK_LENGTH}, {self._read_control('n_outbreaks')}, replace=False)",
                f"in_outbreak = np.isin(t, starts[:, None] + np.arange({OUTBREAK_LENGTH}))",
            ]
            factors |= {
                "steps": f"np.where(t < {change_index}, 1, {self._read_control('change_ratio')})",
                "episodes": f"np.where(in_outbreak, {self._read_control('outbreak_ratio')}, 1)",
            }
        entries = [f'    "{name}": {code},' for name, code in factors.items()]
        return [*lines, "factors = {", *entries, "}"] if factors else []

    def generate_code(self) -> str:
        """Return code for `model`, `counts`, `path` and `true_mean`, and hide unused controls."""
        self._used_names = {"kind", "noise"}
        n_steps, seed = self._read_control("n_steps"), self._read_control("seed")
        lines = [f"model = {self._generate_model_code()}"]
        mean = self._simulation_spec.rate_code
        if "zero_share" in self._used_names:
            mean += " * (1 - model.zero_share)"
        if factor_lines := self._generate_factor_code(n_steps, seed):
            lines = ["import numpy as np\n", *lines, *factor_lines]
            lines += [
                "baseline = np.prod(list(factors.values()), axis=0)",
                f"simulated, path = ph.simulate(model, {n_steps}, seed={seed}, exposure=baseline)",
                "counts = ph.Counts(simulated.values)  # the fit is not told the baseline",
                f"true_mean = {mean} * baseline",
            ]
        else:
            lines += [f"counts, path = ph.simulate(model, {n_steps}, seed={seed})"]
            lines += [f"true_mean = {mean}"]
        for name, control in self.controls.items():
            set_visible(control, name in self._used_names)
        return "\n".join(lines) + "\n"
