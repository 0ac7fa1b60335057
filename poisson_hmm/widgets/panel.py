"""The panel framework: controls generate a script, which the panel executes and displays."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ipywidgets as w

from poisson_hmm.error_hints import format_for_panel
from poisson_hmm.inference.diagnostics import ConvergenceWarning
from poisson_hmm.limits import InputError
from poisson_hmm.progress import redirect_progress, show_progress
from poisson_hmm.widgets import markup
from poisson_hmm.widgets.canvas import ReusableFigure
from poisson_hmm.widgets.controls import set_visible

IMPORT_STATEMENT = "import phmm_helpers as ph\n"

Namespace = dict[str, Any]


@dataclass(frozen=True)
class PlotCall:
    """A call of a `draw_` function, whose arguments are named variables of the script."""

    function: Callable[..., Any]
    argument_names: tuple[str, ...]

    @property
    def source(self) -> str:
        return f"ph.widgets.{self.function.__name__}({', '.join(self.argument_names)})"

    def render_png(self, namespace: Namespace, figure: ReusableFigure) -> bytes:
        """Call the function on `figure` with arguments from `namespace`, and return the PNG."""
        self.function(*(namespace[name] for name in self.argument_names), figure=figure)
        return figure.render_png()


@dataclass(frozen=True)
class Script:
    """The code that reproduces a panel, in three parts.

    `setup_code` has already been executed, and produced `namespace`. `analysis_code` computes, and
    `plot_call` draws. User text may enter the code only through `repr`.
    """

    analysis_code: str
    plot_call: PlotCall
    setup_code: str = ""
    namespace: Namespace = field(default_factory=dict)

    @property
    def source(self) -> str:
        return f"{IMPORT_STATEMENT}\n{self.setup_code}{self.analysis_code}{self.plot_call.source}\n"


@dataclass(eq=False, repr=False)
class Panel:
    """An interactive panel, displayed when it is the last expression of a cell.

    `controls` holds its widgets by name, `code` the Python that reproduces it, and `results` the
    variables of that code. The last two are empty while the input is invalid.
    """

    controls: Mapping[str, Any]
    view: w.Box
    message: w.HTML
    image: w.Image
    table: w.HTML
    code_listing: w.HTML
    code: str = ""
    results: Namespace = field(default_factory=dict)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.view._repr_mimebundle_(**options) | {"text/plain": repr(self)}

    def __repr__(self) -> str:
        return "A live panel. Run this cell in JupyterLab to use it."


def execute_code(code: str, namespace: Namespace) -> Namespace:
    """Execute `code` in a copy of `namespace`, and return that copy."""
    namespace = dict(namespace)
    exec(IMPORT_STATEMENT + code, namespace)
    return namespace


def build_panel(
    controls: Mapping[str, Any],
    sidebar: Sequence[w.Widget],
    build_script: Callable[[], Script],
    render_results: Callable[[Namespace], tuple[str, str]],
    lower_sidebar: Sequence[w.Widget] = (),
) -> Panel:
    """Return a panel that redraws whenever one of its `controls` changes.

    `build_script` converts the controls to a script, and may update them. `render_results` converts
    the script's variables to the HTML above and below the image. In a narrow window, the image
    comes between `sidebar` and `lower_sidebar`.
    """
    message, table, code_listing = w.HTML(), w.HTML(), w.HTML(layout={"display": "none"})
    image = w.Image(layout={"width": "100%", "margin": "0"})
    code_toggle = w.ToggleButton(
        description="Show the Python", icon="code", layout={"width": "auto", "margin": "12px 2px"}
    )
    code_toggle.observe(lambda change: set_visible(code_listing, change.new), "value")
    progress = w.HTML().add_class("phmm-progress")
    lower_box = w.VBox([*lower_sidebar, code_toggle]).add_class("phmm-below-image")
    left_column = w.VBox([w.VBox(list(sidebar)), lower_box]).add_class("phmm-sidebar")
    right_column = w.VBox([progress, message, image, table.add_class("phmm-below-image")])
    columns = w.HBox([left_column, right_column.add_class("phmm-results")])
    columns.add_class("phmm-columns")
    view = w.VBox([w.HTML(markup.STYLESHEET), columns, code_listing]).add_class("phmm-panel")
    panel = Panel({**controls, "python": code_toggle}, view, message, image, table, code_listing)
    figure, is_busy = ReusableFigure(), False

    def write_progress(line: str) -> None:
        progress.value = line and markup.render_notice(line)

    def run_script(script: Script) -> None:
        results = execute_code(script.analysis_code, script.namespace)
        image.value = script.plot_call.render_png(results, figure)
        message.value, table.value = render_results(results)
        panel.code, panel.results = script.source, results

    def refresh_panel(change: Any = None) -> None:
        nonlocal is_busy
        if is_busy:
            return
        is_busy, panel.code, panel.results = True, "", {}
        right_column.add_class("phmm-busy")
        try:
            with (
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
                redirect_progress(write_progress),
                show_progress("Updating"),
            ):
                run_script(build_script())
        except KeyboardInterrupt:
            message.value = markup.render_notice("Stopped. Change a control to continue.", "error")
        except InputError as error:
            message.value = markup.render_notice(format_for_panel(str(error)), "error")
        except Exception as error:  # JupyterLab would hide a callback's traceback in its log
            message.value = markup.render_notice(f"The panel failed: {error!r}", "error")
            raise
        finally:
            is_busy = False
            for widget in image, table:
                set_visible(widget, bool(panel.code))
            code_listing.value = markup.render_code(
                panel.code or "# There is no result to reproduce."
            )
            right_column.remove_class("phmm-busy")

    for control in controls.values():
        control.observe(refresh_panel, "value")
    refresh_panel()
    return panel
