"""Report sections on the candidate models and their evidence."""

import math

import pandas as pd

from poisson_hmm import plots
from poisson_hmm.limits import EVIDENCE_MARGIN
from poisson_hmm.model.options import ModelOptions
from poisson_hmm.model.spec_builder import needs_markov_model
from poisson_hmm.report import display as show
from poisson_hmm.report import tables
from poisson_hmm.report.study import Study

_PRIOR_ODDS = f"{math.exp(EVIDENCE_MARGIN):.0f}"
_FULL_FIELD_TEXT = (
    "Two accounts compete here. In the *structural* model, a drifting level, cycles, lasting "
    "changes and passing departures can all occur together. In a hidden Markov model (HMM), the "
    "counts switch between recurring regimes."
)
_MARKOV_FIELD_TEXT = (
    "Only hidden Markov models (HMMs) suit these counts and options. In each, the counts switch "
    "between regimes."
)


def _has_markov_models_only(study: Study) -> bool:
    return needs_markov_model(study.counts, ModelOptions(**study.options.model))


def evidence(table: pd.DataFrame, remark: str = "") -> None:
    """Display the table `evidence`, from a `table` of `compare`. `remark` joins its caption."""
    notes = tables.format_comparison_notes(table)
    caption = f"The leading models. {remark} The recommended model is in bold. {notes}"
    show.table(tables.format_comparison(table), "evidence", caption, markdown=True)


def comparison(study: Study) -> None:
    """Display the selection method, the evidence table and the plot of evidence gaps."""
    selection = study.selection
    field = _MARKOV_FIELD_TEXT if _has_markov_models_only(study) else _FULL_FIELD_TEXT
    show.text(
        f"{field} They are compared by their *evidence*, the "
        "probability that each gave to these counts before seeing them. It rewards fit, and "
        "charges for every parameter that does not earn its place. A lead of "
        f"{EVIDENCE_MARGIN:g} in its logarithm is odds of {_PRIOR_ODDS} to 1. Before the counts "
        f"are seen, a trend, a drift and each regime after the first have odds of 1 to "
        f"{_PRIOR_ODDS}. The model that is most probable on both grounds is recommended.\n\n"
        f"{show.plain(' '.join(selection.recommendation.sentences))} "
        "[Table](#evidence) has the leading candidates."
    )
    evidence(selection.table)
    show.figure(
        plots.comparison(selection.table),
        "gaps",
        "How far each model is behind the best. The scale is logarithmic beyond 10. Blue "
        "models have regimes, and amber ones do not. The band is the margin of "
        f"{EVIDENCE_MARGIN:g}, and the star is the recommended model.",
    )


_MODEL_TEXT = r"""
In every model here, the count $y_t$ has the mean

$$
\mu_t = e_t \, \lambda_t \exp(x_t \beta).
$$

The exposure $e_t$ is 1 unless the data give one. The *baseline* $x_t$ may hold a trend, cycles,
special days, covariates, a step at a known time and a level for each series. About its mean, the
count is Poisson, with extra noise if the counts call for it. A missing count says nothing, but time
still passes. The two accounts differ in how the rate $\lambda_t$ moves:

- **Structural**: the logarithm of the rate is a sum of lasting steps, episodes of one step or more
  and, if there is a drift, three moving parts. These are a level that follows a random walk with a
  damped slope, slow changes in the shape of each cycle, and a transient autoregression. A hidden
  Markov chain, calm or disturbed, scales the variance of the transient.
- **Regimes**: the rate is one of $K$ values, chosen by a hidden Markov chain whose states are
  numbered in order of rate.
"""
_OTHER_PRIORS_TEXT = """
In the structural model, the number of steps is Poisson with mean 1, and that of episodes geometric
with mean 4. Each may start at any time. The logarithm of each standard deviation is normal. With
regimes, each coefficient of the baseline is standard normal, on a scaled column, and the extra
noise is exponential with mean 1. A period or a special day that was found by searching has low
prior odds.

**Computation.** A Kalman filter integrates out the components of the structural model, and a scan
adds steps and episodes while they raise its posterior probability. Models are screened by the
height and curvature of their posterior's peak. Those that decide the answer are then sampled: the
plain Poisson model by Gibbs sampling, and the others with the hidden path summed out.
"""
_MARKOV_MODEL_TEXT = r"""
In every model here, a hidden Markov chain $z_t$ is in one of $K$ states, and the count of channel
$c$ has the mean

$$
\mu_{tc} = e_t \, \lambda_{z_t c} \exp(x_t \beta).
$$

The exposure $e_t$ is 1 unless the data give one. The *baseline* $x_t$ may hold a trend, cycles,
covariates and a level for each series. Given the state, the channels are independent, and Poisson
with extra noise if the counts call for it. A missing count says nothing, but time still passes. For
binomial counts, $e_t$ is the number of trials, $\lambda$ is a probability, and the baseline
multiplies its odds. With terms $w_t$ on the transitions, the odds of a move from $i$ to $j$ against
staying are multiplied by $\exp(w_t b_{ij})$.
"""
_MARKOV_PRIORS_TEXT = """
A binomial probability has the Beta prior with the same two parameters. Each coefficient is normal,
on a scaled column, with a standard deviation of 1 in the baseline and 1.5 in the transitions. A
fixed value has no prior.

**Computation.** Models are screened by the height and curvature of their posterior's peak. Those
that decide the answer are then sampled: Poisson counts with no other term by Gibbs sampling, and
the others with the hidden path summed out.
"""


def models(study: Study) -> None:
    """Display the assumptions and priors of the candidate models."""
    model_text, priors_text = _MODEL_TEXT, _OTHER_PRIORS_TEXT
    if _has_markov_models_only(study):
        model_text, priors_text = _MARKOV_MODEL_TEXT, _MARKOV_PRIORS_TEXT
    show.text(f"{model_text}\n**Priors.** {show.plain(study.describe_priors())}{priors_text}")
