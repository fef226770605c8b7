"""Whole quotients and their remainders, with NumPy's bits. An integer that is divided by 0 gives 0 for either.

`floor_divide` and `remainder` round the quotient down, as Python does. `truncate_divide` and `fmod` round it toward 0.
"""

from math import inf, nan

from tilewright.dtypes import f32, f64
from tilewright.ir import Value, Var, select
from tilewright.kernels.expressions.exact import floor, trunc, with_sign_of


def floor_divide(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return _floor_divide_floats(x, y)
    if x.dtype.bits == 64:
        return x // y
    quotient = truncate_divide(x, y)
    return quotient - (_has_wrong_sign(x - quotient * y, y) & (y != 0)).to(x.dtype)


def truncate_divide(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return trunc(x / y)
    if x.dtype.bits == 64:
        quotient = x // y
        return quotient + ((quotient < 0) & (quotient * y != x)).to(x.dtype)
    # CPUs divide vectors of floats only. With more bits than the integers, no quotient rounds to a whole number.
    wide = f32 if x.dtype.bits <= 16 else f64
    quotient = (x.to(wide) / y.to(wide)).to(x.dtype, in_range=True)
    if x.dtype.kind == "int":
        quotient = select(y == -1, -x, quotient)  # which wraps around for the least integer
    return select(y == 0, 0, quotient)


def remainder(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    rest = select(_has_wrong_sign(rest, y), rest + y, rest)
    return with_sign_of(rest, y) if x.dtype.is_float else rest


def fmod(x: Value, y: Value) -> Value:
    if not x.dtype.is_float:
        return select(y == 0, 0, x - truncate_divide(x, y) * y)
    is_defined = (abs(x) < inf) & (abs(y) > 0.0)
    rest = _long_division(select(is_defined, abs(x), 0.0), select(is_defined, abs(y), 1.0))
    return select(is_defined, with_sign_of(rest, x), nan)


def _has_wrong_sign(rest: Value, y: Value) -> Value:
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def _floor_divide_floats(x: Value, y: Value) -> Value:
    rest = fmod(x, y)
    quotient = (x - rest) / y - _has_wrong_sign(rest, y).to(x.dtype)  # whole, but for its rounding
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1.0, whole)
    return select(y == 0.0, x / y, with_sign_of(whole, x / y))


def _long_division(x: Value, y: Value) -> Value:
    """The remainder of a finite `x` from 0 up and a positive `y`. Every step is exact."""
    fn = x.fn
    rest, step = Var(x), Var(y)
    with fn.forever() as leave:
        grows = step.value * 2.0 <= x
        leave.when(~grows.reduce("or"))
        step.value = select(grows, step.value * 2.0, step.value)
    with fn.forever() as leave:
        leave.when(~(rest.value >= y).reduce("or"))
        rest.value = select(rest.value >= step.value, rest.value - step.value, rest.value)
        step.value = select(step.value > y, step.value * 0.5, y)
    return rest.value
