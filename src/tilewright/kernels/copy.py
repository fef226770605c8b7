"""A strided matrix copy. With it, other kernels need to know only dense rows."""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, i64
from tilewright.ir import Function, Pointer, Ptr, Value, concat, minimum, select, transpose
from tilewright.runtime import Subroutine, Tensor


@dataclass(frozen=True)
class Matrix:
    """Where a matrix starts, and its strides in bytes."""

    data: Pointer
    row_stride: Value | int
    column_stride: Value | int

    @classmethod
    def dense(cls, data: Pointer, row_stride: Value | int) -> "Matrix":
        return cls(data, row_stride, data.dtype.size)

    @classmethod
    def within(cls, tensor: Tensor, *corner: Value | int) -> "Matrix":
        return cls(tensor.at(*corner), *tensor.strides[-2:])

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.data, self.column_stride, self.row_stride)

    def at(self, row: Value | int, column: Value | int = 0) -> Pointer:
        return self.data.skip(row * self.row_stride).skip(column * self.column_stride)

    def from_corner(self, row: Value | int, column: Value | int) -> "Matrix":
        return Matrix(self.at(row, column), self.row_stride, self.column_stride)


@dataclass(frozen=True)
class Copy(Subroutine):
    """Copies the bits of `size`-byte elements between matrices that do not overlap.

    Dense rows, a transposition and a broadcast along rows run on vectors; other strides element by element.
    """

    size: int
    parameters = (Ptr(), i64, i64, Ptr(), i64, i64, i64, i64)

    def __call__(self, target: Matrix, source: Matrix, rows: Value | int, columns: Value | int) -> None:
        places = (part for m in (target, source) for part in (m.data, m.row_stride, m.column_stride))
        self.call(target.data.fn, *places, rows, columns)

    def emit(self, fn: Function) -> None:
        size, element = self.size, UNSIGNED[8 * self.size]
        flip = fn.args[1].eq(size) & fn.args[2].ne(size)  # so that the target's dense axis is the last

        def oriented(first: Value, second: Value) -> tuple[Value, Value]:
            return select(flip, second, first), select(flip, first, second)

        target_row, target_column = oriented(*fn.args[1:3])
        source_row, source_column = oriented(*fn.args[4:6])
        rows, columns = oriented(*fn.args[6:8])
        target = Matrix.dense(fn.args[0].view(element), target_row)
        source = Matrix(fn.args[3].view(element), source_row, source_column)
        lanes, side = self.isa.lanes(element), 16 // size
        squares = min(lanes // side, 2 if size > 1 else 1)  # keeps a block to 16 columns: the height of a band

        dense = target_column.eq(size)
        straight, broadcast = dense & source_column.eq(size), dense & source_column.eq(0)
        transposed = dense & ~straight & ~broadcast & source_row.eq(size)
        transposed &= (rows >= side) & (columns >= side * squares)
        with fn.when(straight), fn.loop(rows) as i:
            for j, count in fn.sweep(columns, lanes):
                target.at(i, j).store((source.at(i) + j).load(lanes, count), count)
        with fn.when(broadcast), fn.loop(rows) as i:
            for j, count in fn.sweep(columns, lanes):
                target.at(i, j).store(source.at(i).load().repeat(lanes), count)
        with fn.when(transposed):
            _transpose(fn, target, Matrix(source.data, size, source_column), rows, columns, side, squares)
        with fn.when(~(straight | broadcast | transposed)), fn.loop(rows) as i, fn.loop(columns) as j:
            target.at(i).skip(j * target_column).store(source.at(i, j).load())


def _transpose(
    fn: Function, target: Matrix, source: Matrix, rows: Value, columns: Value, side: int, squares: int
) -> None:
    """Blocks of `squares` 128-bit squares. The last block on each axis steps back to fit."""
    width = side * squares
    # The short axis goes innermost, so that lines which are far apart are used up while they are in L1.
    tall = rows > columns
    with fn.loop(0, select(tall, rows, columns), select(tall, side, width)) as outer:
        with fn.loop(0, select(tall, columns, rows), select(tall, width, side)) as inner:
            i = minimum(select(tall, outer, inner), rows - side)
            j = minimum(select(tall, inner, outer), columns - width)
            lines = [source.at(i, j + n).load(side) for n in range(width)]
            for n, row in enumerate(transpose([concat(lines[n::side]) for n in range(side)])):
                target.at(i + n, j).store(row)
