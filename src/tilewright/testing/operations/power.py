"""Cases for squared magnitudes."""

from collections.abc import Iterator

import numpy as np

from tilewright import ops, reference
from tilewright.dtypes import i16
from tilewright.isa import Isa
from tilewright.kernels.square_abs import SquareAbs
from tilewright.testing.case import Case, placed
from tilewright.testing.entry import KernelInfo, entry

_EXTREMES = [(-32768, -32768), (32767, 32767), (-32768, 32767)]


def entries(isa: Isa) -> Iterator[KernelInfo]:
    yield entry("square_abs", [i16], (isa.lanes(i16),), [SquareAbs(isa)], cases)


def cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for samples in [*range(1, 2 * kernel.tile[0] + 2), 1025, 17000]:
        x = rng.integers(-32768, 32768, (rng.choice([1, 3]), samples, 2), np.int16)
        x[:, 0], x[:, -1] = rng.choice(_EXTREMES, 2)
        want = reference.square_abs(x)
        yield Case(f"{len(x)}x{samples} samples", ops.square_abs(placed(rng, x), out=placed(rng, ~want)), want)
