"""Holds a dot instruction against its twin before a product relies on it."""

from functools import cache

import numpy as np

from tilewright.calls import run_once
from tilewright.isa import Dot, Isa, MatrixDot
from tilewright.kernels.selftest import TRIALS, Trial


@cache
def vouch_for(isa: Isa, dot: Dot | MatrixDot) -> None:
    if (dot.instruction if isinstance(dot, Dot) else dot.unit) is None:
        return
    noise = (np.arange(TRIALS * 3 * 64) ** 3 % 65521).astype(np.int8).reshape(3, TRIALS, 64)
    results = np.zeros((2, TRIALS, 64), np.uint8)
    run_once(Trial(isa, dot), noise=noise, results=results)
    if not np.array_equal(*results):
        raise RuntimeError(
            f"{dot.name} gives wrong sums on this CPU, so {isa.name!r} cannot be trusted here. "
            "Set TILEWRIGHT_ISA to another of tilewright.isas()."
        )
