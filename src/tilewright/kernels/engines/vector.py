"""The vector engine: a tile of sums in registers, and the one loop nest that adds products to them.

    for each step along K:                     as deep as the dot
        for each row i and column j:           unrolled
            sums[i, j] = dot(sums[i, j], a[i], b[j])

It knows neither operand's layout. A view is a function from a place to the values that one dot takes there.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import product
from typing import TypeAlias

from tilewright.dtypes import f32
from tilewright.ir import Function, Value, Var, concat, fma
from tilewright.isa import Dot, Isa

BUSY_ACCUMULATORS = 8  # two dots a cycle, with a latency of four

Place: TypeAlias = tuple[int, int]  # the first row and column that an accumulator holds


class Tile:
    """(height, width) sums, in accumulators of `dot`. They start at `start(place)`, or else at zero."""

    def __init__(
        self, fn: Function, dot: Dot, shape: tuple[int, int], start: Callable[[Place], Value] | None = None
    ) -> None:
        self.fn = fn
        self.dot = dot
        self.height, self.width = shape
        self.rows = range(0, self.height, dot.rows)
        self.columns = range(0, self.width, dot.columns)
        zero = fn.const(dot.acc, 0, dot.lanes)
        self.sums = {place: Var(start(place) if start else zero) for place in product(self.rows, self.columns)}

    def load(self, sums: Callable[[Place], Value]) -> None:
        for place, accumulator in self.sums.items():
            accumulator.value = sums(place)

    def multiply(self, a: Callable[[int, Value], Value], b: Callable[[Value, int], Value], length: Value) -> None:
        """Add `length` steps, in order. In step `k`, row `i` has `a(i, k)`, and the columns from `j` on `b(k, j)`."""
        with self.fn.loop(length) as k:
            self.step(lambda i: a(i, k), lambda j: b(k, j))

    def step(
        self,
        a: Callable[[int], Value],
        b: Callable[[int], Value],
        *,
        dot: Dot | None = None,
        rows: Iterable[int] | None = None,
    ) -> None:
        """One dot into each accumulator, or into those of `rows`. Another `dot` must have the same accumulators."""
        dot = dot or self.dot
        rows = list(self.rows if rows is None else rows)
        left = cache(lambda i: dot.spread(a(i)))  # each operand is loaded once, when first needed
        right = cache(b)
        places = list(product(rows, self.columns))
        if len(rows) < len(self.columns):  # the fewer operands stay in registers, and the others pass by
            places.sort(key=lambda place: place[1])
        for i, j in places:
            self.sums[i, j].value = dot(self.sums[i, j].value, left(i), right(j))

    def add(self, other: "Tile", combine: Callable[[Value, Value, Place], Value] = lambda x, y, _: x + y) -> None:
        """Add the sums of another tile of this shape."""
        for place, sums in self.sums.items():
            sums.value = combine(sums.value, other.sums[place].value, place)

    def results(self, finish: Callable[[Value, Place], Value] | None = None) -> Iterator[tuple[int, int, Value]]:
        """(row, first column, vector), row by row. Each accumulator first passes through `finish`."""
        dot = self.dot

        @cache
        def finished(place: Place) -> Value:
            sums: Value = self.sums[place].value
            return finish(sums, place) if finish else sums

        for i, j in product(range(self.height), range(0, self.width, dot.lanes)):
            inside = i % dot.rows  # an accumulator may hold a part of several rows
            holders = [finished((i - inside, column)) for column in range(j, j + dot.lanes, dot.columns)]
            yield i, j, concat([holder[inside * dot.columns :][: dot.columns] for holder in holders])


@cache
def fused_dot(isa: Isa) -> Dot:
    """A float32 multiply-add that rounds once on every CPU, for sums that must have the same bits everywhere."""

    def instruction(acc: Value, a: Value, b: Value) -> Value:
        return isa.architecture.opaque(fma(a, b, acc))

    return Dot("fma", f32, f32, f32, isa.lanes(f32), instruction=instruction)
