"""Cases for the packed layouts."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from tilewright import layout, reference
from tilewright.dtypes import BY_NAME, u8, u32
from tilewright.isa import Isa
from tilewright.kernels.layout import Blocks, Rearrange
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry
from tilewright.testing.guard import guarded


def entries(isa: Isa) -> Iterator[KernelInfo]:
    """Every choice of blocks has code of its own. A regular one and an awkward one stand for them all."""
    for dtype, (m0, k0, v0) in ((u8, (4, 4, 2)), (u32, (5, 3, 2))):
        blocks = Blocks(v0, m0, k0, "vcr")
        generators = [Rearrange(isa, dtype.size, blocks, False, restores) for restores in (False, True)]
        yield entry("layout", [dtype], (m0, k0, v0), generators, cases)


def cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    m0, k0, v0 = kernel.tile
    for m, k in product([*around(m0 * v0), 32 * m0 * v0 + 1], [*around(k0), 64, 1030]):
        x = random_values(rng, (m, k), BY_NAME[kernel.types[0]])
        packed = reference.reshape_lhs(x, m0, k0, v0, transpose=True)
        yield Case(f"packing {m}x{k}", layout.reshape_lhs(placed(rng, x), m0, k0, v0, transpose=True), packed)
        restored = layout.restore_lhs(guarded(packed), x.shape, m0, k0, v0, transpose=True)
        yield Case(f"restoring {m}x{k}", restored, x)
