"""The packed layouts, on matrices whose rows are a power of two apart, which caches like least, and ragged ones."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tilewright import layout, reference
from tilewright.bench import GBPS, OURS, Contender, Row, Settings, Table
from tilewright.bench.copying import NOTE, against_copy
from tilewright.dtypes import Array

_SIDES = (1000, 1024)
_LAYOUTS: list[tuple[str, tuple[int, ...], tuple[str, ...]]] = [  # function, sizes, flags that are set
    ("interleave_blocked", (8, 4), ()),
    ("interleave_blocked", (4, 16), ()),
    ("interleave_blocked", (8, 4), ("transposed",)),
    ("interleave_blocked", (4, 16), ("transposed",)),
    ("interleave4x4", (1,), ()),
    ("reshape_lhs", (4, 4, 2), ("interleave",)),
    ("reshape_lhs", (5, 8, 2), ("transpose",)),
    ("reshape_rhs", (4, 4, 1), ()),
    ("reshape_rhs", (16, 4, 2), ()),
    ("reshape_rhs", (4, 4, 4), ("transpose", "interleave")),
]
_NOTES = [NOTE, "We allocate our result inside the timing, and so does NumPy, which pads, reshapes and transposes."]


def run(settings: Settings) -> Iterator[Table]:
    for dtype in (np.uint8, np.float32):
        for side in _SIDES:
            x = np.random.default_rng(0).integers(1, 256, (side, side)).astype(dtype)
            rows = [_row(x, *choice, settings) for choice in _LAYOUTS]
            yield Table(f"layouts of {side}x{side} {x.dtype}", GBPS, settings.threads or 1, rows, _NOTES, scored=False)


def _row(x: Array, name: str, sizes: tuple[int, ...], flags: tuple[str, ...], settings: Settings) -> Row:
    def bound(module: Any) -> Any:
        return partial(getattr(module, name), x, *sizes, **dict.fromkeys(flags, True))

    contenders = [Contender(OURS, partial(bound, layout)), Contender("NumPy", partial(bound, reference))]
    label = " ".join([name, "x".join(map(str, sizes)), *flags])
    return against_copy(label, x, bound(reference)(), contenders, settings)
