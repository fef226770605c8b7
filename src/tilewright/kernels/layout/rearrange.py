"""Cuts the permutation into tasks. Each moves one *window* of whole groups and steps.

A window that is ragged or strided passes through a dense buffer, so that tiles never meet an edge. The last groups and
steps get windows of their own, which keeps the ragged ones small:

                    steps
            +-------+-------+----+--+
            |       |       |    |::|
    groups  +-------+-------+----+--+       :: passes through the buffer
            |       |       |    |::|
            +-------+-------+----+--+
            |:::::::|:::::::|::::|::|
            +-------+-------+----+--+
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType
from tilewright.forks import cached_property
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp, minimum, round_up, select
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.layout.digits import Blocks, Spelling, box_of_runs
from tilewright.kernels.layout.tile import Tile
from tilewright.kernels.staging import either, fetch
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature, Tensor

_RUN_BYTES = 256  # a window reads and writes runs at least this long, so it wastes little of a cache line
_WINDOW_BYTES = 16 << 10  # a smaller window is lengthened, to repay its setup


@dataclass(frozen=True)
class _Cut:
    """`total` groups or steps, in windows of `size`. The first `whole` of them lie inside both matrices."""

    total: Value
    whole: Value
    size: int

    @property
    def windows(self) -> Value:
        return ceil_div(self.whole, self.size) + ceil_div(self.total - self.whole, self.size)

    def window(self, number: Value) -> tuple[Value, Value]:
        """Its first group or step, and their count."""
        past_whole = number * self.size - round_up(self.whole, self.size)
        is_whole = past_whole < 0
        first = select(is_whole, number * self.size, self.whole + past_whole)
        stop = select(is_whole, self.whole, self.total)
        return first, minimum(stop - first, self.size)


@dataclass(frozen=True)
class _Window:
    matrix: Value  # its number in the batch
    first: Mapping[str, Value]  # group and step
    counts: Mapping[str, Value]  # of groups and of steps, which whole tiles cover


@dataclass(frozen=True)
class _Part:
    """A window in one matrix: `rows` by `columns` at `place`, which at an edge is less than its `buffer`."""

    place: Matrix
    rows: Value
    columns: Value
    buffer: Matrix
    buffer_length: Value
    is_ragged: Value
    is_staged: Value

    @classmethod
    def of(cls, window: _Window, x: Tensor, spelling: Spelling, memory: Pointer) -> "_Part":
        top, left = spelling.place(window.first)
        height, width = spelling.place(window.counts)
        rows = clamp(x.shape[1] - top, 0, height)
        columns = clamp(x.shape[2] - left, 0, width)
        is_ragged = (rows < height) | (columns < width)
        return cls(
            place=Matrix.within(x, window.matrix, top, left),
            rows=rows,
            columns=columns,
            buffer=Matrix.dense(memory.view(x.data.dtype), width * x.data.dtype.size),
            buffer_length=height * width,
            is_ragged=is_ragged,
            is_staged=is_ragged | ~x.has_dense_rows,
        )


@dataclass(frozen=True)
class Rearrange(Kernel):
    """Fills each matrix of `target` from that of `source`: packed from plain or, if `restores`, the reverse.

    Both may have any shape and strides. What lies outside `source` counts as zero.
    """

    size: int
    blocks: Blocks
    transposed: bool
    restores: bool

    @property
    def signature(self) -> Signature:
        return (
            In("source", self._element, "... source_rows source_columns"),
            Out("target", self._element, "... rows columns"),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        groups, steps = (self._cut(args, digit) for digit in "gk")
        return Job(
            tasks=args.batch * groups.windows * steps.windows,
            nanoseconds=args.batch * (args.rows * args.columns * self.size // 16 + 50),
            scratch_bytes=2 * self._buffer_bytes,
        )

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        copy = Copy(self.isa, self.size)
        window = self._window_of_task(args, index)
        read = _Part.of(window, args.source, self._tile.source, scratch)
        write = _Part.of(window, args.target, self._tile.target, scratch.skip(self._buffer_bytes))

        with fn.when(read.is_ragged):
            self._clear(read.buffer.data, read.buffer_length)
        source = fetch(copy, read.is_staged, read.buffer, read.place, read.rows, read.columns)
        target = either(write.is_staged, write.buffer, write.place)
        self._tile.move_all(fn, source, target, window.counts)
        with fn.when(write.is_staged):
            copy(write.place, write.buffer, write.rows, write.columns)

    @property
    def _element(self) -> DType:
        return UNSIGNED[8 * self.size]

    @cached_property
    def _tile(self) -> Tile:
        plain = Spelling.plain(self.blocks, self.transposed)
        packed = Spelling.packed(self.blocks)
        source, target = (packed, plain) if self.restores else (plain, packed)
        return Tile(source, target, self.size, self.isa.target.vector_bytes)

    @cached_property
    def _window_counts(self) -> dict[str, int]:
        """The groups and steps of a full window."""
        tile = self._tile
        box = box_of_runs(tile.source, tile.target, _RUN_BYTES // self.size)
        counts = {digit: round_up(box[digit], tile.counts[digit]) for digit in "gk"}
        counts[tile.along] *= max(_WINDOW_BYTES // self._bytes_of(counts), 1)
        return counts

    @property
    def _buffer_bytes(self) -> int:
        return round_up(self._bytes_of(self._window_counts), 64)

    def _bytes_of(self, counts: Mapping[str, int]) -> int:
        height, width = self._tile.source.place(counts)
        return int(height * width * self.size)

    def _cut(self, args: Arguments, digit: str) -> _Cut:
        """Of the groups or the steps. There are as many as the target needs."""
        source, target = self._tile.source, self._tile.target
        source_extent = args.source.shape[1 + source.axis_of(digit)]
        target_extent = args.target.shape[1 + target.axis_of(digit)]
        inside = minimum(source_extent // source.unit(digit), target_extent // target.unit(digit))
        return _Cut(
            total=ceil_div(target_extent, target.unit(digit)),
            whole=inside - inside % self._tile.counts[digit],
            size=self._window_counts[digit],
        )

    def _window_of_task(self, args: Arguments, index: Value) -> _Window:
        """Tasks follow the source's memory: along its rows, then down, then through the batch."""
        first, counts = {}, {}
        for digit in (self._tile.source.columns[0], self._tile.source.rows[0]):
            cut = self._cut(args, digit)
            index, number = divmod(index, cut.windows)
            first[digit], count = cut.window(number)
            counts[digit] = round_up(count, self._tile.counts[digit])
        return _Window(index, first, counts)

    def _clear(self, buffer: Pointer, length: Value) -> None:
        fn = length.fn
        lanes = self.isa.lanes(self._element)
        with fn.loop(0, length, lanes) as i:
            (buffer + i).store(fn.const(self._element, 0, lanes))
