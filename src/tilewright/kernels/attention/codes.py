"""From floats to 16-bit codes. A *word* is the codes that one lane of the CPU's dot sums: two on x86, one on Arm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from tilewright.dtypes import UNSIGNED, DType, f32, i32, u32
from tilewright.ir import Function, Pointer, Value, Var, fma, maximum, minimum, round_up, sqrt
from tilewright.isa import Isa
from tilewright.kernels.attention.pages import PAGE
from tilewright.kernels.copy import Matrix
from tilewright.kernels.partials import Partials, fold_to
from tilewright.kernels.quantize import magnitude
from tilewright.runtime import Subroutine

LARGEST_CODE = 32767.0
LEAST_SCALE = 2.0**-120  # so that its reciprocal is finite

_ROUNDER = 1.5 * 2**23  # adding it rounds to an integer, and leaves that in the low bits


def largest_score_code(size: Value) -> Value:
    """For queries and keys. `size` products of two such codes stay under 2 ** 31: it is 5,792 for a size of 64."""
    return minimum(sqrt(2.147e9 / size.to(f32)), LARGEST_CODE).to(i32).to(f32)


def word_type(isa: Isa) -> DType:
    return UNSIGNED[16 * isa.shorts.depth]


def row_words(isa: Isa, size: Value) -> Value:
    """Of a query or a key, which is padded with zeros to whole vectors."""
    return round_up(size, isa.lanes(f32) * isa.shorts.depth) // isa.shorts.depth


def as_words(vectors: Sequence[Value], reciprocals: Sequence[Value]) -> Value:
    """Each word has the codes of one lane of all the vectors."""
    low, *others = (fma(x, reciprocal, _ROUNDER).view(u32) for x, reciprocal in zip(vectors, reciprocals, strict=True))
    return (low & 0xFFFF | others[0] << 16) if others else low.to(UNSIGNED[16])


@dataclass(frozen=True)
class Quantize(Subroutine):
    """Give `count` rows their words, and whole vectors of scales. A row that is not finite gets a scale of NaN.

    `step` is 1 over the largest code.
    """

    source: DType
    are_values: bool  # or else queries or keys

    def emit(
        self,
        fn: Function,
        words: Pointer,
        scales: Annotated[Pointer, f32],
        rows: Matrix,
        count: Value,
        size: Value,
        step: Annotated[Value, f32],
    ) -> None:
        rows, words, lanes = rows.as_dense(self.source), words.view(word_type(self.isa)), self.isa.lanes(f32)
        reciprocals = fn.stack(f32, PAGE)
        magnitudes = Partials(fn, i32, lanes, lanes)
        with fn.loop(0, count, lanes) as first:
            with fn.loop(minimum(count - first, lanes)) as place:
                magnitudes.put(place, self._magnitudes(rows.at(first + place), size))
            greatest = magnitudes.fold(maximum).view(f32)
            scale = maximum(greatest * step, LEAST_SCALE) + (greatest - greatest)
            (scales + first).store(scale)
            (reciprocals + first).store(1.0 / scale)
        encode = self._encode_values if self.are_values else self._encode_rows
        encode(words, reciprocals, rows, count, size)

    def _magnitudes(self, row: Pointer, size: Value) -> Value:
        lanes, chunk = self.isa.lanes(f32), 32
        greatest = Var(row.fn.const(i32, 0, lanes))
        for i, rest in row.fn.sweep(size, chunk):
            greatest.value = maximum(greatest.value, fold_to(lanes, magnitude((row + i).load(chunk, rest)), maximum))
        result: Value = greatest.value
        return result

    def _encode_rows(self, words: Pointer, reciprocals: Pointer, rows: Matrix, count: Value, size: Value) -> None:
        """A word's codes are a vector apart in their row. That takes no shuffle, and a dot has no order to keep."""
        fn, lanes, depth, width = size.fn, self.isa.lanes(f32), self.isa.shorts.depth, row_words(self.isa, size)
        for i, rest in fn.sweep(size, lanes * depth):
            column = words + i // depth
            with fn.loop(count) as row:
                values = rows.at(row, i).load(lanes * depth, rest).to(f32)
                vectors = [values[start : start + lanes] for start in range(0, lanes * depth, lanes)]
                (column + row * width).store(as_words(vectors, [reciprocals[row]] * depth))

    def _encode_values(self, words: Pointer, reciprocals: Pointer, rows: Matrix, count: Value, size: Value) -> None:
        """A word has one coordinate of neighbouring values. If its last value is absent, the one before stands in."""
        fn, lanes, depth = size.fn, self.isa.lanes(f32), self.isa.shorts.depth
        with fn.loop(0, count, depth) as first:
            neighbours = [minimum(first + n, count - 1) if n else first for n in range(depth)]
            places = [rows.at(row) for row in neighbours]
            factors = [reciprocals[row].repeat(lanes) for row in neighbours]
            row = words + (first >> depth.bit_length() - 1) * round_up(size, lanes)
            for i, rest in fn.sweep(size, lanes):
                (row + i).store(as_words([(place + i).load(lanes, rest).to(f32) for place in places], factors))
