"""Cases for the products that read both sides in place."""

from collections.abc import Iterator

import numpy as np

from tilewright import reference
from tilewright.dtypes import BY_NAME, bf16, f32, i8, i32, u8
from tilewright.isa import Isa
from tilewright.kernels.gemm import Epilogue
from tilewright.kernels.thin import CHUNK, WIDTH, Dots, Finish, InOrder, sums_type
from tilewright.ops import matmul
from tilewright.ops.recipes import plain_recipe
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    for a, b, out in ((f32, f32, f32), (bf16, bf16, bf16), (u8, i8, i32)):
        in_order = InOrder(isa, a, b, plain_recipe(isa, a, b).flushing_dot)
        generators = in_order, Dots(isa, a, b), Finish(isa, sums_type(a), False, Epilogue(out))
        yield entry("thin", (a, b), (WIDTH, CHUNK), generators, cases)


def cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    width, chunk = kernel.tile
    tiny = [(m, n, int(rng.choice([0, 1, 7, 17, 31, 300]))) for m in (1, 2, 3, 4) for n in around(width)]
    short = [(m, n, 9) for m in (7, 15, 64) for n in (1, 5, width)]
    wide = [(m, n, 70) for m in (1, 3, 15) for n in (64, 100, 300)]
    long = [(m, n, k) for m, n in ((1, 1), (3, 2), (7, 3), (9, 4), (37, 1)) for k in (32, 49, chunk, 2 * chunk + 5)]
    for m, n, k in (*tiny, *short, *wide, *long):
        types = (BY_NAME[name] for name in kernel.types)
        a, b = (random_values(rng, shape, dtype) for shape, dtype in zip([(2, m, k), (2, k, n)], types, strict=True))
        left, right = (placed(rng, x.mT).mT if rng.integers(2) else placed(rng, x) for x in (a, b))
        if a.dtype.kind in "iu":
            want, error = reference.integer_matmul(a, b).astype(np.int32), None
        else:
            want = reference.float_matmul(a, b).astype(a.dtype)
            error = (k + 4) * 2.0**-24 * reference.float_matmul(abs(a), abs(b))
            error += (2.0**-22 if a.itemsize == 4 else 2.0**-7) * abs(want.astype(np.float64))
        yield Case(f"2 of {m}x{n}x{k}", matmul(left, right, out=placed(rng, np.full_like(want, 77))), want, error)
