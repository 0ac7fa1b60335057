"""Replication of Holsclaw (2010): its published values, protocol, criteria and predictions."""

from poisson_hmm.paper.criteria import (
    CRITERIA,
    LOSS_WEIGHT,
    CriterionTerms,
    criteria,
    deviance_constant,
    terms_of,
    winners,
    winners_by_weight,
)
from poisson_hmm.paper.modes import classify_label_mode, label_modes
from poisson_hmm.paper.predictions import predictive_bands, predictive_distribution
from poisson_hmm.paper.protocol import SWEEPS, WARMUP, rerun
from poisson_hmm.paper.published import PUBLISHED, SCOTT_AIC, STATE_NAMES
from poisson_hmm.paper.replication import Replication, replicate
from poisson_hmm.paper.table import order_in_tex, table_one, tally
from poisson_hmm.paper.wider_field import describe_fourth_state, describe_wider_field

__all__ = [
    "CRITERIA",
    "LOSS_WEIGHT",
    "PUBLISHED",
    "SCOTT_AIC",
    "STATE_NAMES",
    "SWEEPS",
    "WARMUP",
    "CriterionTerms",
    "Replication",
    "classify_label_mode",
    "criteria",
    "describe_fourth_state",
    "describe_wider_field",
    "deviance_constant",
    "label_modes",
    "order_in_tex",
    "predictive_bands",
    "predictive_distribution",
    "replicate",
    "rerun",
    "table_one",
    "tally",
    "terms_of",
    "winners",
    "winners_by_weight",
]
