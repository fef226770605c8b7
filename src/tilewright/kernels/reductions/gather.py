"""Picks a few elements out of each line, to join the results of its pieces."""

from dataclasses import dataclass

from tilewright.dtypes import UNSIGNED, i64
from tilewright.ir import Function, Pointer, Value, ceil_div, minimum
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature

_TASK_ELEMENTS = 4096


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
        lines_per_task = ceil_div(fn.index(_TASK_ELEMENTS), args.count)
        bands = ceil_div(args.lines, lines_per_task)
        return Job(
            tasks=args.batch * bands,
            nanoseconds=2 * args.batch * args.lines * args.count,
            values={"lines_per_task": lines_per_task, "bands": bands},
        )

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        batch, band = divmod(index, job.values["bands"])
        first = band * job.values["lines_per_task"]
        stop = minimum(first + job.values["lines_per_task"], args.lines)
        with fn.loop(first, stop) as line, fn.loop(args.count) as i:
            place = args.places.at(batch, line, i).load()
            args.picked.at(batch, line, i).store(args.x.at(batch, line, place).load())
