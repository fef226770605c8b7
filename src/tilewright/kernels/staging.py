"""Strided data passes through a dense buffer, so that a kernel has one vector loop for every input."""

from tilewright.ir import Pointer, Value, select
from tilewright.kernels.copy import Copy, Matrix


def either(staged: Value, buffer: Matrix, place: Matrix) -> Matrix:
    """`buffer` if the data is `staged`, else `place`, whose rows must then be dense."""
    data = Pointer.select(staged, buffer.data, place.data).view(place.data.dtype)
    return Matrix.dense(data, select(staged, buffer.row_stride, place.row_stride))


def fetch(copy: Copy, staged: Value, buffer: Matrix, place: Matrix, rows: Value | int, columns: Value) -> Matrix:
    """The values at `place`, in dense rows."""
    with staged.fn.when(staged):
        copy(buffer, place, rows, columns)
    return either(staged, buffer, place)
