"""The functions that NumPy leaves to the CPU or the system, as fixed sequences of float32 or float64 operations."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tilewright.dtypes import Array
from tilewright.reference import activations, floats

_LN_2 = {4: (0.6931472, -1.9046542e-09), 8: (0.6931471803691238, 1.9082149292705877e-10)}  # by the type's size
_HALF_PI = {
    4: (1.5707964, -4.371139e-08, -1.7151245e-15),
    8: (1.5707963267341256, 6.07710049817245e-11, 8.333742918520879e-20),
}
# Least-squares fits on Chebyshev's nodes, highest power first: of erf(x) / x in x * x up to 1,
_NEAR_ERF = (7.882497e-05, -0.0008018855, 0.005189312, -0.026854329, 0.11283597, -0.37612626, 1.1283791)
# and of log(erfc(x)) from 1 to 4, weighted by erfc(x) + 1e-4.
_LOG_ERFC = (0.00013195934, -0.0023879611, 0.019515727, -0.09811829, -0.64400876, -1.1235051, -0.0012331266)


def _multiply_add(x: Array, y: ArrayLike, addend: ArrayLike) -> Array:
    """Fused in float32 only."""
    return floats.fma(x, y, addend) if x.dtype == np.float32 else np.asarray(np.multiply(x, y) + addend)


def _series(coefficients: list[float], x: Array) -> Array:
    """Horner's rule, for coefficients from the lowest power up."""
    total = np.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = _multiply_add(total, x, coefficient)
    return total


@np.errstate(all="ignore")
def exp(x: Array) -> Array:
    if x.dtype == np.float32:
        return floats.exp(x)
    x = np.clip(x, -746, 710)
    n = np.rint(x * 1.4426950408889634)
    rest = x - n * _LN_2[8][0] - n * _LN_2[8][1]
    return np.asarray(np.ldexp(_series([1 / math.factorial(k) for k in range(14)], rest), n.astype(np.int32)))


@np.errstate(all="ignore")
def log(x: Array) -> Array:
    """`n ln 2 + 2 atanh(s)`, where `x = 2 ** n * (1 + f)` and `s = f / (2 + f)`."""
    fraction, exponent = np.frexp(x)
    is_low = fraction < 0.5**0.5
    f, n = np.where(is_low, 2 * fraction, fraction) - 1, (exponent - is_low).astype(x.dtype)
    s = f / (f + 2)
    series = _series([2 / k for k in range(3, 11 if x.dtype == np.float32 else 23, 2)], s * s)
    near_one = _multiply_add(_multiply_add(series, s * s, -f), s, f)
    high, low = _LN_2[x.itemsize]
    return np.where((x > 0) & (x < np.inf), _multiply_add(n, high, _multiply_add(n, low, near_one)), np.log(x))


@np.errstate(all="ignore")
def power(x: Array, y: Array) -> Array:
    """`exp(y log |x|)` in float64, with C's special cases. A float64 is squared up to a small whole power."""
    base, wide_y = np.abs(x).astype(np.float64), y.astype(np.float64)
    size = np.where((base == 1) | (y == 0), 1, exp(wide_y * log(base))).astype(x.dtype)
    is_whole = np.rint(y) == y
    if x.dtype == np.float64:
        is_small = is_whole & (np.abs(y) <= 1024)
        bits, exact = np.where(is_small, np.abs(y), 0).astype(np.int32), np.ones_like(size)
        for bit in range(11):
            exact, base = np.where(bits >> bit & 1, exact * base, exact), base * base
        is_normal = (exact >= np.finfo(np.float64).tiny) & (exact < np.inf)
        size = np.where(is_small & is_normal, np.where(y < 0, 1 / exact, exact), size)
    signed = np.where(np.signbit(x) & (np.abs(np.fmod(y, 2)) == 1), -size, size)
    return np.where((x < 0) & np.isfinite(x) & ~is_whole, np.nan, signed)


@np.errstate(all="ignore")
def tanh(x: Array) -> Array:
    if x.dtype == np.float32:
        return activations.tanh(x)
    t = np.abs(x) * -2
    expm1 = np.where(t > -0.35, _series([1 / math.factorial(k) for k in range(1, 15)], t) * t, exp(t) - 1)
    return np.asarray(np.copysign(expm1 / (expm1 + 2), x))


@np.errstate(all="ignore")
def erf(x: Array) -> Array:
    size = np.abs(x)
    if x.dtype == np.float32:
        far = 1 - exp(floats.polynomial(_LOG_ERFC, np.minimum(size, 4)))
        return np.where(size < 1, floats.polynomial(_NEAR_ERF, x * x) * x, np.copysign(far, x))
    terms = [2 / math.pi**0.5 * (2**n / math.prod(range(1, 2 * n + 2, 2))) for n in range(101)]
    return np.asarray(
        np.copysign(np.where(size >= 5.9, 1, np.minimum(_series(terms, x * x) * exp(-x * x) * size, 1)), x)
    )


def sin(x: Array) -> Array:
    return np.where(x == 0, x, _sine(x, 0))


def cos(x: Array) -> Array:
    return _sine(x, 1)


@np.errstate(all="ignore")
def _sine(x: Array, more_quarters: int) -> Array:
    """Of `x` and so many quarter circles."""
    rounder = 1.5 * 2 ** np.finfo(x.dtype).nmant
    quarters, rest = _multiply_add(x, 2 / math.pi, rounder) - rounder, x
    for part in _HALF_PI[x.itemsize]:
        rest = _multiply_add(quarters, -part, rest)
    if (is_huge := np.abs(x) > 2**20).any():
        exact = _quarters_modulo_four(x)
        quarters = np.where(is_huge, np.rint(exact), quarters)
        rest = np.where(is_huge, ((exact - np.rint(exact)) * (math.pi / 2)).astype(x.dtype), rest)
    quarter = (quarters + more_quarters) % 4
    terms = range(5 if x.dtype == np.float32 else 9)
    sine = _series([(-1) ** n / math.factorial(2 * n + 1) for n in terms], rest * rest) * rest
    cosine = _series([(-1) ** n / math.factorial(2 * n) for n in terms], rest * rest)
    return np.select([quarter == 0, quarter == 1, quarter == 2], [sine, cosine, -sine], -cosine)


def _quarters_modulo_four(x: Array) -> Array:
    """The sum of each half of the bits of `x` times each 24 bits of 2 / pi, less whole circles at every step."""
    wide = x.astype(np.float64)
    upper = (wide.view(np.int64) & -(1 << 27)).view(np.float64)
    halves = [upper] if x.dtype == np.float32 else [upper, wide - upper]
    places = 9 if x.dtype == np.float32 else 46
    one = 1 << 24 * places + 64
    two_over_pi = (2 * one << 24 * places) // (16 * _arctangent(5, one) - 4 * _arctangent(239, one))  # by Machin
    total = np.zeros_like(wide)
    for place in reversed(range(places)):
        halves = [half * 2.0**-24 for half in halves]
        for half in halves:
            product = half * (two_over_pi >> 24 * place & 0xFFFFFF)
            total = total + (product - 4 * np.rint(product / 4))
            total = total - 4 * np.rint(total / 4)
    return total


def _arctangent(n: int, one: int) -> int:
    """Of `1 / n`, in fixed point."""
    return sum((-1) ** k * (one // int(n ** (2 * k + 1)) // (2 * k + 1)) for k in range(one.bit_length() // 4))
