"""The least and the greatest value, and the squared magnitude of complex integers."""

import numpy as np

from tilewright.dtypes import Array


@np.errstate(invalid="ignore")
def minmax(x: Array, axis: int | tuple[int, ...] | None = None) -> tuple[Array, Array]:
    """As NumPy's, in which NaN propagates, except that -0 is less than +0."""
    wide = x.astype(np.float64)
    low, high = wide.min(axis), wide.max(axis)
    low = np.where(low == 0, np.where(np.signbit(wide).any(axis), -0.0, 0.0), low)
    high = np.where(high == 0, np.where(np.signbit(wide).all(axis), -0.0, 0.0), high)
    return low.astype(x.dtype), high.astype(x.dtype)


def square_abs(x: Array) -> Array:
    """`re**2 + im**2` of int16 pairs. The greatest, 2**31, does not fit int32."""
    return np.asarray((x.astype(np.int64) ** 2).sum(-1), np.uint32)
