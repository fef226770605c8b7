"""The walk over any windows, with vectors along the channels: pooling, resizing and transposed convolution.

for each span of windows:                   the placement gives their taps across the image, which a table keeps
    for each line of results:               and its taps down the image
        for each window of the span:
            for each vector of channels:
                for each tap:               the fold takes a pixel
                the epilogue
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.ir import Function, Pointer, Value, Var, ceil_div
from tilewright.kernels.conv.folds import Channels, Fold, Tap
from tilewright.kernels.conv.geometry import AXES
from tilewright.kernels.conv.placements import Placement, Taps
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm import Epilogue
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Signature
from tilewright.runtime.signature import ArrayParameter
from tilewright.runtime.tasks import Split, cut_into_tasks, stretches_of

_TABLE_BYTES = 8192  # a sixth of L1


@dataclass(frozen=True)
class Walk(Kernel):
    """`out = epilogue(fold(the pixels of x that the placement gives))`. Padding is never read."""

    placement: type[Placement]
    fold: Fold
    epilogue: Epilogue

    @property
    def label(self) -> str:
        parts = (type(self), self.placement, type(self.fold))
        return " ".join([*(part.__name__ for part in parts), self.isa.name, self.epilogue.name])

    @property
    def signature(self) -> Signature:
        yield In("x", self.fold.dtype, "... height width values", dense=True)
        for x in self.epilogue.signature:
            by_window = (
                replace(x, axes="... lines windows channels", dense=True) if isinstance(x, ArrayParameter) else x
            )
            yield replace(by_window, broadcasts=True) if isinstance(by_window, In) else by_window
        yield from self.fold.signature
        for axis in AXES:
            yield from self.placement.signature(axis)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        (y, x), nanoseconds = self._placements(args), self._nanoseconds(args)
        span = ceil_div(fn.index(_TABLE_BYTES), x.entry_bytes)
        grid = (args.batch, Split(args.windows, span), args.lines)
        return cut_into_tasks(machine, grid, nanoseconds, y.entry_bytes + span * x.entry_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        y, x = self._placements(args)
        with stretches_of(job, index) as (image, span, lines):
            taps_of = x.tabulated(span, scratch.skip(y.entry_bytes))
            with fn.loop(lines.start, lines.stop) as line:
                down = y.taps(line, scratch)
                places = self._places(args, image, line, span.start)
                with fn.loop(span.length) as window:
                    across = taps_of(window)
                    for channels in self._vectors(args):
                        result = self._folded(args, image, down, across, channels)
                        self.epilogue.store(args, places, result, window, channels.first, channels.count)

    def _vectors(self, args: Arguments) -> Iterator[Channels]:
        """Two registers share the cost of the loops over taps, unless one holds all the channels."""
        fn, lanes = args.channels.fn, self.isa.lanes(self.fold.result)
        with fn.branch(args.channels <= lanes) as (few, many):
            with few:
                yield Channels(fn.index(0), lanes, args.channels)
            with many:
                for first, count in fn.sweep(args.channels, 2 * lanes):
                    yield Channels(first, 2 * lanes, count)

    def _folded(self, args: Arguments, image: Value, down: Taps, across: Taps, channels: Channels) -> Value:
        fn, fold = image.fn, self.fold
        value = Var(fn.const(fold.result, fold.initial, channels.lanes))
        with fn.loop(down.count) as i, fn.loop(across.count) as j:
            tap = Tap.of(down, i, across, j)
            pixel = fold.load(args, tap, channels, args.x.at(image, down.pixel(i), across.pixel(j)))
            value.value = fold.step(args, tap, channels)(value.value, pixel)
        return fold.finish(value.value, down, across)

    def _placements(self, args: Arguments) -> tuple[Placement, Placement]:
        y, x = (self.placement.of(args, *axis) for axis in zip(AXES, (args.height, args.width), strict=True))
        return y, x

    def _nanoseconds(self, args: Arguments) -> Value:
        y, x = self._placements(args)
        vectors = ceil_div(args.channels, self.isa.lanes(self.fold.result))
        time: Value = args.batch * args.lines * args.windows * vectors * (y.most_taps * x.most_taps + 4) // 4
        return time

    def _places(self, args: Arguments, image: Value, line: Value, window: Value) -> dict[str, Matrix]:
        """The epilogue's arrays, with a row for each window from this one on."""
        arrays = self.epilogue.arrays(args).items()
        return {name: Matrix.dense(a.at(image, line, window), a.strides[2]) for name, a in arrays}
