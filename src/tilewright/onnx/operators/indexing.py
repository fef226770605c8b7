"""Gathers and scatters. An index that is out of range is an error."""

from math import prod
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilewright.onnx.operators.shapes import along
from tilewright.onnx.operators.table import Known, Tensor, arange, operator, recorded_like, single
from tilewright.ops import unlisted

Reduction = Literal["none", "add", "mul", "max", "min"]

_REDUCTIONS = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@operator(on_lengths="moves")
def Gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    if isinstance(indices, np.ndarray) and not indices.ndim:
        return along(x, axis, indices.item())
    return np.take(x, indices, normalize_axis_index(axis, x.ndim))


@operator()
def GatherElements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis_index(axis, x.ndim)
    corner = tuple(slice(None if n == axis else length) for n, length in enumerate(indices.shape))
    return np.take_along_axis(x[corner], indices, axis)


@operator()
def GatherND(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    shape, (*picks, depth) = x.shape, indices.shape
    batch, indexed, rest = shape[:batch_dims], shape[batch_dims:][: int(depth)], shape[batch_dims + int(depth) :]
    rows = _rows_of(indices, indexed).reshape(prod(batch), prod(picks[batch_dims:]), 1)
    return np.take_along_axis(x.reshape(prod(batch), prod(indexed), prod(rest)), rows, 1).reshape([*picks, *rest])


@operator()
def ScatterElements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return unlisted.scatter(x, indices, updates, axis, _REDUCTIONS[reduction])


operator("Scatter")(ScatterElements)


@operator()
def ScatterND(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    shape, (*picks, depth) = x.shape, indices.shape
    indexed, width = shape[: int(depth)], prod(shape[int(depth) :])
    updates = recorded_like(updates, x).reshape(prod(picks), width)
    rows = np.broadcast_to(_rows_of(recorded_like(indices, x), indexed).reshape(prod(picks), 1), updates.shape)
    return unlisted.scatter(x.reshape(prod(indexed), width), rows, updates, 0, _REDUCTIONS[reduction]).reshape(shape)


def _rows_of(indices: Tensor, lengths: Any) -> Tensor:
    """Each tuple of indices as one. One that is out of range on any axis stays so."""
    if indices.shape[-1] != len(lengths):
        raise ValueError(f"tuples of {indices.shape[-1]} indices are too long for the data")
    indices = recorded_like(indices, lengths).astype(np.int64, copy=False)
    if len(lengths) < 2:
        return indices[..., 0] if lengths else indices.sum(-1)  # an empty tuple picks the whole, which is row 0
    rows, fits = 0, True
    for axis, length in enumerate(lengths):
        index = indices[..., axis]
        rows = rows * length + np.where(index < 0, index + length, index)
        fits = fits & (index >= -length) & (index < length)
    return np.where(fits, rows, prod(lengths))


@operator()
def OneHot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1) -> Tensor:
    depth = single(depth)
    depth = int(depth) if isinstance(depth, float) else depth
    indices = indices.astype(np.int64)[..., None]
    is_hot = np.where(indices < 0, indices + depth, indices) == arange(depth)
    return np.moveaxis(np.where(is_hot, values[1, ...], values[0, ...]), -1, axis)


@operator()
def ReverseSequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times = arange(x.shape[time_axis])
    sources = np.where(times < lengths[:, None], lengths[:, None] - 1 - times, times)
    sources = sources.T if time_axis < batch_axis else sources
    return np.take_along_axis(x, sources[(..., *[None] * (x.ndim - 2))], time_axis)
