"""Writes elements or whole rows at their indices."""

from dataclasses import dataclass

from tilewright.dtypes import DType, bf16, f16, f32, i64
from tilewright.ir import Function, Pointer, Value, minimum
from tilewright.kernels.expressions.operations import OPERATIONS
from tilewright.kernels.take import check_indices, place_of
from tilewright.runtime import Arguments, In, InOut, Job, Kernel, Machine, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_UNIT = 256  # columns


@dataclass(frozen=True)
class Scatter(Kernel):
    """`out[indices[i, j], j] = reduction(that, updates[i, j])`, or with no reduction just the update.

    One thread takes all of a column, in the order of i. So an index that is repeated has one result, on any machine.
    The indices are given again as `listed`, with no broadcasting, to be checked. A negative one counts from the end.
    """

    dtype: DType
    reduction: str | None

    @property
    def signature(self) -> Signature:
        return (
            InOut("out", self.dtype, "... length n"),
            In("updates", self.dtype, "... m n"),
            In("indices", i64, "... m n"),
            In("listed", i64, "count", dense=True),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        check_indices(fn, args, machine, self.isa.lanes(i64), i64)
        grid = args.batch, Split(args.n, minimum(args.n, _UNIT))
        return cut_into_tasks(machine, grid, args.batch * args.m * args.n)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(self.dtype)
        writes_rows = args.out.has_dense_rows & args.updates.has_dense_rows & (args.indices.strides[2] == 0)
        with units_of(job, index) as (batch, columns), fn.loop(args.m) as i:

            def target(j: Value) -> Pointer:
                place = place_of(fn.index(args.indices.at(batch, i, j).load()), args.length)
                pointer: Pointer = args.out.at(batch, place, j)
                return pointer

            with fn.when(writes_rows):
                row, updates = target(columns.start), args.updates.at(batch, i, columns.start)
                for j, count in fn.sweep(columns.length, lanes):
                    old, update = ((start + j).load(lanes, count) for start in (row, updates))
                    (row + j).store(self._reduced(old, update), count)
            with fn.when(~writes_rows), fn.loop(columns.start, columns.stop) as j:
                element = target(j)
                element.store(self._reduced(element.load(), args.updates.at(batch, i, j).load()))

    def _reduced(self, old: Value, update: Value) -> Value:
        if self.reduction is None:
            return update
        wide = f32 if self.dtype in (f16, bf16) else self.dtype
        return OPERATIONS[self.reduction](old.to(wide), update.to(wide)).to(self.dtype)
