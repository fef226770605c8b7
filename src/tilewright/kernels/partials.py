"""Reduces several vectors to a number each. Done together, that takes a third of the shuffles of each alone."""

from collections.abc import Callable
from typing import TypeAlias

from tilewright.dtypes import DType
from tilewright.ir import Function, Value, concat

Combine: TypeAlias = Callable[[Value, Value], Value]


def fold_to(lanes: int, values: Value, combine: Combine) -> Value:
    """Combine the halves of a vector until it has only so many lanes."""
    while values.lanes > lanes:
        half = values.lanes // 2
        values = combine(values[:half], values[half:])
    return values


class Partials:
    """A power of two of vectors of partial results, which are zero until they are put."""

    def __init__(self, fn: Function, dtype: DType, lanes: int, count: int) -> None:
        self.lanes = lanes
        self._count = count
        self._vectors = fn.stack(dtype, count * lanes)
        self._vectors.store(fn.const(dtype, 0, count * lanes))

    def put(self, place: Value, vector: Value) -> None:
        (self._vectors + place * self.lanes).store(vector)

    def fold(self, combine: Combine) -> Value:
        """A lane for each vector."""
        lanes = self.lanes
        vectors = [(self._vectors + place * lanes).load(lanes) for place in range(self._count)]
        width = lanes  # of each original vector's part
        while width > 1:
            width //= 2
            pairs = zip(vectors[0::2], vectors[1::2], strict=True) if len(vectors) > 1 else [(vectors[0], None)]
            vectors = [_halve(first, second, width, combine) for first, second in pairs]
        return concat(vectors)


def _halve(first: Value, second: Value | None, width: int, combine: Combine) -> Value:
    lanes = range(first.lanes * (1 if second is None else 2))
    low = first.take((lane for lane in lanes if not lane & width), second)
    high = first.take((lane for lane in lanes if lane & width), second)
    return combine(low, high)
