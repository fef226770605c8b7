"""The base of kernels that turn each whole row into another.

A pass over a row ends in a long wait, as its lanes are folded and a root or a quotient is taken. So each pass covers a
group of a few rows, and the CPU starts on the next of them while it waits.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from tilewright.dtypes import DType, f32
from tilewright.ir import Function, Pointer, Value, clamp
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

GROUP_ROWS = 4
_GROUP_VALUES = 4096  # so that the later passes find the group in L1


@dataclass(frozen=True)
class Row:
    data: Pointer
    length: Value

    def vectors(self, lanes: int) -> Iterator[tuple[Value, Value, Value | None]]:
        """As `fn.sweep`, with each vector's values in float32 before its index and count."""
        for i, count in self.data.fn.sweep(self.length, lanes):
            yield (self.data + i).load(lanes, count).to(f32), i, count


@dataclass(frozen=True)
class Group:
    """`height` rows from `top` on, of one `matrix` of the batch."""

    args: Arguments
    matrix: Value
    top: Value
    height: Value

    @contextmanager
    def rows(self) -> Iterator[tuple[Value, Row]]:
        """A loop over each row's place in the group, and its input."""
        with self.top.fn.loop(self.height) as place:
            yield place, Row(self.args.x.at(self.matrix, self.top + place), self.args.n)

    def out(self, place: Value) -> Pointer:
        """A row of the output, which may be that of the input."""
        pointer: Pointer = self.args.out.at(self.matrix, self.top + place)
        return pointer

    def numbers(self) -> Pointer:
        """Room for a float32 for each row, which one pass leaves for the next."""
        return self.top.fn.stack(f32, GROUP_ROWS)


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
    def passes(self, args: Arguments, group: Group) -> None:
        """Emit the code of one group."""

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        height = clamp(_GROUP_VALUES // args.n, 1, GROUP_ROWS)
        cycles = args.n * self.cycles_per_vector // self.isa.lanes(f32) + 40  # the rest is the folding of lanes
        return cut_into_tasks(machine, (args.batch, Split(args.m, height)), args.batch * args.m * cycles // 3)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (matrix, rows):
            self.passes(args, Group(args, matrix, rows.start, rows.length))
