"""Attention's products, on the vector engine. Each element has a sum of its own, so a tile's shape changes no bit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, TypeAlias

from tilewright.dtypes import DType, f32, i32
from tilewright.ir import Function, Pointer, Value, maximum, minimum, round_up
from tilewright.isa import Dot, Isa
from tilewright.kernels.attention.codes import word_type
from tilewright.kernels.attention.pages import LANES
from tilewright.kernels.attention.softmax import LOWEST
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.vector import Tile, fused_dot
from tilewright.runtime import Subroutine

SHORT_BLOCK = 48  # queries, in 16-bit integers: whole tiles on x86, whose scores take 24 KiB of L1
TALLEST = 8  # each row of a tile takes one of x86's few scalar registers
_WIDEST = 4 * LANES

Float32s: TypeAlias = Annotated[Pointer, f32]


@dataclass(frozen=True)
class Product:
    """`c = a @ b`, in order and from zero. `c` has dense rows, and so has each panel of `b`, which is 16 columns."""

    c: Matrix
    a: Matrix
    b: Matrix  # (length, panels)
    rows: Value
    columns: Value
    length: Value


def _tile(
    dot: Dot, a: Matrix, b: Matrix, length: Value, shape: tuple[int, int], fetch: Callable[[Value], None] | None = None
) -> Tile:
    fn = length.fn
    tile = Tile(fn, dot, shape)
    rows = [a.at(i).view(dot.a) for i in tile.rows]
    if isinstance(a.row_stride, Value):  # or LLVM works each row's address out from the last one's, in every iteration
        rows = [Pointer.at(fn.opaque(row.address, "r"), dot.a) for row in rows]
    columns = {j: b.at(0, j // LANES) + j % LANES for j in tile.columns}

    def right(k: Value, j: int) -> Value:
        vector = columns[j].skip(k * b.row_stride).load(dot.lanes)
        return vector.to(f32) if dot.b is f32 else vector.view(dot.b)

    with fn.loop(length) as k:
        if fetch:
            fetch(k)
        tile.step(lambda i: rows[i].skip(k * a.column_stride).load(dot.depth), lambda j: right(k, j))
    return tile


def _widths(columns: Value, widest: int, step: int) -> Iterator[tuple[Value, int]]:
    """A loop over the columns, with a body for each width of tile: its first column, and that width."""
    with columns.fn.loop(0, columns, widest) as column:
        left = minimum(columns - column, widest)
        for width in range(step, widest + 1, step):
            with columns.fn.when((left > width - step) & (left <= width)):
                yield column, width


def _store(tile: Tile, c: Matrix) -> None:
    for i, j, sums in tile.results():
        c.at(i, j).store(sums)


@dataclass(frozen=True)
class MultiplyFloats(Subroutine):
    """Fused, for an `a` of dense float32. It writes whole panels, and exactly the product's rows."""

    dtype: DType  # of b
    fetches: bool  # as much from `ahead` as it reads of `b`: a cache streams from memory

    def emit(self, fn: Function, product: Product, ahead: Pointer | None) -> None:
        area = self.isa.floats.rows * self.isa.floats.columns
        tallest = min(self.isa.floats.rows, area // LANES)
        with fn.loop(0, product.rows, tallest) as row:
            for height in range(1, tallest + 1):
                with fn.when(minimum(product.rows - row, tallest) == height):
                    for column, width in _widths(product.columns, min(area // height & -LANES, _WIDEST), LANES):
                        for fetches in self._fetching(row, is_tallest=height == tallest):
                            self._multiply(product, row, column, (height, width), ahead if fetches else None)

    def _fetching(self, row: Value, *, is_tallest: bool) -> Iterator[bool]:
        """The first rows do it. Asking again would cost a prompt's later rows a tenth, on a shared core."""
        if not (self.fetches and is_tallest):
            yield self.fetches
            return
        with row.fn.branch(row == 0) as (first, later):
            with first:
                yield True
            with later:
                yield False

    def _multiply(
        self, product: Product, row: Value, column: Value, shape: tuple[int, int], ahead: Pointer | None
    ) -> None:
        size = shape[1] * self.dtype.size
        start = column * product.length * self.dtype.size
        fetch = (lambda k: _fetch_stream(self.isa, ahead, start + k * size, size)) if ahead else None
        a, b = product.a.as_dense(f32).from_corner(row, 0), product.b.view(self.dtype).from_corner(0, column // LANES)
        tile = _tile(fused_dot(self.isa), a, b, product.length, shape, fetch)
        _store(tile, product.c.as_dense(f32).from_corner(row, column))


def _fetch_stream(isa: Isa, start: Pointer, offset: Value, size: int) -> None:
    """Ask for the next `size` bytes of a page's keys or values, after `offset` have been asked for.

    For a CPU that does better with several streams, each 16 KiB is taken from its four quarters by rotation, 128
    bytes at a time. That rotates seven bits of the offset. One that likes a single stream likes it in L1.
    """
    for pair in range(0, size, 128):
        place = offset + pair
        if isa.integers.streams > 1:
            place = (place & ~0x3F80) | (place & 0x0180) << 5 | (place & 0x3E00) >> 2
        for line in range(0, min(size - pair, 128), 64):
            start.skip(place + line).prefetch(level=2 if isa.integers.streams > 1 else 1)


def multiply_mended(isa: Isa, product: Product, mend: Callable[[Value, Value, Value, Value], Value]) -> None:
    """As `MultiplyFloats`, but slowly, and with `mend(b, a, k, column)` in place of each vector of `b`."""
    fn, dot = product.rows.fn, fused_dot(isa)
    with fn.loop(product.rows) as row, fn.loop(0, round_up(product.columns, LANES), dot.lanes) as column:
        tile = Tile(fn, dot, (1, dot.lanes))
        with fn.loop(product.length) as k:
            a = product.a.at(row, k).load()
            b = (product.b.at(k, column // LANES) + column % LANES).load(dot.lanes).to(f32)
            tile.step(lambda _: a, lambda _: mend(b, a, k, column))
        _store(tile, product.c.from_corner(row, column))


@dataclass(frozen=True)
class Lookahead:
    """`count` rows of two matrices that will soon be needed. They are too far apart for the CPU to foresee.

    A product asks for `pace` of them for each 8 rows of its own, so they arrive while the multipliers are busy.
    """

    first: Matrix
    second: Matrix
    row_bytes: Value
    count: Value
    pace: Value


@dataclass(frozen=True)
class Fetch(Subroutine):
    def emit(self, fn: Function, first: Matrix, second: Matrix, row_bytes: Value, start: Value, stop: Value) -> None:
        with fn.loop(start, stop) as i, fn.loop(0, row_bytes, 128) as offset:
            for row in (first.at(i), second.at(i)):
                for line in (63, 127):  # a row that starts inside a line shares that with the head before
                    row.skip(offset + line).prefetch()


def _short_tiles(isa: Isa, product: Product, widest: int, ahead: Lookahead) -> Iterator[tuple[Value, Value, Tile]]:
    """A loop over a product of words: (row, column, tile). Tiles are whole, so they pass the last row."""
    fn, lanes = product.rows.fn, isa.lanes(f32)
    for column, width in _widths(product.columns, min(widest, isa.floats.columns), lanes):
        height = min(isa.floats.accumulators * lanes // width, TALLEST)
        b = Matrix(product.b.data + column, product.b.row_stride, LANES * product.b.data.dtype.size)
        with fn.loop(0, product.rows, height) as row:
            start, stop = row * ahead.pace >> 3, minimum((row + height) * ahead.pace >> 3, ahead.count)
            with fn.when((column == 0) & (start < stop)):
                Fetch(isa).call(
                    fn, first=ahead.first, second=ahead.second, row_bytes=ahead.row_bytes, start=start, stop=stop
                )
            yield row, column, _tile(isa.shorts, product.a.from_corner(row, 0), b, product.length, (height, width))


@dataclass(frozen=True)
class ScoreShorts(Subroutine):
    """Keys times queries, both scaled. `b` and `c` have rows of a block.

    A top is a query's greatest score that is not NaN, so it is right only if the scales after the last key's are NaN.
    """

    def emit(
        self,
        fn: Function,
        product: Product,
        key_scales: Float32s,
        query_scales: Float32s,
        tops: Float32s,
        ahead: Lookahead,
    ) -> None:
        word, lanes = word_type(self.isa), self.isa.lanes(f32)
        product = replace(product, a=product.a.as_dense(word), b=block_rows(product.b.data.view(word)))
        tops.store(fn.const(f32, LOWEST, SHORT_BLOCK))
        for key, query, tile in _short_tiles(self.isa, product, SHORT_BLOCK, ahead):
            scores = block_rows(product.c.data.view(f32)).from_corner(key, query)
            greatest = {j: (tops + query + j).load(lanes) for j in tile.columns}
            for i, j, sums in tile.results():
                vector = sums.to(f32) * (key_scales + key)[i] * (query_scales + query + j).load(lanes)
                scores.at(i, j).store(vector)
                greatest[j] = maximum(vector, greatest[j])
            for j, top in greatest.items():
                (tops + query + j).store(top)


@dataclass(frozen=True)
class SumShorts(Subroutine):
    """Weights times values, in int32. `a` is the transpose of rows of a block."""

    def emit(self, fn: Function, product: Product, ahead: Lookahead) -> None:
        word = word_type(self.isa)
        product = replace(product, a=block_rows(product.a.data.view(word)).transposed, b=product.b.view(word))
        for row, column, tile in _short_tiles(self.isa, product, _WIDEST, ahead):
            _store(tile, product.c.as_dense(i32).from_corner(row, column))


def block_rows(data: Pointer) -> Matrix:
    """With an element for each query of a block. A product gains from knowing that stride as it is compiled."""
    return Matrix.dense(data, SHORT_BLOCK * data.dtype.size)
