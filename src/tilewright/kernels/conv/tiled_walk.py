"""The walk of small sliding windows. Neighbours in a line are a tile, and share their weights and their pixels.

for each column of tiles:                   a table gets the address of each pixel that the column meets
    for each vector of channels:            its weights are loaded
        for each line of pixels:            it is loaded once
            for each tile that meets it:    the fold takes a line of taps, and after the last, the epilogue

Padding is one more pixel in the table, so edges need no code of their own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import prod
from typing import NamedTuple, TypeAlias

from tilewright.dtypes import i64
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, maximum, minimum, round_up, select
from tilewright.kernels.conv.folds import Channels, Step, Tap
from tilewright.kernels.conv.geometry import axes_of
from tilewright.kernels.conv.walk import Walk
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, Job, Machine
from tilewright.runtime.tasks import Run, Split, cut_into_tasks, stretches_of

TILE_WINDOWS = 7  # about as many sums as hide the latency of two multiply-add units, and a factor of the usual widths
_TABLE_ROWS = 128  # a third of L1
_LEAST_LINES = 7  # of a column that is cut for threads: both parts load the pixels at the cut
_SHORT_COLUMN = 3  # lines; with more open tiles than that, loading the weights so often costs too much
_UNIT_CHANNELS = 64  # so that threads share no cache line

_Finished: TypeAlias = Iterator[tuple[Value, list[Var]]]  # in a loop, each line of a column with its tile


class Unrolled(NamedTuple):
    """The undilated taps along an axis, which each have code of their own."""

    size: int
    stride: int


LOOPED = Unrolled(1, 1)  # a loop meets the taps one by one, whatever their number and spacing


@dataclass(frozen=True)
class TiledWalk(Walk):
    """Taps are only unrolled `down` if they all are `across`."""

    down: Unrolled = LOOPED
    across: Unrolled = LOOPED
    windows: int = TILE_WINDOWS
    by_channel: tuple[str, ...] = ()  # those of the epilogue's arrays that all of an image's windows share

    @property
    def _open_tiles(self) -> int:
        """How many meet one line of pixels."""
        return ceil_div(self.down.size, self.down.stride)

    @property
    def _pixels(self) -> int:
        """Of a row of the table."""
        return (self.windows - 1) * self.across.stride + self.across.size

    @property
    def _pitch(self) -> int:
        return round_up(self._pixels, self.isa.lanes(i64))

    @property
    def _runs(self) -> list[range]:
        """The taps of a line that each step takes. Joining them pays only if several tiles share the result."""
        taps, depth = range(self.across.size), self.fold.depth if self._open_tiles > 1 else 1
        return [taps[first : first + depth] for first in taps[::depth]]

    def _rows(self, args: Arguments) -> tuple[Value | int, Value | int]:
        """Those of the table for each line of results, down and across."""
        return args.y_size if self.down == LOOPED else self.down.stride, args.x_size if self.across == LOOPED else 1

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        rows = prod(self._rows(args))
        nanoseconds = self._nanoseconds(args) // 2  # a tile shares its loads
        share = ceil_div(args.batch * args.lines, machine.threads_for(nanoseconds))
        lines = minimum(maximum(share, _LEAST_LINES), ceil_div(fn.index(_TABLE_ROWS), rows))
        if self._open_tiles <= _SHORT_COLUMN:
            # Pixels that are whole pages apart share one set of L1, so what is fetched ahead down a column is lost.
            lines = select(args.x.strides[2] % 4096 == 0, minimum(lines, _SHORT_COLUMN), lines)
        table_bytes = (lines + self._open_tiles - 1) * rows * self._pitch * i64.size
        grid = (Split(args.lines, lines), Split(args.windows, self.windows), Split(args.channels, _UNIT_CHANNELS))
        scratch_bytes = table_bytes + args.channels * self.fold.dtype.size
        return cut_into_tasks(machine, (args.batch, *grid), nanoseconds, scratch_bytes, table_bytes=table_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        table, padding = scratch.view(i64), scratch.skip(job.values["table_bytes"]).view(self.fold.dtype)
        for channel, count in fn.sweep(args.channels, fn.lanes(padding.dtype)):
            (padding + channel).store(self.fold.padding(args).repeat(fn.lanes(padding.dtype)), count)
        with stretches_of(job, index) as (image, lines, windows, span):
            self._fill(args, table, padding, image, lines, windows.start)
            lanes = fn.lanes(self.fold.result)
            for first, count in fn.sweep(span.length, lanes):
                self._column(args, table, image, lines, windows, Channels(span.start + first, lanes, count))

    def _fill(self, args: Arguments, table: Pointer, padding: Pointer, image: Value, lines: Run, first: Value) -> None:
        fn, (y, x), lanes, (down, across) = table.fn, axes_of(args), self.isa.lanes(i64), self._rows(args)
        with fn.loop(across) as j:
            start = x.start(first) + j * x.dilation
            for part in range(0, self._pixels, lanes):
                columns = start + fn.const(i64, range(part, part + lanes)) * (x.stride if self.across == LOOPED else 1)
                offsets = columns * args.x.strides[2]
                with fn.loop(lines.length + self._open_tiles - 1) as line, fn.loop(down) as i:
                    row = y.start(lines.start + line) + i * y.dilation
                    exists = (columns >= 0) & (columns < select((row >= 0) & (row < args.height), args.width, 0))
                    addresses = select(exists, args.x.at(image, row).address + offsets, padding.address)
                    (table + ((line * down + i) * across + j) * self._pitch + part).store(addresses)

    def _column(
        self, args: Arguments, table: Pointer, image: Value, lines: Run, windows: Run, channels: Channels
    ) -> None:
        vectors = {name: channels.load(args.get(name).at(image)) for name in self.by_channel}
        shared = self.epilogue.shared(args, channels.lanes, vectors)
        tiles = self._tiles_in_turn if self.down == LOOPED else self._overlapping_tiles
        for line, tile in tiles(args, table, lines.length, channels):
            line = table.fn.opaque(lines.start + line, "r")  # or LLVM keeps a pointer for each window, on the stack
            self._store(args, tile, self._places(args, image, line, windows.start), windows.length, channels, shared)

    def _tiles_in_turn(self, args: Arguments, table: Pointer, lines: Value, channels: Channels) -> _Finished:
        fn, rows = table.fn, prod(self._rows(args))
        with fn.loop(lines) as line:
            tile = [Var(self._initial(fn)) for _ in range(self.windows)]
            with fn.loop(rows) as i:
                operands = self._operands(args, table, channels, line * rows + i)
                self._fold(tile, self._steps(args, channels, i), operands)
            yield line, tile

    def _overlapping_tiles(self, args: Arguments, table: Pointer, lines: Value, channels: Channels) -> _Finished:
        """An iteration opens the tile of one line. `tiles[n]` is that of `n` lines above."""
        fn, (height, stride) = table.fn, self.down
        steps = [self._steps(args, channels, fn.index(i)) for i in range(height)]
        tiles = [[Var(self._initial(fn)) for _ in range(self.windows)] for _ in range(self._open_tiles)]
        with fn.loop(lines + len(tiles) - 1) as line:
            for row in range(stride):
                operands = self._operands(args, table, channels, line * stride + row)
                for i in reversed(range(row, height, stride)):  # a tile that ends leaves its registers to a new one
                    above = i // stride
                    with fn.when((line >= above) & (line - above < lines), likely=True):
                        self._fold(tiles[above], steps[i], operands)
                        if i == height - 1:
                            yield line - above, tiles[above]
            for by_line in zip(*tiles, strict=True):
                for older, newer in pairwise(reversed(by_line)):
                    older.value = newer.value
                by_line[0].value = self._initial(fn)

    def _initial(self, fn: Function) -> Value:
        return fn.const(self.fold.result, self.fold.initial, fn.lanes(self.fold.result))

    def _operands(self, args: Arguments, table: Pointer, channels: Channels, row: Value) -> list[list[Value]]:
        """From a row of the table, for each step and each window."""
        fold, starts = self.fold, range(0, self.windows * self.across.stride, self.across.stride)
        addresses = (Pointer.at(table[row * self._pitch + n], fold.dtype) for n in range(self._pixels))
        pixels = [fold.load(args, Tap(row), channels, address) for address in addresses]
        return [[reduce(fold.joined, (pixels[start + j] for j in taps)) for start in starts] for taps in self._runs]

    def _steps(self, args: Arguments, channels: Channels, line: Value) -> list[Step]:
        """For a line of taps."""
        taps = (Tap(line * self.across.size + run.start, count=len(run)) for run in self._runs)
        return [self.fold.step(args, tap, channels) for tap in taps]

    def _fold(self, tile: list[Var], steps: list[Step], operands: list[list[Value]]) -> None:
        for step, by_window in zip(steps, operands, strict=True):
            for total, operand in zip(tile, by_window, strict=True):
                total.value = step(total.value, operand)

    def _store(
        self,
        args: Arguments,
        tile: list[Var],
        places: dict[str, Matrix],
        windows: Value,
        channels: Channels,
        shared: dict[str, Value],
    ) -> None:
        """Only whole vectors with a light epilogue go straight from the registers, which keeps the code short."""
        fn = windows.fn
        if channels.count is None and self.epilogue.is_light:
            for i, total in enumerate(tile):
                with fn.when(windows > i, likely=True):
                    self.epilogue.store(args, places, total.value, fn.index(i), channels.first, shared=shared)
            return
        patch = fn.stack(self.fold.result, len(tile) * channels.lanes)
        for i, total in enumerate(tile):
            (patch + i * channels.lanes).store(total.value)
        with fn.loop(windows) as row:
            value = (patch + row * channels.lanes).load(channels.lanes)
            self.epilogue.store(args, places, value, row, channels.first, channels.count, shared)
