"""Rotary positions (Su et al. 2021): a table of cosines and sines, and the turning of a head's pairs by it."""

import math
from dataclasses import dataclass

from tilewright.dtypes import DType, f32, f64, i64
from tilewright.ir import Function, Pointer, Value, polynomial, select
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import cut_into_tasks, units_of

# Taylor's series in the square of the angle, highest power first. Up to pi / 4, they lack less than 1e-11.
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in reversed(range(7))]
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(6))]
_ROUNDER = 1.5 * 2**52  # adding this rounds to an integer, and leaves it in the low bits


def _cosine_and_sine(angle: Value) -> tuple[Value, Value]:
    """In float64, since an angle may be a million and its rest must still have float32's 24 bits."""
    quarter_turns = angle.to(f64) * (2 / math.pi)
    rounded = quarter_turns + _ROUNDER
    rest = (quarter_turns - (rounded - _ROUNDER)) * (math.pi / 2)
    cosine = polynomial(_COSINE, rest * rest).to(f32)
    sine = (polynomial(_SINE, rest * rest) * rest).to(f32)
    has_quarter = (rounded.view(i64) & 1).ne(0)
    has_half = (rounded.view(i64) & 2).ne(0)
    cosine, sine = select(has_quarter, -sine, cosine), select(has_quarter, cosine, sine)
    return select(has_half, -cosine, cosine), select(has_half, -sine, sine)


@dataclass(frozen=True)
class RotaryAngles(Kernel):
    """The cosines and sines of `position * frequency`. That product is in float32, as it is in transformers."""

    positions: DType

    @property
    def signature(self) -> Signature:
        return (
            In("positions", self.positions, "tokens"),
            In("frequencies", f32, "pairs", dense=True),
            Out("out", f32, "tokens 2 pairs", dense=True),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return cut_into_tasks(machine, (args.tokens,), args.tokens * args.pairs)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(f32)
        with units_of(job, index) as (token,):
            position = args.positions.at(token).load().to(f32)
            for i, count in fn.sweep(args.pairs, lanes):
                cosine, sine = _cosine_and_sine(args.frequencies.at(i).load(lanes, count) * position)
                args.out.at(token, 0, i).store(cosine, count)
                args.out.at(token, 1, i).store(sine, count)


@dataclass(frozen=True)
class Rotary(Kernel):
    """Turn each pair `(x[i], x[i + pairs])` of each head by its token's angle `i`. Nothing is fused."""

    x: DType
    out: DType

    @property
    def signature(self) -> Signature:
        return (
            In("x", self.x, "... tokens heads size", dense=True, in_place="out"),
            In("angles", f32, "... tokens 2 pairs", dense=True),
            Out("out", self.out, "... tokens heads size", dense=True),
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        nanoseconds = args.batch * args.tokens * args.heads * (args.size + 16) // 16
        return cut_into_tasks(machine, (args.batch, args.tokens), nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(f32)
        with units_of(job, index) as (item, token), fn.loop(args.heads) as head:
            x = args.x.at(item, token, head)
            out = args.out.at(item, token, head)
            for i, count in fn.sweep(args.pairs, lanes):
                cosine, sine = (args.angles.at(item, token, part, i).load(lanes, count) for part in range(2))
                first, second = ((x + half + i).load(lanes, count).to(f32) for half in (0, args.pairs))
                (out + i).store((first * cosine - second * sine).to(self.out), count)
                (out + args.pairs + i).store((second * cosine + first * sine).to(self.out), count)
