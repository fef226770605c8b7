"""Cases for the quantization kernels."""

from collections.abc import Iterator
from itertools import product
from typing import Literal

import numpy as np

from tilewright import reference
from tilewright.dtypes import BY_NAME, FLOATS, i8
from tilewright.isa import Isa
from tilewright.kernels.quantize_lines import Encode, Factors, Measure
from tilewright.ops import quantize
from tilewright.testing.case import Case, around, placed, random_values
from tilewright.testing.entry import KernelInfo, entry

_PER: tuple[Literal["row", "column", "tensor"], ...] = ("row", "column", "tensor")


def entries(isa: Isa) -> Iterator[KernelInfo]:
    for dtype in FLOATS:
        passes = [kind(isa, dtype, by_column) for kind in (Measure, Encode) for by_column in (False, True)]
        yield entry("quantize", [dtype], (isa.lanes(i8),), [*passes, Factors(isa)], cases)


def cases(kernel: KernelInfo, rng: np.random.Generator) -> Iterator[Case]:
    for rows, columns, per in product((1, 5, 40), [*around(kernel.tile[0]), 1100], _PER):
        x = random_values(rng, (rows, columns), BY_NAME[kernel.types[0]])
        if rng.random() < 0.3:  # a multiplier of 1, and every other value a tie
            x[...] = rng.integers(-254, 255, x.shape) / 2
            x[0], x[:, 0] = 127, -127
        if rng.random() < 0.3:
            x[rng.integers(rows), rng.integers(columns)] = rng.choice([np.nan, np.inf, -np.inf])
        got, (codes, scales) = quantize(placed(rng, x), per), reference.quantize(x, per)
        yield Case(f"the codes of {rows}x{columns} per {per}", got.codes, codes)
        yield Case(f"the scales of {rows}x{columns} per {per}", got.scales, scales)
