"""Lists the launches of a dense or grouped convolution: a product whose rows are windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from tilewright.calls import Trace, View
from tilewright.dtypes import DType, f32, i32
from tilewright.kernels.conv.images import Bound, EncodeImages, ImageFactors, code_type
from tilewright.kernels.conv.rows import WindowRows
from tilewright.kernels.gemm import Epilogue, Gemm, Recipe
from tilewright.nn.floats import float_type
from tilewright.nn.strips import Strip, copied_bytes, results_by_strip, strips
from tilewright.nn.windows import Axis, by_group, geometry, in_two_axes, result_shape
from tilewright.ops import terms
from tilewright.ops.selftest import vouch_for
from tilewright.ops.terms import Term


@dataclass(frozen=True)
class Images:
    """Pixels that are multiplied as they are. Plain integers are padded with each image's zero point."""

    x: View
    zero_points: View | None = None

    @property
    def staged_bytes(self) -> int:
        """In all the copies that are made of them."""
        return copied_bytes(self.x)

    def arguments(self, trace: Trace, strip: Strip[Axis]) -> dict[str, View]:
        """The source's: `a`, and whatever it has for each image."""
        pixels = self.x[strip.pixels]
        arguments = {"a": pixels if pixels.has_dense_rows else trace.dense_copy(pixels)}
        return arguments | ({"padding": self.zero_points[strip.images]} if self.zero_points else {})


@dataclass(frozen=True, kw_only=True)
class EncodedImages(Images):
    """Floats that become codes a strip at a time. Their range is measured first, over each whole image."""

    rotated: bool
    bounds: View
    scales: View

    @classmethod
    def of(cls, trace: Trace, x: View, rotated: bool) -> Self:
        bounds = trace.dense_copy(trace.constant(np.zeros((), np.int32)).broadcast_to((x.shape[0], 2)))
        pixels = [Axis(count=extent) for extent in x.shape[1:-1]]
        for strip in strips(x, pixels, copied_bytes(x)):
            kernel = Bound(trace.isa, float_type(x, "x"), rotated)
            trace.launch(kernel, x=_in_lines(trace, x[strip.pixels]), bounds=bounds[strip.images])
        scales = trace.temporary(x.shape[:1], f32)
        zero_points = trace.temporary(x.shape[:1], code_type(trace.isa, rotated))
        trace.launch(ImageFactors(trace.isa, rotated), bounds=bounds, scales=scales, zero_points=zero_points)
        return cls(x, zero_points, rotated=rotated, bounds=bounds, scales=scales)

    @property
    def staged_bytes(self) -> int:
        return super().staged_bytes + self.x.size

    def arguments(self, trace: Trace, strip: Strip[Axis]) -> dict[str, View]:
        assert self.zero_points
        pixels = self.x[strip.pixels]
        lines = _in_lines(trace, pixels)
        codes = trace.temporary(pixels.shape, self.zero_points.dtype)
        kernel = EncodeImages(trace.isa, float_type(pixels, "x"), self.rotated)
        trace.launch(kernel, x=lines, bounds=self.bounds[strip.images], codes=codes.reshape(lines.shape))
        name, by_image = ("a_scales", self.scales) if self.rotated else ("padding", self.zero_points)
        return {"a": codes, name: by_image[strip.images]}


def _in_lines(trace: Trace, x: View) -> View:
    """Four axes, the last of which holds a whole image if the strides allow that."""
    x = in_two_axes(x if x.has_dense_rows else trace.dense_copy(x))
    whole = x.reshaped_in_place((x.shape[0], 1, 1, prod(x.shape[1:])))
    return whole if whole and whole.has_dense_rows else x


def window_sums(trace: Trace, recipe: Recipe, images: Images, axes: Sequence[Axis], packed: View, outputs: int) -> Term:
    """`packed` has the weights of each group. Whatever is done to the result becomes the product's epilogue."""
    shape = result_shape(images.x, axes, outputs)
    dtype: DType = f32 if recipe.result is f32 else i32

    def launch(epilogue: Epilogue, arrays: Mapping[str, View], numbers: Mapping[str, Any]) -> None:
        for dot in recipe.dots:
            vouch_for(trace.isa, dot)
        kernel = Gemm(trace.isa, recipe, epilogue, WindowRows())
        copied = sum(_uneven_bytes(x.broadcast_to(shape)) for x in arrays.values())
        parts = strips(images.x, axes, images.staged_bytes + copied)
        for strip, by_window in results_by_strip(trace, images.x, parts, arrays):
            by_window = {name: x.broadcast_to(by_window["out"].shape) for name, x in by_window.items()}
            _launch(trace, kernel, images.arguments(trace, strip), strip.axes, packed, by_window, numbers)

    return terms.sums(dtype, shape, launch)


def _uneven_bytes(x: View) -> int:
    """The product needs a copy of an array whose pixels are not evenly spaced in each image."""
    return 0 if x.reshaped_in_place((x.shape[0], prod(x.shape[1:-1]), x.shape[-1])) else x.size * x.itemsize


def _launch(
    trace: Trace,
    kernel: Gemm,
    source: dict[str, View],
    axes: Sequence[Axis],
    packed: View,
    by_window: dict[str, View],
    numbers: Mapping[str, Any],
) -> None:
    """All the images are one tall matrix if the strides allow that. Otherwise they are a batch, as groups are."""
    out, groups = by_window["out"], packed.shape[0]
    batch, windows = out.shape[0], prod(out.shape[1:-1])
    is_tall = all(x.reshaped_in_place((batch * windows, x.shape[-1])) for x in by_window.values())
    matrices, images = (1, batch) if is_tall else (batch, 1)
    rows = (matrices, images * windows, out.shape[-1])
    target = out if out.reshaped_in_place(rows) else trace.temporary(out.shape, out.dtype)
    by_row = {name: by_group(x.reshape(rows), groups) for name, x in (by_window | {"out": target}).items()}

    a = in_two_axes(source.pop("a"))
    a = a[None] if is_tall else a[:, None]
    are_pixels = all(axis.size == axis.stride == 1 for axis in axes) and a.shape[2:4] == in_two_axes(out).shape[1:3]
    if is_tall and are_pixels and images > 0:
        a, axes = _as_one_line(a, axes)
    by_image = {name: x.reshape((matrices, 1, images)) for name, x in source.items()}
    if a.shape[1] != images:  # calibrated integers then have one padding, which is never used
        by_image = {name: x[..., :1] for name, x in by_image.items()}
    trace.launch(kernel, a=by_group(a, groups), b=packed, **by_image, **by_row, **geometry(axes), **numbers)
    if target is not out:
        trace.copy(out, target)


def _as_one_line(a: View, axes: Sequence[Axis]) -> tuple[View, Sequence[Axis]]:
    """Windows that are the pixels themselves are then read in place."""
    pixels = prod(a.shape[:-1])
    line = a.reshaped_in_place((1, 1, 1, pixels, a.shape[-1]))
    return (line, [Axis(count=pixels)]) if line else (a, axes)
