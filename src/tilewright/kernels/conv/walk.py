"""The one walk over windows, with vectors along the channels: depthwise convolution, pooling and resizing.

for each line of results:                   the placement gives its taps down the image
    for each window of the line:            and its taps across it
        for each vector of channels:
            for each tap:                   the fold takes a pixel
            the epilogue
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.ir import Function, Pointer, Value, Var
from tilewright.kernels.conv.folds import Channels, Fold, Tap
from tilewright.kernels.conv.geometry import AXES
from tilewright.kernels.conv.placements import Placement
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm import Epilogue
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Signature
from tilewright.runtime.signature import ArrayParameter
from tilewright.runtime.tasks import Split, cut_into_tasks, stretches_of

UNIT_WINDOWS = 56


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
        y, x = self._placements(args)
        vectors = args.channels // fn.lanes(self.fold.result) + 1
        nanoseconds = args.batch * args.lines * args.windows * vectors * (y.most_taps * x.most_taps + 4) // 5
        grid = (args.batch, args.lines, Split(args.windows, UNIT_WINDOWS))
        return cut_into_tasks(machine, grid, nanoseconds, self._scratch_bytes(args))

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        (y, x), fold = self._placements(args), self.fold
        with stretches_of(job, index) as (image, line, span):
            down = y.taps(line, scratch)
            with fn.loop(span.start, span.stop) as window:
                across = x.taps(window, scratch.skip(y.scratch_bytes))
                places = self._places(args, image, line, window)
                for channels in self._vectors(args, 2):
                    value = Var(fn.const(fold.result, fold.initial, channels.lanes))
                    with fn.loop(down.count) as i, fn.loop(across.count) as j:
                        tap = Tap.of(down, i, across, j)
                        pixel = args.x.at(image, down.pixel(i), across.pixel(j))
                        value.value = fold.step(args, tap, channels)(value.value, fold.load(args, tap, channels, pixel))
                    result = fold.finish(value.value, down, across)
                    self.epilogue.store(args, places, result, fn.index(0), channels.first, channels.count)

    def _placements(self, args: Arguments) -> tuple[Placement, Placement]:
        y, x = (self.placement.of(args, *axis) for axis in zip(AXES, (args.height, args.width), strict=True))
        return y, x

    def _scratch_bytes(self, args: Arguments) -> Value | int:
        return sum(axis.scratch_bytes for axis in self._placements(args))

    def _places(self, args: Arguments, image: Value, line: Value, window: Value) -> dict[str, Matrix]:
        """The epilogue's arrays, with a row for each window from this one on."""
        arrays = self.epilogue.arrays(args).items()
        return {name: Matrix.dense(a.at(image, line, window), a.strides[2]) for name, a in arrays}

    def _vectors(self, args: Arguments, registers: int) -> Iterator[Channels]:
        """As `fn.sweep`, with so many registers at a time. The rest go one by one, since there may be few channels."""
        fn, lanes = args.channels.fn, self.isa.lanes(self.fold.result)
        whole = args.channels - args.channels % (registers * lanes)
        with fn.loop(0, whole, registers * lanes) as first:
            yield Channels(first, registers * lanes, None)
        with fn.loop(whole, args.channels, lanes) as first:
            yield Channels(first, lanes, args.channels - first)
