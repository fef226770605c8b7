"""A page: up to 128 keys and values of one head, laid out for the two products of attention.

    keys    (8 blocks, padded size, 16)    a vector holds one coordinate of 16 keys, and so makes 16 scores
    values  (128, padded value size)       a vector holds 16 coordinates of one value; the padding is 0

A cache keeps its pages, in float16. Plain attention makes each when it needs it, in float32.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.dtypes import DType, f16, f32, i32, i64
from tilewright.ir import Function, Pointer, Ptr, Value, clamp, concat, minimum, round_up, select, transpose
from tilewright.ir.values import Size
from tilewright.isa import Isa
from tilewright.kernels.attention.positional import Subroutine

PAGE = 128
LANES = 16  # of a vector, on every CPU. LLVM holds it in as many registers as that takes

_FLOAT16_MAX = 65504.0
_SIDE = 4  # of the squares that every CPU transposes without crossing 128 bits


def padded(size: Size) -> Size:
    return round_up(size, LANES)


def page_elements(size: Size, value_size: Size) -> Size:
    return PAGE * (padded(size) + padded(value_size))


class Rows(NamedTuple):
    """The first of some dense rows, and the bytes from each to the next."""

    data: Pointer
    stride: Value

    def at(self, row: Value) -> Pointer:
        return self.data.skip(row * self.stride)


def fetch_next_head(place: Pointer, size: Value) -> None:
    """Heads lie side by side, and tasks take them in order. Their rows are too far apart for the CPU to foresee."""
    (place + size).prefetch()


def fetch_ahead(isa: Isa, start: Pointer, offset: Value, size: int) -> None:
    """Ask for the next `size` bytes, at most 128, of a page's keys or values, after `offset` have been asked for.

    For a CPU that does better with several streams, the 128-byte pieces of each 16 KiB are taken from its four
    quarters in turn. That rotates seven bits of the offset.
    """
    if isa.integers.streams > 1:
        offset = (offset & ~0x3F80) | (offset & 0x0180) << 5 | (offset & 0x3E00) >> 2
    for line in range(0, size, 64):
        start.skip(offset + line).prefetch(level=2)


@dataclass(frozen=True)
class Page:
    keys: Pointer
    size: Value
    value_size: Value

    @property
    def values(self) -> Pointer:
        return self.keys + PAGE * padded(self.size)

    @property
    def end(self) -> Pointer:
        return self.keys + page_elements(self.size, self.value_size)

    def store(self, isa: Isa, slot: Value | int, keys: Rows, values: Rows, count: Value) -> None:
        """Write `count` keys and values, from `slot` on."""
        fn, dtype = count.fn, self.keys.dtype
        width = padded(self.value_size)
        target = Rows(self.values + slot * width, width * dtype.size)
        StoreKeys(isa, keys.data.dtype, dtype).call(fn, self.keys, padded(self.size), slot, *keys, count, self.size)
        StoreRows(isa, values.data.dtype, dtype).call(fn, *target, *values, count, self.value_size, fn.const(f32, 1))


def _as_stored(x: Value, dtype: DType) -> Value:
    return clamp(x.to(f32), -_FLOAT16_MAX, _FLOAT16_MAX).to(f16) if dtype is f16 else x.to(dtype)


@dataclass(frozen=True)
class StoreRows(Subroutine):
    """`target[i] = source[i] * scale`, with zeros up to a whole vector."""

    source: DType
    target: DType

    parameters = (Ptr(), i64, Ptr(), i64, i64, i64, f32)

    def emit(self, fn: Function) -> None:
        target, target_stride, source, source_stride, rows, size, scale = fn.args
        targets = Rows(target.view(self.target), target_stride)
        sources = Rows(source.view(self.source), source_stride)
        scales = scale.repeat(LANES)
        with fn.loop(rows) as row:
            source_row, target_row = sources.at(row), targets.at(row)
            for i, count in fn.sweep(size, LANES):
                fetch_next_head(source_row + i, size)
                (target_row + i).store(_as_stored((source_row + i).load(LANES, count).to(f32) * scales, self.target))


@dataclass(frozen=True)
class StoreKeys(Subroutine):
    """Transpose `count` keys of `size` elements into blocks that have room for `room`, from the slot `first` on.

    The blocks at both ends are rewritten whole. Earlier slots keep their keys, and later ones repeat the last.
    """

    source: DType
    target: DType

    parameters = (Ptr(), i64, i64, Ptr(), i64, i64, i64)

    def emit(self, fn: Function) -> None:
        page, room, first, source, source_stride, count, size = fn.args
        sources = Rows(source.view(self.source), source_stride)
        with fn.loop(first & -LANES, first + count, LANES) as slot:
            block = page.view(self.target) + slot * room
            keys = [sources.at(clamp(slot - first + lane, 0, count - 1)) for lane in range(LANES)]
            is_earlier = fn.const(i32, range(LANES)) < minimum(first - slot, LANES).to(i32)

            def store(coordinate: Value, vector: Value) -> None:
                place = block + coordinate * LANES
                vector = _as_stored(vector, self.target)
                if self.target is f16:  # only a cache's pages are added to
                    vector = select(is_earlier, place.load(LANES), vector)
                place.store(vector)

            if self.source.is_float:  # codes come from a buffer
                with fn.loop(0, size, LANES) as i:
                    for key in keys:
                        fetch_next_head(key + i, size)
            squares = size & -_SIDE
            with fn.loop(0, squares, _SIDE) as start:
                pieces = [(key + start).load(_SIDE) for key in keys]
                vectors = [concat(pieces[row::_SIDE]) for row in range(_SIDE)]
                for offset, vector in enumerate(transpose(vectors)):
                    store(start + offset, vector)
            with fn.loop(squares, size) as coordinate:
                store(coordinate, concat([key[coordinate] for key in keys]))
