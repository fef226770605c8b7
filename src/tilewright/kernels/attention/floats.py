"""Attention in floats. A row is one query, `token * group + head`, and each lane of a vector of scores is one key.

A partial is a row of float32: its top in 16 lanes, its sum with key `i` in lane `i % 16`, and its padded values.
LLVM is not asked to move work out of loops, so each step finds a row's addresses before its inner loop.
"""

import math
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i64, u32
from tilewright.ir import Function, Pointer, Value, Var, maximum, select, sum_lanes
from tilewright.ir.values import Size
from tilewright.kernels.attention import pages
from tilewright.kernels.attention.driver import Bias, Block, Mask, Method
from tilewright.kernels.attention.pages import LANES, PAGE, Page, padded, power_of_two
from tilewright.kernels.attention.products import Float32s, MultiplyFloats, Product, multiply_mended
from tilewright.kernels.attention.softmax import LOG2_E, LOWEST, Rescaling, exp2, masked, mean, reciprocal_of
from tilewright.kernels.copy import Matrix
from tilewright.runtime import Subroutine

_TOP, _SUMS, _VALUES = 0, LANES, 2 * LANES


def partial_elements(value_size: Size) -> Size:
    return _VALUES + padded(value_size)


class Floats(Method):
    """For a cache, set `page` in place of loading it, and `ahead`, the page to fetch meanwhile."""

    name = "float"
    BLOCK = 24  # whole tiles on every CPU, whose scores take 12 KiB of L1
    TAKES_GROUPS = True
    KEY_ALIGNMENT = LANES

    def _reserve_all(self, tokens: Value) -> None:
        block_rows, width = maximum(self.group, self.BLOCK), partial_elements(self.value_size)
        self.scores = self._reserve_rows(f32, block_rows, PAGE)  # they become the weights
        self.later_partials = self._reserve(f32, block_rows * width)
        self.queries = self._reserve_rows(f32, tokens * self.group, padded(self.size))
        self.partials = self._reserve(f32, tokens * self.group * width)  # over the pages so far
        page = self._reserve(f32, pages.page_elements(self.size, self.value_size))
        self.page = Page(page, self.size, self.value_size)
        self.ahead: Page | None = None

    @staticmethod
    def nanoseconds(pairs: Value, queries: Value, size: Value) -> Value:
        return (pairs + 8 * queries) * (size + 8) >> 5

    def load_page(self, k: Matrix, v: Matrix, count: Value, following: tuple[Matrix, Matrix]) -> None:
        pages.StoreKeys(self.isa, k.data.dtype).call(self.fn, page=self.page.keys, keys=k, count=count, size=self.size)
        pages.store_rows(self.isa, self.page.values, v, count, self.value_size)

    def load_queries(self, block: Block) -> None:
        rows = self.queries.from_corner(block.first * self.group, 0)
        with self.fn.loop(self.group) as head:
            target = Matrix.dense(rows.at(head), self.group * rows.row_stride)
            source = block.q.from_corner(0, head)
            pages.store_rows(self.isa, target, source, block.mask.tokens, self.size, scale=block.scale * LOG2_E)

    def score(self, block: Block) -> None:
        page, (start, stop) = self.page, block.reach
        vector_bytes = LANES * page.keys.dtype.size
        keys = Matrix(page.keys + start * padded(self.size), vector_bytes, padded(self.size) * vector_bytes)
        queries, scores = self.queries.from_corner(block.first * self.group, 0), self.scores.from_corner(0, start)
        product = Product(scores, queries, keys, self._rows(block), stop - start, self.size)
        self._multiply(product, self.ahead.keys if self.ahead else None)
        if exponents := page.exponents:
            with self.fn.when(_any_of(exponents), likely=False):
                own = exponents + start
                multiply_mended(self.isa, product, lambda k, _q, _i, key: k * power_of_two((own + key).load(k.lanes)))

    def weigh(self, block: Block) -> None:
        bias, partials = block.bias, self._page_partials(block)
        weigh = Weigh(self.isa, bias.terms.data.dtype if bias else None)
        weigh.call(self.fn, scores=self.scores.data, partials=partials, mask=block.mask, bias=bias, group=self.group)

    def sum_values(self, block: Block) -> None:
        """A weight of 0 leaves a sum as it is, unless the value is not finite. Then the first row shows it too."""
        page, (start, stop) = self.page, block.reach
        sums = self._page_partials(block).from_corner(0, _VALUES)
        values = Matrix(page.values.at(start), page.values.row_stride, LANES * page.keys.dtype.size)
        weights, width = self.scores.from_corner(0, start), padded(self.value_size)
        product = Product(sums, weights, values, self._rows(block), width, stop - start)
        self._multiply(product, self.ahead.values.data if self.ahead else None)
        exponents = page.exponents_from(0, of_values=True)

        def mended(value: Value, weight: Value, key: Value, _column: Value) -> Value:
            return select(weight == 0.0, 0.0, value * power_of_two(exponents[start + key]) if exponents else value)

        is_spoiled = ~(pages.largest_magnitude(sums.data, width) < math.inf)
        with self.fn.when(is_spoiled | _any_of(exponents) if exponents else is_spoiled, likely=False):
            multiply_mended(self.isa, product, mended)

    def merge(self, block: Block) -> None:
        partials = self._partials_of(block)
        with self.fn.when(~block.is_first_page):
            self.add(partials, self.later_partials, self._rows(block))
        if block.out:
            with self.fn.when(block.is_last_page):
                self.divide(block.out, partials, block.mask.tokens)

    def add(self, earlier: Pointer, later: Pointer, rows: Value) -> None:
        Merge(self.isa).call(self.fn, earlier=earlier, later=later, rows=rows, value_size=self.value_size)

    def divide(self, out: Matrix, partials: Pointer, tokens: Value) -> None:
        routine = Divide(self.isa, out.data.dtype)
        routine.call(self.fn, out=out, partials=partials, tokens=tokens, group=self.group, size=self.value_size)

    def _rows(self, block: Block) -> Value:
        return block.mask.tokens * self.group

    def _partials_of(self, block: Block) -> Pointer:
        return self.partials + block.first * self.group * partial_elements(self.value_size)

    def _page_partials(self, block: Block) -> Matrix:
        partials = Pointer.select(block.is_first_page, self._partials_of(block), self.later_partials)
        return Matrix.dense(partials, partial_elements(self.value_size) * f32.size)

    def _multiply(self, product: Product, ahead: Pointer | None) -> None:
        routine = MultiplyFloats(self.isa, product.b.data.dtype, fetches=ahead is not None)
        routine.call(self.fn, product=product, ahead=ahead)


def _any_of(exponents: Pointer) -> Value:
    return exponents.view(i64).load(PAGE // i64.size).reduce("or") != 0


@dataclass(frozen=True)
class Weigh(Subroutine):
    """Make a block's scores into weights, and give its partials their tops and sums."""

    bias: DType | None

    def emit(
        self, fn: Function, scores: Float32s, partials: Matrix, mask: Mask, bias: Bias | None, group: Value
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
                        own = (terms + key).load(LANES, stop - key if is_edge else None).to(f32) if terms else None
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
        return Pointer.select(is_strided, buffer, row)


def _greatest_lane(x: Value) -> Value:
    """In every lane."""
    for distance in (8, 4, 2, 1):
        x = maximum(x, x.take(lane ^ distance for lane in range(LANES)))
    return x


@dataclass(frozen=True)
class Merge(Subroutine):
    """Add each of `rows` partials to that of the earlier pages."""

    def emit(self, fn: Function, earlier: Float32s, later: Float32s, rows: Value, value_size: Value) -> None:
        width = partial_elements(value_size)
        with fn.loop(rows) as row:
            kept, new = earlier + row * width, later + row * width
            tops = (kept + _TOP).load(LANES), (new + _TOP).load(LANES)
            (kept + _TOP).store(maximum(*tops))
            rescaling = Rescaling.of(*tops)
            with fn.loop(_SUMS, width, LANES) as i:
                (kept + i).store(rescaling.merge((kept + i).load(LANES), (new + i).load(LANES)))


@dataclass(frozen=True)
class Divide(Subroutine):
    """Write `values / sum` for the partials of `tokens` x `group` queries."""

    dtype: DType

    def emit(self, fn: Function, out: Matrix, partials: Float32s, tokens: Value, group: Value, size: Value) -> None:
        with fn.loop(group) as head, fn.loop(tokens) as token:
            partial = partials + (token * group + head) * partial_elements(size)
            result = out.view(self.dtype).at(token, head)
            reciprocal = reciprocal_of(sum_lanes((partial + _SUMS).load(LANES))).repeat(LANES)
            for i, rest in fn.sweep(size, LANES):
                pages.fetch_next_head(result + i, size)
                (result + i).store(mean((partial + _VALUES + i).load(LANES), reciprocal).to(self.dtype), rest)
