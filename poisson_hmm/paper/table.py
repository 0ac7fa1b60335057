"""Formatting of Table 1 and of the replication's results."""

import pandas as pd

from poisson_hmm.formatting import listed
from poisson_hmm.model.prior import Prior
from poisson_hmm.paper.criteria import CRITERIA, winners
from poisson_hmm.paper.published import PUBLISHED
from poisson_hmm.paper.replication import Replication

_COLUMN_TITLES = {
    "published": "Published",
    "rerun_median": "Median rerun",
    "converged": "Converged",
}
# Post is a probability near 0 or 1, and needs more digits than the other criteria.
_DECIMALS = dict.fromkeys(CRITERIA, 2) | {"Post": 4}
_PARAMETER_DECIMALS = 3


def format_quantity(quantity: str) -> str:
    """Return the display name of `quantity`: TeX for a parameter, unchanged for a criterion."""
    if quantity in CRITERIA:
        return quantity
    if quantity.startswith("lambda"):
        return rf"$\lambda_{quantity.removeprefix('lambda')}$"
    return f"$q_{{{quantity.removeprefix('q')}}}$"


def _build_row_specs(n_states: int) -> list[tuple[list[str], str]]:
    """Return (quantities, prior as text) for each row of Table 1 for `n_states`."""
    prior, states = Prior.paper(n_states), range(1, n_states + 1)
    gammas = zip(states, prior.gamma_shape, prior.gamma_rate, strict=True)
    rows = [([f"lambda{k}"], f"Gamma({shape:g}, {rate:g})") for k, shape, rate in gammas]
    for i, row in enumerate(prior.concentration, 1):
        rows.append(([f"q{i}{j}" for j in states], f"Dir({', '.join(f'{a:g}' for a in row)})"))
    return rows + [([name], "") for name in CRITERIA]


def table_one(replication: Replication) -> pd.DataFrame:
    """Return priors, posterior means and criteria as Markdown cells, with the winners in bold.

    The row names come first, because a narrow screen keeps only the first column in view.
    """
    values = replication.table.set_index(["n_states", "quantity"])
    winners_by_column = {column: winners(replication.criteria(column)) for column in _COLUMN_TITLES}

    def format_cell(n_states: int, quantity: str, column: str) -> str:
        decimals = _DECIMALS.get(quantity, _PARAMETER_DECIMALS)
        text = f"{values.loc[(n_states, quantity), column]:.{decimals}f}"
        text = PUBLISHED[n_states][quantity] if column == "published" else text
        return f"**{text}**" if winners_by_column[column].get(quantity) == n_states else text

    rows = []
    for n_states in PUBLISHED:
        rows.append([f"**{n_states} states**", "", *("" for _ in _COLUMN_TITLES)])
        for quantities, prior in _build_row_specs(n_states):
            name = (
                format_quantity(quantities[0])
                if len(quantities) == 1
                else f"Row {quantities[0][1]} of $Q$"
            )
            cells = [
                ", ".join(format_cell(n_states, q, column) for q in quantities)
                for column in _COLUMN_TITLES
            ]
            rows.append([name, prior, *cells])
    return pd.DataFrame(rows, columns=["Quantity", "Prior", *_COLUMN_TITLES.values()])


def order_in_tex(order: str) -> str:
    """Format a label mode such as "1<3<2" as a TeX inequality between the rates."""
    return "$" + " < ".join(rf"\lambda_{label}" for label in order.split("<")) + "$"


def tally(results: pd.DataFrame) -> str:
    """Return a clause that states how many `results` have each verdict."""
    verbs = {
        "agrees": ("agrees", "agree"),
        "near": ("is near", "are near"),
        "differs": ("differs", "differ"),
        "unreachable": ("cannot be reached", "cannot be reached"),
    }
    verdict_counts, clauses = results.verdict.value_counts(), []
    for verdict, (singular, plural) in verbs.items():
        if n := verdict_counts.get(verdict, 0):
            clauses.append(f"{n} {singular if n == 1 else plural}")
    return listed(clauses)
