"""The online softmax (Milakov and Gimelshein 2018), lane by lane, so it serves any layout of the scores.

A *partial* is one query's softmax over some of its keys, before the division:

    top      the greatest score
    sum      of the weights, 2 ** (score - top)
    values   the weighted sum of the values

Scores are logarithms to the base 2, which saves a third of the work of each exponential.
Each page has a partial of its own, and they are merged in the pages' order, whichever threads made them.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from tilewright.dtypes import f32, i32
from tilewright.ir import Value, clamp, fma, maximum, polynomial, select

LOG2_E = 1.442695
LOWEST = float(np.finfo(np.float32).min)  # the top of no scores. With -inf, their weights would be NaN

_LARGEST_BIAS = 2e38  # so that it is still finite as a logarithm to the base 2

# Minimax fits of 2 ** (r + 1) for |r| <= 1 / 2, highest power first.
_TWICE_POWER = (0.0026529455, 0.019343026, 0.11101467, 0.48044485, 1.386294, 2.0)
_ROUGH_TWICE_POWER = (0.110017866, 0.48442194, 1.3865658, 2.0)
# Adding this rounds to an integer n, and leaves the exponent of 2 ** (n - 1) in the low bits.
_ROUNDER = 1.5 * 2**23 + 126


def masked(scores: Value, bias: Value | None, is_visible: Value | None) -> Value:
    """A hidden key's score is -inf, even if it was NaN."""
    if bias is not None:
        biased = fma(clamp(bias, -_LARGEST_BIAS, _LARGEST_BIAS), LOG2_E, scores)
        scores = select(bias == -math.inf, bias, biased)
    return scores if is_visible is None else select(is_visible, scores, -math.inf)


def exp2(x: Value, *, rough: bool = False) -> Value:
    """`2 ** x` for `x <= 0`, to 2 parts in 10 million, or if `rough` to 1 in 9,000. It is 0 rather than subnormal."""
    x = maximum(-126.0, x)
    rounded = x + _ROUNDER
    half_power = (rounded.view(i32) << 23).view(f32)
    return polynomial(_ROUGH_TWICE_POWER if rough else _TWICE_POWER, x - (rounded - _ROUNDER)) * half_power


class Rescaling(NamedTuple):
    """The factors that bring two partials to the greater of their tops."""

    earlier: Value
    later: Value

    @classmethod
    def of(cls, earlier_top: Value, later_top: Value) -> Self:
        lesser = exp2(-abs(earlier_top - later_top))  # the other is 1, so one exponential serves both
        is_rising = earlier_top < later_top
        return cls(select(is_rising, lesser, 1.0), select(is_rising, 1.0, lesser))

    def merge(self, earlier: Value, later: Value) -> Value:
        """Two partials' sums, or their values."""
        return fma(later, self.later, earlier * self.earlier)


def reciprocal_of(total: Value) -> Value:
    """Of a sum of weights. A query that saw no key gives zeros."""
    return select(total == 0.0, 0.0, 1.0 / total)


def mean(values: Value, reciprocal: Value) -> Value:
    """Adding 0 makes -0 into +0: a zero's sign is all that the hidden keys of a tile can change."""
    return fma(values, reciprocal, 0.0)
