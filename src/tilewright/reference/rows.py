"""A transformer's row-wise operations, in float32. Each step rounds once, and each sum has a fixed order."""

import numpy as np

from tilewright.dtypes import Array
from tilewright.reference.floats import exp, ordered_sum

_ONE = np.float32(1)
_SHRINK = np.float32(2.0**-80)


def _sum(x: Array) -> Array:
    return ordered_sum(x)[..., None]


def _scaled(x: Array, size: Array, divisor: int) -> Array:
    """`x * (1 / size)`. Where the squares overflow, the size comes from those of a shrunk row, without `eps`."""
    shrunk_size = np.sqrt(_sum(np.square(x * _SHRINK)) / np.float32(divisor))
    return np.asarray(x * np.where(np.isinf(_sum(x * x)), _SHRINK / shrunk_size, _ONE / size))


@np.errstate(all="ignore")
def layer_norm(x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5) -> Array:
    """The RMS norm of the deviations from the mean, which is summed as differences from the row's first value."""
    x = x.astype(np.float32)
    mean = x[..., :1] + _sum(x - x[..., :1]) / np.float32(x.shape[-1])
    y = rms_norm(x - mean, weight, eps=eps)
    return y if bias is None else y + bias.astype(np.float32)


@np.errstate(all="ignore")
def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6) -> Array:
    """`x * (1 / sqrt(mean(x ** 2) + eps)) * weight`."""
    x = x.astype(np.float32)
    mean_square = _sum(x * x) / np.float32(x.shape[-1])
    y = _scaled(x, np.sqrt(mean_square + np.float32(eps)), x.shape[-1])
    return y if weight is None else y * weight.astype(np.float32)


@np.errstate(all="ignore")
def normalize(x: Array, *, eps: float = 1e-12) -> Array:
    """`x * (1 / max(sqrt(sum(x ** 2)), eps))`."""
    x = x.astype(np.float32)
    return _scaled(x, np.maximum(np.sqrt(_sum(x * x)), np.float32(eps)), 1)


@np.errstate(all="ignore")
def softmax(x: Array) -> Array:
    """`exp(x - max(x))`, times the reciprocal of its sum."""
    x = x.astype(np.float32)
    powers = exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return np.asarray(powers * (_ONE / _sum(powers)))


@np.errstate(all="ignore")
def pool(x: Array, lengths: Array, how: str = "mean") -> Array:
    """One row for each sequence of `x`'s rows. An empty sequence gives zeros."""
    pooled = np.zeros((len(lengths), x.shape[1]), np.float32)
    start = 0
    for sequence, length in enumerate(map(int, lengths)):
        if length:
            pooled[sequence] = _pool_one(x[start : start + length].astype(np.float32), how)
        start += length
    return pooled


def _pool_one(rows: Array, how: str) -> Array:
    count = len(rows)
    match how:
        case "first":
            pooled = rows[0]
        case "last":
            pooled = rows[-1]
        case "max":  # argmax takes the earlier of 0 and -0, where max may take either
            pooled = np.take_along_axis(rows, rows.argmax(0)[None], 0)[0]
        case "mean":
            pooled = _sum_in_order(rows) / np.float32(count)
        case "mean_sqrt_len":
            pooled = _sum_in_order(rows) / np.sqrt(np.float32(count))
        case "weighted_mean":
            weights = np.arange(1, count + 1)
            pooled = _sum_in_order(rows * weights[:, None].astype(np.float32)) / np.float32(weights.sum())
        case _:
            raise ValueError(f"there is no pooling named {how!r}")
    return np.asarray(pooled)


def _sum_in_order(rows: Array) -> Array:
    return np.asarray(np.add.accumulate(rows)[-1])
