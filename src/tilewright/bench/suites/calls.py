"""The cost of a call: every spelling of a tiny product, and a program beside its plain function."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.bench import OURS, TIME, Call, Contender, Figure, Pace, Row, Settings, Table, contest
from tilewright.dtypes import Array

_SIDE = 64
_STEPS = 40
_SHARED_SIDE = 640  # the weights of one row's product are then worth two threads, and stay in their caches


def run(settings: Settings) -> Iterator[Table]:
    yield _spellings(settings)
    for threads in settings.thread_counts:
        rows = [_chain(side, threads, settings) for side in (_SIDE, _SHARED_SIDE)]
        yield Table(f"A program of {_STEPS} products", TIME, threads, rows, scored=False)


def _floats(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _spellings(settings: Settings) -> Table:
    pace = Pace(settings.pace.rounds, settings.pace.turn)  # nothing here is large enough to mind its pages
    rows = [
        contest(label, 2 * _SIDE**2, [Contender(OURS, partial(lambda x: x, call))], settings, pace=pace)
        for label, call in (_array_spellings() | _tensor_spellings()).items()
    ]
    slowest = Figure(1e6 * max(row.results[OURS].seconds for row in rows), "{:.1f} us")
    return Table(f"A repeated 1x{_SIDE}x{_SIDE} product", TIME, 1, rows, figures={"slowest": slowest}, scored=False)


def _array_spellings() -> dict[str, Call]:
    x, matrix, c, out = _floats(1, _SIDE), _floats(_SIDE, _SIDE), _floats(1, _SIDE), _floats(1, _SIDE)
    q, codes = tw.quantize(matrix, "column"), tw.quantize(x, "row")
    w, packed_bytes = tw.pack(q), tw.pack(q.codes)
    vector, batch, half = x[0], x[None, None], x.astype(np.float16)
    return {
        "x @ w": lambda: x @ w,
        "vector @ w": lambda: vector @ w,
        "batch @ w": lambda: batch @ w,
        "float16 @ w": lambda: half @ w,
        "Quantized @ w": lambda: codes @ w,
        "x @ Quantized": lambda: x @ q,
        "matmul(x, floats)": lambda: tw.matmul(x, matrix),
        "matmul(int8, int8)": lambda: tw.matmul(codes.codes, packed_bytes),
        "matmul(x, w, out=y)": lambda: tw.matmul(x, w, out=out),
        "matmul(x, w, out=x)": lambda: tw.matmul(out, w, out=out),
        "matmul(x, w, out_dtype=...)": lambda: tw.matmul(x, w, out_dtype=np.float16),
        "gemm(x, w, c, out=c)": lambda: tw.gemm(x, w, c, out=c),
        "gemm(x, w, 0.5)": lambda: tw.gemm(x, w, 0.5),
        "gemm(x, w, c, alpha=2, beta=1)": lambda: tw.gemm(x, w, c, alpha=2, beta=1),
        "gemm(x, w, activation=(0, 6))": lambda: tw.gemm(x, w, activation=(0, 6)),
        "gemm(x, w, c, gelu, residual=x)": lambda: tw.gemm(x, w, c, activation="gelu", residual=x),
    }


def _tensor_spellings() -> dict[str, Call]:
    try:
        import torch
    except ModuleNotFoundError:
        return {}
    x, c = (torch.from_numpy(_floats(1, _SIDE)) for _ in range(2))
    w = tw.pack(tw.quantize(_floats(_SIDE, _SIDE), "column"))
    return {
        "tensor @ w": lambda: x @ w,
        "matmul(tensor, w)": lambda: tw.matmul(x, w),
        "gemm(tensor, w, tensor)": lambda: tw.gemm(x, w, c),
        "gemm(tensor, w, tensor, out=tensor)": lambda: tw.gemm(x, w, c, out=c),
    }


def _chain(side: int, threads: int, settings: Settings) -> Row:
    w = tw.pack(tw.quantize(_floats(side, side) / np.sqrt(side), "column"))
    x = _floats(1, side)

    def plain(y: Array) -> Array:
        for _ in range(_STEPS):
            y = y @ w
        return y

    def contender(name: str, function: Callable[[Array], Any]) -> Contender:
        return Contender(name, lambda: partial(function, x))

    def judge(answer: Array) -> dict[str, float]:
        return {"share of other bits": float(np.mean(answer != plain(x)))}

    contenders = [contender("program", tw.program(plain)), contender("plain function", plain)]
    row = contest(f"1x{side}x{side}", _STEPS * 2 * side**2, contenders, settings, threads=threads, judge=judge)
    row.figures["a step"] = Figure(1e9 * row.results["program"].seconds / _STEPS, "{:.0f} ns")
    return row
