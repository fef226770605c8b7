"""A small typed language over `llvmlite.ir`, and the only code that calls its builder.

A Python `for` unrolls while code is generated; `with fn.loop(...)` is a loop in the generated code.
"""

from tilewright.ir.function import Function, Target
from tilewright.ir.memory import Pointer, Ptr, Struct, Var
from tilewright.ir.shuffles import concat, interleave, regroup, transpose
from tilewright.ir.values import Value, ceil_div, clamp, maximum, minimum, round_up, select

__all__ = [
    "Function",
    "Pointer",
    "Ptr",
    "Struct",
    "Target",
    "Value",
    "Var",
    "ceil_div",
    "clamp",
    "concat",
    "interleave",
    "maximum",
    "minimum",
    "regroup",
    "round_up",
    "select",
    "transpose",
]
