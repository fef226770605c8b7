"""The packed layouts of `tilewright.layout`, made on the device."""

from typing import Any

import numpy as np
import pyopencl as cl

from tilewright.calls import tensors
from tilewright.ir import ceil_div
from tilewright.opencl.arguments import deliver, on_device
from tilewright.opencl.config import Layout, checked_size
from tilewright.opencl.device import shrinking
from tilewright.opencl.source import reshape as source
from tilewright.opencl.stream import Stream
from tilewright.opencl.views import View

_WORK_GROUP = (32, 2)  # wide, so that neighbouring work items read along a row


def reshaped(stream: Stream, x: View, layout: Layout, *, rhs: bool, keep: bool = False) -> View:
    """Each matrix of `x`, which is (..., planes, rows, columns), as one plane in `layout`."""
    *batches, planes, rows, columns = x.shape
    lines, k = (columns, planes * rows) if rhs else (planes * rows, columns)
    groups, length = layout.shape(lines, k)
    y = stream.empty("the reshaped matrix", (*batches, 1, groups, length), x.dtype, keep=keep)
    blocks, steps = groups * layout.group, ceil_div(k, layout.k0)
    grid = (blocks, steps) if rhs else (steps, blocks)
    kernel, work_group = shrinking(
        lambda size: stream.kernel(source.reshape(layout, rhs, x.dtype.itemsize, size), size), _WORK_GROUP
    )
    stream.launch(kernel, grid, work_group, [y, x], [planes * rows, columns, *grid])
    return y


def _reshape(given: Any, layout: Layout, queue: cl.CommandQueue | None, *, rhs: bool) -> Any:
    x = given if on_device(given) else tensors.to_array(given, "x") if tensors.is_tensor(given) else np.asarray(given)
    if x.dtype.itemsize not in source.BITS or x.dtype.hasobject:
        raise TypeError(f"x must hold plain elements of 1, 2, 4 or 8 bytes, not {x.dtype}")
    if x.ndim < 2:
        raise ValueError(f"x must be a matrix or a batch of them, not of shape {x.shape}")
    stream = Stream(queue, x)
    y = reshaped(stream, stream.view("x", x).with_axes(-3), layout, rhs=rhs, keep=True)
    return deliver(stream, View.contiguous(y.buffer, y.dtype, (*x.shape[:-2], *y.shape[-2:])), given)


def reshape_lhs(
    x: Any,
    m0: int,
    k0: int,
    v0: int = 1,
    *,
    transpose: bool = False,
    interleave: bool = False,
    queue: cl.CommandQueue | None = None,
) -> Any:
    """`tilewright.layout.reshape_lhs` on the device. A device array in gives a device array out."""
    sizes = checked_size("m0", m0), checked_size("k0", k0), checked_size("v0", v0)
    return _reshape(x, Layout(*sizes, not transpose, bool(interleave)), queue, rhs=False)


def reshape_rhs(
    x: Any,
    n0: int,
    k0: int,
    h0: int = 1,
    *,
    transpose: bool = False,
    interleave: bool = False,
    queue: cl.CommandQueue | None = None,
) -> Any:
    """`tilewright.layout.reshape_rhs` on the device. A device array in gives a device array out."""
    sizes = checked_size("n0", n0), checked_size("k0", k0), checked_size("h0", h0)
    return _reshape(x, Layout(*sizes, bool(transpose), bool(interleave)), queue, rhs=True)


def interleave4x4(x: Any, mult: int = 1, *, unroll: bool = False, queue: cl.CommandQueue | None = None) -> Any:
    """`tilewright.layout.interleave4x4` on the device. A device array in gives a device array out."""
    # Transposed 4 by 4 blocks with no fill along K are just blocks of 4 by 1.
    layout = Layout(4, 4 if unroll else 1, checked_size("mult", mult), bool(unroll), True)
    return _reshape(x, layout, queue, rhs=False)
