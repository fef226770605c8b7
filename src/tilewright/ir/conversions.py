"""Conversions between element types, with the same bits on every CPU."""

from tilewright.dtypes import DType, bf16, boolean, f16, f32, i32
from tilewright.ir import halves
from tilewright.ir.constants import limits, llvm_type
from tilewright.ir.values import Value, select


def convert(x: Value, dtype: DType, *, in_range: bool) -> Value:
    source = x.dtype
    if dtype is boolean:
        return x != 0
    if source in (f16, bf16):
        return halves.widen(x).to(dtype, in_range=in_range)
    if dtype in (f16, bf16):
        if source is not f32 and source.bits > 16:
            raise TypeError(f"{source} would be rounded twice on its way to {dtype}: convert it to float32 first")
        return halves.narrow(x.to(f32), dtype)
    instruction = getattr(x.fn._builder, _instruction(source, dtype))
    result = Value(x.fn, instruction(x._llvm, llvm_type(dtype, x.lanes)), dtype, x.lanes)
    return _saturate(x, result) if source.is_float and not dtype.is_float and not in_range else result


def nearest_integer(x: Value) -> Value:
    """From float32 to int32, with ties to even. It is undefined out of range."""
    like = x.view(i32)
    return x.fn.intrinsic(f"llvm.lrint.{like.suffix}.{x.suffix}", like, x)


def _instruction(source: DType, target: DType) -> str:
    widens = target.bits > source.bits
    if source.is_float and target.is_float:
        return "fpext" if widens else "fptrunc"
    if source.is_float:
        return "fptosi" if target.kind == "int" else "fptoui"
    if target.is_float:
        return "sitofp" if source.kind == "int" else "uitofp"
    if widens:
        return "sext" if source.kind == "int" else "zext"
    return "trunc"


def _saturate(x: Value, truncated: Value) -> Value:
    """Out of range, x86 and Arm give different integers, and LLVM promises none."""
    least, greatest = limits(truncated.dtype)
    result = select(x >= greatest + 1, greatest, truncated)
    result = select(x <= least, least, result)
    return select(x == x, result, 0)
