"""Float32 arithmetic with the same bits on every CPU, which NumPy's own `exp` and `sum` do not have."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tilewright.dtypes import Array

SUM_LANES = 32

# A minimax fit of 2 * exp(r) for |r| <= ln(2) / 2, highest power first.
_TWICE_EXP = (0.016580595, 0.08379605, 0.33335274, 0.99998295, 1.9999994, 2.0)
_ROUNDER = np.float32(1.5 * 2**23 + 126)  # float32 has only integers here


@np.errstate(all="ignore")
def fma(x: ArrayLike, y: ArrayLike, addend: ArrayLike) -> Array:
    """`x * y + addend` in float32, rounded once.

    float64 holds the product exactly. An inexact sum is moved to its odd neighbour, which float32 never sees as a tie.
    """
    x, y, addend = (np.asarray(operand, np.float32).astype(np.float64) for operand in (x, y, addend))
    product = x * y
    total = np.asarray(product + addend)
    share_of_addend = total - product
    error = (product - (total - share_of_addend)) + (addend - share_of_addend)
    moves = (np.abs(error) > 0) & (total.view(np.int64) % 2 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total).astype(np.float32)


def polynomial(coefficients: Sequence[float], x: Array, *, fused: bool = True) -> Array:
    """Horner's rule, from the highest power down."""
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient) if fused else total * x + coefficient
    return total


@np.errstate(all="ignore")
def exp(x: ArrayLike) -> Array:
    """`2 ** n * exp(x - n * ln 2)`, within 2e-7 of `e ** x`. It is 0 from -87 down, and so never subnormal."""
    x = np.clip(np.asarray(x, np.float32), np.float32(-87.5), np.float32(89))
    n = fma(x, 1.442695, _ROUNDER) - _ROUNDER
    rest = fma(n, 1.9046542e-09, fma(n, -0.6931472, x))  # ln 2 in two parts
    half_power_of_two = np.where(n > -126, np.ldexp(np.float32(1), n.astype(np.int32) - 1), np.float32(0))
    return np.asarray(polynomial(_TWICE_EXP, rest) * half_power_of_two)


@np.errstate(all="ignore")
def sum_lanes(x: Array) -> Array:
    """The sum of a last axis of a power of two: its upper half is added to the lower, until one is left."""
    while x.shape[-1] > 1:
        half = x.shape[-1] // 2
        x = x[..., :half] + x[..., half:]
    return x[..., 0]


@np.errstate(all="ignore")
def ordered_sum(x: Array, factors: Array | None = None, *, lanes: int = SUM_LANES) -> Array:
    """The float32 sum of `x`, or of `x * factors` with fused multiply-adds, over the last axis.

    Term `i` is added to lane `i % lanes`, in order and from zero. Then `sum_lanes` adds the lanes.
    """
    if factors is not None:
        x, factors = np.broadcast_arrays(x, factors)
    sums = np.zeros((*x.shape[:-1], lanes), np.float32)
    for start in range(0, x.shape[-1], lanes):
        terms = x[..., start : start + lanes].astype(np.float32)
        used = sums[..., : terms.shape[-1]]
        used[...] = used + terms if factors is None else fma(terms, factors[..., start : start + lanes], used)
    return sum_lanes(sums)
