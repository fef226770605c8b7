"""Attention in floats. A row is one query, `token * group + head`, and each lane of a vector of scores is one key.

A partial is a row of float32: its top in 16 lanes, its sum with key `i` in lane `i % 16`, and its padded values.
LLVM is not asked to move work out of loops, so each step finds a row's addresses before its inner loop.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

from tilewright.dtypes import DType, f32, i64, u32
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, maximum, minimum, select, sum_lanes
from tilewright.ir.values import Size
from tilewright.kernels.attention import pages
from tilewright.kernels.attention.driver import Bias, Mask, Method, Queries
from tilewright.kernels.attention.pages import LANES, PAGE, Page, dense_rows, padded, power_of_two
from tilewright.kernels.attention.softmax import LOG2_E, LOWEST, Shares, exp2, masked, mean, reciprocal_of
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.vector import Tile, fused_dot
from tilewright.runtime import Subroutine

_TOP, _SUMS, _VALUES = 0, LANES, 2 * LANES
_WIDEST = 4  # vectors in a tile


def partial_elements(value_size: Size) -> Size:
    return _VALUES + padded(value_size)


class Floats(Method):
    """For a cache, set `page` in place of loading it, and `ahead`, the page to fetch meanwhile."""

    name = "float"
    BLOCK = 24  # whole tiles on every CPU, whose scores take 12 KiB of L1
    TAKES_GROUPS = True

    def _reserve_all(self, tokens: Value) -> None:
        block_rows, width = maximum(self.group, self.BLOCK), partial_elements(self.value_size)
        self.scores = Matrix.dense(self._reserve(f32, block_rows * PAGE), PAGE * f32.size)  # they become the weights
        self.later_partials = self._reserve(f32, block_rows * width)
        self.queries = dense_rows(self._reserve(f32, tokens * self.group * padded(self.size)), self.size)
        self.partials = self._reserve(f32, tokens * self.group * width)  # over the pages so far
        self.page = Page(
            self._reserve(f32, pages.page_elements(self.size, self.value_size)), self.size, self.value_size
        )
        self.ahead: Page | None = None

    @staticmethod
    def nanoseconds(pairs: Value, queries: Value, size: Value) -> Value:
        return (pairs + 8 * queries) * (size + 8) >> 5

    def load_page(self, k: Matrix, v: Matrix, count: Value) -> None:
        self.page.store(self.isa, k, v, count)

    def load_queries(self, block: Queries, first: Value) -> None:
        with self.fn.loop(self.group) as head:
            target = Matrix.dense(self.queries.at(first * self.group + head), self.group * self.queries.row_stride)
            source = block.q.from_corner(0, head)
            pages.store_rows(self.isa, target, source, block.mask.tokens, self.size, scale=block.scale * LOG2_E)

    def score(self, block: Queries, first: Value) -> None:
        page, (start, stop) = self.page, block.mask.reach(LANES)
        vector_bytes = LANES * page.keys.dtype.size
        keys = Matrix(page.keys + start * padded(self.size), vector_bytes, padded(self.size) * vector_bytes)
        queries, scores = self.queries.from_corner(first * self.group, 0), self.scores.from_corner(0, start)
        product = Product(scores, queries, keys, self._rows(block), ceil_div(stop - start, LANES), self.size)
        self._multiply(product, self.ahead and self.ahead.keys)
        if (exponents := page.exponents) is not None:

            def scaled(key: Value, _factor: Value, _coordinate: Value, column: Value) -> Value:
                return key * power_of_two((exponents + start + column).load(key.lanes))

            with self.fn.when(_any_of(exponents), likely=False):
                self._multiply_again(product, scaled)

    def weigh(self, block: Queries, first: Value, is_first_page: Value) -> None:
        Weigh(self.isa, block.bias and block.bias.terms.data.dtype).call(
            self.fn,
            scores=self.scores.data,
            partials=self._page_partials(first, is_first_page),
            mask=block.mask,
            bias=block.bias,
            group=self.group,
        )

    def sum_values(self, block: Queries, first: Value, is_first_page: Value) -> None:
        """A weight of 0 leaves a sum as it is, unless the value is not finite. Then the first row shows it too."""
        page, (start, stop) = self.page, block.mask.reach(LANES)
        sums = self._page_partials(first, is_first_page).from_corner(0, _VALUES)
        values = Matrix(page.values.at(start), page.values.row_stride, LANES * page.keys.dtype.size)
        weights, width = self.scores.from_corner(0, start), padded(self.value_size)
        product = Product(sums, weights, values, self._rows(block), width // LANES, stop - start)
        self._multiply(product, self.ahead and self.ahead.values.data)

        def weighed(value: Value, weight: Value, key: Value, _column: Value) -> Value:
            if page.exponents is not None:
                value = value * power_of_two(page.exponents[PAGE + start + key])
            return select(weight == 0.0, 0.0, value)

        is_wrong = ~(pages.largest_magnitude(sums.data, width) < math.inf)
        with self.fn.when(
            is_wrong if page.exponents is None else is_wrong | _any_of(page.exponents + PAGE), likely=False
        ):
            self._multiply_again(product, weighed)

    def merge(self, block: Queries, first: Value, is_first_page: Value, is_last_page: Value) -> None:
        partials = self._partials_from(first)
        with self.fn.when(~is_first_page):
            self.add(partials, self.later_partials, self._rows(block))
        if block.out:
            with self.fn.when(is_last_page):
                self.divide(block.out, partials, block.mask.tokens)

    def add(self, earlier: Pointer, later: Pointer, rows: Value) -> None:
        Merge(self.isa).call(self.fn, earlier=earlier, later=later, rows=rows, value_size=self.value_size)

    def divide(self, out: Matrix, partials: Pointer, tokens: Value) -> None:
        routine = Divide(self.isa, out.data.dtype)
        routine.call(self.fn, out=out, partials=partials, tokens=tokens, group=self.group, size=self.value_size)

    def _rows(self, block: Queries) -> Value:
        return block.mask.tokens * self.group

    def _partials_from(self, token: Value) -> Pointer:
        return self.partials + token * self.group * partial_elements(self.value_size)

    def _page_partials(self, first: Value, is_first_page: Value) -> Matrix:
        address = select(is_first_page, self._partials_from(first).address, self.later_partials.address)
        return Matrix.dense(Pointer.at(address, f32), partial_elements(self.value_size) * f32.size)

    def _multiply(self, product: "Product", ahead: Pointer | None) -> None:
        Multiply(self.isa, product.b.data.dtype, fetches=ahead is not None).call(self.fn, product=product, ahead=ahead)

    def _multiply_again(self, product: "Product", mend: Callable[[Value, Value, Value, Value], Value]) -> None:
        """The rare and slow way, with `mend(b, a, k, column)` in place of each vector of `b`."""
        fn, dot = self.fn, fused_dot(self.isa)
        with fn.loop(product.rows) as row, fn.loop(0, product.vectors * LANES, dot.lanes) as column:
            tile = Tile(fn, dot, (1, dot.lanes))
            with fn.loop(product.length) as k:
                a = product.a.at(row, k).load()
                b = (product.b.at(k, column // LANES) + column % LANES).load(dot.lanes).to(f32)
                tile.step(lambda _: a, lambda _: mend(b, a, k, column))
            product.c.at(row, column).store(tile.sums[0, 0].value)


def _any_of(exponents: Pointer) -> Value:
    return exponents.view(i64).load(PAGE // i64.size).reduce("or") != 0


@dataclass(frozen=True)
class Product:
    """`c = a @ b`, fused, in order and from zero. `a` and `c` are dense float32, and a column of `b` is a vector."""

    c: Matrix
    a: Matrix
    b: Matrix
    rows: Value
    vectors: Value
    length: Value


@dataclass(frozen=True)
class Multiply(Subroutine):
    """Each element has a sum of its own, so the shape of a tile changes no bit."""

    dtype: DType  # of b
    fetches: bool  # as much from `ahead` as it reads of `b`: a cache streams from memory

    def emit(self, fn: Function, product: Product, ahead: Pointer | None) -> None:
        tiling = self.isa.floats
        accumulators = tiling.rows * tiling.columns // LANES
        tallest = min(tiling.rows, accumulators)
        with fn.loop(0, product.rows, tallest) as row:
            for height in range(1, tallest + 1):
                widest = min(accumulators // height, _WIDEST)
                with fn.when(minimum(product.rows - row, tallest) == height), fn.loop(0, product.vectors, widest) as at:
                    for width in range(1, widest + 1):
                        with fn.when(minimum(product.vectors - at, widest) == width):
                            for fetches in self._fetching(row, is_tallest=height == tallest):
                                self._tile(product, (row, at), (height, width), ahead if fetches else None)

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

    def _tile(self, product: Product, at: tuple[Value, Value], shape: tuple[int, int], ahead: Pointer | None) -> None:
        (row, vector), (height, width) = at, shape
        fn, dot, vector_bytes = row.fn, fused_dot(self.isa), LANES * self.dtype.size
        a_rows = [product.a.as_dense(f32).at(row + i) for i in range(height)]
        b_vectors = [product.b.view(self.dtype).at(0, vector + j) for j in range(width)]
        tile = Tile(fn, dot, (height, width * LANES))
        with fn.loop(product.length) as k:
            if ahead is not None:
                offset = (vector * product.length + k * width) * vector_bytes
                pages.fetch_ahead(self.isa, ahead, offset, width * vector_bytes)
            b_offset = k * product.b.row_stride
            tile.step(
                lambda i: a_rows[i][k],
                lambda j: (b_vectors[j // LANES] + j % LANES).skip(b_offset).load(dot.lanes).to(f32),
            )
        c = product.c.as_dense(f32).from_corner(row, vector * LANES)
        for i, j, sums in tile.results():
            c.at(i, j).store(sums)


@dataclass(frozen=True)
class Weigh(Subroutine):
    """Make a block's scores into weights, and give its partials their tops and sums."""

    bias: DType | None

    def emit(
        self,
        fn: Function,
        scores: Annotated[Pointer, f32],
        partials: Matrix,
        mask: Mask,
        bias: Bias | None,
        group: Value,
    ) -> None:
        partials, (start, stop) = partials.as_dense(f32), mask.reach(LANES)
        with fn.loop(mask.tokens) as token:
            first, last = mask.seen_by(token)
            edge = select(first > start, start, maximum(last & -LANES, start))  # the keys before it need no mask
            with fn.loop(group) as head:
                row = token * group + head
                places = scores + row * PAGE
                terms = self._dense_bias(bias, head, token, start, stop)
                tops = Var(fn.const(f32, LOWEST, LANES))
                for is_edge, keys in ((False, (start, edge)), (True, (edge, stop))):
                    with fn.loop(*keys, LANES) as key:
                        ranks = fn.const(u32, range(LANES)) + (key - first).to(u32)  # those of earlier keys wrap around
                        is_visible = ranks < (last - first).to(u32) if is_edge else None
                        own = terms and (terms + key).load(LANES, stop - key if is_edge else None).to(f32)
                        vector = masked((places + key).load(LANES), own, is_visible)
                        if is_edge or terms:
                            (places + key).store(vector)
                        tops.value = maximum(vector, tops.value)  # passes over NaN
                partials.at(row, _TOP).store(tops.value)
        # Folding a vector's lanes is a long chain of latencies. In a loop of its own, the chains of many rows overlap.
        with fn.loop(mask.tokens * group) as row:
            partials.at(row, _TOP).store(_greatest_lane(partials.at(row, _TOP).load(LANES)))
        with fn.loop(mask.tokens * group) as row:
            places = scores + row * PAGE
            top = partials.at(row, _TOP).load(LANES)
            sums = Var(fn.const(f32, 0, LANES))
            with fn.loop(start, stop, LANES) as key:
                weights = exp2((places + key).load(LANES) - top)
                (places + key).store(weights)
                sums.value += weights
            partials.at(row, _SUMS).store(sums.value)

    def _dense_bias(self, bias: Bias | None, head: Value, token: Value, start: Value, stop: Value) -> Pointer | None:
        if not (self.bias and bias):
            return None
        fn, key_stride = head.fn, head.fn.index(bias.terms.column_stride)
        row = bias.terms.view(self.bias).at(token).skip(head * bias.head_stride)
        buffer = fn.stack(self.bias, PAGE)
        is_strided = key_stride != self.bias.size
        with fn.when(is_strided, likely=False), fn.loop(start, stop) as key:
            buffer[key] = row.skip(key * key_stride).load()
        return Pointer.at(select(is_strided, buffer.address, row.address), self.bias)


def _greatest_lane(x: Value) -> Value:
    """In every lane."""
    for distance in (8, 4, 2, 1):
        x = maximum(x, x.take(lane ^ distance for lane in range(LANES)))
    return x


@dataclass(frozen=True)
class Merge(Subroutine):
    """Add each of `rows` partials to that of the earlier pages."""

    def emit(
        self,
        fn: Function,
        earlier: Annotated[Pointer, f32],
        later: Annotated[Pointer, f32],
        rows: Value,
        value_size: Value,
    ) -> None:
        width = partial_elements(value_size)
        with fn.loop(rows) as row:
            kept, new = earlier + row * width, later + row * width
            tops = (kept + _TOP).load(LANES), (new + _TOP).load(LANES)
            (kept + _TOP).store(maximum(*tops))
            shares = Shares.of(*tops)
            with fn.loop(_SUMS, width, LANES) as i:
                (kept + i).store(shares.merge((kept + i).load(LANES), (new + i).load(LANES)))


@dataclass(frozen=True)
class Divide(Subroutine):
    """Write `values / sum` for the partials of `tokens` x `group` queries."""

    dtype: DType

    def emit(
        self, fn: Function, out: Matrix, partials: Annotated[Pointer, f32], tokens: Value, group: Value, size: Value
    ) -> None:
        with fn.loop(group) as head, fn.loop(tokens) as token:
            partial = partials + (token * group + head) * partial_elements(size)
            result = out.view(self.dtype).at(token, head)
            reciprocal = reciprocal_of(sum_lanes((partial + _SUMS).load(LANES))).repeat(LANES)
            for i, rest in fn.sweep(size, LANES):
                pages.fetch_next_head(result + i, size)
                (result + i).store(mean((partial + _VALUES + i).load(LANES), reciprocal).to(self.dtype), rest)
