"""Rows of a float table, chosen by their ids."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import cut_into_tasks, units_of


@dataclass(frozen=True)
class Gather(Kernel):
    """`out = table[ids]`. The table may have any strides, since a copy of it would cost far more than the look-up."""

    ids: DType
    table: DType
    out: DType

    @property
    def signature(self) -> Signature:
        return (
            In("ids", self.ids, "tokens"),
            In("table", self.table, "rows width"),
            Out("out", self.out, "tokens width", dense=True),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        with fn.loop(args.tokens) as token:
            row = fn.index(args.ids.at(token).load())
            machine.require((row >= 0) & (row < args.rows), "an id is {}, and the table has {} rows", row, args.rows)
        nanoseconds = args.tokens * (ceil_div(args.width, 4) + 50)  # a large table's rows come from main memory
        return cut_into_tasks(machine, (args.tokens,), nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(f32)
        with units_of(job, index) as (token,):
            row = clamp(fn.index(args.ids.at(token).load()), 0, args.rows - 1)  # another thread may have changed it
            with fn.branch(args.table.has_dense_rows) as (dense, strided):
                with dense:
                    for i, count in fn.sweep(args.width, lanes):
                        values = (args.table.at(row) + i).load(lanes, count)
                        args.out.at(token, i).store(values.to(self.out), count)
                with strided, fn.loop(args.width) as i:
                    args.out.at(token, i).store(args.table.at(row, i).load().to(self.out))
