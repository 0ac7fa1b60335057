"""`recommend`: the recommended model of a comparison table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from poisson_hmm.limits import EVIDENCE_MARGIN, InputError
from poisson_hmm.messages.recommendation import build_warnings, explain_recommendation


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation:
    """The recommended `model` of a comparison `table`, and its `kind`.

    `under_other_priors` maps each of the columns "wider" and "narrower" in the table to the model
    chosen under that prior, or to None if its evidence is unavailable. `warnings` lists what could
    change the recommendation.
    """

    table: pd.DataFrame
    model: str
    under_other_priors: dict[str, str | None]

    @property
    def kind(self) -> str:
        """One of "steady", "trend", "drift", "changes" and "regimes"."""
        return self.table.kind[self.model]

    @property
    def n_states(self) -> int:
        """The number of regimes, and 1 for any other kind."""
        return int(self.table.n_states[self.model]) if self.table.regimes[self.model] else 1

    def _compute_leads(self, values: pd.Series) -> pd.Series:
        """Return by how much the recommended kind's best of `values` exceeds each other kind's."""
        usable = self.table.candidate & self.table.reliable
        best = values[usable].groupby(self.table.kind[usable]).max()
        return best[self.kind] - best.drop(self.kind)

    @property
    def leads(self) -> pd.Series:
        """The log posterior odds of the recommended kind against each other, in ascending order."""
        return self._compute_leads(self.table.log_evidence + self.table.log_prior).sort_values()

    @property
    def close_kinds(self) -> list[str]:
        """The other kinds that trail by at most EVIDENCE_MARGIN, with or without the prior odds."""
        leads = np.minimum(self.leads, self._compute_leads(self.table.log_evidence))
        return [kind for kind in self.leads.index if leads[kind] <= EVIDENCE_MARGIN]

    @property
    def sentences(self) -> tuple[str, ...]:
        return tuple(explain_recommendation(self))

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(build_warnings(self))

    def __repr__(self) -> str:
        return " ".join([*self.sentences, *self.warnings])


def choose_row(table: pd.DataFrame, column: str = "log_evidence") -> str:
    """Return the candidate of highest posterior, by the reliable log evidences in `column`."""
    usable = table[table.candidate & table.reliable & table[column].notna()]
    if usable.empty:
        raise InputError("No model's evidence could be estimated reliably. Include fewer states.")
    return (usable[column] + usable.log_prior).idxmax()


def recommend(table: pd.DataFrame) -> Recommendation:
    """Return the recommendation from a table made by `compare` or `select`."""
    if not (isinstance(table, pd.DataFrame) and {"recommended", "kind"} <= set(table)):
        raise InputError(
            "`table` must be the table that compare() returns, with the columns `recommended` "
            "and `kind`."
        )
    name = choose_row(table)
    under_other_priors = {
        column: choose_row(table, column) if pd.notna(table[column][name]) else None
        for column in table.columns.intersection(["wider", "narrower"])
    }
    return Recommendation(table, name, under_other_priors)
