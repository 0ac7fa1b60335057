"""Vectorizable exp(-x) and log(1 + x).

numba compiles `math.exp` and `math.log1p` to one scalar call per element, which dominates a pass
when few observations share a row. These polynomials compile to SIMD instructions.
"""

import math

import numpy as np

from poisson_hmm.kernels.compiler import helper, inlined
from poisson_hmm.kernels.records import Array

# Above this, exp(-x) is under 1e-307 and is taken as 0.
EXP_UNDERFLOW = 708.0
# log 2 in two parts, the first with few enough bits that its multiples by n are exact.
LOG_2_HIGH, LOG_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
# Highest power first. For |r| <= log(2) / 2 the remainder is below rounding error.
TAYLOR_COEFFICIENTS = np.array([1 / math.factorial(n) for n in range(13, -1, -1)])
# Adding this rounds a float to an integer, and leaves its biased exponent in the lowest bits.
ROUNDING_SHIFT = 1.5 * 2**52 + 1023
# 2 atanh(s) / s in powers of s², highest first. For |s| < 0.172 the remainder is below rounding.
ATANH_COEFFICIENTS = np.array([2 / n for n in range(19, 0, -2)])
TWO_TO_52_BITS = np.float64(2**52).view(np.uint64)  # AVX2 cannot convert an int64 to a float
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@helper
def exponentiate_negated(values: Array) -> None:
    """Replace each x > -708 in `values` by exp(-x) = exp(r) / 2^n, where x = n log 2 - r."""
    for i in range(len(values)):
        x = values[i] if values[i] < EXP_UNDERFLOW else EXP_UNDERFLOW
        shifted = np.float64(ROUNDING_SHIFT - x * (1 / LOG_2_HIGH))
        n = ROUNDING_SHIFT - shifted
        r = (n * LOG_2_HIGH - x) + n * LOG_2_LOW
        odd, even = TAYLOR_COEFFICIENTS[0], TAYLOR_COEFFICIENTS[1]  # two short dependency chains
        for index in range(2, len(TAYLOR_COEFFICIENTS), 2):
            odd = odd * (r * r) + TAYLOR_COEFFICIENTS[index]
            even = even * (r * r) + TAYLOR_COEFFICIENTS[index + 1]
        scale = np.int64(shifted.view(np.int64) << 52).view(np.float64)  # the bits of 2^-n
        values[i] = (odd * r + even) * scale if x < EXP_UNDERFLOW else 0.0


@inlined
def compute_log1p(x: float) -> float:
    """Return log(1 + x) = n log 2 + log m for x >= 0, where m is between 1 / sqrt(2) and sqrt(2).

    The result is NaN if `x` is not finite.
    """
    bits = np.float64(1 + x).view(np.int64)
    exponent = np.uint64(bits - SQRT_HALF_BITS) >> np.uint64(52)
    power = np.uint64((exponent + np.uint64(1023)) << np.uint64(52)).view(np.float64)
    s = (x + (1 - power)) / (x + (1 + power))  # (m - 1) / (m + 1), without rounding 1 + x
    odd, even = ATANH_COEFFICIENTS[0], ATANH_COEFFICIENTS[1]
    for index in range(2, len(ATANH_COEFFICIENTS), 2):
        odd = odd * (s * s) ** 2 + ATANH_COEFFICIENTS[index]
        even = even * (s * s) ** 2 + ATANH_COEFFICIENTS[index + 1]
    n = np.uint64(exponent | TWO_TO_52_BITS).view(np.float64) - 2.0**52
    return float(n * math.log(2) + s * (odd * (s * s) + even))
