"""Attention with 16-bit integers in both products, which x86 multiplies at twice the rate of floats.

Each lane of a vector of scores is one query. So a softmax never folds lanes, which would be most of the work for a
short sequence, and the width of the vectors changes no bit. Each query, key and value has a scale of its own, so no
token's codes depend on another's.
"""

import math

from tilewright.dtypes import f32, i32, i64
from tilewright.ir import Pointer, Value, Var, ceil_div, clamp, concat, maximum, round_up, select
from tilewright.kernels.attention import codes
from tilewright.kernels.attention.driver import Block, Method
from tilewright.kernels.attention.pages import PAGE
from tilewright.kernels.attention.products import (
    SHORT_BLOCK,
    TALLEST,
    Lookahead,
    Product,
    ScoreShorts,
    SumShorts,
    block_rows,
)
from tilewright.kernels.attention.softmax import LOG2_E, LOWEST, Rescaling, exp2, masked, mean, reciprocal_of
from tilewright.kernels.copy import Copy, Matrix
from tilewright.kernels.quantize import absmax_of

_KEYS_AT_ONCE = 4  # whole words. An exponential is a long chain, and those of several keys overlap


class Shorts(Method):
    name = "int16"
    BLOCK = SHORT_BLOCK
    TAKES_GROUPS = False
    KEY_ALIGNMENT = _KEYS_AT_ONCE

    def _reserve_all(self, tokens: Value) -> None:
        self.lanes, self.depth = self.isa.lanes(f32), self.isa.shorts.depth
        self.words, self.width = codes.row_words(self.isa, self.size), round_up(self.value_size, self.lanes)
        self.score_step = 1.0 / codes.largest_score_code(self.size)
        # A page's first three blocks share the fetching of the next.
        self.pace = maximum(8 // ceil_div(tokens, self.BLOCK), 3)
        self.word = word = codes.word_type(self.isa)
        keys = PAGE + TALLEST  # tiles are whole, and what they read and write past their last row is never used
        # Of a block. `spare` has the words of its queries, then its bias, and then the words of its weights
        self.scores = block_rows(self._reserve(f32, keys * self.BLOCK))  # they become the weights
        self.spare = self._reserve(f32, maximum(self.words, PAGE) * self.BLOCK)
        self.products = self._reserve_rows(i32, self.BLOCK + TALLEST, self.width)
        self.tops, self.sums, self.weight_scales = (self._reserve(f32, self.BLOCK) for _ in range(3))
        # Of a page
        self.key_scales, self.value_scales = (self._reserve(f32, keys) for _ in range(2))
        self.keys = self._reserve_rows(word, keys, self.words)
        self.values = self._reserve_rows(word, PAGE // self.depth, self.width)
        # Of the span, with its partials over the pages so far
        self.queries = self._reserve(word, tokens * self.words)
        self.query_scales, self.kept_tops, self.kept_sums = (self._reserve(f32, tokens) for _ in range(3))
        self.kept_values = self._reserve_rows(f32, tokens, self.width)

    @staticmethod
    def nanoseconds(pairs: Value, queries: Value, size: Value) -> Value:
        return (pairs + 32 * queries) * (size + 16) >> 6

    def _quantize(self, words: Pointer, scales: Pointer, rows: Matrix, count: Value, *, are_values: bool) -> None:
        size, step = (self.value_size, 1 / codes.LARGEST_CODE) if are_values else (self.size, self.score_step)
        routine = codes.Quantize(self.isa, rows.data.dtype, are_values)
        routine.call(self.fn, words=words, scales=scales, rows=rows, count=count, size=size, step=step)

    def load_page(self, k: Matrix, v: Matrix, count: Value, following: tuple[Matrix, Matrix]) -> None:
        fn, lanes = self.fn, self.lanes
        self.following, self.fetched = following, Var(fn.index(0))
        self._quantize(self.keys.data, self.key_scales, k, count, are_values=False)
        self._quantize(self.values.data, self.value_scales, v, count, are_values=True)
        # The NaN of a value's scale moves to its key's, where a mask can overwrite it.
        with fn.loop(0, count, lanes) as i:
            scales = (self.value_scales + i).load(lanes)
            is_finite = scales - scales == 0.0
            (self.key_scales + i).store(select(is_finite, (self.key_scales + i).load(lanes), scales))
            (self.value_scales + i).store(select(is_finite, scales, 0.0))
        (self.key_scales + count).store(fn.const(f32, math.nan, TALLEST))
        (self.value_scales + count).store(fn.const(f32, 0, _KEYS_AT_ONCE))

    def load_queries(self, block: Block) -> None:
        fn, lanes, count, word = self.fn, self.lanes, block.mask.tokens, self.word
        scales, plain = self.query_scales + block.first, Matrix.dense(self.spare.view(word), self.words * word.size)
        self._quantize(plain.data, scales, block.q, count, are_values=False)
        Copy(self.isa, word.size)(self._queries(block), plain.transposed, self.words, round_up(count, lanes))
        with fn.loop(0, count, lanes) as query:
            # A lane with no query has a scale that could make subnormal scores, which are slow.
            own = select(fn.first_lanes(count - query, lanes), (scales + query).load(lanes), 0.0)
            (scales + query).store(own * (block.scale * LOG2_E))

    def _queries(self, block: Block) -> Matrix:
        return block_rows(self.queries + block.first * self.words)

    def score(self, block: Block) -> None:
        start, stop = block.reach
        keys, scores = self.keys.from_corner(start, 0), self.scores.from_corner(start, 0)
        product = Product(scores, keys, self._queries(block), stop - start, block.mask.tokens, self.words)
        scales = {"key_scales": self.key_scales + start, "query_scales": self.query_scales + block.first}
        fetched = self.fetched.value
        self.fetched.value += (stop - start) * self.pace >> 3
        k, v = (rows.from_corner(fetched, 0) for rows in self.following)
        ahead = Lookahead(k, v, self._row_bytes(k, v), PAGE - fetched, self.pace)
        ScoreShorts(self.isa).call(self.fn, product=product, tops=self.tops, ahead=ahead, **scales)

    def _row_bytes(self, like_keys: Matrix, like_values: Matrix) -> Value:
        return maximum(self.size * like_keys.data.dtype.size, self.value_size * like_values.data.dtype.size)

    def weigh(self, block: Block) -> None:
        """Each weight takes its value's scale on."""
        fn, lanes, (start, stop) = self.fn, self.lanes, block.reach
        with fn.when(block.mask.hides_any | _has_any_bias(block, lanes)):
            self._mask(block, start, stop)
        with fn.loop(stop, start + round_up(stop - start, _KEYS_AT_ONCE)) as key:
            self.scores.at(key).store(fn.const(f32, -math.inf, self.BLOCK))
        with fn.loop(0, block.mask.tokens, lanes) as query:
            scores = self.scores.from_corner(0, query)
            top = (self.tops + query).load(lanes)
            sums = Var(fn.const(f32, 0, lanes))
            scaled_sums = Var(fn.const(f32, 0, lanes))
            with fn.loop(start, stop, _KEYS_AT_ONCE) as key:
                places = [scores.at(key + n) for n in range(_KEYS_AT_ONCE)]
                powers = exp2(concat([place.load(lanes) - top for place in places]), rough=True)
                for n, place in enumerate(places):
                    weights = powers[n * lanes :][:lanes]
                    scaled = weights * self.value_scales[key + n]
                    place.store(scaled)
                    sums.value += weights
                    scaled_sums.value += scaled
            (self.sums + query).store(sums.value)
            (self.weight_scales + query).store(maximum(scaled_sums.value * (1 / codes.LARGEST_CODE), codes.LEAST_SCALE))

    def _mask(self, block: Block, start: Value, stop: Value) -> None:
        """It finds the tops anew."""
        fn, lanes, mask = self.fn, self.lanes, block.mask
        terms = None
        if block.bias:
            bias, dtype = block.bias.terms.from_corner(0, start), block.bias.terms.data.dtype
            terms = block_rows(self.spare.view(dtype))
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
                own = select(is_query, terms.at(key, query).load(lanes).to(f32), 0.0) if terms else None
                scores = masked(place.load(lanes), own, (firsts <= key.to(i32)) & (lasts > key.to(i32)))
                place.store(scores)
                top.value = maximum(scores, top.value)
            (self.tops + query).store(top.value)

    def sum_values(self, block: Block) -> None:
        """A query's weights become codes that add up to about 32,767.

        So their products with the values' codes sum to under 2 ** 31, and one great weight gets all 15 bits.
        """
        fn, lanes, depth, (start, stop) = self.fn, self.lanes, self.depth, block.reach
        words, weights = ceil_div(stop - start, depth), block_rows(self.spare.view(self.word))
        with fn.loop(0, block.mask.tokens, lanes) as query:
            reciprocal = 1.0 / (self.weight_scales + query).load(lanes)
            scores = self.scores.from_corner(start, query)
            with fn.loop(words) as word:
                vectors = [scores.at(word * depth + n).load(lanes) for n in range(depth)]
                weights.at(word, query).store(codes.as_words(vectors, [reciprocal] * depth))
        values = self.values.from_corner(start // depth, 0)
        product = Product(self.products, weights.transposed, values, block.mask.tokens, self.width, words)
        # The last page fetches the next head's queries, and the results' rows: with one page, the next head's too.
        assert block.out
        q, out = block.q.from_corner(0, 1), block.out.from_corner(0, block.is_first_page.to(i64))
        count = select(block.is_last_page, block.mask.tokens, 0)
        SumShorts(self.isa).call(
            fn, product=product, ahead=Lookahead(q, out, self._row_bytes(q, out), count, fn.index(8))
        )

    def merge(self, block: Block) -> None:
        fn, lanes, count = self.fn, self.lanes, block.mask.tokens
        earlier_factors, later_factors, reciprocals = (fn.stack(f32, self.BLOCK) for _ in range(3))
        with fn.loop(0, count, lanes) as query:
            kept_top, kept_sums = self.kept_tops + block.first + query, self.kept_sums + block.first + query
            top, sums = Var((self.tops + query).load(lanes)), Var((self.sums + query).load(lanes))
            with fn.when(~block.is_first_page):
                rescaling = Rescaling.of(kept_top.load(lanes), top.value)
                (earlier_factors + query).store(rescaling.earlier)
                (later_factors + query).store(rescaling.later)
                top.value = maximum(kept_top.load(lanes), top.value)
                sums.value = rescaling.merge(kept_sums.load(lanes), sums.value)
            kept_top.store(top.value)
            kept_sums.store(sums.value)
            (reciprocals + query).store(reciprocal_of(sums.value))
        kept = self.kept_values.from_corner(block.first, 0)

        def merged(query: Value, i: Value) -> Value:
            values = Var(self.products.at(query, i).load(lanes).to(f32) * self.weight_scales[query])
            with fn.when(~block.is_first_page):
                rescaling = Rescaling(earlier_factors[query], later_factors[query])
                values.value = rescaling.merge(kept.at(query, i).load(lanes), values.value)
            return values.value

        assert block.out
        with fn.when(~block.is_last_page), fn.loop(0, self.width, lanes) as i, fn.loop(count) as query:
            kept.at(query, i).store(merged(query, i))
        with fn.when(block.is_last_page):
            for i, rest in fn.sweep(self.value_size, lanes):
                with fn.loop(count) as query:
                    result = mean(merged(query, i), reciprocals[query])
                    (block.out.at(query) + i).store(result.to(block.out.data.dtype), rest)


def _has_any_bias(block: Block, lanes: int) -> Value | bool:
    """A mask that is given as a bias is mostly zeros, which change no weight."""
    if not block.bias:
        return False
    fn, (start, stop) = block.first.fn, block.reach
    terms = block.bias.terms.from_corner(0, start)
    found = Var(fn.index(terms.column_stride) != terms.data.dtype.size)
    with fn.loop(select(fn.index(terms.row_stride) == 0, 1, block.mask.tokens)) as query, fn.when(~found.value):
        found.value = absmax_of(terms.at(query), stop - start, lanes) != 0
    result: Value = found.value
    return result
