"""The one walk over windows, with vectors along the channels: depthwise convolution, pooling and resizing.

    for each line of results:                   the placement gives its taps down the image
        for each tile of neighbouring results:  and theirs across it
            for each vector of channels:
                for each tap:                   the fold takes a pixel for each result
                the epilogue

Padding is never read: a window at an edge has fewer taps, and is a tile of its own.
"""

from dataclasses import dataclass, replace

from tilewright.ir import Function, Pointer, Value, Var
from tilewright.kernels.conv.folds import Channels, Fold, Tap
from tilewright.kernels.conv.geometry import AXES
from tilewright.kernels.conv.placements import Placement, Sliding, Taps
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm import Epilogue
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Signature
from tilewright.runtime.signature import ArrayParameter
from tilewright.runtime.tasks import Split, cut_into_tasks, stretches_of

_TILE_WINDOWS = 4  # times the vectors, enough sums to hide the latency of two multiply-add units
_TILE_VECTORS = 2
_UNIT_WINDOWS = 64


@dataclass(frozen=True)
class Walk(Kernel):
    """`out = epilogue(fold(the pixels of x that the placement gives))`."""

    placement: type[Placement]
    fold: Fold
    epilogue: Epilogue

    @property
    def label(self) -> str:
        return f"Walk {self.isa.name} {self.placement.__name__} {type(self.fold).__name__} {self.epilogue.name}"

    @property
    def signature(self) -> Signature:
        yield In("x", self.fold.dtype, "... height width values", dense=True)
        for x in self.epilogue.signature:
            is_array = isinstance(x, ArrayParameter)
            by_window = replace(x, axes="... lines windows channels", dense=True) if is_array else x
            yield replace(by_window, broadcasts=True) if isinstance(by_window, In) else by_window
        yield from self.fold.signature
        for axis in AXES:
            yield from self.placement.signature(axis)

    def _placements(self, args: Arguments) -> tuple[Placement, Placement]:
        y, x = (self.placement.of(args, *axis) for axis in zip(AXES, (args.height, args.width), strict=True))
        return y, x

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        y, x = self._placements(args)
        vectors = args.channels // fn.lanes(self.fold.result) + 1
        nanoseconds = args.batch * args.lines * args.windows * vectors * (y.most_taps * x.most_taps + 4) // 8
        grid = (args.batch, args.lines, Split(args.windows, _UNIT_WINDOWS))
        return cut_into_tasks(machine, grid, nanoseconds, y.scratch_bytes + x.scratch_bytes)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        y, x = self._placements(args)
        with stretches_of(job, index) as (image, number, span):
            line = _Line(self, args, image, number, y.taps(number, scratch))
            window = Var(span.start)
            with fn.forever() as leave:
                if isinstance(x, Sliding):
                    with fn.forever() as at_edge:
                        first = window.value
                        at_edge.when(~x.are_inside(first, _TILE_WINDOWS) | (first + _TILE_WINDOWS > span.stop))
                        line.tile(first, x.all_taps(first), _TILE_WINDOWS, x.stride)
                        window.value += _TILE_WINDOWS
                leave.when(window.value == span.stop)
                line.tile(window.value, x.taps(window.value, scratch.skip(y.scratch_bytes)))
                window.value += 1


@dataclass(frozen=True)
class _Line:
    """A line of one image's results, whose windows all have the taps `y`."""

    walk: Walk
    args: Arguments
    image: Value
    number: Value
    y: Taps

    def tile(self, first: Value, x: Taps, windows: int = 1, stride: Value | int = 0) -> None:
        """The results from the `first` on. Each has the taps of the one before, `stride` pixels further on."""
        fn, args, lanes = first.fn, self.args, first.fn.lanes(self.walk.fold.result)
        corners = [args.x.at(self.image, self.y.pixel, x.pixel + i * stride) for i in range(windows)]
        arrays = self.walk.epilogue.arrays(args).items()
        places = {name: Matrix.dense(a.at(self.image, self.number, first), a.strides[2]) for name, a in arrays}

        def compute(channels: Channels) -> None:
            for i, value in enumerate(self._folded(corners, x, channels)):
                self.walk.epilogue.store(args, places, value, i, channels.first, channels.count)

        wide = _TILE_VECTORS * lanes
        with fn.loop(0, args.channels // wide * wide, wide) as j:
            compute(Channels(j, wide, None))
        with fn.loop(args.channels // wide * wide, args.channels, lanes) as j:
            compute(Channels(j, lanes, args.channels - j))

    def _folded(self, corners: list[Pointer], x: Taps, channels: Channels) -> list[Value]:
        fn, fold, y = self.image.fn, self.walk.fold, self.y
        _, y_stride, x_stride, _ = self.args.x.strides
        values = [Var(fn.const(fold.result, fold.initial, channels.lanes)) for _ in corners]
        with fn.loop(y.count) as i, fn.loop(x.count) as j:
            step = fold.step(self.args, Tap(y, y.tap + i * y.tap_step), Tap(x, x.tap + j * x.tap_step), channels)
            offset = i * (y.pixel_step * y_stride) + j * (x.pixel_step * x_stride)
            for value, corner in zip(values, corners, strict=True):
                value.value = step(value.value, corner.skip(offset))
        return [fold.finish(value.value, y, x) for value in values]
