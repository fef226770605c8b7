"""The base of kernels that turn each whole row into another."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tilewright.dtypes import DType, f32
from tilewright.ir import Function, Pointer, Value
from tilewright.kernels.rowwise.walk import share_grid, walk_grid
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature


@dataclass(frozen=True)
class Row:
    data: Pointer
    length: Value

    def vectors(self, lanes: int) -> Iterator[tuple[Value, Value, Value | None]]:
        """As `fn.sweep`, with each vector's values in float32 before its index and count."""
        for i, count in self.data.fn.sweep(self.length, lanes):
            yield (self.data + i).load(lanes, count).to(f32), i, count


@dataclass(frozen=True)
class RowKernel(Kernel):
    """Rows are counted by two axes, so that the heads within a wider matrix are one launch."""

    x: DType
    out: DType
    cycles_per_vector: ClassVar[int]

    @property
    def signature(self) -> Signature:
        return In("x", self.x, "... m n", dense=True, in_place="out"), Out("out", self.out, "... m n", dense=True)

    @abstractmethod
    def row(self, fn: Function, args: Arguments, x: Row, out: Pointer) -> None:
        """Emit the code of one row. `out` may be `x`."""

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        cycles = args.n * self.cycles_per_vector // self.isa.lanes(f32) + 60  # the rest is the folding of lanes
        return share_grid(machine, args.batch, args.m, args.batch * args.m * cycles // 4)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with walk_grid(job, index) as (matrix, row):
            self.row(fn, args, Row(args.x.at(matrix, row), args.n), args.out.at(matrix, row))
