"""Holds a launch's arrays against its kernel's signature, and folds their batch axes into the one that it takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.calls.symbols import larger, word
from tilewright.calls.views import Shape, View, broadcast_shapes, broadcasts_to
from tilewright.dtypes import from_numpy
from tilewright.runtime import In, Kernel
from tilewright.runtime.signature import ArrayParameter


@dataclass(frozen=True)
class Launch:
    """Batched views have the axes `outer`, for each index of which the kernel runs once, before their `batch`."""

    kernel: Kernel
    views: Mapping[str, View]
    numbers: Mapping[str, Any]
    outer: Shape


def matched(arrays: Sequence[ArrayParameter], given: Mapping[str, View]) -> dict[str, View]:
    """The views, broadcast to the extents that their axes' names stand for, and to one batch shape."""
    views = {array.name: _typed(array, given[array.name]).with_axes(len(array.named_axes)) for array in arrays}
    extents: dict[str, int] = {}
    batches: list[Shape] = []
    for array in sorted(arrays, key=_broadcasts):
        batch, named = _split(array, views[array.name])
        batches.append(batch)
        for axis, extent in zip(array.named_axes, named, strict=True):
            wanted = int(axis) if axis.isdigit() else extents.setdefault(axis, extent)
            if not (_broadcasts(array) or extent == wanted):
                raise ValueError(f"{array.name} has shape {given[array.name].shape}; its axis {axis} must be {wanted}")

    batch = broadcast_shapes(*batches)
    for array in arrays:
        named = tuple(int(axis) if axis.isdigit() else extents[axis] for axis in array.named_axes)
        shape = (*batch, *named) if array.is_batched else named
        view = views[array.name]
        fits = broadcasts_to(view.shape, shape) if isinstance(array, In) else view.with_axes(len(shape)).shape == shape
        if not fits:
            raise ValueError(f"{array.name} has shape {given[array.name].shape}; it must fit shape {shape}")
        views[array.name] = view.broadcast_to(shape)
    return views


def _broadcasts(array: ArrayParameter) -> bool:
    return isinstance(array, In) and array.broadcasts


def _typed(array: ArrayParameter, view: View) -> View:
    takes_bits = array.dtype.kind == "uint" and array.dtype.size == view.itemsize
    if not takes_bits and from_numpy(view.dtype) is not array.dtype:
        raise TypeError(f"{array.name} is {view.dtype.name}; it must be {array.dtype}")
    return view


def _split(array: ArrayParameter, view: View) -> tuple[Shape, Shape]:
    extra = view.ndim - len(array.named_axes)
    if extra and not array.is_batched:
        raise ValueError(f"{array.name} has shape {view.shape}; it must have the axes ({array.axes})")
    return view.shape[:extra], view.shape[extra:]


def merged_axes(views: Sequence[View], axes: int) -> list[View]:
    """As `merged_in_order`, but the longest of those axes is the last of them."""
    merged = merged_in_order(views, axes)
    left = merged[0].ndim - views[0].ndim + axes
    longest = max(range(left), key=lambda axis: merged[0].shape[axis])
    return merged if longest == left - 1 else [view.moveaxis(longest, left - 1) for view in merged]


def merged_in_order(views: Sequence[View], axes: int) -> list[View]:
    """Views of the same elements, with their first `axes` axes merged as far as all strides allow.

    At least one axis is left of those. They are in the order of the first view's memory.
    """
    if axes <= 1:
        return [view if axes else view[None] for view in views]
    shape = views[0].shape
    # Dense arrays merge whatever their extents, and then need no guard on which of those are 1.
    runs = _runs(views, [axis for axis in range(axes) if word(shape[axis]) != 1])
    if len(runs) > 1:
        longer = [axis for axis in range(axes) if shape[axis] != 1]
        runs = _runs(views, sorted(longer, key=lambda axis: -abs(views[0].strides[axis])))
    extents, innermost = zip(*runs or [(1, 0)], strict=True)
    return [
        view.restrided([*extents, *view.shape[axes:]], [*(view.strides[n] for n in innermost), *view.strides[axes:]])
        for view in views
    ]


def _runs(views: Sequence[View], order: Sequence[int]) -> list[tuple[int, int]]:
    """The extent of each run of axes that follow each other in all views, and its innermost axis."""
    runs: list[tuple[int, int]] = []
    for axis in order:
        extent = views[0].shape[axis]
        if runs and all(view.strides[runs[-1][1]] == view.strides[axis] * extent for view in views):
            extent *= runs.pop()[0]
        runs.append((extent, axis))
    return runs


def may_overlap(x: View, y: View) -> bool:
    """Whether the stretches of memory from their lowest to their highest bytes meet."""
    if _are_apart(x, y):
        return False
    x_low, x_end = x.byte_range()
    y_low, y_end = y.byte_range()
    distance = _distance(x, y)
    return larger(y_low + distance - x_end, x_low - distance - y_end) < 0 and not _are_side_by_side(x, y)


def is_same_view(x: View, y: View) -> bool:
    """For two views of one shape."""
    if _are_apart(x, y):
        return False
    if x.dtype != y.dtype or x.ndim != y.ndim or y.offset + _distance(x, y) != x.offset:
        return False
    return all(
        ours == theirs or extent <= 1 for extent, ours, theirs in zip(x.shape, x.strides, y.strides, strict=True)
    )


def _are_apart(x: View, y: View) -> bool:
    """A temporary has no address yet, and shares its bytes with no other memory."""
    return x.memory is not y.memory and None in (x.memory.owner, y.memory.owner)


def _distance(x: View, y: View) -> int:
    """From the address of the one's memory to that of the other's."""
    return 0 if x.memory is y.memory else y.memory.address - x.memory.address


def _are_side_by_side(x: View, y: View) -> bool:
    """Whether they are stretches of the same rows that do not meet, as two halves of a matrix are."""
    if not (x.ndim > 1 and y.ndim > 1 and x.shape[0] > 0 and y.shape[0] > 0 and x.strides[0] == y.strides[0] != 0):
        return False
    x_low, x_end = x[0].byte_range()
    y_low, y_end = y[0].byte_range()
    period = abs(x.strides[0])
    start = (y_low + _distance(x, y) - x_low) % period
    return x_end - x_low <= start <= period - (y_end - y_low)
