"""Arithmetic, comparison, logic and activations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import numpy as np

from tilewright import nn
from tilewright.dtypes import FLOATS
from tilewright.onnx.operators.table import Tensor, as_lengths, is_float, operator
from tilewright.ops import unlisted
from tilewright.programs.arrays import RecordedArray
from tilewright.programs.lengths import Length

elementwise = operator(is_elementwise=True)
on_lengths = operator(is_elementwise=True, on_lengths="computes")


def with_numbers(*operands: Tensor) -> list[Any]:
    """A constant of one item becomes a number, which a kernel keeps in a register."""
    ndim = max((x.ndim for x in operands if isinstance(x, RecordedArray)), default=-1)
    return [x.item() if isinstance(x, np.ndarray) and x.size == 1 and x.ndim <= ndim else x for x in operands]


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(*with_numbers(a, b))


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _chained(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(_binary(function), operands)


def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """A formula of several steps would round each to 16 bits."""
    return lambda x: function(widened(x))


def widened(x: Tensor) -> Tensor:
    return x.astype(np.float32, copy=False) if is_float(x) else x


def log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of `1 + x`."""
    near = 1 + x
    return np.where((near == 1) | (x == math.inf), x, np.log(near) * (x / (near - 1)))


def expm1(x: Tensor) -> Tensor:
    half = np.tanh(x * 0.5)
    return np.where(abs(x) < 1e-20, x, np.where(abs(x) < 1, 2 * half / (1 - half), np.exp(x) - 1))


def softplus(x: Tensor) -> Tensor:
    return np.maximum(x, 0) + log1p(np.exp(-abs(x)))


def _cosh(x: Tensor) -> Tensor:
    root = np.exp(abs(x) * 0.5)  # its square may overflow where half of that does not
    return root * 0.5 * root + 0.5 / root / root


def _asinh(x: Tensor) -> Tensor:
    size = abs(x)
    near = log1p(size + size * size / (1 + np.sqrt(1 + size * size)))
    return np.sign(x) * np.where(size < 1e8, near, np.log(size) + math.log(2))


def _acosh(x: Tensor) -> Tensor:
    return np.where(x < 1e8, log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)), np.log(x) + math.log(2))


_ON_LENGTHS = {
    "Add": _binary(np.add),
    "Sub": _binary(np.subtract),
    "Mul": _binary(np.multiply),
    "Neg": _unary(np.negative),
    "Abs": _unary(np.absolute),
    "Equal": _binary(np.equal),
    "Less": _binary(np.less),
    "LessOrEqual": _binary(np.less_equal),
    "Greater": _binary(np.greater),
    "GreaterOrEqual": _binary(np.greater_equal),
    "Max": _chained(np.maximum),
    "Min": _chained(np.minimum),
}
_ON_TENSORS = {
    "And": _binary(np.logical_and),
    "Or": _binary(np.logical_or),
    "Xor": _binary(np.logical_xor),
    "Not": _unary(np.logical_not),
    "BitwiseAnd": _binary(np.bitwise_and),
    "BitwiseOr": _binary(np.bitwise_or),
    "BitwiseXor": _binary(np.bitwise_xor),
    "BitwiseNot": _unary(np.invert),
    "Sum": _chained(np.add),
    "Ceil": _unary(np.ceil),
    "Floor": _unary(np.floor),
    "Round": _unary(np.rint),
    "Sign": _unary(np.sign),
    "IsNaN": _unary(np.isnan),
    "Reciprocal": _unary(np.reciprocal),
    "Sqrt": _unary(np.sqrt),
    "Exp": _unary(np.exp),
    "Log": _unary(np.log),
    "Sin": _unary(np.sin),
    "Cos": _unary(np.cos),
    "Tanh": _unary(np.tanh),
    "Erf": _unary(unlisted.erf),
    "Log1p": _in_float32(log1p),
    "Expm1": _in_float32(expm1),
    "Softplus": _in_float32(softplus),
    "Tan": _in_float32(lambda x: np.sin(x) / np.cos(x)),
    "Cosh": _in_float32(_cosh),
    "Sinh": _in_float32(lambda x: np.tanh(x) * _cosh(x)),
    "Asinh": _in_float32(_asinh),
    "Acosh": _in_float32(_acosh),
    "Atanh": _in_float32(lambda x: np.sign(x) * 0.5 * log1p(2 * abs(x) / (1 - abs(x)))),
}
for _name, _function in (_ON_LENGTHS | _ON_TENSORS).items():
    operator(_name, is_elementwise=True, on_lengths="computes" if _name in _ON_LENGTHS else None)(_function)


@operator(is_elementwise=True, on_lengths="moves")
def Cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up", result: Any) -> Tensor:
    """`saturate` and `round_mode` are only for 8-bit floats."""
    if x.dtype != object:
        return x.astype(result, copy=False)
    if result.kind == "b":
        return x != 0
    items = (item if isinstance(item, Length) else np.array(item).astype(result).item() for item in x.flat)
    return as_lengths(items).reshape(x.shape)


@on_lengths
def Div(a: Tensor, b: Tensor) -> Tensor:
    if np.dtype(object) in (a.dtype, b.dtype):
        return np.frompyfunc(_truncated, 2, 1)(a, b)
    return unlisted.truncate_divide(a, b) if a.dtype.kind in "iu" else np.divide(*with_numbers(a, b))


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) if (a < 0) == (b < 0) else -(abs(a) // abs(b))


@on_lengths
def Mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if fmod and np.dtype(object) in (a.dtype, b.dtype):
        return np.frompyfunc(lambda a, b: a - _truncated(a, b) * b, 2, 1)(a, b)
    return (np.fmod if fmod else np.remainder)(*with_numbers(a, b))


@elementwise
def Pow(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind in "iu" and y.dtype.kind not in "iu":
        x = x.astype(np.float64)
    elif x.dtype.kind in "iu" and isinstance(y, np.ndarray) and (y < 0).any():  # which NumPy refuses
        return np.where((y >= 0) | (abs(x) == 1), Pow(x, np.asarray(abs(y))), 0)
    wide = widened(x)
    return np.power(*with_numbers(wide, y.astype(wide.dtype, copy=False)))


@elementwise
def Mean(*operands: Tensor) -> Tensor:
    return reduce(np.add, map(widened, operands)) / len(operands)


@elementwise
def BitShift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << y if direction == "LEFT" else x >> y


@elementwise
def IsInf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


@on_lengths
def Where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    _, first, second = with_numbers(condition, x, y)
    has_type = any(hasattr(choice, "dtype") for choice in (first, second))
    return np.where(condition, first if has_type else x, second)


@on_lengths
def Clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    """The upper bound wins. One that is left out is the end of the type, so no infinity passes it."""
    if is_float(x) or x.dtype == np.float64:
        largest = float(np.nextafter(*np.array([math.inf, 0], x.dtype)))  # `np.finfo` lacks bfloat16
        min, max = -largest if min is None else min, largest if max is None else max
    for function, bound in ((np.maximum, min), (np.minimum, max)):
        if bound is not None:
            x = function(*with_numbers(x, bound if isinstance(bound, float) else bound.reshape(())))
    return x


@elementwise
def Relu(x: Tensor) -> Tensor:
    return nn.activate(x, "relu") if isinstance(x, RecordedArray) and is_float(x) else np.maximum(x, 0)


@elementwise
def Sigmoid(x: Tensor) -> Tensor:
    return nn.activate(x, "sigmoid") if is_float(x) else 1 / (1 + np.exp(-x))


@operator(is_elementwise=True, types=FLOATS)
def Gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return nn.activate(x, "gelu" if approximate == "none" else "gelu_tanh")


@operator("tilewright.Activate", is_elementwise=True)
def activate(x: Tensor, *, activation: str) -> Tensor:
    return nn.activate(x, activation)


@elementwise
def LeakyRelu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return np.where(x < 0, x * alpha, x)


@elementwise
def PRelu(x: Tensor, slope: Tensor) -> Tensor:
    return np.where(x < 0, x * slope, x)


@elementwise
def Elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x < 0, alpha * expm1(widened(x)), x)


@elementwise
def Shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    """ONNX's own function would round the attributes to an integer input's type."""
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@elementwise
def HardSigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return np.clip(widened(x) * alpha + beta, 0.0, 1.0)


@elementwise
def HardSwish(x: Tensor) -> Tensor:
    return x * HardSigmoid(x, alpha=1 / 6)
