"""A band of queries against one page."""

import math
from collections.abc import Mapping
from itertools import product

from tilewright.dtypes import f32, i32
from tilewright.ir import Pointer, Value, Var, ceil_div, clamp, fma, maximum, select
from tilewright.kernels.attention.pages import PAGE, Rows, fetch_next_head
from tilewright.kernels.attention.partials import LOWEST, exp2, shares, with_bias
from tilewright.kernels.attention.shorts.codes import LARGEST_CODE, LEAST_SCALE, as_words, word_type
from tilewright.kernels.attention.shorts.scratch import Scratch
from tilewright.kernels.attention.shorts.tiles import BAND, Score, SumValues
from tilewright.kernels.copy import Copy, Matrix


class Band:
    """The `count` queries from the block's `first` on, and the page's first `keys` keys."""

    def __init__(self, scratch: Scratch, parts: Mapping[str, Pointer], first: Value, count: Value, keys: Value) -> None:
        self.fn = first.fn
        self.isa = scratch.isa
        self.lanes = scratch.isa.lanes(f32)
        self.scratch = scratch
        self.parts = parts
        self.first = first
        self.count = count
        self.keys = keys
        self.scores = parts["scores"]  # (keys, BAND). They become the weights
        # A number for each query, from this page alone.
        self.tops, self.sums, self.weight_scales = (self.fn.stack(f32, BAND) for _ in range(3))

    def score(self) -> None:
        parts, words = self.parts, self.scratch.words
        keys = (parts["keys"], parts["key_scales"], self.keys)
        queries = (parts["queries"] + self.first * words, parts["query_scales"] + self.first, self.count)
        Score(self.isa).call(self.fn, self.scores, self.tops, *keys, *queries, words)

    def mask(self, bias: Matrix | None, position: Value, window: Value) -> None:
        """`bias` is (queries, keys), and `position` is the first query's, counted from the page's first key."""
        fn, lanes = self.fn, self.lanes
        if bias is not None:
            terms = Matrix.dense(self.parts["spare"].view(bias.data.dtype), BAND * bias.data.dtype.size)
            Copy(self.isa, bias.data.dtype.size)(terms, bias.transposed, self.keys, self.count)
        with fn.loop(0, self.count, lanes) as query:
            is_query = fn.first_lanes(self.count - query, lanes)
            start, stop = (
                clamp(position + query + shift, -lanes, PAGE).to(i32) + fn.const(i32, range(lanes))
                for shift in (1 - window, 1)
            )
            top = Var(fn.const(f32, LOWEST, lanes))
            with fn.loop(self.keys) as key:
                scores = self._scores_at(key, query).load(lanes)
                if bias is not None:  # stale lanes may be subnormal, which is slow
                    scores = with_bias(scores, select(is_query, terms.at(key, query).load(lanes).to(f32), 0.0))
                scores = select((start <= key.to(i32)) & (stop > key.to(i32)), scores, -math.inf)
                self._scores_at(key, query).store(scores)
                top.value = maximum(scores, top.value)
            (self.tops + query).store(top.value)

    def weigh(self) -> None:
        """Each weight takes its value's scale on."""
        fn, lanes, depth = self.fn, self.lanes, self.isa.shorts.depth
        with fn.loop(0, self.count, lanes) as query:
            self._scores_at(self.keys, query).store(fn.const(f32, -math.inf, lanes))  # fills the last word up
            top = (self.tops + query).load(lanes)
            sums = Var(fn.const(f32, 0, lanes))
            scaled_sums = Var(fn.const(f32, 0, lanes))
            with fn.loop(0, self.keys, depth) as first:
                for key in (first + n for n in range(depth)):
                    weights = exp2(self._scores_at(key, query).load(lanes) - top, rough=True)
                    scaled = weights * self.parts["value_scales"][key]
                    self._scores_at(key, query).store(scaled)
                    sums.value += weights
                    scaled_sums.value += scaled
            (self.sums + query).store(sums.value)
            (self.weight_scales + query).store(maximum(scaled_sums.value * (1 / LARGEST_CODE), LEAST_SCALE))

    def sum_values(self) -> None:
        """A query's weights become codes that add up to about 32,767.

        So their products with the values' codes sum to under 2 ** 31, and one great weight gets all 15 bits.
        """
        fn, lanes, depth = self.fn, self.lanes, self.isa.shorts.depth
        words = ceil_div(self.keys, depth)
        weights = self.parts["spare"].view(word_type(self.isa))
        with fn.loop(0, self.count, lanes) as query:
            reciprocal = 1.0 / (self.weight_scales + query).load(lanes)
            with fn.loop(words) as word:
                vectors = [self._scores_at(word * depth + n, query).load(lanes) for n in range(depth)]
                (weights + word * BAND + query).store(as_words(vectors, [reciprocal] * depth))
        values = (self.parts["values"], words, self.scratch.value_width)
        SumValues(self.isa).call(fn, self.parts["products"], weights, self.count, *values)

    def finish(self, out: Rows, is_first: Value, is_last: Value) -> None:
        """Merge this page's partials with the earlier pages'. After the last page, they become the band's results."""
        for first, last in product((False, True), repeat=2):
            with self.fn.when((is_first if first else ~is_first) & (is_last if last else ~is_last)):
                self._finish(out if last else None, merges=not first)

    def _finish(self, out: Rows | None, *, merges: bool) -> None:
        fn, lanes, width = self.fn, self.lanes, self.scratch.value_width
        earlier_shares, later_shares, reciprocals = self._merge_sums(merges=merges, divides=out is not None)
        for i, rest in fn.sweep(self.scratch.value_size, lanes):
            with fn.loop(self.count) as query:
                place = self.parts["totals"] + (self.first + query) * width + i
                values = (self.parts["products"] + query * width + i).load(lanes).to(f32) * self.weight_scales[query]
                if merges:
                    values = fma(values, later_shares[query], place.load(lanes) * earlier_shares[query])
                if out is None:
                    place.store(values)
                else:
                    fetch_next_head(out.at(query) + i, self.scratch.value_size)
                    (out.at(query) + i).store(fma(values, reciprocals[query], 0.0).to(out.data.dtype), rest)

    def _merge_sums(self, *, merges: bool, divides: bool) -> tuple[Pointer, Pointer, Pointer]:
        """For each query, it gives the shares of the earlier pages and of this one, and 1 over its sum of weights."""
        fn, lanes = self.fn, self.lanes
        earlier_shares, later_shares, reciprocals = (fn.stack(f32, BAND) for _ in range(3))
        with fn.loop(0, self.count, lanes) as query:
            kept_top, kept_sums = (self.parts[name] + self.first + query for name in ("tops", "sums"))
            top, sums = (self.tops + query).load(lanes), (self.sums + query).load(lanes)
            if merges:
                earlier_share, later_share = shares(kept_top.load(lanes), top)
                (earlier_shares + query).store(earlier_share)
                (later_shares + query).store(later_share)
                top = maximum(kept_top.load(lanes), top)
                sums = fma(sums, later_share, kept_sums.load(lanes) * earlier_share)
            if divides:
                (reciprocals + query).store(select(sums.eq(0.0), 0.0, 1.0 / sums))
            else:
                kept_top.store(top)
                kept_sums.store(sums)
        return earlier_shares, later_shares, reciprocals

    def _scores_at(self, key: Value, query: Value) -> Pointer:
        return self.scores + query + key * BAND
