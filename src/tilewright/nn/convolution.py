"""`conv` and `integer_conv`: their arguments' checks, and which product each kind of filter takes."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tilewright.calls import ARRAY, OPERAND, OUTPUT, Trace, View, optional
from tilewright.calls.arrays import element_type
from tilewright.dtypes import BYTES, FLOATS, DType, f32, i8, i32
from tilewright.kernels.conv.images import code_type
from tilewright.kernels.conv.placements import Sliding
from tilewright.kernels.gemm import Epilogue
from tilewright.nn.depthwise import depthwise_sums, integer_depthwise_sums
from tilewright.nn.filters import FilterView, scales_each_window
from tilewright.nn.floats import float_type
from tilewright.nn.strips import results_by_strip, strips
from tilewright.nn.window_products import EncodedImages, Images, window_sums
from tilewright.nn.windows import Axis, result_shape, windows_on
from tilewright.ops import terms
from tilewright.ops.elementwise import activate, apply
from tilewright.ops.evaluation import as_term, evaluate, term_operation
from tilewright.ops.options import common_float
from tilewright.ops.products import ADDEND, addend
from tilewright.ops.recipes import plain_recipe, quantized_recipe
from tilewright.ops.terms import Term, astype
from tilewright.ops.zero_points import (
    ZERO_POINT,
    centered,
    column_sums,
    integer_bias,
    requantized,
    require_exact,
    zero_point,
)


def conv(
    x: Any,
    filter: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    activation: str | tuple[float, float] | None = None,
    residual: Any = None,
    out: Any = None,
) -> Any:
    """`activation(sums + bias) + residual`, for the sums of PyTorch's `conv1d` or `conv2d` on channels-last `x`.

    `filter` is from `pack_filter`, or is a plain array of weights with that many `groups`.
    """
    return _conv(x, filter, bias, stride, padding, dilation, groups, activation, residual, out)


def integer_conv(
    x: Any,
    filter: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    x_zero: Any = None,
    filter_zero: Any = None,
    scale: Any = None,
    activation: str | tuple[float, float] | None = None,
    out_zero: Any = None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """`conv` of `x - x_zero` and `filter - filter_zero`, for int8 or uint8. The rest is as in `integer_gemm`."""
    options = (stride, padding, dilation, groups, x_zero, filter_zero, scale, activation, out_zero)
    return _integer_conv(x, filter, bias, *options, out_dtype, out)


def conv_term(
    trace: Trace,
    x: View,
    filter: Any,
    bias: View | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    activation: Any,
    residual: View | None,
    out: View | None = None,
) -> Term:
    filter = FilterView.of(filter, groups)
    axes = _windows(x, filter, stride, padding, dilation)
    return finished(float_sums(trace, x, filter, axes), x, filter, bias, activation, residual, out)


def finished(
    y: Term, x: View, filter: FilterView, bias: View | None, activation: Any, residual: View | None, out: View | None
) -> Term:
    """`activation(y + bias) + residual`, in the type of the result."""
    if bias is not None:
        y = apply("add", y, addend(bias, "bias", y.shape))
    y = activate(y, activation)
    if residual is not None:
        y = apply("add", y, addend(residual, "residual", y.shape))
    return astype(y, float_type(out, "out") if out else common_float(float_type(x, "x"), filter.format.dtype))


def float_sums(trace: Trace, x: View, filter: FilterView, axes: Sequence[Axis]) -> Term:
    x_type, format, (k, _) = float_type(x, "x"), filter.format, filter.matrix_shape
    if filter.is_depthwise:
        return depthwise_sums(trace, x, filter, Sliding, axes)
    if filter.scales:
        require_exact(k)
        encoded = EncodedImages.of(trace, x, rotated=False)
        by_image = (slice(None), *[None] * (x.ndim - 1))
        factors = evaluate(trace, apply("multiply", encoded.scales[by_image], filter.scales))
        assert encoded.zero_points
        codes = code_type(trace.isa, rotated=False)
        sums = _integer_sums(trace, encoded, codes, filter, axes, None, encoded.zero_points[by_image])
        return apply("multiply", astype(sums, f32), factors)
    images = Images(x)
    if not format.quantized:
        recipe = plain_recipe(trace.isa, x_type, element_type(format.dtype.numpy, "the filter of conv", FLOATS))
    elif scales_each_window(filter.window):
        recipe = quantized_recipe(trace.isa, x_type, format, k)
    else:
        recipe, images = quantized_recipe(trace.isa, i8, format, k), EncodedImages.of(trace, x, rotated=True)
    return window_sums(trace, recipe, images, axes, filter.laid_out(trace, recipe.layout), filter.shape[0])


def integer_conv_term(
    trace: Trace,
    x: View,
    filter: Any,
    bias: View | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    x_zero: Any,
    filter_zero: Any,
    scale: View | None,
    activation: Any,
    out_zero: Any,
    out_dtype: Any = None,
    out: View | None = None,
) -> Term:
    filter = FilterView.of(filter, groups)
    axes = _windows(x, filter, stride, padding, dilation)
    if filter.scales or filter.format.quantized:
        raise TypeError("the filter has scales of its own; integer_conv takes one that is plain int8 or uint8")
    x_type, filter_type = element_type(x.dtype, "x", BYTES), element_type(filter.format.dtype.numpy, "filter", BYTES)
    require_exact(filter.matrix_shape[0])
    x_zero = zero_point(trace, x_zero, "x_zero", x_type, (1,))
    padding = x_zero or trace.constant(np.zeros((), x_type.numpy))
    filter_zero = zero_point(trace, filter_zero, "filter_zero", filter_type, filter.shape[:1])
    bias = integer_bias(bias, result_shape(x, axes, filter.shape[0]))

    if filter.is_depthwise:
        sums = integer_depthwise_sums(trace, x, padding, x_zero, filter, filter_zero, bias, axes)
        return requantized(trace, sums, scale, activation, out_zero, out, out_dtype)
    images = Images(x, padding.broadcast_to(x.shape[:1]))
    if filter_zero is None:
        sums = _integer_sums(trace, images, x_type, filter, axes, bias, x_zero)
    else:
        sums = _less_filter_zero(trace, images, x_type, filter, axes, bias, x_zero, filter_zero)
    return requantized(trace, sums, scale, activation, out_zero, out, out_dtype)


def _less_filter_zero(
    trace: Trace,
    images: Images,
    x_type: DType,
    filter: FilterView,
    axes: Sequence[Axis],
    bias: View | None,
    x_zero: View | None,
    filter_zero: View,
) -> Term:
    """It is multiplied by each window's total, which is a product with ones. Those are made a strip at a time."""
    x, shape = images.x, result_shape(images.x, axes, filter.shape[0])
    window = (1 if filter.groups == 1 else filter.shape[0], *filter.shape[1:])
    ones = FilterView(window, filter.groups, trace.constant(np.ones((), filter_zero.dtype)).broadcast_to(window))
    others = [a for a in (filter.weights, bias, x_zero, filter_zero) if isinstance(a, View)]

    def launch(epilogue: Epilogue, arrays: Mapping[str, View], numbers: Mapping[str, Any]) -> None:
        parts = strips(x, axes, prod(shape[:-1]) * window[0] * i32.size)
        for strip, views in results_by_strip(trace, x, parts, arrays, others):
            some = Images(x[strip.pixels], images.zero_points and images.zero_points[strip.images])
            start = bias and strip.share(bias.with_axes(x.ndim))
            sums = _integer_sums(trace, some, x_type, filter, strip.axes, start, x_zero)
            totals = partial(evaluate, trace, _integer_sums(trace, some, x_type, ones, strip.axes, None, x_zero))
            evaluate(trace, as_term(epilogue, centered(trace, sums, filter_zero, totals), views, numbers), views["out"])

    return terms.sums(i32, shape, launch)


def _integer_sums(
    trace: Trace,
    images: Images,
    x_type: DType,
    filter: FilterView,
    axes: Sequence[Axis],
    bias: View | None,
    zero: View | None,
) -> Term:
    """Of the codes less their zero point."""
    recipe = plain_recipe(trace.isa, x_type, filter.format.dtype)
    packed = filter.laid_out(trace, recipe.layout)
    sums = window_sums(trace, recipe, images, axes, packed, filter.shape[0])

    def totals() -> View:
        return column_sums(trace, recipe.layout, packed, *filter.matrix_shape).reshape(filter.shape[:1])

    return centered(trace, sums, zero, totals, bias)


def _windows(x: View, filter: FilterView, stride: Any, padding: Any, dilation: Any) -> list[Axis]:
    axes = windows_on(x, filter.window, stride, padding, dilation)
    filter.require_channels(x)
    return axes


_conv = term_operation(conv_term, x=ARRAY, filter=OPERAND, bias=ADDEND, residual=ADDEND, out=OUTPUT)
_integer_conv = term_operation(
    integer_conv_term,
    x=ARRAY,
    filter=OPERAND,
    bias=optional(ARRAY),
    x_zero=ZERO_POINT,
    filter_zero=ZERO_POINT,
    scale=ADDEND,
    out_zero=ZERO_POINT,
    out=OUTPUT,
)
