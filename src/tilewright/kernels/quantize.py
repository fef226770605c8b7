"""The arithmetic of symmetric int8 quantization. An absmax travels as the bits of its float32."""

from tilewright.dtypes import f32, i8, i32
from tilewright.ir import Pointer, Value, Var, clamp, maximum, select
from tilewright.ir.conversions import nearest_integer

_INFINITY, _LEAST_ABSMAX = 0x7F800000, (127 - 120) << 23  # the bits of infinity and of 2**-120


def magnitude(x: Value) -> Value:
    """The bits of `abs(x)`. As integers they sort as the floats do, with NaN on top."""
    return abs(x.to(f32)).view(i32)


def absmax_of(values: Pointer, length: Value, lanes: int) -> Value:
    absmax = Var(values.fn.const(i32, 0, lanes))
    for i, count in values.fn.sweep(length, lanes):
        absmax.value = maximum(absmax.value, magnitude((values + i).load(lanes, count)))
    return absmax.value.reduce("max")


def scale_of(absmax: Value, reach: float = 127.0) -> Value:
    return select(absmax < _INFINITY, select(absmax < _LEAST_ABSMAX, 0.0, absmax.view(f32) / reach), float("nan"))


def multiplier_of(absmax: Value, reach: float = 127.0) -> Value:
    """0 where the codes are to be 0."""
    return select((absmax >= _LEAST_ABSMAX) & (absmax < _INFINITY), reach / absmax.view(f32), 0.0)


def encode(x: Value, multiplier: Value) -> Value:
    """int32 codes, rounded with ties away from zero. They are undefined where `x` is not finite."""
    scaled = x.to(f32) * multiplier
    # A tie's last bit is 0. Setting that bit moves a tie outward, and moves no other value across one.
    return nearest_integer((scaled.view(i32) | 1).view(f32))


def to_bytes(codes: Value) -> Value:
    """Codes are in range, so saturating them is only a matter of which instruction is the fast one."""
    return (codes if codes.fn.target.truncates else clamp(codes, -128, 127)).to(i8)
