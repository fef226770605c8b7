"""Refuses scales that vary along K, since those cannot be taken out of a product's sums."""

from dataclasses import dataclass

from tilewright.dtypes import f32
from tilewright.ir import Function, Pointer, Value, Var
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Signature


@dataclass(frozen=True)
class RequireEvenScales(Kernel):
    """A `ValueError` with this message, unless each line holds one value. NaN counts as equal to NaN."""

    message: str

    @property
    def signature(self) -> Signature:
        return (In("scales", f32, "... lines k"),)

    @property
    def label(self) -> str:
        return f"{type(self).__name__} {self.isa.name}"

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        is_even = Var(fn.index(0) == 0)
        with fn.loop(args.batch) as matrix, fn.loop(args.lines) as line, fn.loop(1, args.k) as k:
            first = args.scales.at(matrix, line).load()
            other = args.scales.at(matrix, line, k).load()
            is_even.value &= (first == other) | (~(first == first) & ~(other == other))
        machine.require(is_even.value, self.message)
        return Job(0, nanoseconds=0)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        """There are none."""
