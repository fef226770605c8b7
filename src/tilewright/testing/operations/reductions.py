"""Cases for the extreme values and their places."""

from collections.abc import Iterator

import numpy as np

from tilewright import ops, reference
from tilewright.dtypes import BY_NAME, BYTES, FLOATS, Array, DType, bf16, f32, f64, i8, i32, u8, u64
from tilewright.isa import Isa
from tilewright.kernels.reductions import ArgMaxAcross, ArgMaxAlong, MinMaxAcross, MinMaxAlong, TopK
from tilewright.kernels.reductions.lines import VECTORS
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry

_SPECIAL_FLOATS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-7, 100, -100, 200, -200]


def entries(isa: Isa) -> Iterator[KernelInfo]:
    """Every type has code of its own. Those listed take each way of comparing, and each width, at least once."""
    for dtype in (*FLOATS, *BYTES, f64, i32):
        tile = (VECTORS * isa.lanes(dtype),)
        yield entry("minmax", [dtype], tile, [MinMaxAlong(isa, dtype), MinMaxAcross(isa, dtype)], minmax_cases)
    for name, dtype in (("argmax", f32), ("argmax", u8), ("argmin", bf16), ("argmin", f64)):
        generators = [kernel(isa, dtype, name == "argmax") for kernel in (ArgMaxAlong, ArgMaxAcross)]
        yield entry(name, [dtype], (VECTORS * isa.lanes(dtype),), generators, argmax_cases)
    for dtype in (f32, i8, u64):
        yield entry("topk", [dtype], (VECTORS * isa.lanes(i32),), [TopK(isa, dtype)], topk_cases)


def minmax_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for x, axis in _arrays(kernel, rng):
        note = f"{x.shape} along axis {axis}"
        if x.ndim == 1 and len(x) > 1 and kernel.types == (f32.name,) and rng.random() < 0.3:
            got = ops.minmax(placed(rng, x[1:]), initial=(x[0], x[0]))
        else:
            got = ops.minmax(placed(rng, x), axis)
        yield Case(note, np.array(got), np.array(reference.minmax(x, axis)))


def argmax_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    ours, theirs = (getattr(module, kernel.operation) for module in (ops, reference))
    for x, axis in _arrays(kernel, rng):
        yield Case(f"{x.shape} along axis {axis}", ours(placed(rng, x), axis), theirs(x, axis))


def topk_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    (chunk,) = kernel.tile
    for length in [2, *around(chunk // VECTORS), *around(chunk), *around(5 * chunk), 5000]:
        for k in sorted({1, min(3, length), length // 9, length // 2, length}):
            x = with_extremes(rng, (int(rng.choice([1, 2, 19])), length), BY_NAME[kernel.types[0]])
            pairs = zip(ops.topk(placed(rng, x), k), reference.topk(x, k), ("values", "places"), strict=True)
            for got, want, part in pairs:
                yield Case(f"the {part} of {k} from {x.shape}", got, want)


def _arrays(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
    """Each with the axis to reduce."""
    dtype = BY_NAME[kernel.types[0]]
    (chunk,) = kernel.tile
    # Whole chunks start wherever the data is aligned, and argmax takes another route after two.
    for length in [*range(1, 3 * chunk), 3 * chunk, 4 * chunk, 9000]:
        yield with_extremes(rng, (length,), dtype), 0
    for columns in [3, *around(chunk // VECTORS), *around(chunk), 4200]:
        for axis in (0, 1):
            yield with_extremes(rng, (int(rng.choice([1, 2, 4, 7, 70])), columns), dtype), axis
    for columns in (2, 3, 7):  # whose rows are joined
        yield with_extremes(rng, (int(rng.integers(500, 3000)), columns), dtype), 0


def with_extremes(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """Values of one sign or both, often with many equals. Two of them stand out, most often at the ends."""
    x = np.array(random_values(rng, shape, dtype))
    if rng.random() < 0.3:
        x[...] = rng.choice(x.ravel()[:5], shape)
    if dtype.is_float:
        x[...] = [x, x, abs(x), -abs(x)][rng.integers(4)]
        special = np.array(_SPECIAL_FLOATS).astype(x.dtype)
    else:
        x[...] = x // 2 + 1
        special = np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max], x.dtype)
    x.flat[rng.choice([0, min(1, x.size - 1), -1, int(rng.integers(x.size))], 2)] = rng.choice(special, 2)
    return x
