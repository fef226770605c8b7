"""Powers, `tanh` and `erf`, operation for operation as the reference spells them out, so the bits are the same."""

from collections.abc import Sequence
from functools import reduce
from math import factorial, inf, nan, pi, prod

from tilewright.dtypes import SIGNED, UNSIGNED, f32, f64, i32, i64
from tilewright.ir import Value, Var, clamp, exp, log, minimum, polynomial, select
from tilewright.kernels.expressions import activations
from tilewright.kernels.expressions.exact import rint, with_sign_of

_LN_2 = 0.6931471805599453
_MOST_SQUARED = 1024  # up to this exponent, squaring errs no more than the logarithm does

# Lowest power first.
_LOG2_SERIES = tuple(2 / _LN_2 / power for power in range(1, 17, 2))  # of 2 atanh(s) / ln 2, over s
_EXP2_SERIES = tuple(_LN_2**power / factorial(power) for power in range(11))
_ESTIMATE_ERROR = 2.0**-37  # those two err by 4e-12 together, wherever a float32 can hold the power

# Highest power first.
_EXPM1_SERIES = tuple(1 / factorial(power) for power in range(14, 0, -1))  # over x
_ERF_SERIES = tuple(2 / pi**0.5 * (2**n / prod(range(1, 2 * n + 2, 2))) for n in range(100, -1, -1))
_NEAR_ERF = (7.882497e-05, -0.0008018855, 0.005189312, -0.026854329, 0.11283597, -0.37612626, 1.1283791)
_LOG_ERFC = (0.00013195934, -0.0023879611, 0.019515727, -0.09811829, -0.64400876, -1.1235051, -0.0012331266)


def power(x: Value, y: Value) -> Value:
    """Integers wrap around, and a negative exponent gives the whole part of the true power."""
    if not x.dtype.is_float:
        is_fraction = (y < 0) & (abs(x) != 1)
        return select(is_fraction, 0, _by_squaring(x, select(y < 0, y & 1, y)))
    result = Var((_power_of_float64 if x.dtype is f64 else _power_of_float32)(abs(x), y))
    has_sign = x.view(SIGNED[x.dtype.bits]) < 0
    with x.fn.when(has_sign.reduce("or")):
        is_whole = rint(y) == y
        is_odd = is_whole & (rint(y * 0.5) != y * 0.5)
        signed = select(is_odd & has_sign, -result.value, result.value)
        result.value = select((x < 0.0) & (x > -inf) & ~is_whole, nan, signed)
    return result.value


def _power_of_float64(x: Value, y: Value) -> Value:
    """Its logarithm has no bits to spare, so that 2 ** 3 would not be 8."""
    is_small = (rint(y) == y) & (abs(y) <= _MOST_SQUARED)
    exact = _by_squaring(x, select(is_small, abs(y), 0.0).to(i32))
    is_normal = (exact >= 2.0**-1022) & (exact < inf)
    return select(is_small & is_normal, select(y < 0.0, 1.0 / exact, exact), _by_logarithm(x, y))


def _by_logarithm(x: Value, y: Value) -> Value:
    return select((x == 1.0) | (y == 0.0), 1.0, exp(y * log(x)))


def _power_of_float32(x: Value, y: Value) -> Value:
    """`_by_logarithm` in float64, rounded. An estimate nearly always decides that rounding, in half the time."""
    estimate = _estimated_power(x, y)
    low, high = ((estimate * (1 + error)).to(f32) for error in (-_ESTIMATE_ERROR, _ESTIMATE_ERROR))
    size = Var(low)
    with x.fn.when((low != high).reduce("or"), likely=False):
        size.value = _by_logarithm(x.to(f64), y.to(f64)).to(f32)
    return size.value


def _estimated_power(x: Value, y: Value) -> Value:
    """`2 ** (y log2 x)` in float64, by the method of `log`. It is NaN where `x` is subnormal or not finite."""
    exponent = x.view(i32) - x.fn.const(f32, 0.5**0.5).view(i32) >> 23
    f = ((x.view(i32) - (exponent << 23)).view(f32) - 1.0).to(f64)
    is_normal = (x >= 2.0**-126) & (x < inf)
    n = select(is_normal, exponent.to(f32), select(x == 0.0, x.fn.const(f32, -inf), nan))
    s = f / (f + 2.0)
    t = clamp(y.to(f64) * _series(_LOG2_SERIES, s * s).times_plus(s, n.to(f64)), -200.0, 200.0)
    rounder = 1.5 * 2**52 + 1023  # leaves the exponent field of the nearest power of two in the low bits
    rounded = t + rounder
    return _series(_EXP2_SERIES, t - (rounded - rounder)) * (rounded.view(i64) << 52).view(f64)


def _series(coefficients: Sequence[float], x: Value) -> Value:
    """In two chains, which run side by side. It fuses where the CPU can, so its last bits vary."""
    square = x * x

    def by_horner(first: float, second: float, *rest: float) -> Value:
        return reduce(square.times_plus, rest, square.times_plus(first, second))

    return x.times_plus(by_horner(*coefficients[1::2][::-1]), by_horner(*coefficients[::2][::-1]))


def _by_squaring(x: Value, exponent: Value) -> Value:
    result, square = Var(x.fn.const(x.dtype, 1, x.lanes)), Var(x)
    bits = Var(exponent.view(UNSIGNED[exponent.dtype.bits]))
    with x.fn.forever() as leave:
        result.value = select(bits.value & 1 != 0, result.value * square.value, result.value)
        bits.value >>= 1
        leave.when(~(bits.value != 0).reduce("or"))
        square.value *= square.value
    return result.value


def tanh(x: Value) -> Value:
    if x.dtype is f32:
        return activations.tanh(x)
    t = abs(x) * -2.0
    decay_less_one = select(t > -0.35, polynomial(_EXPM1_SERIES, t) * t, exp(t) - 1.0)
    return with_sign_of(decay_less_one / (decay_less_one + 2.0), x)


def erf(x: Value) -> Value:
    """float32 has fits of `erf(x) / x` below 1, and of `log(1 - erf(x))` from there to 4.

    float64 has the series of `erf(x) * exp(x * x) / x`, whose terms are all positive, so that none cancel.
    """
    if x.dtype is f32:
        far = 1.0 - exp(polynomial(_LOG_ERFC, minimum(4.0, abs(x))))
        return select(abs(x) < 1.0, polynomial(_NEAR_ERF, x * x) * x, with_sign_of(far, x))
    size = polynomial(_ERF_SERIES, x * x) * exp(-(x * x)) * abs(x)
    return with_sign_of(select(abs(x) >= 5.9, 1.0, minimum(1.0, size)), x)
