"""From floats to 16-bit codes. A *word* is the codes that one lane of the CPU's dot sums: two on x86, one on Arm."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType, f32, i32, i64, u32
from tilewright.ir import Function, Pointer, Ptr, Value, Var, fma, maximum, minimum, round_up, sqrt
from tilewright.isa import Isa
from tilewright.kernels import quantize
from tilewright.kernels.attention.pages import Rows, fetch_next_head
from tilewright.kernels.attention.positional import Subroutine
from tilewright.kernels.partials import Partials, fold_to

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
class Measure(Subroutine):
    """(scales, reciprocals, rows, their stride, count, size, largest code). A row that is not finite gets NaN.

    It writes whole vectors of scales.
    """

    source: DType
    parameters = (Ptr(f32), Ptr(f32), Ptr(), i64, i64, i64, f32)

    def emit(self, fn: Function) -> None:
        scales, reciprocals, source, stride, count, size, largest = fn.args
        rows, lanes = Rows(source.view(self.source), stride), self.isa.lanes(f32)
        step = 1.0 / largest
        magnitudes = Partials(fn, i32, lanes, lanes)
        with fn.loop(0, count, lanes) as first:
            with fn.loop(minimum(count - first, lanes)) as place:
                magnitudes.put(place, self._magnitudes(rows.at(first + place), size))
            greatest = magnitudes.fold(maximum).view(f32)
            scale = maximum(greatest * step, LEAST_SCALE) + (greatest - greatest)
            (scales + first).store(scale)
            (reciprocals + first).store(1.0 / scale)

    def _magnitudes(self, row: Pointer, size: Value) -> Value:
        lanes, chunk = self.isa.lanes(f32), 32
        greatest = Var(row.fn.const(i32, 0, lanes))
        for i, count in row.fn.sweep(size, chunk):
            for line in range(0, chunk, 64 // self.source.size):
                fetch_next_head(row + i + line, size)
            magnitudes = quantize.magnitude((row + i).load(chunk, count))
            greatest.value = maximum(greatest.value, fold_to(lanes, magnitudes, maximum))
        result: Value = greatest.value
        return result


@dataclass(frozen=True)
class EncodeRows(Subroutine):
    """(words, reciprocals, rows, their stride, count, size): queries or keys, as dense rows of `row_words`.

    A word's codes are a vector apart in their row. That takes no shuffle, and a dot product has no order to keep.
    """

    source: DType
    parameters = (Ptr(), Ptr(f32), Ptr(), i64, i64, i64)

    def emit(self, fn: Function) -> None:
        target, reciprocals, source, stride, count, size = fn.args
        words, rows = target.view(word_type(self.isa)), Rows(source.view(self.source), stride)
        lanes, depth, width = self.isa.lanes(f32), self.isa.shorts.depth, row_words(self.isa, size)
        for i, rest in fn.sweep(size, lanes * depth):
            column = words + i // depth
            with fn.loop(count) as row:
                values = (rows.at(row) + i).load(lanes * depth, rest).to(f32)
                vectors = [values[start : start + lanes] for start in range(0, lanes * depth, lanes)]
                (column + row * width).store(as_words(vectors, [reciprocals[row]] * depth))


@dataclass(frozen=True)
class EncodeValues(Subroutine):
    """As `EncodeRows`, but a word has one coordinate of neighbouring values, and rows are padded to whole vectors.

    If a word's last value is absent, the one before stands in for it.
    """

    source: DType
    parameters = (Ptr(), Ptr(f32), Ptr(), i64, i64, i64)

    def emit(self, fn: Function) -> None:
        target, reciprocals, source, stride, count, size = fn.args
        words, rows = target.view(word_type(self.isa)), Rows(source.view(self.source), stride)
        lanes, depth = self.isa.lanes(f32), self.isa.shorts.depth
        with fn.loop(0, count, depth) as first:
            neighbours = [minimum(first + n, count - 1) if n else first for n in range(depth)]
            places = [rows.at(row) for row in neighbours]
            factors = [reciprocals[row].repeat(lanes) for row in neighbours]
            row = words + (first >> depth.bit_length() - 1) * round_up(size, lanes)
            for i, rest in fn.sweep(size, lanes):
                (row + i).store(as_words([(place + i).load(lanes, rest).to(f32) for place in places], factors))
