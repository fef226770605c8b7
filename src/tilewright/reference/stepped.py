"""The stepped format along the last axis: int8 codes, of which each 32 lie on a grid of 16 with a whole step."""

import numpy as np

from tilewright.dtypes import Array

_BLOCK = 32
_REACH = 133  # of a row's absmax, in codes. The widest grid ends at 120, since a little clipping pays.
_FINE = 16  # errors are measured in so many parts of a code
_TINY = 2.0**-120


@np.errstate(all="ignore")
def quantize_stepped(x: Array) -> tuple[Array, Array, Array]:
    """Codes, a scale for each row, and a step for each block: of four, the first with the least squared error."""
    x = x.astype(np.float32)
    absmax = np.abs(x).max(-1, keepdims=True, initial=0)
    usable = np.isfinite(absmax) & (absmax >= _TINY)
    scales = np.where(usable, absmax / np.float32(_REACH), np.where(np.isfinite(absmax), 0, np.nan))
    fine = np.where(usable, np.rint(x * (np.float32(_REACH) / absmax) * np.float32(_FINE)), 0).astype(np.int64)

    codes = np.empty(x.shape, np.int8)
    steps = np.empty((*x.shape[:-1], -(-x.shape[-1] // _BLOCK)), np.uint8)
    for block in range(steps.shape[-1]):
        place = np.s_[..., block * _BLOCK : (block + 1) * _BLOCK]
        values = fine[place]
        covering = np.abs(values).max(-1, keepdims=True) // (15 * _FINE // 2) + 1
        tried = np.clip([np.minimum(covering, 17) - less for less in range(4)], 1, 16)
        first = -(15 * tried // 2)
        indices = np.clip(((values - first * _FINE) + tried * _FINE // 2) // (tried * _FINE), 0, 15)
        grids = first + indices * tried
        best = np.square(grids * _FINE - values).sum(-1, keepdims=True).argmin(0)[None]
        codes[place] = np.take_along_axis(grids, best, 0)[0]
        steps[..., block] = np.take_along_axis(tried, best, 0)[0, ..., 0]
    return codes, scales.astype(np.float32), steps
