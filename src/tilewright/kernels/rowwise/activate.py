"""An activation as a step of its own, and gated products."""

from dataclasses import dataclass

from tilewright.dtypes import DType, f32
from tilewright.ir import Function, Pointer, Value, ceil_div, clamp
from tilewright.kernels.activations import CURVE_VECTORS, CURVES, Activation
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Out, Scalar, Signature
from tilewright.runtime.tasks import Split, cut_into_tasks, units_of

_RUN = 2048  # a longer row is cut up, so that threads can share it


@dataclass(frozen=True)
class Activate(Kernel):
    """`activation(x)`, or `activation(x) * up` if `up` has a type."""

    activation: Activation
    x: DType
    up: DType | None
    out: DType

    @property
    def signature(self) -> Signature:
        bounds = (Scalar("low", f32), Scalar("high", f32)) if self.activation == "clamp" else ()
        return (
            In("x", self.x, "... n", dense=True, in_place="out"),
            In("up", self.up, "... n", dense=True, in_place="out") if self.up else None,
            Out("out", self.out, "... n", dense=True),
            *bounds,
        )

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        vectors = args.batch * ceil_div(args.n, self.isa.lanes(f32))
        nanoseconds = vectors if self.activation == "clamp" else 4 * vectors
        return cut_into_tasks(machine, (args.batch, Split(args.n, _RUN)), nanoseconds)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = CURVE_VECTORS * self.isa.lanes(f32)
        with units_of(job, index) as (row, run):
            left = run.start
            for i, count in fn.sweep(run.length, lanes):
                x = args.x.at(row, left + i).load(lanes, count).to(f32)
                y = clamp(x, args.low, args.high) if self.activation == "clamp" else CURVES[self.activation](x)
                if self.up:
                    y *= args.up.at(row, left + i).load(lanes, count).to(f32)
                args.out.at(row, left + i).store(y.to(self.out), count)
