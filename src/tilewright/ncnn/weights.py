"""The .bin file: the layers' arrays back to back, little-endian, with no header, names or lengths.

A raw array is float32. A tagged one is a uint32 that gives its type, the elements, and padding to 4 bytes.
"""

import math
import os
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from tilewright.dtypes import Array, DType, bf16, f16, f32, i8, u8

_INT8_TAG = 0x000D4B38
_TAGS = {0: f32, 0x0002C056: f32, 0x01306B47: f16, 0x01348B83: bf16, _INT8_TAG: i8}
_TABLE = 256  # any other tag: this many float32, then a byte for each element that picks one of them


@dataclass(frozen=True)
class Stored:
    """An array that has been found to lie within the file, and has not been read."""

    offset: int
    dtype: DType
    shape: tuple[int, ...]
    table: "Stored | None" = None

    def read(self, file: BinaryIO) -> Array:
        file.seek(self.offset)
        array = np.frombuffer(file.read(math.prod(self.shape) * self.dtype.size), self.dtype.numpy)
        return (self.table.read(file)[array] if self.table else array).reshape(self.shape)


class Cursor:
    """Walks over the arrays, reading only their tags."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._offset, self._size = file, 0, file.seek(0, os.SEEK_END)

    def raw(self, *shape: int) -> Stored:
        return self._next(f32, shape)

    def tagged(self, *shape: int) -> Stored:
        tag = self._peek()
        self._next(u8, (4,))
        if dtype := _TAGS.get(tag):
            return self._next(dtype, shape)
        return self._next(u8, shape, self.raw(_TABLE))

    def streams(self, *shape: int) -> Stored:
        """The bytes of block-quantized codes. ncnn put the int8 tag before them at first, and now puts none."""
        return self.tagged(*shape) if self._peek() == _INT8_TAG else self._next(i8, shape)

    def _peek(self) -> int:
        self._file.seek(self._offset)
        return int.from_bytes(self._file.read(4), "little")

    def _next(self, dtype: DType, shape: tuple[int, ...], table: Stored | None = None) -> Stored:
        if min(shape) < 0:
            raise ValueError(f"an array's size is {min(shape)}; it cannot be negative")
        start, size = self._offset, math.prod(shape) * dtype.size
        self._offset += size + -size % 4
        if self._offset > self._size:
            raise ValueError(
                f"{self._file.name} is cut short, or is another model's: it has {self._size} bytes, "
                f"and this layer needs at least {self._offset}"
            )
        return Stored(start, dtype, shape, table)
