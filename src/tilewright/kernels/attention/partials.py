"""A partial: one query's softmax over some of its keys, before the division. It is a row of float32:

    top      16 lanes, all alike    the greatest score
    sums     16 lanes               of the weights, 2 ** (score - top), with key i in lane i % 16
    values   padded size            the weighted sum of the values

Scores are logarithms to the base 2, which saves a third of the work of each exponential.
Each page has a partial of its own, and they are merged in the pages' order, whichever threads made them.
"""

import math
from dataclasses import dataclass

import numpy as np

from tilewright.dtypes import DType, f32, i32, i64
from tilewright.ir import Function, Ptr, Value, clamp, fma, maximum, polynomial, select, sum_lanes
from tilewright.ir.values import Size
from tilewright.kernels.attention.pages import LANES, fetch_next_head, padded
from tilewright.kernels.attention.positional import Subroutine

TOP = 0
SUMS = LANES
VALUES = 2 * LANES
LOG2_E = 1.442695
LOWEST = float(np.finfo(np.float32).min)  # the top of no scores. With -inf, their weights would be NaN

_LARGEST_BIAS = 2e38  # so that it is still finite as a logarithm to the base 2

# Minimax fits of 2 ** (r + 1) for |r| <= 1 / 2, highest power first.
_TWICE_POWER = (0.0026529455, 0.019343026, 0.11101467, 0.48044485, 1.386294, 2.0)
_ROUGH_TWICE_POWER = (0.110017866, 0.48442194, 1.3865658, 2.0)
# Adding this rounds to an integer n, and leaves the exponent of 2 ** (n - 1) in the low bits.
_ROUNDER = 1.5 * 2**23 + 126


def exp2(x: Value, *, rough: bool = False) -> Value:
    """`2 ** x` for `x <= 0`, to 2 parts in 10 million, or if `rough` to 1 in 9,000. It is 0 rather than subnormal."""
    x = maximum(-126.0, x)
    rounded = x + _ROUNDER
    half_power = (rounded.view(i32) << 23).view(f32)
    return polynomial(_ROUGH_TWICE_POWER if rough else _TWICE_POWER, x - (rounded - _ROUNDER)) * half_power


def with_bias(scores: Value, terms: Value) -> Value:
    biased = fma(clamp(terms, -_LARGEST_BIAS, _LARGEST_BIAS), LOG2_E, scores)
    return select(terms.eq(-math.inf), terms, biased)


def shares(earlier_top: Value, later_top: Value) -> tuple[Value, Value]:
    """The factors that bring two partials to the greater top. One of them is 1, so one exponential serves both."""
    lesser = exp2(-abs(earlier_top - later_top))
    is_rising = earlier_top < later_top
    return select(is_rising, lesser, 1.0), select(is_rising, 1.0, lesser)


def partial_elements(value_size: Size) -> Size:
    return VALUES + padded(value_size)


@dataclass(frozen=True)
class Merge(Subroutine):
    """Add each of `rows` partials to that of the earlier pages, at the greater of their tops."""

    parameters = (Ptr(f32), Ptr(f32), i64, i64)

    def emit(self, fn: Function) -> None:
        totals, partials, rows, value_size = fn.args
        width = partial_elements(value_size)
        with fn.loop(rows) as row:
            earlier = totals + row * width
            later = partials + row * width
            earlier_top = (earlier + TOP).load(LANES)
            later_top = (later + TOP).load(LANES)
            top = maximum(earlier_top, later_top)
            (earlier + TOP).store(top)
            earlier_share, later_share = shares(earlier_top, later_top)
            with fn.loop(SUMS, width, LANES) as i:
                kept = (earlier + i).load(LANES) * earlier_share
                (earlier + i).store(fma((later + i).load(LANES), later_share, kept))


@dataclass(frozen=True)
class Divide(Subroutine):
    """Write `values / sum` for the partials of `tokens` x `group` queries, or zeros where there was no key."""

    dtype: DType

    parameters = (Ptr(), i64, i64, Ptr(f32), i64, i64, i64)

    def emit(self, fn: Function) -> None:
        out, token_stride, head_stride, partials, tokens, group, value_size = fn.args
        with fn.loop(group) as head, fn.loop(tokens) as token:
            partial = partials + (token * group + head) * partial_elements(value_size)
            result = out.skip(token * token_stride + head * head_stride).view(self.dtype)
            weight = sum_lanes((partial + SUMS).load(LANES))
            reciprocal = select(weight.eq(0.0), 0.0, 1.0 / weight).repeat(LANES)
            for i, count in fn.sweep(value_size, LANES):
                fetch_next_head(result + i, value_size)
                # Adding 0 makes -0 into +0: a zero's sign is all that the masked keys of a tile can change.
                mean = fma((partial + VALUES + i).load(LANES), reciprocal, 0.0)
                (result + i).store(mean.to(self.dtype), count)
