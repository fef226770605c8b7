"""Cases for rotary positions."""

from collections.abc import Iterator

import numpy as np

from tilewright import nn, reference
from tilewright.dtypes import BY_NAME, FLOATS, f32, i64
from tilewright.isa import Isa
from tilewright.kernels.rotary import Rotary, RotaryAngles
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry


def entries(isa: Isa) -> Iterator[KernelInfo]:
    tile = (isa.lanes(f32),)
    yield entry("rotary_angles", [i64], tile, [RotaryAngles(isa, i64)], angle_cases)
    for dtype in FLOATS:
        yield entry("rotary", [dtype], tile, [Rotary(isa, dtype, dtype)], cases)


def angle_cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for pairs in around(kernel.tile[0]):
        positions = rng.integers(-10, rng.choice([100, 1 << 20]), rng.choice([1, 7, 300]))
        frequencies = abs(random_values(rng, (pairs,), f32))
        want = reference.rotary_angles(positions, frequencies)
        got = nn.rotary_angles(placed(rng, positions), placed(rng, frequencies), out=placed(rng, np.ones_like(want)))
        yield Case(f"{len(positions)} positions, {pairs} pairs", got, want)


def cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    dtype = BY_NAME[kernel.types[0]]
    for pairs in around(kernel.tile[0]):
        x = random_values(rng, (int(rng.choice([1, 7, 150])), int(rng.choice([1, 3])), 2 * pairs), dtype)
        angles = random_values(rng, (len(x), 2, pairs), f32)
        want = reference.rotary(x, angles).astype(dtype.numpy)
        x = placed(rng, x)
        out = x if rng.random() < 0.3 else placed(rng, np.ones_like(want))
        yield Case(f"x {x.shape}", nn.rotary(x, placed(rng, angles), out=out), want)
