"""Depthwise convolution, pooling and resizing. Each meets a window's taps in C order."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import product
from math import ceil, floor

import numpy as np

from tilewright.dtypes import Array
from tilewright.reference.floats import fma

Geometry = Sequence[tuple[int, int, int, int]]  # for each axis: stride, dilation, and the padding before and after

_HALF = Fraction(1, 2)
_ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda place: ceil(place - _HALF),
    "round_prefer_ceil": lambda place: floor(place + _HALF),
}


def windows(x: Array, window: Sequence[int], geometry: Geometry, padding: float = 0) -> Array:
    """(batch, *places, taps, channels), with each window's taps in C order."""
    padded = np.pad(x, [(0, 0), *(axis[2:] for axis in geometry), (0, 0)], constant_values=padding)
    taps = []
    for tap in product(*map(range, window)):
        index = [slice(None)]
        for place, size, extent, (stride, dilation, _, _) in zip(tap, window, padded.shape[1:], geometry, strict=False):
            index.append(slice(place * dilation, extent - (size - 1 - place) * dilation, stride))
        taps.append(padded[tuple(index)])
    return np.stack(taps, axis=-2)


def depthwise_conv(x: Array, weight: Array, geometry: Geometry) -> Array:
    """In float32, by fused multiply-adds. The weights are (outputs, 1, *window)."""
    x = np.repeat(x.astype(np.float32), len(weight) // x.shape[-1], axis=-1)
    pixels = windows(x, weight.shape[2:], geometry)
    sums = np.zeros_like(pixels[..., 0, :])
    for tap, weights in enumerate(weight.reshape(len(weight), -1).T):
        sums = fma(pixels[..., tap, :], weights, sums)
    return sums


def _to_last_window(x: Array, window: Sequence[int], geometry: Geometry, ceil_mode: bool) -> Geometry:
    """With `ceil_mode`, what is left over gets one more window, if that starts before the image ends."""
    longer = []
    for extent, size, (stride, dilation, before, after) in zip(x.shape[1:], window, geometry, strict=False):
        room = before + extent + after - (size - 1) * dilation - 1
        last = (ceil if ceil_mode else floor)(Fraction(room, stride)) * stride
        last -= stride if last >= before + extent else 0
        longer.append((stride, dilation, before, max(after + last - room, 0)))
    return longer


def max_pool(x: Array, window: Sequence[int], geometry: Geometry, ceil_mode: bool = False) -> Array:
    least = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    pixels = windows(x.astype(np.float32), window, _to_last_window(x, window, geometry, ceil_mode), least)
    return np.asarray(pixels.max(-2), x.dtype)


@np.errstate(all="ignore")
def avg_pool(
    x: Array, window: Sequence[int], geometry: Geometry, ceil_mode: bool = False, count_padding: bool = True
) -> Array:
    """In float32. What a last window has beyond the padding never counts."""
    longer = _to_last_window(x, window, geometry, ceil_mode)
    pixels = windows(x.astype(np.float32), window, longer)
    counted = np.pad(
        np.ones(x.shape, bool), [(0, 0), *(a[2:] for a in geometry), (0, 0)], constant_values=count_padding
    )
    beyond = [(*a[:2], 0, max(b[3] - a[3], 0)) for a, b in zip(geometry, longer, strict=True)]
    counts = windows(counted, window, beyond).sum(-2, np.float32)[tuple(map(slice, pixels.shape[:-2]))]
    return np.asarray(sum(np.moveaxis(pixels, -2, 0), np.float32(0)) / counts)


def resize(
    x: Array,
    scales: Sequence[Fraction],
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_ceil",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> Array:
    """With a scale for each axis of space. Interpolation is in float64."""
    for axis, scale in enumerate(scales, 1):
        old = x.shape[axis]
        places = [_place(index, old, scale, coordinates) for index in range(floor(old * scale))]
        if mode == "nearest":
            x = x.take(list(map(_ROUNDINGS[rounding], places)), axis, mode="clip")
            continue
        shrinking = min(scale, Fraction(1)) if antialias else Fraction(1)
        margin = 0 if exclude_outside else ceil(2 / shrinking) + 1
        pixels = np.arange(-margin, old + margin)
        distances = abs(pixels - np.array(places, float)[:, None]) * float(shrinking)
        weights = np.maximum(1 - distances, 0) if mode == "linear" else _cubic(distances, cubic_a)
        sums = np.tensordot(
            weights / weights.sum(1, keepdims=True), x.take(pixels, axis, mode="clip").astype(float), (1, axis)
        )
        x = np.moveaxis(sums, 0, axis)
    return x


def _place(index: int, old: int, scale: Fraction, coordinates: str) -> Fraction:
    new, half_pixel = floor(old * scale), (index + _HALF) / scale - _HALF
    return {
        "half_pixel": half_pixel,
        "half_pixel_symmetric": half_pixel + (old - new / scale) / 2,
        "pytorch_half_pixel": half_pixel * (new > 1),
        "align_corners": Fraction(index * (old - 1), max(new - 1, 1)),
        "asymmetric": index / scale,
        "tf_half_pixel_for_nn": half_pixel + _HALF,
    }[coordinates]


def _cubic(d: Array, a: float) -> Array:
    return np.select([d < 1, d < 2], [np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d)])
