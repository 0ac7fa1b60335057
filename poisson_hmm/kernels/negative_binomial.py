"""Negative binomial emissions of discrete states, in SIMD instructions.

The log pmf is that of `model.emissions.negative_binomial`, with the same split into a kernel and a
constant. NumPy vectorizes `log1p` only for AVX-512, and SciPy never vectorizes `gammaln`.
"""

import math

import numpy as np

from poisson_hmm.kernels.compiler import inlined, kernel
from poisson_hmm.kernels.exponential import EXP_UNDERFLOW, compute_log1p, exponentiate_negated
from poisson_hmm.kernels.records import Array
from poisson_hmm.model.parameter_specs import LOG_ZERO

# From this argument, the series of `_sum_stirling_series` is exact to 1e-15.
MIN_STIRLING_ARGUMENT = 10.0
STIRLING_COEFFICIENTS = np.array([-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])


@kernel
def add_log_kernels(
    y: Array,
    weights: Array,
    rates: Array,
    sizes: Array,
    log_scale: Array,
    scale: Array,
    log_emissions: Array,
) -> None:
    """Add the terms that depend on the mean to `log_emissions` (n, K, rows), over all channels.

    `y` (channel, rows) is 0 where missing, and `weights`, of the same shape, is 0 there and
    otherwise 1. The means are `rates` (n, K, channel) times exp(`log_scale`), which is (n or 1,
    rows). `sizes` is (n,), and `scale` (rows,) is working memory.
    """
    for draw in range(len(rates)):
        size, log_multipliers = sizes[draw], log_scale[min(draw, len(log_scale) - 1)]
        if draw < len(log_scale):
            for r in range(len(scale)):
                scale[r] = max(-log_multipliers[r], -EXP_UNDERFLOW + 1)
            exponentiate_negated(scale)
        for k in range(rates.shape[1]):
            output = log_emissions[draw, k]
            for channel in range(len(y)):
                rate, counts, is_observed = rates[draw, k, channel], y[channel], weights[channel]
                log_rate, odds = math.log(rate) if rate > 0 else LOG_ZERO, rate / size
                for r in range(len(scale)):
                    log_base = compute_log1p(odds * scale[r]) * is_observed[r]
                    output[r] += (
                        counts[r] * (log_rate + log_multipliers[r]) - (counts[r] + size) * log_base
                    )


@inlined
def _sum_stirling_series(x: float) -> float:
    """Return log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, for large `x`."""
    reciprocal, polynomial = 1 / x, 0.0
    for index in range(len(STIRLING_COEFFICIENTS)):
        polynomial = polynomial * (reciprocal * reciprocal) + STIRLING_COEFFICIENTS[index]
    return polynomial * reciprocal


@kernel
def fill_log_rising_factorials(y: Array, sizes: Array, log_ratios: Array) -> None:
    """Fill `log_ratios` (n, len(y)) with log [Gamma(y + size) / (Gamma(size) size^y)].

    `sizes` is (n,), and the counts `y` are in ascending order.
    """
    for draw in range(len(sizes)):
        size, output = sizes[draw], log_ratios[draw]
        log_size, log_gamma, inverse_size = math.log(size), math.lgamma(size), 1 / size
        remainder = _sum_stirling_series(size)
        if size < MIN_STIRLING_ARGUMENT:
            remainder = log_gamma - (size - 0.5) * log_size + size - math.log(2 * math.pi) / 2
        for r in range(len(y)):
            leading_terms = (y[r] + size - 0.5) * compute_log1p(y[r] * inverse_size) - y[r]
            output[r] = leading_terms + (_sum_stirling_series(y[r] + size) - remainder)
        for r in range(len(y)):
            if y[r] + size >= MIN_STIRLING_ARGUMENT:
                break
            output[r] = math.lgamma(y[r] + size) - log_gamma - y[r] * log_size
