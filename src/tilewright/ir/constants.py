"""Our types and Python's numbers, as LLVM's. A number that does not fit its type is refused, never cut to fit."""

import math
from collections.abc import Sequence
from functools import cache
from numbers import Real

import numpy as np
from llvmlite import ir as ll

from tilewright.dtypes import DType, f32, f64


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> ll.Type:
    if lanes < 1:
        raise ValueError(f"a vector cannot have {lanes} lanes")
    # 16-bit floats are only stored and converted, so LLVM sees their bits and never calls a library for them.
    element = {f32: ll.FloatType(), f64: ll.DoubleType()}.get(dtype) or ll.IntType(dtype.bits)
    return element if lanes == 1 else ll.VectorType(element, lanes)


def constant(dtype: DType, numbers: Sequence[float]) -> ll.Constant:
    """A scalar or a vector, with one of `numbers` in each lane."""
    literals = [_literal(dtype, number) for number in numbers]
    return ll.Constant(llvm_type(dtype, len(literals)), literals if len(literals) > 1 else literals[0])


@cache
def spread_integer(dtype: DType, number: int, lanes: int) -> ll.Constant:
    """Unrolled code repeats a few integers thousands of times. (Floats cannot be a cache's key: 0.0 == -0.0.)"""
    return constant(dtype, [number] * lanes)


def check_type(dtype: object) -> None:
    if not isinstance(dtype, DType):
        raise TypeError(f"{dtype!r} is not a type of the language, such as f32 or i64")


def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    least = -(1 << dtype.bits - 1) if dtype.kind == "int" else 0
    return least, least + (1 << dtype.bits) - 1


def _literal(dtype: DType, number: float) -> int | float:
    """`number` as LLVM takes it: a float rounded to the type, the bits of a 16-bit float, or an integer."""
    if not isinstance(number, int | float | Real):
        raise TypeError(f"a constant is a number, not {type(number).__name__}")
    return _float_literal(dtype, float(number)) if dtype.is_float else _integer_literal(dtype, number)


def _integer_literal(dtype: DType, number: float) -> int:
    least, greatest = limits(dtype)
    if not least <= number <= greatest or number != int(number):
        raise ValueError(f"{number} does not fit in {dtype}: convert the other operand with .to() first")
    return int(number)


def _float_literal(dtype: DType, number: float) -> int | float:
    if dtype is f64 or (dtype is f32 and abs(number) < 1e38):
        return number
    if number == 0:
        return 0x8000 if math.copysign(1, number) < 0 else 0  # without the slow import of NumPy's bfloat16
    with np.errstate(over="ignore"):
        rounded = np.array(number, dtype.numpy)
    if math.isinf(rounded) and not math.isinf(number):
        raise ValueError(f"{number} does not fit in {dtype}")
    return float(rounded) if dtype is f32 else int(rounded.view(np.uint16))


def as_mask(dtype: DType, bits: int) -> int:
    """A pattern of bits may be spelled with either sign: -1 and 0xFF are the same mask for a byte."""
    least, _ = limits(dtype)
    span = 1 << dtype.bits
    return (bits - least) % span + least if -span // 2 <= bits < span else bits
