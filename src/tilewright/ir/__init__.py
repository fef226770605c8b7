"""A small typed language over `llvmlite.ir`, and the only code that sees its builder. The modules of this package
share their private names.

A Python `for` unrolls while code is generated; `with fn.loop(...)` is a loop in the generated code.
Operators give Python's results, except that integers wrap around. Whatever cannot do so is an error at the generator's
line: types that differ, a constant that does not fit, a value used after its loop, a name assigned in place of a `Var`.
"""

from tilewright.ir.floats import SUM_LANES, OrderedSum, exp, fma, log, polynomial, sqrt, sum_lanes
from tilewright.ir.function import Function, Target
from tilewright.ir.memory import Pointer, Ptr, Struct, Var
from tilewright.ir.shuffles import concat, interleave, regroup, transpose
from tilewright.ir.values import Value, ceil_div, clamp, maximum, minimum, round_up, select

__all__ = [
    "SUM_LANES",
    "Function",
    "OrderedSum",
    "Pointer",
    "Ptr",
    "Struct",
    "Target",
    "Value",
    "Var",
    "ceil_div",
    "clamp",
    "concat",
    "exp",
    "fma",
    "interleave",
    "log",
    "maximum",
    "minimum",
    "polynomial",
    "regroup",
    "round_up",
    "select",
    "sqrt",
    "sum_lanes",
    "transpose",
]
