"""Picks a few elements out of each line, to join the results of its segments."""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, i64
from tilewright.ir import Function, Pointer, Value
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import cut_into_tasks, units_of


@dataclass(frozen=True)
class Gather(Kernel):
    """`picked[line, i] = x[line, places[line, i]]`, for `size`-byte elements.

    The places are not checked, so they must come from a kernel, in memory that no caller can write.
    """

    size: int

    @property
    def signature(self) -> Signature:
        element = UNSIGNED[8 * self.size]
        return (
            In("x", element, "... lines length"),
            In("places", i64, "... lines count"),
            Out("picked", element, "... lines count"),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return cut_into_tasks(machine, (args.batch, args.lines), 2 * args.batch * args.lines * args.count)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with units_of(job, index) as (batch, line), fn.loop(args.count) as i:
            place = args.places.at(batch, line, i).load()
            args.picked.at(batch, line, i).store(args.x.at(batch, line, place).load())
