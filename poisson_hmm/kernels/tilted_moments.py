"""Gauss-Hermite quadrature of a Poisson likelihood against a normal prior on its log mean."""

import math

import numpy as np

from poisson_hmm.kernels.compiler import kernel
from poisson_hmm.kernels.records import Array

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(11)
WEIGHTS /= WEIGHTS.sum()
MAX_LOG_RATIO = 30.0


@kernel
def integrate_poisson_kernel(rate: Array, sd: Array, out: Array) -> None:
    """Fill `out` (3, T) with the moments 0, 1 and 2 of the standardised log mean.

    They are relative to Laplace's approximation, which has this `sd` and, at its mode, this `rate`.
    """
    for t in range(len(rate)):
        total = first = second = 0.0
        for i in range(len(NODES)):
            offset = NODES[i] * sd[t]
            log_ratio = rate[t] * (offset * (1 + offset / 2) - math.expm1(offset))
            weight = WEIGHTS[i] * math.exp(min(log_ratio, MAX_LOG_RATIO))
            total += weight
            first += weight * NODES[i]
            second += weight * NODES[i] ** 2
        out[0, t], out[1, t], out[2, t] = total, first, second
