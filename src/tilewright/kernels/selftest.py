"""Runs a dot instruction beside its twin, so that the two can be compared before a product relies on it."""

from dataclasses import dataclass

from tilewright.dtypes import DType, i8, u8
from tilewright.ir import Function, Pointer, Value
from tilewright.isa import Dot, MatrixDot
from tilewright.isa.records import MATRIX_ROW_BYTES, MATRIX_SIDE
from tilewright.kernels.copy import Matrix
from tilewright.kernels.engines.matrix import SIDE, matrix_tile
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature

TRIALS = 64  # of a vector each. They are also the rows of one tile of a matrix unit, and of its operands.


@dataclass(frozen=True)
class Trial(Kernel):
    """The results of the instruction and those of its twin, for the accumulators, A and B in `noise`.

    Bytes are exact in every operand type, and their sums in any order.
    """

    dot: Dot | MatrixDot

    @property
    def signature(self) -> Signature:
        return In("noise", i8, f"3 {TRIALS} 64", dense=True), Out("results", u8, f"2 {TRIALS} 64", dense=True)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(1, nanoseconds=0)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        for side, dot in enumerate((self.dot, self.dot.as_twin())):
            if isinstance(dot, Dot):
                self._vectors(fn, args, dot, side)
            else:
                self._matrices(fn, args, dot, side)

    def _vectors(self, fn: Function, args: Arguments, dot: Dot, side: int) -> None:
        with fn.loop(TRIALS) as trial:
            acc = args.noise.at(0, trial).load(dot.lanes).to(dot.acc)
            a = dot.spread(args.noise.at(1, trial).load(dot.rows * dot.depth).to(dot.a))
            b = args.noise.at(2, trial).load(dot.columns * dot.depth).to(dot.b)
            args.results.at(side, trial).view(dot.acc).store(dot(acc, a, b))

    def _matrices(self, fn: Function, args: Arguments, dot: MatrixDot, side: int) -> None:
        def operand(number: int, dtype: DType, rows: int) -> Matrix:
            values = fn.stack(dtype, SIDE * dot.depth)
            with fn.loop(SIDE) as row:
                (values + row * dot.depth).store(args.noise.at(number, row).load(dot.depth).to(dtype))
            return Matrix.dense(values, SIDE * MATRIX_ROW_BYTES // rows)

        a, b = operand(1, dot.a, SIDE), operand(2, dot.b, MATRIX_SIDE)
        is_tall = fn.index(0) == 0
        with matrix_tile(fn, self.isa, dot) as tile:
            tile.zero()
            with fn.loop(2):
                tile.step(a, b, is_tall)
            tile.store(Matrix.dense(args.results.at(side).view(dot.acc), SIDE * dot.acc.size), is_tall)
