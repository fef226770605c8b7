"""What a node may do, by NumPy's names. The operands of a node are of one type, bar a condition or a zero point."""

import operator
from collections.abc import Callable
from math import inf

from tilewright.ir import Value, clamp, exp, log, select, sqrt
from tilewright.kernels.expressions import activations, circular, division, exact, formulas

COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

_SHORT: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": operator.abs,
    "sign": exact.sign,
    "maximum": exact.greater_of,
    "minimum": exact.lesser_of,
    "clamp": clamp,
    "where": select,
    "floor": exact.floor,
    "ceil": exact.ceil,
    "trunc": exact.trunc,
    "rint": exact.rint,
    "nearest_code": exact.nearest_code,
    **COMPARISONS,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == inf,
    "isfinite": lambda x: abs(x) < inf,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}

# Each of these is a long chain of steps, or waits long for the divider.
NONLINEAR: dict[str, Callable[..., Value]] = {
    "sqrt": sqrt,
    "floor_divide": division.floor_divide,
    "truncate_divide": division.truncate_divide,
    "remainder": division.remainder,
    "fmod": division.fmod,
    "exp": exp,
    "log": log,
    "power": formulas.power,
    "tanh": formulas.tanh,
    "erf": formulas.erf,
    "sin": circular.sin,
    "cos": circular.cos,
    "gelu": activations.gelu,
    "gelu_rough": activations.gelu_rough,
    "gelu_tanh": activations.gelu_tanh,
    "sigmoid": activations.sigmoid,
    "silu": activations.silu,
}

OPERATIONS = _SHORT | NONLINEAR
UNROUNDED = ("negative", "absolute", "where")  # these only move bits, so 16-bit floats need no widening
