"""A strided matrix copy. With it, other kernels need to know only dense rows."""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType
from tilewright.ir import Function, Pointer, Value, concat, minimum, select, transpose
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

    def view(self, dtype: DType) -> "Matrix":
        return Matrix(self.data.view(dtype), self.row_stride, self.column_stride)

    def as_dense(self, dtype: DType) -> "Matrix":
        """For a subroutine that is promised dense rows of this type."""
        return Matrix.dense(self.data.view(dtype), self.row_stride)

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

    def __call__(self, target: Matrix, source: Matrix, rows: Value | int, columns: Value | int) -> None:
        self.call(target.data.fn, target=target, source=source, rows=rows, columns=columns)

    def emit(self, fn: Function, target: Matrix, source: Matrix, rows: Value, columns: Value) -> None:
        size, element = self.size, UNSIGNED[8 * self.size]
        flip = fn.index(target.row_stride).eq(size) & (fn.index(target.column_stride).ne(size) | columns.eq(1))

        def oriented(first: Value | int, second: Value | int) -> tuple[Value, Value]:
            """So that the target's dense axis is the last."""
            return select(flip, second, first), select(flip, first, second)

        target_row, target_column = oriented(target.row_stride, target.column_stride)
        source_row, source_column = oriented(source.row_stride, source.column_stride)
        rows, columns = oriented(rows, columns)
        target = Matrix.dense(target.data.view(element), target_row)
        source = Matrix(source.data.view(element), source_row, source_column)
        lanes, side = self.isa.lanes(element), 16 // size
        squares = min(lanes // side, 2 if size > 1 else 1)  # keeps a block to 16 columns, which a patch of rows has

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
