"""The matrix engine: two by two registers of sums in a matrix unit, which leaves them in memory when they are done.

                 | 6 | 7 |      weights: a row of a register is a group, four bytes of K for each column
            -----+---+---+
      rows    4  | 0 | 1 |      sums
              5  | 2 | 3 |

Each load serves two dots. A load reads all the rows of its register, so they must exist, whatever they hold.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tilewright.dtypes import u8
from tilewright.ir import Function, Pointer, Value
from tilewright.isa import Isa, MatrixDot, MatrixUnit
from tilewright.isa.records import MATRIX_ROW_BYTES, MATRIX_SIDE
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.twins import Twin

SIDE = 2 * MATRIX_SIDE  # the rows and the columns of a tile of sums

_UPPER_SUMS, _LOWER_SUMS = (0, 1), (2, 3)
_UPPER_ROWS, _LOWER_ROWS = 4, 5
_WEIGHTS = (6, 7)
_REGISTER_BYTES = MATRIX_SIDE * MATRIX_ROW_BYTES


@dataclass(frozen=True)
class MatrixTile:
    fn: Function
    dot: MatrixDot
    unit: MatrixUnit

    def zero(self) -> None:
        for register in (*_UPPER_SUMS, *_LOWER_SUMS):
            self.unit.zero(self.fn, register)

    def step(self, a: Matrix, b: Matrix, is_tall: Value) -> None:
        """Add `dot.depth` terms. The lower half is left out unless it `is_tall`."""
        fn, unit = self.fn, self.unit
        unit.load(_UPPER_ROWS, a.data, a.row_stride, False)
        for half, (sums, weights) in enumerate(zip(_UPPER_SUMS, _WEIGHTS, strict=True)):
            unit.load(weights, b.data.skip(half * MATRIX_ROW_BYTES), b.row_stride, True)
            unit.multiply(fn, self.dot, sums, _UPPER_ROWS, weights)
        with fn.when(is_tall, likely=True):
            unit.load(_LOWER_ROWS, a.at(MATRIX_SIDE), a.row_stride, False)
            for sums, weights in zip(_LOWER_SUMS, _WEIGHTS, strict=True):
                unit.multiply(fn, self.dot, sums, _LOWER_ROWS, weights)

    def multiply(self) -> None:
        """A step with the operands that the unit holds, and no load."""
        for rows, registers in ((_UPPER_ROWS, _UPPER_SUMS), (_LOWER_ROWS, _LOWER_SUMS)):
            for sums, weights in zip(registers, _WEIGHTS, strict=True):
                self.unit.multiply(self.fn, self.dot, sums, rows, weights)

    def store(self, sums: Matrix, is_tall: Value) -> None:
        def store_half(top: int, registers: tuple[int, int]) -> None:
            for half, register in enumerate(registers):
                self.unit.store(register, sums.at(top, half * MATRIX_SIDE), sums.row_stride)

        store_half(0, _UPPER_SUMS)
        with self.fn.when(is_tall, likely=True):
            store_half(MATRIX_SIDE, _LOWER_SUMS)


@contextmanager
def matrix_tile(fn: Function, isa: Isa, dot: MatrixDot) -> Iterator[MatrixTile]:
    """The unit's state belongs to the thread, and other libraries change it. So it is ours for this block alone."""
    unit = dot.unit or _unit_in_memory(fn, isa)
    unit.configure(fn)
    yield MatrixTile(fn, dot, unit)
    unit.release(fn)


def _unit_in_memory(fn: Function, isa: Isa) -> MatrixUnit:
    """The twin of a matrix unit. Its registers are on the stack."""
    memory = fn.stack(u8, (max(_WEIGHTS) + 1) * _REGISTER_BYTES)

    def at(register: int) -> Matrix:
        return Matrix.dense(memory.skip(register * _REGISTER_BYTES), MATRIX_ROW_BYTES)

    def copy(target: Matrix, source: Matrix) -> None:
        with fn.loop(MATRIX_SIDE) as row:
            target.at(row).store(source.at(row).load(MATRIX_ROW_BYTES))

    def zero(fn: Function, register: int) -> None:
        with fn.loop(MATRIX_SIDE) as row:
            at(register).at(row).store(fn.const(u8, 0, MATRIX_ROW_BYTES))

    def load(register: int, start: Pointer, stride: Value | int, is_read_once: bool) -> None:
        copy(at(register), Matrix.dense(start.view(u8), stride))

    def store(register: int, start: Pointer, stride: Value | int) -> None:
        copy(Matrix.dense(start.view(u8), stride), at(register))

    def multiply(fn: Function, dot: MatrixDot, sums: int, a: int, b: int) -> None:
        shape = {"rows": MATRIX_SIDE, "columns": MATRIX_SIDE, "k": dot.depth}
        Twin(isa, dot).call(fn, sums=at(sums), a=at(a), b=at(b), **shape, adds=1)

    return MatrixUnit(lambda fn: None, lambda fn: None, zero, load, store, multiply)
