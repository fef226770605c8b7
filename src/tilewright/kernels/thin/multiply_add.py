"""Adds rows of B, each times an element of A, to rows of sums. Every sum has the order of a packed product."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i32
from tilewright.ir import Function, Value, Var, maximum, minimum, select
from tilewright.isa import Dot, MatrixDot
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.twins import multiply_in_order
from tilewright.kernels.engines.vector import BUSY_ACCUMULATORS, Tile
from tilewright.runtime import Subroutine

WIDTH = 16  # the columns of the narrowest tile
_MOST_COLUMNS = 64
_LONG_ROW = 256  # so many columns repay a partial tile at each end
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
    order: Dot | MatrixDot | None = None  # an instruction that takes several terms at once, in an order of its own

    def emit(
        self, fn: Function, sums: Matrix, a: Matrix, b: Matrix, rows: Value, columns: Value, k: Value, adds: Value
    ) -> None:
        sums, a, b = sums.as_dense(sums_type(self.a)), a.view(self.a), b.as_dense(self.b)
        is_one_pass = (columns <= WIDTH) | ((k * columns * self.b.size <= _CACHED_BYTES) & (rows > 1))
        depth = select(is_one_pass, maximum(k, 1), max(_STREAMS, self.order.depth if self.order else 1))
        tallest = BUSY_ACCUMULATORS * self.isa.lanes(f32) // WIDTH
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
        if wide > WIDTH:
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
        """With a `count` of columns, it is one vector wide."""
        fn, dtype = terms.fn, sums.data.dtype
        tile = Tile(fn, Dot("term", dtype, dtype, dtype, WIDTH, instruction=multiply_add), shape)
        with fn.when(adds):
            tile.load(lambda place: sums.at(*place).load(WIDTH, count))
        multiply_in_order(
            self.order,
            tile,
            lambda i, k: a.at(i, k).load().to(dtype),
            lambda k, j: b.at(k, j).load(WIDTH, count).to(dtype),
            terms,
        )
        for i, j, vector in tile.results():
            sums.at(i, j).store(vector, count)
