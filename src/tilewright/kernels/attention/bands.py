"""A band: a few tokens' queries, and the keys of a page that any of them sees."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.dtypes import f32, i32, u32
from tilewright.ir import Pointer, Value, Var, ceil_div, fma, maximum, select
from tilewright.isa import Isa
from tilewright.kernels.attention.multiply import Multiply
from tilewright.kernels.attention.pages import LANES, PAGE, Page, padded
from tilewright.kernels.attention.partials import LOWEST, SUMS, TOP, VALUES, exp2, partial_elements, with_bias
from tilewright.kernels.attention.queries import Queries


class Bias(NamedTuple):
    """The bias of the first query and the page's first key, and the bytes from there to the next of each axis."""

    data: Pointer
    head_stride: Value
    token_stride: Value
    key_stride: Value

    def from_token(self, token: Value) -> "Bias":
        return self._replace(data=self.data.skip(token * self.token_stride))

    def dense_row(self, head: Value, token: Value, start: Value, stop: Value) -> Pointer:
        fn, dtype = head.fn, self.data.dtype
        row = self.data.skip(head * self.head_stride + token * self.token_stride)
        buffer = fn.stack(dtype, PAGE)
        is_strided = self.key_stride.ne(dtype.size)
        with fn.when(is_strided, likely=False), fn.loop(start, stop) as key:
            buffer[key] = row.skip(key * self.key_stride).load()
        return Pointer.at(select(is_strided, buffer.address, row.address), dtype)


class Band:
    """LLVM is not asked to move work out of loops, so each step finds a row's addresses before its inner loop.

    Folding a vector's lanes is a long chain of latencies. In a loop of its own, the chains of many rows overlap.
    """

    def __init__(self, isa: Isa, queries: Queries, page: Pointer, keys: Value, scores: Pointer, ahead: Pointer) -> None:
        self.fn = page.fn
        self.multiply = Multiply(isa, page.dtype)
        self.queries = queries
        self.page = Page(page, queries.size, queries.value_size)
        self.ahead = Page(ahead.view(page.dtype), queries.size, queries.value_size)
        self.keys = keys
        self.scores = scores  # (rows, PAGE). They become the weights
        self.rows = queries.tokens * queries.group
        self.start, self.stop = queries.reach(keys, LANES)

    def score(self) -> None:
        width = padded(self.queries.size)
        scores = (self.scores + self.start, PAGE)
        queries = (self.queries.rows, width * f32.size)
        keys = (self.page.keys + self.start * width, LANES, width * LANES)
        extents = (self.rows, ceil_div(self.stop - self.start, LANES), self.queries.size)
        self.multiply.call(self.fn, *scores, *queries, *keys, *extents, self.ahead.keys)

    def mask_and_find_tops(self, bias: Bias | None) -> None:
        fn = self.fn
        with fn.loop(self.queries.group) as head, fn.loop(self.queries.tokens) as token:
            row = token * self.queries.group + head
            places = self.scores + row * PAGE
            terms = bias.dense_row(head, token, self.start, self.stop) if bias else None
            tops = Var(fn.const(f32, LOWEST, LANES))
            for key, is_visible in self._sweep(*self.queries.visible(token, self.keys)):
                scores = (places + key).load(LANES)
                if terms is not None:
                    count = None if is_visible is None else self.stop - key
                    scores = with_bias(scores, (terms + key).load(LANES, count).to(f32))
                if is_visible is not None:
                    scores = select(is_visible, scores, -math.inf)
                (places + key).store(scores)
                tops.value = maximum(scores, tops.value)  # passes over NaN
            (self.queries.partial(row) + TOP).store(tops.value)
        with fn.loop(self.rows) as row:
            top = self.queries.partial(row) + TOP
            top.store(_greatest_lane(top.load(LANES)))

    def _sweep(self, first: Value, stop: Value) -> Iterator[tuple[Value, Value | None]]:
        """Each vector of the band's keys, with a mask of those from `first` to `stop`, or at the start with None."""
        fn = self.fn
        edge = select(first > self.start, self.start, maximum(stop & -LANES, self.start))
        with fn.loop(self.start, edge, LANES) as key:
            yield key, None
        with fn.loop(edge, self.stop, LANES) as key:
            ranks = fn.const(u32, range(LANES)) + (key - first).to(u32)  # those of earlier keys wrap around
            yield key, ranks < (stop - first).to(u32)

    def _multiply_values(self) -> None:
        width = padded(self.queries.value_size)
        results = (self.queries.partials + VALUES, partial_elements(self.queries.value_size))
        values = (self.page.values + self.start * width, width, LANES)
        extents = (self.rows, width // LANES, self.stop - self.start)
        weights = (self.scores + self.start, PAGE * f32.size)
        self.multiply.call(self.fn, *results, *weights, *values, *extents, self.ahead.values)

    def weigh(self) -> None:
        fn = self.fn
        with fn.loop(self.rows) as row:
            places = self.scores + row * PAGE
            top = (self.queries.partial(row) + TOP).load(LANES)
            sums = Var(fn.const(f32, 0, LANES))
            with fn.loop(self.start, self.stop, LANES) as key:
                weights = exp2((places + key).load(LANES) - top)
                (places + key).store(weights)
                sums.value += weights
            (self.queries.partial(row) + SUMS).store(sums.value)

    def sum_values(self) -> None:
        """A weight of 0 leaves a sum as it is, unless the value is not finite. Then the first row shows it too."""
        fn = self.fn
        self._multiply_values()
        magnitudes = Var(fn.const(i32, 0, LANES))
        with fn.loop(0, self.queries.value_size, LANES) as i:
            first_row = (self.queries.partials + VALUES + i).load(LANES)
            magnitudes.value = maximum(magnitudes.value, abs(first_row).view(i32))
        with fn.when(~(magnitudes.value.reduce("max").view(f32) < math.inf), likely=False):
            self._sum_skipping_zeros()

    def _sum_skipping_zeros(self) -> None:
        fn = self.fn
        width = padded(self.queries.value_size)
        with fn.loop(self.rows) as row, fn.loop(0, width, LANES) as i:
            total = Var(fn.const(f32, 0, LANES))
            with fn.loop(self.start, self.stop) as key:
                weight = self.scores[row * PAGE + key]
                with fn.when(weight.ne(0.0)):
                    total.value = fma(weight, (self.page.values + key * width + i).load(LANES).to(f32), total.value)
            (self.queries.partial(row) + VALUES + i).store(total.value)


def _greatest_lane(x: Value) -> Value:
    """In every lane."""
    for distance in (8, 4, 2, 1):
        x = maximum(x, x.take(lane ^ distance for lane in range(LANES)))
    return x
