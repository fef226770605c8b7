"""Strided arrays in device memory, as kernels address them."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from tilewright import dtypes
from tilewright.dtypes import DType


class View(NamedTuple):
    """An array in a buffer. The offset and the strides count elements, and an empty array has no buffer."""

    buffer: Any
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def contiguous(cls, buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Self:
        return cls(buffer, dtype, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @classmethod
    def of(cls, name: str, array: cl_array.Array) -> Self:
        """A user's array. pyopencl checks no offset or stride, and a wrong one would end the process."""
        size = array.dtype.itemsize
        if not array.dtype.isnative:
            raise TypeError(f"{name} is on the device with its bytes swapped: upload it in native order")
        if array.offset % size or any(stride % size for stride in array.strides):
            raise ValueError(f"the offset and strides of {name} must be multiples of its {size}-byte element")
        strides = tuple(int(stride) // size for stride in array.strides)
        view = cls(array.base_data, array.dtype, tuple(map(int, array.shape)), strides, array.offset // size)
        if array.size:
            if not isinstance(view.buffer, cl.MemoryObjectHolder):
                raise TypeError(f"{name} must be held in a pyopencl.Buffer, not {type(view.buffer).__name__}")
            start, stop = view.span
            if start < 0 or stop > view.buffer.size:
                raise ValueError(f"{name} spans bytes {start} to {stop} of a buffer of {view.buffer.size}")
        return view

    @property
    def element(self) -> DType:
        element = dtypes.from_numpy(self.dtype)
        assert element is not None
        return element

    @property
    def span(self) -> tuple[int, int]:
        """The bytes of the buffer within which the array lies."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        last = self.offset + sum(reach for reach in reaches if reach > 0)
        return first * self.dtype.itemsize, (last + 1) * self.dtype.itemsize

    @property
    def transposed(self) -> Self:
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def with_axes(self, *axes: int) -> Self:
        """With new axes of size 1, inserted in turn. Each is the negative index that it then has."""
        shape, strides = list(self.shape), list(self.strides)
        for axis in axes:
            shape.insert(len(shape) + 1 + axis, 1)
            strides.insert(len(strides) + 1 + axis, 0)
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def broadcast(self, shape: tuple[int, ...]) -> Self:
        kept = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *kept))

    def overlaps(self, other: "View") -> bool:
        if 0 in self.shape or 0 in other.shape:
            return False
        (memory, start, stop), (other_memory, other_start, other_stop) = self._extent(), other._extent()
        return memory == other_memory and start < other_stop and other_start < stop

    def _extent(self) -> tuple[int, int, int]:
        """`span` within the allocation, of which the buffer may be a part."""
        parent, origin = self.buffer.associated_memobject, self.buffer.offset
        start, stop = self.span
        return (self.buffer if parent is None else parent).int_ptr, origin + start, origin + stop

    def place(self, index: tuple[int, ...]) -> bytes:
        """The kernels' `Place` of `self[index]`, whose axes are two of batches, planes, rows and columns."""
        offset = self.offset + sum(i * stride for i, stride in zip(index, self.strides, strict=False))
        _, batches, _, rows, _ = self.shape[-5:]
        outer, batch, plane, row, column = self.strides[-5:]
        return np.array([offset, max(batches, 1), batch, outer, max(rows, 1), row, plane, column], "i8").tobytes()
