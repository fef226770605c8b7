"""Softmax over the last axis."""

import math
from dataclasses import dataclass

from tilewright.dtypes import f32
from tilewright.ir import SUM_LANES, Function, OrderedSum, Pointer, Value, Var, exp, maximum, select
from tilewright.kernels.rowwise.rows import Row, RowKernel
from tilewright.runtime import Arguments


def _largest(x: Row) -> Value:
    """It passes over NaN, which spoils the row's sum all the same."""
    fn = x.data.fn
    best = Var(fn.const(f32, -math.inf, SUM_LANES))
    for values, _, count in x.vectors(SUM_LANES):
        larger = maximum(values, best.value)
        best.value = larger if count is None else select(fn.first_lanes(count, SUM_LANES), larger, best.value)
    lanes = best.value
    while lanes.lanes > 1:
        half = lanes.lanes // 2
        lanes = maximum(lanes[:half], lanes[half:])
    return lanes


@dataclass(frozen=True)
class Softmax(RowKernel):
    """`exp(x - max(x))`, times the reciprocal of its sum. A float32 `out` holds the powers until that is known."""

    cycles_per_vector = 16

    def row(self, fn: Function, args: Arguments, x: Row, out: Pointer) -> None:
        keeps_powers = self.out is f32
        largest = _largest(x)
        total = OrderedSum(fn)
        for values, i, count in x.vectors(SUM_LANES):
            powers = exp(values - largest)
            total.add(powers, count)
            if keeps_powers:
                (out + i).store(powers, count)

        factor = 1.0 / total.total()
        source = Row(out, x.length) if keeps_powers else x
        for values, i, count in source.vectors(self.isa.lanes(f32)):
            powers = values if keeps_powers else exp(values - largest)
            (out + i).store((powers * factor).to(self.out), count)
