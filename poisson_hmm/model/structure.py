"""The latent components of the structural model, and the priors on their variances.

log mean[t] = baseline[t] + level[t] + seasonal walks[t] + transient[t] + noise[t]

The level is a random walk with a damped random slope. The transient is an AR(2) with the roots
`persistence` and `momentum`. A hidden Markov chain, calm or disturbed, multiplies its innovation
variance.
"""

import zlib
from dataclasses import dataclass, field

import numpy as np
from scipy.special import digamma, polygamma

from poisson_hmm.data.counts import Counts, get_exposure
from poisson_hmm.model.baseline import Baseline
from poisson_hmm.model.parameter_specs import TransformedNormalParameter
from poisson_hmm.model.prior import Prior

DEFAULT_INTERCEPT_SD = 2.0
SLOPE_DAMPING = 0.9  # the share of the slope that remains after one step
# The disturbed state multiplies a small innovation variance by 25, and adds at most 0.25 to any.
DISTURBED_MULTIPLIER, MAX_DISTURBED_VARIANCE = 25.0, 0.25
#: The transition probabilities of the chain, from and to (calm, disturbed).
DISTURBANCE_TRANSITION = np.array([[0.995, 0.005], [0.05, 0.95]])
#: The number of harmonics that follow random walks, in the shortest cycle and in each other one.
#: The sd of the walk of harmonic h is in proportion to 1 / h.
N_EVOLVING_HARMONICS = (4, 1)
#: The families that the model allows. None lets the counts choose between the other two.
STRUCTURAL_FAMILIES = (None, "negative-binomial", "quasi-poisson")


def compute_disturbed_multiplier(calm_variance: np.ndarray) -> np.ndarray:
    """Return the factor by which the disturbed state multiplies this innovation variance."""
    excess = DISTURBED_MULTIPLIER - 1
    return 1 + excess / (1 + excess * calm_variance / MAX_DISTURBED_VARIANCE)


def compute_intercept_prior(counts: Counts, prior: Prior) -> tuple[float, float]:
    """Return the prior mean and sd of the log rate at the start.

    They are those of the log of a rate under `prior`. A default prior is centred on the rate at
    which events occur, which one spike can set, so then the log of a winsorized mean rate is used.
    """
    if prior.follows_data:
        is_observed = ~np.isnan(counts.values)
        exposure = get_exposure(counts)[is_observed]
        rates = counts.values[is_observed] / exposure
        events = np.minimum(rates, np.quantile(rates, 0.9, method="lower")) @ exposure
        return float(np.log((events + 0.5) / exposure.sum())), DEFAULT_INTERCEPT_SD
    shape, rate = prior.gamma_shape[0], prior.gamma_rate[0]
    return float(digamma(shape) - np.log(rate)), float(np.sqrt(polygamma(1, shape)))


def compute_values_checksum(counts: Counts) -> int:
    return zlib.crc32(np.nan_to_num(counts.values, nan=-1).astype("<i8"))


@dataclass(frozen=True)
class Structure:
    """Which latent components a structural model has.

    The independent noise in the log mean has a constant variance or, with `has_count_noise`, one in
    proportion to 1 / (1 + mean). `has_drift` lets the level, the season and the transient move.
    If `is_calm`, the hidden chain never left its calm state in the fitted counts, though it may in
    others. `intercept_prior` is the mean and sd of the log rate at the start.

    The likelihood is approximated around a reference point: the unconstrained variance parameters
    `theta`, and the `coefficients` of the intercept and the baseline. `values_checksum` identifies
    the counts to which they were fitted.
    """

    intercept_prior: tuple[float, float]
    has_count_noise: bool = False
    has_drift: bool = True
    has_series_levels: bool = False
    is_calm: bool = False
    theta: tuple[float, ...] = field(default=(), compare=False)
    coefficients: tuple[float, ...] = field(default=(), compare=False)
    values_checksum: int = field(default=0, compare=False)

    def build_parameter_specs(self, baseline: Baseline) -> tuple[TransformedNormalParameter, ...]:
        """Return the spec of each variance parameter, in the order of `theta`."""
        by_cycle = (("period", tuple(cycle.label for cycle in baseline.cycles)),)
        has_cycles, has_drift = bool(baseline.cycles), self.has_drift
        specs = [
            (not self.has_count_noise, TransformedNormalParameter("noise_sd", -2.5)),
            (self.has_count_noise, TransformedNormalParameter("count_noise_sd", -1.0)),
            (has_drift, TransformedNormalParameter("level_sd", -4.5)),
            (has_drift, TransformedNormalParameter("slope_sd", -5.5)),
            (has_drift, TransformedNormalParameter("transient_sd", -2.5)),
            (has_drift, TransformedNormalParameter("persistence", 1.0, 1.5, "logit")),
            (has_drift, TransformedNormalParameter("momentum", -1.0, 1.0, "logit")),
            (has_cycles, TransformedNormalParameter("season_sd", -2.0, axes=by_cycle)),
            (has_cycles, TransformedNormalParameter("season_decay", 1.0, 0.5, "none", by_cycle)),
            (
                has_cycles and has_drift,
                TransformedNormalParameter("season_walk_sd", -6.0, axes=by_cycle),
            ),
            (bool(baseline.dates), TransformedNormalParameter("holiday_sd", -2.5, 1.0)),
            (self.has_series_levels, TransformedNormalParameter("series_sd", -1.0, 1.5)),
        ]
        return tuple(spec for is_present, spec in specs if is_present)
