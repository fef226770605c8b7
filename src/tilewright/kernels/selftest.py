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
            acc = noise.at(0, trial, 0).load(dot.lanes).to(dot.acc)
            a = dot.spread(noise.at(0, trial, 64).load(dot.rows * dot.depth).to(dot.a))
            b = noise.at(0, trial, 128).load(dot.columns * dot.depth).to(dot.b)
            results.at(0, trial).view(dot.acc).store(dot(acc, a, b))
            results.at(1, trial).view(dot.acc).store(dot.twin(acc, a, b))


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
