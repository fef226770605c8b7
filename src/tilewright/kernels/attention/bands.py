"""A band: a few tokens' queries, and the keys of a page that any of them sees. Its steps, in floats and in integers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tilewright.dtypes import f32, i16, i32, u32
from tilewright.ir import Pointer, Value, Var, ceil_div, clamp, fma, maximum, select, sum_lanes
from tilewright.isa import Isa
from tilewright.kernels.attention.multiply import Multiply
from tilewright.kernels.attention.pages import LANES, PAGE, Page, padded
from tilewright.kernels.attention.partials import LOG2_E, SUMS, TOP, VALUES, exp2, partial_elements
from tilewright.kernels.attention.queries import Queries
from tilewright.kernels.attention.shorts import LARGEST_CODE, LEAST_SCALE, ShortPage, as_codes

_LOWEST = float(np.finfo(np.float32).min)  # the top of no scores. With -inf, their weights would be NaN
_LARGEST_BIAS = 2e38  # so that it is still finite as a logarithm to the base 2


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


class _Band(ABC):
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
            read = self._score_reader(row)
            terms = bias.dense_row(head, token, self.start, self.stop) if bias else None
            tops = Var(fn.const(f32, _LOWEST, LANES))
            for key, is_visible in self._sweep(*self.queries.visible(token, self.keys)):
                scores = read(places, key)
                if terms is not None:
                    count = None if is_visible is None else self.stop - key
                    scores = _with_bias(scores, (terms + key).load(LANES, count).to(f32))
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

    @abstractmethod
    def _score_reader(self, row: Value) -> Callable[[Pointer, Value], Value]:
        """A function from a row's products and a key to a vector of scores."""

    def _multiply_values(self, weights: Pointer) -> None:
        width = padded(self.queries.value_size)
        results = (self.queries.partials + VALUES, partial_elements(self.queries.value_size))
        values = (self.page.values + self.start * width, width, LANES * self.multiply.depth)
        extents = (self.rows, width // LANES, self.stop - self.start)
        self.multiply.call(
            self.fn, *results, weights + self.start, PAGE * f32.size, *values, *extents, self.ahead.values
        )


class FloatBand(_Band):
    def _score_reader(self, row: Value) -> Callable[[Pointer, Value], Value]:
        return lambda products, key: (products + key).load(LANES)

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
        self._multiply_values(self.scores)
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


class ShortBand(_Band):
    """Each weight takes its value's scale on. A row of them then becomes codes that add up to about 32,767.

    So their products with the values' codes sum to under 2 ** 31, and a row with one great weight gives it 15 bits.
    """

    def __init__(self, isa: Isa, queries: Queries, page: Pointer, keys: Value, scores: Pointer, ahead: Pointer) -> None:
        super().__init__(isa, queries, page, keys, scores, ahead)
        short_page = ShortPage(page, queries.size, queries.value_size)
        self.key_scales = short_page.key_scales
        self.value_scales = short_page.value_scales

    def _score_reader(self, row: Value) -> Callable[[Pointer, Value], Value]:
        scale = self.queries.scale(row).load().repeat(LANES)

        def read(products: Pointer, key: Value) -> Value:
            return (products + key).view(i32).load(LANES).to(f32) * (self.key_scales + key).load(LANES) * scale

        return read

    def _weight_scale(self, row: Value) -> Pointer:
        return self.queries.scale(row) + 1

    def weigh(self) -> None:
        fn = self.fn
        with fn.loop(self.rows) as row:
            places = self.scores + row * PAGE
            top = (self.queries.partial(row) + TOP).load(LANES)
            sums = Var(fn.const(f32, 0, LANES))
            scaled_sums = Var(fn.const(f32, 0, LANES))
            with fn.loop(self.start, self.stop, LANES) as key:
                weights = exp2((places + key).load(LANES) - top, rough=True)
                scaled = weights * (self.value_scales + key).load(LANES)
                (places + key).store(scaled)
                sums.value += weights
                scaled_sums.value += scaled
            (self.queries.partial(row) + SUMS).store(sums.value)
            (self.queries.partial(row) + VALUES).store(scaled_sums.value)  # whose place is still free
        with fn.loop(self.rows) as row:
            total = sum_lanes((self.queries.partial(row) + VALUES).load(LANES))
            self._weight_scale(row).store(maximum(total * (1 / LARGEST_CODE), LEAST_SCALE))
        with fn.loop(self.rows) as row:
            places = self.scores + row * PAGE
            reciprocal = (1.0 / self._weight_scale(row).load()).repeat(LANES)
            with fn.loop(self.start, self.stop, LANES) as key:
                (places.view(i16) + key).store(as_codes((places + key).load(LANES), reciprocal))

    def sum_values(self) -> None:
        self._multiply_values(self.scores.view(i16))
        with self.fn.loop(0, self.queries.value_size, LANES) as i, self.fn.loop(self.rows) as row:
            place = self.queries.partial(row) + VALUES + i
            place.store(place.load(LANES).view(i32).to(f32) * self._weight_scale(row).load())


def _with_bias(scores: Value, terms: Value) -> Value:
    biased = fma(clamp(terms, -_LARGEST_BIAS, _LARGEST_BIAS), LOG2_E, scores)
    return select(terms.eq(-math.inf), terms, biased)


def _greatest_lane(x: Value) -> Value:
    """In every lane."""
    for distance in (8, 4, 2, 1):
        x = maximum(x, x.take(lane ^ distance for lane in range(LANES)))
    return x
