"""The least and the greatest value of an array: in a short call, in cache, and from memory."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench import GBPS, OURS, TIME, Call, Contender, Row, Settings, Table, contest, relative_error
from tilewright.dtypes import BYTES, FLOATS, Array, DType

_SHORT, _LONG = 1000, (1 << 16, 1 << 25)
_NOTES = [
    "NumPy takes two passes, `min` and `max`; PyTorch has `aminmax`. NumKong uses one thread, also finds both "
    "places, and skips NaN."
]


def run(settings: Settings) -> Iterator[Table]:
    threads, types = settings.threads or 1, (*FLOATS, *BYTES)
    rows = [_row(dtype, length, settings, threads) for length in _LONG for dtype in types]
    yield Table("minmax", GBPS, threads, rows, _NOTES)
    rows = [_row(dtype, _SHORT, settings, threads) for dtype in types]
    yield Table("minmax of a short array", TIME, threads, rows, _NOTES, scored=False)


def _row(dtype: DType, length: int, settings: Settings, threads: int) -> Row:
    # Integers stay off their type's limits, at which a library might stop early.
    values = np.random.default_rng(0).standard_normal(length, np.float32)
    x = values if dtype.is_float else (values * 16).clip(-120, 120) + (128 if dtype.kind == "uint" else 0)
    x = x.astype(dtype.numpy)
    wide = x.astype(np.float32)
    expected = np.array([wide.min(), wide.max()])
    contenders = [
        Contender(OURS, lambda: partial(tw.minmax, x)),
        Contender("NumPy", lambda: lambda: (x.min(), x.max())),
        Contender("PyTorch", partial(_torch, x, threads)),
        Contender("NumKong", partial(_numkong, x)),
    ]

    def judge(answer: Any) -> dict[str, float]:
        low, high = answer[:: len(answer) // 2]  # NumKong gives a place after each
        return {"Gaussian": relative_error([float(low), float(high)], expected)}

    return contest(f"{length:,} {dtype}", x.nbytes, contenders, settings, threads=threads, judge=judge)


def _torch(x: Array, threads: int) -> Call:
    import torch

    from tilewright.calls.tensors import from_array

    torch.set_num_threads(threads)
    return partial(torch.aminmax, from_array(x))


def _numkong(x: Array) -> Call:
    import numkong

    kind: Any = x.dtype.name
    tensor: Any = numkong.Tensor(x.astype(np.float32)).astype(kind)
    minmax: Call = tensor.minmax
    return minmax
