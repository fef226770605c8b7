"""Holds a dot instruction against its twin before a product relies on it."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tilewright.dtypes import i8, u8
from tilewright.ir import Function
from tilewright.isa import Dot, Isa
from tilewright.runtime import Arguments, Kernel

_TRIALS, _TRIAL_BYTES = 32, 3 * 64


@dataclass(frozen=True)
class Trial(Kernel):
    """For each row of `noise`, the result of the instruction and that of its twin."""

    dot: Dot
    parameters = ("noise", "results")

    def emit(self, fn: Function, args: Arguments) -> None:
        dot, noise, results = self.dot, args.tensor("noise", i8), args.tensor("results", u8)
        with fn.loop(_TRIALS) as trial:
            # Bytes are exact in every operand type, and their sums in any order.
            acc, a, b = (
                noise.at(0, trial, 64 * n).load(lanes).to(dtype)
                for n, (dtype, lanes) in enumerate(
                    [(dot.acc, dot.lanes), (dot.a, dot.rows * dot.depth), (dot.b, dot.columns * dot.depth)]
                )
            )
            for which, multiply_add in enumerate((dot, dot.twin)):
                results.at(which, trial).view(dot.acc).store(multiply_add(acc, dot.spread(a), b))


@cache
def vouch_for(isa: Isa, dot: Dot) -> None:
    if dot.instruction is None:
        return
    noise = (np.arange(_TRIALS * _TRIAL_BYTES) ** 3 % 65521).astype(np.int8).reshape(_TRIALS, -1)
    results = np.zeros((2, _TRIALS, 64), np.uint8)
    Trial(isa, dot).native(noise, results)
    if not np.array_equal(*results):
        raise RuntimeError(
            f"{dot.name} gives wrong sums on this CPU, so {isa.name!r} cannot be trusted here. "
            "Set TILEWRIGHT_ISA to another of tilewright.isas()."
        )
