"""The rotation that spreads an outlier over a run of 64 values, addition for addition as the reference has it."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.dtypes import DType, f32
from tilewright.ir import Function, Pointer, Value
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, stretches_of

RUN = 64
# These and the order of the butterflies are part of the file format.
SIGNS = "++++++++--++--++++++----+-+-+-+---++++---++-+--+-+-++-+-+--++--+"

Vectors = list[Value]  # a run of float32, a register to each


@dataclass(frozen=True)
class Rotate(Kernel):
    """Rotates each row of `x`, or with `inverse` rotates it back."""

    dtype: DType
    inverse: bool

    @property
    def signature(self) -> Signature:
        return In("x", self.dtype, "... k", dense=True, in_place="out"), Out("out", f32, "... k", dense=True)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return cut_into_tasks(machine, (args.batch, Split(args.k, RUN)), args.batch * (args.k + 16) // 8)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        with stretches_of(job, index) as (row, columns):
            transform_row(
                columns.length,
                lambda k, lanes, count: args.x.at(row, columns.start + k).load(lanes, count).to(f32),
                lambda k, values, count: args.out.at(row, columns.start + k).store(values, count),
                unrotate if self.inverse else rotate,
            )


def rotate(run: Vectors) -> Vectors:
    return _butterflies(_signed(run, 0.125))


def unrotate(run: Vectors) -> Vectors:
    return _signed(_butterflies([vector * 0.125 for vector in run]), 1.0)


def transform_row(
    length: Value,
    read: Callable[[Value, int, Value | None], Value],
    write: Callable[[Value, Value, Value | None], None],
    transform: Callable[[Vectors], Vectors] | None,
) -> None:
    """Pass a row from `read(k, lanes, count)` to `write(k, values, count)`, with its whole runs transformed."""
    fn = length.fn
    lanes = fn.target.vector_bytes // f32.size
    whole = length - length % RUN if transform else fn.index(0)
    if transform:
        with fn.loop(0, whole, RUN) as first:
            places = [first + k for k in range(0, RUN, lanes)]
            run = transform([read(k, lanes, None) for k in places])
            for k, values in zip(places, run, strict=True):
                write(k, values, None)
    for k, count in fn.sweep(length - whole, lanes):
        write(whole + k, read(whole + k, lanes, count), count)


def _signed(run: Vectors, magnitude: float) -> Vectors:
    fn, lanes = run[0].fn, run[0].lanes
    factors = [magnitude if sign == "+" else -magnitude for sign in SIGNS]
    return [vector * fn.const(f32, factors[i * lanes :][:lanes]) for i, vector in enumerate(run)]


def _butterflies(run: Vectors) -> Vectors:
    """Each two values that lie `distance` apart become their sum and their difference, the nearest pairs first."""
    lanes = run[0].lanes
    for distance in (1, 2, 4, 8, 16, 32):
        if distance < lanes:
            run = [_within(vector, distance) for vector in run]
        else:
            apart = distance // lanes
            run = [run[i ^ apart] - run[i] if i & apart else run[i] + run[i ^ apart] for i in range(len(run))]
    return run


def _within(vector: Value, distance: int) -> Value:
    lanes = range(vector.lanes)
    signs = vector.fn.const(f32, [-1 if lane & distance else 1 for lane in lanes])
    # A product with 1 or -1 is exact, so the bits are the same whether or not the CPU fuses it.
    return vector.times_plus(signs, vector.take(lane ^ distance for lane in lanes))
