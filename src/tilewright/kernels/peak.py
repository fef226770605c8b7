"""Loops of nothing but a dot instruction, or but loads, which show what the CPU can do."""

from dataclasses import dataclass

from tilewright.dtypes import i64, u8
from tilewright.ir import Function, Pointer, Value, Var
from tilewright.isa import Dot, MatrixDot
from tilewright.kernels.engines.matrix import SIDE, matrix_tile
from tilewright.runtime import Arguments, In, Job, Kernel, Machine, Scalar, Signature

_ITERATIONS = 1 << 19  # about 2 ms
_MATRIX_ITERATIONS = 1 << 16


@dataclass(frozen=True)
class Peak(Kernel):
    """On each thread, `_ITERATIONS` iterations of one dot into each of `chains` accumulators, with no memory access."""

    dot: Dot | MatrixDot
    chains: int

    @property
    def operations_per_thread(self) -> int:
        if isinstance(self.dot, MatrixDot):
            return 2 * _MATRIX_ITERATIONS * SIDE * SIDE * self.dot.depth
        return 2 * _ITERATIONS * self.chains * self.dot.lanes * self.dot.depth

    @property
    def signature(self) -> Signature:
        return (Scalar("threads", i64),)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(args.threads, args.threads * 2_000_000, args.threads)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        dot, opaque = self.dot, self.isa.architecture.opaque
        if isinstance(dot, MatrixDot):
            with matrix_tile(fn, self.isa, dot) as tile, fn.loop(_MATRIX_ITERATIONS):
                tile.multiply()
            return
        a = opaque(dot.spread(fn.const(dot.a, 1, dot.rows * dot.depth)))
        b = Var(fn.const(dot.b, 1, dot.columns * dot.depth))
        sums = [Var(fn.const(dot.acc, 0, dot.lanes)) for _ in range(self.chains)]
        with fn.loop(_ITERATIONS):
            for acc in sums:
                b.value = opaque(b.value)  # or LLVM would work the product out once
                acc.value = dot(acc.value, a, b.value)
        for acc in sums:
            opaque(acc.value)


@dataclass(frozen=True)
class PeakRead(Kernel):
    """Read each row of `memory`, at `streams` places at once. CPUs differ on whether one or several are faster."""

    streams: int

    @property
    def signature(self) -> Signature:
        return (In("memory", u8, "rows size", dense=True),)

    def plan(self, fn: Function, args: Arguments, machine: Machine) -> Job:
        return Job(args.rows, args.rows * args.size // 16)

    def task(self, fn: Function, args: Arguments, job: Job, index: Value, scratch: Pointer) -> None:
        lanes = self.isa.lanes(u8)
        stretch = args.size // self.streams & -64
        seen = Var(fn.const(u8, 0, lanes))
        with fn.loop(0, stretch, 64) as line:
            for stream in range(self.streams):
                for part in range(0, 64, lanes):
                    seen.value |= args.memory.at(index, stream * stretch + line + part).load(lanes)
        self.isa.architecture.opaque(seen.value)
