"""The squared magnitudes of I/Q samples, in cache and from memory."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import tilewright as tw
from tilewright import reference
from tilewright.bench import GBPS, OURS, Call, Contender, Row, Settings, Table
from tilewright.bench.copying import NOTE, against_copy
from tilewright.dtypes import Array

_SAMPLES = (1 << 16, 1 << 20, 1 << 24)


def run(settings: Settings) -> Iterator[Table]:
    rows = [_row(samples, settings) for samples in _SAMPLES]
    yield Table("square_abs", GBPS, settings.threads or 1, rows, [NOTE], scored=False)


def _row(samples: int, settings: Settings) -> Row:
    x = np.random.default_rng(0).integers(-32768, 32768, (samples, 2), np.int16)
    contenders = [
        Contender(OURS, lambda: partial(tw.square_abs, x, out=np.empty(samples, np.uint32))),
        Contender("NumPy", partial(_numpy, x)),
    ]
    return against_copy(f"{samples:,} samples", x, reference.square_abs(x), contenders, settings)


def _numpy(x: Array) -> Call:
    squares, out = np.empty(x.shape, np.int32), np.empty(len(x), np.int32)

    def call() -> Array:
        np.square(x, out=squares, dtype=np.int32)
        return np.asarray(np.add(squares[:, 0], squares[:, 1], out=out).view(np.uint32))

    return call
