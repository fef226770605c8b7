"""Norms over the last axis. A row is read from memory once, and its later passes find it in the cache."""

import math
from dataclasses import dataclass

from tilewright.dtypes import f32
from tilewright.ir import SUM_LANES, OrderedSum, Pointer, Value, maximum, sqrt
from tilewright.kernels.rowwise.rows import Group, Row, RowKernel
from tilewright.runtime import Arguments, In, Scalar, Signature

# A length that overflows is at least 2^64, and a value is under 2^128. Times this, their squares are 2^-32 and 2^96.
_SHRINK = 2.0**-80


def _mend_overflow(factor: Pointer, squares: Value, x: Row, divisor: Value | float, mean: Value | None = None) -> None:
    """Infinite squares would scale the row to zeros, so they are summed again, shrunk. Beside them `eps` is nothing."""
    with x.data.fn.when(squares.eq(math.inf), likely=False):
        factor[0] = _SHRINK / sqrt(_sum_of_squares(x, mean, _SHRINK) / divisor)


def _sum_of_squares(x: Row, center: Value | None = None, scale: float | None = None) -> Value:
    """Not fused: the additions' latency sets the pace anyway, and a CPU with no fused multiply-add stays fast."""
    squares = OrderedSum(x.data.fn)
    for values, _, count in x.vectors(SUM_LANES):
        deviations = values if center is None else values - center
        deviations = deviations if scale is None else deviations * scale
        squares.add(deviations * deviations, count)
    return squares.total()


def _mean(x: Row) -> Value:
    """Measured from the first value, so that a constant row has exactly that mean, however large it is."""
    first = x.data[0].to(f32)
    differences = OrderedSum(x.data.fn)
    for values, _, count in x.vectors(SUM_LANES):
        differences.add(values - first, count)
    return first + differences.total() / x.length.to(f32)


@dataclass(frozen=True)
class Norm(RowKernel):
    has_weight: bool = False
    has_bias: bool = False
    cycles_per_vector = 7

    @property
    def signature(self) -> Signature:
        return *super().signature, *self.parameters_along("n")

    def parameters_along(self, axis: str) -> Signature:
        return (
            In("weight", f32, axis, dense=True) if self.has_weight else None,
            In("bias", f32, axis, dense=True) if self.has_bias else None,
            Scalar("eps", f32),
        )

    def _write(self, args: Arguments, group: Group, factors: Pointer, means: Pointer | None = None) -> None:
        """`(x - mean) * factor * weight + bias`."""
        lanes = self.isa.lanes(f32)
        with group.rows() as (row, x):
            out = group.out(row)
            factor = factors[row]
            mean = None if means is None else means[row]
            for values, i, count in x.vectors(lanes):
                y = (values if mean is None else values - mean) * factor
                if self.has_weight:
                    y *= args.weight.at(i).load(lanes, count)
                if self.has_bias:
                    y += args.bias.at(i).load(lanes, count)
                (out + i).store(y.to(self.out), count)


@dataclass(frozen=True)
class LayerNorm(Norm):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`. The variance has a pass of its own, so it never cancels."""

    def passes(self, args: Arguments, group: Group) -> None:
        means, factors = group.numbers(), group.numbers()
        with group.rows() as (row, x):
            means[row] = _mean(x)
        with group.rows() as (row, x):
            squares, length = _sum_of_squares(x, means[row]), x.length.to(f32)
            factors[row] = 1.0 / sqrt(squares / length + args.eps)
            _mend_overflow(factors + row, squares, x, length, means[row])
        self._write(args, group, factors, means)


@dataclass(frozen=True)
class RmsNorm(Norm):
    """`x / sqrt(mean(x ** 2) + eps) * weight`."""

    def passes(self, args: Arguments, group: Group) -> None:
        factors = group.numbers()
        with group.rows() as (row, x):
            squares, length = _sum_of_squares(x), x.length.to(f32)
            factors[row] = 1.0 / sqrt(squares / length + args.eps)
            _mend_overflow(factors + row, squares, x, length)
        self._write(args, group, factors)


@dataclass(frozen=True)
class Normalize(Norm):
    """`x / max(length of x, eps)`."""

    def passes(self, args: Arguments, group: Group) -> None:
        factors = group.numbers()
        with group.rows() as (row, x):
            squares = _sum_of_squares(x)
            factors[row] = 1.0 / maximum(args.eps, sqrt(squares))
            _mend_overflow(factors + row, squares, x, 1.0)
        self._write(args, group, factors)
