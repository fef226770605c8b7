"""Windows as a product's source of rows. A row is one window: its taps in C order, each with all its channels.

They are gathered a band at a time, so the matrix of all windows never exists. Windows of one tap are read in place.
"""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, u8
from tilewright.formats import Format
from tilewright.ir import Function, Pointer, Value, Var, maximum, select
from tilewright.isa import Isa
from tilewright.kernels.conv.geometry import GEOMETRY, Axis, axes_of
from tilewright.kernels.copy import Matrix
from tilewright.kernels.gemm.sources import Rows, Source
from tilewright.kernels.staging import either
from tilewright.runtime import Arguments, In, Signature, Subroutine


@dataclass(frozen=True)
class WindowRows(Source):
    """Those of several images, one after another. Codes have a scale for each image, and plain integers a padding."""

    name = "windows"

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
        return select(_is_one_line_of_pixels(args), 0, band_rows)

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

    def at(self, image: Value, y: Value, x: Value) -> Pointer:
        return self.data.skip(image * self.image_stride + y * self.y_stride + x * self.x_stride)

    def reach(self, images: Value | int, y: Value, x: Value) -> Value:
        """From a pixel to the end of the highest in memory, among those up to so much further along each axis."""
        steps = (images * self.image_stride, y * self.y_stride, x * self.x_stride)
        return self.pixel_bytes + sum(maximum(step, 0) for step in steps)


@dataclass(frozen=True)
class Gather(Subroutine):
    """Copies `count` windows from the `first` on. Taps outside an image are filled with its byte among `paddings`.

    Stores are whole vectors in rising order, so each mends what the one before spoiled. The last may pass its row.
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
        end = images.data.address + images.reach(images.count - 1, images.height - 1, images.width - 1)
        last_corner = end - images.reach(0, y.reach, x.reach) - self.isa.lanes(u8)  # from which whole vectors are safe
        image, top, left = map(Var, (*divmod(first // x.count, y.count), first % x.count))
        with fn.loop(count) as i:
            row, column = y.start(top.value), x.start(left.value)
            corner = images.at(image.value, row, column)
            is_inside = (row >= 0) & (row + y.reach < images.height) & (column >= 0) & (column + x.reach < images.width)
            with fn.branch(is_inside & (corner.address <= last_corner)) as (inside, at_edge):
                with inside:
                    self._copy_runs(target.at(i), corner, images, y, x)
                with at_edge:
                    padding = paddings.skip(image.value * paddings_stride).load()
                    self._copy_taps(target.at(i), corner, images, (y, row), (x, column), padding)
            ends_line = left.value + 1 == x.count
            ends_image = ends_line & (top.value + 1 == y.count)
            left.value = select(ends_line, 0, left.value + 1)
            top.value = select(ends_image, 0, top.value + select(ends_line, 1, 0))
            image.value += select(ends_image, 1, 0)

    def _copy_runs(self, target: Pointer, corner: Pointer, images: Images, y: Axis, x: Axis) -> None:
        """Taps that are neighbours in memory are one run."""
        fn, lanes = target.fn, self.isa.lanes(u8)
        y_step, x_step = y.dilation * images.y_stride, x.dilation * images.x_stride
        line_bytes = x.size * images.pixel_bytes
        are_neighbours = x_step == images.pixel_bytes
        run_bytes = select(are_neighbours, line_bytes, images.pixel_bytes)
        with fn.branch(are_neighbours & (line_bytes <= lanes)) as (short, long):
            with short, fn.loop(y.size) as i:
                target.skip(i * line_bytes).store(corner.skip(i * y_step).load(lanes))
            with long, fn.loop(y.size) as i, fn.loop(select(are_neighbours, 1, x.size)) as j:
                run, place = corner.skip(i * y_step + j * x_step), target.skip(i * line_bytes + j * run_bytes)
                with fn.loop(0, run_bytes, lanes) as k:
                    (place + k).store((run + k).load(lanes))

    def _copy_taps(
        self,
        target: Pointer,
        corner: Pointer,
        images: Images,
        along_y: tuple[Axis, Value],
        along_x: tuple[Axis, Value],
        padding: Value,
    ) -> None:
        fn, lanes = target.fn, self.isa.lanes(u8)
        (y, row), (x, column) = along_y, along_x
        with fn.loop(y.size) as i, fn.loop(x.size) as j:
            down, across = i * y.dilation, j * x.dilation
            place = target.skip((i * x.size + j) * images.pixel_bytes)
            exists = (row + down >= 0) & (row + down < images.height)
            exists &= (column + across >= 0) & (column + across < images.width)
            with fn.branch(exists) as (pixel, outside):
                with pixel:
                    source = corner.skip(down * images.y_stride + across * images.x_stride)
                    for k, count in fn.sweep(images.pixel_bytes, lanes):
                        (place + k).store((source + k).load(lanes, count))
                with outside, fn.loop(0, images.pixel_bytes, lanes) as k:
                    (place + k).store(padding.repeat(lanes))
