"""Sums, extremes and their kin along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.graph.nests import leaves
from tilewright.onnx.operators.elementwise import log1p, widened
from tilewright.onnx.operators.shapes import Expand, along
from tilewright.onnx.operators.table import Known, Tensor, arange, is_float, operator, single
from tilewright.programs.lengths import as_numbers


def _extreme(name: str, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """That of no values is the far end of the type."""
    if all(x.shape[axis] for axis in axes):
        return getattr(np, name)(x, axes, keepdims=keepdims)
    least, greatest = (False, True) if x.dtype.kind == "b" else (-math.inf, math.inf)
    if x.dtype.kind in "iu":
        least, greatest = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return Expand(np.array(least if name == "max" else greatest, x.dtype), np.sum(x, axes, keepdims=keepdims).shape)


def _log_sum_exp(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    x = widened(x)
    top = _extreme("max", x, axes, True)
    top = np.where(np.isfinite(top), top, 0)
    total = np.log(np.sum(np.exp(x - top), axes, keepdims=True)) + top
    return total if keepdims else np.squeeze(total, axes)


def _reduced(function: Callable[..., Tensor], x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return function(widened(x), axes, keepdims=keepdims)


_sum = partial(_reduced, np.sum)


def _length(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """The squares of integers would overflow long before their length does."""
    x = x.astype(np.float64) if x.dtype.kind in "iu" else widened(x)
    return np.sqrt(_sum(np.square(x), axes, keepdims))


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": _sum,
    "ReduceProd": partial(_reduced, np.prod),
    "ReduceMax": partial(_extreme, "max"),
    "ReduceMin": partial(_extreme, "min"),
    "ReduceMean": partial(_reduced, np.mean),
    "ReduceL1": lambda x, *options: _sum(abs(x), *options),
    "ReduceL2": _length,
    "ReduceSumSquare": lambda x, *options: _sum(np.square(widened(x)), *options),
    "ReduceLogSum": lambda x, *options: np.log(_sum(widened(x), *options)),
    "ReduceLogSumExp": _log_sum_exp,
}
_ON_LENGTHS = ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin")


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = as_numbers(leaves([] if axes is None else axes))
        return function(x, tuple(chosen if chosen or noop_with_empty_axes else range(x.ndim)), bool(keepdims))

    return reduce


def _place_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return function(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - function(along(x, axis, slice(None, None, -1)), axis, keepdims=bool(keepdims))

    return find


for _name, _function in _REDUCTIONS.items():
    operator(_name, on_lengths="computes" if _name in _ON_LENGTHS else None)(_reduction(_function))
operator("ArgMax")(_place_of(np.argmax))
operator("ArgMin")(_place_of(np.argmin))


@operator()
def CumSum(x: Tensor, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = int(single(axis))
    order = slice(None, None, -1 if reverse else 1)
    sums = np.cumsum(along(widened(x), axis, order), axis)
    if exclusive:
        widths = [(0, 0)] * x.ndim
        widths[axis] = (1, 0)
        sums = along(np.pad(sums, widths), axis, slice(-1))
    return along(sums, axis, order)


@operator()
def TopK(x: Tensor, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    if largest:
        return tw.topk(x, single(k), axis)
    turned = ~x if x.dtype.kind in "iu" else np.where(np.isnan(x), -math.inf, -x)  # a NaN counts as large
    _, indices = tw.topk(turned, single(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _along_rows(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: Any = None, opset: int) -> Tensor:
        """Before opset 13, a row was all the axes from this one on."""
        axis = np.lib.array_utils.normalize_axis_index((1 if opset < 13 else -1) if axis is None else axis, x.ndim)
        if axis == x.ndim - 1:
            return function(x)
        if opset >= 13:
            return np.moveaxis(function(np.moveaxis(x, axis, -1)), -1, axis)
        shape = x.shape
        return function(x.reshape([*shape[:axis], math.prod(shape[axis:])])).reshape(shape)

    return apply


def softmax(x: Tensor) -> Tensor:
    return tw.nn.softmax(x) if is_float(x) else np.exp(_log_softmax(x))


def _log_softmax(x: Tensor) -> Tensor:
    shifted = widened(x) - _extreme("max", x, (-1,), True)
    others = np.sum(np.where(shifted == 0, 0, np.exp(shifted)), -1, keepdims=True)  # the greatest's 1 would round them
    return shifted - log1p(others + (np.sum(shifted == 0, -1, others.dtype, keepdims=True) - 1))


def _hardmax(x: Tensor) -> Tensor:
    return np.argmax(x, -1, keepdims=True) == arange(x.shape[-1]) if x.shape[-1] else x


operator("Softmax")(_along_rows(softmax))
operator("LogSoftmax")(_along_rows(_log_softmax))
operator("Hardmax")(_along_rows(_hardmax))
