"""Sine and cosine, for arguments of any size.

An argument is a whole number of quarter circles and a rest of at most an eighth, where short series will do.
"""

from math import factorial, pi

from tilewright.dtypes import SIGNED, f32, f64, i32, i64
from tilewright.ir import Value, Var, polynomial, select
from tilewright.ir.floats import FRACTION_BITS, multiply_add
from tilewright.kernels.expressions.exact import rint

_TERMS = {f32: 5, f64: 9}
_HUGE = 2.0**20  # up to here, three parts of pi / 2 are enough
_HALF_PI = {
    f32: (1.5707964, -4.371139e-08, -1.7151245e-15),
    f64: (1.5707963267341256, 6.07710049817245e-11, 8.333742918520879e-20),  # the first two have exact multiples
}
_TWO_OVER_PI = (  # its hexadecimal places, as far as the greatest float64 needs them
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e006492eea09d1921cfe1deb1cb129"
    "a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f6d367ecf"
    "27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb"
)
_DIGITS = [int(_TWO_OVER_PI[start : start + 6], 16) for start in range(0, len(_TWO_OVER_PI), 6)]  # of 24 bits
_DIGITS_NEEDED = {f32: 9, f64: len(_DIGITS)}


def sin(x: Value) -> Value:
    return select(x == 0.0, x, _sine(*_reduced(x)))  # which keeps the sign of a zero


def cos(x: Value) -> Value:
    quarters, rest = _reduced(x)
    return _sine(quarters + 1, rest)


def _sine(quarters: Value, rest: Value) -> Value:
    square, terms = rest * rest, range(_TERMS[rest.dtype] - 1, -1, -1)
    sine = polynomial([(-1) ** n / factorial(2 * n + 1) for n in terms], square) * rest
    cosine = polynomial([(-1) ** n / factorial(2 * n) for n in terms], square)
    upper_half = select(quarters & 1 != 0, cosine, sine)
    return select(quarters & 2 != 0, -upper_half, upper_half)


def _reduced(x: Value) -> tuple[Value, Value]:
    """An integer whose last two bits count the quarter circles, and the rest."""
    integer, rounder = SIGNED[x.dtype.bits], 1.5 * 2 ** FRACTION_BITS[x.dtype]
    rounded = multiply_add(x, 2 / pi, rounder)
    quarters, rest = Var(rounded.view(integer)), Var(x)
    for part in _HALF_PI[x.dtype]:
        rest.value = multiply_add(rounded - rounder, -part, rest.value)

    is_huge = abs(x) > _HUGE
    with x.fn.when(is_huge.reduce("or"), likely=False):
        exact = _quarters_modulo_four(x)
        whole = rint(exact)
        quarters.value = select(is_huge, whole.to(i32).to(integer), quarters.value)
        rest.value = select(is_huge, ((exact - whole) * (pi / 2)).to(x.dtype), rest.value)
    return quarters.value, rest.value


def _quarters_modulo_four(x: Value) -> Value:
    """`x * 2 / pi` as a float64, less whole circles: Payne and Hanek's idea, in floats.

    Half of the bits of `x` times a digit is an exact product, from which whole circles are dropped exactly.
    """
    fn, count = x.fn, _DIGITS_NEEDED[x.dtype]
    digits = fn.stack(f64, count)
    digits.store(fn.const(f64, _DIGITS[:count]))
    wide = x.to(f64)
    upper = (wide.view(i64) & -(1 << 27)).view(f64)
    halves = [Var(upper)] if x.dtype is f32 else [Var(upper), Var(wide - upper)]
    total = Var(fn.const(f64, 0, x.lanes))
    with fn.loop(count) as place:
        for half in halves:
            half.value *= 2.0**-24
            total.value = _modulo_four(total.value + _modulo_four(half.value * digits[place]))
    return total.value


def _modulo_four(x: Value) -> Value:
    return x - rint(x * 0.25) * 4.0
