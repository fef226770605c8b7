"""The packed layouts, and their inverses: one permutation, between a plain matrix and a packed one.

An element has five indices: its group `g`, its block `v` in the group and its row `r` in the block; its step
`k` along the columns and its column `c` in the block. Each matrix spells its rows and columns in those digits:

    plain   [g v r, k c]       or, transposed, [k c, g v r]
    packed  [g, k v r c]       or v, r and c in another `order`

A task moves one *window* of whole groups and steps, in *tiles* that are loaded, shuffled and stored. A window
that is ragged or strided passes through a dense buffer, so tiles never meet an edge.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product
from math import prod
from typing import Any, NamedTuple, TypeAlias

from tilewright.dtypes import UNSIGNED
from tilewright.ir import (
    Function,
    Pointer,
    Value,
    ceil_div,
    clamp,
    concat,
    minimum,
    regroup,
    round_up,
    select,
)
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.staging import either, fetch
from tilewright.runtime.legacy import Arguments, Kernel, Tensor, parallel, scratch, threads_for

_SHUFFLE_BYTES = 16  # the width within which every CPU shuffles cheaply
_RUN_BYTES = 256  # a window reads and writes runs at least this long, so it wastes little of a cache line
_WINDOW_BYTES = 16 << 10  # a smaller window is lengthened, to repay its setup

_Run: TypeAlias = tuple[tuple[int, int], ...]  # the (row, column) of neighbouring elements


class _Side(NamedTuple):
    """The digits of a matrix's row and column numbers, the most significant first."""

    rows: str
    columns: str


class Blocks(NamedTuple):
    """Groups of `v` blocks of `r` rows and `c` columns. A packed group has the three digits in this `order`."""

    v: int
    r: int
    c: int
    order: str

    def spell(self, digits: str, index: Mapping[str, Any]) -> Any:
        """The number that these digits of `index` make. A missing digit is 0."""
        number = index.get(digits[0], 0)
        for digit in digits[1:]:
            number = number * getattr(self, digit) + index.get(digit, 0)
        return number

    def place(self, side: _Side, index: Mapping[str, Any]) -> tuple[Any, Any]:
        """The row and column at `index`, which are also the shape that so many groups and steps fill."""
        return self.spell(side.rows, index), self.spell(side.columns, index)

    def reach(self, digits: str, length: int) -> dict[str, int]:
        """How many values of each digit make a run of at least `length` elements."""
        counts = {}
        for digit in reversed(digits[1:]):
            base = getattr(self, digit)
            counts[digit] = base if base < 2 * length else length  # two overlapping runs would cost more
            length = ceil_div(length, base)
        return counts | {digits[0]: length}


@dataclass(frozen=True)
class _Cut:
    """`total` groups or steps in windows of `size`. Those past `whole` get their own, so that few are staged."""

    total: Value
    whole: Value
    size: int

    @property
    def windows(self) -> Value:
        return ceil_div(self.whole, self.size) + ceil_div(self.total - self.whole, self.size)

    def window(self, n: Value) -> tuple[Value, Value]:
        """Its first group or step, and their count."""
        past = n * self.size - round_up(self.whole, self.size)
        first = select(past < 0, n * self.size, self.whole + past)
        return first, minimum(select(past < 0, self.whole, self.total) - first, self.size)


@dataclass(frozen=True)
class _Part:
    """A window in one matrix: `rows` by `columns` at `place`, which at an edge is less than its `buffer`."""

    place: Matrix
    rows: Value
    columns: Value
    buffer: Matrix
    buffer_length: Value
    ragged: Value
    staged: Value


@dataclass(frozen=True)
class Rearrange(Kernel):
    """Fills each matrix of `target` from that of `source`: packed from plain or, if `restores`, the reverse.

    Both may have any shape and strides, but no overlap. What lies outside `source` counts as zero.
    """

    size: int
    blocks: Blocks
    transposed: bool
    restores: bool
    parameters = ("source", "target")

    @cached_property
    def _sides(self) -> tuple[_Side, _Side]:
        """The source's and the target's."""
        plain = _Side("kc", "gvr") if self.transposed else _Side("gvr", "kc")
        packed = _Side("g", "k" + self.blocks.order)
        return (packed, plain) if self.restores else (plain, packed)

    @property
    def _along(self) -> str:
        """Whether groups or steps follow each other along a row of the source."""
        return self._sides[0].columns[0]

    def _box(self, run_bytes: int) -> dict[str, int]:
        """The count of each digit, in a box that has runs of this length in both matrices."""
        reaches = [self.blocks.reach(side.columns, run_bytes // self.size) for side in self._sides]
        return {digit: max(reach.get(digit, 1) for reach in reaches) for digit in "gvrkc"}

    @property
    def _boxes(self) -> int:
        """A tile has a box for each 128 bits of a vector. More than two would only widen the ragged edges."""
        return min(self.isa.target.vector_bytes // _SHUFFLE_BYTES, 2)

    @cached_property
    def _tile(self) -> dict[str, int]:
        box = self._box(_SHUFFLE_BYTES)
        return box | {self._along: box[self._along] * self._boxes}

    @cached_property
    def _window(self) -> dict[str, int]:
        """Its groups and steps."""
        box = self._box(_RUN_BYTES)
        window = {digit: round_up(box[digit], self._tile[digit]) for digit in "gk"}
        window[self._along] *= max(_WINDOW_BYTES // self._bytes_of(window), 1)
        return window

    def _bytes_of(self, window: dict[str, int]) -> int:
        return int(self.size * prod(self.blocks.place(self._sides[0], window)))

    def emit(self, fn: Function, args: Arguments) -> None:
        element, copy = UNSIGNED[8 * self.size], Copy(self.isa, self.size)
        source, target = args.tensor("source", element), args.tensor("target", element)
        cuts = {digits[0]: self._cut(digits[0], source, target) for digits in self._sides[0]}
        batch, (down, across) = target.shape[0], (cut.windows for cut in cuts.values())
        nanoseconds = batch * (target.shape[1] * target.shape[2] * self.size // 16 + 50)
        threads, buffer_bytes = threads_for(fn, nanoseconds), round_up(self._bytes_of(self._window), 64)

        with scratch(fn, threads * 2 * buffer_bytes) as memory:
            with parallel(fn, batch * down * across, threads, nanoseconds) as (task, thread):
                (matrix, row), column = divmod(task // across, down), task % across
                first, counts = {}, {}
                for (digit, cut), n in zip(cuts.items(), (row, column), strict=True):
                    first[digit], count = cut.window(n)
                    counts[digit] = round_up(count, self._tile[digit])
                buffer = memory.skip(thread * 2 * buffer_bytes).view(element)
                read = self._part(source, self._sides[0], matrix, first, counts, buffer)
                write = self._part(target, self._sides[1], matrix, first, counts, buffer.skip(buffer_bytes))

                lanes = self.isa.lanes(element)
                with fn.when(read.ragged), fn.loop(0, read.buffer_length, lanes) as i:
                    (buffer + i).store(fn.const(element, 0, lanes))
                values = fetch(copy, read.staged, read.buffer, read.place, read.rows, read.columns)
                self._emit_tiles(fn, values, either(write.staged, write.buffer, write.place), counts)
                with fn.when(write.staged):
                    copy(write.place, write.buffer, write.rows, write.columns)

    def _cut(self, digit: str, source: Tensor, target: Tensor) -> _Cut:
        (source_extent, source_unit), (extent, unit) = (
            (extent, self.blocks.spell(digits, {digit: 1}))
            for side, tensor in zip(self._sides, (source, target), strict=True)
            for digits, extent in zip(side, tensor.shape[1:], strict=True)
            if digit in digits
        )
        inside = minimum(source_extent // source_unit, extent // unit)
        return _Cut(ceil_div(extent, unit), inside - inside % self._tile[digit], self._window[digit])

    def _part(
        self,
        x: Tensor,
        side: _Side,
        matrix: Value,
        first: dict[str, Value],
        counts: dict[str, Value],
        buffer: Pointer,
    ) -> _Part:
        (top, left), (height, width) = self.blocks.place(side, first), self.blocks.place(side, counts)
        rows, columns = clamp(x.shape[1] - top, 0, height), clamp(x.shape[2] - left, 0, width)
        place, dense = Matrix.within(x, matrix, top, left), Matrix.dense(buffer, width * self.size)
        ragged = (rows < height) | (columns < width)
        return _Part(place, rows, columns, dense, height * width, ragged, ragged | ~x.has_dense_rows)

    def _emit_tiles(self, fn: Function, source: Matrix, target: Matrix, counts: dict[str, Value]) -> None:
        """Moves a window, in the target's order. Where tiles do not divide a block, the last steps back."""
        tile, first = self._tile, {}
        with ExitStack() as loops:
            for digit in "".join(self._sides[1]):
                if digit in counts:
                    first[digit] = loops.enter_context(fn.loop(0, counts[digit], tile[digit]))
                elif tile[digit] < (base := getattr(self.blocks, digit)):
                    position = loops.enter_context(fn.loop(0, base, tile[digit]))
                    first[digit] = minimum(position, base - tile[digit])
            self._emit_tile(source, target, first)

    def _emit_tile(self, source: Matrix, target: Matrix, first: dict[str, Value]) -> None:
        (source_side, target_side), place = self._sides, self.blocks.place
        box, width = self._box(_SHUFFLE_BYTES), _SHUFFLE_BYTES // self.size
        indices = (dict(zip(box, index, strict=True)) for index in product(*map(range, box.values())))
        moves = {place(source_side, index): place(target_side, index) for index in indices}

        def boxes(matrix: Matrix, side: _Side) -> list[Matrix]:
            tile = Matrix.dense(matrix.at(*place(side, first)), matrix.row_stride)
            corners = (place(side, {self._along: n * box[self._along]}) for n in range(self._boxes))
            return [Matrix.dense(tile.at(*corner), matrix.row_stride) for corner in corners]

        sources, loaded = boxes(source, source_side), {}
        for run in _runs(sorted(moves), width):
            filled = [lane % len(run) for lane in range(width)]
            pieces = [matrix.at(*run[0]).load(len(run)).take(filled) for matrix in sources]
            loaded[tuple(map(moves.get, run))] = concat(pieces)
        runs = list(_runs(sorted(moves.values()), width))
        vectors = regroup(loaded, runs, width)
        for n, matrix in enumerate(boxes(target, target_side)):
            for run, vector in zip(runs, vectors, strict=True):
                matrix.at(*run[0]).store(vector[n * width : n * width + len(run)])


def _runs(places: list[tuple[int, int]], longest: int) -> Iterator[_Run]:
    """Cuts sorted (row, column) pairs into runs of neighbours."""
    for _, numbered in groupby(enumerate(places), lambda pair: (pair[1][0], pair[1][1] - pair[0])):
        run = tuple(place for _, place in numbered)
        yield from (run[start : start + longest] for start in range(0, len(run), longest))
