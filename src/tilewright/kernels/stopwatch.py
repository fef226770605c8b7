"""Reads the CPU's clock between two launches."""

from dataclasses import dataclass

from tilewright.dtypes import i64
from tilewright.ir import Function, Pointer, Value
from tilewright.runtime import Arguments, InOut, Job, Kernel, Machine, Signature


@dataclass(frozen=True)
class Lap(Kernel):
    """Adds the ticks since `clock` was set to `tally[0]`, and 1 to `tally[1]`. Then it sets `clock` again."""

    @property
    def signature(self) -> Signature:
        return InOut("clock", i64, "1"), InOut("tally", i64, "2", dense=True)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(1, nanoseconds=0)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        now = fn.call("llvm.readcyclecounter", i64)  # its rate is constant: the time stamp, or Arm's virtual count
        args.tally.data[0] += now - args.clock.data[0]
        args.tally.data[1] += 1
        args.clock.data[0] = now
