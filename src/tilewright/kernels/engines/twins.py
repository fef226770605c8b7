"""The arithmetic of an instruction that takes many terms at once, on the vector engine. It keeps subnormals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilewright.dtypes import f32, u32
from tilewright.ir import Function, Value, minimum
from tilewright.isa import Dot, MatrixDot
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.vector import Tile
from tilewright.runtime import Subroutine

_ROWS, _COLUMNS = 2, 16  # which divide every tile that has a twin here


def multiply_in_order(
    order: Dot | MatrixDot | None,
    tile: Tile,
    a: Callable[[int, Value], Value],
    b: Callable[[Value, int], Value],
    length: Value,
) -> None:
    """As `tile.multiply`, a term at a time, in the order in which that bfloat16 instruction adds them."""
    fn = tile.fn

    def add(target: Tile, k: Value) -> None:
        target.step(lambda i: a(i, k), partial(b, k))

    def add_pairs(even: Tile, odd: Tile, start: Value | int, stop: Value) -> None:
        with fn.loop(start, stop - 1, 2) as k:
            add(odd, k + 1)
            add(even, k)
        with fn.when(stop % 2 == 1):
            add(even, stop - 1)

    if order is None:
        tile.multiply(a, b, length)
    elif isinstance(order, Dot):
        add_pairs(tile, tile, 0, length)
    else:
        with fn.loop(0, length, order.depth) as first:
            even, odd = (Tile(fn, tile.dot, (tile.height, tile.width)) for _ in range(2))
            add_pairs(even, odd, first, minimum(first + order.depth, length))
            even.add(odd)
            tile.add(even)


@dataclass(frozen=True)
class Twin(Subroutine):
    """`sums = a @ b` as `dot` would give it, or `sums += a @ b` if `adds`. It may pass the edges by part of a tile.

    `a` has plain rows. A row of `b` is a group: four bytes of K for each column.
    """

    dot: Dot | MatrixDot

    def emit(
        self, fn: Function, sums: Matrix, a: Matrix, b: Matrix, rows: Value, columns: Value, k: Value, adds: Value
    ) -> None:
        sums, a, b = sums.as_dense(self.dot.acc), a.as_dense(self.dot.a), b.as_dense(u32)
        with fn.loop(0, rows, _ROWS) as top, fn.loop(0, columns, _COLUMNS) as left:
            target = sums.from_corner(top, left)
            tile = self._tile(fn)
            with fn.when(adds != 0):
                tile.load(lambda place: target.at(*place).load(_COLUMNS))
            self._multiply(tile, a.from_corner(top, 0), b.from_corner(0, left), k)
            for i, j, vector in tile.results():
                target.at(i, j).store(vector)

    def _tile(self, fn: Function) -> Tile:
        dot = self.dot
        if dot.acc is f32:
            return Tile(fn, Dot("term", f32, f32, f32, _COLUMNS), (_ROWS, _COLUMNS))
        return Tile(fn, Dot("group", dot.a, dot.b, dot.acc, _COLUMNS, depth=4), (_ROWS, _COLUMNS))

    def _multiply(self, tile: Tile, a: Matrix, b: Matrix, k: Value) -> None:
        def group(number: Value, _: int) -> Value:
            return b.at(number).load(_COLUMNS).view(self.dot.b)

        def term(k: Value, _: int) -> Value:
            return (b.at(k // 2).load(_COLUMNS) >> (k % 2 * 16).to(u32) << 16).view(f32)

        if self.dot.acc is f32:
            multiply_in_order(self.dot, tile, lambda i, k: a.at(i, k).load().to(f32), term, k)
        else:
            tile.multiply(lambda i, number: a.at(i, 4 * number).load(4), group, k // 4)
