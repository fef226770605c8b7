"""Gathers and scatters, as lowerings. An index out of range is an `IndexError` when the call runs."""

from math import prod

from numpy.lib.array_utils import normalize_axis_index

from tilewright.calls import Trace, View, broadcast_shapes
from tilewright.calls.arrays import element_of, element_type
from tilewright.dtypes import INTEGERS, UNSIGNED, boolean, i64
from tilewright.kernels.scatter import Scatter
from tilewright.kernels.take import FEW_INDICES, Take

_ON_BOOLEANS: dict[str | None, str] = {"add": "maximum", "multiply": "minimum"}


def take(trace: Trace, x: View, indices: View, axis: int | None = None) -> View:
    x, axis = _along(x, axis)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    out = trace.temporary((*before, *indices.shape, *after), x.dtype)
    listed = indices.reshape((indices.size,))
    x = x.reshaped_in_place((*x.shape[: axis + 1], prod(after))) or x  # longer rows, if the strides allow
    picked = out.reshape((*before, indices.size, *x.shape[axis + 1 :]))
    _launch(trace, x, listed[(slice(None), *[None] * (x.ndim - axis - 1))], listed, picked, axis)
    return out


def take_along_axis(trace: Trace, x: View, indices: View, axis: int | None = -1) -> View:
    x, axis = _along(x, axis)
    if indices.ndim != x.ndim:
        raise ValueError(f"x has shape {x.shape} and indices has shape {indices.shape}; they need as many axes")
    try:
        shape = broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
    except ValueError:
        raise IndexError(
            f"x has shape {x.shape} and indices has shape {indices.shape}; other axes must broadcast"
        ) from None
    out = trace.temporary(shape, x.dtype)
    x = x.broadcast_to((*shape[:axis], x.shape[axis], *shape[axis + 1 :]))
    _launch(trace, x, indices, indices.reshape((indices.size,)), out, axis)
    return out


def scatter(trace: Trace, x: View, indices: View, updates: View, axis: int, reduction: str | None) -> View:
    """A copy of `x` with `updates` at `indices` along an axis. On the other axes, `x` may be longer than those two.

    `reduction` is "add", "multiply", "maximum" or "minimum". With None, the last update of a place stays.
    """
    dtype, axis = element_of(x.dtype, "x"), normalize_axis_index(axis, x.ndim)
    element_type(indices.dtype, "indices", INTEGERS)
    element_type(updates.dtype, "updates", [dtype])
    others = (have >= want for n, (have, want) in enumerate(zip(x.shape, indices.shape, strict=False)) if n != axis)
    if indices.shape != updates.shape or indices.ndim != x.ndim or not all(others):
        raise ValueError(f"x has shape {x.shape}, indices {indices.shape} and updates {updates.shape}; they do not fit")
    out = trace.dense_copy(x)
    if not indices.size:
        return out
    distinct = trace.converted(indices[tuple(slice(None if stride else 1) for stride in indices.strides)], i64)
    corner = out.restrided((*indices.shape[:axis], x.shape[axis], *indices.shape[axis + 1 :]), out.strides)
    if reduction is None or dtype is boolean:
        dtype, reduction = UNSIGNED[8 * x.itemsize], _ON_BOOLEANS.get(reduction, reduction)
    views = {"out": corner.view(dtype.numpy), "updates": updates.view(dtype.numpy)}
    matrices = _as_columns(views | {"indices": distinct.broadcast_to(indices.shape)}, axis)
    trace.launch(Scatter(trace.isa, dtype, reduction), listed=distinct.reshape((distinct.size,)), **matrices)
    return out


def _as_columns(views: dict[str, View], axis: int) -> dict[str, View]:
    """The indexed axis becomes the last but one."""
    return {name: x[..., None] if axis == x.ndim - 1 else x.moveaxis(axis, -2) for name, x in views.items()}


def _along(x: View, axis: int | None) -> tuple[View, int]:
    element_of(x.dtype, "x")
    if axis is None or not x.ndim:
        x = x.reshape((x.size,))
    return x, normalize_axis_index(axis or 0, x.ndim)


def _launch(trace: Trace, x: View, indices: View, listed: View, out: View, axis: int) -> None:
    kernel = Take(trace.isa, x.itemsize, element_type(indices.dtype, "indices", INTEGERS), checked=True)
    views = {"x": x, "indices": indices.broadcast_to(out.shape), "out": out}
    matrices = _as_columns(views, axis)
    *batch, rows, columns = matrices["out"].shape
    if batch and columns == 1 and rows < FEW_INDICES:  # the batch's last axis then serves as the columns
        matrices = {name: view[..., 0].mT for name, view in matrices.items()}
    trace.launch(kernel, listed=listed, **matrices)
