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
from tilewright.ir import Function, Pointer, Value, clamp, maximum
from tilewright.kernels.copy import Matrix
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
    """`height` dense rows of `x`, of that `length`, and where their results go."""

    x: Matrix
    results: Matrix
    height: Value
    length: Value

    @contextmanager
    def rows(self) -> Iterator[tuple[Value, Row]]:
        """A loop over each row's place in the group, and its input."""
        with self.height.fn.loop(self.height) as place:
            yield place, Row(self.x.at(place), self.length)

    def out(self, place: Value) -> Pointer:
        """A row of the output, which may be that of the input."""
        return self.results.at(place)

    def numbers(self) -> Pointer:
        """Room for a float32 for each row, which one pass leaves for the next."""
        return self.height.fn.stack(f32, GROUP_ROWS)


def group_height(length: Value) -> Value:
    return clamp(_GROUP_VALUES // maximum(length, 1), 1, GROUP_ROWS)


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
        height = group_height(args.n)
        cycles = args.n * self.cycles_per_vector // self.isa.lanes(f32) + 40  # the rest is the folding of lanes
        return cut_into_tasks(machine, (args.batch, Split(args.m, height)), args.batch * args.m * cycles // 3)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (matrix, rows):
            x, out = (Matrix.within(array, matrix, rows.start) for array in (args.x, args.out))
            self.passes(args, Group(x, out, rows.length, args.n))
