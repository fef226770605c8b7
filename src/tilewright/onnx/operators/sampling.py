"""Reading an image between its pixels."""

import math
from typing import Literal

import numpy as np

from tilewright.dtypes import FLOATS
from tilewright.onnx.operators.table import Tensor, arange, operator, recorded_like
from tilewright.onnx.operators.windows import channels_first, channels_last

_CUBIC = -0.75


@operator(types=FLOATS)
def GridSample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: Literal[0, 1] = 0,
) -> Tensor:
    batch, channels, *sizes = x.shape
    if grid.ndim != x.ndim or grid.shape[0] != batch or grid.shape[-1] != len(sizes):
        raise ValueError(f"a grid of shape {grid.shape} does not fit an image of shape {x.shape}")
    x, grid = recorded_like(x, grid), recorded_like(grid, x).astype(np.float32)
    frame = int(padding_mode == "zeros")  # of zeros, for the taps outside: a weight of 0 would not hide an infinity
    image = np.pad(channels_last(x), [(0, 0), *[(frame, frame)] * len(sizes), (0, 0)])
    corners: list[tuple[Tensor, Tensor]] = [(arange(batch).reshape(-1, *[1] * len(sizes)), 1)]
    for axis, size in enumerate(sizes):
        share = (grid[..., -1 - axis] + 1) / 2
        taps = _taps(share * (size - 1) if align_corners else share * size - 0.5, mode)
        if padding_mode == "reflection":
            taps = [(_reflected(index, size, align_corners), weight) for index, weight in taps]
        framed = size + 2 * frame
        taps = [(np.clip(index + frame, 0, framed - 1).astype(np.int64), weight) for index, weight in taps]
        corners = [(row * framed + index, product * weight) for row, product in corners for index, weight in taps]
    pixels = image.reshape(math.prod(image.shape[:-1]), channels)
    return channels_first(sum(pixels[row] * weight[..., None] for row, weight in corners)).astype(x.dtype)


def _taps(place: Tensor, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The indices that a place reads along one axis, as floats, each with its weight."""
    if mode == "nearest":
        return [(np.rint(place), np.ones_like(place))]
    low = np.floor(place)
    t = place - low
    if mode.endswith("linear"):
        return [(low, 1 - t), (low + 1, t)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [_CUBIC * d * (1 - d) * (1 - d) for d in (t, 1 - t)]
    return [(low - 1, far[0]), (low, near[0]), (low + 1, near[1]), (low + 2, far[1])]


def _reflected(index: Tensor, size: int, align_corners: int) -> Tensor:
    """The mirrors stand at the outer pixels' centers if corners are aligned, and else at their edges."""
    period = max(2 * (size - align_corners), 1)
    index = index % period
    return np.minimum(index, period - 1 + align_corners - index)
