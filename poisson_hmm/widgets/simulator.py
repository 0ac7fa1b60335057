"""The panel that simulates a series, fits any model, and compares it with the true one."""

import numpy as np

from poisson_hmm.formatting import listed
from poisson_hmm.messages.recommendation import KIND_DISPLAY_NAMES
from poisson_hmm.model.spec import ModelSpec
from poisson_hmm.widgets import fit_summary, markup
from poisson_hmm.widgets.controls import make_heading
from poisson_hmm.widgets.figures import draw_against_truth, draw_components, draw_recovery
from poisson_hmm.widgets.model_controls import ModelControls
from poisson_hmm.widgets.panel import Namespace, Panel, PlotCall, Script, build_panel, execute_code
from poisson_hmm.widgets.simulation_controls import MIXED, SimulationControls

N_PLAIN_DRAWS = 1500  # fixed, to bound the run time when a redundant state mixes slowly
_ACCURACY_CODE = """recovered = (fit.decode() == path).mean()
with_truth = (ph.smooth_states(counts, model).argmax(axis=1) == path).mean()
"""
_SLOW_MIXING_ADVICE = (
    "Chains mix slowly where states are hard to tell apart, or the model is far off."
)


def _summarize_state_recovery(results: Namespace) -> tuple[str, str]:
    """Return a sentence on the decoding accuracy, and a table of true and fitted parameters."""
    model, summary = results["model"], results["summary"]
    steps_per_state = np.bincount(results["path"], minlength=model.n_states)
    message = (
        f"The fit finds the true state at {results['recovered']:.1%} of the steps, against "
        f"{results['with_truth']:.1%} under the true model."
    )
    table = {
        "steps": [f"{n:,}" for n in steps_per_state],
        "true events per step": [f"{rate:g}" for rate in model.rates],
        "fitted (95% interval)": markup.format_estimates(markup.select_state_rows(summary, "rate")),
        "true staying": [f"{stay:.3g}" for stay in model.transition.diagonal()],
        "fitted": markup.format_estimates(markup.select_state_rows(summary, "transition")),
    }
    return message, markup.render_state_table(table)


def _list_kinds(spec: ModelSpec) -> list[str]:
    """Return `spec.kind` and any drift or trend that accompanies it."""
    has_drift = bool(spec.structure and spec.structure.has_drift)
    return list(
        dict.fromkeys([spec.kind] + ["drift"] * has_drift + ["trend"] * spec.baseline.trend)
    )


def _compare_kinds(spec: ModelSpec, true_kind: str) -> str:
    """Return sentences that compare the kinds of `spec` with the simulated `true_kind`."""
    kinds = _list_kinds(spec)
    description = listed(KIND_DISPLAY_NAMES[kind] for kind in kinds)
    if true_kind == MIXED:
        text = f"The truth has several components, and this model has {description}."
        return text if spec.structure else f'{text} Press "Choose for me" to separate them.'
    if true_kind not in kinds:
        description += " instead"
    elif len(kinds) == 1:
        description += " too"
    return f"The truth has {KIND_DISPLAY_NAMES[true_kind]}, and this model has {description}."


def _summarize_rate_error(results: Namespace, true_kind: str) -> tuple[str, str]:
    """Return a sentence on the fitted kinds and the rate's error, and the findings as HTML."""
    fit, true_mean = results["fit"], results["true_mean"]
    relative_error = np.abs(fit.fitted - true_mean).mean() / true_mean.mean()
    message = (
        f"{_compare_kinds(fit.spec, true_kind)} "
        f"On average, its rate misses the true one by {relative_error:.0%} of the mean."
    )
    return message, fit_summary.render_findings(fit)


def simulator_panel() -> Panel:
    """Return a panel that simulates any kind of series and fits a correct or misspecified model."""
    simulation_controls, model_controls = SimulationControls(), ModelControls()

    def build_script() -> Script:
        setup_code = simulation_controls.generate_code()
        namespace = execute_code(setup_code, {})
        model_controls.update_for_counts(namespace["counts"])
        if model_controls.is_automatic:
            analysis_code = model_controls.generate_selection_code(seed=0)
        elif model_controls.is_plain:
            analysis_code = model_controls.generate_fit_code(f"draws={N_PLAIN_DRAWS}")
        else:
            analysis_code = model_controls.generate_fit_code(
                f"max_sweeps={model_controls.get_max_sweeps(len(namespace['counts']))}"
            )
        true_model = namespace["model"]
        if (
            simulation_controls.is_plain(true_model)
            and model_controls.is_plain
            and model_controls.n_states == true_model.n_states
        ):
            plot_call = PlotCall(draw_recovery, ("fit", "model", "path"))
            return Script(analysis_code + _ACCURACY_CODE, plot_call, setup_code, namespace)
        plot_call = (
            PlotCall(draw_components, ("fit", "true_mean", "factors"))
            if simulation_controls.is_mixed
            else PlotCall(draw_against_truth, ("fit", "true_mean", "checks"))
        )
        return Script(analysis_code, plot_call, setup_code, namespace)

    def render_results(results: Namespace) -> tuple[str, str]:
        if "recovered" in results:
            message, table_html = _summarize_state_recovery(results)
            if not simulation_controls.has_sorted_rates:
                table_html += markup.render_notice(
                    "The results number the states in order of rate."
                )
        else:
            message, table_html = _summarize_rate_error(
                results, simulation_controls.controls["kind"].value
            )
        is_true_model = simulation_controls.is_true_spec(results["fit"].spec, results["model"])
        message_html = model_controls.apply_selection(results) + fit_summary.render_status_banner(
            results, _SLOW_MIXING_ADVICE, is_true_model
        )
        return markup.render_notice(message) + message_html, table_html

    sidebar = [
        *(make_heading("The truth"), *simulation_controls.controls.values()),
        *(make_heading("The model to fit"), *model_controls.controls.values()),
    ]
    return build_panel(
        simulation_controls.controls | model_controls.controls,
        sidebar,
        build_script,
        render_results,
    )
