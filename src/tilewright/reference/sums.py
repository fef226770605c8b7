"""Sums, means, products and running sums, in their fixed order."""

from math import prod
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilewright.dtypes import Array
from tilewright.reference.elementwise import astype
from tilewright.reference.floats import SUM_LANES

_SEGMENT = 2048
_RUNNING_SEGMENT = 1040


@np.errstate(all="ignore")
def reduce(name: Literal["sum", "mean", "prod"], x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """As NumPy's function of this name. Floats narrower than float64 are summed in float32."""
    dtype = np.asarray(getattr(np, name)(np.ones(1, x.dtype))).dtype
    axes = sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    lines = np.moveaxis(x, axes, range(-len(axes), 0))
    lines = lines.reshape(*lines.shape[: x.ndim - len(axes)], prod(x.shape[axis] for axis in axes))
    lines = lines.astype(dtype if dtype.itemsize == 8 else np.float32)
    operation = np.multiply if name == "prod" else np.add
    totals = _total(lines, operation) if lines.shape[-1] else operation.reduce(lines, -1)
    return np.asarray(totals / lines.shape[-1] if name == "mean" else totals).astype(dtype)


def _total(x: Array, operation: np.ufunc) -> Array:
    """Term `i` goes to lane `i % SUM_LANES`, and the lanes join by halves.

    A long line is cut into near-equal segments, whose totals are the terms of a shorter line.
    """
    length = x.shape[-1]
    if length > _SEGMENT:
        segments = np.array_split(x, -(-length // _SEGMENT), -1)
        return _total(np.stack([_total(segment, operation) for segment in segments], -1), operation)
    lanes = np.full((*x.shape[:-1], SUM_LANES), -0.0 if operation is np.add else 1, x.dtype)
    for start in range(0, length, SUM_LANES):
        used = lanes[..., : length - start]
        operation(used, x[..., start : start + SUM_LANES], out=used)
    while lanes.shape[-1] > 1:
        lanes = operation(*np.split(lanes, 2, -1))
    return lanes[..., 0]


@np.errstate(all="ignore")
def cumsum(x: Array, axis: int) -> Array:
    """As NumPy's. Floats are summed in float64, and each result is rounded once."""
    dtype: np.dtype[Any] = np.cumsum(np.ones(1, x.dtype)).dtype
    lines = np.moveaxis(x, axis, -1).astype(dtype if dtype.kind in "iu" else np.float64)
    return astype(np.moveaxis(_running(lines), -1, axis), dtype)


def _running(x: Array) -> Array:
    """From start to end. In a long line, each segment starts from the running sum of the totals of those before it."""
    if x.shape[-1] <= _RUNNING_SEGMENT:
        return np.cumsum(x, -1)
    first, *others = np.split(x, range(_RUNNING_SEGMENT, x.shape[-1] + 1, _RUNNING_SEGMENT), -1)
    starts = _running(np.stack([_total(segment, np.add) for segment in (first, *others[:-1])], -1))
    later = (np.concatenate([starts[..., n, None], segment], -1) for n, segment in enumerate(others))
    return np.concatenate([_running(first), *(np.cumsum(segment, -1)[..., 1:] for segment in later)], -1)
