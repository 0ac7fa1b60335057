"""The panel that fits a model to an example or to an uploaded file."""

import ipywidgets as w

from poisson_hmm.data.counts import Counts
from poisson_hmm.error_hints import format_for_panel, format_option
from poisson_hmm.inference.kernel_inputs import estimate_pass_cost, pack_counts
from poisson_hmm.limits import InputError
from poisson_hmm.model.prior import compute_event_weighted_rate
from poisson_hmm.model.sampler_options import SAMPLERS
from poisson_hmm.widgets import fit_summary, markup
from poisson_hmm.widgets.controls import (
    make_dropdown,
    make_heading,
    make_seed_slider,
    make_slider,
    set_visible,
)
from poisson_hmm.widgets.data_controls import DataControls, load_counts
from poisson_hmm.widgets.figures import draw_fit
from poisson_hmm.widgets.model_controls import ModelControls
from poisson_hmm.widgets.panel import Namespace, Panel, PlotCall, Script, build_panel

# The maximum number of counts for the plain Poisson model, and for the others, which are slower.
MAX_STEPS_PLAIN, MAX_STEPS_GENERAL = 200_000, 10_000
# The work allowed to each chain, in the units of `estimate_pass_cost`: a few seconds for all four.
MAX_CHAIN_COST = 150_000_000
MAX_WARMUP = 500  # or a third of the sweeps, if that is less
MIN_SWEEPS = 30  # enough to compute the diagnostics, which report that the run is too short
UNTIL_CONVERGED = 0
DRAW_OPTIONS = {"until converged": UNTIL_CONVERGED} | {
    f"{n:,}": n for n in (100, 250, 1000, 4000, 16_000)
}
PRIOR_WEIGHTS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)
RATE_MULTIPLES = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20)


def _validate_length(counts: Counts, is_plain: bool) -> None:
    """Raise `InputError` if `counts` exceeds the panel's limit for this type of model."""
    max_steps = MAX_STEPS_PLAIN if is_plain else MAX_STEPS_GENERAL
    if len(counts) > max_steps:
        qualifier = "" if is_plain else " for any model but the plain Poisson one"
        raise InputError(
            f"There are {len(counts):,} counts, and this panel takes up to "
            f"{max_steps:,}{qualifier}. "
            f"Add them up over longer steps with {format_option('per')}, or use ph.fit or "
            "ph.select."
        )


def _generate_length_arguments(counts: Counts, model_controls: ModelControls, draws: int) -> str:
    """Return the chain length arguments of `ph.fit` as code, capped to a few seconds of work."""
    if model_controls.is_plain:
        sweeps = max(
            MAX_CHAIN_COST // estimate_pass_cost(pack_counts(counts), model_controls.n_states),
            MIN_SWEEPS,
        )
    else:
        sweeps = model_controls.get_max_sweeps(len(counts))
    if draws == UNTIL_CONVERGED:
        return f"max_sweeps={sweeps}"
    warmup = min(MAX_WARMUP, sweeps // 3)
    return f"draws={min(draws, sweeps - warmup)}, warmup={warmup}"


def _generate_prior_code(counts: Counts, n_states: int, weights: dict[str, float]) -> str:
    """Return a call of `ph.Prior.default`. `weights["mean_rate"]` multiplies the typical rate."""
    options = dict(weights)
    if (multiple := options.pop("mean_rate")) != 1:
        options["mean_rate"] = multiple * compute_event_weighted_rate(counts)
    arguments = ", ".join(f"{name}={value:.4g}" for name, value in options.items())
    return f"ph.Prior.default(counts, {n_states}, {arguments})"


def _get_convergence_advice(results: Namespace, draws: int) -> str:
    """Return the advice to show if the fit has not converged. `draws` is the requested number."""
    fit = results["fit"]
    if "chosen" in results:
        return "Try another seed, or a simpler model."
    if fit.n_draws == draws:
        return 'Choose "until converged" in the "draws" menu, or fewer states.'
    is_single_site = fit.settings.sampler == "single-site"
    faster_option = (
        'the "blocked" sampler, which mixes faster' if is_single_site else "a simpler model"
    )
    return (
        f"The run was cut short, to answer in seconds. Try {faster_option}, or copy the Python and "
        "leave out the run's length."
    )


def fit_panel() -> Panel:
    """Return a panel that fits the selected counts, model, prior and sampler, with diagnostics."""
    data_controls, model_controls = DataControls(), ModelControls()
    prior = make_dropdown(
        "prior",
        "The paper's prior suits only the lamb, and fixes the first state",
        [("scaled to the data", "default"), ("the paper's", "paper")],
    )
    weight_sliders = {
        "mean_rate": make_slider(
            "mean rate ×", "As a multiple of the typical rate", RATE_MULTIPLES, 1
        ),
        "shape": make_slider(
            "rate shape", "Higher holds the rates nearer the mean", PRIOR_WEIGHTS, 1
        ),
        "stay": make_slider(
            "stay weight", "Imagined steps that stayed in a state", PRIOR_WEIGHTS, 4
        ),
        "leave": make_slider("leave weight", "Imagined steps that left a state", PRIOR_WEIGHTS, 1),
    }
    sampling_controls = {
        "sampler": make_dropdown(
            "sampler", "The whole path at once, or one state at a time", SAMPLERS
        ),
        "draws": make_dropdown(
            "draws", "The draws kept from each of four chains", DRAW_OPTIONS.items()
        ),
        "seed": make_seed_slider(),
    }
    sampler, draws, seed = sampling_controls.values()
    prior_box = w.VBox([make_heading("Prior"), prior, *weight_sliders.values()])

    def uses_paper_prior() -> bool:
        return model_controls.is_plain and prior.value == "paper"

    def get_active_weights() -> dict[str, float]:
        names = list(weight_sliders) if model_controls.is_markov else ["mean_rate", "shape"]
        return {} if uses_paper_prior() else {name: weight_sliders[name].value for name in names}

    def generate_fit_code(counts: Counts) -> str:
        if uses_paper_prior():
            prior_code = f"ph.Prior.paper({model_controls.n_states})"
        else:
            prior_code = _generate_prior_code(counts, model_controls.n_states, get_active_weights())
        options = ["prior"]
        if model_controls.is_plain:
            options.append(f'sampler="{sampler.value}"')
        options += [
            _generate_length_arguments(counts, model_controls, draws.value),
            f"seed={seed.value}",
        ]
        return f"prior = {prior_code}\n{model_controls.generate_fit_code(*options)}"

    def build_script() -> Script:
        setup_code = data_controls.generate_code()
        counts = load_counts(setup_code)
        model_controls.update_for_counts(counts)
        for control in prior_box, draws:
            set_visible(control, not model_controls.is_automatic)
        for control in prior, sampler:
            set_visible(control, model_controls.is_plain)
        for name, control in weight_sliders.items():
            set_visible(control, name in get_active_weights())
        _validate_length(counts, model_controls.is_plain)
        analysis_code = (
            model_controls.generate_selection_code(seed.value)
            if model_controls.is_automatic
            else generate_fit_code(counts)
        )
        return Script(analysis_code, PlotCall(draw_fit, ("fit",)), setup_code, {"counts": counts})

    def render_results(results: Namespace) -> tuple[str, str]:
        fit = results["fit"]
        message_html = model_controls.apply_selection(results) + fit_summary.render_status_banner(
            results, _get_convergence_advice(results, draws.value)
        )
        if uses_paper_prior() and data_controls.controls["data"].value != "fetal_lamb":
            message_html += markup.render_notice(
                "The paper's prior was chosen for the lamb, and may not suit these counts."
            )
        table_html = (
            fit_summary.render_state_summary(results)
            if fit.spec.is_plain
            else fit_summary.render_findings(fit)
        )
        if fit.spec.has_regimes:
            table_html += fit_summary.render_episodes(fit)
        return message_html, table_html + markup.render_notice(
            format_for_panel(fit.counts.describe())
        )

    controls = (
        data_controls.controls
        | model_controls.controls
        | {"prior": prior}
        | weight_sliders
        | sampling_controls
    )
    sidebar = [make_heading("Data"), *data_controls.source_controls]
    lower_sidebar = [
        data_controls.menu_box,
        *(make_heading("Model"), *model_controls.controls.values(), prior_box),
        *(make_heading("Sampling"), *sampling_controls.values()),
    ]
    return build_panel(controls, sidebar, build_script, render_results, lower_sidebar)
