"""Cases for gathers, whose reference is NumPy's own functions, and for scatters."""

from collections.abc import Iterator

import numpy as np

from tilewright import reference
from tilewright.dtypes import BY_NAME, f32, i64
from tilewright.isa import Isa
from tilewright.kernels.scatter import Scatter
from tilewright.kernels.take import Take
from tilewright.ops.unlisted import scatter
from tilewright.testing import lowerings
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    yield entry("take", [f32, i64], (isa.lanes(f32),), [Take(isa, f32.size, i64, checked=True)], _cases)
    yield entry("scatter", [f32, i64], (isa.lanes(f32),), [Scatter(isa, f32, "add")], _scatters)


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


def _scatters(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for width in (*around(kernel.tile[0]), 300):
        x, updates = (random_values(rng, (2, rows, width), f32) for rows in (3, 5))
        for name, columns in (("rows", 1), ("elements", width)):
            indices = np.broadcast_to(placed(rng, rng.integers(-3, 3, (2, 5, columns))), updates.shape)
            got = scatter(placed(rng, x), indices, placed(rng, updates), 1, "add")
            yield Case(f"{name} added to {x.shape}", got, reference.scatter(x, indices, updates, 1, "add"))
