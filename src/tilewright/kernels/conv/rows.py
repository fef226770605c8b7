"""Windows as a product's source of rows. A row is one window: its taps in C order, each with all its channels.

They are gathered a few at a time, so the matrix of all windows never exists. Windows of one tap are read in place.
"""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, u8
from tilewright.formats import Format
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp, maximum, minimum, select
from tilewright.isa import Isa
from tilewright.kernels.conv.geometry import GEOMETRY, Axis, axes_of
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.band import spaced
from tilewright.kernels.gemm.lookahead import LINE_BYTES
from tilewright.kernels.gemm.sources import Rows, Source
from tilewright.kernels.staging import either
from tilewright.runtime import Arguments, In, Signature, Subroutine

_BUFFER_BYTES = 12 << 10  # enough short rows to repay a gather's start, and few enough to stay in L1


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
        fn, a, (y, x) = rows.top.fn, args.a, axes_of(args)
        is_gathered = ~_is_one_line_of_pixels(args)
        padding, pixel_bytes = args.get("padding"), args.channels * a.data.dtype.size
        with fn.when(is_gathered):
            Gather(isa).call(
                fn,
                target=buffer,
                images=Images(a.at(rows.matrix), args.images, args.height, args.width, pixel_bytes, *a.strides[1:4]),
                y=y,
                x=x,
                first=rows.top,
                count=rows.count,
                paddings=padding.at(rows.matrix) if padding else fn.text(""),
                paddings_stride=padding.strides[1] if padding else 0,
            )
        return either(is_gathered, buffer, Matrix.dense(a.at(rows.matrix, 0, 0, rows.top), a.strides[3]))

    def scales(self, args: Arguments, rows: Rows, block: Value, scales: Pointer) -> None:
        y, x = axes_of(args)
        with rows.top.fn.loop(rows.count) as i:
            scales[i] = args.a_scales.at(rows.matrix, (rows.top + i) // (y.count * x.count)).load()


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
    """

    def emit(
        self,
        fn: Function,
        target: Matrix,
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
                with fn.branch((row >= 0) & (row < images.height)) as (inside, outside):
                    with inside:
                        low = clamp(inner[0], start, stop)
                        high = select(line.data.address <= last_safe_line, clamp(inner[1], low, stop), low)
                        line.copy_runs(places, low, high)
                        with fn.loop(stop - start - (high - low)) as edge:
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

    def copy_runs(self, places: Matrix, start: Value, stop: Value) -> None:
        """For windows inside it. Taps that are neighbours in memory are one run, and loads may pass its end."""
        fn, images, x = start.fn, self.images, self.x
        are_neighbours = x.dilation * images.x_stride == images.pixel_bytes
        run_bytes = select(are_neighbours, x.size, 1) * images.pixel_bytes
        with fn.loop(select(are_neighbours, 1, x.size)) as run, fn.loop(0, run_bytes, self.padding.lanes) as k:
            corner = self.data.skip((run * x.dilation - x.before) * images.x_stride + k)
            source, target = (
                Matrix.dense(corner, x.stride * images.x_stride),
                places.from_corner(0, run * run_bytes + k),
            )
            with fn.loop(start, stop) as window:
                target.at(window).store(source.at(window).load(self.padding.lanes))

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
