"""Cases for sums, products and running sums."""

from collections.abc import Iterator

import numpy as np

from tilewright import reference
from tilewright.dtypes import BY_NAME, Array, f32, f64, i8, i64
from tilewright.ir import SUM_LANES
from tilewright.isa import Isa
from tilewright.kernels.reductions import CumSum, SumAcross, SumAlong
from tilewright.kernels.reductions.lines import VECTORS
from tilewright.testing import lowerings
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    for dtype, total in ((f32, f32), (i8, i64)):
        generators = [kernel(isa, dtype, total, "add") for kernel in (SumAlong, SumAcross)]
        yield entry("sum", [dtype], (SUM_LANES,), generators, _sum_cases)
    yield entry("cumsum", [f32], (SUM_LANES,), [CumSum(isa, f32, f64, f32)], _cumsum_cases)


def _sum_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for x, axis in _arrays(kernel, rng):
        got = lowerings.reduce("sum", placed(rng, x), axis, False, None)
        yield Case(f"{x.shape} along axis {axis}", got, reference.reduce("sum", x, axis))


def _cumsum_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for x, axis in _arrays(kernel, rng):
        yield Case(
            f"{x.shape} along axis {axis}", lowerings.cumsum(placed(rng, x), axis, None), reference.cumsum(x, axis)
        )


def _arrays(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
    """Lines around the lanes and around the rows that are added at once; lines that are cut; narrow and wide rows."""
    (lanes,) = kernel.tile
    shapes = [
        (length, int(rng.choice([1, 3, 20, 150]))) for length in (5, *around(lanes), *around((VECTORS + 1) * lanes))
    ]
    for shape in [*shapes, (2080, 3), (4500, 1), (40, 1100), (170, 1100)]:
        x = random_values(rng, shape, BY_NAME[kernel.types[0]])
        yield x, 0
        yield np.ascontiguousarray(x.T), 1
