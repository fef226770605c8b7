"""Runs a dot instruction beside its twin, so that the two can be compared before a product relies on it."""

from dataclasses import dataclass

from tilewright.dtypes import i8, u8
from tilewright.ir import Function, Pointer, Value
from tilewright.isa import Dot
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature


@dataclass(frozen=True)
class Trial(Kernel):
    """For each trial's accumulators, A and B in `noise`, the result of the instruction and that of its twin."""

    dot: Dot

    @property
    def signature(self) -> Signature:
        return In("noise", i8, "trials 3 64", dense=True), Out("results", u8, "2 trials 64", dense=True)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(args.trials, nanoseconds=0)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        dot = self.dot
        # Bytes are exact in every operand type, and their sums in any order.
        acc = args.noise.at(index, 0).load(dot.lanes).to(dot.acc)
        a = dot.spread(args.noise.at(index, 1).load(dot.rows * dot.depth).to(dot.a))
        b = args.noise.at(index, 2).load(dot.columns * dot.depth).to(dot.b)
        args.results.at(0, index).view(dot.acc).store(dot(acc, a, b))
        args.results.at(1, index).view(dot.acc).store(dot.twin(acc, a, b))
