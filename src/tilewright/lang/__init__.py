"""The language for kernels of your own, which is that of ours. `docs/kernels.md` teaches it.

@kernel(In("x", f32, "... n"), Out("y", f32, "... n"), over="...")
def double(fn, args, row):
    for j, count in fn.sweep(args.n, 16):
        args.y.at(row, j).store(2 * args.x.at(row, j).load(16, count), count)
"""

from tilewright.dtypes import bf16, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from tilewright.ir import Var, clamp, exp, fma, log, maximum, minimum, select, sqrt, sum_lanes
from tilewright.lang.operation import kernel
from tilewright.lang.tile import Tile
from tilewright.runtime import In, Out, Scalar

__all__ = [
    "In",
    "Out",
    "Scalar",
    "Tile",
    "Var",
    "bf16",
    "clamp",
    "exp",
    "f16",
    "f32",
    "f64",
    "fma",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "log",
    "maximum",
    "minimum",
    "select",
    "sqrt",
    "sum_lanes",
    "u8",
    "u16",
    "u32",
    "u64",
]
