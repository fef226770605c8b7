"""Loops of nothing but a dot instruction, which show what the CPU can do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilewright.dtypes import DType
from tilewright.ir import Function, Var
from tilewright.isa import Dot, Isa
from tilewright.kernels.gemm.recipe import tiling_for
from tilewright.runtime import RUN, Arguments, Kernel, Subroutine, parallel

_TURNS = 1 << 19  # about 2 ms


@dataclass(frozen=True)
class Peak(Kernel):
    """On each thread, `_TURNS` turns of one dot into each of `chains` accumulators, with no memory access."""

    dot: Dot
    chains: int
    parameters = ("threads",)

    @property
    def callees(self) -> tuple[Subroutine, ...]:
        return (RUN,)

    def emit(self, fn: Function, args: Arguments) -> None:
        dot, threads = self.dot, args.integer("threads")
        with parallel(fn, threads, threads, threads * 2_000_000):
            opaque = self.isa.architecture.opaque
            a = dot.spread(fn.const(dot.a, 1, dot.rows * dot.depth))
            a, b = opaque(a), Var(fn.const(dot.b, 1, dot.columns * dot.depth))
            sums = [Var(fn.const(dot.acc, 0, dot.lanes)) for _ in range(self.chains)]
            with fn.loop(_TURNS):
                for acc in sums:
                    b.value = opaque(b.value)  # or LLVM would work the product out once
                    acc.value = dot(acc.value, a, b.value)
            for acc in sums:
                opaque(acc.value)


def peak_loops(isa: Isa, a: DType, b: DType) -> dict[str, Callable[[int], int]]:
    """For each instruction that multiplies `a` by `b`, the main one first: `run(threads) -> operations`."""
    chains = min(isa.registers - 4, 24)

    def run(dot: Dot, threads: int) -> int:
        Peak(isa, dot, chains).native(threads)
        return 2 * threads * _TURNS * chains * dot.lanes * dot.depth

    return {dot.name: partial(run, dot) for dot in tiling_for(isa, a, b).dots}
