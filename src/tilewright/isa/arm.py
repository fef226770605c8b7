"""64-bit Arm."""

from dataclasses import replace

from tilewright.dtypes import f32, i8, i16, i32
from tilewright.ir import Function, Target, Value
from tilewright.isa.records import Architecture, Dot, Isa, Tiling


def _pause(fn: Function) -> None:
    fn.run("llvm.aarch64.isb", fn.const(i32, 15))  # `yield` takes no time on cores without SMT


def _float_mode(fn: Function) -> Value:
    return fn.intrinsic("llvm.aarch64.get.fpcr", fn.index(0))


def _set_float_mode(mode: Value) -> None:
    mode.fn.run("llvm.aarch64.set.fpcr", mode)


ARM = Architecture("aarch64", "generic", "w", _pause, _float_mode, _set_float_mode, default_float_mode=0)


def _smull(acc: Value, a: Value, b: Value) -> Value:
    # Twice smlal's rate on a Cortex-A72, where the multiply and the pairwise add (sadalp) have a pipe each.
    products = acc.fn.intrinsic("llvm.aarch64.neon.smull.v8i16", acc.view(i16), b, a)
    return acc + acc.fn.intrinsic("llvm.aarch64.neon.saddlp.v4i32.v8i16", acc, products)


def _sdot(acc: Value, a: Value, b: Value) -> Value:
    return acc.fn.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", acc, acc, b, a)


def _smmla(acc: Value, a: Value, b: Value) -> Value:
    return acc.fn.intrinsic("llvm.aarch64.neon.smmla.v4i32.v16i8", acc, acc, a, b)


SMMLA = Dot("smmla", i8, i8, i32, lanes=4, depth=8, rows=2, instruction=_smmla)
SDOT = Dot("sdot", i8, i8, i32, lanes=4, depth=4, instruction=_sdot)
SMULL = Dot("smull", i8, i8, i32, lanes=4, depth=2, instruction=_smull)
SMLAL = Dot("smlal", i16, i16, i32, lanes=4)
FMLA = Dot("fmla", f32, f32, f32, lanes=4)

# Each tile has 16 accumulators, which is enough for four pipes. With 24, the operands no longer fit.
NEON = Isa(
    "neon",
    ARM,
    features=("neon",),
    target=Target(vector_bytes=16, converts_float16=True, fuses_multiply_add=True, truncates=True),
    registers=32,
    integers=Tiling(SMULL, rows=4, columns=16, step=8, by_lane=True),
    nibbles=Tiling(SMULL, rows=4, columns=8, step=8, by_lane=True),  # products and nibbles both pass through registers
    floats=Tiling(FMLA, rows=4, columns=16, step=4, by_lane=True),
    shorts=SMLAL,
)
DOTPROD = replace(
    NEON,
    name="dotprod",
    features=(*NEON.features, "dotprod"),
    integers=Tiling(SDOT, rows=4, columns=16, step=16, by_lane=True),
    nibbles=None,
)
I8MM = replace(
    DOTPROD,
    name="i8mm",
    features=(*DOTPROD.features, "i8mm"),
    integers=Tiling(SMMLA, rows=8, columns=8, step=16),  # square: the fewest loads for each smmla
)
PORTABLE = replace(NEON, name="portable")  # NEON is part of the baseline

ISAS = (I8MM, DOTPROD, NEON, PORTABLE)
