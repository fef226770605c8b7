"""Attention's operands as 16-bit integers, which x86 multiplies at twice the rate of floats.

Each query, key and value has a scale of its own, so no token's codes depend on another's. A page is laid out as in
`pages.py`, but the `depth` codes that one lane of the CPU's dot sums are neighbours. After it come:

    key scales      128 of float32
    value scales    128 of float32
    staging         128 rows of codes, on their way into the page
"""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType, f32, i16, i32, i64
from tilewright.ir import Function, Pointer, Ptr, Value, Var, ceil_div, fma, interleave, maximum, minimum, select, sqrt
from tilewright.isa import Isa
from tilewright.kernels.attention.pages import LANES, PAGE, Page, Rows, StoreKeys, fetch_next_head, padded
from tilewright.runtime import Subroutine

LARGEST_CODE = 32767.0
LEAST_SCALE = 2.0**-120  # so that its reciprocal is finite

_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, and leaves that in the low bits


def largest_score_code(size: Value) -> Value:
    """For queries and keys. `size` products of two such codes stay under 2 ** 31: it is 5,792 for a size of 64."""
    return minimum(sqrt(2.147e9 / size.to(f32)), LARGEST_CODE).to(i32).to(f32)


def as_codes(x: Value, reciprocal: Value) -> Value:
    return fma(x, reciprocal, _ROUNDER).view(i32).to(i16)


def short_page_bytes(size: Value, value_size: Value) -> Value:
    return 2 * PAGE * ((padded(size) + padded(value_size)) * i16.size + f32.size)


@dataclass(frozen=True)
class ShortPage(Page):
    @property
    def key_scales(self) -> Pointer:
        return self.end.view(f32)

    @property
    def value_scales(self) -> Pointer:
        return self.key_scales + PAGE

    def store(self, isa: Isa, slot: Value | int, keys: Rows, values: Rows, count: Value) -> None:
        """Such a page is written all at once, from its first slot."""
        fn, depth = count.fn, isa.shorts.depth
        staging = (self.value_scales + PAGE).view(i16)

        codes = Rows(staging, padded(self.size) * i16.size)
        numbers = (count, self.size, largest_score_code(self.size))
        QuantizeRows(isa, keys.data.dtype).call(fn, *codes, self.key_scales, f32.size, *keys, *numbers)
        word = UNSIGNED[16 * depth]
        words = ceil_div(self.size, depth)
        StoreKeys(isa, word, word).call(fn, self.keys, padded(self.size) // depth, 0, *codes, count, words)

        width = padded(self.value_size)
        codes = Rows(staging, width * i16.size)
        numbers = (count, self.value_size, fn.const(f32, LARGEST_CODE))
        QuantizeRows(isa, values.data.dtype).call(fn, *codes, self.value_scales, f32.size, *values, *numbers)
        with fn.loop(0, width, LANES) as column, fn.loop(0, count, depth) as row:
            neighbours = [(codes.at(row + i) + column).load(LANES) for i in range(depth)]
            (self.values + row * width + column * depth).store(interleave(neighbours))
        self._blame_keys(count)

    def _blame_keys(self, count: Value) -> None:
        """Move the NaN of a value's scale to its key's, where a mask can overwrite it."""
        with count.fn.loop(0, count, LANES) as i:
            key_scales = (self.key_scales + i).load(LANES)
            value_scales = (self.value_scales + i).load(LANES)
            is_finite = (value_scales - value_scales).eq(0.0)
            (self.key_scales + i).store(select(is_finite, key_scales, value_scales))
            (self.value_scales + i).store(select(is_finite, value_scales, 0.0))


@dataclass(frozen=True)
class QuantizeRows(Subroutine):
    """Codes of up to `largest`, with zeros up to a whole vector, and a scale: NaN for a row that is not finite."""

    source: DType

    parameters = (Ptr(i16), i64, Ptr(f32), i64, Ptr(), i64, i64, i64, f32)

    def emit(self, fn: Function) -> None:
        *places, rows, size, largest = fn.args
        codes, scales = Rows(*places[0:2]), Rows(*places[2:4])
        sources = Rows(places[4].view(self.source), places[5])
        step = 1.0 / largest
        # Two loops, since in one a row's chain of latencies would be too long for the next rows to overlap it.
        with fn.loop(rows) as row:
            magnitudes = Var(fn.const(i32, 0, LANES))  # as integers, among which NaN is the greatest
            source = sources.at(row)
            for i, count in fn.sweep(size, LANES):
                fetch_next_head(source + i, size)
                magnitude = abs((source + i).load(LANES, count).to(f32))
                magnitudes.value = maximum(magnitudes.value, magnitude.view(i32))
            greatest = magnitudes.value.reduce("max").view(f32)
            scales.at(row).store(maximum(greatest * step, LEAST_SCALE) + (greatest - greatest))
        with fn.loop(rows) as row:
            source, target = sources.at(row), codes.at(row)
            reciprocal = (1.0 / scales.at(row).load()).repeat(LANES)
            for i, count in fn.sweep(size, LANES):
                (target + i).store(as_codes((source + i).load(LANES, count).to(f32), reciprocal))
