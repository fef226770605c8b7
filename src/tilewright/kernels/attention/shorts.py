"""Attention with 16-bit integers in both products, which x86 multiplies at twice the rate of floats.

Each lane of a vector of scores is one query. So a softmax never folds lanes, which would be most of the work for a
short sequence, and the width of the vectors changes no bit. Each query, key and value has a scale of its own, so no
token's codes depend on another's. Tiles are always whole: what they read and write past their last row is never used.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Annotated

from tilewright.dtypes import f32, i16, i32
from tilewright.ir import Function, Pointer, Value, Var, ceil_div, clamp, maximum, minimum, round_up, select
from tilewright.isa import Isa
from tilewright.kernels.attention.codes import LARGEST_CODE, LEAST_SCALE, Quantize, as_words, row_words, word_type
from tilewright.kernels.attention.driver import Method, Queries
from tilewright.kernels.attention.pages import PAGE, fetch_next_head
from tilewright.kernels.attention.softmax import LOG2_E, LOWEST, Shares, exp2, masked, mean, reciprocal_of
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.engines.vector import Tile
from tilewright.runtime import Subroutine

_BLOCK = 48  # whole tiles on x86, whose scores take 24 KiB of L1
_TALLEST = 8  # each row of a tile takes one of x86's few scalar registers


class Shorts(Method):
    name = "int16"
    BLOCK = _BLOCK
    TAKES_GROUPS = False

    def _reserve_all(self, tokens: Value) -> None:
        self.lanes, self.depth = self.isa.lanes(f32), self.isa.shorts.depth
        self.words, self.width = row_words(self.isa, self.size), round_up(self.value_size, self.lanes)
        word, keys = word_type(self.isa), PAGE + _TALLEST
        # Of a block. `spare` has the words of its queries, then its bias, and then the words of its weights
        self.scores = Matrix.dense(self._reserve(f32, keys * _BLOCK), _BLOCK * f32.size)  # they become the weights
        self.spare = self._reserve(f32, maximum(self.words, PAGE) * _BLOCK)
        self.products = self._reserve(i32, (_BLOCK + _TALLEST) * self.width)
        self.tops, self.sums, self.weight_scales = (self._reserve(f32, _BLOCK) for _ in range(3))
        # Of a page
        self.key_scales, self.value_scales = (self._reserve(f32, keys) for _ in range(2))
        self.keys = self._reserve(word, keys * self.words)
        self.values = self._reserve(word, PAGE // self.depth * self.width)
        # Of the span, with its partials over the pages so far
        self.queries = self._reserve(word, tokens * self.words)
        self.query_scales, self.kept_tops, self.kept_sums = (self._reserve(f32, tokens) for _ in range(3))
        self.kept_values = self._reserve(f32, tokens * self.width)

    @staticmethod
    def nanoseconds(pairs: Value, queries: Value, size: Value) -> Value:
        return (pairs + 32 * queries) * (size + 16) >> 6

    def _quantize(self, words: Pointer, scales: Pointer, rows: Matrix, count: Value, *, are_values: bool) -> None:
        size = self.value_size if are_values else self.size
        routine = Quantize(self.isa, rows.data.dtype, are_values)
        routine.call(self.fn, words=words, scales=scales, rows=rows, count=count, size=size)

    def load_page(self, k: Matrix, v: Matrix, count: Value) -> None:
        fn, lanes = self.fn, self.lanes
        self._quantize(self.keys, self.key_scales, k, count, are_values=False)
        self._quantize(self.values, self.value_scales, v, count, are_values=True)
        # The NaN of a value's scale moves to its key's, where a mask can overwrite it.
        with fn.loop(0, count, lanes) as i:
            scales = (self.value_scales + i).load(lanes)
            is_finite = scales - scales == 0.0
            (self.key_scales + i).store(select(is_finite, (self.key_scales + i).load(lanes), scales))
            (self.value_scales + i).store(select(is_finite, scales, 0.0))
        (self.key_scales + count).store(fn.const(f32, math.nan, _TALLEST))
        self.value_scales[count] = 0.0

    def load_queries(self, block: Queries, first: Value) -> None:
        fn, lanes, count, word = self.fn, self.lanes, block.mask.tokens, word_type(self.isa)
        scales, plain = self.query_scales + first, Matrix.dense(self.spare.view(word), self.words * word.size)
        self._quantize(plain.data, scales, block.q, count, are_values=False)
        Copy(self.isa, word.size)(self._queries(first), plain.transposed, self.words, round_up(count, lanes))
        with fn.loop(0, count, lanes) as query:
            # A lane with no query has a scale that could make subnormal scores, which are slow.
            own = select(fn.first_lanes(count - query, lanes), (scales + query).load(lanes), 0.0)
            (scales + query).store(own * (block.scale * LOG2_E))

    def _queries(self, first: Value) -> Matrix:
        return Matrix.dense(self.queries + first * self.words, _BLOCK * self.queries.dtype.size)

    def score(self, block: Queries, first: Value) -> None:
        start, stop = block.mask.reach(self.depth)
        keys = Codes(self.keys + start * self.words, self.key_scales + start, stop - start)
        queries = Codes(self._queries(first).data, self.query_scales + first, block.mask.tokens)
        scores = self.scores.at(start)
        Score(self.isa).call(self.fn, scores=scores, tops=self.tops, keys=keys, queries=queries, words=self.words)

    def weigh(self, block: Queries, first: Value, is_first_page: Value) -> None:
        """Each weight takes its value's scale on."""
        fn, lanes, (start, stop) = self.fn, self.lanes, block.mask.reach(self.depth)
        with fn.when(block.mask.hides_any | (block.bias is not None)):
            self._mask(block, start, stop)
        with fn.loop(0, block.mask.tokens, lanes) as query:
            scores = self.scores.from_corner(0, query)
            scores.at(stop).store(fn.const(f32, -math.inf, lanes))  # fills the last word up
            top = (self.tops + query).load(lanes)
            sums = Var(fn.const(f32, 0, lanes))
            scaled_sums = Var(fn.const(f32, 0, lanes))
            with fn.loop(start, stop, self.depth) as word_start:
                for key in (word_start + n for n in range(self.depth)):
                    weights = exp2(scores.at(key).load(lanes) - top, rough=True)
                    scaled = weights * self.value_scales[key]
                    scores.at(key).store(scaled)
                    sums.value += weights
                    scaled_sums.value += scaled
            (self.sums + query).store(sums.value)
            (self.weight_scales + query).store(maximum(scaled_sums.value * (1 / LARGEST_CODE), LEAST_SCALE))

    def _mask(self, block: Queries, start: Value, stop: Value) -> None:
        """It finds the tops anew."""
        fn, lanes, mask = self.fn, self.lanes, block.mask
        terms = None
        if block.bias:
            bias, dtype = block.bias.terms.from_corner(0, start), block.bias.terms.data.dtype
            terms = Matrix.dense(self.spare.view(dtype), _BLOCK * dtype.size)
            Copy(self.isa, dtype.size)(terms.from_corner(start, 0), bias.transposed, stop - start, mask.tokens)
        with fn.loop(0, mask.tokens, lanes) as query:
            is_query = fn.first_lanes(mask.tokens - query, lanes)
            firsts, lasts = (
                clamp(edge + query, -lanes, PAGE).to(i32) + fn.const(i32, range(lanes))
                for edge in (mask.start, mask.stop)
            )
            top = Var(fn.const(f32, LOWEST, lanes))
            with fn.loop(start, stop) as key:
                place = self.scores.at(key, query)
                # Stale lanes may be subnormal, which is slow.
                own = terms and select(is_query, terms.at(key, query).load(lanes).to(f32), 0.0)
                scores = masked(place.load(lanes), own, (firsts <= key.to(i32)) & (lasts > key.to(i32)))
                place.store(scores)
                top.value = maximum(scores, top.value)
            (self.tops + query).store(top.value)

    def sum_values(self, block: Queries, first: Value, is_first_page: Value) -> None:
        """A query's weights become codes that add up to about 32,767.

        So their products with the values' codes sum to under 2 ** 31, and one great weight gets all 15 bits.
        """
        fn, lanes, depth, (start, stop) = self.fn, self.lanes, self.depth, block.mask.reach(self.depth)
        words, weights = ceil_div(stop - start, depth), self.spare.view(word_type(self.isa))
        with fn.loop(0, block.mask.tokens, lanes) as query:
            reciprocal = 1.0 / (self.weight_scales + query).load(lanes)
            scores = self.scores.from_corner(start, query)
            with fn.loop(words) as word:
                vectors = [scores.at(word * depth + n).load(lanes) for n in range(depth)]
                (weights + query + word * _BLOCK).store(as_words(vectors, [reciprocal] * depth))
        values = self.values + start // depth * self.width
        SumValues(self.isa).call(
            fn,
            sums=self.products,
            weights=weights,
            values=values,
            rows=block.mask.tokens,
            words=words,
            width=self.width,
        )

    def merge(self, block: Queries, first: Value, is_first_page: Value, is_last_page: Value) -> None:
        for is_first, is_last in product((False, True), repeat=2):
            with self.fn.when((is_first_page == is_first) & (is_last_page == is_last)):
                self._merge(block.mask.tokens, first, block.out if is_last else None, has_earlier=not is_first)

    def _merge(self, count: Value, first: Value, out: Matrix | None, *, has_earlier: bool) -> None:
        fn, lanes = self.fn, self.lanes
        earlier_shares, later_shares, reciprocals = (fn.stack(f32, _BLOCK) for _ in range(3))
        with fn.loop(0, count, lanes) as query:
            kept_top, kept_sums = self.kept_tops + first + query, self.kept_sums + first + query
            top, sums = (self.tops + query).load(lanes), (self.sums + query).load(lanes)
            if has_earlier:
                shares = Shares.of(kept_top.load(lanes), top)
                (earlier_shares + query).store(shares.earlier)
                (later_shares + query).store(shares.later)
                top, sums = maximum(kept_top.load(lanes), top), shares.merge(kept_sums.load(lanes), sums)
            if out:
                (reciprocals + query).store(reciprocal_of(sums))
            else:
                kept_top.store(top)
                kept_sums.store(sums)
        for i, rest in fn.sweep(self.value_size, lanes):
            with fn.loop(count) as query:
                kept = self.kept_values + (first + query) * self.width + i
                values = (self.products + query * self.width + i).load(lanes).to(f32) * self.weight_scales[query]
                if has_earlier:
                    values = Shares(earlier_shares[query], later_shares[query]).merge(kept.load(lanes), values)
                if out:
                    fetch_next_head(out.at(query) + i, self.value_size)
                    (out.at(query) + i).store(mean(values, reciprocals[query]).to(out.data.dtype), rest)
                else:
                    kept.store(values)


def _shapes(isa: Isa, columns: Value, widest: int) -> Iterator[tuple[Value, tuple[int, int]]]:
    """A loop over the columns, with a body for each shape of tile: its first column, and that shape."""
    fn, lanes = columns.fn, isa.lanes(f32)
    widest = min(widest, isa.floats.columns)
    with fn.loop(0, columns, widest) as column:
        left = minimum(columns - column, widest)
        for width in range(lanes, widest + 1, lanes):
            with fn.when((left > width - lanes) & (left <= width)):
                yield column, (min(isa.floats.accumulators * lanes // width, _TALLEST), width)


def _multiply(isa: Isa, a: Matrix, b: Matrix, length: Value, shape: tuple[int, int]) -> Tile:
    """`a @ b`, for matrices of words."""
    fn, dot = length.fn, isa.shorts
    tile = Tile(fn, dot, shape)
    a_rows = [a.at(i).view(i16) for i in tile.rows]
    if isinstance(a.row_stride, Value):  # or LLVM works each row's address out from the last one's, in every iteration
        a_rows = [Pointer.at(fn.opaque(row.address, "r"), i16) for row in a_rows]
    tile.multiply(
        lambda i, k: a_rows[i].skip(k * a.column_stride).load(dot.depth),
        lambda k, j: b.at(k, j).load(dot.lanes).view(i16),
        length,
    )
    return tile


@dataclass(frozen=True)
class Codes:
    """Some queries or keys."""

    words: Pointer
    scales: Annotated[Pointer, f32]
    count: Value


@dataclass(frozen=True)
class Score(Subroutine):
    """`scores = keys @ queries`, as (keys, block). The queries are (words, block).

    A top is a query's greatest score that is not NaN, so it is right only if the scales after the last key's are NaN.
    """

    def emit(
        self,
        fn: Function,
        scores: Annotated[Pointer, f32],
        tops: Annotated[Pointer, f32],
        keys: Codes,
        queries: Codes,
        words: Value,
    ) -> None:
        word, lanes = word_type(self.isa), self.isa.lanes(f32)
        a = Matrix.dense(keys.words.view(word), words * word.size)
        b = Matrix.dense(queries.words.view(word), _BLOCK * word.size)
        for query, (height, width) in _shapes(self.isa, queries.count, _BLOCK):
            (tops + query).store(fn.const(f32, LOWEST, width))
            with fn.loop(0, keys.count, height) as key:
                tile = _multiply(self.isa, a.from_corner(key, 0), b.from_corner(0, query), words, (height, width))
                greatest = {j: (tops + query + j).load(lanes) for j in tile.columns}
                key_scales, corner = keys.scales + key, scores + key * _BLOCK + query
                for i, j, sums in tile.results():
                    vector = sums.to(f32) * key_scales[i] * (queries.scales + query + j).load(lanes)
                    (corner + (i * _BLOCK + j)).store(vector)
                    greatest[j] = maximum(vector, greatest[j])
                for j, top in greatest.items():
                    (tops + query + j).store(top)


@dataclass(frozen=True)
class SumValues(Subroutine):
    """`sums = weights.T @ values`. The weights are (words, block), and the others have dense rows of `width`."""

    def emit(
        self,
        fn: Function,
        sums: Annotated[Pointer, i32],
        weights: Pointer,
        values: Pointer,
        rows: Value,
        words: Value,
        width: Value,
    ) -> None:
        word = word_type(self.isa)
        a = Matrix.dense(weights.view(word), _BLOCK * word.size).transposed
        b = Matrix.dense(values.view(word), width * word.size)
        for column, shape in _shapes(self.isa, width, self.isa.floats.columns):
            with fn.loop(0, rows, shape[0]) as row:
                tile = _multiply(self.isa, a.from_corner(row, 0), b.from_corner(0, column), words, shape)
                for i, j, vector in tile.results():
                    (sums + (row + i) * width + column + j).store(vector)
