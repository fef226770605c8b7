"""The two products, in tiles that are always whole. What they read and write past their last row is never used."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.dtypes import f32, i16, i32, i64
from tilewright.ir import Function, Pointer, Ptr, Value, Var, maximum, minimum
from tilewright.isa import Isa
from tilewright.kernels.attention.partials import LOWEST
from tilewright.kernels.attention.positional import Subroutine
from tilewright.kernels.attention.shorts.codes import word_type
from tilewright.kernels.copy import Matrix

BAND = 48  # queries at a time: whole tiles on x86, whose scores take 24 KiB of L1
TALLEST = 8  # each row of a tile takes one of x86's few scalar registers


def _shapes(isa: Isa, columns: Value, widest: int) -> Iterator[tuple[Value, int, int]]:
    """A loop over the columns, with a body for each shape of tile: (first column, rows, vectors)."""
    fn, lanes = columns.fn, isa.lanes(f32)
    widest = min(widest, isa.floats.columns // lanes)
    with fn.loop(0, columns, widest * lanes) as column:
        left = minimum(columns - column, widest * lanes)
        for vectors in range(1, widest + 1):
            with fn.when((left > (vectors - 1) * lanes) & (left <= vectors * lanes)):
                yield column, min(isa.floats.accumulators // vectors, TALLEST), vectors


def _tile(isa: Isa, a: Matrix, b: Matrix, length: Value, rows: int, vectors: int) -> list[list[Value]]:
    """`a @ b` for matrices of words, as the vectors of each row."""
    fn, dot = length.fn, isa.shorts
    sums = [[Var(fn.const(i32, 0, dot.lanes)) for _ in range(vectors)] for _ in range(rows)]
    a_rows = [a.at(i) for i in range(rows)]
    if isinstance(a.row_stride, Value):  # or LLVM works each row's address out from the last one's, in every turn
        a_rows = [Pointer.at(fn.opaque(row.address, "r"), row.dtype) for row in a_rows]
    with fn.loop(length) as k:
        b_vectors = [b.at(k, j * dot.lanes).load(dot.lanes).view(i16) for j in range(vectors)]
        for a_row, row in zip(a_rows, sums, strict=True):
            factor = a_row.skip(k * a.column_stride).load().repeat(dot.lanes).view(i16)
            for total, b_vector in zip(row, b_vectors, strict=True):
                total.value = dot(total.value, factor, b_vector)
    return [[total.value for total in row] for row in sums]


@dataclass(frozen=True)
class Score(Subroutine):
    """(scores, tops, keys, their scales, their count, queries, their scales, their count, words in each)

    `scores` is (keys, BAND), and `queries` is (words, BAND). A top is a query's greatest score that is not NaN, so
    the `TALLEST` scales after the last key's must be NaN.
    """

    parameters = (Ptr(f32), Ptr(f32), Ptr(), Ptr(f32), i64, Ptr(), Ptr(f32), i64, i64)

    def emit(self, fn: Function) -> None:
        scores, tops, key_words, key_scales, keys, query_words, query_scales, queries, words = fn.args
        word, lanes = word_type(self.isa), self.isa.lanes(f32)
        a = Matrix.dense(key_words.view(word), words * word.size)
        b = Matrix.dense(query_words.view(word), BAND * word.size)
        for query, rows, vectors in _shapes(self.isa, queries, BAND // lanes):
            starts = [query + j * lanes for j in range(vectors)]
            for start in starts:
                (tops + start).store(fn.const(f32, LOWEST, lanes))
            with fn.loop(0, keys, rows) as key:
                sums = _tile(self.isa, a.from_corner(key, 0), b.from_corner(0, query), words, rows, vectors)
                self._finish(sums, scores + key * BAND + query, tops + query, key_scales + key, query_scales + query)

    def _finish(self, sums: list[list[Value]], scores: Pointer, tops: Pointer, keys: Pointer, queries: Pointer) -> None:
        lanes = self.isa.lanes(f32)
        columns = range(0, len(sums[0]) * lanes, lanes)
        greatest = [(tops + column).load(lanes) for column in columns]
        for i, row in enumerate(sums):
            key_scale = keys[i]
            for j, column in enumerate(columns):
                vector = row[j].to(f32) * key_scale * (queries + column).load(lanes)
                (scores + (i * BAND + column)).store(vector)
                greatest[j] = maximum(vector, greatest[j])
        for column, top in zip(columns, greatest, strict=True):
            (tops + column).store(top)


@dataclass(frozen=True)
class SumValues(Subroutine):
    """(sums, weights, queries, values, words of keys, width): `sums = weights.T @ values`.

    `weights` is (words of keys, BAND). `values` and `sums` have dense rows of `width`, which is whole vectors.
    """

    parameters = (Ptr(i32), Ptr(), i64, Ptr(), i64, i64)

    def emit(self, fn: Function) -> None:
        sums, weights, queries, values, words, width = fn.args
        word, lanes = word_type(self.isa), self.isa.lanes(f32)
        a = Matrix.dense(weights.view(word), BAND * word.size).transposed
        b = Matrix.dense(values.view(word), width * word.size)
        for column, rows, vectors in _shapes(self.isa, width, 4):
            with fn.loop(0, queries, rows) as query:
                tile = _tile(self.isa, a.from_corner(query, 0), b.from_corner(0, column), words, rows, vectors)
                for i, row in enumerate(tile):
                    for j, vector in enumerate(row):
                        (sums + (query + i) * width + column + j * lanes).store(vector)
