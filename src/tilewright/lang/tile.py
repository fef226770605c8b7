"""A product's tile, whose use is the same on every instruction set."""

from collections.abc import Callable, Iterator

from tilewright.calls.control import current_isa
from tilewright.dtypes import DType, f32, i16
from tilewright.ir import Function, Value, concat, interleave
from tilewright.kernels.engines import vector

_WIDEST = 16  # lanes of sums, on any instruction set


class Tile:
    """`rows` x `columns` sums of products, in registers. They start at zero, and have the same bits on every CPU.

    Factors of `dtype` float32 are fused into float32 sums, in order. Factors of int16 give int32 sums.
    """

    def __init__(self, fn: Function, dtype: DType, rows: int, columns: int) -> None:
        if dtype not in (f32, i16):
            raise TypeError(f"a tile multiplies float32 or int16, not {dtype}: convert the factors with .to()")
        if rows < 1 or columns < 1 or columns % _WIDEST:
            raise ValueError(f"a tile has some rows and a multiple of {_WIDEST} columns, not {rows} and {columns}")
        isa = current_isa()
        self._dtype = dtype
        self._tile = vector.Tile(fn, vector.fused_dot(isa) if dtype is f32 else isa.shorts, (rows, columns))
        self.lanes = self._tile.dot.lanes

    def multiply(self, a: Callable[[int, Value], Value], b: Callable[[Value, int], Value], length: Value | int) -> None:
        """For each `k` below `length`, add `a(i, k) * b(k, j)` to the `lanes` sums of row `i` from column `j` on."""
        fn, depth = self._tile.fn, self._tile.dot.depth

        def step(first: Value, terms: int) -> None:
            def factors(name: str, lanes: int, read: Callable[[Value], Value]) -> list[Value]:
                given = [self._checked(read(first + k), name, lanes) for k in range(terms)]
                return given + [fn.const(self._dtype, 0, lanes)] * (depth - terms)

            self._tile.step(
                lambda i: concat(factors("a", 1, lambda k: a(i, k))),
                lambda j: interleave(factors("b", self.lanes, lambda k: b(k, j))),
            )

        for first, rest in fn.sweep(length, depth):
            if rest is None:
                step(first, depth)
            elif depth > 1:
                with fn.loop(first, first + rest) as k:
                    step(k, 1)

    def results(self) -> Iterator[tuple[int, int, Value]]:
        """Each vector of sums, after its row and its first column."""
        return self._tile.results()

    def _checked(self, factor: object, name: str, lanes: int) -> Value:
        if not isinstance(factor, Value) or (factor.dtype, factor.lanes) != (self._dtype, lanes):
            raise TypeError(f"{name} gives {factor!r}, and this tile needs {lanes} x {self._dtype}")
        return factor
