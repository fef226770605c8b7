"""Cases for gathers. NumPy's own functions are their reference."""

from collections.abc import Iterator

import numpy as np

from tilewright.dtypes import BY_NAME, f32, i64
from tilewright.isa import Isa
from tilewright.kernels.take import Take
from tilewright.testing import lowerings
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    yield entry("take", [f32, i64], (isa.lanes(f32),), [Take(isa, f32.size, i64, checked=True)], _cases)


def _cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    dtype, index_type = (BY_NAME[name] for name in kernel.types)
    for width in (*around(kernel.tile[0]), 2100):
        x = random_values(rng, (2, int(rng.integers(1, 9)), width), dtype)
        for axis, extent in enumerate(x.shape):
            by_element = (*x.shape[:axis], 3, *x.shape[axis + 1 :])
            for name, shape in (("take", (width % 50 + 1,)), ("take_along_axis", by_element)):
                indices = rng.integers(-extent, extent, shape, index_type.numpy)
                got = getattr(lowerings, name)(placed(rng, x), placed(rng, indices), axis)
                yield Case(f"{name} of {x.shape} along axis {axis}", got, getattr(np, name)(x, indices, axis))
