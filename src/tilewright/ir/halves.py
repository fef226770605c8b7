"""Conversions between float32 and the 16-bit floats, with the same bits on every CPU."""

from llvmlite import ir as ll

from tilewright.dtypes import DType, bf16, f16, f32, i32, u16
from tilewright.ir.constants import llvm_type
from tilewright.ir.values import Value, select

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23  # between the exponents of float32 and float16


def _half_type(lanes: int) -> ll.Type:
    return ll.HalfType() if lanes == 1 else ll.VectorType(ll.HalfType(), lanes)


def widen(x: Value) -> Value:
    builder = x.fn._builder
    if x.dtype is f16 and x.fn.target.converts_float16:
        half = builder.bitcast(x._llvm, _half_type(x.lanes))
        return Value(x.fn, builder.fpext(half, llvm_type(f32, x.lanes)), f32, x.lanes)
    bits = x.view(u16).to(i32)
    if x.dtype is bf16:
        return (bits << 16).view(f32)
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.to(f32) * 2.0**-24).view(i32)
    normal = (magnitude << 13) + _REBIAS
    wide = select(magnitude < 0x400, subnormal, select(magnitude < 0x7C00, normal, normal | _INFINITY))
    return (wide | (bits & 0x8000) << 16).view(f32)


def narrow(x: Value, dtype: DType) -> Value:
    builder = x.fn._builder
    if dtype is f16 and x.fn.target.converts_float16:
        half = builder.fptrunc(x._llvm, _half_type(x.lanes))
        return Value(x.fn, builder.bitcast(half, llvm_type(f16, x.lanes)), f16, x.lanes)
    bits = x.view(i32)
    if dtype is bf16:
        return select(x.ne(x), 0x7FC0, _shift_to_nearest_even(bits, 16)).to(u16).view(bf16)
    magnitude = abs(x).view(i32)
    subnormal = (abs(x) + 0.5).view(i32) - 0x3F000000  # the last bit of 0.5 is float16's least step
    normal = _shift_to_nearest_even(magnitude - _REBIAS, 13)
    finite = select(abs(x) < 2.0**-14, subnormal, normal)
    short = select(x.ne(x), 0x7E00, select(abs(x) >= 2.0**16, 0x7C00, finite))
    return (short | bits >> 16 & 0x8000).to(u16).view(f16)


def _shift_to_nearest_even(bits: Value, shift: int) -> Value:
    return (bits + ((1 << shift - 1) - 1) + (bits >> shift & 1)) >> shift
