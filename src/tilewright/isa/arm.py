"""64-bit Arm."""

from dataclasses import replace

from tilewright.dtypes import f32, i8, i16, i32
from tilewright.ir import Function, Target, Value
from tilewright.isa.records import Architecture, Dot, Isa, Tiling


def _pause(fn: Function) -> None:
    fn.run("llvm.aarch64.isb", fn.const(i32, 15))  # `yield` takes no time on cores without SMT


ARM = Architecture("aarch64", "generic", "w", _pause)


def _sdot(acc: Value, a: Value, b: Value) -> Value:
    return acc.fn.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", acc, acc, b, a)


def _smmla(acc: Value, a: Value, b: Value) -> Value:
    return acc.fn.intrinsic("llvm.aarch64.neon.smmla.v4i32.v16i8", acc, acc, a, b)


SMMLA = Dot("smmla", i8, i8, i32, lanes=4, depth=8, rows=2, instruction=_smmla)
SDOT = Dot("sdot", i8, i8, i32, lanes=4, depth=4, instruction=_sdot)
SMLAL = Dot("smlal", i16, i16, i32, lanes=4)
FMLA = Dot("fmla", f32, f32, f32, lanes=4)

NEON = Isa(
    "neon",
    ARM,
    features=("neon",),
    target=Target(vector_bytes=16, converts_float16=True),
    registers=32,
    integers=Tiling(SMLAL, rows=4, columns=16, step=2),
    floats=Tiling(FMLA, rows=4, columns=16, step=2),
)
DOTPROD = replace(NEON, name="dotprod", features=("neon", "dotprod"), integers=Tiling(SDOT, 4, 16, step=8))
I8MM = replace(NEON, name="i8mm", features=("neon", "dotprod", "i8mm"), integers=Tiling(SMMLA, 8, 8, step=8))
PORTABLE = replace(NEON, name="portable")  # NEON is part of the baseline

ISAS = (I8MM, DOTPROD, NEON, PORTABLE)
