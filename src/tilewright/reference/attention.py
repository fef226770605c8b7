"""Attention, in an order that depends on nothing but a query's own keys and their positions.

Scores are logarithms to the base 2. Inside, every array has its heads first.
"""

import math
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tilewright.dtypes import Array
from tilewright.reference.floats import fma, ordered_sum, polynomial, sum_lanes

PAGE = 128  # keys that share one maximum
LANES = 16  # of the sum of the weights, in floats. In integers it is summed in order

_LOG2_E = np.float32(1.442695)
_LARGEST_BIAS = np.float32(2e38)
_LARGEST_CODE = 32767
_LEAST_SCALE = np.float32(2.0**-120)

# Minimax fits of 2 ** (r + 1) for |r| <= 1 / 2, highest power first.
_TWICE_POWER = (0.0026529455, 0.019343026, 0.11101467, 0.48044485, 1.386294, 2.0)
_ROUGH_TWICE_POWER = (0.110017866, 0.48442194, 1.3865658, 2.0)


class _Partial(NamedTuple):
    """A softmax over some of the keys, before its division. Each field is (heads, queries, ...)."""

    top: Array  # the greatest score
    sums: Array  # of the weights, 2 ** (score - top)
    values: Array  # the weighted sum


@np.errstate(all="ignore")
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    bias: Array | None = None,
    lengths: ArrayLike | None = None,
    inputs: Literal["float", "int16"] = "float",
) -> Array:
    """The float32 result of `tw.nn.attention`, for arrays with no batch axis."""
    tokens, heads, size = q.shape
    factor = np.float32(1 / math.sqrt(size) if scale is None else scale) * _LOG2_E
    q, k, v = (np.repeat(x.astype(np.float32), heads // x.shape[1], axis=1).swapaxes(0, 1) for x in (q, k, v))
    score, sum_page = (_short_scores, _short_page) if inputs == "int16" else (_float_scores, _float_page)
    out = np.zeros((tokens, heads, v.shape[2]), np.float32)
    for own in _sequences(lengths):
        scores = score(q[:, own], k[:, own], factor)
        if inputs == "int16":  # a value that is not finite has no codes
            scores = np.where(np.isfinite(v[:, None, own]).all(-1), scores, np.float32(np.nan))
        scores = _masked(scores, causal, window, bias)
        pages = (slice(start, start + PAGE) for start in range(0, max(scores.shape[2], 1), PAGE))
        total = reduce(_merge, (sum_page(scores[..., page], v[:, own][:, page]) for page in pages))
        weight = sum_lanes(total.sums)[..., None]
        reciprocal = np.where(weight == 0, np.float32(0), 1 / weight)
        out[own] = fma(total.values, reciprocal, 0).swapaxes(0, 1)  # adding 0 makes -0 into +0
    return out


@np.errstate(all="ignore")
def as_cached(x: Array) -> Array:
    """Keys or values as a float16 cache holds them, in float32. `cached_attention` is causal attention over those.

    A row whose largest number is finite, but is not a normal float16, is rounded at the scale where that is 2 ** 14.
    """
    x = x.astype(np.float32)
    largest = abs(x).max(axis=-1, keepdims=True, initial=0)
    is_unfit = np.isfinite(largest) & (largest > 0) & ((largest < 2.0**-14) | (largest > 65504))
    exponents = np.where(is_unfit, np.maximum(np.frexp(largest)[1] - 15, -126), 0)
    return np.asarray(np.ldexp(np.ldexp(x, -exponents).astype(np.float16).astype(np.float32), exponents))


def _sequences(lengths: ArrayLike | None) -> list[slice]:
    if lengths is None:
        return [slice(None)]
    stops = np.cumsum(lengths, dtype=np.int64).tolist()
    return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]


def _masked(scores: Array, causal: bool, window: int | None, bias: Array | None) -> Array:
    _, queries, keys = scores.shape
    age = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    hidden = np.zeros(scores.shape, bool)
    if causal:
        hidden |= age < 0
    if window is not None:
        hidden |= abs(age) >= window
    if bias is not None:
        corner = np.atleast_2d(bias)[..., :queries, :keys].astype(np.float32)
        scores = fma(np.clip(corner, -_LARGEST_BIAS, _LARGEST_BIAS), _LOG2_E, scores)
        hidden |= corner == -np.inf
    return np.where(hidden, np.float32(-np.inf), scores)


def _exp2(x: Array, coefficients: tuple[float, ...] = _TWICE_POWER) -> Array:
    x = np.maximum(x, np.float32(-126))
    n = np.rint(x)
    half_power = np.where(n > -126, np.ldexp(np.float32(1), n.astype(np.int32) - 1), np.float32(0))
    return np.asarray(polynomial(coefficients, x - n) * half_power)


def _weigh(scores: Array, coefficients: tuple[float, ...], lanes: int) -> tuple[Array, Array, Array]:
    """The top, the weights, and their sums, with key `i` in lane `i % lanes`."""
    top = np.fmax.reduce(scores, axis=-1, keepdims=True, initial=np.finfo(np.float32).min)
    weights = _exp2(scores - top, coefficients)
    sums = np.zeros((*scores.shape[:2], lanes), np.float32)
    for start in range(0, scores.shape[2], lanes):
        terms = weights[..., start : start + lanes]
        sums[..., : terms.shape[2]] += terms
    return top, weights, sums


def _merge(earlier: _Partial, later: _Partial) -> _Partial:
    top = np.maximum(earlier.top, later.top)
    earlier_share = _exp2(earlier.top - top)
    later_share = _exp2(later.top - top)
    sums = fma(later.sums, later_share, earlier.sums * earlier_share)
    values = fma(later.values, later_share, earlier.values * earlier_share)
    return _Partial(top, sums, values)


# In floats


def _float_scores(q: Array, k: Array, factor: np.float32) -> Array:
    q = q * factor
    scores = np.zeros((*q.shape[:2], k.shape[1]), np.float32)
    for i in range(q.shape[2]):
        scores = fma(q[:, :, None, i], k[:, None, :, i], scores)
    return scores


def _float_page(scores: Array, v: Array) -> _Partial:
    top, weights, sums = _weigh(scores, _TWICE_POWER, LANES)
    values = np.zeros((*scores.shape[:2], v.shape[2]), np.float32)
    for key in range(scores.shape[2]):
        weight = weights[..., key, None]
        values = np.where(weight == 0, values, fma(weight, v[:, None, key], values))
    return _Partial(top, sums, values)


# In 16-bit integers, whose sums float64 holds exactly


def _codes(x: Array, scales: Array) -> Array:
    return np.asarray(np.rint(np.nan_to_num(x.astype(np.float64) * (1 / scales))))


def _quantized(x: Array, largest: int) -> tuple[Array, Array]:
    """Codes, and a scale for each row: NaN if it is not finite."""
    greatest = abs(x).max(axis=-1, keepdims=True, initial=0)
    scales = np.maximum(greatest * (1 / np.float32(largest)), _LEAST_SCALE) + (greatest - greatest)
    return _codes(x, scales), scales


def _short_scores(q: Array, k: Array, factor: np.float32) -> Array:
    largest = min(int(np.sqrt(np.float32(2.147e9) / np.float32(q.shape[2]))), _LARGEST_CODE)
    q_codes, q_scales = _quantized(q, largest)
    k_codes, k_scales = _quantized(k, largest)
    products = (q_codes @ k_codes.swapaxes(1, 2)).astype(np.float32)
    return np.asarray(products * k_scales.swapaxes(1, 2) * (q_scales * factor))


def _short_page(scores: Array, v: Array) -> _Partial:
    top, weights, sums = _weigh(scores, _ROUGH_TWICE_POWER, 1)
    v_codes, v_scales = _quantized(v, _LARGEST_CODE)
    scaled = weights * np.nan_to_num(v_scales).swapaxes(1, 2)
    scales = np.maximum(ordered_sum(scaled, lanes=1)[..., None] * np.float32(1 / _LARGEST_CODE), _LEAST_SCALE)
    return _Partial(top, sums, (_codes(scaled, scales) @ v_codes).astype(np.float32) * scales)
