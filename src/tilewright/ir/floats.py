"""Float arithmetic that gives the same bits on every CPU. `reference/floats.py` has each step in NumPy."""

from collections.abc import Sequence
from math import factorial, inf, nan

from tilewright.dtypes import SIGNED, f32, f64, i32, i64
from tilewright.ir.function import Function
from tilewright.ir.memory import Var
from tilewright.ir.values import Operand, Value, clamp, select, unify

SUM_LANES = 32  # two AVX-512 registers hide half of an addition's latency, and eight of SSE's still fit

FRACTION_BITS = {f32: 23, f64: 52}

_LOG2_E = 1.442695
_LN_2 = (0.6931472, -1.9046542e-09)  # the nearest float32, and what it lacks
_TWICE_EXP = (0.016580595, 0.08379605, 0.33335274, 0.99998295, 1.9999994, 2.0)  # highest power first
# Adding this rounds to an integer n, and leaves the exponent field of 2 ** (n - 1) in the low bits.
_ROUNDER = 1.5 * 2**23 + 126

_LONG_LN_2 = (0.6931471803691238, 1.9082149292705877e-10)  # 32 bits, whose multiples are exact, and what they lack
_EXP_SERIES = tuple(1 / factorial(power) for power in range(13, -1, -1))
_LOG_TERMS = {f32: 4, f64: 10}


def fma(x: Operand, y: Operand, addend: Operand) -> Value:
    """`x * y + addend` in float32, rounded once."""
    x, y, addend = unify(x, y, addend)
    if x.dtype is not f32:
        raise TypeError(f"fma takes float32, not {x.dtype}")
    if x.fn.target.fuses_multiply_add:
        return x.fn.intrinsic(f"llvm.fma.{x.suffix}", x, x, y, addend)
    exact_product = x.to(f64) * y.to(f64)
    return _add_rounding_to_odd(exact_product, addend.to(f64)).to(f32)


def _add_rounding_to_odd(x: Value, y: Value) -> Value:
    """An inexact sum gets an odd last bit, so it is never a tie when it is rounded again to fewer bits."""
    total = x + y
    share_of_y = total - x
    error = (x - (total - share_of_y)) + (y - share_of_y)  # Knuth's two-sum
    overshoot = error * total
    truncated = total.view(i64) - (overshoot < 0.0).to(i64)
    return (truncated | (abs(overshoot) > 0.0).to(i64)).view(f64)


def sqrt(x: Value) -> Value:
    """The square root, correctly rounded."""
    if x.dtype not in (f32, f64):
        raise TypeError(f"sqrt takes float32 or float64, not {x.dtype}")
    return x.fn.intrinsic(f"llvm.sqrt.{x.suffix}", x, x)


def multiply_add(x: Value, y: Operand, addend: Operand) -> Value:
    """`x * y + addend`, fused in float32. In float64 it is not, since no wider type could emulate that."""
    return x * y + addend if x.dtype is f64 else fma(x, y, addend)


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """Horner's rule, by `multiply_add`, from the highest power down."""
    total = multiply_add(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = multiply_add(total, x, coefficient)
    return total


def exp(x: Value) -> Value:
    """`e ** x`. In float32 it is within 2e-7 of its value, and 0 from -87 down, so never subnormal."""
    if x.dtype is f64:
        return _exp_of_float64(x)
    x = clamp(x, -87.5, 89.0)
    rounded = fma(x, _LOG2_E, _ROUNDER)
    n = rounded - _ROUNDER
    rest = fma(n, -_LN_2[1], fma(n, -_LN_2[0], x))
    # 2 ** n itself would overflow before the result does.
    half_power_of_two = (rounded.view(i32) << 23).view(f32)
    return polynomial(_TWICE_EXP, rest) * half_power_of_two


def _exp_of_float64(x: Value) -> Value:
    x = clamp(x, -746.0, 710.0)
    rounder = 1.5 * 2**52 + 2 * 1023
    rounded = x * 1.4426950408889634 + rounder
    n = rounded - rounder
    rest = x - n * _LONG_LN_2[0] - n * _LONG_LN_2[1]
    # 2 ** n as two factors, so that neither overflows or is subnormal. `fields` is the sum of their exponent fields.
    fields = rounded.view(i64) & 0xFFF
    half = fields >> 1
    return polynomial(_EXP_SERIES, rest) * (half << 52).view(f64) * (fields - half << 52).view(f64)


def log(x: Value) -> Value:
    """The natural logarithm, within two units in the last place.

    With `x = 2 ** n * (1 + f)`, `1 + f` near 1 and `s = f / (2 + f)`, it is `n ln 2 + 2 (s + s**3 / 3 + s**5 / 5 ...)`.
    """
    if x.dtype not in FRACTION_BITS:
        raise TypeError(f"log takes float32 or float64, not {x.dtype}")
    integer, shift = SIGNED[x.dtype.bits], FRACTION_BITS[x.dtype]
    is_subnormal = x.view(integer) < 1 << shift
    bits = select(is_subnormal, x * 2.0**shift, x).view(integer)
    exponent = bits - x.fn.const(x.dtype, 0.5**0.5).view(integer) >> shift
    f = (bits - (exponent << shift)).view(x.dtype) - 1.0
    n = select(is_subnormal, exponent - shift, exponent).to(i32).to(x.dtype)

    s = f / (f + 2.0)
    series = polynomial([2 / (2 * term + 1) for term in range(_LOG_TERMS[x.dtype], 0, -1)], s * s)
    # 2 s is f - s f, so the rounding of s reaches only a small correction to the exact f.
    near_one = multiply_add(multiply_add(series, s * s, -f), s, f)
    high, low = _LN_2 if x.dtype is f32 else _LONG_LN_2
    ordinary = multiply_add(n, high, multiply_add(n, low, near_one))
    return select(x > 0.0, select(x < inf, ordinary, x), select(x == 0.0, x.fn.const(x.dtype, -inf), nan))


def sum_lanes(x: Value) -> Value:
    """The sum of a power of two of lanes: the upper half is added to the lower, until one lane is left."""
    if x.lanes.bit_count() != 1:
        raise ValueError(f"{x.lanes} lanes cannot be summed by halves")
    while x.lanes > 1:
        half = x.lanes // 2
        x = x[:half] + x[half:]
    return x


class OrderedSum:
    """A float32 sum whose order no vector width changes: term `i` goes to lane `i % lanes`.

    Feed it from `fn.sweep(length, lanes)`. LLVM holds the lanes in as many registers as they need.
    """

    def __init__(self, fn: Function, lanes: int = SUM_LANES) -> None:
        self._sums = Var(fn.const(f32, 0, lanes))

    def add(self, terms: Value, count: Value | None = None) -> None:
        self._update(self._sums.value + terms, count)

    def add_products(self, x: Value, y: Value, count: Value | None = None) -> None:
        """Add `x * y`, fused."""
        self._update(fma(x, y, self._sums.value), count)

    def _update(self, sums: Value, count: Value | None) -> None:
        if count is not None:
            sums = select(sums.fn.first_lanes(count, sums.lanes), sums, self._sums.value)
        self._sums.value = sums

    def total(self) -> Value:
        return sum_lanes(self._sums.value)
