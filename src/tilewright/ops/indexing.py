"""NumPy's `take` and `take_along_axis`, as lowerings. An index out of range is an `IndexError` when the call runs."""

from math import prod

from numpy.lib.array_utils import normalize_axis_index

from tilewright.calls import Trace, View, broadcast_shapes
from tilewright.calls.arrays import element_of, element_type
from tilewright.dtypes import INTEGERS
from tilewright.kernels.take import Take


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


def _along(x: View, axis: int | None) -> tuple[View, int]:
    element_of(x.dtype, "x")
    if axis is None or not x.ndim:
        x = x.reshape((x.size,))
    return x, normalize_axis_index(axis or 0, x.ndim)


def _launch(trace: Trace, x: View, indices: View, listed: View, out: View, axis: int) -> None:
    kernel = Take(trace.isa, x.itemsize, element_type(indices.dtype, "indices", INTEGERS), checked=True)
    views = {"x": x, "indices": indices.broadcast_to(out.shape), "out": out}
    is_last = axis == x.ndim - 1
    matrices = {name: view[..., None] if is_last else view.moveaxis(axis, -2) for name, view in views.items()}
    trace.launch(kernel, listed=listed, **matrices)
