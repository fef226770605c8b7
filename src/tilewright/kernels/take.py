"""Picks elements or whole rows by their indices."""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, DType
from tilewright.ir import Function, Pointer, Value, Var, clamp, maximum, minimum, select
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_UNIT = 2048  # elements


@dataclass(frozen=True)
class Take(Kernel):
    """`out[i, j] = x[indices[i, j], j]`, for `size`-byte elements. A negative index counts from the end.

    Indices that no kernel of ours made are `checked`. They are then given again as `listed`, with no broadcasting.
    """

    size: int
    indices: DType
    checked: bool

    @property
    def signature(self) -> Signature:
        element = UNSIGNED[8 * self.size]
        return (
            Out("out", element, "... m n"),
            In("x", element, "... length n"),
            In("indices", self.indices, "... m n"),
            In("listed", self.indices, "count", dense=True) if self.checked else None,
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        if self.checked:
            self._check(fn, args, machine)
        width = minimum(args.n, _UNIT)
        nanoseconds = args.batch * args.m * select(self._takes_rows(args), args.n * self.size // 16 + 4, args.n)
        return cut_into_tasks(machine, (args.batch, Split(args.m, _UNIT // width), Split(args.n, width)), nanoseconds)

    def _check(self, fn: Function, args: Arguments, machine: Machine) -> None:
        lanes = self.isa.lanes(self.indices)
        least, greatest = (Var(fn.const(self.indices, 0, lanes)) for _ in range(2))
        for i, count in fn.sweep(args.count, lanes):
            indices = args.listed.at(i).load(lanes, count)
            least.value = minimum(least.value, indices)
            greatest.value = maximum(greatest.value, indices)
        low, high = fn.index(least.value.reduce("min")), fn.index(greatest.value.reduce("max"))
        message = "index {} is out of bounds for an axis with size {}"
        machine.require(low >= -args.length, message, low, args.length, error=IndexError)
        machine.require((high >= 0) & (high < args.length), message, high, args.length, error=IndexError)

    def _takes_rows(self, args: Arguments) -> Value:
        takes_rows: Value = (args.n > 1) & (args.indices.strides[2] == 0)
        return takes_rows & args.x.has_dense_rows & args.out.has_dense_rows

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(UNSIGNED[8 * self.size])
        with units_of(job, index) as (batch, rows, columns):

            def source(i: Value, j: Value | int) -> Pointer:
                given = fn.index(args.indices.at(batch, i, j).load())
                place = select(given < 0, given + args.length, given)
                pointer: Pointer = args.x.at(batch, clamp(place, 0, args.length - 1), j)  # another thread may change it
                return pointer

            takes_rows = self._takes_rows(args)
            with fn.when(takes_rows), fn.loop(rows.start, rows.stop) as i:
                row, target = source(i, columns.start), args.out.at(batch, i, columns.start)
                for j, count in fn.sweep(columns.length, lanes):
                    (target + j).store((row + j).load(lanes, count), count)
            # A vector of scattered elements costs a load for each, with or without a gather instruction.
            with fn.when(args.n == 1), fn.loop(rows.start, rows.stop) as i:
                args.out.at(batch, i).store(source(i, 0).load())
            with fn.when(~takes_rows & (args.n > 1)), fn.loop(rows.start, rows.stop) as i:
                with fn.loop(columns.start, columns.stop) as j:
                    args.out.at(batch, i, j).store(source(i, j).load())
