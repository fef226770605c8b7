"""The walk of a depthwise convolution. Neighbouring windows are a tile, and share their weights and their pixels.

A table has the address of each pixel that a tile meets. Padding is one more pixel, so edges need no code of their own.
"""

from dataclasses import dataclass

from tilewright.dtypes import i64
from tilewright.ir import Function, Pointer, Value, Var, minimum, round_up, select
from tilewright.kernels.conv.folds import Channels, Depthwise, Tap
from tilewright.kernels.conv.geometry import axes_of
from tilewright.kernels.conv.walk import Walk
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Arguments, Job
from tilewright.runtime.tasks import stretches_of

TILE_WINDOWS = 7  # about as many sums as hide the latency of two multiply-add units, and a factor of the usual widths


@dataclass(frozen=True)
class TiledWalk(Walk):
    """A *step* is one tap. With a `width` above 1 it is a line of so many undilated taps, at this `stride`."""

    fold: Depthwise
    width: int = 1
    stride: int = 1

    @property
    def _pixels(self) -> int:
        """That a tile meets in one step."""
        return (TILE_WINDOWS - 1) * self.stride + self.width

    def _steps(self, args: Arguments) -> Value:
        steps: Value = args.y_size * (args.x_size if self.width == 1 else 1)
        return steps

    @property
    def _pitch(self) -> int:
        """The table's addresses for one step, in whole vectors."""
        return round_up(self._pixels, self.isa.lanes(i64))

    def _scratch_bytes(self, args: Arguments) -> Value:
        padding: Value = args.channels * self.fold.dtype.size
        return self._steps(args) * self._pitch * i64.size + padding

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        table, lanes = scratch.view(i64), fn.lanes(self.fold.dtype)
        padding = (table + self._steps(args) * self._pitch).view(self.fold.dtype)
        for channel, count in fn.sweep(args.channels, lanes):
            (padding + channel).store(self.fold.padding(args).repeat(lanes), count)
        with stretches_of(job, index) as (image, line, span), fn.loop(span.start, span.stop, TILE_WINDOWS) as first:
            self._fill(args, table, padding, image, line, first)
            places = self._places(args, image, line, first)
            for channels in self._vectors(args, 1):
                self._store(args, places, self._sums(args, table, channels), span.stop - first, channels)

    def _store(
        self, args: Arguments, places: dict[str, Matrix], sums: list[Value], windows: Value, channels: Channels
    ) -> None:
        """Only whole tiles with a light epilogue go straight from the registers, which keeps the code short."""
        fn, remaining = windows.fn, Var(minimum(windows, TILE_WINDOWS))
        if channels.count is None and self.epilogue.is_light:
            with fn.when(windows >= TILE_WINDOWS, likely=True):
                for i, value in enumerate(sums):
                    self.epilogue.store(args, places, value, fn.index(i), channels.first)
                remaining.value = 0
        with fn.when(remaining.value > 0):
            patch = fn.stack(self.fold.result, TILE_WINDOWS * channels.lanes)
            for i, value in enumerate(sums):
                (patch + i * channels.lanes).store(value)
            with fn.loop(remaining.value) as row:
                value = (patch + row * channels.lanes).load(channels.lanes)
                self.epilogue.store(args, places, value, row, channels.first, channels.count)

    def _fill(self, args: Arguments, table: Pointer, padding: Pointer, image: Value, line: Value, first: Value) -> None:
        fn, (y, x), lanes = table.fn, axes_of(args), self.isa.lanes(i64)
        across, spacing = (x.size, x.stride) if self.width == 1 else (fn.index(1), fn.index(1))
        with fn.loop(y.size) as i, fn.loop(across) as j:
            row, start = y.start(line) + i * y.dilation, x.start(first) + j * x.dilation
            width = select((row >= 0) & (row < args.height), args.width, 0)
            for part in range(0, self._pixels, lanes):
                offsets = fn.const(i64, range(part, part + lanes)) * spacing
                addresses = args.x.at(image, row, start).address + offsets * args.x.strides[2]
                exists = (start + offsets >= 0) & (start + offsets < width)
                (table + (i * across + j) * self._pitch + part).store(select(exists, addresses, padding.address))

    def _sums(self, args: Arguments, table: Pointer, channels: Channels) -> list[Value]:
        fn, fold = table.fn, self.fold
        sums = [Var(fn.const(fold.result, 0, channels.lanes)) for _ in range(TILE_WINDOWS)]
        with fn.loop(self._steps(args)) as step:
            taps = [Tap(step * self.width + j) for j in range(self.width)]
            steps = [fold.step(args, tap, channels) for tap in taps]
            for column in range(self._pixels):
                pixel = fold.load(args, taps[0], channels, Pointer.at(table[step * self._pitch + column], fold.dtype))
                for i, total in enumerate(sums):
                    if 0 <= (j := column - i * self.stride) < self.width:
                        total.value = steps[j](total.value, pixel)
        return [total.value for total in sums]
