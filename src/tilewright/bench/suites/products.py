"""Products of plain matrices: exact int8, float32, float16 and bfloat16.

Like work meets like. Both operands arrive as plain arrays, and a library that packs does so inside the
timing, except in the "prepacked" rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench import GOPS, OURS, Call, Contender, Row, Settings, Shape, Table, contest, relative_error
from tilewright.bench.linear import operands
from tilewright.bench.machine import peak_loops
from tilewright.dtypes import FLOATS, Array, DType, f32, i8
from tilewright.reference import float_matmul

_INTEGER_SHAPES = (Shape(512, 512, 512),)
_FLOAT_SHAPES = (Shape(512, 512, 512), Shape(1024, 1024, 1024))
_NOTES = [
    "NumPy goes through float32, conversions included. PyTorch and NumKong get B stored by columns, which "
    "they prefer; we get it by rows.",
    "NumKong uses one thread, sums float32 in float64, and takes only a packed B. Its packing is timed, like "
    "ours, except in the prepacked rows.",
]


def run(settings: Settings) -> Iterator[Table]:
    threads = settings.threads or 1
    for dtype in (i8, *FLOATS):
        shapes = settings.shapes or (_INTEGER_SHAPES if dtype is i8 else _FLOAT_SHAPES)
        rows = [_row(shape, dtype, packed, settings, threads) for packed in (False, True) for shape in shapes]
        yield Table(f"{dtype} @ {dtype}", GOPS, threads, rows, _NOTES, scored=False)


def _row(shape: Shape, dtype: DType, packed: bool, settings: Settings, threads: int) -> Row:
    a, b = operands(shape)
    if dtype is i8:
        a, b = (np.clip(x * 40, -128, 127) for x in (a, b))
    a, b = a.astype(dtype.numpy), b.astype(dtype.numpy)
    expected = float_matmul(a, b)
    contenders = [Contender(OURS, partial(_tilewright, a, b, packed))]
    if not packed:
        # float32 holds sums of int8 products exactly only while they stay under 2**24.
        unscored = "it is not exact for every K" if dtype is i8 else ""
        contenders.append(Contender("NumPy", partial(_numpy, a, b, dtype), unscored=unscored))
        contenders.append(Contender("PyTorch", partial(_torch, a, b, dtype, threads)))
    contenders.append(Contender("NumKong", partial(_numkong, a, b, dtype, packed)))
    return contest(
        f"{shape} prepacked" if packed else str(shape),
        shape.operations,
        contenders,
        settings,
        threads=threads,
        judge=lambda answer: {"Gaussian": relative_error(_to_numpy(answer), expected)},
        peak_loops=peak_loops(dtype),
    )


def _tilewright(a: Array, b: Array, packed: bool) -> Call:
    right = tw.pack(b) if packed else b
    return partial(tw.matmul, a, right, out=tw.matmul(a, right))


def _numpy(a: Array, b: Array, dtype: DType) -> Call:
    out = np.empty((len(a), b.shape[1]), np.float32)
    if dtype is f32:
        return partial(np.matmul, a, b, out=out)
    result = np.int32 if dtype is i8 else a.dtype
    return lambda: np.matmul(a.astype(np.float32), b.astype(np.float32), out=out).astype(result)


def _torch(a: Array, b: Array, dtype: DType, threads: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    kind = getattr(torch, dtype.name)
    rows, columns = (torch.from_numpy(x.astype(np.float32, order="C")).to(kind) for x in (a, b.T))
    multiply: Callable[..., Any] = torch._int_mm if dtype is i8 else torch.mm
    out = torch.empty(len(a), b.shape[1], dtype=torch.int32 if dtype is i8 else kind)
    return partial(multiply, rows, columns.T, out=out)


def _numkong(a: Array, b: Array, dtype: DType, packed: bool) -> Call:
    import numkong

    kind: Any = dtype.name
    rows, columns = (numkong.Tensor(x.astype(np.float32, order="C")).astype(kind) for x in (a, b.T))
    right = numkong.dots_pack(columns)
    out = numkong.dots_packed(rows, right)
    if packed:
        return partial(numkong.dots_packed, rows, right, out=out)
    return lambda: numkong.dots_packed(rows, numkong.dots_pack(columns), out=out)


def _to_numpy(answer: Any) -> Any:
    return answer.double().numpy() if hasattr(answer, "double") else answer  # NumPy cannot read torch.bfloat16
