"""Softmax over the last axis."""

import math
from dataclasses import dataclass

from tilewright.dtypes import f32
from tilewright.ir import SUM_LANES, OrderedSum, Pointer, Value, Var, exp, maximum, select
from tilewright.kernels.partials import fold_to
from tilewright.kernels.rowwise.rows import Group, Row, RowKernel
from tilewright.runtime import Arguments


def _largest(x: Row) -> Value:
    """It passes over NaN, which spoils the row's sum all the same."""
    fn = x.data.fn
    best = Var(fn.const(f32, -math.inf, SUM_LANES))
    for values, _, count in x.vectors(SUM_LANES):
        larger = maximum(values, best.value)
        best.value = larger if count is None else select(fn.first_lanes(count, SUM_LANES), larger, best.value)
    return fold_to(1, best.value, maximum)


@dataclass(frozen=True)
class Softmax(RowKernel):
    """`exp(x - max(x))`, times the reciprocal of its sum. A float32 `out` holds the powers until that is known."""

    cycles_per_vector = 16

    def passes(self, args: Arguments, group: Group) -> None:
        maxima, factors = group.numbers(), group.numbers()
        with group.rows() as (row, x):
            maxima[row] = _largest(x)
        with group.rows() as (row, x):
            factors[row] = 1.0 / self._sum_powers(x, maxima[row], group.out(row))
        with group.rows() as (row, x):
            self._write(x, maxima[row], factors[row], group.out(row))

    @property
    def _keeps_powers(self) -> bool:
        return self.out is f32

    def _sum_powers(self, x: Row, largest: Value, out: Pointer) -> Value:
        total = OrderedSum(out.fn)
        for values, i, count in x.vectors(SUM_LANES):
            powers = exp(values - largest)
            total.add(powers, count)
            if self._keeps_powers:
                (out + i).store(powers, count)
        return total.total()

    def _write(self, x: Row, largest: Value, factor: Value, out: Pointer) -> None:
        source = Row(out, x.length) if self._keeps_powers else x
        for values, i, count in source.vectors(self.isa.lanes(f32)):
            powers = values if self._keeps_powers else exp(values - largest)
            (out + i).store((powers * factor).to(self.out), count)
