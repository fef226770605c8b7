"""Adds rows of B, each times an element of A, to rows of sums. Every sum takes its terms in the order of K."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i32
from tilewright.ir import Function, Value, Var, concat, interleave, maximum, minimum, select
from tilewright.isa import Dot
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Subroutine

WIDTH = 16  # the columns of the narrowest tile
_MOST_COLUMNS = 64
_LONG_ROW = 256  # so many columns repay a partial tile at each end
_ACCUMULATORS = 8  # two multiply-adds a cycle, with a latency of four
_STREAMS = 8  # rows of a large B that are read side by side: few enough for the CPU's prefetcher to follow
_CACHED_BYTES = 16 << 10  # so small a B stays in L1, in whatever order it is read


def sums_type(a: DType) -> DType:
    return f32 if a.is_float else i32


def multiply_add(sums: Value, x: Value, y: Value) -> Value:
    """Floats are fused where the CPU can, as in a packed product."""
    x, y = x.to(sums.dtype), y.to(sums.dtype)
    return x.times_plus(y, sums) if sums.dtype is f32 else sums + x * y


@dataclass(frozen=True)
class MultiplyAdd(Subroutine):
    """`sums = a @ b`, or `sums += a @ b` if `adds`. The sums and `b` have dense rows."""

    a: DType
    b: DType
    pairs: Dot | None = None  # an instruction that takes two terms at once, and so rounds in a way of its own

    def emit(
        self, fn: Function, sums: Matrix, a: Matrix, b: Matrix, rows: Value, columns: Value, k: Value, adds: Value
    ) -> None:
        sums, a, b = sums.as_dense(sums_type(self.a)), a.view(self.a), b.as_dense(self.b)
        is_one_pass = (columns <= WIDTH) | ((k * columns * self.b.size <= _CACHED_BYTES) & (rows > 1))
        depth = select(is_one_pass, maximum(k, 1), _STREAMS)
        tallest = _ACCUMULATORS * self.isa.lanes(f32) // WIDTH
        with fn.loop(0, maximum(k, 1), depth) as first:
            terms = minimum(k - first, depth)
            done = Var(fn.index(0))
            for height in (tallest >> halvings for halvings in range(tallest.bit_length())):
                with fn.forever() as leave:
                    leave.when(rows - done.value < height)
                    corners = sums.from_corner(done.value, 0), a.from_corner(done.value, first), b.from_corner(first, 0)
                    self._band(*corners, height, columns, terms, (adds | first) != 0)
                    done.value += height

    def _band(self, sums: Matrix, a: Matrix, b: Matrix, height: int, columns: Value, terms: Value, adds: Value) -> None:
        """A tile's height of rows. Wide tiles load less for each multiply-add, and narrow ones take what is left."""
        fn = terms.fn

        def tile(left: Value, width: int, count: Value | None = None) -> None:
            self._tile(sums.from_corner(0, left), a, b.from_corner(0, left), (height, width), count, terms, adds)

        wide = min(self.isa.registers // 2 * self.isa.lanes(f32) // height, _MOST_COLUMNS)
        edge = fn.index(0)
        if wide > WIDTH and not self.pairs:
            # A vector that straddles two cache lines comes from L2 at half the speed.
            unaligned = select(columns >= _LONG_ROW, -b.data.address // self.b.size % WIDTH, 0)
            with fn.when(unaligned > 0):
                tile(fn.index(0), WIDTH, unaligned)
            edge = columns - (columns - unaligned) % wide
            with fn.loop(unaligned, edge, wide) as j:
                tile(j, wide)
        for j, count in fn.sweep(columns - edge, WIDTH):
            tile(edge + j, WIDTH, count)

    def _tile(
        self, sums: Matrix, a: Matrix, b: Matrix, shape: tuple[int, int], count: Value | None, terms: Value, adds: Value
    ) -> None:
        fn, (height, width) = terms.fn, shape
        totals = [Var(fn.const(sums.data.dtype, 0, width)) for _ in range(height)]
        with fn.when(adds):
            for i, total in enumerate(totals):
                total.value = sums.at(i).load(width, count)
        if self.pairs:
            with fn.loop(0, terms - 1, 2) as k:
                self._add_pair(totals, a, b, count, k, 2)
            with fn.when(terms % 2 == 1):
                self._add_pair(totals, a, b, count, terms - 1, 1)
        else:
            with fn.loop(terms) as k:
                row = b.at(k).load(width, count)
                for i, total in enumerate(totals):
                    total.value = multiply_add(total.value, a.at(i, k).load(), row)
        for i, total in enumerate(totals):
            sums.at(i).store(total.value, count)

    def _add_pair(self, totals: list[Var], a: Matrix, b: Matrix, count: Value | None, k: Value, terms: int) -> None:
        """The terms from `k` on. A lone one is paired with zeros."""
        assert self.pairs
        dot, fn = self.pairs, k.fn
        rows = [b.at(k + d).load(WIDTH, count) if d < terms else fn.const(self.b, 0, WIDTH) for d in range(2)]
        for i, total in enumerate(totals):
            pair = concat([a.at(i, k + d).load() if d < terms else fn.const(self.a, 0) for d in range(2)])
            total.value = concat(
                [
                    dot(total.value[j:][: dot.lanes], dot.spread(pair), interleave([x[j:][: dot.lanes] for x in rows]))
                    for j in range(0, WIDTH, dot.lanes)
                ]
            )
