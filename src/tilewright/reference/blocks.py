"""Quantization in blocks along the last axis, each with a scale of its own and perhaps an offset."""

import numpy as np

from tilewright.dtypes import Array
from tilewright.reference.quantization import quantize
from tilewright.reference.rotation import unrotate

# The grids that the 4-bit search tries, as (gain, shift): a block that is scaled to [-1, 1] gets the codes nearest to
# `value * gain + shift`. Without offsets its extreme is at +1, and gets the long side of the codes, down to -8.
_PLAIN_GRIDS = [(gain, 0.0) for gain in (-8.0, -7.0, -7.25, -7.5, -7.75, -8.25, -8.5, -8.75, -9.0)]
_OFFSET_GRIDS = [(gain, shift) for gain in (7.5, 7.25, 7.75, 8.0) for shift in (-0.5, -0.75, -0.25)]
_TINY = 2.0**-120


def quantize_blocks(x: Array, block: int, *, bits: int = 8, offsets: bool = False) -> tuple[Array, Array, Array | None]:
    """Codes, and each block's scale and offset, with `x` close to `codes * scales + offsets`."""
    x = x.astype(np.float32)
    shape = (*x.shape[:-1], -(-x.shape[-1] // block))
    codes = np.empty(x.shape, np.int8)
    scales = np.empty(shape, np.float32)
    centers = np.empty(shape, np.float32)
    fit = _fit_bytes if bits == 8 else _fit_nibbles
    for index in range(shape[-1]):
        values = np.s_[..., index * block : (index + 1) * block]
        place = np.s_[..., index : index + 1]
        codes[values], scales[place], centers[place] = fit(x[values], offsets)
    return codes, scales, centers if offsets else None


@np.errstate(all="ignore")
def dequantize_blocks(codes: Array, scales: Array, offsets: Array | None, block: int) -> Array:
    """`codes * scales + offsets` in float32, which rounds twice."""
    owner = np.arange(codes.shape[-1]) // block
    values = codes.astype(np.float32) * scales[..., owner]
    return np.asarray(values if offsets is None else values + offsets[..., owner])


@np.errstate(all="ignore")
def look_up(
    ids: Array,
    codes: Array,
    scales: Array,
    offsets: Array | None = None,
    *,
    block: int | None = None,
    rotated: bool = False,
    input_scales: Array | None = None,
) -> Array:
    """Rows of a table that is quantized by row, with its rotation and its input scales undone."""
    rows = dequantize_blocks(codes, scales, offsets, block or max(codes.shape[-1], 1))[ids]
    if rotated:
        rows = unrotate(rows)
    return np.asarray(rows if input_scales is None else rows * input_scales)


def _middle(x: Array) -> Array:
    """Halfway between the least and the greatest value, or 0 if any is not finite."""
    middle = x.min(-1, keepdims=True) * np.float32(0.5) + x.max(-1, keepdims=True) * np.float32(0.5)
    return np.where(np.isfinite(middle), middle + np.float32(0), np.float32(0))  # adding 0 turns -0 into 0


@np.errstate(all="ignore")
def _fit_bytes(x: Array, offsets: bool) -> tuple[Array, Array, Array]:
    middle = _middle(x) if offsets else np.zeros_like(x[..., :1])
    return *quantize(x - middle, "row"), middle


@np.errstate(all="ignore")
def _fit_nibbles(x: Array, offsets: bool) -> tuple[Array, Array, Array]:
    """Search for the best scale and offset, shorten them to 16 bits, and round to the nearest of their values."""
    middle = _middle(x) if offsets else np.zeros_like(x[..., :1])
    centered = x - middle
    absmax = np.abs(centered).max(-1, keepdims=True)
    extreme = absmax if offsets else np.where(centered.max(-1, keepdims=True) == absmax, absmax, -absmax)
    slope, intercept = _search(centered * (np.float32(1) / extreme), offsets)

    scale = _to_bfloat16(slope * extreme)
    offset = intercept * extreme + middle
    # Far from zero, 16 bits would move an offset by a good part of a step.
    offset = np.where(np.abs(offset) <= scale * np.float32(16), _to_bfloat16(offset), offset)
    codes = _nearest((x - offset) * (np.float32(1) / scale))

    finite = np.isfinite(absmax)
    usable = finite & (absmax >= _TINY)
    scale = np.where(usable, scale, np.where(finite, 0, np.nan))
    return np.where(usable, codes, 0), scale, np.where(usable, offset, middle)


def _search(x: Array, offsets: bool) -> tuple[Array, Array]:
    """The least-squares line through the codes of each grid. The first of those that explain the most of `x` wins."""
    count = np.float32(x.shape[-1])
    best_score = best_slope = best_intercept = np.zeros_like(x[..., :1])
    for gain, shift in _OFFSET_GRIDS if offsets else _PLAIN_GRIDS:
        codes = _nearest(x * np.float32(gain) + np.float32(shift))
        covariance = _sum(codes * x)
        variance = _sum(codes * codes)
        if offsets:
            covariance = covariance * count - _sum(codes) * _sum(x)
            variance = variance * count - _sum(codes) * _sum(codes)
        slope = covariance / variance
        intercept = (_sum(x) - slope * _sum(codes)) / count if offsets else best_intercept
        better = slope * covariance > best_score
        best_score = np.where(better, slope * covariance, best_score)
        best_slope = np.where(better, slope, best_slope)
        best_intercept = np.where(better, intercept, best_intercept)
    return best_slope, best_intercept


def _nearest(x: Array) -> Array:
    return np.asarray(np.clip(np.rint(x), -8, 7))


def _sum(x: Array) -> Array:
    """In order, from the first value to the last."""
    return np.add.accumulate(x, axis=-1)[..., -1:]


def _to_bfloat16(x: Array) -> Array:
    """The nearest float32 with 8 significant bits, ties to even."""
    bits = x.view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
