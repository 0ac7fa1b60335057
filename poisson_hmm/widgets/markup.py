"""HTML rendering of messages, tables and code. All text is escaped here."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

import pandas as pd

from poisson_hmm.formatting import format_with_interval
from poisson_hmm.plots.style import AMBER, BLUE, GREEN, state_colours

#: The title and the cells of each column.
Columns = Sequence[tuple[str, Sequence[str]]]

# The palette's RED is too close to AMBER to distinguish an error from a warning.
ERROR_COLOUR = "#c8102e"
STYLESHEET = f"""<style>
.phmm-panel .widget-html-content {{ line-height: 1.45; min-width: 0; overflow-wrap: anywhere; }}
.phmm-panel .widget-readout {{ min-width: 48px; }}
.phmm-panel img {{ height: auto; }}
.phmm-heading {{ margin-top: 8px; font-weight: 600;
  border-bottom: 1px solid var(--jp-border-color2, #ddd); }}
.phmm-notice {{ margin: 2px 0; padding: 3px 8px;
  border-left: 4px solid {BLUE}; background: {BLUE}12; }}
.phmm-notice ul {{ margin: 0; padding-left: 1.4em; }}
.phmm-success, .phmm-warning, .phmm-error {{ min-height: 4.35em; align-content: center; }}
.phmm-warning {{ border-color: {AMBER}; background: {AMBER}28; }}
.phmm-success {{ border-color: {GREEN}; background: {GREEN}18; }}
.phmm-error {{ border-color: {ERROR_COLOUR}; background: {ERROR_COLOUR}24; }}
.phmm-table {{ width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }}
.phmm-table th, .phmm-table td {{ padding: 2px 8px; text-align: right;
  border-bottom: 1px solid var(--jp-border-color2, #ddd); }}
.phmm-table td {{ white-space: nowrap; }}
.phmm-table th {{ overflow-wrap: normal; }}
.phmm-table tr > :first-child {{ text-align: left; white-space: nowrap; }}
.phmm-named tr > :first-child {{ white-space: normal; }}
.phmm-panel p {{ margin: 6px 0; }}
.phmm-episodes {{ max-height: 15em; margin-bottom: 8px; overflow-y: auto; }}
.phmm-episodes th {{ position: sticky; top: 0; background: var(--jp-layout-color1, #fff); }}
.phmm-code {{ padding: 8px; overflow-x: auto; user-select: all;
  background: var(--jp-layout-color2, #eee); }}
.phmm-busy > :not(.phmm-progress) {{ opacity: 0.4; transition: opacity 0.2s 0.4s; }}
.phmm-panel .phmm-progress {{ margin: 0 2px; white-space: pre-wrap; }}
.phmm-panel {{ container-type: inline-size; }}
.phmm-panel .phmm-columns {{ align-items: flex-start; gap: 0 14px; }}
.phmm-panel .phmm-sidebar {{ flex: 0 0 280px; }}
.phmm-panel .phmm-results {{ flex: 1 1 0; max-width: 860px; }}
@container (width < 754px) {{
  .phmm-panel .phmm-columns {{ flex-direction: column; align-items: stretch; }}
  .phmm-panel .phmm-sidebar, .phmm-panel .phmm-results {{ display: contents; }}
  .phmm-below-image {{ order: 1; }}
}}
</style>"""


def render_notice(text: str, severity: str = "info", details: Iterable[str] = ()) -> str:
    """Return `text` in a box, above a list of `details`.

    `severity` is "info", "success", "warning" or "error".
    """
    role = "alert" if severity in ("warning", "error") else "status"
    items = "".join(f"<li>{escape(detail)}</li>" for detail in details)
    content = f"<strong>{escape(text)}</strong><ul>{items}</ul>" if items else escape(text)
    return f'<div class="phmm-notice phmm-{severity}" role="{role}">{content}</div>'


def render_heading(text: str) -> str:
    return f'<div class="phmm-heading">{escape(text)}</div>'


def render_code(code: str) -> str:
    return f'<pre class="phmm-code">{escape(code)}</pre>'


def select_state_rows(summary: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the rows of `summary` for `name`: "rate", or the diagonal of "transition"."""
    return summary.filter(regex=rf"^{name}\[(\d+)(,\1)?\]$", axis=0)


def format_estimates(rows: pd.DataFrame, factor: float = 1.0) -> list[str]:
    """Format each summary row's median and interval, times `factor`: "2.31 (1.20 to 3.95)"."""
    values = factor * rows[["median", "low", "high"]].to_numpy()
    return [format_with_interval(*row) for row in values]


def _render_html_table(
    header: Iterable[str], rows: Iterable[Iterable[str]], css_class: str = ""
) -> str:
    """Return a table element. `header` is escaped here; the cells of `rows` must be HTML."""
    head = "".join(f"<th>{escape(title)}</th>" for title in header)
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
    return f'<table class="phmm-table {css_class}"><tr>{head}</tr>{body}</table>'


def _render_state_rows(states: Iterable[int], n_states: int, columns: Columns) -> str:
    """Return a table with a colour-keyed row for each of `states` (1-based), less empty columns."""
    nonempty_columns, colours = (
        [(title, cells) for title, cells in columns if cells],
        state_colours(n_states),
    )
    rows = (
        [f'<span style="color: {colours[k - 1]}">■</span> {k}', *map(escape, row)]
        for k, *row in zip(states, *(cells for _, cells in nonempty_columns), strict=True)
    )
    return _render_html_table(["state", *(title for title, _ in nonempty_columns)], rows)


def render_table(columns: Mapping[str, Sequence[str]]) -> str:
    """Return a table whose first column, which names the rows, may wrap."""
    rows = (map(escape, row) for row in zip(*columns.values(), strict=True))
    return _render_html_table(columns, rows, "phmm-named")


def render_paragraphs(text_by_topic: Mapping[str, str]) -> str:
    """Return a paragraph for each topic, with the topic in bold."""
    return "".join(
        f"<p><strong>{escape(topic)}.</strong> {escape(text)}</p>"
        for topic, text in text_by_topic.items()
    )


def render_state_table(columns: Mapping[str, Sequence[str]]) -> str:
    """Return a table with a row for each state."""
    n_states = max(map(len, columns.values()))
    return _render_state_rows(range(1, n_states + 1), n_states, list(columns.items()))


def render_episode_table(title: str, states: Iterable[int], n_states: int, columns: Columns) -> str:
    """Return a scrollable table with a row for each episode."""
    rows = _render_state_rows(states, n_states, columns)
    return f'{render_heading(title)}<div class="phmm-episodes" tabindex="0">{rows}</div>'
