"""Where each of the sequences begins that are packed end to end."""

from dataclasses import dataclass

from tilewright.dtypes import DType, i64
from tilewright.ir import Function, Pointer, Value, Var
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Scalar, Signature


@dataclass(frozen=True)
class Starts(Kernel):
    """`starts = [0, *cumsum(lengths)]`. It refuses lengths that do not cut exactly `tokens` tokens."""

    dtype: DType

    @property
    def signature(self) -> Signature:
        return In("lengths", self.dtype, "sequences"), Out("starts", i64, "bounds", dense=True), Scalar("tokens", i64)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        total = Var(fn.index(0))
        with fn.loop(args.sequences) as i:
            length = args.lengths.at(i).load().to(i64)
            message = "lengths[{}] is {}; it must be from 0 to the number of tokens, {}"
            machine.require((length >= 0) & (length <= args.tokens), message, i, length, args.tokens)
            total.value += length
        message = "the lengths add up to {}, but there are {} tokens"
        machine.require(total.value.eq(args.tokens), message, total.value, args.tokens)
        return Job(tasks=1, nanoseconds=args.sequences)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        total = Var(fn.index(0))
        args.starts.data[0] = 0
        with fn.loop(args.sequences) as i:
            total.value += args.lengths.at(i).load().to(i64)
            args.starts.data[i + 1] = total.value
