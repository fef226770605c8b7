"""Cases for the least and greatest values."""

from collections.abc import Iterator

import numpy as np

from tilewright import ops, reference
from tilewright.dtypes import BY_NAME, BYTES, FLOATS, Array, DType
from tilewright.isa import Isa
from tilewright.kernels.reduce import VECTORS, ReduceColumns, ReduceRows
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    for dtype in (*FLOATS, *BYTES):
        generators = ReduceRows(isa, dtype), ReduceColumns(isa, dtype)
        yield entry("minmax", [dtype], (VECTORS * isa.lanes(dtype),), generators, minmax_cases)  # type: ignore[arg-type]


def minmax_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    dtype, (chunk,) = BY_NAME[kernel.types[0]], kernel.tile
    # Every length below two chunks, since the first whole chunk starts wherever the data is aligned.
    for length in [*range(1, 2 * chunk), 2 * chunk, 3 * chunk, 4 * chunk, 9000]:
        x = _with_extremes(rng, (length + 1,), dtype)
        start, x = x[0], x[1:]
        if rng.random() < 0.3:
            got, want = ops.minmax(placed(rng, x), initial=(start, start)), reference.minmax(np.append(x, start))
        else:
            got, want = ops.minmax(placed(rng, x)), reference.minmax(x)
        yield Case(f"{length} values", np.array(got), np.array(want))
    for columns in [*around(chunk // 4), *around(chunk), 4200]:
        for axis in (0, 1):
            x = _with_extremes(rng, (rows := int(rng.choice([1, 2, 4, 7, 70])), columns), dtype)
            got, want = ops.minmax(placed(rng, x), axis), reference.minmax(x, axis)
            yield Case(f"{rows}x{columns} along axis {axis}", np.array(got), np.array(want))


def _with_extremes(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """Values of one sign or both, with one that stands out at each of two places, the ends most often."""
    x = random_values(rng, shape, dtype)
    if dtype.is_float:
        x = [x, x, abs(x), -abs(x)][rng.integers(4)]
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-7, 100, -100, 200, -200]
    else:
        x, special = x // 2 + 1, [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]
    x.flat[rng.choice([0, min(1, x.size - 1), -1, int(rng.integers(x.size))], 2)] = rng.choice(special, 2)
    return x
