"""The extreme values of an array and their places, and the squared magnitude of complex integers."""

import numpy as np

from tilewright.dtypes import Array


@np.errstate(invalid="ignore")
def minmax(x: Array, axis: int | tuple[int, ...] | None = None) -> tuple[Array, Array]:
    """As NumPy's, in which NaN propagates, except that -0 is less than +0."""
    if x.dtype.kind in "iu":
        return np.asarray(x.min(axis)), np.asarray(x.max(axis))
    wide = x.astype(np.float64)
    low, high = wide.min(axis), wide.max(axis)
    low = np.where(low == 0, np.where(np.signbit(wide).any(axis), -0.0, 0.0), low)
    high = np.where(high == 0, np.where(np.signbit(wide).all(axis), -0.0, 0.0), high)
    return low.astype(x.dtype), high.astype(x.dtype)


def argmin(x: Array, axis: int | None = None) -> Array:
    """The place of the first NaN, or else of the first of the least values. The two zeros are equal."""
    return np.asarray(_comparable(x).argmin(axis), np.int64)


def argmax(x: Array, axis: int | None = None) -> Array:
    """The place of the first NaN, or else of the first of the greatest values. The two zeros are equal."""
    return np.asarray(_comparable(x).argmax(axis), np.int64)


def topk(x: Array, k: int, axis: int = -1) -> tuple[Array, Array]:
    """The k greatest values and their places, greatest first. NaN is greatest, and equals keep their order."""
    values = _comparable(x)
    is_number = ~np.isnan(values)
    turned = ~values if values.dtype.kind in "iu" else np.where(is_number, -values, 0)
    order = np.lexsort((turned, is_number), axis)
    places = order.take(np.arange(k), axis).astype(np.int64)
    return np.take_along_axis(x, places, axis), places


@np.errstate(invalid="ignore")
def _comparable(x: Array) -> Array:
    """The same values, in a type that NumPy itself knows how to order."""
    return x if x.dtype.kind in "iu" else x.astype(np.float64)


def square_abs(x: Array) -> Array:
    """`re**2 + im**2` of int16 pairs. The greatest, 2**31, does not fit int32."""
    return np.asarray((x.astype(np.int64) ** 2).sum(-1), np.uint32)
