"""A task's memory."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, i32
from tilewright.ir import Pointer, Value, round_up
from tilewright.isa import Isa
from tilewright.kernels.attention.pages import PAGE
from tilewright.kernels.attention.shorts.codes import row_words, word_type
from tilewright.kernels.attention.shorts.tiles import BAND, TALLEST


@dataclass(frozen=True)
class Scratch:
    """For a block of up to `queries`, which is whole bands."""

    isa: Isa
    size: Value
    value_size: Value
    queries: Value

    @property
    def words(self) -> Value:
        return row_words(self.isa, self.size)

    @property
    def value_width(self) -> Value:
        return round_up(self.value_size, self.isa.lanes(f32))

    @property
    def _parts(self) -> dict[str, tuple[DType, Value | int]]:
        word, keys = word_type(self.isa), PAGE + TALLEST
        return {
            # Of a band
            "scores": (f32, keys * BAND),
            "spare": (f32, PAGE * BAND),  # for the bias, and then for the words of the weights
            "products": (i32, (BAND + TALLEST) * self.value_width),
            # Of a page
            "reciprocals": (f32, PAGE),
            "key_scales": (f32, keys),
            "value_scales": (f32, keys),
            "keys": (word, keys * self.words),
            "values": (word, PAGE // self.isa.shorts.depth * self.value_width),
            # Of the block. The last three are its partials over the pages so far
            "queries": (word, self.queries * self.words),
            "query_scales": (f32, self.queries),
            "tops": (f32, self.queries),
            "sums": (f32, self.queries),
            "totals": (f32, self.queries * self.value_width),
        }

    @property
    def nbytes(self) -> Value:
        return sum((self._bytes(*part) for part in self._parts.values()), self.size.fn.index(0))

    def carve(self, place: Pointer) -> Mapping[str, Pointer]:
        parts = {}
        for name, (dtype, count) in self._parts.items():
            parts[name] = place.view(dtype)
            place = place.skip(self._bytes(dtype, count))
        return parts

    def _bytes(self, dtype: DType, count: Value | int) -> Value:
        return round_up(self.size.fn.index(count) * dtype.size, 64)
