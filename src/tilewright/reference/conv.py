"""Convolution over channels-last images, as a product whose rows are windows."""

from collections.abc import Callable

import numpy as np

from tilewright.dtypes import Array
from tilewright.reference.floats import fma
from tilewright.reference.products import float_matmul, integer_matmul, quantized_matmul
from tilewright.reference.quantization import quantize
from tilewright.reference.rotation import rotate
from tilewright.reference.walks import Geometry, depthwise_conv, windows


def _by_group(x: Array, weight: Array, geometry: Geometry) -> tuple[Array, Array]:
    """Each group's rows, (groups, batch, *places, K), and its matrix, (groups, K, N)."""
    outputs, channels, *window = weight.shape
    groups, k = x.shape[-1] // channels, weight[0].size
    taps = windows(x, window, geometry)
    rows = np.moveaxis(taps.reshape(*taps.shape[:-1], groups, channels), -2, 0).reshape(groups, *taps.shape[:-2], k)
    return rows, np.moveaxis(weight, 1, -1).reshape(groups, outputs // groups, k).swapaxes(1, 2)


def float_conv(x: Array, weight: Array, geometry: Geometry) -> Array:
    """In float64. The weights are (outputs, inputs / groups, *window)."""
    return np.concatenate(list(map(float_matmul, *_by_group(x, weight, geometry))), axis=-1)


def integer_conv(x: Array, weight: Array, geometry: Geometry) -> Array:
    """In int64, for operands whose zero points have been subtracted."""
    return np.concatenate(list(map(integer_matmul, *_by_group(x, weight, geometry))), axis=-1)


def quantized_conv(x: Array, weight: Array, geometry: Geometry) -> Array:
    """With `bits=8`, for floats. Weights have a scale for each output, and `x` one for each image or window."""
    outputs, channels, *window = weight.shape
    if channels == 1 < x.shape[-1]:
        return depthwise_conv(x, weight, geometry)
    is_by_window = len(window) == 1 or weight[0, 0].size == 1
    is_rotated = is_by_window or channels % 64 == 0
    columns = np.moveaxis(weight, 1, -1).reshape(outputs, -1)
    codes, scales = quantize(rotate(columns) if is_rotated else columns, "row")
    codes, scales = np.moveaxis(codes.reshape(outputs, *window, channels), -1, 1), scales[:, 0]
    if is_by_window:
        rows, matrices = _by_group(x, codes, geometry)
        groups = zip(rows, matrices, scales.reshape(len(rows), -1), strict=True)
        return np.concatenate([quantized_matmul(*quantize(rotate(a), "row"), *b) for a, *b in groups], axis=-1)
    flat = (rotate(x) if is_rotated else x).reshape(len(x), np.prod(x.shape[1:]))
    x_codes, x_scales = quantize(flat, "row") if is_rotated else _centered_codes(flat)
    sums = integer_conv(x_codes.reshape(x.shape), codes, geometry).astype(np.float32)
    x_scales = x_scales.reshape(-1, *[1] * (x.ndim - 1))
    result: Array = sums * x_scales * scales if is_rotated else sums * (x_scales * scales)
    return result


@np.errstate(all="ignore")
def _centered_codes(x: Array) -> tuple[Array, Array]:
    """Each row's codes less their zero point, and its scale. The 256 codes span the row's range, and 0."""

    def rounded(values: Array) -> Array:
        exact = np.where(usable, values * (reach / half), 0).astype(np.float64)
        return np.asarray(np.sign(exact) * np.floor(np.abs(exact) + 0.5), np.int64)

    x, reach = x.astype(np.float32), np.float32(127.5)
    below, above = -x.min(1, keepdims=True, initial=0), x.max(1, keepdims=True, initial=0)
    half = below * np.float32(0.5) + above * np.float32(0.5)
    usable = np.isfinite(half) & (half >= 2.0**-120)
    scales = np.where(usable, half / reach, np.where(np.isfinite(half), 0, np.nan)).astype(np.float32)
    return np.minimum(rounded(x), 255 - rounded(below)), scales


def conv_transpose(
    x: Array,
    weight: Array,
    geometry: Geometry,
    groups: int = 1,
    conv: Callable[[Array, Array, Geometry], Array] = float_conv,
) -> Array:
    """The sums of what a pointwise `conv` gives for each tap, in C order.

    The weights are (inputs, outputs / groups, *window). Padding is cut from the result, or if negative added to it.
    """
    inputs, width, *window = weight.shape
    by_output = weight.reshape(groups, inputs // groups, width, *window).swapaxes(1, 2)
    by_output = by_output.reshape(groups * width, inputs // groups, *window)
    axes = list(zip(x.shape[1:-1], window, geometry, strict=True))
    places = [
        np.arange((n - 1) * s + (size - 1) * d + 1 - before - after) + before for n, size, (s, d, before, after) in axes
    ]
    sums = np.zeros((len(x), *map(len, places), groups * width), np.float32)
    for tap in np.ndindex(*window):
        pixels, exists = x, np.ones(sums.shape, bool)
        for axis, (place, number, (extent, _, (stride, dilation, _, _))) in enumerate(
            zip(places, tap, axes, strict=True), 1
        ):
            pixel, rest = divmod(place - number * dilation, stride)
            pixels = pixels.take(pixel, axis, mode="clip")
            exists &= ((rest == 0) & (pixel >= 0) & (pixel < extent)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        weights = by_output[:, :, *(slice(number, number + 1) for number in tap)]
        if conv is quantized_conv and inputs == groups > 1:
            added = fma(np.repeat(pixels, width, axis=-1), weights.ravel(), sums)
        else:
            added = sums + conv(pixels, weights, [(1, 1, 0, 0)] * len(window))
        sums = np.where(exists, added, sums)
    return sums


def requantize(sums: Array, scale: Array | float, zero_point: Array | int, dtype: type[np.integer]) -> Array:
    """As ONNX's `QuantizeLinear`: ties go to even, then the zero point is added, and the result saturates."""
    codes = np.rint(sums.astype(np.float32) * np.float32(scale)) + np.float32(zero_point)
    return np.asarray(np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
