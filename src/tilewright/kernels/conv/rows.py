"""Windows as a product's source of rows. A row is one window: its taps in C order, each with all its channels.

They are gathered a few at a time, so the matrix of all windows never exists. Windows of one tap are not copied. Nor,
where tiles read rows in place, is a line of taps that lies inside the image.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from tilewright.dtypes import DType, f32, u8
from tilewright.formats import Format
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp, maximum, minimum, select
from tilewright.isa import Isa
from tilewright.kernels.conv.geometry import GEOMETRY, Axis, axes_of
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.band import spaced
from tilewright.kernels.gemm.lookahead import LINE_BYTES
from tilewright.kernels.gemm.runs import Runs
from tilewright.kernels.gemm.sources import Rows, Source
from tilewright.kernels.staging import either
from tilewright.runtime import Arguments, In, Signature, Subroutine

_BUFFER_BYTES = 12 << 10  # enough short rows to repay a gather's start, and few enough to stay in L1
_MOST_RUNS = 16  # it bounds the table of their addresses


@dataclass(frozen=True)
class WindowRows(Source):
    """Those of several images, one after another. Codes have a scale for each image, and plain integers a padding."""

    name = "windows"
    is_often_narrow = True

    def signature(self, inputs: Format) -> Signature:
        return (
            In("a", inputs.dtype, "... images height width channels", dense=True),
            In("a_scales", f32, "... images", broadcasts=True) if inputs.has_codes else None,
            In("padding", u8, "... images", broadcasts=True) if _pads_with_zero_point(inputs) else None,
            *GEOMETRY,
        )

    def depth(self, args: Arguments) -> Value:
        y, x = axes_of(args)
        channels: Value = args.channels
        return y.size * x.size * channels

    def buffered_rows(self, args: Arguments, dtype: DType, band_rows: int) -> Value:
        bands = clamp(_BUFFER_BYTES // (band_rows * spaced(self.depth(args) * dtype.size + LINE_BYTES)), 1, 16)
        return select(_is_one_line_of_pixels(args), 0, bands * band_rows)

    def dense(self, isa: Isa, args: Arguments, rows: Rows, buffer: Matrix) -> Matrix:
        is_gathered = ~_is_one_line_of_pixels(args)
        with rows.top.fn.when(is_gathered):
            _gather(isa, args, rows, buffer)
        return either(is_gathered, buffer, Matrix.dense(args.a.at(rows.matrix, 0, 0, rows.top), args.a.strides[3]))

    def runs(self, args: Arguments, step: int) -> tuple[Value, Value]:
        count, length, suit = _runs(args, step)
        return select(suit, count, 1), select(suit, length, self.depth(args))

    def locate(self, isa: Isa, args: Arguments, rows: Rows, buffer: Matrix, runs: Runs, step: int) -> None:
        *_, suit = _runs(args, step)
        with suit.fn.branch(suit & ~_is_one_line_of_pixels(args)) as (in_the_images, whole):
            with in_the_images:
                _gather(isa, args, rows, buffer, runs)
            with whole:
                super().locate(isa, args, rows, buffer, runs, step)

    def scales(self, args: Arguments, rows: Rows, block: Value, scales: Pointer) -> None:
        y, x = axes_of(args)
        with rows.top.fn.loop(rows.count) as i:
            scales[i] = args.a_scales.at(rows.matrix, (rows.top + i) // (y.count * x.count)).load()


def _images(args: Arguments, matrix: Value | int = 0) -> "Images":
    a, pixel_bytes = args.a, args.channels * args.a.data.dtype.size
    return Images(a.at(matrix), args.images, args.height, args.width, pixel_bytes, *a.strides[1:4])


def _runs(args: Arguments, step: int) -> tuple[Value, Value, Value]:
    """The number of a window's runs in an image, their length, and whether tiles can read those."""
    y, x = axes_of(args)
    in_a_line, taps = _images(args).runs(x)
    count, length = y.size * in_a_line, taps * args.channels
    return count, length, (count <= _MOST_RUNS) & (length % step == 0)


def _gather(isa: Isa, args: Arguments, rows: Rows, buffer: Matrix, runs: Runs | None = None) -> None:
    fn, (y, x), padding = rows.top.fn, axes_of(args), args.get("padding")
    Gather(isa, in_place=runs is not None).call(
        fn,
        target=buffer,
        runs=runs,
        images=_images(args, rows.matrix),
        y=y,
        x=x,
        first=rows.top,
        count=rows.count,
        paddings=padding.at(rows.matrix) if padding else fn.text(""),
        paddings_stride=padding.strides[1] if padding else 0,
    )


def _pads_with_zero_point(inputs: Format) -> bool:
    return not (inputs.quantized or inputs.dtype.is_float)


def _is_one_line_of_pixels(args: Arguments) -> Value:
    y, x = axes_of(args)
    ones = (args.images, args.height, y.size, y.count, x.size, x.stride)
    is_line: Value = (y.before == 0) & (x.before == 0) & (x.count <= args.width)
    for number in ones:
        is_line &= number == 1
    return is_line


@dataclass(frozen=True)
class Images:
    """Their pixels are runs of bytes."""

    data: Pointer
    count: Value
    height: Value
    width: Value
    pixel_bytes: Value
    image_stride: Value
    y_stride: Value
    x_stride: Value

    def line(self, image: Value, y: Value) -> Pointer:
        return self.data.skip(image * self.image_stride + y * self.y_stride)

    def runs(self, x: Axis) -> tuple[Value, Value]:
        """The runs in a line of taps, and the taps in each. Those that are neighbours in memory are one."""
        are_neighbours = x.dilation * self.x_stride == self.pixel_bytes
        return select(are_neighbours, 1, x.size), select(are_neighbours, x.size, 1)

    @property
    def end(self) -> Value:
        """The address after the highest byte."""
        axes = ((self.count, self.image_stride), (self.height, self.y_stride), (self.width, self.x_stride))
        return self.data.address + self.pixel_bytes + sum(maximum((extent - 1) * stride, 0) for extent, stride in axes)


@dataclass(frozen=True)
class Gather(Subroutine):
    """Copies `count` windows from the `first` on. Taps outside an image are filled with its byte among `paddings`.

    Neighbouring windows are done together, a line of taps at a time. Stores are whole vectors, in rising order within a
    window, so each mends what the one before spoiled.

    With `in_place`, only lines of taps that reach the padding are copied, and `runs` is told where all of them are.
    """

    in_place: bool

    def emit(
        self,
        fn: Function,
        target: Matrix,
        runs: Runs | None,
        images: Images,
        y: Axis,
        x: Axis,
        first: Value,
        count: Value,
        paddings: Pointer,
        paddings_stride: Value,
    ) -> None:
        target = target.as_dense(u8)
        lanes, line_bytes = self.isa.lanes(u8), x.size * images.pixel_bytes
        inner = x.inside(images.width)
        last_safe_line = images.end - maximum((images.width - 1) * images.x_stride, 0) - images.pixel_bytes - lanes
        with fn.loop(first // x.count, ceil_div(first + count, x.count)) as number:
            image, top = divmod(number, y.count)
            start, stop = maximum(first - number * x.count, 0), minimum(first + count - number * x.count, x.count)
            padding = paddings.skip(image * paddings_stride).load().repeat(lanes)
            with fn.loop(y.size) as tap:
                row = y.start(top) + tap * y.dilation
                line = _Line(images, images.line(image, row), x, padding)
                places = target.from_corner(number * x.count - first, tap * line_bytes)
                is_inside = (row >= 0) & (row < images.height)
                is_safe = is_inside if self.in_place else is_inside & (line.data.address <= last_safe_line)
                low = clamp(inner[0], start, stop)
                high = select(is_safe, clamp(inner[1], low, stop), low)
                if runs and self.in_place:
                    line.note_runs(runs.from_row(number * x.count - first), tap, places, (start, low, high, stop))
                else:
                    line.copy_runs(places, low, high)
                with fn.branch(is_inside) as (inside, outside):
                    with inside, fn.loop(stop - start - (high - low)) as edge:
                        window = start + edge + select(start + edge < low, 0, high - low)
                        line.copy_taps(places.at(window), window)
                    with outside, fn.loop(0, line_bytes, lanes) as k, fn.loop(start, stop) as window:
                        places.at(window, k).store(padding)


@dataclass(frozen=True)
class _Line:
    """One line of an image's pixels."""

    images: Images
    data: Pointer
    x: Axis
    padding: Value

    @contextmanager
    def _runs(self, places: Matrix) -> Iterator[tuple[Value, Matrix, Matrix]]:
        """A loop over the runs. It gives each one's place in the image and in `places`, with a row for each window."""
        images, x = self.images, self.x
        count, taps = images.runs(x)
        with count.fn.loop(count) as run:
            corner = self.data.skip((run * x.dilation - x.before) * images.x_stride)
            source = Matrix.dense(corner, x.stride * images.x_stride)
            yield run, source, places.from_corner(0, run * taps * images.pixel_bytes)

    def copy_runs(self, places: Matrix, start: Value, stop: Value) -> None:
        """For windows inside it. Loads may pass a run's end."""
        fn, lanes, (_, taps) = start.fn, self.padding.lanes, self.images.runs(self.x)
        with self._runs(places) as (_, source, target), fn.loop(0, taps * self.images.pixel_bytes, lanes) as k:
            with fn.loop(start, stop) as window:
                target.at(window, k).store(source.at(window, k).load(lanes))

    def note_runs(self, runs: Runs, line: Value, places: Matrix, bounds: tuple[Value, Value, Value, Value]) -> None:
        """As that `line` of the windows. Those between the two inner bounds are inside it."""
        count, _ = self.images.runs(self.x)
        with self._runs(places) as (run, source, target):
            for (start, stop), rows in zip(pairwise(bounds), (target, source, target), strict=True):
                runs.note(line * count + run, start, stop, rows)

    def copy_taps(self, place: Pointer, window: Value) -> None:
        fn, images, lanes = window.fn, self.images, self.padding.lanes
        with fn.loop(self.x.size) as tap:
            column, target = self.x.start(window) + tap * self.x.dilation, place + tap * images.pixel_bytes
            with fn.branch((column >= 0) & (column < images.width)) as (inside, outside):
                with inside:
                    for k, count in fn.sweep(images.pixel_bytes, lanes):
                        (target + k).store(self.data.skip(column * images.x_stride + k).load(lanes, count))
                with outside, fn.loop(0, images.pixel_bytes, lanes) as k:
                    (target + k).store(self.padding)
