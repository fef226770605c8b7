"""Division and shifts with Python's results, for every input. LLVM's own truncate, or are undefined."""

from typing import Literal, TypeGuard

from tilewright.dtypes import UNSIGNED, boolean
from tilewright.ir.values import Operand, Value, maximum, select, unify


def floor_divide(x: Operand, y: Operand) -> Value:
    """Rounds down. A divisor that is 0 at run time gives 0."""
    dividend, divisor = _integers("//", x, y)
    if _is_power_of_two(y):
        return dividend >> y.bit_length() - 1
    if not isinstance(y, Value) and y == 0:
        raise ZeroDivisionError("division by the constant 0")
    if dividend.dtype.kind == "uint":
        return select(divisor == 0, 0, _divide_unsigned(dividend, maximum(divisor, 1)))
    sign_bit = dividend.dtype.bits - 1
    if not isinstance(y, Value) and y > 0:
        sign = dividend >> sign_bit  # below zero, x // y is ~(~x // y)
        return _divide_unsigned(dividend ^ sign, divisor) ^ sign
    # The quotient of the magnitudes, rounded up where the result is negative.
    sign = (dividend ^ divisor) >> sign_bit
    size = select(divisor == 0, 1, abs(divisor))
    quotient = _divide_unsigned(abs(dividend) + ((size - 1) & sign), size)
    return select(divisor == 0, 0, (quotient ^ sign) - sign)


def remainder(x: Operand, y: Operand) -> Value:
    """`x - x // y * y`, which has the sign of `y`."""
    dividend, divisor = _integers("%", x, y)
    if _is_power_of_two(y):
        return dividend & y - 1
    return dividend - floor_divide(x, y) * divisor


def shift(direction: Literal["<<", ">>"], x: Operand, y: Operand) -> Value:
    """A run-time count that is negative, or past the last bit, shifts every bit out."""
    bits, count = _integers(direction, x, y)
    builder, width = bits.fn._builder, bits.dtype.bits
    keeps_sign = direction == ">>" and bits.dtype.kind == "int"
    instruction = builder.ashr if keeps_sign else builder.lshr if direction == ">>" else builder.shl
    if not isinstance(y, Value):
        if not 0 <= y < width:
            raise ValueError(f"{bits.dtype} cannot be shifted by {y} bits")
        return bits._like(instruction(bits._llvm, count._llvm)) if y else bits
    in_range = count.view(UNSIGNED[width]) < width
    if keeps_sign:
        return bits._like(instruction(bits._llvm, select(in_range, count, width - 1)._llvm))
    return select(in_range, bits._like(instruction(bits._llvm, count._llvm)), 0)


def _integers(symbol: str, x: Operand, y: Operand) -> tuple[Value, Value]:
    x, y = unify(x, y)
    if x.dtype.is_float or x.dtype is boolean:
        raise TypeError(f"{x.dtype} has no {symbol}")
    return x, y


def _is_power_of_two(y: Operand) -> TypeGuard[int]:
    return isinstance(y, int) and y > 0 and y.bit_count() == 1


def _divide_unsigned(x: Value, y: Value) -> Value:
    return x._like(x.fn._builder.udiv(x._llvm, y._llvm))
