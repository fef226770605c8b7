"""Quantizing, and products and convolutions of codes. Their sums are exact, and they round ties to even."""

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import tilewright as tw
from tilewright.calls.arrays import element_of
from tilewright.dtypes import BYTES
from tilewright.onnx.nets import Step
from tilewright.onnx.operators.elementwise import widened, with_numbers
from tilewright.onnx.operators.table import Tensor, arange, operator, recorded_like
from tilewright.onnx.operators.windows import AutoPad, Ints, channels_first, channels_last, geometry, in_three_axes
from tilewright.ops import unlisted


def _spread(given: Tensor, x: Tensor, axis: int, block_size: int) -> Any:
    """Scales or zero points, so that they broadcast to `x`."""
    if block_size and given.ndim == x.ndim:
        blocks = arange(x.shape[axis]) // block_size
        return np.take(recorded_like(given, blocks), blocks, axis)
    if not given.ndim or given.shape == (1,):
        return given.reshape(())
    return given[(slice(None), *[None] * (x.ndim - 1 - normalize_axis_index(axis, x.ndim)))]


def _to_floats(step: Step) -> str | None:
    return None if step.outputs[0].dtype.kind in "iuV" else f"to {step.outputs[0].dtype}"


@operator(is_elementwise=True, refuses=_to_floats)
def QuantizeLinear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: int = 0,
    precision: Literal[0] = 0,
    result: Any,
) -> Tensor:
    zero = np.zeros((), result) if zero is None else zero
    scale, zero = (_spread(given, x, axis, block_size) for given in (scale, zero))
    ratios = widened(np.divide(*with_numbers(x.astype(scale.dtype, copy=False), scale)))
    return _rounded(ratios, zero, result)


def _rounded(x: Tensor, zero: Tensor, dtype: Any) -> Tensor:
    return unlisted.nearest_code(*with_numbers(x, zero), element_of(np.dtype(dtype), "the result"))


@operator(is_elementwise=True)
def DequantizeLinear(
    x: Tensor, scale: Tensor, zero: Tensor = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    values = x.astype(np.float32)
    if zero is not None and not (isinstance(zero, np.ndarray) and not zero.any()):
        values = np.subtract(*with_numbers(values, _spread(zero, x, axis, block_size).astype(np.float32)))
    return np.multiply(*with_numbers(values, widened(_spread(scale, x, axis, block_size))))


@operator()
def DynamicQuantizeLinear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (np.minimum(x.min(), 0), np.maximum(x.max(), 0)) if x.size else (x.sum(), x.sum())
    scale = np.where(high == low, 1, (high - low) / 255).astype(np.float32, copy=False)
    zero = np.rint(np.clip(-low / scale, 0, 255)).astype(np.uint8)
    return _rounded(x / scale, zero, np.uint8), scale, zero


def _zero_point(zero: Tensor, by_row: bool = False) -> Any:
    """A constant that is the same throughout becomes a number, and 0 costs nothing."""
    if isinstance(zero, np.ndarray) and zero.size and (zero == zero.flat[0]).all():
        return int(zero.flat[0])
    return zero[:, None] if by_row and zero is not None and zero.ndim == 1 else zero


def _multiplier(x_scale: Tensor, weight_scale: Tensor, y_scale: Tensor) -> Tensor:
    product = widened(x_scale) * widened(weight_scale)
    scale = product if y_scale is None else product / widened(y_scale)
    return scale.item() if isinstance(scale, np.ndarray | np.generic) and scale.size == 1 else scale


@operator(types=BYTES)
def MatMulInteger(a: Tensor, b: Any, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    return _integer_product(a, b, None, a_zero, b_zero)


@operator(types=BYTES)
def QLinearMatMul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Any,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor = None,
    y_zero: Tensor = None,
    bias: Tensor = None,
    *,
    result: Any,
) -> Tensor:
    """The rewrites also make it with a bias, and with a result in floats."""
    scale = _multiplier(a_scale[:, None] if a_scale.ndim == 1 else a_scale, b_scale, y_scale)
    return _integer_product(a, b, bias, a_zero, b_zero, scale=scale, out_zero=_zero_point(y_zero), out_dtype=result)


def _integer_product(a: Tensor, b: Any, bias: Tensor, a_zero: Tensor, b_zero: Tensor, **options: Any) -> Tensor:
    zeros = {"a_zero": _zero_point(a_zero, by_row=a.ndim > 1), "b_zero": _zero_point(b_zero)}
    if len(b.shape) == 1:
        return tw.integer_gemm(a, b[:, None], bias, **zeros, **options)[..., 0]
    return tw.integer_gemm(a, b, bias, **zeros, **options)


@operator(refuses=in_three_axes(1))
def ConvInteger(
    x: Tensor,
    weights: Any,
    x_zero: Tensor = None,
    weight_zero: Tensor = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
) -> Tensor:
    options = geometry(auto_pad, pads, strides, dilations)
    zeros = {"x_zero": _zero_point(x_zero), "filter_zero": _zero_point(weight_zero)}
    return channels_first(tw.nn.integer_conv(channels_last(x), weights, groups=group, **zeros, **options))


@operator(refuses=in_three_axes(3))
def QLinearConv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Any,
    weight_scale: Tensor,
    weight_zero: Tensor,
    y_scale: Tensor = None,
    y_zero: Tensor = None,
    bias: Tensor = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    result: Any,
) -> Tensor:
    """The rewrites also make it with a result in floats."""
    options = geometry(auto_pad, pads, strides, dilations)
    options |= {"x_zero": _zero_point(x_zero), "filter_zero": _zero_point(weight_zero), "out_zero": _zero_point(y_zero)}
    scale = _multiplier(x_scale, weight_scale, y_scale)
    y = tw.nn.integer_conv(channels_last(x), weights, bias, groups=group, scale=scale, out_dtype=result, **options)
    return channels_first(y)
