"""Arrays as a lowering sees them: a type, a shape and strides, and no values. They follow NumPy's rules."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from math import prod
from typing import Any, TypeAlias, final

import numpy as np

from tilewright.calls.script import Word
from tilewright.calls.symbols import is_constant, larger, smaller, word
from tilewright.runtime import capi

Shape: TypeAlias = tuple[int, ...]


@dataclass(eq=False)
class Memory:
    """One array's memory: an argument's, a constant's or, with no `owner` yet, a temporary's."""

    copy: Callable[["View"], "View"]  # makes a dense temporary of a view's values
    owner: Word | None = None  # the NumPy array
    address: int = 0
    flags: int = capi.WRITEABLE
    whole: "View" = field(init=False)
    is_written: bool = False


@final
@dataclass(frozen=True, eq=False, slots=True)
class View:
    memory: Memory
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0  # in bytes, from the memory's address

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def T(self) -> "View":
        return self.transpose(range(self.ndim)[::-1])

    @property
    def mT(self) -> "View":
        return self.swapaxes(-1, -2)

    @property
    def has_dense_rows(self) -> bool:
        return not self.ndim or self.strides[-1] == self.itemsize or self.shape[-1] <= 1

    def restrided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "View":
        """Any view of the same memory, which starts `skip` bytes further on."""
        return View(self.memory, self.dtype, tuple(shape), tuple(strides), self.offset + skip)

    def view(self, dtype: np.dtype[Any]) -> "View":
        """The same bits, as another type of the same size."""
        if dtype.itemsize != self.itemsize:
            raise TypeError(f"{self.dtype} cannot be viewed as {dtype}, which has another size")
        return View(self.memory, dtype, self.shape, self.strides, self.offset)

    def transpose(self, order: Sequence[int]) -> "View":
        return self.restrided([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def swapaxes(self, first: int, second: int) -> "View":
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def moveaxis(self, source: int, destination: int) -> "View":
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.transpose(order)

    def in_runs(self, count: int, length: int) -> "View":
        """The start of its last axis as two axes, `count` runs of that `length`."""
        *outer, stride = self.strides
        return self.restrided((*self.shape[:-1], count, length), (*outer, stride * length, stride))

    def with_axes(self, ndim: int) -> "View":
        """With leading axes of one element added, until it has at least `ndim`."""
        missing = ndim - self.ndim
        return self.restrided((1,) * missing + self.shape, (0,) * missing + self.strides) if missing > 0 else self

    def broadcast_to(self, shape: Shape) -> "View":
        if len(shape) == len(self.shape) and all(map(operator.is_, shape, self.shape)):
            return self
        if not broadcasts_to(self.shape, shape):
            raise ValueError(f"an array of shape {self.shape} does not broadcast to shape {shape}")
        full = self.with_axes(len(shape))
        axes = zip(full.shape, shape, full.strides, strict=True)
        return self.restrided(shape, [0 if _is_stretched(have, want) else stride for have, want, stride in axes])

    def __getitem__(self, index: Any) -> "View":
        """Integers, slices, None and `...`."""
        shape, strides, skip, axis = [], [], 0, 0
        for item in self._spelled_out(index):
            if item is None:
                shape.append(1)
                strides.append(0)
                continue
            extent, stride = self.shape[axis], self.strides[axis]
            if isinstance(item, slice):
                first, length, step = _slice(item, extent)
                shape.append(length)
                strides.append(stride * step)
            elif -extent <= item < extent:
                first = item + extent if item < 0 else item
            else:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {extent}")
            skip += first * stride
            axis += 1
        return self.restrided(shape, strides, skip)

    def _spelled_out(self, index: Any) -> list[Any]:
        items = list(index) if isinstance(index, tuple) else [index]
        ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
        missing = self.ndim - sum(item is not None and item is not Ellipsis for item in items)
        if missing < 0 or len(ellipses) > 1:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        place = ellipses[0] if ellipses else len(items)
        items[place : place + 1] = [slice(None)] * missing
        return items

    def reshape(self, shape: Sequence[int]) -> "View":
        """A view if the strides allow one, and else a view of a copy. One extent may be -1."""
        shape = self._resolved(tuple(shape))
        return self.reshaped_in_place(shape) or self.memory.copy(self).restrided(shape, dense(shape, self.itemsize))

    def reshaped_in_place(self, shape: Shape) -> "View | None":
        """A view in a shape of the same size, if the strides allow one."""
        kept = _shared_axes(self.shape, shape)
        strides = _reshaped_strides(self.shape[kept:], self.strides[kept:], shape[kept:], self.itemsize)
        return None if strides is None else self.restrided(shape, (*self.strides[:kept], *strides))

    def _resolved(self, shape: Shape) -> Shape:
        kept = _shared_axes(self.shape, shape)
        size = prod(self.shape[kept:])
        unknown = [axis for axis, extent in enumerate(shape) if is_constant(extent) and extent < 0]
        known = prod(extent for axis, extent in enumerate(shape[kept:], kept) if axis not in unknown)
        if not unknown and known == size:
            return shape
        if unknown == [0] and self.ndim and known and known == prod(self.shape[1:]):
            return (self.shape[0], *shape[1:])
        if len(unknown) == 1 and known and size % known == 0:
            return (*shape[: unknown[0]], size // known, *shape[unknown[0] + 1 :])
        if not unknown and not self.size and not prod(shape):
            return shape
        raise ValueError(f"cannot reshape an array of shape {self.shape} into shape {shape}")

    def byte_range(self) -> tuple[int, int]:
        """From the memory's address: the lowest byte of any element, and the byte after the highest."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(smaller(reach, 0) for reach in reaches)
        return low, self.offset + sum(larger(reach, 0) for reach in reaches) + self.itemsize


def dense(shape: Shape, itemsize: int) -> Shape:
    """The strides of C order."""
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(have == want or have == 1 for have, want in pairs)


def require_broadcast(name: str, shape: Shape, target: Shape) -> None:
    if not broadcasts_to(shape, target):
        raise ValueError(f"{name} has shape {shape}; it must broadcast to {target}")


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(given := list(filter(None, shapes))) == 1:
        return tuple(given[0])
    result = []
    for extents in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        common = 1
        for extent in extents:
            if is_constant(common) and common == 1:
                common = extent
            elif _is_stretched(extent, common) and extent != 1:
                if common != 1:
                    raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
                common = extent
        result.append(common)
    return tuple(result[::-1])


def _is_stretched(have: int, want: int) -> bool:
    """A constant 1 is, even against another 1, so that the other extent needs no guard."""
    return (is_constant(have) and have == 1) or have != want


def _shared_axes(old: Shape, new: Shape) -> int:
    """How many leading axes have the same extent whatever the call."""
    differing = (axis for axis, (x, y) in enumerate(zip(old, new, strict=False)) if word(x) != word(y))
    return next(differing, min(len(old), len(new)))


def _slice(item: slice, extent: int) -> tuple[int, int, int]:
    """Its first index, its length and its step."""
    step = 1 if item.step is None else operator.index(item.step)
    if item.start is item.stop is None and step in (1, -1):
        return 0 if step == 1 else larger(extent - 1, 0), extent, step
    if step <= 0:
        chosen = range(extent)[item]
        return max(chosen.start, 0), len(chosen), step

    def bound(given: Any, default: int) -> int:
        if given is None:
            return default
        given = operator.index(given) if is_constant(given) else given
        return larger(given + extent, 0) if given < 0 else smaller(given, extent)

    first = bound(item.start, 0)
    return first, larger((bound(item.stop, extent) - first + (step - 1)) // step, 0), step


def _reshaped_strides(old: Shape, strides: Shape, new: Shape, itemsize: int) -> Shape | None:
    """Runs of old axes that are dense among themselves are dealt out to the new axes, from the last on."""
    if len(old) == 1:
        return dense(new, strides[0])
    if prod(old) == 0 or prod(old) != prod(new):  # then an earlier axis is empty
        return dense(new, itemsize)
    axes = [(extent, stride) for extent, stride in zip(old, strides, strict=True) if extent != 1]
    result = []
    run, taken, unit = 1, 1, itemsize  # the run's elements, those of them that are dealt out, and its stride
    for extent in reversed(new):
        if taken == run and axes:
            (run, unit), taken = axes.pop(), 1
        result.append(unit * taken)
        taken *= extent
        while run % taken:
            outer, stride = axes.pop()
            if stride != unit * run:
                return None
            run *= outer
    return tuple(result[::-1])
